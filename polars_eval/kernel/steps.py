"""The steps of the ROC curve in one block of sorted rows. Ranking metrics are sums over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array, running_sum
from polars_eval.kernel.sorting import Block


@dataclass(frozen=True)
class Statistic:
    """The sum, or the largest, of a term that is never negative, over the steps of a ROC curve."""

    name: str
    term: Callable[[RocSteps], Array] = field(compare=False)
    largest: bool = False
    uses_squares: bool = False


DISCORDANT = Statistic("discordant pairs, twice", lambda s: s.rise * (s.fp0 + s.fp1))


class StepLayout:
    """Where a block's ROC curve steps up: at each distinct score that a positive row has.

    The curve is flat between those scores, so no ranking metric needs the others. For each step,
    `p0` and `n0` count the block's positive and negative rows above its score, and `p1` and `n1`
    those above or at it. None of this depends on the weights, so resamples share it.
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

    def steps(self, weight: Array | None, positives: Array, negatives: Array) -> RocSteps:
        rows = (None, None) if weight is None else self._rows
        tp0, tp1, tp_end = self._cumulative(weight, rows[0], self.positive_bounds, self.p0, self.p1)
        fp0, fp1, fp_end = self._cumulative(weight, rows[1], self.negative_bounds, self.n0, self.n1)
        return RocSteps(self, tp0, tp1, fp0, fp1, tp_end, fp_end, positives, negatives)

    def _cumulative(
        self, weight: Array | None, rows: Array | None, bounds: Array, before: Array, after: Array
    ) -> tuple[Array, Array, Array]:
        """One class's weight in its segment before each step, after it, and at the block's end."""
        start = self.per_step(bounds[:-1])
        if weight is None or rows is None:
            low = np.subtract(before, start, dtype=np.float64)
            high = low if after is before else np.subtract(after, start, dtype=np.float64)
            return low, high, np.diff(bounds[-2:]).astype(np.float64)
        sums = running_sum(weight.take(rows, axis=-1), bounds)

        def upto(index: Array, start: Array) -> Array:
            if not len(rows):
                return np.zeros((*weight.shape[:-1], len(index)))
            found = sums.take(index - 1, axis=-1).astype(np.float64, copy=False)
            found[..., np.flatnonzero(index == start)] = 0
            return found

        low = upto(before, start)
        return low, low if after is before else upto(after, start), upto(bounds[-1:], bounds[-2:-1])


@dataclass
class RocSteps:
    """At each step, the ROC curve goes from (`fp0`, `tp0`) to (`fp1`, `tp1`), in summed weights.

    `tp_end` and `fp_end` are the counts where the block ends, for the next block to go on from.
    """

    layout: StepLayout
    tp0: Array
    tp1: Array
    fp0: Array
    fp1: Array
    tp_end: Array
    fp_end: Array
    all_positives: Array
    all_negatives: Array
    by_squares: RocSteps | None = None
    """The same steps in summed squares of the weights, where those differ and are needed."""
    carry: tuple[Array, Array] | None = None
    """The counts with which earlier blocks ended inside this block's first segment."""

    @property
    def squared(self) -> RocSteps:
        return self.by_squares or self

    def of_segment(self, values: Array) -> Array:
        """Each step's entry in an array that has one for every segment."""
        return self.layout.per_step(values[..., self.layout.block.segments])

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
        block = self.layout.block
        return np.asarray(
            block.packing.rows.score[block.packing.row(block.keys[self.layout.begin[steps]])]
        )

    def follow(self, earlier: RocSteps) -> None:
        """Carry on from the block before, if it ended inside this block's first segment."""
        if self.by_squares is not None:
            self.by_squares.follow(earlier.squared)
        if earlier.layout.block.segments.stop - 1 != self.layout.block.segments.start:
            return
        self.carry = earlier.tp_end, earlier.fp_end
        if len(self.layout.bounds) == 2:
            self.tp_end, self.fp_end = self.tp_end + earlier.tp_end, self.fp_end + earlier.fp_end

    def add_carry(self) -> None:
        """Count the steps from the start of their segment. Any thread can do this."""
        if self.by_squares is not None:
            self.by_squares.add_carry()
        if self.carry is None:
            return
        first, pairs = slice(0, self.layout.bounds[1]), [(self.tp0, self.tp1), (self.fp0, self.fp1)]
        for (low, high), carry in zip(pairs, self.carry, strict=True):
            low[first] += carry
            if high is not low:
                high[first] += carry


def following(blocks: Iterable[RocSteps]) -> Iterator[RocSteps]:
    """Give each block its `carry`."""
    earlier = None
    for steps in blocks:
        if earlier is not None:
            steps.follow(earlier)
        yield (earlier := steps)
