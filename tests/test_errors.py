"""Each error names the column, shows what was found, and says what to type next."""

import math
from datetime import date

import numpy as np
import polars as pl
import pytest
from prediction_logs import EVERY_KIND, TABLES, expression_of, make_log, task_of

import polars_eval as pe

INF = math.inf
GOOD = {"label": [1, 0, 1], "guess": [1, 0, 0], "prob": [0.9, 0.2, 0.4], "rest": [0.1, 0.8, 0.6]}
WORDS = {"label": ["yes", "no", "yes"], "guess": ["yes", "no", "no"]}
SCORES = {1: "prob", 0: "rest"}


def labels(**arguments):
    return lambda data: data.binary("label", "guess", **arguments).metrics()


def scored(*metrics, **arguments):
    return lambda data: data.binary("label", score="prob", **arguments).metrics(*metrics)


def classes(*metrics, predicted="guess", **arguments):
    return lambda data: data.multiclass("label", predicted, **arguments).metrics(*metrics)


def amounts(*metrics, **arguments):
    return lambda data: data.regression("label", "prob", **arguments).metrics(*metrics)


def table(verb, *options, **named):
    return lambda data: getattr(data.binary("label", score="prob"), verb)(*options, **named)


# The columns that differ from GOOD, the question, and what the message must contain.
BAD_DATA = {
    "no positive": (WORDS, labels(), "'label'", "'no', 'yes'", "positive='yes'"),
    "one text label": ({"label": ["no"] * 3}, scored(), "'label'", "'no'", "positive="),
    "three labels": ({"label": [0, 1, 2]}, scored(), "0, 1, 2", 'pl.col("label") ==', "multiclass"),
    "three over both": ({"guess": [1, -1, -1]}, labels(), "'label'", "'guess'", "-1, 0, 1"),
    "neither": (WORDS, labels(positive="churn"), "'label'", "'no', 'yes'", "positive='churn'"),
    "positive's case": (WORDS, labels(positive="Yes"), "'label'", "'Yes', 'yes'", "positive="),
    "case, one class": ({"label": ["YES"] * 3}, scored(positive="yes"), "'YES', 'yes'"),
    "case across": (WORDS | {"guess": ["Yes"] * 3}, labels(positive="yes"), "'guess'", "lowercase"),
    "text positive": ({}, labels(positive="1"), "'label'", "positive='1'", "positive=1"),
    "number positive": (WORDS, labels(positive=1), "'label'", "positive='yes'"),
    "text and numbers": ({"label": WORDS["label"]}, labels(positive="yes"), "'guess'", "replace"),
    "digits as text": ({"guess": [*"100"]}, labels(), "'0', '1'", 'pl.col("guess").cast('),
    "Booleans as text": ({"label": ["True", "False", "True"]}, scored(), '== "true"'),
    "dates as labels": ({"label": [date(2027, 1, 2)] * 3}, scored(), "'label'", "Date", ".cast("),
    "lists as labels": ({"label": [[1], [0], [1]]}, scored(), "'label'", "List"),
    "lists as classes": ({"label": [[1], [0], [1]]}, classes(), "'label'", "List"),
    "score as label": ({"guess": GOOD["prob"]}, labels(), "'guess'", "0.2", "score="),
    "swapped": ({"label": GOOD["prob"], "prob": GOOD["label"]}, scored(), "'label'", "0.2"),
    "text as score": ({"prob": WORDS["guess"]}, scored(), "'prob'", "'yes'", "predicted="),
    "Boolean as score": ({"prob": [True, False, True]}, scored(), "'prob'", "predicted="),
    "score as text": ({"prob": ["0.9"] * 3}, scored("roc_auc"), "'0.9'", ".cast(pl.Float64)"),
    "list as score": ({"prob": [[0.1, 0.9]] * 3}, scored(), "'prob'", "List", ".list.get("),
    "logits": ({"prob": [2.5, 0.1, 0.3]}, scored(), "'prob'", "2.5", "threshold="),
    "negative score": ({"prob": [-0.01, 0.1, 0.3]}, table("confusion_matrix"), "-0.01"),
    "overshoot": ({"prob": [1.00001, 0.1, 0.3]}, scored("brier"), "'prob'", "1.00001", "[0, 1]"),
    "log_loss": ({"prob": [INF, 0.1, 0.3]}, scored("log_loss", threshold=1), "'prob'", "inf"),
    "ece": ({"prob": [7, 0, 1]}, scored("ece", threshold=1), "'prob'", "7", "probabilities"),
    "calibration": ({"prob": [7, 0, 1]}, table("calibration"), "'prob'", "7", "probabilities"),
    "quantiles": ({"prob": [7, 0, 1]}, table("calibration", 2, "quantile"), "'prob'", "7"),
    "outside the edges": ({}, table("calibration", [0, 0.5]), "'prob'", "0.9", "bins="),
    "grid": ({"prob": [7, 0, 1]}, table("threshold_sweep", thresholds=5), "'prob'", "as a list"),
    "negative weight": ({"rest": [1, -2, 1]}, labels(weight="rest"), "'rest'", "-2", "filter"),
    "infinite weight": ({"rest": [1.0, INF, 1]}, amounts(weight="rest"), "'rest'", "inf"),
    "text weight": ({"rest": [*"121"]}, classes(weight="rest"), "'rest'", ".cast(pl.Float64)"),
    "negative count": ({"rest": [1, -2, 1]}, scored(count="rest"), "'rest'", "-2"),
    "infinite count": ({"rest": [1.0, INF, 1]}, scored(count="rest"), "'rest'", "inf"),
    "fractional count": ({}, labels(count="rest"), "'rest'", "0.8", "weight="),
    "text threshold": ({"rest": ["0.5"] * 3}, scored(threshold="rest"), "'rest'", "'0.5'", "cast"),
    "infinite target": ({"label": [1.0, -INF, 2]}, amounts("mae"), "'label'", "-inf", "is_finite"),
    "infinite estimate": ({"prob": [1.0, INF, 2]}, amounts(), "'prob'", "inf", "is_finite"),
    "text target": ({"label": ["1,5"] * 3}, amounts(), "'label'", "'1,5'", "decimal mark"),
    "outside classes": ({"guess": [1, 0, 7]}, classes(classes=[0, 1]), "'guess'", "7", "classes="),
    "classes' type": ({}, classes(classes=["0", "1"]), "'label'", "'0', '1'", "classes="),
    "no score column": ({"label": [1, 0, 7]}, classes(scores=SCORES), "'label'", "7", "scores="),
    "class spelling": (WORDS | {"guess": ["no "] * 3}, classes(), "'no', 'no '", "strip_chars"),
    "score as class": ({"guess": GOOD["prob"]}, classes(), "'guess'", "0.2", "scores="),
    "class kinds": ({"guess": WORDS["guess"]}, classes(), "'guess'", "'label'", "'yes'"),
    "unordered kappa": (WORDS, classes("kappa_linear"), "'label'", "classes="),
    "outside the Enum": (
        {"label": pl.Series([*"aba"], dtype=pl.Enum([*"ab"])), "guess": [*"abc"]},
        classes(),
        *("'guess'", "'c'", "classes="),
    ),
    "sum": ({"rest": [0.1, 0.8, 0.62]}, classes("brier", scores=SCORES), "'rest'", "1.02", "sum"),
    "class logits": ({"rest": [0.1, -3, 0.6]}, classes("log_loss", scores=SCORES), "'rest'", "-3"),
    "names aren't classes": ({}, classes(scores=["prob", "rest"]), "'prob', 'rest'", "classes="),
    "prefixed scores": (WORDS, classes(scores=["prob", "rest"]), "'prob', 'rest'", "classes="),
    "expression as label": (
        {"label": [0, 1, 2]},
        lambda data: data.binary(pl.col("label") * 2, score="prob").metrics(),
        *("0, 2, 4", "(your expression) == 4"),
    ),
    "one score": ({}, classes(scores="prob", classes=[0, 1]), "'prob'", "scores=[...]"),
}


