"""The state of a binary task."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.state.arrays import Array, sum_by
from polars_eval.state.base import Counts, Scored, State
from polars_eval.state.cells import SEGMENT


class BinaryState(State, Counts):
    """In its cells, `actual` and `predicted` say whether the label is the positive one."""

    def _split(self, *flags: str) -> Array:
        """The mass per segment for each combination of the flags, along the first axis."""
        group, ways = self.column(SEGMENT), 2 ** len(flags)
        for flag in flags:
            group = 2 * group + self.column(flag)
        totals = sum_by(self.mass, group, ways * self.size)
        return np.moveaxis(totals.reshape(*totals.shape[:-1], self.size, ways), -1, 0)

    @cached_property
    def counts(self) -> tuple[Array, Array, Array, Array]:  # type: ignore[override]
        tn, fp, fn, tp = self._split("actual", "predicted")
        return tp, fp, fn, tn

    @cached_property
    def _classes(self) -> Array:
        if "predicted" in self.cells.columns:
            return np.stack([self.fp + self.tn, self.tp + self.fn])
        return self._split("actual")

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
    def scored(self) -> Scored:
        return Scored(self, 0, lambda: self.row_values("actual"), self.positives, self.negatives)

    def per_score(self, fact: Callable[[Scored], Array]) -> Array:
        return fact(self.scored)

    def prior(self) -> pl.DataFrame:
        """Half a row in each of the four cells."""
        cell = np.arange(4 * self.size)
        flags = {"actual": cell % 4 >= 2, "predicted": cell % 2 == 1}
        return pl.DataFrame({SEGMENT: cell // 4, **flags, "rows": np.full(len(cell), 0.5)})
