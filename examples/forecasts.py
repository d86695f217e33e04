"""Judge generated demand forecasts per store: do their intervals hold, and is a new model better?

It writes the chart forecasts.png, which needs the `plot` extra.
"""

import numpy as np
import polars as pl
from scipy.stats import norm

import polars_eval as pe

LEVELS = 0.1, 0.25, 0.5, 0.75, 0.9
OLD = {level: f"q{level}" for level in LEVELS}
NEW = {level: f"new_q{level}" for level in LEVELS}


def demand_log(rows=3000):
    """The old model misses that demand is more erratic in Lima, and higher in Lyon."""
    random = np.random.default_rng(0)
    store, usual = random.choice(["Lagos", "Lima", "Lyon"], rows), random.gamma(8, 10, rows)
    spread, rise = np.where(store == "Lima", 0.4, 0.2), np.where(store == "Lyon", 0.12, 0)
    columns = {"store": store, "sold": usual * random.lognormal(rise, spread)}
    for level in LEVELS:
        columns[OLD[level]] = usual * np.exp(0.2 * norm.ppf(level))
        columns[NEW[level]] = usual * np.exp(rise + spread * norm.ppf(level))
    return pl.DataFrame(columns)


if __name__ == "__main__":
    pl.Config(float_precision=3, tbl_cols=-1, tbl_width_chars=120)
    forecast = pe.Eval(demand_log()).regression("sold", quantiles=OLD)
    names = "relative_bias", "quantile_loss", "coverage_0.8", "width_0.8"
    print(forecast.metrics(*names, by="store", overall=True))
    print(forecast.metrics("coverage_0.8", by="store", ci=0.95))
    compared = forecast.compare(NEW, "quantile_loss", by="store")
    print(compared.select("store", "baseline", "challenger", "p_adjusted", "verdict"))
    forecast.plot.quantiles(by="store").save("forecasts.png")
