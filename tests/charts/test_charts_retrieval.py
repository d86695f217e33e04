"""The chart of a metric against k, and the report of a retrieval task."""

import re

import polars as pl
import pytest
from prediction_logs import dated_log, retrieval_task

import polars_eval as pe

pytest.importorskip("altair")
vl_convert = pytest.importorskip("vl_convert")

LOG = dated_log("retrieval").with_columns(pl.when(pl.col("q") > 1).then("y"), new=pl.col("y"))


def points(chart):
    (rows,) = chart.to_dict()["datasets"].values()
    return pl.DataFrame(rows)


def test_the_chart_shows_the_metrics_and_their_intervals():
    shown = points(retrieval_task(LOG).plot.at_k("g", metric="recall", k=[4, 2], ci=0.9))
    assert shown["k"].unique().sort().to_list() == [2, 4]
    for k in 2, 4:
        expected = retrieval_task(LOG).metrics(f"recall_{k}", by="g", ci=0.9)[:, -3:].to_numpy()
        own = shown.filter(k=k).sort("name").select("value", "low", "high")
        assert own.to_numpy() == pytest.approx(expected)


def test_a_summary_draws_the_usual_cutoffs():
    charts = (
        own.plot.at_k("g", metric="map")
        for own in (retrieval_task(LOG), retrieval_task(LOG).summarize(by="g"))
    )
    direct, stored = (points(chart).select("k", "value", "low").to_numpy() for chart in charts)
    assert stored == pytest.approx(direct)


@pytest.mark.parametrize(
    ("own", "options", "text"),
    [
        (retrieval_task(LOG), {"by": "region"}, "south east"),
        (retrieval_task(LOG, score=["s", "new"]), {"k": [3], "ci": None}, ">new<"),
        (retrieval_task(LOG.clear()), {}, "0 queries"),
    ],
)
def test_the_chart_renders(own, options, text):
    assert text in vl_convert.vegalite_to_svg(own.plot.at_k(**options).to_dict())


@pytest.mark.parametrize(
    ("options", "said"),
    [({"metric": "group_auc"}, "'ndcg', 'map'"), ({"k": []}, "k= is empty"), ({"k": [0]}, "k=0")],
)
def test_bad_options(options, said):
    with pytest.raises(pe.EvalError, match=said):
        retrieval_task(LOG).plot.at_k(**options)


@pytest.mark.parametrize(("empty", "fate"), [("skip", "skipped"), ("zero", "scored 0")])
def test_the_report_counts_queries(empty, fate, tmp_path):
    retrieval_task(LOG, empty=empty).report(tmp_path / "report.html", by="region", time="day")
    page = (tmp_path / "report.html").read_text("utf-8").partition('<script type="module">')[0]
    text = " ".join(re.sub("</?b>", "", page).split())
    n, missing, empties, ndcg, *_ = retrieval_task(LOG, empty=empty).metrics().row(0)
    share = missing / LOG["q"].n_unique()
    shown = [f"{n} queries used", f"{missing} queries ({share:.1%}) left out", f"{ndcg:.3f}"]
    shown += [f"{empties} queries with no relevant item {fate}", "ndcg against k by region"]
    assert [each for each in shown if each not in text] == []
    assert "threshold" not in text
