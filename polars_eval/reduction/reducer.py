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
from polars_eval.kernel.threads import in_threads
from polars_eval.reduction import cells
from polars_eval.reduction.plans import Plan, Table
from polars_eval.reduction.reduced import Pile, Reduced
from polars_eval.rows.base import Guard, Rule
from polars_eval.state import moments
from polars_eval.state.columns import CELLS, SEGMENT

BATCH_VALUES = 1 << 22
"""Values read from a lazy source at a time. A single streaming `group_by` is not bounded in memory
once it has many cells, so batches are reduced one by one and merged."""
BATCH_PER_CELLS = 4
"""A batch is at least this many times the size of the cells so far. With very many segments, a
smaller one would give nearly a cell for each row, and leave all the work to the merges."""
MOST_KEPT_BYTES = 1 << 28
"""Once the kept columns are larger than this for each model, the next batch moves them to temporary
files. A DataFrame is a single batch, so its columns stay in memory."""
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
    reducer = _Reducer(slicings, fatal, groups)
    for batch in _enlarged(batches, lambda: BATCH_PER_CELLS * reducer.bytes_of_cells):
        plans = planned(_all_finite([column for column in batch if column.name not in keys]))
        rows, stages = batch.lazy(), plans[0].rows.batch.stages
        for stage in stages:
            rows = rows.with_columns(**stage)
        if stages and any(plan.kept or plan.cells.keys for plan in plans):
            # Several queries read the staged columns, so compute them once.
            rows = rows.collect(engine=cells.engine_for(batch)).lazy()
        reducer.add(plans, batch, rows)
    return reducer.finish()


def _enlarged(
    batches: Iterable[pl.DataFrame], fewest_bytes: Callable[[], float]
) -> Iterator[pl.DataFrame]:
    waiting: list[pl.DataFrame] = []
    size = 0.0
    for batch in batches:
        waiting.append(batch)
        fewest = fewest_bytes()
        # Measuring text takes a pass, and a row has at least a byte.
        if batch.height >= fewest or (size := size + batch.estimated_size()) >= fewest:
            yield pl.concat(waiting)
            waiting, size = [], 0.0
    if waiting:
        yield pl.concat(waiting)


def _all_finite(columns: Sequence[pl.Series]) -> bool:
    """Floats take a pass to check, so long ones are shared out among the threads."""
    step = 1 << 20
    long = [own for own in columns if own.dtype.is_float() and len(own) > step]
    parts = (own.slice(at, step) for own in long for at in range(0, len(own), step))
    rest = (own for own in columns if not any(own is each for each in long))
    return all(map(_is_finite, rest)) and all(in_threads(_is_finite, parts))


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


def enforce(guards: Sequence[Guard], rows: pl.DataFrame) -> None:
    """Raise the error of the first guard that these rows break."""
    for _, message in broken_guards(guards, rows.select(witnesses(guards))):
        raise EvalError(message)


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
    """Reduces the batches. The slicings share the checks and the kept columns.

    A table or a kept column that a model has in common with the first one is computed once.
    """

    def __init__(
        self, slicings: Sequence[list[str]], fatal: Container[Rule], groups: pl.DataFrame | None
    ) -> None:
        self.slicings = [_Slicing(keys, groups) for keys in slicings]
        self.keys = list(dict.fromkeys(key for keys in slicings for key in keys))
        self.fatal = fatal
        self.broken: dict[int, dict[str, str]] = defaultdict(dict)
        self.owners: list[dict[str, int]] = []
        """For each model's kept columns, the model whose copy it reads."""
        self.kept: dict[tuple[int, str], GrowingColumn] = {}
        # An expression checks labels group by group, so its rows can't be checked together.
        self.checks_early = groups is None

    @property
    def bytes_of_cells(self) -> float:
        piles = (pile for slicing in self.slicings for pile in slicing.piles.values())
        return sum(pile.parts[0].estimated_size() for pile in piles)

    def add(self, plans: Sequence[Plan], batch: pl.DataFrame, rows: pl.LazyFrame) -> None:
        for model, plan in enumerate(plans):
            self._check(model, plan, batch, rows)
        self.checks_early = False
        self.owners = self.owners or [_owners(plans, model) for model in range(len(plans))]
        kept = self._keep(plans, rows) if any(self.owners) else None
        for slicing in self.slicings:
            slicing.add(plans, rows, cells.engine_for(batch), kept)

    def _check(self, model: int, plan: Plan, batch: pl.DataFrame, rows: pl.LazyFrame) -> None:
        if plan.guards:
            found = cells.selected(rows.select(witnesses(plan.guards)), batch)
            for guard, message in broken_guards(plan.guards, found):
                if guard.rule is None or guard.rule in self.fatal:
                    raise EvalError(message)
                self.broken[model][guard.rule] = message
        if self.checks_early and plan.check_early and batch.height > 100 * EARLY_ROWS:
            first = rows.head(EARLY_ROWS)
            plan.check_early(
                cells.grouped(first, plan.cells.keys, plan.cells.measures, "in-memory")
            )

    def _keep(self, plans: Sequence[Plan], rows: pl.LazyFrame) -> pl.DataFrame:
        """Append the batch to the kept columns, and give the keys of the rows that were kept."""
        plan = plans[0]  # All the models keep the same rows.
        complete = rows if plan.rows.all_finite else rows.filter(plan.widest.complete)
        wanted = dict.fromkeys((owner, name) for own in self.owners for name, owner in own.items())
        values = {str(at): plans[owner].kept[name] for at, (owner, name) in enumerate(wanted)}
        kept = complete.select(*self.keys, **values).collect(engine="in-memory")
        self._spill_if_large()
        for at, column in enumerate(wanted):
            if column not in self.kept:
                self.kept[column] = GrowingColumn(kept[str(at)].to_numpy())
                continue
            for chunk in kept[str(at)].get_chunks():  # Joining them first would be another copy.
                self.kept[column].append(chunk.to_numpy())
        return kept

    def _spill_if_large(self) -> None:
        numbers = (slicing.row_segments.numbers for slicing in self.slicings)
        columns = [*self.kept.values(), *filter(None, numbers)]
        if sum(column.bytes_in_memory for column in columns) > MOST_KEPT_BYTES * len(self.owners):
            for column in columns:
                column.spill()

    def finish(self) -> list[list[Reduced]]:
        columns = {column: growing.column() for column, growing in self.kept.items()}
        kept = [Kept({n: columns[owner, n] for n, owner in own.items()}) for own in self.owners]
        return [slicing.finish(kept, self.broken) for slicing in self.slicings]


