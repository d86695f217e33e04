"""A threshold and a gate for each class of a multiclass task."""

from pathlib import Path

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
from sklearn.metrics import precision_recall_curve

import polars_eval as pe

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the reference data is not here")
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
