"""A summary of several models keeps them apart, however it is merged, stored or rolled up."""

import polars as pl
import pytest
from model_logs import MODELS, log_of_models, one_by_one, task_of_models
from prediction_logs import KINDS, assert_same

import polars_eval as pe


@pytest.mark.parametrize("kind", KINDS)
def test_merged_files_answer_as_each_model_alone(kind, tmp_path):
    log = log_of_models(kind)
    days = log.sort("day").partition_by("day")
    orders = [MODELS if index % 2 == 0 else MODELS[::-1] for index in range(len(days))]
    parts = [
        task_of_models(rows, kind, models, weight="w").summarize(by=["day", "region"])
        for rows, models in zip(days, orders, strict=True)
    ]
    for index, part in enumerate(parts):
        part.write(tmp_path / f"{index}.parquet")
    options = {"by": "region", "overall": True, "ci": 0.9}
    expected = one_by_one(
        log, kind, lambda task: task.summarize(by="region").metrics(**options), weight="w"
    )
    for summary in (
        sum(parts),
        pe.read_summary(tmp_path),
        pe.read_summary(tmp_path, by="region"),
        pe.read_summary(tmp_path, by=["model", "region"]),
    ):
        assert_same(summary.metrics(**options), expected)


def test_files_of_rows_and_the_other_verbs(tmp_path):
    log = log_of_models("binary")
    log.write_parquet(tmp_path, partition_by="g")
    summary = pe.summarize_files(tmp_path, lambda rows: task_of_models(rows, "binary"), by="g")
    assert repr(summary).startswith("<binary summary: models=['new', 'base', 'old'], actual='y';")
    task = task_of_models(log, "binary")
    assert_same(summary.pick_threshold(by="g"), task.pick_threshold(by="g", thresholds=101))
    assert_same(summary.calibration(by="model"), task.calibration())
    condition = (pl.col("model") == "old") | (pl.col("n_missing") < pl.col("tp"))
    assert_same(summary.check(condition), task.check(condition))


def test_each_model_keeps_its_own_threshold_and_rules(tmp_path):
    log = pl.DataFrame({"y": [1, 0], "p": [0.9, 0.4], "logit": [2.0, -1.0]})
    task = log.eval.binary("y", score=["p", "logit"], threshold={"p": 0.3, "logit": 0})
    task.summarize().write(tmp_path / "both.parquet")
    summary = pe.read_summary(tmp_path)
    assert summary.metrics("fp")["fp"].to_list() == [1, 0]
    with pytest.raises(pe.EvalError, match="'logit' holds"):
        summary.metrics("brier")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("a", "different models .*one with no name"),
        (["a"], "different models"),
        ({"a": "b", "b": "a"}, "differ in their predicted column"),
    ],
)
def test_summaries_of_other_models_do_not_merge(other, message):
    log = pl.DataFrame({"y": [1, 0], "a": [1, 1], "b": [0, 1]})
    with pytest.raises(pe.EvalError, match=message):
        log.eval.binary("y", ["a", "b"]).summarize() + log.eval.binary("y", other).summarize()


def test_a_key_named_model_is_refused():
    log = pl.DataFrame({"y": [1], "a": [1], "model": ["sedan"]})
    with pytest.raises(pe.EvalError, match="model_key"):
        log.eval.binary("y", ["a"]).summarize(by="model")
