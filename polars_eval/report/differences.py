"""A difference that a test found: how large it is, whether it is bad, and which share a cause."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.charts.wording import value_text
from polars_eval.inference.multiplicity import holm
from polars_eval.inference.pooling import Contrast
from polars_eval.inputs.segments import segment_text
from polars_eval.kernel.arrays import Array
from polars_eval.metrics.metric import Metric
from polars_eval.sources.source import Names

SIGNIFICANCE = 0.05

# With enough rows any difference is significant, so one below these limits is called slight.
SLIGHT_LOG_ODDS = 0.1
SLIGHT_LOG_RATIO = 0.05
SLIGHT_DEVIATIONS = 0.1

WIDER_FIRST = 1.15
"""A segment explains a difference better than a wider one if its statistic is this much larger."""


class Scope(NamedTuple):
    """A segment, or with no keys all the data."""

    names: Names = ()
    values: tuple[str, ...] = ()
    number: int = 0
    """Its place among the segments of its slicing."""

    @classmethod
    def of(cls, keys: pl.DataFrame, names: Names, row: int) -> Scope:
        """`keys` has the columns in `names`, and maybe more."""
        columns = keys.to_dict()
        return cls(
            names,
            tuple(value_text(columns[name][row : row + 1].to_list()[0]) for name in names),
            row,
        )

    @property
    def text(self) -> str:
        return segment_text(self.names, self.values)

    def within(self, names: Names) -> tuple[str, ...]:
        """The values of the wider segment that holds it and has these keys."""
        return tuple(self.values[self.names.index(name)] for name in names)


@dataclass(frozen=True)
class Difference:
    metric: Metric[Any]
    model: int
    scope: Scope
    contrast: Contrast
    """Its arrays are single numbers."""
    p_adjusted: float
    """It allows for all the tests of the report."""
    account: str = ""
    """The two values in words, where it takes more than the scope to say whose they are."""
    dates: str = ""
    """A sentence on the periods behind them, if `account` leaves those out."""
    is_passing: bool = False
    """Whether it is a spell that has ended."""

    @property
    def before(self) -> float:
        return float(self.contrast.before)

    @property
    def after(self) -> float:
        return float(self.contrast.after)

    @property
    def is_rise(self) -> bool:
        return self.after > self.before

    @property
    def strength(self) -> float:
        return abs(float(self.contrast.statistic))

    @property
    def verdict(self) -> Literal["worse", "better", "other"]:
        direction, ideal = self.metric.direction, self.metric.ideal
        if direction is not None:
            return "better" if self.is_rise == (direction == "higher") else "worse"
        is_farther = ideal is not None and abs(self.after - ideal) > abs(self.before - ideal)
        return "worse" if is_farther else "other"

    @property
    def size(self) -> float:
        """The size of the effect, on a scale that all metrics roughly share."""
        return self._effect[0]

    @property
    def is_slight(self) -> bool:
        return self._effect[1]

    @cached_property
    def _effect(self) -> tuple[float, bool]:
        """Cohen's h for a bounded metric, the log of the ratio for a loss, and else Cohen's d."""
        (floor, ceiling), values = self.metric.range, np.array([self.before, self.after])
        if math.isfinite(floor) and math.isfinite(ceiling):
            shares = ((values - floor) / (ceiling - floor)).clip(1e-12, 1 - 1e-12)
            log_odds = np.ptp(np.log(shares / (1 - shares)))
            return 2 * np.ptp(np.arcsin(np.sqrt(shares))), bool(log_odds < SLIGHT_LOG_ODDS)
        end = next(filter(math.isfinite, (floor, ceiling)), None)
        if end is None and self.metric.ideal is None and values.prod() > 0:
            end = 0  # As for `mean_score`, or a formula that is a sum of losses.
        if end is not None:
            log_ratio = np.ptp(np.log(abs(values - end).clip(min=1e-300)))
            return log_ratio, bool(log_ratio < SLIGHT_LOG_RATIO)
        rows = np.array([self.contrast.rows_before, self.contrast.rows_after]).clip(min=1)
        deviations = self.strength * math.sqrt((1 / rows).sum())
        return deviations, deviations < SLIGHT_DEVIATIONS


def adjusted(p_values: Sequence[Array], share: float) -> list[Array]:
    """Holm's adjustment of these tests together, which have this share of the report's level."""
    together = np.minimum(holm(np.concatenate([[], *p_values])) / share, 1)
    return np.split(together, np.cumsum([len(own) for own in p_values], dtype=int))[:-1]


class Tests(NamedTuple):
    """One metric of one model, in each segment of a slicing."""

    metric: Metric[Any]
    model: int
    names: Names
    keys: pl.DataFrame
    contrast: Contrast

    def difference(self, row: int, p_adjusted: float) -> Difference:
        scope = Scope.of(self.keys, self.names, row)
        return Difference(self.metric, self.model, scope, self.contrast.take(row), p_adjusted)


class Outcome(NamedTuple):
    differences: list[Difference]
    tested: bool
    """Whether any test had enough rows."""

    @classmethod
    def of(cls, tests: Sequence[Tests], share: float) -> Outcome:
        p_values = adjusted([each.contrast.p_value for each in tests], share)
        found = [
            each.difference(int(row), own[row])
            for each, own in zip(tests, p_values, strict=True)
            for row in np.flatnonzero(own < SIGNIFICANCE)
        ]
        return cls(found, any(np.isfinite(own).any() for own in p_values))


@dataclass(frozen=True)
class Cause:
    """Differences that one sentence can tell: those in the segments of one slicing."""

    lead: Difference
    """The largest."""
    peers: list[Difference]
    """The clearest in each of the other segments, the largest first."""


def causes(
    differences: Iterable[Difference], headlines: Sequence[Metric[Any]], leader: int
) -> Iterator[Cause]:
    """Group differences, so that a cause is not told again for each metric, model and segment.

    As in `worst_segments`, the segment with the largest statistic is the best explanation. The
    segments that lie inside those of its slicing, or that hold them, say nothing new. Nor do those
    that only dilute a change, so that they show it less clearly than all the data does.
    """
    charted = {metric.name for metric in headlines}

    def clarity(each: Difference) -> tuple[object, ...]:
        return not each.is_slight, each.model == leader, each.metric.name in charted, each.strength

    by_scope: dict[Scope, list[Difference]] = {}
    for each in differences:
        by_scope.setdefault(each.scope, []).append(each)
    strength = {
        scope: max(each.strength for each in own) / WIDER_FIRST ** len(scope.names)
        for scope, own in by_scope.items()
    }
    left = [max(own, key=clarity) for own in by_scope.values()]
    while left:
        names = max(left, key=lambda each: (not each.is_slight, strength[each.scope])).scope.names
        chosen = [each for each in left if each.scope.names == names]
        chosen.sort(key=lambda each: (each.is_slight, -each.size))
        yield Cause(chosen[0], [e for e in chosen[1:] if e.is_slight == chosen[0].is_slight])
        left = _apart_from([each.scope for each in chosen], left)
        clearer = {e.scope.names for e in left if strength[e.scope] > strength.get(Scope(), 0)}
        left = [each for each in left if each.scope.names in clearer]


def _apart_from(scopes: Sequence[Scope], differences: Sequence[Difference]) -> list[Difference]:
    """The differences whose segment neither holds one of these, of one slicing, nor lies in one."""
    own, apart = scopes[0].names, []
    for names in dict.fromkeys(each.scope.names for each in differences):
        wider = min(own, names, key=len)
        is_nested = set(wider) <= set(own) & set(names)
        taken = {scope.within(wider) for scope in scopes} if is_nested else set()
        apart += [
            each
            for each in differences
            if each.scope.names == names and not (is_nested and each.scope.within(wider) in taken)
        ]
    return apart
