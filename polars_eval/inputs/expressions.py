"""Properties of a user's column expression that are known without evaluating it."""

from __future__ import annotations

import re
from collections.abc import Mapping

import polars as pl


def dtype_of(
    expr: pl.Expr, data: pl.DataFrame | pl.LazyFrame | Mapping[str, pl.DataType]
) -> pl.DataType:
    """The type of the expression on a frame, or on any frame with this schema."""
    frame = pl.LazyFrame(schema=data) if isinstance(data, Mapping) else data.lazy()
    return frame.select(expr).collect_schema().dtypes()[0]


def is_constant(expr: pl.Expr) -> bool:
    """Whether the expression is a scalar that reads no column."""
    return not expr.meta.root_names() and _is(expr, "is_scalar")


def is_per_row(expr: pl.Expr) -> bool:
    """Whether each row gets a value that depends on that row alone."""
    return _is(expr, "is_row_separable") and (
        _is(expr, "is_length_preserving") or is_constant(expr)
    )


def may_be_random(expr: pl.Expr) -> bool:
    """Whether two evaluations on the same rows can differ. A rank can break its ties at random."""
    return bool(expr.meta.root_names() and re.search(r"\.(shuffle|sample|rank)\(", str(expr)))


def _is(expr: pl.Expr, test: str) -> bool:
    try:
        return bool(getattr(expr.meta, test)())
    except pl.exceptions.PolarsError:  # The answer depends on a schema, so assume the worst.
        return False
