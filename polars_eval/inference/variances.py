"""Effective sample sizes and the variances of estimates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.kernel.steps import RocSteps, Statistic
from polars_eval.metrics.counts import negatives, positives
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.ranking import auc
from polars_eval.state.columns import ACTIVE, SQUARED_WEIGHT


def effective(size: Callable[[Any], Array], state: Any) -> Array:
    """(Σw)² / Σw² of the rows that `size` adds up."""
    squared = state.weighed_by(SQUARED_WEIGHT)
    if squared is state:
        return size(state).astype(np.float64)
    return np.asarray(np.nan_to_num(size(state) * ratio(size(state), size(squared))))


def effective_size(metric: Metric[Any], state: Any) -> Array:
    return np.asarray(np.min([effective(rows, state) for rows in metric.denominators], axis=0))


def rows_in(metric: Metric[Any], state: Any) -> Array:
    """The rows in the metric's denominator, which is what `min_n` counts."""
    return metric.size(state.weighed_by(ACTIVE))


def freedom(size: Array) -> Array:
    """Degrees of freedom; undefined for a single row, whose effective size may round above 1."""
    return np.where(size > 1 + 1e-9, size - 1, np.nan)


def skewed_freedom(size: Array, skewness: Array) -> Array:
    """Fewer degrees of freedom for a skewed estimate, whose variance a few rows decide.

    This is Satterthwaite's rule with the tails of a gamma distribution of that skewness.
    """
    full = freedom(size)
    reduced = 1 / (1 / full + 3 / 16 * np.nan_to_num(skewness) ** 2)
    return np.asarray(np.maximum(reduced, np.minimum(full, 2)))


def spread(mean: Array, mean_square: Array) -> Array:
    """The variance of one row, with what is only rounding made zero."""
    variance = mean_square - mean**2
    return np.where(variance <= 1e-14 * mean_square, 0.0, variance)


def variance_of_mean(mean: Array, mean_square: Array, size: Array) -> Array:
    return np.asarray(spread(mean, mean_square) / freedom(size))


def _negative_placements(s: RocSteps) -> Array:
    """Summed by parts: a step raises the placement of every negative tied with it or below it."""
    below = (s.tp1 + s.tp0) * (s.negatives - s.fp1)
    tied = (s.tp1 + 3 * s.tp0) / 4 * (s.fp1 - s.fp0)
    return np.asarray(s.rise * (below + tied))


def _squared(name: str, term: Callable[[RocSteps], Array]) -> Statistic:
    return Statistic(f"squared placements of the {name}", term)


DELONG = (
    _squared("positives", lambda s: s.rise * (s.fp0 + s.fp1) ** 2 / 4),
    _squared("negatives", _negative_placements),
)


def delong_variance(state: Any) -> Array:
    area, p, n = auc(state), 1.0 * state.positives, 1.0 * state.negatives
    of_positives, of_negatives = map(state.statistic, DELONG)
    return np.asarray(
        variance_of_mean(1 - area, ratio(of_positives, p * n**2), effective(positives, state))
        + variance_of_mean(area, ratio(of_negatives, n * p**2), effective(negatives, state))
    )
