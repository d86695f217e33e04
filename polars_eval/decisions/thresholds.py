"""Choosing a threshold for each segment."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.segments import By, resolve_keys
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.metrics import request
from polars_eval.metrics.counts import COUNTS
from polars_eval.metrics.formulas import WEIGHTED_ROUNDING
from polars_eval.state.arrays import Array, fold_runs, run_starts
from polars_eval.state.binary import BinaryState
from polars_eval.tables.question import Answer, Question
from polars_eval.tables.sweeps import Sweep, count_metrics, grid_needs

_NEED_NO_POSITIVES = {"fp", "tn", "fpr", "specificity", "tnr", "selection_rate", "n", "n_missing"}
"""A threshold can be picked for these from negatives alone, as for a budget of false alarms."""


def pick_threshold(
    settings: Settings,
    maximize: str | pl.Expr | None,
    minimize: str | pl.Expr | None,
    where: pl.Expr | None,
    thresholds: Thresholds | None,
) -> Question:
    if maximize is not None and minimize is not None:
        raise EvalError("Pass one of maximize= and minimize=. Put the other goal in where=.")
    goal = maximize if maximize is not None else minimize if minimize is not None else "f1"
    if isinstance(goal, pl.Expr) and not goal.meta.is_column():
        if goal.meta.output_name() in ("literal", *request.names_in(goal)):
            goal = goal.alias("objective")
    elif not isinstance(goal, str | pl.Expr):
        raise EvalError(f"The objective is one metric's name or one expression, not {goal!r}.")
    (objective,) = count_metrics(settings, "pick_threshold", [goal], ())
    constraint = None
    if where is not None:
        (constraint,) = count_metrics(settings, "where=", [request.condition("where=", where)], ())
    shown = request.beside(COUNTS, [objective])
    shown = request.beside(shown, () if constraint is None else constraint.parts)
    grid = None if thresholds is None else Grid.of(thresholds)
    named = objective.named + (() if constraint is None else constraint.named)
    seeks_positives = any(metric.name not in _NEED_NO_POSITIVES for metric in named)

    def answer(state: BinaryState) -> Answer:
        sweep = Sweep.descending(state.scored, grid).with_origin(state.scored, np.inf)
        merit = request.estimate(objective, sweep) * (1.0 if minimize is None else -1.0)
        allowed = np.isfinite(merit) & (sweep.total > 0)
        # Where inf is itself a score or on the grid, that row says what inf flags.
        allowed[:-1] &= (sweep.threshold[1:] != np.inf) | (sweep.segment[1:] != sweep.segment[:-1])
        if seeks_positives:
            allowed &= sweep.positives > 0
        if constraint is not None:
            allowed &= request.holds(constraint, sweep)
        best = sweep.take(_first_best(np.where(allowed, merit, -np.inf), sweep))
        row = np.full(state.size, np.nan)
        row[best.segment] = np.arange(len(best.segment))
        at = pl.Series(row, nan_to_null=True).cast(pl.UInt32)
        return Answer(None, pl.DataFrame([column.gather(at) for column in best.table(shown)]))

    return Question(grid_needs(grid), answer)


def _first_best(merit: Array, sweep: Sweep) -> Array:
    """Each segment's highest threshold among those that only rounding keeps from the best."""
    best = fold_runs(np.maximum, merit, sweep.bounds)
    scale = fold_runs(np.maximum, np.where(np.isfinite(merit), abs(merit), 0), sweep.bounds)
    rounding: Array | float = 1e-14
    if sweep.state.settings.weighted:  # a running sum of weights rounds once for each row
        rounding = (sweep.state.n * np.finfo(np.float64).eps).clip(1e-14, WEIGHTED_ROUNDING)
    at = np.flatnonzero((merit >= (best - rounding * scale)[sweep.segment]) & np.isfinite(merit))
    return at[run_starts(sweep.segment[at])]


def misleading_keys(by: By, schema: pl.Schema) -> dict[str, str]:
    """Computed keys that keep a column's name, each with its error.

    A table of thresholds is later matched to data by its keys' names.
    """
    found = {}
    for name, key in resolve_keys(by, schema).items():
        plain = [pl.col(name), *resolve_keys(name, schema).values()] if name in schema else []
        if plain and not any(map(key.meta.undo_aliases().meta.eq, plain)):
            found[name] = (
                f"The computed key {name!r} has the name of a column, so its thresholds would "
                f'be matched to that column\'s raw values. Use .alias("{name}_group"), and '
                "add the same column to the data that the thresholds are applied to."
            )
    return found


def require_reusable(by: By, schema: pl.Schema) -> None:
    for message in misleading_keys(by, schema).values():
        raise EvalError(message)
