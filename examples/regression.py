"""Judge a generated delivery-time model per city, on a frame and inside `group_by`."""

import numpy as np
import polars as pl

import polars_eval as pe

random, rows = np.random.default_rng(0), 30_000
city = random.choice(["Lagos", "Lima", "Lyon"], rows)
estimate = random.gamma(6, 5, rows)
minutes = estimate * random.lognormal(np.where(city == "Lima", 0.2, 0), 0.2)
log = pl.DataFrame({"city": city, "minutes": minutes, "estimate": estimate})

print(pe.Eval(log).regression("minutes", "estimate").metrics(by="city", overall=True))

delivery = pe.EvalExpr("minutes").regression("estimate")
print(log.group_by("city").agg(pl.col("minutes").mean(), delivery.metrics("wape")).sort("city"))
