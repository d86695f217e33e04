"""The sort behind the ranking metrics, against a count of every pair."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from metric_references import nulled, ranking, weights_of
from prediction_logs import assert_same, expression_of, make_log, task_of
from sklearn.metrics import average_precision_score, roc_auc_score

from polars_eval.kernel import external, sorting, spill

RANKING = ["roc_auc", "gini", "ks", "average_precision", "partial_auc_0.1"]


def ulps_from(centres, rng, rows, dtype):
    bits = rng.choice(np.array(centres, dtype), rows).view(f"i{np.dtype(dtype).itemsize}")
    return (bits + rng.integers(6, size=rows).astype(bits.dtype)).view(dtype)


def extremes(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes])


SCORES = {
    "distinct": lambda rng, rows, dtype: rng.random(rows),
    "few values": lambda rng, rows, dtype: rng.integers(4, size=rows) / 4,
    "constant": lambda rng, rows, dtype: np.full(rows, 0.3),
    "mostly one value": lambda rng, rows, dtype: np.maximum(rng.random(rows), 0.8),
    "negative": lambda rng, rows, dtype: -rng.exponential(size=rows).round(1),
    "both signs": lambda rng, rows, dtype: rng.normal(size=rows),
    "signed zeros": lambda rng, rows, dtype: rng.choice([0.0, -0.0, 1.0], rows),
    "one ulp apart": lambda rng, rows, dtype: ulps_from([0.5], rng, rows, dtype),
    "ulps, far apart": lambda rng, rows, dtype: ulps_from([-9e3, 1e-3, 0.5, 9e3], rng, rows, dtype),
    "subnormal": lambda rng, rows, dtype: ulps_from([0.0, -0.0], rng, rows, dtype),
    "extremes": lambda rng, rows, dtype: rng.choice(extremes(dtype), rows),
    "nearly all collide": lambda rng, rows, dtype: np.append(
        [np.inf, -np.inf], 1 + rng.integers(rows, size=rows - 2) * np.finfo(dtype).eps
    ),
}


def assert_exact(log, weight):
    task = log.eval.binary("y", score="s", weight=weight)
    result = task.metrics(*RANKING, by="g", overall=True)
    curves = task.pr_curve(by="g", overall=True)
    for g, *found in result.select("g", *RANKING).rows():
        rows = log if g is None else log.filter(g=g)
        y, s, w = rows["y"].to_numpy(), rows["s"].to_numpy(), weights_of(rows, weight)
        expected = nulled(ranking(y, s, w))
        assert found == pytest.approx([expected[name] for name in RANKING], abs=1e-12)
        thresholds = curves.filter(pl.col("g").eq_missing(g))["threshold"]
        assert thresholds.to_list() == np.unique(s[w > 0])[::-1].tolist()


@pytest.mark.parametrize("blocks", [None, "small_blocks", "spilling"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("scores", SCORES)
def test_against_every_pair(scores, dtype, blocks, request):
    if blocks:
        request.getfixturevalue(blocks)
    rng, rows = np.random.default_rng(list(SCORES).index(scores)), 300
    # One segment that spans many blocks, a few middling ones, and some of a single row.
    g = np.append(rng.choice(4, rows - 4, p=[0.1, 0.6, 0.25, 0.05]) * 2, [1, 3, 5, 7])
    log = make_log("binary", rows=rows).with_columns(
        g=g, s=SCORES[scores](rng, rows, dtype).astype(dtype)
    )
    for weight in None, "w":
        assert_exact(log, weight)


@pytest.mark.parametrize("seed", range(12))
def test_any_size_of_block_and_piece(seed, spilling, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(sorting, "BLOCK", int(rng.choice([2, 4, 10, 64])))
    monkeypatch.setattr(external, "PIECE", int(rng.choice([1, 5, 30, 1000])))
    monkeypatch.setattr(spill, "CHUNK", int(rng.choice([3, 50])))
    log = make_log("binary", seed, rows=int(rng.integers(1, 130)), segments=2 ** (seed % 6))
    # Long stretches of one class leave whole blocks without a positive.
    log = log.with_columns(y=pl.col("y") * (pl.col("s") * 5).cast(pl.Int64).mod(2))
    assert_exact(log, "w" if seed % 2 else None)


@pytest.mark.parametrize("segments", [255, 256, 257, 65_536, 65_537])
def test_segment_numbers_at_the_limits_of_their_type(on, segments):
    right = np.arange(segments) % 3 == 0
    y = np.append(right, ~right)
    log = {"g": np.tile(np.arange(segments), 2), "y": y, "s": np.repeat([0.7, 0.2], segments)}
    found = on(log).binary("y", score="s").metrics("roc_auc", by="g")
    np.testing.assert_array_equal(found["roc_auc"], right)


def test_a_million_segments():
    rng, segments = np.random.default_rng(0), 1_000_000
    positive, negative = ulps_from([-3.0, 0.5], rng, 2 * segments, np.float64).reshape(2, -1)
    log = pl.DataFrame({"g": np.tile(np.arange(segments), 2), "s": np.append(positive, negative)})
    task = log.eval.binary(pl.int_range(pl.len()) < segments, score="s")
    expected = (positive > negative) + (positive == negative) / 2
    np.testing.assert_array_equal(task.metrics("roc_auc", by="g")["roc_auc"], expected)


def test_full_sized_blocks_match_scikit_learn():
    rng, rows = np.random.default_rng(0), 300_000
    y, w = rng.random(rows) < 0.3, rng.random(rows)
    s = np.where(rng.random(rows) < 0.5, rng.normal(y), 1 + rng.integers(999, size=rows) * 2.0**-52)
    task = pl.DataFrame({"y": y, "s": s, "w": w}).eval.binary("y", score="s", weight="w")
    expected = [f(y, s, sample_weight=w) for f in (roc_auc_score, average_precision_score)]
    found = task.metrics("roc_auc", "average_precision").row(0)[2:]
    assert found == pytest.approx(expected, abs=1e-11)


def test_sliced_and_chunked_frames(small_blocks):
    log = make_log("binary", rows=400).cast({"y": pl.Boolean})
    assert_exact(log.slice(13, 301), "w")
    assert_exact(pl.concat(log.iter_slices(7), rechunk=False).slice(3, 350), None)


def test_calls_from_several_threads(small_blocks):
    logs = [make_log("binary", seed, rows=300, segments=1) for seed in range(8)]
    shared = expression_of("binary").metrics("roc_auc", "ks")

    def evaluate(log):
        eager = task_of(log.eval, "binary").metrics("roc_auc", "ks").select("roc_auc", "ks")
        lazy = task_of(log.lazy().eval, "binary").metrics("roc_auc", "ks").select("roc_auc", "ks")
        return pl.concat([eager, lazy.collect(), log.select(shared)])

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(evaluate, logs, timeout=60))
    for log, result in zip(logs, results, strict=True):
        own = ranking(log["y"].to_numpy(), log["s"].to_numpy(), np.ones(300))
        assert_same(result, pl.DataFrame({name: [own[name]] * 3 for name in ("roc_auc", "ks")}))


@pytest.mark.parametrize("size", [1, 2, 3, 126, 127, 128, 1020, 1021, 2042, 2043, 65_404, 65_536])
def test_every_key_is_a_normal_float(size):
    """A processor may take subnormal floats for zero, and NumPy rewrites NaN as it sorts."""
    segment, score = np.repeat([0, size - 1], 2), np.tile([np.inf, -np.inf], 2)
    block = sorting.one_block(sorting.SortInput(size, segment, score, np.ones(4, bool)))
    floats = block.keys.view(np.float64)
    assert np.isfinite(floats).all()
    assert floats.min() >= np.finfo(np.float64).tiny
    assert block.segments == slice(0, size)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("disorder", [0, 1])
def test_rows_in_order_of_their_segments(weight, disorder, small_blocks):
    """Long and short segments. With `disorder`, one row lies outside its own."""
    rng = np.random.default_rng(0)
    g = np.repeat(range(6), [300, 9, 8, 40, 150, 20])
    g[333] += disorder
    columns = {"y": rng.random(len(g)) < 0.5, "s": rng.normal(size=len(g)).round(2)}
    assert_exact(pl.DataFrame({"g": g, **columns, "w": rng.uniform(1, 3, len(g))}), weight)
