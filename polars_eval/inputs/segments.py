"""Segment keys: how `by=` is read, and how keys come back in a result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import polars as pl

from polars_eval.errors import EvalError, as_code, listing
from polars_eval.inputs.arguments import Column, as_list
from polars_eval.inputs.pandas_types import is_period, period_start

By: TypeAlias = Column | Iterable[Column] | None

# Keys travel under positional names, so no user's name can meet one of ours.
KEY = "key "


def resolve_keys(by: By, schema: pl.Schema) -> dict[str, pl.Expr]:
    """One expression for each key column, by its name in the result."""
    keys: dict[str, pl.Expr] = {}
    for given in [] if by is None else as_list(by):
        for name, expr in _expand(given, schema):
            if name in keys:
                raise EvalError(f"by= gives two keys named {name!r}. Rename one with .alias(...).")
            keys[name] = expr
    return keys


def _expand(given: object, schema: pl.Schema) -> list[tuple[str, pl.Expr]]:
    if isinstance(given, str) and given in schema:
        key, dtype = pl.nth(schema.names().index(given)), schema[given]
        return [(given, period_start(key, dtype) if is_period(dtype) else key)]
    expr = pl.col(given) if isinstance(given, str) else given
    if not isinstance(expr, pl.Expr):
        raise EvalError(f"by= takes column names, expressions or selectors, not {given!r}.")
    names = pl.LazyFrame(schema=schema).select(expr).collect_schema().names()
    if expr.meta.is_column_selection():
        return [pair for name in names for pair in _expand(name, schema)]
    if len(names) == 1:
        return [(names[0], expr)]
    return [(name, pl.struct(expr).struct[index]) for index, name in enumerate(names)]


def staged_keys(keys: dict[str, pl.Expr]) -> dict[str, pl.Expr]:
    return {f"{KEY}{index}": expr for index, expr in enumerate(keys.values())}


def named_keys(segments: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return segments.rename(dict(zip(segments.columns, names, strict=True))) if names else segments


def null_keys(keys: pl.DataFrame, height: int) -> pl.DataFrame:
    """So many rows of nulls. `DataFrame.clear` fails on a name that looks like a pattern."""
    return pl.DataFrame({key.name: key.alias(KEY).clear(height) for key in keys})


def with_keys(keys: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """`table` with the key columns in front."""
    if clashes := [name for name in keys.columns if name in table.columns]:
        raise EvalError(
            f"The key {listing(clashes)} is also the name of a result column. Give by= an "
            f'expression with another name, as in {as_code(clashes[0])}.alias("{clashes[0]}_key").'
        )
    return keys.hstack(table) if keys.width else table


def segment_text(names: Sequence[str], values: Sequence[Any]) -> str:
    """A segment for people to read, such as `plan=basic & region=north`."""
    pairs = zip(names, values, strict=True)
    return " & ".join(f"{name}={'null' if value is None else value}" for name, value in pairs)
