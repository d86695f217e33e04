"""The output columns of an expression, which share the work of one answer for all groups."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from threading import Lock

import numpy as np
import polars as pl

from polars_eval.inputs.expressions import may_be_random
from polars_eval.inputs.spec import Spec
from polars_eval.kinds import KINDS
from polars_eval.questions.metrics import MetricColumns, Metrics
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.reduction import cells
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.deferring import outside_the_pool
from polars_eval.sources.groups import reducer_for
from polars_eval.sources.scan import Scan, Typed

MOST_NESTED = 32
"""A worker can wait inside this many outputs, one in another, well below the recursion limit."""

SHARING_LOCK = Lock()
_NESTED = ContextVar("outputs that this thread is inside", default=0)


@dataclass(eq=False)
class GroupBatch:
    """Some groups, for which Polars calls each output column's function separately."""

    reduce: Callable[[], Sequence[Reduced]]
    size: int
    is_quick: bool
    """Whether `reduce` has only aggregates or a few rows to work on."""
    answer: Answer | None = None
    lock: Lock = field(default_factory=Lock)


class GroupAnswers:
    """Answers a question for reduced groups, and gives each output column its part."""

    def __init__(self, specs: Sequence[Spec], question: SegmentQuestion) -> None:
        self.scan, self.question = Scan(specs, question.needs), question
        self.columns = self.scan.columns()
        self.names = [question.verb]
        if isinstance(question, Metrics):
            self.names = MetricColumns([], question.asked, question.confidence).names
        self._dtypes: dict[tuple[pl.DataType, ...], dict[str, pl.DataType]] = {}

    def dtypes(self, typed: Typed) -> dict[str, pl.DataType]:
        """The type of each output, which is that of the answer for no rows."""
        schema = {name: dtype for name, (_, dtype) in typed.items()}
        if (key := tuple(schema.values())) not in self._dtypes:
            empty = pl.DataFrame(schema=schema)
            blank = self._answer(self.scan.reduce(empty, [[]], (), pl.DataFrame())[0])
            self._dtypes[key] = {name: self._values(name, blank, 1).dtype for name in self.names}
        return self._dtypes[key]

    def values(self, output: str, batch: GroupBatch) -> pl.Series:
        return self._values(output, batch.answer or self._shared_answer(batch), batch.size)

    def _values(self, output: str, answer: Answer, groups: int) -> pl.Series:
        """For each group: one of its metrics, its row as a Struct, or its rows as a List."""
        if isinstance(self.question, Metrics):
            return answer.table[output]
        if answer.segment is None:
            return answer.table.to_struct()
        return cells.as_lists(answer.table, answer.segment, groups)

    def _answer(self, parts: Sequence[Reduced]) -> Answer:
        with np.errstate(all="ignore"):
            states = (
                KINDS[spec.settings.kind].read(spec.settings, self.scan.needs, reduced)
                for spec, reduced in zip(self.scan.specs, parts, strict=True)
            )
            return self.question.answer(*states)

    def _shared_answer(self, batch: GroupBatch) -> Answer:
        """A Polars worker that waits for a query takes up other outputs, and so comes here again.

        It can't wait for itself. So a quick answer may be computed more than once, and any other
        is computed and awaited on other threads. A worker that is already inside too many outputs
        computes it with the in-memory engine, which does not make it wait.
        """

        def answer() -> Answer:
            batch.answer = batch.answer or self._answer(batch.reduce())
            return batch.answer

        def answer_once() -> Answer:
            with batch.lock:
                return answer()

        if (nested := _NESTED.get()) >= MOST_NESTED:
            return cells.without_streaming(answer)
        token = _NESTED.set(nested + 1)
        try:
            is_alone = len(self.names) == 1
            return answer() if batch.is_quick or is_alone else outside_the_pool(answer_once)
        finally:
            _NESTED.reset(token)


@dataclass(eq=False)
class _Recent:
    batch: GroupBatch
    identity: pl.Series
    served: set[str] = field(default_factory=set)


class LazyOutputs:
    """Outputs that each name all the aggregates they need, and so suit any query.

    A lazy query may drop some of them, and may run many times. So outputs share an answer only
    when their aggregates are equal.
    """

    def __init__(self, answers: GroupAnswers, typed: Typed) -> None:
        self.answers, self.typed, question = answers, typed, answers.question
        estimates_only = isinstance(question, Metrics) and question.confidence is None
        self.reducer = reducer_for(answers.scan, typed, estimates_only)
        self.inputs = [self.reducer.packed]
        arguments = [expr for expr, _ in typed.values()]
        if len(answers.names) > 1 and any(map(may_be_random, arguments)):
            # Polars evaluates a random argument anew for each output. Match the batches by the raw
            # input columns instead, so that every output uses the first batch's draw.
            roots = {name for expr in arguments for name in expr.meta.root_names()}
            self.inputs.append(pl.struct(pl.selectors.by_name(sorted(roots))).implode())
        self.recent: deque[_Recent] = deque(maxlen=2 * pl.thread_pool_size())

    def exprs(self) -> dict[str, pl.Expr]:
        return {
            name: pl.map_batches(
                self.inputs, partial(self._finish, name, dtype), dtype, is_elementwise=True
            ).alias(name)
            for name, dtype in self.answers.dtypes(self.typed).items()
        }

    def _finish(self, output: str, dtype: pl.DataType, inputs: Sequence[pl.Series]) -> pl.Series:
        if inputs[0].is_empty():
            return pl.Series(dtype=dtype)
        return self.answers.values(output, self._batch(output, inputs[0], identity=inputs[-1]))

    def _batch(self, output: str, groups: pl.Series, identity: pl.Series) -> GroupBatch:
        """The batch that another output has begun for the same groups, or else a new one."""
        with SHARING_LOCK:
            others = (each for each in reversed(self.recent) if output not in each.served)
            found = next((each for each in others if each.identity.equals(identity)), None)
            if found is None:
                reduce = partial(self.reducer.reduced, groups)
                found = _Recent(
                    GroupBatch(reduce, len(groups), not self.reducer.has_rows), identity
                )
                self.recent.append(found)
            found.served.add(output)
            if len(found.served) == len(self.answers.names):
                self.recent.remove(found)
            return found.batch
