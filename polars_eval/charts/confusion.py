"""The confusion matrix as a heat map, shaded by each cell's share of its actual class."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.segments import SEGMENT, Segments, Slicing
from polars_eval.charts.style import Chart
from polars_eval.charts.wording import UNDEFINED, count_text, share_text, value_text
from polars_eval.inputs.labels import is_positive
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.sources.source import Source
from polars_eval.state import columns
from polars_eval.state.columns import ACTUAL, PREDICTED
from polars_eval.state.needs import PREDICTIONS
from polars_eval.state.problems import ClassifierState

MOST_CLASSES = 20
MOST_CLASSES_IN_PANELS = 12
LARGE_CELL = 40
"""A cell at least this many pixels wide shows its share under its count."""


def confusion_matrix(source: Source) -> Drawing:
    counts = SegmentQuestion("chart", PREDICTIONS, _counts)
    return Drawing([counts], lambda slicing: _draw(slicing, counts))


def _counts(state: ClassifierState) -> Answer:
    """The count of each pair of classes that occurs. A yes-or-no task's are True and False."""
    keys = [columns.SEGMENT, ACTUAL, PREDICTED]
    cells = state.cells.select(keys).with_columns(count=state.weight).filter(pl.col("count") > 0)
    cells = cells.group_by(keys).sum().sort(keys)
    for role in ACTUAL, PREDICTED:
        if (labels := state.class_labels(cells[role].to_numpy())) is not None:
            cells = cells.with_columns(labels.alias(role))
    return Answer(cells[columns.SEGMENT].to_numpy(), cells.drop(columns.SEGMENT))


def _draw(slicing: Slicing, counts: SegmentQuestion) -> Chart:
    settings, segments = slicing.settings, slicing.panels()
    notes = ["Shaded by share of the actual class.", *segments.notes]
    if slicing.classes is None:
        labels, names = pl.Series([True, False]), _yes_and_no(slicing)
    else:
        most = MOST_CLASSES_IN_PANELS if segments.keyed else MOST_CLASSES
        classes, cut = slicing.largest_classes(slicing.classes, most)
        labels, names = classes["class_label"], classes["name"].to_list()
        notes += cut
    cells = _grid(segments, labels, segments.ask(counts))
    if settings.weighted:
        notes.append("Counts are weighted.")
    longest = max(map(len, map(count_text, cells["count"])), default=1)
    side = max(
        style.PANEL_SIDE - 40 if segments.keyed else style.SIDE, len(names) * (6 * longest + 8)
    )
    actual = f"Actual ({settings.names['actual']})"
    panels = [_heat_map(segment.rows_of(cells), names, actual, side) for segment in segments]
    return segments.side_by_side(panels, "Confusion matrix", notes)


def _yes_and_no(slicing: Slicing) -> list[str]:
    """The names of the positive class and of the other one, either of which the data may lack."""
    found, positive = slicing.pooled.actual_labels(), slicing.settings.positive
    flag = is_positive(pl.col("actual"), found.dtype, positive)
    yes, no = (found.to_frame().filter(side)["actual"].first() for side in (flag, ~flag))
    if positive is None and (yes is None or no is None):
        return ["positive", "negative"]
    name = value_text(positive if yes is None else yes)
    return [name, f"not {name}" if no is None else value_text(no)]


def _grid(segments: Segments, labels: pl.Series, counts: pl.DataFrame) -> pl.DataFrame:
    """Every cell of the classes shown. Shares are of the whole actual class, shown or not."""
    totals = counts.group_by(SEGMENT, ACTUAL).agg(total=pl.sum("count"))
    return (
        segments.numbers.join(labels.to_frame(ACTUAL).with_row_index("row"), how="cross")
        .join(labels.to_frame(PREDICTED).with_row_index("column"), how="cross")
        .join(counts, [SEGMENT, ACTUAL, PREDICTED], "left")
        .join(totals, [SEGMENT, ACTUAL], "left")
        .with_columns(pl.col("count").fill_null(0))
        .with_columns(share=pl.col("count") / pl.col("total"))
        .sort(SEGMENT, "row", "column")
    )


def _heat_map(cells: pl.DataFrame, names: list[str], actual: str, side: int) -> alt.LayerChart:
    if not names:
        return style.layered(style.remark("No rows"), width=side)
    table = pl.DataFrame(
        {
            "actual": [names[row] for row in cells["row"]],
            "predicted": [names[column] for column in cells["column"]],
            "count": [count_text(count) for count in cells["count"]],
            "share": cells["share"],
            "percent": [UNDEFINED if s is None else share_text(s) for s in cells["share"]],
        }
    )
    cell = side / len(names)
    angle = 0 if 6 * max(map(len, names)) < cell else -40
    base = alt.Chart().encode(
        alt.X("predicted:N", axis=style.names_axis("Predicted", labelAngle=angle)).scale(
            domain=names
        ),
        alt.Y("actual:N", axis=style.names_axis(actual)).scale(domain=names),
        tooltip=style.tips(None, actual="Actual", predicted="Predicted", count="Count")
        + style.tips(None, percent="Share of actual class"),
    )
    shade = alt.Fill("share:Q", legend=None).scale(domain=[0, 1], range=["#f4f8fc", "#005a8e"])
    legible = alt.ColorValue("#1a1d21", condition={"test": "datum.share > 0.65", "value": "white"})
    words, large = base.encode(legible), cell >= LARGE_CELL
    font: Any = {"fontSize": 14 if cell >= 75 else 10, "fontWeight": "bold" if large else "normal"}
    layers = [
        base.mark_rect(stroke="white", strokeWidth=2).encode(shade),
        words.mark_text(dy=-6 * large, **font).encode(text="count:N"),
    ]
    if large:
        layers.append(words.mark_text(dy=9, fontSize=10).encode(text="percent:N"))
    return style.layered(*layers, width=side, table=table)
