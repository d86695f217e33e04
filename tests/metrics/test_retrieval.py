"""Retrieval metrics against worked cases, trec_eval, scikit-learn and a brute force over ties."""

import math

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from prediction_logs import assert_same, make_log, metric_names, task_of
from retrieval_references import CUTOFFS, NAMES, of_log
from scipy.special import digamma
from sklearn.metrics import ndcg_score, roc_auc_score


def ask(on, names, y, s, q=0, **arguments):
    task = on({"y": y, "s": s, "q": q}).retrieval("y", query="q", score="s", **arguments)
    return task.metrics(names).row(0, named=True)


def test_one_relevant_item_among_three_that_tie(on):
    for y in [1, 0, 0], [0, 1, 0], [0, 0, 1]:
        found = ask(on, ["mrr", "ndcg"], y, [0.5] * 3)
        assert found["mrr"] == pytest.approx(11 / 18)
        assert found["ndcg"] == pytest.approx(0.7103, abs=5e-5)


def test_a_query_with_no_relevant_item(on):
    log = {"y": [1, 0, 0, 0], "s": [2, 1, 2, 1], "q": [1, 1, 2, 2]}
    assert ask(on, "ndcg", **log) == {"n": 1, "n_missing": 0, "n_empty": 1, "ndcg": 1}
    found = ask(on, ["ndcg", "group_auc"], **log, empty="zero")
    assert found == {"n": 2, "n_missing": 0, "n_empty": 1, "ndcg": 0.5, "group_auc": 1}


def test_a_list_shorter_than_k(on):
    found = ask(on, ["ndcg_5", "precision_5", "group_auc"], [1, 1], [2, 1])
    assert (found["ndcg_5"], found["precision_5"], found["group_auc"]) == (1, 0.4, None)


def test_an_item_that_was_not_retrieved_counts_in_the_ideal_order(on):
    assert ask(on, "ndcg_2", [3, 1], [None, 1.0])["ndcg_2"] == pytest.approx(0.2754, abs=5e-5)


def test_map_at_k_divides_by_all_the_relevant_items(on):
    assert ask(on, "map_2", [1, 0, 1], [3, 2, 1])["map_2"] == 0.5


def test_an_unjudged_item_keeps_its_place(on):
    assert ask(on, "mrr", [None, 1], [2, 1])["mrr"] == 0.5


def test_an_infinite_score_is_retrieved(on):
    found = ask(on, ["mrr", "recall_10", "group_auc"], [0, 1, 0], [math.inf, -math.inf, None])
    assert (found["mrr"], found["recall_10"], found["group_auc"]) == (0.5, 1, 0.5)


def test_certain_values_are_exact(on):
    found = ask(on, ["hit_rate_5", "recall_7", "precision_7"], [1, 1, 1, 0, 0, 0, 0], [0.5] * 7)
    assert (found["hit_rate_5"], found["recall_7"], found["precision_7"]) == (1, 1, 3 / 7)


def test_the_defaults():
    found = task_of(make_log("retrieval").eval, "retrieval").metrics(ci=0.9)
    assert found.columns[:4] == ["n", "n_missing", "n_empty", "ndcg_10"]
    assert found.columns[3::3] == ["ndcg_10", "mrr", "map", "recall_10"]


def test_every_metric_has_a_reference():
    assert set(metric_names("retrieval")) <= set(NAMES)


def tied_log(seed, grades):
    """Lists of up to seven items with few distinct scores, and holes in both columns."""
    random = np.random.default_rng(seed)
    q = random.permutation(np.repeat(np.arange(90), random.integers(1, 8, 90)))
    s = pl.Series([0.0, -0.0, 1.0, 1 + 1e-15, -math.inf, None, math.nan])
    return pl.DataFrame(
        {
            "q": q,
            "g": q % 30,
            "w": random.exponential(size=90)[q],
            "y": grades.gather(random.integers(len(grades), size=len(q))),
            "s": s.gather(random.integers(len(s), size=len(q))),
        }
    )


GRADES = {
    "whole": pl.Series([0, 0, 0, 1, 2]),
    "large": pl.Series([0, 0, 1, 1000]),
    "flags": pl.Series([False, False, True]),
    "flags with nulls": pl.Series([False, None, True]),
    "fractions": pl.Series([0.0, 0.25, 1.5, None, math.nan]),
}


@pytest.mark.parametrize("grades", GRADES)
@pytest.mark.parametrize("arguments", [{}, {"weight": "w", "empty": "zero"}], ids=str)
def test_ties_give_the_mean_over_their_orders(on, grades, arguments):
    log = tied_log(list(GRADES).index(grades), GRADES[grades])
    found = on(log).retrieval("y", query="q", score="s", **arguments).metrics(NAMES, by="g")
    assert found.height == 30
    for row in found.iter_rows(named=True):
        expected = of_log(log.filter(g=row.pop("g")), **arguments)
        assert row == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("grades", ["whole", "fractions"])
