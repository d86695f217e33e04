"""Print a per-segment report of a binary model, from your Parquet log or from a generated one.

python examples/churn.py
python examples/churn.py logs/ --actual churn --score p_churn --positive yes --by region
"""

import argparse
import datetime as dt
import tempfile

import numpy as np
import polars as pl

import polars_eval as pe

SKILL = {"north": 2.0, "south": 1.6, "east": 1.4, "west": 0.7}


def write_log(folder, rows=200_000):
    """Four generated weeks, a hive partition a day. Some labels of the last days are late."""
    random = np.random.default_rng(0)
    region = random.choice(len(SKILL), rows, p=[0.4, 0.3, 0.2, 0.1])
    logit = np.array(list(SKILL.values()))[region] * random.normal(size=rows) - 1
    p_churn, day = 1 / (1 + np.exp(-logit)), random.integers(0, 28, rows)
    pl.DataFrame(
        {
            "day": np.datetime64(dt.date(2026, 11, 2)) + day,
            "region": np.array(list(SKILL))[region],
            "plan": random.choice(["basic", "pro"], rows),
            "churn": np.where(random.random(rows) < p_churn, "yes", "no"),
            "p_churn": p_churn,
        }
    ).with_columns(
        pl.when(pl.Series((day < 25) | (random.random(rows) < 0.7))).then("churn")
    ).write_parquet(folder, partition_by="day")


def report(log, options):
    positive = options.positive
    dtype = log.select(options.actual).collect_schema()[options.actual]
    if positive is not None and (dtype.is_numeric() or dtype == pl.Boolean):
        positive = (
            {"true": 1, "false": 0}.get(positive.lower()) if dtype == pl.Boolean else int(positive)
        )
    task = pe.Eval(log).binary(
        options.actual, score=options.score, positive=positive, threshold=options.threshold
    )
    segments = {"by": options.by, "overall": bool(options.by)}
    tables = {
        "Metrics": task.metrics("precision", "recall", "f1", "roc_auc", **segments),
        "Recall, with 95% intervals": task.metrics("recall", ci=0.95, **segments),
        "Confusion counts": task.confusion_matrix(**segments),
    }
    with pl.Config(
        tbl_rows=60,
        tbl_cols=-1,
        tbl_width_chars=160,
        float_precision=3,
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
    ):
        for title, table in tables.items():
            print(title, table.collect(), sep="\n", end="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", help="a Parquet file, folder or glob")
    parser.add_argument("--actual", default="churn", help="the column of true labels")
    parser.add_argument("--score", default="p_churn", help="the column of scores")
    parser.add_argument("--positive", help="the positive label, unless labels are 0/1 or Boolean")
    parser.add_argument("--threshold", type=float, help="by default 0.5")
    parser.add_argument("--by", nargs="+", help="the columns that define a segment")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.path is None:
            write_log(folder)
            options.positive, options.by = options.positive or "yes", options.by or ["region"]
        try:
            report(pl.scan_parquet(options.path or folder, hive_partitioning=True), options)
        except (ValueError, OSError, pl.exceptions.PolarsError) as error:
            parser.exit(1, f"error: {str(error).split('Resolved plan')[0].strip()}\n")


if __name__ == "__main__":
    main()
