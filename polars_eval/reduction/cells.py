"""Grouping rows into cells, merging cells, and numbering segments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from typing import Literal, TypeAlias, TypeVar

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.kernel.arrays import Array
from polars_eval.reduction import coded
from polars_eval.reduction.aggregates import Aggregate
from polars_eval.reduction.codes import Code, is_integer_backed
from polars_eval.rows.base import MOST_ROWS, too_many_rows
from polars_eval.state import moments
from polars_eval.state.columns import EDGE, ROWS, SEGMENT, keys_of, measures_of

Engine: TypeAlias = Literal["in-memory", "streaming"]
Result = TypeVar("Result")

FEWEST_STREAMED = 30_000
"""The streaming engine groups several times faster, but takes half a millisecond to start."""
FEWEST_NUMBERED = 500_000
"""With fewer rows, numbering the edges of a summary's bins takes longer than it saves."""

_MAY_STREAM = ContextVar("may stream", default=True)


def without_streaming(job: Callable[[], Result]) -> Result:
    """Run a job whose queries all use the in-memory engine."""
    context = copy_context()
    context.run(_MAY_STREAM.set, False)
    return context.run(job)


def engine_for(rows: pl.DataFrame, fewest: int = FEWEST_STREAMED) -> Engine:
    return "streaming" if rows.height >= fewest and _MAY_STREAM.get() else "in-memory"


def selected(query: pl.LazyFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Collect a query with no `group_by`. Streaming is faster only if `rows` outgrow the cache."""
    return query.collect(engine=engine_for(rows, 3_000_000))


def grouped(
    rows: pl.LazyFrame, keys: Mapping[str, pl.Expr], measures: Sequence[Aggregate], engine: Engine
) -> pl.DataFrame:
    """The keys and the measures of each cell, in no particular order."""
    exprs = (measure.expr for measure in measures)
    if not keys:
        return rows.select(exprs).collect(engine=engine)
    if engine == "streaming" and (fixed := [each.expr for each in measures if each.is_constant]):
        table = grouped(rows, keys, [each for each in measures if not each.is_constant], engine)
        table = table.join(rows.head(1).select(fixed).collect(engine="in-memory"), how="cross")
        return table.select(*keys, *(each.name for each in measures))
    if engine == "streaming" and (found := _by_code(rows, keys, measures)) is not None:
        return found
    named = (key.alias(name) for name, key in keys.items())
    return rows.group_by(named).agg(exprs).collect(engine=engine)


def _by_code(
    rows: pl.LazyFrame, keys: Mapping[str, pl.Expr], measures: Sequence[Aggregate]
) -> pl.DataFrame | None:
    """The same table, by one integer in place of the keys, or None where that would not pay."""
    digits = {name: f"digit {name}" for name in keys}
    query = rows.select(key.alias(digits[name]) for name, key in keys.items())
    dtypes = dict(zip(keys, query.collect_schema().dtypes(), strict=True))
    if not all(is_integer_backed(dtype) or name == EDGE for name, dtype in dtypes.items()):
        return None
    is_computed = not all(key.meta.is_column() for key in keys.values())
    columns = query.collect(engine="streaming" if is_computed else "in-memory")
    if EDGE in keys and columns.height < FEWEST_NUMBERED:
        return None
    # A summary has very many cells, but their edges are few, so it pays to number those.
    edges = distinct(columns.select(digits[EDGE])) if EDGE in keys else None
    if edges is not None:
        places = index_in(columns.select(digits[EDGE]), edges)
        columns = columns.with_columns(pl.Series(digits[EDGE], places))
    # Several keys gain from any code, but a single one only from a code that can index an array.
    if (code := Code.of(columns, 1 << 62 if len(keys) > 1 else columns.height)) is None:
        return None
    codes, found = coded.aggregated(rows, columns, code, measures)
    decoded = dict(zip(keys, code.decode(codes), strict=True))
    if edges is not None:
        decoded[EDGE] = edges.to_series().gather(decoded[EDGE])
    return pl.DataFrame(decoded | {column.name: column for column in found})


def merge(cells: pl.DataFrame) -> pl.DataFrame:
    """Merge the cells that have equal keys."""
    if ROWS in cells.columns and (total := int(cells[ROWS].cast(pl.Int128).sum())) > MOST_ROWS:
        raise EvalError(too_many_rows(total))
    keys = keys_of(cells)
    cells = moments.align(cells, keys)
    measures = [Aggregate(name, pl.col(name)) for name in measures_of(cells)]
    merged = grouped(
        cells.lazy(), {name: pl.col(name) for name in keys}, measures, engine_for(cells)
    )
    return merged.select(cells.columns)


def as_lists(table: pl.DataFrame, segment: Array, size: int) -> pl.Series:
    """Each segment's rows as a List of Structs. `segment` is ascending."""
    rows = pl.DataFrame([pl.Series(SEGMENT, segment, pl.Int64), table.to_struct("row")])
    lists = rows.set_sorted(SEGMENT).group_by(SEGMENT).agg("row")
    every = pl.DataFrame({SEGMENT: np.arange(size)})
    found = every.join(lists, SEGMENT, "left", maintain_order="left")["row"]
    return found.fill_null(pl.lit([], found.dtype)) if found.has_nulls() else found


def distinct(keys: pl.DataFrame) -> pl.DataFrame:
    """The distinct rows of `keys`, sorted with nulls last, as results show segments."""
    if not keys.width:
        return pl.DataFrame()
    ordered = keys.lazy().unique().sort(keys.columns, nulls_last=True)
    return ordered.collect(engine=engine_for(keys))


def index_in(keys: pl.DataFrame, segments: pl.DataFrame) -> Array:
    """Each row's index in `segments`, in the narrowest unsigned type."""
    dtype = np.min_scalar_type(max(segments.height - 1, 0))
    if (code := Code.of(segments, max(keys.height, 1000))) is not None:
        rows = selected(keys.lazy().select(code.expr), keys).to_series().to_numpy()
        if code.span == segments.height:
            return rows
        places = np.zeros(code.span, dtype)
        places[segments.select(code.expr).to_series().to_numpy()] = np.arange(segments.height)
        return places.take(rows)
    numbered = segments.with_columns(pl.Series(SEGMENT, np.arange(segments.height, dtype=dtype)))
    found = keys.lazy().join(
        numbered.lazy(), keys.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return found.select(SEGMENT).collect(engine=engine_for(keys)).to_series().to_numpy()
