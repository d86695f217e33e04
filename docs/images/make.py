"""Draw the pictures in this folder from generated data.

Usage: pip install pillow; python docs/images/make.py

The picture of the report needs Chromium.
"""

import io
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import altair as alt
import numpy as np
import polars as pl
from PIL import Image

import polars_eval as pe

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[1] / "examples" / "report.py"

log = runpy.run_path(str(EXAMPLE))["churn_log"]()
churn = pe.Eval(log).binary("churn", score="p_churn", positive="yes", threshold=0.25).plot

random = np.random.default_rng(0)
estimate = random.gamma(9, 4, 200_000)
trips = pl.DataFrame({"eta": estimate, "minutes": estimate * random.lognormal(0, 0.15, 200_000)})
delivery = pe.Eval(trips).regression("minutes", "eta").plot

demand = runpy.run_path(str(HERE.parents[1] / "examples" / "forecasts.py"))
forecast = pe.Eval(demand["demand_log"]()).regression("sold", quantiles=demand["OLD"]).plot

guide = (HERE.parent / "models.md").read_text("utf-8")
exec(guide.partition("```python")[2].partition("print(")[0], example := {})
models = example["models"].plot

recall = churn.metric("recall", "region")
recall.title.subtitle = "Bars are 95% intervals. Dashed is all the data."

PICTURES = {
    "overview": [
        churn.roc("region"),
        recall.properties(width=260, height=320),
        churn.confusion_matrix(),
    ],
    "scores": [churn.pr("region"), churn.calibration("region"), churn.threshold_sweep()],
    "regression": [delivery.predicted_vs_actual(), delivery.residuals()],
    "forecasts": [forecast.quantiles("store")],
    "models": [models.leaderboard().properties(width=320, height=160), models.roc()],
    "trend": [churn.metric("roc_auc", pl.col("ts").dt.truncate("1w").alias("week"))],
}


def save(png, name):
    few_colors = Image.open(png).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    few_colors.save(HERE / f"{name}.png", optimize=True)


def draw_the_top_of_the_report(folder):
    page, png = folder / "report.html", folder / "report.png"
    subprocess.run([sys.executable, EXAMPLE, page], check=True)
    quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update"]
    quiet += ["--disable-gpu", "--disable-quic", "--disable-sync"]
    window = ["--window-size=1060,800", "--force-device-scale-factor=1.25", "--hide-scrollbars"]
    browser = ["chromium", "--headless", f"--user-data-dir={folder / 'profile'}", *quiet, *window]
    browser += ["--no-sandbox"] if os.geteuid() == 0 else []
    subprocess.run(
        [*browser, f"--screenshot={png}", page.as_uri()], check=True, capture_output=True
    )
    save(png, "report")


for name, charts in PICTURES.items():
    row = alt.hconcat(*charts, spacing=36, padding=16)
    row = row.resolve_scale(color="independent", fill="independent", size="independent")
    row.save(png := io.BytesIO(), format="png", scale_factor=1.5)
    save(png, name)
with tempfile.TemporaryDirectory() as folder:
    draw_the_top_of_the_report(Path(folder))
