"""What the state of every kind of task has: cells, and totals for each segment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, sum_by
from polars_eval.kernel.external import ranking_of
from polars_eval.kernel.ranking import Ranking, SortCache
from polars_eval.kernel.spill import Column, Kept, in_memory, mapped
from polars_eval.kernel.steps import Statistic
from polars_eval.state import columns, moments
from polars_eval.state.columns import CELLS, ROWS, SEGMENT, WEIGHT, Measure, N
from polars_eval.state.needs import Loss, Needs, RowValue
from polars_eval.state.segments import only_chosen


@dataclass
class State:
    """A task's reduced rows, as arrays with an entry for each of `size` segments."""

    settings: Settings
    needs: Needs
    size: int
    tables: dict[str, pl.DataFrame]
    kept: Kept
    """The columns that are held for every complete row."""
    amount: Measure = WEIGHT
    """The measure that counts as a cell's weight; see `weighed_by`."""
    multipliers: Array | None = None
    """In a bootstrap, what multiplies each cell in each resample."""
    cache: dict[Any, Any] = field(default_factory=dict)
    """Work that holds for any `amount` and any `multipliers`."""
    kept_with_unlabelled: Kept = field(default_factory=Kept)
    """The same columns as `kept`, for every row that has a prediction."""

    @cached_property
    def statistics(self) -> dict[object, dict[Statistic, Array]]:
        """The ranking statistics found so far, by the score that they are of."""
        return {}

    @property
    def cells(self) -> pl.DataFrame:
        return self.tables[CELLS]

    @property
    def is_binned(self) -> bool:
        """Whether fine bins stand in for the scores, as in a summary."""
        return columns.bins_table(0) in self.tables

    def column(self, name: str) -> Array:
        if name not in self.cache:
            self.cache[name] = self.cells[name].to_numpy()
        return np.asarray(self.cache[name])

    def resampled(self, measure: Measure) -> Array:
        values = self.column(measure)
        return values if self.multipliers is None else values * self.multipliers

    def per_segment(self, values: Array) -> Array:
        return sum_by(values, self.column(SEGMENT), self.size)

    def sum(self, measure: Measure) -> Array:
        return self.per_segment(self.resampled(measure))

    @cached_property
    def weight(self) -> Array:
        """The weight of each cell."""
        return self.resampled(self.amount if self.settings.weighted else N)

    @cached_property
    def total(self) -> Array:
        return self.per_segment(self.weight)

    @cached_property
    def n(self) -> Array:
        return self.per_segment(self.column(N))

    @property
    def n_missing(self) -> Array:
        return self.per_segment(self.column(ROWS) - self.column(N))

    def loss(self, loss: Loss[Any]) -> Array:
        return self.sum(columns.total(loss.name))

    def holds(self, loss: Loss[Any]) -> bool:
        """Whether it has this sum. A summary may lack an optional one."""
        return columns.total(loss.name) in self.cells.columns

    def peak(self, value: RowValue[Any]) -> Array:
        largest = np.full(self.size, np.nan)
        np.fmax.at(largest, self.column(SEGMENT), self.column(columns.largest(value.name)))
        return largest

    def require_comparable(self, reference: Self) -> None:
        """Raise if other labels or quantiles make a reference's metrics mean something else."""

    def weighed_by(self, amount: Measure) -> Self:
        """The same cells, counted in rows (`ACTIVE`) or in squared weights (`SQUARED_WEIGHT`)."""
        return replace(self, amount=amount) if self.settings.weighted else self

    def unlabelled_apart(self) -> Self:
        """Set the unlabelled rows of `kept` aside, for `with_unlabelled`."""
        if columns.COMPLETE not in self.kept:
            return self
        complete = self.kept.only(self.kept.columns[columns.COMPLETE])
        return replace(self, kept=complete, kept_with_unlabelled=self.kept)

    @cached_property
    def with_unlabelled(self) -> Self:
        """The state of every row that has a prediction, which metrics that need no label read.

        Its labels mean nothing. Its cells are this state's, so a bootstrap resamples both alike.
        A summary that was written without the unlabelled rows gives the others.
        """
        if columns.COMPLETE not in self.cache:
            wider = columns.WITH_UNLABELLED[N]
            is_counted = self.needs.unlabelled and wider in self.cells.columns
            has_any = is_counted and (self.column(wider) != self.column(N)).any()
            self.set_with_unlabelled(self._counting_unlabelled() if has_any else None)
        found: Self | None = self.cache[columns.COMPLETE]
        if found is None or (self.amount == WEIGHT and self.multipliers is None):
            return found or self
        return replace(found, amount=self.amount, multipliers=self.multipliers)

    def set_with_unlabelled(self, wider: Self | None) -> None:
        """Say what `with_unlabelled` gives. None stands for this state itself."""
        self.cache[columns.COMPLETE] = wider

    def _counting_unlabelled(self) -> Self:
        return replace(
            self,
            needs=replace(self.needs, unlabelled=False),
            tables={name: columns.counting_unlabelled(own) for name, own in self.tables.items()},
            kept=self.kept_with_unlabelled,
            amount=WEIGHT,
            multipliers=None,
            cache={},
        )

    def with_cells(self, table: pl.DataFrame, size: int) -> Self:
        return replace(self, size=size, tables={CELLS: table}, kept=Kept(), cache={})

    def regrouped(self, places: Array, size: int) -> Self:
        """The same rows in other segments. `places` has the new number of each present segment."""
        cells = self.cells.with_columns(pl.Series(SEGMENT, places[self.column(SEGMENT)], pl.Int64))
        kept = self.kept | {SEGMENT: places.take(self.row_segments)} if self.kept else Kept()
        tables = {CELLS: moments.align(cells, [SEGMENT])}
        return replace(self, size=size, tables=tables, kept=kept, cache={})

    def only(self, chosen: Array, rows: Array) -> Self:
        """The segments that a mask chooses. `rows` are the indexes of their kept rows."""
        tables, kept = only_chosen(self.tables, self.kept, chosen, rows)
        return replace(self, size=int(chosen.sum()), tables=tables, kept=kept, cache={})

    @property
    def row_segments(self) -> Array:
        if SEGMENT in self.kept:
            return self.kept[SEGMENT]
        return np.zeros(len(next(iter(self.kept.columns.values()))), np.uint8)

    def kept_squares(self) -> Column:
        weight, count = map(self.kept.columns.get, (columns.ROW_WEIGHT, columns.ROW_COUNT))
        assert weight is not None
        if not self.settings.weighted:
            return weight
        if count is None:
            return mapped(np.square, weight)
        return mapped(lambda weight, count: weight * (weight / np.maximum(count, 1)), weight, count)

    def row_squares(self) -> Array:
        """The summed squares of the weights of the rows that each kept row stands for."""
        return in_memory(self.kept_squares())

    def row_values(self, name: str) -> Column:
        """A column of the rows to rank. In a bootstrap, the cells take the place of rows."""
        if self.multipliers is None:
            return self.kept.columns[name]
        return self.column(name if name in self.cells.columns else columns.value_key(name))

    @property
    def row_weights(self) -> Column | None:
        """The weights of the rows to rank, or None if they are all 1."""
        return (
            self.kept.columns.get(columns.ROW_WEIGHT) if self.multipliers is None else self.weight
        )

    def ranking(
        self,
        name: str,
        positive: Column,
        weight: Column | None = None,
        amounts: Mapping[str, Column] = {},
    ) -> Ranking:
        """The rows in order of the kept column `name`, with their own weights or with `weight`."""
        table = {"score": self.row_values(name), "positive": positive, **amounts}
        if self.size > 1:
            table["segment"] = self.row_values(SEGMENT)
        if (chosen := self.row_weights if weight is None else weight) is not None:
            table["weight"] = chosen
        if self.multipliers is not None:
            return ranking_of(self.size, table, self.cache.setdefault((name,), SortCache()))
        # Only the last order is kept, so that memory does not grow with the number of classes.
        if self.cache.get(SortCache, (None,))[0] != name:
            self.cache[SortCache] = name, SortCache()
        if columns.ROW_COUNT in self.kept:
            table["count"] = self.row_values(columns.ROW_COUNT)
        squares = self.kept_squares if self.settings.weighted and weight is None else None
        return ranking_of(self.size, table, self.cache[SortCache][1], squares)

    def forget_sort(self) -> None:
        """Free the order of the rows. The statistics that were read from it stay."""
        self.cache.pop(SortCache, None)
