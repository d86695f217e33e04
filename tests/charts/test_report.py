"""The report as a file, and as a page in a browser."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from html.parser import HTMLParser
from pathlib import Path

import polars as pl
import pytest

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


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    def all(self, tag):
        inner = [child for child in self.children if isinstance(child, Element)]
        return [found for c in inner for found in [c] * (c.tag == tag) + c.all(tag)]

    @property
    def text(self):
        parts = (child if isinstance(child, str) else child.text for child in self.children)
        return " ".join(" ".join(parts).split())


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("page", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        if tag not in ("meta", "link"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parsed(html):
    parser = Parser()
    parser.feed(html)
    return parser.open[0]


def report(task, folder, **options):
    task.report(folder / "report.html", **options)
    return parsed((folder / "report.html").read_text("utf-8"))


def chart_titles(page):
    return [json.loads(figure.text)["title"]["text"] for figure in page.all("figure")]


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
        assert cells[:3] == [key or "null", str(n), str(n_missing)]
        assert cells[-1].startswith(f"{auc:.3f} ")


def test_the_charts_suit_the_task(page, tmp_path):
    assert {"ROC curve", f"Calibration by {KEY}", "recall over time"} <= set(chart_titles(page))
    labels = report(LOG.eval.multiclass("y", "y"), tmp_path)
    assert chart_titles(labels) == ["Confusion matrix"]
    assert [row.all("td")[0].text for row in labels.all("tr")[1:]] == ["<yes>", "n.o"]
    numbers = report(LOG.eval.regression("s", "s"), tmp_path, time=pl.col("day").dt.day())
    assert chart_titles(numbers)[:3] == ["Predicted and actual", "Residuals", "mae over time"]


def test_a_kind_with_no_charts_gets_the_tables_and_the_trend(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "regression", KINDS["regression"])  # Restores it afterwards.
    replace(KINDS["regression"], charts=[], headlines=["r2"])
    page = report(LOG.drop_nulls("s").eval.regression("s", "s"), tmp_path, by=KEY, time="day")
    assert [h2.text for h2 in page.all("h2")] == [f"By {KEY}", "Over time"]
    assert chart_titles(page) == [f"r2 by {KEY}", "r2 over time"]


def test_each_slicing_gets_the_sections_that_it_would_get_alone(task, tmp_path):
    slicings = [KEY, "day", ["day", KEY]]
    sections = report(task, tmp_path, by=pe.Each(*slicings), time="day").all("section")
    assert len(sections) == 8
    for by, table, charts in zip(slicings, sections[1::2], sections[2::2], strict=False):
        _, own_table, own_charts = report(task, tmp_path, by=by).all("section")
        assert table == own_table
        assert charts.all("figure") == own_charts.all("figure")
    assert sections[4].all("h2")[0].text == "Segments side by side: day"


def test_scores_that_are_not_probabilities_get_no_calibration(tmp_path):
    task = LOG.eval.binary("y", score=pl.col("s") * 800, positive="<yes>", threshold=400)
    page = report(task, tmp_path)
    assert "Calibration" not in chart_titles(page)
    assert "scores are not probabilities" in page.all("section")[0].text


def test_many_segments_are_cut_to_the_largest(tmp_path):
    log = pl.DataFrame({"g": [*range(300), 299], "y": 1.0})
    page = report(log.eval.regression("y", "y"), tmp_path, by="g")
    assert "Showing the 200 largest of 300 segments." in [p.text for p in page.all("p")]
    assert page.all("tr")[-1].text.startswith("299 2 0")


def test_no_rows_still_make_a_page(tmp_path):
    page = report(LOG.clear().eval.regression("s", "s"), tmp_path, by=KEY, time="day")
    assert {strong.text for strong in page.all("strong")} == {"undefined"}


def test_an_error_leaves_no_file(tmp_path):
    log = pl.DataFrame({"t": range(200), "y": 1.0})
    with pytest.raises(pe.EvalError, match="not a Date or a Datetime"):
        report(log.eval.regression("y", "y"), tmp_path, time="t")
    assert not list(tmp_path.iterdir())


def test_the_example_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["report.py", str(tmp_path / "churn.html")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "report.py"), run_name="__main__")
    assert "Churn model" in (tmp_path / "churn.html").read_text("utf-8")


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_a_browser_draws_every_chart(path, page, tmp_path):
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
        path.as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    # A blocked request and a Vega error both go to the console.
    assert [line for line in done.stderr.splitlines() if ":CONSOLE" in line] == []

    shown = parsed(done.stdout)
    assert shown.all("title")[0].text == TITLE
    figures = dict(zip(chart_titles(page), shown.all("figure"), strict=True))
    for title, figure in figures.items():
        assert title in figure.text
        marks = [g for g in figure.all("g") if "role-mark" in g.attributes.get("class", "")]
        assert any(mark.all("path") for mark in marks), title
    for segment in filter(None, SEGMENTS):
        assert segment in figures[f"ROC curve by {KEY}"].text
    assert "<yes>" in figures["Confusion matrix"].text
