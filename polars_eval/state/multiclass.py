"""The state of a multiclass task, and its classes one against the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.errors import EvalError, listing
from polars_eval.inputs.arguments import require_size
from polars_eval.inputs.classes import Classes
from polars_eval.inputs.labels import check_spelling, union
from polars_eval.kernel.arrays import Array, bounds_of, ratio, running_sum, sum_by
from polars_eval.kernel.external import SpilledRanking, Table
from polars_eval.kernel.ranking import Ranking, SortCache
from polars_eval.kernel.sorting import SortInput
from polars_eval.kernel.spill import Column, mapped
from polars_eval.kernel.steps import DISCORDANT, Statistic
from polars_eval.rows.base import LabelledScore
from polars_eval.state import columns
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import (
    ACTIVE,
    ACTUAL,
    CELLS,
    PREDICTED,
    ROWS,
    SEGMENT,
    SQUARED_WEIGHT,
    WEIGHT,
    Measure,
    N,
    class_total,
    weight_column,
)
from polars_eval.state.counts import Counts, RankedCounts, ScoreCounts
from polars_eval.state.needs import Loss
from polars_eval.state.problems import BinaryProblem, ClassifierState
from polars_eval.state.values import value_terms

FEWER_CLASSES = (
    "Use fewer segments, or check that the labels are classes and not IDs; "
    "rare classes can be grouped with .replace(...)."
)


@dataclass(kw_only=True)
class MulticlassState(ClassifierState):
    """In its cells, `actual` and `predicted` are places among `labels`."""

    classes: Classes
    labels: pl.Series
    separate: bool
    """Whether each segment is the whole data, and so has only the classes that occur in it."""

    def require_comparable(self, reference: Self) -> None:
        """Classes that are only found in the rows may come and go, but not all at once."""
        if self.settings.classes_from_names and (
            self.settings.score_classes == reference.settings.score_classes
        ):  # Names such as "1" are numbers only on a side that has its numeric labels.
            return
        own, theirs = sorted(self.labels), sorted(reference.labels)
        pairs = (self.settings, own, theirs), (reference.settings, theirs, own)
        strays = any((s.classes or s.score_classes) and set(b) - set(a) for s, a, b in pairs)
        if strays or (own and theirs and set(own).isdisjoint(theirs)):
            raise EvalError(
                f"The classes are {listing(own)} here but {listing(theirs)} in the reference. "
                "Give both sides the same labels, and the same classes=[...]."
            )
        check_spelling(union([self.labels, reference.labels]), [self.settings.names[ACTUAL]])

    @cached_property
    def active(self) -> Array:
        return np.flatnonzero(self.column(weight_column(self.cells)) > 0)

    @cached_property
    def occurring(self) -> OneVsAll:
        """The classes that occur in each segment, as actual or predicted."""
        if "occurring" not in self.cache:
            ids = np.concatenate([self.ids(ACTUAL), self.ids(PREDICTED)])
            span = self.size * len(self.labels)
            if span > 8 * len(ids):
                self.cache["occurring"] = np.unique(ids, return_inverse=True)
            else:
                occurs = np.zeros(span, bool)
                occurs[ids] = True
                self.cache["occurring"] = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[ids]
        units, unit = self.cache["occurring"]
        return OneVsAll(self, units, *np.split(unit, 2))

    @cached_property
    def listed(self) -> OneVsAll:
        """The classes that tables show: every class in every segment."""
        if self.separate and self.classes.known is None:
            return self._at(self.with_unlabelled.occurring.units)
        require_size("The table", FEWER_CLASSES, segments=self.size, classes=len(self.labels))
        units = np.arange(self.size * len(self.labels))
        return OneVsAll(self, units, self.ids(ACTUAL), self.ids(PREDICTED))

    def _at(self, units: Array) -> OneVsAll:
        """These units, which include all that occur."""
        if len(units) == len(self.occurring.units):
            return self.occurring
        return OneVsAll(
            self, units, *(units.searchsorted(self.ids(r)) for r in (ACTUAL, PREDICTED))
        )

    def _counting_unlabelled(self) -> Self:
        """An unlabelled row is given the class that was predicted for it, so it adds no other."""
        wider = super()._counting_unlabelled()

        def filled(actual: Array, predicted: Array) -> Array:
            return np.where(actual < 0, predicted, actual)

        actual = pl.Series(ACTUAL, filled(self.column(ACTUAL), self.column(PREDICTED)))
        wider.tables[CELLS] = wider.cells.with_columns(actual)
        if PREDICTED in wider.kept:
            kept = wider.kept.columns
            wider.kept |= {ACTUAL: mapped(filled, kept[ACTUAL], kept[PREDICTED])}
        return wider

    def ids(self, role: str) -> Array:
        """The unit of each active cell: its segment and its class in this role, as one number."""
        return np.asarray(
            (self.column(SEGMENT) * len(self.labels) + self.column(role)).take(self.active)
        )

    def class_labels(self, places: Array) -> pl.Series:
        return self.classes.in_result_type(self.labels).gather(places)

    def problems(self) -> Iterator[tuple[int, BinaryProblem]]:
        """Each class that has a score, in class order, by its place."""
        own = self.occurring
        for place, index in sorted((p, i) for i, p in enumerate(self.classes.score_places)):
            positives = np.zeros((*own.positives.shape[:-1], self.size), own.positives.dtype)
            units = own.place == place
            positives[..., own.segment[units]] = own.positives[..., units]
            truth = partial(self._is_class, place)
            yield place, BinaryProblem(self, index, truth, positives, own.segment_total - positives)

    def _is_class(self, place: int, role: str = ACTUAL) -> Column:
        return mapped(lambda places: places == place, self.row_values(role))

    def _share_of_class(self) -> Column:
        """Each row's weight as a share of its class's weight in its segment."""
        own, width = self.occurring, len(self.labels)

        def class_in_segment(actual: Array, segment: Array | int = 0) -> Array:
            ids = np.asarray(segment, np.int64) * width + actual
            return np.searchsorted(own.units, ids).clip(max=len(own.units) - 1)

        def share(unit: Array, weight: Array | float = 1.0) -> Array:
            return np.nan_to_num(ratio(weight, own.positives.take(unit, axis=-1)), copy=False)

        keys = (ACTUAL, SEGMENT) if self.size > 1 else (ACTUAL,)
        unit, weight = mapped(class_in_segment, *map(self.row_values, keys)), self.row_weights
        return mapped(share, unit) if weight is None else mapped(share, unit, weight)

    def pairwise_auc(self) -> Array:
        """The mean AUC over ordered pairs of classes that both have rows in the segment.

        Once every class weighs 1, a class's discordant pairs against the rest are the sum of its
        1 - AUC against each of the others.
        """
        own = self.occurring
        present = own.over_classes((own.positives > 0).astype(np.int64))
        wrong, ones = np.zeros(present.shape), np.ones(present.shape)
        if len(own.units):
            share = self._share_of_class()
            for _, problem in self.problems():
                ranking = self.ranking(columns.kept_score(problem.index), problem.labels(), share)
                wrong += ranking.measure([DISCORDANT], ones, present - ones)[DISCORDANT] / 2
        return np.asarray((1 - ratio(wrong, present * (present - 1))).clip(0, 1))

    def expected_distance(self, power: int) -> Array:
        """The summed power of the distance between the two labels, if they were independent."""
        classes = self.occurring
        position = self.classes.positions(self.labels)[classes.place]
        # It comes from one walk along the scale, never from a k × k matrix.
        order = np.lexsort((position, classes.segment))
        position = position[order] - position[order][classes.bounds[classes.segment]]
        actual, predicted = (
            1.0 * margin[..., order] for margin in (classes.positives, classes.tp + classes.fp)
        )

        def distance_to_lower(margin: Array) -> Array:
            weight, first, second = (
                running_sum(margin * position**k, classes.bounds) for k in range(3)
            )
            return np.asarray(
                position * weight - first
                if power == 1
                else position**2 * weight - 2 * position * first + second
            )

        expected = actual * distance_to_lower(predicted) + predicted * distance_to_lower(actual)
        return ratio(classes.over_classes(expected), classes.segment_total)

    def with_margins(self, tp: Array, fn: Array, fp: Array) -> MulticlassState:
        """A stand-in whose classes have other counts, to see how a formula responds to them."""
        moved, own = replace(self), self.occurring
        classes = moved.occurring = copy(own)
        classes.segment_total = moved.total = own.over_classes(tp + fn)
        tn = np.maximum(moved.total[..., own.segment] - tp - fn - fp, 0)
        classes.counts = tp, fp, fn, tn
        classes.positives, classes.negatives, classes.total = tp + fn, fp + tn, tp + fp + fn + tn
        return moved

    def binary_tasks(self) -> Iterator[tuple[int, Array, BinaryState]]:
        """Each class against the rest as a task, with its place and its units among `listed`."""
        listed, indices = self.listed, {p: i for i, p in enumerate(self.classes.score_places)}
        amounts = [ACTIVE, WEIGHT, SQUARED_WEIGHT] if self.settings.weighted else [N]
        counts = {name: listed.weighed_by(name).counts for name in amounts}
        counts |= {name: listed.summed(name).counts for name in value_terms(self.needs)}
        order = np.argsort(listed.place, kind="stable")
        wider = None if self.with_unlabelled is self else self.with_unlabelled.binary_tasks()
        for place, units in enumerate(
            np.split(order, bounds_of(listed.place[order], len(self.labels))[1:])[:-1]
        ):
            own = {}
            for name, (tp, fp, fn, tn) in counts.items():
                own[name] = np.zeros((self.size, 4), tp.dtype)
                own[name][listed.segment[units]] = np.stack([c[units] for c in (tn, fp, fn, tp)], 1)
            rows = own.setdefault(N, own[amounts[0]])
            kept = self.kept | {
                k: self._is_class(place, k) for k in (ACTUAL, PREDICTED) if k in self.kept
            }
            task = BinaryState.of_counts(self, self.size, own | {ROWS: rows}, kept)
            if wider is not None:
                task.set_with_unlabelled(next(wider)[2])
            yield place, units, self._with_score(task, indices[place]) if place in indices else task

    def _with_score(self, task: BinaryState, index: int) -> BinaryState:
        """Give one class's binary task its score, and the sums and the sort that came from it."""
        first_cell = np.arange(4 * self.size) % 4 == 0
        for loss in self.needs.class_losses:
            own, name = class_total(loss.name, index), columns.total(loss.name)
            if own in self.kept:
                task.kept |= {name: self.kept.columns[own]}
            elif own in self.cells.columns:
                sums = np.where(first_cell, np.repeat(self.sum(own), 4), 0)
                task.tables[CELLS] = task.cells.with_columns(pl.Series(name, sums))
        if columns.kept_score(index) in self.kept:
            task.kept |= {columns.kept_score(0): self.kept.columns[columns.kept_score(index)]}
        if columns.bins_table(index) in self.tables:
            task.tables[columns.bins_table(0)] = self.tables[columns.bins_table(index)]
        if index in self.statistics:
            task.statistics[0] = self.statistics[index]
        return task


