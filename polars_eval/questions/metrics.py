"""Tables with a column for each metric: for each segment, or for each class of each segment."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from polars_eval.inference.estimate import SIDES
from polars_eval.inference.intervals import CI, Confidence
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, as_series
from polars_eval.kinds import BINARY, unit_of
from polars_eval.metrics.counts import COUNTS, ROW_COUNTS, SUPPORT, is_row_count
from polars_eval.metrics.metric import Metric
from polars_eval.questions import request
from polars_eval.questions.question import Answer, SegmentQuestion, Slice
from polars_eval.questions.request import Asked
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState, rank_side_by_side
from polars_eval.state.multiclass import MulticlassState


def confidence_of(ci: CI | None, settings: Settings) -> Confidence | None:
    return None if ci is None else Confidence.of(ci, settings)


class MetricColumns:
    """The columns that a table always has, then the metrics asked for, each with its interval."""

    def __init__(
        self,
        always: Iterable[Metric[Any]],
        asked: Sequence[Metric[Any]],
        confidence: Confidence | None,
    ) -> None:
        self.metrics, self.confidence = request.beside(list(always), asked), confidence
        self.uncertain = [] if confidence is None else [m for m in asked if not is_row_count(m)]
        self.needs = request.needs_of(self.metrics)
        if confidence is not None:
            self.needs |= confidence.needs(self.uncertain)
        if clashes := [name for name in self.names if self.names.count(name) > 1]:
            raise request.name_clash(clashes[0])

    @property
    def names(self) -> list[str]:
        ends = ("", "_low", "_high")
        return [
            m.name + end for m in self.metrics for end in ends[: 3 if m in self.uncertain else 1]
        ]

    def of(self, state: State) -> list[pl.Series]:
        """The columns for each segment."""
        drawn = self._drawn(state, Metric.estimate)
        return self.columns(
            state, state.is_binned, lambda m: self._bounds(m, state, drawn.get(m.name))
        )

    def of_classes(self, state: MulticlassState) -> list[pl.Series]:
        """The columns for each class against the rest."""
        drawn = self._drawn(state, lambda metric, resampled: metric.estimate(resampled.listed))

        @cache
        def bounds() -> dict[str, Array]:
            found = {m.name: np.full((2, len(state.listed.units)), np.nan) for m in self.uncertain}
            for place, units, task in state.binary_tasks():
                segments = state.listed.segment[units]
                for metric in self.uncertain:
                    if place in state.classes.score_places or not metric.needs_scores:
                        own = None
                        if metric.name in drawn:
                            own = np.full((2, state.size), np.nan)
                            own[:, segments] = drawn[metric.name][:, units]
                        found[metric.name][:, units] = self._bounds(metric, task, own)[:, segments]
            return found

        return self.columns(state.listed, state.is_binned, lambda metric: bounds()[metric.name])

    def _drawn(
        self, state: State, evaluate: Callable[[Metric[Any], Any], Array]
    ) -> dict[str, Array]:
        return (
            {}
            if self.confidence is None
            else self.confidence.drawn(self.uncertain, state, evaluate)
        )

    def _bounds(self, metric: Metric[Any], state: State, drawn: Array | None) -> Array:
        assert self.confidence is not None
        return self.confidence.bounds(metric, state, drawn)

    def columns(
        self, entries: Any, binned: bool, bounds: Callable[[Metric[Any]], Array]
    ) -> list[pl.Series]:
        """`entries` is what the formulas read. The error of binned scores widens intervals."""
        columns = {}
        for metric in self.metrics:
            columns[metric.name] = metric.column(entries)
            errors = {p.name: p.error(entries) for p in metric.named if p.error and binned}
            if metric in self.uncertain:
                ends = (bounds(metric) + SIDES * errors.get(metric.name, 0)).clip(*metric.range)
                for end, values in zip(("_low", "_high"), ends, strict=True):
                    columns[metric.name + end] = as_series(metric.name + end, values)
            columns |= {f"{n}_error": as_series(f"{n}_error", e) for n, e in errors.items()}
        return list(columns.values())

    def answer(self, state: State) -> Answer:
        return Answer(None, pl.DataFrame(self.of(state)))

    def answer_per_class(self, state: MulticlassState) -> Answer:
        label = state.class_labels(state.listed.place).alias("class_label")
        return Answer(state.listed.segment, pl.DataFrame([label, *self.of_classes(state)]))


class Metrics(SegmentQuestion):
    """The `counts`, such as `n`, and then these metrics, in a row for each segment."""

    def __init__(
        self,
        asked: Sequence[Metric[Any]],
        confidence: Confidence | None,
        counts: Mapping[str, Metric[Any]] = ROW_COUNTS,
    ) -> None:
        self.asked, self.confidence = asked, confidence
        self.columns = MetricColumns(counts.values(), asked, confidence)
        super().__init__("metrics", self.columns.needs, self._answer, self.columns.metrics)

    def _answer(self, state: State) -> Answer:
        answer = self.columns.answer(state)
        if state.settings.model is not None:  # The next model's sort takes over the memory.
            state.forget_sort()
        return answer

    def result_of_models(self, slices: Sequence[Slice]) -> pl.DataFrame:
        if self.confidence is None and self.needs.statistics:  # Intervals may need the sort again.
            for each in slices:
                rank_side_by_side([s for s in each.states if isinstance(s, BinaryState)])
        return super().result_of_models(slices)


def metrics(settings: Settings, asked: Iterable[Asked], ci: CI | None) -> Metrics:
    counts = unit_of(settings).counts
    return Metrics(request.resolve(settings, asked), confidence_of(ci, settings), counts)


def class_columns(settings: Settings, asked: Iterable[Asked], ci: CI | None) -> MetricColumns:
    """The columns of `one_vs_all`: binary metrics, of each class against the rest."""
    default = ["precision", "recall", "specificity", "f1"] + ["roc_auc"] * settings.has_scores
    wanted = request.resolve(settings, asked, default, kind=BINARY, extra=ROW_COUNTS | SUPPORT)
    columns = MetricColumns([*SUPPORT.values(), *COUNTS], wanted, confidence_of(ci, settings))
    columns.needs = columns.needs.per_class()
    return columns


def one_vs_all(settings: Settings, asked: Iterable[Asked], ci: CI | None) -> SegmentQuestion:
    columns = class_columns(settings, asked, ci)
    return SegmentQuestion("one_vs_all", columns.needs, columns.answer_per_class, columns.metrics)
