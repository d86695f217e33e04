"""The calibration error of a multiclass task's highest score."""

import polars as pl
import pytest
from prediction_logs import CLASSES, assert_same, make_log, task_of
from reference_data import DATA, needs_data

import polars_eval as pe


def test_it_judges_the_highest_score_whatever_was_predicted(on):
    log = {"y": ["a", "b", "b"], "p": "b", "a": [0.9, 0.95, 0.5], "b": [0.1, 0.05, 0.5]}
    task = on(log).multiclass("y", "p", scores=["a", "b"])
    # The last row is a tie, which the earlier class wins, and so is wrong.
    assert task.metrics("ece")["ece"].item() == pytest.approx((abs(1.85 - 1) + 0.5) / 3)


@pytest.mark.parametrize("other", [pl.Float32, pl.Float64])
def test_a_float32_score_on_an_edge_is_in_the_bin_above(on, other):
    log = pl.DataFrame({"y": ["a", "b"], "a": [0.7, 0.75], "b": [0.3, 0.25]})
    task = on(log.cast({"a": pl.Float32, "b": other})).multiclass("y", scores=["a", "b"])
    assert task.metrics("ece")["ece"].item() == pytest.approx((0.7 + 0.75 - 1) / 2)


def test_it_needs_probabilities(on):
    task = on({"y": ["a"], "a": [2.5], "b": [-1.0]}).multiclass("y", scores=["a", "b"])
    with pytest.raises(pe.EvalError, match=r"outside \[0, 1\]"):
        task.metrics("ece")


def test_summaries_keep_it_through_files_and_merging(tmp_path):
    log = make_log("multiclass").with_columns(scores=pl.concat_list(CLASSES))
    for index, part in enumerate(log.iter_slices(100)):
        task = task_of(part.eval, "multiclass", scores="scores", weight="w")
        task.summarize(by="g").write(tmp_path / f"{index}.parquet")
    expected = task_of(log.eval, "multiclass", weight="w").metrics("ece", by="g", overall=True)
    assert_same(pe.read_summary(tmp_path).metrics("ece", by="g", overall=True), expected)


@needs_data
def test_real_predictions_match_a_plain_group_by():
    log, classes = pl.read_parquet(DATA / "hpc_cv.parquet"), ["VF", "F", "M", "L"]
    top = pl.max_horizontal(classes)
    gap = (top - (pl.col("obs") == pl.col("pred"))).sum().abs()
    expected = log.group_by((top * 10).floor().clip(0, 9)).agg(gap=gap)["gap"].sum() / log.height
    found = log.eval.multiclass("obs", scores=classes).metrics("ece")["ece"].item()
    assert found == pytest.approx(expected)
