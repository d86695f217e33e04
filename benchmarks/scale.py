"""Time and peak memory on logs of up to a billion rows, and a year of summaries against its logs.

One generated file of 10 million rows is listed up to 100 times, and one generated day is written
under 365 dates. Each measurement runs in a process of its own. The default metrics of a billion
rows need 20 GB free in the temporary folder.
"""

import datetime as dt
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import logs
import polars as pl
import timing

import polars_eval as pe

FILE_ROWS = 10_000_000


def task(log):
    return log.eval.binary("y", score="score")


JOBS = {
    "count metrics": lambda files: (
        task(pl.scan_parquet(files)).metrics("recall", "f1", by="g").collect()
    ),
    "101-threshold sweep": lambda files: (
        task(pl.scan_parquet(files)).threshold_sweep(thresholds=101, by="g").collect()
    ),
    "summarize": lambda files: task(pl.scan_parquet(files)).summarize(by="g"),
    "summarize_files": lambda files: pe.summarize_files(files, task, by="g"),
    "default metrics": lambda files: task(pl.scan_parquet(files)).metrics(by="g").collect(),
    "default metrics, one segment": lambda files: task(pl.scan_parquet(files)).metrics().collect(),
    "a year from its logs": lambda files: task(pl.scan_parquet(files)).metrics(by="g").collect(),
    "a year from its summaries": lambda files: pe.read_summary(files).metrics(by="g"),
    "a year rolled up as it is read": lambda files: pe.read_summary(files, by="g").metrics(by="g"),
}


def _run(job, files):
    start = time.perf_counter()
    JOBS[job](files)
    return {"seconds": time.perf_counter() - start, "peak MB": round(timing.memory_mb())}


def measure(job, files, rows):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        row = {"job": job, "rows": f"{rows:,}"} | pool.submit(_run, job, files).result()
    print(row, flush=True)
    return row


def growth(folder):
    path = folder / "log.parquet"
    logs.generate(FILE_ROWS).select("g", "y", "score").write_parquet(path)
    for job in [job for job in JOBS if not job.startswith("a year")]:
        for copies in (1, 10) if job == "summarize_files" else (1, 10, 100):
            yield measure(job, [path] * copies, copies * FILE_ROWS)


def year(folder):
    day = logs.generate(1_000_000, segments=20).select("g", "y", "score")
    day.write_parquet(folder / "day.parquet")
    for index in range(365):
        date = dt.date(2026, 1, 1) + dt.timedelta(index)
        summary = task(day.with_columns(day=date)).summarize(by=["day", "g"])
        summary.write(folder / "summaries" / f"{date}.parquet")
    yield measure("a year from its logs", [folder / "day.parquet"] * 365, 365 * day.height)
    for job in "a year from its summaries", "a year rolled up as it is read":
        yield measure(job, folder / "summaries", 365 * day.height)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        timing.show([*growth(Path(scratch)), *year(Path(scratch))])
