"""`ndcg_10` against polarbearings, and the memory of many queries and of one long one.

python benchmarks/retrieval.py [speed | memory]

The goal is to be 6 times faster on 10 million generated rows, in any order. Linux only.
"""

import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl
from timing import best_of, memory_mb, show

import polars_eval  # noqa: F401

ROWS, ITEMS, SEGMENTS, GOAL = 10_000_000, (10, 20, 100), 100, 6
SHAPES = {"queries of 5 items": (5, False), "one query": (None, False), "one tie": (None, True)}


def generate(rows, items):
    random = np.random.default_rng(0)
    query, y = np.arange(rows) // items, random.choice(4, rows, p=[0.7, 0.15, 0.1, 0.05])
    score = 0.5 * y + random.normal(size=rows)
    return pl.DataFrame({"g": query % SEGMENTS, "q": query, "y": y, "s": score})


def ours(log):
    return log.eval.retrieval("y", query="q", score="s").metrics("ndcg_10", by="g")


def theirs(log, engine):
    import polarbearings

    ndcg = polarbearings.ndcg_score("y", "s", k=10).alias("ndcg_10")
    queries = log.lazy().group_by("q").agg(pl.col("g").first(), ndcg)
    return queries.group_by("g").agg(pl.col("ndcg_10").mean()).sort("g").collect(engine=engine)


def speed():
    for items in ITEMS:
        yield from speed_on(generate(ROWS, items), items)


def speed_on(log, items):
    for order, rows in ("by query", log), ("shuffled", log.sample(ROWS, shuffle=True, seed=0)):
        own, found = best_of(partial(ours, rows), 2)
        runs = (best_of(partial(theirs, rows, e), 0, 1) for e in ("in-memory", "streaming"))
        peer, expected = min(runs, key=lambda run: run[0])
        np.testing.assert_allclose(found["ndcg_10"], expected["ndcg_10"], 1e-12)
        times = {"items a query": items, "order": order, "ours, ms": own, "polarbearings, ms": peer}
        yield times | {"times faster": peer / own, "goal met": peer / own >= GOAL}


def bytes_a_row(shape, rows):
    """What every kind of metric, with intervals, adds to the peak memory of a new process."""
    items, tied = SHAPES[shape]
    log = generate(rows, items or rows).with_columns(pl.col("s") * (not tied))

    def ask(own):
        task = own.eval.retrieval("y", query="q", score="s")
        task.metrics("ndcg", "map", "mrr", "hit_rate_10", "recall_10", "group_auc", ci=0.95)

    ask(log.head(100))
    with open("/proc/self/clear_refs", "w") as file:  # This resets the peak.
        file.write("5")
    before = memory_mb("VmRSS")
    ask(log)
    return (memory_mb() - before) * 2**20 / rows


def memory():
    for shape, (items, _) in SHAPES.items():
        for rows in (millions * 1_000_000 * (items or 1) for millions in (1, 2)):
            found = subprocess.check_output([sys.executable, __file__, shape, str(rows)])
            yield {"log": shape, "rows": f"{rows:,}", "bytes a row": float(found)}


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(bytes_a_row(sys.argv[1], int(sys.argv[2])))
    else:
        for part in speed, memory:
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                show(part())