def _owners(plans: Sequence[Plan], model: int) -> dict[str, int]:
    first = plans[0].kept
    return {
        name: 0 if name in first and values.meta.eq(first[name]) else model
        for name, values in plans[model].kept.items()
    }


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
    """Each model's cells under one list of keys, and the segment of each kept row."""

    def __init__(self, keys: list[str], groups: pl.DataFrame | None) -> None:
        self.keys, self.groups = keys, groups
        self.piles: dict[tuple[int, str], Pile[pl.DataFrame]] = defaultdict(
            lambda: Pile(lambda parts: cells.merge(pl.concat(parts)), len)
        )
        self.row_segments = _RowSegments()

    def add(
        self,
        plans: Sequence[Plan],
        rows: pl.LazyFrame,
        engine: cells.Engine,
        kept: pl.DataFrame | None,
    ) -> None:
        first = self._tables(plans[0], rows, engine)
        for model, plan in enumerate(plans):
            same = not model or _same_tables(plan, plans[0])
            for name, table in (first if same else self._tables(plan, rows, engine)).items():
                self.piles[model, name].add(table)
        if kept is not None and self.keys:
            segments = self._segments_of(first[CELLS])
            self.row_segments.add(segments, cells.index_in(kept.select(self.keys), segments))

    def _tables(
        self, plan: Plan, rows: pl.LazyFrame, engine: cells.Engine
    ) -> dict[str, pl.DataFrame]:
        def grouped(table: Table, rows: pl.LazyFrame) -> pl.DataFrame:
            keys = {key: pl.col(key) for key in self.keys} | table.keys
            return cells.grouped(rows, keys, table.measures, engine)

        tables = {name: grouped(table, rows) for name, table in plan.tables.items()}
        if plan.anchored and self.keys and (far := moments.imprecise(tables[CELLS])).height:
            # The batch's one anchor is too far from these segments' means, so give each its own.
            far, on = far.select(self.keys), self.keys
            own = {name: plan.anchor(values, on) for name, values in plan.anchored.items()}
            again = rows.join(far.lazy(), on, "semi", nulls_equal=True).collect(engine=engine)
            tables[CELLS] = pl.concat(
                [
                    tables[CELLS].join(far, on, "anti", nulls_equal=True),
                    grouped(plan.cells, again.lazy().with_columns(**own)),
                ]
            )
        return tables

    def _segments_of(self, table: pl.DataFrame) -> pl.DataFrame:
        return cells.distinct(table[:, : len(self.keys)]) if self.groups is None else self.groups

    def finish(self, kept: list[Kept], broken: dict[int, dict[str, str]]) -> list[Reduced]:
        if self.row_segments.numbers is None:
            segments = self._segments_of(self.piles[0, CELLS].merged())
        else:
            segments, places = self.row_segments.finish()
            kept = [own | {SEGMENT: places} for own in kept]
        separate = self.groups is not None
        models = [Reduced(segments, {}, own, broken[at], separate) for at, own in enumerate(kept)]
        for (model, name), pile in self.piles.items():
            models[model].tables[name] = _numbered(pile.merged(), segments)
        return models


def _same_tables(plan: Plan, first: Plan) -> bool:
    """Whether two models have the same cells, as when only their ranking of the rows is needed."""

    def names(plan: Plan) -> list[object]:
        return [(name, *table.keys, len(table.measures)) for name, table in plan.tables.items()]

    def values(plan: Plan) -> Iterator[pl.Expr]:
        for table in plan.tables.values():
            yield from table.keys.values()
            yield from (measure.expr for measure in table.measures)

    pairs = zip(values(plan), values(first), strict=True)
    return names(plan) == names(first) and all(own.meta.eq(other) for own, other in pairs)


def _numbered(table: pl.DataFrame, segments: pl.DataFrame) -> pl.DataFrame:
    """The table with each cell's keys replaced by the index of its segment."""
    if segments.width:
        place = cells.index_in(table[:, : segments.width], segments).astype(np.int64)
    else:
        place = np.zeros(table.height, np.int64)
    return pl.DataFrame([pl.Series(SEGMENT, place), *table.get_columns()[segments.width :]])
