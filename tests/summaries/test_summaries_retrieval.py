"""Summaries of queries merge exactly, and refuse to merge where they share any."""

import base64

import polars as pl
import pytest
from prediction_logs import assert_same, dated_log, make_log, retrieval_task

import polars_eval as pe
from polars_eval.reduction import sampling

LOG = dated_log("retrieval", rows=2000).with_columns(new=pl.col("s") + pl.col("y"))
NAMES = ["ndcg", "ndcg_10", "map_100", "mrr_3", "hit_rate_1", "precision_5", "group_auc"]
Q = pl.col("q")


@pytest.mark.parametrize(
    "arguments", [{}, {"weight": "w", "empty": "zero"}, {"score": ["s", "new"]}], ids=str
)
def test_merged_days_equal_the_direct_result(arguments, tmp_path):
    log = LOG.with_columns(pl.when(Q % 11 > 0).then("y"))
    options = {"by": ["day", "g"], "metrics": ["recall_7"]}
    parts = [
        retrieval_task(day, **arguments).summarize(**options) for day in log.partition_by("day")
    ]
    (tmp_path / "stored").mkdir()
    for index, part in enumerate(parts):
        part.write(tmp_path / "stored" / f"{index}.parquet")
    log.write_parquet(tmp_path / "log", partition_by="day")
    files = pe.summarize_files(
        tmp_path / "log", lambda rows: retrieval_task(rows, **arguments), **options
    )
    asked = {"by": "g", "overall": True, "ci": 0.9}
    expected = retrieval_task(log, **arguments).metrics(NAMES, "recall_7", **asked)
    for summary in sum(parts), pe.read_summary(tmp_path / "stored", by="g"), files:
        assert_same(summary.metrics(NAMES, "recall_7", **asked), expected)


def test_a_cutoff_that_was_not_kept():
    with pytest.raises(pe.EvalError, match=r"summarize\(metrics=\['ndcg_7'\]\)"):
        retrieval_task(LOG).summarize().metrics("ndcg_7")


def test_other_rules_for_empty_queries_do_not_merge():
    with pytest.raises(pe.EvalError, match="empty: 'skip' against 'zero'"):
        (
            retrieval_task(LOG.filter(Q < 9)).summarize()
            + retrieval_task(LOG.filter(Q > 9), empty="zero").summarize()
        )


@pytest.mark.parametrize("score", ["s", ["s", "new"]], ids=str)
def test_split_queries_are_refused_by_every_route(score, tmp_path):
    """One half has only the items that are not relevant, so it skips all its queries."""
    halves = LOG.with_columns(half=pl.col("y") > 0).partition_by("half")
    for folder in "log", "stored":
        (tmp_path / folder).mkdir()
    summaries = [retrieval_task(half, score=score).summarize(by="g") for half in halves]
    for index, (half, summary) in enumerate(zip(halves, summaries, strict=True)):
        half.write_parquet(tmp_path / "log" / f"{index}.parquet")
        summary.write(tmp_path / "stored" / f"{index}.parquet")
    for merge in (
        lambda: sum(summaries),
        lambda: pe.read_summary(tmp_path / "stored"),
        lambda: pe.read_summary(tmp_path / "stored", by=[]),
        lambda: summaries[0] + pe.read_summary(tmp_path / "stored" / "1.parquet"),
        lambda: pe.summarize_files(
            tmp_path / "log", lambda rows: retrieval_task(rows, score=score)
        ),
    ):
        with pytest.raises(pe.EvalError, match=r"share queries: some values of 'q'.*query=\["):
            merge()
    fixed = pe.summarize_files(
        tmp_path / "log", lambda rows: retrieval_task(rows, query=["q", "half"])
    )
    assert fixed.metrics()["n"].item() == LOG.filter(pl.col("y") > 0)["q"].n_unique()


def test_a_stored_total_remembers_each_of_its_parts(tmp_path):
    log = make_log("retrieval", rows=100_000)
    parts = [
        retrieval_task(part).summarize() for part in log.with_columns(p=Q % 8).partition_by("p")
    ]
    sum(parts).write(tmp_path / "total.parquet")
    for part in parts:
        with pytest.raises(pe.EvalError, match="share queries"):
            pe.read_summary(tmp_path) + part


@pytest.mark.parametrize("dtype", [pl.UInt16, pl.Float64, pl.Decimal(9, 2), pl.String], ids=str)
def test_an_id_is_known_in_another_type(dtype):
    with pytest.raises(pe.EvalError, match="share queries"):
        (
            retrieval_task(LOG).summarize()
            + retrieval_task(LOG.filter(Q == 7).cast({"q": dtype})).summarize()
        )


def test_a_day_is_known_as_a_date_and_as_a_datetime():
    days = pl.Series([20_000]).cast(pl.Date)
    assert sampling.merged(*map(sampling.sample_of, [days, days.cast(pl.Datetime("ns"))])) is None


def test_the_sample_is_small_and_finds_a_slight_overlap():
    ids = pl.int_range(200_000, eager=True)
    first, rest = sampling.sample_of(ids[:100_000]), sampling.sample_of(ids[100_000:])
    assert len(first) < 12_000
    assert first == sampling.sample_of(ids[:100_000].shuffle(seed=0))
    assert sampling.merged(first, rest) is not None
    assert sampling.merged(first, sampling.sample_of(ids[99_000:])) is None


def test_the_stored_hash_is_the_documented_one():
    def mix(value):
        value = (value + 0x9E3779B97F4A7C15) % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    expected = mix(sum(mix(256 * at + byte) for at, byte in enumerate("né 42".encode())))
    stored = base64.b64decode(sampling.sample_of(pl.Series(["né 42"])))
    assert int.from_bytes(stored, "little") == expected
