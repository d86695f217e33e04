"""Intervals for proportions, and for any other formula of confusion counts.

An array of counts has them on its first axis, in the order tn, fp, fn, tp.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from polars_eval.inference.estimate import (
    Estimate,
    by_cell,
    one_of_each_cell,
    scale_of,
    span_of,
    widened,
    wilson,
)
from polars_eval.kernel.arrays import Array, effective_size, ratio
from polars_eval.metrics.metric import UNIT, Metric, Share
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import PREDICTED, SQUARED_WEIGHT
from polars_eval.state.counts import Counts

STEP = 1e-5
"""The relative step over which a formula's slope is measured."""


def count_array(counts: Counts) -> Array:
    if isinstance(counts, BinaryState) and PREDICTED not in counts.cells.columns:
        none = np.zeros(counts.size)  # Nothing was flagged, as the metric needs no threshold.
        return np.stack([counts.negatives, none, counts.positives, none])
    return np.stack([counts.tn, counts.fp, counts.fn, counts.tp]).astype(np.float64)


def unseen_weights(weight: Array, squares: Array) -> Array:
    """The weight to expect of one more row in each cell.

    Rows may have been sampled by their label, by their score or by both, and the cell itself may
    have missed its heavy rows. So the weight is inferred from the other three cells: it is that of
    the cell with the same label, times that of the cell with the same prediction, over the third's.
    """
    of_class = ratio(squares[0::2] + squares[1::2], weight[0::2] + weight[1::2])
    overall = ratio(squares.sum(axis=0), weight.sum(axis=0))
    of_class = np.where(np.isnan(of_class), overall, of_class).repeat(2, axis=0)
    own, rows = scale_of(weight, squares, of_class), effective_size(weight, squares)
    # A heavy made-up row would swamp a light divisor, so there it is averaged in on the log scale.
    divisor = of_class * np.where(weight > 0, ratio(squares, weight) / of_class, 1) ** (
        rows / (rows + 1)
    )
    return np.asarray(own[[1, 0, 3, 2]] * (own[[2, 3, 0, 1]] / divisor[::-1]))


def scales(weight: Array, squares: Array | None) -> Array:
    """Each cell's `scale_of`. `squares` is None without weights."""
    if squares is None:
        return np.ones((4, 1))
    return scale_of(weight, squares, unseen_weights(weight, squares))


def sides_of(share: Share[Counts]) -> tuple[Array, Array]:
    """Which of the four cells are the share's hits, and which are its misses."""
    hits, trials = (count(one_of_each_cell()) > 0 for count in (share.hits, share.trials))
    return hits, trials & ~hits


def side_scales(sides: tuple[Array, Array], weight: Array, scale: Array) -> tuple[Array, Array]:
    """The scales of a share's hits and of its misses, from those of their cells."""
    padded = weight + scale
    hits, misses = ((scale * padded)[side].sum(axis=0) / padded[side].sum(axis=0) for side in sides)
    return hits, misses


def share_interval(hits: Array, misses: Array, scale: tuple[Array, Array], z: Array) -> Array:
    """Wilson's interval on the two sides' effective counts, with its odds scaled back."""
    found, missed = hits / scale[0], misses / scale[1]
    ends = wilson(ratio(found, found + missed), ratio(z**2, found + missed))
    return ratio(ends * scale[0], ends * scale[0] + (1 - ends) * scale[1])


def score_limits(weight: Array, scale: Array, parts: Array) -> Array:
    """Each count moved to its Poisson score limit, for its signed part of the critical value."""
    return np.asarray(scale * ((parts + np.sqrt(parts**2 + 4 * weight / scale)) ** 2 / 4 + 1e-9))


