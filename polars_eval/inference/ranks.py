"""Intervals for ranking metrics: Wilson's on an effective size, allowing for unseen rows.

The variance comes from placements, as in DeLong's method. A strong model on few positives shows
almost none, because the sample has missed the rare row at the wrong end of the ranking. So each
side adds the square of the jump that one such row would cause.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.inference.counts import unseen_weights
from polars_eval.inference.estimate import SIDES, Estimate, denominator_of, widened, wilson
from polars_eval.inference.influence import Design, Influence, Records
from polars_eval.kernel.arrays import Array, effective_size, ratio
from polars_eval.kernel.ranking import SortedRows
from polars_eval.kernel.steps import RocSteps, Statistic
from polars_eval.metrics.metric import Metric, OfRanks
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import SQUARED_WEIGHT

UNSEEN = 0.75
"""The part of a row that each made-up row weighs."""


def _sum(name: str, term: Callable[[RocSteps], Array]) -> Statistic:
    return Statistic(name, lambda s: np.nan_to_num(term(s), copy=False), uses_squares=True)


def _beaten(s: RocSteps) -> Array:
    """The share of the negatives that outrank a step's positives."""
    return np.asarray((s.fp0 + s.fp1) / (2 * s.negatives))


def _squares_for_negatives(s: RocSteps) -> Array:
    """Summed by parts, since a step adds to the share that every negative above it outranks."""
    before, after = 1 - s.tp0 / s.positives, 1 - s.tp1 / s.positives
    tied = (before + 3 * after) / 4 * (s.squared.fp1 - s.squared.fp0)
    return np.asarray(s.rise / s.positives * ((before + after) * s.squared.fp0 + tied))


# For each class, sums over its rows of w² × the share of its pairs that a row ranks wrongly.
SQUARED_PLACEMENTS = (
    _sum("positives' squared placements", lambda s: s.squared.rise * _beaten(s) ** 2),
    _sum("negatives' squared placements", _squares_for_negatives),
)
PLACEMENTS = (
    _sum("positives' placements", lambda s: s.squared.rise * _beaten(s)),
    _sum(
        "negatives' placements",
        lambda s: s.rise / s.positives * (s.squared.fp0 + s.squared.fp1) / 2,
    ),
)


def _at_median(name: str, count: Callable[[RocSteps], Array]) -> Statistic:
    def term(s: RocSteps) -> Array:
        return np.asarray(count(s) * (s.tp0 < (0.5 - 1e-9) * s.positives))

    return Statistic(f"{name} at the positives' median", term, largest=True, uses_squares=True)


# A threshold there makes four cells, which show how the weights vary with label and score.
MEDIAN_CUT = (
    _at_median("fp", lambda s: s.fp1),
    _at_median("tp", lambda s: s.tp1),
    _at_median("squared fp", lambda s: s.squared.fp1),
    _at_median("squared tp", lambda s: s.squared.tp1),
)


def statistics_for(form: OfRanks, weighted: bool) -> tuple[Statistic, ...]:
    of_auc = SQUARED_PLACEMENTS + PLACEMENTS * weighted if form.is_auc else ()
    return of_auc + MEDIAN_CUT * weighted


def ranking_interval(value: Array, variance: Array, jumps: Array, z: Array) -> Array:
    """`jumps` has each side's sum of squared jumps. The idea is that of Fay and Feuer."""
    centre = (value + SIDES * np.sqrt(jumps)).clip(1e-12, 1 - 1e-12)
    return wilson(value, z**2 * (variance + jumps) / (centre * (1 - centre)))


def bias_of_maximum(size: Array) -> Array:
    """By how many standard errors to lower each end of the interval of `ks`.

    Noise raises a maximum over thresholds by some size^(-1/6) of them, and at most twice that.
    """
    return np.asarray(np.array([[2], [1]]) * size ** (-1 / 6))


