"""The code that an error message suggests is cut out of the message and run."""

import math
import re
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from prediction_logs import SPARK, spark_vector

import polars_eval as pe


def message_of(ask):
    with pytest.raises(pe.EvalError) as error:
        ask()
    return str(error.value).splitlines()[0]


def code_in(message, start, **names):
    """The value of the longest Python expression that begins at the pattern `start`."""
    text = re.split(r"\.(?: |$)|, (?:or|not) ", message[re.search(start, message).start() :])[0]
    for end in range(len(text), 0, -1):
        try:
            code = compile(text[:end], "message", "eval")
        except SyntaxError:
            continue
        return eval(code, {"pl": pl, "pe": pe, **names})
    raise AssertionError(message)


def option_in(message, name, **names):
    """The value in the last `name=value` of the message."""
    return code_in(message.rpartition(f"{name}=")[2], "", **names)


def text(*values):
    return pl.Series(values)


# A column that should hold numbers, the value that the message shows, and the numbers it holds.
NUMBERS = {
    "plain": (text("0.9", " 0.2"), "0.9", [0.9, 0.2]),
    "percent": (text("90%", "0.95", "12.5 %", "n/a"), "90%", [0.9, 0.95, 0.125, None]),
    "spreadsheet": (text("0.9", "#DIV/0!", "0.2"), "#DIV/0!", [0.9, None, 0.2]),
    "blank": (text("0.9", ""), "", [0.9, None]),
    "decimal comma": (text("0,125", "0.9"), "0,125", [0.125, 0.9]),
    "points and comma": (text("1.234,5", "7"), "1.234,5", [1234.5, 7]),
    "thousands": (text("$1,200.50", "7"), "$1,200.50", [1200.5, 7]),
    "Categorical": (text("90%", "0.2").cast(pl.Categorical), "90%", [0.9, 0.2]),
    "Boolean": (pl.Series([True, False]), "true", [1, 0]),
    "Duration": (pl.Series([timedelta(seconds=1.5)]), "PT1.5S", [1.5]),
    "Date": (pl.Series([date(1970, 1, 3)]), "1970-01-03", [2]),
    "List": (pl.Series([[0.1, 0.9]]), "[...]", [0.9]),
    "List of one": (pl.Series([[0.9]]), "[...]", [0.9]),
    "Array": (pl.Series(np.array([[0.1, 0.9]])), "[...]", [0.9]),
    "Struct": (pl.Series([{"no": 0.1, "yes": 0.9}]), "[...]", [0.9]),
    "Spark": (
        pl.Series(
            [
                spark_vector(scores, sparse)
                for sparse in (False, True)
                for scores in ([0.1, 0.9], [1.0, 0.0], [0.0, 1.0], [0.0, 0.0], None)
            ],
            dtype=SPARK,
        ),
        "[...]",
        [0.9, 0, 1, 0, None] * 2,
    ),
}


@pytest.mark.parametrize("case", NUMBERS)
def test_a_column_that_should_hold_numbers(on, case):
    column, shown, numbers = NUMBERS[case]
    log = pl.DataFrame({"y": 1, "s": column})
    message = message_of(lambda: on(log).binary("y", score="s").metrics("recall"))
    assert f"such as {shown!r}" in message
    fix = code_in(message, r"pl\.col")
    assert log.select(fix).to_series().to_list() == numbers
    found = on(log).binary("y", score=fix, threshold=0).metrics("recall")
    assert found["n_missing"].item() == numbers.count(None)


@pytest.mark.parametrize("dtype", [pl.List(pl.String), pl.Array(pl.String, 2)])
def test_packed_scores_as_text(on, dtype):
    log = pl.DataFrame({"y": [0], "v": pl.Series([["90%", "10%"]], dtype=dtype)})

    def ask(scores):
        return on(log).multiclass("y", scores=scores, classes=[0, 1]).metrics("log_loss")

    fix = code_in(message_of(lambda: ask("v")), r"pl\.col")
    assert ask(fix)["log_loss"].item() == pytest.approx(-math.log(0.9))


def binary(**options):
    return lambda data: data.binary("y", "p", **options).metrics("accuracy")


