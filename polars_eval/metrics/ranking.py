"""Metrics of the order of the scores, each a sum or a maximum over the steps of the ROC curve."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_eval.metrics.counts import positives, rarer_class
from polars_eval.metrics.metric import SIGNED_UNIT, UNIT, Concordance, Family, Metric
from polars_eval.state.arrays import Array, ratio
from polars_eval.state.base import Counts
from polars_eval.state.needs import SCORES, Statistic
from polars_eval.state.ranking import Steps

TINY = np.finfo(np.float64).tiny

DISCORDANT = Statistic("discordant pairs, twice", lambda s: s.rise * (s.fp0 + s.fp1))
PRECISION_SUM = Statistic("precision", lambda s: s.rise * s.tp1 / np.maximum(s.tp1 + s.fp1, TINY))
WIDEST_GAP = Statistic(
    "widest gap",
    lambda s: np.maximum(
        abs(s.tp0 * s.negatives - s.fp0 * s.positives),
        abs(s.tp1 * s.negatives - s.fp1 * s.positives),
    ),
    largest=True,
)


def pairs(c: Counts) -> Array:
    return np.asarray(1.0 * c.positives * c.negatives)


def auc(c: Counts) -> Array:
    return 1 - ratio(c.statistic(DISCORDANT), 2 * pairs(c))


def _auc_error(c: Counts) -> Array:
    return c.per_score(lambda scored: scored.auc_error)


def _gini(auc: Array) -> Array:
    return np.asarray(2 * auc - 1)


def _partial_auc(name: str, most: float) -> Metric:
    def area(s: Steps) -> Array:
        """What each step adds to the area left of the limit; a tie is a ramp, and may cross it."""
        limit = most * s.negatives
        before, after = np.maximum(limit - s.fp0, 0), np.maximum(limit - s.fp1, 0)
        inside = np.where(s.fp1 > s.fp0, (before - after) / np.maximum(s.fp1 - s.fp0, TINY), 1)
        return np.asarray(s.rise * inside * (before + after) / 2)

    statistic, chance = Statistic(f"area to {most}", area), most**2 / 2
    return Metric(
        name,
        "AUC up to a false positive rate, McClish-standardised: 0.5 is chance.",
        lambda c: (1 + (ratio(c.statistic(statistic), pairs(c)) - chance) / (most - chance)) / 2,
        frozenset({SCORES, statistic}),
        "higher",
        UNIT,
        size=rarer_class,
    )


ROC_AUC = Metric(
    "roc_auc",
    "Chance that a positive outscores a negative; ties count half.",
    auc,
    frozenset({SCORES, DISCORDANT}),
    "higher",
    UNIT,
    Concordance(),
    rarer_class,
    _auc_error,
)

RANKING: list[Metric | Family] = [
    ROC_AUC,
    replace(
        ROC_AUC,
        name="gini",
        meaning="2 × `roc_auc` - 1.",
        formula=lambda c: _gini(auc(c)),
        range=SIGNED_UNIT,
        form=Concordance(_gini),
        error=lambda c: 2 * _auc_error(c),
    ),
    Metric(
        "ks",
        "Kolmogorov-Smirnov statistic: the largest gap between tpr and fpr.",
        lambda c: ratio(c.statistic(WIDEST_GAP), pairs(c)),
        frozenset({SCORES, WIDEST_GAP}),
        "higher",
        UNIT,
        size=rarer_class,
        optimistic=True,
    ),
    Metric(
        "average_precision",
        "Precision averaged over the positives, with no interpolation.",
        lambda c: ratio(c.statistic(PRECISION_SUM), c.positives),
        frozenset({SCORES, PRECISION_SUM}),
        "higher",
        UNIT,
        size=positives,
    ),
    Family(
        "partial_auc_<max fpr>", 0.1, "above 0 and at most 1", lambda f: 0 < f <= 1, _partial_auc
    ),
]
