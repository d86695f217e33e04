"""`plot.changes` draws the table of `changes`."""

import polars as pl
import pytest
import vl_convert
from prediction_logs import KINDS, dated_log, task_of, watched

import polars_eval as pe

c = pl.col
NUMBERS = ["difference", "low", "high"]


def drawn(chart):
    panels = chart.concat if hasattr(chart, "concat") else [chart]
    assert "<svg" in vl_convert.vegalite_to_svg(chart.to_dict())
    return pl.concat(pl.DataFrame(panel.data["values"]) for panel in panels)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"time": "day"}, {"by": "g", "time": "day"}])
def test_it_draws_the_differences_and_their_intervals(kind, options):
    before, (now, reads) = dated_log(kind, 0, 900), watched(dated_log(kind, 1, 900, days=3))
    task = task_of(now.eval, kind)
    name = pe.list_metrics().filter(c("task") == kind, c("name") != "tp")["name"][0]
    shown = drawn(task.plot.changes(before, name, **options))
    assert len(reads) <= 2
    table = task.changes(before, name, **options).collect()
    for column in NUMBERS:
        assert shown[column].to_list() == pytest.approx(table[column].to_list(), rel=1e-8)
    assert shown["verdict"].to_list() == table["verdict"].to_list()


def test_a_small_segment_that_changed_is_shown_before_large_ones():
    cells = pl.DataFrame({"g": range(40)}).join(pl.DataFrame({"p": [0, 1], "y": 1}), how="cross")
    before = cells.with_columns(rows=pl.when(g=39).then(50).otherwise(500))
    now = before.filter((c("g") != 39) | (c("p") == 0)).eval.binary("y", "p", count="rows")
    chart = now.plot.changes(before, "recall", by="g")
    assert drawn(chart).filter(verdict="worse")["name"].to_list() == ["39"]
    assert "Showing 30 of 40 segments" in " ".join(chart.title.subtitle)


@pytest.mark.parametrize("time", [None, "day"])
def test_keys_named_like_its_columns_and_sides_with_no_rows(time):
    before = dated_log("binary").rename({"g": "n", "region": "name"})
    for now in before, before.clear():
        chart = task_of(now.eval, "binary").plot.changes(before, "f1", ["n", "name"], time=time)
        assert "Change in f1 by n · name" in vl_convert.vegalite_to_svg(chart.to_dict())
