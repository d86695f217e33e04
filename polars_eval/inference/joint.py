"""Intervals for formulas of more sums than the four confusion counts.

The others are the unlabelled rows, cleared and flagged, and the value in each cell. As for counts
alone, each sum moves to its Poisson score limit. A cell's count and its value move together, so a
sum's part of the critical value is its correlation with the formula.

An array of sums has them on its first axis: the counts (tn, fp, fn, tp), any unlabelled rows, and
then the size of each cell's values above 0 and of those below.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from polars_eval.inference.counts import (
    count_array,
    finite_differences,
    score_limits,
    squared_counts,
    unseen_weights,
)
from polars_eval.inference.estimate import (
    SIDES,
    Estimate,
    by_cell,
    denominator_of,
    scale_of,
    span_of,
    widened,
)
from polars_eval.inference.influence import Influence, Records
from polars_eval.kernel.arrays import Array, effective_size, ratio
from polars_eval.metrics.metric import UNIT, Metric
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import COMPLETE, ROW_VALUE, Measure
from polars_eval.state.counts import Counts
from polars_eval.state.values import ABOVE_ZERO, BELOW_ZERO, REFUNDS, VALUE

TAIL, TAIL_IN_A_SHARE = 1.5, 0.4
"""How far values that vary widely raise a sum's upper limit, for the large ones that it missed. A
share needs less, as both of its sides miss them alike."""
SMALL_SAMPLE = 80
"""In a segment of this many rows, that allowance is doubled."""
BORROWED_ROWS = 20
"""A class with fewer rows than this learns most about its tail from the other class."""


def is_needed(metric: Metric[Any], counts: Counts) -> bool:
    """Whether the metric reads values, or both the complete rows and some unlabelled ones."""
    return metric.needs.value or _reads_unlabelled(metric, counts)


def _reads_unlabelled(metric: Metric[Any], counts: Counts) -> bool:
    mixed = metric.needs.unlabelled and not metric.label_free
    return mixed and counts.with_unlabelled is not counts


def _of_class(cells: Array) -> Array:
    return np.asarray((cells[0::2] + cells[1::2]).repeat(2, axis=0))


def _unlabelled(counts: Counts) -> Array:
    """The cleared and the flagged rows that are not complete."""
    extra = count_array(counts.with_unlabelled) - count_array(counts)
    extra = extra[:2] + extra[2:]
    return np.where(extra > 1e-12 * counts.total, extra, 0)  # Less than that is only rounding.


class _Values(NamedTuple):
    """The values of one sign in each of the four cells."""

    sign: int
    total: Array
    scale: Array
    unseen: Array
    """The value to expect of a row that the sample missed."""
    correlation: Array
    """The correlation of a cell's total with its count."""
    tail: Array
    """Times `TAIL`, this is what a sum's upper limit gains for each unit of z²."""

    @classmethod
    def of(cls, sign: int, counts: Counts, weight: Array, squares: Array) -> _Values:
        spread = ABOVE_ZERO if sign > 0 else BELOW_ZERO
        first, second = (np.maximum(count_array(counts.summed(name)), 0) for name in spread)
        total = count_array(counts.summed(REFUNDS)) + (sign > 0) * count_array(counts.summed(VALUE))
        total = np.where(first > 0, np.maximum(total, 0), 0)
        # A class with no such value takes the segment's. With none at all, the sums never move.
        known = _of_class(first) > 0
        own = [np.where(known, _of_class(s), s.sum(axis=0)) for s in (squares, first, second)]
        typical = np.nan_to_num(ratio(own[1], own[0]))
        # This is 1 for equal values, and else 1 more than their squared coefficient of variation.
        variety = np.fmax(ratio(ratio(own[2], own[1]), typical), 1)
        rows = effective_size(_of_class(weight), _of_class(squares)) * known
        pooled = np.fmax(ratio((variety * rows).sum(axis=0), rows.sum(axis=0)), 1)
        shrunk = (variety * rows + pooled * BORROWED_ROWS) / (rows + BORROWED_ROWS)
        variety = np.maximum(variety, shrunk)
        row = np.nan_to_num(unseen_weights(weight, squares))
        unseen = row * typical * variety
        scale = np.nan_to_num(scale_of(total, second, unseen))
        spreads = np.sqrt(squares + row**2) * np.sqrt(second + unseen**2)
        correlation = np.nan_to_num(ratio(first + row * unseen, spreads))
        # A small sample also understates how widely its values vary.
        size = effective_size(weight.sum(axis=0), squares.sum(axis=0))
        tail = scale * (np.sqrt(variety) - 1) * (1 + SMALL_SAMPLE / np.maximum(size, 20))
        return cls(sign, total, scale, typical * variety, correlation, tail)


class _Moved(Counts):
    """Other sums for the same rows, with the same total weight."""

    def __init__(self, model: JointModel, sums: Array) -> None:
        cells = model.cells
        self.sums = sums * ratio(model.sums[:cells].sum(axis=0), sums[:cells].sum(axis=0))
        self.model = model
        super().__init__(*self.sums[[3, 1, 2, 0]])

    @property
    def with_unlabelled(self) -> Counts:
        cleared, flagged = self.sums[4:6] if self.model.cells > 4 else (0, 0)
        return Counts(self.tp, self.fp + flagged, self.fn, self.tn + cleared)

    def summed(self, measure: Measure) -> Counts:
        tn, fp, fn, tp = sum(own.sign * self.sums[at] for at, own in self.model.values)  # type: ignore[misc]
        return Counts(tp, fp, fn, tn)

    def __getattr__(self, name: str) -> Any:
        """A formula may also name `n` or `n_missing`."""
        return getattr(self.model.counts, name)


