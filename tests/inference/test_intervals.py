"""Confidence intervals: against R, SciPy and statsmodels, and laws over the whole catalogue."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe
from polars_eval.kinds import KINDS as ALL_KINDS

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the reference data is not here")
KINDS = ["binary", "multiclass", "regression"]
COUNTS = ["tp", "fp", "fn", "tn"]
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
def test_delong_matches_proc():
    expected = records("auc_ci_low", "auc_ci_high")
    assert len(expected) == 20
    for r in expected:
        log = pl.read_parquet(DATA / f"{r['data']}.parquet")
        score = pl.col(r["estimate"]).cast(pl.String).cast(pl.Float64)
        task = log.eval.binary(r["truth"], score=score, positive=r["positive"])
        found = task.metrics("roc_auc", "gini", by=r["by"], ci=r["conf_level"])
        found = found.filter(pl.col(r["by"]) == r["group"]) if r["by"] else found
        end = r["metric"].removeprefix("auc_ci")
        assert found[f"roc_auc{end}"].item() == pytest.approx(r["value"], rel=1e-10)
        assert found[f"gini{end}"].item() == pytest.approx(2 * r["value"] - 1, rel=1e-9)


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


def test_weights_use_the_effective_size_of_the_denominator():
    log = pl.DataFrame({"y": [1, 1, 1, 0], "p": [1, 0, 1, 0], "w": [1.0, 2.0, 3.0, 100.0]})
    found = log.eval.binary("y", "p", weight="w").metrics("recall", ci=0.95)
    size = 6**2 / 14
    assert ends(found, "recall") == pytest.approx(
        proportion_confint(size * 4 / 6, size, 0.05, "wilson")
    )


@pytest.mark.parametrize(("scores", "hits"), [(range(8), 3), (range(8, 0, -1), 0), ([1] * 8, 1.5)])
def test_an_auc_with_no_spread_gets_wilson_on_the_rarer_class(scores, hits):
    log = pl.DataFrame({"y": [0] * 5 + [1] * 3, "s": scores})
    found = log.eval.binary("y", score="s").metrics("roc_auc", ci=0.95)
    assert ends(found, "roc_auc") == pytest.approx(proportion_confint(hits, 3, 0.05, "wilson"))


def generate(kind, rows, segments=1, seed=0):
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


def task(kind, log, **options):
    if kind == "binary":
        return log.eval.binary("y", score="s", **options)
    if kind == "multiclass":
        return log.eval.multiclass("y", scores="s", classes=[0, 1, 2], **options)
    return log.eval.regression("y", "s", **options)


def every(kind):
    return {m.name: m for m in (entry.example for entry in ALL_KINDS[kind].metrics)}


def test_bias_gets_the_t_interval():
    log = generate("regression", 12)
    expected = stats.ttest_1samp(log["s"] - log["y"], 0).confidence_interval(0.9)
    assert ends(task("regression", log).metrics("bias", ci=0.9), "bias") == pytest.approx(expected)


def test_the_median_interval_covers_by_the_binomial_law():
    for rows in 10, 25, 101:
        log = pl.DataFrame({"y": 0, "s": np.arange(1, rows + 1)})
        low, high = ends(task("regression", log).metrics("median_ae", ci=0.95), "median_ae")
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
    log = generate(kind, 3000)
    columns = log["y"].to_numpy(), log["s"].to_numpy()
    options = {"paired": True, "n_resamples": 1000, "method": "percentile", "random_state": 0}
    low, high = stats.bootstrap(columns, measure, **options).confidence_interval
    for ci in 0.95, pe.Bootstrap():
        found = ends(task(kind, log).metrics(name, ci=ci), name)
        assert found == pytest.approx((low, high), abs=0.12 * (high - low))


def test_the_delta_method_matches_the_variance_of_mean_recall():
    log = generate("multiclass", 3000)
    matrix = sk.confusion_matrix(log["y"], log["s"].arr.arg_max())
    recall = matrix.diagonal() / matrix.sum(axis=1)
    error = np.sqrt(np.sum(recall * (1 - recall) / matrix.sum(axis=1))) / 3
    found = task("multiclass", log).metrics("recall_macro", ci=0.95)
    assert ends(found, "recall_macro") == pytest.approx(
        stats.norm.interval(0.95, recall.mean(), error)
    )


def test_pooling_scores_keeps_the_top_of_a_ranking_with_rare_positives():
    random = np.random.default_rng(0)
    y = np.arange(8000) < 80
    rare = pl.DataFrame({"y": y, "s": random.normal(3.0 * y)}).eval.binary("y", score="s")
    names = ["average_precision", "ks", "partial_auc_0.01"]
    pooled, full = (rare.metrics(names, ci=ci) for ci in (0.95, pe.Bootstrap()))
    for name in names:
        low, high = ends(full, name)
        assert ends(pooled, name) == pytest.approx((low, high), abs=0.1 * (high - low))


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
        generate(kind, rows, 6, rows).with_columns(pl.col("g") + 10 * rows)
        for rows in (1, 2, 6, 20)
    )
    found = task(kind, log).metrics(list(every(kind)), by="g", overall=True, ci=CIS[ci])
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
    found = task("binary", log).metrics(names, ci=CIS[ci])
    assert all(ends(found, name)[0] < 0.8 and ends(found, name)[1] == 1 for name in names)


@everywhere
def test_row_order_other_segments_and_the_scale_of_weights_do_not_matter(kind, ci):
    log = generate(kind, 40, 2)
    names = [name for name in every(kind) if name not in COUNTS]
    found = task(kind, log, weight="w").metrics(names, by="g", ci=CIS[ci])
    other = log.filter(g=1).sample(fraction=1, shuffle=True, seed=0).lazy()
    again = task(kind, other, weight=pl.col("w") * 1e6 / 3).metrics(names, by="g", ci=CIS[ci])
    assert_same(again.collect(), found[1:])


@everywhere
def test_count_equals_repeated_rows_and_zero_weight_equals_none(kind, ci):
    log = generate(kind, 30)
    repeated = log[np.repeat(np.arange(log.height), log["k"])]
    expected = task(kind, repeated).metrics(list(every(kind)), ci=CIS[ci])
    assert_same(task(kind, log, count="k").metrics(list(every(kind)), ci=CIS[ci]), expected)
    padded = pl.concat([repeated.with_columns(w=1.0), log.with_columns(w=0.0)])
    found = task(kind, padded, weight="w").metrics(list(every(kind)), ci=CIS[ci])
    assert_same(found.drop("n").cast(pl.Float64), expected.drop("n").cast(pl.Float64))


@pytest.mark.parametrize(
    ("kind", "names"),
    [("binary", ["ks", "average_precision"]), ("multiclass", ["f1_macro", "mcc"])],
)
def test_the_laws_hold_where_large_segments_take_a_shortcut(kind, names):
    log = pl.concat([generate(kind, 30), generate(kind, 4000).with_columns(pl.col("g") + 1)])
    found = task(kind, log, weight="w", count="k").metrics(names, by="g", ci=0.95)
    repeated = log[np.repeat(np.arange(log.height), log["k"])].reverse()
    alone = [task(kind, repeated.filter(g=g), weight=pl.col("w") / 7) for g in (0, 1)]
    assert_same(pl.concat(t.metrics(names, by="g", ci=0.95) for t in alone), found)


@pytest.mark.parametrize("ci", CIS)
@pytest.mark.parametrize("rows", [60, 3000])
def test_an_interval_does_not_depend_on_the_other_metrics(ci, rows):
    names = ["mcc", "average_precision", "log_loss", "roc_auc", "ece"]
    scored = task("binary", generate("binary", rows))
    together = scored.metrics(names, ci=CIS[ci])
    for name in names:
        alone = scored.metrics(name, ci=CIS[ci])
        assert_same(alone, together.select(alone.columns))


@pytest.mark.parametrize("ci", CIS)
def test_prevalence_needs_no_threshold(ci):
    log = generate("binary", 400).with_columns(pl.col("s") * 100)
    expected = proportion_confint(log["y"].sum(), 400, 0.05, "jeffreys")
    found = task("binary", log).metrics("prevalence", ci=CIS[ci])
    assert ends(found, "prevalence") == pytest.approx(expected, abs=0.025)


@everywhere
def test_no_rows_give_no_interval(kind, ci):
    log = generate(kind, 4).with_columns(pl.when(False).then("y").alias("y"))
    names = [name for name in every(kind) if name not in COUNTS]
    for empty in log, log.clear():
        assert set(task(kind, empty).metrics(names, ci=CIS[ci]).row(0)[2:]) == {None}
    assert task(kind, log.clear()).metrics(names, by="g", ci=CIS[ci]).is_empty()


def test_one_vs_all_has_each_class_binary_interval():
    log = generate("multiclass", 80, 2)
    names = ["precision", "f1", "roc_auc", "brier"]
    found = task("multiclass", log, weight="w").one_vs_all(names, by="g", ci=0.9)
    for label in range(3):
        truth, columns = pl.col("y") == label, "^(precision|f1|roc_auc|brier).*$"
        flags = log.eval.binary(truth, pl.col("s").arr.arg_max() == label, weight="w")
        scores = log.eval.binary(truth, score=pl.col("s").arr.get(label), weight="w")
        for binary, own in (flags, names[:2]), (scores, names[2:]):
            expected = binary.metrics(own, by="g", ci=0.9).select(columns)
            assert_same(found.filter(class_label=label).select(expected.columns), expected)


@pytest.mark.parametrize("rows", [60, 3000])
def test_one_vs_all_resamples_like_the_binary_task(rows):
    log = pl.concat(
        [generate("multiclass", rows), generate("multiclass", 9).with_columns(pl.col("g") + 1)]
    )
    found = task("multiclass", log).one_vs_all("mcc", "average_precision", by="g", ci=0.95)
    binary = log.filter(g=0).eval.binary(pl.col("y") == 2, pl.col("s").arr.arg_max() == 2)
    low, high = ends(binary.metrics("mcc", ci=0.95), "mcc")
    found = found.filter(g=0, class_label=2)
    assert ends(found, "mcc") == pytest.approx((low, high), abs=0.12 * (high - low))


def test_copies_within_a_cluster_add_no_certainty():
    log = generate("binary", 200).with_row_index("customer")
    copies = task("binary", pl.concat([log] * 25))
    for name in "recall", "roc_auc", "brier":
        honest = np.ptp(ends(task("binary", log).metrics(name, ci=0.95), name))
        clustered = copies.metrics(name, ci=pe.Bootstrap(cluster="customer"))
        assert np.ptp(ends(clustered, name)) == pytest.approx(honest, rel=0.2)
        assert np.ptp(ends(copies.metrics(name, ci=0.95), name)) < honest / 4


def test_one_cluster_gives_no_interval():
    found = task("binary", generate("binary", 50)).metrics("f1", ci=pe.Bootstrap(cluster="g"))
    assert ends(found, "f1") == (None, None)


def test_a_formula_gets_an_interval_and_the_seed_decides_it():
    profit = (50 * pl.col("tp") - 5 * pl.col("fp")).alias("profit")
    counted = of_counts(490, 60, 960, 8490)
    error = np.sqrt(50**2 * 490 + 5**2 * 60 - 24200**2 / 10_000)
    one, same, other = (
        ends(counted.metrics(profit, ci=pe.Bootstrap(seed=seed)), "profit") for seed in (1, 1, 2)
    )
    assert one == pytest.approx(stats.norm.interval(0.95, 24200, error), abs=0.3 * error)
    assert one == same != other


@pytest.mark.parametrize("ci", [0, 1, 95, True, "0.95", float("nan")])
def test_a_wrong_level_is_refused_at_the_call(ci):
    with pytest.raises(pe.EvalError, match="ci"):
        task("binary", generate("binary", 4).lazy()).metrics(ci=ci)


@pytest.mark.parametrize("options", [{"level": 95}, {"resamples": 1}, {"seed": -1}, {"cluster": 3}])
def test_wrong_bootstrap_options_are_refused(options):
    with pytest.raises(pe.EvalError, match=next(iter(options))):
        pe.Bootstrap(**options)


def test_a_null_cluster_is_refused():
    ci = pe.Bootstrap(cluster=pl.when(pl.col("id") > 0).then("id"))
    with pytest.raises(pe.EvalError, match="cluster"):
        task("binary", generate("binary", 9)).metrics(ci=ci)
