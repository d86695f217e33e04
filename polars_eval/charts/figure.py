"""The layout of a chart of lines: which get a colour, which a panel, and what the legend says."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.lines import CLASS, Lines
from polars_eval.charts.segments import SEGMENT, Segment
from polars_eval.charts.style import Chart
from polars_eval.charts.wording import UNDEFINED, joined, number_text, rows_text


@dataclass(frozen=True)
class Legend:
    """A metric to show beside the name of each line."""

    label: str
    metric: str
    table: pl.DataFrame


@dataclass(frozen=True)
class Figure:
    """Segments by colour; or for a multiclass task, classes by colour and segments by panel."""

    lines: Lines
    points: pl.DataFrame
    draw: Callable[[alt.Chart], list[alt.Chart]]
    legend: Legend | None = None

    def chart(self, what: str, note: str) -> Chart:
        segments, classes = self.lines.segments, self.lines.classes
        title, notes = segments.heading(what), [f"{segments.size}.", note, *self.lines.notes]
        if classes is None:
            names = [segment.name for segment in segments]
            whole = self._panel(pl.lit(True), SEGMENT, names, segments.title, style.SIDE)
            return style.titled(whole, title, notes)

        def by_class(segment: Segment, side: int) -> alt.LayerChart:
            own = pl.col(SEGMENT) == segment.number
            actual = segments.subject.settings.names["actual"]
            return self._panel(own, CLASS, classes["name"].to_list(), actual, side)

        if not segments.keyed:
            return style.titled(by_class(segments.shown[0], style.SIDE), title, notes)
        panels = [
            style.panel(by_class(s, style.PANEL_SIDE), s.name, rows_text(s.n)) for s in segments
        ]
        if self.legend is None:
            return style.grid(panels, title, notes)
        grid: Chart = style.grid(panels, title, notes, 2).resolve_scale(color="independent")
        return grid

    def _panel(
        self, own: pl.Expr, color: str, names: list[str], title: str, side: int
    ) -> alt.LayerChart:
        points = self.points.filter(own).rename({color: "line"}).drop(SEGMENT, CLASS, strict=False)
        about = self._about(own, color, names, points["line"])
        lookup = alt.LookupData(style.embedded(about), "line", about.drop("line").columns)
        legend = bool(title or self.legend)
        colors = style.colors(about["name"].to_list(), title or None, legend=legend)
        base = alt.Chart().transform_lookup("line", lookup).encode(colors)
        nothing = [style.remark("Undefined for these rows")] if points.is_empty() else []
        layers = style.layered(*self.draw(base), *nothing, width=side)
        return layers.properties(data=style.embedded(points))

    def _about(self, own: pl.Expr, color: str, names: list[str], drawn: pl.Series) -> pl.DataFrame:
        """For each line: its name in the legend, its number of points, and its metrics."""
        counts = [int((drawn == line).sum()) for line in range(len(names))]
        about = pl.DataFrame({"points": counts}).with_row_index("line")
        if self.legend is None:
            names = [n if c else f"{n} ({UNDEFINED})" for n, c in zip(names, counts, strict=True)]
        else:
            metrics = self.legend.table.filter(own).rename({color: "line"})
            metrics = metrics.drop(SEGMENT, CLASS, strict=False)
            about = about.join(metrics, "line", "left", maintain_order="left")
            # The number comes first, since a legend cuts off the end of a long name.
            values = [f"{self.legend.label} {number_text(v)}" for v in about[self.legend.metric]]
            names = list(map(joined, zip(values, names, strict=True)))
        return about.with_columns(name=pl.Series(names, dtype=pl.String))
