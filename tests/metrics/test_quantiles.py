"""Quantile forecasts and `relative_bias`, through every verb."""

import json
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import scoringrules
from laws import LAWS, Question, a_metric_asked_alone_is_the_same
from prediction_logs import OF_QUANTILES, assert_same, make_log, with_holes
from scipy import stats
from sklearn.metrics import mean_pinball_loss
from statsmodels.api import WLS
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe

LEVELS = 0.1, 0.25, 0.5, 0.75, 0.9
QUANTILES = {level: f"q{level}" for level in LEVELS}
RIVAL = {level: f"r{level}" for level in LEVELS}
INTERVAL = {0.1: "q0.1", 0.9: "q0.9"}
NAMES = [*OF_QUANTILES, "pinball_0.1"]
POINT_DEFAULTS = ["mse", "rmse", "mae", "r2", "bias"]


def forecasts(seed=0, rows=240):
    """Two forecasts in whole numbers, so that some tie with the actual value and some cross."""
    log, random = make_log("regression", seed, rows), np.random.default_rng([seed, 2])
    columns = {
        names[level]: (log["p"] + spread * stats.norm.ppf(level) + random.normal(0, 0.8, rows))
        for names, spread in ((QUANTILES, 2), (RIVAL, 0.5))
        for level in LEVELS
    }
    return log.with_columns(pl.col("y").round(), **{n: c.round() for n, c in columns.items()})


def task(log, quantiles=QUANTILES, **arguments):
    return log.eval.regression("y", quantiles=quantiles, **arguments)


def by_row(log, columns=QUANTILES):
    """Each metric's value on each row, from scoringrules where it has one."""
    y, q = log["y"].to_numpy(), {level: log[name].to_numpy() for level, name in columns.items()}
    pinball = {a: scoringrules.quantile_score(y, q[a], a, backend="numpy") for a in q}
    return {
        "quantile_loss": np.mean(list(pinball.values()), axis=0),
        "coverage_0.8": (q[0.1] <= y) & (y <= q[0.9]),
        "width_0.8": q[0.9] - q[0.1],
        "interval_score_0.8": scoringrules.interval_score(y, q[0.1], q[0.9], 0.2, backend="numpy"),
        "below_0.9": y <= q[0.9],
        "crossing_rate": (np.diff(list(q.values()), axis=0) < 0).any(axis=0),
        "pinball_0.1": pinball[0.1],
    }


@pytest.mark.parametrize("weight", [None, "w"])
def test_metrics_match_scoringrules_and_scikit_learn(on, weight):
    log = forecasts()
    others = "pinball_0.75", "pinball_0.3", "interval_score_0.5", "mae"
    found = on(log).regression("y", quantiles=QUANTILES, weight=weight)
    for row in found.metrics(*NAMES, *others, by="g").iter_rows(named=True):
        own = log.filter(g=row["g"])
        w, y = weight and own[weight].to_numpy(), own["y"].to_numpy()
        low, median, high = (own[f"q{level}"].to_numpy() for level in (0.25, 0.5, 0.75))
        values = by_row(own) | {
            "interval_score_0.5": scoringrules.interval_score(y, low, high, 0.5, backend="numpy"),
            "mae": abs(median - y),
        }
        expected = {name: np.average(each, weights=w) for name, each in values.items()} | {
            "pinball_0.75": mean_pinball_loss(y, high, alpha=0.75, sample_weight=w),
            "pinball_0.3": mean_pinball_loss(y, median, alpha=0.3, sample_weight=w),
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected)
        assert 0 < row["crossing_rate"] < 1


def test_an_actual_value_on_an_end_is_covered(on):
    found = on({"y": [0, 2], "q0.1": 0, "q0.9": 2}).regression("y", quantiles=INTERVAL)
    assert found.metrics("coverage_0.8", "below_0.1", "below_0.9").row(0) == (2, 0, 1, 0.5, 1)


