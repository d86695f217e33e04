"""Whether a metric changed over consecutive periods, and in what shape.

Three shapes are tested, each with a third of the level: a linear trend, as in Cochran and
Armitage's test; a step; and a spell of a few periods. Bonferroni's bound covers the places that
a step or a spell is tried at.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from polars_eval.inference.pooling import Contrast, Parts
from polars_eval.kernel.arrays import Array

EVEN_STEPS = 8
"""A step is tried after each eighth of the periods, and also just before the end."""
SPELLS = (1, 2, 4, 8, 16)
"""The lengths of the spells that are tried, in periods. Those of one length overlap by half."""
STEP_PENALTY, SPELL_PENALTY = 3.0, 9.0
"""What a shape's squared statistic pays for the dates that it fits, when one shape is chosen."""


class Course(NamedTuple):
    """The shape that fits best, as a contrast of the periods `after` with the periods `before`.

    A trend is shown as its last quarter against its first. A spell has no `before` of its own,
    as it stands against all the other periods.
    """

    shape: Literal["trend", "step", "spell"]
    before: tuple[int, int] | None
    after: tuple[int, int]
    """The indexes of the first and the last period."""
    contrast: Contrast


class Series:
    """`parts` are periods in order. Only the first `dated` have a time."""

    def __init__(self, parts: Parts, dated: int) -> None:
        self.parts = parts
        self.used = np.flatnonzero(parts.each.weight[:dated] > 0)
        self.count = len(self.used)

    def p_value(self) -> float:
        """The p-value that the metric never changed, or NaN if the periods are too few or small."""
        count = self.count
        if count < 2:
            return np.nan
        cuts = np.append(
            np.arange(1, EVEN_STEPS) * count // EVEN_STEPS, count - np.array([1, 2, 4])
        )
        cuts = np.unique(cuts[cuts > 0])
        spells = [
            (start, start + length)
            for length in SPELLS
            if 2 * length < count
            for start in range(0, count - length + 1, max(length // 2, 1))
        ]
        starts, ends = np.transpose([*((cut, count) for cut in cuts), *spells])
        windows = self._windows(starts, ends).p_value
        shapes = self._trend().p_value, windows[: len(cuts)], windows[len(cuts) :]
        tested = [p_values[~np.isnan(p_values)] for p_values in shapes]
        bounds = [len(p) * p.min() for p in tested if len(p)]
        return min(len(bounds) * min(bounds), 1.0) if bounds else np.nan

    def course(self) -> Course:
        """Describe a change that was found. Every step and every spell is considered."""
        count, quarter = self.count, max(self.count // 4, 1)
        starts, ends = (1 + each for each in np.triu_indices(count, 1))
        windows = self._windows(starts, ends)
        penalty = np.where(ends == count, STEP_PENALTY, SPELL_PENALTY)
        fit = np.nan_to_num(windows.statistic**2 - penalty, nan=-np.inf)
        best, trend = int(fit.argmax()), self._trend().statistic[0]
        first, last = self._inside([0, count - quarter], [quarter, count])
        quarters = self._between(first[None], last[None]).take(0)
        agree = trend * (quarters.after - quarters.before) > 0
        if count > 2 and agree and trend**2 >= fit[best]:
            spans = self._span(0, quarter), self._span(count - quarter, count)
            return Course("trend", *spans, quarters._replace(statistic=trend))
        start, end = int(starts[best]), int(ends[best])
        if end == count:
            return Course("step", self._span(0, start), self._span(start, end), windows.take(best))
        return Course("spell", None, self._span(start, end), windows.take(best))

    def _span(self, start: int, end: int) -> tuple[int, int]:
        return int(self.used[start]), int(self.used[end - 1])

    def _inside(self, starts: Array | list[int], ends: Array | list[int]) -> Array:
        place = np.arange(self.count)
        return np.asarray((np.c_[starts] <= place) & (place < np.c_[ends]), np.float64)

    def _between(self, before: Array, after: Array) -> Contrast:
        shares = np.zeros((2, len(before), len(self.parts.each.weight)))
        shares[:, :, self.used] = before, after
        return self.parts.between(*shares)

    def _windows(self, starts: Array, ends: Array) -> Contrast:
        inside = self._inside(starts, ends)
        return self._between(1 - inside, inside)

    def _trend(self) -> Contrast:
        """Each period counts by its distance from the middle, on the side where it lies."""
        place = self.used - np.average(self.used, weights=self.parts.each.weight[self.used])
        place = place[None] / abs(place).max()
        return self._between(np.maximum(-place, 0), np.maximum(place, 0))