def assert_says(error, parts):
    assert [part for part in parts if part not in str(error.value)] == [], str(error.value)


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data(on, case):
    columns, ask, *parts = BAD_DATA[case]
    with pytest.raises(pe.EvalError) as error:
        ask(on(GOOD | columns))
    assert_says(error, parts)


BAD_ARGUMENTS = {
    "no model": (lambda e: e.binary("label"), "predicted=", "score="),
    "two decisions": (
        lambda e: e.binary("label", "guess", score="prob", threshold=0.3),
        "predicted=",
        "threshold=",
    ),
    "no class model": (lambda e: e.multiclass("label"), "predicted=", "scores="),
    "values": (lambda e: e.regression("label", np.zeros(3)), "predicted=", "with_columns"),
    "Series": (lambda e: e.regression(pl.Series([1]), "prob"), "actual=", "column name"),
    "many columns": (lambda e: e.binary(pl.col("prob", "rest"), "label"), "actual=", "Name one"),
    "labels and threshold": (labels(threshold=0.5), "threshold=", "score="),
    "NaN threshold": (scored(threshold=math.nan), "threshold=", "0.5"),
    "many thresholds": (scored(threshold=[0.3, 0.5]), "threshold=", "0.5"),
    "array of thresholds": (scored(threshold=np.array([0.3, 0.5])), "threshold=", "0.5"),
    "many positives": (scored(positive=[1, 2]), "positive="),
    "misspelt metric": (scored("recal"), "'recal'", "'recall'", "list_metrics"),
    "upper case": (scored("AUC"), "'AUC'", "'roc_auc'"),
    "scikit-learn's name": (amounts("mean_squared_error"), "'mse'"),
    "in a formula": (scored(pl.col("tpp") * 2), "'tpp'", "'tp'"),
    "another task's": (scored("rmse"), "'rmse'", "regression"),
    "no average": (classes("f1"), "'f1_macro'", "one_vs_all"),
    "needs a score": (lambda e: e.binary("label", "guess").metrics("roc_auc"), "score="),
    "needs scores": (classes("log_loss"), "'log_loss'", "scores="),
    "curve of labels": (lambda e: e.binary("label", "guess").roc_curve(), "roc_curve", "score="),
    "lift of labels": (lambda e: e.multiclass("label", "guess").lift(), "lift", "scores="),
    "parameter": (amounts("pinball_90"), "'pinball_90'", "'pinball_0.9'"),
    "no parameter": (scored("fbeta"), "'fbeta_2'"),
    "tweedie": (amounts("tweedie_0.5"), "'tweedie_0.5'", "at least 1"),
    "function": (scored(len), "name", "expression"),
    "unnamed formula": (scored("tp", pl.col("tp") * 2), "'tp'", ".alias"),
    "swept AUC": (table("threshold_sweep", "roc_auc"), "'roc_auc'", ".metrics("),
    "one threshold": (table("threshold_sweep", thresholds=1), "thresholds=1", "at least 2"),
    "no thresholds": (table("threshold_sweep", thresholds=[]), "thresholds=", "[0.3, 0.5]"),
    "thresholds by position": (table("threshold_sweep", [0.3, 0.5]), "thresholds="),
    "lists as predicted": (classes(predicted={"a": ["prob", "rest"]}), "predicted=", "scores="),
    "no bins": (table("lift", 0), "bins=0", "at least 1"),
    "edges": (table("calibration", [0.5, 0.1]), "bins=", "ascending"),
    "strategy": (table("calibration", strategy="equal"), "strategy=", "'quantile'"),
    "normalize": (
        lambda e: e.multiclass("label", "guess").confusion_matrix(normalize="true"),
        *("normalize=", "'actual'"),
    ),
    "zero_division": (classes(zero_division=1), "zero_division=", "'skip'"),
    "classes twice": (classes(classes=[0, 1, 1]), "classes=", "once"),
    "mixed classes": (classes(classes=[0, "1"]), "0, '1'", "one kind"),
    "list without classes": (classes(scores="prob"), "classes=[...]"),
    "too few scores": (classes(scores=["prob"], classes=[0, 1]), "'prob'", "scores={"),
    "key like a count": (table("metrics", by=pl.col("guess").alias("n")), "'n'", ".alias"),
    "key like a column": (table("lift", by=pl.col("guess").alias("rate")), "'rate'", ".alias"),
    "key like the mark": (
        table("metrics", by=pl.col("guess").alias("is_overall"), overall=True),
        *("'is_overall'", ".alias"),
    ),
    "key twice": (table("metrics", by=["guess", pl.col("guess") + 1]), "'guess'", ".alias"),
    "key as a number": (table("metrics", by=0), "by=", "names"),
    "not a table": (lambda _: pe.Eval("log.parquet"), "str", "scan_parquet"),
}


