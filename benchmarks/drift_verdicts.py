"""How often `drift` gives a false verdict on generated logs, and how often it finds a shift.

Each run has 20 segments and 8 weeks. Pass the names of some designs to run only those.
"""

import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
import timing
from scipy.special import expit, ndtr, ndtri

import polars_eval as pe

WEEKS = 8
SIZES = np.geomspace(50, 1000, 20).round().astype(int)
"""The rows of each segment in a week."""
SHIFTED = 9
"""The segment that shifts, in its last week, when power is measured. It has 207 rows."""
SHIFT = 0.5
"""How far it shifts, in standard deviations of the normal variable behind the column."""


def normal(random, z):
    return {"x": z}


def categories(shares):
    edges = ndtri(np.cumsum(shares / shares.sum())[:-1])
    return lambda random, z: {"x": pl.Series(np.searchsorted(edges, z)).cast(pl.String)}


def untidy(random, z):
    """Mostly zero, and now and then missing or infinite."""
    x = np.where(z > 2.5, np.inf, np.maximum(z - 0.3, 0))
    return {"x": np.where(random.random(len(z)) < 0.004, np.nan, x)}


def downsampled(random, z):
    """2% are positive. One negative in 20 is kept, and weighs 20."""
    y = random.random(len(z)) < 0.02 / (0.02 + 0.98 / 20)
    return {"x": z + 2 * y, "weight": np.where(y, 1.0, 20.0)}


def by_score(random, z):
    """10% are positive. Rows are kept with a chance that rises with the score."""
    x = z + 1.5 * (random.random(len(z)) < 0.1)
    return {"x": x, "chance": np.maximum(expit(2 * x - 2), 0.02)}


def amounts(random, z):
    size = random.normal(size=len(z))
    return {"x": z + 0.3 * size, "weight": np.exp(1.5 * size)}


def mild_weights(random, z):
    return {"x": z, "weight": random.lognormal(0, 0.6, len(z))}


def weighted(columns):
    return lambda random, z: columns(random, z) | {"weight": random.lognormal(0, 1, len(z))}


def of_five(random, count):
    return np.full(count, 5)


def log_normal(random, count):
    return np.ceil(random.lognormal(1, 1, count)).astype(int)


def of_twenty(random, count):
    return np.full(count, 20)


@dataclass(frozen=True)
class Design:
    columns: Callable
    """Makes the column `x` from a standard normal variable, with any `weight` or `chance`."""
    clusters: Callable | None = None
    shared: float = 0.5
    """The share of that variable's variance that the rows of a cluster have in common."""
    reference_weeks: int = 4
    reference: "Design | None" = None
    """How the reference is sampled, if not in the same way."""
    sizes: tuple = tuple(SIZES)
    drawn_per_row: int = 1

    def rows(self, random, sizes, shift):
        """A log with so many rows in each `part`, whose variable is moved by that part's shift."""
        drawn = sizes * self.drawn_per_row
        part, z = np.repeat(np.arange(len(sizes)), drawn), random.normal(size=drawn.sum())
        log = {"part": part}
        if self.clusters:
            starts = np.sort(np.r_[self.clusters(random, len(z)).cumsum(), drawn.cumsum()])
            log["cluster"] = np.searchsorted(starts, np.arange(len(z)), "right")
            z = self.shared**0.5 * z[log["cluster"]] + (1 - self.shared) ** 0.5 * random.normal(
                size=len(z)
            )
        log = pl.DataFrame(log | self.columns(random, z + shift[part]))
        if "chance" not in log.columns:
            return log
        kept = log.filter(random.random(log.height) < log["chance"].to_numpy())
        return kept.with_columns(weight=1 / pl.col("chance"))


ZIPF = categories(np.arange(1, 201) ** -1.5)
FALLING = categories(0.4 ** np.arange(10))
DESIGNS = {
    "normal": Design(normal),
    "normal, a reference of one week": Design(normal, reference_weeks=1),
    "normal, all of 50 rows": Design(normal, sizes=(50,) * 20, reference_weeks=40),
    "normal, all of 600 rows": Design(normal, sizes=(600,) * 20, reference_weeks=20),
    "ties, nulls and infinities": Design(untidy),
    "a flag that is 1% true": Design(lambda random, z: {"x": ndtr(z) > 0.99}),
    "10 categories, falling by 0.4": Design(FALLING),
    "200 categories, by Zipf": Design(ZIPF),
    "40 equal categories": Design(categories(np.ones(40))),
    "300 equal categories": Design(categories(np.ones(300))),
    "mild weights": Design(mild_weights),
    "one negative in 20 kept": Design(downsampled),
    "sampled by score": Design(by_score, drawn_per_row=4),
    "sampled by score, a full reference": Design(
        by_score,
        drawn_per_row=4,
        reference=Design(lambda random, z: {"x": by_score(random, z)["x"], "weight": 1.0}),
    ),
    "amounts as weights": Design(amounts),
    "weighted Zipf categories": Design(weighted(ZIPF)),
    "clusters of five": Design(normal, of_five),
    "log-normal clusters": Design(normal, log_normal),
    "log-normal clusters, unrelated rows": Design(normal, log_normal, shared=0),
    "a trait of log-normal clusters": Design(normal, log_normal, shared=1),
    "a rare category of clusters": Design(FALLING, log_normal, shared=1),
    "a flag of clusters of five": Design(lambda random, z: {"x": z > 1}, of_five, shared=1),
    "larger clusters in the reference": Design(
        normal, of_five, reference=Design(normal, of_twenty)
    ),
    "weighted clusters": Design(weighted(normal), log_normal),
}


def verdicts(name, runs, shift=0.0, seed=0):
    """For each run, whether it has any verdict, and whether the shifted segment has one.

    The runs are segments of a few calls. Holm's method gives a verdict exactly if Bonferroni's
    does, and nearly so for one shifted segment, so each run is judged on its own p-values.
    """
    design = DESIGNS[name]
    random = np.random.default_rng([zlib.crc32(name.encode()), seed])
    sizes, found = np.array(design.sizes), []
    for start in range(0, runs, 25):
        segments = np.tile(sizes, min(25, runs - start))
        moved = np.zeros((len(segments), WEEKS))
        moved[SHIFTED :: len(sizes), -1] = shift
        earlier = segments * design.reference_weeks
        reference = (design.reference or design).rows(random, earlier, 0.0 * earlier)
        current = design.rows(random, segments.repeat(WEEKS), moved.ravel())
        table = pe.Eval(
            current.with_columns(week=pl.col("part") % WEEKS, part=pl.col("part") // WEEKS)
        ).drift(
            "x",
            reference=reference,
            by="part",
            time="week",
            **{role: role for role in ("weight", "cluster") if role in current.columns},
        )
        found.append(table["p_value"].to_numpy().reshape(-1, len(sizes), WEEKS))
    flagged = np.concatenate(found) < 0.05 / (len(sizes) * WEEKS)
    return flagged.any(axis=(1, 2)), flagged[:, SHIFTED, -1]


def verdict_rows(names):
    for name in names or DESIGNS:
        runs = 200 if DESIGNS[name].clusters else 1000
        yield {
            "design": name,
            "false verdicts, %": 100 * verdicts(name, runs)[0].mean(),
            "power, %": 100 * verdicts(name, 100, SHIFT, 1)[1].mean(),
            "at twice the shift, %": 100 * verdicts(name, 100, 2 * SHIFT, 2)[1].mean(),
        }


if __name__ == "__main__":
    timing.show(verdict_rows(sys.argv[1:]))
