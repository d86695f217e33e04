"""The one pass over the rows: batches in, merged cells and kept columns out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import Column, GrowingColumn, Kept, mapped
from polars_eval.reduction import cells
from polars_eval.reduction.plans import Plan, Table
from polars_eval.reduction.reduced import Pile, Reduced
from polars_eval.rows.base import Guard, Rule
from polars_eval.state import moments
from polars_eval.state.columns import CELLS, SEGMENT

BATCH_VALUES = 1 << 22
"""Values read from a lazy source at a time. A single streaming `group_by` is not bounded in memory
once it has many cells, so batches are reduced one by one and merged."""
MOST_KEPT_BYTES = 1 << 28
"""Once a model's kept columns are larger than this, the next batch moves them to temporary files.
A DataFrame is a single batch, so its columns stay in memory."""
EARLY_ROWS = 10_000
"""How many rows of a long frame `Plan.check_early` sees."""


def reduce(
    batches: Iterable[pl.DataFrame],
    planned: Callable[[bool], Sequence[Plan]],
    slicings: Sequence[list[str]],
    fatal: Container[Rule],
    groups: pl.DataFrame | None = None,
) -> list[list[Reduced]]:
    """Carry out every model's plan for every slicing, in one scan. The result is by slicing.

    `planned(all_finite)` gives the plans for a batch. A slicing is a list of key columns. Rows that
    break a `fatal` rule raise, and any other broken rule is recorded in `Reduced.broken`.
    `groups` lists the segments beforehand, as some groups of an expression may have no rows.
    """
    keys = {key for slicing in slicings for key in slicing}
    reducers: list[_Reducer] = []
    for batch in batches:
        plans = planned(all(_is_finite(column) for column in batch if column.name not in keys))
        rows, stages = batch.lazy(), plans[0].rows.batch.stages
        for stage in stages:
            rows = rows.with_columns(**stage)
        if stages and any(plan.kept or plan.cells.keys for plan in plans):
            # Several queries read the staged columns, so compute them once.
            rows = rows.collect(engine=cells.engine_for(batch)).lazy()
        reducers = reducers or [_Reducer(slicings, fatal, groups) for _ in plans]
        for reducer, plan in zip(reducers, plans, strict=True):
            reducer.add(plan, batch, rows)
    by_model = [reducer.finish() for reducer in reducers]
    return [list(models) for models in zip(*by_model, strict=True)]


def _is_finite(column: pl.Series) -> bool:
    if column.has_nulls():
        return False
    if isinstance(column.dtype, pl.Struct):
        return all(map(_is_finite, column.struct.unnest()))
    if column.dtype.is_nested():
        return _is_finite(column.explode(empty_as_null=True))
    return not column.dtype.is_float() or math.isfinite(column.sum())


def witnesses(guards: Sequence[Guard]) -> list[pl.Expr]:
    """For each guard, an aggregate that is an offending value, or null if there is none."""
    found = (guard.witness if guard.aggregated else guard.witness.max() for guard in guards)
    return [witness.alias(f"witness {index}") for index, witness in enumerate(found)]


def broken_guards(guards: Sequence[Guard], table: pl.DataFrame) -> Iterator[tuple[Guard, str]]:
    """Each guard that has a witness in `table`, with its message."""
    for index, guard in enumerate(guards):
        found = table[f"witness {index}"]
        if found.null_count() < len(found):
            yield guard, guard.message(found.max())


def in_batches(source: pl.DataFrame | pl.LazyFrame, values: int) -> Iterator[pl.DataFrame]:
    """Yield the rows in batches. An empty source gives one empty batch, which has its schema.

    `values` is the number of scores in a row, as the schema shows a List of them as one column.
    """
    if isinstance(source, pl.DataFrame):
        yield source
        return
    schema = source.collect_schema()
    size, empty = max(BATCH_VALUES // max(len(schema), values), 1 << 15), True
    for batch in source.collect_batches(chunk_size=size, maintain_order=False, engine="streaming"):
        empty = False
        yield batch
    if empty:
        yield pl.DataFrame(schema=schema)


class _Reducer:
    """Reduces one model's batches. Its slicings share the checks and the kept columns."""

    def __init__(
        self, slicings: Sequence[list[str]], fatal: Container[Rule], groups: pl.DataFrame | None
    ) -> None:
        self.slicings = [_Slicing(keys, groups) for keys in slicings]
        self.keys = list(dict.fromkeys(key for keys in slicings for key in keys))
        self.fatal = fatal
        self.broken: dict[str, str] = {}
        self.kept: dict[str, GrowingColumn] = {}
        # An expression checks labels group by group, so its rows can't be checked together.
        self.checks_early = groups is None

    def add(self, plan: Plan, batch: pl.DataFrame, rows: pl.LazyFrame) -> None:
        if plan.guards:
            found = cells.selected(rows.select(witnesses(plan.guards)), batch)
            for guard, message in broken_guards(plan.guards, found):
                if guard.rule is None or guard.rule in self.fatal:
                    raise EvalError(message)
                self.broken[guard.rule] = message
        if self.checks_early and plan.check_early and batch.height > 100 * EARLY_ROWS:
            first = rows.head(EARLY_ROWS)
            plan.check_early(
                cells.grouped(first, plan.cells.keys, plan.cells.measures, "in-memory")
            )
        self.checks_early, kept = False, None
        if plan.kept:
            complete = rows if plan.rows.all_finite else rows.filter(plan.rows.complete)
            kept = complete.select(*self.keys, **plan.kept).collect(engine="in-memory")
            self._spill_if_large()
            for name in plan.kept:
                self._keep(name, kept[name].to_numpy())
        for slicing in self.slicings:
            slicing.add(plan, rows, cells.engine_for(batch), kept)

    def _spill_if_large(self) -> None:
        numbers = (slicing.row_segments.numbers for slicing in self.slicings)
        columns = [*self.kept.values(), *filter(None, numbers)]
        if sum(column.bytes_in_memory for column in columns) > MOST_KEPT_BYTES:
            for column in columns:
                column.spill()

    def _keep(self, name: str, values: Array) -> None:
        if name in self.kept:
            self.kept[name].append(values)
        else:
            self.kept[name] = GrowingColumn(values)

    def finish(self) -> list[Reduced]:
        kept = Kept({name: growing.column() for name, growing in self.kept.items()})
        return [slicing.finish(kept, self.broken) for slicing in self.slicings]


