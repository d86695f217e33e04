"""`calibration`, `lift` and `pick_threshold` as expressions, against worked examples."""

import polars as pl
import pytest
from prediction_logs import ENGINES, assert_same, expression_of, make_log, run, task_of, with_holes

LOG = pl.DataFrame(
    {"g": list("aaaabb"), "y": [1, 0, 1, 0, 0, 0], "s": [0.875, 0.625, 0.375, 0.125, 0.75, 0.5]}
)
TASK = expression_of("binary")


@pytest.fixture(params=ENGINES)
def per_group(request):
    def collect(expr, name):
        found = run(lambda rows: rows.group_by("g").agg(expr).sort("g"), LOG, request.param)
        assert found.columns == ["g", name]
        return found[name].to_list()

    return collect


def test_calibration_is_a_list_of_the_filled_bins(per_group):
    lower, upper = {"bin_low": 0.0, "bin_high": 0.5, "n": 2}, {"bin_low": 0.5, "bin_high": 1.0}
    assert per_group(TASK.calibration(2), "calibration") == [
        [
            lower | {"mean_score": 0.25, "observed_rate": 0.5},
            upper | {"n": 2, "mean_score": 0.75, "observed_rate": 0.5},
        ],
        [upper | {"n": 2, "mean_score": 0.625, "observed_rate": 0.0}],
    ]


def test_lift_is_a_list_from_the_top_scores_down(per_group):
    first, second = per_group(TASK.lift(4), "lift")
    assert pl.DataFrame(first).select("bin", "threshold", "lift", "cumulative_gain").rows() == [
        (1, 0.875, 2.0, 0.5),
        (2, 0.625, 0.0, 0.5),
        (3, 0.375, 2.0, 1.0),
        (4, 0.125, 0.0, 1.0),
    ]
    assert [(row["threshold"], row["lift"]) for row in second] == [(0.75, None), (0.5, None)]


def test_pick_threshold_is_a_struct_with_nulls_where_there_is_none(per_group):
    first, second = per_group(TASK.pick_threshold(), "pick_threshold")
    assert first == pytest.approx(
        {"threshold": 0.375, "tp": 2, "fp": 1, "fn": 0, "tn": 1, "f1": 0.8}
    )
    assert second == dict.fromkeys(first)


def test_a_picked_threshold_applies_to_its_own_group_under_over():
    picked = TASK.pick_threshold(maximize="recall", where=pl.col("fp") == 0)
    flagged = LOG.filter(pl.col("s") >= picked.over("g").struct["threshold"])
    assert flagged.rows() == [("a", 1, 0.875)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"thresholds": 11},
        {"minimize": 5 * pl.col("fn") + pl.col("fp")},
        {"maximize": "precision", "where": pl.col("recall") >= 0.9},
    ],
)
@pytest.mark.parametrize("by", [None, "g"])
def test_pick_threshold_is_the_same_on_every_route(on, by, options):
    log = with_holes(make_log("binary"))
    for rows in log, log.clear():
        found, expected = (
            task_of(own, "binary", weight="w").pick_threshold(by=by, **options)
            for own in (on(rows), rows.eval)
        )
        assert_same(found, expected)
