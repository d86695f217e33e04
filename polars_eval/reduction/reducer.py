"""The one pass over the rows: batches in, merged cells and kept columns out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.kernel.spill import Kept
from polars_eval.reduction import cells
from polars_eval.reduction.batches import all_finite, enlarged
from polars_eval.reduction.keeping import KeptColumns, RowSegments
from polars_eval.reduction.plans import Plan, Table
from polars_eval.reduction.reduced import Pile, Reduced
from polars_eval.rows.base import Guard, Rule
from polars_eval.state import moments
from polars_eval.state.columns import CELLS, SEGMENT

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
    for batch in enlarged(batches, lambda: reducer.bytes_of_cells):
        plans = planned(all_finite([column for column in batch if column.name not in keys]))
        rows, stages = batch.lazy(), plans[0].rows.batch.stages
        anchors = {name for plan in plans for name in plan.anchored}
        for stage in stages:
            if stage.keys() <= anchors:  # Evaluated twice, an anchor might be another row's value.
                found = rows.select(**stage).collect(engine="in-memory")
                stage = {own.name: pl.lit(own.item(), own.dtype) for own in found}
            rows = rows.with_columns(**stage)
        if len(stages) > len(anchors) and any(plan.kept or plan.cells.keys for plan in plans):
            # Several queries read the staged columns, so compute them once.
            rows = rows.collect(engine=cells.engine_for(batch)).lazy()
        reducer.add(plans, batch, rows)
    return reducer.finish()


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


class _Reducer:
    """Reduces the batches. The slicings share the checks and the kept columns."""

    def __init__(
        self, slicings: Sequence[list[str]], fatal: Container[Rule], groups: pl.DataFrame | None
    ) -> None:
        self.slicings = [_Slicing(keys, groups) for keys in slicings]
        self.fatal = fatal
        self.broken: dict[int, dict[str, str]] = defaultdict(dict)
        self.kept, self.models = KeptColumns(), 0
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
        self.models, keeps, chosen = len(plans), any(plan.kept for plan in plans), None
        if keeps:
            self.kept.spill_if_large(slicing.row_segments for slicing in self.slicings)
            chosen = self.kept.add(plans, rows, batch.height)
        for slicing in self.slicings:
            found = slicing.add(plans, rows, cells.engine_for(batch))
            if keeps and slicing.keys:
                slicing.add_rows(batch.select(slicing.keys), found, chosen)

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

    def finish(self) -> list[list[Reduced]]:
        kept = self.kept.finish() or [Kept() for _ in range(self.models)]
        return [slicing.finish(kept, self.broken) for slicing in self.slicings]


class _Slicing:
    """Each model's cells under one list of keys, and the segment of each kept row.

    Tables that a model has in common with the first one are computed once.
    """

    def __init__(self, keys: list[str], groups: pl.DataFrame | None) -> None:
        self.keys, self.groups = keys, groups
        self.piles: dict[tuple[int, str], Pile[pl.DataFrame]] = defaultdict(
            lambda: Pile(lambda parts: cells.merge(pl.concat(parts)), len)
        )
        self.row_segments = RowSegments()

    def add(self, plans: Sequence[Plan], rows: pl.LazyFrame, engine: cells.Engine) -> pl.DataFrame:
        """Add a batch to every model's tables, and give the first model's cells of it."""
        first = self._tables(plans[0], rows, engine)
        for model, plan in enumerate(plans):
            same = not model or _same_tables(plan, plans[0])
            for name, table in (first if same else self._tables(plan, rows, engine)).items():
                self.piles[model, name].add(table)
        return first[CELLS]

    def add_rows(self, keys: pl.DataFrame, found: pl.DataFrame, chosen: pl.Series | None) -> None:
        """Note the segment of each `chosen` row of a batch, given the cells `found` in it."""
        segments = self._segments_of(found)
        places = cells.index_in(keys, segments)
        if chosen is not None:
            places = pl.Series(places).filter(chosen).to_numpy()
        self.row_segments.add(segments, places)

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
            measures = [replace(each, is_constant=False) for each in plan.cells.measures]
            tables[CELLS] = pl.concat(
                [
                    tables[CELLS].join(far, on, "anti", nulls_equal=True),
                    grouped(Table(plan.cells.keys, measures), again.lazy().with_columns(**own)),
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
