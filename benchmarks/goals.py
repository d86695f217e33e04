"""The headline workloads beside their fastest peers: time, peak memory, and equal answers."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from multiprocessing import get_context
from pathlib import Path

import duckdb
import logs
import polars as pl
import timing
from workloads import WORKLOADS

ROWS = 10_000_000
GOALS = [  # workload, log, rows, interface, goal
    ("six threshold metrics", "plain", ROWS, "frame", 30),
    ("AUC", "one segment", ROWS, "frame", 5),
    ("AUC", "plain", ROWS, "frame", 4),
    ("AUC", "100,000 segments", ROWS, "frame", 5),
    ("AUC", "Float32, one segment", ROWS, "frame", 5),
    ("AUC", "Float32", ROWS, "frame", 4),
    ("AUC", "Float32, 100,000 segments", ROWS, "frame", 5),
    ("weighted AUC", "plain", ROWS, "frame", 3),
    ("101-threshold sweep", "one segment", ROWS, "frame", 15),
    ("101-threshold sweep", "plain", ROWS, "frame", 15),
    ("macro precision, recall, F1", "plain", ROWS, "frame", 12),
    ("MSE, RMSE, MAE, R²", "plain", ROWS, "frame", 6),
    ("MSE, RMSE, MAE, R²", "one segment", ROWS, "frame", 2),
    ("five-metric bundle", "plain", ROWS, "frame", 4),
    ("nine-metric report", "plain", ROWS, "frame", 10),
    ("bootstrap AUC", "one segment", 100_000, "frame", 5),
    ("six threshold metrics", "plain", 1_000, "frame", 1),
    ("six threshold metrics", "one segment", 1_000, "frame", 1),
    ("six threshold metrics", "plain", ROWS, "lazy agg", 8),
    ("six threshold metrics", "plain", ROWS, "eager agg", 8),
    ("AUC", "plain", ROWS, "lazy agg", 2.5),
    ("AUC", "plain", ROWS, "eager agg", 2.5),
]


@lru_cache(3)
def generate(variant, rows):
    if variant.startswith("Float32, "):
        return generate(variant.removeprefix("Float32, "), rows).cast({"score": pl.Float32})
    return logs.VARIANTS[variant](rows)


def ours(name, interface, log):
    workload = WORKLOADS[name]
    run = workload.on_frame if interface == "frame" else workload.in_query
    return run(log.lazy() if interface == "lazy agg" else log)


def theirs(name, peer, engine, log):
    return timing.run_peer(WORKLOADS[name].peers[peer], log, engine)


def _added_memory(run, log):
    run(log.head(10_000))
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = timing.memory_mb("VmRSS")
    run(log)
    return round(timing.memory_mb() - before)


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _memory_of_both(name, interface, peer, engine, path):
    """Ours runs first, so memory that the allocator keeps can only flatter the peer."""
    log = pl.read_ipc(path).rechunk()
    runs = partial(ours, name, interface), partial(theirs, name, peer, engine)
    return [_added_memory(run, log) for run in runs]


def against_peers(folder):
    for name, variant, rows, interface, goal in GOALS:
        log, path = WORKLOADS[name].prepare(generate(variant, rows)), folder / "log.arrow"
        ms, result = timing.best_of(partial(ours, name, interface, log))
        timed = timing.timed_peers(WORKLOADS[name].peers, log)
        peer_ms, peer, engine, expected = timed[0]
        others = {other: other_ms for other_ms, other, *_ in reversed(timed) if other != peer}
        differs = timing.disagreement(result, expected, logs.keys(log), WORKLOADS[name].tolerance)
        assert differs is None, f"{name} on {variant}: {peer} differs in {differs}"
        log.write_ipc(path)
        own_mb, peer_mb = in_new_process(_memory_of_both, name, interface, peer, engine, path)
        yield {
            "workload": name,
            "log": variant,
            "rows": f"{rows:,}",
            "through": interface,
            "ms": ms,
            "MB": own_mb,
            "fastest peer": peer,
            "peer ms": peer_ms,
            "peer MB": peer_mb,
            "ratio": peer_ms / ms,
            "goal": f"{goal}",
            "other peers": ", ".join(
                f"{other} {t / ms:.1f}" for other, t in sorted(others.items())
            ),
        }


def overheads(folder):
    """Pairs of times whose ratio should stay small."""
    log, path = logs.generate(ROWS), folder / "log.parquet"
    log.write_parquet(path)
    six = WORKLOADS["six threshold metrics"].on_frame

    def by_hand(rows):
        return rows.group_by("g", "y", pl.col("score") >= 0.5).len().collect()

    def sql():
        query = "SELECT g, y, score >= 0.5, count(*) FROM read_parquet(?) GROUP BY ALL"
        return duckdb.execute(query, [str(path)]).fetchall()

    def importing(modules):
        return lambda: subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)

    def scanning():
        return six(pl.scan_parquet(path))

    pairs = {
        "six metrics / bare group_by": (partial(six, log), lambda: by_hand(log.lazy())),
        "six metrics over Parquet / bare query": (scanning, lambda: by_hand(pl.scan_parquet(path))),
        "six metrics over Parquet / DuckDB": (scanning, sql),
        "import polars_eval / import polars": (importing("polars_eval"), importing("polars")),
    }
    for name in "default metrics", "multiclass default metrics", "regression default metrics":
        runs = WORKLOADS[f"{name}, ci"].on_frame, WORKLOADS[name].on_frame
        pairs[f"{name}, ci=0.95 / none"] = [partial(run, log) for run in runs]
    task, auc = log.eval.binary("y", score="score"), partial(WORKLOADS["AUC"].on_frame, log)
    users = log.with_columns(user=pl.int_range(pl.len()).shuffle(1) // 5)
    clustered = users.with_columns(g=pl.col("user") % 100).eval.binary(
        "y", score="score", cluster="user"
    )
    pairs["default metrics, ci=0.95 and 2 million clusters / neither"] = (
        partial(clustered.metrics, by="g", ci=0.95),
        partial(task.metrics, by="g"),
    )
    for verb in task.pick_threshold, task.lift, task.summarize:
        pairs[f"{verb.__name__} / AUC"] = partial(verb, by="g"), auc
    pairs["compare AUC / AUC"] = partial(task.compare, "rival", "roc_auc", by="g"), auc
    earlier = logs.generate(ROWS, seed=1).eval.binary("y", score="score")
    names = task.changes(earlier)["metric"].to_list()
    pairs["changes / its metrics with ci=0.95 on both sides"] = (
        partial(task.changes, earlier, by="g"),
        lambda: [side.metrics(names, by="g", ci=0.95) for side in (task, earlier)],
    )
    for name, runs in pairs.items():
        rounds = [[timing.best_of(run, 0, 2)[0] for run in runs] for _ in range(5)]
        first, second = map(min, zip(*rounds, strict=True))  # in turns, so that drift hits both
        yield {
            "comparison": name,
            "ms": first,
            "against ms": second,
            "ratio": f"{first / second:.2f}",
        }


def _auc_ms():
    return timing.best_of(partial(WORKLOADS["AUC"].on_frame, logs.generate(ROWS)))[0]


def without_avx512():
    for disabled in "", "X86_V4 AVX512_ICL AVX512_SPR":
        os.environ["NPY_DISABLE_CPU_FEATURES"] = disabled
        yield {"AUC, NumPy's AVX-512": "off" if disabled else "on", "ms": in_new_process(_auc_ms)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        timing.show(against_peers(Path(scratch)))
        timing.show(overheads(Path(scratch)))
    timing.show(without_avx512())
