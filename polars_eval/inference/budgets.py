"""Intervals for metrics at a budget, whose threshold is as uncertain as the share found there.

At the true threshold, the sample's budget share and its measured share are each off by some
standard errors, and the two errors lie within an ellipse. A point on that ellipse says where to cut
the sample's ranking, and how far to move the share found there, as Wilson's interval does. The
interval spans all such points. So it is a score interval with the threshold profiled out, and needs
no estimate of the curve's slope, which ties and rare positives would spoil.

An array of counts has them on its first axis, in the order tn, fp, fn, tp.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.inference.counts import count_array, scales, share_interval, side_scales, sides_of
from polars_eval.inference.estimate import SIDES, Z95, Estimate, widened, wilson
from polars_eval.inference.influence import Design, Influence, Records
from polars_eval.kernel.arrays import Array, fold_runs, ratio, run_starts
from polars_eval.metrics.evaluation import WEIGHTED_ROUNDING
from polars_eval.metrics.metric import UNIT, AtBudget, Metric
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import ACTUAL, kept_score
from polars_eval.state.needs import Needs
from polars_eval.state.shortlist import Shortlister
from polars_eval.state.sweep import Sweep

FN = 2
"""The place of the false negatives among the counts."""
ANGLES = np.radians(np.arange(-90, 91, 30))[:, None]
"""Where the ellipse is evaluated: on both sides of each of these errors in the budget."""

Margins = Callable[[Array, Array], Array]
"""From the segment and the budget's trials at each threshold, to the weight by which the budget's
hits should exceed its level. The result has a row for each cut that is wanted."""


class Cut(NamedTuple):
    """One place in the ranking of each segment."""

    weight: Array
    scale: Array
    threshold: Array
    part: Array
    """How much of the tie at the threshold is flagged."""

    def totals(self, sides: tuple[Array, Array]) -> Array:
        """The weight of a share's hits and of its misses."""
        return np.stack([self.weight[side].sum(axis=0) for side in sides])

    def scales(self, sides: tuple[Array, Array]) -> tuple[Array, Array]:
        return side_scales(sides, self.weight, self.scale)


