"""A quick, seeded slice of benchmarks/coverage.py, on generated logs.

Each case is named for the correction without which it fails. The bounds are the targets, with room
for the error of so few replicates.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_eval as pe

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import trials
from designs import DESIGNS

BY_NAME = {design.name: design for own in DESIGNS.values() for design in own.values()}


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=list(table))


@cache
def truth(design, name):
    return trials.truth(BY_NAME[design], [name], 50_000 if "tail of 30" in design else 200_000)


@cases(
    {
        "a scale for each cell": ("binary down20", "recall", 500, 300),
        "a made-up row in each scale": ("binary money", "precision", 50, 1000),
        "unseen weights from the other cells": ("binary by score", "roc_auc", 500, 300),
        "the divisor of unseen weights": ("binary reviewed", "recall", 500, 500),
        "made-up rows for slopes": ("binary down20", "mcc", 50, 1000),
        "the jumps of ranking metrics": ("binary rare 2%, 0.99", "roc_auc", 500, 300),
        "a negative at the top": ("binary down20", "average_precision", 500, 300),
        "the bias of ks": ("binary rare 5%, 0.95", "ks", 500, 500),
        "the error of the threshold": ("binary rare 2%, 0.95", "precision_at_recall_0.5", 500, 400),
        "the error of a budget's share": ("binary rare 5%, 0.95", "recall_at_fpr_0.01", 500, 400),
        "the correlation with a budget": ("binary plain", "recall_top_0.1", 500, 400),
        "a threshold above every row": ("binary rare 2%, 0.99", "precision_at_recall_0.5", 50, 800),
        "a heavy miss at any cut": ("binary reviewed", "recall_at_fpr_0.1", 500, 500),
        "clusters at a budget": ("binary customers", "recall_at_precision_0.5", 500, 300),
        "the design effect": ("binary customers", "accuracy", 500, 300),
        "t for clusters": ("binary customers", "accuracy", 50, 1000),
        "margins that share rows": ("multiclass plain", "f1_macro", 500, 600),
        "the nudge of macro averages": ("multiclass tail of 30", "f1_macro", 500, 400),
        "part rows in other margins": ("multiclass tail of 30", "mcc", 50, 1000),
        "absent classes": ("multiclass tail of 10", "roc_auc_macro", 50, 300),
        "the jumps of ordinal kappa": ("multiclass tail of 3", "kappa_quadratic", 50, 500),
        "the bias of averaged ks": ("multiclass plain", "ks_macro", 500, 300),
        "the bias of averaged precision": (
            "multiclass tail, downsampled",
            "average_precision_macro",
            500,
            500,
        ),
        "the tail of losses": ("regression outliers", "mse", 500, 500),
        "weights that follow a ratio's loss": ("regression revenue", "wape", 500, 1000),
        "less freedom for skewed losses": ("regression clustered", "mse", 50, 2000),
    }
)
def test_intervals_cover(case):
    design, name, rows, replicates = case
    (rate,) = trials.coverage(BY_NAME[design], truth(design, name), replicates, rows).values()
    assert 92 <= rate <= 99.4 if rows == 500 else rate >= 90


def at_most_5_percent(rate, runs):
    return rate <= 5 + 2 * np.sqrt(5 * 95 / runs)


@cases(
    {
        "the test from two intervals": ("multiclass tail of 30", "f1_macro", 500, 200),
        "an unseen disagreement of counts": ("binary reviewed", "recall", 500, 400),
        "an unseen disagreement of ranks": ("binary reviewed", "roc_auc", 500, 400),
        "the price of a budget": ("binary plain", "recall_at_precision_0.5", 500, 400),
        "an unseen disagreement at a budget": ("binary reviewed", "precision_top_0.1", 500, 400),
        "half a row for the median": ("regression t(3)", "median_ae", 50, 4000),
        "a fixed denominator": ("regression revenue", "r2", 50, 1000),
    }
)
def test_equal_models_are_seldom_told_apart(case):
    design, name, rows, runs = case
    assert at_most_5_percent(trials.compare(BY_NAME[design], [name], runs, rows)[name], runs)


@cases(
    {
        "the pooled floor": ("binary by score", "log_loss", 5000, 30),
        "light rows that count for less": ("binary by score", "specificity", 1500, 200),
        "the clusters of each candidate": ("binary customers", "accuracy", 2000, 20),
    }
)
def test_a_search_of_equal_segments_seldom_finds_one(case):
    design, name, rows, runs = case
    assert at_most_5_percent(trials.search(BY_NAME[design], [name], runs, rows)[name], runs)


@pytest.mark.parametrize(
    "design", ["binary rare 2%, 0.99", "binary by score", "binary customers", "regression outliers"]
)
def test_an_unchanged_model_seldom_gets_a_verdict(design):
    assert at_most_5_percent(trials.changes(BY_NAME[design], 20), 20)


def test_a_segment_that_got_worse_is_found():
    assert trials.changes(BY_NAME["binary plain"], 10, worse=1) >= 80


def test_sparse_segments_seldom_show_a_gap():
    """This needs Haldane's factor."""
    assert at_most_5_percent(trials.sparse_gaps(400), 400)


