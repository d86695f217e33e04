"""What ranked rows say: the steps of the ROC curve, each row's place, each score's counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from polars_eval.state.arrays import Array, bounds_of, fold_runs, group_of, running_sum, sum_by
from polars_eval.state.needs import Statistic
from polars_eval.state.sorting import Block, Scores, map_blocks, one_block


class Stairs:
    """A block's distinct scores that hold a positive, found once for any weights.

    Between them the ROC curve is flat, so no ranking metric needs the other scores.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.positives = np.flatnonzero(block.positive)
        if block.tied is None:
            self.begin = self.positives
            self.p0 = np.arange(len(self.positives))
            self.p1 = self.p0 + 1
            self.n0 = self.n1 = self.positives - self.p0
        else:
            bounds = block.tie_bounds
            before = np.concatenate([[0], np.cumsum(block.positive, dtype=np.int32)]).take(bounds)
            held = np.flatnonzero(before[1:] != before[:-1])
            self.begin, self.p0, self.p1 = (
                bounds.take(held),
                before.take(held),
                before[1:].take(held),
            )
            self.n0, self.n1 = self.begin - self.p0, bounds[1:].take(held) - self.p1
        self.bounds = np.searchsorted(self.begin, block.segment_bounds)
        self.positive_bounds = np.searchsorted(self.positives, block.segment_bounds)
        self.negative_bounds = block.segment_bounds - self.positive_bounds

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        row = self.block.row
        return row.take(self.positives), row.compress(~self.block.positive)

    def per_step(self, values: Array) -> Array:
        """A value for each of the block's segments, repeated for each of its steps."""
        return values if values.shape[-1] == 1 else np.repeat(values, np.diff(self.bounds), axis=-1)

    def steps(self, mass: Array | None, positives: Array, negatives: Array) -> Steps:
        rows = (None, None) if mass is None else self._rows
        tp0, tp1, tp_end = self._climb(mass, rows[0], self.positive_bounds, self.p0, self.p1)
        fp0, fp1, fp_end = self._climb(mass, rows[1], self.negative_bounds, self.n0, self.n1)
        return Steps(self, tp0, tp1, fp0, fp1, tp_end, fp_end, positives, negatives)

    def _climb(
        self, mass: Array | None, rows: Array | None, bounds: Array, before: Array, after: Array
    ) -> tuple[Array, Array, Array]:
        """One class's mass in its segment before each step, after it, and at the block's end."""
        start = self.per_step(bounds[:-1])
        if mass is None or rows is None:
            low = np.subtract(before, start, dtype=np.float64)
            high = low if after is before else np.subtract(after, start, dtype=np.float64)
            return low, high, np.diff(bounds[-2:]).astype(np.float64)
        climbed = running_sum(mass.take(rows, axis=-1), bounds)

        def upto(index: Array, start: Array) -> Array:
            if not len(rows):
                return np.zeros((*mass.shape[:-1], len(index)))
            found = climbed.take(index - 1, axis=-1).astype(np.float64, copy=False)
            found[..., np.flatnonzero(index == start)] = 0
            return found

        low = upto(before, start)
        return low, low if after is before else upto(after, start), upto(bounds[-1:], bounds[-2:-1])


@dataclass
class Steps:
    """At each step, the ROC curve goes from (`fp0`, `tp0`) to (`fp1`, `tp1`), in mass."""

    stairs: Stairs
    tp0: Array
    tp1: Array
    fp0: Array
    fp1: Array
    tp_end: Array
    fp_end: Array
    all_positives: Array
    all_negatives: Array

    def of_segment(self, values: Array) -> Array:
        """Each step's entry in an array that has one for every segment."""
        return self.stairs.per_step(values[..., self.stairs.block.segments])

    @cached_property
    def positives(self) -> Array:
        return self.of_segment(self.all_positives)

    @cached_property
    def negatives(self) -> Array:
        return self.of_segment(self.all_negatives)

    @cached_property
    def rise(self) -> Array:
        return np.asarray(self.tp1 - self.tp0)

    def score(self, steps: Array) -> Array:
        block = self.stairs.block
        return np.asarray(
            block.packing.rows.score[block.packing.row(block.keys[self.stairs.begin[steps]])]
        )

    def follow(self, earlier: Steps) -> None:
        """Carry on from the block before, if it ended inside this block's first segment."""
        if earlier.stairs.block.segments.stop - 1 != self.stairs.block.segments.start:
            return
        first = slice(0, self.stairs.bounds[1])
        for low, high, carry in (
            (self.tp0, self.tp1, earlier.tp_end),
            (self.fp0, self.fp1, earlier.fp_end),
        ):
            low[first] += carry
            if high is not low:
                high[first] += carry
        if len(self.stairs.bounds) == 2:
            self.tp_end, self.fp_end = self.tp_end + earlier.tp_end, self.fp_end + earlier.fp_end


