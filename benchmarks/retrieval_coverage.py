"""How often retrieval intervals cover, and tests give false findings, on generated logs.

python benchmarks/retrieval_coverage.py [design ...]

Each replicate is a segment of one long log, whose own value stands for the truth.
"""

import sys

import numpy as np
import polars as pl
from timing import show

import polars_eval  # noqa: F401

QUERIES, ITEMS = 500_000, 10
METRICS = ["ndcg_10", "map", "mrr", "hit_rate_3", "recall_3", "precision_10", "group_auc"]
DESIGNS = {
    "graded": {"graded": True, "skill": 0.5},
    "one click": {"skill": 1},
    "strong model": {"skill": 4},
    "rare failures": {"skill": 8, "retrieved": 0.98},
    "rare hits": {"skill": 0.5, "retrieved": 0.03},
    "heavy ties": {"skill": 1, "step": 3},
    "weights follow skill": {"skill": 2, "weighted": True},
    "users of five queries": {"skill": 1.5, "per_user": 5},
}


def generate(skill, graded=False, retrieved=1, step=None, weighted=False, per_user=1, seed=0):
    """Two equally good models, `old` and `new`, which differ on a fifth of the queries."""
    random, shape = np.random.default_rng(seed), (QUERIES, ITEMS)
    y = random.choice(4, shape, p=[0.7, 0.15, 0.1, 0.05]) if graded else np.zeros(shape, int)
    y[:, 0] = np.maximum(y[:, 0], 1)
    ease = random.normal(size=QUERIES // per_user).repeat(per_user)

    def scores():
        own = skill * y * np.exp(0.4 * ease)[:, None] + random.normal(size=shape)
        own = own if step is None else (own / step).round()
        return np.where((y > 0) & (random.random(shape) > retrieved), np.nan, own)

    old = scores()
    new = np.where(random.random((QUERIES, 1)) < 0.2, scores(), old)
    query = np.arange(QUERIES).repeat(ITEMS)
    log = pl.DataFrame({"q": query, "y": y.ravel(), "old": old.ravel(), "new": new.ravel()})
    weight = np.exp(-0.6 * ease + 0.8 * random.normal(size=QUERIES)).repeat(ITEMS)
    return log.with_columns(w=weight), {
        "weight": "w" if weighted else None,
        "cluster": pl.col("q") // per_user if per_user > 1 else None,
    }


def span(shares):
    return f"{100 * min(shares):.1f} to {100 * max(shares):.1f}"


def measure(name):
    log, arguments = generate(**DESIGNS[name])

    def task(rows):
        return rows.eval.retrieval("y", query="q", score="old", **arguments)

    def false_share(table):
        shares = table.group_by("metric").agg(found=(pl.col("p_value") < 0.05).sum() / pl.len())
        return shares["found"].max()

    truth, row, false = task(log).metrics(METRICS), {"design": name}, {"compare": [], "changes": []}
    each = task(log.head(100_000)).metrics(METRICS, by="q")
    varying = [name for name in METRICS if each[name].std() > 1e-9]  # A constant is always covered.
    for size in 500, 50:
        rows = log.head(4000 * size * ITEMS).with_columns(run=pl.col("q") // size)
        found = task(rows).metrics(METRICS, by="run", ci=0.95)
        row[f"covers, {size} queries"] = span(
            [
                ((found[f"{m}_low"] <= truth[m][0]) & (truth[m][0] <= found[f"{m}_high"])).mean()
                for m in varying
            ]
        )
        false["compare"].append(false_share(task(rows).compare("new", METRICS, by="run")))
        even, odd = (rows.filter(pl.col("run") % 2 == side) for side in (0, 1))
        changes = task(odd).changes(even, METRICS, by=pl.col("run") // 2)
        false["changes"].append(false_share(changes))
    return row | {f"false {verb}": 100 * max(shares) for verb, shares in false.items()}


if __name__ == "__main__":
    show(map(measure, sys.argv[1:] or DESIGNS))
