"""Grouping rows into cells, merging cells, and numbering segments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from typing import Literal, TypeAlias, TypeVar

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.kernel.arrays import Array
from polars_eval.reduction.codes import CODE, Code, is_integer_backed, tally
from polars_eval.rows.base import MOST_ROWS, too_many_rows
from polars_eval.state import moments
from polars_eval.state.columns import ROWS, SEGMENT, aggregate, keys_of, measures_of

Engine: TypeAlias = Literal["in-memory", "streaming"]
Result = TypeVar("Result")

LENGTH = pl.len().cast(pl.Int64)
FEWEST_STREAMED = 30_000
"""The streaming engine groups several times faster, but takes half a millisecond to start."""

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
    rows: pl.LazyFrame, keys: Mapping[str, pl.Expr], measures: Sequence[pl.Expr], engine: Engine
) -> pl.DataFrame:
    """The keys and the measures of each cell, in no particular order."""
    if not keys:
        return rows.select(measures).collect(engine=engine)
    named = [key.alias(name) for name, key in keys.items()]
    if engine == "streaming" and all(
        map(is_integer_backed, rows.select(named).collect_schema().dtypes())
    ):
        columns = rows.select(named).collect(engine="in-memory")
        if (code := Code.of(columns, columns.height)) is not None:
            codes = columns.lazy().select(code.expr)
            if all(measure.meta.undo_aliases().meta.eq(LENGTH) for measure in measures):
                found, count = tally(selected(codes, columns).to_series(), code.span)
                table = pl.DataFrame(
                    {CODE: found} | {m.meta.output_name(): count for m in measures}
                )
            else:
                coded = pl.concat([rows, codes], how="horizontal")
                if columns.width == 1 and columns.to_series().is_sorted(nulls_last=True):
                    coded = coded.set_sorted(CODE)  # Runs of one key are summed with no hashing.
                table = coded.group_by(CODE).agg(measures).collect(engine=engine)
            return pl.DataFrame([*code.decode(table[CODE].to_numpy()), *table.get_columns()[1:]])
    return rows.group_by(named).agg(measures).collect(engine=engine)


def merge(cells: pl.DataFrame) -> pl.DataFrame:
    """Merge the cells that have equal keys."""
    if ROWS in cells.columns and (total := int(cells[ROWS].cast(pl.Int128).sum())) > MOST_ROWS:
        raise EvalError(too_many_rows(total))
    keys = keys_of(cells)
    cells = moments.align(cells, keys)
    measures = [aggregate(name, pl.col(name)) for name in measures_of(cells)]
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
