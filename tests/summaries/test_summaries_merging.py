"""Merging summaries that differ in their types or measures, and merging many of them."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from math import inf

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_eval as pe
from polars_eval.reduction import cells
from polars_eval.summaries import storage

LOG = pl.DataFrame(
    {
        "day": [1, 1, 2, 2, 3, 3],
        "g": ["a", "b"] * 3,
        "y": [1, 0, 1, 1, 0, 0],
        "s": [0.9, 0.6, 0.4, 0.8, 0.1, 0.3],
    }
)
BINARY = LOG.eval.binary("y", score="s")
MULTICLASS = LOG.eval.multiclass("y", scores={0: 1 - pl.col("s"), 1: "s"})
REGRESSION = LOG.eval.regression("y", "s")
NOON, MICROSECOND = datetime(2024, 1, 1, 12), timedelta(microseconds=1)


def keyed(values, dtype=None):
    log = pl.DataFrame({"k": pl.Series(values, dtype=dtype)}).with_columns(y=1, p=1)
    return log.eval.binary("y", "p").summarize(by="k")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (([NOON], pl.Datetime("ms")), ([NOON, NOON + MICROSECOND], pl.Datetime("us"))),
        (([timedelta(0)], pl.Duration("ms")), ([timedelta(0), MICROSECOND], pl.Duration("ns"))),
        (([datetime(2024, 1, 1)], pl.Datetime("ns")), ([NOON.date(), date(2024, 1, 2)], pl.Date)),
        (([0.5], pl.Float32), ([0.5, 0.6], pl.Float64)),
        (([1], pl.Int64), ([1.0, 1.5], pl.Float64)),
        (([1], pl.Int64), ([1, 2**64 - 1], pl.UInt64)),
        (([Decimal("0.1")], pl.Decimal(3, 1)), ([Decimal("0.1"), Decimal("0.11")], None)),
    ],
)
def test_keys_of_different_types_are_matched_exactly(first, second):
    for merged in keyed(*first) + keyed(*second), keyed(*second) + keyed(*first):
        assert merged.metrics(by="k")["k", "n"].rows() == [(second[0][0], 2), (second[0][1], 1)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (([0.0, 0.1], pl.Float32), ([0.1], pl.Float64)),
        (([0, 2**53 + 1], pl.Int64), ([0.5], pl.Float64)),
        (([NOON, datetime(9999, 1, 1)], pl.Datetime("ms")), ([NOON], pl.Datetime("ns"))),
        (([NOON], pl.Datetime("us")), ([NOON], pl.Datetime("us", "UTC"))),
        (([NOON], pl.Datetime("us")), ([NOON.date()], pl.Date)),
        (([datetime(2024, 1, 1)], pl.Datetime("us", "UTC")), ([NOON.date()], pl.Date)),
        (([1], pl.Int64), (["1"], pl.String)),
    ],
)
def test_keys_that_no_type_matches_are_refused_at_once(first, second):
    for one, other in (first, second), (second, first):
        with pytest.raises(pe.EvalError, match="'k' has the types"):
            keyed([None]) + keyed(*one) + keyed(*other)


def test_stored_keys_can_be_cast_as_they_are_read(tmp_path):
    for dtype in pl.Float32, pl.Float64:
        keyed([0.1], dtype).write(tmp_path / str(dtype))
    merged = pe.read_summary(tmp_path, by=pl.col("k").cast(pl.Float32))
    assert merged.metrics(by="k")["n"].to_list() == [2]


@pytest.mark.parametrize("name", ["", "*", "^a$", "key 1", "segment"])
def test_a_key_may_have_any_name(name, tmp_path):
    summary = LOG.rename({"g": name}).eval.binary("y", score="s").summarize(by=[name, "day"])
    (summary + summary).write(tmp_path / "s.parquet")
    for by in None, name:
        found = (pe.read_summary(tmp_path, by=by)).metrics("recall", by=name)
        assert found.columns[0] == name
        assert found.rows() == [("a", 6, 0, 0.5), ("b", 6, 0, 1.0)]


def test_counts_that_overflow_are_refused():
    log = pl.DataFrame({"y": [1] * 512, "p": 1, "count": 2**53})
    half, less = (part.eval.binary("y", "p", count="count").summarize() for part in (log, log[1:]))
    assert (half + less).metrics("n")["n"].item() == 2**63 - 2**53
    with pytest.raises(pe.EvalError, match="Int64"):
        half + half


def test_a_sum_takes_linear_work_and_leaves_its_terms_alone(monkeypatch):
    part, merge, merged_cells = keyed(range(5_000)), cells.merge, []
    parts = [keyed(range(index * 4_000, index * 4_000 + 5_000)) for index in range(100)]
    monkeypatch.setattr(cells, "merge", lambda t: merged_cells.append(t.height) or merge(t))
    total = sum(parts)
    assert sum(merged_cells) < 4 * 500_000  # Merging at each step would take 20 million.
    larger = total + part
    assert [s.metrics("n")["n"].item() for s in (larger, total, part)] == [505_000, 500_000, 5_000]


def test_summaries_with_different_metrics_answer_what_both_can():
    both = REGRESSION.summarize(metrics=["huber_1", "pinball_0.9"])
    merged = both + REGRESSION.summarize(metrics=["huber_1"])
    squared = (0.01 + 0.36 + 0.36 + 0.04 + 0.01 + 0.09) / 6
    assert merged.metrics("huber_1").row(0) == pytest.approx((12, 0, squared / 2))
    with pytest.raises(pe.EvalError, match=r"summarize\(metrics=\['pinball_0.9'\]\)"):
        merged.metrics("pinball_0.9")


def rewritten(source, target, change):
    """A summary file as another release might write it."""
    table = pl.read_parquet(source)
    header = json.loads(pl.read_parquet_metadata(source)["polars_eval"])
    table = change(table, header["measures"])
    table.write_parquet(target, metadata={"polars_eval": json.dumps(header)})
    return pe.read_summary(target)


def without(name, measure):
    def change(table, measures):
        measures[name].remove(measure)
        column = f"polars_eval:{name}"
        kept = [field.name for field in table.schema[column].inner.fields if field.name != measure]
        fields = pl.struct(pl.element().struct[field] for field in kept)
        return table.with_columns(pl.col(column).list.eval(fields))

    return change


QUESTIONS = {
    BINARY: [
        lambda s: s.metrics("recall", "log_loss", "brier", ci=0.9),
        lambda s: s.metrics("roc_auc", "ece", ci=0.9),
        lambda s: s.threshold_sweep(),
        lambda s: s.check(pl.col("recall") > 0),
    ],
    MULTICLASS: [
        lambda s: s.metrics("log_loss", "brier", "top_2_accuracy", ci=0.9),
        lambda s: s.one_vs_all("log_loss", "brier", "roc_auc", ci=0.9),
        lambda s: s.calibration(),
    ],
    REGRESSION: [lambda s: s.metrics("r2", "rmse", "mae", "pearson", "max_error", "wape", ci=0.9)],
}


@pytest.mark.parametrize("task", QUESTIONS, ids=["binary", "multiclass", "regression"])
def test_without_any_one_measure_an_answer_is_the_same_or_is_refused(task, tmp_path):
    whole = task.summarize()
    whole.write(path := tmp_path / "whole")
    listed = json.loads(pl.read_parquet_metadata(path)["polars_eval"])["measures"]
    expected, refusals = [ask(whole + whole) for ask in QUESTIONS[task]], []
    for name, measure in ((table, m) for table in listed for m in listed[table]):
        for ask, answer in zip(QUESTIONS[task], expected, strict=True):
            try:
                found = ask(whole + rewritten(path, tmp_path / "less", without(name, measure)))
            except pe.EvalError as error:
                refusals.append(str(error))
            else:
                assert_frame_equal(found, answer)
    assert any("interval" in message for message in refusals)


def test_tables_that_only_some_releases_keep_are_left_out(tmp_path):
    def change(table, measures):
        measures["sketch"] = measures.pop("bins 0")
        return table.rename({"polars_eval:bins 0": "polars_eval:sketch"})

    BINARY.summarize().write(tmp_path / "s")
    other = rewritten(tmp_path / "s", tmp_path / "other", change)
    for summary in other, other + BINARY.summarize(), BINARY.summarize() + other:
        assert summary.metrics("recall")["recall"].item() == pytest.approx(2 / 3)
        with pytest.raises(pe.EvalError, match="cannot answer 'roc_auc'"):
            summary.metrics("roc_auc")


def test_infinite_thresholds_leave_the_header_valid_json(tmp_path):
    summary = LOG.eval.binary("y", score="s", threshold=-inf).summarize(thresholds=[-inf, 0.5, inf])
    summary.write(path := tmp_path / "s")
    json.loads(pl.read_parquet_metadata(path)["polars_eval"], parse_constant=pytest.fail)
    sweep = (pe.read_summary(path) + summary).threshold_sweep()
    assert sweep["threshold", "tp"].rows() == [(-inf, 6), (0.5, 4), (inf, 0)]


@pytest.fixture
def days(tmp_path):
    for (day,), rows in LOG.group_by("day"):
        rows.eval.binary("y", score="s").summarize(by=["day", "g"]).write(tmp_path / str(day))
    return tmp_path


@pytest.mark.parametrize(
    ("by", "names"),
    [
        ("g", ["g"]),
        ([], []),
        (["g", "day"], ["g", "day"]),
        (pl.selectors.string(), ["g"]),
        (pl.col("day").is_in([1, 2]).alias("early"), ["early"]),
        (pl.col("g").map_batches(lambda g: g + "!", is_elementwise=True).alias("h"), ["h"]),
    ],
)
def test_reading_rolls_up_to_the_keys_asked_for(by, names, days):
    summary = pe.read_summary(days, by=by)
    assert_frame_equal(summary.metrics(by=names).drop("roc_auc_error"), BINARY.metrics(by=by))
    assert summary.metrics(by=pl.all()).columns[: len(names) + 1] == [*names, "n"]


def test_rolling_up_merges_files_that_have_other_keys_too(days):
    BINARY.summarize(by="g").write(days / "all")
    assert pe.read_summary(days, by="g").metrics(by="g")["n"].to_list() == [6, 6]
    with pytest.raises(pe.EvalError, match=r"all'.*has the keys"):
        pe.read_summary(days, by="day")


def test_a_key_that_looks_across_files_is_refused(days):
    with pytest.raises(pe.EvalError, match="one file at a time"):
        pe.read_summary(days, by=pl.col("day") - pl.col("day").min())


def test_files_are_not_read_far_ahead_of_the_merge(days, monkeypatch):
    keyed([1]).write(days / "other")
    read, calls = storage.read, []
    monkeypatch.setattr(storage, "read", lambda *args: calls.append(args) or read(*args))
    with pytest.raises(pe.EvalError, match="other"):
        pe.read_summary([days / "1", days / "other", *[days / "2"] * 100])
    assert len(calls) <= 2 + 4 * pl.thread_pool_size()
