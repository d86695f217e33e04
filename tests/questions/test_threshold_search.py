"""`pick_threshold` searches a block at a time, and finds what the whole sweep would give."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import assert_same, make_log, task_of, with_holes

import polars_eval as pe
from polars_eval.state.shortlist import Shortlister

c = pl.col
GOALS = {
    "f1": {},
    "a plateau": {"maximize": "recall"},
    "a best of zero": {"minimize": "fn"},
    "both signs": {"maximize": "mcc"},
    "undefined in places": {"maximize": c("tp") / c("fp")},
    "the worst threshold": {"minimize": "accuracy"},
    "a condition": {"maximize": "precision", "where": c("recall").is_between(0.3, 0.6)},
    "never met": {"where": c("recall") > 1},
    "an interval": {"maximize": "recall_low", "where": c("fpr_high") <= 0.4},
    "money": {"maximize": c("tp_value") - 3 * c("fp"), "where": c("value_recall_low") >= 0.3},
    "no label": {"maximize": "tp", "where": c("selection_rate") <= 0.25},
}


@pytest.mark.parametrize("arguments", [{}, {"weight": "w", "count": "k"}], ids=str)
@pytest.mark.parametrize("goal", GOALS.values(), ids=list(GOALS))
def test_it_equals_the_pick_from_a_grid_of_every_score(goal, arguments, small_blocks):
    log = with_holes(make_log("binary", rows=500))
    arguments = arguments | {"value": c("w") + c("k")}
    task = task_of(log.eval, "binary", **arguments)
    found = task.pick_threshold(by="g", **goal)
    for (g,), own in log.group_by("g"):
        grid = own["s"].drop_nans().drop_nulls()
        alone = task_of(own.eval, "binary", **arguments).pick_threshold(thresholds=grid, **goal)
        assert_same(found.filter(c("g").eq_missing(g)).drop("g"), alone)


@pytest.fixture
def passes(monkeypatch):
    made, where = [], Shortlister.where
    monkeypatch.setattr(Shortlister, "where", lambda *given: made.append(1) or where(*given))
    return made


def test_a_huge_merit_in_a_late_block_sets_the_rounding_of_an_early_one(small_blocks, passes):
    log = pl.DataFrame({"y": [1] * 300 + [0] * 100, "s": -np.arange(400)})
    # Rounding is 1e-14 of the largest merit, which is 105.5 here. So 195 is as good as 300.
    goal = c("tp") - 1.055e16 * (c("tn") == 0)
    assert log.eval.binary("y", score="s").pick_threshold(maximize=goal)["tp"].item() == 195
    assert len(passes) == 2


@pytest.mark.parametrize("goal", GOALS.values(), ids=list(GOALS))
def test_an_ordinary_goal_takes_one_pass(goal, small_blocks, passes):
    task = task_of(make_log("binary", rows=500).eval, "binary", weight="w", value="k")
    task.pick_threshold(by="g", **goal)
    assert len(passes) == 1


def test_a_formula_that_fails_at_a_losing_threshold_still_fails(small_blocks):
    task = task_of(make_log("binary", rows=500).eval, "binary")
    with pytest.raises(pl.exceptions.InvalidOperationError):
        task.pick_threshold(minimize=c("fp").cast(pl.Int8))
    with pytest.raises(pe.EvalError, match="cannot hold"):
        task.pick_threshold(maximize=c("fp") * 2**62)


def test_the_interval_of_flagging_nobody_ignores_the_scale_of_the_weights():
    log, goal = make_log("binary"), {"minimize": "fp", "where": c("recall_high") <= 1}
    small, large = (
        task_of(log.eval, "binary", weight=c("w") * scale).pick_threshold(**goal)
        for scale in (1e-3, 1e3)
    )
    assert small["threshold"].item() == np.inf
    assert small["recall_high"].item() == pytest.approx(large["recall_high"].item())
