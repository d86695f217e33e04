"""Rows in order of their scores, and the three things that results read from that order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array, fold_runs, group_of, running_sum
from polars_eval.kernel.curves import Choice, Curve, continued, kept_points, points_in
from polars_eval.kernel.sorting import Block, SortInput, one_block, sorted_blocks
from polars_eval.kernel.steps import RocSteps, Statistic, StepLayout, following
from polars_eval.kernel.threads import in_threads
from polars_eval.kernel.ties import collapsed, common_scores

MOST_CACHED = 1 << 24
"""The order of more rows than this is not kept, as it takes about as much memory as they do."""


@dataclass
class SortCache:
    """The order of one set of rows, kept for further questions and for resamples."""

    blocks: list[Block] | None = None
    whole: Block | None = None
    layout: StepLayout | None = None


@dataclass
class Ranking:
    """Scored rows with their weights. `count` says how many rows of the log each stands for."""

    rows: SortInput
    weight: Array | None = None
    count: Array | None = None
    cache: SortCache = field(default_factory=SortCache)
    squares: Callable[[], Array] | None = None
    """Gives the summed squares of each row's weights, where they differ from `weight`."""
    amounts: dict[str, Array] = field(default_factory=dict)
    """More numbers for each row, which `curve` adds up as it does the weights."""

    def _pieces(self, with_squares: bool) -> Iterator[Ranking]:
        """Rankings in memory, none empty, that follow one another and together make this one."""
        if len(self.rows.score):
            yield self._with_ties_counted(with_squares)[0]

    def _with_ties_counted(self, with_squares: bool) -> tuple[Ranking, Array | None]:
        """An equal ranking with fewer rows, and a row here for each of its rows, if that pays."""
        is_resampled = self.weight is not None and self.weight.ndim > 1
        if is_resampled or self.cache.blocks or (common := common_scores(self.rows)) is None:
            return self, None
        squares = self.squares() if self.squares and with_squares else None
        given = {"weight": self.weight, "count": self.count, "squares": squares, **self.amounts}
        amounts = {name: values for name, values in given.items() if values is not None}
        rows, count, sums, row = collapsed(self.rows, common, amounts)
        fewer = Ranking(rows, sums.get("weight", count), sums.get("count", count))
        fewer.amounts = {name: sums[name] for name in self.amounts}
        fewer.squares = None if squares is None else lambda: sums["squares"]
        return fewer, row

    def _blocks(self) -> Iterable[Block]:
        if len(self.rows.score) > MOST_CACHED:
            return sorted_blocks(self.rows)
        if self.cache.blocks is None:
            self.cache.blocks = list(sorted_blocks(self.rows))
        return self.cache.blocks

    def _whole(self) -> Block:
        if self.cache.whole is None:
            blocks = self.cache.blocks
            self.cache.whole = Block.joined(blocks) if blocks else one_block(self.rows)
        return self.cache.whole

    def measure(
        self, statistics: Sequence[Statistic], positives: Array, negatives: Array
    ) -> dict[Statistic, Array]:
        """The statistics of each segment, given the total weight of its two classes."""
        found = {statistic: np.zeros(positives.shape) for statistic in statistics}
        with_squares = any(each.uses_squares for each in statistics)
        blocks = (
            steps
            for piece in self._pieces(with_squares)
            for steps in piece._steps(positives, negatives, with_squares)
        )
        folds = [np.maximum if statistic.largest else np.add for statistic in found]

        def parts_of(steps: RocSteps) -> tuple[slice, list[Array]]:
            steps.add_carry()
            with np.errstate(all="ignore"):  # Each thread has its own setting.
                terms = zip(folds, (statistic.term(steps) for statistic in found), strict=True)
                parts = [fold_runs(fold, term, steps.layout.bounds) for fold, term in terms]
            return steps.layout.block.segments, parts

        for segments, parts in in_threads(parts_of, following(blocks)):
            for fold, total, part in zip(folds, found.values(), parts, strict=True):
                fold(total[..., segments], part, out=total[..., segments])
        return found

    def _steps(self, positives: Array, negatives: Array, with_squares: bool) -> Iterable[RocSteps]:
        """The steps of each block, counted from the block's own start."""
        squares = self.squares() if self.squares and with_squares else None

        def steps_of(layout: StepLayout) -> RocSteps:
            steps = layout.steps(self.weight, positives, negatives)
            if squares is not None:
                steps.by_squares = layout.steps(squares, positives, negatives)
            return steps

        if positives.ndim > 1:  # Resamples share one layout of all the rows.
            self.cache.layout = self.cache.layout or StepLayout(self._whole())
            return [steps_of(self.cache.layout)]
        return in_threads(lambda block: steps_of(StepLayout(block)), self._blocks())

    def _points(self) -> Iterator[tuple[Curve, Array | None]]:
        fewer, row = self._with_ties_counted(with_squares=False)
        for points, weighted in in_threads(fewer._points_in, fewer._blocks()):
            yield points if row is None else replace(points, row=row.take(points.row)), weighted

    def _points_in(self, block: Block) -> tuple[Curve, Array | None]:
        return points_in(block, self.weight, self.count, self.amounts)

    def curve_in_blocks(self) -> Iterator[Callable[[], Curve]]:
        """The points of `curve`, a block at a time. Any thread can finish a block."""
        return continued(self._points())

    def _chosen_points(self, choose: Choice | None) -> list[Curve]:
        def chosen(finish: Callable[[], Curve]) -> Curve:
            points = finish()
            if choose is None or not len(points.row):
                return points
            with np.errstate(all="ignore"):  # Each thread has its own setting.
                return points.take(kept_points(points, choose(points)))

        return list(in_threads(chosen, self.curve_in_blocks()))

    def curve(self, choose: Choice | None = None) -> Curve:
        """The counts at every distinct score, or only at the points that `choose` keeps."""
        if not len(self.rows.score):
            return self._points_in(one_block(self.rows))[0]
        return Curve.joined(self._chosen_points(choose))

    def squared(self) -> Ranking:
        """The same rows, weighed by the squares of their weights."""
        return self if self.squares is None else replace(self, weight=self.squares(), squares=None)

    def in_order(self) -> SortedRows:
        return SortedRows(self._whole(), self.rows.size, self.weight)

    def scores_at(self, points: Curve) -> Array:
        """The points' scores as Float64, with -0.0 made 0.0."""
        return np.asarray(self.rows.score.take(points.row).astype(np.float64) + 0.0)

    def by_rivals_above(self, factor: Array, offset: Array) -> Array:
        """For each row, a linear function of the other class's weight above it in its segment.

        Ties count half. `factor` and `offset` are indexed by 2 × segment + label.
        """
        found = np.empty(len(self.rows.score))

        def carried_on() -> Iterator[tuple[Block, Array, Array]]:
            segment, carried = -1, np.zeros(2)
            for block, rivals, ends in in_threads(self._rivals_in, self._blocks()):
                carried = carried * (block.segments.start == segment)
                yield block, rivals, carried
                segment = block.segments.stop - 1
                carried = ends + carried * (len(block.segment_bounds) == 2)

        def fill(item: tuple[Block, Array, Array]) -> None:
            block, rivals, carried = item
            bounds, cells = block.segment_bounds, slice(2 * block.segments.start, None)
            rivals[: bounds[1]] += carried.take(block.positive[: bounds[1]].view(np.uint8))
            own = np.repeat(2 * np.arange(len(bounds) - 1), np.diff(bounds))
            own += block.positive
            rivals *= factor[cells].take(own)
            rivals += offset[cells].take(own)
            found[block.row] = rivals

        if len(found):
            list(in_threads(fill, carried_on()))
        return found

    def _rivals_in(self, block: Block) -> tuple[Block, Array, Array]:
        """The block, the rivals above each of its rows, and in its whole last segment by label."""
        ties = None if block.tied is None else block.tie_bounds
        bounds = block.segment_bounds
        if ties is None and self.weight is None:
            return block, *_distinct_rivals(block.positive, bounds)
        if ties is not None:
            bounds = np.searchsorted(ties, bounds)
        weight = np.int64(1) if self.weight is None else self.weight.take(block.row)
        positive = weight * block.positive
        above, ends = [], []
        for own in positive, weight - positive:
            level = own if ties is None else np.add.reduceat(own, ties[:-1])
            through = running_sum(level, bounds)
            halfway = through - level / 2
            above.append(halfway if ties is None else np.repeat(halfway, np.diff(ties)))
            ends.append(through[-1])
        return block, np.where(block.positive, above[1], above[0]), np.array(ends, np.float64)