class _RowSegments:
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


class _Slicing:
    """The cells of one model under one list of keys, and the segment of each kept row."""

    def __init__(self, keys: list[str], groups: pl.DataFrame | None) -> None:
        self.keys, self.groups = keys, groups
        self.piles: dict[str, Pile[pl.DataFrame]] = defaultdict(
            lambda: Pile(lambda parts: cells.merge(pl.concat(parts)), len)
        )
        self.row_segments = _RowSegments()

    def add(
        self, plan: Plan, rows: pl.LazyFrame, engine: cells.Engine, kept: pl.DataFrame | None
    ) -> None:
        def grouped(table: Table, rows: pl.LazyFrame) -> pl.DataFrame:
            keys = {key: pl.col(key) for key in self.keys} | table.keys
            return cells.grouped(rows, keys, table.measures, engine)

        tables = {name: grouped(table, rows) for name, table in plan.tables.items()}
        if plan.anchored and self.keys and not moments.are_precise(tables[CELLS]):
            # The batch's one anchor is too far from some segment's mean, so give each its own.
            own = {name: plan.anchor(values, self.keys) for name, values in plan.anchored.items()}
            tables[CELLS] = grouped(plan.cells, rows.with_columns(**own))
        for name, table in tables.items():
            self.piles[name].add(table)
        if kept is not None and self.keys:
            segments = self._segments_of(tables[CELLS])
            self.row_segments.add(segments, cells.index_in(kept.select(self.keys), segments))

    def _segments_of(self, table: pl.DataFrame) -> pl.DataFrame:
        return cells.distinct(table[:, : len(self.keys)]) if self.groups is None else self.groups

    def finish(self, kept: Kept, broken: dict[str, str]) -> Reduced:
        tables = {name: pile.merged() for name, pile in self.piles.items()}
        if self.row_segments.numbers is None:
            segments = self._segments_of(tables[CELLS])
        else:
            segments, places = self.row_segments.finish()
            kept = kept | {SEGMENT: places}
        tables = {name: _numbered(table, segments) for name, table in tables.items()}
        return Reduced(segments, tables, kept, broken, separate=self.groups is not None)


def _numbered(table: pl.DataFrame, segments: pl.DataFrame) -> pl.DataFrame:
    """The table with each cell's keys replaced by the index of its segment."""
    if segments.width:
        place = cells.index_in(table[:, : segments.width], segments).astype(np.int64)
    else:
        place = np.zeros(table.height, np.int64)
    return pl.DataFrame([pl.Series(SEGMENT, place), *table.get_columns()[segments.width :]])
