"""Every type that a label, a score, a target, a weight or a key arrives in."""

import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from prediction_logs import KINDS, TABLES, assert_same, make_log, metric_names, task_of

import polars_eval as pe

SIGNED = [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128]
UNSIGNED = [pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128]
FLOATS = [pl.Float16, pl.Float32, pl.Float64]
NUMBERS = [*SIGNED, *UNSIGNED, *FLOATS, pl.Decimal(10, 2)]
TEXTS = [pl.String, pl.Categorical, pl.Enum(["yes", "unused", "no"]), pl.Enum(["no", "yes"])]

LABELS = pl.DataFrame({"y": [1, 1, 1, 0, 0, 0, 0, None], "p": [1, 0, 0, 1, 0, 0, 0, 1]})
WORDS = LABELS.select(pl.all().replace_strict({1: "yes", 0: "no"}))
MATRIX = [(1, 1, 2, 3)]


@pytest.mark.parametrize("dtype", [pl.Boolean, *NUMBERS], ids=str)
def test_numeric_labels_compare_by_value(on, dtype):
    for other in pl.Boolean, pl.UInt64, pl.Float32:
        for types in {"y": dtype, "p": other}, {"y": other, "p": dtype}:
            log = on(LABELS.cast(types))
            assert log.binary("y", "p").confusion_matrix().rows() == MATRIX
            assert log.multiclass("y", "p").confusion_matrix()["count"].to_list() == [3, 1, 2, 1]
    for positive in 0, 0.0, False, np.int64(0):
        task = on(LABELS.cast(dtype)).binary("y", "p", positive=positive)
        assert task.confusion_matrix().rows() == [(3, 2, 1, 1)]


@pytest.mark.parametrize("predicted", TEXTS, ids=str)
@pytest.mark.parametrize("actual", TEXTS, ids=str)
def test_text_labels_compare_by_value(on, actual, predicted):
    log = on(WORDS.cast({"y": actual, "p": predicted}))
    assert log.binary("y", "p", positive="yes").confusion_matrix().rows() == MATRIX
    cells = log.multiclass("y", "p").confusion_matrix(zeros=False).rows()
    assert set(cells) == {("no", "no", 3), ("no", "yes", 1), ("yes", "no", 2), ("yes", "yes", 1)}


@pytest.mark.parametrize("dtype", TEXTS, ids=str)
def test_a_boolean_beside_text_labels_means_predicted_positive(on, dtype):
    log = on(WORDS.cast({"y": dtype})).binary("y", pl.col("p") == "yes", positive="yes")
    assert log.confusion_matrix().rows() == MATRIX


@pytest.mark.parametrize("dtype", TEXTS, ids=str)
def test_the_positive_class_need_not_occur(on, dtype):
    log = on({"y": pl.Series(["no", "no"], dtype=dtype), "s": [0.9, 0.1]})
    result = log.binary("y", score="s", positive="yes").metrics("fp", "tn", "roc_auc")
    assert result.rows() == [(2, 0, 1, 1, None)]


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.UInt64, pl.Float32, *TEXTS[:3]], ids=str)
def test_labels_on_a_long_frame(on, dtype):
    log, positive = (WORDS, "yes") if dtype in TEXTS else (LABELS, 1)
    log = on(log.cast(dtype)[[*range(8)] * 5000])
    result = log.binary("y", "p", positive=positive).metrics("tp", "fp", "fn", "tn")
    assert result.rows() == [(35_000, 5000, 5000, 5000, 10_000, 15_000)]
    assert log.multiclass("y", "p").metrics("accuracy").rows() == [(35_000, 5000, 4 / 7)]


def test_large_integer_labels_are_not_merged(on):
    big = 2**62
    log = {"y": [big, big + 1], "p": pl.Series([big + 1, big + 1], dtype=pl.UInt64)}
    assert on(log).multiclass("y", "p").metrics("accuracy")["accuracy"].item() == 0.5
    assert on(log).binary("y", "p", positive=big).confusion_matrix().rows() == [(0, 0, 1, 1)]


