"""Small inputs that evaluation tools get wrong, through frames and expressions alike."""

import math
from itertools import permutations

import polars as pl
import pytest

import polars_eval as pe

NAN = math.nan


def f32(*values):
    return pl.Series(values, dtype=pl.Float32)


def assert_metrics(task, **expected):
    asked = [name for name in expected if name not in ("n", "n_missing")]
    assert task.metrics(*asked).select(*expected).row(0, named=True) == pytest.approx(
        expected, abs=1e-11
    )


SCORED = {
    "ties at the top": ([1, 1, 0, 1, 0], [0.9, 0.9, 0.9, 0.4, 0.1], {"roc_auc": 2 / 3}),
    "constant score": ([1, 0, 0, 0, 0], [0.3] * 5, {"roc_auc": 0.5, "average_precision": 0.2}),
    "neighbouring floats": ([0, 1], [0.5, math.nextafter(0.5, 1)], {"roc_auc": 1}),
    "not probabilities": ([0, 1, 0, 1], [40, 41, 42, 43], {"roc_auc": 0.75}),
    "worse than chance": ([1, 0, 1, 0], [0.1, 0.2, 0.3, 0.4], {"roc_auc": 0.25}),
    "one class": (
        [1, 1],
        [0.9, 0.7],
        {"roc_auc": None, "brier": 0.05, "log_loss": -math.log(0.9 * 0.7) / 2},
    ),
    "late labels": (
        [1, None, 0, 1],
        [0.9, 0.8, NAN, 0.2],
        {"n": 2, "n_missing": 2, "recall": 0.5},
    ),
    "certain and right": ([1, 0], f32(1, 0.5), {"log_loss": math.log(2) / 2}),
    "certain and wrong": ([0, 1], f32(1, 0), {"log_loss": 52 * math.log(2)}),
    "signed zeros": ([1, 0], [0.0, -0.0], {"roc_auc": 0.5}),
    "infinite scores": ([1, 0, 0], [math.inf, math.inf, -math.inf], {"roc_auc": 0.75}),
    "rounding overshoot": ([1, 0], [1 + 5e-7, -5e-7], {"brier": 0, "ece": 0, "accuracy": 1}),
    "labels -1 and 1": ([-1, 1, 1], [0.1, 0.9, 0.2], {"recall": 0.5}),
}


@pytest.mark.parametrize(("y", "s", "expected"), SCORED.values(), ids=SCORED)
def test_scores(on, y, s, expected):
    assert_metrics(on({"y": y, "s": s}).binary("y", score="s"), **expected)


def test_ties_at_the_bottom_in_any_row_order(on):
    orders = set(permutations([(1, 0.8), (0, 0.6), (1, 0.2), (0, 0.2), (0, 0.2)]))
    rows = [(g, *row) for g, order in enumerate(orders) for row in order]
    task = on(pl.DataFrame(rows, ["g", "y", "s"], orient="row")).binary("y", score="s")
    found = task.metrics("average_precision", by="g")["average_precision"]
    assert found.to_list() == pytest.approx([0.7] * 60)


def test_scores_that_are_not_probabilities_need_a_threshold(on):
    log = on({"y": [0, 1, 0, 1], "s": [40, 41, 42, 43]})
    with pytest.raises(pe.EvalError, match="threshold="):
        log.binary("y", score="s").metrics("recall")
    assert_metrics(log.binary("y", score="s", threshold=42), recall=0.5)


def test_one_class_harms_no_other_segment(on):
    log = on({"g": [*"aabb"], "y": [1, 1, 1, 0], "s": [0.9, 0.7, 0.6, 0.1]})
    result = log.binary("y", score="s").metrics("roc_auc", by="g")
    assert result["roc_auc"].to_list() == [None, 1]


def test_only_negatives(on):
    task = on({"y": [0, 0, 0], "p": [0, 0, 0]}).binary("y", "p")
    assert_metrics(task, tp=0, fp=0, fn=0, tn=3, recall=None)


def test_f1_with_no_hits(on):
    assert_metrics(on({"y": [1, 0, 0, 0], "p": [0] * 4}).binary("y", "p"), f1=0, precision=None)


def test_text_labels(on):
    log = on({"y": ["fraud", "ok", "fraud", "ok"], "s": [0.9, 0.2, 0.7, 0.1]})
    with pytest.raises(pe.EvalError, match="positive="):
        log.binary("y", score="s").metrics("roc_auc")
    assert_metrics(log.binary("y", score="s", positive="fraud"), roc_auc=1)


