"""`worst_segments` and `gaps`."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal
from scipy import stats
from statsmodels.stats.meta_analysis import combine_effects

import polars_eval as pe

COLUMNS = ["plan", "region", "age"]


def one_weak_segment(rows=3000, seed=0):
    """Both models do worse on the basic plan in the north."""
    random = np.random.default_rng(seed)
    plan, region = random.choice(["basic", "pro"], rows), random.integers(3, size=rows)
    weak, y = (plan == "basic") & (region == 0), random.random(rows) < 0.4
    spend = random.lognormal(3, 0.3, rows)
    return pl.DataFrame(
        {
            "plan": plan,
            "region": pl.Series(["north", "south", None]).gather(region),
            "age": random.integers(4, size=rows).astype(np.int8),
            "y": y,
            "p": y ^ (random.random(rows) < 0.1 + 0.25 * weak),
            "spend": spend,
            "forecast": spend + random.normal(0, 1 + weak),
            "w": random.lognormal(0, 0.5, rows),
            "k": random.integers(3, size=rows),
        }
    )


LOG = one_weak_segment()
TASKS = {
    "recall": lambda log, **options: log.eval.binary("y", "p", **options),
    "fpr": lambda log, **options: log.eval.binary("y", "p", **options),
    "accuracy": lambda log, **options: log.eval.multiclass("y", "p", **options),
    "rmse": lambda log, **options: log.eval.regression("spend", "forecast", **options),
}
binary, regression = TASKS["recall"], TASKS["rmse"]


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("name", TASKS)
def test_the_planted_segment_ranks_first_with_its_own_values(name, weight):
    task = TASKS[name](LOG, weight=weight)
    found = task.worst_segments(COLUMNS, name, top=3)
    assert found.columns == [
        *COLUMNS,
        "fixed",
        "segment",
        "n",
        "value",
        "rest",
        "p_value",
        "p_adjusted",
    ]
    assert found["age"].dtype == pl.Int8
    assert (found["p_adjusted"] <= 0.05).to_list() == [True, False]
    first = found.row(0)
    assert first[:5] == ("basic", "north", None, ["plan", "region"], "plan=basic & region=north")
    inside = (pl.col("plan") == "basic") & pl.col("region").eq_missing("north")
    rest, own = task.metrics(name, by=inside).select("n", name).rows()
    assert first[5:8] == pytest.approx((*own, rest[1]))
    assert first[-1] < 1e-6


@pytest.mark.parametrize(("depth", "min_n"), [(1, 30), (2, 140), (3, 50)])
def test_each_row_is_the_worst_of_what_is_left_by_scipys_tests(depth, min_n):
    """The more cautious of Pearson's test and the G test stands, with Bonferroni's adjustment."""
    left = LOG.filter("y")
    found = binary(LOG).worst_segments(COLUMNS, "recall", depth=depth, min_n=min_n, top=999)
    for row in found.rows(named=True):
        tested = {}
        for subset in (s for size in range(1, depth + 1) for s in combinations(COLUMNS, size)):
            for *key, hits, n in left.group_by(subset).agg(pl.sum("p"), pl.len()).rows():
                others, m = left["p"].sum() - hits, left.height - n
                if n >= min_n and m:
                    table = [[hits, n - hits], [others, m - others]]
                    both = max(stats.chi2_contingency(table, False, k).pvalue for k in (0, 1))
                    tested[subset, tuple(key)] = both / 2 if hits / n < others / m else 1
        least, fixed = min(tested.values()), {name: row[name] for name in row["fixed"]}
        assert tested[tuple(fixed), tuple(fixed.values())] == pytest.approx(least, abs=0)
        expected = least, min(least * len(tested), 1)
        assert (row["p_value"], row["p_adjusted"]) == pytest.approx(expected, rel=1e-6, abs=0)
        left = left.remove(pl.col(name).eq_missing(value) for name, value in fixed.items())
    assert found.height > 1
    assert found["p_adjusted"][:-1].max() <= 0.05


def test_a_mean_loss_in_a_large_sample_gets_welchs_statistic():
    random, north = np.random.default_rng(0), np.arange(200_000) % 2 == 0
    errors = random.normal(size=len(north)) * (1 + 0.01 * north)
    log = pl.DataFrame({"north": north, "spend": 0, "forecast": errors})
    expected = stats.ttest_ind(abs(errors[north]), abs(errors[~north]), equal_var=False).statistic
    found = regression(log).worst_segments("north", "mae")["p_value"].item()
    assert stats.norm.isf(found) == pytest.approx(expected, rel=0.005)


def test_six_columns_are_scanned_once():
    log = LOG.with_columns(a=pl.col("k") > 0, b=pl.col("w") > 1, c=pl.col("spend") > 20)
    scans = []

    def source(columns, *_):
        scans.append(columns)
        yield log.select(columns or log.columns)

    lazy = binary(register_io_source(source, schema=log.schema))
    query = lazy.worst_segments([*COLUMNS, "a", "b", "c"], "recall")
    assert not scans
    assert query.collect()["segment"][0] == "plan=basic & region=north"
    assert len(scans) == 1


@pytest.mark.parametrize("name", TASKS)
def test_count_equals_repeated_rows_in_any_order_and_scale(name):
    repeated = LOG[np.repeat(np.arange(LOG.height), LOG["k"])].reverse()
    one, other = (
        TASKS[name](LOG, count="k", weight="w"),
        TASKS[name](repeated, weight=pl.col("w") / 7),
    )
    assert_frame_equal(one.worst_segments(COLUMNS, name), other.worst_segments(COLUMNS, name))
    assert_frame_equal(one.gaps(by="age"), other.gaps(by="age"))


def test_an_undefined_loss_harms_no_other_segment():
    zero = LOG.filter(plan="pro", region="south")[0].with_columns(spend=0.0)
    found = regression(pl.concat([LOG, zero])).worst_segments(COLUMNS, "mape")
    assert found["segment"][0] == "plan=basic & region=north"
    assert "region=south" not in found["segment"]


def test_nothing_to_find():
    perfect = LOG.with_columns(p="y", forecast=pl.col("spend") + 0.1)
    for log in perfect, LOG[:20], LOG.clear():
        assert binary(log).worst_segments(COLUMNS, "recall").is_empty()
        assert regression(log).worst_segments(COLUMNS, "mae").is_empty()
    assert binary(LOG.filter(plan="pro")).worst_segments("plan", "recall").is_empty()


@pytest.mark.parametrize(
    ("columns", "name", "options", "named"),
    [
        (COLUMNS, "selection_rate", {}, "direction"),
        (COLUMNS, "recall", {"depth": 0}, "depth"),
        (COLUMNS, "recall", {"top": 0}, "top"),
        ([], "recall", {}, "columns"),
        (pl.col("age").alias("value"), "recall", {}, "alias"),
    ],
)
def test_wrong_searches_are_refused_at_the_call(columns, name, options, named):
    with pytest.raises(pe.EvalError, match=named):
        binary(LOG.lazy()).worst_segments(columns, name, **options)


def test_gaps_of_proportions_match_scipy():
    found = binary(LOG).gaps("selection_rate", "recall", by="region")
    assert found.columns == [
        *["metric", "lowest", "highest", "gap", "ratio", "lowest_segment", "highest_segment"],
        *["p_value", "segments_used", "segments_skipped"],
    ]
    for row, rows in zip(found.rows(), [LOG, LOG.filter("y")], strict=True):
        table = rows.group_by("region").agg(
            rate=pl.mean("p"), yes=pl.sum("p"), no=(~pl.col("p")).sum()
        )
        (worst, low, *_), _, (best, high, *_) = table.sort("rate").rows()
        p_value = stats.chi2_contingency(table["yes", "no"].to_numpy(), False).pvalue
        assert row[1:5] == pytest.approx((low, high, high - low, low / high))
        assert row[5:7] == (f"region={worst or 'null'}", f"region={best or 'null'}")
        assert row[7:] == pytest.approx((p_value, 3, 0))


def test_gaps_of_means_in_large_samples_are_cochrans_q_and_the_analysis_of_variance():
    errors = np.random.default_rng(0).normal(size=4000) + np.array([[0], [0.02], [0.05]])
    log = pl.DataFrame({"g": np.repeat([0, 1, 2], 4000), "spend": 0, "forecast": errors.ravel()})
    found = regression(log).gaps("bias", by="g")["p_value"].item()
    cochran = combine_effects(errors.mean(axis=1), stats.sem(errors, axis=1) ** 2)
    for expected in cochran.test_homogeneity().pvalue, stats.f_oneway(*errors).pvalue:
        assert found == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize(
    ("task", "names"), [(binary, ["f1", "mcc"]), (regression, ["rmse", "r2", "median_ae"])]
)
def test_gaps_tell_a_real_difference_from_noise(task, names):
    assert task(LOG).gaps(names, by="region")["p_value"].max() < 0.01
    # Four copies of the same rows, each with a few of them left out.
    alike = pl.concat(LOG[20 * copy :].with_columns(copy=copy) for copy in range(4))
    assert task(alike).gaps(names, by="copy")["p_value"].min() > 0.9


def test_gaps_test_a_total_per_row():
    def p_value(*segments):
        cells = [(g, 1, p, n) for g, counts in enumerate(segments) for p, n in enumerate(counts)]
        log = pl.DataFrame(cells, ["g", "y", "p", "n"], orient="row")
        return binary(log, count="n").gaps("tp", by="g")["p_value"].item()

    assert p_value((700, 300), (7000, 3000)) == 1
    differing = (700, 300), (7300, 2700)
    expected = stats.chi2_contingency(differing, correction=False).pvalue
    assert p_value(*differing) == pytest.approx(expected, rel=0.1)


def test_gaps_skip_by_the_metrics_denominator():
    log = pl.DataFrame({"g": list("aaaabbbbc"), "y": [1, 1, 1, 0, 1, 0, 0, 0, None], "p": 1})
    found = binary(log).gaps("recall", "accuracy", by="g", min_n=3)
    assert found["segments_used", "segments_skipped"].rows() == [(1, 2), (2, 1)]
    assert found["gap", "ratio", "p_value"].row(0) == (None, None, None)
    for nothing in log, log.clear():
        assert set(binary(nothing).gaps("recall", by="g").row(0)[1:8]) == {None}


def test_gaps_between_identical_segments():
    log = pl.DataFrame({"g": [0, 1] * 40, "y": 1, "p": 0})
    assert binary(log).gaps("recall", by="g")["gap", "ratio", "p_value"].row(0) == (0, None, 1)
    with pytest.raises(pe.EvalError, match="by="):
        binary(log.lazy()).gaps("recall", by=[])


def test_a_list_of_metrics_is_refused():
    task = pl.DataFrame({"g": "a", "y": [1, 0], "p": 1}).eval.binary("y", "p")
    with pytest.raises(pe.EvalError, match="takes one metric, such as 'recall'"):
        task.worst_segments("g", ["recall", "f1"])
