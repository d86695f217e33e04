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

    def merit_of(sweep: Sweep) -> Array:
        """How good each threshold is, with -inf for one that is not allowed."""
        merit = objective.estimate(sweep) * (1.0 if minimize is None else -1.0)
        rows = sweep if needs_labels else sweep.with_unlabelled
        allowed = np.isfinite(merit) & (rows.total > 0)
        # Where inf is itself a score or on the grid, that row says what inf flags.
        allowed[:-1] &= (sweep.threshold[1:] != np.inf) | (sweep.segment[1:] != sweep.segment[:-1])
        if seeks_positives:
            allowed &= sweep.positives > 0
        if constraint is not None:
            allowed &= formulas.holds(constraint, sweep)
        return np.where(allowed, merit, -np.inf)

    def pick(problem: BinaryProblem) -> Answer:
        state, level = problem.state, confidence if ends else None
        origin = partial(Sweep.with_origin, problem=problem, threshold=np.inf)
        if grid is None and state.is_spilled and not (level and level.clustered):
            sweep = _contenders(problem, needs, level, origin, merit_of)
        else:
            sweep = swept(problem, needs, level, origin)
        best = sweep.take(_first_best(merit_of(sweep), sweep))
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


def _contenders(
    problem: BinaryProblem,
    needs: Needs,
    confidence: Confidence | None,
    arrange: Callable[[Sweep], Sweep],
    merit_of: Callable[[Sweep], Array],
) -> Sweep:
    """A short sweep that has the same `_first_best` as the sweep of every score.

    One pass over the scores finds how good a threshold must be, and another the first that is.
    """

    def with_intervals(sweep: Sweep, squared: Sweep | None = None) -> Sweep:
        if confidence is not None:
            add_intervals(sweep, squared, problem, confidence)
        return sweep

    def shortlist(enough: Array) -> Sweep:
        def choose(sweep: Sweep, squared: Sweep | None = None) -> Array:
            merit, keep = merit_of(with_intervals(sweep, squared)), np.zeros(len(sweep.tp), bool)
            bounds = np.append(run_starts(sweep.segment), len(merit))
            for values in merit, _magnitude(merit):
                largest = np.repeat(fold_runs(np.maximum, values, bounds), np.diff(bounds))
                keep[_first_in_segment(values == largest, sweep)] = True
            keep[_first_in_segment(merit >= enough.take(sweep.segment), sweep)] = True
            return keep

        squared = confidence is not None and confidence.weighted
        return with_intervals(*map(arrange, Sweep.shortlisted(problem, needs, choose, squared)))

    extremes = shortlist(np.full(problem.state.size, np.inf))
    return shortlist(_good_enough(merit_of(extremes), extremes))


def _magnitude(merit: Array) -> Array:
    return np.where(np.isfinite(merit), abs(merit), 0)


def _good_enough(merit: Array, sweep: Sweep) -> Array:
    """For each segment, the lowest merit that only rounding keeps from the best."""
    best = fold_runs(np.maximum, merit, sweep.bounds)
    scale = fold_runs(np.maximum, _magnitude(merit), sweep.bounds)
    rounding: Array | float = 1e-14
    if sweep.state.settings.weighted or VALUE in sweep.others:  # A running sum rounds each row.
        rounding = (sweep.with_unlabelled.state.n * np.finfo(np.float64).eps).clip(
            1e-14, WEIGHTED_ROUNDING
        )
    return np.asarray(best - rounding * scale)


def _first_in_segment(chosen: Array, sweep: Sweep) -> Array:
    at = np.flatnonzero(chosen)
    return at[run_starts(sweep.segment[at])]


def _first_best(merit: Array, sweep: Sweep) -> Array:
    """Each segment's highest threshold among those that only rounding keeps from the best."""
    good = merit >= _good_enough(merit, sweep)[sweep.segment]
    return _first_in_segment(good & np.isfinite(merit), sweep)
