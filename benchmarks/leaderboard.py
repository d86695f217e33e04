"""How often a leaderboard of six models calls one worse when none is, and when five are.

    python benchmarks/leaderboard.py [false] [power] [--kind binary] [--design down20] [--runs 500]

All data is generated and seeded; `designs.py` describes it. Figures are percentages of the runs,
and bold ones are over 5% by more than two standard errors of the simulation.
"""

from itertools import product

import numpy as np
import polars as pl
from coverage import false_findings, marked, simulate
from designs import MODELS, Design

from polars_eval.questions.leaderboard import Leaderboard, Standings, adjusted_p_values

METRICS = {
    "binary": ["accuracy", "recall", "f1", "roc_auc", "log_loss"],
    "multiclass": ["accuracy", "f1_macro"],
    "regression": ["rmse", "mae"],
}
SIX = {name: name for name in MODELS}
LAYOUTS = {"500 rows": (1, 500), "50 rows": (1, 50), "5 × 200 rows": (5, 200)}
"""The segments of a run and the rows of each. With several, a run has `by` and `overall=True`."""


def log_of(design: Design, runs: int, segments: int, rows: int, worse: float = 0):
    log = design.generate(runs * segments, rows, seed=7, worse=worse, models=len(MODELS))
    return log.with_columns(run=pl.col("g") // segments)


def called_worse(design: Design, log: pl.DataFrame, metric: str, segments: int) -> np.ndarray:
    """Whether each model is called worse, by run, model and row of the run's table.

    This gives what `leaderboard` would on each run alone, from one pass over all of them.
    """
    source = design.task(log, SIX)._source
    question, sets = (
        Leaderboard(source.models, metric, 0.95),
        [["g"], ["run"]][: 1 + (segments > 1)],
    )
    snapshot = source.read([question], source.keys(["g", "run"]), [["g", "run"]])
    with np.errstate(all="ignore"):
        found = [question.standings(snapshot.slice(names).states) for names in sets]
    runs, every = found[-1].n.shape[1], Standings.joined(found)
    verdicts = []
    for run in range(runs):
        at = np.array([*range(run * segments, (run + 1) * segments), runs * segments + run])
        at = at[: segments + (segments > 1)]
        own = Standings(*(values[:, at] for values in every))
        verdicts.append(adjusted_p_values(own, at >= runs * segments) < 0.05)
    first = design.task(log.filter(run=0), SIX).leaderboard(metric, by="g", overall=segments > 1)
    assert (first["verdict"] == "worse").sum() == verdicts[0].sum()
    return np.stack(verdicts)


def false_rates(design: Design, names: list[str], runs: int, segments: int, rows: int):
    log = log_of(design, runs, segments, rows)
    return {m: 100 * called_worse(design, log, m, segments).any(axis=(1, 2)).mean() for m in names}


def false(name: str, design: Design, runs: int):
    """Runs in which any of six equally good models is called worse, anywhere in the table."""
    for layout, size in LAYOUTS.items():
        rates = false_rates(design, METRICS[design.kind], runs, *size)
        yield f"{name}, {layout}", false_findings(rates, runs)


def power(name: str, design: Design, runs: int):
    """Five models have larger errors than the first. `compare` tests just one of them."""
    if name != "plain":
        return
    names = METRICS[design.kind]
    for rows, worse in product([500, 2000], [0.1, 0.2]):
        log = log_of(design, runs, 1, rows, worse)
        found = {m: called_worse(design, log, m, 1)[:, 1:, 0] for m in names}
        tests = design.task(log).compare("b", names, by="g")
        sure = tests.group_by("metric").agg((pl.col("p_value") < 0.05).mean() * 100)
        case = f"{rows} rows, errors {worse:.0%} larger"
        yield f"{case}: a given one is worse", marked({m: 100 * found[m].mean() for m in names})
        yield f"{case}: the first is best", marked({m: 100 * found[m].all(1).mean() for m in names})
        yield f"{case}: compare of two", marked(dict(sure.rows()))


if __name__ == "__main__":
    simulate([false, power], __doc__, "runs", type=int, default=500)
