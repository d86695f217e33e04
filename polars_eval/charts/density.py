"""Regression rows as two-dimensional histograms, which stay small however many rows there are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.segments import SEGMENT, Segments, Slicing
from polars_eval.charts.style import Chart, tips
from polars_eval.charts.wording import number_text, share_text
from polars_eval.inputs.quantiles import MEDIAN, role_of
from polars_eval.questions.metrics import metrics
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.sources.source import Source
from polars_eval.state import columns
from polars_eval.state.base import State
from polars_eval.state.needs import Needs, RowValue

LINE_COLOR = "#ff6f3c"
MOST_BINS = 56
TAIL = 0.005
"""The share of the values at each end that may be outliers; see `_extent`."""
VALUES = tuple(RowValue(name, attrgetter(name)) for name in ("actual", "predicted"))

Axes = Callable[[pl.DataFrame], tuple["_Bins", "_Bins", alt.Chart]]
"""From the rows to the bins of x and of y, and the line on which predictions are exact."""


def predicted_vs_actual(source: Source) -> Drawing:
    names = source.settings.names

    def axes(points: pl.DataFrame) -> tuple[_Bins, _Bins, alt.Chart]:
        ends = [*_extent(points, "actual"), *_extent(points, "predicted")]
        x = _Bins.over("predicted", _predicted(source), *ends)
        y = _Bins.over("actual", f"Actual ({names['actual']})", *ends)
        low, high = x.domain
        return x, y, style.reference(LINE_COLOR, x=low, y=low, x2=high, y2=high)

    return _drawing(source, "Predicted and actual", {"rmse": "RMSE", "r2": "R²"}, axes)


def residuals(source: Source) -> Drawing:
    title = _predicted(source)

    def axes(points: pl.DataFrame) -> tuple[_Bins, _Bins, alt.Chart]:
        x = _Bins.over("predicted", title, *_extent(points, "predicted"))
        y = _Bins.over("error", "Predicted − actual", 0, *_extent(points, "error"))
        return x, y, style.reference(LINE_COLOR, y=0)

    return _drawing(source, "Residuals", {"bias": "bias", "mae": "MAE"}, axes)


def _predicted(source: Source) -> str:
    settings = source.settings
    name = settings.names["predicted" if "predicted" in settings.names else role_of(MEDIAN)]
    return f"Predicted ({name})" if settings.model is None else "Predicted"


def _drawing(source: Source, what: str, labels: dict[str, str], axes: Axes) -> Drawing:
    """`labels` names the metrics that are shown above each panel."""
    rows = SegmentQuestion("chart", Needs(kept=VALUES), _rows)
    errors = metrics(source.settings, labels, None)

    def draw(slicing: Slicing) -> Chart:
        segments = slicing.panels()
        panels, notes = _panels(segments, segments.ask(rows), axes)
        details = [
            ", ".join(f"{label} {number_text(row[name])}" for name, label in labels.items())
            for row in segments.ask(errors).sort(SEGMENT).iter_rows(named=True)
        ]
        return segments.side_by_side(panels, what, notes, details)

    return Drawing([rows, errors], draw)


def _rows(state: State) -> Answer:
    """The complete rows, in the order in which they were read."""
    table = pl.DataFrame({value.name: state.kept[value.name] for value in VALUES})
    table = table.with_columns(error=pl.col("predicted") - pl.col("actual"))
    if columns.ROW_WEIGHT in state.kept:
        table = table.with_columns(weight=state.kept[columns.ROW_WEIGHT])
    return Answer(state.kept.get(columns.SEGMENT, np.zeros(table.height, np.uint32)), table)


def _extent(points: pl.DataFrame, column: str) -> tuple[float, float]:
    """An axis covers the middle 99% of the values, and up to half that range more on each side."""
    if points.is_empty():
        return 0.0, 1.0
    values = points[column].to_numpy()
    weights = points["weight"].to_numpy() if "weight" in points.columns else None
    low, high = np.quantile(values, [TAIL, 1 - TAIL], weights=weights, method="inverted_cdf")
    reach = (high - low) / 2 or math.inf
    return float(max(low - reach, values.min())), float(min(high + reach, values.max()))


@dataclass(frozen=True)
class _Bins:
    """Bins centred on the multiples of a round step, so that whole values and zero sit mid-bin."""

    column: str
    title: str
    step: float
    first: int
    last: int

    @classmethod
    def over(cls, column: str, title: str, *values: float) -> _Bins:
        low, high = min(values), max(values)
        if high - low <= 1e-12 * abs(high):
            margin = abs(high) / 10 or 1
            low, high = low - margin, high + margin
        finest = (high - low) / MOST_BINS
        decade = 10.0 ** math.floor(math.log10(finest))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= finest)
        return cls(column, title, step, math.floor(low / step), math.ceil(high / step))

    @property
    def domain(self) -> tuple[float, float]:
        return (self.first - 0.5) * self.step, (self.last + 0.5) * self.step

    @property
    def index(self) -> pl.Expr:
        """Each row's bin, or null beyond the axis."""
        index = (pl.col(self.column) / self.step + 0.5).floor()
        on_axis = index.is_between(self.first, self.last)
        return pl.when(on_axis).then(index).cast(pl.Int64, strict=False)

    def edges(self, field: str) -> dict[str, Any]:
        low, high = ((alt.datum[field] + half) * self.step for half in (-0.5, 0.5))
        return {f"{field}_low": low, f"{field}_high": high}

    @property
    def position(self) -> dict[str, Any]:
        scale = alt.Scale(domain=self.domain, nice=False, zero=False)
        return {"axis": style.axis(self.title, tickCount=5, grid=False), "scale": scale}