def test_crossed_quantiles_are_not_swapped(on):
    found = on({"y": [5], "q0.1": 6, "q0.9": 4}).regression("y", quantiles=INTERVAL)
    expected = {"coverage_0.8": 0, "pinball_0.1": 0.9, "pinball_0.9": 0.9, "crossing_rate": 1}
    expected |= {"quantile_loss": 0.9, "width_0.8": -2, "interval_score_0.8": 18}
    assert found.metrics(*expected).row(0)[2:] == pytest.approx([*expected.values()])


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float16, pl.Decimal(3, 1)])
def test_ties_hold_across_types(on, dtype):
    log = pl.DataFrame({name: [0.1, 0.7, 0.3] for name in ("y", "q0.1", "q0.9")})
    for narrow in log.columns:
        found = on(log.cast({narrow: dtype})).regression("y", quantiles=INTERVAL)
        assert found.metrics("coverage_0.8", "crossing_rate").row(0) == (3, 0, 1, 0)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [*POINT_DEFAULTS, "quantile_loss", "coverage_0.8", "width_0.8"]),
        ({"quantiles": INTERVAL}, ["quantile_loss", "coverage_0.8", "width_0.8"]),
        ({"quantiles": {0.9: "q0.9"}, "predicted": "p"}, [*POINT_DEFAULTS, "quantile_loss"]),
        (
            {"quantiles": {0.975: "q0.9", 0.01: "q0.1", 0.025: "q0.25"}},
            ["quantile_loss", "coverage_0.95", "width_0.95"],
        ),
    ],
)
def test_defaults(arguments, expected):
    assert task(forecasts(), **arguments).metrics().columns[2:] == expected


def test_predicted_takes_the_place_of_the_median_but_not_of_its_pinball_loss():
    log = forecasts()
    mae, pinball = task(log, predicted="p").metrics("mae", "pinball_0.5").row(0)[2:]
    assert mae == pytest.approx((log["p"] - log["y"]).abs().mean())
    assert pinball == pytest.approx((log["q0.5"] - log["y"]).abs().mean() / 2)


@pytest.mark.parametrize(
    "levels", [((1 - 0.8) / 2, 0.3 * 3), np.float32([0.1, 0.9]), (Decimal("0.1"), np.float64(0.9))]
)
def test_the_spelling_of_a_level_does_not_matter(levels):
    log, spelt = forecasts(), dict(zip(levels, INTERVAL.values(), strict=True))
    expected = task(log, INTERVAL).metrics("pinball_0.1", "below_0.1", "coverage_0.8").row(0)
    names = f"pinball_{1 - 0.9}", "below_.10", f"coverage_{0.1 + 0.7}"
    merged = task(log[:100], spelt).summarize() + task(log[100:], INTERVAL).summarize()
    for source in task(log, spelt), merged:
        assert source.metrics(*names).row(0) == pytest.approx(expected)


def test_levels_with_endless_digits():
    found = task(forecasts(), {1 / 3: "q0.1", 2 / 3: "q0.9"})
    expected = task(forecasts()).metrics("coverage_0.8").row(0)[2]
    assert found.metrics().row(0)[3] == found.metrics(f"coverage_{1 / 3}").row(0)[2] == expected


def test_many_levels_with_a_missing_value(on):
    columns = {step / 20: f"q{step}" for step in range(1, 20)}
    log = pl.DataFrame({"y": 4, **{f"q{step}": [step, step] for step in range(1, 20)}})
    found = on(log.with_columns(q7=pl.Series([7, None]))).regression("y", quantiles=columns)
    expected = np.mean([mean_pinball_loss([4], [s], alpha=s / 20) for s in range(1, 20)])
    assert found.metrics("quantile_loss", "coverage_0.9").row(0) == pytest.approx(
        (1, 1, expected, 1)
    )


@pytest.mark.parametrize("law", [*LAWS, a_metric_asked_alone_is_the_same], ids=lambda f: f.__name__)
@pytest.mark.parametrize("point", [True, False])
def test_law(law, point):
    quantiles = QUANTILES if point else INTERVAL
    arguments = {"predicted": None, "quantiles": quantiles}
    ask = Question("regression", "metrics", NAMES + ["r2"] * point, arguments=arguments)
    law(ask, with_holes(forecasts(rows=150).select("g", "y", "w", "k", *quantiles.values())))


@pytest.mark.parametrize("amounts", [{}, {"weight": "w", "count": "k"}])
@pytest.mark.parametrize("quantiles", [QUANTILES, INTERVAL])
def test_stored_summaries_keep_every_metric_and_interval(tmp_path, quantiles, amounts):
    log, names = with_holes(forecasts()), NAMES + ["relative_bias"] * (0.5 in quantiles)
    for index, part in enumerate(log.iter_slices(100)):
        task(part, quantiles, **amounts).summarize(by="g").write(tmp_path / f"{index}.parquet")
    found, expected = (
        source.metrics(*names, by="g", overall=True, ci=0.95)
        for source in (pe.read_summary(tmp_path), task(log, quantiles, **amounts))
    )
    assert_same(found, expected)


