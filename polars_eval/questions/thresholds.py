"""Choosing a threshold for each segment."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.kernel.arrays import Array, fold_runs, run_starts
from polars_eval.metrics import formulas
from polars_eval.metrics.counts import COUNTS
from polars_eval.metrics.evaluation import WEIGHTED_ROUNDING
from polars_eval.questions import request
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.questions.sweeps import count_metrics, sweep_needs, sweep_table
from polars_eval.state.binary import BinaryState
from polars_eval.state.sweep import Sweep

_NEED_NO_POSITIVES = {"fp", "tn", "fpr", "specificity", "tnr", "selection_rate", "n", "n_missing"}
"""A threshold can be picked for these from negatives alone, as for a budget of false alarms."""


def pick_threshold(
    settings: Settings,
    maximize: str | pl.Expr | None,
    minimize: str | pl.Expr | None,
    where: pl.Expr | None,
    thresholds: Thresholds | None,
) -> SegmentQuestion:
    if maximize is not None and minimize is not None:
        raise EvalError("Pass one of maximize= and minimize=. Put the other goal in where=.")
    goal = maximize if maximize is not None else minimize if minimize is not None else "f1"
    if isinstance(goal, pl.Expr) and not goal.meta.is_column():
        if goal.meta.output_name() in ("literal", *formulas.names_in(goal)):
            goal = goal.alias("objective")
    elif not isinstance(goal, str | pl.Expr):
        raise EvalError(f"The objective is one metric's name or one expression, not {goal!r}.")
    (objective,) = count_metrics(settings, "pick_threshold", [goal], ())
    constraint = None
    if where is not None:
        (constraint,) = count_metrics(settings, "where=", [formulas.condition("where=", where)], ())
    shown = request.beside(COUNTS, [objective])
    shown = request.beside(shown, () if constraint is None else constraint.parts)
    grid = None if thresholds is None else Grid.of(thresholds)
    named = objective.named + (() if constraint is None else constraint.named)
    seeks_positives = any(metric.name not in _NEED_NO_POSITIVES for metric in named)

    def answer(state: BinaryState) -> Answer:
        problem = state.problem
        sweep = Sweep.at_scores(problem) if grid is None else Sweep.at_grid(problem, grid)
        sweep = sweep.with_origin(problem, np.inf)
        merit = objective.estimate(sweep) * (1.0 if minimize is None else -1.0)
        allowed = np.isfinite(merit) & (sweep.total > 0)
        # Where inf is itself a score or on the grid, that row says what inf flags.
        allowed[:-1] &= (sweep.threshold[1:] != np.inf) | (sweep.segment[1:] != sweep.segment[:-1])
        if seeks_positives:
            allowed &= sweep.positives > 0
        if constraint is not None:
            allowed &= formulas.holds(constraint, sweep)
        best = sweep.take(_first_best(np.where(allowed, merit, -np.inf), sweep))
        row = np.full(state.size, np.nan)
        row[best.segment] = np.arange(len(best.segment))
        at = pl.Series(row, nan_to_null=True).cast(pl.UInt32)
        return Answer(
            None, pl.DataFrame([column.gather(at) for column in sweep_table(best, shown)])
        )

    return SegmentQuestion("pick_threshold", sweep_needs(grid), answer)


def _first_best(merit: Array, sweep: Sweep) -> Array:
    """Each segment's highest threshold among those that only rounding keeps from the best."""
    best = fold_runs(np.maximum, merit, sweep.bounds)
    scale = fold_runs(np.maximum, np.where(np.isfinite(merit), abs(merit), 0), sweep.bounds)
    rounding: Array | float = 1e-14
    if sweep.state.settings.weighted:  # a running sum of weights rounds once for each row
        rounding = (sweep.state.n * np.finfo(np.float64).eps).clip(1e-14, WEIGHTED_ROUNDING)
    at = np.flatnonzero((merit >= (best - rounding * scale)[sweep.segment]) & np.isfinite(merit))
    return at[run_starts(sweep.segment[at])]
