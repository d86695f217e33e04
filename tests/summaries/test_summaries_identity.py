"""Which summaries are of the same task, and so merge."""

import json
from datetime import date
from math import inf, nan

import numpy as np
import polars as pl
import pytest

import polars_eval as pe

c = pl.col
LOG = pl.DataFrame(
    {"k": [1, 2, 7], "y": [1, 0, 1], "s": [0.91, 0.26, 0.44], "g": ["a", "b", "c"]}
).with_columns(t=pl.date(2024, 1, "k"))
ROWS = LOG.height


def summary(actual="y", score="s", by=None, **options):
    return LOG.eval.binary(actual, score=score, **options).summarize(by=by)


def rows(merged):
    return merged.metrics("n")["n"].item()


def stored(summary, path):
    summary.write(path)
    return pe.read_summary(path)


def squared():
    return c("s").map_batches(lambda s: s * s, pl.Float64)


DIFFERENT = [
    ("actual", c("k").is_in([7, 8, 1, 9]), c("k").is_in([7, 8, 2, 9])),
    ("actual", c("g").is_in(pl.Series(["a"]).implode()), c("g").is_in(pl.Series(["b"]).implode())),
    ("actual", c("y") == pl.lit(True), c("y") == pl.lit(False)),
    ("actual", c("s") < inf, c("s") < -inf),
    ("actual", c("s") < pl.lit(inf, pl.Float32), c("s") < pl.lit(nan, pl.Float32)),
    ("actual", c("k").is_between(1, 2), c("k").is_between(1, 2, closed="left")),
    ("score", c("s").round(1), c("s").round(3)),
    ("score", c("s").alias("a").round(1), c("s").alias("a").round(3)),
    ("score", c("s").rank() / 3, c("s").rank(descending=True) / 3),
    ("score", c("s").round(1).alias("a"), c("s").round(1).alias("b")),
    ("weight", c("k").replace([1, 2], [3, 4]), c("k").replace([2, 1], [3, 4])),
    ("threshold", c("s").round(1), c("s").round(3)),
    ("by", "t", c("t").dt.truncate("1w")),
    ("by", c("t").dt.truncate("1mo"), c("t").dt.truncate("1w")),
    ("by", c("k", "y") // 2, c("k", "y") // 3),
    ("by", c("t") > date(2024, 1, 1), c("t") > date(2024, 1, 2)),
]


@pytest.mark.parametrize(("argument", "first", "second"), DIFFERENT)
def test_only_the_same_expression_merges(argument, first, second, tmp_path):
    earlier = stored(summary(**{argument: first}), tmp_path / "s.parquet")
    assert rows(earlier + summary(**{argument: first})) == 2 * ROWS
    with pytest.raises(pe.EvalError, match=r"differ.*\.alias"):
        earlier + summary(**{argument: second})


@pytest.mark.parametrize(
    ("argument", "first", "second"),
    [
        ("actual", c("g").is_in(["a", "c"]), c("g").is_in(["c", "a"])),
        ("score", "s", c("s").round(3).alias("s")),
        ("score", squared().alias("p"), np.square(c("s")).alias("p")),
        ("by", ["k", "g"], c("g", "k")),
        ("by", "g", c("g").str.to_lowercase().alias("g")),
    ],
)
def test_other_spellings_and_aliases_merge(argument, first, second):
    assert rows(summary(**{argument: first}) + summary(**{argument: second})) == 2 * ROWS


def test_no_config_setting_splits_a_task():
    def make():
        table = pl.DataFrame({"g": ["a", "b", "c"], "threshold": 0.123456})
        actual, score = c("k").is_in([7, 8, 1, 9, 1000]), c("s").clip(pl.lit(0.12345, pl.Float64))
        return summary(actual, score, c("s") > pl.lit(0.4321, pl.Float32), threshold=table)

    with pl.Config(
        fmt_table_cell_list_len=1, float_precision=1, fmt_str_lengths=2, thousands_separator=True
    ):
        configured = make()
    assert rows(configured + make()) == 2 * ROWS


def test_a_python_function_needs_an_alias_only_to_merge():
    one = summary(score=squared())
    assert rows(one) == ROWS
    with pytest.raises(pe.EvalError, match=r"Python function.*\.alias"):
        one + summary(score=squared())


def test_one_task_function_vouches_for_its_own_files(tmp_path):
    LOG.write_parquet(tmp_path, partition_by="g")
    found = pe.summarize_files(tmp_path, lambda log: log.eval.binary("y", score=squared()))
    assert found.confusion_matrix().row(0) == (1, 0, 1, 1)


def header(path):
    return json.loads(pl.read_parquet_metadata(path)["polars_eval"])


@pytest.mark.parametrize(
    ("key", "digest"),
    [
        (c("t").dt.truncate("1w"), "f9b2256ec68e9e816fcd1902fb365671"),
        (c("g").is_in(["a", "b"]), "a488c19389c20cfcdc8a61fe688f852e"),
        ((1 - c("s")).round(1), "ea040dda1d157f903fb3e966cb6aa891"),
        (c("s") / c("s").max().over("g"), "dcc8f2afc8625695849130406f3b8ffe"),
        (pl.when(c("k") > 1).then("g").otherwise(pl.lit("x")), "5464ed8001e47fd2cd7c1b8a3f9e5b53"),
        (c("g").cast(pl.Enum(["a", "b", "c"])), "0b5d00dc1c1c5674696901268ae61a08"),
        (c("k").replace_strict({1: 0.5}, default=inf), "425053f781d02d85cc59728b158f619e"),
    ],
)
def test_stored_hashes_hold_in_this_release_of_polars(key, digest, tmp_path):
    """These are in users' files. If one changes, mend `identity._canonical`, not the hash."""
    summary(by=key).write(tmp_path / "s.parquet")
    (found,) = header(tmp_path / "s.parquet")["key_identities"].values()
    assert found["value"] == digest


def as_version_1(summary, path, **printed):
    """The summary with a version 1 header, which knew a column by its printed form alone."""
    summary.write(path)
    fields = header(path)
    old = {
        name: fields[name] for name in ("keys", "settings", "thresholds", "score_bins", "broken")
    }
    old["settings"]["names"] |= printed
    metadata = {"polars_eval": json.dumps(old | {"format": 1, "metrics": []})}
    pl.read_parquet(path.read_bytes()).write_parquet(path, metadata=metadata)
    return pe.read_summary(path)


@pytest.mark.parametrize(
    ("printed", "options"),
    [
        ({"score": '[(dyn int: 1) - (col("s"))]'}, {"score": 1 - c("s")}),
        ({"score": 'col("s").round().alias("p")'}, {"score": c("s").round(1).alias("p")}),
        ({"score": 'col("s").python_udf()'}, {"score": squared().alias("p")}),
        ({"threshold": "table 32f2e0263990"}, {"threshold": LOG.select("g", threshold=0.3)}),
        ({}, {"by": c("t").dt.truncate("1w")}),
        ({}, {"by": c("t").dt.truncate("1w").alias("week")}),
    ],
)
def test_version_1_merges_with_the_same_computed_columns(printed, options, tmp_path):
    old, new = as_version_1(summary(**options), tmp_path / "1", **printed), summary(**options)
    assert rows(old + new + old + new) == rows(new + stored(old, tmp_path / "2")) * 2 == 4 * ROWS


def test_version_1_refuses_what_it_can_tell_apart(tmp_path):
    weekly = {"by": c("t").dt.truncate("1w")}
    for old, new in ({"score": 1 - c("s")}, {}), (weekly, {"by": "t"}), ({"by": "t"}, weekly):
        with pytest.raises(pe.EvalError, match="differ"):
            as_version_1(summary(**old), tmp_path / "1") + summary(**new)


def test_version_1_does_not_bridge_two_different_tasks(tmp_path):
    first, second = (summary(score=c("s").round(digits)) for digits in (1, 3))
    bridged = as_version_1(first, tmp_path / "1", score='col("s").round()') + first
    with pytest.raises(pe.EvalError, match="differ"):
        bridged + second


def test_a_key_that_is_rolled_up_remembers_what_it_came_from(tmp_path):
    month = c("t").dt.month()
    summary(by="t").write(tmp_path / "daily")
    assert rows(pe.read_summary(tmp_path / "daily", by=month) + summary(by=month)) == 2 * ROWS
    summary(by=c("t").dt.truncate("1w")).write(tmp_path / "weekly")
    for by in "t", month, month.alias("month"):
        with pytest.raises(pe.EvalError, match=r"weekly.*differ"):
            pe.read_summary(tmp_path, by=by)
