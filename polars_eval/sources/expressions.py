"""Turns a question into a Polars expression, which answers all of a query's groups at once."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Lock

import numpy as np
import polars as pl

from polars_eval.inputs.expressions import may_be_random
from polars_eval.inputs.models import names_of, with_model
from polars_eval.inputs.spec import Spec
from polars_eval.kinds import KINDS, unit_of
from polars_eval.questions.metrics import MetricColumns, Metrics
from polars_eval.questions.question import Answer, SegmentQuestion, stacked
from polars_eval.reduction import cells
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.deferring import outside_the_pool
from polars_eval.sources.groups import Gathered, reducer_for
from polars_eval.sources.scan import Scan, Typed
from polars_eval.state.base import State

MOST_NESTED = 48
"""A worker can wait inside this many outputs, one in another, well below the recursion limit."""

_CALLS_LOCK = Lock()


def as_expression(specs: Sequence[Spec], question: SegmentQuestion) -> pl.Expr:
    """One model's metrics give a column each. Any other table is one column, named by its verb."""
    spec = specs[0]
    if spec.settings.model is not None:
        return _outputs(specs, _by_model(question), None)[question.verb]
    if not isinstance(question, Metrics):
        return _outputs(specs, question, None)[question.verb]
    # The in-memory engine evaluates each output column separately, so each computes only what its
    # own metric needs. But all metrics of counts share one table, with random arguments all
    # metrics must see the same draw, and units that span rows are collapsed only once.
    alike = defaultdict(list)
    as_one = unit_of(spec.settings).collapse or any(map(may_be_random, spec.columns.values()))
    for metric in question.asked:
        alike[None if as_one or metric.needs.only_counts else metric.needs].append(metric)
    outputs: dict[str, pl.Expr] = {}
    for together in alike.values():
        names = MetricColumns([], together, question.confidence).names
        outputs |= _outputs(specs, Metrics(together, question.confidence), names)
    names = MetricColumns([], question.asked, question.confidence).names
    return _expanded({name: outputs[name] for name in names})


def _by_model(question: SegmentQuestion) -> SegmentQuestion:
    """The question for several models. A segment's rows are each model's, under its name."""
    shown = pl.all()
    if isinstance(question, Metrics):
        shown = pl.selectors.by_name(MetricColumns([], question.asked, question.confidence).names)

    def answer(*states: State) -> Answer:
        names, segments, tables = names_of([state.settings for state in states]), [], []
        for index, state in enumerate(states):
            segment, table = question.answer(state)
            segments.append(np.arange(state.size) if segment is None else segment)
            tables.append(with_model(names, index, table.select(shown)))
        order = np.argsort(every := np.concatenate(segments), kind="stable")
        return Answer(every[order], stacked(tables)[order])

    return SegmentQuestion(question.verb, question.needs, answer)


