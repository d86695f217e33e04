"""`cluster=` in every verb, against statsmodels' cluster-robust errors and the jackknife."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prediction_logs import task_on
from scipy import stats
from scipy.special import expit, softmax
from statsmodels.regression.linear_model import WLS

import polars_eval as pe
from polars_eval.kernel import sorting

CUSTOMERS, ROWS_EACH = 400, 6
METRICS = {
    "binary": "accuracy precision recall f1 mcc kappa tp roc_auc average_precision "
    "partial_auc_0.3 log_loss brier",
    "multiclass": "accuracy recall_macro f1_macro f1_weighted mcc kappa_quadratic top_2_accuracy "
    "roc_auc_macro roc_auc_weighted average_precision_macro log_loss",
    "regression": "mse rmse mae bias r2 explained_variance pearson wape",
}
every_kind = pytest.mark.parametrize("kind", METRICS)
with_and_without_weights = pytest.mark.parametrize("weight", [None, "w"])


def repeat_customers(kind, customers=CUSTOMERS):
    """A customer's rows share their label, their region and most of their noise, but not `day`."""
    random, size = np.random.default_rng(1), customers * ROWS_EACH
    customer = np.arange(size) // ROWS_EACH

    def noise(*shape):
        shared = random.uniform(-1.5, 1.5, (customers, *shape))[customer]
        return shared + random.uniform(-0.9, 0.9, (size, *shape))

    y = random.integers(2 if kind == "binary" else 3, size=customers)[customer]
    if kind == "binary":
        old, new = (expit(noise() + skill * (y - 0.5)) for skill in (1.2, 1.4))
    elif kind == "multiclass":
        old, new = (softmax(noise(3) + skill * np.eye(3)[y], axis=1) for skill in (1.2, 1.4))
    else:
        y = 10 + 3 * noise()
        old, new = y + noise(), y + 0.95 * noise()
    return pl.DataFrame({"id": customer, "y": y, "old": old, "new": new}).with_columns(
        region=customer % 2, day=np.arange(size) % 3, w=random.uniform(0.5, 2, size)
    )


def expression(kind, **options):
    if kind == "binary":
        return pl.col("y").eval.binary(score="old", **options)
    if kind == "multiclass":
        return pl.col("y").eval.multiclass(scores="old", classes=[0, 1, 2], **options)
    return pl.col("y").eval.regression("old", **options)


def widths(table, names):
    return np.array([(table[f"{name}_high"] - table[f"{name}_low"]).item() for name in names])


def robust_fit(log, outcome, *predictors, weight=None):
    """A mean, or a regression on indicators, with errors that allow for the customers."""
    values = log.select(outcome=outcome, id="id", w=pl.col(weight) if weight else 1.0)
    design = np.column_stack([np.ones(log.height), *(log.select(p) for p in predictors)])
    model = WLS(1.0 * values["outcome"].to_numpy(), design, values["w"].to_numpy())
    return model.fit(cov_type="cluster", cov_kwds={"groups": values["id"].to_numpy()}, use_t=True)


def robust_width(log, outcome, weight=None):
    return np.ptp(robust_fit(log, outcome, weight=weight).conf_int()[0])


def assert_same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-7, abs_tol=1e-9)


def test_bias_has_statsmodels_cluster_robust_interval():
    log = repeat_customers("regression")
    fit = robust_fit(log, pl.col("old") - pl.col("y"))
    found = task_on("regression", log, "old", cluster="id").metrics("bias", ci=0.95)
    assert found.row(0)[3:] == pytest.approx(fit.conf_int()[0], abs=0.003 * fit.bse[0])


