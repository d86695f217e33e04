"""Metrics of ranked lists. Each is the mean of a value from 0 to 1 over the queries."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.kernel.lists import ListStatistic, RankedLists
from polars_eval.metrics.metric import UNIT, BoundedMean, Entry, Family, Metric, whole
from polars_eval.rows.retrieval import QueryRows
from polars_eval.state.needs import Loss, Needs
from polars_eval.state.retrieval import RetrievalState

CUTOFFS = (1, 3, 5, 10, 20, 50, 100)
"""The values of k that a summary keeps unasked, and that the chart against k shows."""

AtK = Callable[[RankedLists, float], Array]


def _ndcg(lists: RankedLists, k: float) -> Array:
    found, ideal = lists.places, lists.judgements.ideal
    return ratio(found.total(found.discounted_gain, k), ideal.total(ideal.discounted_gain, k))


def _average_precision(lists: RankedLists, k: float) -> Array:
    return ratio(lists.places.total(lists.chance * lists.precision, k), lists.judgements.relevant)


def _reciprocal_rank(lists: RankedLists, k: float) -> Array:
    return lists.places.total(lists.first_chance / (lists.places.position + 1), k)


def _recall(lists: RankedLists, k: float) -> Array:
    return ratio(lists.hits(k), lists.judgements.relevant)


def _precision(lists: RankedLists, k: float) -> Array:
    return lists.hits(k) / k


def _auc(lists: RankedLists, _: float) -> Array:
    """Mann and Whitney's, from the positions. Items that were not retrieved tie for last place."""
    items, relevant = lists.judgements.items, lists.judgements.relevant
    last = (lists.retrieved + items - 1) / 2
    positions = lists.position_sum + (relevant - lists.hits(math.inf)) * last
    return 1 - ratio(positions - relevant * (relevant - 1) / 2, relevant * (items - relevant))


def _metric(
    stem: str, meaning: str, value: AtK, k: float = math.inf, *, mixed_only: bool = False
) -> Metric[RetrievalState]:
    """A query for which `value` is undefined adds 0 to the sum."""
    name = stem if k == math.inf else f"{stem}_{k:.0f}"
    statistic = ListStatistic(name, k, lambda lists: np.fmax(value(lists, k), 0).clip(max=1))
    loss: Loss[QueryRows] = Loss(name, lambda rows: rows.statistic(name))
    queries: Callable[[Any], Array] = attrgetter("mixed_total") if mixed_only else whole
    return Metric(
        name,
        meaning,
        lambda state: ratio(state.loss(loss), queries(state)),
        Needs(losses=(loss,), of_lists=(statistic,)),
        "higher",
        UNIT,
        BoundedMean(loss),
        (queries,),
        among=attrgetter("mixed") if mixed_only else None,
    )


def _at_k(stem: str, meaning: str, value: AtK) -> Family[RetrievalState]:
    def build(name: str, k: float) -> Metric[RetrievalState]:
        return replace(_metric(stem, meaning, value, k), name=name)

    domain = "a whole number from 1 up"
    return Family(
        f"{stem}_<k>", 10, domain, lambda k: k >= 1 and k % 1 == 0, build, lambda _: CUTOFFS
    )


OF_LISTS: list[Entry[RetrievalState]] = [
    _metric("ndcg", "Discounted gain of the list, over that of the ideal order.", _ndcg),
    _at_k("ndcg", "Discounted gain of the top k, over that of the ideal order.", _ndcg),
    _metric("map", "Precision at each relevant item, averaged over them all.", _average_precision),
    _at_k("map", "`map`, with no credit for relevant items below the top k.", _average_precision),
    _metric("mrr", "One over the rank of the first relevant item.", _reciprocal_rank),
    _at_k("mrr", "`mrr`, with 0 where the top k has no relevant item.", _reciprocal_rank),
    _at_k(
        "hit_rate", "Share of queries with a relevant item in the top k.", RankedLists.hit_chance
    ),
    _at_k("recall", "Share of the relevant items that are in the top k.", _recall),
    _at_k("precision", "Relevant items in the top k, over k.", _precision),
    _metric("group_auc", "AUC within a query that has both classes.", _auc, mixed_only=True),
]
