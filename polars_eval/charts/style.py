"""What all charts share: colours, sizes, embedded data, titles and panels.

Users' text goes only into data values, scale domains and the titles of charts, axes and legends.
It must never be a field's name or title, or in a `sort` list: Vega-Lite turns those into code.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

import altair as alt
import polars as pl

from polars_eval.charts import escaping

Chart: TypeAlias = alt.LayerChart | alt.ConcatChart

# Okabe and Ito's colour-blind-safe palette, with grey for its yellow, which is faint on white.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999"]
MUTED = "#5f6670"
GRID = "#e8eaed"

# Sizes are in pixels.
SIDE = 320
PANEL_SIDE = 220
WIDE = 440
MOST_PANELS = 6
PANEL_COLUMNS = 3
LABEL_WIDTH = 280
CHARACTER_WIDTH = 5.2

ZOOM_BELOW = 0.25
"""An axis of probabilities zooms in where all of them are below this."""


def embedded(table: pl.DataFrame) -> Any:
    """A table as inline data, which has no row limit. Floats are rounded, except thresholds."""
    floats = pl.selectors.float() - pl.selectors.by_name("threshold", require_all=False)
    rows = table.with_columns(floats.round_sig_figs(9)).iter_rows(named=True)
    return escaping.inline_data([{name: _as_json(v) for name, v in row.items()} for row in rows])


def _as_json(value: object) -> object:
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value


def axis(title: str | None, **options: Any) -> alt.Axis:
    labels: Any = {"labelLimit": LABEL_WIDTH, "labelSeparation": 6}
    return alt.Axis(title=title, gridColor=GRID, **labels, **options)


def names_axis(title: str | None, **options: Any) -> alt.Axis:
    """An axis of segments, classes or models."""
    return axis(title or None, ticks=False, domain=False, labelPadding=6, **options)


def unit_axis(title: str, top: float = 1) -> dict[str, Any]:
    """The options of a position channel that runs from 0 to `top`."""
    return {"axis": axis(title, tickCount=5), "scale": alt.Scale(domain=[0, top])}


def colors(names: Sequence[str], title: str | None, *, legend: bool = True) -> alt.Color:
    """The field `name` by colour. The legend lists a name even where it has nothing to draw."""
    symbols: Any = {"symbolType": "stroke", "symbolOpacity": 1, "symbolStrokeWidth": 3}
    entries = alt.Legend(title=title, labelLimit=LABEL_WIDTH, **symbols)
    scale = alt.Scale(domain=list(names), range=COLORS[: max(len(names), 1)])
    return alt.Color("name:N", scale=scale, legend=entries if legend else None)


def tips(format: str | None = ".4~f", **titles: str) -> list[alt.Tooltip]:
    """Lines of a tooltip, from the title of each field. With no `format`, the fields are text."""
    dtype, shown = ("N", alt.Undefined) if format is None else ("Q", format)
    return [alt.Tooltip(f"{key}:{dtype}", title=text, format=shown) for key, text in titles.items()]


def reference(color: str = MUTED, **position: float) -> alt.Chart:
    """A dashed line, at one `x` or `y`, or from (`x`, `y`) to (`x2`, `y2`)."""
    ends = [getattr(alt, f"{name.upper()}Datum")(value) for name, value in position.items()]
    line: alt.Chart = _one_mark().mark_rule(color=color, strokeDash=[4, 4], clip=True).encode(*ends)
    return line


def line_with_dots(line: alt.Chart, tooltip: list[alt.Tooltip], dot: int = 30) -> list[alt.Chart]:
    """A line, and a dot with a tooltip on each of its points."""
    dots = line.mark_circle(size=dot, opacity=1).encode(tooltip=tooltip)
    return [line.mark_line(strokeWidth=1.5, strokeJoin="round"), dots]


def band(base: alt.Chart, y: dict[str, Any], lines: int) -> alt.Chart:
    """The area from `low` to `high`. It is fainter the more `lines` have one."""
    area = base.mark_area(opacity=0.36 / max(lines, 2))
    shaded: alt.Chart = area.encode(alt.Y("low:Q", **y), y2="high:Q")
    return shaded


def remark(text: str) -> alt.Chart:
    """Words in the middle of a panel."""
    words: alt.Chart = _one_mark().mark_text(color=MUTED, fontSize=12, text=text)
    return words


def _one_mark() -> alt.Chart:
    return alt.Chart(embedded(pl.DataFrame({"one": [1]})))


def layered(
    *layers: Any, width: int, height: int | None = None, table: pl.DataFrame | None = None
) -> alt.LayerChart:
    """One panel. Layers with no data of their own draw `table`."""
    chart = alt.LayerChart(width=width, height=height or width)
    chart.layer = escaping.escaped(list(layers))  # Set directly, as Altair's methods copy it all.
    chart.data = alt.Undefined if table is None else embedded(table)
    return chart


def heading(text: str, notes: Sequence[str], width: int) -> alt.TitleParams:
    lines = textwrap.wrap(" ".join(notes), int(max(width, SIDE) / CHARACTER_WIDTH))
    fonts: Any = {"fontSize": 15, "subtitleFontSize": 11, "subtitleColor": MUTED}
    title = alt.TitleParams(text, subtitle=lines, anchor="start", offset=10, **fonts)
    return escaping.escaped(title)


def titled(chart: alt.LayerChart, text: str, notes: Sequence[str]) -> alt.LayerChart:
    chart.title = heading(text, notes, chart.width + 40)
    return chart


def panel(chart: alt.LayerChart, name: str, detail: str) -> alt.LayerChart:
    small: Any = {"fontSize": 12, "subtitleFontSize": 10, "subtitleColor": MUTED}
    title = alt.TitleParams(name, subtitle=detail, frame="group", limit=chart.width + 40, **small)
    chart.title = escaping.escaped(title)
    return chart


def grid(
    panels: Sequence[alt.LayerChart], text: str, notes: Sequence[str], columns: int | None = None
) -> Chart:
    """Small panels under one title."""
    if not panels:
        return titled(layered(remark("No rows"), width=PANEL_SIDE), text, notes)
    columns = min(columns or (2 if len(panels) == 4 else PANEL_COLUMNS), len(panels))
    title = heading(text, notes, columns * panels[0].width)
    return alt.ConcatChart(concat=list(panels), columns=columns, title=title)
