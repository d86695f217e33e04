"""One metric with its intervals: a point for each segment, or a line over time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.periods import Periods, is_time
from polars_eval.charts.segments import PERIOD, SEGMENT, Segments, Slicing
from polars_eval.charts.style import Chart, tips
from polars_eval.charts.wording import UNDEFINED, interval_note, meaning_text, number_text
from polars_eval.errors import EvalError
from polars_eval.inference.intervals import CI, Confidence
from polars_eval.inputs.dtypes import is_text
from polars_eval.inputs.segments import By
from polars_eval.metrics.metric import Metric
from polars_eval.questions import request
from polars_eval.questions.metrics import Metrics, confidence_of
from polars_eval.sources.source import Source

MOST_POINTS = 30
MOST_PERIODS = 400
ROW_HEIGHT = 22
MODEL_HEIGHT = 10
TREND_HEIGHT = 220


def _tips(segments: Segments) -> list[alt.Tooltip]:
    units = segments.unit.plural.capitalize()
    values = tips(",.4~r", value="Value", low="Interval from", high="Interval to")
    return values + tips(",", n=units, n_missing=f"{units} left out")


def value_and_ends(table: pl.DataFrame, name: str, value: str = "value") -> dict[str, pl.Expr]:
    """A metric as the fields `value`, `low` and `high`, null where absent or not finite."""

    def column(suffix: str) -> pl.Expr:
        values = pl.lit(table.get_column(name + suffix, default=None)).cast(pl.Float64)
        return pl.when(values.is_finite()).then(values)

    return {value: column(""), "low": column("_low"), "high": column("_high")}


def metric(source: Source, asked: str | pl.Expr, by: By, ci: CI | None) -> Chart:
    resolved = request.resolve(source.settings, [asked])
    if len(resolved) != 1:
        raise EvalError(
            "plot.metric draws one metric. Call it for each, and join the charts with |."
        )
    chart, keys = MetricChart(resolved[0], confidence_of(ci, source.settings)), source.keys(by)
    time = next((name for name, key in keys.items() if is_time(source, key)), None)
    if time is None:
        return chart.by_segment().read(source, keys)
    periods = Periods.of(source, time, keys.pop(time), MOST_PERIODS)
    return chart.over_time(periods).read(source, keys | {PERIOD: periods.key})


@dataclass(frozen=True)
class MetricChart:
    """A metric with its `ci=` argument, and the two ways to draw it."""

    metric: Metric[Any]
    confidence: Confidence | None

    def by_segment(self) -> Drawing:
        values, plain = Metrics([self.metric], self.confidence), Metrics([self.metric], None)

        def draw(slicing: Slicing) -> Chart:
            slicing = slicing.behind(self.metric)
            if slicing.models:
                segments = slicing.largest(min(2 * MOST_POINTS // len(slicing.models), MOST_POINTS))
                return self._points_of_models(segments, segments.ask(values))
            segments, overall = slicing.largest(MOST_POINTS), None
            # The total of all the data, such as its `tp`, would dwarf those of the segments.
            if segments.keyed and not self.metric.is_total:
                overall = slicing.overall(plain)[self.metric.name].item()
            return self._points(segments, segments.ask(values), overall)

        return Drawing([values, plain], draw)

    def over_time(self, periods: Periods) -> Drawing:
        values = Metrics([self.metric], self.confidence)

        def draw(slicing: Slicing) -> Chart:
            segments = slicing.behind(self.metric).lines()
            return self._trend(segments, periods, segments.ask_by_period(values))

        return Drawing([values], draw)

    def _points(self, segments: Segments, table: pl.DataFrame, overall: float | None) -> Chart:
        names = pl.Series([segment.name for segment in segments], dtype=pl.String)
        table = self._values(table).with_columns(name=names)
        if all(is_text(dtype) and dtype != pl.Enum for dtype in segments.keys.dtypes):
            table = table.sort("value", descending=True, nulls_last=True, maintain_order=True)
        axis = style.names_axis(segments.title, grid=True)
        base = alt.Chart().encode(alt.Y("name:N", axis=axis).scale(domain=table["name"].to_list()))
        marks = base.encode(
            alt.ColorValue(style.COLORS[0]), tooltip=tips(None, name="Segment") + _tips(segments)
        )
        layers = [
            *self._dots_and_bars(base, marks, table),
            base.mark_text(x="width", dx=8, align="left", color=style.MUTED, fontSize=10).encode(
                text="rows:N"
            ),
        ]
        notes = [*self._notes(table, "Bars"), *segments.notes]
        if overall is not None and math.isfinite(overall):
            layers.insert(0, style.reference(x=float(f"{overall:.9g}")))  # Rounded as the data is.
            notes.append(f"Dashed is all the data: {number_text(overall)}.")
        sizes = map(segments.unit.counted, table["n"])
        table = table.with_columns(rows=pl.Series(sizes, dtype=pl.String))
        height = ROW_HEIGHT * max(table.height, 2)
        chart = style.layered(*layers, width=style.SIDE, height=height, table=table)
        return style.titled(chart, segments.heading(self.metric.name), notes)

    def _points_of_models(self, segments: Segments, answer: pl.DataFrame) -> Chart:
        """A row for each segment with a point for each model or, with no keys, for each model."""
        colors, names = segments.colors(), [each.name for each in segments]
        segment = pl.Series("segment", names, pl.String).gather(answer[SEGMENT])
        table = self._values(answer).with_columns(colors.of(answer), segment)
        axis = style.names_axis(segments.title)
        if segments.keyed:
            rows = alt.Y("segment:N", axis=axis).scale(domain=names, paddingInner=0.35)
            base = alt.Chart().encode(rows, alt.YOffset("name:N").scale(domain=colors.names))
            height = max(len(names), 1) * (MODEL_HEIGHT * len(colors.names) + 12)
        else:
            base = alt.Chart().encode(alt.Y("name:N", axis=axis).scale(domain=colors.names))
            height = ROW_HEIGHT * max(len(colors.names), 2)
        tooltip = colors.tip + tips(None, segment="Segment") + _tips(segments)
        marks = base.encode(colors._replace(has_legend=segments.keyed).channel, tooltip=tooltip)
        layers = self._dots_and_bars(base, marks, table)
        notes = [segments.size_note, *self._notes(table, "Bars"), *segments.notes]
        chart = style.layered(*layers, width=style.SIDE, height=height, table=table)
        return style.titled(chart, segments.heading(self.metric.name), notes)

    def _dots_and_bars(
        self, base: alt.Chart, marks: alt.Chart, table: pl.DataFrame
    ) -> list[alt.Chart]:
        """`base` places the rows, and `marks` adds their colours and tooltips to that."""
        x, layers = self._position, self._ideal("x")
        if table["low"].count():
            bars = marks.mark_rule(strokeWidth=2, opacity=0.6)
            layers.append(bars.encode(alt.X("low:Q", **x), x2="high:Q"))
        absent = base.transform_filter("!isValid(datum.value)").mark_text(
            text=UNDEFINED, x=6, align="left", color=style.MUTED, fontStyle="italic", fontSize=10
        )
        dots = marks.mark_circle(size=60, opacity=1).encode(alt.X("value:Q", **x))
        return [*layers, dots, absent]

    def _trend(self, segments: Segments, periods: Periods, table: pl.DataFrame) -> Chart:
        undated = table.filter(pl.col(PERIOD).is_null()).unique(SEGMENT)
        table, colors = table.drop_nulls(PERIOD), segments.colors()
        values = self._values(table).with_columns(
            table[SEGMENT], colors.of(table), **periods.columns(table[PERIOD])
        )
        base = alt.Chart().encode(periods.channel(table[PERIOD]), colors.channel)
        y = self._position
        line = base.encode(alt.Y("value:Q", **y))
        tooltip = colors.tip + tips(None, period="Period") + _tips(segments)
        dot = 24 if table[PERIOD].n_unique() <= 60 else 6
        layers = [*self._ideal("y"), *style.line_with_dots(line, tooltip, dot)]
        if values["low"].count():
            layers.insert(0, style.band(base, y, len(colors.names)))
        notes = [*self._notes(values, "Bands"), *periods.notes, *segments.notes]
        if left_out := int(undated["n"].sum()):
            notes.append(f"Not shown, for lack of a time: {segments.unit.counted(left_out)}.")
        what = f"{self.metric.name} over time"
        return segments.of_lines(layers, values, what, notes, TREND_HEIGHT)

    @property
    def _position(self) -> dict[str, Any]:
        scale = alt.Scale(zero=False, nice=False, padding=10)
        return {"axis": style.axis(self.metric.name, tickCount=6), "scale": scale}

    def _ideal(self, axis: str) -> list[alt.Chart]:
        """A solid line across the `axis` "x" or "y", at the value that the metric should have."""
        if self.metric.ideal is None:
            return []
        line = style.reference(style.MUTED, **{axis: self.metric.ideal})
        return [line.mark_rule(color=style.MUTED)]

    def _values(self, table: pl.DataFrame) -> pl.DataFrame:
        ends = value_and_ends(table, self.metric.name)
        return table.select("n", "n_missing").with_columns(**ends)

    def _notes(self, values: pl.DataFrame, marks: str) -> list[str]:
        notes = [meaning_text(self.metric)] if self.metric.meaning else []
        if self.confidence is not None and values["low"].count():
            notes.append(interval_note(marks, self.confidence.level))
        if self.metric.ideal is not None:
            notes.append(f"The solid grey line is the ideal, {self.metric.ideal:g}.")
        return notes
