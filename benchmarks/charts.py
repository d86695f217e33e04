"""Time each chart and the report on 10 million Parquet rows, and count their scans."""

import runpy
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
import timing
from polars.io.plugins import register_io_source

import polars_eval as pe

ROWS = 10_000_000
EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "report.py"


def churn(log):
    return pe.Eval(log).binary("churn", score="p_churn", positive="yes", threshold=0.25)


def risk(log):
    """The same log as a regression, for the densities."""
    return pe.Eval(log).regression(pl.col("churn") == "yes", "p_churn")


def chart(task, name, *arguments, by="region"):
    """A job that draws a chart, and gives the length of its JSON."""
    return lambda log: len(getattr(task(log).plot, name)(*arguments, by=by).to_json(indent=None))


def report(path, log):
    churn(log).report(path, by="region", time="ts")
    return path.stat().st_size


def scans(job, log):
    """How many times the job reads a lazy source of these rows."""
    reads = []

    def read(columns, predicate, n_rows, batch_size):
        reads.append(columns)
        rows = log if predicate is None else log.filter(predicate)
        yield rows.select(columns or log.columns).slice(0, n_rows)

    job(register_io_source(read, schema=log.schema))
    return len(reads)


def measurements(folder):
    log = runpy.run_path(str(EXAMPLE))["churn_log"](ROWS)
    log.write_parquet(path := folder / "log.parquet")
    of_scores = ["confusion_matrix", "roc", "pr", "threshold_sweep", "calibration", "lift"]
    jobs = {
        **{f"`plot.{name}`": chart(churn, name) for name in of_scores},
        **{f"`plot.{name}`": chart(risk, name) for name in ["predicted_vs_actual", "residuals"]},
        '`plot.metric("roc_auc")`': chart(churn, "metric", "roc_auc"),
        "the same, also by `ts`": chart(churn, "metric", "roc_auc", by=["region", "ts"]),
        '`report`, also with `time="ts"`': partial(report, folder / "report.html"),
    }
    for name, job in jobs.items():
        ms, size = timing.best_of(partial(job, pl.scan_parquet(path)))
        count = scans(job, log.head(10_000))
        yield {"Call": name, "Seconds": ms / 1000, "Scans": count, "kB": round(size / 1000)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        timing.show(measurements(Path(folder)))
