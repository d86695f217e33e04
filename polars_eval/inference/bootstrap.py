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
from itertools import pairwise, product
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference.influence import active_cells
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.kernel.arrays import Array, bounds_of, ratio, run_starts
from polars_eval.kernel.threads import in_threads, interruptible
from polars_eval.metrics.metric import Metric
from polars_eval.state.base import State
from polars_eval.state.columns import (
    ACTIVE,
    CLUSTER,
    SEGMENT,
    SQUARED_WEIGHT,
    WEIGHT,
    N,
    counting_unlabelled,
)
from polars_eval.state.needs import Needs

TILE = 1 << 18
"""Cells × resamples drawn at a time."""
MOST_RESAMPLES = 1_000_000
SHAPE = "shape"


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Pass as `ci=` to check every interval and test against the bootstrap.

    An interval spans both the bootstrap's percentiles and the default interval.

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
        honest when they are correlated. By default, it is the task's `cluster`.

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
        cluster_of(self)  # This refuses a cluster that is not a column.


def cluster_of(options: Bootstrap) -> pl.Expr | None:
    return None if options.cluster is None else arguments.column("cluster", options.cluster)


def needs_for(metric: Metric[Any], clustered: bool) -> Needs:
    """Rows that a metric can't tell apart share a cell, and so a draw."""
    distinct = metric.needs.ranking if clustered else not metric.needs.only_counts
    return Needs(distinct_rows=distinct, distinct_clusters=clustered)


def resample(
    metrics: Sequence[Metric[Any]],
    states: Sequence[State],
    evaluate: Callable[..., Array],
    summarise: Callable[[Array], Array],
    options: Bootstrap,
) -> dict[str, Array]:
    """For each metric, `summarise` the resamples of `evaluate(metric, *states)`.

    `summarise` takes an array of (resamples, entries), and keeps the entries on its last axis.
    """
    found: dict[str, Array] = {}
    # Metrics that read the same cells share their draws.
    for reads in product((True, False), repeat=2):
        if group := [m for m in metrics if (m.needs.only_counts, m.needs.unlabelled) == reads]:
            tiles = _resampled_tiles(group, states, evaluate, options)
            parts = zip(*([summarise(own) for own in draws] for draws in tiles), strict=True)
            found |= {
                m.name: np.concatenate(own, axis=-1) for m, own in zip(group, parts, strict=True)
            }
    return found


def _resampled_tiles(
    metrics: Sequence[Metric[Any]],
    states: Sequence[State],
    evaluate: Callable[..., Array],
    options: Bootstrap,
) -> Iterator[Array]:
    """The draws as (metrics, resamples, entries), for a few segments at a time."""
    values, unlabelled = not metrics[0].needs.only_counts, metrics[0].needs.unlabelled

    def counted(state: State) -> State:
        return state.with_unlabelled if unlabelled else state

    # The default interval's own ranking statistics would be wasted on a resample.
    statistics = Needs.union(metric.needs for metric in metrics).statistics
    states = [replace(s, needs=replace(s.needs, statistics=statistics)) for s in states]
    paired = len(states) > 1
    active = (active_cells(s, values=values, paired=paired, unlabelled=unlabelled) for s in states)
    tables = [_with_shape(table, unlabelled) for table in active]
    bounds = bounds_of(tables[0][SEGMENT].to_numpy(), states[0].size)
    # A user's formula runs on Polars' threads, which in an expression may all be waiting here.
    threaded = not any(metric.parts for metric in metrics)
    for first, end in interruptible(_tiles(np.diff(bounds) * options.resamples)):
        own = slice(int(bounds[first]), int(bounds[end]))
        parts = [
            state.with_cells(table[own].with_columns(pl.col(SEGMENT) - first), end - first)
            for state, table in zip(states, tables, strict=True)
        ]
        weights = Weights(counted(parts[0]), counted(states[0]).total[first:end], options)
        draw = partial(_draw, metrics, parts, weights, evaluate)
        starts = range(0, options.resamples, weights.at_a_time)
        draws = [draw(starts[0])]  # This one sorts the cells, and the others reuse that order.
        draws += in_threads(draw, starts[1:]) if threaded else map(draw, interruptible(starts[1:]))
        yield np.concatenate(draws, axis=1)


def _draw(
    metrics: Sequence[Metric[Any]],
    parts: list[State],
    weights: Weights,
    evaluate: Callable[..., Array],
    start: int,
) -> Array:
    multipliers = weights.draw(start)
    resampled = [replace(part, multipliers=multipliers) for part in parts]
    with np.errstate(all="ignore"):
        return np.stack([evaluate(metric, *resampled) for metric in metrics])


def _tiles(sizes: Array) -> Iterator[tuple[int, int]]:
    """Ranges of segments: many small ones together, a large one alone."""
    first, filled = 0, 0
    for index, size in enumerate(sizes.tolist()):
        if filled + size > TILE and index > first:
            yield first, index
            first, filled = index, 0
        filled += max(size, 1000)
    yield first, len(sizes)


def _with_shape(table: pl.DataFrame, unlabelled: bool) -> pl.DataFrame:
    """Add the gamma shape of each cell: its effective number of rows, or 1 for a cluster."""
    if CLUSTER in table.columns:
        return table.with_columns(pl.col(CLUSTER).rle_id().cast(pl.Int64), shape=pl.lit(1.0))
    rows = pl.col(N).cast(pl.Float64)
    if WEIGHT in table.columns:
        single = pl.col(ACTIVE) == 1  # exactly 1, whatever the rounding
        rows = pl.when(single).then(1.0).otherwise(pl.col(WEIGHT) ** 2 / pl.col(SQUARED_WEIGHT))
    counted = counting_unlabelled(table) if unlabelled else table
    return table.hstack(counted.select(shape=rows))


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