@every_kind
@with_and_without_weights
def test_intervals_and_comparisons_have_the_width_of_the_jackknife_over_customers(kind, weight):
    log, names = repeat_customers(kind), METRICS[kind].split()
    without = log.join(pl.DataFrame({"out": range(CUSTOMERS)}), how="cross")
    without = without.filter(pl.col("id") != pl.col("out"))

    def left_out(model):
        found = task_on(kind, without, model, weight=weight).metrics(names, by="out")
        if "tp" in names:  # The interval of a count takes the total weight as given.
            total = pl.col(weight).sum() if weight else pl.len()
            totals = without.group_by("out").agg(total).sort("out")[:, 1]
            found = found.with_columns(pl.col("tp") * log.select(total).item() / totals)
        return found.select(names).to_numpy()

    def width(values):
        return 2 * stats.t.isf(0.025, CUSTOMERS) * np.sqrt(CUSTOMERS - 1) * values.std(axis=0)

    clustered, old, new = (
        task_on(kind, log, "old", weight=weight, cluster="id"),
        *map(left_out, ("old", "new")),
    )
    assert widths(clustered.metrics(names, ci=0.95), names) == pytest.approx(width(old), rel=0.04)
    compared = clustered.compare("new", names)
    # These take the larger of two variances, so they can only be wider.
    guarded = np.isin(names, ["r2", "explained_variance", "pearson", "wape"])
    ratios = (compared["high"] - compared["low"]).to_numpy() / width(new - old)
    assert ratios[~guarded] == pytest.approx(1, abs=0.04)
    assert ratios[guarded] == pytest.approx(1.03, abs=0.06)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("binary", "ks"), ("multiclass", "roc_auc_ovo"), ("regression", "median_ae")],
)
def test_copies_of_a_row_add_no_certainty(kind, name):
    log = repeat_customers(kind).gather_every(ROWS_EACH)
    copies = task_on(kind, pl.concat([log] * 9), "old", cluster="id").metrics(name, ci=0.95)
    expected = widths(task_on(kind, log, "old").metrics(name, ci=0.95), [name])
    assert widths(copies, [name]) == pytest.approx(expected, rel=0.15)


@every_kind
@with_and_without_weights
def test_clusters_of_one_row_change_no_interval(kind, weight):
    log, names = repeat_customers(kind, 20).with_row_index(), METRICS[kind].split()
    found = task_on(kind, log, "old", weight=weight, cluster="index").metrics(names, ci=0.95)
    assert_same(found, task_on(kind, log, "old", weight=weight).metrics(names, ci=0.95))


