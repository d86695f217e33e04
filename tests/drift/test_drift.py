"""`drift` against direct calculations, on clean and untidy columns."""

from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.dataset
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chi2_contingency
from statsmodels.stats.multitest import multipletests

import polars_eval as pe
from polars_eval.drift import bins

COLUMNS = ["column", "n_reference", "n", "psi", "p_value", "p_adjusted", "verdict"]


def features(rows, seed, shift=0.0):
    """Independent columns, of which `x` has the mean `shift`."""
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "region": random.choice(["n", "s", "e"], rows),
            "tier": random.integers(0, 2, rows),
            "week": random.integers(1, 4, rows),
            "x": random.normal(shift, 1, rows),
            "plan": random.choice(["basic", "pro", "max"], rows, p=[0.6, 0.3, 0.1]),
            "w": random.integers(0, 4, rows),
            "customer": random.integers(0, rows // 4, rows),
        }
    )


BEFORE, NOW = features(9000, 0).drop("week"), features(8000, 1, 0.1)


def direct_psi(before, now):
    """From each row's bin on the two sides."""
    counts = Counter(before), Counter(now)
    shares = [
        np.array([own.get(key, 0.5) / own.total() for key in counts[0] + counts[1]])
        for own in counts
    ]
    return (shares[0] - shares[1]) @ np.log(shares[0] / shares[1])


def one(before, now, **options):
    """The row for a single column with these values."""
    reference, current = (pl.DataFrame({"x": values}) for values in (before, now))
    return current.eval.drift("x", reference=reference, **options).row(0, named=True)


def test_psi_and_the_plain_test_agree_with_direct_calculations():
    table = NOW.eval.drift("x", "plan", reference=BEFORE, by="region", time="week")
    assert table.columns == ["region", "week", *COLUMNS]
    keys = [(r, w, c) for r in "ens" for w in (1, 2, 3) for c in ("x", "plan")]
    assert table[:, :3].rows() == keys
    edges = np.quantile(BEFORE["x"], np.arange(1, 10) / 10, method="higher")
    for region, week, column, n_reference, n, psi, p_value, *_ in table.rows():
        sides = BEFORE.filter(region=region)[column], NOW.filter(region=region, week=week)[column]
        old, new = (list(np.digitize(own, edges) if column == "x" else own) for own in sides)
        counts = [[own.count(key) for key in set(old)] for own in (old, new)]
        assert (n_reference, n) == (len(old), len(new))
        assert psi == pytest.approx(direct_psi(old, new))
        assert p_value == pytest.approx(chi2_contingency(counts).pvalue)
    assert table["p_adjusted"].to_numpy() == pytest.approx(
        multipletests(table["p_value"], method="holm")[1]
    )


def test_the_verdict_follows_the_level():
    p_value = one([0] * 500 + [1] * 500, [0] * 450 + [1] * 550)["p_value"]
    assert p_value == pytest.approx(chi2_contingency([[500, 500], [450, 550]], False).pvalue)
    verdicts = [one([0, 1] * 500, [0] * 450 + [1] * 550, ci=ci)["verdict"] for ci in (0.95, 0.99)]
    assert verdicts == ["shifted", "unclear"]


def test_one_row_of_a_new_value_is_no_drift_but_several_are():
    before = ["a", "b"] * 1000
    assert one(before, ["a", "b"] * 100 + ["c"])["verdict"] == "unclear"
    assert one(before, ["a", "b"] * 100 + ["c"] * 8)["p_value"] < 1e-6
    assert one(before, ["a", "b"] * 100 + [None] * 8)["p_value"] < 1e-6


NAN, INF = float("nan"), float("inf")
BIG = 2**62


