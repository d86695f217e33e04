"""The catalogue against scikit-learn and plain arithmetic, segment by segment."""

import metric_references as references
import numpy as np
import polars as pl
import pytest
from metric_references import REFERENCES, SCIKIT_LEARN, nulled, weights_of
from prediction_logs import (
    CLASSES,
    EVERY_KIND,
    KINDS,
    OF_QUANTILES,
    OF_VALUES,
    make_log,
    metric_names,
    task_of,
)

import polars_eval as pe

weighted_and_not = pytest.mark.parametrize("weight", [None, "w"])


def assert_segments_match(result, log, reference, weight):
    assert result["g"].to_list() == sorted(set(log["g"]))
    for row in result.iter_rows(named=True):
        segment = log.filter(g=row.pop("g"))
        assert (row.pop("n"), row.pop("n_missing")) == (segment.height, 0)
        expected = nulled(reference(segment, weights_of(segment, weight)))
        assert not set(row) - set(expected), "these metrics have no reference"
        assert row == pytest.approx({name: expected[name] for name in row}, abs=1e-10)


@weighted_and_not
@pytest.mark.parametrize("kind", KINDS)
def test_every_metric_matches_its_reference(kind, weight):
    log = make_log(kind)
    result = task_of(log.eval, kind, weight=weight).metrics(*metric_names(kind), by="g")
    assert result.columns == ["g", "n", "n_missing", *metric_names(kind)]
    assert_segments_match(result, log, REFERENCES[kind], weight)


@weighted_and_not
@pytest.mark.parametrize("kind", KINDS)
def test_metrics_match_scikit_learn(kind, weight):
    log = make_log(kind, seed=1, segments=2)
    names = SCIKIT_LEARN[kind](log, weights_of(log, weight))
    result = task_of(log.eval, kind, weight=weight).metrics(*names, by="g")
    assert_segments_match(result, log, SCIKIT_LEARN[kind], weight)


@weighted_and_not
def test_tiny_binary_segments_are_null_exactly_where_undefined(weight):
    log = make_log("binary", seed=2, rows=200, segments=70)
    result = task_of(log.eval, "binary", weight=weight).metrics(*metric_names("binary"), by="g")
    assert 0 < result["roc_auc"].null_count() < result.height
    assert_segments_match(result, log, references.binary, weight)


@weighted_and_not
@pytest.mark.parametrize("zero_division", [0, "skip"])
def test_averages_run_over_the_classes_of_each_segment(weight, zero_division):
    log = make_log("multiclass", seed=3, rows=200, segments=40)
    log = log.filter(pl.col("w").sum().over("g") > 0)
    task = task_of(log.eval, "multiclass", weight=weight, zero_division=zero_division)
    result = task.metrics(*metric_names("multiclass"), by="g")
    assert_segments_match(
        result, log, lambda rows, w: references.multiclass(rows, w, zero_division), weight
    )


def test_an_empty_cell_of_one_vs_all_is_exactly_zero():
    """Every row is or is called "a", so "a" has no true negative, however its weights round."""
    w = np.random.default_rng(0).random(1000)
    log = pl.DataFrame({"g": np.arange(1000) // 5, "y": [*"aaabc"] * 200, "p": [*"abcaa"] * 200})
    task = log.with_columns(w=w).eval.multiclass("y", "p", weight="w")
    result = task.one_vs_all("lr_negative", by="g").filter(class_label="a")
    assert result.select("tn", "lr_negative").unique().rows() == [(0, None)]


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        ("binary", {}, "prevalence accuracy precision recall specificity f1 roc_auc"),
        (
            "binary",
            {"score": None, "predicted": pl.col("s") > 0.5},
            "prevalence accuracy precision recall specificity f1",
        ),
        ("multiclass", {}, "accuracy precision_macro recall_macro f1_macro f1_micro f1_weighted"),
        ("regression", {}, "mse rmse mae r2 bias"),
    ],
)
def test_default_metrics(on, kind, arguments, expected):
    result = task_of(on(make_log(kind)), kind, **arguments).metrics()
    assert result.columns == ["n", "n_missing", *expected.split()]


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ({}, pl.Int64),
        ({"count": "k"}, pl.Int64),
        ({"count": pl.col("k").cast(pl.Float32)}, pl.Int64),
        ({"weight": "k"}, pl.Float64),
        ({"weight": "w", "count": "k"}, pl.Float64),
    ],
)
def test_result_types(on, arguments, counts):
    task = task_of(on(make_log("binary").cast({"s": pl.Float32})), "binary", **arguments)
    result = task.metrics("tp", "brier", "roc_auc")
    assert result.dtypes == [pl.Int64, pl.Int64, counts, pl.Float64, pl.Float64]