def multiclass(**options):
    return lambda data: data.multiclass("y", "p", **options).metrics("accuracy")


WORDS = ["yes", "no", "no"]
DAYS = [date(2027, 1, day) for day in (1, 2, 2)]
# `y`, `p`, the question, and its n, n_missing and accuracy once the fix is applied to the frame.
LABELS = {
    "0, 1, NA": (["0", "1", "NA"], [0, 0, 1], binary(), (2, 1, 0.5)),
    "Categorical NA": (text("0", "1", "NA").cast(pl.Categorical), [0] * 3, binary(), (2, 1, 0.5)),
    "True, False, blank": (["True", "False", ""], [True] * 3, binary(), (2, 1, 0.5)),
    "yes, no, NA": (WORDS, ["yes", "NA", "\\N"], binary(positive="yes"), (1, 2, 1)),
    "NA as a class": (["1", "2", "NA"], [1, 1, 1], multiclass(), (2, 1, 0.5)),
    "NA outside classes": (["yes", "no", "NA"], WORDS, multiclass(classes=WORDS[:2]), (2, 1, 1)),
    "digits": ([" 1", "0", "0"], [1, 0, 0], binary(), (3, 0, 1)),
    "digits in both": ([*"100"], text(*"100").cast(pl.Categorical), binary(), (3, 0, 1)),
    "Booleans": (["TRUE", "FALSE", "FALSE"], [1, 0, 0], multiclass(), (3, 0, 1)),
    "case in p": (WORDS, ["Yes", "no ", "no"], binary(positive="yes"), (3, 0, 1)),
    "capital positive": (["Y", "N", "N"], ["y", "N", "N"], binary(positive="Y"), (3, 0, 1)),
    "case of classes": (WORDS, ["Yes", "no", "no"], multiclass(), (3, 0, 1)),
    "capital classes": ([*"ABB"], [*"aBB"], multiclass(classes=[*"AB"]), (3, 0, 1)),
    "three labels": ([0, 1, 2], [1, 0, 2], binary(), (3, 0, 1)),
    "dates": (DAYS, list(map(str, DAYS)), multiclass(), (3, 0, 1)),
    "durations": ([timedelta(1)] * 3, ["P1D"] * 3, multiclass(), (3, 0, 1)),
    "lists": ([[1], [0], [0]], [1, 0, 0], binary(), (3, 0, 1)),
    "structs": ([{"y": 1}] * 3, [1] * 3, binary(), (3, 0, 1)),
}


@pytest.mark.parametrize("case", LABELS)
def test_labels(on, case):
    y, p, ask, expected = LABELS[case]
    log = pl.DataFrame({"y": y, "p": p})
    fix = code_in(message_of(lambda: ask(on(log))), r"pl\.col")
    assert ask(on(log.with_columns(fix))).row(0) == expected


def test_one_word_against_the_rest(on):
    log = pl.DataFrame({"y": [*"abc"], "p": [*"acb"]})
    fix = code_in(message_of(lambda: binary(positive="a")(on(log))), r"pl\.col")
    assert binary()(on(log.with_columns(fix))).row(0) == (3, 0, 1)


def test_a_real_label_that_looks_missing(on):
    log = pl.DataFrame({"y": ["fraud", "none"], "p": ["fraud", "fraud"]})
    message = message_of(lambda: binary(positive="fraud")(on(log)))
    fix = code_in(message.partition("real label")[2], r"pl\.col")
    assert binary()(on(log.with_columns(fix))).row(0) == (2, 0, 0.5)


def test_both_readings_of_a_boolean_beside_text(on):
    log = pl.DataFrame({"y": ["True", "False"], "p": [True, False]})
    message = message_of(lambda: binary(positive="False")(on(log)))
    as_label, as_flag = (code_in(message, rf'pl\.col\("y"\) {sign}') for sign in ("!=", "=="))
    assert binary(positive=False)(on(log.with_columns(as_label)))["accuracy"].item() == 1
    assert binary()(on(log.with_columns(as_flag)))["accuracy"].item() == 0


