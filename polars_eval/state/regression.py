"""The state of a regression task."""

from __future__ import annotations

import numpy as np

from polars_eval.state import moments
from polars_eval.state.arrays import Array, ratio
from polars_eval.state.base import Scored, State
from polars_eval.state.cells import SEGMENT
from polars_eval.state.needs import Peak


class RegressionState(State):
    """All cells of a segment have the same anchors."""

    def _power_sum(self, letters: str) -> Array:
        return self.sum(moments.MOMENT + letters) if letters else self.total

    def moment(self, letters: str) -> Array:
        """A centred moment; see `Moment`."""
        offsets = {letter: -ratio(self._power_sum(letter), self.total) for letter in set(letters)}
        return ratio(moments.moved(letters, self._power_sum, offsets), self.total)

    def peak(self, peak: Peak) -> Array:
        largest = np.full(self.size, np.nan)
        np.fmax.at(largest, self.column(SEGMENT), self.column(f"max {peak.name}"))
        return largest

    @property
    def errors(self) -> Scored:
        """The absolute errors, ranked as scores whose rows are all positive."""

        def truth() -> Array:
            return np.ones(len(self.row_values("score 0")), bool)

        return Scored(self, 0, truth, self.total, np.zeros(self.total.shape))
