"""Judge a generated search log per market, and test a new ranker against the live one."""

import numpy as np
import polars as pl

import polars_eval as pe

random, searches, shown = np.random.default_rng(0), 6_000, 20
search = np.arange(searches).repeat(shown)
market = random.choice(["Brazil", "Germany", "Japan"], searches)[search]
grade = random.choice(4, len(search), p=[0.88, 0.06, 0.04, 0.02])
log = pl.DataFrame(
    {
        "search": search,
        "user": search // 3,
        "market": market,
        "grade": grade,
        "live": np.where(market == "Japan", 0.4, 0.8) * grade + random.normal(size=len(search)),
        "new": 0.8 * grade + random.normal(size=len(search)),
    }
)

ranker = pe.Eval(log).retrieval("grade", query="search", score="live", cluster="user")
print(ranker.metrics(by="market", overall=True))
print(ranker.worst_segments(["market"], "ndcg_10").select("segment", "value", "rest", "p_adjusted"))
tested = ranker.compare("new", "ndcg_10", by="market")
print(tested.select("market", "difference", "low", "high", "verdict"))

# With no query=, each group is one query. These searches have the most to gain.
each = pe.EvalExpr("grade").retrieval(score="live").metrics("ndcg_10", "mrr")
print(log.group_by("search").agg(each).drop_nulls().sort("ndcg_10", "mrr").head(3))