@pytest.mark.parametrize("case", BAD_ARGUMENTS)
def test_bad_arguments_are_refused_at_the_call(case):
    ask, *parts = BAD_ARGUMENTS[case]
    with pytest.raises(pe.EvalError) as error:
        ask(pl.LazyFrame(GOOD).eval)
    assert_says(error, parts)


VALID = {
    "ranking of any scores": ({"prob": [INF, -7, 3]}, scored("roc_auc", "prevalence")),
    "ranking of class logits": ({"rest": [-3, 9, 1]}, classes("roc_auc_macro", scores=SCORES)),
    "rounded sums": ({"rest": [0.11, 0.79, 0.6]}, classes("log_loss", scores=SCORES)),
    "listed spellings": ({"label": [*"aAa"], "guess": [*"aAA"]}, classes(classes=[*"aA"])),
    "spellings of an Enum": (
        {"label": pl.Series([*"aAa"], dtype=pl.Enum([*"aA"])), "guess": [*"aAA"]},
        classes(),
    ),
    "weightless label": ({"label": [1, 0, 2], "rest": [1, 1, 0]}, scored(weight="rest")),
    "weightless score": ({"prob": [0.9, 0.2, 9], "rest": [1, 1, 0]}, scored(weight="rest")),
    "weightless value": ({"prob": [0.9, 0.2, INF], "rest": [1, 1, 0]}, amounts(weight="rest")),
    "weightless median": (
        {"prob": [0.9, 0.2, INF], "rest": [1, 1, 0]},
        amounts("median_ae", "max_error", weight="rest"),
    ),
}


