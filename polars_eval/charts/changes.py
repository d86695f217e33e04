"""A metric's change against a reference, with its interval, coloured by the verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.estimates import MOST_POINTS, ROW_HEIGHT, TREND_HEIGHT
from polars_eval.charts.periods import Periods
from polars_eval.charts.segments import PERIOD
from polars_eval.charts.style import Chart, tips
from polars_eval.charts.wording import ADJUSTED, NO_TEST, joined, number_text, row_texts
from polars_eval.errors import EvalError
from polars_eval.inference.intervals import CI
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.segments import By
from polars_eval.kernel.spill import closing_files
from polars_eval.metrics.metric import Metric
from polars_eval.questions.changes import VERDICTS
from polars_eval.sources.changes import Changes
from polars_eval.sources.source import Source

MOST_PERIODS = 60
MOST_PANELS = 9
PANEL_HEIGHT = 130
VERDICT_COLORS = {
    "worse": style.COLORS[3],
    "better": style.COLORS[0],
    "lower": style.COLORS[4],
    "higher": "#6a3d9a",  # Not green, which would pass for good news.
    "unclear": style.COLORS[7],
    NO_TEST: "#d0d3d8",
}
TIPS = tips(",.4~r", reference="Reference", current="Current", difference="Difference")
TIPS += tips(",.4~r", low="Interval from", high="Interval to") + tips(None, verdict="Verdict")
TIPS += tips(".2~g", p_adjusted="Adjusted p") + tips(",", n="Rows", n_reference="Reference rows")


@closing_files()
def changes(
    source: Source,
    reference: Source,
    asked: str | pl.Expr,
    by: By,
    time: Column | None,
    holding: By,
    ci: CI,
) -> Chart:
    periods = None
    if len(keys := source.keys(time)) == 1:
        ((name, key),) = keys.items()
        periods = Periods.of(source, name, key, MOST_PERIODS)
        time = periods.key.alias(PERIOD)
    question = Changes(source, reference, [asked], by, time, False, holding, ci)
    if len(question.metrics) != 1:
        raise EvalError(
            "plot.changes draws one metric. Call it for each, and join the charts with |."
        )
    chart = ChangeChart(question.metrics[0], question.level, periods)
    return chart.draw(*question.table(*question.read()))


@dataclass(frozen=True)
class ChangeChart:
    metric: Metric[Any]
    level: float
    periods: Periods | None

    def draw(self, keys: pl.DataFrame, table: pl.DataFrame) -> Chart:
        """Draw the metric's rows of `Changes.table`. With periods, the last key is PERIOD."""
        table = table.with_columns(pl.col("verdict").fill_null(NO_TEST))
        if self.periods is not None:
            table, keys = table.with_columns(keys[PERIOD]), keys.drop(PERIOD)
        names = pl.Series(["All rows"])
        if keys.width:  # The periods of a segment are consecutive.
            segment = keys.to_struct().rle_id()
            names = pl.Series(row_texts(keys.filter(segment.is_first_distinct())), dtype=pl.String)
            names = names.gather(segment)
        table = table.with_columns(name=pl.lit(names) if keys.width else pl.lit(names[0]))
        table, notes = _most_notable(table, MOST_POINTS if self.periods is None else MOST_PANELS)
        notes[:0] = f"Current minus reference, with {100 * self.level:g}% intervals.", ADJUSTED
        if "mix" in table.columns:
            notes.append("The mix of rows is held at the reference's.")
        title = f"Change in {self.metric.name}" + f" by {joined(keys.columns)}" * bool(keys.width)
        if self.periods is None:
            return style.titled(self._points(table, joined(keys.columns)), title, notes)
        notes += self.periods.notes
        if table[PERIOD].has_nulls() and table.filter(pl.col(PERIOD).is_null())["n"].sum():
            notes.append("Rows without a time are not shown.")
        table = table.drop_nulls(PERIOD)
        if not keys.width:
            return style.titled(self._trend(table, table, style.WIDE, TREND_HEIGHT), title, notes)
        panels = [
            style.panel(
                self._trend(own, table, style.PANEL_SIDE, PANEL_HEIGHT),
                own["name"][0],
                f"Reference: {number_text(own['reference'].first(ignore_nulls=True))}",  # type: ignore[arg-type]
            )
            for own in table.partition_by("name")
        ]
        grid = style.grid(panels, title, notes)
        grid.resolve = alt.Resolve(scale=alt.ScaleResolveMap(x="shared"))
        return grid

    def _marks(self, base: alt.Chart, every: pl.DataFrame, axis: str) -> list[alt.Chart]:
        """Intervals and dots along the `axis` "x" or "y", on a scale that holds `every` row."""
        shown = [*VERDICTS[self.metric.direction], "unclear"]
        shown += [NO_TEST] * every.filter(verdict=NO_TEST)["difference"].is_not_null().any()
        color = alt.Color("verdict:N", title="Verdict").scale(
            domain=shown, range=[VERDICT_COLORS[verdict] for verdict in shown]
        )
        ends = [0.0, *every.select("low", "difference", "high").unpivot()["value"].drop_nulls()]
        scale = alt.Scale(domain=[min(ends), max(ends)], nice=False, padding=10)
        channel = alt.X if axis == "x" else alt.Y
        position: dict[str, Any] = {"axis": style.axis("difference", tickCount=5), "scale": scale}
        marks = base.encode(color=color)
        return [
            style.reference(**{axis: 0.0}),  # type: ignore[arg-type]
            marks.mark_rule(strokeWidth=2).encode(
                channel("low:Q", **position), **{f"{axis}2": "high:Q"}
            ),
            marks.mark_circle(size=55, opacity=1).encode(channel("difference:Q", **position)),
        ]

    def _points(self, table: pl.DataFrame, title: str) -> alt.LayerChart:
        axis = style.names_axis(title, grid=True)
        names = alt.Y("name:N", axis=axis).scale(domain=table["name"].to_list())
        base = alt.Chart().encode(names, tooltip=tips(None, name="Segment") + TIPS)
        absent = base.transform_filter("!isValid(datum.difference)").mark_text(
            text="undefined on one side", x=6, align="left", color=style.MUTED, fontStyle="italic"
        )
        layers, height = self._marks(base, table, "x"), ROW_HEIGHT * max(table.height, 2)
        return style.layered(*layers, absent, width=style.SIDE, height=height, table=table)

    def _trend(
        self, table: pl.DataFrame, every: pl.DataFrame, width: int, height: int
    ) -> alt.LayerChart:
        assert self.periods is not None
        base = alt.Chart().encode(
            self.periods.channel(every[PERIOD]), tooltip=tips(None, period="Period") + TIPS
        )
        table = table.with_columns(**self.periods.columns(table[PERIOD])).drop(PERIOD)
        return style.layered(
            *self._marks(base, every, "y"), width=width, height=height, table=table
        )


def _most_notable(table: pl.DataFrame, most: int) -> tuple[pl.DataFrame, list[str]]:
    """The rows of the segments that have a verdict, and then of the largest, with a note if cut."""
    segments = table.group_by("name", maintain_order=True).agg(
        evidence=pl.col("p_adjusted").filter(pl.col("verdict") != "unclear").min(),
        size=-(pl.col("n") + pl.col("n_reference")).sum(),
    )
    if segments.height <= most:
        return table, []
    chosen = segments.sort("evidence", "size", nulls_last=True, maintain_order=True).head(most)
    note = f"Showing {most} of {segments.height:,} segments: those that changed, then the largest."
    return table.join(chosen, "name", "semi", maintain_order="left"), [note]
