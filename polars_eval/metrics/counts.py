"""Metrics of the four confusion counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import (
    POSITIVE,
    SIGNED_UNIT,
    UNIT,
    Direction,
    Entry,
    Family,
    Metric,
    NoInterval,
    OfCounts,
    Share,
    needing_no_label,
    share,
    whole,
)
from polars_eval.state.counts import Counts
from polars_eval.state.needs import PREDICTIONS, Needs

Count = Callable[[Counts], Array]

tp, fp, fn, tn, positives, negatives = map(
    attrgetter, ("tp", "fp", "fn", "tn", "positives", "negatives")
)
BOTH_CLASSES = (positives, negatives)


def flagged(c: Counts) -> Array:
    return np.asarray(c.tp + c.fp)


def cleared(c: Counts) -> Array:
    return np.asarray(c.fn + c.tn)


def involved(c: Counts) -> Array:
    return np.asarray(c.tp + c.fp + c.fn)


def agreement(c: Counts) -> Array:
    """tp·tn - fp·fn, in floats: the products of large counts overflow Int64."""
    return np.asarray(1.0 * c.tp * c.tn - 1.0 * c.fp * c.fn)


def correlation(shared: Array, first: Array, second: Array) -> Array:
    """`shared / sqrt(first * second)`, without the product, which large weights overflow."""
    return np.asarray(np.sign(shared) * np.sqrt(ratio(shared, first) * ratio(shared, second)))


def _rate(
    name: str, meaning: str, direction: Direction, hits: Count, trials: Count
) -> Metric[Counts]:
    """A share whose trials depend on what the model predicts."""
    return share(name, meaning, direction, Share(hits, trials), PREDICTIONS)


def _paired_rate(
    name: str, meaning: str, direction: Direction, hits: Count, trials: Count
) -> Metric[Counts]:
    return share(name, meaning, direction, Share(hits, trials, paired=True), PREDICTIONS)


def _other(
    name: str,
    meaning: str,
    direction: Direction,
    range: tuple[float, float],
    formula: Count,
    *denominators: Count,
) -> Metric[Counts]:
    return Metric(
        name,
        meaning,
        formula,
        PREDICTIONS,
        direction,
        range,
        OfCounts(),
        denominators or BOTH_CLASSES,
    )


def _count(name: str, meaning: str, direction: Direction) -> Metric[Counts]:
    return Metric(
        name, meaning, attrgetter(name), PREDICTIONS, direction, POSITIVE, OfCounts(), is_total=True
    )


def _alias(name: str, metric: Metric[Counts]) -> Metric[Counts]:
    return replace(metric, name=name, meaning=f"Another name for `{metric.name}`.")


def _f_score(c: Counts, beta: float) -> Array:
    return ratio((1 + beta**2) * c.tp, (1 + beta**2) * c.tp + beta**2 * c.fn + c.fp)


def _mcc(c: Counts) -> Array:
    spreads = 1.0 * c.positives * c.negatives, 1.0 * flagged(c) * cleared(c)
    return correlation(agreement(c), *spreads)


def _kappa(c: Counts) -> Array:
    return ratio(2 * agreement(c), 1.0 * flagged(c) * c.negatives + 1.0 * c.positives * cleared(c))


def _fbeta(name: str, beta: float) -> Metric[Counts]:
    meaning = "F-score in which recall matters beta times as much as precision."
    return _other(name, meaning, "higher", UNIT, lambda c: _f_score(c, beta), involved)


PRECISION = _rate(
    "precision", "Share of predicted positives that are positive.", "higher", tp, flagged
)
RECALL = _paired_rate("recall", "Share of positives that are found.", "higher", tp, positives)
SPECIFICITY = _paired_rate(
    "specificity", "Share of negatives that are cleared.", "higher", tn, negatives
)
FPR = _paired_rate("fpr", "Share of negatives that are flagged.", "lower", fp, negatives)
FNR = _paired_rate("fnr", "Share of positives that are missed.", "lower", fn, positives)
SELECTION_RATE = needing_no_label(
    _paired_rate(
        "selection_rate",
        "Share of rows predicted positive, with or without a label.",
        None,
        flagged,
        whole,
    )
)

COUNTS = [
    _count("tp", "Positives predicted positive.", "higher"),
    _count("fp", "Negatives predicted positive.", "lower"),
    _count("fn", "Positives predicted negative.", "lower"),
    _count("tn", "Negatives predicted negative.", "higher"),
]

RATES: list[Entry[Counts]] = [
    share(
        "prevalence", "Share of rows that are positive.", None, Share(positives, whole, paired=True)
    ),
    _paired_rate(
        "accuracy", "Share of rows predicted rightly.", "higher", lambda c: c.tp + c.tn, whole
    ),
    _paired_rate(
        "error_rate", "Share of rows predicted wrongly.", "lower", lambda c: c.fp + c.fn, whole
    ),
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
    SELECTION_RATE,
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


def row_count(name: str, attribute: str) -> Metric[Any]:
    form = NoInterval()
    return Metric(name, "", attrgetter(attribute), Needs(), None, POSITIVE, form, is_total=True)


def is_row_count(metric: Metric[Any]) -> bool:
    return not metric.has_interval and metric.needs == Needs() and not metric.parts


ROW_COUNTS = {name: row_count(name, name) for name in ("n", "n_missing")}
SUPPORT = {"support": row_count("support", "positives")}
