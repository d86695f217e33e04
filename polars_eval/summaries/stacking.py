"""Concatenating tables whose labels or keys were stored in different types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import polars as pl

from polars_eval.errors import EvalError, as_code, listing
from polars_eval.inputs.dtypes import common_dtype, is_number, is_text


def concat(tables: Sequence[pl.DataFrame], names: Mapping[str, str]) -> pl.DataFrame:
    """The columns that all the tables have, each in a type that holds every value exactly.

    `names` says what messages call each key and label column.
    """
    schemas = [table.schema for table in tables]
    if all(schema == schemas[0] for schema in schemas):
        return pl.concat(tables, rechunk=False)
    return pl.DataFrame(
        _concat_column([table[name] for table in tables], names.get(name, name))
        for name in schemas[0]
        if all(name in schema for schema in schemas)
    )


def _concat_column(columns: Sequence[pl.Series], name: str) -> pl.Series:
    filled = [column for column in columns if _has_values(column)] or columns[:1]
    dtype = _result_dtype(list(dict.fromkeys(column.dtype for column in filled)))
    if dtype is None or not all(_casts_exactly(column, dtype) for column in filled):
        examples = {column.dtype: column.drop_nulls()[0] for column in filled}
        raise EvalError(
            f"{name!r} has the types {listing(examples)} in different summaries, with values such "
            f"as {listing(examples.values())}, and no type matches them all exactly. Cast it to "
            "one type before summarizing or, if it is a key of stored summaries, with "
            f"pe.read_summary(..., by={as_code(name)}.cast(...))."
        )
    nulls = pl.Series(columns[0].name, dtype=dtype)
    return pl.concat(c.cast(dtype) if _has_values(c) else nulls.clear(len(c)) for c in columns)


def _has_values(column: pl.Series) -> bool:
    return column.null_count() < len(column)


def _result_dtype(dtypes: Sequence[pl.DataType]) -> pl.DataType | None:
    """Like `common_dtype`, but it keeps Enums and narrow numbers, since results show this type."""
    # An Enum that has since gained classes still gives their order.
    orders = [dtype.categories.to_list() for dtype in dtypes if isinstance(dtype, pl.Enum)]
    for widest in orders if len(orders) == len(dtypes) else ():
        if all(order == [label for label in widest if label in order] for order in orders):
            return pl.Enum(widest)
    if all(map(is_number, dtypes)):
        empties = [pl.DataFrame(schema={"value": dtype}) for dtype in dtypes]
        return pl.concat(empties, how="vertical_relaxed").dtypes[0]
    # Equal instants in two time zones would fall on different days.
    zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    return common_dtype(dtypes) if len(zones) == 1 else None


def _casts_exactly(column: pl.Series, dtype: pl.DataType) -> bool:
    """Whether distinct values stay distinct after the cast, and equal ones stay equal."""
    if column.dtype == dtype or is_text(dtype) or column.dtype == pl.Boolean:
        return True
    cast = column.cast(dtype, strict=False)
    if column.dtype.is_float():  # Float32 0.1 widens to 0.10000000149, which is not Float64 0.1.
        return cast.equals(column.cast(pl.String).cast(dtype, strict=False))
    return cast.cast(column.dtype, strict=False).equals(column)
