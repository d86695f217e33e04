"""Summarising files on a Dask cluster of two processes, on loopback only."""

import os

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prediction_logs import make_log

import polars_eval as pe

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def executor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POLARS_MAX_THREADS", "1")
        # The defaults listen on every interface, and processes=False looks up an outside route.
        with (
            distributed.LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client.get_executor(pure=False)


@pytest.fixture
def log(tmp_path):
    log = make_log("binary", rows=2400).select(
        pl.col("y") == 1, "s", day=pl.int_range(pl.len()) // 200
    )
    log.write_parquet(tmp_path / "logs", partition_by="day")
    return log


def summarize(folder, executor, before=lambda rows: None):
    def task(rows):
        before(rows)
        return rows.eval.binary("y", score="s")

    summary = pe.summarize_files(folder, task, by="day", executor=executor)
    return summary.metrics(by="day", overall=True).drop("roc_auc_error")


def direct(log):
    return log.eval.binary("y", score="s").metrics(by="day", overall=True)


def test_a_cluster_gives_the_direct_result_also_for_rewritten_files(log, tmp_path, executor):
    assert_frame_equal(summarize(tmp_path / "logs", executor), direct(log))
    changed = log.with_columns(~pl.col("y"))
    changed.write_parquet(tmp_path / "logs", partition_by="day")
    assert_frame_equal(summarize(tmp_path / "logs", executor), direct(changed))


def test_a_truncated_file_is_named(log, tmp_path, executor):
    os.truncate(next((tmp_path / "logs" / "day=5").iterdir()), 100)
    with pytest.raises(pe.EvalError, match="day=5"):
        summarize(tmp_path / "logs", executor)


def test_a_worker_that_dies_loses_no_file_and_counts_none_twice(log, tmp_path, executor):
    marker, tester = tmp_path / "died", os.getpid()

    def die_once(rows):
        day = rows.select(pl.first("day")).collect().item()
        if day == 5 and os.getpid() != tester and not marker.exists():
            marker.touch()
            os._exit(1)

    assert_frame_equal(summarize(tmp_path / "logs", executor, die_once), direct(log))
    assert marker.exists()
