"""The Bayesian bootstrap over reduced cells.

A resample multiplies each cell, or each cluster, by a random weight with mean 1, and the metric's
own formula does the rest. A cell of k rows gets the mean of k exponential weights in one gamma
draw, so the cost follows the number of cells. Cells are sorted and each segment starts from the
same seed, so results depend neither on row order nor on the other segments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.kernel.arrays import Array, bounds_of, ratio, run_starts, sum_by
from polars_eval.kernel.threads import in_threads, interruptible
from polars_eval.metrics.metric import Metric
from polars_eval.reduction import cells
from polars_eval.state.base import State
from polars_eval.state.columns import (
    ACTIVE,
    CLUSTER,
    GRID,
    SEGMENT,
    SQUARED_WEIGHT,
    WEIGHT,
    N,
    is_joint_key,
    is_value_key,
    keys_of,
    measures_of,
    weight_column,
)
from polars_eval.state.needs import Needs

TILE = 1 << 18
"""Cells × resamples drawn at a time."""
MOST_RESAMPLES = 1_000_000
SHAPE = "shape"


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Pass as `ci=` to get every interval and test from the bootstrap.

    Parameters
    ----------
    level
        The confidence level.
    resamples
        How many resamples to draw, at most a million.
    seed
        The same seed gives the same result, in any row order.
    cluster
        A column such as a customer ID. Its rows are resampled together, which keeps intervals
        honest when they are correlated.

    Examples
    --------
    >>> log = pl.DataFrame({"y": [1, 1, 0, 0] * 20, "p": [1, 0, 0, 0] * 20, "id": range(80)})
    >>> ci = pe.Bootstrap(cluster=pl.col("id") // 8)
    >>> log.eval.binary("y", "p").metrics("recall", ci=ci).columns
    ['n', 'n_missing', 'recall', 'recall_low', 'recall_high']
    """

    level: float = 0.95
    resamples: int = 1000
    seed: int = 0
    cluster: Column | None = None

    def __post_init__(self) -> None:
        arguments.confidence("level", self.level)
        arguments.integer("seed", self.seed, 0)
        if arguments.integer("resamples", self.resamples, 2) > MOST_RESAMPLES:
            raise EvalError(f"resamples={self.resamples} is over the limit of {MOST_RESAMPLES:,}.")
        cluster_of(self)


def cluster_of(options: Bootstrap) -> pl.Expr | None:
    return None if options.cluster is None else arguments.column("cluster", options.cluster)


def resampling_needs(metric: Metric[Any], options: Bootstrap) -> Needs:
    cluster = cluster_of(options)
    distinct = not metric.needs.only_counts if cluster is None else metric.needs.ranking
    return Needs(distinct_rows=distinct, cluster=cluster)


def active_cells(state: State, *, values: bool) -> pl.DataFrame:
    """The cells that take part, in an order that is the same for both models of a pair."""
    table = state.cells.filter(pl.col(weight_column(state.cells)) > 0)
    idle = [k for k in keys_of(table) if k == GRID or (is_value_key(k) and not values)]
    if idle:
        table = cells.merge(table.drop(idle))
    keys = sorted(keys_of(table), key=lambda k: (k != SEGMENT, k != CLUSTER, not is_joint_key(k)))
    return table.sort(keys)


def cluster_count(state: State) -> Array:
    """The effective number of clusters in each segment; infinite where rows are independent."""
    if CLUSTER not in state.cells.columns:
        return np.full(state.size, np.inf)
    clusters = state.cells.group_by(SEGMENT, CLUSTER).agg(pl.col(weight_column(state.cells)).sum())
    segment, weight = clusters[SEGMENT].to_numpy(), clusters[:, -1].cast(pl.Float64).to_numpy()
    return ratio(sum_by(weight, segment, state.size) ** 2, sum_by(weight**2, segment, state.size))


def resample(
    states: Sequence[State],
    evaluate: Callable[..., Array],
    summarise: Callable[[Array], Array],
    options: Bootstrap,
    *,
    counts_only: bool,
    weighing: type[Weights] | None = None,
    threaded: bool = True,
) -> Array:
    """`summarise` the resamples of `evaluate(*states)`, a few segments at a time.

    `evaluate` gives (metrics, resamples, entries); the summaries are joined along the last axis.
    """
    tables = [_with_shape(active_cells(state, values=not counts_only)) for state in states]
    if counts_only and len(states) == 1 and weighing is None:
        tables = [_with_prior(states[0], tables[0])]
    bounds = bounds_of(tables[0][SEGMENT].to_numpy(), states[0].size)
    summaries = []
    for first, end in interruptible(_tiles(np.diff(bounds) * options.resamples)):
        own = slice(int(bounds[first]), int(bounds[end]))
        parts = [
            state.with_cells(table[own].with_columns(pl.col(SEGMENT) - first), end - first)
            for state, table in zip(states, tables, strict=True)
        ]
        weights = (weighing or Weights)(parts[0], states[0].total[first:end], options)
        draw = partial(_draw, parts, weights, evaluate)
        starts = range(0, options.resamples, weights.at_a_time)
        # The first draw sorts the cells, on all threads; the others reuse that order.
        draws = [draw(starts[0])]
        draws += in_threads(draw, starts[1:]) if threaded else map(draw, interruptible(starts[1:]))
        summaries.append(summarise(np.concatenate(draws, axis=1)))
    return np.concatenate(summaries, axis=-1)


