"""Values that R's yardstick and pROC give on public data, where that is beside the checkout."""

import json

import polars as pl
import pytest
from reference_data import DATA

import polars_eval as pe

if not DATA.is_dir():
    pytest.skip("the reference data is not beside the checkout", allow_module_level=True)

c = pl.col
# R's name: ours, or a formula that converts ours to R's definition.
NAMES = {
    "bal_accuracy": "balanced_accuracy",
    "detection_prevalence": "selection_rate",
    "fall_out": "fpr",
    "miss_rate": "fnr",
    "j_index": "youden_j",
    "sens": "recall",
    "spec": "specificity",
    "brier_class": "brier",
    "gain_capture": "gini",
    "mn_log_loss": "log_loss",
    "auc": "roc_auc",
    "roc_aunp": "roc_auc_weighted",
    "roc_aunu": "roc_auc_macro",
    "markedness": c("ppv") + c("npv") - 1,
    "roc_dist": (c("fnr") ** 2 + c("fpr") ** 2).sqrt(),
    "huber_loss": "huber_1",
    "rsq_trad": "r2",
    "rsq": c("pearson") ** 2,
    "msd": -c("bias"),
    "mape": 100 * c("mape"),
    "smape": 100 * c("smape"),
}
AVERAGES = {"macro": "macro", "micro": "micro", "macro_weighted": "weighted", "hand_till": "ovo"}
NOT_OFFERED = """sedi classification_cost pr_auc ccc gini_coef huber_loss_pseudo iic mase mpe
    poisson_log_loss rmse_relative rpd rpiq"""
INFERENCE = """auc_ci_low auc_ci_high auc_var auc_diff diff_ci_low diff_ci_high df t z p_value
    wilson_low wilson_high"""
RECORDS = [
    record
    for record in json.loads((DATA / "expected.json").read_text())["records"]
    if record["metric"] not in f"{NOT_OFFERED} {INFERENCE}".split()
]


def task_for(record):
    data, actual, estimate = (record[key] for key in ("data", "truth", "estimate"))
    log = pl.scan_parquet(DATA / f"{data}.parquet")
    if "filter" in record:
        log = log.filter(pl.sql_expr(record["filter"]))
    if data == "solubility_test":
        return log.eval.regression(actual, estimate)
    if isinstance(estimate, list):
        return log.eval.multiclass(actual, scores=estimate)
    if "positive" not in record:
        return log.eval.multiclass(actual, estimate)
    if estimate == "predicted":
        return log.eval.binary(actual, estimate, positive=record["positive"])
    score = c(estimate).cast(pl.String).cast(pl.Float64) if estimate == "wfns" else estimate
    threshold = record.get("threshold", record.get("observed_threshold"))
    return log.eval.binary(actual, score=score, positive=record["positive"], threshold=threshold)


def metric_for(record):
    name = NAMES.get(record["metric"], record["metric"])
    if isinstance(name, pl.Expr):
        return name
    if name == "f_meas":
        name = f"fbeta_{record['beta']}" if "beta" in record else "f1"
    if name == "kap":
        name = f"kappa_{record.get('weighting', 'none')}".removesuffix("_none")
    if name == "partial_auc":
        most = record["max_fpr"]
        ours, chance = c(f"partial_auc_{most}"), most**2 / 2
        return ours if record["mcclish"] else chance + (2 * ours - 1) * (most - chance)
    if name == "brier" and isinstance(record["estimate"], list):
        return c(name) / 2
    return c(f"{name}_{AVERAGES[record['estimator']]}" if "estimator" in record else name)


def value_for(record):
    task, by = task_for(record), record["by"]
    if record["metric"] == "count":
        cell = {key: record[key] for key in ("actual", "predicted")}
        result = task.confusion_matrix(by=by).filter(**cell).rename({"count": "value"})
    elif record["metric"] == "threshold":
        # pROC gives the midpoint between the best score and the next one down.
        distance = c("fnr") ** 2 + c("fpr") ** 2
        loss = -c("youden_j") if record["best_method"] == "youden" else distance
        midpoint = (c("threshold") + c("threshold").shift()) / 2
        result = task.threshold_sweep(loss.alias("loss"), by=by).with_columns(value=midpoint)
        result = result.filter(c("loss") == c("loss").min().over(by or pl.lit(0)))
    else:
        result = task.metrics(metric_for(record).alias("value"), by=by)
    return (result if by is None else result.filter(c(by) == record["group"])).collect()["value"]


@pytest.mark.parametrize("record", RECORDS, ids=lambda r: f"{r['data']}-{r['metric']}")
def test_record(record):
    assert value_for(record).item() == pytest.approx(record["value"], abs=1e-9)


def test_no_record_is_left_out_for_a_metric_that_we_offer():
    assert not set(NOT_OFFERED.split()) & set(pe.list_metrics()["name"])
    assert len(RECORDS) > 300


def test_the_worked_churn_example(on):
    log = on(pl.read_parquet(DATA / "churn_knn.parquet"))
    churn = log.binary("churn", score="p_churn", positive="yes")
    assert churn.confusion_matrix().rows() == [(49, 6, 96, 849)]
    sweep = churn.threshold_sweep(thresholds=[0.5, 0.7])
    assert sweep.select("tp", "fp", "fn", "tn").rows() == [(49, 6, 96, 849), (11, 1, 134, 854)]
    expected = 1000, 0, 0.145, 0.898, 0.891, 0.338, 0.993, 0.49, 0.897
    assert churn.metrics().row(0) == pytest.approx(expected, abs=5e-4)