@pytest.mark.parametrize(
    ("labels", "positive"), [(WORDS, None), (WORDS, "Yes"), (WORDS, "y"), (WORDS, 1), ([1, 2], "2")]
)
def test_the_positive_class(on, labels, positive):
    data = on({"y": labels, "p": labels})
    fix = option_in(message_of(lambda: binary(positive=positive)(data)), "positive")
    assert data.binary("y", "p", positive=fix).metrics("tp")["tp"].item() == 1


def test_numbers_against_words(on):
    log = pl.DataFrame({"y": WORDS, "p": [1, 0, 0]})
    message = message_of(lambda: multiclass()(on(log))).replace("...", "1: 'yes'")
    assert multiclass()(on(log.with_columns(code_in(message, r"pl\.col")))).row(0) == (3, 0, 1)


def test_a_class_that_the_type_of_actual_lacks():
    log = pl.DataFrame({"y": [True, False], "p": [1, 2]})
    fix = code_in(message_of(log.eval.multiclass("y", "p").one_vs_all), r"pl\.col")
    assert log.eval.multiclass(fix, "p").one_vs_all()["class_label"].to_list() == [0, 1, 2]


def test_score_columns_in_another_order():
    log = pl.DataFrame({"y": ["lo"], "p_hi": 0.1, "p_lo": 0.9})

    def task(scores):
        return log.eval.multiclass("y", scores=scores, classes=["lo", "hi"])

    fix = option_in(message_of(lambda: task(["p_hi", "p_lo"])), "scores")
    assert task(fix).metrics("accuracy")["accuracy"].item() == 1


def test_logits():
    log = pl.DataFrame({"y": [1], "s": [math.log(3)]})
    message = message_of(lambda: log.eval.binary("y", score="s").metrics("brier"))
    fix = code_in(message, "1 / ", logit=pl.col("s"))
    assert log.eval.binary("y", score=fix).metrics("brier")["brier"].item() == pytest.approx(1 / 16)


def test_an_infinite_target():
    log = pl.DataFrame({"y": [1.0, math.inf], "p": 3.0})
    fix = code_in(message_of(log.eval.regression("y", "p").metrics), r"pl\.col")
    assert log.filter(fix).eval.regression("y", "p").metrics("mae").row(0) == (1, 0, 2)


def test_extreme_weights():
    log = pl.DataFrame({"g": 0, "y": 1, "p": [1, 0], "w": [3e200, 1e200]})
    fix = option_in(message_of(lambda: binary(weight="w")(log.eval)), "weight", segment="g")
    assert binary(weight=fix)(log.eval)["accuracy"].item() == pytest.approx(0.75)


def test_a_key_named_like_a_result():
    task = pl.DataFrame({"y": [1], "n": 7}).eval.binary("y", "y")
    fix = code_in(message_of(lambda: task.metrics("tp", by="n")), r"pl\.col")
    assert task.metrics("tp", by=fix).row(0) == (7, 1, 0, 1)


NOON = datetime(2027, 1, 2, 12)


@pytest.mark.parametrize(
    ("in_data", "in_table"),
    [
        (7, "7"),
        ("7", 7),
        (NOON.date(), "2027-01-02"),
        (NOON, "2027-01-02 12:00:00"),
        (NOON.date(), datetime(2027, 1, 2)),
        (NOON.replace(tzinfo=UTC), NOON),
        (NOON, NOON.replace(tzinfo=UTC)),
    ],
)
def test_a_threshold_key_of_another_type(in_data, in_table):
    log = pl.DataFrame({"g": [in_data], "y": 1, "s": 0.2})
    table = pl.DataFrame({"g": [in_table], "threshold": 0.1})

    def ask(table):
        return log.eval.binary("y", score="s", threshold=table).metrics("tp")

    fix = code_in(message_of(lambda: ask(table)), r"table\.with_columns", table=table)
    assert ask(fix)["tp"].item() == 1


LOG = pl.DataFrame({"g": [*"aab"], "y": [1, 0, 1], "p": [1, 1, 0], "amount": [1, 2, 4]})
LOG = LOG.with_columns(s=pl.Series([0.7, 0.2, 0.8]))
TASK = LOG.eval.binary("y", score="s")


