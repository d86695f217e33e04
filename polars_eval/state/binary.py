"""The state of a binary task."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.errors import EvalError, listing
from polars_eval.kernel.arrays import Array, sum_by
from polars_eval.kernel.ranking import MOST_CACHED
from polars_eval.kernel.spill import Column, Kept, in_memory
from polars_eval.kernel.threads import in_threads
from polars_eval.state.base import State
from polars_eval.state.columns import (
    ACTIVE,
    ACTUAL,
    CELLS,
    PREDICTED,
    ROW_COUNT,
    ROW_WEIGHT,
    ROWS,
    SEGMENT,
    SQUARED_WEIGHT,
    WEIGHT,
    Measure,
    N,
)
from polars_eval.state.counts import Counts, ScoreCounts
from polars_eval.state.problems import BinaryProblem, ClassifierState
from polars_eval.state.values import row_terms


@dataclass(kw_only=True)
class BinaryState(ClassifierState, ScoreCounts):
    """In its cells, `actual` and `predicted` say whether the label is the positive one."""

    actual_labels: Callable[[], pl.Series]
    """Gives the distinct labels of `actual`, as the rows have them."""

    def require_comparable(self, reference: Self) -> None:
        own, theirs = (
            1 if s.positive is None else s.positive for s in (self.settings, reference.settings)
        )
        if own != theirs:
            raise EvalError(
                f"The positive label is {own!r} here but {theirs!r} in the reference. "
                "Give both sides the same labels, and the same positive=."
            )
        here, there = (sorted(state.actual_labels()) for state in (self, reference))
        if len({own, *here, *there}) > 2:
            raise EvalError(
                f"The labels are {listing(here)} here but {listing(there)} in the reference. "
                "Give both sides the same two, as with .replace(...)."
            )

    def _split(self, values: Array, *flags: str) -> Array:
        """The sum per segment for each combination of the flags, along the first axis."""
        group, ways = self.column(SEGMENT), 2 ** len(flags)
        for flag in flags:
            group = 2 * group + self.column(flag)
        totals = sum_by(values, group, ways * self.size)
        return np.moveaxis(totals.reshape(*totals.shape[:-1], self.size, ways), -1, 0)

    @cached_property
    def counts(self) -> tuple[Array, Array, Array, Array]:  # type: ignore[override]
        tn, fp, fn, tp = self._split(self.weight, ACTUAL, PREDICTED)
        return tp, fp, fn, tn

    def summed(self, measure: Measure) -> Counts:
        tn, fp, fn, tp = self._split(self.resampled(measure), ACTUAL, PREDICTED)
        return Counts(tp, fp, fn, tn)

    @cached_property
    def _classes(self) -> Array:
        if PREDICTED in self.cells.columns:
            return np.stack([self.fp + self.tn, self.tp + self.fn])
        return self._split(self.weight, ACTUAL)

    @cached_property
    def positives(self) -> Array:
        return np.asarray(self._classes[1])

    @cached_property
    def negatives(self) -> Array:
        return np.asarray(self._classes[0])

    @cached_property
    def total(self) -> Array:
        return np.asarray(self.positives + self.negatives)

    @property
    def problem(self) -> BinaryProblem:
        return BinaryProblem(
            self, 0, lambda: self.row_values(ACTUAL), self.positives, self.negatives
        )

    def problems(self) -> Iterator[tuple[int, BinaryProblem]]:
        yield 0, self.problem

    def per_score(self, fact: Callable[[BinaryProblem], Array]) -> Array:
        return fact(self.problem)

    @classmethod
    def of_counts(
        cls, source: State, size: int, amounts: Mapping[Measure, Array], kept: Kept
    ) -> BinaryState:
        """A binary task made from another. Each amount is (segments, 4): tn, fp, fn and tp."""
        cell = np.arange(4 * size)
        keys = {SEGMENT: cell // 4, ACTUAL: cell % 4 >= 2, PREDICTED: cell % 2 == 1}
        cells = pl.DataFrame(keys | {name: values.ravel() for name, values in amounts.items()})
        return cls(
            source.settings,
            source.needs,
            size,
            {CELLS: cells},
            kept,
            actual_labels=cells[ACTUAL].unique,
        )

    @classmethod
    def of_rows(
        cls, source: State, size: int, segment: Array, actual: Array, predicted: Array
    ) -> BinaryState:
        """The kept rows of another state, in these segments and with these flags."""
        cell, ones = 4 * segment.astype(np.int64) + 2 * actual + predicted, np.ones(len(actual))
        n = source.kept.get(ROW_COUNT, ones)
        rows = {ROWS: n, N: n}
        if source.settings.weighted:
            weight = source.kept[ROW_WEIGHT]
            rows |= {ACTIVE: n * (weight > 0), WEIGHT: weight, SQUARED_WEIGHT: source.row_squares()}
        rows |= {name: in_memory(own) for name, own in row_terms(source, source.needs).items()}
        amounts = {name: sum_by(values, cell, 4 * size) for name, values in rows.items()}
        kept = source.kept | {SEGMENT: segment, ACTUAL: actual, PREDICTED: predicted}
        return cls.of_counts(source, size, amounts, kept)


def rank_side_by_side(models: Sequence[BinaryState]) -> None:
    """Find the ranking statistics of as many models as divide evenly among the threads.

    Threads that share one model wait for each other between its steps, and threads that have a
    model each do not. Long and spilled logs are left to be ranked in turn, to bound the memory.
    """

    def rank(state: BinaryState) -> None:
        state.problem.statistic(state.needs.statistics[0])
        state.forget_sort()

    def is_small(column: Column) -> bool:
        return isinstance(column, np.ndarray) and len(column) <= MOST_CACHED

    small = [state for state in models if all(map(is_small, state.kept.columns.values()))]
    list(in_threads(rank, small[len(small) % pl.thread_pool_size() :]))
