"""One score against a yes-or-no truth: a binary task, or one class against the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.errors import EvalError, listing
from polars_eval.inputs.thresholds import Grid
from polars_eval.kernel.arrays import Array, ratio, sum_by
from polars_eval.kernel.ranking import Ranking
from polars_eval.kernel.sorting import SortInput
from polars_eval.kernel.spill import Column, in_memory
from polars_eval.kernel.steps import Statistic
from polars_eval.state import columns
from polars_eval.state.base import State
from polars_eval.state.columns import EDGE, GRID, NEGATIVES, POSITIVES, SEGMENT, N


@dataclass
class BinaryProblem:
    """The score numbered `index`, with the total weight of its two classes in every segment."""

    state: ClassifierState
    index: int
    labels: Callable[[], Column]
    """Gives whether each kept row is positive."""
    positives: Array
    negatives: Array

    def truth(self) -> Array:
        """Whether each kept row is positive, in memory."""
        return in_memory(self.labels())

    @property
    def with_unlabelled(self) -> Self:
        """The same score, on every row that has one."""
        if (wider := self.state.with_unlabelled) is self.state:
            return self
        return replace(self, **vars(wider.problems_by_score[self.index]))

    @property
    def ranking(self) -> Ranking:
        """The rows in order of the score. In a summary, each bin stands in as two weighted rows."""
        if not self.state.is_binned:
            return self.state.ranking(columns.kept_score(self.index), self.labels())
        bins = self._bins
        segment, edge = (np.tile(bins[name].to_numpy(), 2) for name in (SEGMENT, EDGE))
        weight = np.concatenate([bins[POSITIVES].to_numpy(), bins[NEGATIVES].to_numpy()])
        positive = np.arange(len(weight)) < len(bins)
        rows = SortInput(self.state.size, segment, edge, positive)

        def squares() -> Array:
            if columns.BIN_SQUARES[0] in bins.columns:
                return np.concatenate([bins[name].to_numpy() for name in columns.BIN_SQUARES])
            # Version 1 files lack them, so each bin is taken to be like the rest of its class.
            own = dict(self.state.weighed_by(columns.SQUARED_WEIGHT).problems()).values()
            squared = next(problem for problem in own if problem.index == self.index)
            scales = (
                ratio(squared.positives, self.positives),
                ratio(squared.negatives, self.negatives),
            )
            return np.asarray(
                weight * np.nan_to_num(np.where(positive, *(s[segment] for s in scales)))
            )

        return Ranking(rows, weight, squares=squares if self.state.settings.weighted else None)

    @property
    def _bins(self) -> pl.DataFrame:
        """Rows that were left out have no edge."""
        return self.state.tables[columns.bins_table(self.index)].drop_nulls(EDGE)

    def statistic(self, wanted: Statistic) -> Array:
        """One statistic. The first call finds all that are needed, from one sort."""
        found = self.state.statistics
        if self.index not in found:
            found[self.index] = self.ranking.measure(
                self.state.needs.statistics, self.positives, self.negatives
            )
        return found[self.index][wanted]

    @property
    def auc_error(self) -> Array:
        """How far binning can have moved the AUC: half the pairs in bins of several scores."""
        bins = self._bins
        pairs = bins[POSITIVES].cast(pl.Float64) * bins[NEGATIVES]
        unsure = (pairs * (bins[columns.LOWEST_SCORE] < bins[columns.HIGHEST_SCORE])).to_numpy()
        total = sum_by(unsure, bins[SEGMENT].to_numpy(), self.state.size)
        return ratio(total, 2.0 * self.positives * self.negatives)

    def histogram(self, grid: Grid) -> tuple[pl.DataFrame, Array]:
        """The cells between thresholds, and how many of `grid`'s edges the rows of each meet."""
        table = self.state.tables.get(columns.grid_table(self.index), self.state.cells)
        table, counted = table.filter(pl.col(N) > 0), self.state.needs.grid
        assert counted is not None
        table = table.with_columns(table[columns.ACTUAL].fill_null(False))
        met = table[GRID].to_numpy().astype(np.int64)
        if counted.edges != grid.edges:
            if unknown := sorted(set(grid.edges) - set(counted.edges)):
                raise EvalError(
                    f"This summary has no counts at the thresholds {listing(unknown)}. Use some of "
                    f"its own ({listing(counted.edges, 4)}), or summarize again with thresholds=."
                )
            met = np.append(0, np.searchsorted(grid.edges, counted.edges, side="right"))[met]
        # Probabilities that fall a rounding error short of 0 are clipped.
        return table, np.maximum(met, 1) if grid.spans_probabilities and grid.edges[0] == 0 else met


class ClassifierState(State, ABC):
    """The state of a task whose scores each make a binary problem."""

    @abstractmethod
    def problems(self) -> Iterator[tuple[int, BinaryProblem]]:
        """Each score's problem in class order, with the place of its class."""

    @cached_property
    def problems_by_score(self) -> dict[int, BinaryProblem]:
        return {problem.index: problem for _, problem in self.problems()}

    def class_labels(self, places: Array) -> pl.Series | None:
        """The classes at these places, or None for a task that has only one problem."""
        return None
