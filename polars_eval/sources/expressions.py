"""Turns a question into a Polars expression, which answers all of a query's groups at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_eval.inputs.expressions import may_be_random
from polars_eval.inputs.models import names_of, with_model
from polars_eval.inputs.spec import Spec
from polars_eval.kinds import unit_of
from polars_eval.questions.metrics import MetricColumns, Metrics
from polars_eval.questions.question import Answer, SegmentQuestion, stacked
from polars_eval.sources.eager import EagerOutputs, is_eager
from polars_eval.sources.outputs import GroupAnswers, LazyOutputs
from polars_eval.state.base import State


def as_expression(specs: Sequence[Spec], question: SegmentQuestion) -> pl.Expr:
    """One model's metrics give a column each. Any other table is one column, named by its verb."""
    if specs[0].settings.model is not None:
        question = _by_model(question)
    plan = _Planner(specs, question)
    names, columns = plan.whole.names, list(plan.columns.values())
    if len(names) == 1:
        return pl.pipe_with_dtype(columns, plan).alias(names[0])
    # This input is not read. It makes `meta` report that the expression has several outputs.
    several = pl.struct(pl.lit(None)).struct.unnest()
    return pl.pipe_with_dtype([several, *columns], plan)


class _Planner:
    """Polars calls this when it plans a query, once for each use of the expression."""

    def __init__(self, specs: Sequence[Spec], question: SegmentQuestion) -> None:
        self.whole = GroupAnswers(specs, question)
        parts = _parts(specs[0], question)
        self.parts = [GroupAnswers(specs, own) for own in parts] if parts[1:] else [self.whole]
        self.columns = {name: expr for part in self.parts for name, expr in part.columns.items()}
        self.planned: dict[tuple[pl.DataType, ...], list[LazyOutputs]] = {}

    def __getstate__(self) -> dict[str, object]:
        """What has been planned may hold locks and answers, so a pickle leaves it out."""
        return vars(self) | {"planned": {}}

    def __call__(self, found: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        typed = dict(zip(self.columns, found[-len(self.columns) :], strict=True))
        arguments, dtypes = zip(*typed.values(), strict=True)
        names = self.whole.names
        # A single output of a few sums has no work to share.
        if is_eager(arguments) and (len(names) > 1 or self._lazily(dtypes)[0].reducer.has_rows):
            return _expanded(EagerOutputs(self.whole, typed).exprs())
        outputs = {name: e for part in self._lazily(dtypes) for name, e in part.exprs().items()}
        return _expanded({name: outputs[name] for name in names})

    def _lazily(self, dtypes: tuple[pl.DataType, ...]) -> list[LazyOutputs]:
        if dtypes not in self.planned:
            dtype = dict(zip(self.columns, dtypes, strict=True))
            self.planned[dtypes] = [
                LazyOutputs(part, {name: (e, dtype[name]) for name, e in part.columns.items()})
                for part in self.parts
            ]
        return self.planned[dtypes]


def _parts(spec: Spec, question: SegmentQuestion) -> list[SegmentQuestion]:
    """The metrics by what they need, so that an output column computes no more than it must.

    But all metrics of counts share one table and all ranking statistics one sort, with random
    arguments all metrics must see the same draw, and units that span rows are collapsed only once.
    """
    as_one = unit_of(spec.settings).collapse or any(map(may_be_random, spec.columns.values()))
    if as_one or not isinstance(question, Metrics):
        return [question]
    alike = defaultdict(list)
    for metric in question.asked:
        needs = metric.needs
        alike[None if needs.only_counts else replace(needs, statistics=())].append(metric)
    return [Metrics(together, question.confidence) for together in alike.values()]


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