@pytest.mark.parametrize("in_order", [False, True])
def test_a_log_of_many_parts(grades, in_order, small_blocks):
    log = tied_log(7, GRADES[grades]).with_columns(pl.col("q") * 3 + 5)
    log = log.sort("q") if in_order else log
    found = log.eval.retrieval("y", query="q", score="s", weight="w").metrics(NAMES)
    assert found.row(0, named=True) == pytest.approx(of_log(log, "w"), abs=1e-12)


def test_trec_eval_agrees_without_ties():
    random, size = np.random.default_rng(0), 4000
    y = random.choice([0, 1, 2, 3, -1], size, p=[0.5, 0.15, 0.1, 0.05, 0.2])
    log = pl.DataFrame({"q": (200 * random.random(size) ** 2).astype(int), "y": y}).with_columns(
        y=pl.col("y").replace(-1, None),
        s=pl.when(pl.Series(random.random(size) < 0.85)).then(pl.Series(random.permutation(size))),
    )
    qrels, run = {}, {}
    for item, (q, grade, score) in enumerate(log.iter_rows()):
        for table, value in (qrels, grade), (run, score):
            if value is not None:
                table.setdefault(str(q), {})[str(item)] = value
    names = {"ndcg": "ndcg", "map": "map", "mrr": "recip_rank"}
    stems = {"ndcg": "ndcg_cut", "map": "map_cut", "hit_rate": "success", "recall": "recall"}
    stems["precision"] = "P"
    measures = {*names.values(), *(f"{stem}.1,2,3,10" for stem in stems.values())}
    names |= {f"{own}_{k}": f"{stem}_{k}" for own, stem in stems.items() for k in CUTOFFS}
    expected = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(run)
    task = log.eval.retrieval("y", query="q", score="s", empty="zero")
    found = task.metrics(*names, by="q").filter(n=1)
    assert {str(q) for q in found["q"]} == set(expected)
    for row in found.iter_rows(named=True):
        theirs = expected[str(row["q"])]
        assert {n: row[n] for n in names} == pytest.approx({n: theirs[t] for n, t in names.items()})


def test_scikit_learn_agrees_with_ties():
    random = np.random.default_rng(1)
    y, s = random.integers(4, size=(50, 30)), random.integers(6, size=(50, 30))
    log = pl.DataFrame({"q": np.arange(1500) // 30, "y": y.ravel(), "s": s.ravel()})
    names = ["ndcg", "ndcg_7", "group_auc"]
    auc = np.mean([roc_auc_score(own > 0, score) for own, score in zip(y, s, strict=True)])
    for order in {"score": "s"}, {"rank": 10 - pl.col("s")}:
        found = log.eval.retrieval("y", query="q", **order).metrics(names).select(names).row(0)
        assert found == pytest.approx((ndcg_score(y, s), ndcg_score(y, s, k=7), auc))


def test_a_long_tie_has_its_closed_forms():
    """With r of m tied items relevant, the first is at rank j with a hypergeometric chance."""
    m, r = 300_000, 2
    log = pl.DataFrame({"y": np.arange(m) < r, "s": 1.0, "q": "one"})
    names = ["mrr", "map", "hit_rate_1000", "group_auc"]
    harmonic = digamma(m + 1) + np.euler_gamma
    expected = (
        2 * (m * harmonic - m) / (m * (m - 1)),
        ((r - 1) / (m - 1) * (m - harmonic) + harmonic) / m,
        1 - math.comb(m - r, 1000) / math.comb(m, 1000),
        0.5,
    )
    found = log.eval.retrieval("y", query="q", score="s").metrics(names).select(names).row(0)
    assert found == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("levels", [3, 50, 10**9])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float32])
def test_a_shallow_cutoff_that_skips_most_of_the_sort_changes_nothing(levels, dtype):
    """With `ndcg` beside them, the same metrics come from a sort of the whole lists."""
    random, size = np.random.default_rng(levels), 20_000
    s = pl.Series(1.0 * random.integers(levels, size=size)).replace({0: -math.inf, 1: None})
    q, y = (300 * random.random(size) ** 4).astype(int), random.integers(-4, 4, size).clip(0)
    log = pl.DataFrame({"q": q, "y": pl.Series(y, dtype=dtype), "s": s})
    task, names = log.eval.retrieval("y", query="q", score="s"), NAMES[4:]
    assert_same(task.metrics(names, by="q"), task.metrics(names, "ndcg", by="q").drop("ndcg"))