@pytest.mark.parametrize(
    ("before", "now", "options", "old", "new"),
    [
        ([5] * 4, [4, 5, 5, 6], {}, "bbbb", "abbc"),
        ([0.0] * 6 + [1, 2, 3, 4.0], [-0.0, 1e-300, 9, -1], {"bins": 2}, "bbbbbbcccc", "bcca"),
        ([1, 2, 3, 4], [0, 2, 3, 9, 9], {"bins": 2}, "aabb", "aabbb"),
        ([1.0, 2, None, NAN], [NAN, 1, None, None], {"bins": [2]}, "ab--", "-a--"),
        ([-INF, 0, INF, INF, INF], [INF, 1e308, -INF], {"bins": 2}, "aabbb", "baa"),
        ([-INF, -INF, -INF, 0], [-INF, -1e308], {"bins": 2}, "aaab", "ab"),
        ([1, 2, 3], [2, 2, 3, 0], {"bins": [2.5, 2, -INF, 1e30]}, "abc", "bbca"),
        ([BIG, BIG + 1], [BIG, BIG, BIG + 1], {"bins": 2}, "ab", "aab"),
        (
            pl.Series([255, 255, 0], dtype=pl.UInt8),
            pl.Series([255], dtype=pl.UInt8),
            {},
            "bba",
            "b",
        ),
        (pl.Series([0.7, 0.1], dtype=pl.Float32), [0.7, 0.7, 0.6], {"bins": [0.7]}, "ba", "bba"),
        ([None, None], [1.0, 2, None], {}, "--", "aa-"),
        ([1, 2], [None, None], {}, "ab", "--"),
        (pl.Series([None], dtype=pl.String), [1.0, None], {}, "-", "a-"),
        (["a", None], [NAN, NAN, NAN], {}, "a-", "---"),
        ([None], [None, None], {}, "-", "--"),
        (["a", "b", "b"], ["b", "c", "", None], {}, "abb", "bce-"),
        ([True, False, False], [True, None], {"bins": [5]}, "tff", "t-"),
        ([[1], [1, 2], [1]], [[1], []], {}, "aba", "ac"),
        ([{"a": 1}, {"a": 2}], [{"a": 1}], {}, "ab", "a"),
        (range(400), range(200, 800), {"bins": 400}, range(400), [*range(200, 400), *[399] * 400]),
    ],
)
def test_values_fall_in_these_bins(before, now, options, old, new):
    before, now = (
        v if isinstance(v, pl.Series) else pl.Series(v, strict=False) for v in (before, now)
    )
    row = one(before, now, **options)
    assert (row["n_reference"], row["n"]) == (len(old), len(new))
    assert row["psi"] == pytest.approx(direct_psi(old, new))
    assert 0 <= row["p_value"] <= 1


@pytest.mark.parametrize("value", [1.5, "a", None, INF, date(2026, 1, 1)])
def test_a_constant_column_has_not_moved(value):
    row = one([value] * 30, [value] * 20)
    assert (row["psi"], row["p_value"], row["verdict"]) == (0, 1, "unclear")


def test_values_beyond_the_fifty_commonest_are_pooled():
    random = np.random.default_rng(2)
    before, now = (
        [f"v{v:03}" for v in random.zipf(1.2, 3000) % 300] + ["new"] * extra for extra in (0, 40)
    )
    ranked = sorted(Counter(before + now).items(), key=lambda item: (-item[1], item[0]))
    own = dict(ranked[:50])
    assert "new" in own
    expected = direct_psi(*([v if v in own else "rest" for v in side] for side in (before, now)))
    assert one(before, now)["psi"] == pytest.approx(expected)


def test_a_column_of_ids_is_counted_in_bounded_memory(monkeypatch, small_batches):
    monkeypatch.setattr(bins, "MOST_NEW_VALUES", 100)
    made, values = [], bins.Categories
    monkeypatch.setattr(bins, "Categories", lambda *given: made.append(values(*given)) or made[-1])
    ids = pl.int_range(150_000)
    now = pl.select(x=pl.when(ids < 140_000).then(ids.cast(pl.String)).otherwise(pl.lit("late")))
    table = now.lazy().eval.drift("x", reference=now[:20]).collect()
    assert made[0].known.height == 21
    old, new = range(20), [*range(20), *["rest"] * 139_980, *["late"] * 10_000]
    assert table["psi"].item() == pytest.approx(direct_psi(old, new))


TENTHS = pl.col("x").round(1)
STEPS = (pl.col("x") * 10).round().cast(pl.Int64)
MOMENT = pl.lit(datetime(2026, 1, 1)) + STEPS * timedelta(days=1)
AROUND_1970 = pl.lit(datetime(1970, 1, 1)) + STEPS * timedelta(days=1)
SOME_HOURS = pl.duration(hours=pl.int_range(pl.len()) % 24)
PLANS = pl.Enum(["pro", "max", "basic", "unused"])