@pytest.mark.parametrize("case", VALID)
def test_odd_data_that_is_no_error(on, case):
    columns, ask = VALID[case]
    result = ask(on(GOOD | columns))
    assert result["n"].item() == 3
    assert None not in result.row(0)


@pytest.mark.parametrize("role", ["score", "weight", "threshold", "by"])
def test_a_missing_column_is_polars_own_error(on, role):
    arguments = {"score": "prob", role: "absent"}
    by = arguments.pop("by", None)
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="absent"):
        on(GOOD).binary("label", **arguments).metrics(by=by)


def test_the_error_is_a_value_error():
    assert issubclass(pe.EvalError, ValueError)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    ("kind", "verb", "options"), [*((kind, "metrics", {}) for kind in EVERY_KIND), *TABLES], ids=str
)
def test_bad_values_raise_at_collect_whatever_follows(kind, verb, options, engine):
    log = make_log(kind, rows=30).with_columns(w=1 - pl.col("g"))  # negative in segment 2 only
    query = getattr(task_of(log.lazy().eval, kind, weight="w"), verb)(by="g", **options)
    for later in query.select("g"), query.filter(g=0), query.select(pl.len()), query.head(1):
        with pytest.raises(pe.EvalError, match="'w' holds -1"):
            later.collect(engine=engine)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("metric", ["recall", "roc_auc"])
def test_an_expression_keeps_its_checks_when_other_metrics_are_dropped(metric, engine):
    log = make_log("binary").with_columns(y=pl.col("y") * pl.col("k"))
    query = log.lazy().group_by("g").agg(expression_of("binary").metrics("n", "brier", metric))
    for later in query.select("n"), query.filter(pl.col(metric) > 2).select("g"):
        with pytest.raises(pe.EvalError, match="more than two"):
            later.collect(engine=engine)


@pytest.mark.parametrize("at", [0, 40_000, 69_999])
def test_a_stray_label_is_found_in_any_batch(small_batches, at):
    log = pl.DataFrame({"y": pl.Series(["no", "yes"] * 35_000).scatter(at, "Yes"), "s": 0.5})
    with pytest.raises(pe.EvalError, match="'Yes', 'yes'"):
        log.lazy().eval.binary("y", score="s", positive="yes").metrics().collect()


def test_the_label_rules_hold_across_segments():
    log = pl.DataFrame({"g": [0, 0, 1, 1], "y": [1, 0, 1, -1], "s": 0.5})
    with pytest.raises(pe.EvalError, match="-1, 0, 1"):
        log.eval.binary("y", score="s").metrics(by="g")
