"""Rows in order of their scores, and the three things that results read from that order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from polars_eval.kernel import sorting
from polars_eval.kernel.arrays import Array, fold_runs, running_sum
from polars_eval.kernel.curves import Choice, Curve, chosen_points, points_in
from polars_eval.kernel.sorting import Block, SortInput, one_block, sorted_blocks
from polars_eval.kernel.steps import Statistic, StepLayout
from polars_eval.kernel.threads import in_threads


@dataclass
class SortCache:
    """The order of one set of rows, kept for further questions and for resamples."""

    blocks: list[Block] | None = None
    whole: StepLayout | None = None


@dataclass
class Ranking:
    """Scored rows with their weights. `count` says how many rows of the log each stands for."""

    rows: SortInput
    weight: Array | None = None
    count: Array | None = None
    cache: SortCache = field(default_factory=SortCache)

    def _blocks(self) -> Iterable[Block]:
        if len(self.rows.score) > sorting.SLAB:  # Holding all their keys would double the memory.
            return sorted_blocks(self.rows)
        if self.cache.blocks is None:
            self.cache.blocks = list(sorted_blocks(self.rows))
        return self.cache.blocks

    def _whole(self) -> StepLayout:
        if self.cache.whole is None:
            self.cache.whole = StepLayout(one_block(self.rows))
        return self.cache.whole

    def measure(
        self, statistics: Sequence[Statistic], positives: Array, negatives: Array
    ) -> dict[Statistic, Array]:
        """The statistics of each segment, given the total weight of its two classes."""
        found = {statistic: np.zeros(positives.shape) for statistic in statistics}
        if not len(self.rows.score):
            return found
        totals = self.weight, positives, negatives
        blocks = (
            [self._whole().steps(*totals)]
            if positives.ndim > 1
            else in_threads(lambda block: StepLayout(block).steps(*totals), self._blocks())
        )
        earlier = None
        for steps in blocks:
            if earlier is not None:
                steps.follow(earlier)
            for statistic, total in found.items():
                fold = np.maximum if statistic.largest else np.add
                part = total[..., steps.layout.block.segments]
                fold(part, fold_runs(fold, statistic.term(steps), steps.layout.bounds), out=part)
            earlier = steps
        return found

    def curve(self, choose: Choice | None = None) -> Curve:
        """The counts at every distinct score, or only at the points that `choose` keeps."""
        points = partial(points_in, weight=self.weight, count=self.count)
        if not len(self.rows.score):
            return points(one_block(self.rows))[0]
        return Curve.joined(list(chosen_points(in_threads(points, self._blocks()), choose)))

    def scores_at(self, points: Curve) -> Array:
        """The points' scores as Float64, with -0.0 made 0.0."""
        return np.asarray(self.rows.score.take(points.row).astype(np.float64) + 0.0)

    def rivals_above(self) -> Array:
        """For each row, the other class's weight above it in its segment; ties count half."""
        block = self._whole().block
        row, ties = block.row, block.tie_bounds
        bounds = np.searchsorted(ties, block.segment_bounds)
        weight = (
            np.ones(len(row), np.int64) if self.weight is None else self.weight.take(row, axis=-1)
        )

        def above(own: Array) -> Array:
            level = own if block.tied is None else fold_runs(np.add, own, ties)
            halfway = running_sum(level, bounds) - level / 2
            return halfway if block.tied is None else np.repeat(halfway, np.diff(ties), axis=-1)

        positive = weight * block.positive
        in_row_order = np.empty(weight.shape)
        in_row_order[..., row] = np.where(block.positive, above(weight - positive), above(positive))
        return in_row_order
