"""Exact weighted quantiles of each segment's scores, without sorting most of the rows.

As in Floyd and Rivest's selection, a sample brackets the quantiles, and only the rows inside the
bracket are sorted. The weight above it shows whether it holds them. If not, all rows are sorted.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polars_eval.kernel import sorting
from polars_eval.kernel.arrays import Array, effective_size, ratio, sum_by
from polars_eval.kernel.external import SpilledRanking
from polars_eval.kernel.ranking import Ranking
from polars_eval.kernel.sorting import SortInput
from polars_eval.kernel.steps import RocSteps, Statistic
from polars_eval.kernel.threads import in_threads

SAMPLE_STEP = 31
"""One row in so many is sampled. A prime is unlikely to match a period in the rows' order."""
FEWEST_SAMPLED = 100
"""With fewer sampled rows in the average segment, the brackets would be too wide to save time."""
MARGIN = 4.5
"""How many standard errors of the sample's quantile the bracket reaches on each side."""


def from_the_top(ranking: Ranking, total: Array, shares: Sequence[Array | float]) -> list[Array]:
    """For each share, the highest score such that it and those above it hold that share of `total`.

    All the rows must be positive, and no score negative.
    """
    wanted = [share * total for share in shares]
    in_memory = total.ndim == 1 and not isinstance(ranking, SpilledRanking)
    if in_memory and len(ranking.rows.score) > SAMPLE_STEP * FEWEST_SAMPLED * len(total):
        inside, above = _between(ranking, *_bracket(ranking, shares))
        weight, rest = _totals(inside, inside.weight), [own - above for own in wanted]
        if all((((own > 0) & (own <= weight)) | (total == 0)).all() for own in rest):
            return _reaching(inside, weight, rest)
    return _reaching(ranking, total, wanted)


def _reaching(ranking: Ranking, total: Array, weights: Sequence[Array]) -> list[Array]:
    """The scores at which the weight from the top reaches each of these, or 0 if it never does."""

    def statistic(index: int) -> Statistic:
        def term(steps: RocSteps) -> Array:
            wanted = steps.of_segment(weights[index])
            crossing = np.nonzero((steps.tp0 < wanted) & (wanted <= steps.tp1))
            found = np.zeros(steps.tp1.shape)
            found[crossing] = steps.score(crossing[-1])
            return found

        return Statistic(f"quantile {index}", term, largest=True)

    statistics = list(map(statistic, range(len(weights))))
    return list(ranking.measure(statistics, total, np.zeros(total.shape)).values())


def _some(ranking: Ranking, at: slice | Array) -> Ranking:
    rows = ranking.rows
    segment, weight = (None if own is None else own[at] for own in (rows.segment, ranking.weight))
    score = np.ascontiguousarray(rows.score[at])
    return Ranking(SortInput(rows.size, segment, score, np.ones(len(score), bool)), weight)


def _totals(ranking: Ranking, values: Array | None) -> Array:
    rows = ranking.rows
    values = np.ones(len(rows.score)) if values is None else 1.0 * values
    return sum_by(values, rows.segments, rows.size)


def _bracket(ranking: Ranking, shares: Sequence[Array | float]) -> tuple[Array, Array]:
    """A low and a high score for each segment, between which the quantiles very likely lie."""
    sample = _some(ranking, slice(None, None, SAMPLE_STEP))
    total = _totals(sample, sample.weight)
    squares = total if sample.weight is None else _totals(sample, sample.weight**2.0)
    margin = np.nan_to_num(ratio(MARGIN / 2, np.sqrt(effective_size(total, squares))), nan=1)
    every = np.broadcast_arrays(total, *shares)[1:]
    least, most = np.min(every, axis=0) - margin, np.max(every, axis=0) + margin
    high, low = _reaching(sample, total, [least * total, most * total])
    return low, np.where(least > 0, high, np.inf)


def _between(ranking: Ranking, low: Array, high: Array) -> tuple[Ranking, Array]:
    """The rows inside each segment's bracket, and the weight above it."""
    rows, step = ranking.rows, max(sorting.BLOCK // 2, 8 * len(low))

    def split(start: int) -> tuple[Array, Array]:
        own = slice(start, start + step)
        score = rows.score[own]
        segment = (
            np.zeros(1, np.intp) if rows.segment is None else rows.segment[own].astype(np.intp)
        )
        is_above = score > high.take(segment)
        inside = np.flatnonzero((score >= low.take(segment)) ^ is_above) + start
        weight = is_above if ranking.weight is None else ranking.weight[own] * is_above
        if rows.segment is None:
            return inside, weight.sum(keepdims=True)
        return inside, np.bincount(segment, weight, rows.size)

    inside, above = zip(*in_threads(split, range(0, len(rows.score), step)), strict=True)
    return _some(ranking, np.concatenate(inside)), np.sum(above, axis=0)
