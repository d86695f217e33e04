"""Every verb through every interface, on plain and awkward logs, ranked by the ratio to a peer.

Where no peer offers the answer, the ratio is to a bare grouped scan of the same columns.

    python benchmarks/matrix.py > benchmarks/matrix.md
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import logs
import polars as pl
import timing
from workloads import WORKLOADS

BARE = "bare scan"
CORE = ["six threshold metrics", "AUC", "macro precision, recall, F1", "MSE, RMSE, MAE, R²"]
ONLY = {  # the workloads that a variant changes
    "Boolean labels": [],  # see expressions.py
    "Float32": CORE[:2],
    "heavy ties": ["AUC", "ROC curve"],
    "0.1% prevalence": CORE[:2],
    "negative scores": ["AUC"],
    "1,000 classes": ["macro precision, recall, F1"],
    "200 columns": CORE[:2],
    "100,000 segments": [],  # see goals.py
    "plain": [name for name in WORKLOADS if name != "bootstrap AUC"],
}


def measure(workload, log, path):
    """A row for each interface."""
    log.write_parquet(path)
    scan = pl.scan_parquet(path)
    runs = [
        ("DataFrame", log, workload.on_frame, log),
        ("Parquet scan", scan, workload.on_frame, scan),
    ]
    if workload.expression(log) is not None:
        runs.append(("lazy expression", log, workload.in_query, log.lazy()))
        runs.append(("eager expression", log, workload.in_query, log))
    timed = timing.timed_peers(workload.peers, log) or timing.timed_peers(
        {BARE: workload.bare_scan}, log
    )
    _, peer, engine, _ = timed[0]
    fastest = workload.peers.get(peer, workload.bare_scan)
    on_disk = timing.best_unless_slow(partial(timing.run_peer, fastest, scan, engine))
    for interface, source, run, data in runs:
        theirs, expected = on_disk if source is scan else timed[0][::3]
        ours, result = timing.best_unless_slow(partial(run, data))
        differs = None
        if peer != BARE:
            differs = timing.disagreement(result, expected, logs.keys(log), workload.tolerance)
        yield {
            "interface": interface,
            "ms": ours,
            "peer": peer,
            "peer ms": theirs,
            "ratio": theirs / ours,
            "differs": differs,
        }


def show(cells):
    """A table for each size, with the worst ratio of a DataFrame first."""
    print(
        "# Every verb and interface\n\nWritten by `benchmarks/matrix.py`. Each cell is our "
        "milliseconds, and in brackets how many times\nfaster we are. [Performance]"
        "(../docs/performance.md#method) has the machine and the method.\n"
    )
    print("A * marks an answer that is not the peer's, as where a tiny segment lacks classes.\n")
    text = pl.format("{} ({})", pl.col("ms").round(1), pl.col("ratio").round_sig_figs(2))
    cells = cells.with_columns(
        text=text + pl.when(pl.col("differs").is_null()).then(pl.lit("")).otherwise(pl.lit(" *")),
        against="peer",
    )
    order = pl.col("peer") == BARE, pl.col("ratio").first().over("workload", "log", "rows")
    for (rows,), own in cells.partition_by("rows", as_dict=True).items():
        print(f"## {rows:,} rows\n")
        own = own.sort(order, maintain_order=True)
        wide = own.pivot("interface", index=["workload", "log", "against"], values="text")
        timing.show(wide.fill_null(""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 1_000_000, 10_000_000])
    parser.add_argument("--only", default="", help="text that the workload or variant contains")
    parser.add_argument("--csv", help="also write every cell to this file")
    options = parser.parse_args()
    cells = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in options.rows:
            for variant, generate in logs.VARIANTS.items():
                names = [n for n in ONLY.get(variant, CORE) if options.only in f"{n} {variant}"]
                log = generate(rows) if names else None
                for name in names:
                    if WORKLOADS[name].verb == "gaps" and rows < 10_000:
                        continue  # every segment would be skipped
                    workload = WORKLOADS[name]
                    own = log if variant == "200 columns" else workload.prepare(log)
                    for cell in measure(workload, own, Path(folder, "log.parquet")):
                        cells.append({"workload": name, "log": variant, "rows": rows} | cell)
                        print(*cells[-1].values(), sep=" | ", file=sys.stderr)
    table = pl.DataFrame(cells, infer_schema_length=None)
    if options.csv:
        table.write_csv(options.csv)
    show(table)


if __name__ == "__main__":
    main()
