"""Tasks as expressions: each group is the whole data, in every context."""

import pickle
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from metric_references import REFERENCES, nulled
from prediction_logs import (
    ENGINES,
    KINDS,
    arguments_of,
    assert_same,
    expression_of,
    make_log,
    run,
    task_of,
    with_holes,
)

import polars_eval as pe

# Counts and sums become aggregates, and the rest gather their rows.
ASKED = [
    ("binary", ["recall"]),
    ("binary", ["f1", "log_loss"]),
    ("binary", ["roc_auc"]),
    ("binary", ["tp", "average_precision", "ece"]),
    ("multiclass", ["f1_macro", "roc_auc_macro"]),
    ("regression", ["rmse", "max_error"]),
    ("regression", ["r2", "median_ae"]),
]
each_question = pytest.mark.parametrize(("kind", "names"), ASKED, ids=str)
each_engine = pytest.mark.parametrize("engine", ["in-memory", "streaming"])
each_engine_or_eager = pytest.mark.parametrize("engine", ENGINES)


def expected_for(kind, names, rows):
    own = nulled(REFERENCES[kind](rows, np.ones(rows.height)))
    return pytest.approx([own[name] for name in names], abs=1e-10)


def dated(kind):
    """Ten rows a day, with a gap of several days."""
    days = [date(2027, 1, day) for day in (1, 2, 3, 7, 8)]
    return make_log(kind, rows=50).with_columns(day=pl.Series(days).gather(np.arange(50) // 10))


@each_question
def test_select_and_with_columns(kind, names):
    log, metrics = make_log(kind, rows=30), expression_of(kind).metrics(*names)
    expected = expected_for(kind, names, log)
    assert log.select(metrics).columns == names
    assert log.select(metrics).rows() == [expected]
    assert log.with_columns(metrics).select(names).rows() == [expected] * 30


@each_engine_or_eager
@each_question
def test_agg_beside_other_aggregates(kind, names, engine):
    log, metrics = make_log(kind), expression_of(kind).metrics(*names)
    result = run(lambda rows: rows.group_by("g").agg(pl.sum("k"), metrics, pl.len()), log, engine)
    assert result.columns == ["g", "k", *names, "len"]
    for g, k, *found, length in result.rows():
        rows = log.filter(g=g)
        assert (k, length) == (rows["k"].sum(), rows.height)
        assert found == expected_for(kind, names, rows)


@each_engine_or_eager
@each_question
def test_over(kind, names, engine):
    log, metrics = make_log(kind, rows=60), expression_of(kind).metrics(*names)
    expected = {g: expected_for(kind, names, log.filter(g=g)) for g in range(3)}
    result = run(lambda rows: rows.select(metrics.over("g")), log, engine)
    assert result.rows() == [expected[g] for g in log["g"]]


@each_engine
@each_question
@pytest.mark.parametrize("windows", ["rolling", "dynamic", "expression"])
def test_overlapping_windows(kind, names, windows, engine):
    log, metrics = dated(kind), expression_of(kind).metrics(*names)
    if windows == "rolling":
        query, start = log.lazy().rolling("day", period="2d").agg(metrics), -1
    elif windows == "expression":
        query, start = log.lazy().select("day", metrics.rolling("day", period="2d")), -1
    else:
        query, start = log.lazy().group_by_dynamic("day", every="1d", period="2d").agg(metrics), 0
    result = query.collect(engine=engine)
    assert set(result["day"]) >= set(log["day"])
    for day, *found in result.unique().rows():
        first = day + timedelta(start)
        rows = log.filter(pl.col("day").is_between(first, first + timedelta(1)))
        assert found == expected_for(kind, names, rows)


@each_engine
@each_question
def test_empty_windows(kind, names, engine):
    metrics = expression_of(kind).metrics("n", "n_missing", names[-1])
    windows = dated(kind).lazy().rolling("day", period="1d", closed="left")
    result = windows.agg(metrics).collect(engine=engine).gather_every(10)
    assert result["n"].to_list() == [0, 10, 10, 0, 10]
    assert result["n_missing"].to_list() == [0] * 5
    assert result[names[-1]].is_null().to_list() == [True, False, False, True, False]


@each_engine_or_eager
@each_question
def test_many_groups_on_a_long_frame(kind, names, engine):
    log = with_holes(make_log(kind, rows=40_000, segments=2000))
    metrics = expression_of(kind).metrics("n", "n_missing", *names)
    found = run(lambda rows: rows.group_by("g").agg(metrics), log, engine).sort(
        "g", nulls_last=True
    )
    assert_same(found, task_of(log.eval, kind).metrics(*names, by="g"))


@pytest.mark.parametrize("metric", ["recall", "roc_auc"])
def test_one_metric_is_an_ordinary_expression(metric):
    log = pl.DataFrame({"g": [*"aabb"], "y": [1, 0, 1, 0], "s": [0.9, 0.1, 0.2, 0.3]})
    value = expression_of("binary").metrics(metric)
    assert log.filter(value.over("g") < 0.5)["g"].to_list() == ["b", "b"]
    percent = log.group_by("g").agg(percent=(100 * value).round()).sort("g")
    assert percent.rows() == [("a", 100), ("b", 0)]
    assert log.sort(value.over("g"))["g"].to_list() == [*"bbaa"]
    assert log.group_by("g").having(value > 0.5).agg(pl.len()).rows() == [("a", 2)]


def test_an_expression_can_be_pickled_before_and_after_use():
    log, names = make_log("binary"), ["recall", "f1", "roc_auc"]
    metrics = expression_of("binary").metrics(*names)
    for _ in range(2):
        copy = pickle.loads(pickle.dumps(metrics))
        assert log.select(copy).rows() == [expected_for("binary", names, log)]
        log.lazy().select(metrics).select("recall").collect()


def test_two_models_side_by_side():
    log = pl.DataFrame({"y": [1, 0], "old": [0.2, 0.8], "new": [0.8, 0.2]})
    result = log.select(
        pl.col("y").eval.binary(score=model).metrics("recall", "roc_auc").name.prefix(f"{model}_")
        for model in ("old", "new")
    )
    assert result.to_dicts() == [
        {"old_recall": 0, "old_roc_auc": 0, "new_recall": 1, "new_roc_auc": 1}
    ]


def test_several_metrics_pack_into_a_struct():
    log = pl.DataFrame({"y": [1, 0], "s": [0.4, 0.2]})
    packed = pl.struct(expression_of("binary").metrics("recall", "roc_auc"))
    assert log.select(packed).item() == {"recall": 0, "roc_auc": 1}


@pytest.mark.parametrize("names", [["recall"], ["recall", "roc_auc"]], ids=str)
def test_an_expression_can_be_used_again_on_other_data(names):
    metrics = expression_of("binary").metrics(*names)
    for seed, dtype in enumerate([pl.Int64, pl.Boolean, pl.Int64]):
        log = make_log("binary", seed).cast({"y": dtype})
        assert log.select(metrics).rows() == [expected_for("binary", names, log)]


@each_engine
@pytest.mark.parametrize("metric", ["recall", "roc_auc"])
def test_filtered_columns(metric, engine):
    log, kept = make_log("binary"), pl.col("k") > 1
    task = pl.col("y").filter(kept).eval.binary(score=pl.col("s").filter(kept))
    query = log.lazy().group_by("g").agg(task.metrics("n", "n_missing", metric)).sort("g")
    expected = task_of(log.filter(kept).eval, "binary").metrics(metric, by="g")
    assert_same(query.collect(engine=engine), expected)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    ("kind", "role", "value", "metric"),
    [
        ("binary", "weight", 2.0, "tp"),
        ("binary", "weight", 2.0, "roc_auc"),
        ("binary", "count", 2, "tp"),
        ("binary", "score", 0.7, "brier"),
        ("binary", "score", 0.7, "average_precision"),
        ("binary", "threshold", 0.7, "recall"),
        ("multiclass", "predicted", "low", "accuracy"),
        ("regression", "predicted", 6.0, "mse"),
        ("regression", "predicted", 6.0, "r2"),
    ],
)
def test_a_literal_stands_for_a_constant_column(on, kind, role, value, metric, by):
    log = make_log(kind).with_columns(constant=pl.lit(value))
    expected = task_of(log.eval, kind, **{role: "constant"}).metrics(metric, by=by)
    assert_same(task_of(on(log), kind, **{role: pl.lit(value)}).metrics(metric, by=by), expected)


@pytest.mark.parametrize("metric", ["mse", "r2"])
def test_a_baseline_that_predicts_the_mean_of_its_group(metric):
    log = make_log("regression")
    baseline = pl.col("y").eval.regression(pl.col("y").mean()).metrics(metric)
    expected = pl.col("y").var(ddof=0) * (metric == "mse")
    result = log.group_by("g").agg(baseline, expected=expected)
    assert result[metric].to_list() == pytest.approx(result["expected"].to_list(), abs=1e-9)


def test_tables_are_one_column_named_after_the_verb():
    log, task = make_log("binary"), expression_of("binary")
    verbs = "confusion_matrix", "threshold_sweep", "roc_curve", "pr_curve"
    schema = log.group_by("g").agg(getattr(task, verb)() for verb in verbs).drop("g").schema
    frames = {verb: getattr(task_of(log.eval, "binary"), verb)().schema for verb in verbs}
    assert schema.pop("confusion_matrix") == pl.Struct(frames.pop("confusion_matrix"))
    assert schema == {verb: pl.List(pl.Struct(fields)) for verb, fields in frames.items()}


def test_tables_over_a_window():
    log = pl.DataFrame({"g": [*"aba"], "y": [1, 1, 0], "s": [0.9, 0.2, 0.3]})
    task = expression_of("binary")
    result = log.select(
        task.confusion_matrix().over("g").struct.field("tp"), task.pr_curve().over("g").list.len()
    )
    assert result.rows() == [(1, 2), (0, 1), (1, 2)]


def test_each_group_has_its_own_classes():
    log = pl.DataFrame({"g": [0, 0, 1], "y": [*"abA"], "p": [*"aaA"]})
    table = pl.col("y").eval.multiclass("p").one_vs_all()
    result = log.group_by("g").agg(table).sort("g").explode("one_vs_all").unnest("one_vs_all")
    assert result.select("g", "class_label", "tp").rows() == [(0, "a", 1), (0, "b", 0), (1, "A", 1)]


@pytest.mark.parametrize("rows", [4, 240_000])
@pytest.mark.parametrize("metric", ["recall", "roc_auc"])
def test_the_label_rules_apply_to_each_group(metric, rows):
    y = np.resize([1, 0, 1, -1], rows)
    log = pl.DataFrame({"g": np.arange(rows) // 2 % 100, "y": y, "s": (y == 1) * 0.9})
    value = expression_of("binary").metrics(metric)
    assert set(log.group_by("g").agg(value)[metric]) == {1}
    with pytest.raises(pe.EvalError, match="more than two"):
        log.select(value)


@each_engine
def test_outcome(engine):
    y, s = ["yes", "no", "yes", "no", None, "yes"], [0.5, 0.9, 0.1, 0.1, 0.9, float("nan")]
    log = pl.LazyFrame({"g": [0, 0, 0, 1, 1, 1], "y": y, "s": s})
    outcome = pe.EvalExpr("y").binary(score="s", positive="yes").outcome()
    expected = pl.Series("outcome", ["tp", "fp", "fn", "tn", None, None])
    expected = expected.cast(pl.Enum(["tp", "fp", "fn", "tn"])).to_frame()
    for query in (
        log.select(outcome),
        log.select(outcome.over("g")),
        log.group_by("g").agg(outcome).sort("g").explode("outcome").drop("g"),
    ):
        assert_same(query.collect(engine=engine), expected)
    assert log.filter(outcome == "fn").collect(engine=engine).rows() == [(0, "yes", 0.1)]
    assert_same(log.clear().select(outcome).collect(engine=engine), expected.clear())


def test_outcome_checks_the_labels():
    log = pl.DataFrame({"y": ["yes", "Yes"], "s": [0.9, 0.1]})
    with pytest.raises(pe.EvalError, match="'Yes', 'yes'"):
        log.filter(pl.col("y").eval.binary(score="s", positive="yes").outcome() == "fn")


@pytest.mark.parametrize("kind", KINDS)
def test_the_typed_namespace_is_the_same(kind):
    log, arguments = make_log(kind), arguments_of(kind)
    typed = getattr(pe.EvalExpr("y"), kind)(**arguments).metrics()
    assert_same(log.select(typed), task_of(pe.Eval(log), kind).metrics().drop("n", "n_missing"))


def test_a_formula_never_sees_another_group():
    log = pl.DataFrame({"g": [0, 1], "y": [1, 1], "s": [0.9, 0.1]})
    centred = pl.col("recall") - pl.col("recall").mean()
    try:
        result = log.group_by("g").agg(expression_of("binary").metrics(centred))
    except pe.EvalError:
        return  # refusing is as good
    assert result["recall"].to_list() == [0, 0]


@each_engine
@pytest.mark.parametrize("by", [None, "g"])
def test_a_random_argument_is_evaluated_once(by, engine):
    log = make_log("binary", rows=1000).with_columns(s=pl.col("y") * 1.0)
    task = pl.col("y").eval.binary(score=pl.col("s").shuffle())
    outputs = task.confusion_matrix(), task.metrics("tp", "fp", "fn", "tn", "roc_auc")
    query = log.lazy().select(outputs) if by is None else log.lazy().group_by(by).agg(outputs)
    found = query.collect(engine=engine)
    for counts in found["confusion_matrix"].struct.unnest(), found["tp", "fp", "fn", "tn"]:
        assert counts.to_numpy().sum() == 1000
        assert counts["fp"].equals(counts["fn"])  # A shuffle keeps the number of ones.
    tp, fp, fn, tn = found["tp", "fp", "fn", "tn"].to_numpy().T
    assert found["roc_auc"].to_numpy() == pytest.approx((tp / (tp + fn) + tn / (tn + fp)) / 2)


def test_equal_groups_get_draws_of_their_own():
    log = make_log("binary").drop("g").join(pl.DataFrame({"draw": range(20)}), how="cross")
    shuffled = pl.col("y").eval.binary(score=pl.col("s").shuffle()).metrics("tp", "roc_auc")
    assert log.group_by("draw").agg(shuffled)["roc_auc"].n_unique() > 10


@pytest.mark.parametrize("metric", ["tp", "average_precision"])
def test_a_literal_as_the_actual_value(on, metric):
    log = on({"s": [0.9, 0.8, None, 0.1]})
    expected = {"tp": 2, "average_precision": 1}[metric]
    assert log.binary(pl.lit(1), score="s").metrics(metric).row(0) == (3, 1, expected)
    assert log.binary(pl.lit(1), score=pl.lit(0.9)).metrics("tp").row(0) == (4, 0, 4)


@pytest.mark.parametrize(("kind", "metric"), [("binary", "mcc"), ("regression", "mse")])
def test_extreme_weights_are_refused_by_every_route(on, kind, metric):
    with pytest.raises(pe.EvalError, match="Rescale"):
        task_of(on(make_log(kind)), kind, weight=pl.col("w") * 1e200).metrics(metric)


@each_engine
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["no", "yes"])], ids=str)
def test_long_windows_of_text_labels(dtype, engine):
    """Gathering these windows, or comparing their text, would take ten billion steps."""
    random, rows, window = np.random.default_rng(0), 200_000, 50_000
    y, flagged = random.random((2, rows)) < 0.4
    log = pl.LazyFrame({"i": range(rows), "y": np.where(y, "yes", "no"), "s": 1.0 * flagged})
    recall = pl.col("y").cast(dtype).eval.binary(score="s", positive="yes").metrics("recall")
    found = log.rolling("i", period=f"{window}i").agg(recall).collect(engine=engine)["recall"]
    hits, positives = (c[window:] - c[:-window] for c in (np.cumsum(y & flagged), np.cumsum(y)))
    np.testing.assert_allclose(found[window:], hits / positives)
