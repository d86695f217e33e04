"""Concatenating tables whose labels or keys were stored in different types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import polars as pl

from polars_eval.errors import EvalError, as_code, listing
from polars_eval.inputs.dtypes import casts_exactly, result_dtype
from polars_eval.state.columns import WITH_UNLABELLED


def concat(tables: Sequence[pl.DataFrame], names: Mapping[str, str]) -> pl.DataFrame:
    """The columns that all the tables have, each in a type that holds every value exactly.

    `names` says what messages call each key and label column.
    """
    schemas = [table.schema for table in tables]
    if all(schema == schemas[0] for schema in schemas):
        return pl.concat(tables, rechunk=False)
    # A summary that was written without its unlabelled rows brings the rows that it has.
    wider = {own: name for own, name in WITH_UNLABELLED.items() if any(name in s for s in schemas)}
    tables = [
        table.with_columns(
            **{
                n: pl.col(own)
                for own, n in wider.items()
                if n not in table.columns and own in table.columns
            }
        )
        for table in tables
    ]
    schemas = [table.schema for table in tables]
    return pl.DataFrame(
        _concat_column([table[name] for table in tables], names.get(name, name))
        for name in schemas[0]
        if all(name in schema for schema in schemas)
    )


def _concat_column(columns: Sequence[pl.Series], name: str) -> pl.Series:
    filled = [column for column in columns if _has_values(column)] or columns[:1]
    dtype = result_dtype(list(dict.fromkeys(column.dtype for column in filled)))
    if dtype is None or not all(casts_exactly(column, dtype) for column in filled):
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
