"""`value=`: the amount in each confusion cell, and the share of the positives' that is caught."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from laws import LAWS, Question, a_metric_asked_alone_is_the_same, counts_are_repeated_rows
from prediction_logs import CLASSES, Route, assert_same, make_log, task_of, with_holes
from sklearn.metrics import confusion_matrix, recall_score

import polars_eval as pe

TOTALS = ["tn_value", "fp_value", "fn_value", "tp_value"]
MONEY = [*TOTALS, "value_recall"]
PROFIT = (pl.col("tp_value") - 5 * (pl.col("tp") + pl.col("fp"))).alias("profit")
WAYS = ["eager", "lazy", "expression", "summary"]
AMOUNTS = [{}, {"weight": "w"}, {"count": "k"}, {"weight": "w", "count": "k"}]


def priced(kind="binary", rows=240, seed=0):
    random = np.random.default_rng([seed, 2])
    return make_log(kind, seed, rows).with_columns(
        v=random.lognormal(2, 1, rows), customer=random.integers(rows // 4, size=rows)
    )


LOG = priced()


def task_by(way, log, kind="binary", **arguments):
    namespace = log.eval if way == "summary" else Route(way, log)
    task = task_of(namespace, kind, **{"value": "v"} | arguments)
    return task.summarize(by="g") if way == "summary" else task


def weights(log, amounts):
    return np.prod([np.ones(log.height), *(log[name] for name in amounts.values())], axis=0)


def by_scikit_learn(actual, flagged, weight):
    cells = confusion_matrix(actual, flagged, sample_weight=weight, labels=[False, True])
    return [*cells.ravel(), recall_score(actual, flagged, sample_weight=weight)]


@pytest.mark.parametrize("amounts", AMOUNTS, ids=str)
@pytest.mark.parametrize("way", WAYS)
def test_against_scikit_learn(way, amounts):
    expected = [
        by_scikit_learn(own["y"] == 1, own["s"] >= 0.5, own["v"] * weights(own, amounts))
        for own in LOG.sort("g").partition_by("g")
    ]
    found = task_by(way, LOG, **amounts).metrics(MONEY, by="g")
    np.testing.assert_allclose(found.select(MONEY), expected)


@pytest.mark.parametrize("amounts", AMOUNTS[::3], ids=str)
@pytest.mark.parametrize("way", WAYS)
def test_each_class_is_a_binary_task(way, amounts):
    log = priced("multiclass")
    found = task_by(way, log, "multiclass", **amounts).one_vs_all(MONEY, PROFIT, by="g", ci=0.95)
    for label in CLASSES:
        task = log.eval.binary(pl.col("y") == label, pl.col("p") == label, value="v", **amounts)
        expected = task.metrics(MONEY, PROFIT, by="g", ci=0.95).drop("n", "n_missing")
        assert_same(
            found.filter(class_label=label).select(expected.columns), expected, rel_tol=1e-6
        )


@pytest.mark.parametrize(
    "ask",
    [
        Question("binary", "metrics", MONEY, arguments={"value": "v"}),
        Question("binary", "threshold_sweep", MONEY, arguments={"value": "v"}),
        Question("binary", "threshold_sweep", MONEY, {"thresholds": 5}, {"value": "v"}),
        Question("multiclass", "one_vs_all", MONEY, arguments={"value": "v"}),
        Question("multiclass", "threshold_sweep", MONEY, arguments={"value": "v"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.__name__)
def test_law(law, ask):
    law(ask, with_holes(priced(ask.kind, 150).drop("customer")))


def test_laws_of_intervals():
    log = with_holes(priced(rows=150).drop("customer"))
    a_metric_asked_alone_is_the_same(Question("binary", "metrics", MONEY, {}, {"value": "v"}), log)
    names = ["value_recall", "observed_expected"]
    ask = Question("binary", "metrics", names, {"ci": 0.95}, {"value": "v"})
    for law in *LAWS[:4], counts_are_repeated_rows:
        law(ask, log)


@pytest.mark.parametrize("way", WAYS)
def test_untidy_amounts(way):
    log = pl.DataFrame(
        {
            "g": 0,
            "y": [1, 1, 1, 0, 0, None],
            "s": [0.9, 0.8, 0.1, 0.7, 0.6, 0.2],
            "v": [Decimal("10.10"), None, Decimal("30.30"), Decimal("-2.50"), Decimal(1), None],
        }
    )
    for value in "v", pl.col("v").cast(pl.Float64).fill_null(float("nan")):
        found = task_by(way, log, value=value).metrics("tp", MONEY, "selection_rate")
        assert found.row(0) == pytest.approx((4, 2, 1, 0, -1.5, 30.3, 10.1, 0.25, 4 / 6))


@pytest.mark.parametrize("way", WAYS)
def test_a_negative_amount_on_a_positive_stops_only_value_recall(way):
    task = task_by(way, pl.DataFrame({"g": 0, "y": 1, "s": [0.9, 0.8, 0.1], "v": [5, -8, 2]}))
    assert task.metrics("tp_value", "fn_value").row(0)[2:] == (-3, 2)
    for ask in task.metrics, task.threshold_sweep:
        with pytest.raises(pe.EvalError, match=r"'v' holds -8.0 on a positive row.*\.abs\(\)"):
            ask("value_recall")


def test_bad_amounts_and_a_missing_argument():
    with pytest.raises(pe.EvalError, match="must be finite"):
        task_by("eager", LOG, value=pl.col("v") / 0).metrics("tp_value")
    with pytest.raises(pe.EvalError, match="'v' must hold numbers"):
        task_by("eager", LOG.cast({"v": pl.String})).metrics("tp_value")
    with pytest.raises(pe.EvalError, match='value="amount"'):
        task_of(LOG.eval, "binary").pick_threshold(maximize=PROFIT)


@pytest.mark.parametrize("amounts", AMOUNTS, ids=str)
@pytest.mark.parametrize(
    ("way", "thresholds"), [("eager", None), ("expression", 6), ("summary", [0.3, 0.6])], ids=str
)
def test_a_sweep_row_is_metrics_at_that_threshold(way, thresholds, amounts):
    log = LOG.with_columns(
        pl.col("s").round(1),
        y=pl.when(pl.col("customer") % 9 > 0).then("y"),
        v=pl.col("v") - 6 * (pl.col("y") == 0),
    )
    asked = [*MONEY, PROFIT, (pl.col("value_recall") - pl.col("selection_rate")).alias("gain")]
    sweep = task_by(way, log, **amounts).threshold_sweep(asked, thresholds=thresholds, ci=0.9)
    for row in sweep.iter_slices(1):
        task = task_by("eager", log, threshold=row["threshold"].item(), **amounts)
        expected = task.metrics(asked, ci=0.9).drop("n", "n_missing")
        assert_same(row.select(expected.columns), expected, rel_tol=1e-6, abs_tol=1e-6)


@pytest.mark.parametrize("amounts", AMOUNTS, ids=str)
def test_the_most_value_within_a_budget(amounts, request):
    def picks():
        task = task_of(LOG.eval, "binary", value="v", **amounts)
        budget = pl.col("tp") + pl.col("fp") <= 25
        return [
            task.pick_threshold(maximize="tp_value", where=budget, by="g"),
            task.pick_threshold(maximize=PROFIT, by="g"),
            task.pick_threshold(minimize="fp", where=pl.col("value_recall_low") >= 0.5, by="g"),
        ]

    found = picks()
    for own, within, best in zip(
        LOG.sort("g").partition_by("g"), *(f.rows() for f in found[:2]), strict=True
    ):
        weight, flagged = weights(own, amounts), own["s"].to_numpy() >= own["s"].to_numpy()[:, None]
        caught, reviews = flagged @ (weight * (own["v"] * own["y"]).to_numpy()), flagged @ weight
        assert within[-1] == pytest.approx(caught[reviews <= 25].max())
        assert best[-1] == pytest.approx(max((caught - 5 * reviews).max(), 0))
    assert (found[2]["value_recall"] > found[2]["value_recall_low"]).all()
    request.getfixturevalue("spilling")
    for spilled, expected in zip(picks(), found, strict=True):
        assert_same(spilled, expected)


@pytest.mark.parametrize("arguments", AMOUNTS[:3], ids=str)
def test_with_equal_amounts_the_intervals_are_those_of_counts(arguments):
    task = task_by("eager", LOG, value=pl.lit(3), **arguments)
    found, expected = (
        task.metrics(names, by="g", ci=0.95) for names in (TOTALS, ["tn", "fp", "fn", "tp"])
    )
    np.testing.assert_allclose(found[:, 3:], 3 * expected[:, 3:], rtol=1e-4)


@pytest.mark.parametrize("cluster", [None, "customer"])
def test_in_a_large_sample_the_variance_is_that_of_the_influences(cluster):
    log = priced(rows=10_000)
    log = log.with_columns(pl.col("v").sqrt() - 2 * (pl.col("y") == 0))
    log = pl.concat([log, log]) if cluster else log
    y, s, v, w = (log[name].to_numpy() for name in "ysvw")
    flagged, ratio = s >= 0.5, w @ y / (w @ s)
    rows = {"fp_value": v * flagged * (1 - y), "profit": flagged * (v * y - 5)}
    slopes = {name: own - np.average(own, weights=w) for name, own in rows.items()}
    slopes["value_recall"] = (
        v * y * (flagged - w @ (v * y * flagged) / (w @ (v * y))) / (w @ (v * y))
    )
    slopes["observed_expected"] = (y - ratio * s) / (w @ s)
    task = task_by("eager", log, weight="w", cluster=cluster)
    found = task.metrics("fp_value", PROFIT, "value_recall", "observed_expected", ci=0.95)
    for name, slope in slopes.items():
        influences = np.bincount(log["customer"], w * slope) if cluster else w * slope
        width = (found[f"{name}_high"] - found[f"{name}_low"]).item()
        assert width == pytest.approx(3.92 * np.linalg.norm(influences), rel=0.08), name


def test_intervals_hold_on_heavy_tailed_amounts():
    random, size = np.random.default_rng(3), 600 * 500
    y, flagged = random.random(size) < 0.3, random.random(size) < 0.6
    log = pl.DataFrame(
        {"g": np.arange(size) // 500, "y": y, "p": flagged, "v": random.lognormal(0, 1.5, size)}
    )
    found = log.eval.binary("y", "p", value="v").metrics(MONEY, by="g", ci=0.95)
    mean = 500 * np.exp(1.5**2 / 2)
    for name, true in ("tp_value", 0.18 * mean), ("fn_value", 0.12 * mean), ("value_recall", 0.6):
        held = found.select(pl.lit(true).is_between(f"{name}_low", f"{name}_high").mean()).item()
        assert 0.93 <= held <= 0.99, name


@pytest.mark.parametrize("cluster", [None, "customer"])
def test_every_verb_finds_a_model_that_misses_the_large_amounts(cluster):
    log = priced(rows=4000).with_columns(pl.col("v").clip(upper_bound=30))
    blind = pl.when((pl.col("v") > 10) & (pl.col("g") == 1)).then(0.0).otherwise("s")
    good = task_of(log.eval, "binary", value="v", cluster=cluster)
    bad = log.eval.binary("y", score=blind, value="v", cluster=cluster)
    names, verdicts = ["tp_value", "fn_value", "value_recall"], ["unclear", "worse", "unclear"]
    for found in (
        good.compare(blind, names, by="g"),
        bad.changes(good, names, by="g"),
        bad.changes(good, names, by="g", holding="k"),
    ):
        assert found["verdict"].to_list() == np.repeat(verdicts, 3).tolist()
    for name in names:
        assert bad.worst_segments(["g", "k"], name)["segment"][0] == "g=1"
    assert bad.gaps("value_recall", by="g")["p_value"].item() < 1e-6
    with pytest.raises(pe.CheckFailed) as failed:
        bad.check(pl.col("value_recall_low") > 0.5, by="g", ci=0.95)
    assert failed.value.failures["g"].to_list() == [1]
    both = log.eval.binary("y", score={"good": "s", "bad": blind}, value="v", cluster=cluster)
    assert both.leaderboard("value_recall")["verdict"].to_list() == ["best", "worse"]
    sweep = good.threshold_sweep("value_recall", PROFIT, thresholds=[0.5], ci=0.95)
    direct = good.metrics("value_recall", PROFIT, ci=pe.Bootstrap(resamples=300))
    assert_same(sweep[:, -6:], direct[:, -6:], rel_tol=0.05)


def test_a_stored_summary_has_the_intervals_of_the_rows(tmp_path):
    for index, part in enumerate(LOG.iter_slices(100)):
        task_by("summary", part, weight="w").write(tmp_path / f"{index}.parquet")
    found = pe.read_summary(tmp_path).metrics(MONEY, "observed_expected", by="g", ci=0.95)
    task = task_by("eager", LOG, weight="w")
    assert_same(found, task.metrics(MONEY, "observed_expected", by="g", ci=0.95), rel_tol=1e-6)


def test_the_sweep_chart_draws_values():
    task = task_of(LOG.eval, "binary", value="v")
    chart = task.plot.threshold_sweep(metrics="tp_value").to_dict()
    points = pl.DataFrame(chart["datasets"][chart["data"]["name"]]).filter(threshold=0.5)
    assert points["m0"].item() == pytest.approx(task.metrics("tp_value")["tp_value"].item(), 1e-4)