class OneVsAll(ScoreCounts):
    """Each class against the rest. A unit is one class in one segment, ordered by segment."""

    def __init__(
        self, state: MulticlassState, units: Array, actual: Array, predicted: Array
    ) -> None:
        """`actual` and `predicted` give the unit of each active cell."""
        self.state, self.units, self.actual, self.predicted = state, units, actual, predicted
        self.segment, self.place = np.divmod(units, max(len(state.labels), 1))
        self.weight = state.weight.take(state.active, axis=-1)
        tp, fp, fn, tn, self.segment_total = self._count(self.weight)
        if tn.dtype.kind == "f":  # by subtraction, an empty cell would hold a rounding error
            tn = np.maximum(tn, 0) * self._has_true_negatives
        super().__init__(tp, fp, fn, tn)

    @cached_property
    def _has_true_negatives(self) -> Array:
        return self._count(np.ones(len(self.actual), np.int64))[3] > 0

    def summed(self, measure: Measure) -> Counts:
        tp, fp, fn, tn, _ = self._count(self.state.resampled(measure)[..., self.state.active])
        return Counts(tp, fp, fn, tn * self._has_true_negatives)

    def _count(self, weight: Array) -> tuple[Array, ...]:
        right, size = weight * (self.actual == self.predicted), len(self.units)
        tp = sum_by(right, self.actual, size)
        fp, fn = (sum_by(weight - right, unit, size) for unit in (self.predicted, self.actual))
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

    def weighed_by(self, amount: Measure) -> OneVsAll:
        state = self.state.weighed_by(amount)
        return (
            self
            if state is self.state
            else OneVsAll(state, self.units, self.actual, self.predicted)
        )

    @property
    def with_unlabelled(self) -> Counts:
        return self if self.state.with_unlabelled is self.state else self._counting_unlabelled

    @cached_property
    def _counting_unlabelled(self) -> Counts:
        wider = self.state.with_unlabelled
        whole = wider._at(np.union1d(self.units, wider.occurring.units))
        if len(whole.units) == len(self.units):
            return whole
        return Counts(*(own[..., whole.units.searchsorted(self.units)] for own in whole.counts))

    def per_score(self, fact: Callable[[BinaryProblem], Array]) -> Array:
        found = np.full(self.tp.shape, np.nan)
        for place, problem in self.state.problems():
            units = self.place == place
            found[..., units] = fact(problem)[..., self.segment[units]]
        return found

    def loss(self, loss: Loss[LabelledScore]) -> Array:
        return self.per_score(lambda problem: self.state.sum(class_total(loss.name, problem.index)))


