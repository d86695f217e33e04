"""The state of a multiclass task, and its classes one against the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import polars as pl

from polars_eval.inputs.arguments import require_size
from polars_eval.inputs.classes import Classes
from polars_eval.state.arrays import Array, bounds_of, ratio, sum_by
from polars_eval.state.base import Counts, Scored, State
from polars_eval.state.cells import SEGMENT, mass_of
from polars_eval.state.needs import Loss, Statistic, of_type
from polars_eval.state.ranking import Ranking
from polars_eval.state.sorting import Scores

FEWER_CLASSES = (
    "Use fewer segments, or check that the labels are classes and not IDs; "
    "rare classes can be grouped with .replace(...)."
)


@dataclass(kw_only=True)
class MulticlassState(State):
    """In its cells, `actual` and `predicted` are places among `labels`."""

    classes: Classes
    labels: pl.Series
    separate: bool
    """Whether each segment is the whole data, and so has only the classes that occur in it."""

    @cached_property
    def live(self) -> Array:
        return np.flatnonzero(self.column(mass_of(self.cells)) > 0)

    @cached_property
    def occurring(self) -> OneVsAll:
        """The classes that occur in each segment, as actual or predicted."""
        if "occurring" not in self.shared:
            ids = np.concatenate([self.ids("actual"), self.ids("predicted")])
            span = self.size * len(self.labels)
            if span > 8 * len(ids):
                self.shared["occurring"] = np.unique(ids, return_inverse=True)
            else:
                occurs = np.zeros(span, bool)
                occurs[ids] = True
                self.shared["occurring"] = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[ids]
        units, unit = self.shared["occurring"]
        return OneVsAll(self, units, *np.split(unit, 2))

    @cached_property
    def listed(self) -> OneVsAll:
        """The classes that tables show: every class in every segment."""
        if self.separate and self.classes.known is None:
            return self.occurring
        require_size("The table", FEWER_CLASSES, segments=self.size, classes=len(self.labels))
        units = np.arange(self.size * len(self.labels))
        return OneVsAll(self, units, self.ids("actual"), self.ids("predicted"))

    def ids(self, role: str) -> Array:
        """Each live cell's (segment, class), as one number."""
        return np.asarray(
            (self.column(SEGMENT) * len(self.labels) + self.column(role)).take(self.live)
        )

    def label(self, places: Array) -> pl.Series:
        return self.classes.as_actual(self.labels).gather(places)

    def scored(self) -> Iterator[tuple[int, Scored]]:
        """Each class that has a score, in class order, by its place."""
        own = self.occurring
        for place, index in sorted((p, i) for i, p in enumerate(self.classes.score_places)):
            positives = np.zeros((*own.positives.shape[:-1], self.size), own.positives.dtype)
            units = own.place == place
            positives[..., own.segment[units]] = own.positives[..., units]
            truth = partial(self._is_class, place)
            yield place, Scored(self, index, truth, positives, own.segment_total - positives)

    def _is_class(self, place: int) -> Array:
        return np.asarray(self.row_values("actual") == place)

    def pairwise_auc(self) -> Array:
        """The mean AUC over ordered pairs of classes that both have rows in the segment."""
        own, width = self.occurring, len(self.labels)
        segment = self.row_values(SEGMENT).astype(np.int64) if self.size > 1 else 0
        ids = segment * width + self.row_values("actual")
        unit = np.searchsorted(own.units, ids).clip(max=len(own.units) - 1)
        total = np.zeros(own.segment_total.shape)
        for place, scored in self.scored() if len(own.units) else ():
            ranking = scored.ranking
            beaten = ranking.rivals_above() * (1 if ranking.mass is None else ranking.mass)
            pairs = own.positives * 1.0 * scored.positives[..., own.segment]
            auc = ratio(sum_by(beaten, unit, len(own.units)), pairs)
            total += own.over_classes(np.where((own.place == place) | np.isnan(auc), 0, auc))
        present = own.over_classes((own.positives > 0).astype(np.int64))
        return ratio(total, present * (present - 1))

    def prior(self) -> pl.DataFrame:
        """One right and one wrong row a segment, shared among its actual classes."""
        own = self.occurring
        unit = np.flatnonzero(own.positives > 0)
        segment, place = own.segment[unit], own.place[unit]
        last = unit + 1 == own.bounds[segment + 1]
        neighbour = np.where(last, np.maximum(unit - 1, own.bounds[segment]), unit + 1)
        rows = 1 / np.bincount(segment, minlength=1)[segment]
        return pl.concat(
            pl.DataFrame({SEGMENT: segment, "actual": place, "predicted": predicted, "rows": rows})
            for predicted in (place, own.place[neighbour])
        )


