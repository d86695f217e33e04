"""The state of a binary task."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array, sum_by
from polars_eval.state.columns import ACTUAL, PREDICTED, SEGMENT
from polars_eval.state.counts import ScoreCounts
from polars_eval.state.problems import BinaryProblem, ClassifierState


@dataclass(kw_only=True)
class BinaryState(ClassifierState, ScoreCounts):
    """In its cells, `actual` and `predicted` say whether the label is the positive one."""

    actual_labels: Callable[[], pl.Series]
    """Gives the distinct labels of `actual`, as the rows have them."""

    def _split(self, *flags: str) -> Array:
        """The weight per segment for each combination of the flags, along the first axis."""
        group, ways = self.column(SEGMENT), 2 ** len(flags)
        for flag in flags:
            group = 2 * group + self.column(flag)
        totals = sum_by(self.weight, group, ways * self.size)
        return np.moveaxis(totals.reshape(*totals.shape[:-1], self.size, ways), -1, 0)

    @cached_property
    def counts(self) -> tuple[Array, Array, Array, Array]:  # type: ignore[override]
        tn, fp, fn, tp = self._split(ACTUAL, PREDICTED)
        return tp, fp, fn, tn

    @cached_property
    def _classes(self) -> Array:
        if PREDICTED in self.cells.columns:
            return np.stack([self.fp + self.tn, self.tp + self.fn])
        return self._split(ACTUAL)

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

    def prior(self) -> pl.DataFrame:
        """Half a row in each of the four cells."""
        cell = np.arange(4 * self.size)
        flags = {ACTUAL: cell % 4 >= 2, PREDICTED: cell % 2 == 1}
        return pl.DataFrame({SEGMENT: cell // 4, **flags, "rows": np.full(len(cell), 0.5)})