class Pooled(RankedCounts):
    """The classes of each segment, pooled into one binary problem: the micro average."""

    def __init__(self, classes: OneVsAll) -> None:
        # Each row counts once for every class, which can be more than Int64 holds.
        super().__init__(*(classes.over_classes(1.0 * count) for count in classes.counts))
        self.classes, self.state = classes, classes.state

    def statistic(self, wanted: Statistic) -> Array:
        if "micro" not in self.state.statistics:
            needed = self.state.needs.statistics
            found = self._ranking().measure(needed, self.positives, self.negatives)
            self.state.statistics["micro"] = found
        return self.state.statistics["micro"][wanted]

    def _ranking(self) -> Ranking:
        state, parts, tables = self.state, [], []
        for place, problem in state.problems():
            occurs = np.zeros(state.size, bool)
            occurs[self.classes.segment[self.classes.place == place]] = True
            ranking = problem.ranking
            if isinstance(ranking, SpilledRanking):
                tables.append(_pooled_rows(ranking.tables[0], occurs))
            else:
                at = slice(None) if occurs.all() else occurs[ranking.rows.segments]
                parts.append((ranking, at))
        if tables:
            return SpilledRanking(state.size, tables, SortCache())

        def joined(column: Callable[[Ranking], Any]) -> Array:
            return np.concatenate([column(ranking)[..., at] for ranking, at in parts], axis=-1)

        columns = (joined(attrgetter(f"rows.{name}")) for name in ("segments", "score", "positive"))
        weight = None if ranking.weight is None else 1.0 * joined(attrgetter("weight"))
        return Ranking(
            SortInput(state.size, *columns),
            weight,
            cache=state.cache.setdefault("micro", SortCache()),
        )


def _pooled_rows(table: Table, occurs: Array) -> Table:
    """One class's spilled rows for the micro average, in the segments where the class occurs."""
    rows = {name: table[name] for name in ("segment", "score", "positive") if name in table}
    if "weight" in table:
        rows["weight"] = mapped(lambda weight: 1.0 * weight, table["weight"])
    if "segment" in table:
        return rows | {"chosen": mapped(occurs.take, table["segment"])}
    return rows if occurs[0] else {name: column[:0] for name, column in rows.items()}
