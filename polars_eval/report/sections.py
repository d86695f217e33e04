"""The sections below the findings: which tables and charts each one has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from altair.utils.schemapi import debug_mode

from polars_eval.charts import leaderboard
from polars_eval.charts.changes import ChangeChart
from polars_eval.charts.estimates import MetricChart
from polars_eval.charts.segments import Slicing
from polars_eval.charts.style import Chart
from polars_eval.charts.wording import joined
from polars_eval.inputs.models import MODEL
from polars_eval.metrics.metric import Metric
from polars_eval.questions.question import stacked
from polars_eval.report import tables
from polars_eval.report.checks.labels import LEFT_OUT
from polars_eval.report.checks.reference import ReferenceCheck
from polars_eval.report.differences import Difference
from polars_eval.report.findings import Findings
from polars_eval.report.sentences import Link, in_words
from polars_eval.report.study import LEVEL, Study, is_of_the_data
from polars_eval.report.tables import Table
from polars_eval.sources.source import Names


@dataclass(frozen=True)
class Section:
    """One with no chart and no table is left off the page."""

    link: Link
    title: str
    table: Table | None = None
    charts: dict[Link, Chart] = field(default_factory=dict)
    notes: Sequence[str] = ()
    folded: Section | None = None
    """Detail that is hidden until the reader opens it."""


class Sections:
    """A metric has charts if it is a headline, and also wherever a finding links to it."""

    def __init__(self, study: Study, findings: Findings) -> None:
        self.study, self.checks = study, findings.checks
        found = [*findings.problems, *findings.notes]
        self.links = {each.link for each in found}
        self.has_labels = study.states()[0].n.any()
        """Before any label arrives, most charts would be empty."""
        labels = {each.label for each in found if each.label is not None}
        self.whole = Slicing(study.snapshot, notable_classes=labels)

    def __iter__(self) -> Iterator[Section]:
        with debug_mode(False):  # Altair would validate each part of a chart as it is built.
            sections = [self._models(), self._reference()]
            sections += [*map(self._by_segment, self.study.slicings[1:]), self._over_time()]
            sections += [
                Section(Link("classes"), "By class", tables.of_classes(self.study, self.whole)),
                Section(Link("confusions"), "Confusions", tables.of_confusions(self.study)),
                self._charts(Link("all", (), "charts"), "All the data", self.whole),
            ]
        return (each for each in sections if each and (each.table or each.charts))

    def _charted(
        self, section: str, names: Names, metrics: Sequence[Metric[Any]], headlines: bool = True
    ) -> Iterator[tuple[Link, Metric[Any]]]:
        usual = self.study.headlines if headlines else []
        always = {metric.name for metric in usual if self.has_labels or metric.label_free}
        for metric in metrics:
            if (link := Link(section, names, metric.name)) in self.links or metric.name in always:
                yield link, metric

    def _differences(self, *checks: str) -> list[Difference]:
        return [e for name in checks if name in self.checks for e in self.checks[name].differences]

    def _slicing(
        self, names: Names, differences: Sequence[Difference], metric: Metric[Any] | None = None
    ) -> Slicing:
        """The segments that a finding may name are sure of a place in the chart of its metric."""
        own = [e for e in differences if e.scope.names == names and metric in (None, e.metric)]
        own.sort(key=lambda each: (each.verdict != "worse", each.is_slight, -each.size))
        notable = list(dict.fromkeys(each.scope.number for each in own))
        is_shared = metric is not None and (metric is LEFT_OUT or is_of_the_data(metric))
        return Slicing(self.study.snapshot, names, notable, one_model=is_shared)

    def _metric_chart(self, metric: Metric[Any]) -> MetricChart:
        return MetricChart(metric, None if metric is LEFT_OUT else self.study.confidence)

    def _charts(self, link: Link, title: str, slicing: Slicing) -> Section:
        """The charts that the kind of task lists."""
        drawings = self.study.drawings if self.has_labels else {}
        drawn = [name for name in drawings if self.study.can_draw(name)]
        charts = {link._replace(subject=name): drawings[name].chart(slicing) for name in drawn}
        notes = []
        if absent := [name.replace("_", " ") for name in drawings if name not in drawn]:
            which = in_words(absent, last="or")
            notes.append(f"The scores are not probabilities, so there is no {which} chart.")
        return Section(link, title, None, charts, notes)

    def _models(self) -> Section | None:
        if (question := self.study.leaderboard) is None:
            return None
        chart = leaderboard.draw(question, self.whole)
        return Section(Link("models"), "Models", None, {Link("models", (), "leaderboard"): chart})

    def _reference(self) -> Section | None:
        study, check = self.study, self.checks.get("reference")
        if study.changes is None or not isinstance(check, ReferenceCheck):
            return None
        charts = {}
        for names in study.slicings:
            parts = [part for part in check.parts if tuple(part.names) == names]
            wanted = [*[MODEL] * (len(study.models) > 1), *names]
            keys = stacked(
                [pl.DataFrame({n: part.keys.to_dict()[n] for n in wanted}) for part in parts]
            )
            table = stacked([part.table for part in parts])
            for link, metric in self._charted(
                "reference", names, study.changes.metrics, bool(names)
            ):
                own = table["metric"] == metric.name
                chart = ChangeChart(metric, LEVEL, None)
                charts[link] = chart.draw(keys.filter(own) if wanted else keys, table.filter(own))
        changes = tables.of_changes(study, check.parts, check.differences)
        return Section(Link("reference"), "Against the reference", changes, charts)

    def _by_segment(self, names: Names) -> Section:
        differences = self._differences("segments", "labels")
        slicing, charts = self._slicing(names, differences), {}
        for link, metric in self._charted("segments", names, [*self.study.metrics, LEFT_OUT]):
            own = self._slicing(names, differences, metric)
            charts[link] = self._metric_chart(metric).by_segment().chart(own)
        detail = self._charts(Link("detail", names), "The segments side by side", slicing)
        table = tables.of_segments(self.study, slicing, differences)
        title = f"By {joined(names)}"
        return Section(
            Link("segments", names), title, table, charts, folded=detail if detail.charts else None
        )

    def _over_time(self) -> Section | None:
        study, charts = self.study, {}
        if study.periods is None:
            return None
        if study.states()[0].n_missing.any():
            self.links.add(Link("time", (), LEFT_OUT.name))
        for names in study.slicings:
            for link, metric in self._charted("time", names, [*study.metrics, LEFT_OUT], not names):
                slicing = self._slicing(names, self._differences("time"), metric)
                charts[link] = self._metric_chart(metric).over_time(study.periods).chart(slicing)
        return Section(Link("time"), "Over time", None, charts)
