"""The numbers behind the sweep chart: its thresholds, the metrics at each, and the one in use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_eval.charts.lines import line_count
from polars_eval.charts.style import ZOOM_BELOW
from polars_eval.inputs.thresholds import Grid, edges_met
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import in_memory
from polars_eval.metrics.metric import Metric
from polars_eval.questions.question import Answer, SegmentQuestion, for_each_score
from polars_eval.questions.sweeps import sweep_needs
from polars_eval.reduction import cells
from polars_eval.reduction.aggregates import Aggregate
from polars_eval.rows.base import OVERSHOOT
from polars_eval.sources.source import Source
from polars_eval.state.base import State
from polars_eval.state.columns import ACTUAL, GRID, SEGMENT, N
from polars_eval.state.needs import PREDICTIONS, Needs, RowValue
from polars_eval.state.problems import BinaryProblem
from polars_eval.state.sweep import Sweep
from polars_eval.state.values import row_terms

MOST_STEPS = 100
STEPS_IN_A_CHART = 1200

# A segment has one threshold where its highest is also its lowest.
HIGHEST: RowValue[Any] = RowValue("threshold", lambda rows: rows.threshold.cast(pl.Float64))
NEGATED_LOWEST: RowValue[Any] = RowValue("-threshold", lambda rows: -HIGHEST.value(rows))


def sweep_question(source: Source, metrics: Sequence[Metric[Any]]) -> SegmentQuestion:
    """The metrics `m0`, `m1`, ... at a summary's thresholds, or at some that suit the scores.

    `marked` is the threshold that the user gave, where all of a segment's rows have the same one.
    """
    stored = None if source.thresholds is None else Grid.of(source.thresholds)
    needs = sweep_needs(stored, metrics)
    if stored is None and "threshold" in source.settings.names:
        needs |= PREDICTIONS | Needs(peaks=(HIGHEST, NEGATED_LOWEST))

    def answer(problem: BinaryProblem) -> Answer:
        counted = problem if stored else _CountedFromRows(**vars(problem))
        grid = stored or _suitable_grid(problem.with_unlabelled if needs.unlabelled else problem)
        sweep = Sweep.of(counted, grid, needs).ascending()
        values = {f"m{i}": m.column(sweep).cast(pl.Float64) for i, m in enumerate(metrics)}
        table = {"threshold": sweep.threshold, "marked": _in_use(problem.state)[sweep.segment]}
        return Answer(sweep.segment, pl.DataFrame(table | values))

    return SegmentQuestion("chart", needs, for_each_score(answer))


def _in_use(state: State) -> Array:
    if HIGHEST in state.needs.peaks:
        highest = state.peak(HIGHEST)
        return np.where(highest == -state.peak(NEGATED_LOWEST), highest, np.nan)
    fixed = state.settings.threshold
    return np.full(state.size, np.nan if fixed is None else fixed)


def within_unit(low: float, high: float) -> bool:
    return low >= -OVERSHOOT and high <= 1 + OVERSHOOT


def _suitable_grid(problem: BinaryProblem) -> Grid:
    """Even steps over the scores' range, quantiles for where they crowd, and the ones in use."""
    ranking = problem.ranking
    levels = np.linspace(0, 1, min(MOST_STEPS, STEPS_IN_A_CHART // line_count(problem)) + 1)
    score = ranking.rows.score
    score = np.sort(score if ranking.weight is None else score[ranking.weight > 0])
    score = score[np.searchsorted(score, -np.inf, "right") : np.searchsorted(score, np.inf)]
    places = np.round(levels * (len(score) - 1)).astype(int)
    quantiles = score[places].tolist() if len(score) else []
    low, high = min(quantiles, default=0.0), max(quantiles, default=1.0)
    if within_unit(low, high):
        low, high = 0.0, high if 0 < high < ZOOM_BELOW else 1.0
    even = pl.Series(low + (high - low) * levels).round_sig_figs(12)
    return Grid.of([*even, *quantiles, *filter(np.isfinite, _in_use(problem.state))])


class _CountedFromRows(BinaryProblem):
    """Counts the rows that were kept, at thresholds that were not known when they were read."""

    def histogram(self, grid: Grid) -> tuple[pl.DataFrame, Array]:
        rows, weight = self.ranking.rows, self.ranking.weight
        table = pl.DataFrame({SEGMENT: rows.segments, ACTUAL: rows.positive, "score": rows.score})
        met = edges_met(pl.col("score"), table["score"].dtype, grid.edges)
        keys = {SEGMENT: pl.col(SEGMENT), ACTUAL: pl.col(ACTUAL), GRID: met}
        amount = None
        if weight is not None:
            table, amount = table.with_columns(weight=weight), pl.col("weight")
        terms = row_terms(self.state, self.state.needs)
        table = table.with_columns(pl.Series(n, in_memory(own)) for n, own in terms.items())
        sums = [Aggregate(N, amount), *(Aggregate(name, pl.col(name)) for name in terms)]
        found = cells.grouped(table.lazy(), keys, sums, cells.engine_for(table))
        found = found.cast({SEGMENT: pl.Int64, GRID: pl.Int64})
        return found, found[GRID].to_numpy()
