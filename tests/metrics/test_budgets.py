"""The metrics at a budget, against plain arithmetic, `pick_threshold` and scikit-learn."""

from itertools import permutations

import metric_references as references
import numpy as np
import polars as pl
import pytest
from laws import LAWS, Question, scaling_the_weights_changes_no_rate, untidy_log
from metric_references import nulled, weights_of
from prediction_logs import assert_same, make_log, task_of
from reference_data import DATA, needs_data
from sklearn import metrics as sk

import polars_eval as pe
from polars_eval.kernel import ranking

c = pl.col
AMOUNTS = [{}, {"weight": "w"}, {"count": "k"}, {"weight": "w", "count": "k"}]
CONDITIONS = {
    "recall_at_fpr": ("recall", lambda x: c("fpr") <= x),
    "recall_at_precision": ("recall", lambda x: c("precision") >= x),
    "precision_at_recall": ("precision", lambda x: c("recall") >= x),
}


@pytest.mark.parametrize("amounts", AMOUNTS, ids=str)
@pytest.mark.parametrize("k", [1, 7, 30, 10_000, 0.013, 0.5])
def test_the_top_matches_its_reference(on, amounts, k):
    log = make_log("binary", segments=6).with_columns(c("s").round(1))
    names = [f"{name}_top_{k}" for name in ("precision", "recall", "lift")]
    found = task_of(on(log), "binary", **amounts).metrics(*names, by="g")
    for g, *values in found.select("g", *names).rows():
        own = log.filter(g=g)
        w = weights_of(own, amounts.get("weight")) * weights_of(own, amounts.get("count"))
        expected = nulled(references.top(own["y"].to_numpy(), own["s"].to_numpy(), w, k))
        assert values == pytest.approx(list(expected.values()))


def test_a_tie_across_the_cut_gives_the_mean_over_its_orders():
    log = pl.DataFrame({"y": [1, 1, 0, 0, 1, 0, 1], "s": [3, 2, 2, 2, 2, 2, 1]})
    expected = np.mean([(1 + sum(tie[:2])) / 3 for tie in permutations(log["y"][1:6])])
    found = log.eval.binary("y", score="s").metrics("precision_top_3")
    assert found["precision_top_3"].item() == pytest.approx(expected)


@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.__name__)
def test_a_whole_k_obeys_the_laws(law):
    ask = Question("binary", "metrics", ["precision_top_9", "recall_top_9", "lift_top_500"])
    if law is scaling_the_weights_changes_no_rate:  # A whole k counts weight.
        ask.asked = ["precision_top_0.3"]
    law(ask, untidy_log("binary"))


@pytest.mark.parametrize("amounts", [*AMOUNTS, {"weight": pl.lit(0.1)}])
@pytest.mark.parametrize("family", CONDITIONS)
def test_a_condition_gives_what_pick_threshold_finds(family, amounts):
    """Small segments often meet these levels exactly, and some lack a class."""
    task = task_of(make_log("binary", rows=900, segments=90).eval, "binary", **amounts)
    goal, condition = CONDITIONS[family]
    for x in [0] * (family == "recall_at_fpr") + [0.2, 1 / 3, 0.5, 0.6, 0.75, 1]:
        found = task.metrics(f"{family}_{x}", by="g").select("g", c(f"{family}_{x}").alias(goal))
        picked = task.pick_threshold(maximize=goal, where=condition(x), by="g")
        assert_same(found, picked.select("g", goal))


@pytest.mark.parametrize(
    ("weight", "x", "expected"),
    [(None, 0.3 - 1e-13, 1), (None, 0.3 - 1e-11, 0), (1.0, 0.3 - 1e-11, 1), (1.0, 0.3 - 1e-8, 0)],
)
def test_the_tolerance_is_that_of_pick_threshold(weight, x, expected):
    log = pl.DataFrame({"y": [0, 0, 0, 1, *[0] * 7], "s": range(11, 0, -1)})
    task = log.eval.binary("y", score="s", weight=weight and pl.lit(weight))
    assert task.metrics(f"recall_at_fpr_{x}").row(0)[2] == expected
    assert task.pick_threshold(maximize="recall", where=c("fpr") <= x)["recall"].item() == expected


def test_they_share_the_sort_of_auc(monkeypatch):
    sorts, sort = [], ranking.sorted_blocks
    monkeypatch.setattr(ranking, "sorted_blocks", lambda rows: sorts.append(1) or sort(rows))
    names = ["roc_auc", "lift_top_10", "recall_at_fpr_0.1", "precision_at_recall_0.5"]
    task_of(make_log("binary").eval, "binary").metrics(names, by="g", ci=0.95)
    assert len(sorts) == 1


@pytest.mark.parametrize(
    "name",
    ["lift_top_0", "recall_top_2.5", "recall_at_fpr_5", "recall_at_precision_0", "lift_top_1e999"],
)
def test_a_number_out_of_range_is_refused(name):
    with pytest.raises(pe.EvalError, match="the number must be"):
        task_of(make_log("binary").eval, "binary").metrics(name)


def test_a_multiclass_task_points_to_one_vs_all():
    with pytest.raises(pe.EvalError, match=r"one_vs_all\('recall_top_10'\)"):
        task_of(make_log("multiclass").eval, "multiclass").metrics("recall_top_10")


def test_a_summary_says_that_it_lacks_them():
    with pytest.raises(pe.EvalError, match="takes every row in order"):
        task_of(make_log("binary").eval, "binary").summarize().metrics("recall_top_10")


@needs_data
@pytest.mark.parametrize(
    ("table", "actual", "score"),
    [
        ("bank", "deposit", "p_logistic"),
        ("bank", "deposit", "p_forest"),
        ("churn_knn", "churn", "p_churn"),
    ],
)
def test_real_predictions_match_scikit_learns_curves(table, actual, score):
    log = pl.read_parquet(DATA / f"{table}.parquet")
    y, s = (log[actual] == "yes").to_numpy(), log[score].to_numpy()
    fpr, tpr, _ = sk.roc_curve(y, s, drop_intermediate=False)
    precision, recall, _ = sk.precision_recall_curve(y, s)
    in_top = np.interp(100, fpr * (~y).sum() + tpr * y.sum(), tpr)
    expected = {
        "precision_top_100": in_top * y.sum() / 100,
        "recall_top_100": in_top,
        "lift_top_100": in_top * len(y) / 100,
        "recall_at_fpr_0.01": tpr[fpr <= 0.01].max(),
        "recall_at_precision_0.5": recall[precision >= 0.5].max(),
        "precision_at_recall_0.9": precision[recall >= 0.9].max(),
    }
    task = log.eval.binary(actual, score=score, positive="yes")
    found = task.metrics(*expected, ci=0.95).row(0, named=True)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert all(found[f"{name}_low"] < found[name] < found[f"{name}_high"] for name in expected)
