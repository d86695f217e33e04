"""The sections of the report: which tables and charts suit a task."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from polars_eval.charts.drawing import Drawing
from polars_eval.charts.estimates import Estimate
from polars_eval.charts.periods import Periods
from polars_eval.charts.plots import CHARTS, require_columns
from polars_eval.charts.segments import Slicing, largest_classes
from polars_eval.charts.style import Chart
from polars_eval.charts.wording import value_text
from polars_eval.errors import EvalError
from polars_eval.kinds import KINDS
from polars_eval.metrics.metric import Metric
from polars_eval.questions.metrics import metrics, one_vs_all
from polars_eval.questions.question import Answer, Question, SegmentQuestion, frame
from polars_eval.sources.source import Source
from polars_eval.state.columns import UNSCORED
from polars_eval.state.needs import Needs

LEVEL = 0.95
MOST_TABLE_ROWS = 200
BY_CLASS = ("precision", "recall", "f1")

OPTIONAL = {"calibration": "There is no calibration chart, as the scores are not probabilities."}
"""The charts whose rules the rows may break, each with the note that then takes its place."""


@dataclass(frozen=True)
class Table:
    keys: list[str]
    counts: dict[str, str]
    """The heading of each column of counts."""
    metrics: Sequence[Metric[Any]]
    rows: list[tuple[list[str], dict[str, Any]]]
    """The text of each row's keys, and its values by column."""


@dataclass(frozen=True)
class Section:
    """One with no chart and no table is left off the page."""

    title: str
    charts: Sequence[Chart] = ()
    table: Table | None = None
    notes: Sequence[str] = ()


class Contents:
    """All that the report asks of a task, and the sections that it makes of the answers."""

    def __init__(self, source: Source, periods: Periods | None) -> None:
        settings, kind = source.settings, KINDS[source.settings.kind]
        self.defaults = metrics(settings, (), LEVEL)
        self.unscored = SegmentQuestion(
            "report", Needs(unscored=True), lambda state: Answer(None, frame(n=state.sum(UNSCORED)))
        )
        self._per_class = one_vs_all(settings, BY_CLASS, LEVEL)
        self._charted = [
            Estimate(m, self.defaults.confidence)
            for m in self.defaults.asked
            if m.name in kind.headlines
        ]
        self._periods, self._unit = periods, kind.unit
        self._drawings: dict[str, Drawing] = {}
        for name in kind.charts:
            with suppress(EvalError):  # The task lacks this chart's columns.
                require_columns(name, settings)
                self._drawings[name] = CHARTS[name](source)
        if settings.score_classes:  # A panel for every class would fill the page.
            self._drawings.pop("threshold_sweep", None)
        # The table by class and the headline charts need nothing that the defaults don't.
        self.questions: list[Question] = [self.defaults, self.unscored]
        self.optional: list[Question] = []
        for name, drawing in self._drawings.items():
            (self.optional if name in OPTIONAL else self.questions).extend(drawing.questions)

    def charts(self, title: str, slicing: Slicing) -> Section:
        """The charts that the kind of task lists."""
        charts, notes = [], []
        for name, drawing in self._drawings.items():
            if name in OPTIONAL and any(map(slicing.snapshot.broken_rule, drawing.questions)):
                notes.append(OPTIONAL[name])
            else:
                charts.append(drawing.chart(slicing))
        return Section(title, charts, notes=notes)

    def by_class(self, whole: Slicing) -> Section:
        if whole.classes is None:
            return Section("By class")
        classes, notes = largest_classes(whole.overall(self._per_class), MOST_TABLE_ROWS)
        rows = [([row["name"]], row) for row in classes.iter_rows(named=True)]
        actual = whole.settings.names["actual"]
        shown = [metric for metric in self._per_class.metrics if metric.name in BY_CLASS]
        table = Table([actual], {"support": "Support"}, shown, rows)
        return Section("By class", table=table, notes=notes)

    def by_segment(self, slicing: Slicing) -> Section:
        segments = slicing.largest(MOST_TABLE_ROWS)
        texts = [list(map(value_text, row)) for row in segments.keys.iter_rows()]
        rows = list(zip(texts, segments.ask(self.defaults).iter_rows(named=True), strict=True))
        headings = {"n": self._unit.plural, "n_missing": "left out"}
        counts = {n: headings.get(n, n.removeprefix("n_")).capitalize() for n in self._unit.counts}
        table = Table(slicing.names, counts, self.defaults.asked, rows)
        charts = [each.by_segment().chart(slicing) for each in self._charted]
        return Section(f"By {segments.title}", charts, table, segments.notes)

    def over_time(self, whole: Slicing) -> Section:
        if self._periods is None:
            return Section("Over time")
        charted = list(self._charted)
        if whole.pooled.n_missing.any():
            meaning = f"{self._unit.plural.capitalize()} that lack a label or a prediction."
            charted.append(Estimate(replace(self._unit.counts["n_missing"], meaning=meaning), None))
        charts = [each.over_time(self._periods).chart(whole) for each in charted]
        return Section("Over time", charts)