def test_labels_1_and_2(on):
    log = on({"y": [1, 2, 1, 2], "p": [1, 2, 2, 2]})
    with pytest.raises(pe.EvalError, match="positive="):
        log.binary("y", "p").metrics()
    assert_metrics(log.binary("y", "p", positive=1), recall=0.5)
    assert_metrics(log.binary("y", "p", positive=2), recall=1)


@pytest.mark.parametrize("y", [["yes", "no", "Yes", "no"], ["yes", "no", "yes "]])
def test_stray_spelling(on, y):
    with pytest.raises(pe.EvalError) as error:
        on({"y": y, "s": [0.5] * len(y)}).binary("y", score="s", positive="yes").metrics()
    assert "'yes'" in str(error.value)
    assert repr(y[2]) in str(error.value)


def test_float32_at_the_threshold(on):
    log = on({"y": [1], "s": f32(0.7), "t": [0.7]})
    for threshold in 0.7, "t":
        assert_metrics(log.binary("y", score="s", threshold=threshold), tp=1)
    task = log.binary("y", score="s")
    assert task.threshold_sweep(thresholds=[0.7])["tp"].item() == 1
    assert task.threshold_sweep(thresholds=11).filter(threshold=0.7)["tp"].item() == 1
    assert task.calibration()["bin_low"].item() == 0.7


def test_grid_edges(on):
    task = on({"y": [1, 1, 1], "s": [0.3, 0.6, 0.7]}).binary("y", score="s")
    sweep = task.threshold_sweep(thresholds=11)
    assert sweep["threshold"].to_list() == [i / 10 for i in range(11)]
    assert sweep["tp"].to_list() == [3, 3, 3, 3, 2, 2, 2, 1, 0, 0, 0]


def test_zero_weight(on):
    log = on({"y": [0, 1, 0, 1], "s": [0.9, 0.7, 0.5, 0.3], "w": [0, 1, 1, 1]})
    task = log.binary("y", score="s", weight="w")
    assert_metrics(task, n=4, average_precision=5 / 6)
    assert task.threshold_sweep()["threshold"].to_list() == [0.3, 0.5, 0.7]
    assert task.pr_curve()["threshold"].to_list() == [0.7, 0.5, 0.3]


def test_float32_weights(on):
    task = on({"y": [1, 1, 1], "w": f32(2**24, 1, 1)}).binary("y", "y", weight="w")
    assert_metrics(task, tp=16_777_218)


def test_large_counts(on):
    cells = pl.DataFrame({"y": [1, 0, 0, 1], "p": [1, 0, 1, 0], "k": [90_000] * 2 + [10_000] * 2})
    rows = cells.select(pl.col("y", "p").repeat_by("k").explode(empty_as_null=False))
    assert_metrics(on(rows).binary("y", "p"), mcc=0.8)
    assert_metrics(on(rows).multiclass("y", "p"), mcc=0.8)
    huge = on(cells.with_columns(pl.col("k") * 10**9))
    assert_metrics(huge.binary("y", score="p", count="k"), mcc=0.8, kappa=0.8, roc_auc=0.9, ks=0.8)
    assert_metrics(huge.multiclass("y", "p", count="k"), n=2 * 10**14, mcc=0.8, kappa_linear=0.8)


def test_ends_of_the_bins(on):
    task = on({"y": [1, 1, 1, 0], "s": [0.0, 0.6, 0.8, 1.0]}).binary("y", score="s")
    bins = task.calibration(bins=2).select("bin_low", "bin_high", "n")
    assert bins.rows() == [(0, 0.5, 1), (0.5, 1, 3)]


def test_null_segment(on):
    log = pl.DataFrame({"g": ["a", "a", None, None], "y": [1, 0, 1, 0], "p": [1, 0, 0, 0]})
    result = on(log).binary("y", "p").metrics("accuracy", by="g")
    assert result.rows() == [("a", 2, 0, 1), (None, 2, 0, 0.5)]
    result = log.eval.binary("y", "p").metrics("accuracy", by="g", overall=True)
    assert result.select("g", "is_overall", "accuracy").rows() == [
        ("a", False, 1),
        (None, False, 0.5),
        (None, True, 0.75),
    ]