def _draw(
    parts: list[State], weights: Weights, evaluate: Callable[..., Array], start: int
) -> Array:
    scale = weights.draw(start)
    with np.errstate(all="ignore"):
        return evaluate(*(replace(part, multipliers=scale) for part in parts))


def _tiles(sizes: Array) -> Iterator[tuple[int, int]]:
    """Ranges of segments: many small ones together, a large one alone."""
    first, filled = 0, 0
    for index, size in enumerate(sizes.tolist()):
        if filled + size > TILE and index > first:
            yield first, index
            first, filled = index, 0
        filled += max(size, 1000)
    yield first, len(sizes)


def _with_shape(table: pl.DataFrame) -> pl.DataFrame:
    """Add the gamma shape of each cell: its effective number of rows, or 1 for a cluster."""
    if CLUSTER in table.columns:
        return table.with_columns(pl.col(CLUSTER).rle_id().cast(pl.Int64), shape=pl.lit(1.0))
    rows = pl.col(N).cast(pl.Float64)
    if WEIGHT in table.columns:
        single = pl.col(ACTIVE) == 1  # exactly 1, whatever the rounding
        rows = pl.when(single).then(1.0).otherwise(pl.col(WEIGHT) ** 2 / pl.col(SQUARED_WEIGHT))
    return table.with_columns(shape=rows)


def _with_prior(state: State, table: pl.DataFrame) -> pl.DataFrame:
    prior = state.prior()
    if prior is None:
        return table
    typical_row = ratio(state.weighed_by(SQUARED_WEIGHT).total, state.total)
    rows = prior["rows"].to_numpy()
    prior = prior.select(key for key in prior.columns if key in table.columns).with_columns(
        pl.Series(weight_column(table), rows * typical_row[prior[SEGMENT].to_numpy()]),
        pl.Series(SHAPE, rows),
    )
    if CLUSTER in table.columns:
        prior = prior.with_columns((-1 - pl.int_range(pl.len())).alias(CLUSTER))
    prior = prior.filter(pl.col(weight_column(table)).is_not_nan())
    both = pl.concat([table, prior], how="diagonal_relaxed").sort(SEGMENT, maintain_order=True)
    return both.with_columns(pl.col(name).fill_null(0) for name in measures_of(both))


class Weights:
    """The random weights of one tile of segments."""

    def __init__(self, part: State, total: Array, options: Bootstrap) -> None:
        self.part, self.total, self.options = part, total, options
        segment, shape = part.column(SEGMENT), part.column(SHAPE)
        self.at_a_time = (
            options.resamples if part.size > 1 else max(TILE // max(len(segment), 1), 1)
        )
        self.lengths = None
        if CLUSTER in part.cells.columns:
            starts = run_starts(segment, part.column(CLUSTER))
            self.lengths = np.diff(starts, append=len(segment))
            segment, shape = segment[starts], shape[starts]
        self.shapes = [shape[a:b] for a, b in pairwise(bounds_of(segment, part.size))]
        self.single_rows = [bool((shape == 1).all()) for shape in self.shapes]

    def multipliers(self, start: int, count: int) -> Array:
        seed = np.random.SeedSequence([self.options.seed, start])
        draws = [np.empty((count, 0))] if len(self.shapes) != 1 else []
        for shape, single in zip(self.shapes, self.single_rows, strict=True):
            random, size = np.random.Generator(np.random.SFC64(seed)), (count, len(shape))
            draws.append(
                random.standard_exponential(size)
                if single
                else random.gamma(shape, 1 / shape, size)
            )
        scale = draws[0] if len(draws) == 1 else np.concatenate(draws, axis=1)
        return scale if self.lengths is None else np.repeat(scale, self.lengths, axis=1)

    def draw(self, start: int) -> Array:
        scale = self.multipliers(start, min(self.at_a_time, self.options.resamples - start))
        # Every resample weighs as much as the data, which matters for counts and for costs.
        part = self.part
        factor = ratio(self.total, part.per_segment(scale * part.weight))
        scale *= factor if part.size == 1 else factor[:, part.column(SEGMENT)]
        return scale
