"""The confusion counts of one score at many thresholds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from polars_eval.inputs.arguments import require_size
from polars_eval.inputs.thresholds import Grid
from polars_eval.kernel.arrays import Array, bounds_of, sum_by
from polars_eval.kernel.curves import Curve
from polars_eval.kernel.ranking import Ranking
from polars_eval.state.base import State
from polars_eval.state.columns import ACTUAL, SEGMENT, SQUARED_WEIGHT, Measure, weight_column
from polars_eval.state.counts import Counts
from polars_eval.state.problems import BinaryProblem


class Sweep(Counts):
    """The counts at each threshold of each segment, from the highest threshold down."""

    def __init__(self, state: State, segment: Array, threshold: Array, *counts: Array) -> None:
        super().__init__(*counts)
        self.state, self.segment, self.threshold = state, segment, threshold
        self.ends: Callable[[Any], Array] | None = None
        """Gives a metric's interval at each threshold, once intervals have been asked for."""

    @property
    def n(self) -> Array:
        return self.state.n[self.segment]

    @property
    def n_missing(self) -> Array:
        return self.state.n_missing[self.segment]

    @classmethod
    def at_scores(
        cls, problem: BinaryProblem, choose: Callable[[Sweep], Array] | None = None
    ) -> Sweep:
        """At every distinct score, or at those that `choose` keeps and a few more.

        `choose` gets one block of the counts at a time, without thresholds, and gives a mask.
        """
        state, ranking = problem.state, problem.ranking

        def chosen(points: Curve) -> Array:
            assert choose is not None
            fn = np.maximum(problem.positives.take(points.segment) - points.tp, 0)
            tn = np.maximum(problem.negatives.take(points.segment) - points.fp, 0)
            return choose(cls(state, points.segment, np.empty(0), points.tp, points.fp, fn, tn))

        return cls._at_points(state, ranking, ranking.curve(None if choose is None else chosen))

    @classmethod
    def of(cls, problem: BinaryProblem, grid: Grid | None, squared: bool = False) -> Sweep:
        """At the grid's thresholds or else at every score. `squared` sums the weights' squares."""
        if grid is not None:
            return cls.at_grid(problem, grid, SQUARED_WEIGHT if squared else None)
        ranking = problem.ranking.squared() if squared else problem.ranking
        return cls._at_points(problem.state, ranking, ranking.curve())

    @classmethod
    def shortlisted(
        cls, problem: BinaryProblem, choose: Callable[..., Array], squared: bool
    ) -> list[Sweep]:
        """The sweep at the scores that `choose` keeps, and if `squared` also in squared weights.

        `choose` gets one block of each sweep at a time, and gives a mask. The first and the last
        score that a segment has in a block are always kept.
        """
        state, ranking = problem.state, problem.ranking
        rankings = [ranking, ranking.squared()] if squared else [ranking]
        totals = [(problem.positives, problem.negatives)] * len(rankings)
        if state.settings.weighted:  # Only a curve's own end makes its last counts exactly zero.
            totals = [_ends_of(own, state.size) for own in rankings]

        def sweep(points: Curve, totals: tuple[Array, Array]) -> Sweep:
            tp, fp, segment = points.tp, points.fp, points.segment
            fn, tn = totals[0].take(segment) - tp, totals[1].take(segment) - fp
            return cls(state, segment, ranking.scores_at(points), tp, fp, fn, tn)

        kept = []
        for block in zip(*(own.curve_in_blocks() for own in rankings), strict=True):
            if len(block[0].segment):
                keep, bounds = choose(*map(sweep, block, totals)), block[0].bounds
                keep[bounds[:-1]] = keep[bounds[1:] - 1] = True
                kept.append([points.take(np.flatnonzero(keep)) for points in block])
        curves = (
            map(Curve.joined, zip(*kept, strict=True)) if kept else (r.curve() for r in rankings)
        )
        return list(map(sweep, curves, totals))

    @classmethod
    def _at_points(cls, state: State, ranking: Ranking, points: Curve) -> Sweep:
        # Taken from the curve's own end, the last counts are exactly zero whatever the rounding.
        fn, tn = points.at_end(points.tp) - points.tp, points.at_end(points.fp) - points.fp
        return cls(state, points.segment, ranking.scores_at(points), points.tp, points.fp, fn, tn)

    @classmethod
    def at_grid(cls, problem: BinaryProblem, grid: Grid, amount: Measure | None = None) -> Sweep:
        state = problem.state
        width, scores = len(grid.edges), len(state.settings.score_classes or ())
        factors = {"segments": state.size, "thresholds": width} | (
            {"classes": scores} if scores else {}
        )
        require_size("The sweep", "Use fewer thresholds= or fewer segments.", **factors)
        cells, met = problem.histogram(grid)
        place = (2 * cells[SEGMENT].to_numpy() + cells[ACTUAL].to_numpy()) * (width + 1) + met
        bins = sum_by(
            cells[amount or weight_column(cells)].to_numpy(), place, state.size * 2 * (width + 1)
        )
        bins = bins.reshape(state.size, 2, width + 1)
        above, below = bins[..., :0:-1].cumsum(-1), bins[..., :-1].cumsum(-1)[..., ::-1]
        counts = (side[:, label].ravel() for side in (above, below) for label in (1, 0))
        segment = np.repeat(np.arange(state.size), width)
        return cls(state, segment, np.tile(grid.edges[::-1], state.size), *counts)

    @property
    def bounds(self) -> Array:
        return bounds_of(self.segment, self.state.size)

    def take(self, at: Array) -> Sweep:
        columns = (self.segment, self.threshold, *self.counts)
        taken, ends = Sweep(self.state, *(values.take(at) for values in columns)), self.ends
        if ends is not None:
            taken.ends = lambda metric: ends(metric)[:, at]
        return taken

    def ascending(self) -> Sweep:
        bounds = self.bounds
        mirror = np.repeat(bounds[:-1] + bounds[1:] - 1, np.diff(bounds))
        return self.take(mirror - np.arange(len(mirror)))

    def with_origin(self, problem: BinaryProblem, threshold: float) -> Sweep:
        """With a first row in each segment, at which nobody is flagged."""
        none = np.zeros(self.state.size, self.tp.dtype)
        added = (
            np.arange(self.state.size),
            threshold,
            none,
            none,
            problem.positives,
            problem.negatives,
        )
        columns, starts = (self.segment, self.threshold, *self.counts), self.bounds[:-1]
        return Sweep(
            self.state,
            *(
                np.insert(old, starts, np.asarray(new))
                for old, new in zip(columns, added, strict=True)
            ),
        )


def _ends_of(ranking: Ranking, size: int) -> tuple[Array, Array]:
    """The `tp` and the `fp` at which each segment's curve ends."""
    tp, fp = np.zeros((2, size))
    for points in ranking.curve_in_blocks():
        last = points.take(points.bounds[1:] - 1)
        tp[last.segment], fp[last.segment] = last.tp, last.fp
    return tp, fp
