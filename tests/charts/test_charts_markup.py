"""A label that holds markup stays text in the HTML of any chart, alone or joined."""

import operator
from xml.etree import ElementTree

import altair as alt
import polars as pl
import pytest
import vl_convert

import polars_eval  # noqa: F401

MARKUP = ["</script>", "</ScRiPt é'\"", "<!--<script>"]
JOINS = [operator.or_, operator.and_, operator.add, alt.hconcat, alt.vconcat, alt.concat, alt.layer]


def charts(text):
    """Each kind of chart, with `text` in its column names, segments, periods and classes."""
    key, time, actual, value = (f"{role}{text}" for role in "gtyv")
    yes, no = f"a{text}", f"b{text}"
    log = pl.DataFrame(
        {
            key: [f"1{text}", "2"] * 4,
            time: [f"p{text}"] * 4 + ["q"] * 4,
            actual: [yes, yes, no, no] * 2,
            value: [0.9, 0.7, 0.6, 0.1, 0.4, 0.8, 0.2, 0.3],
        }
    )
    binary = log.eval.binary(actual, score=value, positive=yes).plot
    classes = log.eval.multiclass(actual, scores={yes: value, no: 1 - pl.col(value)}).plot
    regression = log.eval.regression(value, value).plot
    for plot in binary, classes:
        for name in "confusion_matrix", "roc", "pr", "threshold_sweep", "calibration", "lift":
            yield getattr(plot, name)(key)
    yield binary.metric(pl.col("recall").alias(f"m{text}"), key)
    yield binary.metric("recall", [time, key])
    yield binary.metric("recall", [pl.date(2024, 1, pl.int_range(8) % 2 + 1).alias(time), key])
    yield binary.changes(log, pl.col("recall").alias(f"m{text}"), key)
    yield binary.changes(log, "recall", key, time=time)
    yield regression.residuals(key)
    yield regression.predicted_vs_actual()


def texts(chart):
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
    return ["".join(text.itertext()) for text in svg.findall(".//{*}text")]


def assert_holds_no_markup(page):
    assert "<!--" not in page
    assert page.lower().count("</script") == alt.Chart().mark_point().to_html().count("</script")


@pytest.mark.parametrize("text", MARKUP)
def test_every_chart_is_safe_inside_another(text):
    for chart in charts(text):
        assert_holds_no_markup(alt.hconcat(chart).to_html())


def test_every_chart_draws_as_it_does_with_harmless_text(capfd):
    for chart, harmless in zip(charts("</script>"), charts("</strict>"), strict=True):
        visible = [text.replace("\N{WORD JOINER}", "") for text in texts(chart)]
        assert visible == [text.replace("strict", "script") for text in texts(harmless)]
    assert "ERROR" not in "".join(capfd.readouterr())


@pytest.mark.parametrize("join", JOINS)
def test_joined_charts_keep_the_label_as_text(join, tmp_path):
    log = pl.DataFrame({"g": "</script><b>", "y": [1, 0], "s": [0.9, 0.1]})
    plot = log.eval.binary("y", score="s").plot
    joined = join(plot.roc("g"), plot.roc("g"))
    joined.save(tmp_path / "joined.html")
    assert_holds_no_markup((tmp_path / "joined.html").read_text("utf-8"))
    assert any("</script><b>" in text for text in texts(joined))