class RankModel:
    """A ranking metric of one binary task, on its scale from 0 to 1."""

    def __init__(self, form: OfRanks, state: BinaryState) -> None:
        self.form, self.state, self.value = form, state, form.core(state).clip(0, 1)
        self.positives, self.negatives = 1.0 * state.positives, 1.0 * state.negatives
        self.squared = state.weighed_by(SQUARED_WEIGHT)

    @cached_property
    def _rows(self) -> SortedRows:
        return self.state.problem.ranking.in_order()

    def slopes(self) -> Array:
        """The metric's slope in the weight of each kept row."""
        if self.form.slopes is not None:
            return np.asarray(self._rows.in_row_order(self.form.slopes(self._rows)))
        ranking, pairs = self.state.problem.ranking, self.positives * self.negatives
        # A row's slope is linear in the weight of the other class above it.
        offset = np.stack(
            [-ratio(self.value, self.negatives), ratio(1 - self.value, self.positives)], 1
        )
        factor = np.stack([ratio(1, pairs), -ratio(1, pairs)], 1)
        return ranking.by_rivals_above(factor.ravel(), offset.ravel())

    def auc_variances(self) -> Array:
        """The sums of the positives' and of the negatives' squared influences on AUC."""
        wrong, variances = 1 - self.value, []
        classes = (self.positives, self.squared.positives), (self.negatives, self.squared.negatives)
        for (weight, squares), first, second in zip(
            classes, PLACEMENTS, SQUARED_PLACEMENTS, strict=True
        ):
            mixed = self.state.statistic(first) if self.state.settings.weighted else wrong * weight
            raw = self.state.statistic(second)
            spread = raw - 2 * wrong * mixed + wrong**2 * squares
            spread = np.where(spread > 1e-13 * raw, spread, 0)
            variances.append(ratio(ratio(spread, weight), weight))
        return np.stack(variances)

    def delong_variance(self) -> Array:
        """DeLong's variance of AUC, in which each class loses a degree of freedom."""
        squares = np.stack([self.squared.positives, self.squared.negatives])
        sizes = effective_size(np.stack([self.positives, self.negatives]), squares)
        return np.asarray((self.auc_variances() * ratio(sizes, sizes - 1)).sum(axis=0))

    def _made_up_weights(self) -> Array:
        """The weights of a low negative, a high negative, a low positive and a high positive."""
        if not self.state.settings.weighted:
            return np.full((4, self.state.size), UNSEEN)
        fp, tp, fp_squares, tp_squares = map(self.state.statistic, MEDIAN_CUT)
        cells = np.stack([self.negatives - fp, fp, self.positives - tp, tp])
        others = self.squared.negatives - fp_squares, self.squared.positives - tp_squares
        squares = np.stack([others[0], fp_squares, others[1], tp_squares])
        of_class = np.stack([self.negatives, self.positives]).repeat(2, axis=0)
        filled = (cells > 1e-9 * of_class) & (squares > 0)  # The rest is a subtraction's rounding.
        return UNSEEN * unseen_weights(cells * filled, squares * filled)

    def unseen_disagreement(self) -> Array:
        """The variance from one heavy row of each class that only one of two models ranks high.

        It is near zero unless the weights within a class follow the score.
        """
        low, high = self._made_up_weights().reshape(2, 2, -1).swapaxes(0, 1)
        # This is near the heavier weight where the two are far apart, and fades where they are not.
        excess = ratio((low - high) ** 2, low + high)
        shares = ratio(excess, np.stack([self.negatives, self.positives]) + excess)
        return np.asarray(((shares / 2) ** 2).sum(axis=0))  # The row passes half the other class.

    def jumps(self) -> Array:
        """What each made-up row would change, by side: a positive, then a negative.

        For the low end, the positive is at the bottom of the ranking and the negative at the top.
        """
        tn, fp, fn, tp = self._made_up_weights()
        value, p, n = self.value, self.positives, self.negatives
        top = value * fp / (n + fp)
        if self.form.with_top_negative is not None:
            top = value - self.form.with_top_negative(self._rows, fp)
        gains = [(1 - value) * tp / (p + tp), (1 - value) * tn / (n + tn)]
        return np.array([[value * fn / (p + fn), top], gains])


def estimate(metric: Metric[Any], form: OfRanks, state: BinaryState) -> Estimate:
    model = RankModel(form, state)

    def ends(z: float, design: Design) -> Array:
        reach = widened(z, design)
        if form.bias == "maximum":
            shift = bias_of_maximum(denominator_of(metric, state).size)
            reach = np.maximum(reach - SIDES * shift, 0)
        if found.variance is None:
            found.variance = found.records.by_row(found.influence)
        return ranking_interval(
            model.value, found.variance, (model.jumps() ** 2).sum(axis=1), reach
        )

    def influence(records: Records) -> Influence:
        return records.single(model.slopes())

    from_sort = form.is_auc and SQUARED_PLACEMENTS[0] in state.needs.statistics
    variance = model.auc_variances().sum(axis=0) if from_sort else None
    found = Estimate(metric, state, model.value, ends, influence, variance, form.link)
    return found
