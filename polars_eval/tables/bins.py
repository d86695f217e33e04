"""Tables with a row for each bin of the scores: calibration and lift."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing, require_choice
from polars_eval.inputs import arguments
from polars_eval.inputs.rows import OVERSHOOT, PROBABILITIES
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.state.arrays import Array, ratio, run_starts, sum_by
from polars_eval.state.base import Scored
from polars_eval.state.cells import SEGMENT, N, mass_of
from polars_eval.state.needs import BIN_SCORES, SCORES
from polars_eval.tables.question import Answer, Question, for_each_score, frame

Strategy: TypeAlias = Literal["uniform", "quantile"]


def calibration(settings: Settings, bins: Thresholds, strategy: Strategy) -> Question:
    settings.require_scores("calibration")
    require_choice("strategy", strategy, ("uniform", "quantile"))
    if strategy == "quantile":
        answer = partial(
            _quantile_calibration,
            arguments.integer("With quantiles, bins", bins, 1, arguments.MOST_BINS),
        )
        return Question(frozenset({SCORES, PROBABILITIES}), for_each_score(answer))
    grid = _edges(bins)
    needs = frozenset({grid, BIN_SCORES, PROBABILITIES})
    return Question(needs, for_each_score(partial(_fixed_calibration, grid)))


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


def _sizes(scored: Scored, n: Array, mass: Array) -> dict[str, Array]:
    return {"n": n, "weight": mass} if scored.state.settings.weighted else {"n": n}


def _fixed_calibration(grid: Grid, scored: Scored) -> Answer:
    cells, met = scored.histogram(grid)
    edges, width = np.array(grid.edges), len(grid.edges) - 1
    mass, highest = cells[mass_of(cells)].to_numpy(), cells["max score"].to_numpy()
    outside = (mass > 0) & ((met == 0) | (np.minimum(highest, 1) > edges[-1] + OVERSHOOT))
    if outside.any():
        names = scored.state.settings.names
        name = next(names[r] for r in ("score", f"score {scored.index}", "scores") if r in names)
        raise EvalError(
            f"{name!r} holds {highest[outside][0]}, outside bins=[{listing(grid.edges)}]. "
            "Let the edges run from 0 to 1."
        )
    ids, place = np.unique(
        cells[SEGMENT].to_numpy() * width + met.clip(1, width) - 1, return_inverse=True
    )
    filled = sum_by(mass, place, len(ids)) > 0

    def total(values: Array) -> Array:
        return sum_by(values, place, len(ids))[filled]

    segment, index = np.divmod(ids[filled], width)
    table = frame(
        bin_low=edges[index],
        bin_high=edges[index + 1],
        **_sizes(scored, total(cells[N].to_numpy()), total(mass)),
        mean_score=total(cells["sum score"].to_numpy()) / total(mass),
        observed_rate=total(mass * cells["actual"].to_numpy()) / total(mass),
    )
    return Answer(segment, table)


def _equal_bins(
    segment: Array, middle: Array, whole: Array, bins: int
) -> tuple[Array, Array, Array]:
    """Bins of equal mass. Tied rows stay together, in the bin that holds their `middle`.

    A middle on an edge belongs to the earlier bin. Gives each bin's index, its first score and its
    last.
    """
    index = (middle / whole * bins - 1e-9).clip(0, bins - 1).astype(np.int64)
    first = run_starts(segment, index)
    return index[first], first, np.append(first[1:], len(index))[: len(first)] - 1


def _totals(first: Array) -> Callable[[Array], Array]:
    return lambda values: np.add.reduceat(values, first)


def _quantile_calibration(bins: int, scored: Scored) -> Answer:
    levels = scored.ranking.levels()
    mass, score = levels.positives + levels.negatives, levels.score.clip(0, 1)
    down_to, whole = levels.climb(mass)
    _, first, last = _equal_bins(levels.segment, whole - down_to + mass / 2, whole, bins)
    total, segment = _totals(first), levels.segment[first]
    table = frame(
        bin_low=score[last],
        bin_high=score[np.maximum(first - 1, levels.bounds[segment])],
        **_sizes(scored, total(levels.n), total(mass)),
        mean_score=total(mass * score) / total(mass),
        observed_rate=total(levels.positives) / total(mass),
    )
    return Answer(segment, table[np.lexsort((-first, segment))])


def lift(settings: Settings, bins: int) -> Question:
    settings.require_scores("lift")
    return Question(
        frozenset({SCORES}),
        for_each_score(partial(_lift, arguments.integer("bins", bins, 1, arguments.MOST_BINS))),
    )


def _lift(bins: int, scored: Scored) -> Answer:
    levels = scored.ranking.levels()
    mass = levels.positives + levels.negatives
    (down_to, whole), (found, positives) = levels.climb(mass), levels.climb(levels.positives)
    index, first, last = _equal_bins(levels.segment, down_to - mass / 2, whole, bins)
    total = _totals(first)
    rate, base_rate = total(levels.positives) / total(mass), positives[last] / whole[last]
    table = frame(
        bin=index + 1,
        **_sizes(scored, total(levels.n), total(mass)),
        positives=total(levels.positives),
        rate=rate,
        lift=ratio(rate, base_rate),
        cumulative_gain=ratio(found[last], positives[last]),
        cumulative_lift=ratio(found[last] / down_to[last], base_rate),
    )
    return Answer(
        levels.segment[first], table.insert_column(1, pl.Series("threshold", levels.score[last]))
    )
