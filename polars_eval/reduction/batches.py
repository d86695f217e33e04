"""Cutting a source into batches, and finding out whether all of a batch's values are finite."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from polars_eval.kernel.threads import in_threads

BATCH_VALUES = 1 << 22
"""Values read from a lazy source at a time. A single streaming `group_by` is not bounded in memory
once it has many cells, so batches are reduced one by one and merged."""
BATCH_PER_CELLS = 4
"""A batch is at least this many times the size of the cells so far. With very many segments, a
smaller one would give nearly a cell for each row, and leave all the work to the merges."""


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


def enlarged(
    batches: Iterable[pl.DataFrame], bytes_of_cells: Callable[[], float]
) -> Iterator[pl.DataFrame]:
    """Join batches until they are `BATCH_PER_CELLS` times the size of the cells so far."""
    waiting: list[pl.DataFrame] = []
    size = 0.0
    for batch in batches:
        waiting.append(batch)
        fewest = BATCH_PER_CELLS * bytes_of_cells()
        # The size of text is slow to find, and is not needed if even a byte a row is enough.
        if batch.height >= fewest or (size := size + batch.estimated_size()) >= fewest:
            yield pl.concat(waiting)
            waiting, size = [], 0.0
    if waiting:
        yield pl.concat(waiting)


def all_finite(columns: Sequence[pl.Series]) -> bool:
    """Whether no value is null, NaN or infinite. Long floats are shared among the threads."""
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
