"""An estimate with its uncertainty, and the pieces that the methods for each form share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.inference.influence import Denominator, Design, Influence, Records
from polars_eval.kernel.arrays import Array, effective_size, ratio
from polars_eval.metrics.metric import UNIT, Link, Metric, linked
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import ACTIVE, ACTUAL, PREDICTED, SQUARED_WEIGHT
from polars_eval.state.counts import Counts

SIDES = np.array([[-1.0], [1.0]])
"""An interval is an array of its low ends and its high ends. This gives each its sign."""
Z95 = 1.959963984540054


def critical(level: float) -> float:
    """The normal distribution's two-sided critical value."""
    from scipy.special import ndtri

    return float(ndtri((1 + level) / 2))


def student(z: float, freedom: Array) -> Array:
    """The quantile of Student's t that leaves the same tail as `z`. It needs some freedom."""
    from scipy.special import ndtr, stdtrit

    distinct, place = np.unique(freedom, return_inverse=True)  # The quantile is slow to find.
    quantiles = np.where(distinct > 1e-9, -stdtrit(distinct, ndtr(-z)), np.nan)
    return np.asarray(np.where(np.isinf(distinct), z, quantiles)[place].reshape(np.shape(freedom)))


def widened(z: float, design: Design) -> Array:
    """The critical value that makes an interval for independent rows allow for clusters."""
    return np.asarray(student(z, design.freedom) * np.sqrt(design.effect))


def wilson(share: Array, pull: Array) -> Array:
    """Wilson's score interval, where `pull` is z² over the effective number of trials."""
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    ends = ((share + pull / 2 + SIDES * half) / (1 + pull)).clip(0, 1)
    return np.where(share == (SIDES > 0), share, ends)


@dataclass
class Estimate:
    """A metric in each segment, on the scale on which its intervals and tests work.

    That is the mean squared error for `rmse`, say, and `link` leads from there to the metric.
    """

    metric: Metric[Any]
    state: State
    value: Array
    ends: Callable[[float, Design], Array]
    """The interval for a normal critical value."""
    influence_of: Callable[[Records], Influence]
    variance: Array | None = None
    """The sum of the rows' squared influences, where it is known without the records."""
    link: Link | None = None
    span: tuple[float, float] | None = UNIT
    """The range of `value`, if it is bounded on both sides."""
    plain_ends: Callable[[float, Design], Array] | None = None
    """The interval without its allowance for an unseen tail. Tests between groups use this one,
    because the spread pooled over the groups already shows such a tail."""
    unseen_disagreement: Callable[[], Array | float] = lambda: 0.0
    """The variance that a paired test adds, for a heavy row on which two models might differ."""

    @cached_property
    def records(self) -> Records:
        """Only cells that are keyed by label give all their rows the same influence."""
        by_label = ACTUAL in self.state.cells.columns
        return Records.of(self.state, self.metric.needs.only_counts and by_label)

    @cached_property
    def influence(self) -> Influence:
        return self.influence_of(self.records)

    @cached_property
    def denominator(self) -> Denominator:
        return denominator_of(self.metric, self.state)

    @cached_property
    def design(self) -> Design:
        if self.records.clusters is None:
            return Design.independent()
        variance = self.records.by_row(self.influence) if self.variance is None else self.variance
        effect, freedom = self.records.design(self.influence, variance, self.denominator)
        return Design(np.where(self.records.cluster_count > 1, effect, np.nan), freedom)

    def interval(self, z: float, plain: bool = False, design: Design | None = None) -> Array:
        """The interval on the working scale. It always holds the value."""
        ends = (plain and self.plain_ends) or self.ends
        low, high = ends(z, self.design if design is None else design)
        return np.stack([np.minimum(low, self.value), np.maximum(high, self.value)])

    def on_own_scale(self, ends: Array) -> Array:
        ends = linked(self.link, ends)
        return np.stack([ends.min(axis=0), ends.max(axis=0)])


def span_of(metric: Metric[Any]) -> tuple[float, float] | None:
    """The metric's range, if it is bounded on both sides."""
    return metric.range if np.isfinite(metric.range).all() else None


def binning_error(metric: Metric[Any], state: State) -> Array:
    """How far a summary's score bins can have moved the metric in each segment."""
    return metric.error(state) if metric.error and state.is_binned else np.zeros(state.size)


def effective_rows(state: State) -> Array:
    return effective_size(state.total, state.weighed_by(SQUARED_WEIGHT).total)


def typical_weight(state: State) -> Array:
    """Σw² / Σw, which is the mean weight of a row that is drawn in proportion to its weight."""
    return ratio(state.weighed_by(SQUARED_WEIGHT).total, state.total)


def student_for_mean(z: float, design: Design, size: Array) -> Array:
    """Student's critical value for a mean of `size` effective rows, or of fewer clusters."""
    return student(z, np.minimum(design.freedom, size - 1))


def one_of_each_cell() -> Counts:
    """Four entries with one row each: a true negative, a false positive, a miss and a hit."""
    tn, fp, fn, tp = np.eye(4)
    return Counts(tp, fp, fn, tn)


def by_cell(records: Records, slopes: Array) -> Influence:
    """The influence of a binary task's records, from the slopes for tn, fp, fn and tp."""
    if "cells" not in records.features:
        actual = records.column(ACTUAL)
        has_predictions = PREDICTED in records.state.cells.columns
        predicted = records.column(PREDICTED) if has_predictions else np.zeros_like(actual)
        records.features["cells"] = [
            a & p for a in (~actual, actual) for p in (~predicted, predicted)
        ]
    return Influence(list(zip(records.features["cells"], np.nan_to_num(slopes), strict=True)))


def denominator_of(metric: Metric[Any], state: State) -> Denominator:
    """The metric's smallest denominator in each segment, by effective size."""
    rows, weight, squares = (
        np.stack([1.0 * each(own) for each in metric.denominators])
        for own in (state.weighed_by(ACTIVE), state, state.weighed_by(SQUARED_WEIGHT))
    )
    sizes = effective_size(weight, squares)
    smallest = sizes.round(9).argmin(axis=0)

    def members(records: Records) -> Influence:
        if not isinstance(state, BinaryState):
            return records.whole
        cells = np.stack([each(one_of_each_cell()) for each in metric.denominators])
        return by_cell(records, cells[smallest].T)

    chosen = smallest, np.arange(state.size)
    return Denominator(rows[chosen], weight[chosen], sizes[chosen], members)


def rows_in(metric: Metric[Any], state: Any) -> Array:
    """The rows in the metric's smallest denominator, which is what `min_n` counts."""
    counted = state.weighed_by(ACTIVE)
    return np.asarray(np.min([each(counted) for each in metric.denominators], axis=0))


def scale_of(weight: Array, squares: Array, unseen: Array) -> Array:
    """The variance of a sum of weights over its mean, with one made-up row of weight `unseen`.

    A sum divided by its scale behaves like a count of rows. Without weights, the scale is 1.
    """
    return ratio(squares + unseen**2, weight + unseen)
