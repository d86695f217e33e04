"""The calibration of quantile forecasts: each level's observed share against its nominal one."""

from __future__ import annotations

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.estimates import value_and_ends
from polars_eval.charts.segments import SEGMENT, Slicing
from polars_eval.charts.style import Chart, tips, unit_axis
from polars_eval.charts.wording import UNDEFINED, interval_note
from polars_eval.inference.intervals import CI
from polars_eval.questions.metrics import metrics
from polars_eval.sources.source import Source

NOTE = "Above the dashes, a quantile is too high. A flatter line is a forecast that is too narrow."


def quantiles(source: Source, ci: CI | None = 0.95) -> Drawing:
    levels = source.settings.levels
    question = metrics(source.settings, [f"below_{level}" for level in levels], ci)

    def draw(slicing: Slicing) -> Chart:
        segments = slicing.lines()
        answer, colors = segments.ask(question), segments.colors(f" ({UNDEFINED})")
        rows = answer.select("n", SEGMENT, name=colors.of(answer))
        table = pl.concat(
            rows.with_columns(nominal=level, **value_and_ends(answer, f"below_{level}", "observed"))
            for level in levels
        )
        base = alt.Chart().encode(alt.X("nominal:Q", **unit_axis("Nominal level")), colors.channel)
        y = unit_axis("Share at or below the quantile")
        line = base.encode(alt.Y("observed:Q", **y))
        tooltip = colors.tip + tips(",", n="Rows") + tips(nominal="Level", observed="Observed")
        tooltip += tips(low="Interval from", high="Interval to")
        layers = [style.reference(x=0, y=0, x2=1, y2=1), *style.line_with_dots(line, tooltip)]
        notes = [segments.size_note, NOTE]
        if question.confidence is not None and table["low"].count():
            bars = base.mark_rule(strokeWidth=4, opacity=0.35)
            layers.insert(1, bars.encode(alt.Y("low:Q", **y), y2="high:Q"))
            notes.append(interval_note("Bars", question.confidence.level))
        notes += segments.notes
        return segments.of_lines(layers, table, "Quantile calibration", notes, style.SIDE)

    return Drawing([question], draw)