def test_float_labels(on):
    log = {"y": [0.0, -0.0, 1.0, math.nan], "p": [-0.0, 1.0, 1.0, 1.0]}
    assert on(log).binary("y", "p").confusion_matrix().rows() == [(1, 1, 0, 1)]
    assert on(log).multiclass("y", "p").confusion_matrix()["count"].to_list() == [1, 1, 0, 1]
    stars = {"y": pl.Series([0.1, 1.5], dtype=pl.Float32), "p": [0.1, 0.1]}
    task = on(stars).multiclass("y", "p", classes=[1.5, 0.1])
    assert task.confusion_matrix()["count"].to_list() == [0, 1, 0, 1]


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_scores(on, dtype):
    log = pl.DataFrame({"y": [0, 1, 0, 1, 1], "s": [40, 41, 42, 43, None]}).cast({"s": dtype})
    task = on(log).binary("y", score="s", threshold=41.5)
    assert task.metrics("roc_auc", "tp", "fp").rows() == [(4, 1, 0.75, 1, 1)]
    assert task.threshold_sweep()["threshold"].to_list() == [40, 41, 42, 43]
    sweep = task.threshold_sweep(thresholds=[-1e300, 41, 41.001, 41.002, 41.5, 1e300])
    assert sweep.schema["threshold"] == pl.Float64
    assert sweep["tp"].to_list() == (
        [2, 2, 2, 2, 1, 0] if dtype == pl.Float16 else [2, 2, 1, 1, 1, 0]
    )


@pytest.mark.parametrize("dtype", [*FLOATS, pl.Decimal(3, 2)], ids=str)
def test_a_score_meets_the_threshold_that_it_was_written_as(on, dtype):
    scores = pl.Series([f"{i / 100:.2f}" for i in range(101)])
    scores = scores.cast(dtype if dtype.is_decimal() else pl.Float64).cast(dtype)
    task = on({"y": [1] * 101, "s": scores}).binary("y", score="s")
    assert task.threshold_sweep(thresholds=101)["tp"].to_list() == list(range(101, 0, -1))
    assert task.calibration()["n"].to_list() == [10] * 9 + [11]


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_targets_and_weights_neither_wrap_nor_round(on, dtype):
    log = pl.DataFrame({"y": [5, 120, None], "p": [125, 20, 1], "w": [120, 120, 120]}).cast(dtype)
    task = on(log).regression("y", "p", weight="w", count="w")
    assert task.metrics("mse", "bias", "max_error").rows() == [(240, 120, 12_200, 10, 120)]
    assert task.metrics("median_ae")["median_ae"].item() == 110


def test_boolean_weights_pick_rows(on):
    task = on(LABELS).binary("y", "p", weight=pl.col("p") == 0)
    assert task.confusion_matrix().rows() == [(0, 0, 2, 3)]


@pytest.mark.parametrize("role", ["weight", "count", "threshold"])
@pytest.mark.parametrize("hole", [None, math.nan])
def test_a_hole_in_any_column_of_the_task_leaves_the_row_out(on, role, hole):
    log = on({"y": [1, 0, 0], "s": [2.0, 0.1, 3.0], "x": [1.0, 1.0, hole]})
    task = log.binary("y", score="s", **{"threshold": 1, role: "x"})
    assert task.metrics("accuracy").rows() == [(2, 1, 1)]
    assert task.metrics("roc_auc").rows() == [(2, 1, 1)]


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize(
    ("kind", "column"),
    [(kind, column) for kind in KINDS for column in make_log(kind).columns[1:4] if column != "k"],
)
def test_all_null_columns(on, kind, column, typed):
    log = make_log(kind, rows=5)
    log = log.with_columns(pl.lit(None, log[column].dtype if typed else pl.Null).alias(column))
    task = task_of(on(log), kind, weight="w")
    result = task.metrics(*metric_names(kind)).row(0, named=True)
    known = {name: value for name, value in result.items() if value is not None}
    counts = dict.fromkeys(["tp", "fp", "fn", "tn"] if kind == "binary" else [], 0)
    if column == "y":  # The metrics that need no label keep their values.
        names = "selection_rate", "mean_score", "selection_rate_macro", "selection_rate_micro"
        own = [name for name in names if name in result]
        labelled = task_of(make_log(kind, rows=5).eval, kind, weight="w").metrics("n", own)
        counts |= {name: pytest.approx(labelled[name].item()) for name in own}
    assert known == {"n": 0, "n_missing": 5} | counts
    empty = task_of(make_log(kind).clear().eval, kind, weight="w")
    for verb, options in (table[1:] for table in TABLES if table[0] == kind):
        assert getattr(task, verb)(**options).rows() == getattr(empty, verb)(**options).rows()


