"""Intervals and tests of the metrics at a budget. `test_coverage.py` has their coverage."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import assert_same, make_log, task_of, with_holes
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

NAMES = [
    "precision_top_0.1",
    "recall_top_0.1",
    "lift_top_0.1",
    "recall_at_fpr_0.1",
    "recall_at_precision_0.7",
    "precision_at_recall_0.7",
]


def binormal(rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.3
    s = 1.5 * y + random.normal(size=rows)
    return pl.DataFrame({"y": y, "s": s, "rival": s + random.normal(0, 0.7, rows)})


def ends(table, name):
    return table.select(f"{name}_low", f"{name}_high").row(0)


def test_a_large_sample_has_the_textbook_variance_of_a_point_on_the_roc_curve():
    log, cut = binormal(400_000), stats.norm.isf(0.1)
    positives, recall = log["y"].sum(), stats.norm.sf(cut - 1.5)
    slope = stats.norm.pdf(cut - 1.5) / stats.norm.pdf(cut)
    variance = recall * (1 - recall) / positives + slope**2 * 0.09 / (log.height - positives)
    found = log.eval.binary("y", score="s").metrics("recall_at_fpr_0.1", ci=0.95)
    low, high = ends(found, "recall_at_fpr_0.1")
    assert high - low == pytest.approx(2 * 1.96 * variance**0.5, rel=0.07)


def test_widths_match_the_spread_over_many_samples():
    log = binormal(600_000).with_columns(g=pl.int_range(pl.len()) // 2000)
    task = log.eval.binary("y", score="s")
    found, tests = task.metrics(NAMES, by="g", ci=0.95), task.compare("rival", NAMES, by="g")
    for name in NAMES:
        width = (found[f"{name}_high"] - found[f"{name}_low"]).mean()
        assert width == pytest.approx(2 * 1.96 * found[name].std(), rel=0.15), name
        own = tests.filter(metric=name)
        assert 0.95 < (own["high"] - own["low"]).mean() / (3.92 * own["difference"].std()) < 1.4


def test_a_threshold_that_is_beyond_doubt_gives_wilsons_interval():
    log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [1, 1, 0, 0], "k": [60, 10, 40, 990]})
    task = log.eval.binary("y", score="s", count="k")
    found = task.metrics("recall_at_fpr_0.2", "precision_top_5000", ci=0.95)
    assert ends(found, "recall_at_fpr_0.2") == pytest.approx(
        proportion_confint(60, 100, method="wilson")
    )
    assert ends(found, "precision_top_5000") == pytest.approx(
        proportion_confint(100, 1100, method="wilson"), abs=1e-4
    )


@pytest.mark.parametrize(
    "name", ["recall_at_fpr_0.001", "recall_at_fpr_0", "recall_at_precision_1"]
)
def test_a_budget_too_fine_for_the_sample_has_no_lower_bound(name):
    found = binormal(1000).eval.binary("y", score="s").metrics(name, ci=0.95)
    assert found[f"{name}_low"].item() == 0 < found[name].item()


def test_repeating_each_row_within_its_cluster_adds_no_certainty():
    log = binormal(3000).with_row_index("id")
    once = log.eval.binary("y", score="s").metrics(NAMES, ci=0.95)
    repeated = pl.concat([log] * 4).eval.binary("y", score="s", cluster="id")
    found = repeated.metrics(NAMES, ci=0.95)
    for name in NAMES:
        low, high = ends(once, name)
        assert ends(found, name) == pytest.approx((low, high), abs=0.06 * (high - low)), name


@pytest.mark.parametrize("way", ["small_blocks", "spilling"])
@pytest.mark.parametrize("arguments", [{}, {"weight": "w", "count": "k"}, {"cluster": "id"}])
def test_blocks_and_spilling_change_no_interval(way, arguments, request):
    log = with_holes(make_log("binary", rows=500)).with_columns(id=pl.int_range(pl.len()) // 2)
    task = task_of(log.eval, "binary", **arguments)
    expected = task.metrics(NAMES, "precision_top_25", by="g", overall=True, ci=0.9)
    request.getfixturevalue(way)
    assert_same(task.metrics(NAMES, "precision_top_25", by="g", overall=True, ci=0.9), expected)


def test_every_route_and_each_class_get_the_same_interval(on):
    log = make_log("multiclass")
    found = task_of(on(log), "multiclass", weight="w").one_vs_all(NAMES, by="g", ci=0.95)
    alone = on(log).binary(pl.col("y") == "mid", score="mid", weight="w")
    expected = alone.metrics(NAMES, by="g", ci=0.95).drop("n", "n_missing")
    assert_same(found.filter(class_label="mid").select(expected.columns), expected)


def test_the_other_verbs_find_a_weaker_model():
    log = binormal(12_000).with_columns(g=pl.int_range(pl.len()) % 2)
    task = log.eval.binary("y", score="s")
    assert set(task.compare("rival", NAMES)["verdict"]) == {"worse"}
    mixed = log.eval.binary("y", score=pl.when(g=0).then("s").otherwise("rival"))
    gaps = mixed.gaps(NAMES, by="g")
    assert set(gaps["lowest_segment"]) == {"g=1"}
    assert gaps["p_value"].max() < 0.05
    changes = log.eval.binary("y", score="rival").changes(task, NAMES)
    assert set(changes["verdict"]) == {"worse"}
    ranked = log.eval.binary("y", score=["rival", "s"]).leaderboard("lift_top_0.1")
    assert ranked["verdict"].to_list() == ["best", "worse"]
    with pytest.raises(AssertionError, match="fails in 1 of 2"):
        mixed.check(pl.col("recall_at_fpr_0.1_low") >= 0.5, by="g", ci=0.95)
