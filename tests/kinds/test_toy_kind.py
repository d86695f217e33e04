"""A kind of task that is defined here, and nowhere else, gets all that the built-in ones have.

It judges compass bearings, for which 359° and 1° lie two degrees apart.
"""

from dataclasses import fields

import numpy as np
import polars as pl
import pytest
from laws import LAWS, a_metric_asked_alone_is_the_same, catalogue, untidy_log
from prediction_logs import assert_same, dated_log, metric_names
from scipy import stats

import polars_eval as pe
from polars_eval.inputs.spec import Settings, plain_spec
from polars_eval.kinds import KINDS
from polars_eval.kinds.kind import ROW, Example, Kind
from polars_eval.metrics.metric import POSITIVE, Family, Metric, mean, mean_loss
from polars_eval.rows.base import Rows
from polars_eval.state.base import State
from polars_eval.state.needs import Loss, Needs
from polars_eval.tasks.expressions import TaskExpr
from polars_eval.tasks.frames import Task


class BearingRows(Rows):
    def __init__(self, settings, columns, batch):
        super().__init__(settings, columns, batch)
        turn = (self.number("heading") - self.number("actual")) % 360
        self.miss = 180 - (turn - 180).abs()


MISS = Loss("miss", lambda rows: rows.miss)


def within(name, degrees):
    near = Loss(f"within {degrees}", lambda rows: (rows.miss <= degrees).cast(pl.Float64))
    return mean_loss(name, "Share of near misses.", near, direction="higher", range=(0, 1))


def unevenness(state):
    return mean(state, MISS.squared) / mean(state, MISS) ** 2


def plan(plan, rows):
    plan.add_losses()
    plan.values["miss"] = rows.miss


def example(random, rows):
    y = random.uniform(0, 360, rows)
    log = pl.DataFrame({"y": y, "h": (y + random.normal(0, 30, rows)) % 360})
    return Example(log, {"heading": "h"})


PARTS = {
    "name": "bearing",
    "unit": ROW,
    "roles": lambda actual, **columns: plain_spec(Settings("bearing"), actual, **columns),
    "challenger": lambda spec, model, _: spec.with_columns(heading=model),
    "rows": BearingRows,
    "plan": plan,
    "state": lambda settings, needs, own: State(settings, needs, own.size, own.tables, own.kept),
    "metrics": [
        mean_loss("miss", "Mean angle to the true bearing.", MISS),
        Family("within_<degrees>", 20, "above 0", lambda degrees: degrees > 0, within),
        Metric(
            "unevenness",
            "Mean squared miss over the squared mean miss.",
            unevenness,
            Needs(losses=(MISS, MISS.squared)),
            "lower",
            POSITIVE,
        ),
    ],
    "defaults": lambda _: ["miss", "unevenness"],
    "headlines": ["miss"],
    "charts": [],
    "example": example,
}


@pytest.fixture(autouse=True)
def kind():
    yield Kind(**PARTS)
    del KINDS["bearing"]


@pytest.fixture
def log(kind):
    return dated_log("bearing")


def bearings(data, **arguments):
    return Task(data, KINDS["bearing"].roles("y", heading="h", **arguments))


def misses(log, column="h"):
    return abs(np.angle(np.exp(1j * np.radians((log[column] - log["y"]).to_numpy())), deg=True))


def expected_row(log):
    own = misses(log)
    return pytest.approx((own.mean(), (own <= 20).mean(), (own**2).mean() / own.mean() ** 2))


def test_metrics(log):
    names = metric_names("bearing")
    found = bearings(log.lazy()).metrics(names, by="g", overall=True).collect()
    assert found.select(names).rows() == [
        *(expected_row(log.filter(g=g)) for g in range(3)),
        expected_row(log),
    ]
    assert bearings(log).metrics().columns == ["n", "n_missing", "miss", "unevenness"]