@dataclass
class Levels:
    """Every distinct score of every segment, descending, with what its rows add up to."""

    segment: Array
    bounds: Array
    score: Array
    positives: Array
    negatives: Array
    n: Array

    def live(self) -> Levels:
        """Without the scores of zero weight, whose rows the next score down counts in its `n`."""
        live = self.positives + self.negatives > 0
        if live.all():
            return self
        segment = self.segment[live]
        bounds = bounds_of(segment, len(self.bounds) - 1)
        host = np.minimum(np.cumsum(live) - live, bounds[self.segment + 1] - 1)
        hosted = host >= bounds[self.segment]
        n = sum_by(self.n[hosted], host[hosted], len(segment))
        return Levels(
            segment, bounds, self.score[live], self.positives[live], self.negatives[live], n
        )

    def climb(self, values: Array) -> tuple[Array, Array]:
        """For each score, the sum of `values` from the top down to it, and over its segment."""
        down_to = running_sum(values, self.bounds)
        lengths = np.diff(self.bounds)
        return down_to, np.repeat(down_to[self.bounds[1:][lengths > 0] - 1], lengths[lengths > 0])


@dataclass
class Ranking:
    """Scored rows with their weights. `sorted` is shared by the resamples of the same rows."""

    rows: Scores
    mass: Array | None = None
    count: Array | None = None
    sorted: dict[str, Stairs] = field(default_factory=dict)

    def _whole(self) -> Stairs:
        if not self.sorted:
            self.sorted["stairs"] = Stairs(one_block(self.rows))
        return self.sorted["stairs"]

    def measure(
        self, statistics: Sequence[Statistic], positives: Array, negatives: Array
    ) -> dict[Statistic, Array]:
        """The statistics per segment, all from one sort, given each segment's totals."""
        found = {statistic: np.zeros(positives.shape) for statistic in statistics}
        if not len(self.rows.score):
            return found
        blocks = (
            [self._whole().steps(self.mass, positives, negatives)]
            if positives.ndim > 1
            else map_blocks(lambda b: Stairs(b).steps(self.mass, positives, negatives), self.rows)
        )
        earlier = None
        for steps in blocks:
            if earlier is not None:
                steps.follow(earlier)
            for statistic, total in found.items():
                fold = np.maximum if statistic.largest else np.add
                part = total[..., steps.stairs.block.segments]
                fold(part, fold_runs(fold, statistic.term(steps), steps.stairs.bounds), out=part)
            earlier = steps
        return found

    def levels(self) -> Levels:
        parts = list(map_blocks(self._levels_of, self.rows))
        if not parts:
            parts = [self._levels_of(one_block(self.rows))]
        segment, score, positives, negatives, n = map(np.concatenate, zip(*parts, strict=True))
        return Levels(
            segment, bounds_of(segment, self.rows.size), score, positives, negatives, n
        ).live()

    def _levels_of(self, block: Block) -> tuple[Array, ...]:
        row, bounds = block.row, block.tie_bounds

        def total(values: Array) -> Array:
            return values if block.tied is None else np.add.reduceat(values, bounds[:-1])

        mass = np.ones(len(row), np.int64) if self.mass is None else self.mass.take(row)
        positive = mass * block.positive
        segment = group_of(np.searchsorted(bounds, block.segment_bounds)) + block.segments.start
        score = self.rows.score.take(row.take(bounds[:-1])).astype(np.float64) + 0.0
        n = np.diff(bounds) if self.count is None else total(self.count.take(row))
        return segment, score, total(positive), total(mass - positive), n

    def rivals_above(self) -> Array:
        """For each row, the other class's mass above it in its segment; ties count half."""
        block = self._whole().block
        row, ties = block.row, block.tie_bounds
        bounds = np.searchsorted(ties, block.segment_bounds)
        mass = np.ones(len(row), np.int64) if self.mass is None else self.mass.take(row, axis=-1)

        def above(own: Array) -> Array:
            level = own if block.tied is None else fold_runs(np.add, own, ties)
            halfway = running_sum(level, bounds) - level / 2
            return halfway if block.tied is None else np.repeat(halfway, np.diff(ties), axis=-1)

        positive = mass * block.positive
        in_row_order = np.empty(mass.shape)
        in_row_order[..., row] = np.where(block.positive, above(mass - positive), above(positive))
        return in_row_order
