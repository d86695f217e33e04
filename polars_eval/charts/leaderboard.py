"""The leaderboard: each model's value and interval, best first, with its verdict."""

from __future__ import annotations

from typing import Any

import altair as alt
import numpy as np
import polars as pl
from altair.utils.schemapi import debug_mode

from polars_eval.charts import style
from polars_eval.charts.estimates import MOST_POINTS, ROW_HEIGHT
from polars_eval.charts.segments import SEGMENT, Slicing, WithKeys
from polars_eval.charts.style import Chart, tips
from polars_eval.charts.wording import (
    NO_TEST,
    interval_note,
    joined,
    meaning_text,
    number_text,
    row_texts,
)
from polars_eval.inference.intervals import CI
from polars_eval.inputs.models import MODEL
from polars_eval.inputs.segments import By, Slicings
from polars_eval.kernel.spill import closing_files
from polars_eval.questions.leaderboard import Leaderboard
from polars_eval.sources.source import Source

FADED = 0.35
"""The opacity of a model that is worse than the leader."""
TIPS = tips(None, name="Model", verdict="Verdict") + tips(",", rank="Rank")
TIPS += tips(",.4~r", value="Value", low="Interval from", high="Interval to", behind="Behind")
TIPS += tips(".2~g", p_adjusted="Adjusted p")


@closing_files()
def leaderboard(source: Source, metric: str | None, by: By, ci: CI) -> Chart:
    question, keys = Leaderboard(source.models, metric, ci), source.keys(by)
    with debug_mode(False):
        return draw(question, Slicing(source.read([question], keys, [list(keys)]), list(keys)))


def draw(question: Leaderboard, slicing: Slicing) -> Chart:
    """The verdicts are those of the whole table, whichever of its rows have room."""
    segments, names = slicing.largest(style.MOST_PANELS), question.names
    shown_as = np.where(segments.chosen, np.cumsum(segments.chosen) - 1, -1)
    numbered = WithKeys(question, pl.DataFrame({SEGMENT: shown_as}))
    table = slicing.whole.ask(numbered, Slicings({}, [slicing.names]))
    rows = table.filter(pl.col(SEGMENT) >= 0, pl.int_range(pl.len()).over(SEGMENT) < MOST_POINTS)
    texts = pl.Series(row_texts(pl.DataFrame({MODEL: names})), dtype=pl.String)
    captions = [
        joined([number_text(v), word]) for v, word in rows.select("value", "verdict").rows()
    ]
    rows = rows.with_columns(
        pl.col("verdict").fill_null(NO_TEST),
        name=texts.gather(rows[MODEL].to_physical()),
        text=pl.Series(captions, dtype=pl.String),
    ).drop(MODEL)

    metric, level = question.metric, question.confidence.level
    notes = [meaning_text(metric), f"{str(metric.direction).capitalize()} is better."]
    if rows["low"].count():
        notes.append(interval_note("Bars", level))
        notes.append("The tests are paired, so a worse model's bar may overlap the leader's.")
    if len(names) > MOST_POINTS:
        notes.append(f"Showing the {MOST_POINTS} best of {len(names):,} models.")
    width = style.PANEL_SIDE if segments.keyed else style.WIDE
    panels = [
        _panel(each.rows_of(rows), rows, texts.to_list(), metric.name, width) for each in segments
    ]
    title = f"Models ranked on {metric.name}"
    return segments.side_by_side(panels, title, notes + segments.cut_note)


def _panel(
    table: pl.DataFrame, every: pl.DataFrame, models: list[str], metric: str, width: int
) -> alt.LayerChart:
    """One segment's models, on a scale that holds `every` segment's."""
    ends = pl.concat(every.select("low", "value", "high").get_columns()).drop_nulls().to_list()
    domain = [min(ends, default=0), max(ends, default=1)]
    scale = alt.Scale(domain=domain, nice=False, padding=10, zero=False)
    x: dict[str, Any] = {"axis": style.axis(metric, tickCount=5), "scale": scale}
    axis = style.names_axis(None, grid=True)
    base = alt.Chart().encode(alt.Y("name:N", axis=axis).scale(domain=table["name"].to_list()))
    # Models have the same colours as in the other charts, if there are enough for all.
    color: Any = alt.ColorValue(style.COLORS[0])
    if len(models) <= len(style.COLORS):
        color = style.colors(models, None, legend=False)
    opacity = alt.OpacityValue(1, condition={"test": "datum.verdict == 'worse'", "value": FADED})
    marks = base.encode(color, opacity, tooltip=TIPS)
    layers = [
        marks.mark_rule(strokeWidth=2).encode(alt.X("low:Q", **x), x2="high:Q"),
        marks.mark_circle(size=70).encode(alt.X("value:Q", **x)),
        base.mark_text(x="width", dx=8, align="left", color=style.MUTED, fontSize=10).encode(
            text="text:N"
        ),
    ]
    return style.layered(*layers, width=width, height=ROW_HEIGHT * max(len(table), 2), table=table)
