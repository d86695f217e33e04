"""The log and the tasks behind the stored summaries of format version 1.

Release 0.1.0 wrote those files, and every later release must open them. Never write them again.
"""

import polars as pl

import polars_eval as pe

LOG = pl.DataFrame(
    {
        "region": ["north"] * 4 + [None] * 4 + ["north"],
        "churn": ["yes", "no", "yes", "no", "yes", "no", "no", "yes", None],
        "p_churn": [0.9, 0.6, 0.4, 0.1, 0.7, 0.7, 0.2, 0.8, 0.5],
        "plan": ["a", "b", "c", "a", "b", "c", "a", "b", None],
        "a": [0.7, 0.5, 0.1, 0.6, 0.2, 0.3, 0.2, 0.1, 0.4],
        "b": [0.2, 0.3, 0.2, 0.3, 0.7, 0.5, 0.3, 0.8, 0.3],
        "c": [0.1, 0.2, 0.7, 0.1, 0.1, 0.2, 0.5, 0.1, 0.3],
        "spend": [10.0, 20.0, 30.0, 40.0, 15.0, 25.0, 35.0, 45.0, None],
        "forecast": [12.0, 18.0, 33.0, 39.0, 15.0, 29.0, 30.0, 46.0, 20.0],
        "weight": [1.0, 2.0, 0.5, 1.0, 3.0, 1.0, 1.0, 2.0, 1.0],
    }
)


def summaries() -> dict[str, pe.Summary]:
    log = pe.Eval(LOG)
    tasks = {
        "binary": log.binary("churn", score="p_churn", positive="yes"),
        "multiclass": log.multiclass("plan", scores=["a", "b", "c"]),
        "regression": log.regression("spend", "forecast", weight="weight"),
    }
    return {kind: task.summarize(by="region") for kind, task in tasks.items()}