@pytest.mark.parametrize(
    ("plain", "old", "new"),
    [
        (TENTHS, TENTHS.cast(pl.Float32), TENTHS),
        (TENTHS, TENTHS, TENTHS.cast(pl.Float16)),
        (TENTHS, TENTHS.cast(pl.Decimal(9, 3)), TENTHS),
        (TENTHS, TENTHS.cast(pl.Decimal(9, 3)), TENTHS.cast(pl.Decimal(5, 1))),
        (STEPS, STEPS.cast(pl.Int8), STEPS.cast(pl.Float64)),
        (STEPS, (STEPS + 99).cast(pl.UInt64), STEPS + 99),
        (STEPS, STEPS.cast(pl.Int128), STEPS.cast(pl.Int16)),
        (STEPS, MOMENT.dt.date(), MOMENT.dt.date()),
        (STEPS, MOMENT.dt.date(), MOMENT),
        (STEPS, MOMENT.dt.cast_time_unit("ns") + SOME_HOURS, MOMENT.dt.date()),
        (STEPS, AROUND_1970.dt.date(), AROUND_1970 + SOME_HOURS),
        (STEPS, MOMENT.dt.date(), MOMENT.dt.replace_time_zone("Asia/Tokyo")),
        (STEPS, MOMENT.dt.replace_time_zone("UTC"), MOMENT.dt.date()),
        (STEPS, MOMENT.dt.cast_time_unit("ns"), MOMENT.dt.cast_time_unit("ms")),
        (STEPS, *(MOMENT.dt.convert_time_zone(zone) for zone in ("UTC", "Asia/Tokyo"))),
        (STEPS, pl.duration(hours=STEPS, time_unit="ms"), pl.duration(hours=STEPS)),
        (STEPS > 0, STEPS > 0, (STEPS > 0).cast(pl.Int8)),
        ("plan", pl.col("plan").cast(PLANS), pl.col("plan").cast(pl.Categorical)),
        ("plan", "plan", pl.col("plan").cast(PLANS)),
    ],
)
def test_the_type_of_a_column_does_not_matter(plain, old, new):
    def table(before, now):
        return NOW.select("tier", v=now).eval.drift(
            "v", reference=BEFORE.select("tier", v=before), by="tier"
        )

    assert_frame_equal(table(old, new), table(plain, plain))


def test_dates_against_times_of_day_in_a_zone_are_refused_with_a_fix_that_works():
    dates = BEFORE.select(v=MOMENT.dt.date())
    in_tokyo = MOMENT.dt.replace_time_zone("Asia/Tokyo")
    times = BEFORE.select(v=in_tokyo.dt.convert_time_zone("UTC"))  # 15:00 on the day before
    for before, now in (dates, times), (times, dates):
        with pytest.raises(pe.EvalError, match=r"'v' is a Date on one side.*convert_time_zone"):
            now.eval.drift(reference=before)
    fixed = times.select(pl.col("v").dt.convert_time_zone("Asia/Tokyo").dt.date())
    assert fixed.eval.drift(reference=dates)["psi"].item() == 0


def test_a_key_may_be_a_date_on_one_side_and_midnight_on_the_other():
    start = pl.lit(datetime(2026, 1, 1)) + pl.duration(days="tier")

    def table(before, now):
        reference = BEFORE.with_columns(cohort=before)
        return NOW.with_columns(cohort=now).eval.drift("x", reference=reference, by="cohort")

    day = start.dt.date()
    assert_frame_equal(table(start, day), table(day, day))
    assert_frame_equal(table(day, start), table(day, day))
    with pytest.raises(pe.EvalError, match="The key 'cohort' is Datetime"):
        table(day, start + timedelta(hours=12))


def test_segments_on_one_side_stay_with_nulls():
    before = pl.DataFrame({"g": ["both", "gone", None], "x": 1}).cast({"g": pl.Categorical})
    now = pl.DataFrame({"x": 1, "g": ["both", "new", None], "t": [1, 2, 2]})
    table = now.eval.drift("x", reference=before, by="g", time="t")
    assert table.select("g", "t", "n_reference", "n", "psi", "p_adjusted", "verdict").rows() == [
        ("both", 1, 1, 1, 0, 1, "unclear"),
        ("both", 2, 1, 0, None, None, None),
        ("gone", 1, 1, 0, None, None, None),
        ("gone", 2, 1, 0, None, None, None),
        ("new", 1, 0, 0, None, None, None),
        ("new", 2, 0, 1, None, None, None),
        (None, 1, 1, 0, None, None, None),
        (None, 2, 1, 1, 0, 1, "unclear"),
    ]


@pytest.mark.parametrize("options", [{}, {"weight": "w", "cluster": "customer"}])
@pytest.mark.parametrize("keys", [{}, {"by": "tier"}, {"time": "week", "overall": True}])
def test_no_current_rows(keys, options):
    table = (
        NOW.clear().lazy().eval.drift("x", "plan", reference=BEFORE, **keys, **options).collect()
    )
    assert table["n_reference"].sum() == 2 * BEFORE.height
    assert table.select("n", "psi", "verdict").unique().rows() == [(0, None, None)]


