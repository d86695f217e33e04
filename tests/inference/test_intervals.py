"""Confidence intervals: against R, SciPy and statsmodels, and laws over the whole catalogue."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prediction_logs import OF_VALUES, metric_names, task_on
from reference_data import DATA, needs_data
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics as sk
from statsmodels.regression.linear_model import WLS
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe
from polars_eval.kinds import KINDS as ALL_KINDS

KINDS = ["binary", "multiclass", "regression"]
COUNTS = ["tp", "fp", "fn", "tn", "tp_value", "fp_value", "fn_value", "tn_value"]
NO_INTERVAL = ("max_error", "ece")


def records(*metrics):
    found = json.loads((DATA / "expected.json").read_text())["records"]
    return [record for record in found if record["metric"] in metrics]


def ends(table, name):
    return table.select(f"{name}_low", f"{name}_high").row(0)


def of_counts(tp, fp, fn, tn):
    log = pl.DataFrame({"y": [1, 0, 1, 0], "p": [1, 1, 0, 0], "count": [tp, fp, fn, tn]})
    return log.eval.binary("y", "p", count="count")


@needs_data
def test_auc_approaches_procs_delong_interval_as_the_rarer_class_grows():
    expected = records("auc_ci_low", "auc_ci_high")
    assert len(expected) == 20
    for r in expected:
        log = pl.read_parquet(DATA / f"{r['data']}.parquet")
        log = log.filter(pl.col(r["by"]) == r["group"]) if r["by"] else log
        score = pl.col(r["estimate"]).cast(pl.String).cast(pl.Float64)
        positives = (log[r["truth"]] == r["positive"]).sum()
        rarer, end = min(positives, log.height - positives), r["metric"].removeprefix("auc_ci")
        if r["value"] == 1:  # pROC has clipped this end, so it shows no standard error.
            continue
        # Ten thousand copies of each row divide DeLong's standard error by 100, apart from his
        # n - 1 in place of n.
        task = log.eval.binary(r["truth"], score=score, positive=r["positive"], count=pl.lit(10**4))
        found = task.metrics("roc_auc", "gini", ci=r["conf_level"]).row(0, named=True)
        reach = 100 * (found[f"roc_auc{end}"] - found["roc_auc"])
        assert reach == pytest.approx(r["value"] - found["roc_auc"], rel=0.005 + 0.6 / rarer)
        assert found[f"gini{end}"] == pytest.approx(2 * found[f"roc_auc{end}"] - 1)


def test_a_large_sample_has_delongs_interval():
    log = equal_segments("binary", 50_000).with_columns(pl.col("s").round(2))
    y, s = log["y"].to_numpy() == 1, log["s"].to_numpy()
    ranks = stats.rankdata(s)
    placements = [(ranks[own] - stats.rankdata(s[own])) / (~own).sum() for own in (y, ~y)]
    error = np.hypot(*map(stats.sem, placements))
    expected = stats.norm.interval(0.95, sk.roc_auc_score(y, s), error)
    found = full_task("binary", log).metrics("roc_auc", ci=0.95)
    assert ends(found, "roc_auc") == pytest.approx(expected, abs=0.02 * error)


@needs_data
def test_wilson_matches_r():
    log = pl.read_parquet(DATA / "churn_knn.parquet")
    task = log.eval.binary("churn", score="p_churn", positive="yes")
    found = task.metrics("sensitivity", "precision", ci=0.95)
    expected = {
        r["rate"] + r["metric"][6:]: r["value"] for r in records("wilson_low", "wilson_high")
    }
    assert found.select("^.*_(low|high)$").row(0, named=True) == pytest.approx(expected)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
@pytest.mark.parametrize("counts", [(49, 6, 96, 849), (0, 1, 2, 0), (3, 0, 0, 3)])
def test_wilson_matches_statsmodels(counts, level):
    tp, fp, fn, tn = counts
    shares = {
        "recall": (tp, tp + fn),
        "precision": (tp, tp + fp),
        "fpr": (fp, fp + tn),
        "npv": (tn, tn + fn),
        "accuracy": (tp + tn, sum(counts)),
        "prevalence": (tp + fn, sum(counts)),
    }
    found = of_counts(*counts).metrics(list(shares), ci=level)
    for name, share in shares.items():
        expected = proportion_confint(*share, 1 - level, "wilson")
        assert ends(found, name) == pytest.approx(expected, abs=1e-12)


def test_small_and_pre_aggregated_samples():
    assert ends(of_counts(0, 0, 2, 0).metrics(ci=0.95), "recall") == pytest.approx(
        (0, 0.6576), 1e-4
    )
    found = of_counts(49, 6, 96, 849).metrics(ci=0.95)
    assert found["n"].item() == 1000
    assert ends(found, "recall") == pytest.approx((0.2660, 0.4182), abs=1e-4)


def test_weights_that_are_equal_within_each_class_leave_recall_with_wilsons_interval():
    log = pl.DataFrame({"y": [1, 1, 1, 0, 0], "p": [1, 0, 1, 0, 1], "w": [2.0] * 3 + [100.0] * 2})
    found = log.eval.binary("y", "p", weight="w").metrics("recall", ci=0.95)
    assert ends(found, "recall") == pytest.approx(proportion_confint(2, 3, 0.05, "wilson"))


def test_a_large_weighted_sample_has_the_sandwich_interval():
    """The weights follow the outcome, so the effective size (Σw)²/Σw² would be wrong here."""
    log = equal_segments("binary", 50_000).with_columns(w=pl.col("w") * (10 - 9 * pl.col("y")))
    flagged = log.filter(pl.col("s") >= 0.5)
    fit = WLS(flagged["y"].to_numpy(), np.ones(flagged.height), flagged["w"].to_numpy()).fit(
        cov_type="HC0"
    )
    found = full_task("binary", log, weight="w").metrics("precision", ci=0.95)
    assert ends(found, "precision") == pytest.approx(fit.conf_int()[0], abs=0.04 * fit.bse[0])


def test_multiclass_accuracy_has_the_sandwich_interval_where_misses_weigh_more():
    hit = pl.col("s").arr.arg_max() == pl.col("y")
    log = equal_segments("multiclass", 50_000).with_columns(
        hit=1.0 * hit, w=pl.col("w") * (5 - 4 * hit)
    )
    fit = WLS(log["hit"].to_numpy(), np.ones(log.height), log["w"].to_numpy()).fit(cov_type="HC0")
    found = full_task("multiclass", log, weight="w").metrics("accuracy", ci=0.95)
    assert ends(found, "accuracy") == pytest.approx(fit.conf_int()[0], abs=0.04 * fit.bse[0])


@pytest.mark.parametrize(("scores", "hits"), [(range(8), 3), (range(8, 0, -1), 0)])
def test_a_perfect_ranking_is_about_as_certain_as_wilson_on_the_rarer_class(scores, hits):
    log = pl.DataFrame({"y": [0] * 5 + [1] * 3, "s": scores})
    found = log.eval.binary("y", score="s").metrics("roc_auc", ci=0.95)
    expected = proportion_confint(hits, 3, 0.05, "wilson")
    assert ends(found, "roc_auc") == pytest.approx(expected, abs=0.02)


def test_a_few_tied_scores_leave_auc_uncertain_on_both_sides():
    log = pl.DataFrame({"y": [0] * 5 + [1] * 3, "s": 1})
    low, high = ends(log.eval.binary("y", score="s").metrics("roc_auc", ci=0.95), "roc_auc")
    assert low == pytest.approx(1 - high)
    assert low < 3 / 8  # One more positive, below all the rest, would give this AUC.


def equal_segments(kind, rows, segments=1, seed=0):
    """Each segment has `rows` rows and a model with some skill. Pairs of rows share an `id`."""
    random, size = np.random.default_rng(seed), rows * segments
    if kind == "regression":
        y = random.lognormal(2, 0.5, size)
        s = y * random.lognormal(0, 0.2, size)
    elif kind == "multiclass":
        y = random.integers(3, size=size)
        s = softmax(random.normal(1.5 * np.eye(3)[y]), axis=1)
    else:
        y = random.integers(2, size=size)
        s = expit(random.normal(1.5 * y - 0.75)).round(6)
    return pl.DataFrame({"g": np.arange(size) // rows, "y": y, "s": s}).with_columns(
        w=random.lognormal(0, 0.5, size), k=random.integers(4, size=size), id=np.arange(size) // 2
    )


def full_task(kind, log, **options):
    """A binary task gets a `value`, so that it has every metric."""
    value = {"value": pl.col("s").abs() * 7 + 1} if kind == "binary" else {}
    return task_on(kind, log, "s", **value, **options)


def every(kind):
    return {
        name: ALL_KINDS[kind].find(name)
        for name in metric_names(kind) + OF_VALUES * (kind == "binary")
    }


def test_bias_gets_the_t_interval():
    log = equal_segments("regression", 12)
    expected = stats.ttest_1samp(log["s"] - log["y"], 0).confidence_interval(0.9)
    assert ends(full_task("regression", log).metrics("bias", ci=0.9), "bias") == pytest.approx(
        expected
    )


def test_the_median_interval_covers_by_the_binomial_law():
    for rows in 10, 25, 101:
        log = pl.DataFrame({"y": 0, "s": np.arange(1, rows + 1)})
        low, high = ends(full_task("regression", log).metrics("median_ae", ci=0.95), "median_ae")
        held = stats.binom.cdf(high - 1, rows, 0.5) - stats.binom.cdf(low - 1, rows, 0.5)
        assert 0.95 <= held < 0.99


@pytest.mark.parametrize(
    ("kind", "name", "measure"),
    [
        ("binary", "mcc", lambda y, s: np.corrcoef(y, s >= 0.5)[0, 1]),
        (
            "binary",
            "average_precision",
            lambda y, s: np.average(
                (ranked := y[np.argsort(-s)]).cumsum() / np.arange(1, len(y) + 1), weights=ranked
            ),
        ),
        ("regression", "r2", lambda y, s: 1 - np.mean((y - s) ** 2) / y.var()),
        ("regression", "rmse", lambda y, s: np.mean((y - s) ** 2) ** 0.5),
        ("regression", "wape", lambda y, s: abs(y - s).sum() / y.sum()),
        ("regression", "pearson", lambda y, s: np.corrcoef(y, s)[0, 1]),
    ],
)
def test_large_samples_agree_with_scipys_bootstrap(kind, name, measure):
    log = equal_segments(kind, 3000)
    if kind == "regression":  # Errors with a heavy tail would get an allowance for it.
        log = log.with_columns(s=pl.col("y") + np.random.default_rng(1).normal(0, 2, log.height))
    columns = log["y"].to_numpy(), log["s"].to_numpy()
    options = {"paired": True, "n_resamples": 1000, "method": "percentile", "random_state": 0}
    low, high = stats.bootstrap(columns, measure, **options).confidence_interval
    for ci in 0.95, pe.Bootstrap():
        found = ends(full_task(kind, log).metrics(name, ci=ci), name)
        assert found == pytest.approx((low, high), abs=0.12 * (high - low))


def test_heavy_errors_raise_only_the_upper_end_beyond_scipys_bootstrap():
    log = equal_segments("regression", 3000)
    squares = (log["s"] - log["y"]).to_numpy() ** 2
    options = {"n_resamples": 1000, "method": "percentile", "random_state": 0}
    low, high = stats.bootstrap([squares], np.mean, **options).confidence_interval
    found = ends(full_task("regression", log).metrics("mse", ci=0.95), "mse")
    assert found[0] == pytest.approx(low, abs=0.12 * (high - low))
    assert high < found[1] < high + (high - low) / 4


def test_a_large_sample_has_the_binomial_variance_of_mean_recall():
    log = equal_segments("multiclass", 30_000)
    matrix = sk.confusion_matrix(log["y"], log["s"].arr.arg_max())
    recall = matrix.diagonal() / matrix.sum(axis=1)
    error = np.sqrt(np.sum(recall * (1 - recall) / matrix.sum(axis=1))) / 3
    found = full_task("multiclass", log).metrics("recall_macro", ci=0.95)
    assert ends(found, "recall_macro") == pytest.approx(
        stats.norm.interval(0.95, recall.mean(), error), abs=0.02 * error
    )


def test_the_bootstrap_adds_little_to_ranking_intervals_with_rare_positives():
    random = np.random.default_rng(0)
    y = np.arange(8000) < 80
    rare = pl.DataFrame({"y": y, "s": random.normal(3.0 * y)}).eval.binary("y", score="s")
    names = ["average_precision", "ks", "partial_auc_0.01"]
    closed, full = (rare.metrics(names, ci=ci) for ci in (0.95, pe.Bootstrap()))
    for name in names:
        low, high = ends(full, name)
        assert ends(closed, name) == pytest.approx((low, high), abs=0.1 * (high - low))


CIS = {
    "level": 0.95,
    "bootstrap": pe.Bootstrap(resamples=50),
    "clusters": pe.Bootstrap(resamples=50, cluster="id"),
}
everywhere = pytest.mark.parametrize(("kind", "ci"), [(k, c) for k in KINDS for c in CIS])


def assert_same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-7, abs_tol=1e-9)


@everywhere
def test_intervals_are_in_range_and_never_a_point(kind, ci):
    log = pl.concat(
        equal_segments(kind, rows, 6, rows).with_columns(pl.col("g") + 10 * rows)
        for rows in (1, 2, 6, 20)
    )
    found = full_task(kind, log).metrics(list(every(kind)), by="g", overall=True, ci=CIS[ci])
    for name, metric in every(kind).items():
        value, low, high = (pl.col(name + end) for end in ("", "_low", "_high"))
        floor, ceiling = metric.range
        sound = (floor <= low) & (low <= value) & (value <= high) & (high <= ceiling) & (low < high)
        absent = low.is_null() & high.is_null()
        if name in NO_INTERVAL:
            law = absent
        else:
            law = sound.fill_null(False) | (absent & (value.is_null() | (pl.col("n") <= 6)))
        assert found.filter(~law).select("n", value, low, high).rows() == [], name


@pytest.mark.parametrize("ci", CIS)
def test_a_perfect_small_sample_is_not_certain(ci):
    log = pl.DataFrame({"y": [1, 0] * 3, "s": [0.9, 0.1, 0.8, 0.2, 0.7, 0.3], "id": range(6)})
    names = ["f1", "mcc", "recall", "roc_auc", "average_precision", "ks", "fbeta_2"]
    found = full_task("binary", log).metrics(names, ci=CIS[ci])
    assert all(ends(found, name)[0] < 0.8 and ends(found, name)[1] == 1 for name in names)


@everywhere
def test_row_order_other_segments_and_the_scale_of_weights_do_not_matter(kind, ci):
    log = equal_segments(kind, 40, 2)
    names = [name for name in every(kind) if name not in COUNTS]
    found = full_task(kind, log, weight="w").metrics(names, by="g", ci=CIS[ci])
    other = log.filter(g=1).sample(fraction=1, shuffle=True, seed=0).lazy()
    again = full_task(kind, other, weight=pl.col("w") * 1e6 / 3).metrics(names, by="g", ci=CIS[ci])
    assert_same(again.collect(), found[1:])


@everywhere
def test_count_equals_repeated_rows_and_zero_weight_equals_none(kind, ci):
    log = equal_segments(kind, 30)
    repeated = log[np.repeat(np.arange(log.height), log["k"])]
    expected = full_task(kind, repeated).metrics(list(every(kind)), ci=CIS[ci])
    assert_same(full_task(kind, log, count="k").metrics(list(every(kind)), ci=CIS[ci]), expected)
    padded = pl.concat([repeated.with_columns(w=1.0), log.with_columns(w=0.0)])
    found = full_task(kind, padded, weight="w").metrics(list(every(kind)), ci=CIS[ci])
    assert_same(found.drop("n").cast(pl.Float64), expected.drop("n").cast(pl.Float64))


@pytest.mark.parametrize(
    ("kind", "names"),
    [("binary", ["ks", "average_precision"]), ("multiclass", ["f1_macro", "mcc"])],
)
def test_the_laws_hold_for_a_small_segment_beside_a_large_one(kind, names):
    log = pl.concat(
        [equal_segments(kind, 30), equal_segments(kind, 4000).with_columns(pl.col("g") + 1)]
    )
    found = full_task(kind, log, weight="w", count="k").metrics(names, by="g", ci=0.95)
    repeated = log[np.repeat(np.arange(log.height), log["k"])].reverse()
    alone = [full_task(kind, repeated.filter(g=g), weight=pl.col("w") / 7) for g in (0, 1)]
    assert_same(pl.concat(t.metrics(names, by="g", ci=0.95) for t in alone), found)


@pytest.mark.parametrize("ci", CIS)
@pytest.mark.parametrize("rows", [60, 3000])
def test_an_interval_does_not_depend_on_the_other_metrics(ci, rows):
    names = ["mcc", "average_precision", "log_loss", "roc_auc", "ece"]
    scored = full_task("binary", equal_segments("binary", rows))
    together = scored.metrics(names, ci=CIS[ci])
    for name in names:
        alone = scored.metrics(name, ci=CIS[ci])
        assert_same(alone, together.select(alone.columns))


@pytest.mark.parametrize("ci", CIS)
def test_prevalence_needs_no_threshold(ci):
    log = equal_segments("binary", 400).with_columns(pl.col("s") * 100)
    expected = proportion_confint(log["y"].sum(), 400, 0.05, "jeffreys")
    found = full_task("binary", log).metrics("prevalence", ci=CIS[ci])
    assert ends(found, "prevalence") == pytest.approx(expected, abs=0.025)


@everywhere
def test_no_rows_give_no_interval(kind, ci):
    log = equal_segments(kind, 4).with_columns(pl.when(False).then(pl.col("y", "s")))
    names = [name for name in every(kind) if name not in COUNTS]
    for empty in log, log.clear():
        assert set(full_task(kind, empty).metrics(names, ci=CIS[ci]).row(0)[2:]) == {None}
    assert full_task(kind, log.clear()).metrics(names, by="g", ci=CIS[ci]).is_empty()


def test_one_vs_all_has_each_class_binary_interval():
    log = equal_segments("multiclass", 80, 2)
    names = ["precision", "f1", "roc_auc", "brier"]
    found = full_task("multiclass", log, weight="w").one_vs_all(names, by="g", ci=0.9)
    for label in range(3):
        truth, columns = pl.col("y") == label, "^(precision|f1|roc_auc|brier).*$"
        flags = log.eval.binary(truth, pl.col("s").arr.arg_max() == label, weight="w")
        scores = log.eval.binary(truth, score=pl.col("s").arr.get(label), weight="w")
        for binary, own in (flags, names[:2]), (scores, names[2:]):
            expected = binary.metrics(own, by="g", ci=0.9).select(columns)
            assert_same(found.filter(class_label=label).select(expected.columns), expected)


@pytest.mark.parametrize("rows", [60, 3000])
def test_one_vs_all_has_the_binary_interval_of_mcc(rows):
    log = pl.concat(
        [
            equal_segments("multiclass", rows),
            equal_segments("multiclass", 9).with_columns(pl.col("g") + 1),
        ]
    )
    found = full_task("multiclass", log).one_vs_all("mcc", "average_precision", by="g", ci=0.95)
    binary = log.filter(g=0).eval.binary(pl.col("y") == 2, pl.col("s").arr.arg_max() == 2)
    low, high = ends(binary.metrics("mcc", ci=0.95), "mcc")
    found = found.filter(g=0, class_label=2)
    assert ends(found, "mcc") == pytest.approx((low, high))


def test_copies_within_a_cluster_add_no_certainty():
    log = equal_segments("binary", 200).with_row_index("customer")
    copies = full_task("binary", pl.concat([log] * 25))
    for name in "recall", "roc_auc", "brier":
        honest = np.ptp(ends(full_task("binary", log).metrics(name, ci=0.95), name))
        clustered = copies.metrics(name, ci=pe.Bootstrap(cluster="customer"))
        assert np.ptp(ends(clustered, name)) == pytest.approx(honest, rel=0.2)
        assert np.ptp(ends(copies.metrics(name, ci=0.95), name)) < honest / 4


def test_one_cluster_gives_no_interval():
    found = full_task("binary", equal_segments("binary", 50)).metrics(
        "f1", ci=pe.Bootstrap(cluster="g")
    )
    assert ends(found, "f1") == (None, None)


def test_a_formula_gets_an_interval_and_the_seed_decides_it():
    profit = (50 * pl.col("tp") - 5 * pl.col("fp")).alias("profit")
    counted = of_counts(490, 60, 960, 8490)
    error = np.sqrt(50**2 * 490 + 5**2 * 60 - 24200**2 / 10_000)
    closed, one, same, other = (
        ends(counted.metrics(profit, ci=ci), "profit")
        for ci in (0.95, *(pe.Bootstrap(resamples=10_000, seed=seed) for seed in (1, 1, 2)))
    )
    for found in closed, one:
        assert found == pytest.approx(stats.norm.interval(0.95, 24200, error), abs=0.15 * error)
    assert one == same != other


@pytest.mark.parametrize("ci", [0, 1, 95, True, "0.95", float("nan")])
def test_a_wrong_level_is_refused_at_the_call(ci):
    with pytest.raises(pe.EvalError, match="ci"):
        full_task("binary", equal_segments("binary", 4).lazy()).metrics(ci=ci)


@pytest.mark.parametrize("options", [{"level": 95}, {"resamples": 1}, {"seed": -1}, {"cluster": 3}])
def test_wrong_bootstrap_options_are_refused(options):
    with pytest.raises(pe.EvalError, match=next(iter(options))):
        pe.Bootstrap(**options)


def test_a_null_cluster_is_refused():
    ci = pe.Bootstrap(cluster=pl.when(pl.col("id") > 0).then("id"))
    with pytest.raises(pe.EvalError, match="cluster"):
        full_task("binary", equal_segments("binary", 9)).metrics(ci=ci)
