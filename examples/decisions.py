"""From "recall of at least 0.9 in each region, at least cost" to a gate on next week's log.

The churn data is generated.
"""

import numpy as np
import polars as pl

import polars_eval as pe


def week(seed: int, *, drift: float = 0.0, rows: int = 40_000) -> pl.DataFrame:
    """`drift` lowers the scores of those who churn on the basic plan in the north."""
    random = np.random.default_rng(seed)
    region = random.choice(["north", "south", "west"], rows)
    plan = random.choice(["basic", "pro"], rows)
    churn = random.random(rows) < np.where(region == "south", 0.25, 0.15)
    signal = churn * (2 - drift * ((region == "north") & (plan == "basic"))) + (region == "west")
    risk = signal + random.normal(size=rows) - 2.5
    return pl.DataFrame(
        {
            "region": region,
            "plan": plan,
            "churn": churn,
            "p_churn": 1 / (1 + np.exp(-risk)),
            "p_new": 1 / (1 + np.exp(-risk - 0.3 * churn - random.normal(0, 0.3, rows))),
        }
    )


last_week = pe.Eval(week(0)).binary("churn", score="p_churn")

# An offer costs 5 and a lost customer 20. A threshold that only just reaches 0.9 on these rows
# misses it on about half of later weeks, so ask for a margin.
cost = (5 * (pl.col("tp") + pl.col("fp")) + 20 * pl.col("fn")).alias("cost")
cutoffs = last_week.pick_threshold(
    minimize=cost, where=pl.col("recall") >= 0.92, by="region", overall=True
)
print("Thresholds from last week:", cutoffs)

goal = pl.col("recall") >= 0.9
this_week = pe.Eval(week(1)).binary("churn", score="p_churn", threshold=cutoffs)
print("They hold on new rows:", this_week.check(goal, by="region", ci=0.95))

next_week = pe.Eval(week(2, drift=0.8)).binary("churn", score="p_churn", threshold=cutoffs)
try:
    next_week.check(goal, by="region")
except pe.CheckFailed as failed:
    print("Next week's gate:", failed)

print("Is the gap noise?", next_week.gaps("recall", by="region").select("metric", "gap", "p_value"))
weak = next_week.worst_segments(["region", "plan"], "recall", top=3)
print("Where recall fell:", weak.select("segment", "value", "rest", "p_adjusted"))

rival = next_week.compare("p_new", "roc_auc", by="region")
print("A new model:", rival.select("region", "difference", "low", "high", "verdict"))
