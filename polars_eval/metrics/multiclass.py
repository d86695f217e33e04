"""Metrics of a whole multiclass confusion matrix, and averages of binary metrics over classes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.counts import RECALL, agreement, cleared, correlation, flagged
from polars_eval.metrics.metric import (
    SIGNED_UNIT,
    UNIT,
    AverageOfRanks,
    Entry,
    Family,
    Form,
    Metric,
    NoInterval,
    OfClasses,
    Ordinal,
    Share,
    mean_loss,
    needing_no_label,
    share,
    share_of_rows,
    whole,
)
from polars_eval.metrics.probability import squared_miss, surprise
from polars_eval.rows.base import Rule
from polars_eval.rows.multiclass import MulticlassRows
from polars_eval.state.multiclass import MulticlassState, OneVsAll, Pooled
from polars_eval.state.needs import PROBABILITIES, RANKING, Loss, Needs

OfMatrix = Callable[[MulticlassState], Array]
OfUnits = Callable[[OneVsAll], Array]

DISTRIBUTION = Needs(rules=(Rule.PROBABILITIES, Rule.DISTRIBUTION))

AVERAGES = {
    "macro": "averaged over classes",
    "micro": "taken on the counts or scores pooled over classes",
    "weighted": "averaged over classes by their support",
}


def _summed(fact: OfUnits) -> OfMatrix:
    return lambda state: state.occurring.over_classes(fact(state.occurring))


_right, _wrong, _agreement = _summed(lambda c: c.tp), _summed(lambda c: c.fn), _summed(agreement)
_chance_disagreement = _summed(lambda c: 1.0 * c.positives * cleared(c))
_actual_spread = _summed(lambda c: 1.0 * c.positives * c.negatives)
_predicted_spread = _summed(lambda c: 1.0 * flagged(c) * cleared(c))


def _rows(state: MulticlassState) -> Array:
    return state.occurring.segment_total


def _average(formula: OfUnits, by_support: bool, skip: bool, state: MulticlassState) -> Array:
    classes = state.occurring
    values = formula(classes)
    weights = classes.positives if by_support else np.ones(values.shape)
    undefined = np.isnan(values)
    if skip or state.settings.zero_division == "skip":
        weights = weights * ~undefined
    weighted = np.where(undefined, 0, values) * weights
    return ratio(classes.over_classes(weighted), classes.over_classes(weights))


def averaged(binary: Entry[Any], how: str) -> Entry[MulticlassState]:
    """A binary metric, with each class against the rest, averaged in one of the `AVERAGES`."""
    if isinstance(binary, Metric):
        return _averaged(binary, how)

    def build(name: str, value: float) -> Metric[MulticlassState]:
        return _averaged(binary.build(name.removesuffix(f"_{how}"), value), how)

    return replace(binary, name=f"{binary.name}_{how}", build=build)


def _averaged(binary: Metric[Any], how: str) -> Metric[MulticlassState]:
    metric = replace(_over_classes(binary, how), label_free=False)
    if not binary.label_free:
        return metric
    # An average by support takes its weights from the labelled rows, and its values from all.
    return replace(metric, form=None) if how == "weighted" else needing_no_label(metric)


def _over_classes(binary: Metric[Any], how: str) -> Metric[MulticlassState]:
    name, meaning = f"{binary.name}_{how}", f"`{binary.name}` {AVERAGES[how]}."
    of_counts = OfClasses(macro=how == "macro") if binary.needs.only_counts else None
    metric = replace(
        binary, name=name, meaning=meaning, form=None, denominators=(whole,), error=None
    )
    if how == "micro":
        is_accuracy = binary.name in ("precision", "ppv", "recall", "sensitivity", "tpr", "f1")
        return replace(
            metric,
            formula=lambda state: binary.formula(Pooled(state.occurring)),
            form=ACCURACY.form if is_accuracy else of_counts,
        )
    over = partial(_average, by_support=how == "weighted", skip=binary.needs.ranking)
    error = binary.error
    return replace(
        metric,
        formula=lambda state: over(binary.formula, state=state),
        form=of_counts or AverageOfRanks(binary, by_support=how == "weighted"),
        error=None if error is None else lambda state: over(error, state=state),
    )


def _ordinal_kappa(power: int, state: MulticlassState) -> Array:
    classes = state.occurring
    position = state.classes.positions(state.labels)[classes.place]
    apart = abs(position[classes.actual] - position[classes.predicted]) ** power
    observed = classes.over_cells(classes.weight * apart)
    return 1 - ratio(observed, state.expected_distance(power))


def _brier(rows: MulticlassRows) -> pl.Expr:
    return pl.sum_horizontal(squared_miss(rows.versus_rest(i)) for i in range(len(rows.scores)))


def _overconfidence(tenth: int, rows: MulticlassRows) -> pl.Expr:
    """In one bin of the highest score: that score, less 1 if its class is the actual one."""
    gap = rows.highest_score.clip(0.0, 1.0) - (rows.true_rank == 0).cast(pl.Float64)
    return pl.when(rows.highest_tenth == tenth).then(gap).otherwise(0.0)


# As plain sums, the bins of `ece` stream in an expression, and summaries keep them.
OVERCONFIDENCE = tuple(
    Loss(f"overconfidence in tenth {tenth}", partial(_overconfidence, tenth)) for tenth in range(10)
)


def _ece(state: MulticlassState) -> Array:
    """The top-label calibration error of Guo, Pleiss, Sun and Weinberger (2017)."""
    return ratio(sum(abs(state.loss(gap)) for gap in OVERCONFIDENCE), state.total)


def _top_k(name: str, k: float) -> Metric[MulticlassState]:
    hit: Loss[MulticlassRows] = Loss(f"top_{k:.0f}", lambda r: (r.true_rank < k).cast(pl.Float64))
    meaning = "Share of rows whose actual class is among the k highest scores."
    return replace(share_of_rows(name, meaning, "higher", hit), needs_scores=True)


def _other(
    name: str, meaning: str, formula: OfMatrix, form: Form, range: tuple[float, float] = SIGNED_UNIT
) -> Metric[MulticlassState]:
    return Metric(name, meaning, formula, Needs(), "higher", range, form)


ACCURACY = share(
    "accuracy",
    "Share of rows predicted rightly.",
    "higher",
    Share(_right, _rows, paired=True, binary=False),
)

OF_THE_MATRIX: list[Entry[MulticlassState]] = [
    ACCURACY,
    share(
        "error_rate",
        "Share of rows predicted wrongly.",
        "lower",
        Share(_wrong, _rows, paired=True, binary=False),
    ),
    _other(
        "balanced_accuracy",
        "Mean recall of the classes that have rows.",
        partial(_average, RECALL.formula, False, True),
        OfClasses(macro=True),
        UNIT,
    ),
    _other(
        "mcc",
        "Matthews correlation of actual and predicted.",
        lambda s: correlation(_agreement(s), _actual_spread(s), _predicted_spread(s)),
        OfClasses(),
    ),
    _other(
        "kappa",
        "Cohen's kappa: agreement beyond chance.",
        lambda s: ratio(_agreement(s), _chance_disagreement(s)),
        OfClasses(),
    ),
    _other(
        "kappa_linear",
        "Kappa that weighs a miss by its distance.",
        partial(_ordinal_kappa, 1),
        Ordinal(1),
    ),
    _other(
        "kappa_quadratic",
        "Kappa that weighs a miss by its squared distance.",
        partial(_ordinal_kappa, 2),
        Ordinal(2),
    ),
    replace(
        _other(
            "roc_auc_ovo",
            "AUC averaged over pairs of classes (Hand and Till).",
            MulticlassState.pairwise_auc,
            None,
            UNIT,
        ),
        needs=RANKING,
        needs_scores=True,
    ),
    mean_loss(
        "log_loss",
        "Mean negative log of the probability given to the actual class.",
        Loss[MulticlassRows]("log_loss", lambda rows: surprise(rows.true_score)),
        DISTRIBUTION,
    ),
    mean_loss(
        "brier",
        "Mean squared gap between probabilities and outcome, summed over classes.",
        Loss("brier", _brier),
        DISTRIBUTION,
        range=(0.0, 2.0),
    ),
    Metric(
        "ece",
        "Expected calibration error of the highest score, over ten equal bins.",
        _ece,
        PROBABILITIES | Needs(losses=OVERCONFIDENCE),
        "lower",
        UNIT,
        NoInterval(),
        needs_scores=True,
    ),
    Family(
        "top_<k>_accuracy",
        2,
        "a whole number from 1",
        lambda k: k >= 1 and k == int(k),
        _top_k,
        stored=lambda _: (1, 2, 3, 4, 5),
    ),
]
