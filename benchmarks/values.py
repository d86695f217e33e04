"""How often the intervals and tests hold for `value=`, `mean_score` and `observed_expected`.

    python benchmarks/values.py [intervals] [compare] [changes] [--design money] [--effort 0.5]

It uses the binary designs of `coverage.py`, and prints the same kind of table. Each row gets a
log-normal amount with a sigma of 1.5, which the rows of a cluster half share. In the design
`money`, the amounts are that design's own, so large positives are harder to find.
"""

import argparse

import numpy as np
import polars as pl
from coverage import TARGETS, Rows, false_findings, markdown, marked
from designs import DESIGNS, Design

TOTALS = ["tp_value", "fp_value", "fn_value", "tn_value", "profit"]
NAMES = [*TOTALS, "value_recall", "observed_expected", "mean_score", "selection_rate"]
PROFIT = (pl.col("tp_value") - 2 * (pl.col("tp") + pl.col("fp"))).alias("profit")
ASKED = [PROFIT if name == "profit" else name for name in NAMES]


def task_of(design: Design, replicates: int, rows: int, seed: int):
    log, random = design.generate(replicates, rows, seed), np.random.default_rng([seed, rows])
    size = random.normal(size=log.height)
    if "cluster" in log.columns:
        cluster = log["cluster"].to_numpy()
        size = (size + random.normal(size=cluster.max() + 1)[cluster]) / 2**0.5
    if design.name == "binary money":
        log = log.rename({"weight": "value"})
    else:
        log = log.with_columns(value=np.exp(1.5 * size))
    options = {name: name for name in ("value", "weight", "cluster") if name in log.columns}
    return log.eval.binary("y", score="a", **options)


def per_weight(task, **options) -> pl.DataFrame:
    """The metrics, with each total and its ends divided by the segment's weight."""
    weight = pl.sum_horizontal("tp", "fp", "fn", "tn").alias("weight")
    found = task.metrics(ASKED, weight, **options)
    return found.with_columns(pl.col(f"^({'|'.join(TOTALS)}).*$") / pl.col("weight"))


def intervals(name: str, design: Design, effort: float) -> Rows:
    true = per_weight(task_of(design, 1, 1_000_000, 99)).row(0, named=True)
    for rows, target in TARGETS.items():
        found = per_weight(task_of(design, round(effort * 1000), rows, 1), by="g", ci=0.95)
        rates = {}
        for metric in NAMES:
            held = pl.lit(true[metric]).is_between(f"{metric}_low", f"{metric}_high")
            rates[metric] = (
                100 * found.drop_nulls(metric).select(held.fill_null(False).mean()).item()
            )
        yield f"{name}, {rows}", marked(rates, *target)


def _significant(tests: pl.DataFrame, runs: int) -> dict[str, str]:
    rate = 100 * (pl.col("p_value") < 0.05).fill_null(False).mean()
    rates = tests.group_by("metric", maintain_order=True).agg(rate)
    return false_findings(dict(rates.rows()), runs)


def compare(name: str, design: Design, effort: float) -> Rows:
    runs = round(effort * 500)
    for rows in TARGETS:
        tests = task_of(design, runs, rows, 2).compare("b", ASKED, by="g")
        yield f"{name}, {rows}", _significant(tests, runs)


def changes(name: str, design: Design, effort: float) -> Rows:
    runs = round(effort * 500)
    for rows in TARGETS:
        now, before = (task_of(design, runs, rows, seed) for seed in (3, 4))
        yield f"{name}, {rows}", _significant(now.changes(before, ASKED, by="g"), runs)


PARTS = {part.__name__: part for part in (intervals, compare, changes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--design", nargs="+", help="only designs whose names start like these")
    parser.add_argument("--effort", type=float, default=1, help="scales the number of replicates")
    options = parser.parse_args()
    for part in options.parts:
        table = [
            row
            for name, design in DESIGNS["binary"].items()
            if name.startswith(tuple(options.design or [""])) and not design.counted
            for row in PARTS[part](name, design, options.effort)
        ]
        print(markdown(part, table), flush=True)
