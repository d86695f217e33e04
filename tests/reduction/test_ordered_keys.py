"""A long log whose key is in order is summed by runs, which must give the same cells."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_absolute_error, r2_score

import polars_eval  # noqa: F401

KEYS = {
    "integers": pl.col("g") * 3 - 4,
    "dates": pl.col("g").cast(pl.Date),
    "Booleans": pl.col("g") > 2,
    "an Enum": pl.col("g").cast(pl.String).cast(pl.Enum(list("43210"))),
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("nulls_last", [False, True])
def test_a_sorted_key(key, descending, nulls_last):
    random, rows = np.random.default_rng(0), 40_000
    y, error = random.normal(size=(2, rows))
    log = pl.DataFrame({"g": random.integers(5, size=rows), "y": y, "p": y + error})
    log = log.with_columns(g=pl.when(pl.col("g") > 0).then(KEYS[key]))
    log = log.sort("g", descending=descending, nulls_last=nulls_last)
    found = log.eval.regression("y", "p").metrics("mae", "r2", by="g")
    assert found.height == log["g"].n_unique()
    for g, mae, r2 in found.select("g", "mae", "r2").rows():
        own = log.filter(pl.col("g").eq_missing(g))
        assert mae == pytest.approx(mean_absolute_error(own["y"], own["p"]), rel=1e-12)
        assert r2 == pytest.approx(r2_score(own["y"], own["p"]), rel=1e-9)
