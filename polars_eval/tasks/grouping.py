"""Questions as expressions, answered for all the groups of a query in one call."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Lock

import numpy as np
import polars as pl

from polars_eval.inputs.evaluation import may_be_random
from polars_eval.inputs.spec import Spec
from polars_eval.state import cells
from polars_eval.state.groups import Aggregated, Gathered, Typed, streams
from polars_eval.state.scanning import Scan
from polars_eval.tables.question import Answer, Question

Shape = Callable[[Answer, int], pl.Series]
"""From the answer for so many groups to a value for each."""

_MEMORY_LOCK = Lock()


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

    def build(name: str, typed: Typed) -> pl.Expr:
        dtypes = tuple(dtype for _, dtype in typed.values())
        if dtypes not in planned:
            planned[dtypes] = _Answers(scan, question, typed, shapes)
        return planned[dtypes].expr(name)

    return {name: with_dtypes(columns, partial(build, name)).alias(name) for name in shapes}


def column_of(name: str) -> Shape:
    return lambda answer, _: answer.table[name]


def as_struct(answer: Answer, _: int) -> pl.Series:
    return answer.table.to_struct()


def as_lists(answer: Answer, size: int) -> pl.Series:
    assert answer.segment is not None
    return cells.as_lists(answer.table, answer.segment, size)


@dataclass(eq=False)
class _Call:
    """One batch of groups, for which Polars calls each output column's function separately."""

    identity: pl.Series
    groups: pl.Series
    served: set[str] = field(default_factory=set)
    answer: Answer | None = None


class _Answers:
    """A question about columns of known types, whose output columns share one answer."""

    def __init__(
        self, scan: Scan, question: Question, typed: Typed, shapes: dict[str, Shape]
    ) -> None:
        self.question, self.shapes = question, shapes
        self.route = (Aggregated if streams(scan.specs[0], scan.needs) else Gathered)(scan, typed)
        self.inputs = [self.route.packed]
        arguments = [expr for expr, _ in typed.values()]
        if len(shapes) > 1 and any(map(may_be_random, arguments)):
            # Polars draws anew for each output. The columns that the draws come from show which
            # calls belong together, and all of those use the first draw.
            roots = {name for expr in arguments for name in expr.meta.root_names()}
            self.inputs.append(pl.struct(sorted(roots)).implode())
        self.recent: deque[_Call] = deque(maxlen=2 * pl.thread_pool_size())
        empty = pl.DataFrame(schema={name: dtype for name, (_, dtype) in typed.items()})
        with np.errstate(all="ignore"):
            self.blank = question.answer(*scan.states(empty, pl.DataFrame())[1])

    def expr(self, output: str) -> pl.Expr:
        shape = self.shapes[output]
        dtype = shape(self.blank, 1).dtype

        def finish(inputs: Sequence[pl.Series]) -> pl.Series:
            if inputs[0].is_empty():
                return pl.Series(dtype=dtype)
            call = self._call(output, groups=inputs[0], identity=inputs[-1])
            # Two threads may both compute this. Making one wait could starve the other's query.
            if call.answer is None:
                with np.errstate(all="ignore"):
                    call.answer = self.question.answer(self.route.state(call.groups))
            return shape(call.answer, len(call.groups))

        return pl.map_batches(self.inputs, finish, dtype, is_elementwise=True)

    def _call(self, output: str, groups: pl.Series, identity: pl.Series) -> _Call:
        """The call that another output has begun for the same groups, or else a new one."""
        with _MEMORY_LOCK:
            others = (call for call in reversed(self.recent) if output not in call.served)
            call = next((call for call in others if call.identity.equals(identity)), None)
            if call is None:
                call = _Call(identity, groups)
                self.recent.append(call)
            call.served.add(output)
            if len(call.served) == len(self.shapes):
                self.recent.remove(call)
            return call
