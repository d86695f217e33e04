"""Every way of aggregating by a code gives the cells of a plain in-memory `group_by`."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import f1_score, r2_score

import polars_eval  # noqa: F401
from polars_eval.reduction import cells, coded, reducer
from polars_eval.reduction.aggregates import Aggregate
from polars_eval.state.columns import EDGE

ROWS = 250_000
x, k, flag = pl.col("x"), pl.col("k"), pl.col("flag")
MEASURES = {
    "sum rows": (Aggregate("sum rows"), pl.len().cast(pl.Int64)),
    "sum flags": (Aggregate("sum flags", flag, counts=True), flag.sum().cast(pl.Int64)),
    "sum x": (Aggregate("sum x", x), x.sum()),
    "sum k": (Aggregate("sum k", k), k.sum()),
    "max x": (Aggregate("max x", x), x.max().fill_nan(None)),
    "min x": (Aggregate("min x", x), x.min().fill_nan(None)),
}


def untidy(segments):
    """Segment 1 has no value, 2 and 3 have only infinite ones, and 4 has a NaN."""
    random = np.random.default_rng(0)
    log = pl.DataFrame(
        {
            "g": random.integers(segments, size=ROWS),
            "x": random.normal(size=ROWS),
            "k": random.integers(2**53 // 1000, size=ROWS) // 10,
            "flag": random.random(ROWS) < 0.3,
            "hole": random.integers(20, size=ROWS),
        }
    )
    odd = pl.col("g").replace_strict({1: None, 2: np.inf, 3: -np.inf}, default=x)
    return log.with_columns(
        x=pl.when((pl.col("g") == 4) & (pl.col("hole") == 4)).then(np.nan).otherwise(odd),
        g=pl.when(pl.col("hole") != 0).then(pl.col("g") - 2),
        k=pl.when(pl.col("hole") != 1).then(k),
        flag=pl.when(pl.col("hole") != 2).then(flag),
    )


@pytest.mark.parametrize("segments", [5, 3000, 40_000])
@pytest.mark.parametrize("keys", [["g"], ["flag", "g"]], ids=str)
@pytest.mark.parametrize(
    "names",
    [["sum rows"], ["sum flags", "sum k"], ["sum x", "max x", "min x"], list(MEASURES)],
    ids=str,
)
@pytest.mark.parametrize("spread", [1, 1009, 2**45 + 1, 2**60])
def test_cells_of_untidy_rows(segments, keys, names, spread):
    """Keys that are spread out need codes of 32 or 64 bits, or more than there are."""
    log = untidy(segments).with_columns(pl.col("g") * spread)
    by = {f"key {name}": pl.col(name) for name in keys}
    found = cells.grouped(log.lazy(), by, [MEASURES[name][0] for name in names], "streaming")
    found = found.with_columns(pl.selectors.matches("^m.. x$").fill_nan(None))
    expected = log.group_by(**by).agg(**{name: MEASURES[name][1] for name in names})
    assert_frame_equal(found.sort(list(by)), expected.sort(list(by)), rel_tol=1e-10)


@pytest.mark.parametrize("fewest", [ROWS, ROWS + 1], ids=["numbered", "hashed"])
def test_cells_of_bins(monkeypatch, fewest):
    monkeypatch.setattr(cells, "FEWEST_NUMBERED", fewest)
    log, by = untidy(50), {"g": pl.col("g"), EDGE: x.round(1)}
    names = ["sum rows", "sum flags", "sum k"]
    found = cells.grouped(log.lazy(), by, [MEASURES[name][0] for name in names], "streaming")
    expected = log.group_by(**by).agg(**{name: MEASURES[name][1] for name in names})
    assert_frame_equal(found.sort(list(by)), expected.sort(list(by)))


def test_counting_by_a_sort_leaves_the_keys_as_they_were(monkeypatch):
    monkeypatch.setattr(coded, "MOST_COUNTED", 1000)
    keys = np.random.default_rng(0).integers(70_000, size=ROWS, dtype=np.uint32)
    keys[-1] = 0  # The key is now its own code.
    log = pl.DataFrame({"g": keys.tolist()}, {"g": pl.UInt32})
    found = cells.grouped(log.lazy(), {"g": pl.col("g")}, [MEASURES["sum rows"][0]], "streaming")
    np.testing.assert_array_equal(found.sort("g").to_numpy().T, np.unique(keys, return_counts=True))
    np.testing.assert_array_equal(log["g"], keys)


@pytest.mark.parametrize("dtype", [pl.Int32, pl.UInt32, pl.Int64, pl.UInt64, pl.Int128])
def test_many_classes_of_customers_with_sparse_numbers(dtype):
    random = np.random.default_rng(0)
    y, noise = random.integers(300, size=(2, 60_000))
    customers = np.array([7, 1_000_003, 2**31 - 1])
    g, p = random.choice(customers, len(y)), np.where(random.random(len(y)) < 0.7, y, noise)
    log = pl.DataFrame({"g": g, "y": y, "p": p}).cast({"g": dtype})
    found = log.eval.multiclass("y", predicted="p").metrics("f1_macro", by="g")
    expected = [f1_score(y[g == own], p[g == own], average="macro") for own in customers]
    assert (found["g"].dtype, found["g"].to_list()) == (dtype, customers.tolist())
    assert found["f1_macro"].to_list() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dtype", [pl.Enum([]), pl.Enum(["a"]), pl.Boolean, pl.Date])
def test_a_key_that_is_always_null(dtype):
    log = untidy(5).with_columns(g=pl.lit(None, dtype))
    for names in ["sum rows"], ["sum rows", "sum k"]:
        found = cells.grouped(
            log.lazy(), {"g": pl.col("g")}, [MEASURES[n][0] for n in names], "streaming"
        )
        assert (found["g"].dtype, found["g", "sum rows"].rows()) == (dtype, [(None, ROWS)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("segments", [3, 200_000])
def test_infinite_sums_raise_no_warning(segments):
    row = pl.int_range(ROWS)
    log = pl.select(
        g=row * 7 % 3 * (segments // 3), x=pl.when(row < 200_000).then(np.inf).otherwise(-np.inf)
    )
    found = cells.grouped(log.lazy(), {"g": pl.col("g")}, [MEASURES["sum x"][0]], "streaming")
    assert found["sum x"].is_nan().to_list() == [True] * 3


def test_moments_where_the_heaviest_rows_tie():
    random = np.random.default_rng(0)
    y, error = random.normal(size=(2, ROWS))
    log = pl.DataFrame({"y": y, "p": y + error, "w": random.integers(1, 3, ROWS)})
    log = pl.concat(log.with_columns(g=pl.int_range(ROWS) % 2).iter_slices(7001), rechunk=False)
    found = log.eval.regression("y", "p", weight="w").metrics("r2", by="g", overall=True)
    parts = log.filter(g=0), log.filter(g=1), log
    expected = [r2_score(own["y"], own["p"], sample_weight=own["w"]) for own in parts]
    assert found["r2"].to_list() == pytest.approx(expected, rel=1e-12)


def test_a_scan_of_very_many_segments_takes_few_batches(monkeypatch, small_batches):
    sizes, add = [], reducer._Reducer.add
    monkeypatch.setattr(
        reducer._Reducer, "add", lambda *args: sizes.append(args[2].height) or add(*args)
    )
    log = pl.select(g=pl.int_range(600_000).shuffle(0) // 2).with_columns(
        y=pl.col("g") * 1.0, p=pl.int_range(pl.len()) % 7 * 1.0
    )
    found = log.lazy().eval.regression("y", "p").metrics("mae", by="g").collect()
    expected = log.group_by("g").agg(mae=(pl.col("y") - pl.col("p")).abs().mean()).sort("g")
    assert_frame_equal(found.select("g", "mae"), expected)
    assert sum(sizes) == log.height
    assert len([size for size in sizes if size]) <= 3
