"""Each way in which an expression reduces its groups gives the frame verb's values and errors."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from prediction_logs import (
    ENGINES,
    Route,
    assert_same,
    expression_of,
    make_log,
    task_of,
    with_holes,
)

import polars_eval as pe
from polars_eval.sources.aggregates import Aggregated

AMOUNTS = [{}, {"weight": "w"}, {"count": "k"}, {"weight": "w", "count": "k"}]
each_amount = pytest.mark.parametrize("amounts", AMOUNTS, ids=lambda given: "+".join(given))


@pytest.fixture(params=ENGINES)
def same(request):
    """Asserts that `ask(namespace)` gives the same table as an expression and as a frame verb."""

    def check(log, ask):
        assert_same(ask(Route("expression", log, request.param)), ask(log.eval))

    return check


@pytest.fixture(params=ENGINES)
def same_error(request):
    def check(log, ask):
        with pytest.raises(pe.EvalError) as expected:
            ask(log.eval)
        with pytest.raises(pe.EvalError) as found:
            ask(Route("expression", log, request.param))
        assert str(expected.value) in str(found.value)

    return check


def labelled(classes, dtype):
    """A log whose `y` and `p` hold these classes, and nulls."""
    log, values = make_log("binary"), pl.Series([*classes, None], dtype=dtype)
    y, p = np.random.default_rng(1).integers(len(values), size=(2, log.height))
    return log.with_columns(y=values.gather(y), p=values.gather(p))


@each_amount
@pytest.mark.parametrize("ci", [None, 0.95])
@pytest.mark.parametrize(
    ("kind", "arguments", "names"),
    [
        ("binary", {}, ["prevalence", "f1", "mcc", "log_loss"]),
        ("binary", {}, ["roc_auc", "average_precision"]),
        ("binary", {"score": pl.col("s").cast(pl.Float32) - 0.5}, ["roc_auc"]),
        ("multiclass", {"scores": None}, ["accuracy", "f1_macro"]),
        ("regression", {}, ["r2", "max_error", "median_ae", "pearson"]),
    ],
)
def test_rows_with_holes(same, kind, arguments, names, ci, amounts):
    same(
        with_holes(make_log(kind)),
        lambda on: task_of(on, kind, **arguments, **amounts).metrics(*names, ci=ci, by="g"),
    )


@pytest.mark.parametrize("amounts", AMOUNTS[:2], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("classes", "dtype"),
    [
        ([0, 255, 256], pl.Int16),
        ([-128, -1, 127], pl.Int8),
        ([-1, 3, 70_000], pl.Int32),
        ([-(2**63), -1, 0, 255, 256, 2**31 - 1, 2**31, 2**63 - 1], pl.Int64),
        ([1, 2**32 + 1, 2**64 - 1], pl.UInt64),
        ([1, 2**100], pl.Int128),
        ([-0.0, 0.0, 1.0, -2.0, float("nan")], pl.Float64),
        ([1.0, 2.0, 3.0], pl.Float32),
        ([True, False], pl.Boolean),
        (["a", "b", "a label that is too long to be stored inline"], pl.String),
        (["a", "b", "c"], pl.Categorical),
        (["c", "a", "b"], pl.Enum(["c", "unused", "a", "b"])),
    ],
)
def test_classes_of_every_type_survive_packing(same, classes, dtype, amounts):
    log = labelled(classes, dtype)
    same(log, lambda on: on.multiclass("y", "p", **amounts).confusion_matrix(zeros=False, by="g"))


@pytest.mark.parametrize(
    ("negative", "positive", "dtype"),
    [
        (0, 1, pl.UInt8),
        (1, 0, pl.Int64),
        (-1, 1, pl.Int8),
        (2.0, 1.0, pl.Float32),
        (Decimal(2), 1, pl.Decimal(5, 1)),
        (False, True, pl.Boolean),
        (True, False, pl.Boolean),
        ("no", "yes", pl.String),
        ("no", "yes", pl.Categorical),
        ("no", "yes", pl.Enum(["no", "yes"])),
    ],
)
def test_binary_labels_of_every_type(same, negative, positive, dtype):
    log = labelled([negative, Decimal(positive) if dtype == pl.Decimal else positive], dtype)
    same(log, lambda on: on.binary("y", "p", positive=positive).metrics(by="g"))


@pytest.mark.parametrize("metric", ["recall", "roc_auc"])
@pytest.mark.parametrize(
    ("y", "s", "arguments"),
    [
        ([1, 0, 2], 0.5, {}),
        ([1, 2, 3], 0.5, {"positive": 1}),
        ([0, 2, 2], 0.5, {"positive": 1}),
        ([0, -1, 0], 0.5, {}),
        ([1.0, 0.5, 0.0], 0.5, {}),
        ([True, False, True], 0.5, {"positive": "yes"}),
        (["yes", "no", "NA"], 0.5, {"positive": "yes"}),
        (["yes", "Yes", "yes"], 0.5, {"positive": "yes"}),
        (["yes", "no", "no"], 0.5, {}),
        ([1, 0, 1], "high", {}),
        ([1, 0, 1], 0.5, {"weight": pl.col("s") - 1}),
    ],
)
def test_bad_binary_data(same_error, y, s, arguments, metric):
    log = pl.DataFrame({"g": 0, "y": y, "s": s})
    same_error(log, lambda on: on.binary("y", score="s", **arguments).metrics(metric, by="g"))


@pytest.mark.parametrize(
    ("kind", "y", "p", "arguments"),
    [
        ("multiclass", ["a", "b"], ["a", "B"], {}),
        ("multiclass", [1, 2], ["a", "b"], {}),
        ("multiclass", [1, 2], [1.0, 0.3], {}),
        ("multiclass", [1, 2**40], [1, 2], {"classes": [1, 2], "weight": "w"}),
        ("multiclass", [1, 2], [1, 2], {"weight": -pl.col("w")}),
        ("multiclass", [1, 2], [1, 2], {"weight": pl.col("w") * 1e200}),
        ("regression", [1.0, float("inf")], [1.0, 2.0], {}),
        ("regression", ["1", "2"], [1.0, 2.0], {}),
    ],
)
def test_bad_data_among_gathered_rows(same_error, kind, y, p, arguments):
    log = pl.DataFrame({"g": 0, "y": y, "p": p, "w": 1.0})
    same_error(log, lambda on: getattr(on, kind)("y", "p", **arguments).metrics(by="g"))


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_labels_keep_apart_from_the_signs_of_scores_and_weights(same, dtype):
    weight = pl.when(pl.col("k") > 0).then("w").otherwise(-0.0)
    log = make_log("binary").with_columns((pl.col("s") - 0.5).cast(dtype), w=weight)
    same(log, lambda on: on.binary("y", score="s", weight="w").metrics("roc_auc", ci=0.95, by="g"))


def test_rows_that_are_left_out_may_hold_anything(same):
    y, s, w = [1, 0, 7, 8, None], [0.9, 0.2, float("nan"), 5.0, 6.0], [1, 2, 1, 0, 1]
    log = pl.DataFrame({"y": y, "s": s, "w": w})
    same(log, lambda on: on.binary("y", score="s", weight="w").metrics())


@each_amount
def test_r2_loses_no_digits_to_an_offset(same, amounts):
    """Polars' own `var` is wrong in the third digit at such offsets."""
    log = make_log("regression", rows=5000).with_columns(pl.col("y", "p") + 1e12 * pl.col("g"))
    same(log, lambda on: task_of(on, "regression", **amounts).metrics("r2", by="g"))


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("kind", "arguments"), [("binary", {}), ("multiclass", {"scores": None}), ("regression", {})]
)
def test_default_metrics_stream(kind, arguments, weight):
    metrics = expression_of(kind, weight=weight, **arguments).metrics()
    query = make_log(kind).lazy().group_by("g").agg(metrics)
    graph = query.show_graph(raw_output=True, plan_stage="physical", engine="streaming")
    assert 'label="group-by' in graph
    assert "in-memory-map" not in graph


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("kind", "metric"), [("binary", "f1"), ("regression", "rmse")])
def test_counts_and_sums_gather_no_rows(kind, metric, weight):
    metrics = expression_of(kind, weight=weight).metrics(metric, ci=0.95)
    plan = make_log(kind).lazy().group_by("g").agg(metrics).explain()
    assert ".sum()" in plan or ".count()" in plan
    assert "implode" not in plan
    assert "filter" not in plan


@pytest.mark.parametrize("metric", ["recall", "roc_auc"])
@pytest.mark.parametrize(
    "query",
    [
        lambda log, value: log.select(value.over("g")),
        lambda log, value: log.select((pl.col("s") - value).over("g")),
        lambda log, value: log.filter(value.over("g", order_by="s") > 0),
        lambda log, value: log.with_columns(value),
        lambda log, value: log.group_by("g").agg(pl.col("s") - value),
        lambda log, value: log.group_by("g").agg((pl.col("s") - value).sum()),
        lambda log, value: log.group_by("g").having(value > 0).agg(pl.len()),
    ],
)
def test_a_group_is_not_reduced_again_for_each_of_its_rows(monkeypatch, query, metric):
    sizes, reduced = [], Aggregated.reduced

    def watched(self, groups):
        sizes.append(len(groups))
        return reduced(self, groups)

    monkeypatch.setattr(Aggregated, "reduced", watched)
    log = make_log("binary", segments=3).lazy()
    query(log, expression_of("binary").metrics(metric)).collect(engine="streaming")
    assert 1 <= sum(sizes) <= 3