def finite_differences(formula: Callable[[Array], Array], at: Array, scale: Array) -> Array:
    """The formula's slope in each of the sums along the first axis, none of which goes below 0."""
    found = np.empty(at.shape)
    for index, step in enumerate(STEP * (at + scale)):
        lower, higher = at.copy(), at.copy()
        lower[index] = np.maximum(at[index] - step, at[index] / 2)
        higher[index] = at[index] + step
        top = formula(higher)
        rise = top - formula(lower)
        # A formula that ignores this sum may still change by a rounding error.
        rise = np.where(abs(rise) <= 1e-14 * abs(top), 0, rise)
        found[index] = ratio(rise, higher[index] - lower[index])
    return found


class _Moved(Counts):
    """Other counts for the same rows, with the same total."""

    def __init__(self, source: Counts, weight: Array) -> None:
        tn, fp, fn, tp = weight * ratio(source.total, weight.sum(axis=0))
        super().__init__(tp, fp, fn, tn)
        self.source = source

    def __getattr__(self, name: str) -> Any:
        """A formula may also name `n` or `n_missing`."""
        return getattr(self.source, name)


class CountModel:
    """A metric of the four counts, with the scale of each. The counts may be those of a sweep."""

    def __init__(self, metric: Metric[Any], counts: Counts, squared: Counts | None) -> None:
        self.form = metric.form if isinstance(metric.form, Share) else None
        self.weight = count_array(counts)
        self.squares = self.weight if squared is None else count_array(squared)
        self.scale = scales(self.weight, None if squared is None else self.squares)
        self.metric, self.counts = metric, counts

    def formula(self, weight: Array) -> Array:
        """The metric at other counts. A share is taken before its link."""
        moved = _Moved(self.counts, weight)
        return self.metric.formula(moved) if self.form is None else self.share(moved)

    def share(self, counts: Counts) -> Array:
        assert self.form is not None
        return ratio(self.form.hits(counts), self.form.trials(counts))

    def slopes(self, at: Array) -> Array:
        """The formula's slope in each count."""
        return finite_differences(self.formula, at, self.scale)

    def interval(self, z: Array) -> Array:
        weight, scale = self.weight, self.scale
        padded = weight + scale
        if self.form is not None:
            sides = sides_of(self.form)
            found, missed = (weight[side].sum(axis=0) for side in sides)
            return share_interval(found, missed, side_scales(sides, weight, scale), z)
        # One step towards the score interval: each count takes a part of z by its influence. The
        # slopes are taken with a made-up row in each cell, so that an empty one has a say.
        pull = self.slopes(padded) * np.sqrt(scale * padded)
        parts = np.nan_to_num(pull / np.sqrt((pull**2).sum(axis=0))) * z
        return np.stack([self.formula(score_limits(weight, scale, s * parts)) for s in (-1, 1)])


def squared_counts(state: BinaryState) -> Counts | None:
    """The counts in squared weights, or None for a task without weights."""
    return state.weighed_by(SQUARED_WEIGHT) if state.settings.weighted else None


def estimate(metric: Metric[Any], state: BinaryState) -> Estimate:
    model = CountModel(metric, state, squared_counts(state))
    found = Estimate(
        metric,
        state,
        1.0 * metric.estimate(state) if model.form is None else model.share(state),
        lambda z, design: model.interval(widened(z, design)),
        lambda records: by_cell(records, model.slopes(model.weight)),
        link=None if model.form is None else model.form.link,
        span=UNIT if model.form else span_of(metric),
    )
    if found.records.clusters is not None:
        slopes = np.nan_to_num(model.slopes(model.weight))
        found.variance = (model.squares * slopes**2).sum(axis=0)
    return found


def unseen_disagreement(metric: Metric[Any], state: BinaryState) -> Array:
    """The variance from one heavy row that only one of two models flags.

    It is zero unless the weights within a class follow the prediction.
    """
    model = CountModel(metric, state, squared_counts(state))
    slope, scale = np.nan_to_num(model.slopes(model.weight)), model.scale
    return np.asarray(
        (((slope[1::2] - slope[0::2]) * (scale[1::2] - scale[0::2])) ** 2).sum(axis=0)
    )
