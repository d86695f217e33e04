"""The sections of the report: which tables and charts suit a task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.charts import estimates
from polars_eval.charts.estimates import Estimate
from polars_eval.charts.periods import Periods
from polars_eval.charts.plots import Plots
from polars_eval.charts.segments import Segments, largest_classes
from polars_eval.charts.style import Chart
from polars_eval.charts.subject import Subject
from polars_eval.charts.wording import joined, value_text
from polars_eval.errors import EvalError
from polars_eval.inputs.segments import By
from polars_eval.metrics import request
from polars_eval.metrics.metric import Metric

LEVEL = 0.95
MOST_TABLE_ROWS = 200
MOST_PERIODS = 100

LEFT_OUT = replace(
    request.ROW_COUNTS["n_missing"], meaning="Rows that lack a label or a prediction."
)
CHARTED = {
    "binary": {"prevalence", "precision", "recall", "roc_auc"},
    "multiclass": {"accuracy", "f1_macro"},
    "regression": {"mae", "bias"},
}
"""Those of a task's default metrics that get a chart by segment and over time."""


@dataclass(frozen=True)
class Table:
    keys: list[str]
    counts: dict[str, str]
    """The heading of each column of counts."""
    metrics: list[Metric]
    rows: list[tuple[list[str], dict[str, Any]]]
    """The text of each row's keys, and its values by column."""


@dataclass(frozen=True)
class Section:
    title: str
    charts: Sequence[Chart] = ()
    table: Table | None = None
    notes: Sequence[str] = ()


def pictures(title: str, subject: Subject, by: By = None) -> Section:
    """Every chart that suits the task, but for those of single metrics."""
    plot, settings = Plots(subject.source), subject.settings
    if settings.kind == "regression":
        return Section(title, [plot.predicted_vs_actual(by), plot.residuals(by)])
    charts, notes = [plot.confusion_matrix(by)], []
    if settings.has_scores:
        charts += [plot.roc(by), plot.pr(by), plot.lift(by)]
        try:
            charts.append(plot.calibration(by))
        except EvalError:  # the other charts passed every other rule
            notes.append("There is no calibration chart, as the scores are not probabilities.")
        if settings.kind == "binary":
            charts.append(plot.threshold_sweep(by))
    return Section(title, charts, notes=notes)


def by_class(subject: Subject) -> Section:
    metrics = request.resolve(subject.settings, ["precision", "recall", "f1"], kind="binary")
    every = subject.ask("one_vs_all", [metric.name for metric in metrics], ci=LEVEL)
    classes, notes = largest_classes(every, MOST_TABLE_ROWS)
    rows = [([row["name"]], row) for row in classes.iter_rows(named=True)]
    table = Table([subject.settings.names["actual"]], {"support": "Support"}, metrics, rows)
    return Section("By class", table=table, notes=notes)


def by_segment(
    subject: Subject, keys: dict[str, pl.Expr], metrics: list[Metric], overall: dict[str, Any]
) -> Section:
    segments = Segments.largest(subject, keys, MOST_TABLE_ROWS)
    values = segments.ask("metrics", ci=LEVEL)
    texts = [list(map(value_text, row)) for row in segments.keys.iter_rows()]
    rows = list(zip(texts, values.iter_rows(named=True), strict=True))
    table = Table(list(keys), {"n": "Rows", "n_missing": "Left out"}, metrics, rows)
    drawn = segments
    if len(rows) > estimates.MOST_POINTS:
        drawn = Segments.largest(subject, keys, estimates.MOST_POINTS)
        values = drawn.ask("metrics", ci=LEVEL)
    charts = [each.points(drawn, values, overall[each.metric.name]) for each in _charted(subject)]
    return Section(f"By {joined(keys)}", charts, table, segments.notes)


def over_time(subject: Subject, name: str, key: pl.Expr) -> Section:
    periods = Periods.of(subject, name, key, MOST_PERIODS)
    whole = Segments.largest(subject, {}, 1, periods.key)
    charted = _charted(subject)
    values = whole.ask("metrics", [each.metric.name for each in charted], ci=LEVEL)
    if values["n_missing"].sum():
        charted.append(Estimate(LEFT_OUT, None))
    return Section("Over time", [each.trend(whole, periods, values) for each in charted])


def _charted(subject: Subject) -> list[Estimate]:
    settings = subject.settings
    defaults = request.resolve(settings, ())
    return [Estimate(metric, LEVEL) for metric in defaults if metric.name in CHARTED[settings.kind]]
