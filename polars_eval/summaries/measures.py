"""Whether the measures that a summary holds are enough for a question."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inference.bootstrap import of_counts
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid
from polars_eval.metrics.metric import Metric
from polars_eval.state import cells, moments
from polars_eval.state.cells import CELLS, LIVE, MASS, MASS_SQUARED, ROWS, N
from polars_eval.state.needs import (
    BIN_SCORES,
    CLUSTERS,
    SCORES,
    UNSCORED,
    VALUES,
    Loss,
    Moment,
    Needs,
    Peak,
    PerClass,
)


def held(tables: Mapping[str, pl.DataFrame]) -> dict[str, list[str]]:
    """The names of the measures in each table."""
    return {name: list(filter(cells.is_measure, table.columns)) for name, table in tables.items()}


def amounts(settings: Settings) -> list[str]:
    """The measures that say how many rows a cell has, and what they weigh."""
    return [N, LIVE, MASS, MASS_SQUARED] if settings.weighted else [N]


def always_held(settings: Settings) -> list[str]:
    """The measures without which the table of cells answers nothing."""
    return [ROWS, *amounts(settings)]


def mergeable(names: Sequence[str]) -> list[str]:
    """These measures, less any moment that lacks what it takes to move it to another anchor."""
    return [
        name
        for name in names
        if not name.startswith(moments.MOMENT)
        or _moment_measures(name.removeprefix(moments.MOMENT)) <= set(names)
    ]


def _moment_measures(letters: str) -> set[str]:
    sums = {moments.MOMENT + factor for factor in moments.factors([letters])}
    return sums | {moments.ANCHOR + letter for letter in letters}


def require_answerable(
    settings: Settings, needs: Needs, metrics: Sequence[Metric], tables: Mapping[str, pl.DataFrame]
) -> None:
    require_no_ranking(metrics)
    if needs & {VALUES, CLUSTERS}:
        resampled = [
            metric.name for metric in metrics if metric.form is None and not of_counts(metric)
        ]
        what = f"the interval of {listing(resampled)}" if resampled else "this pe.Bootstrap"
        raise EvalError(
            f"A summary has no rows to resample, and {what} takes them. Ask the task itself, "
            "or use ci=0.95 with metrics of counts, mean losses or a binary roc_auc."
        )
    if SCORES in needs and not any(SCORES in metric.needs for metric in metrics):
        raise EvalError("A summary does not keep every score. Ask the task itself for this result.")
    present = {(table, name) for table, names in held(tables).items() for name in names}
    lacking = {need: gap for need in needs if (gap := _measures(need, settings) - present)}
    if not lacking:
        return
    for part in (part for metric in metrics for part in metric.named):
        per_class = {PerClass(need) for need in part.needs if isinstance(need, Loss)} & needs
        if lacking.keys() & (per_class or part.needs):
            fix = "summarize()" if SCORES in part.needs else f"summarize(metrics=[{part.name!r}])"
            raise EvalError(
                f"This summary cannot answer {part.name!r}. Keep it with {fix} in every "
                "summary that is merged, or ask the task itself."
            )
    names = sorted({name for gap in lacking.values() for _, name in gap})
    raise EvalError(
        f"This result, or its interval, needs the measures {listing(names)}, which this summary "
        "or one merged into it does not hold. Summarize the rows again, or ask the task itself."
    )


def require_no_ranking(metrics: Sequence[Metric]) -> None:
    parts = [part for metric in metrics for part in metric.named]
    if ranked := [part.name for part in parts if SCORES in part.needs and part.error is None]:
        raise EvalError(
            f"A summary cannot answer {listing(ranked)}, which takes every row in order. "
            "Ask the task itself."
        )


def _measures(need: Hashable, settings: Settings) -> set[tuple[str, str]]:
    """The stored measures that stand for a need, each with the name of its table."""
    scores = range(len(settings.scored or [None]))

    def for_each_score(table: str, *names: str) -> set[tuple[str, str]]:
        return {(f"{table} {index}", name) for index in scores for name in names}

    match need:
        case Loss(name):
            return {(CELLS, f"sum {name}")}
        case PerClass(Loss(name)):
            return {(CELLS, f"sum {name} {index}") for index in scores}
        case Peak(name):
            return {(CELLS, f"max {name}")}
        case Moment(letters):
            return {(CELLS, name) for name in _moment_measures(letters)}
        case Grid():
            return for_each_score("grid", *amounts(settings))
    return {
        UNSCORED: {(CELLS, f"sum {UNSCORED}")},
        BIN_SCORES: for_each_score("grid", "sum score", "max score"),
        SCORES: for_each_score("bins", "sum positives", "sum negatives", "min score", "max score"),
    }.get(str(need), set())
