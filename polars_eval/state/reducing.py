"""The one pass over the rows: batches in, merged cells and kept columns out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.rows import Guard
from polars_eval.inputs.segments import KEY
from polars_eval.state import cells, moments
from polars_eval.state.arrays import Array
from polars_eval.state.cells import CELLS, SEGMENT
from polars_eval.state.plans import Plan, Table

BATCH_VALUES = 1 << 22
"""Values read from a lazy source at a time. A single streaming `group_by` is not bounded in memory
once it has many cells, so batches are reduced one by one and merged."""
SCREEN_ROWS = 10_000

Part = TypeVar("Part")


@dataclass
class Reduced:
    """A task's rows, reduced. Its tables and kept rows give each segment by its place."""

    segments: pl.DataFrame
    tables: dict[str, pl.DataFrame]
    kept: dict[str, Array] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    """The rules that the rows break, with their errors, where those were put off."""

    @property
    def size(self) -> int:
        return self.segments.height if self.segments.width else 1


def reduce(
    source: pl.DataFrame | pl.LazyFrame,
    planned: Callable[[bool], Sequence[Plan]],
    *,
    put_off: bool = False,
    segments: pl.DataFrame | None = None,
) -> list[Reduced]:
    """Carry out each model's plan in one scan. `planned` gives them for a tidy batch or any other.

    With `put_off`, broken rules are noted, not raised. `segments` lists the segments beforehand,
    where some may have no rows.
    """
    reducers: list[_Reducer] = []
    for batch in _batches(source):
        keys = [name for name in batch.columns if name.startswith(KEY)]
        plans = planned(all(_is_tidy(column) for column in batch if column.name not in keys))
        rows = batch.lazy()
        for stage in (stages := [stage for plan in plans for stage in plan.rows.stages]):
            rows = rows.with_columns(**stage)
        if stages and any(plan.kept or plan.tables[CELLS].keys for plan in plans):  # read twice
            rows = rows.collect(engine=cells.engine_for(batch)).lazy()
        reducers = reducers or [_Reducer(keys, put_off, segments) for _ in plans]
        for reducer, plan in zip(reducers, plans, strict=True):
            reducer.add(plan, batch, rows)
    return [reducer.finish() for reducer in reducers]


def _is_tidy(column: pl.Series) -> bool:
    dtype = column.dtype
    if column.has_nulls() or dtype.is_nested():
        return False
    return not dtype.is_float() or math.isfinite(column.sum())


def witnesses(guards: Sequence[Guard]) -> list[pl.Expr]:
    found = (guard.witness if guard.aggregated else guard.witness.max() for guard in guards)
    return [witness.alias(f"witness {index}") for index, witness in enumerate(found)]


def broken_guards(guards: Sequence[Guard], table: pl.DataFrame) -> Iterator[tuple[Guard, str]]:
    for index, guard in enumerate(guards):
        found = table[f"witness {index}"]
        if found.null_count() < len(found):
            yield guard, guard.message(found.max())


