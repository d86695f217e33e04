"""Metrics against the threshold, with the task's own threshold marked."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.lines import CLASS, Lines
from polars_eval.charts.segments import SEGMENT, Segment, Slicing
from polars_eval.charts.style import Chart, tips
from polars_eval.charts.sweep_points import sweep_question, within_unit
from polars_eval.charts.wording import joined, rows_text
from polars_eval.errors import EvalError
from polars_eval.inputs.thresholds import DEFAULT_THRESHOLD
from polars_eval.questions.question import SegmentQuestion
from polars_eval.questions.request import Asked
from polars_eval.questions.sweeps import count_metrics
from polars_eval.sources.source import Source

DEFAULT_METRICS = ["precision", "recall", "specificity", "f1"]
MOST_SEGMENTS_OF_CLASSES = 3


def threshold_sweep(source: Source, asked: Asked = ()) -> Drawing:
    metrics = count_metrics(source.settings, "plot.threshold_sweep", [asked], DEFAULT_METRICS)
    names = [metric.name for metric in metrics]
    if len(names) > len(style.COLORS):
        raise EvalError(
            f"plot.threshold_sweep has colours for {len(style.COLORS)} metrics. Ask for fewer."
        )
    question = sweep_question(source, metrics)
    return Drawing([question], lambda slicing: _draw(slicing, question, names))


def _draw(slicing: Slicing, question: SegmentQuestion, names: list[str]) -> Chart:
    lines = Lines.of(slicing, MOST_SEGMENTS_OF_CLASSES)
    segments, settings, (table,) = lines.segments, slicing.settings, lines.ask(question)
    marked = dict(table.select(SEGMENT, "marked").drop_nans().iter_rows())
    table = table.drop("marked").filter(pl.col("threshold").is_finite())
    values = table.drop(SEGMENT, CLASS, "threshold").get_columns()
    span = _span(table["threshold"])
    is_given = settings.threshold is not None or "threshold" in settings.names
    if lines.classes is None and not is_given and within_unit(*span):
        marked = {segment.number: DEFAULT_THRESHOLD for segment in segments}
    heights = _span(pl.concat([*values, pl.Series([0.0, 1.0])]))

    def draw(segment: Segment, number: int, side: int) -> alt.LayerChart:
        own = segment.rows_of(table).filter(pl.col(CLASS) == number).drop(CLASS)
        return _panel(own, names, marked.get(segment.number), span, heights, side)

    title, notes = segments.heading("Threshold sweep"), [segments.size_note, *lines.notes]
    if "threshold" in settings.names and len(marked) < len(segments.shown):
        notes.append("A threshold that varies between rows is not marked.")
    if beyond := [value for value in marked.values() if not span[0] <= value <= span[1]]:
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


def _span(values: pl.Series) -> tuple[float, float]:
    finite = values.filter(values.is_finite())
    return min(finite, default=0.0), max(finite, default=1.0)


def _panel(
    table: pl.DataFrame,
    names: list[str],
    marked: float | None,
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
    tooltip = tips(None, name="Metric", threshold="Threshold") + tips(value="Value")
    dots = curve.mark_circle(opacity=0).encode(tooltip=tooltip)
    layers = [curve.mark_line(strokeJoin="round"), dots]
    if marked is not None and span[0] <= marked <= span[1]:
        rule, on_left = style.reference(x=marked), marked > sum(span) / 2
        place: Any = {"align": "right" if on_left else "left", "dx": -4 if on_left else 4, "dy": -8}
        text = f"threshold {marked:.4g}"
        label = rule.mark_text(text=text, color=style.MUTED, fontSize=10, y="height", **place)
        layers += [rule, label]
    return style.layered(*layers, width=side, table=table)
