"""Cumulative counts at every distinct score: the points behind sweeps, curves and lift."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array, running_sum
from polars_eval.kernel.sorting import Block


@dataclass
class Curve:
    """Points by segment and then by descending score. Each counts the rows at or above its score.

    `tp` and `fp` are the summed weights of the positives and of the negatives, `n` is the number
    of rows, and `row` is the number of one row that has the point's score.
    """

    segment: Array
    row: Array
    tp: Array
    fp: Array
    n: Array
    sums: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    """`tp` and `fp` again for each of `Ranking.amounts`, which takes the place of the weight."""

    def _arrays(self) -> list[Array]:
        return [self.segment, self.row, self.tp, self.fp, self.n, *chain(*self.sums.values())]

    def _like(self, arrays: Iterable[Array]) -> Curve:
        segment, row, tp, fp, n, *others = arrays
        pairs = zip(others[::2], others[1::2], strict=True)
        return Curve(segment, row, tp, fp, n, dict(zip(self.sums, pairs, strict=True)))

    @classmethod
    def joined(cls, parts: Sequence[Curve]) -> Curve:
        return parts[0]._like(map(np.concatenate, zip(*map(cls._arrays, parts), strict=True)))

    def take(self, at: Array) -> Curve:
        return self._like(values.take(at) for values in self._arrays())

    def continue_from(self, before: Curve) -> None:
        """Add the counts of an earlier point to those of this curve's first segment."""
        for own, earlier in zip(self._arrays()[2:], before._arrays()[2:], strict=True):
            own[: self.bounds[1]] += earlier

    @cached_property
    def bounds(self) -> Array:
        """Where each segment that has points starts, followed by where the last one ends."""
        if not len(self.segment):
            return np.zeros(1, np.int64)
        span = int(self.segment[-1] - self.segment[0]) + 1
        return np.unique(np.searchsorted(self.segment, self.segment[0] + np.arange(span + 1)))

    def at_end(self, values: Array) -> Array:
        """For each point, the entry of `values` at the last point of its segment."""
        return np.repeat(values[self.bounds[1:] - 1], np.diff(self.bounds))

    def of_segment(self, values: Array) -> Array:
        """Each point's entry in an array that has one for every segment."""
        return np.repeat(values.take(self.segment[self.bounds[:-1]]), np.diff(self.bounds))

    def increase(self, values: Array) -> Array:
        """For each point, how much a cumulative count has grown since the point before."""
        grown = np.diff(values, prepend=values.dtype.type(0))
        grown[self.bounds[:-1]] = values[self.bounds[:-1]]
        return grown


Choice: TypeAlias = Callable[[Curve], Array]
"""From the points of one block to a mask of those to keep."""


def points_in(
    block: Block, weight: Array | None, count: Array | None, amounts: Mapping[str, Array] = {}
) -> tuple[Curve, Array | None]:
    """The block's points, counted from its own start, and a mask of those with any weight."""
    row, bounds = block.row, block.segment_bounds
    if count is None:
        n = np.arange(1, len(row) + 1)
        n -= np.repeat(bounds[:-1], np.diff(bounds))
    else:
        n = running_sum(count.take(row), bounds)
    last: slice | Array = slice(None)
    lengths = np.diff(bounds)
    if block.tied is not None:
        last = block.tie_bounds[1:] - 1
        lengths = np.diff(np.searchsorted(block.tie_bounds, bounds))
    segment, n = np.repeat(np.arange(block.segments.start, block.segments.stop), lengths), n[last]

    def by_class(own: Array) -> tuple[Array, Array]:
        positive = own * block.positive
        return running_sum(positive, bounds)[last], running_sum(own - positive, bounds)[last]

    sums = {name: by_class(values.take(row)) for name, values in amounts.items()}
    if weight is None:
        tp = running_sum(block.positive.astype(np.int64), bounds)[last]
        return Curve(segment, row[last], tp, n - tp, n, sums), None
    own = weight.take(row)
    tie_weight = own if block.tied is None else np.add.reduceat(own, block.tie_bounds[:-1])
    return Curve(segment, row[last], *by_class(own), n, sums), tie_weight > 0


def continued(blocks: Iterable[tuple[Curve, Array | None]]) -> Iterator[Callable[[], Curve]]:
    """For each block, a function that gives its points, counted on from the blocks before.

    Only one point passes from block to block, so any thread can call the functions, once each.
    They drop a score whose rows all have zero weight.
    """

    def finish(points: Curve, weighted: Array | None, before: Curve | None) -> Curve:
        if before is not None:
            points.continue_from(before)
        if weighted is None or weighted.all():
            return points
        return points.take(np.flatnonzero(weighted))

    end = None
    for points, weighted in blocks:
        before = end if end is not None and end.segment[0] == points.segment[0] else None
        end = points.take(np.array([-1]))
        if before is not None and before.segment[0] == end.segment[0]:
            end.continue_from(before)
        yield partial(finish, points, weighted, before)


def kept_points(points: Curve, keep: Array) -> Array:
    """The places in a mask, and those of each segment's first and last point in the block.

    So a choice of points need not look beyond its block.
    """
    keep[points.bounds[:-1]] = keep[points.bounds[1:] - 1] = True
    return np.flatnonzero(keep)
