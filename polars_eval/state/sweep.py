"""The confusion counts of one score at many thresholds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.inputs.arguments import require_size
from polars_eval.inputs.thresholds import Grid
from polars_eval.kernel.arrays import Array, bounds_of, sum_by
from polars_eval.kernel.curves import Curve
from polars_eval.kernel.ranking import Ranking
from polars_eval.kernel.spill import Column, mapped
from polars_eval.state.base import State
from polars_eval.state.columns import (
    ACTUAL,
    COMPLETE,
    SEGMENT,
    SQUARED_WEIGHT,
    Measure,
    kept_score,
    weight_column,
)
from polars_eval.state.counts import Counts
from polars_eval.state.needs import Needs
from polars_eval.state.problems import BinaryProblem
from polars_eval.state.values import row_terms, value_terms

ALL_ROWS = "with unlabelled"
Sums: TypeAlias = dict[str, tuple[Array, Array]]
"""The sum over the positives and over the negatives, of each amount. The weight is unnamed."""


class Sweep(Counts):
    """The counts at each threshold of each segment, from the highest threshold down."""

    def __init__(self, state: State, segment: Array, threshold: Array, *counts: Array) -> None:
        super().__init__(*counts)
        self.state, self.segment, self.threshold = state, segment, threshold
        self.others: dict[str, Counts] = {}
        """Other sums over the same four cells, such as those that count unlabelled rows too."""
        self.ends: Callable[[Any], Array] | None = None
        """Gives a metric's interval at each threshold, once intervals have been asked for."""

    @cached_property
    def with_unlabelled(self) -> Sweep:
        if ALL_ROWS not in self.others:
            return self
        counts = self.others[ALL_ROWS].counts
        return Sweep(self.state.with_unlabelled, self.segment, self.threshold, *counts)

    def summed(self, measure: Measure) -> Counts:
        return self.others[measure]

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

        return cls.at_points(state, ranking, ranking.curve(None if choose is None else chosen))

    @classmethod
    def of(
        cls, problem: BinaryProblem, grid: Grid | None, needs: Needs, squared: bool = False
    ) -> Sweep:
        """At the grid's thresholds or else at every score. `squared` sums the weights' squares."""
        if grid is None:
            ranking = ranking_for(problem, needs, squared)
            return cls.at_points(problem.state, ranking, ranking.curve())
        amount = SQUARED_WEIGHT if squared else None
        sweep = cls.at_grid(problem, grid, amount)
        if needs.unlabelled and (wider := problem.with_unlabelled) is not problem:
            sweep.others[ALL_ROWS] = cls.at_grid(wider, grid, amount)
        for measure in () if squared else value_terms(needs):
            sweep.others[measure] = cls.at_grid(problem, grid, measure)
        return sweep

    @classmethod
    def at_points(cls, state: State, ranking: Ranking, points: Curve) -> Sweep:
        # Taken from the curve's own end, the last counts are exactly zero whatever the rounding.
        scores = ranking.scores_at(points)
        return cls.from_sums(state, points, scores, lambda _, __, up: points.at_end(up) - up)

    @classmethod
    def from_sums(
        cls, state: State, points: Curve, scores: Array, rest: Callable[[str, int, Array], Array]
    ) -> Sweep:
        """`rest` gives what lies below each point, from a sum's name, class and part above."""
        found = {
            name: Counts(tp, fp, rest(name, 0, tp), rest(name, 1, fp))
            for name, (tp, fp) in sums_of(points).items()
        }
        own = found.pop("")
        if COMPLETE in found:  # The ranking is of all the rows, and this sum leaves some out.
            own, found[ALL_ROWS] = found.pop(COMPLETE), own
        sweep = cls(state, points.segment, scores, *own.counts)
        sweep.others = found
        return sweep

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
        for name, own in self.others.items():
            taken.others[name] = Counts(*(values.take(at) for values in own.counts))
        if ends is not None:
            taken.ends = lambda metric: ends(metric)[:, at]
        return taken

    def ascending(self) -> Sweep:
        bounds = self.bounds
        mirror = np.repeat(bounds[:-1] + bounds[1:] - 1, np.diff(bounds))
        return self.take(mirror - np.arange(len(mirror)))

    def with_origin(self, threshold: float) -> Sweep:
        """With a first row in each segment, at which nobody is flagged."""
        size, starts = self.state.size, self.bounds[:-1]
        filled = np.flatnonzero(np.diff(self.bounds))

        def extended(own: Counts) -> Iterator[Array]:
            added = np.zeros((4, size), own.tp.dtype)
            for cell, (above, below) in enumerate([(own.tp, own.fn), (own.fp, own.tn)], 2):
                added[cell, filled] = above[starts[filled]] + below[starts[filled]]
            return (np.insert(old, starts, new) for old, new in zip(own.counts, added, strict=True))

        segment = np.insert(self.segment, starts, np.arange(size))
        thresholds = np.insert(self.threshold, starts, threshold)
        sweep = Sweep(self.state, segment, thresholds, *extended(self))
        sweep.others = {name: Counts(*extended(own)) for name, own in self.others.items()}
        return sweep


def ranking_for(problem: BinaryProblem, needs: Needs, squared: bool) -> Ranking:
    """The rows in order, with an amount for each further sum that the sweep needs."""
    wider = problem.with_unlabelled if needs.unlabelled else problem
    state, amounts = wider.state, dict[str, Column]()
    if not squared:
        amounts.update(row_terms(state, needs).items())
    if wider is not problem:
        complete = state.row_values(COMPLETE)
        weight = state.kept_squares() if squared else state.row_weights
        amounts[COMPLETE] = (
            mapped(np.multiply, complete, weight)
            if weight is not None
            else mapped(np.int64, complete)
        )
    ranking = wider.ranking
    if amounts:
        ranking = state.ranking(kept_score(wider.index), wider.labels(), amounts=amounts)
    return ranking.squared() if squared else ranking


def sums_of(points: Curve) -> Sums:
    return {"": (points.tp, points.fp), **points.sums}
