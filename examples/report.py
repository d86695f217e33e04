"""Write the one-page report for a generated churn log.

Usage: python examples/report.py [report.html]
"""

import sys
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

import polars_eval as pe

# Each region's share of the customers, and how much of their risk the model sees.
REGIONS = {"north": (0.4, 1.0), "south": (0.3, 0.8), "east": (0.2, 0.6), "west": (0.1, 0.3)}


def churn_log(rows: int = 20_000) -> pl.DataFrame:
    """Half a year of predictions. The model decays, and the latest labels have not all arrived."""
    random = np.random.default_rng(0)
    shares, skills = np.array(list(REGIONS.values())).T
    region = random.choice(len(REGIONS), rows, p=shares)
    age = random.random(rows)
    skill = skills[region] * (1 - 0.3 * age)
    seen, unseen = random.normal(size=(2, rows))
    risk = skill * seen + np.sqrt(1 - skill**2) * unseen
    late = (age > 0.9) & (random.random(rows) < 0.4)
    return pl.DataFrame(
        {
            "ts": np.datetime64(datetime(2026, 1, 5)) + age * np.timedelta64(182 * 86_400, "s"),
            "region": pl.Series(list(REGIONS)).gather(region),
            "p_churn": 1 / (1 + np.exp(1.4 - 1.6 * seen)),
            "churn": np.where(random.logistic(size=rows) < 2.8 * risk - 1.8, "yes", "no"),
        }
    ).with_columns(churn=pl.when(pl.Series(~late)).then("churn"))


if __name__ == "__main__":
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(tempfile.mkdtemp()) / "report.html"
    churn = pe.Eval(churn_log()).binary("churn", score="p_churn", positive="yes", threshold=0.25)
    churn.report(path, by="region", time="ts", title="Churn model, first half of 2026")
    print(f"Wrote {path}")
