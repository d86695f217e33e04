"""Summarise generated daily logs on a local Dask cluster, then answer with no row read.

Needs the `dask` extra.
"""

import os
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster

import polars_eval as pe


def write_logs(folder: Path, days: int = 14, rows: int = 50_000) -> None:
    """A file a day, from a model that slowly gets worse."""
    random = np.random.default_rng(0)
    for index in range(days):
        churn = random.random(rows) < 0.2
        risk = random.normal((2 - 0.05 * index) * churn - 2)
        region = random.choice(["north", "south", "west"], rows)
        log = pl.DataFrame({"region": region, "churn": churn, "p_churn": 1 / (1 + np.exp(-risk))})
        day = date(2024, 1, 1) + timedelta(index)
        log.write_parquet(folder / f"day={day}" / "log.parquet", mkdir=True)


def task(log: pl.LazyFrame) -> pe.BinaryTask[pl.LazyFrame]:
    return pe.Eval(log).binary("churn", score="p_churn")


def main(folder: Path) -> None:
    write_logs(folder / "logs")
    os.environ["POLARS_MAX_THREADS"] = "1"  # for the workers, which share this machine's cores
    # These settings keep the cluster on loopback. Dask's defaults listen on every interface.
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        # Without pure=False, Dask may return an old result for a rewritten file.
        executor = client.get_executor(pure=False)
        summary = pe.summarize_files(folder / "logs", task, by=["day", "region"], executor=executor)
    summary.write(folder / "summary.parquet")

    stored = pe.read_summary(folder / "summary.parquet")
    print(stored)
    print(stored.metrics("recall", "roc_auc", by=pl.col("day").dt.truncate("1w").alias("week")))
    print(stored.metrics("recall", by="region", overall=True, ci=0.95))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
