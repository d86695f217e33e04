"""The segments and classes that a chart has room for, numbered from 0 and named."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.subject import Subject
from polars_eval.charts.wording import joined, largest_note, row_texts, rows_text
from polars_eval.inputs.segments import staged_keys

# With a space, neither can be the name of a metric.
SEGMENT = "chart segment"
PERIOD = "chart period"


class Segment(NamedTuple):
    number: int
    name: str
    n: int

    def of(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(pl.col(SEGMENT) == self.number).drop(SEGMENT)


@dataclass(frozen=True)
class Segments:
    """The largest segments, in key order. Without keys, all the data is the one segment."""

    subject: Subject
    """Narrowed to these segments, so that no curve is computed for the others."""
    by: list[pl.Expr]
    keys: pl.DataFrame
    shown: list[Segment]
    notes: list[str]

    @classmethod
    def largest(
        cls, subject: Subject, keys: dict[str, pl.Expr], most: int, period: pl.Expr | None = None
    ) -> Segments:
        staged = staged_keys(keys)
        aliased = [key.alias(name) for name, key in staged.items()]
        sizes = subject.ask("metrics", "n", by=aliased)
        kept = _largest(sizes, pl.col("n"), most)
        own = kept.select(list(staged))
        names = row_texts(own) if keys else ["All rows"]
        shown = [Segment(i, *pair) for i, pair in enumerate(zip(names, kept["n"], strict=True))]
        notes = largest_note(kept.height, sizes.height, "segments")

        columns = {} if period is None else {PERIOD: period}
        if keys:
            number = pl.struct(aliased).map_batches(
                partial(_number, own), pl.UInt32, is_elementwise=True
            )
            columns = {SEGMENT: number} | columns
        if columns and subject.has_rows:
            subject = subject.narrowed(
                columns, pl.col(SEGMENT).is_not_null() if keys else pl.lit(True)
            )
            columns = {name: pl.col(name) for name in columns}
        by = [column.alias(name) for name, column in columns.items()]
        return cls(subject, by, own.rename(dict(zip(staged, keys, strict=True))), shown, notes)

    def __iter__(self) -> Iterator[Segment]:
        return iter(self.shown)

    @property
    def keyed(self) -> bool:
        return self.keys.width > 0

    @property
    def title(self) -> str:
        return joined(self.keys.columns)

    def heading(self, what: str) -> str:
        return f"{what} by {self.title}" if self.keyed else what

    @property
    def size(self) -> str:
        return rows_text(sum(segment.n for segment in self))

    def arranged(
        self, panels: list[alt.LayerChart], what: str, notes: list[str], details: Sequence[str] = ()
    ) -> style.Chart:
        """One chart from a panel for each segment, with its name, its size and any detail."""
        about = [
            ", ".join([rows_text(segment.n), *details[segment.number : segment.number + 1]])
            for segment in self
        ]
        if not self.keyed:
            return style.titled(panels[0], what, [f"{about[0]}.", *notes])
        named = map(style.panel, panels, (segment.name for segment in self), about)
        return style.grid(list(named), self.heading(what), notes)

    def ask(self, verb: str, *args: Any, **options: Any) -> pl.DataFrame:
        """The verb's table, with the segment's number in place of its keys."""
        return self.numbered(self.subject.ask(verb, *args, by=self.by, **options))

    def numbered(self, table: pl.DataFrame) -> pl.DataFrame:
        if self.keyed:
            return table.drop_nulls(SEGMENT)
        return table.with_columns(pl.lit(0, pl.UInt32).alias(SEGMENT))


def largest_classes(classes: pl.DataFrame, most: int) -> tuple[pl.DataFrame, list[str]]:
    """The most frequent of a `one_vs_all` table, in class order and with a `name`; and a note."""
    kept = _largest(classes, pl.col("support"), most)
    names = pl.Series("name", row_texts(kept.select("class_label")), pl.String)
    return kept.with_columns(names), largest_note(kept.height, classes.height, "classes")


def _largest(table: pl.DataFrame, size: pl.Expr, most: int) -> pl.DataFrame:
    return table.filter(size.rank("ordinal", descending=True) <= most)


def _number(shown: pl.DataFrame, keys: pl.Series) -> pl.Series:
    numbered = shown.with_row_index(SEGMENT).cast({SEGMENT: pl.UInt32})
    found = keys.struct.unnest().join(
        numbered, shown.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return found[SEGMENT]
