"""Questions as expressions, answered for all the groups of a query in one call."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_eval.inputs.spec import Spec
from polars_eval.state import cells
from polars_eval.state.groups import Aggregated, Gathered, Typed, streams
from polars_eval.state.scanning import Scan
from polars_eval.tables.question import Answer, Question

Shape = Callable[[Answer, int], pl.Series]
"""From the answer for so many groups to a value for each."""


def with_dtypes(columns: dict[str, pl.Expr], build: Callable[[Typed], pl.Expr]) -> pl.Expr:
    """`build`, called when Polars plans the query and knows the columns' types."""

    def call(found: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        dtypes = (dtype for _, dtype in found)
        return build({name: (expr, next(dtypes)) for name, expr in columns.items()})

    return pl.pipe_with_dtype(list(columns.values()), call)


def expanded(outputs: dict[str, pl.Expr]) -> pl.Expr:
    """One expression that expands to these.

    `pl.struct(outputs).struct.unnest()` would compute every output once for each output. So what
    is unnested is a marker whose type names the output, and planning swaps it for the real one.
    """
    if len(outputs) == 1:
        return next(iter(outputs.values()))
    markers = pl.struct(
        pl.lit(None, pl.Enum([name])).alias(name) for name in outputs
    ).struct.unnest()
    return markers.pipe_with_dtype(lambda _, dtype: outputs[dtype.categories[0]])  # type: ignore[attr-defined]


def answered(spec: Spec, question: Question, shapes: dict[str, Shape]) -> dict[str, pl.Expr]:
    """An expression for each of `shapes`, all from one question."""
    scan = Scan((spec,), question.needs, question.cluster)
    columns = scan.columns()
    planned: dict[tuple[pl.DataType, ...], _Answers] = {}

    def build(shape: Shape, typed: Typed) -> pl.Expr:
        dtypes = tuple(dtype for _, dtype in typed.values())
        if dtypes not in planned:
            planned[dtypes] = _Answers(scan, question, typed, len(shapes))
        return planned[dtypes].expr(shape)

    return {
        name: with_dtypes(columns, partial(build, shape)).alias(name)
        for name, shape in shapes.items()
    }


def column_of(name: str) -> Shape:
    return lambda answer, _: answer.table[name]


def as_struct(answer: Answer, _: int) -> pl.Series:
    return answer.table.to_struct()


def as_lists(answer: Answer, size: int) -> pl.Series:
    assert answer.segment is not None
    return cells.as_lists(answer.table, answer.segment, size)


class _Answers:
    """A question about columns of known types."""

    def __init__(self, scan: Scan, question: Question, typed: Typed, outputs: int) -> None:
        self.question, self.outputs = question, outputs
        route = Aggregated if streams(scan.specs[0].settings, scan.needs) else Gathered
        self.route = route(scan, typed)
        self.recent: deque[_Remembered] = deque(maxlen=2 * pl.thread_pool_size())
        empty = pl.DataFrame(schema={name: dtype for name, (_, dtype) in typed.items()})
        with np.errstate(all="ignore"):
            self.blank = question.answer(*scan.states(empty, pl.DataFrame())[1])

    def expr(self, shape: Shape) -> pl.Expr:
        dtype = shape(self.blank, 1).dtype

        def finish(groups: pl.Series) -> pl.Series:
            if groups.is_empty():
                return pl.Series(dtype=dtype)
            return shape(self._answer(groups), len(groups))

        return self.route.packed.map_batches(finish, dtype, is_elementwise=True)

    def _answer(self, groups: pl.Series) -> Answer:
        """Polars calls `finish` anew for each output column, so equal groups are answered once.

        There is no lock: a waiting Polars thread could starve the query that it waits for, while
        a race only repeats work.
        """
        for known in tuple(self.recent):
            if known.groups.equals(groups):
                known.uses += 1
                if known.uses >= self.outputs:
                    with suppress(ValueError):
                        self.recent.remove(known)
                return known.answer
        with np.errstate(all="ignore"):
            answer = self.question.answer(self.route.state(groups))
        if self.outputs > 1:
            self.recent.append(_Remembered(groups, answer))
        return answer


@dataclass(eq=False)
class _Remembered:
    groups: pl.Series
    answer: Answer
    uses: int = 1
