"""Metrics of the order of the scores, each a sum or a maximum over the steps of the ROC curve."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.kernel.steps import DISCORDANT, RocSteps, Statistic
from polars_eval.metrics import slopes
from polars_eval.metrics.counts import BOTH_CLASSES, positives
from polars_eval.metrics.metric import SIGNED_UNIT, UNIT, Entry, Family, Metric, OfRanks, linked
from polars_eval.metrics.slopes import TINY
from polars_eval.state.counts import Counts, RankedCounts, ScoreCounts
from polars_eval.state.needs import Needs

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


def auc(c: RankedCounts) -> Array:
    return 1 - ratio(c.statistic(DISCORDANT), 2 * pairs(c))


def _auc_error(c: ScoreCounts) -> Array:
    return c.per_score(lambda problem: problem.auc_error)


def _gini(auc: Array) -> Array:
    return np.asarray(2 * auc - 1)


def _ranking(name: str, meaning: str, statistic: Statistic, form: OfRanks) -> Metric[ScoreCounts]:
    def formula(c: RankedCounts) -> Array:
        return linked(form.link, form.core(c))

    needs = Needs(ranking=True, statistics=(statistic,))
    return Metric(
        name, meaning, formula, needs, "higher", UNIT, form, BOTH_CLASSES, needs_scores=True
    )


def _partial_auc(name: str, most: float) -> Metric[ScoreCounts]:
    def area(s: RocSteps) -> Array:
        """What each step adds to the area left of the limit; a tie is a ramp, and may cross it."""
        limit = most * s.negatives
        before, after = np.maximum(limit - s.fp0, 0), np.maximum(limit - s.fp1, 0)
        inside = np.where(s.fp1 > s.fp0, (before - after) / np.maximum(s.fp1 - s.fp0, TINY), 1)
        return np.asarray(s.rise * inside * (before + after) / 2)

    statistic, chance = Statistic(f"area to {most}", area), most**2 / 2
    form = OfRanks(
        lambda c: ratio(c.statistic(statistic), most * pairs(c)),
        partial(slopes.partial_auc, most),
        lambda share: (1 + (most * share - chance) / (most - chance)) / 2,
        partial(slopes.partial_auc_with_top_negative, most),
    )
    meaning = "AUC up to a false positive rate, McClish-standardised: 0.5 is chance."
    return _ranking(name, meaning, statistic, form)


ROC_AUC = _ranking(
    "roc_auc",
    "Chance that a positive outscores a negative; ties count half.",
    DISCORDANT,
    OfRanks(auc, None),
)
GINI = _ranking("gini", "2 × `roc_auc` - 1.", DISCORDANT, OfRanks(auc, None, _gini))
AVERAGE_PRECISION = _ranking(
    "average_precision",
    "Precision averaged over the positives, with no interpolation.",
    PRECISION_SUM,
    OfRanks(
        lambda c: ratio(c.statistic(PRECISION_SUM), c.positives),
        slopes.average_precision,
        with_top_negative=slopes.average_precision_with_top_negative,
        bias="small classes",
    ),
)

RANKING: list[Entry[ScoreCounts]] = [
    replace(ROC_AUC, error=_auc_error),
    replace(GINI, range=SIGNED_UNIT, error=lambda c: 2 * _auc_error(c)),
    _ranking(
        "ks",
        "Kolmogorov-Smirnov statistic: the largest gap between tpr and fpr.",
        WIDEST_GAP,
        OfRanks(lambda c: ratio(c.statistic(WIDEST_GAP), pairs(c)), slopes.ks, bias="maximum"),
    ),
    replace(AVERAGE_PRECISION, denominators=(positives,)),
    Family(
        "partial_auc_<max fpr>", 0.1, "above 0 and at most 1", lambda f: 0 < f <= 1, _partial_auc
    ),
]
