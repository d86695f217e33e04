"""Expressions in an eager query, which are answered as the frame verbs are.

An eager query evaluates each output column by itself, so aggregates would be repeated for every
metric. But its frame is in memory, and it runs once, with all its outputs. So here Polars only
hands over the columns and says which rows are in each group, and the later outputs skip even that.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Sequence
from functools import partial
from types import FrameType

import numpy as np
import polars as pl

from polars_eval.inputs.expressions import is_per_row
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import in_threads
from polars_eval.reduction import cells
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.groups import reduce_groups
from polars_eval.sources.outputs import CALLS_LOCK, Call, GroupAnswers
from polars_eval.sources.packing import group_of_rows
from polars_eval.sources.scan import Typed

_EAGER_METHODS = "GroupBy.agg", "DataFrame.select", "DataFrame.with_columns", "DataFrame.filter"
_ROWS_PER_JOB = 1 << 18


def can_hold(arguments: Sequence[pl.Expr]) -> bool:
    """Whether `EagerOutputs` suits the query that Polars is planning, and these arguments.

    Windows that slide would hold each row many times over, so they are left to aggregates.
    """
    method = _planning_method()
    if method is None or method.f_code.co_qualname not in _EAGER_METHODS:
        return False
    given = inspect.getargvalues(method)
    query = [*given.locals[given.varargs or ""], *given.locals[given.keywords or ""].values()]
    return (
        not _may_slide(query)
        and all(map(is_per_row, arguments))
        and any(expr.meta.root_names() for expr in arguments)
        and not any(re.search(r"\b(element|field)\(", str(expr)) for expr in arguments)
    )


def _planning_method() -> FrameType | None:
    """The call that entered Polars, which has called us back. Polars itself does not say."""
    frame, outermost = inspect.currentframe(), None
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("polars."):
            outermost = frame
        elif outermost is not None:
            break
        frame = frame.f_back
    return outermost


def _may_slide(query: object) -> bool:
    if isinstance(query, list | tuple):
        return any(map(_may_slide, query))
    if isinstance(query, pl.Expr):
        return ".rolling(" in str(query)
    # Polars has used up any generator, so there is no telling what it held.
    return isinstance(query, Iterable) and not isinstance(query, str | pl.Series)


class EagerOutputs:
    """The outputs of one use of an expression, in one run of a query."""

    def __init__(self, answers: GroupAnswers, typed: Typed) -> None:
        self.answers, self.dtypes = answers, answers.dtypes(typed)
        self.columns = {name: expr for name, (expr, _) in typed.items()}
        self.roots = sorted({n for expr in self.columns.values() for n in expr.meta.root_names()})
        self.call: Call | None = None
        self.row_numbers = pl.Series(dtype=pl.get_index_type())

    def exprs(self) -> dict[str, pl.Expr]:
        return {name: self._expr(name, dtype).alias(name) for name, dtype in self.dtypes.items()}

    def _expr(self, output: str, dtype: pl.DataType) -> pl.Expr:
        held: list[pl.Series] = []
        index = pl.get_index_type()

        def hold(rows: pl.Series) -> pl.Series:
            """Polars passes all groups' rows without a copy. Each gets its place in `held`."""
            with CALLS_LOCK:
                start = sum(map(len, held))
                held.append(rows)
                if len(self.row_numbers) < (end := start + len(rows)):
                    self.row_numbers = pl.int_range(end, dtype=index, eager=True)
                return self.row_numbers[start:end]

        def still_needed(lengths: pl.Series) -> pl.Series:
            return lengths if self.call is None else lengths * 0

        def finish(places: pl.Series) -> pl.Series:
            if places.is_empty():
                return pl.Series(dtype=dtype)
            with CALLS_LOCK:
                if self.call is None:
                    is_quick = sum(map(len, held)) < cells.FEWEST_STREAMED
                    self.call = Call(partial(self._reduce, held, places), len(places), is_quick)
            return self.answers.values(output, self.call)

        rows = pl.struct(pl.selectors.by_name(self.roots)).alias("rows")
        places = rows.map_batches(hold, index, is_elementwise=True)
        needed = pl.len().map_batches(still_needed, index, is_elementwise=True)
        return places.head(needed).implode().map_batches(finish, dtype, is_elementwise=True)

    def _reduce(self, held: list[pl.Series], places: pl.Series) -> list[Reduced]:
        """`places` lists the rows of each group."""
        rows = pl.concat(held).struct.unnest().select(**self.columns)
        listed, groups = places.explode(empty_as_null=False).to_numpy(), group_of_rows(places)
        own = _in_row_order(groups, listed, rows.height, len(places))
        rows, groups = (rows[listed], groups) if own is None else (rows, own)
        return reduce_groups(self.answers.scan, rows, groups, len(places))


def _in_row_order(groups: Array, listed: Array, height: int, size: int) -> Array | None:
    """The group of each row, or None unless every row is listed exactly once."""
    if len(listed) != height:
        return None
    if size == 1:
        return groups
    own = np.full(height, size, groups.dtype)

    def scatter(start: int) -> None:
        job = slice(start, start + _ROWS_PER_JOB)
        own[listed[job].astype(np.intp)] = groups[job]

    list(in_threads(scatter, range(0, height, _ROWS_PER_JOB)))
    return own if own.max(initial=0) < size else None
