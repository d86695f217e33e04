"""A retrieval metric against the cutoff k, with a line for each segment."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.estimates import value_and_ends
from polars_eval.charts.segments import SEGMENT, Slicing
from polars_eval.charts.style import Chart, tips
from polars_eval.charts.wording import UNDEFINED, interval_note, meaning_text
from polars_eval.errors import EvalError, require_choice
from polars_eval.inference.intervals import CI
from polars_eval.inputs import arguments
from polars_eval.metrics.metric import Family
from polars_eval.metrics.retrieval import CUTOFFS, OF_LISTS
from polars_eval.questions.metrics import metrics
from polars_eval.sources.source import Source

HEIGHT = 240
MOST_LABELS = 12
WITH_CUTOFF = [entry.name.removesuffix("_<k>") for entry in OF_LISTS if isinstance(entry, Family)]


def at_k(
    source: Source, stem: str = "ndcg", k: int | Iterable[int] | None = None, ci: CI | None = 0.95
) -> Drawing:
    require_choice("metric", stem, WITH_CUTOFF)
    given = CUTOFFS if k is None else arguments.as_list(k)
    cutoffs = sorted({arguments.integer("k", each, 1) for each in given})
    if not cutoffs:
        raise EvalError("k= is empty. List the cutoffs, as in k=[1, 5, 10].")
    question = metrics(source.settings, [f"{stem}_{each}" for each in cutoffs], ci)

    def draw(slicing: Slicing) -> Chart:
        segments = slicing.lines()
        answer = segments.ask(question)
        colors = segments.colors(f" ({UNDEFINED})")
        rows = answer.select("n", SEGMENT, name=colors.of(answer))
        table = pl.concat(
            rows.with_columns(k=pl.lit(k, pl.Int64), **value_and_ends(answer, f"{stem}_{k}"))
            for k in cutoffs
        )
        base = alt.Chart().encode(_cutoff_axis(cutoffs), colors.channel)
        y: Any = {"axis": style.axis(f"{stem} at k", tickCount=6), "scale": alt.Scale(zero=False)}
        tooltip = colors.tip + tips(",", k="k", n="Queries")
        tooltip += tips(value="Value", low="Interval from", high="Interval to")
        layers = style.line_with_dots(base.encode(alt.Y("value:Q", **y)), tooltip)
        notes = [segments.size_note, meaning_text(question.asked[0])]
        if question.confidence is not None and table["low"].count():
            layers.insert(0, style.band(base, y, len(colors.names)))
            notes.append(interval_note("Bands", question.confidence.level))
        return segments.of_lines(layers, table, f"{stem} against k", notes + segments.notes, HEIGHT)

    return Drawing([question], draw)


def _cutoff_axis(cutoffs: list[int]) -> alt.X:
    """Cutoffs that spread out as they grow, such as 1, 10 and 100, get a log scale."""
    spread_out = cutoffs[-1] > 10 * cutoffs[0] and cutoffs[len(cutoffs) // 2] < cutoffs[-1] / 3
    shape: Any = {"type": "log"} if spread_out else {"zero": False}
    scale = alt.Scale(nice=False, padding=10, **shape)
    labels = cutoffs[:: -(-len(cutoffs) // MOST_LABELS)]
    return alt.X("k:Q", scale=scale, axis=style.axis("k", values=labels, format=",d"))
