"""Comparing the values of columns whose types differ, without merging or splitting any."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from polars_eval.errors import EvalError, listing

FLOATS = (pl.Float16(), pl.Float32(), pl.Float64())
TIME_UNITS = ("ms", "us", "ns")


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def one_value(nested: pl.DataType) -> str:
    """For a message, the call that picks one value out of a List, an Array or a Struct."""
    if isinstance(nested, pl.Struct):
        return f"struct.field({nested.fields[-1].name!r})"
    return "list.get(-1)" if nested == pl.List else "arr.get(-1)"


def common_dtype(dtypes: Sequence[pl.DataType]) -> pl.DataType | None:
    """The type in which values of all these types compare, or None if there is none."""
    typed = [dtype for dtype in dtypes if dtype != pl.Null] or [pl.Null()]
    if all(dtype == typed[0] for dtype in typed):
        return typed[0]
    if all(map(is_text, typed)):
        return pl.String()
    if all(map(is_number, typed)):
        if any(dtype.is_float() for dtype in typed):
            return pl.Float64()
        scales = [dtype.scale for dtype in typed if isinstance(dtype, pl.Decimal)]
        return pl.Decimal(38, max(scales)) if scales else pl.Int128()
    times = [dtype for dtype in typed if isinstance(dtype, pl.Datetime | pl.Duration)]
    kinds = {(type(dtype), getattr(dtype, "time_zone", None) is None) for dtype in times}
    if len(times) == len(typed) and len(kinds) == 1:
        return max(times, key=lambda dtype: TIME_UNITS.index(dtype.time_unit))
    return None


def comparable(columns: Sequence[pl.Series]) -> list[pl.Series]:
    """The columns in their common type, with null for a value that it cannot hold.

    Fractions are rounded to the narrowest float type among the columns, so that a Float32 0.1
    equals a Float64 0.1. Whole numbers are never rounded.
    """
    dtypes = [column.dtype for column in columns]
    common = common_dtype(dtypes)
    assert common is not None
    narrowest = next((dtype for dtype in FLOATS if dtype in dtypes), common)

    def converted(column: pl.Series) -> pl.Series:
        if column.dtype == pl.Boolean:  # Polars has no cast from Boolean to Decimal
            column = column.cast(pl.Int8)
        values = column.cast(common, strict=False)
        if column.dtype.is_integer() and common.is_float():
            exact = values.cast(column.dtype, strict=False).eq_missing(column)
            return values.zip_with(exact, values.clear(len(values)))
        if narrowest != common:
            return values.zip_with(values == values.floor(), values.cast(narrowest).cast(common))
        return values

    return [converted(column.alias("")).alias(column.name) for column in columns]


def unified(what: str, columns: Sequence[pl.Series], lookup: bool = False) -> list[pl.Series]:
    """Cast as `comparable` does, but raise if that loses a value or makes two values equal.

    `what` names the columns in the error. With `lookup`, the first column only holds values to look
    up in the others, so it does no harm if several of its floats round to the same value.
    """
    if all(column.dtype == columns[0].dtype for column in columns):
        return list(columns)
    converted = comparable(columns)
    for index, (before, after) in enumerate(zip(columns, converted, strict=True)):
        if is_text(before.dtype) or (lookup and index == 0 and before.dtype.is_float()):
            continue
        pairs = pl.DataFrame({"before": before, "after": after}).drop_nulls("before").unique()
        lost = pairs.filter(pl.col("after").is_null() | pl.col("after").is_duplicated())
        if lost.height:
            raise EvalError(
                f"{what} has the types {listing(dict.fromkeys(c.dtype for c in columns))}, and "
                f"no type compares them without changing {listing(lost['before'].sort(), 4)}. "
                "Use one type throughout."
            )
    return converted


def result_dtype(dtypes: Sequence[pl.DataType]) -> pl.DataType | None:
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
    if zones == {None} and {dtype.base_type() for dtype in dtypes} == {pl.Date, pl.Datetime}:
        return pl.Date()  # pandas stores dates as midnights. Other times fail `casts_exactly`.
    return common_dtype(dtypes) if len(zones) == 1 else None


def casts_exactly(column: pl.Series, dtype: pl.DataType) -> bool:
    """Whether distinct values stay distinct after the cast, and equal ones stay equal."""
    if column.dtype == dtype or is_text(dtype) or column.dtype == pl.Boolean:
        return True
    cast = column.cast(dtype, strict=False)
    if column.dtype.is_float():  # Float32 0.1 widens to 0.10000000149, which is not Float64 0.1.
        return cast.equals(column.cast(pl.String).cast(dtype, strict=False))
    return cast.cast(column.dtype, strict=False).equals(column)
