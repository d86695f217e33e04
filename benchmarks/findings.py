"""How often the report claims something on sound logs, and how often it names a planted problem.

Usage: python benchmarks/findings.py [runs] [part of a design's name]

The logs are those of `designs`, which are generated and seeded. No page is drawn.
"""

import sys
from functools import cache

import numpy as np
import polars as pl
import timing
from designs import DESIGNS, Design
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import polars_eval as pe
from polars_eval.report.findings import Findings
from polars_eval.report.study import Study

BY_NAME = {design.name: design for own in DESIGNS.values() for design in own.values()}
BLOCK, BLOCKS, WEEKS = 10, 400, 52
"""Each side has 400 blocks of 10 rows. A block's rows share a segment, and start in one week."""
SEGMENTS = [0.4, 0.25, 0.15, 0.1, 0.05, 0.03, 0.02]
WORSE = 1.0
"""A planted problem doubles the model's noise."""
PLANTED = {
    "segment": ("segments", pl.col("segment") == 2),
    "step": ("time", pl.col("week") >= 39),
    "decay": ("time", pl.col("draw") < pl.col("week") / WEEKS),
    "reference": ("reference", pl.col("draw") < 0.5),
}
"""The check that should find each problem, and the current rows that have it."""
FOR_POWER = ["binary plain", "binary weighted", "binary customers", "binary rare 5%, 0.95"]
FOR_POWER += ["multiclass plain", "regression plain", "regression customers"]


@cache
def calibrator(name):
    """The designs' predictions are not calibrated, which the report would rightly say.

    So they are first mapped to the truth of a large sample. Those of the long tails are not
    probabilities, and stay as they are. The rounded scores of a counted design give its labels
    away, so only a perfect model is calibrated there, and their logs stand in.
    """
    design = BY_NAME[name]
    log = design.generate(1, 150_000, seed=99)
    weight = next((log[n].to_numpy() for n in ("weight", "count") if n in log.columns), None)
    y, a = log["y"].to_numpy(), log["a"].to_numpy()
    if design.kind == "regression":
        bias = design.exact.get("bias", np.average(a - y, weights=weight))
        return lambda predictions: predictions - bias
    if a.min() < 0 or design.counted:
        return np.log if design.counted else np.asarray

    def features(scores):
        own = scores.clip(1e-15, 1 - 1e-15)
        return logit(own)[:, None] if own.ndim == 1 else np.log(own[:, 1:] / own[:, :1])

    curve = SplineTransformer(n_knots=6, knots="quantile", extrapolation="linear")
    model = make_pipeline(curve, LogisticRegression(C=1e4, solver="newton-cholesky"))
    model.fit(features(a), y, logisticregression__sample_weight=weight)
    return lambda scores: model.predict_proba(features(scores))[
        :, 1 if a.ndim == 1 else slice(None)
    ]


def logs(design: Design, run: int, worse: float = 0) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The current rows and the reference. The volume grows, and 5% of the labels are missing."""
    log, random = design.generate(2 * BLOCKS, BLOCK, 2000 + run, worse), np.random.default_rng(run)
    block = log["g"].to_numpy()
    unit = log["cluster"].to_numpy() if "cluster" in log.columns else np.arange(log.height)
    start = (WEEKS * random.random(2 * BLOCKS) ** 0.7).astype(int)[block]
    visit = np.arange(log.height) - np.searchsorted(unit, unit)  # A cluster comes back each week.
    is_late = random.random(unit.max() + 1)[unit] < (0 if design.counted else 0.05)
    log = log.with_columns(
        **{model: calibrator(design.name)(log[model].to_numpy()) for model in "ab"},
        y=pl.when(pl.Series(~is_late)).then("y"),
        segment=random.choice(len(SEGMENTS), 2 * BLOCKS, p=SEGMENTS)[block],
        week=np.minimum(start + visit, WEEKS - 1),
        draw=random.random(unit.max() + 1)[unit],
    )
    return log.filter(pl.col("g") < BLOCKS), log.filter(pl.col("g") >= BLOCKS)


def findings(design: Design, now: pl.DataFrame, before: pl.DataFrame) -> Findings:
    def source(log):
        if design.kind != "binary":
            return design.task(log)._source
        options = {name: name for name in ("weight", "count", "cluster") if name in log.columns}
        threshold = float(calibrator(design.name)(np.array([0.5]))[0])
        return pe.Eval(log).binary("y", score="a", threshold=threshold, **options)._source

    return Findings.of(Study(source(now), "segment", "week", reference=source(before)))


def false_claims(design: Design, runs: int) -> dict[str, float]:
    """The percentage of reports that claim a problem, and that mark or mention any difference."""
    problems = differences = 0
    for run in range(runs):
        found = findings(design, *logs(design, run))
        problems += bool(found.problems)
        # A sound model does differ from chance, and that check keeps only what is worse.
        differences += any(check.differences or check.findings for check in found.checks.values())
    return {"a problem": 100 * problems / runs, "any difference": 100 * differences / runs}


def power(design: Design, runs: int) -> dict[str, float]:
    """The percentage of reports in which the right check has a problem."""
    named = dict.fromkeys(PLANTED, 0)
    for run in range(runs):
        now, before = logs(design, run, WORSE)
        for problem, (check, weak) in PLANTED.items():
            planted = now.with_columns(a=pl.when(weak).then("b").otherwise("a"))
            found = findings(design, planted, before).checks[check].findings
            named[problem] += any(each.is_problem for each in found)
    return {problem: 100 * count / runs for problem, count in named.items()}


if __name__ == "__main__":
    runs, part = int(sys.argv[1]) if sys.argv[1:] else 60, "".join(sys.argv[2:])
    chosen = {name: design for name, design in BY_NAME.items() if part in name}
    timing.show({"Design": name} | false_claims(own, runs) for name, own in chosen.items())
    timing.show({"Design": n} | power(chosen[n], runs // 2) for n in FOR_POWER if n in chosen)
