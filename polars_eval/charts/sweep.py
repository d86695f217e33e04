"""Metrics against the threshold, with the task's own threshold marked."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.lines import Lines
from polars_eval.charts.segments import SEGMENT, Colors, Slicing
from polars_eval.charts.style import Chart, tips
from polars_eval.charts.sweep_points import sweep_question, within_unit
from polars_eval.charts.wording import joined
from polars_eval.errors import EvalError
from polars_eval.inputs.thresholds import DEFAULT_THRESHOLD
from polars_eval.questions.question import SegmentQuestion
from polars_eval.questions.request import Asked
from polars_eval.questions.sweeps import count_metrics
from polars_eval.rows.binary import uses_default_threshold
from polars_eval.sources.source import Source

DEFAULT_METRICS = ["precision", "recall", "specificity", "f1"]
MOST_SEGMENTS_WITH_PANELS = 3

Axes = tuple[alt.X, alt.Y]
Span = tuple[float, float]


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
    lines = Lines.of(slicing, MOST_SEGMENTS_WITH_PANELS)
    segments, settings, (table,) = lines.segments, slicing.settings, lines.ask(question)
    table = table.with_columns(pl.col("marked").fill_nan(None))
    span = _span(table["threshold"])
    if lines.classes is None and uses_default_threshold(settings) and within_unit(*span):
        table = table.with_columns(marked=DEFAULT_THRESHOLD)
    title, notes = segments.heading("Threshold sweep"), [segments.size_note, *lines.notes]
    marked = table.drop_nulls("marked")
    varies = table["marked"].has_nulls() or marked[SEGMENT].n_unique() < len(segments.shown)
    if "threshold" in settings.names and varies:
        notes.append("A threshold that varies between rows is not marked.")
    if beyond := [value for value in marked["marked"] if not span[0] <= value <= span[1]]:
        notes.append(f"The threshold {beyond[0]:.4g} lies beyond the axis.")
    table = table.filter(pl.col("threshold").is_finite())
    fields = {f"m{index}": name for index, name in enumerate(names)}
    heights = _span(pl.concat([*table.select(*fields), pl.Series([0.0, 1.0])]))
    axes = (
        alt.X("threshold:Q", axis=style.axis("Threshold", tickCount=5)).scale(domain=span),
        alt.Y("value:Q", axis=style.axis("Value", tickCount=5)).scale(domain=heights),
    )
    if slicing.models:
        colors = segments.colors()
        table = table.with_columns(colors.of(table))
        panels = [
            style.panel(
                _of_models(table.filter(rows).rename({field: "value"}), colors, axes, span),
                joined([name, metric]),
                size,
            )
            for rows, name, size in lines.panels()
            for field, metric in fields.items()
        ]
        return style.grid(panels, title, notes, min(len(names), 4) if len(names) > 1 else None)
    if lines.classes is None and not segments.keyed:
        return style.titled(_of_metrics(table, fields, axes, span, style.SIDE), title, notes)
    panels = [
        style.panel(_of_metrics(table.filter(rows), fields, axes, span, style.PANEL_SIDE), *about)
        for rows, *about in lines.panels()
    ]
    in_fours = lines.classes is not None and lines.classes.height % 4 == 0 and len(panels) > 4
    return style.grid(panels, title, notes, 4 if in_fours else None)


def _span(values: pl.Series) -> Span:
    finite = values.filter(values.is_finite())
    return min(finite, default=0.0), max(finite, default=1.0)


def _of_metrics(
    table: pl.DataFrame, fields: dict[str, str], axes: Axes, span: Span, side: int
) -> alt.LayerChart:
    """One model's panel, with a colour for each metric. `fields` has their names."""
    names = list(fields.values())
    legend = style.embedded(pl.DataFrame({"key": list(fields), "name": names}))
    curve = (
        alt.Chart()
        .transform_fold([*fields])
        .transform_lookup("key", alt.LookupData(legend, "key", ["name"]))
        .encode(*axes, style.colors(names, "Metric"))
    )
    layers = [*_curves(curve, "Metric"), *_mark(table["marked"].first(), span)]
    return style.layered(*layers, width=side, table=table.select("threshold", *fields))


def _of_models(table: pl.DataFrame, colors: Colors, axes: Axes, span: Span) -> alt.LayerChart:
    """One metric's panel, with a colour for each model, and for its threshold if they differ."""
    layers = _curves(alt.Chart().encode(*axes, colors.channel), "Model")
    marks = table.select(colors.column, "marked").unique(maintain_order=True)
    if marks["marked"].n_unique() == 1:
        layers += _mark(marks["marked"][0], span)
    else:
        own = marks.filter(pl.col("marked").is_between(*span)).rows()
        layers += [style.reference(style.COLORS[model], x=at) for model, at in own]
    shown = table.select("name", "threshold", "value")
    return style.layered(*layers, width=style.PANEL_SIDE, table=shown)


def _curves(curve: alt.Chart, colored: str) -> list[alt.Chart]:
    tooltip = tips(None, name=colored, threshold="Threshold") + tips(value="Value")
    dots = curve.mark_circle(opacity=0).encode(tooltip=tooltip)
    return [curve.mark_line(strokeJoin="round"), dots]


def _mark(marked: Any, span: Span) -> list[alt.Chart]:
    """A dashed line at the threshold in use, with its value."""
    if marked is None or not span[0] <= marked <= span[1]:
        return []
    rule, on_left = style.reference(x=marked), marked > sum(span) / 2
    place: Any = {"align": "right" if on_left else "left", "dx": -4 if on_left else 4, "dy": -8}
    text = f"threshold {marked:.4g}"
    return [rule, rule.mark_text(text=text, color=style.MUTED, fontSize=10, y="height", **place)]
