"""Testing many overlapping segments, each against the rest of the data, from rolled-up sums."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_eval.inference.influence import Clusters, Design, Records
from polars_eval.inference.intervals import estimate
from polars_eval.inference.unpaired import Groups, is_bounded, two_groups
from polars_eval.kernel.arrays import Array, effective_size, ratio, sum_by
from polars_eval.kernel.curves import Curve
from polars_eval.kernel.spill import Kept
from polars_eval.metrics.metric import Metric
from polars_eval.reduction import cells
from polars_eval.state import columns
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import ACTIVE, CELLS, CLUSTER, EDGE, SEGMENT

SCORE_BINS = 64
"""AUC is tested on bins of the score that each hold about 1/64 of either class at most."""


def has_finite_sums(state: State) -> Array:
    """A loss that is undefined on some row spoils the segment that holds it."""
    sums = [state.sum(name) for name in columns.totals_of(state.cells)]
    return np.asarray(np.isfinite(sums).all(axis=0))


class _Table:
    """A table of the finest segments' cells, whose sums can be rolled up and subtracted."""

    def __init__(self, table: pl.DataFrame, segment: Array) -> None:
        keys = table.select(name for name in columns.keys_of(table) if name != SEGMENT)
        self.segment, self.keys = segment, cells.distinct(keys)
        self.key = cells.index_in(keys, self.keys).astype(np.int64) if keys.width else 0 * segment
        self.sums = {name: table[name].to_numpy() for name in columns.totals_of(table)}
        others = set(columns.measures_of(table)) - set(self.sums)  # These are the shared anchors.
        self.constants = [pl.lit(table[name].max(), pl.Float64).alias(name) for name in others]

    def with_rests(self, place: Array, count: int, in_rests: Array) -> pl.DataFrame:
        """The cells of `count` candidates, and then those of their rests.

        For each of the finest segments, `place` has its candidate or -1, and `in_rests` a flag.
        """
        width, own = max(self.keys.height, 1), place[self.segment]
        chosen, shared = own >= 0, in_rests[self.segment]
        cell = (own * width + self.key)[chosen]

        def both(values: Array) -> Array:
            inside = sum_by(values[chosen], cell, count * width).reshape(count, width)
            whole = sum_by(values[shared], self.key[shared], width)
            # What is left of a subtraction may be only its rounding.
            rest = np.where(abs(whole - inside) <= 1e-12 * abs(whole), 0, whole - inside)
            return np.concatenate([inside, rest]).ravel()

        segment, key = np.divmod(np.arange(2 * count * width), width)
        table = pl.DataFrame({SEGMENT: segment} | {n: both(v) for n, v in self.sums.items()})
        table = table.hstack(self.keys[key]) if self.keys.width else table
        return table.with_columns(self.constants)


class Rests:
    """`state` has the finest segments. A candidate is a union of some of those."""

    def __init__(self, metric: Metric[Any], state: State) -> None:
        self.metric, self.state, self.sound = metric, state, has_finite_sums(state)
        whole = state.regrouped(np.zeros(state.size, np.uint8), 1)
        active = state.column(columns.weight_column(state.cells)) > 0
        self.tables = {CELLS: _Table(whole.cells.filter(active), state.column(SEGMENT)[active])}
        if metric.needs.ranking:
            assert isinstance(whole, BinaryState)
            self.tables[columns.bins_table(0)] = _score_bins(whole, state.row_segments)
        self.rows = np.stack([each(state.weighed_by(ACTIVE)) for each in metric.denominators])
        self.clusters = _ClusterSums(metric, state, self.sound) if CLUSTER in state.kept else None

    def shortfalls(self, group: Array, count: int, left: Array, min_n: int) -> Array:
        """For each of `count` candidates, a normal statistic that is positive if it is worse.

        `group` has the candidate of each of the finest segments, and only those `left` count. A
        candidate that is too small to try gets NaN.
        """
        rows = sum_by(self.rows * left, group, count)
        others = (self.rows * (left & self.sound)).sum(axis=1, keepdims=True) - rows
        tried = (rows.min(axis=0) >= max(min_n, 1)) & (others.min(axis=0) > 0)
        tried &= sum_by(1 * (left & ~self.sound), group, count) == 0
        found, size = np.full(count, np.nan), int(tried.sum())
        if not size:
            return found
        place = np.where(tried[group] & left, (np.cumsum(tried) - 1)[group], -1)
        tables = {n: t.with_rests(place, size, left & self.sound) for n, t in self.tables.items()}
        both = replace(self.state, size=2 * size, tables=tables, kept=Kept(), cache={})
        estimated = estimate(self.metric, both)
        design = None if self.clusters is None else self.clusters.design(place, size)
        groups, value = Groups.of(estimated, design), 1.0 * self.metric.estimate(both)
        if self.metric.is_total:  # A count is judged by its share of the rows.
            groups = groups.per_weight(both.total)
            value = groups.value
        own, rest = groups.take(np.arange(size)), groups.take(np.arange(size, 2 * size))
        sense = 1 if self.metric.direction == "higher" else -1
        worse = sense * np.sign(value[size:] - value[:size])
        if design is not None:
            worse = np.where(np.isnan(design.effect[:size]), np.nan, worse)
        found[tried] = worse * abs(two_groups(own, rest, is_bounded(self.metric, estimated)))
        return found


