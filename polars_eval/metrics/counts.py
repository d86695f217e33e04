"""Metrics of the four confusion counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

import numpy as np

from polars_eval.inputs.rows import PREDICTIONS
from polars_eval.metrics.metric import (
    POSITIVE,
    SIGNED_UNIT,
    UNIT,
    Direction,
    Family,
    Metric,
    Share,
    share,
    whole,
)
from polars_eval.state.arrays import Array, ratio
from polars_eval.state.base import Counts

OfCounts = Callable[[Counts], Array]

tp, fp, fn, tn, positives, negatives = map(
    attrgetter, ("tp", "fp", "fn", "tn", "positives", "negatives")
)


def flagged(c: Counts) -> Array:
    return np.asarray(c.tp + c.fp)


def cleared(c: Counts) -> Array:
    return np.asarray(c.fn + c.tn)


def involved(c: Counts) -> Array:
    return np.asarray(c.tp + c.fp + c.fn)


def rarer_class(c: Counts) -> Array:
    return np.asarray(np.minimum(c.positives, c.negatives))


def agreement(c: Counts) -> Array:
    """tp·tn - fp·fn, in floats: the products of large counts overflow Int64."""
    return np.asarray(1.0 * c.tp * c.tn - 1.0 * c.fp * c.fn)


def correlation(shared: Array, first: Array, second: Array) -> Array:
    """`shared / sqrt(first * second)`, without the product, which large weights overflow."""
    return np.asarray(np.sign(shared) * np.sqrt(ratio(shared, first) * ratio(shared, second)))


def _rate(
    name: str, meaning: str, direction: Direction, hits: OfCounts, trials: OfCounts
) -> Metric:
    form = Share(hits, trials, paired=trials in (whole, positives, negatives))
    return share(name, meaning, direction, form, PREDICTIONS)


def _other(
    name: str,
    meaning: str,
    direction: Direction,
    range: tuple[float, float],
    formula: OfCounts,
    size: OfCounts = rarer_class,
) -> Metric:
    return Metric(name, meaning, formula, frozenset({PREDICTIONS}), direction, range, size=size)


def _alias(name: str, metric: Metric) -> Metric:
    return replace(metric, name=name, meaning=f"Another name for `{metric.name}`.")


def _f_score(c: Counts, beta: float) -> Array:
    return ratio((1 + beta**2) * c.tp, (1 + beta**2) * c.tp + beta**2 * c.fn + c.fp)


def _mcc(c: Counts) -> Array:
    spreads = 1.0 * c.positives * c.negatives, 1.0 * flagged(c) * cleared(c)
    return correlation(agreement(c), *spreads)


def _kappa(c: Counts) -> Array:
    return ratio(2 * agreement(c), 1.0 * flagged(c) * c.negatives + 1.0 * c.positives * cleared(c))


def _fbeta(name: str, beta: float) -> Metric:
    meaning = "F-score in which recall matters beta times as much as precision."
    return _other(name, meaning, "higher", UNIT, lambda c: _f_score(c, beta), involved)


PRECISION = _rate(
    "precision", "Share of predicted positives that are positive.", "higher", tp, flagged
)
RECALL = _rate("recall", "Share of positives that are found.", "higher", tp, positives)
SPECIFICITY = _rate("specificity", "Share of negatives that are cleared.", "higher", tn, negatives)
FPR = _rate("fpr", "Share of negatives that are flagged.", "lower", fp, negatives)
FNR = _rate("fnr", "Share of positives that are missed.", "lower", fn, positives)

COUNTS = [
    _other("tp", "Positives predicted positive.", "higher", POSITIVE, tp, whole),
    _other("fp", "Negatives predicted positive.", "lower", POSITIVE, fp, whole),
    _other("fn", "Positives predicted negative.", "lower", POSITIVE, fn, whole),
    _other("tn", "Negatives predicted negative.", "higher", POSITIVE, tn, whole),
]

RATES: list[Metric | Family] = [
    share(
        "prevalence", "Share of rows that are positive.", None, Share(positives, whole, paired=True)
    ),
    _rate("accuracy", "Share of rows predicted rightly.", "higher", lambda c: c.tp + c.tn, whole),
    _rate("error_rate", "Share of rows predicted wrongly.", "lower", lambda c: c.fp + c.fn, whole),
    PRECISION,
    _alias("ppv", PRECISION),
    RECALL,
    _alias("sensitivity", RECALL),
    _alias("tpr", RECALL),
    SPECIFICITY,
    _alias("tnr", SPECIFICITY),
    FPR,
    FNR,
    _rate("npv", "Share of predicted negatives that are negative.", "higher", tn, cleared),
    _rate("fdr", "Share of predicted positives that are negative.", "lower", fp, flagged),
    _rate("selection_rate", "Share of rows predicted positive.", None, flagged, whole),
    _rate("jaccard", "tp / (tp + fp + fn).", "higher", tp, involved),
    replace(
        _other(
            "f1",
            "Harmonic mean of precision and recall.",
            "higher",
            UNIT,
            lambda c: _f_score(c, 1.0),
            involved,
        ),
        form=Share(tp, involved, link=lambda jaccard: 2 * jaccard / (1 + jaccard)),
    ),
    Family("fbeta_<beta>", 2, "above 0, up to a million", lambda beta: 0 < beta <= 1e6, _fbeta),
    _other(
        "balanced_accuracy",
        "Mean of recall and specificity.",
        "higher",
        UNIT,
        lambda c: (RECALL.formula(c) + SPECIFICITY.formula(c)) / 2,
    ),
    _other(
        "youden_j",
        "Recall minus the false positive rate.",
        "higher",
        SIGNED_UNIT,
        lambda c: RECALL.formula(c) - FPR.formula(c),
    ),
    _other("mcc", "Matthews correlation of actual and predicted.", "higher", SIGNED_UNIT, _mcc),
    _other("kappa", "Cohen's kappa: agreement beyond chance.", "higher", SIGNED_UNIT, _kappa),
    _other(
        "lr_positive",
        "Positive likelihood ratio: recall / fpr.",
        "higher",
        POSITIVE,
        lambda c: ratio(RECALL.formula(c), FPR.formula(c)),
    ),
    _other(
        "lr_negative",
        "Negative likelihood ratio: fnr / specificity.",
        "lower",
        POSITIVE,
        lambda c: ratio(FNR.formula(c), SPECIFICITY.formula(c)),
    ),
]
