"""Choosing a threshold for each segment, and in a multiclass task for each class."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference.intervals import Confidence
from polars_eval.inference.thresholds import add_intervals, needs_for
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.kernel.arrays import Array, fold_runs, run_starts
from polars_eval.metrics import formulas
from polars_eval.metrics.counts import COUNTS, ROW_COUNTS
from polars_eval.metrics.evaluation import WEIGHTED_ROUNDING
from polars_eval.questions import request
from polars_eval.questions.question import Answer, SegmentQuestion, for_each_score
from polars_eval.questions.sweeps import (
    count_metrics,
    interval_end,
    sweep_needs,
    sweep_table,
    swept,
)
from polars_eval.state.binary import BinaryState
from polars_eval.state.needs import Needs
from polars_eval.state.problems import BinaryProblem, ClassifierState
from polars_eval.state.shortlist import Shortlister
from polars_eval.state.sweep import Sweep
from polars_eval.state.values import VALUE

_NEED_NO_POSITIVES = {
    "fp",
    "tn",
    "fpr",
    "specificity",
    "tnr",
    "selection_rate",
    "n",
    "n_missing",
    "fp_value",
    "tn_value",
}
"""A threshold can be picked for these from negatives alone, as for a budget of false alarms."""
NEAR = 1e-7
"""A block keeps the thresholds whose merit is within this share of its size from the best."""


def pick_threshold(
    settings: Settings,
    maximize: str | pl.Expr | None,
    minimize: str | pl.Expr | None,
    where: pl.Expr | None,
    thresholds: Thresholds | None,
    ci: float,
) -> SegmentQuestion:
    if maximize is not None and minimize is not None:
        raise EvalError("Pass one of maximize= and minimize=. Put the other goal in where=.")
    goal = maximize if maximize is not None else minimize if minimize is not None else "f1"
    if isinstance(goal, pl.Expr) and not goal.meta.is_column():
        if goal.meta.output_name() in ("literal", *formulas.names_in(goal)):
            goal = goal.alias("objective")
    elif not isinstance(goal, str | pl.Expr):
        raise EvalError(f"The objective is one metric's name or one expression, not {goal!r}.")
    confidence = Confidence.of_level(ci, settings, "pick_threshold")
    where = None if where is None else formulas.condition("where=", where)
    ends, bounded = {}, []
    for given in (goal,) if where is None else (goal, where):
        for name in [given] if isinstance(given, str) else formulas.names_in(given):
            base, _, end = name.rpartition("_")
            if end in ("low", "high"):
                bounded += count_metrics(settings, "pick_threshold", [base], ())
                ends[name] = interval_end(bounded[-1], end)
    extra = ROW_COUNTS | ends
    (objective,) = count_metrics(settings, "pick_threshold", [goal], (), extra)
    constraint = None if where is None else count_metrics(settings, "where=", [where], (), extra)[0]
    shown = request.beside(COUNTS, [objective])
    for metric in [*bounded, *(() if constraint is None else constraint.parts)]:
        shown = request.beside(shown, [metric])
    grid = None if thresholds is None else Grid.of(thresholds)
    named = objective.named + (() if constraint is None else constraint.named)
    seeks_positives = any(
        re.sub("_(low|high)$", "", metric.name) not in _NEED_NO_POSITIVES for metric in named
    )

    needs_labels = not all(metric.label_free for metric in named)

    # A user's formula runs on Polars' threads, which in an expression may all be waiting here.
    threaded = constraint is None and not objective.parts

    def merit_of(sweep: Sweep) -> Array:
        """How good each threshold is, with NaN for one that is not allowed."""
        merit = objective.estimate(sweep) * (1.0 if minimize is None else -1.0)
        allowed = np.isfinite(merit)
        if constraint is not None:
            allowed &= formulas.holds(constraint, sweep)
        merit[~allowed] = np.nan
        return merit

    def final_merit(sweep: Sweep) -> Array:
        """`merit_of`, with the rules on whole segments and on the threshold that flags nobody."""
        allowed = (sweep if needs_labels else sweep.with_unlabelled).total > 0
        # Where inf is itself a score or on the grid, that row says what inf flags.
        allowed[:-1] &= (sweep.threshold[1:] != np.inf) | (sweep.segment[1:] != sweep.segment[:-1])
        if seeks_positives:
            allowed &= sweep.positives > 0
        return np.where(allowed, merit_of(sweep), np.nan)

    def pick(problem: BinaryProblem) -> Answer:
        state, level = problem.state, confidence if ends else None
        if grid is None and not (level and level.clustered):
            search = _ThresholdSearch(problem, needs, level, merit_of, threaded)
            sweep, merit = search.shortlist(final_merit)
        else:
            sweep = swept(problem, needs, level, partial(Sweep.with_origin, threshold=np.inf))
            merit = final_merit(sweep)
        best = sweep.take(_first_best(merit, sweep))
        row = np.full(state.size, np.nan)
        row[best.segment] = np.arange(len(best.segment))
        at = pl.Series(row, nan_to_null=True).cast(pl.UInt32)
        table = pl.DataFrame([column.gather(at) for column in sweep_table(best, shown)])
        return Answer(np.arange(state.size), table)

    def answer(state: ClassifierState) -> Answer:
        segment, table = for_each_score(pick)(state)
        return Answer(None if isinstance(state, BinaryState) else segment, table)

    needs = sweep_needs(grid, named, bounded) | needs_for(confidence if ends else None)
    return SegmentQuestion("pick_threshold", needs, answer)


class _ThresholdSearch:
    """Finds the few thresholds that could be the best, in what is nearly always one pass.

    The highest threshold wins among those that only rounding keeps from the best. How much rounding
    that is depends on the size of the merit anywhere in the segment, which a block can't know. So a
    block keeps all that come near its own best, and if that proves too few the pass is repeated.
    """

    def __init__(
        self,
        problem: BinaryProblem,
        needs: Needs,
        confidence: Confidence | None,
        merit_of: Callable[[Sweep], Array],
        threaded: bool,
    ) -> None:
        self.problem, self.confidence = problem, confidence
        self.merit_of, self.threaded = merit_of, threaded
        self.shortlister = Shortlister(problem, needs, bool(confidence and confidence.weighted))
        self.enough = np.full(problem.state.size, np.inf)
        """For each segment, the lowest merit that can win, once a pass has shown it."""
        self.floors: list[tuple[Array, Array, Array]] = []
        """For each block: its segments, their best merit, and the floor of those it kept."""

    def _with_intervals(self, sweep: Sweep, squared: Sweep | None = None) -> Sweep:
        if self.confidence is not None:
            add_intervals(sweep, squared, self.problem, self.confidence)
        return sweep

    def _choose(self, sweep: Sweep, squared: Sweep | None = None) -> Array:
        merit = self.merit_of(self._with_intervals(sweep, squared))
        sweep.ends = None  # This refers to the sweep, and would keep the block in memory.
        starts = run_starts(sweep.segment)
        segment, lengths = sweep.segment[starts], np.diff(starts, append=len(merit))
        best, least = np.fmax.reduceat(merit, starts), np.fmin.reduceat(merit, starts)
        floor = np.fmin(best - NEAR * np.fmax(abs(best), abs(least)), self.enough[segment])
        self.floors.append((segment, best, np.where(least < floor, floor, -np.inf)))
        # The least merit may be the largest in size. Of equal merits, only the first can win.
        at = np.flatnonzero((merit >= floor.repeat(lengths)) | (merit == least.repeat(lengths)))
        keep = np.zeros(len(merit), bool)
        keep[at[run_starts(sweep.segment[at], merit[at])]] = True
        return keep

    def shortlist(self, final_merit: Callable[[Sweep], Array]) -> tuple[Sweep, Array]:
        """A short sweep that has the same `_first_best` as that of every score, and its merit."""
        self.floors = []
        sweep = self._with_intervals(*self.shortlister.where(self._choose, self.threaded))
        merit = final_merit(sweep)
        self.enough = enough = _good_enough(merit, sweep)
        if any(((best >= enough[s]) & (floor > enough[s])).any() for s, best, floor in self.floors):
            return self.shortlist(final_merit)
        return sweep, merit


def _good_enough(merit: Array, sweep: Sweep) -> Array:
    """For each segment, the lowest merit that only rounding keeps from the best."""
    best, scale = (fold_runs(np.fmax, values, sweep.bounds) for values in (merit, abs(merit)))
    rounding: Array | float = 1e-14
    if sweep.state.settings.weighted or VALUE in sweep.others:  # A running sum rounds each row.
        rows = sweep.with_unlabelled.state.n
        rounding = (rows * np.finfo(np.float64).eps).clip(1e-14, WEIGHTED_ROUNDING)
    return np.asarray(best - rounding * scale)


def _first_best(merit: Array, sweep: Sweep) -> Array:
    """Each segment's highest threshold among those that only rounding keeps from the best."""
    at = np.flatnonzero(merit >= _good_enough(merit, sweep)[sweep.segment])
    return at[run_starts(sweep.segment[at])]
