"""A chart or a report scans its source at most twice, and takes every number from one scan."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from prediction_logs import id_column, one_for_each_unit

import polars_eval as pe
from polars_eval.kinds import KINDS


class Changing:
    """A lazy source of a kind's example rows, which has other rows on every scan."""

    def __init__(self, kind, **arguments):
        self.kind, self.arguments, self.scans = kind, arguments, []

    def example(self, scan):
        random, size = np.random.default_rng(scan), 700 + 50 * scan
        rows, arguments = KINDS[self.kind].example(random, size)
        unit = pl.col(id_column(self.kind)) if id_column(self.kind) else pl.int_range(size)
        hours = pl.duration(hours=unit * 1000 // unit.max())
        keys = {"g": random.choice(["a", "b"], size), "h": random.integers(10, size=size)}
        rows = rows.with_columns(**keys, ts=datetime(2026, 1, 1) + hours)
        return one_for_each_unit(self.kind, rows, *keys), arguments

    def read(self, columns, predicate, n_rows, batch_size):
        self.scans.append(rows := self.example(len(self.scans))[0])
        rows = rows if predicate is None else rows.filter(predicate)
        yield rows.select(columns or rows.columns).slice(0, n_rows)

    def task(self, frame=None):
        rows, arguments = self.example(0)
        frame = register_io_source(self.read, schema=rows.schema) if frame is None else frame
        return getattr(frame.eval, self.kind)("y", **arguments | self.arguments)


def assert_shows_its_last_scan(kind, scans, show, **arguments):
    source = Changing(kind, **arguments)
    shown = show(source.task())
    assert len(source.scans) == scans
    assert shown == show(source.task(source.scans[-1]))
    assert shown != show(source.task(source.example(scans)[0]))


@pytest.mark.parametrize("by", [None, "g", "h"])
@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in KINDS for name in KINDS[k].charts])
def test_a_chart_scans_once(kind, name, by):
    levels = (
        {"quantiles": {0.1: pl.col("p") * 0.7, 0.9: pl.col("p") * 1.4}}
        if name == "quantiles"
        else {}
    )
    assert_shows_its_last_scan(
        kind, 1, lambda task: getattr(task.plot, name)(by).to_dict(validate=False), **levels
    )


@pytest.mark.parametrize(("by", "scans"), [("g", 1), ("ts", 2), (["h", "ts"], 2)])
@pytest.mark.parametrize("kind", list(KINDS))
def test_a_metric_scans_again_only_for_the_unit_of_time(kind, by, scans):
    name = KINDS[kind].headlines[0]
    assert_shows_its_last_scan(kind, scans, lambda task: task.plot.metric(name, by).to_dict())


@pytest.mark.parametrize(
    ("by", "time", "scans"), [("g", None, 1), ("h", "ts", 2), (pe.Each("g", "h"), "ts", 2)]
)
@pytest.mark.parametrize("kind", list(KINDS))
def test_a_report_scans_again_only_for_the_unit_of_time(kind, by, time, scans, tmp_path):
    def page(task):
        task.report(tmp_path / "report.html", by=by, time=time)
        return (tmp_path / "report.html").read_bytes()

    assert_shows_its_last_scan(kind, scans, page)