def test_an_aggregate_among_the_metrics():
    message = message_of(lambda: TASK.metrics("recall", pl.col("amount").sum()))
    assert code_in(message, r"log\.group_by", log=LOG).sort("g").rows() == [
        ("a", 1, 3),
        ("b", 0, 4),
    ]


@pytest.mark.parametrize(
    ("kind", "given", "own"),
    [
        *(("binary", name, "average_precision") for name in ("pr_auc", "aucpr", "areaUnderPR")),
        *(("binary", name, "roc_auc") for name in ("auc", "AUROC", "roc_auc_score")),
        *(("binary", name, "log_loss") for name in ("logloss", "neg_log_loss", "cross_entropy")),
        ("binary", "precision@10", "precision_top_10"),
        ("binary", "brier_score_loss", "brier"),
        ("binary", "neg_brier_score", "brier"),
        ("binary", "matthews_corrcoef", "mcc"),
        ("binary", "cohen_kappa_score", "kappa"),
        ("binary", "zero_one_loss", "error_rate"),
        ("binary", "F1-score", "f1"),
        ("multiclass", "roc_auc_ovr", "roc_auc_macro"),
        ("multiclass", "auc", "roc_auc_macro"),
        ("multiclass", "mlogloss", "log_loss"),
        ("regression", "neg_root_mean_squared_error", "rmse"),
        ("regression", "median_absolute_error", "median_ae"),
        ("regression", "mean_poisson_deviance", "tweedie_1"),
        ("regression", "r2_score", "r2"),
    ],
)
def test_a_metric_under_another_librarys_name(kind, given, own):
    task = {
        "binary": TASK,
        "multiclass": LOG.eval.multiclass("y", scores={0: 1 - pl.col("s"), 1: "s"}),
        "regression": LOG.eval.regression("y", "s"),
    }[kind]
    assert re.findall("'(.*?)'", message_of(lambda: task.metrics(given)))[1] == own
    assert task.metrics(own)[own].item() is not None


# A wrong call, where its message's example starts, and a call that uses the example.
EXAMPLES = {
    "level": (lambda: TASK.metrics(ci=95), r"0\.95", lambda ci: TASK.metrics(ci=ci)),
    "edges": (lambda: TASK.calibration([1, 0]), r"\[0, ", TASK.calibration),
    "thresholds": (
        lambda: TASK.threshold_sweep(thresholds=[]),
        r"\[0",
        lambda values: TASK.threshold_sweep(thresholds=values),
    ),
    "parameter": (lambda: TASK.metrics("fbeta_0"), "'fbeta_2", TASK.metrics),
    "formula": (lambda: TASK.metrics(pl.lit(1)), r"pl\.col", TASK.metrics),
    "no condition": (TASK.check, r"pl\.col", TASK.check),
    "not a condition": (lambda: TASK.check("recall"), r"pl\.col", TASK.check),
    "one_vs_all": (
        lambda: LOG.eval.multiclass("y", "p").metrics("f1_score"),
        "one_vs_all",
        lambda table: table,
    ),
}


@pytest.mark.parametrize("case", EXAMPLES)
def test_the_example_of_an_argument(case):
    wrong, start, right = EXAMPLES[case]
    one_vs_all = LOG.eval.multiclass("y", "p").one_vs_all
    assert right(code_in(message_of(wrong), start, one_vs_all=one_vs_all)).height


def test_rows_without_a_prediction():
    task = pl.DataFrame({"y": 1, "p": [1] * 100 + [None]}).eval.binary("y", "p")
    with pytest.raises(pe.CheckFailed) as failed:
        task.check(pl.col("recall") >= 1)
    fix = code_in(str(failed.value).splitlines()[1], r"pl\.col")
    assert task.check(pl.col("recall") >= 1, fix).row(0) == (100, 1, 1)


def test_a_pandas_column_that_arrow_refuses():
    data = pd.DataFrame({"y": [1, 0], "score": [0.9, 0.1], "note": [1, "a"]})
    fix = code_in(message_of(lambda: pe.Eval(data)), r"pe\.Eval\(data", data=data)
    assert fix.binary("y", score="score").metrics("accuracy")["accuracy"].item() == 1
