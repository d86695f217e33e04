"""The state of a regression task."""

from __future__ import annotations

from typing import Self

import numpy as np

from polars_eval.inputs.models import require_same_levels
from polars_eval.kernel.arrays import Array, ratio, sum_by
from polars_eval.kernel.quantiles import from_the_top
from polars_eval.kernel.spill import mapped
from polars_eval.state import columns, moments
from polars_eval.state.base import State

ERROR_SIZE = "absolute error"
"""The kept column by which a regression's rows are ranked."""
OF_ALL_LEVELS = "mean pinball", "crossed"
"""The losses whose meaning depends on which quantiles a task has."""


class RegressionState(State):
    """All the cells of a segment have the same anchors.

    The letters of its moments are `a` for the actual value, `p` for the predicted one, `e` for the
    error and `q` for its square.
    """

    def require_comparable(self, reference: Self) -> None:
        if any(loss.name in OF_ALL_LEVELS for loss in self.needs.losses):
            require_same_levels([self.settings, reference.settings])

    def _power_sum(self, letters: str) -> Array:
        return self.sum(columns.power_sum(letters)) if letters else self.total

    def moment(self, letters: str) -> Array:
        """A centred moment; see `Needs.moments`."""
        offsets = {letter: -ratio(self._power_sum(letter), self.total) for letter in set(letters)}
        return ratio(moments.moved(letters, self._power_sum, offsets), self.total)

    def errors_beyond(self, *shares: Array | float) -> list[Array]:
        """For each share, the absolute error that this share of the weight reaches or exceeds."""
        positive = mapped(lambda errors: np.ones(len(errors), bool), self.row_values(ERROR_SIZE))
        return from_the_top(self.ranking(ERROR_SIZE, positive), self.total, shares)

    @property
    def row_errors(self) -> Array:
        return np.asarray(self.kept[columns.PREDICTED] - self.kept[columns.ACTUAL])

    def mean_by_row(self, values: Array) -> Array:
        """For each kept row, the weighted mean of these values over its segment."""
        weight = self.kept.get(columns.ROW_WEIGHT)
        weighted = values if weight is None else np.where(weight > 0, values * weight, 0)
        return ratio(sum_by(weighted, self.row_segments, self.size), self.total)[self.row_segments]
