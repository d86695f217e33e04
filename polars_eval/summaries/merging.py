"""Joining summaries' reduced rows, and rolling them up to coarser segments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs import labels
from polars_eval.state import cells
from polars_eval.state.cells import SEGMENT
from polars_eval.state.reducing import Reduced


def stacked(parts: Sequence[Reduced], names: Mapping[str, str]) -> Reduced:
    """The parts one after another, so that a segment may stand more than once.

    `names` says what messages call each key and label column.
    """
    if len(parts) == 1:
        return parts[0]
    keyed = parts[0].segments.width > 0
    starts = np.cumsum([0, *(part.size * keyed for part in parts[:-1])]).tolist()
    tables = {
        name: _concat(
            [
                part.tables[name].with_columns(pl.col(SEGMENT) + start)
                for part, start in zip(parts, starts, strict=True)
            ],
            names,
        )
        for name in parts[0].tables
    }
    segments = _concat([part.segments for part in parts], names)
    broken = {rule: message for part in parts for rule, message in part.broken.items()}
    return Reduced(segments, tables, broken=broken)


def rolled_up(reduced: Reduced, keys: pl.DataFrame) -> Reduced:
    """Merged to the segments of `keys`, which has a row for each of the present segments."""
    segments = cells.distinct(keys)
    place = pl.lit(0, pl.Int64)
    if keys.width:
        place = pl.lit(pl.Series(cells.index_in(keys, segments), dtype=pl.Int64)).gather(
            pl.col(SEGMENT)
        )
    tables = {
        name: cells.merge(table.with_columns(place.alias(SEGMENT)))
        for name, table in reduced.tables.items()
    }
    return Reduced(segments, tables, broken=reduced.broken)


def _concat(tables: Sequence[pl.DataFrame], names: Mapping[str, str]) -> pl.DataFrame:
    """Concatenate, where files stored the same labels or keys in different types."""
    schemas = [table.schema for table in tables]
    if all(schema == schemas[0] for schema in schemas):
        return pl.concat(tables)
    if any(set(schema) != set(schemas[0]) for schema in schemas):
        raise EvalError(
            "These summaries keep different sums, so they cannot be merged. Summarize both again."
        )
    common = {
        name: _common_dtype([table[name] for table in tables], names.get(name, name))
        for name in schemas[0]
    }
    return pl.concat(
        table.select(
            pl.col(name).cast(dtype, strict=table[name].null_count() < table.height)
            for name, dtype in common.items()
        )
        for table in tables
    )


def _common_dtype(columns: Sequence[pl.Series], name: str) -> pl.DataType:
    filled = [column for column in columns if column.null_count() < len(column)] or columns[:1]
    dtypes = list(dict.fromkeys(column.dtype for column in filled))
    if len(dtypes) == 1:
        return dtypes[0]
    if all(map(labels.is_text, dtypes)):
        # An Enum that has since gained classes still gives their order.
        enums = [dtype for dtype in dtypes if isinstance(dtype, pl.Enum)]
        for widest in (enum.categories.to_list() for enum in enums if len(enums) == len(dtypes)):
            orders = (enum.categories.to_list() for enum in enums)
            if all(order == [label for label in widest if label in order] for order in orders):
                return pl.Enum(widest)
        return pl.String()
    zones = {dtype.time_zone if isinstance(dtype, pl.Datetime) else dtype for dtype in dtypes}
    if all(map(labels.is_number, dtypes)) or len(zones) == 1:
        empties = [pl.DataFrame(schema={"value": dtype}) for dtype in dtypes]
        return pl.concat(empties, how="vertical_relaxed").dtypes[0]
    examples = {column.dtype: column.drop_nulls()[0] for column in filled}
    raise EvalError(
        f"{name!r} has the types {listing(examples)} in different summaries, with values such as "
        f"{listing(examples.values())}. Cast it to one type before summarizing."
    )
