"""`changes` of several models: each against its own past, in one table with one adjustment."""

import polars as pl
import pytest
from model_logs import (
    MODEL,
    MODELS,
    arguments_for,
    log_of_models,
    on_shared_rows,
    task_of_models,
)
from prediction_logs import EVERY_KIND, assert_same, id_column, task_of
from statsmodels.stats.multitest import multipletests

import polars_eval as pe

ADJUSTED = ["p_adjusted", "verdict"]


def alone(log, kind, model):
    return task_of(on_shared_rows(log, id_column(kind)).eval, kind, **arguments_for(kind, model))


@pytest.mark.parametrize("kind", EVERY_KIND)
@pytest.mark.parametrize(
    "options",
    [{}, {"by": "g", "overall": True}, {"time": "day", "holding": "region"}],
    ids=["plain", "segments", "periods"],
)
def test_each_model_changes_as_it_does_alone(kind, options):
    now, before = log_of_models(kind), log_of_models(kind, seed=1)
    found = task_of_models(now.lazy(), kind).changes(before, **options)
    assert found.collect_schema()["model"] == MODEL
    found = found.collect()
    for model in MODELS:
        expected = alone(now, kind, model).changes(alone(before, kind, model), **options)
        own = found.filter(model=model).drop("model", *ADJUSTED)
        assert_same(own, expected.drop(ADJUSTED), abs_tol=1e-8)
    tested = found.drop_nulls("p_value")
    holm = multipletests(tested["p_value"], method="holm")[1]
    assert tested["p_adjusted"].to_list() == pytest.approx(holm)


def test_models_are_matched_by_name_in_tasks_and_summaries():
    now, before = task_of_models(log_of_models("binary"), "binary"), log_of_models("binary", seed=1)
    backwards = task_of_models(before, "binary", MODELS[::-1])
    expected = now.changes(before, "recall", "brier", by="g")
    for current, reference in (
        (now, backwards),
        (now.summarize(by="g"), backwards.summarize(by="g")),
    ):
        assert_same(current.changes(reference, "recall", "brier", by=["model", "g"]), expected)
    with pytest.raises(pe.EvalError, match="The reference has the models"):
        now.changes(task_of_models(before, "binary", MODELS[:2]))


def test_only_the_model_that_changed_fails_a_check():
    before = pl.DataFrame({"y": 1, "a": [1] * 180 + [0] * 20}).with_columns(b="a")
    now = before.with_columns(b=pl.Series([1, 0] * 100)).eval.binary("y", ["a", "b"])
    assert now.changes(before, "recall")["verdict"].to_list() == ["unclear", "worse"]
    steady = pl.col("recall_verdict") != "worse"
    with pytest.raises(pe.CheckFailed) as failed:
        now.check(steady, reference=before)
    assert failed.value.failures["model"].to_list() == ["b"]
    assert now.check(steady | (pl.col("model") == "b"), reference=before).height == 2
