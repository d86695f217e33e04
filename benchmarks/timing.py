"""Timing, peak memory, and the check that two tools agree."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl


def best_of(run, seconds=1.0, least=3):
    """The shortest time in ms and the result, over `least` runs or as many as fit in `seconds`."""
    times = []
    while len(times) < least or (sum(times) < seconds and len(times) < 200):
        result = None  # free it before the clock starts
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return 1000 * min(times), result


def best_unless_slow(run):
    """As `best_of`, but a run that takes over a second is not repeated."""
    ms, result = best_of(run, 0, 1)
    return (ms if ms > 1000 else min(ms, best_of(run, 0.2, 1)[0])), result


def run_peer(peer, log, engine):
    result = peer(log.lazy())
    return result.collect(engine=engine) if isinstance(result, pl.LazyFrame) else result


def timed_peers(rivals, log):
    """(ms, name, engine, result) of each peer on each engine, the fastest first."""
    timed = []
    for name, peer in rivals.items():
        ms, result = best_of(partial(peer, log.lazy()), 0, 1)
        if isinstance(result, pl.DataFrame):
            ms = min(ms, best_of(partial(peer, log.lazy()), 0.2, 1)[0]) if ms < 1000 else ms
            timed.append((ms, name, "streaming", result))
        for engine in ("streaming", "in-memory") if isinstance(result, pl.LazyFrame) else ():
            with suppress(pl.exceptions.ComputeError):  # polars-ds fails on one-class segments
                ms, result = best_of(partial(run_peer, peer, log, engine), 0.3, 1)
                timed.append((ms, name, engine, result))
    return sorted(timed, key=lambda entry: entry[0])


RENAMED = {"prob_pred": "mean_score", "prob_true": "observed_rate"}


def disagreement(ours, theirs, keys, tolerance):
    """The first shared column that differs, if any. Where ours is undefined, peers vary."""
    last = ours.columns[-1]
    if ours.schema[last].is_nested():
        ours = (ours.explode(last) if ours.schema[last] == pl.List else ours).unnest(last)
    theirs = theirs.rename(RENAMED, strict=False)
    if "mean_score" in theirs.columns:
        theirs = theirs.drop_nulls("mean_score").sort(*keys, "mean_score")
    if "threshold" in ours.columns and "threshold" in theirs.columns:
        ours, theirs = (table.sort(*keys, "threshold", nulls_last=True) for table in (ours, theirs))
    shared = [name for name in ours.columns if name in theirs.columns and name not in keys]
    if not shared or ours.height != theirs.height:
        return "shape"
    for name in shared:
        own, other = (table[name].cast(pl.Float64).to_numpy() for table in (ours, theirs))
        if not np.allclose(own[~np.isnan(own)], other[~np.isnan(own)], tolerance, tolerance):
            return name
    return None


def memory_mb(field="VmHWM"):
    """This process's peak resident memory, or with "VmRSS" the present one. Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def show(rows):
    """Print a Markdown table. Rows that are still being measured go to stderr as they come."""
    if isinstance(rows, Iterator):
        rows = [print(row, file=sys.stderr) or row for row in rows]
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=300,
        fmt_str_lengths=100,
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        float_precision=1,
    ):
        print(pl.DataFrame(rows, infer_schema_length=None), end="\n\n", flush=True)