class BudgetModel:
    """A metric at a budget, before any division by the budget's level."""

    def __init__(self, form: AtBudget, state: BinaryState) -> None:
        self.form, self.state = form, state
        self.level = np.broadcast_to(form.level(1.0 * state.total), state.size)
        self.measured, self.budget = sides_of(form.measured), sides_of(form.budget)
        self.is_precision = not self.measured[1][FN]
        self.sense = {"at most": -1, "exactly": 0, "at least": 1}[form.rule]
        self._shortlister = Shortlister(state.problem, Needs(), state.settings.weighted)

    def _places(self, sweep: Sweep, margins: Margins) -> list[tuple[Array, Array]]:
        """For each margin, the row of each segment's cut, and how much of its tie is flagged."""
        form, starts = self.form, run_starts(sweep.segment)
        lengths, rows = np.diff(starts, append=len(sweep.tp)), np.arange(len(sweep.tp))
        bounds, last = np.append(starts, len(rows)), starts + lengths - 1
        trials = 1.0 * form.budget.trials(sweep)
        allowed = self.level.take(sweep.segment) * trials
        excess, rounding = form.budget.hits(sweep) - allowed, WEIGHTED_ROUNDING * allowed
        share = ratio(form.measured.hits(sweep), form.measured.trials(sweep))
        share[np.isnan(share)] = self.is_precision  # A precision curve starts at 1.
        places = []
        for margin in margins(sweep.segment, trials):
            over = excess - margin
            if self.sense == 0:
                reached = np.where(over >= -rounding, rows, len(rows))
                at = np.minimum(fold_runs(np.minimum, reached, bounds), last)
                before = np.maximum(at - 1, starts)
                part = np.where(at > before, ratio(-over[before], over[at] - over[before]), 1)
                places.append((at, np.nan_to_num(part).clip(0, 1)))
                continue
            merit = np.where(self.sense * over >= -rounding, share, -1)
            best = fold_runs(np.maximum, merit, bounds)
            good = merit >= np.repeat(best * (1 - WEIGHTED_ROUNDING), lengths)
            # Where no threshold meets the condition, the cut is at the worst end for the share.
            worst = last if self.is_precision else starts
            at = np.where(best >= 0, fold_runs(np.maximum, rows * good, bounds), worst)
            places.append((at, np.ones(len(at))))
        return places

    def _cuts(self, margins: Margins) -> list[Cut]:
        def choose(sweep: Sweep, *_: Sweep) -> Array:
            keep = np.zeros(len(sweep.tp), bool)
            for at, _part in self._places(sweep, margins):
                keep[at] = keep[np.maximum(at - 1, 0)] = True
            return keep

        sweeps = self._shortlister.where(choose)
        counts, cuts = [count_array(sweep) for sweep in sweeps], []
        for at, part in self._places(sweeps[0], margins):
            weight, *squares = (part * c[:, at] + (1 - part) * c[:, at - 1] for c in counts)
            scale = scales(weight, squares[0] if squares else None)
            is_origin = at == sweeps[0].bounds[:-1]
            cuts.append(Cut(weight, scale, sweeps[0].threshold[at], np.where(is_origin, 0, part)))
        return cuts

    @cached_property
    def cut(self) -> Cut:
        """Where the metric itself cuts the ranking."""
        return self._cuts(lambda _, trials: np.zeros((1, 1)))[0]

    @cached_property
    def row_weight(self) -> Array:
        """The variance of the budget's hits, over that of as many rows of weight 1."""
        of_hits, of_misses = self.cut.scales(self.budget)
        return np.asarray((1 - self.level) * of_hits + self.level * of_misses)

    def _error(self, segment: Array, trials: Array) -> Array:
        """The standard error of the budget's hits, if its true share is the level.

        It is never quite 0, as no sample can show that a share is exactly 0 or 1.
        """
        unit = self.row_weight.take(segment)
        variance = (self.level * (1 - self.level)).take(segment) * unit * trials
        return np.asarray(np.maximum(np.sqrt(variance), unit / 100))

    def _moved(self, errors: Array) -> list[Cut]:
        """The cuts at which the budget is off by each of these numbers of standard errors."""
        return self._cuts(
            lambda segment, trials: errors.take(segment, axis=1) * self._error(segment, trials)
        )

    def _correlation(self) -> Array:
        """The correlation of the two shares at a fixed threshold, with a made-up row a cell."""
        padded = self.cut.weight + self.cut.scale
        first, second = (
            np.sqrt(padded * self.cut.scale)
            * (hits[:, None] / padded[hits].sum(0) - misses[:, None] / padded[misses].sum(0))
            for hits, misses in (self.measured, self.budget)
        )
        lengths = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
        return np.asarray(((first * second).sum(axis=0) / lengths).clip(-1, 1))

    def interval(self, z: Array) -> Array:
        z, correlation = np.broadcast_to(z, self.state.size), self._correlation()
        along, across = z * np.sin(ANGLES), z * np.cos(ANGLES) * np.sqrt(1 - correlation**2)
        cuts, limits = self._moved(along), []
        # Where labels are sampled by score, only some cuts show how heavy a missed positive is.
        heaviest = np.max([cut.scale[FN] for cut in cuts], axis=0)
        for cut, error, rest in zip(cuts, along, across, strict=True):
            cut.scale[FN] = heaviest
            hits, misses = cut.totals(self.measured)
            for too_high in correlation * error + SIDES * rest:
                low, high = share_interval(hits, misses, cut.scales(self.measured), abs(too_high))
                limit = np.where(too_high > 0, low, high)
                limits.append(np.where(hits + misses > 0, limit, 1))
        return np.stack([np.min(limits, axis=0), np.max(limits, axis=0)])

    def _slopes(self, sides: tuple[Array, Array]) -> Array:
        """A share's slope in each count, with the threshold held fixed."""
        hits, misses = self.cut.totals(sides)
        trials, is_hit, is_miss = hits + misses, sides[0][:, None], sides[1][:, None]
        return ratio(is_hit * ratio(misses, trials) - is_miss * ratio(hits, trials), trials)

    @cached_property
    def _ends(self) -> list[Cut]:
        """The ends of the threshold's own 95% interval."""
        return self._moved(np.broadcast_to(SIDES * Z95, (2, self.state.size)))

    def slopes(self) -> Array:
        """The slope in each count. A row that spends budget also moves the threshold.

        What that costs is read from the curve's chord across the threshold's own interval.
        """
        ends = [cut.totals(self.measured) for cut in self._ends]
        first, second = (np.where(h + m > 0, ratio(h, h + m), 1) for h, m in ends)
        trials = self.cut.totals(self.budget).sum(axis=0)
        error = ratio(self._error(np.arange(self.state.size), trials), trials)
        run = np.diff((self.level + SIDES * Z95 * error).clip(0, 1), axis=0)[0]
        price = np.nan_to_num(ratio(second - first, run))
        return np.asarray(
            self._slopes(self.measured) - price * np.nan_to_num(self._slopes(self.budget))
        )

    def unseen_disagreement(self) -> Array:
        """The variance from one heavy row of each class that only one of two models flags.

        It is near zero unless the weights within a class follow the score.
        """
        seen = np.concatenate([cut.scale.reshape(2, 2, -1) for cut in (self.cut, *self._ends)], 1)
        light, heavy, slopes = seen.min(axis=1), seen.max(axis=1), np.nan_to_num(self.slopes())
        jumps = (slopes[1::2] - slopes[0::2]) * (heavy - light) ** 2 / (heavy + light)
        return np.asarray(np.nan_to_num(jumps**2).sum(axis=0))

    def row_slopes(self) -> Array:
        """The slope in the weight of each kept row."""
        state, segment = self.state, self.state.row_segments
        score, threshold = state.kept[kept_score(0)], self.cut.threshold.take(segment)
        flagged = np.where(score == threshold, self.cut.part.take(segment), score > threshold)
        slopes, cell = self.slopes(), 2 * segment.astype(np.int64) + state.kept[ACTUAL]
        if_cleared, if_flagged = (slopes[first::2].T.ravel().take(cell) for first in (0, 1))
        return np.asarray(if_cleared + flagged * (if_flagged - if_cleared))


def estimate(metric: Metric[Any], form: AtBudget, state: BinaryState) -> Estimate:
    model, value = BudgetModel(form, state), metric.estimate(state)
    factor = ratio(1, model.level) if form.over_level else np.ones(state.size)
    known: dict[bytes, Array] = {}

    def ends(z: float, design: Design) -> Array:
        reach = widened(z, design)
        if reach.tobytes() not in known:  # Each interval takes a pass over the ranking.
            known[reach.tobytes()] = factor * model.interval(reach)
        return known[reach.tobytes()]

    def influence(records: Records) -> Influence:
        return records.single(model.row_slopes() * factor.take(records.segment))

    def for_tests(z: float, design: Design) -> Array:
        """Tests read an effective size from an end, and one at 0 or 1 would give them none."""
        (low, high), of_one_row = ends(z, design), wilson(value, np.array(z**2))
        return np.stack([np.maximum(low, of_one_row[0]), np.minimum(high, of_one_row[1])])

    return Estimate(
        metric,
        state,
        value,
        ends,
        influence,
        span=None if form.over_level else UNIT,
        plain_ends=None if form.over_level else for_tests,
        unseen_disagreement=lambda: factor**2 * model.unseen_disagreement(),
    )