def _panels(segments: Segments, points: pl.DataFrame, axes: Axes) -> tuple[list[Any], list[str]]:
    """A heat map for each segment, on the same axes and colour scale, and the chart's notes."""
    weight = pl.len()
    if "weight" in points.columns:
        points, weight = points.filter(pl.col("weight") > 0), pl.sum("weight")
    x, y, line = axes(points)
    every = points.lazy().group_by(SEGMENT, x=x.index, y=y.index).agg(weight=weight).collect()
    cells = every.drop_nulls().sort(SEGMENT, "x", "y")
    unit = "Weight" if segments.slicing.settings.weighted else "Rows"
    notes = ["On the dashed line, predictions are exact.", *segments.notes]
    if beyond := every.filter(pl.any_horizontal(pl.col("x", "y").is_null()))["weight"].sum():
        share = share_text(float(beyond) / float(every["weight"].sum()))
        notes.append(f"Outliers beyond the axes: {share} of the {unit.lower()}.")

    lightest = min(cells["weight"], default=1)
    scale = alt.Scale(
        type="log",
        domain=[lightest, max([2 * lightest, *cells["weight"]])],
        scheme=alt.SchemeParams("viridis", extent=[0.85, 0]),
    )
    titles = {"x_low": "Predicted from", "x_high": "Predicted to"}
    titles |= {"y_low": f"{y.column.title()} from", "y_high": f"{y.column.title()} to"}
    heat = (
        alt.Chart()
        .transform_calculate(**x.edges("x"), **y.edges("y"))
        .mark_rect()
        .encode(
            alt.X("x_low:Q", **x.position),
            alt.X2("x_high:Q"),
            alt.Y("y_low:Q", **y.position),
            alt.Y2("y_high:Q"),
            alt.Fill("weight:Q", scale=scale, legend=alt.Legend(title=unit, format=",~r")),
            tooltip=tips(",.8~r", **titles, weight=unit),
        )
    )
    side = style.PANEL_SIDE if segments.keyed else style.SIDE
    tables = (segment.rows_of(cells) for segment in segments)
    return [style.layered(heat, line, width=side, table=table) for table in tables], notes
