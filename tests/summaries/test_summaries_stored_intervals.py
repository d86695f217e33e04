"""Version 1 files lack the newer sums, and still give every interval that release 0.1.0 gave."""

import runpy
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe

STORED = Path(__file__).parents[1] / "stored"
FRESH = runpy.run_path(STORED / "make.py")["summaries"]()
OF_COUNTS = "accuracy balanced_accuracy error_rate f1 fbeta_0.5 fnr fpr jaccard kappa lr_negative "
OF_COUNTS += "npv prevalence recall selection_rate specificity youden_j"
OF_CLASS = f"{OF_COUNTS} tp fn tn roc_auc gini log_loss brier"
AVERAGED = " ".join(
    f"{name}_{how}"
    for name in f"{OF_COUNTS} precision fdr mcc lr_positive".split()
    for how in ("macro", "micro", "weighted")
)
GIVEN = [
    ("binary", "metrics", f"{OF_CLASS} fp precision fdr mcc lr_positive"),
    ("multiclass", "one_vs_all", OF_CLASS),
    ("multiclass", "metrics", f"{AVERAGED} accuracy mcc kappa top_2_accuracy log_loss brier"),
    ("regression", "metrics", "bias mae mape mse pearson rmse rmsle smape wape"),
]


@pytest.mark.parametrize(("kind", "verb", "names"), GIVEN, ids=lambda value: value[:10])
def test_every_interval_is_still_given_alone_and_merged_with_a_new_file(kind, verb, names):
    stored = pe.read_summary(STORED / f"{kind}-v1.parquet")
    for summary in stored, stored + FRESH[kind]:
        found = getattr(summary, verb)(names.split(), by="region", overall=True, ci=0.95)
        for name in names.split():
            holds = pl.col(name).is_between(f"{name}_low", f"{name}_high").fill_null(False)
            assert found.select(holds.all()).item(), name


def test_intervals_of_counts_and_of_auc_are_those_of_a_new_file():
    stored, names = pe.read_summary(STORED / "binary-v1.parquet"), ["recall", "mcc", "roc_auc"]
    found = stored.metrics(names, ci=0.95)
    assert_frame_equal(found, FRESH["binary"].metrics(names, ci=0.95))
    expected = proportion_confint(3, 4, 0.05, "wilson")
    assert found["recall_low", "recall_high"].row(0) == pytest.approx(expected)
    assert_frame_equal(stored.threshold_sweep(ci=0.95), FRESH["binary"].threshold_sweep(ci=0.95))
    assert_frame_equal(stored.calibration(ci=0.95), FRESH["binary"].calibration(ci=0.95))
