"""Regression rows as two-dimensional histograms, which stay small however many rows there are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.segments import SEGMENT, Segments
from polars_eval.charts.style import Chart, tip
from polars_eval.charts.subject import Subject
from polars_eval.charts.wording import number_text, share_text
from polars_eval.errors import EvalError
from polars_eval.inputs.rows import RegressionRows
from polars_eval.inputs.segments import By

LINE_COLOR = "#ff6f3c"
MOST_BINS = 56
TAIL = 0.005
"""The axes reach half their span beyond this quantile at most, so outliers can't flatten them."""


def predicted_vs_actual(subject: Subject, by: By) -> Chart:
    segments, points = _read(subject, "predicted_vs_actual", by)
    names = subject.settings.names
    ends = [*_extent(points, "actual"), *_extent(points, "predicted")]
    x = _Bins.over("predicted", f"Predicted ({names['predicted']})", *ends)
    y = _Bins.over("actual", f"Actual ({names['actual']})", *ends)
    low, high = x.domain
    line = style.reference(LINE_COLOR, x=low, y=low, x2=high, y2=high)
    return _chart(
        segments, points, x, y, line, "Predicted and actual", {"rmse": "RMSE", "r2": "R²"}
    )


def residuals(subject: Subject, by: By) -> Chart:
    segments, points = _read(subject, "residuals", by)
    title = f"Predicted ({subject.settings.names['predicted']})"
    x = _Bins.over("predicted", title, *_extent(points, "predicted"))
    y = _Bins.over("error", "Predicted − actual", 0, *_extent(points, "error"))
    line = style.reference(LINE_COLOR, y=0)
    return _chart(segments, points, x, y, line, "Residuals", {"bias": "bias", "mae": "MAE"})


def _read(subject: Subject, chart: str, by: By) -> tuple[Segments, pl.DataFrame]:
    subject.require(chart, "regression")
    if not subject.has_rows:
        raise EvalError(
            f"A summary cannot draw {chart}, which takes the rows. Ask the task itself."
        )
    segments = Segments.largest(subject, subject.keys(by), style.MOST_PANELS)
    frame, rows = segments.subject.rows(*segments.by)
    assert isinstance(rows, RegressionRows)
    mass = {} if rows.mass is None else {"mass": rows.mass}
    points = frame.filter(rows.live).select(
        *segments.by, actual=rows.actual, predicted=rows.predicted, error=rows.error, **mass
    )
    return segments, segments.numbered(points.collect())


def _extent(points: pl.DataFrame, column: str) -> tuple[float, float]:
    if points.is_empty():
        return 0.0, 1.0
    values = points[column].to_numpy()
    weights = points["mass"].to_numpy() if "mass" in points.columns else None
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
        return (
            pl.when(index.is_between(self.first, self.last))
            .then(index)
            .cast(pl.Int64, strict=False)
        )

    def edges(self, field: str) -> dict[str, Any]:
        index = alt.datum[field]
        return {
            f"{field}_low": (index - 0.5) * self.step,
            f"{field}_high": (index + 0.5) * self.step,
        }

    @property
    def position(self) -> dict[str, Any]:
        scale = alt.Scale(domain=self.domain, nice=False, zero=False)
        return {"axis": style.axis(self.title, tickCount=5, grid=False), "scale": scale}


def _chart(
    segments: Segments,
    points: pl.DataFrame,
    x: _Bins,
    y: _Bins,
    line: alt.Chart,
    what: str,
    metrics: dict[str, str],
) -> Chart:
    mass = pl.col("mass").sum() if "mass" in points.columns else pl.len()
    every = points.lazy().group_by(SEGMENT, x=x.index, y=y.index).agg(mass=mass).collect()
    cells = every.drop_nulls().sort(SEGMENT, "x", "y")
    unit = "Weight" if segments.subject.settings.weighted else "Rows"
    notes = ["On the dashed line, predictions are exact.", *segments.notes]
    if beyond := every.filter(pl.any_horizontal(pl.col("x", "y").is_null()))["mass"].sum():
        share = share_text(float(beyond) / float(every["mass"].sum()))
        notes.append(f"Outliers beyond the axes: {share} of the {unit.lower()}.")

    lightest = min(cells["mass"], default=1)
    scale = alt.Scale(
        type="log",
        domain=[lightest, max([2 * lightest, *cells["mass"]])],
        scheme=alt.SchemeParams("viridis", extent=[0.85, 0]),
    )
    heat = (
        alt.Chart()
        .transform_calculate(**x.edges("x"), **y.edges("y"))
        .mark_rect()
        .encode(
            alt.X("x_low:Q", **x.position),
            alt.X2("x_high:Q"),
            alt.Y("y_low:Q", **y.position),
            alt.Y2("y_high:Q"),
            alt.Fill("mass:Q", scale=scale, legend=alt.Legend(title=unit, format=",~r")),
            tooltip=[
                tip("x_low", "Predicted from", ",.8~r"),
                tip("x_high", "Predicted to", ",.8~r"),
                tip("y_low", f"{y.column.title()} from", ",.8~r"),
                tip("y_high", f"{y.column.title()} to", ",.8~r"),
                tip("mass", unit, ",.8~r"),
            ],
        )
    )
    side = style.PANEL_SIDE if segments.keyed else style.SIDE
    panels = [
        style.layered(heat, line, width=side).properties(data=style.embedded(segment.of(cells)))
        for segment in segments
    ]
    details = [
        ", ".join(f"{label} {number_text(row[name])}" for name, label in metrics.items())
        for row in segments.ask("metrics", *metrics).iter_rows(named=True)
    ]
    return segments.arranged(panels, what, notes, details)