@pytest.mark.parametrize("options", [{}, {"weight": "w", "cluster": "customer"}])
def test_each_and_overall_give_the_rows_of_separate_calls(options):
    def table(**keys):
        return NOW.eval.drift("x", "plan", reference=BEFORE, time="week", **keys, **options)

    each = table(by=pe.Each("region", ["tier", "region"]), overall=True)
    assert each.columns == ["region", "tier", "week", "segment", "is_overall", *COLUMNS]
    parts = [table(by="region"), table(by=["tier", "region"]), table()]
    shared = ["region", "tier", "week", *COLUMNS[:5]]
    assert_frame_equal(each[shared], pl.concat(parts, how="diagonal")[shared])
    assert each["p_adjusted"].min() == pytest.approx(each["p_value"].min() * each.height)


def test_selectors_leave_out_the_columns_that_have_a_role():
    def names(*columns):
        roles = {"by": "tier", "time": (pl.col("week") // 2).alias("t"), "weight": "w"}
        table = NOW.eval.drift(*columns, reference=BEFORE[:, ::-1], cluster="customer", **roles)
        return table["column"].unique(maintain_order=True).to_list()

    assert names() == ["region", "x", "plan"]
    assert names(cs.numeric()) == ["x"]
    assert names(["w", "plan"], cs.string(), pl.col("x").abs().alias("size")) == [
        "w",
        "plan",
        "region",
        "size",
    ]


def test_odd_names():
    names = {"x": "*", "plan": "bin", "region": "^a$", "week": "", "w": "column 0"}
    now, before = (side.rename(names, strict=False) for side in (NOW, BEFORE))
    odd = now.eval.drift("*", "bin", reference=before, by="^a$", time="", weight="column 0")
    plain = NOW.eval.drift("x", "plan", reference=BEFORE, by="region", time="week", weight="w")
    assert odd.columns[:2] == ["^a$", ""]
    assert odd["p_value"].to_list() == pytest.approx(plain["p_value"].to_list())


def test_whole_weights_give_the_psi_of_repeated_rows():
    def repeated(log):
        return log[np.repeat(np.arange(log.height), log["w"])]

    columns = "x", "plan", TENTHS.clip(0).alias("tied")
    weighted = NOW.eval.drift(*columns, reference=BEFORE, by="tier", weight="w")
    plain = repeated(NOW).eval.drift(*columns, reference=repeated(BEFORE), by="tier")
    assert weighted["psi"].to_numpy() == pytest.approx(plain["psi"].to_numpy())
    assert weighted["n"].sum() == 3 * NOW.height


@pytest.mark.parametrize("weights", [(1 / 3, 1 / 3), (Decimal("0.5"), 1e90)])
def test_equal_weights_and_single_row_clusters_change_nothing(weights):
    before, now = (
        side[:500].with_row_index().with_columns(w=weight)
        for side, weight in zip((BEFORE, NOW), weights, strict=True)
    )
    plain = now.eval.drift("x", "plan", reference=before, by="region")
    for options in {"weight": "w"}, {"cluster": "index"}, {"weight": "w", "cluster": "index"}:
        found = now.eval.drift("x", "plan", reference=before, by="region", **options)
        assert_frame_equal(found, plain)


def test_rows_with_no_weight_are_left_out():
    extra = NOW[:3].with_columns(x=99.0, plan=pl.lit("odd"), w=pl.Series([None, NAN, 0.0]))
    now = pl.concat([NOW, extra], how="vertical_relaxed")
    found, plain = (own.eval.drift("x", "plan", reference=BEFORE, weight="w") for own in (now, NOW))
    assert_frame_equal(found, plain.with_columns(pl.col("n") + 1))


def test_copies_of_a_row_in_one_cluster_add_no_evidence():
    before, now = (side.with_row_index() for side in (BEFORE, NOW))
    once = now.eval.drift("x", "plan", reference=before)
    now, before = (pl.concat([side] * 5) for side in (now, before))
    copied = now.eval.drift("x", "plan", reference=before, cluster=pl.struct("index", "plan"))
    assert copied["psi"].to_list() == pytest.approx(once["psi"].to_list())
    assert np.log(copied["p_value"].to_numpy()) == pytest.approx(np.log(once["p_value"]), rel=0.05)


def test_one_cluster_has_no_test():
    row = NOW.eval.drift("x", reference=BEFORE, by="tier", cluster="tier").row(0, named=True)
    assert row["psi"] > 0
    assert (row["p_value"], row["verdict"]) == (None, None)


@pytest.mark.parametrize("options", [{}, {"weight": "w", "cluster": "customer"}])
def test_a_lazy_scan_is_read_once_in_batches_and_only_at_collect(small_batches, options):
    now, seen = features(100_000, 3).sort("plan", "week"), Counter()

    def watched(side, name):
        def count(batch):
            seen[name] += batch.height
            return batch

        return side.lazy().map_batches(count, streamable=True)

    options = options | {"by": pe.Each("region", "tier"), "time": "week", "overall": True}
    lazy = watched(now, "now").eval.drift(
        "x", "plan", reference=watched(BEFORE, "before"), **options
    )
    eager = now.eval.drift("x", "plan", reference=BEFORE, **options)
    assert lazy.collect_schema() == eager.schema
    assert "eval.drift" in lazy.explain()
    assert not seen
    assert_frame_equal(lazy.collect(), eager)
    assert seen == {"now": now.height, "before": BEFORE.height}


@pytest.mark.parametrize(
    "convert",
    [pl.DataFrame.lazy, pl.DataFrame.to_pandas, lambda log: pa.dataset.dataset(log.to_arrow())],
)
def test_any_data_can_be_the_reference(convert):
    found = NOW.eval.drift("x", "plan", reference=convert(BEFORE), by="region")
    assert_frame_equal(found, NOW.eval.drift("x", "plan", reference=BEFORE, by="region"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": BEFORE.drop("x")}, 'reference lacks a column.*"x"'),
        (
            {"reference": BEFORE.lazy().drop("tier"), "by": "tier"},
            'reference lacks a column.*"tier"',
        ),
        ({"reference": BEFORE.lazy().drop("w"), "weight": "w"}, 'reference lacks a column.*"w"'),
        ({"reference": BEFORE.cast({"tier": pl.String}), "by": "tier"}, "'tier' is Int64 here"),
        ({"reference": [1, 2]}, "not list"),
        ({"reference": BEFORE.eval.regression("x", "w")}, "not RegressionTask"),
        ({"bins": 1}, "at least 2"),
        ({"bins": 2.5}, "whole number"),
        ({"bins": []}, "0 edges"),
        ({"bins": [0, NAN]}, "takes numbers"),
        ({"ci": 95}, "between 0 and 1"),
        ({"by": "tier", "time": "tier"}, "both by= and time="),
        ({"by": pl.col("tier").alias("psi")}, "also the name of a result column"),
        ({"columns": [cs.temporal()]}, "No column is selected"),
        ({"columns": ["x", pl.col("x").abs()]}, "Two columns are named 'x'"),
        ({"columns": [3]}, "not int"),
    ],
)
def test_bad_arguments_fail_at_the_call(arguments, message):
    options = {"reference": BEFORE, "columns": ["x"]} | arguments
    columns = options.pop("columns")
    with pytest.raises(pe.EvalError, match=message):
        NOW.lazy().eval.drift(*columns, **options)


@pytest.mark.parametrize(
    ("before", "now", "message"),
    [
        (BEFORE.clear(), NOW, "The reference has no rows"),
        (BEFORE.lazy().filter(False), NOW, "The reference has no rows"),
        (BEFORE.with_columns(w=0), NOW, "no rows that weigh more than 0"),
        (BEFORE.cast({"x": pl.String}), NOW, "'x' is Float64 here.*reference's String"),
        (BEFORE, NOW.with_columns(x=date(2026, 1, 1)), "'x' is Date here.*reference's Float64"),
        (BEFORE.with_columns(w=-1), NOW, "In the reference: 'w' holds -1.0"),
        (BEFORE, NOW.with_columns(w=INF), "'w' holds inf"),
        (BEFORE, NOW.with_columns(w=1e200), "Rescale them"),
        (BEFORE, NOW.with_columns(w="plan"), "'w' must hold numbers"),
        (BEFORE, NOW.with_columns(customer=None), "cluster= is null"),
        (BEFORE, NOW.with_columns(customer=float("nan")), "cluster= is null or NaN"),
    ],
)
def test_bad_data_fails_at_collect(before, now, message):
    lazy = now.lazy().eval.drift("x", reference=before, weight="w", cluster="customer")
    with pytest.raises(pe.EvalError, match=message):
        lazy.collect()


def test_a_column_that_the_current_rows_lack_is_polars_own_error():
    with pytest.raises(pl.exceptions.ColumnNotFoundError):
        NOW.lazy().eval.drift("y", reference=BEFORE)