def test_nearly_perfect_rankings_seldom_show_a_gap():
    """This needs Haldane's factor never to lower a p-value."""
    rates = trials.gaps(BY_NAME["binary few errors"], ["roc_auc"], 200, 50)
    assert at_most_5_percent(rates["roc_auc"], 200)


def test_intervals_that_reach_zero_seldom_show_a_gap():
    """This needs such an interval to count as one row."""
    rates = trials.gaps(BY_NAME["binary customers"], ["recall_at_fpr_0.01"], 80, 500)
    assert at_most_5_percent(rates["recall_at_fpr_0.01"], 80)


def test_the_allowance_for_a_tail_costs_gaps_no_power():
    """Release 0.1.0, which has no such allowance, finds this gap in about half of the runs."""
    assert trials.gaps(BY_NAME["regression plain"], ["mse"], 60, 500, worse=0.2)["mse"] >= 40


def test_customers_who_never_fail_count_as_one_row_each():
    log = pl.DataFrame({"id": np.arange(500) // 50, "y": 1, "p": 1})
    low = log.eval.binary("y", "p", cluster="id").metrics("recall", ci=0.95)["recall_low"].item()
    # If a fifth of all customers always failed, ten would show none in 11% of samples.
    assert low < 0.8


def test_clusters_never_narrow_an_interval():
    log = pl.DataFrame({"id": np.arange(400) // 2, "y": 1, "p": np.arange(400) % 2})
    plain, clustered = (
        log.eval.binary("y", "p", cluster=cluster).metrics("recall", ci=0.95)["recall_low"].item()
        for cluster in (None, "id")
    )
    assert clustered == pytest.approx(plain, abs=0.001)


def test_a_class_that_a_large_segment_lacks_hardly_widens_its_macro_average():
    log = pl.DataFrame({"y": [0, 1] * 5000, "p": [0, 1, 0, 1, 0, 1, 0, 1, 1, 0] * 1000})
    both, three = (
        log.eval.multiclass("y", "p", classes=range(k)).metrics("recall_macro", ci=0.95).row(0)
        for k in (2, 3)
    )
    assert three == pytest.approx(both, abs=0.001)


def test_the_bootstrap_of_a_formula_allows_for_few_clusters():
    """A formula that names a loss has no closed form, so its draws are stretched as t is."""
    design, cost = BY_NAME["regression clustered"], (2 * pl.col("bias")).alias("cost")
    task, ci = design.task(design.generate(1000, 25, seed=1)), pe.Bootstrap(resamples=100)
    true = pl.lit(2 * truth(design.name, "bias")["bias"])
    found = task.metrics(cost, by="g", ci=ci)
    assert found.select(true.is_between("cost_low", "cost_high").mean()).item() >= 0.9
    p_values = task.compare("b", cost, by="g", ci=ci)["p_value"]
    assert at_most_5_percent(100 * (p_values < 0.05).mean(), 1000)


def test_the_bootstrap_spans_the_default_interval():
    design = BY_NAME["binary rare 2%, 0.99"]
    task = design.task(design.generate(20, 500, seed=1))
    closed, drawn = (
        task.metrics("roc_auc", by="g", ci=ci) for ci in (0.95, pe.Bootstrap(resamples=50))
    )
    assert (drawn["roc_auc_low"] <= closed["roc_auc_low"]).all()
