"""Tasks with two classes."""

from __future__ import annotations

from functools import partial

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs import labels
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.labels import Label
from polars_eval.inputs.spec import ClassScores, Settings, Spec, plain_spec
from polars_eval.inputs.thresholds import Threshold
from polars_eval.kinds.kind import ROW, Example, Kind, new_prediction
from polars_eval.kinds.labels import check_labels, label_roles, seen_labels
from polars_eval.metrics.budgets import BUDGETS
from polars_eval.metrics.counts import COUNTS, RATES
from polars_eval.metrics.money import MONEY
from polars_eval.metrics.probability import PROBABILITY
from polars_eval.metrics.ranking import RANKING
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.rows.base import is_present
from polars_eval.rows.binary import BinaryRows, predicted_positive, predicts_flags
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import (
    ACTUAL,
    CELLS,
    COMPLETE,
    GRID,
    PREDICTED,
    grid_table,
    weight_column,
)
from polars_eval.state.needs import Needs


def _roles(
    actual: Column,
    predicted: Column | None = None,
    *,
    score: Column | None = None,
    positive: Label | None = None,
    threshold: Threshold | None = None,
    **shared: Column | None,
) -> Spec:
    if predicted is None and score is None:
        raise EvalError(
            "binary needs predicted= (labels), score= (numbers, where higher means more likely "
            'positive) or both, as in binary("churn", score="p_churn").'
        )
    label = None if positive is None else labels.as_label("positive", positive)
    settings = Settings("binary", positive=label)
    spec = plain_spec(settings, actual, predicted=predicted, score=score, **shared)
    return spec if threshold is None else spec.with_threshold(threshold)


def _challenger(spec: Spec, model: ClassScores, data: pl.DataFrame | pl.LazyFrame) -> Spec:
    """Where the task has both `predicted` and `score`, the column's type says which it is."""
    if "score" not in spec.columns:
        return new_prediction(spec, model)
    rival = spec.with_columns(score=model, predicted=None)
    if "predicted" not in spec.columns:
        return rival
    columns = {"own": rival.columns["score"], "score": spec.columns["score"]}
    own, score = data.lazy().select(**columns).collect_schema().dtypes()
    is_score = own.is_numeric() and (score.is_integer() or not own.is_integer())
    return rival if is_score else new_prediction(spec.with_columns(score=None), model)


def _plan(plan: Plan, rows: BinaryRows) -> None:
    needs, cells = plan.needs, plan.cells
    is_positive = rows.positive.fill_null(False) if needs.unlabelled else rows.positive
    cells.keys[ACTUAL], plan.flags[ACTUAL] = rows.actual, is_positive
    if needs.unlabelled and rows.value is not None:  # A row with no value is kept apart too.
        cells.keys[ACTUAL] = pl.when(is_present(*rows.columns["value"])).then(rows.actual)
    if needs.predictions or "predicted" in rows.columns:
        cells.keys[PREDICTED], plan.flags[PREDICTED] = rows.predicted, rows.flagged
    positive = 1 if rows.settings.positive is None else rows.settings.positive
    plan.positives = dict.fromkeys(label_roles(rows.settings), positive)
    if predicts_flags(rows.settings, {role: dtype for role, (_, dtype) in rows.columns.items()}):
        plan.positives[PREDICTED] = True
    if needs.rows:
        plan.kept |= plan.flags
    plan.check_early = partial(_check_labels, rows.settings, False)
    if not rows.settings.has_scores:
        return
    plan.add_losses(lambda rows: rows.labelled_score)
    plan.add_score(rows.labelled_score, 0)
    if needs.ranking:
        plan.kept[ACTUAL] = is_positive
    if needs.grid is not None and needs.bin_bits is None:  # One group_by serves both tables.
        grid = plan.tables.pop(grid_table(0))
        cells.keys[GRID] = grid.keys[GRID]
        cells.measures += grid.measures[len(plan.amounts()) :]


def _state(settings: Settings, needs: Needs, reduced: Reduced) -> BinaryState:
    check_labels(partial(_check_labels, settings, reduced.stored), settings, needs, reduced)
    dtypes = reduced.cells.schema
    flags = {ACTUAL: labels.is_positive(pl.col(ACTUAL), dtypes[ACTUAL], settings.positive)}
    if PREDICTED in dtypes:
        flags[PREDICTED] = predicted_positive(settings, pl.col(PREDICTED), dtypes)
    if needs.unlabelled:  # Without this key, unlabelled cells would look like negative ones.
        flags[COMPLETE] = pl.col(weight_column(reduced.cells)) > 0
    cells = reduced.cells.with_columns(**{key: f.fill_null(False) for key, f in flags.items()})
    parts = settings, needs, reduced.size, reduced.tables | {CELLS: cells}, reduced.kept
    seen = partial(seen_labels, settings, reduced.cells, [ACTUAL])
    return BinaryState(*parts, actual_labels=lambda: seen()[settings.names[ACTUAL]])


def _check_labels(settings: Settings, stored: bool, cells: pl.DataFrame) -> None:
    has_flags, positive = predicts_flags(settings, cells.schema), settings.positive
    seen = seen_labels(settings, cells, [ACTUAL] if has_flags else label_roles(settings))
    if not stored:
        wanted = "positive_label" if positive is None else repr(positive)
        otherwise = f"use {as_code(*seen)} == {wanted} with no positive="
        labels.check_not_missing(seen, [positive], not isinstance(positive, str), otherwise)
        if has_flags and isinstance(positive, str):
            _check_flags(settings, positive)
    labels.check_binary(seen, positive)


def _check_flags(settings: Settings, positive: str) -> None:
    """With `positive="False"`, a True could mean the label "True" or "predicted positive"."""
    if labels.number_in(positive) == 0:
        actual, predicted = settings.names["actual"], settings.names["predicted"]
        raise EvalError(
            f"{actual!r} holds text, {predicted!r} holds Booleans and positive={positive!r}, so "
            'True could be the other label or mean "predicted positive". Make the labels Booleans '
            f"too: {as_code(actual)} != {positive!r} with positive=False where True is the other "
            f"label, or {as_code(actual)} == {positive!r} with no positive= where it is not."
        )


def _defaults(settings: Settings) -> list[str]:
    counts = ["prevalence", "accuracy", "precision", "recall", "specificity", "f1"]
    return [*counts, "roc_auc"] if settings.has_scores else counts


def _example(random: np.random.Generator, rows: int) -> Example:
    """The scores are coarse, so that they tie and fall on the edges of bins."""
    y = random.random(rows) < 0.4
    score = random.normal(0.4 + 0.2 * y, 0.25).clip(0, 1).round(2)
    return Example(pl.DataFrame({"y": y.astype(int), "s": score}), {"score": "s"})


BINARY = Kind(
    name="binary",
    unit=ROW,
    roles=_roles,
    challenger=_challenger,
    rows=BinaryRows,
    plan=_plan,
    state=_state,
    metrics=[*COUNTS, *RATES, *RANKING, *BUDGETS, *PROBABILITY, *MONEY],
    defaults=_defaults,
    headlines=["prevalence", "precision", "recall", "roc_auc"],
    charts=["confusion_matrix", "roc", "pr", "lift", "calibration", "threshold_sweep"],
    example=_example,
)
