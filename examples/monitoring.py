"""Did the model get worse, and where? A weekly check of a log whose labels arrive late.

The data is generated. From the third week of December the model is worse in the south. In the west
it is as good as ever, but more of the customers come from the channel in which it is weakest.
"""

import datetime as dt
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import polars_eval as pe

FIRST_DAY, DECEMBER, TROUBLE = dt.date(2026, 11, 2), dt.date(2026, 11, 30), dt.date(2026, 12, 14)
DAYS, ROWS_A_DAY, LABEL_DELAY = 63, 4000, 7


def write_logs(folder: Path) -> None:
    """Predictions in a hive partition a day, and their labels, a week late, in a second table."""
    random, rows = np.random.default_rng(0), DAYS * ROWS_A_DAY
    day = np.datetime64(FIRST_DAY) + np.arange(rows) // ROWS_A_DAY
    region, late = random.choice(["north", "south", "west"], rows), day >= np.datetime64(TROUBLE)
    by_partner = random.random(rows) < np.where(late & (region == "west"), 0.7, 0.2)
    skill = np.where(by_partner, 1.0, 2.2) * np.where(late & (region == "south"), 0.7, 1)
    churn = random.random(rows) < 0.2
    risk = skill * churn + random.normal(size=rows) - 1.2
    log = pl.DataFrame(
        {
            "id": np.arange(rows),
            "day": day,
            "region": region,
            "channel": np.where(by_partner, "partner", "web"),
            "p_churn": 1 / (1 + np.exp(-risk)),
            "churn": churn,
        }
    )
    log.drop("churn").write_parquet(folder / "predictions", partition_by="day")
    labelled = log.head(rows - LABEL_DELAY * ROWS_A_DAY)
    labelled.select("id", "churn").write_parquet(folder / "labels.parquet")


def store_summaries(folder: Path) -> None:
    """The daily job. Run it again for a day whose labels have arrived, to replace that file."""
    predictions = pl.scan_parquet(folder / "predictions")
    labels = pl.scan_parquet(folder / "labels.parquet")
    for day in (FIRST_DAY + dt.timedelta(days) for days in range(DAYS)):
        # A left join keeps the rows that have no label yet.
        log = predictions.filter(day=day).join(labels, "id", "left")
        task = pe.Eval(log).binary("churn", score="p_churn")
        period = "reference" if day < DECEMBER else "current"
        task.summarize(by=["day", "region", "channel"]).write(folder / period / f"{day}.parquet")


def main(folder: Path) -> None:
    write_logs(folder)
    store_summaries(folder)
    reference, now = pe.read_summary(folder / "reference"), pe.read_summary(folder / "current")
    asked = {"by": "region", "time": pl.col("day").dt.truncate("1w").alias("week")}
    shown = "region", "week", "metric", "reference", "current", "verdict"
    alerts = pl.col("verdict") != "unclear"

    raw = now.changes(reference, "roc_auc", "selection_rate", **asked)
    print("What changed? The last week has no labels yet:", raw.filter(alerts).select(shown))

    held = now.changes(reference, "roc_auc", "selection_rate", holding="channel", **asked)
    print("With the mix of channels held fixed:", held.filter(alerts).select(shown))

    changed, model = (set(table.filter(verdict="worse")["region"]) for table in (raw, held))
    print("The model got worse in:", ", ".join(sorted(model)))
    print("Only the mix shifted in:", ", ".join(sorted(changed - model)))


if __name__ == "__main__":
    pl.Config(float_precision=3, tbl_rows=-1, tbl_hide_dataframe_shape=True)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