def test_no_rows_and_no_known_classes(on):
    task = on(WORDS.clear()).multiclass("y", "p")
    assert task.metrics("accuracy", "f1_macro", "mcc").rows() == [(0, 0, None, None, None)]
    assert task.confusion_matrix().is_empty()
    assert task.one_vs_all().is_empty()


@pytest.mark.parametrize(
    "dtype",
    [pl.List(pl.Float64), pl.List(pl.Float32), pl.Array(pl.Float64, 2), pl.Array(pl.Float16, 2)],
    ids=str,
)
def test_list_and_array_scores_with_holes(on, dtype):
    scores = [[0.5, 0.5], [0.75, 0.25], None, [0.5, None], [math.nan, 0.5], [0.25, 0.75]]
    log = pl.DataFrame({"y": [*"azzzzz"], "s": scores}).cast({"s": dtype}).slice(1)
    task = on(log).multiclass("y", scores="s", classes=["z", "a"])
    assert task.metrics("accuracy", "brier").rows() == [(2, 3, 0.5, 0.625)]


@pytest.mark.parametrize("entry", [[], [1.0], [0.2, 0.3, 0.5]])
def test_list_scores_of_the_wrong_length(on, entry):
    task = on({"y": [0, 1], "s": [[0.5, 0.5], entry]}).multiclass("y", scores="s", classes=[0, 1])
    with pytest.raises(pe.EvalError, match=rf"'s'.* {len(entry)} scores"):
        task.metrics()


@pytest.mark.parametrize(
    "arguments",
    [
        {"scores": {"z": "first", "a": pl.col("second")}},
        {"scores": ["z", "a"]},
        {"scores": ["a", "z"], "classes": ["z", "a"]},
        {"scores": ["first", "second"], "classes": ["z", "a"]},
        {"scores": pl.concat_list("z", "a"), "classes": ["z", "a"]},
        {"scores": pl.concat_arr("z", "a"), "classes": pl.Series(["z", "a"])},
    ],
    ids=["mapping", "names", "names first", "position", "list", "array"],
)
def test_ways_to_give_scores(on, arguments):
    log = pl.DataFrame({"y": [*"zaz"], "z": [0.8, 0.3, 0.5], "a": [0.2, 0.7, 0.5]})
    task = on(log.with_columns(first="z", second="a")).multiclass("y", **arguments)
    assert task.metrics("accuracy", "log_loss").row(0)[2:] == pytest.approx(
        (1, -math.log(0.8 * 0.7 * 0.5) / 3)
    )
    assert task.one_vs_all()["class_label"].to_list() == ["z", "a"]


DAYS = [date(1969, 12, 31), date(2027, 1, 2)]
MOMENTS = [datetime(2027, 1, 2, 3), datetime(2027, 1, 2, 4)]
KEYS = [
    *((dtype, [-128, 127]) for dtype in SIGNED),
    *((dtype, [0, 255]) for dtype in UNSIGNED),
    *((dtype, [-0.5, math.nan]) for dtype in FLOATS),
    (pl.Int64, [-(2**63), 2**63 - 1]),
    (pl.Int64, [-(2**40) - 1, -(2**40) + 300]),
    (pl.UInt64, [2**64 - 2, 2**64 - 1]),
    (pl.Boolean, [False, True]),
    (pl.String, ["", "null"]),
    (pl.Categorical, ["key a", "key b"]),
    (pl.Enum(["z", "unused", "a"]), ["z", "a"]),
    (pl.Binary, [b"a", b"b"]),
    (pl.Decimal(5, 2), [Decimal("-1.25"), Decimal("1.5")]),
    (pl.Date, DAYS),
    (pl.Datetime("ms"), MOMENTS),
    (pl.Datetime("ns", "Asia/Kolkata"), MOMENTS),
    (pl.Time, [time(1), time(2)]),
    (pl.Duration, [timedelta(-1), timedelta(1)]),
    (pl.List(pl.Int8), [[1], [1, 2]]),
    (pl.Struct({"a": pl.Int8}), [{"a": 1}, {"a": 2}]),
]


