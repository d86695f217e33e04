"""The report as a file, and as a page in a browser."""

import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from prediction_logs import EVERY_KIND, make_log, task_of
from report_pages import chart_titles, notes, parsed, problems, report

import polars_eval as pe
from polars_eval.kinds import KINDS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

TITLE = "</title><script>document.title = 'x'</script> été"
KEY = 're.gion["x"] <i>'
SEGMENTS = ["</script><b>bold</b>", "<!-- 'a' \"b\" \\", "Zürich [1.5]", None]

LOG = pl.DataFrame(
    {
        KEY: SEGMENTS * 20,
        "day": [date(2026, 1, 1) + timedelta(days=row // 20) for row in range(80)],
        "y": [None] * 3 + ["<yes>" if row % 3 else "n.o" for row in range(77)],
        "s": [row * 37 % 80 / 80 for row in range(78)] + [None] * 2,
    }
)


@pytest.fixture(scope="module")
def task():
    return LOG.lazy().eval.binary("y", score="s", positive="<yes>")


@pytest.fixture(scope="module")
def path(task, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    task.report(path, by=KEY, time="day", title=TITLE)
    return path


@pytest.fixture(scope="module")
def page(path):
    return parsed(path.read_text("utf-8"))


def test_it_is_one_file_that_fetches_nothing(path, page):
    assert list(path.parent.iterdir()) == [path]
    assert not any("src" in script.attributes for script in page.all("script"))
    assert [link.attributes["href"] for link in page.all("link")] == ["data:,"]
    assert any("default-src 'none'" in m.attributes.get("content", "") for m in page.all("meta"))


def test_the_top_has_the_metrics_and_the_rows_left_out(task, page):
    row = task.metrics(ci=0.95).collect().row(0, named=True)
    cards = [div.text for div in page.all("div") if div.attributes.get("class") == "card"]
    expected = "recall {recall:.3f} {recall_low:.3f} to {recall_high:.3f}".format(**row)
    assert any(card.startswith(expected) for card in cards)
    assert (
        "75 rows used. 5 rows (6.2%) left out: "
        "3 with no label, and 2 with a label but no prediction."
    ) in [paragraph.text for paragraph in page.all("p")]


def test_the_segment_table_holds_users_text_and_the_verbs_numbers(task, page):
    assert page.all("title")[0].text == page.all("h1")[0].text == TITLE
    header, *rows = page.all("tr")
    assert header.all("th")[0].text == KEY
    expected = task.metrics("roc_auc", by=KEY).collect().rows()
    for row, (key, n, n_missing, auc) in zip(rows, expected, strict=True):
        cells = [cell.text for cell in row.all("td")]
        assert cells[:3] == [key or "null", str(n), f"{n_missing} {n_missing / 20:.1%}"]
        assert cells[-1].startswith(f"{auc:.3f} ")


def test_the_charts_suit_the_task(page, tmp_path):
    assert {"ROC curve", f"Calibration by {KEY}", "recall over time"} <= set(chart_titles(page))
    labels = report(LOG.eval.multiclass("y", "y"), tmp_path)
    assert chart_titles(labels) == ["Confusion matrix"]
    assert [row.all("td")[0].text for row in labels.all("tr")[1:]] == ["<yes>", "n.o"]
    numbers = report(LOG.eval.regression("s", "s"), tmp_path, time=pl.col("day").dt.day())
    assert {"Predicted and actual", "Residuals", "mae over time"} <= set(chart_titles(numbers))


def test_a_kind_with_no_charts_gets_the_tables_and_the_trend(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "regression", KINDS["regression"])  # Restores it afterwards.
    replace(KINDS["regression"], charts=[], headlines=["r2"])
    page = report(LOG.drop_nulls("s").eval.regression("s", "s"), tmp_path, by=KEY, time="day")
    assert [h2.text for h2 in page.all("h2")][2:] == [f"By {KEY}", "Over time"]
    assert chart_titles(page) == [
        f"{name} {how}" for how in (f"by {KEY}", "over time") for name in ("r2", "bias")
    ]


def test_each_slicing_gets_the_sections_that_it_would_get_alone(task, tmp_path):
    slicings = [KEY, "day", ["day", KEY]]
    sections = report(task, tmp_path, by=pe.Each(*slicings), time="day").all("section")
    assert len(sections) == 7
    for by, section in zip(slicings, sections[2:], strict=False):
        assert section.text == report(task, tmp_path, by=by).all("section")[2].text
        assert "ROC curve" in section.all("details")[0].text
    assert sections[3].all("h2")[0].text == "By day"


def test_the_contents_list_the_sections(page):
    headings = [h2.text for h2 in page.all("h2")]
    assert headings[1:] == ["Metrics", f"By {KEY}", "Over time", "All the data"]
    assert [link.text for link in page.all("nav")[0].all("a")] == headings[1:]


def test_metrics_chooses_what_is_shown(task, tmp_path):
    profit = (5 * pl.col("tp") - pl.col("fp")).alias("<profit>")
    page = report(task, tmp_path, by=KEY, time="day", metrics=["brier", profit, "ece", "n"])
    assert [th.text for th in page.all("th")][3:6] == ["brier", "<profit>", "ece"]
    assert {f"<profit> by {KEY}", "brier over time"} <= set(chart_titles(page))
    assert "recall over time" not in chart_titles(page)
    with pytest.raises(pe.EvalError, match="recal"):
        report(task, tmp_path, metrics="recal")


def test_the_table_against_the_reference_has_the_numbers_of_changes(task, tmp_path):
    page = report(task, tmp_path, by=KEY, reference=LOG.head(50))
    rows = [[td.text for td in row.all("td")] for row in page.all("table")[0].all("tr")[1:]]
    expected = task.changes(LOG.head(50)).collect()
    assert [row[0] for row in rows] == expected["metric"].to_list()
    assert [row[1] for row in rows] == [f"{value:.3f}" for value in expected["reference"]]
    assert f"Change in recall by {KEY}" in chart_titles(page)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_every_kind_of_task_and_of_summary(kind, tmp_path):
    log = make_log(kind)
    task = task_of(log.eval, kind)
    summary, name = task.summarize(by="g"), KINDS[kind].headlines[0]
    pages = [report(own, tmp_path, by="g", reference=summary) for own in (task, summary)]
    assert [row.text for row in pages[0].all("tr") if row.text.startswith(name)] == [
        row.text for row in pages[1].all("tr") if row.text.startswith(name)
    ]
    assert all(f"{name} by g" in chart_titles(page) for page in pages)


def test_several_models_get_a_row_each(tmp_path):
    log = LOG.with_columns(other=1 - pl.col("s"))
    task = log.eval.binary("y", score={"<a>": "s", "b": "other"}, positive="<yes>")
    for own in task, task.summarize(by=[KEY, "day"]):
        page = report(own, tmp_path, by=KEY, time="day", reference=log.head(50))
        assert [row.all("td")[0].text for row in page.all("table")[0].all("tr")[1:]] == ["<a>", "b"]
        assert ("Models ranked on roc_auc" in chart_titles(page)) == (own is task)


def test_a_summary_with_clusters_says_that_it_has_no_tests(tmp_path):
    task = LOG.eval.binary("y", score="s", positive="<yes>", cluster="day")
    page = report(task.summarize(by=[KEY, "day"]), tmp_path, by=KEY, time="day")
    assert page.all("h2")[0].text == "Findings: nothing was tested"
    assert "no intervals and no tests" in page.by_id("findings").text
    assert " to " not in page.all("tbody")[0].text
    assert "recall over time" in chart_titles(page)
    with pytest.raises(pe.EvalError, match="drop reference="):
        report(task.summarize(), tmp_path, reference=LOG)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_a_version_1_summary(kind, tmp_path):
    summary = pe.read_summary(Path(__file__).parents[1] / "stored" / f"{kind}-v1.parquet")
    page = report(summary, tmp_path, by="region", reference=summary)
    name = KINDS[kind].headlines[0]
    cards = [div.text for div in page.all("div") if div.attributes.get("class") == "card"]
    assert any(
        card.startswith(f"{name} {summary.metrics(name)[name].item():.3f}") for card in cards
    )
    assert problems(page) == []


@pytest.mark.parametrize("key", ["n", "segment", "metric", "verdict", "^a.*$", "block"])
def test_a_key_may_have_any_name(key, tmp_path):
    log = pl.DataFrame({key: np.arange(200) % 2, "t": np.arange(200) // 20, "y": 0.0})
    log = log.with_columns(p=np.sin(np.arange(200)) * (1 + 9 * (np.arange(200) % 2)))
    page = report(log.eval.regression("y", "p"), tmp_path, by=key, time="t", reference=log)
    assert problems(page)[0].startswith(f"{key}=1 does worse")


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A page on which a key, a segment, a period, a class and a model all hold markup."""
    row = pl.int_range(4000)
    marked = "</script><i onclick='x'>{}\"&"
    y = pl.format(marked, row % 3)
    wrong = (row % 7 == 0) | (row % 2 == 0) & (row >= 2000) & (row % 5 > 0)
    log = pl.select(
        pl.format(marked, row % 2).alias(KEY),
        t=pl.format(marked, row // 1000),
        y=y,
        a=pl.when(wrong).then(pl.lit(marked.format(0))).otherwise(y),
        b=pl.lit(marked.format(1)),
    )
    task = log.eval.multiclass("y", {marked.format("a"): "a", "b": "b"})
    folder = tmp_path_factory.mktemp("troubled")
    return folder / "report.html", report(task, folder, by=KEY, time="t", reference=log[:2000])


def test_users_text_stays_text_in_findings_anchors_and_cells(troubled):
    _, page = troubled
    said = " ".join(problems(page) + notes(page))
    for text in f"{KEY}=</script>", "where t is </script>", "model is </script>", "for </script>":
        assert text in said
    assert page.all("i") == []
    values = [v for each in page.all() for v in each.attributes.values()]
    assert [value for value in values if "onclick" in (value or "")] == []


def test_scores_that_are_not_probabilities_get_no_calibration(tmp_path):
    task = LOG.eval.binary("y", score=pl.col("s") * 800, positive="<yes>", threshold=400)
    page = report(task, tmp_path)
    assert "Calibration" not in chart_titles(page)
    assert "there is no calibration chart" in page.all("section")[-1].text


def test_ranking_metrics_need_no_threshold(tmp_path):
    task = LOG.eval.binary("y", score=pl.col("s") * 800, positive="<yes>")
    page = report(task, tmp_path, by=KEY, metrics="roc_auc")
    assert "ROC curve" in chart_titles(page)
    assert "threshold" not in page.all("p")[0].text
    assert "no confusion matrix or calibration chart" in page.all("section")[-1].text
    with pytest.raises(pe.EvalError, match="Pass threshold="):
        report(task, tmp_path)


def test_many_segments_are_cut_to_the_largest(tmp_path):
    log = pl.DataFrame({"g": [*range(300), 299], "y": 1.0})
    page = report(log.eval.regression("y", "y"), tmp_path, by="g")
    assert "Showing the 200 largest of 300 segments." in [p.text for p in page.all("p")]
    assert page.all("tr")[-1].text.startswith("299 2 ")


def test_no_rows_still_make_a_page(tmp_path):
    page = report(LOG.clear().eval.regression("s", "s"), tmp_path, by=KEY, time="day")
    assert {strong.text for strong in page.all("strong")} == {"undefined"}
    assert problems(page) == ["There are no rows to judge: the data is empty."]


def test_a_log_with_no_labels_yet_has_no_empty_charts(tmp_path):
    task = LOG.with_columns(y=None).eval.binary("y", score="s", positive="<yes>")
    page = report(task, tmp_path, by=KEY, time="day", metrics=["recall", "mean_score"])
    assert chart_titles(page) == [
        f"mean_score by {KEY}",
        "mean_score over time",
        "share left out over time",
    ]


def test_an_error_leaves_no_file(tmp_path):
    log = pl.DataFrame({"t": range(200), "y": 1.0})
    with pytest.raises(pe.EvalError, match="not a Date or a Datetime"):
        report(log.eval.regression("y", "y"), tmp_path, time="t")
    assert not list(tmp_path.iterdir())


def test_the_example_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["report.py", str(tmp_path / "churn.html")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "report.py"), run_name="__main__")
    assert "Churn model" in (tmp_path / "churn.html").read_text("utf-8")


def in_a_browser(path, tmp_path, *options):
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        CHROMIUM,
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path}",
        *(["--no-sandbox"] if is_root else []),
        "--enable-logging=stderr",
        "--virtual-time-budget=20000",
        "--dump-dom",
        *options,
        path.as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    # A blocked request and a Vega error both go to the console.
    assert [line for line in done.stderr.splitlines() if ":CONSOLE" in line] == []
    return parsed(done.stdout)


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_a_browser_draws_every_chart(path, page, tmp_path):
    shown = in_a_browser(path, tmp_path)
    assert shown.all("title")[0].text == TITLE
    figures = dict(zip(chart_titles(page), shown.all("figure"), strict=True))
    for title, figure in figures.items():
        assert title in figure.text
        marks = [g for g in figure.all("g") if "role-mark" in g.attributes.get("class", "")]
        assert any(mark.all("path") for mark in marks), title
    for segment in filter(None, SEGMENTS):
        assert segment in figures[f"ROC curve by {KEY}"].text
    assert "<yes>" in figures["Confusion matrix"].text


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_a_click_sorts_a_table_in_a_narrow_window(troubled, tmp_path):
    path, page = troubled
    click = """<script type="module">
        const heading = document.querySelectorAll("table")[2].querySelectorAll("th")[3];
        heading.click();
        heading.click();
    </script></body>"""
    before, _, after = path.read_text("utf-8").rpartition("</body>")
    (tmp_path / "clicked.html").write_text(before + click + after, "utf-8")
    shown = in_a_browser(tmp_path / "clicked.html", tmp_path / "profile", "--window-size=500,800")

    def accuracies(own):
        rows = own.all("table")[2].all("tr")[1:]
        return [float(row.all("td")[3].attributes["data-order"]) for row in rows]

    assert accuracies(shown) == sorted(accuracies(page), reverse=True) != accuracies(page)
    assert all(figure.all("svg") for figure in shown.all("figure"))
    assert shown.all("i") == []
    hints = [p for p in shown.all("p") if p.attributes.get("class") == "note scroll"]
    assert "hidden" not in hints[2].attributes