def test_the_catalogue_lists_its_metrics(log):
    assert pe.list_metrics().filter(task="bearing").height == 3
    with pytest.raises(pe.EvalError, match="'rmse' is not a bearing metric"):
        bearings(log).metrics("rmse")


def test_intervals_in_closed_form_and_by_bootstrap(log):
    found, own = bearings(log).metrics(ci=0.95).row(0, named=True), misses(log)
    statistics = {"miss": np.mean, "unevenness": lambda x: (x**2).mean() / x.mean() ** 2}
    for name, statistic in statistics.items():
        draws = [statistic(x) for x in np.random.default_rng(0).choice(own, (4000, len(own)))]
        low, high = np.quantile(draws, [0.025, 0.975])
        ends = found[f"{name}_low"], found[f"{name}_high"]
        assert ends == pytest.approx((low, high), abs=0.15 * (high - low))


def test_compare_finds_a_real_difference(log):
    noise = np.random.default_rng(1).normal(0, 20, log.height)
    log = log.with_columns(new=(pl.col("y") + noise) % 360)
    found = bearings(log).compare("new", "miss", "within_20")
    assert found["verdict"].to_list() == ["better", "better"]
    old, new = misses(log), misses(log, "new")
    assert found["difference"][0] == pytest.approx((new - old).mean())
    assert found["p_value"][0] == pytest.approx(stats.ttest_rel(new, old).pvalue, rel=1e-6, abs=0)
    assert bearings(log).compare("h")["verdict"].to_list() == ["unclear", "unclear"]


def test_compare_by_bootstrap(log):
    steady = pl.col("y") + 10 + pl.col("k")
    assert bearings(log).compare(steady, "unevenness")["verdict"].item() == "better"


def test_the_search_and_the_gate(log):
    task = bearings(log.with_columns(pl.col("h") + 90 * (pl.col("g") == 1)))
    assert task.worst_segments(["g", "region"], "miss")["segment"][0] == "g=1"
    with pytest.raises(pe.CheckFailed) as failed:
        task.check(pl.col("miss") < 45, by="g")
    assert failed.value.failures["g"].to_list() == [1]


def test_expressions(kind, log):
    metrics = TaskExpr(kind.roles("y", heading="h")).metrics(metric_names("bearing"))
    found = log.group_by("g").agg(metrics).sort("g").drop("g")
    assert found.rows() == [expected_row(log.filter(g=g)) for g in range(3)]


def test_summaries_are_written_read_and_merged(log, tmp_path):
    parts = [bearings(p).summarize(by="g", metrics=["within_20"]) for p in log.iter_slices(150)]
    for index, part in enumerate(parts[1:]):
        part.write(tmp_path / f"{index}.parquet")
    merged, names = parts[0] + pe.read_summary(tmp_path), metric_names("bearing")
    assert merged.metrics(names).select(names).row(0) == expected_row(log)
    assert_same(*(own.metrics("miss", by="g", ci=0.9) for own in (merged, bearings(log))))
    assert not hasattr(merged, "confusion_matrix")


def test_the_report(log, tmp_path):
    pytest.importorskip("altair")
    bearings(log).report(tmp_path / "report.html", by="region", time="day")
    page = (tmp_path / "report.html").read_text("utf-8")
    shown = ["unevenness", "south east", "2024-01-09", f"{misses(log).mean():.1f}"]
    assert [text for text in shown if text not in page] == []


@pytest.mark.parametrize("law", [*LAWS, a_metric_asked_alone_is_the_same])
def test_law(law):
    law(catalogue("bearing"), untidy_log("bearing"))


@pytest.mark.parametrize("part", [part.name for part in fields(Kind)])
def test_a_part_that_is_left_out_fails_at_once_by_name(part):
    parts = PARTS | {"name": "partial"}
    del parts[part]
    with pytest.raises(TypeError, match=f"missing 1 .* '{part}'"):
        Kind(**parts)
    assert "partial" not in KINDS
