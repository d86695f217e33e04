"""The lines of a chart of scores: one a segment, or one for each class of each segment."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import polars as pl

from polars_eval.charts.segments import Segments, largest_classes
from polars_eval.charts.style import COLORS, MOST_PANELS
from polars_eval.charts.subject import Subject
from polars_eval.inputs.classes import Classes, locate
from polars_eval.inputs.segments import By

CLASS = "chart class"

Tabulate = Callable[[Segments], pl.DataFrame]


@dataclass(frozen=True)
class Lines:
    segments: Segments
    classes: pl.DataFrame | None
    """For a multiclass task: each `class_label`, its `name`, and the index of its `score`."""
    notes: list[str]

    @classmethod
    def of(cls, subject: Subject, chart: str, by: By, most_panels: int = MOST_PANELS) -> Lines:
        settings, keys = subject.settings, subject.keys(by)
        subject.require(chart, "binary", "multiclass")
        settings.require_scores(f"plot.{chart}")
        if settings.kind == "binary":
            segments = Segments.largest(subject, keys, len(COLORS))
            return cls(segments, None, segments.notes)
        segments = Segments.largest(subject, keys, most_panels)
        every = subject.ask("one_vs_all", "support")
        scored = Classes(settings, every.schema["class_label"]).scored
        assert scored is not None
        every = every.with_columns(score=locate(every["class_label"], scored))
        classes, notes = largest_classes(every.filter(pl.col("score") >= 0), len(COLORS))
        return cls(segments, classes, ["Each class against the rest.", *segments.notes, *notes])

    @property
    def count(self) -> int:
        return len(self.segments.shown) * (1 if self.classes is None else self.classes.height)

    def table(self, tabulate: Tabulate) -> pl.DataFrame:
        """What `tabulate` gives for each line, with the numbers of its segment and its class."""
        segments, subject = self.segments, self.segments.subject
        if self.classes is None:
            return tabulate(segments).with_columns(pl.lit(0, pl.UInt32).alias(CLASS))
        if not subject.has_rows:
            numbers = self.classes.select("class_label").with_row_index(CLASS)
            table = tabulate(segments).join(numbers, "class_label", maintain_order="left")
            return table.drop("class_label")
        # A class at a time: the unthinned curves of all classes are many times the data's size.
        return pl.concat(
            tabulate(
                replace(segments, subject=subject.versus_rest(score, *segments.by))
            ).with_columns(pl.lit(number, pl.UInt32).alias(CLASS))
            for number, score in enumerate(self.classes["score"])
        )