def test_declared_absent_class(on):
    task = on({"y": [*"aabb"], "p": [*"abbb"]}).multiclass("y", "p", classes=[*"abc"])
    assert_metrics(task, f1_macro=11 / 15)
    assert task.one_vs_all("f1")["f1"].to_list() == [pytest.approx(2 / 3), 0.8, None]


def test_class_never_predicted(on):
    log = on({"y": [*"abcc"], "p": [*"abab"]})
    matrix = log.multiclass("y", "p").confusion_matrix()
    assert matrix["count"].to_list() == [1, 0, 0, 0, 1, 0, 1, 1, 0]
    assert_metrics(log.multiclass("y", "p"), f1_macro=4 / 9, precision_macro=1 / 3)
    assert_metrics(log.multiclass("y", "p", zero_division="skip"), precision_macro=0.5)


def test_class_order(on):
    log = on({"y": ["z", "a"], "s": [[0.8, 0.2], [0.3, 0.7]]})
    task = log.multiclass("y", scores="s", classes=["z", "a"])
    assert_metrics(task, log_loss=-math.log(0.8 * 0.7) / 2)


def test_mixed_label_types(on):
    y, p = pl.Series([*"uvv"], dtype=pl.Enum([*"vu"])), pl.Series([*"uuv"], dtype=pl.Categorical)
    assert_metrics(on({"y": y, "p": p}).multiclass("y", "p"), accuracy=2 / 3)
    assert_metrics(on({"y": y, "p": p}).binary("y", "p", positive="v"), accuracy=2 / 3)


def test_unsigned_targets(on):
    log = pl.DataFrame({"y": [5, 200], "p": [25, 100]}).cast(pl.UInt8)
    assert_metrics(on(log).regression("y", "p"), mse=5200, mae=60, bias=-40)


def test_large_offset(on):
    log = pl.DataFrame({"w": [1, 2, 3, 4], "error": [0.5, -0.5, 0.5, -0.5]})
    log = log.with_columns(y=1e9 + pl.col("w"), p=1e9 + pl.col("w") + pl.col("error"))
    assert_metrics(on(log).regression("y", "p"), r2=0.8, explained_variance=0.8, pearson=0.8**0.5)
    assert_metrics(on(log).regression("y", "p", weight="w"), r2=0.75)
    pooled = log.eval.regression("y", "p").metrics("r2", by="w", overall=True)
    assert pooled["r2"].to_list() == [None] * 4 + [pytest.approx(0.8)]


def test_a_far_value_of_little_weight(on):
    log = pl.DataFrame(
        {"y": [0, 1, 2, 3, 10**9], "p": [0, 1, 2, 4, 10**9], "w": [1.0] * 4 + [1e-18]}
    )
    # The far row adds 1 to the sum of squares about the mean, which is 5 without it.
    result = on(log).regression("y", "p", weight="w").metrics("r2")
    assert result["r2"].item() == pytest.approx(1 - 1 / 6, abs=1e-8)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_scale_of_the_weights(on, scale):
    log = on({"y": [1, 0, 1, 0], "p": [1, 0, 0, 1], "w": [scale * w for w in (1, 2, 3, 4)]})
    assert_metrics(log.binary("y", score="p", weight="w"), mcc=-10 / 600**0.5, roc_auc=7 / 24)
    assert_metrics(log.multiclass("y", "p", weight="w"), mcc=-10 / 600**0.5, kappa=-0.4)


def test_constant_target(on):
    log = on({"y": [0.1] * 3, "p": [0.1, 0.1, 0.2], "w": [0.3, 0.7, 1.1]})
    assert_metrics(log.regression("y", "p"), r2=None)
    assert_metrics(log.regression("y", "p", weight="w"), r2=None, pearson=None)


def test_zero_target(on):
    task = on({"y": [0, 10, 10], "p": [2, 9, 12]}).regression("y", "p")
    assert_metrics(task, mape=None, wape=0.25)


def test_pre_aggregated_log(on):
    log = on({"y": [1, 0, 1, 0], "p": [1, 1, 0, 0], "k": [49, 6, 96, 849]})
    assert_metrics(log.binary("y", "p", count="k"), n=1000, recall=49 / 145)


def test_score_given_as_a_label(on):
    with pytest.raises(pe.EvalError, match="score="):
        on({"y": [0, 1], "s": [0.2, 0.9]}).binary("y", "s").metrics()
