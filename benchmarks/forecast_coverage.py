"""How often the 95% intervals of the forecast metrics and of `relative_bias` cover the truth.

The logs are the generated regression designs. Their model `a` gets quantiles at fixed multiples of
itself, set so that each is right on average.
"""

import polars as pl
import timing
from designs import DESIGNS

import polars_eval as pe

REPLICATES = 1000
LEVELS = 0.1, 0.5, 0.9
METRICS = [
    "quantile_loss",
    "interval_score_0.8",
    "coverage_0.8",
    "below_0.9",
    "width_0.8",
    "relative_bias",
]


def task(log, factors):
    quantiles = {level: pl.col("a") * factor for level, factor in factors.items()}
    options = {name: name for name in ("weight", "count", "cluster") if name in log.columns}
    return pe.Eval(log).regression("y", "a", quantiles=quantiles, **options)


def rows():
    for name in "plain", "weighted", "customers", "revenue", "t(3)", "new: claims":
        design = DESIGNS["regression"][name]
        large = design.generate(1, 1_000_000, seed=0)
        factors = {level: (large["y"] / large["a"]).quantile(level) for level in LEVELS}
        truth = task(large, factors).metrics(*METRICS).row(0, named=True)
        for size in 500, 50:
            log = design.generate(REPLICATES, size, seed=1)
            found = task(log, factors).metrics(*METRICS, by="g", ci=0.95)
            covers = {
                m: 100 * pl.lit(truth[m]).is_between(f"{m}_low", f"{m}_high").mean()
                for m in METRICS
            }
            yield {"design": name, "rows": size} | found.select(**covers).row(0, named=True)


if __name__ == "__main__":
    timing.show(list(rows()))
