"""What several models cost in one task, and what the paired test of AUC costs.

    python benchmarks/models.py [--rows 10000000] [--cpu]

The data is generated. `--cpu` reports processor time, for a machine that is busy with other work.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import logs
import numpy as np
import polars as pl
from timing import best_of, show

import polars_eval as pe

MODELS = [f"p{index}" for index in range(5)]


def with_models(log: pl.DataFrame) -> pl.DataFrame:
    random, logit = np.random.default_rng(5), (pl.col("score") / (1 - pl.col("score"))).log()
    noisy = {name: logit + pl.Series(random.normal(0, 0.5, log.height)) for name in MODELS}
    return log.select("g", "y", **{name: 1 / (1 + (-own).exp()) for name, own in noisy.items()})


def processor_ms(run) -> float:
    def once() -> float:
        start = time.process_time()
        run()
        return time.process_time() - start

    return 1000 * min(once() for _ in range(3))


def cases(log: pl.DataFrame, path: Path):
    """The name, the goal for the ratio, and the two calls whose times make it."""

    text = path.with_name("text.parquet")
    names = {"g": pl.format("region {}", "g"), "y": pl.col("y").replace_strict({0: "no", 1: "yes"})}
    log.with_columns(**names).write_parquet(text)

    def auc(score, by, path=path) -> pl.DataFrame:
        rows = pl.scan_parquet(path)
        task = pe.Eval(rows).binary("y", score=score, positive=logs.positive(rows))
        return task.metrics("roc_auc", by=by).collect()

    def one_by_one(by, path=path) -> pl.DataFrame:
        return pl.concat(auc(name, by, path) for name in MODELS)

    assert auc(MODELS, "g").drop("model").equals(one_by_one("g"))
    shapes = {
        "in 100 segments": ("g", path),
        "with text labels and keys": ("g", text),
        "with no key": (None, path),
    }
    for where, shape in shapes.items():
        calls = partial(auc, MODELS, *shape), partial(one_by_one, *shape)
        yield f"five models' AUC from Parquet {where} / five calls", 0.8, *calls
    one, five = (pe.Eval(log).binary("y", score=score) for score in (MODELS[0], MODELS))
    exact = partial(one.metrics, "roc_auc", by="g")
    yield "compare of AUC / one AUC", 4.0, partial(one.compare, MODELS[1], "roc_auc", by="g"), exact
    yield "leaderboard of five by AUC / one AUC", None, partial(five.leaderboard, by="g"), exact


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()
    timed = processor_ms if options.cpu else lambda run: best_of(run)[0]
    log, rows = with_models(logs.generate(options.rows)), []
    with tempfile.TemporaryDirectory() as folder:
        log.write_parquet(path := Path(folder) / "log.parquet")
        for name, goal, *calls in cases(log, path):
            first, second = map(timed, calls)
            ratio = f"{first / second:.2f}"
            rows.append(
                {"work": name, "ms": first, "against": second, "ratio": ratio, "goal": goal}
            )
    show(rows)
