"""Tables with a row for each bin of the scores: calibration and lift."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing, require_choice
from polars_eval.inference.intervals import Confidence
from polars_eval.inference.thresholds import needs_for, rates_in_bins
from polars_eval.inputs import arguments
from polars_eval.inputs.spec import Settings, score_role
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.kernel.arrays import Array, ratio, run_starts, sum_by
from polars_eval.kernel.curves import Curve
from polars_eval.questions.question import Answer, SegmentQuestion, for_each_score, frame
from polars_eval.rows.base import OVERSHOOT
from polars_eval.state.columns import (
    ACTUAL,
    HIGHEST_SCORE,
    SCORE_SUM,
    SEGMENT,
    SQUARED_WEIGHT,
    N,
    weight_column,
)
from polars_eval.state.needs import PROBABILITIES, RANKING, Needs
from polars_eval.state.problems import BinaryProblem

Strategy: TypeAlias = Literal["uniform", "quantile"]


def calibration(
    settings: Settings, bins: Thresholds, strategy: Strategy, ci: float | None = None
) -> SegmentQuestion:
    settings.require_scores("calibration")
    require_choice("strategy", strategy, ("uniform", "quantile"))
    if strategy == "quantile":
        count = arguments.integer("With quantiles, bins", bins, 1, arguments.MOST_BINS)
        needs, binned = RANKING, partial(_quantile_calibration, count)
    else:
        grid = _edges(bins)
        needs, binned = Needs(grid=grid, grid_scores=True), partial(_fixed_calibration, grid)
    confidence = None if ci is None else Confidence.of_level(ci, settings, "calibration")

    def answer(problem: BinaryProblem) -> Answer:
        segment, table, classes = binned(problem)
        if confidence is not None:
            edges = pl.DataFrame({"segment": segment, "bin_low": table["bin_low"]})
            sums = classes(False) + (classes(True) if settings.weighted else [])
            low, high = rates_in_bins(problem, confidence, edges, sums)
            table = table.hstack(frame(observed_rate_low=low, observed_rate_high=high))
        return Answer(segment, table)

    needs |= PROBABILITIES | needs_for(confidence)
    return SegmentQuestion("calibration", needs, for_each_score(answer))


class _Binned(NamedTuple):
    segment: Array
    table: pl.DataFrame
    classes: Callable[[bool], list[Array]]
    """Gives the weight of each bin's positives and negatives, or else their squared weights."""


def _edges(bins: Thresholds) -> Grid:
    if arguments.is_integer(bins):
        return Grid.even(arguments.integer("bins", bins, 1, arguments.MOST_BINS))
    edges = [arguments.number("bins", edge) for edge in arguments.as_list(bins)]
    if len(edges) < 2 or edges != sorted(set(edges)):
        raise EvalError(
            f"bins=[{listing(edges)}] must be a count or at least two ascending edges, "
            "as in bins=[0, 0.1, 0.5, 1]."
        )
    return Grid(tuple(edges), spans_probabilities=True)


def _sizes(problem: BinaryProblem, n: Array, weight: Array) -> dict[str, Array]:
    return {"n": n, "weight": weight} if problem.state.settings.weighted else {"n": n}


def _fixed_calibration(grid: Grid, problem: BinaryProblem) -> _Binned:
    cells, met = problem.histogram(grid)
    edges, width = np.array(grid.edges), len(grid.edges) - 1
    weight, highest = cells[weight_column(cells)].to_numpy(), cells[HIGHEST_SCORE].to_numpy()
    outside = (weight > 0) & ((met == 0) | (np.minimum(highest, 1) > edges[-1] + OVERSHOOT))
    if outside.any():
        names = problem.state.settings.names
        name = next(names[r] for r in ("score", score_role(problem.index), "scores") if r in names)
        raise EvalError(
            f"{name!r} holds {highest[outside][0]}, outside bins=[{listing(grid.edges)}]. "
            "Let the edges run from 0 to 1."
        )
    ids, place = np.unique(
        cells[SEGMENT].to_numpy() * width + met.clip(1, width) - 1, return_inverse=True
    )
    filled = sum_by(weight, place, len(ids)) > 0

    def total(values: Array) -> Array:
        return sum_by(values, place, len(ids))[filled]

    segment, index = np.divmod(ids[filled], width)
    table = frame(
        bin_low=edges[index],
        bin_high=edges[index + 1],
        **_sizes(problem, total(cells[N].to_numpy()), total(weight)),
        mean_score=total(cells[SCORE_SUM].to_numpy()) / total(weight),
        observed_rate=total(weight * cells[ACTUAL].to_numpy()) / total(weight),
    )

    def classes(squared: bool) -> list[Array]:
        own, positive = (
            cells[SQUARED_WEIGHT].to_numpy() if squared else weight,
            cells[ACTUAL].to_numpy(),
        )
        return [total(own * positive), total(own * ~positive)]

    return _Binned(segment, table, classes)


