"""Choosing thresholds, and applying their table to other data."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prediction_logs import binary_task, dated_log
from reference_data import DATA, needs_data

import polars_eval as pe

COUNTS = ["tp", "fp", "fn", "tn"]
COST = 5 * pl.col("fn") + pl.col("fp")
LOG = dated_log("binary", rows=150)


@needs_data
def test_best_thresholds_match_proc():
    records = json.loads((DATA / "expected.json").read_text())["records"]
    expected = [r for r in records if "best_method" in r]
    assert len(expected) == 54
    log = pl.read_parquet(DATA / "asah.parquet")
    log = log.with_columns(pl.col("wfns").cast(pl.String).cast(pl.Float64))
    goals = {
        "youden": {"maximize": "youden_j"},
        "closest.topleft": {"minimize": pl.col("fnr") ** 2 + pl.col("fpr") ** 2},
    }
    shown = pl.col("sensitivity") + pl.col("specificity") >= 0
    for r in expected:
        scored = log.eval.binary(r["truth"], score=r["estimate"], positive=r["positive"])
        found = scored.pick_threshold(
            **goals[r["best_method"]], where=shown, by="gender", overall=True
        )
        row = found.filter(pl.col("gender").eq_missing(r["group"]))
        value = r["observed_threshold"] if r["metric"] == "threshold" else r["value"]
        assert row[r["metric"]].item() == pytest.approx(value)


GOALS = [
    ({}, lambda tp, fp, fn: 2 * tp / (2 * tp + fp + fn)),
    ({"minimize": COST}, lambda tp, fp, fn: -5 * fn - fp),
    (
        {"maximize": "precision", "where": pl.col("recall") >= 0.9},
        lambda tp, fp, fn: tp / (tp + fp) if tp / (tp + fn) >= 0.9 else -1,
    ),
]


@pytest.mark.parametrize(("goal", "merit"), GOALS)
@pytest.mark.parametrize("seed", range(4))
def test_the_pick_is_the_best_by_brute_force(goal, merit, seed):
    log = dated_log("binary", seed, rows=150).with_columns(
        pl.col("y") == 1, pl.col("s").round(1 + seed % 2), g="region", w="k" if seed < 2 else 1
    )
    grid = [0.0, 0.35, 0.5, 0.8] if seed == 3 else None
    scored = binary_task(log.lazy(), weight="w" if seed < 2 else None)
    found = scored.pick_threshold(**goal, thresholds=grid, by="g", overall=True).collect()
    parts = [*log.sort("g", nulls_last=True).partition_by("g"), log]
    for part, row in zip(parts, found.select("threshold", *COUNTS).rows(), strict=True):
        y, s, w = (part.filter(pl.col("w") > 0)[name].to_numpy() for name in "ysw")
        candidates = [
            (t, w @ (y & (s >= t)), w @ (~y & (s >= t)), w @ (y & (s < t)), w @ (~y & (s < t)))
            for t in [*(grid or s), np.inf]
        ]
        assert row == max(candidates, key=lambda c: (merit(*c[1:4]), c[0]))


def test_columns():
    found = binary_task(LOG).pick_threshold(
        minimize=COST.alias("cost"), where=(pl.col("recall") > 0.5) & (pl.col("fp") < 99), by="g"
    )
    assert found.columns == ["g", "threshold", *COUNTS, "cost", "recall"]


def test_flagging_nobody_is_a_candidate_and_the_highest_threshold_wins_a_tie():
    log = pl.DataFrame({"y": [0, 1, 0, 0], "s": [0.9, 0.6, 0.4, 0.1]})
    assert binary_task(log).pick_threshold(maximize="accuracy").row(0) == (np.inf, 0, 0, 1, 3, 0.75)
    assert binary_task(log).pick_threshold(maximize="recall")["threshold"].item() == 0.6


def test_an_infinite_score_is_flagged_by_an_infinite_threshold():
    log = pl.DataFrame({"y": [0, 0, 1], "s": [np.inf, 1.0, -np.inf]})
    picked = binary_task(log).pick_threshold(maximize="accuracy")
    assert picked.select(COUNTS).equals(binary_task(log, threshold=picked).confusion_matrix())


def test_where_none_qualifies_all_but_the_keys_is_null():
    log = pl.DataFrame(
        {"g": list("aabbc"), "y": [1, 0, 0, 0, None], "s": [0.9, 0.6, 0.4, 0.1, 0.5]}
    )
    found = binary_task(log).pick_threshold(where=pl.col("recall") >= 0.9, by="g")
    assert found.rows() == [
        ("a", 0.9, 1, 0, 0, 1, 1.0, 1.0),
        ("b", *[None] * 7),
        ("c", *[None] * 7),
    ]
    impossible = binary_task(log).pick_threshold(where=pl.col("recall") > 1)
    assert impossible.rows() == [(None,) * 7]
    with pytest.raises(pe.EvalError, match="threshold"):
        binary_task(log, threshold=impossible).metrics()


def test_no_rows():
    assert binary_task(LOG.clear()).pick_threshold(by="g").is_empty()
    assert binary_task(LOG.clear()).pick_threshold(minimize=COST).rows() == [(None,) * 6]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize(
    "key",
    [
        pl.col("region"),
        pl.col("region").cast(pl.Categorical),
        pl.col("region").cast(pl.Enum(["south east", "north"])),
        pl.when(pl.col("region") == "north").then(date(2024, 1, 1)),
    ],
)
def test_a_stored_table_gives_its_own_counts_back(key, dtype, tmp_path):
    log = LOG.with_columns(pl.col("s").cast(dtype), g=key, odd=pl.col("k") % 2 == 1)
    picked = binary_task(log).pick_threshold(by=["g", "odd"], overall=True)
    picked.write_parquet(tmp_path / "cutoffs.parquet")
    for read in pl.read_parquet, pl.scan_parquet:
        applied = binary_task(log.lazy(), threshold=read(tmp_path / "cutoffs.parquet"))
        found = applied.confusion_matrix(by=["g", "odd"]).collect()
        assert_frame_equal(found, picked[:-1].select(found.columns))


def test_a_segment_with_no_threshold_takes_the_overall_one_or_is_named():
    table = pl.DataFrame(
        {
            "g": ["a", "b", None, None],
            "is_overall": [False, False, False, True],
            "threshold": [0.2, None, 0.8, 0.5],
        }
    )
    log = pl.DataFrame({"g": ["a", "b", "new", None]}).join(
        pl.DataFrame({"y": 1, "s": [0.3, 0.6, 0.9]}), how="cross"
    )
    assert binary_task(log, threshold=table).confusion_matrix(by="g")["tp"].to_list() == [
        3,
        2,
        2,
        1,
    ]
    for unknown in "b", "new":
        with pytest.raises(pe.EvalError, match=f"g={unknown}"):
            binary_task(log.filter(g=unknown), threshold=table[:3]).metrics()


def test_a_computed_key_needs_a_name_of_its_own():
    with pytest.raises(pe.EvalError, match=r"\.alias"):
        binary_task(LOG.lazy()).pick_threshold(by=pl.col("k") // 2)
    found = binary_task(LOG).pick_threshold(by=(pl.col("k") // 2).alias("band"))
    assert found["band"].to_list() == [0, 1]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"maximize": "f1", "minimize": "fp"}, "one of"),
        ({"maximize": "roc_auc"}, "roc_auc"),
        ({"maximize": "recal"}, "recall"),
        ({"maximize": ["f1", "mcc"]}, "one metric"),
        ({"where": "recall >= 0.9"}, "condition"),
        ({"where": pl.col("recall")}, "condition"),
        ({"where": pl.col("log_loss") < 1}, "log_loss"),
    ],
)
def test_wrong_arguments_are_refused_at_the_call(options, named):
    with pytest.raises(pe.EvalError, match=named):
        binary_task(LOG.lazy()).pick_threshold(**options)


def test_labels_have_no_threshold():
    with pytest.raises(pe.EvalError, match="score="):
        LOG.eval.binary("y", pl.col("s") > 0.5).pick_threshold()


def test_a_segment_without_labels_needs_no_threshold():
    log = pl.DataFrame({"g": [*"aab"], "y": [1, 0, None], "s": [0.9, 0.2, 0.5]})
    cutoffs = log.eval.binary("y", score="s").pick_threshold(by="g")
    result = log.eval.binary("y", score="s", threshold=cutoffs).metrics("f1", by="g")
    assert result.rows() == [("a", 2, 0, 1.0), ("b", 0, 1, None)]


def test_a_computed_key_is_refused_through_a_stored_summary_too(tmp_path):
    log = pl.DataFrame({"age": [21, 34], "y": [1, 0], "s": [0.9, 0.2]})
    log.eval.binary("y", score="s").summarize(by=pl.col("age") // 10 * 10).write(tmp_path / "s")
    with pytest.raises(pe.EvalError, match="alias"):
        pe.read_summary(tmp_path / "s").pick_threshold(by="age")


def test_a_segment_with_no_positives_takes_the_overall_threshold():
    log = pl.DataFrame({"g": [*"aabb"], "y": [1, 0, 0, 0], "s": [0.8, 0.4, 0.2, 0.1]})
    task = log.eval.binary("y", score="s")
    for source in task, task.summarize(by="g"):
        for goal in "f1", "accuracy", 50 * pl.col("tp") - 5 * pl.col("fp"):
            table = source.pick_threshold(maximize=goal, by="g", overall=True)
            assert table["threshold"].to_list() == [0.8, None, 0.8]
            assert set(table.drop("g", "is_overall").row(1)) == {None}
    later = pl.DataFrame({"g": "b", "y": [1, 0], "s": [0.9, 0.3]})
    found = later.eval.binary("y", score="s", threshold=table).confusion_matrix()
    assert found.row(0) == (1, 0, 0, 1)


def test_a_budget_of_false_alarms_needs_no_positives():
    task = pl.DataFrame({"y": 0, "s": [0.8, 0.4, 0.2, 0.1]}).eval.binary("y", score="s")
    picked = task.pick_threshold(maximize="selection_rate", where=pl.col("fpr") <= 0.5)
    assert picked["threshold"].item() == 0.4


def test_weights_do_not_break_a_tie_between_thresholds():
    log = pl.DataFrame({"y": np.repeat([1, 0, 1, 0], 30_000), "s": -np.arange(120_000.0)})
    for weight in 1 / 3, 0.1, 0.7:
        task = log.eval.binary("y", score="s", weight=pl.lit(weight))
        assert task.pick_threshold(maximize="accuracy")["threshold"].item() == -29_999


@pytest.mark.parametrize("column", ["y", "s"])
@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_row_that_is_left_out_needs_no_threshold(column, missing):
    log = pl.DataFrame({"g": ["a", "a", "new"], "y": 1.0, "s": [0.9, 0.2, 0.5]})
    log = log.with_columns(pl.Series(column, [*log[column][:2], missing]))
    task = log.eval.binary("y", score="s", threshold=pl.DataFrame({"g": "a", "threshold": 0.3}))
    assert task.metrics("recall").row(0) == (2, 1, 0.5)
