"""Medians of segments that are long enough to be bracketed by a sample, against NumPy."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import assert_same

import polars_eval  # noqa: F401
from polars_eval.kernel import quantiles

ROWS = 40_000
INDEX = np.arange(ROWS)
RANDOM = np.random.default_rng(0)
ERRORS = {
    "distinct": RANDOM.exponential(size=ROWS),
    "ties": RANDOM.integers(0, 4, ROWS) * 1.0,
    "constant": np.zeros(ROWS),
    "two halves": 1.0 * (INDEX < ROWS // 2),
    "sorted": INDEX / 7,
    "a misleading sample": RANDOM.random(ROWS) + 5 * (INDEX % quantiles.SAMPLE_STEP == 0),
}
SEGMENTS = {
    "one": np.zeros(ROWS, int),
    "even": INDEX % 4,
    "uneven": np.digitize(INDEX, [1, 3, 50, 20_000]),
}


@pytest.mark.parametrize("errors", ERRORS.values(), ids=list(ERRORS))
@pytest.mark.parametrize("segment", SEGMENTS.values(), ids=list(SEGMENTS))
@pytest.mark.parametrize("amount", [None, "weight", "count"])
def test_medians_are_exact(errors, segment, amount, monkeypatch):
    repeats = np.ones(ROWS, int) if amount is None else (INDEX * 7 + 1) % 5
    log = pl.DataFrame({"g": segment, "y": 0.0, "p": errors, "k": repeats})
    task = log.eval.regression("y", "p", **{amount: "k"} if amount else {})
    found = task.metrics("median_ae", by="g", ci=0.95)
    expected = [np.median(errors[segment == g].repeat(repeats[segment == g])) for g in found["g"]]
    assert found["median_ae"].to_list() == expected
    monkeypatch.setattr(quantiles, "FEWEST_SAMPLED", ROWS)
    assert_same(found, task.metrics("median_ae", by="g", ci=0.95))
