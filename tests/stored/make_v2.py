"""The generated log and the tasks behind the stored summaries of format version 2.

Every later release must open those files. Run as a script, this writes only any that are missing.
"""

from pathlib import Path

import polars as pl

import polars_eval as pe

ROW = pl.int_range(60)


def scattered(step: int) -> pl.Expr:
    """Numbers between 0 and 1 in no evident order. A random generator's could change in time."""
    return ((ROW * ROW * step + ROW * 7) % 61 + 1) / 64


LOG = (
    pl.select(
        region=pl.lit(pl.Series(["north", "south", None])).gather(ROW // 20),
        tenure=ROW // 5 % 4 * 7,
        query=ROW // 5,
        weight=(ROW // 5 % 3 + 1) / 2,
        p=scattered(3),
        q=scattered(11),
        noise=scattered(17),
    )
    .with_columns(
        churn=pl.when(ROW % 13 > 0).then(pl.col("p") + pl.col("noise") > 1),
        plan=pl.lit(pl.Series(["a", "b", "c"])).gather((scattered(5) * 3).cast(pl.Int64)),
        a=pl.col("p") / 2,
        b=pl.col("q") / 2,
        c=1 - (pl.col("p") + pl.col("q")) / 2,
        spend=100 + 40 * pl.col("p") + 16 * pl.col("noise"),
        forecast=108 + 40 * pl.col("p"),
        grade=(pl.col("noise") * 3).cast(pl.Int64) * (pl.col("query") != 4),
    )
    .with_columns(low=pl.col("forecast") - 6, high=pl.col("forecast") + 5)
)


def summaries(log: pl.DataFrame = LOG) -> dict[str, pe.Summary]:
    rows, quantiles = pe.Eval(log), {0.1: "low", 0.5: "forecast", 0.9: "high"}
    # An expression with no alias is known by a hash, which a new Polars must not change.
    computed = pl.when(pl.col("region").is_in(["south", "west"])).then(pl.col("q").round(2))
    tasks = {
        "binary": rows.binary("churn", score="p", value="spend", weight="weight"),
        "multiclass": rows.multiclass("plan", scores=["a", "b", "c"]),
        "regression": rows.regression("spend", quantiles=quantiles, weight="weight"),
        "retrieval": rows.retrieval("grade", query="query", score="p"),
        "models": rows.binary("churn", score={"old": "p", "new": computed.otherwise("q")}),
    }
    by = ["region", pl.col("tenure") // 14]
    return {name: task.summarize(by=by) for name, task in tasks.items()}


if __name__ == "__main__":
    for name, summary in summaries().items():
        if not (path := Path(__file__).with_name(f"{name}-v2.parquet")).exists():
            summary.write(path)
