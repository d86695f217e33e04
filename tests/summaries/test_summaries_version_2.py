"""The stored files of format version 2 open whole, answer rightly and merge, in every release."""

import json
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe

STORED = Path(__file__).parents[1] / "stored"
MAKE = runpy.run_path(STORED / "make_v2.py")
LOG, FRESH = MAKE["LOG"], MAKE["summaries"]()
LABELLED = LOG.drop_nulls("churn")
KEYS = ["region", "tenure"]
LATER = LOG.with_columns(pl.col("query") + 100, pl.col("p", "q").reverse())


def path(name):
    return STORED / f"{name}-v2.parquet"


def assert_answers(name, expected, **options):
    table = pe.read_summary(path(name)).metrics(list(expected), **options)
    assert table.select(list(expected)).row(0, named=True) == pytest.approx(expected)
    return table.row(0, named=True)


@pytest.mark.parametrize("name", FRESH)
def test_nothing_is_lost_in_reading(name, tmp_path):
    pe.read_summary(path(name)).write(again := tmp_path / "again.parquet")
    assert json.loads(pq.read_metadata(path(name)).metadata[b"polars_eval"])["format"] == 2
    assert pq.read_table(again).to_pylist() == pq.read_table(path(name)).to_pylist()


@pytest.mark.parametrize("name", FRESH)
def test_estimates_and_intervals_are_those_of_a_new_summary(name):
    found, expected = (
        summary.metrics(by=KEYS, overall=True, ci=0.95)
        for summary in (pe.read_summary(path(name)), FRESH[name])
    )
    assert found.select(KEYS).n_unique() == 7
    assert_frame_equal(found, expected)


@pytest.mark.parametrize("name", FRESH)
def test_merged_with_a_new_summary_it_answers_for_the_rows_of_both(name, tmp_path):
    later, both = (MAKE["summaries"](log)[name] for log in (LATER, pl.concat([LOG, LATER])))
    later.write(tmp_path / "later.parquet")
    from_files = pe.read_summary([path(name), tmp_path / "later.parquet"], by="region")
    for merged in later + pe.read_summary(path(name)), from_files:
        assert_frame_equal(*(each.metrics(by="region", ci=0.95) for each in (merged, both)))


def test_binary():
    y, p, w, spend = (LABELLED[name].to_numpy() for name in ("churn", "p", "weight", "spend"))
    expected = {
        "f1": sk.f1_score(y, p >= 0.5, sample_weight=w),
        "roc_auc": sk.roc_auc_score(y, p, sample_weight=w),
        "log_loss": sk.log_loss(y, p, sample_weight=w),
        "observed_expected": (w @ y) / (w @ p),
        "tp_value": (w * spend)[y & (p >= 0.5)].sum(),
        "mean_score": np.average(LOG["p"], weights=LOG["weight"]),
        "selection_rate": np.average(LOG["p"] >= 0.5, weights=LOG["weight"]),
    }
    row = assert_answers("binary", expected)
    assert (row["n"], row["n_missing"]) == (55, 5)
    sweep = pe.read_summary(path("binary")).threshold_sweep(thresholds=[0.7])
    counts = sk.confusion_matrix(y, p >= 0.7, sample_weight=w).ravel()
    assert sweep["tn", "fp", "fn", "tp"].row(0) == pytest.approx(counts)


def test_multiclass():
    y, scores = LOG["plan"], LOG["a", "b", "c"].to_numpy()
    predicted = np.array(["a", "b", "c"])[scores.argmax(axis=1)]
    expected = {
        "accuracy": sk.accuracy_score(y, predicted),
        "f1_macro": sk.f1_score(y, predicted, average="macro"),
        "roc_auc_macro": sk.roc_auc_score(y, scores, multi_class="ovr"),
        "log_loss": sk.log_loss(y, scores),
    }
    assert_answers("multiclass", expected)
    row = assert_answers("multiclass", {"accuracy": expected["accuracy"]}, ci=0.95)
    wilson = proportion_confint((y == predicted).sum(), 60, 0.05, "wilson")
    assert (row["accuracy_low"], row["accuracy_high"]) == pytest.approx(wilson)


def test_regression():
    y, forecast, low, high, w = LOG["spend", "forecast", "low", "high", "weight"].to_numpy().T
    expected = {
        "mse": sk.mean_squared_error(y, forecast, sample_weight=w),
        "r2": sk.r2_score(y, forecast, sample_weight=w),
        "max_error": sk.max_error(y, forecast),
        "pinball_0.9": sk.mean_pinball_loss(y, high, alpha=0.9, sample_weight=w),
        "coverage_0.8": np.average((low <= y) & (y <= high), weights=w),
    }
    assert_answers("regression", expected)


def test_retrieval():
    grades, scores = (LOG[name].to_numpy().reshape(12, 5) for name in ("grade", "p"))
    found = grades.any(axis=1)
    grades, scores = grades[found], scores[found]
    expected = {
        "ndcg": sk.ndcg_score(grades, scores),
        "ndcg_3": sk.ndcg_score(grades, scores, k=3),
        "precision_5": (grades > 0).mean(),
    }
    assert assert_answers("retrieval", expected)["n_empty"] == (~found).sum() > 0


def test_its_query_ids_are_still_recognised():
    one_query = MAKE["summaries"](LOG.filter(query=7))["retrieval"]
    with pytest.raises(pe.EvalError, match="share queries"):
        pe.read_summary(path("retrieval")) + one_query


def test_several_models():
    rows = LABELLED.filter(region="north")
    table = pe.read_summary(path("models")).metrics("recall", "roc_auc", "brier", by="region")
    for model, column in ("old", "p"), ("new", "q"):
        y, score = rows["churn"], rows[column]
        expected = [
            sk.recall_score(y, score >= 0.5),
            sk.roc_auc_score(y, score),
            sk.brier_score_loss(y, score),
        ]
        found = table.filter(model=model, region="north")["recall", "roc_auc", "brier"]
        assert found.row(0) == pytest.approx(expected)
