"""A quick, seeded slice of benchmarks/leaderboard.py, on generated logs of six models."""

import sys
from pathlib import Path

import polars as pl
import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from designs import DESIGNS, MODELS


def boards(kind, design, metric, runs, segments, rows, worse=0):
    design = DESIGNS[kind][design]
    log = design.generate(runs * segments, rows, seed=7, worse=worse, models=len(MODELS))
    options = {"by": "g", "overall": True} if segments > 1 else {}
    return [
        design.task(run, {name: name for name in MODELS}).leaderboard(metric, **options)
        for run in log.with_columns(run=pl.col("g") // segments).partition_by("run")
    ]


@pytest.mark.parametrize(
    "case",
    [
        ("binary", "plain", "roc_auc", 150, 1, 300),
        ("binary", "customers", "log_loss", 100, 1, 500),
        ("regression", "weighted", "mae", 100, 5, 100),
    ],
    ids=["a leader picked from the data", "clusters", "segments and weights"],
)
def test_equally_good_models_are_rarely_called_worse(case):
    """The bound is 5%, with room for the error of so few runs."""
    found = [(board["verdict"] == "worse").any() for board in boards(*case)]
    assert sum(found) <= 0.08 * len(found)


def test_a_clearly_better_model_is_called_best():
    found = boards("binary", "plain", "roc_auc", 20, 1, 2000, worse=0.3)
    assert all(board.select("model", "verdict").row(0) == ("a", "best") for board in found)
