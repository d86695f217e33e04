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

from polars_eval.inputs.expressions import is_per_row, may_be_random
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import in_threads
from polars_eval.reduction import cells
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.groups import reduce_groups
from polars_eval.sources.outputs import SHARING_LOCK, GroupAnswers, GroupBatch
from polars_eval.sources.packing import group_of_rows
from polars_eval.sources.scan import Typed

_EAGER_METHODS = "GroupBy.agg", "DataFrame.select", "DataFrame.with_columns", "DataFrame.filter"
_ROWS_PER_JOB = 1 << 18


def is_eager(arguments: Sequence[pl.Expr]) -> bool:
    """Whether Polars is planning an eager query that `EagerOutputs` can answer.

    The task's `arguments` must be computable from the frame's columns a row at a time, which those
    that read the items of a List or the fields of a Struct are not.
    """
    method = _planning_method()
    if method is None or (name := method.f_code.co_qualname) not in _EAGER_METHODS:
        return False
    given = inspect.getargvalues(method)
    query = [*given.locals[given.varargs or ""], *given.locals[given.keywords or ""].values()]
    return (
        _has_plain_groups(query, most_windows=0 if name == "GroupBy.agg" else 1)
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


def _has_plain_groups(query: object, most_windows: int) -> bool:
    """Whether every output has the same groups of the frame's own rows, and no groups overlap.

    Groups within groups, and random ones, may differ between outputs. Sliding windows would list
    each row many times over.
    """
    if isinstance(query, list | tuple):
        return all(_has_plain_groups(each, most_windows) for each in query)
    if isinstance(query, pl.Expr):
        windows = (text := str(query)).count(".over(")
        is_random = windows and may_be_random(query)
        return windows <= most_windows and not is_random and ".rolling(" not in text
    # Polars has used up any generator, so there is no telling what it held.
    return isinstance(query, str | pl.Series) or not isinstance(query, Iterable)


class EagerOutputs:
    """The outputs of one use of an expression, in one run of a query.

    Each output may get the groups in an order of its own, so a group is known by its first row.
    """

    def __init__(self, answers: GroupAnswers, typed: Typed) -> None:
        self.answers, self.dtypes = answers, answers.dtypes(typed)
        self.columns = {name: expr for name, (expr, _) in typed.items()}
        roots = (name for expr in self.columns.values() for name in expr.meta.root_names())
        self.roots = list(dict.fromkeys(roots))
        self.batch: GroupBatch | None = None
        self.first_rows = self.row_numbers = pl.Series(dtype=pl.get_index_type())

    def exprs(self) -> dict[str, pl.Expr]:
        return {name: self._expr(name, dtype).alias(name) for name, dtype in self.dtypes.items()}

    def _expr(self, output: str, dtype: pl.DataType) -> pl.Expr:
        held: list[pl.Series] = []
        index = pl.get_index_type()

        def number(rows: pl.Series) -> pl.Series:
            """Polars passes all groups' rows without a copy, and again if it repeats the output."""
            with SHARING_LOCK:
                same = next((at for at, own in enumerate(held) if own.equals(rows)), len(held))
                start = sum(map(len, held[:same]))
                held[same : same + 1] = [rows]
                if len(self.row_numbers) < (end := start + len(rows)):
                    self.row_numbers = pl.int_range(end, dtype=index, eager=True)
                return self.row_numbers[start:end]

        def rows_wanted(lengths: pl.Series) -> pl.Series:
            """Listing the groups' rows is the costly step, so only the first outputs take it."""
            return lengths if self.batch is None else lengths.clip(upper_bound=1)

        def finish(groups: pl.Series) -> pl.Series:
            if groups.is_empty():
                return pl.Series(dtype=dtype)
            first_rows = groups.list.first()
            with SHARING_LOCK:
                if self.batch is None:
                    self.first_rows = first_rows
                    is_quick = sum(map(len, held)) < cells.FEWEST_STREAMED
                    reduce = partial(self._reduce, held.copy(), groups)
                    self.batch = GroupBatch(reduce, len(groups), is_quick)
            values = self.answers.values(output, self.batch)
            if first_rows.equals(self.first_rows):
                return values
            order = pl.int_range(len(values), eager=True)
            return values.gather(first_rows.replace_strict(self.first_rows, order))

        rows = pl.struct(pl.selectors.by_name(self.roots)).alias("rows")
        numbers = rows.map_batches(number, index, is_elementwise=True)
        wanted = pl.len().map_batches(rows_wanted, index, is_elementwise=True)
        return numbers.head(wanted).implode().map_batches(finish, dtype, is_elementwise=True)

    def _reduce(self, held: list[pl.Series], groups: pl.Series) -> list[Reduced]:
        """`groups` lists the numbers of each group's rows."""
        rows = pl.concat(held).struct.unnest().select(**self.columns)
        listed, group = groups.explode(empty_as_null=False).to_numpy(), group_of_rows(groups)
        own = _in_row_order(group, listed, rows.height, len(groups))
        rows, group = (rows[listed], group) if own is None else (rows, own)
        return reduce_groups(self.answers.scan, rows, group, len(groups))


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
