"""`selection_rate` and `mean_score` use every row that has a prediction, in every verb."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from prediction_logs import CLASSES, Route, assert_same, make_log, task_of
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe

FREE = ["selection_rate", "mean_score"]
WAYS = ["eager", "lazy", "expression"]
AMOUNTS = [{}, {"weight": "w"}, {"count": "k"}, {"weight": "w", "count": "k"}]
STORED = Path(__file__).parents[1] / "stored"


def partly_labelled(kind="binary", rows=400):
    """Segment 2 has no label, and in the others a low score often has none. Some scores lack."""
    log, random = make_log(kind, rows=rows), np.random.default_rng(1)
    score = "s" if kind == "binary" else "low"
    unlabelled = (log["g"] == 2) | ((log[score] < 0.4) & pl.Series(random.random(rows) < 0.7))
    return log.with_columns(
        pl.when(~unlabelled).then("y"),
        pl.when(pl.Series(random.random(rows) > 0.05)).then(score).otherwise(float("nan")),
        truth="y",
        customer=pl.Series(random.integers(90, size=rows)),
    )


LOG = partly_labelled()
SCORED = LOG.filter(pl.col("s").is_not_nan())
FILLED = LOG.with_columns(pl.col("y").fill_null(0))


def weight_of(amounts):
    return pl.fold(pl.col("w") * 0 + 1, lambda a, b: a * b, list(amounts.values()) or pl.lit(1))


def mean_of(values, amounts):
    return (values * weight_of(amounts)).sum() / weight_of(amounts).sum()


def scored(log, **arguments):
    return log.eval.binary("y", score="s", **arguments)


def without_sizes(result):
    return result.drop("n", "n_missing", strict=False)


@pytest.mark.parametrize("amounts", AMOUNTS, ids=str)
@pytest.mark.parametrize("way", [*WAYS, "summary"])
def test_they_use_every_scored_row_and_nothing_else_changes(way, amounts):
    def ask(*names):
        if way == "summary":
            return scored(LOG, **amounts).summarize(by=["g", "k"]).metrics(*names, by="g")
        return task_of(Route(way, LOG), "binary", **amounts).metrics(*names, by="g")

    others = ["recall", "accuracy", "prevalence", "roc_auc", "log_loss", "ece"]
    found = ask(*FREE, *others)
    expected = SCORED.group_by("g").agg(
        selection_rate=mean_of(pl.col("s") >= 0.5, amounts),
        mean_score=mean_of(pl.col("s"), amounts),
    )
    assert_same(found.select("g", *FREE), expected.sort("g"))
    assert_same(found.drop(FREE), ask(*others))
    assert found["n"][2] == 0


def test_a_parity_gap_counts_the_declined_applicants():
    approved = np.repeat([1, 0, 1, 0], [90, 10, 15, 85])
    log = pl.DataFrame({"group": np.repeat(["a", "b"], 100), "approved": approved})
    task = log.with_columns(y=pl.when(approved=1).then(1)).eval.binary("y", "approved")
    found = task.gaps("selection_rate", by="group", min_n=100).row(0, named=True)
    assert (found["gap"], found["segments_used"]) == (pytest.approx(0.75), 2)
    pearson = stats.chi2_contingency([[90, 10], [15, 85]], correction=False)
    assert found["p_value"] == pytest.approx(pearson.pvalue)


@pytest.mark.parametrize("way", [*WAYS, "summary"])
@pytest.mark.parametrize("label", [None, pl.lit(None, pl.String), float("nan")], ids=str)
@pytest.mark.parametrize("predicted", [None, "flag", "word"])
def test_a_week_with_no_labels(way, label, predicted):
    log = pl.DataFrame({"s": [0.9, 0.6, 0.7, 0.2, None]}).with_columns(
        y=label,
        flag=pl.col("s") > 0.5,
        word=(pl.col("s") > 0.5).replace_strict({1: "yes", 0: "no"}),
    )
    model = {"predicted": predicted} if predicted else {"score": "s"}
    task = (log.eval if way == "summary" else Route(way, log)).binary("y", positive="yes", **model)
    task = task.summarize() if way == "summary" else task
    found = task.metrics(FREE[: 1 if predicted else 2], "recall", ci=0.95).row(0, named=True)
    assert [found[name] for name in ("n", "n_missing", "recall")] == [0, 5, None]
    assert found["selection_rate"] == 0.75
    ends = found["selection_rate_low"], found["selection_rate_high"]
    assert ends == pytest.approx(proportion_confint(3, 4, method="wilson"))
    assert found.get("mean_score", 0.6) == pytest.approx(0.6)


@pytest.mark.parametrize("ci", [0.95, pe.Bootstrap(resamples=4000)], ids=["closed", "bootstrap"])
@pytest.mark.parametrize("arguments", [*AMOUNTS, {"cluster": "customer"}], ids=str)
def test_intervals_are_those_of_the_same_rows_with_labels(ci, arguments):
    found, expected = (
        scored(log, **arguments).metrics(FREE, by="g", overall=True, ci=ci) for log in (LOG, FILLED)
    )
    assert_same(*map(without_sizes, (found, expected)), abs_tol=1e-12 if ci == 0.95 else 0.012)


def test_other_intervals_do_not_depend_on_being_asked_beside_them():
    task, names = scored(LOG, weight="w", cluster="customer"), ["f1", "average_precision", "brier"]
    for ci in 0.95, pe.Bootstrap(resamples=50):
        alone = task.metrics(names, by="g", ci=ci)
        assert_same(task.metrics(FREE, names, by="g", ci=ci).select(alone.columns), alone)


def test_a_formula_takes_each_metric_from_its_own_rows():
    excess = (pl.col("selection_rate") - pl.col("prevalence")).alias("excess")
    found = scored(LOG).metrics(excess, ci=0.95).row(0, named=True)
    flagged, y = (SCORED["s"] >= 0.5).to_numpy(), SCORED["y"].to_numpy()
    assert found["excess"] == pytest.approx(flagged.mean() - np.nanmean(y))
    labelled = np.nan_to_num(y - np.nanmean(y)) / np.isfinite(y).sum()
    error = np.linalg.norm((flagged - flagged.mean()) / len(y) - labelled)
    assert found["excess_high"] - found["excess_low"] == pytest.approx(3.92 * error, rel=0.1)


@pytest.mark.parametrize("arguments", [{}, {"weight": "w"}, {"cluster": "customer"}], ids=str)
def test_compare_pairs_the_unlabelled_rows_too(arguments):
    noise = pl.Series(np.random.default_rng(2).normal(0.03, 0.1, LOG.height))
    new = (pl.col("s") + pl.col("noise")).clip(0, 1)
    found, expected = (
        scored(log.with_columns(noise=noise), **arguments).compare(new, FREE, by="g")
        for log in (LOG, FILLED)
    )
    assert_same(found.drop("n"), expected.drop("n"))
    assert found["p_value"].null_count() == 0


@pytest.mark.parametrize("thresholds", [None, 11, [0.2, 0.35]], ids=str)
@pytest.mark.parametrize("arguments", [*AMOUNTS, {"cluster": "customer"}], ids=str)
def test_a_sweep(thresholds, arguments):
    def sweep(log, name):
        return scored(log, **arguments).threshold_sweep(name, thresholds=thresholds, by="g", ci=0.9)

    found, keys = sweep(LOG, ["selection_rate", "recall"]), ["g", "threshold"]
    own = pl.col(*keys), pl.col("^selection.*$")
    assert_same(found.select(*own), sweep(FILLED, "selection_rate").select(*own))
    labelled = sweep(LOG, "recall")
    assert_same(found.join(labelled, keys, "semi").sort(keys).select(labelled.columns), labelled)


@pytest.mark.parametrize("amounts", AMOUNTS, ids=str)
def test_a_threshold_keeps_a_budget_of_all_the_rows(amounts, request):
    def picks(log):
        task, budget = scored(log, **amounts), pl.col("selection_rate") <= 0.6
        return [
            task.pick_threshold(maximize=goal, where=where, by="g").lazy().collect()
            for goal, where in [
                ("selection_rate", budget),
                ("recall", budget),
                ("tp", pl.col("selection_rate_high") <= 0.8),
            ]
        ]

    found = picks(LOG)
    for g, threshold, rate in found[0].select("g", "threshold", "selection_rate").iter_rows():
        own = SCORED.filter(g=g)
        rates = [own.select(mean_of(pl.col("s") >= s, amounts)).item() for s in own["s"]]
        assert rate == pytest.approx(max(each for each in rates if each <= 0.6))
        assert rate == pytest.approx(own.select(mean_of(pl.col("s") >= threshold, amounts)).item())
    assert found[1]["threshold"].is_null().to_list() == [False, False, True]
    request.getfixturevalue("spilling")
    for spilled, expected in zip(picks(LOG), found, strict=True):
        assert_same(spilled, expected)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("amounts", AMOUNTS[:2], ids=str)
def test_each_class_and_the_averages(way, amounts):
    log = partly_labelled("multiclass")
    task = task_of(Route(way, log), "multiclass", **amounts)
    found = task.one_vs_all(FREE, "recall", by="g", ci=0.95)
    rows = log.filter(pl.col("low").is_not_nan())
    expected = [
        rows.filter(g=g).select(mean_of(pl.col("p") == c, amounts), mean_of(pl.col(c), amounts))
        for g in range(3)
        for c in CLASSES
    ]
    np.testing.assert_allclose(found.select(FREE), [own.row(0) for own in expected])
    for name in FREE:
        assert (found[f"{name}_low"] < found[name]).all()
        assert (found[f"{name}_high"] > found[name]).all()
    alone = task.one_vs_all("recall", by="g", ci=0.95)
    assert_same(found.select(alone.columns), alone)
    averages = task.metrics("selection_rate_macro", "selection_rate_weighted", by="g", ci=0.95)
    by_support = (pl.col("selection_rate") * pl.col("support")).sum() / pl.col("support").sum()
    weighted = found.group_by("g").agg(by_support.fill_nan(None)).sort("g")["selection_rate"]
    assert averages["selection_rate_weighted"].to_list() == pytest.approx(weighted.to_list())
    assert averages["selection_rate_macro"].to_list() == pytest.approx([0.25] * 3)


@pytest.mark.parametrize("way", WAYS)
def test_a_class_that_is_predicted_only_for_unlabelled_rows(way):
    log = pl.DataFrame({"y": ["a", "b", None, None], "p": ["a", "b", "c", "c"]})
    task = Route(way, log).multiclass("y", "p")
    found = task.one_vs_all("selection_rate", ci=0.95).select("class_label", "selection_rate")
    assert found.rows() == [("a", 0.25), ("b", 0.25), ("c", 0.5)]
    assert task.metrics("recall_macro", "selection_rate_micro").row(0) == (2, 2, 1, 1 / 3)


def test_a_sweep_of_each_class():
    log = partly_labelled("multiclass")
    for thresholds in None, 5:
        found, expected = (
            task_of(own.eval, "multiclass")
            .threshold_sweep("selection_rate", thresholds=thresholds, by="g", ci=0.95)
            .drop("tp", "fp", "fn", "tn")
            for own in (log, log.with_columns(y="truth"))
        )
        assert_same(found, expected)


def test_a_gate_judges_a_segment_with_no_labels():
    task = scored(LOG.filter(pl.col("s").is_not_nan(), g=2))
    assert task.check(pl.col("selection_rate") > 0.2, min_n=100).height == 1
    with pytest.raises(pe.CheckFailed, match="fails in 1 of 1"):
        task.check(pl.col("mean_score") > 0.9, min_n=100)
    with pytest.raises(pe.CheckFailed, match="no row has both"):
        task.check(pl.col("recall") > 0.2)


@pytest.mark.parametrize("way", [*WAYS, "summary"])
@pytest.mark.parametrize(
    ("model", "message"),
    [({"score": "s"}, "holds 7.0, outside"), ({"predicted": "p"}, "more than two")],
)
def test_a_bad_prediction_with_no_label_stops_only_what_uses_it(way, model, message):
    log = pl.DataFrame({"y": [1, 0, None], "s": [0.9, 0.2, 7.0], "p": [1, 0, 7]})
    task = (log.eval if way == "summary" else Route(way, log)).binary("y", **model)
    task = task.summarize() if way == "summary" else task
    assert task.metrics("recall")["recall"].item() == 1
    with pytest.raises(pe.EvalError, match=message):
        task.metrics("selection_rate")
    if "score" in model:
        assert task.metrics("mean_score", "recall")["mean_score"].item() == pytest.approx(2.7)
        with pytest.raises(pe.EvalError, match=message):
            task.threshold_sweep("selection_rate", thresholds=11)


def test_unlabelled_rows_need_a_threshold_and_a_cluster():
    task = scored(LOG, threshold=pl.DataFrame({"g": [0, 1], "threshold": [0.4, 0.6]}))
    for source in task, task.summarize():
        assert source.metrics("recall")["recall"].item() > 0
        with pytest.raises(pe.EvalError, match="no threshold for some rows"):
            source.metrics("selection_rate")
    task = scored(LOG, cluster=pl.when(pl.col("y").is_not_null()).then("customer"))
    assert task.metrics("recall", ci=0.95)["recall_low"].item() > 0
    with pytest.raises(pe.EvalError, match="cluster= is null"):
        task.metrics("selection_rate", ci=0.95)


@pytest.mark.parametrize("holding", [None, "k"])
@pytest.mark.parametrize("arguments", [{}, {"weight": "w"}, {"cluster": "customer"}], ids=str)
def test_changes_before_the_labels_arrive(holding, arguments):
    found, expected = (
        scored(log.tail(250), **arguments).changes(log.head(150), FREE, by="g", holding=holding)
        for log in (LOG, FILLED)
    )
    assert_same(found.drop("n", "n_reference"), expected.drop("n", "n_reference"))
    assert found["p_value"].null_count() == 0


def test_a_rolling_window():
    log = SCORED.with_row_index()
    rolled = log.rolling("index", period="20i").agg(
        pl.col("y").eval.binary(score="s").metrics(FREE),
        rate=(pl.col("s") >= 0.5).mean(),
        mean=pl.col("s").mean(),
    )
    np.testing.assert_allclose(rolled.select(FREE), rolled.select("rate", "mean"))


def test_a_version_1_summary_answers_from_the_rows_that_it_kept():
    stored = pe.read_summary(STORED / "binary-v1.parquet")
    fresh = runpy.run_path(STORED / "make.py")["summaries"]()["binary"]
    rates = [own.metrics("selection_rate").item(0, -1) for own in (stored, fresh, stored + fresh)]
    assert rates == pytest.approx([5 / 8, 6 / 9, 11 / 17])
    with pytest.raises(pe.EvalError, match="cannot answer 'mean_score'"):
        stored.metrics("mean_score")


def test_a_chart_shows_the_rows_behind_the_metric():
    chart = scored(SCORED).plot.metric("selection_rate", by="g").to_dict()
    points = chart["datasets"][chart["data"]["name"]]
    assert [point["n"] for point in points] == SCORED["g"].value_counts().sort("g")[
        "count"
    ].to_list()


@pytest.mark.parametrize(
    "blank", [pl.lit(None), pl.lit(float("nan")), pl.lit(None, pl.String)], ids=str
)
@pytest.mark.parametrize("classes", [["a", "b"], [0, 1]], ids=str)
@pytest.mark.parametrize("given", ["predicted", "classes", "names", "mapping"])
def test_a_day_with_no_classes_yet_whatever_type_its_reader_gave_it(blank, classes, given):
    names = list(map(str, classes))
    scores = dict(zip(names, ([0.9, 0.2, 0.3, 0.4], [0.1, 0.8, 0.7, 0.6]), strict=True))
    before = pl.DataFrame({"y": classes * 2, "p": classes + classes[1:] * 2} | scores)
    arguments = {
        "predicted": {"predicted": "p"},
        "classes": {"predicted": "p", "classes": classes},
        "names": {"scores": names},
        "mapping": {"scores": dict(zip(classes, names, strict=True))},
    }[given]
    day = before.with_columns(y=blank)
    task = day.eval.multiclass("y", **arguments)
    found = task.one_vs_all("selection_rate")
    assert found["selection_rate"].to_list() == [0.25, 0.75]
    assert found["class_label"].to_list() in (classes, names)
    assert_same(
        day.lazy().eval.multiclass("y", **arguments).one_vs_all("selection_rate").collect(), found
    )
    each = pl.col("y").eval.multiclass(**arguments).one_vs_all("selection_rate")
    assert day.select(each).item().to_list() == found.to_dicts()
    assert task.changes(before, "selection_rate_macro")["difference"].to_list() == [0]
    merged = task.summarize() + before.eval.multiclass("y", **arguments).summarize()
    assert merged.one_vs_all("recall").select("class_label", "recall").rows() == [
        (classes[0], 0.5),
        (classes[1], 1),
    ]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_real_numbers_beside_score_columns_with_other_names_are_still_refused(dtype):
    log = pl.DataFrame({"y": pl.Series([0, None], dtype=dtype), "a": 0.4, "b": 0.6})
    with pytest.raises(pe.EvalError, match="'a', 'b' are not named after them"):
        log.eval.multiclass("y", scores=["a", "b"]).metrics()


@pytest.mark.parametrize("dtype", [pl.Null, pl.String, pl.Float64, pl.Boolean])
@pytest.mark.parametrize(
    ("positive", "share"), [(False, 0.75), (0, 0.75), (None, 0.25), ("y", 0.25)]
)
def test_the_type_of_a_blank_label_column_does_not_turn_the_decisions(dtype, positive, share):
    if dtype == pl.Boolean and positive == "y":
        dtype = pl.Categorical
    log = pl.DataFrame({"y": pl.Series([None] * 4, dtype=dtype), "p": [True, False, False, False]})
    task = log.eval.binary("y", "p", positive=positive)
    assert task.metrics("selection_rate")["selection_rate"].item() == share
