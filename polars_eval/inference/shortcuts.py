"""What stands in for a full bootstrap in large segments, when `ci` is only a level."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import polars as pl

from polars_eval.inference import variances
from polars_eval.inference.bootstrap import SHAPE, Bootstrap, Weights, active_cells, resample
from polars_eval.kernel.arrays import Array, bounds_of
from polars_eval.metrics.counts import fn, fp, tn, tp
from polars_eval.reduction import cells
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import ACTIVE, SEGMENT, N, kept_score, value_key, weight_column
from polars_eval.state.multiclass import MulticlassState

WELL_FILLED = 50
"""With this many rows in each of its counts, a metric of the counts is close to normal."""
NUDGE = 1e-4
"""A step, in standard errors, over which such a metric is linear."""
MOST_CELLS = 2000
"""Above this many cells in a segment, neighbouring scores are pooled."""
POOLS_PER_LOGIT = 10
SCORE = value_key(kept_score(0))


def is_nearly_normal(state: State, options: Bootstrap) -> Array:
    """The multiclass segments where the delta method holds, and costs less than resampling."""
    if not isinstance(state, MulticlassState):
        return np.zeros(state.size, bool)
    classes = state.occurring
    fewest = np.min([variances.effective(count, classes) for count in (tp, fp, fn, tn)], axis=0)
    filled = classes.over_classes((fewest < WELL_FILLED - 1e-6).astype(np.int64)) == 0
    return np.asarray(
        filled & (state.total > 0) & (np.diff(classes.bounds) ** 2 < options.resamples)
    )


def only(state: State, segments: Array) -> State:
    """The same state, with all other segments empty."""
    return state.with_cells(state.cells.filter(segments[state.column(SEGMENT)]), state.size)


class _Nudges(Weights):
    """Draw k moves only the k-th cell of each segment."""

    def multipliers(self, start: int, count: int) -> Array:
        place = np.concatenate([np.empty(0), *(np.arange(len(shape)) for shape in self.shapes)])
        moved = place == np.arange(start, start + count)[:, None]
        return np.asarray(1 + moved * (NUDGE / np.sqrt(self.part.column(SHAPE))))


def delta_errors(state: State, evaluate: Callable[[State], Array]) -> Array:
    """Standard errors by the delta method, with slopes taken from the metrics' own formulas."""

    def summarise(draws: Array) -> Array:
        return np.asarray(np.linalg.norm(draws - draws[:, -1:], axis=1) / NUDGE)

    widest = np.bincount(active_cells(state, values=False)[SEGMENT].to_numpy()).max()
    options = Bootstrap(resamples=int(widest) + 1)  # the last draw moves nothing
    return resample(
        [state], evaluate, summarise, options, counts_only=True, weighing=_Nudges, threaded=False
    )


def with_pooled_scores(state: State) -> State:
    """A binary state in which large segments have neighbouring scores tied.

    Pools are even in the logit of each class's rank, so they are finest at the two ends of the
    ROC curve, where precision and a partial AUC are decided.
    """
    table = state.cells.filter(pl.col(weight_column(state.cells)) > 0)
    if isinstance(state, BinaryState) and SCORE in table.columns and table.height > MOST_CELLS:
        table = table.sort(SEGMENT)
        score, actual = table[SCORE].to_numpy().copy(), table["actual"].to_numpy()
        rows = table[ACTIVE if state.settings.weighted else N].to_numpy()
        for start, end in pairwise(bounds_of(table[SEGMENT].to_numpy(), state.size)):
            if end - start > MOST_CELLS:
                score[start:end] = _pools(score[start:end], actual[start:end], rows[start:end])
        table = table.drop("predicted", strict=False).with_columns(pl.Series(SCORE, score))
        table = cells.merge(table)
    return state.with_cells(table, state.size)


def _pools(score: Array, actual: Array, rows: Array) -> Array:
    distinct, level = np.unique(score, return_inverse=True)
    pool = np.zeros(len(distinct))
    for own in actual, ~actual:
        at = np.bincount(level, rows * own)
        below = np.cumsum(at) - at
        pool += np.floor(POOLS_PER_LOGIT * np.log((below + 0.5) / (at.sum() - below + 0.5)))
    return np.asarray(pool[level])
