"""A quick, seeded slice of benchmarks/drift_verdicts.py, on generated logs."""

import sys
from pathlib import Path

import pytest
from scipy.stats import binom

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from drift_verdicts import SHIFT, verdicts


@pytest.mark.parametrize(
    ("design", "runs"),
    [
        ("normal, all of 50 rows", 100),
        ("a flag that is 1% true", 50),
        ("200 categories, by Zipf", 25),
        ("one negative in 20 kept", 50),
        ("sampled by score, a full reference", 25),
        ("clusters of five", 15),
        ("a flag of clusters of five", 25),
    ],
)
def test_an_unchanged_population_seldom_gets_a_verdict(design, runs):
    assert verdicts(design, runs)[0].sum() <= binom.ppf(0.99, runs, 0.05)


@pytest.mark.parametrize("design", ["normal", "sampled by score", "clusters of five"])
def test_a_shift_in_one_segment_and_week_is_found(design):
    assert verdicts(design, 8, 2 * SHIFT)[1].sum() >= 7
