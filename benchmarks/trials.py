"""How often intervals hold and tests find something, on the generated logs of `designs`.

Each function gives a percentage for each metric. Where the verb allows it, a replicate is a
segment, so that one call evaluates thousands.
"""

import numpy as np
import polars as pl
from designs import Design

Rates = dict[str, float]
SEARCHED = {"c2": 2, "c3": 3, "c4": 4, "c8": 8}
"""The columns of a search, and how many values each has."""
BLOCKS_A_WEEK = [1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8, 10, 14, 20]
"""The size of each segment of `changes`, in blocks of 25 rows."""


def truth(design: Design, names: list[str], rows: int) -> dict[str, float]:
    """The metrics on a large sample stand for their true values."""
    found = design.task(design.generate(1, rows, seed=99)).metrics(names).row(0, named=True)
    return {name: design.exact.get(name, found[name]) for name in names}


def intervals(design: Design, names: list[str], replicates: int, rows: int) -> pl.DataFrame:
    return design.task(design.generate(replicates, rows, seed=1)).metrics(names, by="g", ci=0.95)


def coverage(design: Design, true: dict[str, float], replicates: int, rows: int) -> Rates:
    """Among the replicates where the metric is defined. A missing interval counts as a miss."""
    held = {
        name: pl.lit(value)
        .is_between(f"{name}_low", f"{name}_high")
        .fill_null(False)
        .filter(pl.col(name).is_not_null())
        .mean()
        * 100
        for name, value in true.items()
    }
    return intervals(design, list(true), replicates, rows).select(**held).row(0, named=True)


def widths(design: Design, names: list[str], replicates: int, rows: int) -> dict[str, float]:
    """The median width of each metric's interval."""
    medians = {name: (pl.col(f"{name}_high") - pl.col(f"{name}_low")).median() for name in names}
    return intervals(design, names, replicates, rows).select(**medians).row(0, named=True)


def _significant(tests: pl.DataFrame) -> Rates:
    rate = 100 * (pl.col("p_value") < 0.05).fill_null(False).mean()
    return dict(tests.group_by("metric", maintain_order=True).agg(rate).rows())


def compare(design: Design, names: list[str], runs: int, rows: int, worse: float = 0) -> Rates:
    """Comparisons with p < 0.05. The second model's errors are larger by the share `worse`."""
    task = design.task(design.generate(runs, rows, seed=2, worse=worse))
    return _significant(task.compare("b", names, by="g"))


def _with_weak(log: pl.DataFrame, weak: pl.Expr) -> pl.DataFrame:
    """The second model takes over on the weak rows."""
    return log.with_columns(a=pl.when(weak).then("b").otherwise("a"))


def gaps(design: Design, names: list[str], runs: int, rows: int, worse: float = 0) -> Rates:
    """Runs over five segments with p < 0.05. With `worse`, one segment has larger errors."""
    log = design.generate(5 * runs, rows, seed=3, worse=worse)
    log = _with_weak(log, pl.col("g") % 5 == 0) if worse else log
    parts = log.with_columns(run=pl.col("g") // 5).partition_by("run")
    return _significant(pl.concat(design.task(run).gaps(names, by="g", min_n=5) for run in parts))


def sparse_gaps(runs: int) -> float:
    """False gaps in accuracy, with 1% errors in 3 segments of 3,000 rows and 40 segments of 40."""
    random, sizes = np.random.default_rng(4), np.repeat([3000, 40], [3, 40])
    cells = pl.DataFrame({"g": np.tile(np.arange(43), 2), "y": 1, "p": np.repeat([0, 1], 43)})
    tests = [
        cells.with_columns(count=np.append(errors, sizes - errors))
        .eval.binary("y", "p", count="count")
        .gaps("accuracy", by="g")
        for errors in random.binomial(sizes, 0.01, (runs, 43))
    ]
    return _significant(pl.concat(tests))["accuracy"]


def search(design: Design, names: list[str], runs: int, rows: int, worse: float = 0) -> Rates:
    """Searches of four columns with a finding. With `worse`, a twelfth of the rows is weak.

    The columns describe the cluster where there is one, as a customer's region does.
    """
    log, random = design.generate(runs, rows, seed=5, worse=worse), np.random.default_rng(5)
    unit = log["cluster"].to_numpy() if "cluster" in log.columns else np.arange(log.height)
    values = {name: random.integers(k, size=unit.max() + 1)[unit] for name, k in SEARCHED.items()}
    log = log.with_columns(**values)
    log = _with_weak(log, (pl.col("c3") == 0) & (pl.col("c4") == 0)) if worse else log
    tasks = [design.task(run) for run in log.partition_by("g")]

    def finds(task, name: str) -> bool:
        return (task.worst_segments(list(SEARCHED), name, top=1)["p_adjusted"] < 0.05).any()

    return {name: 100 * np.mean([finds(task, name) for task in tasks]) for name in names}


def changes(design: Design, runs: int, worse: float = 0, **options) -> float:
    """Runs with any verdict, over 20 segments and 8 weeks, against a reference of 4 weeks.

    With `worse`, a segment of 250 rows a week has larger errors in the last 4 weeks, and a run
    counts if that segment is called worse. Each row, or cluster, is in one of three channels.
    """
    segment, found = np.repeat(range(20), BLOCKS_A_WEEK), 0
    for run in range(runs):
        log = design.generate(12 * len(segment), 25, seed=1000 + run, worse=worse)
        week, block = np.divmod(log["g"].to_numpy(), len(segment))
        unit = log["cluster"].to_numpy() if "cluster" in log.columns else np.arange(log.height)
        channel = np.random.default_rng(run).choice(3, unit.max() + 1, p=[0.6, 0.3, 0.1])[unit]
        log = log.with_columns(week=week - 4, segment=segment[block], channel=channel)
        weak = pl.col("segment") == BLOCKS_A_WEEK.index(10)
        log = _with_weak(log, weak & (pl.col("week") >= 4)) if worse else log
        now, before = log.filter(pl.col("week") >= 0), log.filter(pl.col("week") < 0)
        table = design.task(now).changes(before, by="segment", time="week", **options)
        verdict = pl.col("verdict")
        found += not table.filter(
            weak & (verdict == "worse") if worse else verdict != "unclear"
        ).is_empty()
    return 100 * found / runs


def picks(design: Design, runs: int, rows: int) -> Rates:
    """Picked thresholds whose true recall is 0.9 or more, for a condition on each column."""
    task = design.task(design.generate(runs, rows, seed=6))
    later, rates = design.task(design.generate(1, 200_000, seed=99)), {}
    highest = later.pick_threshold(minimize="fp", where=pl.col("recall") >= 0.9)["threshold"].item()
    for name in "recall", "recall_low":
        picked = task.pick_threshold(minimize="fp", where=pl.col(name) >= 0.9, by="g")
        # Where the evidence is too weak for any threshold, none is picked, and none fails.
        rates[name] = 100 * (picked["threshold"] <= highest).fill_null(True).mean()
    return rates
