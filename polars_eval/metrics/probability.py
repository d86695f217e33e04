"""Metrics that read a score as a probability."""

from __future__ import annotations

import sys

import numpy as np
import polars as pl

from polars_eval.inputs.rows import PROBABILITIES, ScoreColumn
from polars_eval.inputs.thresholds import Grid
from polars_eval.metrics.metric import UNIT, Family, Metric, NoInterval, mean_loss
from polars_eval.state.arrays import Array, ratio, sum_by
from polars_eval.state.base import Scored
from polars_eval.state.cells import SEGMENT, mass_of
from polars_eval.state.needs import BIN_SCORES, Loss

EPSILON = sys.float_info.epsilon
TEN_BINS = Grid.even(10)


def surprise(probability: pl.Expr) -> pl.Expr:
    return -probability.clip(EPSILON, 1 - EPSILON).log()


def squared_miss(column: ScoreColumn) -> pl.Expr:
    return (column.probability - column.positive.cast(pl.Float64)).pow(2)


def _log_loss(column: ScoreColumn) -> pl.Expr:
    score = column.score.cast(pl.Float64)
    return surprise(pl.when(column.positive).then(score).otherwise(1 - score))


def _ece(scored: Scored) -> Array:
    cells, met = scored.histogram(TEN_BINS)
    excess = (cells[mass_of(cells)] * cells["actual"] - cells["sum score"]).to_numpy()
    bins = 10 * cells[SEGMENT].to_numpy() + np.minimum(met, 10) - 1
    gaps = abs(sum_by(excess, bins, 10 * scored.state.size)).reshape(-1, 10)
    return ratio(gaps.sum(axis=1), scored.positives + scored.negatives)


PROBABILITY: list[Metric | Family] = [
    mean_loss(
        "log_loss",
        "Mean negative log of the probability given to the actual label.",
        Loss("log_loss", _log_loss),
        PROBABILITIES,
    ),
    mean_loss(
        "brier",
        "Mean squared gap between probability and outcome.",
        Loss("brier", squared_miss),
        PROBABILITIES,
        range=UNIT,
    ),
    Metric(
        "ece",
        "Expected calibration error over ten equal bins.",
        lambda c: c.per_score(_ece),
        frozenset({PROBABILITIES, TEN_BINS, BIN_SCORES}),
        "lower",
        UNIT,
        NoInterval(),
    ),
]
