"""A quick, seeded slice of benchmarks/findings.py, on generated logs."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import findings

HARD = ["binary rare 2%, 0.95", "binary by score", "binary customers", "regression outliers"]
HARD += ["multiclass tail, downsampled"]


def test_sound_logs_rarely_get_a_claim():
    rates = [findings.false_claims(findings.BY_NAME[name], 12)["any difference"] for name in HARD]
    assert sum(rates) / len(rates) <= 5


@pytest.mark.parametrize(("name", "runs"), [("binary weighted", 16), ("regression customers", 4)])
def test_planted_problems_are_found(name, runs):
    assert min(findings.power(findings.BY_NAME[name], runs).values()) >= 75
