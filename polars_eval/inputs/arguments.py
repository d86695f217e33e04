"""Plain arguments and size limits, checked at the call."""

from __future__ import annotations

import math
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import polars as pl

from polars_eval.errors import EvalError, is_pattern

Column: TypeAlias = str | pl.Expr

MOST_RESULT_ROWS = 100_000_000
MOST_BINS = 5_000_000


def named(name: str) -> pl.Expr:
    """The column with exactly this name, even if the name is `*` or looks like a pattern."""
    return pl.selectors.by_name(name).as_expr() if is_pattern(name) else pl.col(name)


def _is_named(expr: pl.Expr) -> bool:
    name = expr.meta.output_name(raise_if_undetermined=False)
    return name is not None and expr.meta.eq(named(name))


def selects_several(value: object) -> bool:
    """Whether this is an expression, such as a selector, that can give more than one column."""
    return isinstance(value, pl.Expr) and value.meta.has_multiple_outputs() and not _is_named(value)


def column(argument: str, value: object) -> pl.Expr:
    """A name or an expression, as an expression for exactly one column."""
    expr = named(value) if isinstance(value, str) else value
    if not isinstance(expr, pl.Expr):
        raise EvalError(
            f"{argument}= takes a column name or a Polars expression, not {type(value).__name__}. "
            "Add values to the frame with .with_columns(...), and pass that column's name. "
            "A column for each class goes in multiclass(scores=[...]). Several models go in the "
            'task itself, as in score=["old", "new"], and .leaderboard() compares them.'
        )
    if selects_several(expr):
        raise EvalError(f"{argument}= takes one column, but {expr} can select several. Name one.")
    return expr


def expand(given: Any, data: pl.DataFrame | pl.LazyFrame) -> Any:
    """A selector as the list of the columns that it selects; anything else as it is."""
    selects = isinstance(given, pl.Expr) and given.meta.is_column_selection()
    if selects and given.meta.has_multiple_outputs():
        return data.lazy().select(given).collect_schema().names()
    return given


def describe(expr: pl.Expr) -> str:
    """How error messages refer to a column argument: by its name, or by the expression's text."""
    return expr.meta.output_name() if _is_named(expr) else str(expr)


def flatten(values: Iterable[Any]) -> list[Any]:
    """Positional arguments, with any list among them spliced in, as Polars allows."""
    return [item for value in values for item in as_list(value)]


def as_list(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(value)
    return [value]


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(argument: str, value: Any, least: int, most: float = math.inf) -> int:
    if not is_integer(value) or value < least:
        raise EvalError(f"{argument}={value!r} must be a whole number of at least {least}.")
    if value > most:
        raise EvalError(f"{argument}={value:,} is over the limit of {most:,}. Ask for fewer.")
    return int(value)


def number(argument: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or math.isnan(value):
        raise EvalError(f"{argument}= takes numbers such as 0.5, not {value!r}.")
    return float(value)


def confidence(argument: str, value: object) -> float:
    if not isinstance(value, Real | Decimal) or not 0 < float(value) < 1:
        raise EvalError(f"{argument}={value!r} must lie between 0 and 1, as in {argument}=0.95.")
    return float(value)


def require_size(what: str, fix: str, **factors: int) -> None:
    """Raise before a result is built if its row count, the product of `factors`, is too large."""
    rows = math.prod(factors.values())
    if rows > MOST_RESULT_ROWS:
        product = " × ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in factors.items())
        raise EvalError(
            f"{what} would have {rows:,} rows ({product}), "
            f"over the limit of {MOST_RESULT_ROWS:,}. {fix}"
        )