def _score_bins(whole: BinaryState, segment: Array) -> _Table:
    """The weight of each class in bins of the score, as a summary has it."""
    problem = whole.problem

    def ends_a_bin(points: Curve) -> Array:
        shares = ratio(points.tp, problem.positives), ratio(points.fp, problem.negatives)
        parts = sum(np.floor(np.nan_to_num(share) * SCORE_BINS + 1e-9) for share in shares)
        return np.asarray(np.diff(parts, prepend=-1) != 0)

    points = problem.ranking.curve(ends_a_bin)
    is_edge = ends_a_bin(points)  # This drops the points that were kept only for ending a block.
    is_edge[-1:] = True
    edges = problem.ranking.scores_at(points)[is_edge][::-1]
    positive = problem.truth()
    sums = {columns.POSITIVES: positive, columns.NEGATIVES: ~positive}
    if columns.ROW_WEIGHT in whole.kept:
        weight, squares = whole.kept[columns.ROW_WEIGHT], whole.row_squares()
        sides = [*sums.values()] * 2
        names, values = [*sums, *columns.BIN_SQUARES], (weight, weight, squares, squares)
        sums = {name: own * side for name, own, side in zip(names, values, sides, strict=True)}
    edge = np.searchsorted(edges, whole.kept[columns.kept_score(0)], "right")
    rows = pl.DataFrame({SEGMENT: segment, EDGE: edge} | {n: 1.0 * v for n, v in sums.items()})
    bins = cells.merge(rows).cast({EDGE: pl.Float64})
    return _Table(bins, bins[SEGMENT].to_numpy().astype(np.int64))


class _ClusterSums:
    """Each cluster's influence on the whole data's estimate, in each of the finest segments."""

    def __init__(self, metric: Metric[Any], state: State, sound: Array) -> None:
        whole = state.regrouped(1 * ~sound, 2)
        found, records = estimate(metric, whole), Records.of(state, False)
        self.of_whole, units = found.design, records.clusters
        assert units is not None
        slope = found.influence.per_record(whole.row_segments)
        member = found.denominator.members(found.records).per_record(whole.row_segments)
        self.segment = units.segment
        self.cluster = state.kept[CLUSTER].take(units.first_records)
        self.by_unit = [records.unit_totals(values) for values in (slope, member)]
        self.by_row = [records.by_row(records.single(1.0 * values)) for values in (slope, member)]

    def design(self, place: Array, count: int) -> Design:
        """Each candidate has its own design effect, and each rest that of the whole data.

        A candidate of one cluster gets NaN, as nothing shows how its clusters vary.
        """
        own, inside = place[self.segment], place >= 0
        clusters = Clusters(count, own[own >= 0], self.cluster[own >= 0])
        influence, weight = (clusters.totals(values[own >= 0]) for values in self.by_unit)
        variance, squares = (sum_by(values[inside], place[inside], count) for values in self.by_row)
        total = clusters.per_segment(weight)
        effect, freedom = Design.of(
            clusters.per_segment(influence**2),
            variance,
            effective_size(total, clusters.per_segment(weight**2)),
            effective_size(total, squares),
        )
        effect = np.where(np.diff(clusters.bounds) > 1, effect, np.nan)
        rests = (np.full(count, values[0]) for values in self.of_whole)
        return Design(*(np.append(*pair) for pair in zip((effect, freedom), rests, strict=True)))
