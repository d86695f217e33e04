"""Charts, judged by the data that they embed and by what Vega draws from it."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import vl_convert

import polars_eval as pe

SCORE_CHARTS = ["roc", "pr", "threshold_sweep", "calibration", "lift"]
DENSITIES = ["residuals", "predicted_vs_actual"]


def calibrated_log(rows):
    random = np.random.default_rng(0)
    score = random.random(rows)
    return pl.DataFrame(
        {
            "g": random.choice(["a", "b", "c"], rows),
            "y": random.random(rows) < score,
            "s": score,
            "k": random.choice(["low", "high"], rows),
            "v": 10 * score + random.normal(size=rows),
            "c": random.integers(0, 4, rows),
        }
    )


LOG = calibrated_log(600)


def binary(log=LOG, **options):
    return log.eval.binary("y", score="s", **options)


def multiclass(log=LOG, **options):
    return log.eval.multiclass("k", scores={"low": 1 - pl.col("s"), "high": "s"}, **options)


def regression(log=LOG, **options):
    return log.eval.regression("v", pl.col("s") * 10, **options)


EVERY_CHART = [
    *(
        (task, name)
        for task in (binary, multiclass)
        for name in ["confusion_matrix", *SCORE_CHARTS]
    ),
    *((regression, name) for name in DENSITIES),
]


def table(chart):
    return pl.DataFrame(chart.data["values"], infer_schema_length=None)


def notes(chart):
    return " ".join(chart.title.subtitle)


def texts(chart):
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
    return ["".join(text.itertext()) for text in svg.findall(".//{*}text")]


@pytest.mark.parametrize(("task", "name"), EVERY_CHART)
def test_every_chart_draws_by_segment_and_lazily(task, name, capfd):
    chart = getattr(task().plot, name)("g")
    assert chart.to_dict() == getattr(task(LOG.lazy()).plot, name)("g").to_dict(validate=False)
    assert {"a", "b", "c"} <= {word for text in texts(chart) for word in text.split()}
    assert "ERROR" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(("task", "name"), EVERY_CHART)
def test_no_rows_still_make_a_chart(task, name):
    plot = getattr(task(LOG.clear()).plot, name)
    assert "0 rows" in notes(plot())
    assert plot("g").title.text.endswith(" by g")


@pytest.mark.parametrize(("task", "name"), EVERY_CHART)
def test_counts_draw_as_repeated_rows(task, name):
    repeated = LOG[np.repeat(np.arange(LOG.height), LOG["c"])]
    counted, plain = (getattr(t.plot, name)() for t in (task(count="c"), task(repeated)))
    assert notes(counted) == notes(plain)
    if name != "threshold_sweep":  # its quantiles of the scores differ
        assert table(counted).equals(table(plain))


def test_binary_heat_map_names_its_cells():
    log = pl.DataFrame({"y": ["yes"] * 3 + ["no"] * 2, "p": ["yes", "no", "no", "no", "no"]})
    task = log.eval.binary("y", "p", positive="yes")
    for source in task, task.summarize():
        assert table(source.plot.confusion_matrix()).drop("share").rows() == [
            ("yes", "yes", "1", "33.3%"),
            ("yes", "no", "2", "66.7%"),
            ("no", "yes", "0", "0.0%"),
            ("no", "no", "2", "100.0%"),
        ]


def test_heat_map_of_many_classes_keeps_true_shares():
    log = pl.DataFrame({"y": [*range(30), *range(10, 30)], "p": [*range(30), *[0] * 20]})
    chart = log.eval.multiclass("y", "p").plot.confusion_matrix()
    assert "20 largest of 30 classes" in notes(chart)
    assert table(chart).filter(actual="10", predicted="10")["share"].item() == 0.5


@pytest.mark.parametrize(("name", "x", "y"), [("roc", "fpr", "tpr"), ("pr", "recall", "precision")])
def test_thinned_curves_keep_their_shape_and_thresholds(name, x, y):
    task = binary(calibrated_log(100_000))
    chart, exact = getattr(task.plot, name)(), getattr(task, f"{name}_curve")()
    kept = table(chart)
    assert kept.height <= 1004
    matched = kept.join(exact, "threshold", nulls_equal=True)
    assert matched.height == kept.height
    np.testing.assert_allclose(matched.select(x, y), matched.select(f"{x}_right", f"{y}_right"))
    assert (kept[y].min(), kept[y].max()) == pytest.approx((exact[y].min(), exact[y].max()))
    for at, height in exact.gather_every(499).select(x, y).iter_rows():
        nearby = kept.filter((pl.col(x) - at).abs() <= 0.008)[y]
        assert nearby.min() - 1e-8 <= height <= nearby.max() + 1e-8


@pytest.mark.parametrize("name", ["roc", "pr"])
def test_thinning_by_blocks_keeps_the_same_points(name, request):
    plot = getattr(binary(calibrated_log(5_000), weight="c").plot, name)
    in_one_block = table(plot("g"))
    request.getfixturevalue("small_blocks")
    assert table(plot("g")).equals(in_one_block)


def test_charts_stay_small():
    log = calibrated_log(200_000)
    for task, name in [
        (binary, "roc"),
        (binary, "pr"),
        (multiclass, "pr"),
        (regression, "residuals"),
    ]:
        chart = getattr(task(log).plot, name)("g")
        assert len(json.dumps(chart.to_dict(validate=False))) < 600_000


def test_legends_give_each_curve_its_area():
    aucs = binary().metrics("roc_auc", by="g").select("g", "roc_auc").rows()
    assert {f"AUC {auc:.3f} · {g}" for g, auc in aucs} <= set(texts(binary().plot.roc("g")))
    areas = multiclass().one_vs_all("average_precision").select(pl.nth(0, -1)).rows()
    assert {f"AP {area:.3f} · {k}" for k, area in areas} <= set(texts(multiclass().plot.pr()))


def test_packed_scores_and_an_enum_in_another_order():
    log = LOG.with_columns(
        pl.col("k").cast(pl.Enum(["high", "unused", "low"])),
        packed=pl.concat_list(1 - pl.col("s"), "s"),
    )
    packed = log.eval.multiclass("k", scores="packed", classes=["low", "high"])
    assert table(packed.plot.roc()).equals(table(multiclass().plot.roc()))
    assert set(texts(multiclass(log).plot.roc())) == set(texts(packed.plot.roc()))


def test_infinite_thresholds_stay_valid_json():
    log = pl.DataFrame({"y": [1, 0, 1], "s": [np.inf, 0.0, -np.inf]})
    for name in "roc", "lift", "threshold_sweep":
        json.dumps(getattr(binary(log).plot, name)().to_dict(), allow_nan=False)


def test_many_segments_show_the_largest_and_say_so():
    log = LOG.with_columns(g=pl.int_range(pl.len()).sqrt().floor().cast(int))
    shown = texts(chart := binary(log).plot.roc("g"))
    assert "8 largest of 25 segments" in notes(chart)
    assert [t.split()[-1] for t in shown if t.startswith("AUC")] == [str(g) for g in range(16, 24)]


def test_dropping_segments_leaves_computed_columns_as_they_were():
    log = LOG.with_columns(g=pl.int_range(pl.len()) % 40)
    task = log.lazy().eval.regression("v", pl.col("s").rank())
    drawn = table(task.plot.metric("mae", "g", ci=None))
    expected = task.metrics("mae", by="g").collect().head(30)
    np.testing.assert_allclose(drawn["value"], expected["mae"])


def test_undefined_segments_are_named_not_drawn():
    log = pl.DataFrame(
        {
            "g": [None, None, "null", "null", "one", "late"],
            "y": [1, 0, 0, 1, 0, None],
            "s": [0.9, 0.1, 0.9, 0.1, 0.5, 0.5],
        }
    )
    assert [t for t in texts(binary(log).plot.roc("g")) if t.startswith("AUC")] == [
        "AUC undefined · late",
        'AUC 0.000 · "null"',
        "AUC undefined · one",
        "AUC 1.000 · null",
    ]
    assert texts(binary(log).plot.metric("recall", "g")).count("undefined") == 2


@pytest.mark.parametrize("name", ["confusion_matrix", "roc", "threshold_sweep", "metric"])
def test_users_text_stays_text(name, capfd):
    key, actual = 'k.e["y"] <i>\\', "a.b['c'] </script>"
    segments, labels = ["<b>é</b>", "constructor"], ['"q".[0]', "x\\'y"]
    log = pl.DataFrame({key: segments * 2, actual: sorted(labels * 2), "s": [0.9, 0.6, 0.4, 0.1]})
    plot = log.eval.multiclass(actual, scores=dict.fromkeys(labels, "s")).plot
    chart = plot.metric("accuracy", key) if name == "metric" else getattr(plot, name)(key)
    drawn = "\n".join(texts(chart))
    for text in [key, *segments, *(labels if name != "metric" else [])]:
        assert text in drawn
    assert "ERROR" not in "".join(capfd.readouterr())


@pytest.mark.parametrize("key", ["n", "threshold", "name", "actual", "is_overall"])
def test_a_key_may_have_any_name(key):
    plot = binary(LOG.rename({"g": key})).plot
    assert table(plot.roc(key)).equals(table(binary().plot.roc("g")))


def test_the_sweep_marks_the_threshold_in_use():
    def marks(task, by=None):
        return [t for t in texts(task.plot.threshold_sweep(by)) if t.startswith("threshold ")]

    cutoffs = pl.DataFrame({"g": ["a", "b", "c"], "threshold": [0.2, 0.4, 0.6]})
    assert marks(binary()) == marks(binary().summarize()) == ["threshold 0.5"]
    assert marks(binary(threshold=cutoffs), "g") == [f"threshold {t}" for t in (0.2, 0.4, 0.6)]
    assert marks(binary(threshold=cutoffs)) == []
    assert marks(LOG.eval.binary("y", score="v")) == []
    assert marks(LOG.eval.binary("y", score="v", threshold=4)) == ["threshold 4"]


def test_rare_events_zoom_in():
    task = binary(LOG.with_columns(pl.col("s") / 100, y=pl.int_range(pl.len()) % 100 == 0))
    sweep = task.plot.threshold_sweep()
    assert table(sweep)["threshold"].max() < 0.01
    assert "threshold 0.5 lies beyond the axis" in notes(sweep)
    assert "1.0" not in texts(task.plot.calibration())


@pytest.mark.parametrize("options", [{}, {"weight": "c"}, {"count": "c"}])
@pytest.mark.parametrize("score", [pl.col("s"), pl.col("s").round(2).cast(pl.Float32)])
def test_the_sweep_draws_the_verbs_values(score, options):
    task = binary(LOG.with_columns(score), **options)
    profit = (pl.col("tp") - 2 * pl.col("fp")).alias("pro.fit")
    drawn = table(task.plot.threshold_sweep(metrics=profit))
    expected = task.threshold_sweep(profit, thresholds=drawn["threshold"])
    assert drawn["m0"].to_list() == expected["pro.fit"].to_list()


@pytest.mark.parametrize("name", DENSITIES)
def test_densities_add_up_to_the_complete_rows(name):
    log = LOG.with_columns(v=pl.when(pl.col("g") != "a").then("v").otherwise(np.nan))
    complete = log.filter(pl.col("g") != "a")
    assert table(getattr(regression(log).plot, name)())["weight"].sum() == complete.height
    weighted = table(getattr(regression(log, weight="s").plot, name)())
    assert weighted["weight"].sum() == pytest.approx(complete["s"].sum())


def test_an_outlier_does_not_flatten_a_density():
    log = LOG.with_columns(v=pl.when(pl.int_range(pl.len()) > 0).then("v").otherwise(1e12))
    chart = regression(log).plot.residuals()
    assert "beyond the axes: 0.2% of the rows" in notes(chart)
    assert table(chart)["y"].n_unique() > 10


def test_a_constant_has_a_density():
    chart = pl.DataFrame({"y": [3.0] * 5}).eval.regression("y", "y").plot.predicted_vs_actual()
    assert table(chart)["weight"].to_list() == [5]


def test_metric_points_carry_the_intervals():
    expected = binary().metrics("recall", by="g", ci=0.9).sort("recall", descending=True)
    for source in binary(), binary().summarize(by=["g", "k"]):
        chart = source.plot.metric("recall", "g", ci=0.9)
        assert table(chart)["name"].to_list() == expected["g"].to_list()
        np.testing.assert_allclose(table(chart)["value", "low", "high"], expected[:, -3:])
        assert "90% intervals" in notes(chart)
    assert "all the data" not in notes(binary().plot.metric("tp", "g"))


def test_a_temporal_key_gives_a_line_on_its_own_clock():
    start = datetime(2026, 1, 1)
    times = pl.Series([None, *(start + timedelta(hours=hour) for hour in range(599))])
    task = binary(LOG.with_columns(ts=times.dt.replace_time_zone("Asia/Tokyo")))
    chart = task.plot.metric("accuracy", ["g", "ts"])
    assert "A point is one day" in notes(chart)
    assert "for lack of a time: 1 row" in notes(chart)
    assert table(chart)["n"].sum() == 599
    assert table(chart)["time"].min() == start.replace(tzinfo=UTC).timestamp() * 1000
    assert {"a", "b", "c"} <= set(texts(chart))


def test_a_trend_has_the_values_of_the_largest_segments():
    row = pl.int_range(pl.len())
    log = LOG.with_columns(g=row.sqrt().floor().cast(int), day=pl.date(2026, 1, 1 + row % 3))
    drawn = table(binary(log).plot.metric("accuracy", ["day", "g"]))
    expected = (
        binary(log).metrics("accuracy", by=["g", "day"]).filter(pl.col("g").is_between(16, 23))
    )
    assert drawn["name", "period"].rows() == expected["g", "day"].cast(pl.String).rows()
    np.testing.assert_allclose(drawn["value"], expected["accuracy"])


@pytest.mark.parametrize("task", [binary, multiclass])
def test_a_summary_draws_what_its_task_draws(task):
    summary = task().summarize(by=["g", "c"])
    for name in "confusion_matrix", "calibration":
        own, stored = (getattr(source.plot, name)("g") for source in (task(), summary))
        assert texts(own) == texts(stored)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: binary().summarize().plot.roc(), "summary cannot"),
        (lambda: multiclass().summarize().plot.lift(), "summary cannot"),
        (lambda: regression().summarize().plot.residuals(), "summary cannot"),
        (lambda: binary().summarize(by="g").plot.calibration("k"), "has the keys"),
        (lambda: regression().plot.roc(), "is for binary and multiclass"),
        (lambda: binary().plot.residuals(), "is for regression"),
        (lambda: LOG.eval.binary("y", "y").plot.pr(), "needs scores"),
        (lambda: binary().plot.roc(pe.Each("g", "k")), "keys of one slicing"),
        (lambda: binary().plot.metric("recal"), "nearest names"),
        (lambda: binary().plot.metric(["recall", "f1"]), "one metric"),
        (lambda: regression(LOG.lazy(), weight="v").plot.residuals(), "not negative"),
    ],
)
def test_what_cannot_be_drawn_says_why(draw, message):
    with pytest.raises(pe.EvalError, match=message):
        draw()


def test_without_the_extra_it_says_what_to_install():
    program = """
import sys
sys.modules["altair"] = None
import polars as pl, polars_eval
task = pl.DataFrame({"y": [1]}).eval.binary("y", "y")
for use in lambda: task.plot, lambda: task.report("unwritten.html"):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count('pip install "polars-eval[plot]"') == 2, done.stderr


@pytest.mark.parametrize("name", ["roc", "confusion_matrix"])
def test_a_label_cannot_end_the_script_of_a_charts_own_html(name, tmp_path):
    label = "</script><b>bold</b>"
    chart = getattr(binary(LOG.with_columns(g=pl.lit(label))).plot, name)("g").properties(padding=5)
    chart.save(tmp_path / "chart.html")
    saved = (tmp_path / "chart.html").read_text("utf-8")
    for page in saved, chart.to_html(), chart._repr_mimebundle_()["text/html"]:
        assert label not in page
        assert label.replace("<", "\\\\u003c") in page
