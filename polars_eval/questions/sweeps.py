"""Confusion counts at many thresholds: the sweep, and the ROC and PR curves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inference.intervals import Confidence
from polars_eval.inference.thresholds import add_intervals, needs_for
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.kernel.arrays import Array
from polars_eval.kinds import BINARY
from polars_eval.metrics.counts import COUNTS, FPR, PRECISION, RECALL, ROW_COUNTS
from polars_eval.metrics.metric import Metric, NoInterval
from polars_eval.questions import request
from polars_eval.questions.metrics import MetricColumns
from polars_eval.questions.question import Answer, SegmentQuestion, for_each_score
from polars_eval.questions.request import Asked
from polars_eval.rows.base import Rule
from polars_eval.state.needs import PROBABILITIES, RANKING, Needs
from polars_eval.state.problems import BinaryProblem
from polars_eval.state.sweep import Sweep


def count_metrics(
    settings: Settings,
    verb: str,
    asked: Iterable[Asked],
    default: Sequence[str],
    extra: Mapping[str, Metric[Any]] = ROW_COUNTS,
) -> list[Metric[Any]]:
    settings.require_scores(verb)
    metrics = request.resolve(settings, asked, default, kind=BINARY, extra=extra)
    parts = [part for metric in metrics for part in metric.named]
    if others := [part.name for part in parts if not part.needs.only_cells]:
        raise EvalError(
            f"{verb} takes metrics of tp, fp, fn and tn, but {listing(others)} does not depend "
            "on a threshold. Ask for it with .metrics(...)."
        )
    if any(metric.name == "threshold" for metric in metrics):
        raise request.name_clash("threshold")
    return metrics


def sweep_needs(
    grid: Grid | None, metrics: Iterable[Metric[Any]] = (), bounded: Iterable[Metric[Any]] = ()
) -> Needs:
    """`bounded` are those of the metrics that get intervals."""
    wanted, spread = request.needs_of(metrics), request.needs_of(bounded).value
    rules = tuple(rule for rule in wanted.rules if rule == Rule.VALUES)
    needs = Needs(grid=grid, rules=rules, value=wanted.value, value_spread=spread)
    if grid is None:
        needs |= RANKING
    elif grid.spans_probabilities:
        needs |= PROBABILITIES
    return needs.with_unlabelled() if wanted.unlabelled else needs


def sweep_table(sweep: Sweep, metrics: Iterable[Metric[Any]]) -> pl.DataFrame:
    threshold = pl.Series("threshold", sweep.threshold, pl.Float64, nan_to_null=True)
    return pl.DataFrame([threshold, *(metric.column(sweep) for metric in metrics)])


def swept(
    problem: BinaryProblem,
    needs: Needs,
    confidence: Confidence | None,
    arrange: Callable[[Sweep], Sweep],
) -> Sweep:
    """The counts at each threshold, arranged, and able to give intervals if those are wanted."""
    sweep = arrange(Sweep.of(problem, needs.grid, needs))
    if confidence is not None:
        squared = (
            arrange(Sweep.of(problem, needs.grid, needs, True)) if confidence.weighted else None
        )
        add_intervals(sweep, squared, problem, confidence)
    return sweep


def interval_end(metric: Metric[Any], end: str) -> Metric[Any]:
    """The `"low"` or `"high"` end of a metric's interval along a sweep, as a metric of its own."""

    def formula(sweep: Sweep) -> Array:
        assert sweep.ends is not None
        return np.asarray(sweep.ends(metric)[int(end == "high")])

    name = f"{metric.name}_{end}"
    return replace(metric, name=name, formula=formula, form=NoInterval(), for_task=None)


def threshold_sweep(
    settings: Settings,
    asked: Iterable[Asked],
    thresholds: Thresholds | None,
    ci: float | None = None,
) -> SegmentQuestion:
    default = ["accuracy", "precision", "recall", "specificity", "f1"]
    wanted = count_metrics(settings, "threshold_sweep", asked, default)
    confidence = None if ci is None else Confidence.of_level(ci, settings, "threshold_sweep")
    columns = MetricColumns(COUNTS, wanted, confidence)
    grid = None if thresholds is None else Grid.of(thresholds)

    def answer(problem: BinaryProblem) -> Answer:
        sweep = swept(problem, needs, confidence, Sweep.ascending)
        metrics = columns.columns(sweep, False, sweep.ends or np.asarray)
        return Answer(sweep.segment, sweep_table(sweep, []).hstack(metrics))

    needs = sweep_needs(grid, wanted, columns.uncertain) | needs_for(confidence)
    return SegmentQuestion("threshold_sweep", needs, for_each_score(answer))


def roc_curve(settings: Settings) -> SegmentQuestion:
    def answer(problem: BinaryProblem) -> Answer:
        sweep = Sweep.at_scores(problem).with_origin(np.nan)
        return Answer(sweep.segment, sweep_table(sweep, [FPR, RECALL]).rename({"recall": "tpr"}))

    settings.require_scores("roc_curve")
    return SegmentQuestion("roc_curve", RANKING, for_each_score(answer))


def pr_curve(settings: Settings) -> SegmentQuestion:
    def answer(problem: BinaryProblem) -> Answer:
        sweep = Sweep.at_scores(problem)
        return Answer(sweep.segment, sweep_table(sweep, [RECALL, PRECISION]))

    settings.require_scores("pr_curve")
    return SegmentQuestion("pr_curve", RANKING, for_each_score(answer))
