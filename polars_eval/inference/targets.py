"""Tests of a value against a known one: a metric's ideal, or the rate that scores promise."""

from __future__ import annotations

from typing import Any

import numpy as np

from polars_eval.inference.estimate import Z95, binning_error
from polars_eval.inference.intervals import estimate
from polars_eval.inference.pooling import FEWEST_ROWS, Contrast, cautious_statistic, pools_of
from polars_eval.inference.unpaired import Groups
from polars_eval.kernel.arrays import Array
from polars_eval.metrics.metric import Metric
from polars_eval.state.base import State

WIDEST = 8.0
"""Intervals are tried up to this many standard errors, which is a p-value of 1e-15."""
EXACT = 1e12
"""The effective size of a value that is known."""


def against_value(metric: Metric[Any], state: State, target: float) -> Contrast:
    """Test the one segment of `state` by finding the widest interval that leaves `target` out."""
    found, value = estimate(metric, state), metric.estimate(state).astype(np.float64)
    error = binning_error(metric, state)[0]

    def ends(z: float) -> Array:
        return found.on_own_scale(found.interval(z))[:, 0]

    rows, excluding, holding = found.denominator.rows, 0.0, WIDEST
    for _ in range(10):
        low, high = ends(middle := (excluding + holding) / 2)
        if target < low - error or target > high + error:
            excluding = middle
        else:
            holding = middle
    low, high = ends(Z95)
    if holding == WIDEST and high > low:  # This far out, only the rough size matters.
        excluding = max(WIDEST, abs(value[0] - target) / (high - low) * 2 * Z95)
    tested = (rows >= FEWEST_ROWS) & (high > low)
    statistic = np.where(tested, np.sign(value - target) * excluding, np.nan)
    size = found.denominator.size / found.design.effect
    return Contrast(np.full(1, target), value, np.full(1, np.inf), size, statistic)


def calibration(bins: Groups, scores: Array, whole: Groups) -> tuple[Array, Contrast]:
    """Test the rate of positives against the mean score, in bins and in pools of them.

    `bins` has each bin's rate, `scores` its mean score, and `whole` the rate of all the rows. The
    pools are all the bins, which shows a wrong level, and those on either side of each edge, which
    show scores that are too extreme or too timid. The result has a row of flags for each pool.
    """
    each, count = pools_of(bins, whole, bounded=True), len(scores)
    below = np.tri(count, dtype=bool)
    chosen = np.unique(np.vstack([np.eye(count, dtype=bool), below, below.T]), axis=0)
    pools = each.mixed(1.0 * chosen)
    promised = (chosen @ (each.weight * scores) / pools.weight).clip(0, 1)
    sizes = np.stack([pools.size, np.full(len(chosen), EXACT)])
    statistic = cautious_statistic(np.stack([pools.mean, promised]), sizes, bounded=True)
    statistic = np.sign(pools.mean - promised) * statistic
    statistic = np.where(pools.rows >= FEWEST_ROWS, statistic, np.nan)
    return chosen, Contrast(
        promised, pools.mean, np.full(len(chosen), np.inf), pools.rows, statistic
    )