class OneVsAll(Counts):
    """Binary state for each unit, a (segment, class), in that order."""

    def __init__(
        self, state: MulticlassState, units: Array, actual: Array, predicted: Array
    ) -> None:
        """`actual` and `predicted` give the unit of each live cell."""
        self.state, self.units, self.actual, self.predicted = state, units, actual, predicted
        self.segment, self.place = np.divmod(units, max(len(state.labels), 1))
        self.mass = state.mass.take(state.live, axis=-1)
        tp, fp, fn, tn, self.segment_total = self._count(self.mass)
        if tn.dtype.kind == "f":  # by subtraction, an empty cell would hold a rounding error
            tn = np.maximum(tn, 0) * (self._count(np.ones(len(actual), np.int64))[3] > 0)
        super().__init__(tp, fp, fn, tn)

    def _count(self, mass: Array) -> tuple[Array, ...]:
        right, size = mass * (self.actual == self.predicted), len(self.units)
        tp = sum_by(right, self.actual, size)
        fp, fn = (sum_by(mass - right, unit, size) for unit in (self.predicted, self.actual))
        total = self.over_classes(tp + fn)
        return tp, fp, fn, total[..., self.segment] - tp - fn - fp, total

    @cached_property
    def bounds(self) -> Array:
        return bounds_of(self.segment, self.state.size)

    @cached_property
    def n(self) -> Array:
        return self.state.n[self.segment]

    @property
    def n_missing(self) -> Array:
        return self.state.n_missing[self.segment]

    def over_classes(self, values: Array) -> Array:
        return sum_by(values, self.segment, self.state.size)

    def over_cells(self, values: Array) -> Array:
        return sum_by(values, self.segment[self.actual], self.state.size)

    def weighed_by(self, amount: str) -> OneVsAll:
        state = self.state.weighed_by(amount)
        return (
            self
            if state is self.state
            else OneVsAll(state, self.units, self.actual, self.predicted)
        )

    def per_score(self, fact: Callable[[Scored], Array]) -> Array:
        found = np.full(self.tp.shape, np.nan)
        for place, scored in self.state.scored():
            units = self.place == place
            found[..., units] = fact(scored)[..., self.segment[units]]
        return found

    def loss(self, loss: Loss) -> Array:
        return self.per_score(lambda scored: self.state.sum(f"sum {loss.name} {scored.index}"))


class Pooled(Counts):
    """The classes of each segment, pooled into one binary problem: the micro average."""

    def __init__(self, classes: OneVsAll) -> None:
        # Each row counts once for every class, which can be more than Int64 holds.
        super().__init__(*(classes.over_classes(1.0 * count) for count in classes.counts))
        self.classes, self.state = classes, classes.state

    def statistic(self, wanted: Statistic) -> Array:
        if "micro" not in self.state.measured:
            needed = of_type(self.state.needs, Statistic)
            found = self._ranking().measure(needed, self.positives, self.negatives)
            self.state.measured["micro"] = found
        return self.state.measured["micro"][wanted]

    def _ranking(self) -> Ranking:
        state, parts = self.state, []
        for place, scored in state.scored():
            occurs = np.zeros(state.size, bool)
            occurs[self.classes.segment[self.classes.place == place]] = True
            ranking = scored.ranking
            parts.append((ranking, slice(None) if occurs.all() else occurs[ranking.rows.segments]))

        def joined(column: Callable[[Ranking], Any]) -> Array:
            return np.concatenate([column(ranking)[..., at] for ranking, at in parts], axis=-1)

        columns = (joined(attrgetter(f"rows.{name}")) for name in ("segments", "score", "positive"))
        mass = None if ranking.mass is None else 1.0 * joined(attrgetter("mass"))
        return Ranking(
            Scores(state.size, *columns), mass, sorted=state.shared.setdefault("micro", {})
        )
