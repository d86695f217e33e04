"""`check`, the gate for tests and pipelines."""

import pickle
from pathlib import Path

import polars as pl
import pytest
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe

RECALL = pl.col("recall")
LOG = pl.DataFrame(
    {
        "region": ["north"] * 3 + ["south"] * 3,
        "y": [1, 1, 0, 1, 1, 0],
        "s": [0.9, 0.2, 0.3, 0.9, 0.2, 0.1],
        "count": [18, 2, 5, 1, 1, 40],
    }
)


def task(log=LOG, **options):
    return log.eval.binary("y", score="s", count="count", **options)


def failure(task, *conditions, **options):
    with pytest.raises(pe.CheckFailed) as caught:
        task.check(*conditions, **options)
    return caught.value


def test_a_pass_returns_the_named_metrics_at_once():
    found = task(LOG.lazy()).check(RECALL >= 0.5, pl.col("fp") < pl.col("n"), by="region")
    assert found.columns == ["region", "n", "n_missing", "recall", "fp"]
    assert found.rows() == [("north", 25, 0, 0.9, 0), ("south", 42, 0, 0.5, 0)]


def test_a_failure_shows_and_holds_the_failing_rows():
    error = failure(task(), RECALL >= 0.8, by="region")
    assert isinstance(error, AssertionError)
    assert error.failures.rows() == [("south", 42, 0, 0.5)]
    assert "recall >= 0.8 fails in 1 of 2 segments" in str(error)
    assert "south" in str(error)
    assert "north" not in str(error)
    assert pickle.loads(pickle.dumps(error)).failures.equals(error.failures)


def test_every_condition_must_hold():
    error = failure(task(), [RECALL >= 0.8, pl.col("n") > 30], by="region")
    assert error.failures["region"].to_list() == ["north", "south"]


def test_a_null_fails():
    for condition in RECALL >= 0, ~(RECALL < 0):
        assert failure(task(LOG.filter(y=0)), condition).failures["recall"].to_list() == [None]


@pytest.mark.parametrize("by", [None, "region"])
@pytest.mark.parametrize("condition", [RECALL >= 0, pl.col("fp") <= 5, pl.col("n_missing") >= 0])
@pytest.mark.parametrize("log", [LOG.clear(), LOG.with_columns(y=pl.lit(None, pl.Int64))])
def test_a_gate_on_nothing_fails(log, condition, by):
    assert "no segment" in str(failure(task(log), condition, by=by))


def test_min_n_counts_the_metrics_denominator():
    for options in {}, {"weight": pl.lit(100.0)}:
        found = task(**options).check(RECALL >= 0.8, by="region", min_n=3)
        assert found["region"].to_list() == ["north"]
    assert task().check(pl.col("roc_auc") > 0, by="region", min_n=5)["region"].to_list() == [
        "north"
    ]
    assert "min_n" in str(failure(task(), pl.col("roc_auc") > 0, by="region", min_n=6))


def test_a_segment_too_small_for_one_condition_still_meets_the_others():
    error = failure(task(), RECALL >= 0.8, pl.col("prevalence") > 0.5, by="region", min_n=3)
    assert error.failures["region"].to_list() == ["south"]


def test_interval_ends():
    low = proportion_confint(19, 22, 0.1, "wilson")[0]
    assert task().check(pl.col("recall_low") > 0.5, ci=0.9)["recall_low"].item() == pytest.approx(
        low
    )
    assert failure(task(), pl.col("recall_low") > 0.8, ci=0.9).failures.height == 1


def test_rows_with_a_label_but_no_prediction_fail_unless_allowed():
    unscored = pl.concat([LOG, LOG[4].with_columns(s=float("nan"))])
    error = failure(task(unscored), RECALL >= 0.5, by="region")
    assert error.failures["region", "n_missing"].rows() == [("south", 1)]
    assert task(unscored).check(RECALL >= 0.5, pl.col("n_missing") <= 1)["n_missing"].item() == 1
    late = pl.concat([LOG, LOG[4].with_columns(y=None)])
    assert task(late).check(RECALL >= 0.5)["n_missing"].item() == 1


def test_all_tasks_have_the_gate():
    log = pl.DataFrame({"y": [1, 2, 3], "p": [1, 2, 2]})
    assert log.eval.regression("y", "p").check(pl.col("max_error") <= 1).row(0) == (3, 0, 1)
    found = log.eval.multiclass("y", "p").check(pl.col("error_rate") < 0.5)
    assert found["error_rate"].item() == pytest.approx(1 / 3)
    holes = log.with_columns(p=pl.Series([1, 2, None]))
    for unscored in holes.eval.regression("y", "p"), holes.eval.multiclass("y", "p"):
        assert "no prediction" in str(failure(unscored, pl.col("n") > 0))


@pytest.mark.parametrize(
    ("conditions", "named"),
    [
        ([], "condition"),
        (["recall >= 0.8"], "condition"),
        ([True], "condition"),
        ([RECALL], "condition"),
        ([pl.lit(True)], "name"),
        ([pl.col("recal") > 0], "recall"),
        ([pl.col("recall_low") > 0], "ci="),
        ([pl.col("roc_auc_error") < 1], "roc_auc_error"),
    ],
)
def test_a_wrong_condition_is_an_error_and_not_a_failure(conditions, named):
    with pytest.raises(pe.EvalError, match=named):
        task().check(*conditions)


def test_zero_over_zero_meets_no_condition():
    task = pl.DataFrame({"y": [1, 0], "s": [0.2, 0.4]}).eval.binary("y", score="s")
    precise = pl.col("tp") / (pl.col("tp") + pl.col("fp")) >= 0.9
    with pytest.raises(pe.CheckFailed, match="1 undefined"):
        task.check(precise)
    with pytest.raises(pe.CheckFailed):
        task.check(precise & (pl.col("n") > 0))
    assert task.pick_threshold(where=precise)["threshold"].item() is None


def test_a_segment_too_small_for_one_side_of_an_and_is_held_to_the_other():
    log = pl.DataFrame({"g": [*"aaaabbb"], "y": [1, 1, 0, 0, 0, 0, 0], "p": [1, 1, 0, 0, 1, 1, 1]})
    both = (pl.col("recall") > 0.5) & (pl.col("fpr") < 0.1)
    with pytest.raises(pe.CheckFailed) as failed:
        log.eval.binary("y", "p").check(both, by="g", min_n=2)
    assert failed.value.failures["g"].to_list() == ["b"]


@pytest.mark.parametrize("summarized", [False, True])
def test_pytest_shows_a_failure_without_the_packages_frames(summarized):
    task = pl.DataFrame({"y": [1, 1], "p": [1, 0]}).eval.binary("y", "p")
    with pytest.raises(pe.CheckFailed) as failed:
        (task.summarize() if summarized else task).check(pl.col("recall") >= 0.8)
    assert [entry.path for entry in failed.traceback.filter(failed)] == [Path(__file__)]
    assert "During handling" not in str(failed.getrepr())
