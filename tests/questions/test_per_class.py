"""A threshold and a gate for each class of a multiclass task."""

import numpy as np
import polars as pl
import pytest
from laws import (
    Question,
    a_segment_is_evaluated_as_if_alone,
    counts_are_repeated_rows,
    every_route_and_engine_agrees,
    no_rows_give_what_an_incomplete_segment_gives,
    overall_is_all_the_data,
    untidy_log,
    zero_weights_change_only_n,
)
from prediction_logs import CLASSES, assert_same, make_log, task_of
from reference_data import DATA, needs_data
from sklearn.metrics import precision_recall_curve

import polars_eval as pe

c = pl.col

PICKS = [
    {},
    {"maximize": "precision", "where": c("recall") >= 0.7},
    {"minimize": 3 * c("fn") + c("fp"), "thresholds": 11},
    {"minimize": "fp", "where": c("recall_low") >= 0.5},
]


@pytest.mark.parametrize("options", PICKS, ids=range(len(PICKS)))
@pytest.mark.parametrize("arguments", [{}, {"weight": "w", "count": "k"}, {"cluster": "id"}])
def test_each_class_gets_the_threshold_of_its_binary_task(on, options, arguments):
    log = make_log("multiclass").with_columns(id=pl.int_range(pl.len()) // 3)
    found = task_of(on(log), "multiclass", **arguments).pick_threshold(by="g", **options)
    assert found.select("g", "class_label").rows() == [(g, k) for g in range(3) for k in CLASSES]
    for label in CLASSES:
        alone = log.eval.binary(c("y") == label, score=label, **arguments)
        own = found.filter(class_label=label).drop("class_label")
        assert_same(own, alone.pick_threshold(by="g", **options))


@pytest.mark.parametrize(
    "law",
    [
        a_segment_is_evaluated_as_if_alone,
        overall_is_all_the_data,
        every_route_and_engine_agrees,
        counts_are_repeated_rows,
        zero_weights_change_only_n,
        no_rows_give_what_an_incomplete_segment_gives,
    ],
    ids=lambda law: law.__name__,
)
def test_picks_obey_the_laws(law):
    law(Question("multiclass", "pick_threshold"), untidy_log("multiclass"))


@pytest.mark.parametrize("options", PICKS, ids=range(len(PICKS)))
def test_spilled_rows_give_the_same_picks(options, request):
    task = task_of(untidy_log("multiclass").eval, "multiclass", weight="w")
    expected = task.pick_threshold(by="g", **options)
    request.getfixturevalue("spilling")
    assert_same(task.pick_threshold(by="g", **options), expected)


def test_a_summary_picks_among_its_thresholds():
    task = task_of(untidy_log("multiclass").eval, "multiclass", weight="w")
    found = task.summarize(by="g", thresholds=21).pick_threshold(by="g", overall=True)
    assert_same(found, task.pick_threshold(thresholds=21, by="g", overall=True))


def test_a_class_with_no_rows_gets_no_threshold():
    log = make_log("multiclass").filter(c("y") != "top")
    found = task_of(log.eval, "multiclass").pick_threshold()
    assert found["threshold"].is_null().to_list() == [label == "top" for label in CLASSES]


def test_picking_needs_scores():
    with pytest.raises(pe.EvalError, match="scores="):
        make_log("multiclass").eval.multiclass("y", "p").pick_threshold()


@needs_data
def test_the_best_f1_of_real_predictions_is_scikit_learns():
    log = pl.read_parquet(DATA / "hpc_cv.parquet")
    found = log.eval.multiclass("obs", scores=["VF", "F", "M", "L"]).pick_threshold()
    for label, threshold, f1 in found.select("class_label", "threshold", "f1").rows():
        precision, recall, thresholds = precision_recall_curve(log["obs"] == label, log[label])
        scores = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
        assert (threshold, f1) == pytest.approx((thresholds[scores.argmax()], scores.max()))


def failures_of(task, *conditions, **options):
    with pytest.raises(pe.CheckFailed) as failed:
        task.check(*conditions, per_class=True, **options)
    return failed.value


@pytest.mark.parametrize("summarized", [False, True])
@pytest.mark.parametrize("weight", [None, "w"])
def test_a_gate_judges_the_rows_of_one_vs_all(summarized, weight):
    task = task_of(make_log("multiclass").eval, "multiclass", weight=weight)
    task = task.summarize(by="g") if summarized else task
    options = {"by": "g", "overall": True, "ci": 0.9}
    table = task.one_vs_all("recall", "brier", "roc_auc", **options)
    holds = (c("recall_low") >= 0) & (c("brier") < 1) & (c("roc_auc") > 0.2)
    assert_same(task.check(holds, per_class=True, **options), table)
    limit = table["recall_low"].median()
    failed = failures_of(task, c("recall_low") >= limit, holds, **options)
    assert_same(failed.failures, table.filter(c("recall_low") < limit))
    assert "fails in 8 of 16 classes" in str(failed)


@pytest.mark.parametrize(
    ("dtype", "excused"),
    [
        (pl.String, c("class_label") == "1"),
        (pl.String, c("class_label").str.starts_with("1")),
        (pl.Enum(["0", "1"]), c("class_label").is_in(["1"])),
        (pl.Categorical, c("class_label") != "0"),
        (pl.Int8, c("class_label") + 1 > 1.5),
        (pl.Int64, c("class_label").is_in([1, 5])),
    ],
    ids=str,
)
def test_a_condition_may_name_the_class(dtype, excused):
    log = pl.DataFrame({"y": [*"0011"], "p": [*"0001"]}).cast(dtype)
    task = log.eval.multiclass("y", "p")
    assert task.check(excused | (c("recall") == 1), per_class=True)["recall"].to_list() == [1, 0.5]
    assert failures_of(task, ~excused | (c("recall") == 1)).failures["support"].to_list() == [2]


def test_min_n_skips_a_small_or_absent_class():
    log = pl.DataFrame({"y": [*"aaab"], "p": [*"aaaa"]})
    task = log.eval.multiclass("y", "p", classes=[*"abc"])
    assert "fails in 2 of 3 classes (1 undefined)" in str(failures_of(task, c("recall") >= 0.9))
    passed = task.check(c("recall") >= 0.9, per_class=True, min_n=2)
    assert passed["class_label"].to_list() == ["a"]
    assert task.check((c("support") < 2) | (c("tp") == 3), per_class=True).height == 3


def test_rows_with_no_prediction_are_counted_once():
    log = pl.DataFrame({"g": [0, 0, 0, 1], "y": [*"abba"], "p": ["a", "b", None, "a"]})
    task = log.eval.multiclass("y", "p")
    failed = failures_of(task, c("fp") == 0, by="g", overall=True)
    assert "1 rows have a label but no prediction" in str(failed)
    assert failed.failures["g"].to_list() == [0, 0, None, None]
    assert task.check(c("n_missing") <= 1, per_class=True).height == 2


def test_no_rows_fail_the_gate():
    task = make_log("multiclass").clear().eval.multiclass("y", "p")
    assert "no segment to check" in str(failures_of(task, c("recall") >= 0))


def test_several_models_each_get_their_rows():
    log = make_log("multiclass").with_columns(perfect="y")
    failed = failures_of(log.eval.multiclass("y", ["perfect", "p"]), c("recall") == 1)
    assert failed.failures["model"].to_list() == ["p"] * 4
    scores = {"old": CLASSES, "new": {label: c(label) ** 2 for label in CLASSES}}
    picks = log.eval.multiclass("y", scores=scores).pick_threshold()
    old, new = picks.partition_by("model", include_key=False)
    assert_same(old.with_columns(c("threshold") ** 2), new)


def test_what_a_gate_per_class_refuses():
    log = make_log("multiclass")
    with pytest.raises(pe.EvalError, match="is for multiclass tasks"):
        task_of(make_log("binary").eval, "binary").check(c("recall") > 0, per_class=True)
    with pytest.raises(pe.EvalError, match="no row for each class"):
        task_of(log.eval, "multiclass").check(c("recall_change") > 0, per_class=True, reference=log)
