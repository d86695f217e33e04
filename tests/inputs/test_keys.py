"""Columns whose names look like patterns, and keys whose types differ from a threshold table's."""

from datetime import datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from prediction_logs import assert_same, make_log

import polars_eval as pe

NAMES = ["", "*", "^a$"]
LOG = make_log("binary").with_columns(a=pl.col("k") % 2, p=pl.col("s") > 0.5)
VERBS = {
    "overall": lambda task, key: task.metrics("f1", by=[key, "a"], overall=True),
    "table": lambda task, key: task.lift(by=key, overall=True),
    "compare": lambda task, key: task.compare(1 - pl.col("s"), "brier", by=key, overall=True),
    "pick": lambda task, key: task.pick_threshold(by=key, overall=True),
    "gaps": lambda task, key: task.gaps("accuracy", by=key).select("gap", "p_value"),
    "search": lambda task, key: task.worst_segments([key, "a"], "accuracy"),
    "check": lambda task, key: task.check(pl.col("recall") > 0, by=key),
    "summary": lambda task, key: task.summarize(by=key).metrics("f1", by=key, overall=True),
    "summary's pick": lambda task, key: task.summarize(by=key).pick_threshold(by=key),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("verb", VERBS)
def test_a_key_may_have_any_name(verb, name, lazy):
    log = LOG.rename({"g": name})
    found = VERBS[verb]((log.lazy() if lazy else log).eval.binary("y", score="s"), name)
    expected = VERBS[verb](LOG.eval.binary("y", score="s"), "g")
    found = found.lazy().collect()
    assert found.columns == [name if column == "g" else column for column in expected.columns]
    assert found.height
    found = found.rename({name: "g"}, strict=False)
    assert_same(*(table.drop("fixed", "segment", strict=False) for table in (found, expected)))


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_check_names_such_a_key(name):
    with pytest.raises(pe.CheckFailed) as failed:
        LOG.rename({"g": name}).eval.binary("y", "p").check(pl.col("recall") > 1, by=name)
    assert failed.value.failures[name].to_list() == [0, 1, 2]


@pytest.mark.parametrize("name", NAMES)
def test_a_threshold_table_may_have_such_a_key(on, name):
    def applied(log, key):
        table = log.eval.binary("y", score="s").pick_threshold(by=key, overall=True)
        return on(log).binary("y", score="s", threshold=table).metrics("f1")

    assert_same(applied(LOG.rename({"g": name}), name), applied(LOG, "g"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("renamed", ["y", "s", "p", "w"])
def test_a_task_column_may_have_any_name(on, name, renamed):
    def answers(log, y="y", s="s", p="p", w="w"):
        data = on(log)
        return [
            data.binary(y, score=s, weight=w).metrics("f1", "roc_auc"),
            data.multiclass(y, p, scores={0: w, 1: s}).metrics("accuracy", "roc_auc_macro"),
            data.multiclass(y, scores=[w, s], classes=[0, 1]).metrics("accuracy"),
            data.regression(y, s, weight=w).metrics("mae"),
            log.eval.binary(y, y).compare(p, "accuracy"),
            log.eval.binary(y, p, weight=w).summarize().metrics("f1"),
        ]

    found = answers(LOG.rename({renamed: name}), **{renamed: name})
    for own, expected in zip(found, answers(LOG), strict=True):
        assert_same(own, expected)


def flagged(on, in_data, in_table):
    """How many rows take the table's own thresholds, which flag them, and not the overall one."""
    table = pl.DataFrame({"g": in_table, "is_overall": False, "threshold": 0.1})
    table = pl.concat([table, pl.DataFrame({"is_overall": True, "threshold": 0.9})], how="diagonal")
    log = pl.DataFrame({"g": in_data, "y": 1, "s": 0.5})
    return on(log).binary("y", score="s", threshold=table).metrics("tp")["tp"].item()


def typed(dtype, *values):
    return pl.Series(values).cast(dtype)


NOON = datetime(2027, 1, 2, 12)
SOON = NOON + timedelta(microseconds=1)
# Two columns of two keys each, and how many keys they share.
KEYS = {
    "Float32": (typed(pl.Float32, 0.1, 1 / 3), typed(pl.Float64, 0.1, 1 / 3), 2),
    "widened": (typed(pl.Float32, 0.1, 0.2), typed(pl.Float32, 0.1, 0.2).cast(pl.Float64), 2),
    "Float16": (typed(pl.Float16, 0.1, 0.2), typed(pl.Float32, 0.1, 0.3), 1),
    "whole": (typed(pl.Float32, 1, 2**24), typed(pl.Int64, 1, 2**24 + 1), 1),
    "signs": (pl.Series([1, 2**64 - 1], dtype=pl.UInt64), typed(pl.Int8, 1, -1), 1),
    "Decimal": (pl.Series([Decimal("0.10"), Decimal(2)]), typed(pl.Float32, 0.1, 2), 2),
    "long Decimal": (pl.Series([Decimal(2**60), Decimal(1)]), typed(pl.Int64, 2**60 + 1, 1), 1),
    "Datetime": (pl.Series([NOON, SOON]), typed(pl.Datetime("ms"), NOON, datetime.min), 1),
    "Duration": (typed(pl.Duration("ms"), 1, 2), typed(pl.Duration("us"), 1000, 2001), 1),
}


@pytest.mark.parametrize("case", KEYS)
def test_threshold_keys_match_by_value(on, case):
    first, second, shared = KEYS[case]
    assert flagged(on, first, second) == flagged(on, second, first) == shared


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pl.Series([2.0**53, 1.0]), pl.Series([2**53 + 1, 1])),
        (typed(pl.Datetime("ns"), NOON, SOON), pl.Series([NOON, datetime.max])),
    ],
)
def test_keys_that_no_type_keeps_apart_are_an_error(on, first, second):
    for in_data, in_table in (first, second), (second, first):
        with pytest.raises(pe.EvalError, match="key 'g' has the types"):
            flagged(on, in_data, in_table)


def test_float64_keys_that_are_one_float32(on):
    narrow, wide = typed(pl.Float32, 0.1, 0.2), pl.Series([0.1, 0.1000000001])
    assert flagged(on, wide, narrow) == 2
    with pytest.raises(pe.EvalError, match=r"0\.1, 0\.1000000001"):
        flagged(on, narrow, wide)
