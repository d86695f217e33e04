"""Time expressions against the frame verb that gives the same answer, in 100 groups."""

import argparse
from functools import partial

import logs
import polars as pl
import timing

import polars_eval as pe

SIX = "accuracy", "precision", "recall", "specificity", "f1", "balanced_accuracy"
ERRORS = "mse", "rmse", "mae", "r2"
LOGS = {
    "plain": ("plain", None),
    "Boolean": ("Boolean labels", None),
    "text": ("text labels and keys", None),
    "null": ("10% null labels", None),
    "weighted": ("plain", "w"),
}
QUERIES = {
    "lazy agg": lambda log, expr: log.lazy().group_by("g").agg(expr).collect().sort("g"),
    "lazy select": lambda log, expr: log.lazy().select(expr).collect(),
    "eager agg": lambda log, expr: log.group_by("g").agg(expr).sort("g"),
}
# The name of the work, its kind of task, the metrics, `ci`, and the queries to time it in.
WORK = [
    ("six threshold metrics", "binary", SIX, None, ["lazy agg", "lazy select", "eager agg"]),
    ("MSE, RMSE, MAE, R²", "regression", ERRORS, None, ["lazy agg"]),
    ("default metrics", "binary", (), None, ["lazy agg", "eager agg"]),
    ("default metrics with ci", "binary", (), 0.95, ["lazy agg", "eager agg"]),
    ("macro averages", "multiclass", (), None, ["lazy agg"]),
]


def roles(kind, log):
    """The column of actual values, and the task's other arguments."""
    return {
        "binary": ("y", {"score": "score", "positive": logs.positive(log)}),
        "regression": ("target", {"predicted": "estimate"}),
        "multiclass": ("label", {"predicted": "guess"}),
    }[kind]


def measure(name, log, weight):
    for work, kind, metrics, ci, queries in WORK:
        if name == "Boolean" and kind != "binary":
            continue
        actual, arguments = roles(kind, log)
        task = getattr(pe.Eval(log), kind)(actual, weight=weight, **arguments)
        expr = getattr(pe.EvalExpr(actual), kind)(weight=weight, **arguments).metrics(
            *metrics, ci=ci
        )
        for query in queries:
            keys = [] if query == "lazy select" else ["g"]
            verb_ms, expected = timing.best_unless_slow(
                partial(task.metrics, *metrics, ci=ci, by=keys or None)
            )
            expr_ms, found = timing.best_unless_slow(partial(QUERIES[query], log, expr))
            if column := timing.disagreement(expected, found, keys, 1e-9):
                raise SystemExit(f"{work}, {query}, {name} log: the two differ in {column}.")
            times = {"verb ms": verb_ms, "expression ms": expr_ms, "ratio": expr_ms / verb_ms}
            yield {"query": query, "work": work, "log": name, **times}


def measure_all(rows):
    for name, (variant, weight) in LOGS.items():
        yield from measure(name, logs.VARIANTS[variant](rows), weight)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    print(f"Polars {pl.__version__}, {pl.thread_pool_size()} threads\n")
    timing.show(measure_all(parser.parse_args().rows))
