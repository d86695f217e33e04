"""Choosing the segments and classes that a chart has room for, and asking only about those."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from itertools import product
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.charts import style
from polars_eval.charts.wording import joined, largest_note, row_texts, value_text
from polars_eval.inputs.models import MODEL, names_of
from polars_eval.inputs.segments import Slicings
from polars_eval.kernel.arrays import Array
from polars_eval.kinds import unit_of
from polars_eval.metrics.metric import Metric
from polars_eval.questions.metrics import one_vs_all
from polars_eval.questions.question import Question, Slice
from polars_eval.sources.source import Snapshot
from polars_eval.state.problems import ClassifierState

# With a space, none can be the name of a metric.
SEGMENT = "chart segment"
MODEL_NUMBER = "chart model"
PERIOD = "chart period"


class Slicing:
    """A snapshot split by the keys in `names`. Charts of one slicing share its sorted scores."""

    def __init__(
        self,
        snapshot: Snapshot,
        names: Sequence[str] = (),
        notable: Sequence[int] = (),
        *,
        notable_classes: Collection[str] = (),
        one_model: bool = False,
    ) -> None:
        """The segments numbered in `notable` get room, in that order, before the largest do.

        So do the classes named in `notable_classes`. `one_model` is for a chart that is the same
        for every model, such as that of the prevalence.
        """
        self.whole, self.names, self.settings = snapshot, list(names), snapshot.models[0]
        self.notable, self.notable_classes = list(notable), notable_classes
        every, most = names_of(snapshot.models), 1 if one_model else len(style.COLORS)
        self.models = [] if one_model else row_texts(pl.DataFrame({MODEL: every[:most]}))
        """The names of the models that have a colour, if the task takes several."""
        self.snapshot, self.notes = snapshot, []
        if len(every) > most:
            parts = {keys: models[:most] for keys, models in snapshot.parts.items()}
            self.snapshot = Snapshot(snapshot.models[:most], snapshot.needs, parts)
            self.notes = [f"Showing the first {most} of {len(every):,} models."] * (not one_model)
        self.label_free = False
        """Whether a segment's rows are all those that have a prediction."""
        self._largest: dict[int, Segments] = {}

    def behind(self, metric: Metric[Any]) -> Slicing:
        """The same segments, with the rows that this metric rests on."""
        if not metric.label_free:
            return self
        wider = copy(self)
        wider.label_free, wider._largest = True, {}
        return wider

    def counted(self, own: Slice) -> Slice:
        if not self.label_free:
            return own
        return own._replace(states=[state.with_unlabelled for state in own.states])

    def largest(self, most: int) -> Segments:
        if most not in self._largest:
            self._largest[most] = Segments(self, most)
        return self._largest[most]

    def lines(self) -> Segments:
        """The segments of a chart of lines: one for each colour, unless models take the colours."""
        return self.largest(style.MOST_PANELS if self.models else len(style.COLORS))

    def panels(self) -> Segments:
        """What has a panel in a chart with no colour to spare: a segment, or each model in one."""
        if not self.models:
            return self.largest(style.MOST_PANELS)
        return ModelPanels(self, min(2 * style.MOST_PANELS // len(self.models), style.MOST_PANELS))

    @property
    def pooled(self) -> Any:
        """The first model's state of all the data."""
        return self.snapshot.slice(()).states[0]

    def overall(self, question: Question) -> pl.DataFrame:
        """The answer for all the data."""
        return self.snapshot.ask(question, Slicings({}, [[]]))

    @cached_property
    def classes(self) -> pl.DataFrame | None:
        """Each class's `class_label` and `support`; None for a yes-or-no task."""
        state = self.pooled
        if not isinstance(state, ClassifierState) or state.class_labels(np.arange(0)) is None:
            return None
        classes = self.overall(one_vs_all(self.settings, ["support"], None))
        return classes.filter(pl.col("class_label").is_first_distinct())

    def largest_classes(self, classes: pl.DataFrame, most: int) -> tuple[pl.DataFrame, list[str]]:
        """The classes of a `one_vs_all` table that fit, each with a `name`, and a note if cut."""
        labels = map(value_text, classes["class_label"])
        notable = [at for at, label in enumerate(labels) if label in self.notable_classes]
        chosen, note = _with_room(classes["support"], notable, most, "classes")
        kept = classes.filter(chosen)
        names = pl.Series("name", row_texts(kept.select("class_label")), pl.String)
        return kept.with_columns(names), note


class Segment(NamedTuple):
    number: int
    name: str
    n: int

    def rows_of(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(pl.col(SEGMENT) == self.number).drop(SEGMENT)


class Colors(NamedTuple):
    """What a chart's colours stand for. `column` holds each row's index in `names`."""

    column: str
    names: list[str]
    title: str
    has_legend: bool

    def of(self, table: pl.DataFrame) -> pl.Series:
        return pl.Series("name", self.names, pl.String).gather(table[self.column])

    @property
    def channel(self) -> alt.Color:
        return style.colors(self.names, self.title, legend=self.has_legend)

    @property
    def tip(self) -> list[alt.Tooltip]:
        return style.tips(None, name="Segment" if self.column == SEGMENT else "Model")


class Segments:
    """The `most` largest segments, numbered from 0 in key order. With no keys, there is one."""

    def __init__(self, slicing: Slicing, most: int) -> None:
        self.slicing, self.keyed = slicing, bool(slicing.names)
        self.unit = unit_of(slicing.settings)
        self.title = joined(slicing.names)
        every = slicing.counted(slicing.snapshot.slice(slicing.names))
        sizes = pl.Series(every.states[0].n)
        self.chosen, self.cut_note = _with_room(sizes, slicing.notable, most, "segments")
        self.keys = every.keys.filter(self.chosen) if self.keyed else every.keys
        names = row_texts(self.keys) if self.keyed else [f"All {self.unit.plural}"]
        pairs = zip(names, sizes.filter(self.chosen), strict=True)
        self.shown = [Segment(number, name, n) for number, (name, n) in enumerate(pairs)]
        self.notes = self.cut_note + slicing.notes

    def __iter__(self) -> Iterator[Segment]:
        return iter(self.shown)

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self.slicing.snapshot.only(self.slicing.names, self.chosen)

    @property
    def numbers(self) -> pl.DataFrame:
        return pl.DataFrame({SEGMENT: np.arange(len(self.shown), dtype=np.uint32)})

    def ask(self, question: Question) -> pl.DataFrame:
        """The answer for these segments, with the column SEGMENT in place of their keys.

        With several models, it also has MODEL_NUMBER.
        """
        numbers = pl.DataFrame({SEGMENT: np.arange(self.chosen.sum(), dtype=np.uint32)})
        return self._ask(
            self._snapshot, WithKeys(question, numbers, self.slicing.counted), self.slicing.names
        )

    def _ask(self, snapshot: Snapshot, question: Question, names: list[str]) -> pl.DataFrame:
        table = snapshot.ask(question, Slicings({}, [names]))
        if not self.slicing.models:
            return table
        number = table[MODEL].to_physical().cast(pl.UInt32).alias(MODEL_NUMBER)
        return table.drop(MODEL).insert_column(0, number)

    def ask_by_period(self, question: Question) -> pl.DataFrame:
        """The answer for each SEGMENT and PERIOD, from a snapshot that has that key last."""
        snapshot, names = self.slicing.snapshot, [*self.slicing.names, PERIOD]
        keys = snapshot.slice(names).keys
        segment = np.zeros(keys.height, np.uint32)
        if self.keyed:  # The keys are sorted, so the periods of a segment are consecutive.
            segment = keys[:, :-1].to_struct().rle_id().to_numpy()
        chosen, number = self.chosen[segment], (np.cumsum(self.chosen) - 1)[segment]
        shown = pl.DataFrame({SEGMENT: number, PERIOD: keys[PERIOD]}).filter(chosen)
        return self._ask(
            snapshot.only(names, chosen), WithKeys(question, shown, self.slicing.counted), names
        )

    def heading(self, what: str) -> str:
        return f"{what} by {self.title}" if self.keyed else what

    @property
    def size_note(self) -> str:
        return f"{self.unit.counted(sum(segment.n for segment in self))}."

    def colors(self, undefined: str = "") -> Colors:
        """The models if there are several, or else the segments. `undefined` marks empty ones."""
        if self.slicing.models:
            return Colors(MODEL_NUMBER, self.slicing.models, MODEL, True)
        names = [each.name if each.n else each.name + undefined for each in self]
        return Colors(SEGMENT, names, self.title, self.keyed)

    def of_lines(
        self, layers: list[alt.Chart], table: pl.DataFrame, what: str, notes: list[str], height: int
    ) -> style.Chart:
        """A chart of lines in `colors`. If those are models, each segment has a panel."""
        if not (self.slicing.models and self.keyed):
            own = table.drop(SEGMENT)
            chart = style.layered(*layers, width=style.WIDE, height=height, table=own)
            return style.titled(chart, self.heading(what), notes)
        size = {"width": style.PANEL_SIDE + 40, "height": 2 * height // 3}
        panels = [style.layered(*layers, **size, table=each.rows_of(table)) for each in self]
        grid = self.side_by_side(panels, what, notes)
        grid.resolve = alt.Resolve(scale=alt.ScaleResolveMap(x="shared", y="shared"))
        return grid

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
        return style.grid(list(named), self.heading(what), notes, self._columns)

    @property
    def _columns(self) -> int | None:
        return None


class ModelPanels(Segments):
    """Each model in each of the largest segments, numbered as if it were a segment of its own."""

    def __init__(self, slicing: Slicing, most: int) -> None:
        super().__init__(slicing, most)
        self.shown = [
            Segment(number, joined([model, segment.name * self.keyed]), segment.n)
            for number, (segment, model) in enumerate(product(self.shown, slicing.models))
        ]
        self.keyed, self.title = True, joined([MODEL, *slicing.names])

    def ask(self, question: Question) -> pl.DataFrame:
        number = pl.col(SEGMENT) * len(self.slicing.models) + pl.col(MODEL_NUMBER)
        return super().ask(question).with_columns(number).drop(MODEL_NUMBER)

    @property
    def _columns(self) -> int | None:
        count = len(self.slicing.models)
        return count if self.slicing.names and count > 1 else None


class WithKeys(Question):
    """A question with other key columns, so that a user's key can have any name, such as `n`."""

    def __init__(
        self,
        question: Question,
        keys: pl.DataFrame,
        rows: Callable[[Slice], Slice] = lambda own: own,
    ) -> None:
        """`rows` gives the states that answer, from a snapshot's own."""
        super().__init__(question.verb, question.needs, question.metrics)
        self.question, self.keys, self.rows = question, keys, rows

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        return self.question.result(self.rows(each)._replace(keys=self.keys) for each in slices)

    def result_of_models(self, slices: Sequence[Slice]) -> pl.DataFrame:
        return self.question.result_of_models(
            [self.rows(each)._replace(keys=self.keys) for each in slices]
        )


def _with_room(
    sizes: pl.Series, notable: list[int], most: int, what: str
) -> tuple[Array, list[str]]:
    """A mask of the notable ones and then the largest, and a note if some have no room."""
    notable = notable[: -(-most // 2)]  # The largest keep half of the room.
    largest = _is_among_largest(sizes, most)
    if largest[notable].all():
        return largest, largest_note(int(largest.sum()), len(sizes), what)
    chosen = _is_among_largest(sizes.rank("max").scatter(notable, len(sizes) + 1), most)
    note = f"Showing {most:,} of {len(sizes):,} {what}: those that stand out, then the largest."
    return chosen, [note]


def _is_among_largest(sizes: pl.Series, most: int) -> Array:
    return (sizes.rank("ordinal", descending=True) <= most).to_numpy()
