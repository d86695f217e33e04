"""The columns that are held for every complete row, and the segment of each of those rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import Column, GrowingColumn, Kept, mapped
from polars_eval.reduction import cells
from polars_eval.reduction.codes import flag_as
from polars_eval.reduction.plans import Plan
from polars_eval.state.columns import SEGMENT

MOST_KEPT_BYTES = 1 << 28
"""Once the kept columns are larger than this for each model, the next batch moves them to temporary
files. A DataFrame is a single batch, so its columns stay in memory."""
KEPT_PART = 1 << 18
"""How many rows of the kept columns are computed at a time."""


class KeptColumns:
    """Every model's kept columns. One that a model has in common with the first is held once."""

    def __init__(self) -> None:
        self.owners: list[dict[str, int]] = []
        """For each model's kept columns, the model whose copy it reads."""
        self.columns: dict[tuple[int, str], GrowingColumn] = {}

    def add(self, plans: Sequence[Plan], rows: pl.LazyFrame, height: int) -> pl.Series | None:
        """Append a batch. The result says which of its rows were kept, and is None for all."""
        self.owners = self.owners or [_owners(plans, model) for model in range(len(plans))]
        plan, chosen = plans[0], None  # All the models keep the same rows.
        if not plan.rows.all_finite:
            chosen = rows.select(plan.widest.complete).collect(engine="in-memory").to_series()
        wanted = {
            (owner, name): plans[owner].kept[name]
            for own in self.owners
            for name, owner in own.items()
        }
        if not self.columns and chosen is None:  # A column of the frame itself needs no copy.
            given = {column: values for column, values in wanted.items() if values.meta.is_column()}
            for column, array in zip(given, _evaluator(rows, given.values())(rows), strict=True):
                self.columns[column] = GrowingColumn(array)
                del wanted[column]
        evaluate = _evaluator(rows, wanted.values())
        # Polars reuses the memory of a short result, but has to fault in that of a long one.
        for start in range(0, height or 1, KEPT_PART):
            part = rows.slice(start, KEPT_PART)
            part = part if chosen is None else part.filter(chosen.slice(start, KEPT_PART))
            for column, array in zip(wanted, evaluate(part), strict=True):
                if column in self.columns:
                    self.columns[column].append(array)
                else:
                    self.columns[column] = GrowingColumn(array, room=height)
        return chosen

    def spill_if_large(self, segments: Iterable[RowSegments]) -> None:
        columns = [*self.columns.values(), *filter(None, (own.numbers for own in segments))]
        if sum(column.bytes_in_memory for column in columns) > MOST_KEPT_BYTES * len(self.owners):
            for column in columns:
                column.spill()

    def finish(self) -> list[Kept]:
        columns = {column: growing.column() for column, growing in self.columns.items()}
        return [Kept({n: columns[owner, n] for n, owner in own.items()}) for own in self.owners]


def _evaluator(
    rows: pl.LazyFrame, columns: Iterable[pl.Expr]
) -> Callable[[pl.LazyFrame], list[Array]]:
    """A function that gives these columns as arrays, for any part of the rows."""
    named = [values.alias(str(at)) for at, values in enumerate(columns)]
    flags = [dtype == pl.Boolean for dtype in rows.select(named).collect_schema().dtypes()]
    exprs = [
        flag_as(own, pl.UInt8).alias(str(at)) if flags[at] else own for at, own in enumerate(named)
    ]

    def evaluate(part: pl.LazyFrame) -> list[Array]:
        found = (own.to_numpy() for own in part.select(exprs).collect(engine="in-memory"))
        return [own.view(bool) if flag else own for own, flag in zip(found, flags, strict=True)]

    return evaluate


def _owners(plans: Sequence[Plan], model: int) -> dict[str, int]:
    first = plans[0].kept
    return {
        name: 0 if name in first and values.meta.eq(first[name]) else model
        for name, values in plans[model].kept.items()
    }


class RowSegments:
    """The segment of each kept row. Segments are numbered as they appear, until all are known."""

    def __init__(self) -> None:
        self.seen = pl.DataFrame()
        self.numbers: GrowingColumn | None = None
        """Each row's index in `seen`."""
        self.in_order = True
        """Whether `seen` is still the first batch's segments, which are in their final order."""

    def add(self, segments: pl.DataFrame, places: Array) -> None:
        """Append a batch's rows, given each one's index in the batch's own `segments`."""
        if self.numbers is None:
            self.seen, self.numbers = segments, GrowingColumn(places)
            return
        if not segments.equals(self.seen):
            numbered = self.seen.with_row_index(SEGMENT)
            found = segments.join(
                numbered, segments.columns, "left", nulls_equal=True, maintain_order="left"
            )[SEGMENT]
            numbers, is_new = found.fill_null(0).to_numpy().copy(), found.is_null().to_numpy()
            if is_new.any():
                numbers[is_new] = self.seen.height + np.arange(is_new.sum())
                self.seen, self.in_order = pl.concat([self.seen, segments.filter(is_new)]), False
            places = numbers.astype(np.min_scalar_type(max(self.seen.height - 1, 0))).take(places)
        self.numbers.append(places)

    def finish(self) -> tuple[pl.DataFrame, Column]:
        """All the segments in order, and each row's index among them."""
        assert self.numbers is not None
        if self.in_order:
            return self.seen, self.numbers.column()
        segments = cells.distinct(self.seen)
        return segments, mapped(cells.index_in(self.seen, segments).take, self.numbers.column())
