"""Intervals along sweeps and in calibration bins, and thresholds picked on their ends."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe


def beta_scores(rows):
    """A positive's score is Beta(3, 2), and a negative's Beta(2, 3)."""
    random = np.random.default_rng(0)
    y = random.random(rows) < 0.4
    return pl.DataFrame({"y": y, "s": random.beta(2 + y, 3 - y), "w": random.lognormal(0, 1, rows)})


LOG = beta_scores(300)
TASK = LOG.eval.binary("y", score="s")


@pytest.mark.parametrize("thresholds", [None, 11])
def test_a_sweep_has_wilsons_intervals(thresholds):
    found = TASK.threshold_sweep("recall", "fpr", thresholds=thresholds, ci=0.9)
    assert found.columns[5:] == [
        m + end for m in ("recall", "fpr") for end in ("", "_low", "_high")
    ]
    for name, hits, misses in ("recall", "tp", "fn"), ("fpr", "fp", "tn"):
        counts = found[hits].to_numpy(), (found[hits] + found[misses]).to_numpy()
        expected = np.transpose(proportion_confint(*counts, 0.1, "wilson"))
        assert found[f"{name}_low", f"{name}_high"].to_numpy() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("thresholds", [None, 11])
def test_a_row_of_a_sweep_has_the_intervals_of_metrics_at_that_threshold(thresholds, weight):
    names = ["precision", "f1", "mcc", "tp", (5 * pl.col("tp") - pl.col("fp")).alias("profit")]
    task = LOG.eval.binary("y", score="s", weight=weight)
    sweep = task.threshold_sweep(names, thresholds=thresholds, ci=0.95)
    for row in sweep.gather_every(sweep.height // 5).iter_slices(1):
        at = LOG.eval.binary("y", score="s", weight=weight, threshold=row["threshold"][0])
        expected = at.metrics(names, ci=0.95).drop("n", "n_missing")
        assert_frame_equal(row.select(expected.columns), expected, abs_tol=1e-7)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_has_wilsons_intervals(strategy):
    found = TASK.calibration(5, strategy, by=pl.col("w") > 1, ci=0.9)
    n = found["n"].to_numpy()
    expected = proportion_confint(n * found["observed_rate"].to_numpy(), n, 0.1, "wilson")
    assert found.columns[-2:] == ["observed_rate_low", "observed_rate_high"]
    assert found[:, -2:].to_numpy() == pytest.approx(np.transpose(expected), abs=1e-12)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_a_weighted_bin_has_the_interval_of_the_precision_of_flagging_it(strategy):
    found = LOG.eval.binary("y", score="s", weight="w").calibration(4, strategy, ci=0.95)
    for row in found.rows(named=True):
        inside = pl.col("s").is_between(row["bin_low"], row["bin_high"], "left")
        inside |= (pl.col("s") == row["bin_high"]) & (row["bin_high"] == LOG["s"].max())
        expected = LOG.eval.binary("y", inside, weight="w").metrics("precision", ci=0.95)
        assert tuple(row.values())[-3:] == pytest.approx(expected.row(0)[2:])


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_summary_has_the_same_intervals(weight):
    task, safe = LOG.eval.binary("y", score="s", weight=weight), pl.col("recall_low") >= 0.7
    summary = task.summarize(thresholds=21)
    assert_frame_equal(summary.threshold_sweep(ci=0.9), task.threshold_sweep(thresholds=21, ci=0.9))
    assert_frame_equal(summary.calibration(ci=0.9), task.calibration(ci=0.9))
    expected = task.pick_threshold(where=safe, thresholds=21)
    assert_frame_equal(summary.pick_threshold(where=safe), expected)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_pick_is_the_highest_threshold_whose_wilson_bound_passes(level):
    scores = LOG.filter("y")["s"].sort(descending=True)
    low, _ = proportion_confint(np.arange(1, len(scores) + 1), len(scores), 1 - level, "wilson")
    first = int(np.argmax(low >= 0.8))
    found = TASK.pick_threshold(minimize="fp", where=pl.col("recall_low") >= 0.8, ci=level)
    assert found["threshold", "recall_low"].row(0) == pytest.approx((scores[first], low[first]))


def test_a_threshold_picked_on_the_lower_end_holds_on_new_data():
    task, held = beta_scores(200_000).with_row_index().eval.binary("y", score="s"), {}
    for name in "recall", "recall_low":
        picked = task.pick_threshold(
            maximize="precision", where=pl.col(name) >= 0.9, by=(pl.col("index") // 500).alias("g")
        )
        held[name] = np.mean(stats.beta.sf(picked["threshold"], 3, 2) >= 0.9)
    assert held["recall"] < 0.7
    assert held["recall_low"] >= 0.96


def test_too_few_positives_for_the_bound_give_no_threshold():
    found = LOG[:20].eval.binary("y", score="s").pick_threshold(where=pl.col("recall_low") >= 0.9)
    assert set(found.row(0)) == {None}


@pytest.mark.parametrize("verb", ["threshold_sweep", "calibration", "pick_threshold"])
@pytest.mark.parametrize(("ci", "named"), [(pe.Bootstrap(), "takes a level"), (95, "ci")])
def test_only_a_level_is_taken(verb, ci, named):
    with pytest.raises(pe.EvalError, match=named):
        getattr(LOG.lazy().eval.binary("y", score="s"), verb)(ci=ci)