@every_kind
def test_any_type_of_cluster_any_route_and_any_row_order_agree(kind):
    log, names = repeat_customers(kind, 40), METRICS[kind].split()
    expected = task_on(kind, log, "old", cluster="id").metrics(names, by="day", ci=0.95)
    text = pl.format("customer {}", "id")
    pair = pl.struct(a=pl.col("id") // 7, b=pl.col("id") % 7)
    for cluster in (
        text,
        text.cast(pl.Categorical),
        pl.col("id") / 2,
        pl.col("id").cast(pl.Date),
        pair,
    ):
        found = task_on(kind, log.reverse().lazy(), "old", cluster=cluster).metrics(
            names, by="day", ci=0.95
        )
        assert_same(found.collect(), expected)
    grouped = log.group_by("day").agg(expression(kind, cluster=text).metrics(names, ci=0.95))
    assert_same(grouped.sort("day"), expected.drop("n", "n_missing"))


@every_kind
def test_a_cluster_that_spans_segments_counts_in_each_and_once_overall(kind):
    log, names = repeat_customers(kind, 40), METRICS[kind].split()
    found = task_on(kind, log, "old", cluster="id").metrics(names, by="day", overall=True, ci=0.95)
    parts = [task_on(kind, part, "old", cluster="id") for part in [*log.partition_by("day"), log]]
    expected = pl.concat(part.metrics(names, ci=0.95) for part in parts)
    assert_same(found.select(expected.columns), expected)


@every_kind
def test_counted_rows_stay_in_their_cluster(kind):
    log, names = repeat_customers(kind, 40).with_columns(k=pl.col("id") % 3), METRICS[kind].split()
    counted = task_on(kind, log, "old", count="k", cluster="id")
    repeated = task_on(kind, log[np.repeat(np.arange(log.height), log["k"])], "old", cluster="id")
    assert_same(counted.metrics(names, ci=0.95), repeated.metrics(names, ci=0.95))
    assert_same(counted.compare("new", names), repeated.compare("new", names))


ASKED = {
    "metrics": lambda t: t.metrics(ci=0.95),
    "compare": lambda t: t.compare("new"),
    "gaps": lambda t: t.gaps("recall", by="region"),
    "worst_segments": lambda t: t.worst_segments("region", "recall"),
    "threshold_sweep": lambda t: t.threshold_sweep(thresholds=3, ci=0.95),
    "calibration": lambda t: t.calibration(ci=0.95),
    "pick_threshold": lambda t: t.pick_threshold(where=pl.col("recall_low") > 0.5),
    "check": lambda t: t.check(pl.col("recall_low") > 0, ci=0.95),
}


@pytest.mark.parametrize("verb", ASKED)
def test_a_nan_cluster_is_refused_as_a_null_one_is(verb):
    as_pandas_has_it = pl.when(pl.col("id") > 0).then("id").otherwise(float("nan"))
    log = repeat_customers("binary", 40).with_columns(as_pandas_has_it)
    with pytest.raises(pe.EvalError, match="cluster= is null or NaN"):
        ASKED[verb](task_on("binary", log, "old", cluster="id"))


@pytest.mark.parametrize("verb", ASKED)
def test_a_null_cluster_is_refused_only_on_a_row_that_counts(verb):
    log = repeat_customers("binary", 40).with_columns(pl.when(pl.col("id") > 0).then("id"))
    with pytest.raises(pe.EvalError, match="cluster= is null"):
        ASKED[verb](task_on("binary", log, "old", cluster="id"))
    unlabelled = log.with_columns(y=pl.when(pl.col("id").is_not_null()).then("y"))
    found, expected = (
        ASKED[verb](task_on("binary", rows, "old", cluster="id")).drop("n_missing", strict=False)
        for rows in (unlabelled, log.drop_nulls())
    )
    assert_same(found, expected)


@pytest.mark.parametrize("verb", [verb for verb in ASKED if verb != "check"])
def test_no_rows_give_the_usual_columns(verb):
    log = repeat_customers("binary", 40)
    found, usual = (
        ASKED[verb](task_on("binary", rows, "old", cluster="id")) for rows in (log.clear(), log)
    )
    assert found.schema == usual.schema


def test_one_cluster_gives_estimates_but_no_interval_or_test():
    alone = task_on("binary", repeat_customers("binary", 40), "old", cluster="region")
    found = alone.metrics("recall", "roc_auc", "brier", by="region", ci=0.95)
    assert set(found.select("^.*_(low|high)$").row(0)) == {None}
    assert found.select("recall", "roc_auc", "brier").null_count().row(0) == (0, 0, 0)
    assert set(alone.compare("new", by="region")["p_value"]) == {None}
    assert set(alone.gaps("recall", "brier", by="region")["p_value"]) == {None}
    assert alone.worst_segments("region", "recall").is_empty()
    assert set(alone.threshold_sweep("recall", by="region", ci=0.95)["recall_low"]) == {None}


def test_a_segment_of_one_large_cluster_is_no_evidence_of_a_gap():
    log = repeat_customers("binary")
    odd = log.filter(y=1).with_columns(id=pl.lit(-1, pl.Int64), region=pl.lit(2, pl.Int64), old=0.0)
    found, expected = (
        task_on("binary", rows, "old", cluster="id").gaps("recall", by="region")
        for rows in (pl.concat([log, odd]), log)
    )
    assert found["lowest_segment"].item() == "region=2"
    assert found["p_value"].item() == pytest.approx(expected["p_value"].item())


def test_one_vs_all_has_each_class_clustered_interval():
    log, names = repeat_customers("multiclass", 60), ["roc_auc", "brier", "average_precision"]
    found = task_on("multiclass", log, "old", cluster="id").one_vs_all(
        "f1", names, by="day", ci=0.95
    )
    for label in range(3):
        truth, old = pl.col("y") == label, pl.col("old").arr
        flags = log.eval.binary(truth, old.arg_max() == label, cluster="id")
        scores = log.eval.binary(truth, score=old.get(label), cluster="id")
        for binary, own in (flags, "f1"), (scores, names):
            expected = binary.metrics(own, by="day", ci=0.95).drop("n", "n_missing")
            assert_same(found.filter(class_label=label).select(expected.columns), expected)


@with_and_without_weights
def test_a_sweep_has_cluster_robust_widths(weight):
    """One design effect serves all thresholds. It is right where recall is a half."""
    log = repeat_customers("binary")
    sweep = task_on("binary", log, "old", cluster="id", weight=weight).threshold_sweep(
        "recall", thresholds=[0.5, 0.65, 0.8], ci=0.95
    )
    for row in sweep.iter_slices(1):
        expected = robust_width(log.filter(y=1), pl.col("old") >= row["threshold"][0], weight)
        slack = 0.02 if abs(row["recall"][0] - 0.5) < 0.05 else 0.12
        assert 0.98 <= widths(row, ["recall"])[0] / expected <= 1 + slack


@with_and_without_weights
@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_has_cluster_robust_widths(strategy, weight):
    log = repeat_customers("binary", 2000)
    clustered = task_on("binary", log, "old", cluster="id", weight=weight)
    table = clustered.calibration(3, strategy, by="region", ci=0.95)
    assert table.height == 6
    for row in table.iter_slices(1):
        inside = pl.col("old").is_between(row["bin_low"][0], row["bin_high"][0])
        expected = robust_width(log.filter(inside, region=row["region"][0]), "y", weight)
        assert widths(row, ["observed_rate"]) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("verb", ["threshold_sweep", "calibration"])
def test_tables_of_classes_and_of_expressions_use_the_cluster(verb):
    log = repeat_customers("multiclass", 60)
    found = getattr(task_on("multiclass", log, "old", cluster="id"), verb)(ci=0.95)
    binary = log.with_columns(y=pl.col("y") == 1, old=pl.col("old").arr.get(1))
    expected = getattr(task_on("binary", binary, "old", cluster="id"), verb)(ci=0.95)
    assert_same(found.filter(class_label=1).drop("class_label"), expected)
    listed = binary.select(table=getattr(expression("binary", cluster="id"), verb)(ci=0.95))
    assert_same(listed["table"][0].struct.unnest(), expected)


def test_a_picked_threshold_and_a_gate_use_the_cluster():
    log, safe = repeat_customers("binary"), pl.col("recall_low") >= 0.8
    plain, clustered = (task_on("binary", log, "old", cluster=cluster) for cluster in (None, "id"))
    naive, picked = (own.pick_threshold(minimize="fp", where=safe) for own in (plain, clustered))
    assert picked["threshold"][0] < naive["threshold"][0]
    fit = robust_fit(log.filter(y=1), pl.col("old") >= picked["threshold"][0])
    assert fit.conf_int()[0, 0] == pytest.approx(0.8, abs=0.015)
    own = expression("binary", cluster="id").pick_threshold(minimize="fp", where=safe)
    assert_same(log.select(picked=own).unnest("picked"), picked)
    at_naive = {"threshold": naive["threshold"][0]}
    assert task_on("binary", log, "old", **at_naive).check(safe, ci=0.95).height == 1
    with pytest.raises(pe.CheckFailed):
        task_on("binary", log, "old", cluster="id", **at_naive).check(safe, ci=0.95)


@with_and_without_weights
@pytest.mark.parametrize(
    ("kind", "name", "outcome"),
    [
        ("binary", "accuracy", (pl.col("old") >= 0.5) == (pl.col("y") == 1)),
        ("multiclass", "accuracy", pl.col("old").arr.arg_max() == pl.col("y")),
        ("regression", "mae", (pl.col("old") - pl.col("y")).abs()),
    ],
)
def test_gaps_and_the_search_have_the_cluster_robust_statistic(kind, name, outcome, weight):
    log = repeat_customers(kind, 4000)
    expected = abs(robust_fit(log, outcome, "region", weight=weight).tvalues[1])
    clustered = task_on(kind, log, "old", cluster="id", weight=weight)
    gap = clustered.gaps(name, by="region")["p_value"].item() / 2
    found = clustered.worst_segments("region", name)["p_value"][0]
    assert stats.norm.isf([gap, found]) == pytest.approx(expected, rel=0.03)


@every_kind
def test_the_bootstrap_takes_the_tasks_cluster_unless_it_has_its_own(kind):
    log, name = repeat_customers(kind, 40), METRICS[kind].split()[0]
    for given, used in (None, "id"), (pl.col("id") // 2, pl.col("id") // 2):
        own, named = (pe.Bootstrap(resamples=50, cluster=cluster) for cluster in (given, used))
        clustered, plain = task_on(kind, log, "old", cluster="id"), task_on(kind, log, "old")
        assert_same(clustered.metrics(name, ci=own), plain.metrics(name, ci=named))
        assert_same(clustered.compare("new", name, ci=own), plain.compare("new", name, ci=named))


@every_kind
def test_a_summary_gives_estimates_and_refuses_intervals(kind, tmp_path):
    log, name = repeat_customers(kind, 40), METRICS[kind].split()[0]
    task_on(kind, log, "old", cluster="id").summarize(by="day").write(tmp_path / "summary.parquet")
    summary = pe.read_summary(tmp_path / "summary.parquet")
    assert_same(summary.metrics(name, by="day"), task_on(kind, log, "old").metrics(name, by="day"))
    assert summary.check(pl.col(name) > 0).height == 1
    refused = [
        lambda: summary.metrics(name, ci=0.95),
        lambda: (summary + summary).metrics(name, ci=pe.Bootstrap()),
        lambda: summary.check(pl.col(f"{name}_low") > 0, ci=0.95),
        lambda: summary.plot.metric(name, by="day"),
    ]
    if kind == "binary":
        refused += [
            lambda verb=verb: ASKED[verb](summary)
            for verb in ("threshold_sweep", "calibration", "pick_threshold")
        ]
    for ask in refused:
        with pytest.raises(pe.EvalError, match="cluster='id'"):
            ask()
    with pytest.raises(pe.EvalError, match="cluster"):
        summary + task_on(kind, log, "old").summarize(by="day")


@every_kind
def test_charts_and_the_report_show_the_clustered_intervals(kind, tmp_path):
    log, name = (
        repeat_customers(kind, 40),
        {"binary": "roc_auc", "regression": "mae"}.get(kind, "accuracy"),
    )
    clustered = task_on(kind, log, "old", cluster="id")
    clustered.report(tmp_path / "report.html", by="region")
    chart = clustered.plot.metric(name, by="region").to_json()
    for shown in chart, (tmp_path / "report.html").read_text("utf-8"):
        for cluster in "id", None:
            low = task_on(kind, log, "old", cluster=cluster).metrics(name, by="region", ci=0.95)[
                f"{name}_low"
            ]
            assert (str(low[0])[:7] in shown) == (cluster == "id")


@with_and_without_weights
@pytest.mark.parametrize("digits", [1, 9])
def test_results_do_not_depend_on_where_sorted_blocks_end(weight, digits, monkeypatch):
    log = repeat_customers("binary").with_columns(pl.col("old", "new").round(digits))

    def answers():
        for cluster in None, "id":
            own = task_on("binary", log, "old", weight=weight, cluster=cluster)
            yield own.metrics("recall", "roc_auc", "log_loss", by="day", ci=0.95)
            yield own.compare("new", "roc_auc", by="day")

    in_one_block = list(answers())
    monkeypatch.setattr(sorting, "BLOCK", 64)
    for found, expected in zip(answers(), in_one_block, strict=True):
        assert_frame_equal(found, expected, rel_tol=1e-9, abs_tol=1e-12)


@pytest.mark.parametrize(
    "spelling",
    [
        -pl.col("id"),
        pl.col("id") - CUSTOMERS // 2,
        pl.col("id") + 2**52 - CUSTOMERS // 2,
        pl.col("id") + 2**62,
        pl.format("customer {}", "id"),
    ],
    ids=["negative", "both signs", "around 2**52", "beyond a float's digits", "text"],
)
def test_any_spelling_of_the_ids_gives_the_same_intervals(spelling):
    log = repeat_customers("binary")
    plain, spelled = (
        task_on("binary", log, "old", cluster=cluster).metrics(by="region", ci=0.95)
        for cluster in ("id", spelling)
    )
    assert_frame_equal(spelled, plain, rel_tol=1e-10)


def test_repeating_the_rows_of_a_cluster_keeps_the_allowance_for_a_tail():
    log = pl.DataFrame(
        {"y": 0.0, "p": np.random.default_rng(0).standard_t(3, 300)}
    ).with_row_index()
    once = log.eval.regression("y", "p").metrics("mse", ci=0.95)
    repeated = pl.concat([log] * 10).eval.regression("y", "p", cluster="index")
    assert repeated.metrics("mse", ci=0.95).row(0)[2:] == pytest.approx(once.row(0)[2:], rel=0.02)
