"""Choosing the segments and classes that a chart has room for, and asking only about those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.wording import joined, largest_note, row_texts
from polars_eval.inputs.segments import Slicings
from polars_eval.kinds import unit_of
from polars_eval.questions.metrics import one_vs_all
from polars_eval.questions.question import Question, Slice
from polars_eval.sources.source import Snapshot
from polars_eval.state.problems import ClassifierState

# With a space, neither can be the name of a metric.
SEGMENT = "chart segment"
PERIOD = "chart period"


class Slicing:
    """A snapshot split by the keys in `names`. Charts of one slicing share its sorted scores."""

    def __init__(self, snapshot: Snapshot, names: Sequence[str] = ()) -> None:
        self.snapshot, self.names, self.settings = snapshot, list(names), snapshot.models[0]
        self._largest: dict[int, Segments] = {}

    def largest(self, most: int) -> Segments:
        if most not in self._largest:
            self._largest[most] = Segments(self, most)
        return self._largest[most]

    @property
    def pooled(self) -> Any:
        """The state of all the data."""
        return self.snapshot.slice(()).states[0]

    def overall(self, question: Question) -> pl.DataFrame:
        """The answer for all the data."""
        return self.snapshot.ask(question, Slicings({}, [[]]))

    @cached_property
    def classes(self) -> pl.DataFrame | None:
        """Each class's `place`, `class_label` and `support`; None for a yes-or-no task."""
        state = self.pooled
        if not isinstance(state, ClassifierState) or state.class_labels(np.arange(0)) is None:
            return None
        return self.overall(one_vs_all(self.settings, ["support"], None)).with_row_index("place")


class Segment(NamedTuple):
    number: int
    name: str
    n: int

    def rows_of(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(pl.col(SEGMENT) == self.number).drop(SEGMENT)


class Segments:
    """The `most` largest segments, numbered from 0 in key order. With no keys, there is one."""

    def __init__(self, slicing: Slicing, most: int) -> None:
        self.slicing, self.keyed = slicing, bool(slicing.names)
        self.unit = unit_of(slicing.settings)
        self.title = joined(slicing.names)
        every = slicing.snapshot.slice(slicing.names)
        sizes = pl.Series(every.states[0].n)
        self._chosen = _is_among_largest(sizes, most).to_numpy()
        self.keys = every.keys.filter(self._chosen) if self.keyed else every.keys
        names = row_texts(self.keys) if self.keyed else [f"All {self.unit.plural}"]
        pairs = zip(names, sizes.filter(self._chosen), strict=True)
        self.shown = [Segment(number, name, n) for number, (name, n) in enumerate(pairs)]
        self.notes = largest_note(len(self.shown), len(sizes), "segments")

    def __iter__(self) -> Iterator[Segment]:
        return iter(self.shown)

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self.slicing.snapshot.only(self.slicing.names, self._chosen)

    @property
    def numbers(self) -> pl.DataFrame:
        return pl.DataFrame({SEGMENT: np.arange(len(self.shown), dtype=np.uint32)})

    def ask(self, question: Question) -> pl.DataFrame:
        """The answer for these segments, with the column SEGMENT in place of their keys."""
        numbered = _WithKeys(question, self.numbers)
        return self._snapshot.ask(numbered, Slicings({}, [self.slicing.names]))

    def ask_by_period(self, question: Question) -> pl.DataFrame:
        """The answer for each SEGMENT and PERIOD, from a snapshot that has that key last."""
        snapshot, names = self.slicing.snapshot, [*self.slicing.names, PERIOD]
        keys = snapshot.slice(names).keys
        segment = np.zeros(keys.height, np.uint32)
        if self.keyed:  # The keys are sorted, so the periods of a segment are consecutive.
            segment = keys[:, :-1].to_struct().rle_id().to_numpy()
        chosen, number = self._chosen[segment], (np.cumsum(self._chosen) - 1)[segment]
        shown = pl.DataFrame({SEGMENT: number, PERIOD: keys[PERIOD]}).filter(chosen)
        return snapshot.only(names, chosen).ask(_WithKeys(question, shown), Slicings({}, [names]))

    def heading(self, what: str) -> str:
        return f"{what} by {self.title}" if self.keyed else what

    @property
    def size_note(self) -> str:
        return f"{self.unit.counted(sum(segment.n for segment in self))}."

    def side_by_side(
        self, panels: list[alt.LayerChart], what: str, notes: list[str], details: Sequence[str] = ()
    ) -> style.Chart:
        """Join a panel for each segment into one chart, each under its name, size and detail."""
        about = [
            ", ".join([self.unit.counted(segment.n), *details[segment.number : segment.number + 1]])
            for segment in self
        ]
        if not self.keyed:
            return style.titled(panels[0], what, [f"{about[0]}.", *notes])
        named = map(style.panel, panels, (segment.name for segment in self), about)
        return style.grid(list(named), self.heading(what), notes)


class _WithKeys(Question):
    """A question with other key columns, so that a user's key can have any name, such as `n`."""

    def __init__(self, question: Question, keys: pl.DataFrame) -> None:
        super().__init__(question.verb, question.needs, question.metrics)
        self.question, self.keys = question, keys

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        return self.question.result(each._replace(keys=self.keys) for each in slices)


def largest_classes(classes: pl.DataFrame, most: int) -> tuple[pl.DataFrame, list[str]]:
    """The most frequent classes of a `one_vs_all` table, each with a `name`, and a note if cut."""
    kept = classes.filter(_is_among_largest(classes["support"], most))
    names = pl.Series("name", row_texts(kept.select("class_label")), pl.String)
    return kept.with_columns(names), largest_note(kept.height, classes.height, "classes")


def _is_among_largest(sizes: pl.Series, most: int) -> pl.Series:
    return sizes.rank("ordinal", descending=True) <= most
