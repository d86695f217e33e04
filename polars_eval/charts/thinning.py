"""ROC and PR curves with only the points that a picture can show."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from polars_eval.charts.lines import line_count
from polars_eval.kernel.arrays import Array, run_starts
from polars_eval.metrics.counts import FPR, PRECISION, RECALL
from polars_eval.questions.question import Answer, SegmentQuestion, for_each_score
from polars_eval.questions.sweeps import sweep_table
from polars_eval.state.needs import RANKING
from polars_eval.state.problems import BinaryProblem
from polars_eval.state.sweep import Sweep

MOST_STEPS = 250
STEPS_IN_A_CHART = 2500

# Both curves are thinned block by block, so that no full curve is built, and then once more as a
# whole, which drops the points that were kept only because they end a block.


def _roc(problem: BinaryProblem) -> Answer:
    def choose(sweep: Sweep) -> Array:
        return _kept(problem, sweep, (FPR.formula(sweep) + RECALL.formula(sweep)) / 2)

    sweep = Sweep.at_scores(problem, choose).with_origin(np.nan)
    sweep = sweep.take(np.flatnonzero(choose(sweep)))
    return Answer(sweep.segment, sweep_table(sweep, [FPR, RECALL]).rename({"recall": "tpr"}))


def _pr(problem: BinaryProblem) -> Answer:
    def choose(sweep: Sweep) -> Array:
        return _kept(problem, sweep, RECALL.formula(sweep), PRECISION.formula(sweep))

    sweep = Sweep.at_scores(problem, choose)
    sweep = sweep.take(np.flatnonzero(choose(sweep)))
    return Answer(sweep.segment, sweep_table(sweep, [RECALL, PRECISION]))


def _kept(problem: BinaryProblem, sweep: Sweep, progress: Array, *heights: Array) -> Array:
    """A mask of the points to draw. It has none where `progress` is undefined.

    `progress` runs from 0 to 1 along a curve, and is cut into steps about a pixel wide. A step
    keeps its first and last point and the extremes of `heights`, so no corner or spike is lost.
    """
    steps = min(MOST_STEPS, STEPS_IN_A_CHART // line_count(problem))
    starts = run_starts(sweep.segment, np.fmax(progress * steps, -1).astype(np.int16))
    kept = np.zeros(len(progress), bool)
    for start, stop in pairwise([*starts, len(progress)]):
        extremes = [at for h in heights for at in (h[start:stop].argmin(), h[start:stop].argmax())]
        kept[start:stop][np.array([0, -1, *extremes])] = not np.isnan(progress[start])
    return kept


ROC, PR = (SegmentQuestion("chart", RANKING, for_each_score(answer)) for answer in (_roc, _pr))