def _outputs(
    specs: Sequence[Spec], question: SegmentQuestion, names: list[str] | None
) -> dict[str, pl.Expr]:
    """An expression for each of the answer's columns in `names`, or one for the whole answer."""
    scan = Scan(specs, question.needs)
    columns = scan.columns()
    planned: dict[tuple[pl.DataType, ...], _Answers] = {}

    def build(name: str, found: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        """Polars calls this when it plans the query, and so knows the columns' types."""
        dtypes = tuple(dtype for _, dtype in found)
        if dtypes not in planned:
            typed = dict(zip(columns, zip(columns.values(), dtypes, strict=True), strict=True))
            planned[dtypes] = _Answers(scan, question, typed, names)
        return planned[dtypes].expr(name)

    return {
        name: pl.pipe_with_dtype(list(columns.values()), partial(build, name)).alias(name)
        for name in names or [question.verb]
    }


def _expanded(outputs: dict[str, pl.Expr]) -> pl.Expr:
    """One expression that expands to all of `outputs`, as a selector does.

    `pl.struct(outputs).struct.unnest()` would compute every output once for each output. So what
    is unnested is a marker whose type names the output, and planning swaps it for the real one.
    """
    if len(outputs) == 1:
        return next(iter(outputs.values()))
    markers = pl.struct(
        pl.lit(None, pl.Enum([name])).alias(name) for name in outputs
    ).struct.unnest()
    return markers.pipe_with_dtype(lambda _, dtype: outputs[dtype.categories[0]])  # type: ignore[attr-defined]


@dataclass(eq=False)
class _Call:
    """One batch of groups, for which Polars calls each output column's function separately."""

    identity: pl.Series
    groups: pl.Series
    served: set[str] = field(default_factory=set)
    answer: Answer | None = None
    lock: Lock = field(default_factory=Lock)


class _Answers:
    """Builds the output expressions once the input types are known, and shares their work."""

    def __init__(
        self, scan: Scan, question: SegmentQuestion, typed: Typed, names: list[str] | None
    ) -> None:
        self.scan, self.question, self.names = scan, question, names
        self.outputs = len(names) if names else 1
        estimates_only = isinstance(question, Metrics) and question.confidence is None
        self.reducer = reducer_for(scan, typed, estimates_only)
        self.inputs = [self.reducer.packed]
        arguments = [expr for expr, _ in typed.values()]
        if self.outputs > 1 and any(map(may_be_random, arguments)):
            # Polars evaluates a random argument anew for each output. Match the calls by the raw
            # input columns instead, so that every output uses the first call's draw.
            roots = {name for expr in arguments for name in expr.meta.root_names()}
            self.inputs.append(pl.struct(sorted(roots)).implode())
        self.recent: deque[_Call] = deque(maxlen=2 * pl.thread_pool_size())
        empty = pl.DataFrame(schema={name: dtype for name, (_, dtype) in typed.items()})
        self.blank = self._answer(scan.reduce(empty, [[]], (), pl.DataFrame())[0])

    def _reduced(self, groups: pl.Series) -> list[Reduced]:
        if isinstance(self.reducer, Gathered):
            return self.reducer.of_each_model(groups)
        return [self.reducer.reduced(groups)]

    def _answer(self, parts: Sequence[Reduced]) -> Answer:
        with np.errstate(all="ignore"):
            states = (
                KINDS[spec.settings.kind].read(spec.settings, self.scan.needs, reduced)
                for spec, reduced in zip(self.scan.specs, parts, strict=True)
            )
            return self.question.answer(*states)

    def _values(self, output: str, answer: Answer, groups: int) -> pl.Series:
        """For each group: one of its metrics, its row as a Struct, or its rows as a List."""
        if self.names:
            return answer.table[output]
        if answer.segment is None:
            return answer.table.to_struct()
        return cells.as_lists(answer.table, answer.segment, groups)

    def expr(self, output: str) -> pl.Expr:
        dtype = self._values(output, self.blank, 1).dtype

        def finish(inputs: Sequence[pl.Series]) -> pl.Series:
            if inputs[0].is_empty():
                return pl.Series(dtype=dtype)
            call = self._call(output, groups=inputs[0], identity=inputs[-1])
            answer = call.answer or self._shared_answer(call)
            return self._values(output, answer, len(call.groups))

        return pl.map_batches(self.inputs, finish, dtype, is_elementwise=True)

    def _shared_answer(self, call: _Call) -> Answer:
        """A Polars worker that waits for a query takes up other outputs, and so comes here again.

        It can't wait for itself. So an answer from aggregates, which is quick, may be computed
        more than once, and one from gathered rows is computed and awaited on other threads. With
        too many outputs to nest, the worker computes it in memory, which leaves it no wait.
        """

        def answer() -> Answer:
            call.answer = call.answer or self._answer(self._reduced(call.groups))
            return call.answer

        def answer_once() -> Answer:
            with call.lock:
                return answer()

        if self.outputs > MOST_NESTED:
            return cells.without_streaming(answer)
        has_rows = isinstance(self.reducer, Gathered) or self.reducer.gathered is not None
        return outside_the_pool(answer_once) if has_rows and self.outputs > 1 else answer()

    def _call(self, output: str, groups: pl.Series, identity: pl.Series) -> _Call:
        """The call that another output has begun for the same groups, or else a new one."""
        with _CALLS_LOCK:
            others = (call for call in reversed(self.recent) if output not in call.served)
            call = next((call for call in others if call.identity.equals(identity)), None)
            if call is None:
                call = _Call(identity, groups)
                self.recent.append(call)
            call.served.add(output)
            if len(call.served) == self.outputs:
                self.recent.remove(call)
            return call