def test_summaries_of_other_quantiles_do_not_merge():
    own = task(forecasts(), INTERVAL).summarize()
    for other in {0.1: "q0.1", 0.9: "q0.75"}, {0.1: "q0.1", 0.8: "q0.9"}:
        with pytest.raises(pe.EvalError, match=r"quantile 0\.9"):
            own + task(forecasts(), other).summarize()


def test_shares_get_wilsons_interval_and_the_width_students(on):
    log = forecasts()
    row = on(log).regression("y", quantiles=QUANTILES).metrics(*NAMES, ci=0.9).row(0, named=True)
    values = by_row(log)
    expected = {
        name: proportion_confint(values[name].sum(), log.height, 0.1, "wilson")
        for name in ("coverage_0.8", "below_0.9", "crossing_rate")
    } | {"width_0.8": stats.ttest_1samp(values["width_0.8"], 0).confidence_interval(0.9)}
    for name, ends in expected.items():
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(ends)


@pytest.mark.parametrize("ci", [0.95, pe.Bootstrap(resamples=200)], ids=["closed", "bootstrap"])
@pytest.mark.parametrize("quantiles", [QUANTILES, INTERVAL])
def test_copies_of_a_row_in_one_cluster_barely_narrow_an_interval(quantiles, ci):
    log, names = forecasts().with_row_index(), NAMES + ["relative_bias"] * (0.5 in quantiles)
    once = task(log, quantiles).metrics(*names, ci=ci)
    copied = task(pl.concat([log] * 9), quantiles, cluster="index").metrics(*names, ci=ci)
    for name in names:
        # The upper end of a loss also has an allowance for its tail, which counts rows.
        reach = [(own[name] - own[f"{name}_low"]).item() for own in (copied, once)]
        assert reach[0] == pytest.approx(reach[1], rel=0.25), name


def test_relative_bias_has_the_standard_error_of_a_ratio_estimator():
    """Regressing the error on |y| with weights w / |y| gives the ratio, and its robust error."""
    log = make_log("regression", rows=20_000).filter(pl.col("w") > 0)
    log = log.with_columns(pl.col("y", "p") * (1 - 2 * (pl.col("g") == 0)))
    size, error = log["y"].abs().to_numpy(), (log["p"] - log["y"]).to_numpy()
    fit = WLS(error, size, weights=log["w"].to_numpy() / size).fit(cov_type="HC0")
    found = log.eval.regression("y", "p", weight="w").metrics("relative_bias", ci=0.95)
    value, low, high = found.row(0)[2:]
    assert value == pytest.approx(fit.params[0])
    assert high - low == pytest.approx(2 * 1.96 * fit.bse[0], rel=0.01)


def test_relative_bias_is_undefined_for_a_target_of_zeros(on):
    found = on({"y": [0, 0], "p": [1, 2]}).regression("y", "p").metrics("relative_bias", ci=0.95)
    assert found.row(0) == (2, 0, None, None, None)


def test_compare_uses_the_paired_t_test_and_mcnemars():
    log = forecasts()
    old, new = by_row(log), by_row(log, RIVAL)
    table = task(log).compare(RIVAL, *NAMES)
    for row in table.iter_rows(named=True):
        before, after = old[row["metric"]], new[row["metric"]]
        if before.dtype == bool:
            test = stats.binomtest(int((after & ~before).sum()), int((after != before).sum()))
        else:
            test = stats.ttest_rel(after, before)
        assert row["difference"] == pytest.approx(after.mean() - before.mean())
        assert row["p_value"] == pytest.approx(test.pvalue, rel=1e-6, abs=0)
    verdicts = dict(table.select("metric", "verdict").rows())
    assert (verdicts["interval_score_0.8"], verdicts["coverage_0.8"]) == ("worse", None)


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"cluster": pl.col("p").round()}])
def test_compare_defaults_to_what_both_models_have(options):
    log = forecasts()
    own = task(log, **options)
    assert own.compare(RIVAL)["metric"].to_list() == own.metrics().columns[2:]
    assert own.compare("p")["metric"].to_list() == POINT_DEFAULTS
    interval = task(log, INTERVAL, predicted="p", **options).compare({0.1: "r0.1", 0.9: "r0.9"})
    assert interval["metric"].to_list() == ["quantile_loss", "coverage_0.8", "width_0.8"]
    assert interval["p_value"].null_count() == 0
    biased = own.compare(pl.col("q0.5") * 1.1 + pl.col("y") / 9, "relative_bias")
    assert biased["p_value"].item() < 1e-6


