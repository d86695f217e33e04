"""The layout of a chart of lines: which get a colour, which a panel, and what the legend says."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.lines import CLASS, Lines
from polars_eval.charts.segments import SEGMENT, Slicing
from polars_eval.charts.wording import UNDEFINED, joined, rows_text
from polars_eval.questions.question import SegmentQuestion


@dataclass(frozen=True)
class Figure:
    """The colours go to the models, or else the classes, or else the segments.

    Whatever has no colour gets panels.
    """

    title: str
    note: str
    marks: Callable[[alt.Chart, pl.DataFrame], list[alt.Chart]]
    """Makes a panel's layers from a chart that colours the lines, and the points of all panels."""

    def of(self, *questions: SegmentQuestion) -> Drawing:
        """The first question gives the points. A second may give each line a `caption`."""
        return Drawing(questions, lambda slicing: self._draw(slicing, *questions))

    def _draw(self, slicing: Slicing, *questions: SegmentQuestion) -> style.Chart:
        lines = Lines.of(slicing)
        segments, (points, *captions) = lines.segments, lines.ask(*questions)
        color, names, legend_title, _ = segments.colors()
        if lines.classes is not None and not slicing.models:
            color, names = CLASS, lines.classes["name"].to_list()
            legend_title = slicing.settings.names["actual"]

        def panel(in_panel: pl.Expr, side: int) -> alt.LayerChart:
            own, *own_captions = (
                table.filter(in_panel).rename({color: "line"}).drop(SEGMENT, CLASS, strict=False)
                for table in (points, *captions)
            )
            legend = _legend(names, own["line"], *own_captions)
            lookup = alt.LookupData(style.embedded(legend), "line", legend.drop("line").columns)
            is_shown = bool(legend_title or captions)
            colors = style.colors(legend["name"].to_list(), legend_title or None, legend=is_shown)
            base = alt.Chart().transform_lookup("line", lookup).encode(colors)
            nothing = [style.remark("Undefined for these rows")] if own.is_empty() else []
            return style.layered(*self.marks(base, points), *nothing, width=side, table=own)

        title, notes = segments.heading(self.title), [segments.size_note, self.note, *lines.notes]
        if slicing.models and (segments.keyed or lines.classes is not None):
            parts = list(lines.panels())
        elif segments.keyed and lines.classes is not None:
            parts = [(pl.col(SEGMENT) == at, name, rows_text(n)) for at, name, n in segments]
        else:
            return style.titled(panel(pl.lit(True), style.SIDE), title, notes)
        panels = [style.panel(panel(rows, style.PANEL_SIDE), *about) for rows, *about in parts]
        if not captions:
            return style.grid(panels, title, notes)
        grid: style.Chart = style.grid(panels, title, notes, 2).resolve_scale(color="independent")
        return grid


def _legend(names: list[str], drawn: pl.Series, more: pl.DataFrame | None = None) -> pl.DataFrame:
    """For each line: its name in the legend, its number of points, and any `more` columns."""
    counts = [int((drawn == line).sum()) for line in range(len(names))]
    rows = pl.DataFrame({"points": counts}).with_row_index("line")
    if more is None:
        names = [n if c else f"{n} ({UNDEFINED})" for n, c in zip(names, counts, strict=True)]
    else:  # The caption comes first, since a legend cuts off the end of a long name.
        rows = rows.join(more, "line", "left", maintain_order="left")
        names = list(map(joined, zip(rows["caption"], names, strict=True)))
    return rows.with_columns(name=pl.Series(names, dtype=pl.String))