def _distinct_rivals(positive: Array, bounds: Array) -> tuple[Array, Array]:
    """`Ranking._rivals_in` where no rows tie or have weights, so that it only has to count.

    The k-th row of its class, at place i, has i - k rows of the other class above it.
    """
    rivals, ends = np.empty(len(positive)), []
    for own in ~positive, positive:
        places = np.flatnonzero(own)
        first = np.searchsorted(places, bounds)
        earlier = np.repeat((bounds - first)[:-1], np.diff(first))
        rivals[places] = places - np.arange(len(places)) - earlier
        ends.append(first[-1] - first[-2])
    return rivals, np.array(ends[::-1], np.float64)


class SortedRows:
    """All the rows in rank order, for arithmetic that gives a value for each of them."""

    def __init__(self, block: Block, size: int, weight: Array | None) -> None:
        self.block, self.size, self.row, self.positive = block, size, block.row, block.positive
        self.weight = np.ones(len(self.row)) if weight is None else 1.0 * weight.take(self.row)
        self.rise = self.weight * self.positive
        """The weight of each positive row, and 0 for a negative one."""
        self.tp0, self.tp1 = self.above(self.rise)
        self.fp0, self.fp1 = self.above(self.weight - self.rise)

    @cached_property
    def segment(self) -> Array:
        return np.asarray(group_of(self.block.segment_bounds) + self.block.segments.start)

    @cached_property
    def positives(self) -> Array:
        return self.total(self.rise).take(self.segment)

    @cached_property
    def negatives(self) -> Array:
        return self.total(self.weight - self.rise).take(self.segment)

    def total(self, values: Array, fold: np.ufunc = np.add) -> Array:
        """The sum, or another fold, of the values in each segment."""
        found = np.zeros(self.size, values.dtype)
        found[self.block.segments] = fold_runs(fold, values, self.block.segment_bounds)
        return found

    def above(self, values: Array) -> tuple[Array, Array]:
        """For each row, the sum over its segment's higher scores, without and with its own."""
        ties = self.block.tie_bounds
        bounds = np.searchsorted(ties, self.block.segment_bounds)
        through = running_sum(fold_runs(np.add, values, ties), bounds)
        before = np.roll(through, 1)
        before[bounds[:-1][np.diff(bounds) > 0]] = 0
        return np.repeat(before, np.diff(ties)), np.repeat(through, np.diff(ties))

    def in_row_order(self, values: Array) -> Array:
        found = np.empty(len(values))
        found[self.row] = values
        return found
