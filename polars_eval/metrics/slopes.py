"""How each ranking metric changes with the weight of each row, in the rows' rank order.

A row's influence on the metric is its weight times this slope.
"""

from __future__ import annotations

import numpy as np

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.kernel.ranking import SortedRows

TINY = np.finfo(np.float64).tiny


def _by_class(r: SortedRows, of_positives: Array, of_negatives: Array) -> Array:
    """The slopes of a mean over each class, given what each row of that class adds to it."""

    def centred(values: Array, weight: Array, total: Array) -> Array:
        mean = ratio(r.total(np.nan_to_num(weight * values)).take(r.segment), total)
        return ratio(values - mean, total)

    return np.where(
        r.positive,
        centred(of_positives, r.rise, r.positives),
        centred(of_negatives, r.weight - r.rise, r.negatives),
    )


def _from_here_down(r: SortedRows, values: Array) -> Array:
    return np.asarray(r.total(values).take(r.segment) - r.above(values)[0])


def _precision(r: SortedRows, top: Array | float = 0) -> Array:
    return np.asarray(r.tp1 / np.maximum(r.tp1 + r.fp1 + top, TINY))


def average_precision(r: SortedRows) -> Array:
    """A row counts in the precision of every positive at or below its score."""
    precision, reach = _precision(r), r.rise / np.maximum(r.tp1 + r.fp1, TINY)
    value = ratio(r.total(r.rise * precision).take(r.segment), r.positives)
    gain = r.positive * (precision - value + _from_here_down(r, reach))
    return ratio(gain - _from_here_down(r, reach * precision), r.positives)


def average_precision_with_top_negative(r: SortedRows, weight: Array) -> Array:
    """Half of it counts. A whole one would cost a sample with few positives too much width."""
    return ratio(r.total(r.rise * _precision(r, weight.take(r.segment) / 2)), r.total(r.rise))


def ks(r: SortedRows) -> Array:
    """These are the slopes of Youden's J at the best threshold, the highest one in a tie."""
    gap = np.nan_to_num(ratio(r.tp1, r.positives) - ratio(r.fp1, r.negatives))
    is_best = abs(gap) >= r.total(abs(gap), np.maximum).take(r.segment) - 1e-12
    best = r.total(np.where(is_best, np.arange(len(gap)), len(gap)), np.minimum).take(r.segment)
    flagged = np.sign(gap[best]) * (r.tp1 + r.fp1 <= (r.tp1 + r.fp1)[best])
    return _by_class(r, flagged, -flagged)


def _left_of_limit(most: float, r: SortedRows, top: Array | float) -> tuple[Array, Array]:
    """For each row, the share of its step that lies left of the limit, and the area it adds."""
    limit = most * (r.negatives + top)
    before, after = np.maximum(limit - top - r.fp0, 0), np.maximum(limit - top - r.fp1, 0)
    inside = np.where(r.fp1 > r.fp0, ratio(before - after, r.fp1 - r.fp0), before > 0)
    return inside, ratio(inside * (before + after), 2 * limit)


def partial_auc(most: float, r: SortedRows) -> Array:
    """A negative costs the positives that lie between it and the limit."""
    inside, area = _left_of_limit(most, r, 0)
    between = _from_here_down(r, r.rise * inside) - np.subtract(*r.above(r.rise * inside)[::-1]) / 2
    return _by_class(r, area, -ratio(between, most * r.positives))


def partial_auc_with_top_negative(most: float, r: SortedRows, weight: Array) -> Array:
    area = _left_of_limit(most, r, weight.take(r.segment))[1]
    return ratio(r.total(r.rise * area), r.total(r.rise))
