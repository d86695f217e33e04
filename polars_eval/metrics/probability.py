"""Metrics that read the size of a score. All but its mean take it to be a probability."""

from __future__ import annotations

import sys

import numpy as np
import polars as pl

from polars_eval.inputs.thresholds import Grid
from polars_eval.kernel.arrays import Array, ratio, sum_by
from polars_eval.metrics.metric import (
    ANY,
    POSITIVE,
    UNIT,
    Metric,
    NoInterval,
    OverExpected,
    SkewedMean,
    mean,
    mean_loss,
    needing_no_label,
)
from polars_eval.rows.base import LabelledScore
from polars_eval.state.columns import ACTUAL, SCORE_SUM, SEGMENT, weight_column
from polars_eval.state.counts import ScoreCounts
from polars_eval.state.needs import PROBABILITIES, Loss, Needs
from polars_eval.state.problems import BinaryProblem

EPSILON = sys.float_info.epsilon
TEN_BINS = Grid.even(10)


def surprise(probability: pl.Expr) -> pl.Expr:
    return -probability.clip(EPSILON, 1 - EPSILON).log()


def squared_miss(column: LabelledScore) -> pl.Expr:
    return (column.probability - pl.when(column.positive).then(1.0).otherwise(0.0)).pow(2)


def _log_loss(column: LabelledScore) -> pl.Expr:
    score = column.score.cast(pl.Float64)
    return surprise(pl.when(column.positive).then(score).otherwise(1 - score))


def _ece(problem: BinaryProblem) -> Array:
    cells, met = problem.histogram(TEN_BINS)
    excess = (cells[weight_column(cells)] * cells[ACTUAL] - cells[SCORE_SUM]).to_numpy()
    bins = 10 * cells[SEGMENT].to_numpy() + np.minimum(met, 10) - 1
    gaps = abs(sum_by(excess, bins, 10 * problem.state.size)).reshape(-1, 10)
    return ratio(gaps.sum(axis=1), problem.positives + problem.negatives)


_SCORE = Loss[LabelledScore]("mean_score", lambda c: c.score.cast(pl.Float64), unlabelled=True)
_EXPECTED = Loss[LabelledScore]("expected", lambda c: c.probability)
_OF_POSITIVES = Loss[LabelledScore]("expected of positives", lambda c: c.probability * c.positive)

PROBABILITY: list[Metric[ScoreCounts]] = [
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
        PROBABILITIES | Needs(grid=TEN_BINS, grid_scores=True),
        "lower",
        UNIT,
        NoInterval(),
        needs_scores=True,
    ),
    Metric(
        "observed_expected",
        "Positives over the sum of the labelled rows' scores. Above 1, the scores are too low.",
        lambda c: ratio(c.positives, c.loss(_EXPECTED)),
        PROBABILITIES | Needs(losses=(_EXPECTED,)),
        None,
        POSITIVE,
        OverExpected(_EXPECTED, _OF_POSITIVES),
        ideal=1,
        needs_scores=True,
    ),
    needing_no_label(
        Metric(
            "mean_score",
            "Mean score, with or without a label.",
            lambda c: mean(c, _SCORE),
            Needs(losses=(_SCORE,)),
            None,
            ANY,
            SkewedMean(_SCORE),
            needs_scores=True,
        )
    ),
]
