"""The pandas types that lose their meaning on the way through Arrow to Polars."""

from __future__ import annotations

import json
from typing import Any

import polars as pl

from polars_eval.inputs.arguments import named

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
_MICROSECONDS_IN = {"h": 3_600_000_000, "min": 60_000_000, "s": 1_000_000, "ms": 1000, "us": 1}


def is_period(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period"


def period_start(periods: pl.Expr, dtype: Any) -> pl.Expr:
    """The Date on which each `Period` starts, or the Datetime for one shorter than a day.

    pandas stores how many periods lie between it and 1970. A frequency such as `Q-MAR` or `W-SUN`
    names the month or the day with which a year or a week ends.
    """
    unit, _, end = json.loads(dtype.ext_metadata())["freq"].lstrip("0123456789").partition("-")
    ordinal = periods.ext.storage()
    if unit in _MONTHS_IN:
        month = ordinal * _MONTHS_IN[unit] + _MONTHS.index(end or "DEC") - 11
        return pl.date(1970 + month // 12, month % 12 + 1, 1)
    if unit == "W":
        return (7 * ordinal + _DAYS.index(end) - 10).cast(pl.Date)
    if unit == "B":
        return ((ordinal + 3) // 5 * 7 + (ordinal + 3) % 5 - 3).cast(pl.Date)
    if unit in _MICROSECONDS_IN:
        return (ordinal * _MICROSECONDS_IN[unit]).cast(pl.Datetime("us"))
    return ordinal.cast({"D": pl.Date(), "ns": pl.Datetime("ns")}.get(unit, pl.Int64()))


def dates(schema: pl.Schema) -> list[pl.Expr]:
    """Each `Period` column as dates."""
    periods = {name: dtype for name, dtype in schema.items() if is_period(dtype)}
    return [period_start(named(name), dtype).alias(name) for name, dtype in periods.items()]


def enums(table: Any, schema: pl.Schema) -> list[pl.Expr]:
    """Each ordered `Categorical` of text in a pyarrow table as an Enum, which keeps the order."""
    found = []
    for name, column in zip(schema, table.columns, strict=True):
        if isinstance(schema[name], pl.Categorical) and getattr(column.type, "ordered", False):
            categories = column.combine_chunks().dictionary.to_pylist()
            found.append(named(name).cast(pl.String).cast(pl.Enum(categories)))
    return found