@pytest.mark.parametrize("repeats", [1, 6000])  # long frames are grouped in another way
@pytest.mark.parametrize(("dtype", "ascending"), KEYS, ids=str)
def test_keys_keep_their_type_and_sort_with_nulls_last(dtype, ascending, repeats):
    keys = pl.Series("g", [*ascending, None], dtype)
    log = pl.DataFrame({"g": keys.gather([2, 1, 0] * 2), "y": [1, 1, 1, 0, 0, 0]})
    log = log.with_columns(s=pl.Series([0.9, 0.2, 0.1, 0.2, 0.2, 0.2]))[[*range(6)] * repeats]
    for data in log, log.lazy():
        result = data.eval.binary("y", score="s").metrics("roc_auc", "tp", by="g", overall=True)
        result = result.lazy().collect()
        assert_same(result.select("g"), keys.gather([0, 1, 2, 2]).to_frame())
        assert result["roc_auc"].to_list() == [0, 0.5, 1, 0.5]
        assert result["tp"].to_list() == [0, 0, repeats, repeats]


@pytest.mark.parametrize("dtype", [pl.Null, pl.Int32, pl.Boolean, pl.Enum(["a"]), pl.Date], ids=str)
@pytest.mark.parametrize("repeats", [1, 5000])
def test_an_all_null_key(dtype, repeats):
    log = LABELS[[*range(8)] * repeats].with_columns(g=pl.lit(None, dtype))
    result = log.eval.binary("y", score="p").metrics("roc_auc", by="g")
    assert result.schema["g"] == dtype
    assert result.rows() == [(None, 7 * repeats, repeats, pytest.approx((1 / 3 + 3 / 4) / 2))]


def test_many_small_keys_on_a_long_frame():
    rng = np.random.default_rng(0)
    log = make_log("binary", rows=40_000, segments=5).with_columns(
        g=(pl.col("g") * 50 - 100).cast(pl.Int8).replace(0, None),
        flag=pl.Series([True, False, None]).gather(rng.integers(3, size=40_000)),
        day=pl.Series([*DAYS[1:], date(2027, 1, 9), None]).gather(rng.integers(3, size=40_000)),
    )
    keys, error = ["flag", "g", "day"], (pl.col("s") - pl.col("y")).abs()
    expected = log.group_by(keys).agg(mae=error.mean(), median_ae=error.median())
    found = log.eval.regression("y", "s").metrics("mae", "median_ae", by=keys)
    assert_same(found.drop("n", "n_missing"), expected.sort(keys, nulls_last=True))


@pytest.mark.parametrize(
    ("by", "names"),
    [
        (cs.by_name("a", "b"), ["a", "b"]),
        (pl.col("a", "b") * 2, ["a", "b"]),
        (("b", pl.col("a")), ["b", "a"]),
        ([cs.starts_with("a"), (pl.col("b") > 0).alias("big")], ["a", "big"]),
    ],
    ids=["selector", "two outputs", "tuple", "mixed"],
)
def test_ways_to_give_keys(by, names):
    log = pl.DataFrame({"a": [1, 0, 1], "b": [1, 0, 1], "y": [1, 1, 0]})
    result = log.eval.binary("y", "y").metrics("tn", by=by)
    assert result.columns == [*names, "n", "n_missing", "tn"]
    assert result.select("n", "tn").rows() == [(1, 0), (2, 1)]


def test_no_keys():
    task = LABELS.eval.binary("y", "p")
    assert task.confusion_matrix(by=[]).rows() == MATRIX
    assert task.confusion_matrix(overall=True).rows() == [(True, *MATRIX[0])]
    assert task.confusion_matrix(by=pl.lit("all").alias("g")).rows() == [("all", *MATRIX[0])]


@pytest.mark.parametrize(
    "names",
    [
        ["segment", "predicted", "actual", "weight"],
        ["key 0", "0 score", "0 actual", "sum n"],
        ["code", "n", "recall", "tp"],
        ["", "a b", "é", "literal"],
        ["len", "is_overall", "count", "mass"],
    ],
    ids=str,
)
def test_no_column_name_collides_with_ours(on, names):
    log = make_log("binary").select("g", "y", "s", "w")
    expected = log.eval.binary("y", score="s", weight="w").metrics(by="g")
    g, y, s, w = log.columns = names
    assert_same(on(log).binary(y, score=s, weight=w).metrics(by=g), expected.rename({"g": g}))
