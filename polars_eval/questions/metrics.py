"""Tables with a column for each metric: for each segment, or for each class of each segment."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from polars_eval.inference.intervals import CI, Confidence, View, itself
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import as_series
from polars_eval.kinds import BINARY
from polars_eval.metrics.counts import COUNTS, ROW_COUNTS, SUPPORT
from polars_eval.metrics.metric import Metric
from polars_eval.questions import request
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.questions.request import Asked
from polars_eval.state.base import State
from polars_eval.state.multiclass import MulticlassState


class MetricColumns:
    """The columns that a table always has, then the metrics asked for, each with its interval."""

    def __init__(
        self, always: Iterable[Metric[Any]], asked: Sequence[Metric[Any]], ci: CI | None
    ) -> None:
        always = list(always)
        self.metrics = request.beside(always, asked)
        self.confidence = None if ci is None else Confidence.of(ci)
        self.uncertain = (
            [] if ci is None else [m for m in asked if m not in (ROW_COUNTS | SUPPORT).values()]
        )
        self.needs = request.needs_of(self.metrics)
        if self.confidence is not None:
            self.needs |= self.confidence.needs(self.uncertain)
        if clashes := [name for name in self.names if self.names.count(name) > 1]:
            raise request.name_clash(clashes[0])

    @property
    def names(self) -> list[str]:
        ends = ("", "_low", "_high")
        return [
            m.name + end for m in self.metrics for end in ends[: 3 if m in self.uncertain else 1]
        ]

    def of(self, state: State, view: View = itself) -> list[pl.Series]:
        viewed, columns = view(state), {}
        bounds = (
            {} if self.confidence is None else self.confidence.bounds(self.uncertain, state, view)
        )
        for metric in self.metrics:
            columns[metric.name] = metric.column(viewed)
            errors = {
                part.name: part.error(viewed)
                for part in metric.named
                if part.error is not None and state.is_binned
            }
            if metric.name in bounds:
                (low, high), slack = bounds[metric.name], errors.get(metric.name, 0)
                for end, values in ("low", low - slack), ("high", high + slack):
                    name = f"{metric.name}_{end}"
                    columns[name] = as_series(name, values.clip(*metric.range))
            columns |= {f"{n}_error": as_series(f"{n}_error", e) for n, e in errors.items()}
        return list(columns.values())

    def answer(self, state: State) -> Answer:
        return Answer(None, pl.DataFrame(self.of(state)))


class Metrics(SegmentQuestion):
    """`n`, `n_missing` and these metrics, in a row for each segment."""

    def __init__(self, asked: Sequence[Metric[Any]], ci: CI | None) -> None:
        self.asked, self.ci = asked, ci
        self.columns = MetricColumns(ROW_COUNTS.values(), asked, ci)
        super().__init__("metrics", self.columns.needs, self.columns.answer, self.columns.metrics)


def metrics(settings: Settings, asked: Iterable[Asked], ci: CI | None) -> Metrics:
    return Metrics(request.resolve(settings, asked), ci)


def one_vs_all(settings: Settings, asked: Iterable[Asked], ci: CI | None) -> SegmentQuestion:
    default = ["precision", "recall", "specificity", "f1"] + ["roc_auc"] * settings.has_scores
    wanted = request.resolve(settings, asked, default, kind=BINARY, extra=ROW_COUNTS | SUPPORT)
    columns = MetricColumns([*SUPPORT.values(), *COUNTS], wanted, ci)

    def answer(state: MulticlassState) -> Answer:
        label = state.class_labels(state.listed.place).alias("class_label")
        table = pl.DataFrame([label, *columns.of(state, lambda state: state.listed)])
        return Answer(state.listed.segment, table)

    return SegmentQuestion("one_vs_all", columns.needs.per_class(), answer, wanted)
