"""The confusion matrix as a heat map, shaded by each cell's share of its actual class."""

from __future__ import annotations

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.segments import SEGMENT, Segments, largest_classes
from polars_eval.charts.style import Chart, text_tip
from polars_eval.charts.subject import Subject
from polars_eval.charts.wording import UNDEFINED, count_text, share_text, value_text
from polars_eval.inputs.labels import is_positive
from polars_eval.inputs.segments import By

MOST_CLASSES = 20
MOST_CLASSES_IN_PANELS = 12
ROOMY_CELL = 40
"""The side, in pixels, from which a cell has room for its share under its count."""

# The count and the share of each binary cell, by (actual, predicted). Positive comes first.
BINARY_CELLS = {
    (0, 0): ("tp", "tpr"),
    (0, 1): ("fn", "fnr"),
    (1, 0): ("fp", "fpr"),
    (1, 1): ("tn", "tnr"),
}


def confusion_matrix(subject: Subject, by: By) -> Chart:
    subject.require("confusion_matrix", "binary", "multiclass")
    settings = subject.settings
    segments = Segments.largest(subject, subject.keys(by), style.MOST_PANELS)
    notes = ["Shaded by share of the actual class.", *segments.notes]
    if settings.kind == "binary":
        names, cells = _binary_names(subject), _binary_cells(segments)
    else:
        most = MOST_CLASSES_IN_PANELS if segments.keyed else MOST_CLASSES
        classes, cut = largest_classes(subject.ask("one_vs_all", "support"), most)
        names, cells = classes["name"].to_list(), _multiclass_cells(segments, classes)
        notes += cut
    if settings.weighted:
        notes.append("Counts are weighted.")
    longest = max(map(len, map(count_text, cells["count"])), default=1)
    side = max(
        style.PANEL_SIDE - 40 if segments.keyed else style.SIDE, len(names) * (6 * longest + 8)
    )
    actual = f"Actual ({settings.names['actual']})"
    panels = [_heat_map(segment.of(cells), names, actual, side) for segment in segments]
    return segments.arranged(panels, "Confusion matrix", notes)


def _binary_names(subject: Subject) -> list[str]:
    """The positive label and the other one. Data with one class only may not name both."""
    found, positive = subject.labels(), subject.settings.positive
    flag = is_positive(pl.col("actual"), found.dtype, positive)
    yes, no = (found.to_frame().filter(side)["actual"].first() for side in (flag, ~flag))
    if positive is None and (yes is None or no is None):
        return ["positive", "negative"]
    name = value_text(positive if yes is None else yes)
    return [name, f"not {name}" if no is None else value_text(no)]


def _binary_cells(segments: Segments) -> pl.DataFrame:
    table = segments.ask("metrics", *BINARY_CELLS.values())
    return pl.concat(
        table.select(SEGMENT, row=pl.lit(row), column=pl.lit(column), count=count, share=share)
        for (row, column), (count, share) in BINARY_CELLS.items()
    )


def _multiclass_cells(segments: Segments, classes: pl.DataFrame) -> pl.DataFrame:
    """The grid of the shown classes. It is built from filled cells, as classes can be many."""
    filled = segments.ask("confusion_matrix", "actual", zeros=False)
    labels = classes.select("class_label").with_row_index()
    present = filled.select(SEGMENT, "actual").unique().with_columns(empty_share=0.0)
    return (
        pl.DataFrame({SEGMENT: range(len(segments.shown))}, {SEGMENT: pl.UInt32})
        .join(labels.select(row="index", actual="class_label"), how="cross")
        .join(labels.select(column="index", predicted="class_label"), how="cross")
        .join(filled, [SEGMENT, "actual", "predicted"], "left")
        .join(present, [SEGMENT, "actual"], "left")
        .select(
            SEGMENT,
            "row",
            "column",
            pl.col("count").fill_null(0),
            pl.coalesce("share", "empty_share"),
        )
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
    plain = {"ticks": False, "domain": False, "labelPadding": 6}
    base = alt.Chart().encode(
        alt.X("predicted:N", axis=style.axis("Predicted", labelAngle=angle, **plain)).scale(
            domain=names
        ),
        alt.Y("actual:N", axis=style.axis(actual, **plain)).scale(domain=names),
        tooltip=[
            text_tip("actual", "Actual"),
            text_tip("predicted", "Predicted"),
            text_tip("count", "Count"),
            text_tip("percent", "Share of actual class"),
        ],
    )
    shade = alt.Fill("share:Q", legend=None).scale(domain=[0, 1], range=["#f4f8fc", "#005a8e"])
    ink = alt.when(alt.datum.share > 0.6).then(alt.value("white")).otherwise(alt.value("#1a1d21"))
    words, roomy = base.encode(color=ink), cell >= ROOMY_CELL
    layers = [
        base.mark_rect(stroke="white", strokeWidth=2).encode(shade),
        words.mark_text(
            dy=-6 * roomy,
            fontSize=14 if cell >= 75 else 10,
            fontWeight="bold" if roomy else "normal",
        ).encode(text="count:N"),
    ]
    if roomy:
        layers.append(words.mark_text(dy=9, fontSize=10).encode(text="percent:N"))
    return style.layered(*layers, width=side).properties(data=style.embedded(table))
