"""Metrics against the threshold, with the task's own threshold marked."""

from __future__ import annotations

from collections.abc import Sequence

import altair as alt
import numpy as np
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.lines import CLASS, Lines
from polars_eval.charts.segments import SEGMENT, Segment, Segments
from polars_eval.charts.style import Chart, tip
from polars_eval.charts.subject import Subject
from polars_eval.charts.wording import joined, rows_text
from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import as_list
from polars_eval.inputs.rows import OVERSHOOT
from polars_eval.inputs.segments import By
from polars_eval.inputs.thresholds import DEFAULT_THRESHOLD
from polars_eval.metrics.request import Asked
from polars_eval.tables.sweeps import count_metrics

DEFAULT_METRICS = ["precision", "recall", "specificity", "f1"]
MOST_SEGMENTS_OF_CLASSES = 3
MOST_STEPS = 100
STEPS_IN_A_CHART = 1200


def threshold_sweep(subject: Subject, by: By, asked: Asked) -> Chart:
    lines = Lines.of(subject, "threshold_sweep", by, MOST_SEGMENTS_OF_CLASSES)
    asked = as_list(asked) or DEFAULT_METRICS
    metrics = count_metrics(subject.settings, "plot.threshold_sweep", asked, ())
    names = [metric.name for metric in metrics]
    if len(names) > len(style.COLORS):
        raise EvalError(
            f"plot.threshold_sweep has colours for {len(style.COLORS)} metrics. Ask for fewer."
        )
    segments, current = lines.segments, _given_thresholds(lines.segments)
    steps = min(MOST_STEPS, STEPS_IN_A_CHART // max(lines.count, 1))

    def tabulate(own: Segments) -> pl.DataFrame:
        grid = _thresholds(own.subject, steps, list(current.values())) if subject.has_rows else None
        return own.ask("threshold_sweep", asked, thresholds=grid)

    table = lines.table(tabulate).filter(pl.col("threshold").is_finite())
    values = [table[name].cast(pl.Float64).alias(f"m{i}") for i, name in enumerate(names)]
    table = table.select(SEGMENT, CLASS, "threshold").with_columns(values)
    span = _span(table["threshold"])
    if lines.classes is None and _takes_default(subject) and _within_unit(*span):
        current = {segment.number: DEFAULT_THRESHOLD for segment in segments}
    heights = _span(pl.concat([*values, pl.Series([0.0, 1.0])]))

    def draw(segment: Segment, number: int, side: int) -> alt.LayerChart:
        own = segment.of(table).filter(pl.col(CLASS) == number).drop(CLASS)
        return _panel(own, names, current.get(segment.number), span, heights, side)

    title, notes = segments.heading("Threshold sweep"), [f"{segments.size}.", *lines.notes]
    if "threshold" in subject.settings.names and len(current) < len(segments.shown):
        notes.append("A threshold that varies between rows is not marked.")
    if beyond := [value for value in current.values() if not span[0] <= value <= span[1]]:
        notes.append(f"The threshold {beyond[0]:.4g} lies beyond the axis.")
    if lines.classes is None and not segments.keyed:
        return style.titled(draw(segments.shown[0], 0, style.SIDE), title, notes)
    classes = [""] if lines.classes is None else lines.classes["name"].to_list()
    panels = [
        style.panel(
            draw(segment, number, style.PANEL_SIDE),
            joined([segment.name if segments.keyed else "", name]),
            rows_text(segment.n) if segments.keyed else "",
        )
        for segment in segments
        for number, name in enumerate(classes)
    ]
    return style.grid(panels, title, notes, 4 if len(classes) % 4 == 0 else style.PANEL_COLUMNS)


def _takes_default(subject: Subject) -> bool:
    return subject.settings.threshold is None and "threshold" not in subject.settings.names


def _within_unit(low: float, high: float) -> bool:
    return low >= -OVERSHOOT and high <= 1 + OVERSHOOT


def _span(values: pl.Series) -> tuple[float, float]:
    finite = values.filter(values.is_finite())
    return min(finite, default=0.0), max(finite, default=1.0)


def _given_thresholds(segments: Segments) -> dict[int, float]:
    """The threshold that the user gave, by segment, where all its rows have the same one."""
    subject = segments.subject
    if (fixed := subject.settings.threshold) is not None:
        return {segment.number: fixed for segment in segments}
    if not subject.has_rows or (column := subject.threshold_column()) is None:
        return {}
    distinct = subject.frame.select(*segments.by, threshold=column.cast(pl.Float64)).unique()
    found = segments.numbered(distinct.drop_nulls().drop_nans("threshold").collect())
    return dict(found.filter(pl.col(SEGMENT).is_unique()).select(SEGMENT, "threshold").iter_rows())


def _thresholds(subject: Subject, steps: int, marked: Sequence[float]) -> list[float]:
    """Even steps over the range of the scores, and their quantiles, for where they crowd."""
    frame, rows = subject.rows()
    score, levels = rows.number("score").cast(pl.Float64), np.linspace(0, 1, steps + 1)
    scores = frame.filter(rows.live & score.is_finite()).select(score).collect().to_series()
    quantiles = [] if scores.is_empty() else np.quantile(scores, levels, method="nearest").tolist()
    low, high = min(quantiles, default=0.0), max(quantiles, default=1.0)
    if _within_unit(low, high):
        low, high = 0.0, high if 0 < high < style.RARE else 1.0
    even = pl.Series(low + (high - low) * levels).round_sig_figs(12)
    return [*even, *quantiles, *marked]


def _panel(
    table: pl.DataFrame,
    names: list[str],
    current: float | None,
    span: tuple[float, float],
    heights: tuple[float, float],
    side: int,
) -> alt.LayerChart:
    fields = table.drop("threshold").columns
    legend = style.embedded(pl.DataFrame({"key": fields, "name": names}))
    curve = (
        alt.Chart()
        .transform_fold([*fields])
        .transform_lookup("key", alt.LookupData(legend, "key", ["name"]))
        .encode(
            alt.X("threshold:Q", axis=style.axis("Threshold", tickCount=5)).scale(domain=span),
            alt.Y("value:Q", axis=style.axis("Value", tickCount=5)).scale(domain=heights),
            style.colors(names, "Metric"),
        )
    )
    tips = [
        style.text_tip("name", "Metric"),
        tip("threshold", "Threshold", ""),
        tip("value", "Value"),
    ]
    layers = [
        curve.mark_line(strokeJoin="round"),
        curve.mark_circle(opacity=0).encode(tooltip=tips),
    ]
    if current is not None and span[0] <= current <= span[1]:
        layers += _marker(current, on_left=current > sum(span) / 2)
    return style.layered(*layers, width=side).properties(data=style.embedded(table))


def _marker(threshold: float, *, on_left: bool) -> list[alt.Chart]:
    rule = style.reference(x=threshold)
    label = rule.mark_text(
        text=f"threshold {threshold:.4g}",
        color=style.MUTED,
        fontSize=10,
        align="right" if on_left else "left",
        dx=-4 if on_left else 4,
        y="height",
        dy=-8,
    )
    return [rule, label]
