"""A binary task with both `predicted` and `score`."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import Route, assert_same, make_log, with_holes

import polars_eval as pe

OF_DECISIONS = ["tp", "precision", "recall", "mcc", "selection_rate"]
OF_SCORES = ["roc_auc", "log_loss", "ece", "mean_score", "observed_expected"]
OVERRULED = pl.Series(np.random.default_rng(1).random(240) < 0.2)
LOG = make_log("binary").with_columns(p=((pl.col("s") > 0.6) ^ OVERRULED).cast(pl.Int64))


@pytest.mark.parametrize("way", ["eager", "lazy", "expression", "summary"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_counts_come_from_predicted_and_the_rest_from_score(way, weight):
    def task(log, **model):
        own = (log.eval if way == "summary" else Route(way, log)).binary(
            "y", weight=weight, **model
        )
        return own.summarize(by="g") if way == "summary" else own

    log = with_holes(LOG)
    both = task(log, predicted="p", score="s")
    has_both = pl.col("p").is_not_null() & pl.col("s").is_not_nan()
    log = log.with_columns(pl.when(has_both).then(pl.col("p", "s")))
    found = both.metrics(OF_DECISIONS, OF_SCORES, by="g", ci=0.95)
    for names, model in (OF_DECISIONS, {"predicted": "p"}), (OF_SCORES, {"score": "s"}):
        expected = task(log, **model).metrics(names, by="g", ci=0.95)
        assert_same(found.select(expected.columns), expected)
    assert_same(both.confusion_matrix(by="g"), task(log, predicted="p").confusion_matrix(by="g"))
    for verb in "threshold_sweep", "pick_threshold", "calibration":
        assert_same(getattr(both, verb)(by="g"), getattr(task(log, score="s"), verb)(by="g"))


def test_the_score_may_be_a_logit_and_the_decision_a_flag():
    log = pl.DataFrame({"y": ["yes", "no", "yes"], "p": [True, True, False], "s": [3.0, -2.0, 1.0]})
    found = log.eval.binary("y", "p", score="s", positive="yes").metrics("recall", "roc_auc")
    assert found.row(0) == (3, 0, 0.5, 1.0)
    outcome = pl.col("y").eval.binary("p", score="s", positive="yes").outcome()
    assert log.select(outcome).to_series().to_list() == ["tp", "fp", "fn"]


def test_a_threshold_is_refused_and_the_labels_are_checked():
    with pytest.raises(pe.EvalError, match="Drop threshold="):
        LOG.eval.binary("y", "p", score="s", threshold=0.3)
    with pytest.raises(pe.EvalError, match="more than two"):
        LOG.eval.binary("y", "k", score="s").metrics("roc_auc")


def test_a_challenger_is_a_score_or_a_decision_by_its_type():
    task, new = LOG.eval.binary("y", "p", score="s"), pl.col("s") ** 2
    decisions = LOG.eval.binary("y", "p")
    assert_same(task.compare(new >= 0.3), decisions.compare(new >= 0.3))
    assert_same(task.compare(1 - pl.col("p")), decisions.compare(1 - pl.col("p")))
    found = task.compare(new, "recall", "brier", threshold=0.3)
    assert_same(found[0], decisions.compare(new >= 0.3, "recall"))
    assert_same(found[1], LOG.eval.binary("y", score="s").compare(new, "brier"))
    with pytest.raises(pe.EvalError, match="needs scores"):
        task.compare(new >= 0.3, "roc_auc")


def test_the_logged_score_is_no_worse_than_itself():
    task = LOG.eval.binary("y", pl.col("s") >= 0.05, score="s")
    assert task.compare("s").select("metric", "difference").rows() == [("roc_auc", 0)]
    for threshold in 0.05, pl.lit(0.05):
        table = task.compare("s", threshold=threshold)
        assert "recall" in table["metric"]
        assert set(table["difference"]) == {0}


def test_several_models_each_have_both():
    models = LOG.eval.binary(
        "y", {"a": "p", "b": 1 - pl.col("p")}, score={"a": "s", "b": pl.col("s") / 2}
    )
    expected = LOG.eval.binary("y", 1 - pl.col("p"), score=pl.col("s") / 2).metrics("f1", "brier")
    assert_same(models.metrics("f1", "brier").filter(model="b").drop("model"), expected)