def _equal_bin(share: Array, bins: int) -> Array:
    """The bin of a score whose rows have this share of the weight before their middle.

    So tied rows stay together. A middle on an edge belongs to the earlier bin.
    """
    return np.asarray((share * bins - 1e-9).clip(0, bins - 1).astype(np.int64))


def _rows_to(points: Curve, problem: BinaryProblem) -> Array:
    """The rows at or above each point. Those below a segment's last point weigh nothing."""
    n, last = points.n.copy(), points.bounds[1:] - 1
    n[last] = problem.state.n[points.segment[last]]
    return n


def _quantile_calibration(bins: int, problem: BinaryProblem) -> _Binned:
    points = problem.ranking.curve()
    score, down_to = problem.ranking.scores_at(points).clip(0, 1), points.tp + points.fp
    weight = points.increase(down_to)
    index = _equal_bin(1 - (down_to - weight / 2) / points.at_end(down_to), bins)
    first = run_starts(points.segment, index)
    last, segment = np.append(first[1:], len(index))[: len(first)] - 1, points.segment[first]

    def total(values: Array) -> Array:
        return np.add.reduceat(values, first)

    table = frame(
        bin_low=score[last],
        bin_high=score[first - ~np.isin(first, points.bounds)],
        **_sizes(problem, total(points.increase(_rows_to(points, problem))), total(weight)),
        mean_score=total(weight * score) / total(weight),
        observed_rate=total(points.increase(points.tp)) / total(weight),
    )
    order = np.lexsort((-first, segment))

    def classes(squared: bool) -> list[Array]:
        own = problem.ranking.squared().curve() if squared else points
        return [total(own.increase(counts))[order] for counts in (own.tp, own.fp)]

    return _Binned(segment[order], table[order], classes)


def lift(settings: Settings, bins: int) -> SegmentQuestion:
    settings.require_scores("lift")
    answer = partial(_lift, arguments.integer("bins", bins, 1, arguments.MOST_BINS))
    return SegmentQuestion("lift", RANKING, for_each_score(answer))


def _lift(bins: int, problem: BinaryProblem) -> Answer:
    whole = problem.positives + problem.negatives

    def near_an_edge(points: Curve) -> Array:
        """The points that reach past an edge, and the one before each, which may end a bin."""
        reached = np.floor((points.tp + points.fp) * (bins / whole).take(points.segment) - 1e-9)
        crosses = np.append(True, reached[1:] != reached[:-1])
        crosses[:-1] |= crosses[1:]
        return crosses

    # Points that were dropped lie in one bin with the next point that was kept.
    points = problem.ranking.curve(near_an_edge)
    down_to = points.tp + points.fp
    middle = down_to - points.increase(down_to) / 2
    index = _equal_bin(middle / whole.take(points.segment), bins)
    last = np.append(run_starts(points.segment, index)[1:], len(index))[: len(index)] - 1
    ends, index = points.take(last), index[last]
    weight, positives = ends.increase(down_to[last]), ends.increase(ends.tp)
    base_rate = ends.at_end(ends.tp / down_to[last])
    table = frame(
        bin=index + 1,
        **_sizes(problem, ends.increase(_rows_to(ends, problem)), weight),
        positives=positives,
        rate=positives / weight,
        lift=ratio(positives / weight, base_rate),
        cumulative_gain=ratio(ends.tp, ends.at_end(ends.tp)),
        cumulative_lift=ratio(ends.tp / down_to[last], base_rate),
    )
    threshold = pl.Series("threshold", problem.ranking.scores_at(ends))
    return Answer(ends.segment, table.insert_column(1, threshold))
