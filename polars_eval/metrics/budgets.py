"""Metrics at a budget: among the highest scores, or at the best threshold that meets a condition.

Each is a sum or a maximum over the steps of the ROC curve, so it shares the sort that gives AUC.
Thresholds between two steps only add false positives, so none of them can be the best.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.kernel.steps import RocSteps, Statistic
from polars_eval.metrics.counts import BOTH_CLASSES, Count, flagged, fp, negatives, positives, tp
from polars_eval.metrics.evaluation import ROUNDING, WEIGHTED_ROUNDING
from polars_eval.metrics.metric import POSITIVE, UNIT, AtBudget, Entry, Family, Metric, Share, whole
from polars_eval.metrics.slopes import TINY
from polars_eval.state.counts import Counts, RankedCounts, ScoreCounts
from polars_eval.state.needs import Needs

RECALL, PRECISION, FPR = Share(tp, positives), Share(tp, flagged), Share(fp, negatives)


def _budget(
    name: str,
    meaning: str,
    statistic: Statistic,
    formula: Callable[[Array, RankedCounts], Array],
    form: AtBudget,
    *denominators: Count,
) -> Metric[ScoreCounts]:
    """`formula` takes the statistic and the segment's counts."""
    return Metric(
        name,
        meaning,
        lambda c: formula(c.statistic(statistic), c),
        Needs(ranking=True, statistics=(statistic,)),
        "higher",
        POSITIVE if form.over_level else UNIT,
        form,
        denominators,
        needs_scores=True,
    )


def _top_weight(k: float, total: Array) -> Array:
    """The weight of the top k, in a segment that weighs `total`."""
    return k * total if k < 1 else np.minimum(k, total)


def _in_top(measured: Share[Counts], k: float, over_level: bool = False) -> AtBudget:
    def level(total: Array) -> Array:
        return ratio(_top_weight(k, total), total)

    return AtBudget(measured, Share(flagged, whole), "exactly", level, over_level)


def _positives_in_top(k: float) -> Statistic:
    def term(s: RocSteps) -> Array:
        """A tie across the cut gives up the same share of its positives as of its weight."""
        room = _top_weight(k, s.positives + s.negatives) - (s.tp0 + s.fp0)
        tie = np.maximum(s.rise + (s.fp1 - s.fp0), TINY)
        return np.asarray(s.rise * (room.clip(0, tie) / tie))

    return Statistic(f"positives in the top {k}", term)


def _precision_top(name: str, k: float) -> Metric[ScoreCounts]:
    return _budget(
        name,
        "Share of the k highest scores that are positive.",
        _positives_in_top(k),
        lambda found, c: ratio(found, _top_weight(k, c.total)),
        _in_top(PRECISION, k),
        whole,
    )


def _recall_top(name: str, k: float) -> Metric[ScoreCounts]:
    return _budget(
        name,
        "Share of positives that are among the k highest scores.",
        _positives_in_top(k),
        lambda found, c: ratio(found, c.positives),
        _in_top(RECALL, k),
        positives,
    )


def _lift_top(name: str, k: float) -> Metric[ScoreCounts]:
    return _budget(
        name,
        "Precision of the k highest scores, over the prevalence.",
        _positives_in_top(k),
        lambda found, c: ratio(found, c.positives) * ratio(c.total, _top_weight(k, c.total)),
        _in_top(RECALL, k, over_level=True),
        positives,
    )


def _rounding(s: RocSteps) -> float:
    """The tolerance of a condition in `pick_threshold`. Counts are floats only with `weight`."""
    return WEIGHTED_ROUNDING if s.all_positives.dtype.kind == "f" else ROUNDING


def _precision(s: RocSteps) -> Array:
    return np.asarray(s.tp1 / np.maximum(s.tp1 + s.fp1, TINY))


def _recall_at_fpr(name: str, most: float) -> Metric[ScoreCounts]:
    def term(s: RocSteps) -> Array:
        return np.asarray(s.tp1 * (s.fp1 <= most * (1 + _rounding(s)) * s.negatives))

    return _budget(
        name,
        "Highest recall of a threshold whose false positive rate is at most x.",
        Statistic(f"tp at an fpr of {most}", term, largest=True),
        lambda found, c: ratio(found, c.positives * (c.negatives > 0)),
        AtBudget(RECALL, FPR, "at most", lambda _: most),
        *BOTH_CLASSES,
    )


def _recall_at_precision(name: str, least: float) -> Metric[ScoreCounts]:
    def term(s: RocSteps) -> Array:
        return np.asarray(s.tp1 * (_precision(s) >= least * (1 - _rounding(s))))

    return _budget(
        name,
        "Highest recall of a threshold whose precision is at least x; null if there is none.",
        Statistic(f"tp at a precision of {least}", term, largest=True),
        lambda found, c: ratio(found, c.positives * (found > 0)),
        AtBudget(RECALL, PRECISION, "at least", lambda _: least),
        positives,
    )


def _precision_at_recall(name: str, least: float) -> Metric[ScoreCounts]:
    def term(s: RocSteps) -> Array:
        return np.asarray(_precision(s) * (s.tp1 >= least * (1 - _rounding(s)) * s.positives))

    return _budget(
        name,
        "Highest precision of a threshold whose recall is at least x.",
        Statistic(f"precision at a recall of {least}", term, largest=True),
        lambda precision, c: np.where(c.positives > 0, precision, np.nan),
        AtBudget(PRECISION, RECALL, "at least", lambda _: least),
        positives,
    )


_top = partial(
    Family,
    usual=0.1,
    domain="a whole number of rows, or a share between 0 and 1",
    allows=lambda k: 0 < k < 1 or (k >= 1 and k.is_integer()),
)
_at_least = partial(Family, domain="above 0 and at most 1", allows=lambda x: 0 < x <= 1)

BUDGETS: list[Entry[ScoreCounts]] = [
    _top("precision_top_<k>", build=_precision_top),
    _top("recall_top_<k>", build=_recall_top),
    _top("lift_top_<k>", build=_lift_top),
    Family("recall_at_fpr_<x>", 0.1, "from 0 to 1", lambda x: 0 <= x <= 1, _recall_at_fpr),
    _at_least("recall_at_precision_<x>", 0.8, build=_recall_at_precision),
    _at_least("precision_at_recall_<x>", 0.8, build=_precision_at_recall),
]