def test_formulas_over_metrics(on):
    log = make_log("binary")
    profit = (50 * pl.col("tp") - 5 * pl.col("fp")).alias("profit")
    mixed = (pl.col("roc_auc") * pl.col("fbeta_2") / pl.col("n")).alias("mixed")
    good = (pl.col("recall") > 2).alias("good")
    own = references.binary(log, weights_of(log, None))
    expected = 50 * own["tp"] - 5 * own["fp"], own["roc_auc"] * own["fbeta_2"] / 240, False
    found = task_of(on(log), "binary").metrics(profit, mixed, good)
    assert found.select("profit", "mixed", "good").row(0) == pytest.approx(expected)


def test_a_formula_that_divides_by_zero_is_null(on):
    task = on({"y": [1, 0], "p": [1, 0]}).binary("y", "p")
    assert task.metrics((pl.col("tp") / pl.col("fp")).alias("odds"))["odds"].item() is None


@pytest.mark.parametrize(
    ("y", "p", "metric", "expected"),
    [
        ([0, 2], [0, 1], "smape", 1 / 3),
        ([1, -1], [-1, 1], "smape", 2),
        ([0, 0], [1, 2], "wape", None),
        ([-2, 1], [1, 1], "rmsle", None),
        ([1, 1], [-1, 1], "rmsle", None),
        ([0, 1], [1, 1], "tweedie_1", 1),
        ([0, 1], [1, 1], "tweedie_2", None),
        ([-1, 1], [1, 1], "tweedie_1.5", None),
        ([1, 1], [0, 1], "tweedie_1", None),
        ([1, 2], [3, 3], "pearson", None),
        ([3, 3], [1, 2], "explained_variance", None),
        ([1], [2], "r2", None),
        ([1, 2, 3, 4], [1, 3, 6, 14], "median_ae", 2),
        ([1, 2], [1, 2], "median_ae", 0),
        ([1, 2], [4, 2], "bias", 1.5),
    ],
)
def test_regression_domains_harm_no_other_segment(on, y, p, metric, expected):
    log = {"g": [0] * len(y) + [1, 1], "y": [*y, 1, 2], "p": [*p, 2, 4]}
    own, other = on(log).regression("y", "p").metrics(metric, by="g")[metric]
    assert own == pytest.approx(expected)
    assert other is not None


def test_without_predicted_the_highest_score_wins_and_the_earlier_class_on_a_tie(on):
    log = make_log("multiclass")
    log = log.with_columns(p=pl.Series(CLASSES).gather(log[CLASSES].to_numpy().argmax(axis=1)))
    expected = references.multiclass(log, weights_of(log, None))
    task = on(log).multiclass("y", scores=CLASSES[::-1], classes=CLASSES)
    names = ["accuracy", "f1_macro", "kappa_quadratic", "top_2_accuracy", "roc_auc_ovo"]
    assert task.metrics(*names).row(0)[2:] == pytest.approx([expected[name] for name in names])


def test_ordinal_kappa_uses_values_unless_the_classes_are_listed(on):
    log = {"y": [1, 2, 10], "p": [1, 10, 2]}
    # Mean distances, observed over expected: 16/3 over 36/9 by value, 2/3 over 8/9 by position.
    for classes, expected in (None, -1 / 3), ([1, 2, 10], 1 / 4):
        result = on(log).multiclass("y", "p", classes=classes).metrics("kappa_linear")
        assert result["kappa_linear"].item() == pytest.approx(expected)


def test_multiclass_brier_sums_over_two_classes_too(on):
    task = on({"y": ["a"], "a": [0.25], "b": [0.75]}).multiclass("y", scores=["a", "b"])
    assert task.metrics("brier")["brier"].item() == pytest.approx(2 * 0.75**2)


def test_list_metrics_describes_the_catalogue():
    listed = pe.list_metrics()
    assert listed.columns == ["name", "task", "direction", "needs_scores", "meaning"]
    assert listed.height == sum(len(metric_names(kind)) for kind in EVERY_KIND) + len(
        OF_QUANTILES + OF_VALUES
    )
    assert listed["meaning"].str.len_chars().min() > 0
    binary = {row[0]: row[2:4] for row in listed.filter(task="binary").rows()}
    assert binary["recall"] == ("higher", False)
    assert binary["log_loss"] == ("lower", True)
    assert binary["prevalence"] == (None, False)
