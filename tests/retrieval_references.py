"""Retrieval metrics from their definitions, averaged over every order of the tied items."""

import math
from itertools import chain, groupby, permutations, product
from statistics import fmean

CUTOFFS = (1, 2, 3, 10)
NAMES = ["ndcg", "map", "mrr", "group_auc"] + [
    f"{stem}_{k}"
    for stem in ("ndcg", "map", "mrr", "hit_rate", "recall", "precision")
    for k in CUTOFFS
]


def is_missing(value):
    return value is None or value != value


def _of_one_order(shown, grades):
    """`shown` has the grades of the retrieved items from the top, and `grades` those of all."""

    def dcg(order):
        return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(order, 1))

    relevant, found = sum(grade > 0 for grade in grades), {}
    for k in None, *CUTOFFS:
        ranks = [rank for rank, grade in enumerate(shown[:k], 1) if grade > 0]
        own = {
            "ndcg": dcg(shown[:k]) / dcg(sorted(grades, reverse=True)[:k]),
            "map": sum(hits / rank for hits, rank in enumerate(ranks, 1)) / relevant,
            "mrr": 1 / ranks[0] if ranks else 0,
        }
        if k is not None:
            hits = len(ranks)
            own |= {"hit_rate": hits > 0, "recall": hits / relevant, "precision": hits / k}
        found |= {name if k is None else f"{name}_{k}": value for name, value in own.items()}
    return found


def _auc(grades, scores):
    places = [(0, 0) if is_missing(score) else (1, score) for score in scores]
    sides = [[p for p, g in zip(places, grades, strict=True) if (g > 0) == s] for s in (1, 0)]
    pairs = [(high > low) + (high == low) / 2 for high, low in product(*sides)]
    return fmean(pairs) if pairs else None


def of_query(grades, scores):
    """Each metric of one query. One with no relevant item has 0 for all but `group_auc`."""
    grades = [0 if is_missing(grade) else grade for grade in grades]
    if not any(grades):
        return dict.fromkeys(NAMES, 0) | {"group_auc": None}
    shown = [pair for pair in zip(scores, grades, strict=True) if not is_missing(pair[0])]
    ties = groupby(sorted(shown, reverse=True), lambda pair: pair[0])
    orders = product(*(set(permutations(grade for _, grade in tie)) for _, tie in ties))
    each = [_of_one_order(list(chain(*order)), grades) for order in orders]
    means = {name: fmean(own[name] for own in each) for name in each[0]}
    return means | {"group_auc": _auc(grades, scores)}


def of_log(log, weight=None, empty="skip"):
    """The counts and metrics of a log with the columns `q`, `y` and `s`."""
    counts, used = dict.fromkeys(["n", "n_missing", "n_empty"], 0), []
    for rows in log.partition_by("q"):
        grades, scores = rows["y"].to_list(), rows["s"].to_list()
        if all(map(is_missing, grades)) or all(map(is_missing, scores)):
            counts["n_missing"] += 1
            continue
        is_empty = not any(grade > 0 for grade in grades if grade is not None)
        counts["n_empty"] += is_empty
        if not is_empty or empty == "zero":
            counts["n"] += 1
            used.append((1 if weight is None else rows[weight][0], of_query(grades, scores)))

    def mean(name):
        pairs = [(w, own[name]) for w, own in used if own[name] is not None]
        total = sum(w for w, _ in pairs)
        return sum(w * value for w, value in pairs) / total if total else None

    return counts | {name: mean(name) for name in NAMES}
