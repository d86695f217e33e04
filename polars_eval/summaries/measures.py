"""Whether the measures that a summary holds are enough for a question."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs.spec import Settings
from polars_eval.metrics.metric import Metric
from polars_eval.questions.question import Question
from polars_eval.state import columns, moments
from polars_eval.state.columns import ACTIVE, CELLS, ROWS, SQUARED_WEIGHT, WEIGHT, Measure, N
from polars_eval.state.needs import Needs
from polars_eval.state.values import value_terms


def held(tables: Mapping[str, pl.DataFrame]) -> dict[str, list[Measure]]:
    return {name: columns.measures_of(table) for name, table in tables.items()}


def wanted(settings: Settings, needs: Needs) -> dict[str, set[Measure]]:
    """The stored measures that meet these needs, by the name of their table."""
    amounts = {N, ACTIVE, WEIGHT, SQUARED_WEIGHT} if settings.weighted else {N}
    amounts |= value_terms(needs).keys()
    scores = range(settings.score_count)
    in_cells = {ROWS, *amounts, *[columns.UNSCORED] * needs.unscored}.union(
        (columns.total(loss.name) for loss in needs.losses if not loss.optional),
        (
            columns.class_total(c.name, i)
            for c in needs.class_losses
            if not c.optional
            for i in scores
        ),
        (columns.largest(peak.name) for peak in needs.peaks),
        *map(moments.measures_for, needs.moments),
    )
    tables = {CELLS: in_cells}
    in_grid = amounts | {columns.SCORE_SUM, columns.HIGHEST_SCORE} if needs.grid_scores else amounts
    in_bins = {columns.POSITIVES, columns.NEGATIVES, columns.LOWEST_SCORE, columns.HIGHEST_SCORE}
    tables |= {columns.grid_table(index): in_grid for index in scores if needs.grid}
    return tables | {columns.bins_table(index): in_bins for index in scores if needs.ranking}


def mergeable(table: pl.DataFrame) -> pl.DataFrame:
    """The table less any moment that lacks what it takes to move it to another anchor."""
    return table.drop(
        columns.power_sum(letters)
        for letters in columns.moments_in(table)
        if not moments.measures_for(letters) <= set(table.columns)
    )


def require_answerable(
    settings: Settings, question: Question, tables: Mapping[str, pl.DataFrame]
) -> None:
    needs, metrics, present = question.needs, question.metrics, held(tables)
    require_no_ranking(metrics)
    if needs.clusters and settings.clustered:
        raise EvalError(
            f"This summary's task has cluster={settings.names['cluster']!r}, and a summary keeps "
            "no clusters, so it has no intervals or tests. Ask the task itself, or ask for "
            "estimates alone, as in .metrics() with no ci=."
        )
    if needs.distinct_rows or needs.rows:
        raise EvalError(
            "A summary does not keep the rows, and this interval takes them. Ask the task itself, "
            "or use ci=0.95 with metrics of counts, mean losses or a binary roc_auc."
        )
    if needs.kept or (needs.ranking and not any(metric.needs.ranking for metric in metrics)):
        raise EvalError(
            f"A summary cannot answer this {question.verb}, which takes every row. "
            "Ask the task itself."
        )

    def lacking(needs: Needs) -> set[Measure]:
        own = wanted(settings, needs).items()
        return {name for table, names in own for name in names - set(present.get(table, ()))}

    if not (absent := lacking(needs)):
        return
    for part in (part for metric in metrics for part in metric.named):
        if absent & lacking(part.needs.per_class() if needs.class_losses else part.needs):
            fix = "summarize()" if part.needs.ranking else f"summarize(metrics=[{part.name!r}])"
            raise EvalError(
                f"This summary cannot answer {part.name!r}. Keep it with {fix} in every "
                "summary that is merged, or ask the task itself."
            )
    raise EvalError(
        f"This result, or its interval, needs the measures {listing(sorted(absent))}, which this "
        "summary or one merged into it does not hold. Summarize the rows again, or ask the task "
        "itself."
    )


def require_no_ranking(metrics: Sequence[Metric[Any]]) -> None:
    parts = [part for metric in metrics for part in metric.named]
    if ranked := [part.name for part in parts if part.needs.ranking and part.error is None]:
        raise EvalError(
            f"A summary cannot answer {listing(ranked)}, which takes every row in order. "
            "Ask the task itself."
        )
