"""Tables with a column a metric: for each segment, or for each class of each segment."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import polars as pl

from polars_eval.inference.bootstrap import cluster_of
from polars_eval.inference.intervals import CI, Confidence, View, itself
from polars_eval.inputs.spec import Settings
from polars_eval.metrics import request
from polars_eval.metrics.counts import COUNTS
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.multiclass import per_class_needs
from polars_eval.metrics.request import ROW_COUNTS, SUPPORT, Asked
from polars_eval.state.arrays import as_series
from polars_eval.state.base import State
from polars_eval.state.multiclass import MulticlassState
from polars_eval.tables.question import Answer, Question


class MetricColumns:
    """The columns that a table always has, then the metrics asked for, each with its interval."""

    def __init__(self, always: Iterable[Metric], asked: Sequence[Metric], ci: CI | None) -> None:
        always = list(always)
        self.metrics = request.beside(always, asked)
        self.confidence = None if ci is None else Confidence.of(ci)
        self.uncertain = (
            [] if ci is None else [m for m in asked if m not in (ROW_COUNTS | SUPPORT).values()]
        )
        self.needs = request.needs_of(self.metrics)
        self.cluster = None
        if self.confidence is not None:
            self.needs |= self.confidence.needs(self.uncertain)
            self.cluster = cluster_of(self.confidence.options)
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
            columns[metric.name] = request.column(metric, viewed)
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

    def question(self) -> Question:
        def answer(state: State) -> Answer:
            return Answer(None, pl.DataFrame(self.of(state)))

        return Question(self.needs, answer, self.metrics, self.cluster)


def metrics(settings: Settings, asked: Iterable[Asked], ci: CI | None) -> Question:
    return MetricColumns(ROW_COUNTS.values(), request.resolve(settings, asked), ci).question()


def one_vs_all(settings: Settings, asked: Iterable[Asked], ci: CI | None) -> Question:
    default = ["precision", "recall", "specificity", "f1"] + ["roc_auc"] * settings.has_scores
    wanted = request.resolve(settings, asked, default, kind="binary", extra=ROW_COUNTS | SUPPORT)
    columns = MetricColumns([*SUPPORT.values(), *COUNTS], wanted, ci)

    def answer(state: MulticlassState) -> Answer:
        label = state.label(state.listed.place).alias("class_label")
        table = pl.DataFrame([label, *columns.of(state, lambda state: state.listed)])
        return Answer(state.listed.segment, table)

    return Question(per_class_needs(columns.needs), answer, wanted, columns.cluster)