class JointModel:
    """A metric of such sums, with the scale of each. The counts may be those of a sweep."""

    def __init__(self, metric: Metric[Any], counts: Counts, squared: Counts | None) -> None:
        self.metric, self.counts = metric, counts
        weight, squares = count_array(counts), count_array(squared or counts)
        parts = [(weight, scale_of(weight, squares, unseen_weights(weight, squares)))]
        if _reads_unlabelled(metric, counts):
            own = _unlabelled(counts), _unlabelled(squared or counts)
            typical = ratio(*(s.with_unlabelled.total for s in (squared or counts, counts)))
            # Rows that all have a label are no evidence that others could lack one.
            parts.append((own[0], scale_of(*own, typical) * own[0].any(axis=0)))
        self.cells = sum(len(part[0]) for part in parts)
        """How many of the sums count rows: four, or six with the unlabelled ones."""
        self.values: list[tuple[slice, _Values]] = []
        """The values of each sign that occurs, with their place among the sums."""
        for sign in (1, -1) if metric.needs.value else ():
            if sign > 0 or count_array(counts.summed(REFUNDS)).any():
                values = _Values.of(sign, counts, weight, squares)
                start = self.cells + 4 * len(self.values)
                self.values.append((slice(start, start + 4), values))
                parts.append((values.total, values.scale))
        self.sums, scale = map(np.vstack, zip(*parts, strict=True))
        self.scale = np.nan_to_num(scale)

    def formula(self, sums: Array) -> Array:
        return self.metric.formula(_Moved(self, sums))

    def slopes(self, at: Array) -> Array:
        """The formula's slope in each sum. It is 0 in one that never moves."""
        return np.nan_to_num(finite_differences(self.formula, at, self.scale))

    def interval(self, z: Array) -> Array:
        # The slopes are taken with a made-up row in each cell, so that an empty one has a say.
        padded = self.sums + self.scale
        pull = self.slopes(padded) * np.sqrt(self.scale) * np.sqrt(padded)
        joint = pull.copy()
        for at, values in self.values:
            joint[:4] += values.correlation * pull[at]
            joint[at] += values.correlation * pull[:4]
        # Where a count and a value cancel, rounding or the made-up rows may leave no variance.
        error = np.sqrt(np.maximum((pull * joint).sum(axis=0), 0))
        parts = np.nan_to_num(ratio(joint, error)).clip(-1, 1) * z
        ends = np.stack([self._at_limits(side * parts, z) for side in (-1, 1)])
        if len({part.needs.value for part in self.metric.named}) == 1:
            return ends
        # In a profit, a cell's value and its cost pull against each other, and the limits of each
        # then understate how far one more row can move their difference.
        normal = self.formula(self.sums) + SIDES * z * error
        return np.stack([np.fmin(ends[0], normal[0]), np.fmax(ends[1], normal[1])])

    def _at_limits(self, parts: Array, z: Array) -> Array:
        moved = np.where(self.scale > 0, score_limits(self.sums, self.scale, parts), self.sums)
        tail = TAIL_IN_A_SHARE if self.metric.range == UNIT else TAIL
        for at, values in self.values:
            moved[at] += tail * values.tail * z * np.maximum(parts[at], 0)
        return self.formula(moved)

    def influence(self, records: Records) -> Influence:
        slopes, terms = self.slopes(self.sums), []
        cells = [feature for feature, _ in by_cell(records, slopes[:4]).terms]
        if self.cells > 4:
            complete = records.column(COMPLETE)
            unlabelled = [(cells[flag] | cells[2 + flag]) & ~complete for flag in (0, 1)]
            cells = [cell & complete for cell in cells]
            terms += list(zip(unlabelled, slopes[4:6], strict=True))
        terms += list(zip(cells, slopes[:4], strict=True))
        slope = Influence(terms).per_record(records.segment)
        for at, values in self.values:
            own = Influence(list(zip(cells, slopes[at], strict=True))).per_record(records.segment)
            slope += own * np.maximum(values.sign * records.column(ROW_VALUE), 0)
        return records.single(slope)


def unseen_disagreement(metric: Metric[Any], state: BinaryState) -> Array:
    """As `counts.unseen_disagreement`, for a row that also has a value."""
    model = JointModel(metric, state, squared_counts(state))
    slopes, scale = model.slopes(model.sums + model.scale), model.scale[:4]
    rows = [slopes[:4], *(slopes[at] * values.unseen for at, values in model.values)]
    flagging = sum(abs(row[1::2] - row[0::2]) for row in rows)
    return np.asarray(((flagging * (scale[1::2] - scale[0::2])) ** 2).sum(axis=0))


def estimate(metric: Metric[Any], state: BinaryState) -> Estimate:
    model = JointModel(metric, state, squared_counts(state))
    found = Estimate(
        metric,
        state.with_unlabelled if model.cells > 4 else state,
        1.0 * metric.estimate(state),
        lambda z, design: model.interval(widened(z, design)),
        model.influence,
        span=span_of(metric),
    )
    found.denominator = denominator_of(metric, state)
    return found