def test_several_models_and_the_other_verbs():
    log = forecasts(rows=2000)
    both = task(log, {"wide": QUANTILES, "narrow": RIVAL})
    assert_same(both.metrics(*NAMES)[1].drop("model"), task(log, RIVAL).metrics(*NAMES))
    assert both.leaderboard("quantile_loss").select("model", "verdict").rows() == [
        ("wide", "best"),
        ("narrow", "worse"),
    ]
    changed = task(log, RIVAL).changes(task(log).summarize(), "coverage_0.8", "quantile_loss")
    assert changed["verdict"].to_list() == ["lower", "worse"]
    held = task(log).changes(log, *NAMES, "relative_bias", holding="g")
    assert held["p_value"].to_list() == pytest.approx([1] * held.height)

    off = task(log.with_columns(pl.col("y") + 6 * (pl.col("g") == 1)))
    assert off.worst_segments(["g"], "quantile_loss")["segment"][0] == "g=1"
    assert off.gaps("coverage_0.8", "relative_bias", by="g")["p_value"].max() < 1e-6
    with pytest.raises(pe.CheckFailed) as failed:
        off.check(pl.col("coverage_0.8_high") >= 0.6, by="g", ci=0.95)
    assert failed.value.failures["g"].to_list() == [1]


def test_the_chart_shows_observed_against_nominal_levels():
    log = forecasts()
    for source in task(log), task(log).summarize(by="g"):
        chart = source.plot.quantiles(by="g").to_dict()
        tables = [chart.get("data", {}).get("values", []), *chart.get("datasets", {}).values()]
        points = [p for own in tables for p in (json.loads(own) if isinstance(own, str) else own)]
        shown = {(p["name"], p["nominal"]): p["observed"] for p in points if "nominal" in p}
        assert shown == pytest.approx(
            {
                (str(g), level): (own["y"] <= own[name]).mean()
                for (g,), own in log.group_by("g")
                for level, name in QUANTILES.items()
            }
        )


@pytest.mark.parametrize("quantiles", [QUANTILES, INTERVAL])
def test_the_report_has_the_charts_that_suit_the_task(tmp_path, quantiles):
    task(forecasts(), quantiles).report(tmp_path / "report.html", by="g")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Quantile calibration by g" in page
    assert "q0.1 at 0.1" in page
    assert ("Residuals" in page) == (0.5 in quantiles)


LOG = forecasts()
POINT, ENDS = LOG.eval.regression("y", "p"), task(LOG, INTERVAL)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: LOG.eval.regression("y"), "needs predicted=, or a column for each level"),
        (lambda: task(LOG, {}), "maps each level"),
        (lambda: task(LOG, ["q0.1", "q0.9"]), "maps each level"),
        (lambda: task(LOG, {10: "q0.1"}), "level 10 must lie between 0 and 1"),
        (lambda: task(LOG, {"q0.1": "q0.9"}), "takes numbers"),
        (lambda: task(LOG, {0.1: None}), "takes a column name"),
        (lambda: task(LOG, {0.1: "q0.1", 1 - 0.9: "p"}), "level 0.1 twice"),
        (lambda: task(LOG, {"a": QUANTILES, "b": INTERVAL}), "same levels"),
        (lambda: task(LOG, {0.1: pl.col("p") / 0}).metrics(), "needs finite values"),
        (lambda: task(LOG, {0.1: pl.lit("low")}).metrics(), "must hold numbers"),
        (lambda: POINT.metrics("quantile_loss"), "needs quantiles, and this model has none"),
        (lambda: POINT.summarize().metrics("below_0.5"), "needs the quantile at 0.5"),
        (lambda: POINT.plot.quantiles(), "needs a column for each level"),
        (lambda: ENDS.metrics("coverage_0.9"), "at 0.05 and 0.95, and .* those at 0.1, 0.9"),
        (lambda: ENDS.metrics("coverage_80"), "between 0 and 1, as in 'coverage_0.8'"),
        (lambda: ENDS.metrics(pl.col("huber_1") * 2), "needs a point prediction"),
        (lambda: ENDS.metrics("pinball_0.5"), "needs predicted= or the quantile at 0.5"),
        (lambda: ENDS.plot.residuals(), "needs a point prediction"),
        (lambda: ENDS.compare("p"), "needs quantiles"),
        (lambda: ENDS.compare(RIVAL), "same levels"),
        (lambda: ENDS.compare(["r0.1", "r0.9"]), "maps each level"),
        (lambda: ENDS.changes(task(LOG), "quantile_loss"), "same levels"),
        (lambda: task(LOG, {0.1: "p"}).metrics("crossing_rate"), "needs two quantiles"),
    ],
)
def test_bad_input_is_explained(ask, message):
    with pytest.raises(pe.EvalError, match=message):
        ask()
