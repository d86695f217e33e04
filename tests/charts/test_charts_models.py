"""Charts of several models: a colour or a panel for each, with the numbers that it has alone."""

from xml.etree import ElementTree

import altair as alt
import polars as pl
import pytest
import vl_convert
from model_logs import MODELS, arguments_for, log_of_models, on_shared_rows, task_of_models
from prediction_logs import EVERY_KIND, assert_same, task_of, watched

import polars_eval as pe
from polars_eval.kinds import KINDS

EVERY_CHART = [(kind, name) for kind in EVERY_KIND for name in [*KINDS[kind].charts, "leaderboard"]]
LOG = log_of_models("binary")


def panels(chart):
    return chart.concat if isinstance(chart, alt.ConcatChart) else [chart]


def table(panel):
    return pl.DataFrame(panel.data["values"], infer_schema_length=None)


def texts(chart):
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
    return ["".join(text.itertext()) for text in svg.findall(".//{*}text")]


def alone(log, kind, model):
    return task_of(on_shared_rows(log).eval, kind, **arguments_for(kind, model))


@pytest.mark.parametrize(("kind", "name"), EVERY_CHART)
def test_every_chart_names_every_model_from_one_scan(kind, name):
    log, levels = log_of_models(kind), {}
    if name == "quantiles":
        own = {model: pl.col(f"{model}_p") for model in MODELS}
        levels = {"quantiles": {model: {0.1: p * 0.7, 0.9: p * 1.4} for model, p in own.items()}}
    lazy, reads = watched(log.filter(pl.col("g") < 2))
    chart = getattr(task_of_models(lazy, kind, **levels).plot, name)(by="g")
    assert len(reads) == 1
    words = {word for text in texts(chart) for word in text.split(" · ")}
    assert words >= set(MODELS)
    for by in None, "g":
        empty = getattr(task_of_models(log.clear(), kind, **levels).plot, name)(by=by)
        assert empty.title.text.startswith(chart.title.text.split(" by ")[0])


def test_curves_have_a_colour_for_each_model_and_a_panel_for_each_segment():
    chart = task_of_models(LOG, "binary").plot.roc("g")
    assert [panel.title.text for panel in panels(chart)] == ["0", "1", "2"]
    for g, panel in enumerate(panels(chart)):
        for line, model in enumerate(MODELS):
            expected = table(alone(LOG.filter(g=g), "binary", model).plot.roc())
            assert_same(table(panel).filter(line=line).drop("line"), expected.drop("line"))


def test_classes_are_matched_by_label_whatever_the_order_of_the_scores():
    log = pl.DataFrame({"y": ["a", "b", "c", "a"], "a": [0.5, 0.6, 0.1, 0.7], "b": 0.2, "c": 0.1})
    task = log.eval.multiclass("y", scores={"one": ["a", "b", "c"], "two": ["c", "b", "a"]})
    for panel in panels(task.plot.roc()):
        one, two = table(panel).partition_by("line", include_key=False)
        assert_same(one, two)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_a_heat_map_for_each_model_in_each_segment(kind):
    log = log_of_models(kind)
    found = panels(task_of_models(log, kind).plot.confusion_matrix("g"))
    assert [panel.title.text for panel in found[:4]] == [
        "new · 0",
        "base · 0",
        "old · 0",
        "new · 1",
    ]
    for index, model in enumerate(MODELS):
        expected = panels(alone(log, kind, model).plot.confusion_matrix("g"))
        assert [table(p).rows() for p in found[index::3]] == [table(p).rows() for p in expected]


def test_a_density_shows_its_own_models_errors():
    log = log_of_models("regression")
    found = panels(task_of_models(log, "regression").plot.residuals("g"))
    for index, model in enumerate(MODELS):
        expected = panels(alone(log, "regression", model).plot.residuals("g"))
        assert [p.title.subtitle for p in found[index::3]] == [p.title.subtitle for p in expected]


def test_the_sweep_marks_each_models_threshold():
    thresholds = {"new": 0.3, "base": 0.5, "old": 0.6}
    task = task_of_models(LOG, "binary", threshold=thresholds)
    for source in task, task.summarize():
        panel = panels(source.plot.threshold_sweep())[1]
        assert [layer.encoding.x["datum"] for layer in panel.layer[2:]] == list(thresholds.values())
        at = table(panel).filter(pl.col("threshold") == pl.col("name").replace_strict(thresholds))
        assert at["value"].to_list() == pytest.approx(task.metrics("recall")["recall"].to_list())


@pytest.mark.parametrize("by", [None, "model", "g", "day", ["g", "day"]], ids=str)
def test_a_metric_by_segment_and_over_time(by):
    task = task_of_models(LOG, "binary")
    expected = task.metrics("accuracy", by=by, ci=0.95)
    for source in task, task.summarize(by=["g", "day"]):
        found = pl.concat(map(table, panels(source.plot.metric("accuracy", by))))
        found = found.sort(pl.col("name").cast(pl.Enum(MODELS)), maintain_order=True)
        assert found["name"].to_list() == expected["model"].to_list()
        assert found["low"].to_list() == pytest.approx(expected["accuracy_low"].to_list())


def test_more_models_than_colours():
    scores = {f"m{index}": pl.col("s") ** (1 + index / 10) for index in range(35)}
    plot = LOG.eval.binary("y", score=scores).plot
    assert "Showing the first 8 of 35 models." in " ".join(plot.roc().title.subtitle)
    board = plot.leaderboard("brier")
    assert "Showing the 30 best of 35 models." in " ".join(board.title.subtitle)
    assert table(board)["rank"].to_list() == list(range(1, 31))


def test_the_leaderboard_has_the_verdicts_of_the_whole_table():
    task = task_of_models(log_of_models("regression", rows=3000), "regression")
    expected, chart = task.leaderboard("mae", by="day"), task.plot.leaderboard("mae", "day")
    assert "Showing the 6 largest of 9 segments." in " ".join(chart.title.subtitle)
    for panel in panels(chart):
        own = expected.filter(pl.col("day").cast(pl.String) == panel.title.text)
        assert (
            table(panel).select("name", "verdict").rows() == own.select("model", "verdict").rows()
        )
        assert table(panel)["p_adjusted"].to_list() == pytest.approx(own["p_adjusted"].to_list())


@pytest.mark.parametrize("name", ["roc", "threshold_sweep", "confusion_matrix", "leaderboard"])
def test_names_of_models_stay_text(name):
    odd = ["</script><b>", "constructor", 'a"b\\']
    plot = LOG.eval.binary("y", score=dict(zip(odd, ["s", "old_s", "new_s"], strict=True))).plot
    for chart in getattr(plot, name)(), plot.metric("recall", "g"):
        assert "</script" not in chart.to_json()
        shown = "\n".join(texts(chart))
        assert all(own in shown for own in odd)


def test_what_cannot_be_drawn():
    with pytest.raises(pe.EvalError, match="this task has one"):
        LOG.eval.binary("y", score="s").plot.leaderboard()
    with pytest.raises(pe.EvalError, match="take the rows"):
        task_of_models(LOG, "binary").summarize().plot.leaderboard()