def _batches(source: pl.DataFrame | pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """At least one batch, so that an empty source still gives typed, empty tables."""
    if isinstance(source, pl.DataFrame):
        yield source
        return
    schema = source.collect_schema()
    width = sum(dtype.size if isinstance(dtype, pl.Array) else 1 for dtype in schema.values())
    size, empty = max(BATCH_VALUES // width, 1 << 15), True
    for batch in source.collect_batches(chunk_size=size, maintain_order=False, engine="streaming"):
        empty = False
        yield batch
    if empty:
        yield pl.DataFrame(schema=schema)


class Pile(Generic[Part]):
    """Parts that are merged whenever their cells have doubled: flat memory in linear time.

    A `copy` of a pile can be added to without changing the original.
    """

    def __init__(
        self, merge: Callable[[Sequence[Part]], Part], size: Callable[[Part], int]
    ) -> None:
        self.merge, self.size = merge, size
        self.parts: tuple[Part, ...] = ()
        self.waiting = 0

    def add(self, part: Part) -> None:
        if self.parts:  # Even an empty part takes about as much memory as 500 cells.
            self.waiting += max(self.size(part), 500)
        self.parts += (part,)
        if self.waiting > max(self.size(self.parts[0]), 100_000):
            self.merged()

    def merged(self) -> Part:
        if len(parts := self.parts) > 1:
            self.parts, self.waiting = (self.merge(parts),), 0
        return self.parts[0]


class _Reducer:
    def __init__(self, keys: list[str], put_off: bool, segments: pl.DataFrame | None) -> None:
        self.keys, self.put_off, self.segments = keys, put_off, segments
        self.piles: dict[str, Pile[pl.DataFrame]] = defaultdict(
            lambda: Pile(lambda parts: cells.merge(pl.concat(parts)), len)
        )
        self.broken: dict[str, str] = {}
        self.kept: dict[str, Array] = {}
        self.places: list[tuple[pl.DataFrame, Array]] = []

    def add(self, plan: Plan, batch: pl.DataFrame, rows: pl.LazyFrame) -> None:
        engine = cells.engine_for(batch)
        if plan.guards:
            self._check(plan.guards, cells.selected(rows.select(witnesses(plan.guards)), batch))
        is_first = not self.piles and self.segments is None  # given segments stand alone
        if plan.screen is not None and is_first and batch.height > 100 * SCREEN_ROWS:
            plan.screen(self._cells(plan.tables[CELLS], rows.head(SCREEN_ROWS), "in-memory"))
        tables = {name: self._cells(table, rows, engine) for name, table in plan.tables.items()}
        found = tables[CELLS]
        if plan.own_anchors and not moments.keep_their_digits(found, cells.mass_of(found)):
            anchored = rows.with_columns(**plan.own_anchors)
            tables[CELLS] = self._cells(plan.tables[CELLS], anchored, engine)
        for name, table in tables.items():
            self.piles[name].add(table)
        if not plan.kept:
            return
        if not plan.rows.tidy:
            rows = rows.filter(plan.rows.complete)
        kept = rows.select(*self.keys, **plan.kept).collect(engine="in-memory")
        if self.keys:
            segments = self._segments_of(tables[CELLS])
            self.places.append((segments, cells.index_in(kept.select(self.keys), segments)))
        for name in plan.kept:
            self._keep(name, kept[name].to_numpy())

    def _cells(self, table: Table, rows: pl.LazyFrame, engine: cells.Engine) -> pl.DataFrame:
        keys = {key: pl.col(key) for key in self.keys} | table.keys
        return cells.grouped(rows, keys, table.measures, engine)

    def _check(self, guards: Sequence[Guard], found: pl.DataFrame) -> None:
        for guard, message in broken_guards(guards, found):
            if guard.rule is None or not self.put_off:
                raise EvalError(message)
            self.broken[guard.rule] = message

    def _segments_of(self, table: pl.DataFrame) -> pl.DataFrame:
        return (
            cells.distinct(table[:, : len(self.keys)]) if self.segments is None else self.segments
        )

    def _keep(self, name: str, values: Array) -> None:
        """Append by growing in place: concatenating at the end would hold every row twice."""
        if name not in self.kept:
            self.kept[name] = values
            return
        held = self.kept[name]
        if not held.flags.owndata or not held.flags.writeable:
            held = self.kept[name] = held.copy()
        start = len(held)
        held.resize(start + len(values), refcheck=False)
        held[start:] = values

    def finish(self) -> Reduced:
        tables = {name: pile.merged() for name, pile in self.piles.items()}
        if len(self.places) == 1:
            segments, self.kept[SEGMENT] = self.places[0]
        else:
            segments = self._segments_of(tables[CELLS])
            if self.places:
                parts = [cells.index_in(own, segments).take(at) for own, at in self.places]
                self.kept[SEGMENT] = np.concatenate(parts)
        tables = {name: numbered(table, segments) for name, table in tables.items()}
        return Reduced(segments, tables, self.kept, self.broken)


def numbered(table: pl.DataFrame, segments: pl.DataFrame) -> pl.DataFrame:
    """The table with each cell's keys replaced by the place of its segment."""
    if segments.width:
        place = cells.index_in(table[:, : segments.width], segments).astype(np.int64)
    else:
        place = np.zeros(table.height, np.int64)
    return pl.DataFrame([pl.Series(SEGMENT, place), *table.get_columns()[segments.width :]])
