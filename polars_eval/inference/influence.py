"""Each row's influence on an estimate, summed by row or by cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array, effective_size, fold_runs, group_of, ratio, sum_by
from polars_eval.kernel.sorting import Block, SortInput, sorted_blocks
from polars_eval.kernel.threads import in_threads
from polars_eval.reduction import cells
from polars_eval.state import columns
from polars_eval.state.base import State
from polars_eval.state.columns import CLUSTER, SEGMENT

RECORDS_AT_A_TIME = 1 << 16
"""The working arrays of so many records stay in the processor's cache."""


@dataclass
class Influence:
    """A metric's slope in each record's weight: the sum of `factor[segment] × feature[record]`.

    Metrics of the same counts share their features, so sums of their products are found only once.
    """

    terms: list[tuple[Array, Array | float]]

    def __sub__(self, other: Influence) -> Influence:
        return Influence(self.terms + [(feature, -factor) for feature, factor in other.terms])

    def per_record(self, segment: Array) -> Array:
        parts = (f * (k if np.ndim(k) == 0 else np.take(k, segment)) for f, k in self.terms)
        return np.asarray(sum(parts))

    def of_records(self, rows: slice) -> Influence:
        return Influence([(feature[rows], factor) for feature, factor in self.terms])


class Design(NamedTuple):
    """What clusters multiply a variance by, and the degrees of freedom of that factor."""

    effect: Array
    freedom: Array

    @classmethod
    def independent(cls) -> Design:
        return cls(np.ones(()), np.full((), np.inf))

    @classmethod
    def of(cls, by_cluster: Array, by_row: Array, clusters: Array, rows: Array) -> Design:
        """Rao and Scott's design effect, from two variances and two effective sizes.

        A segment with one cluster gets none, as nothing shows how its clusters vary.
        """
        spare = np.maximum(clusters - 1, 1)
        effect = ratio(by_cluster, by_row) * (spare + 1) / spare * ratio(rows - 1, rows)
        # A sample with no spread says nothing about its clusters, so each counts as one row.
        effect = np.fmax(np.where(by_row > 0, effect, ratio(rows, clusters)), 1)
        # The nearer that clusters are to single rows, the less the effect is in doubt.
        return cls(effect, spare / np.fmax(1 - ratio(clusters, rows), 1e-9) ** 2)


class Clusters:
    """The records of each cluster in each segment. A cluster's part of a segment is a unit."""

    def __init__(self, size: int, segment: Array, cluster: Array) -> None:
        rows = SortInput(size, segment, cluster, np.zeros(len(cluster), bool))
        self._blocks: list[tuple[Block, slice]] = []
        """Each block of sorted records, whose ties are the units, and its span of all units."""
        units, count = np.zeros(size, np.int64), 0
        blocks = sorted_blocks(rows) if len(cluster) else ()
        for block, ties in in_threads(lambda own: (own, own.tie_bounds), blocks):
            units[block.segments] += np.diff(np.searchsorted(ties, block.segment_bounds))
            self._blocks.append((block, slice(count, count + len(ties) - 1)))
            count += len(ties) - 1
        self.bounds = np.concatenate([[0], np.cumsum(units)])
        self._products = np.empty(count)

    @property
    def segment(self) -> Array:
        return group_of(self.bounds)

    @property
    def first_records(self) -> Array:
        """One record of each unit."""
        firsts = (block.row[block.tie_bounds[:-1]] for block, _ in self._blocks)
        return np.concatenate([np.empty(0, int), *firsts])

    def totals(self, values: Array) -> Array:
        """The sum over each unit."""
        totals = np.empty(self.bounds[-1])

        def fill(item: tuple[Block, slice]) -> None:
            block, units = item
            row, ties = block.row, block.tie_bounds
            if values.dtype == bool:  # A running count is exact, and faster than a sum of each run.
                counts = np.cumsum(values.take(row), dtype=np.int32).take(ties[1:] - 1)
                totals[units] = np.diff(counts, prepend=0)
            else:
                totals[units] = np.add.reduceat(values.take(row), ties[:-1])

        list(in_threads(fill, self._blocks))
        return totals

    def sum_of_products(self, first: Array, second: Array) -> Array:
        """In each segment, the sum over its units of the product of two of their totals."""
        return self.per_segment(np.multiply(first, second, out=self._products))

    def per_segment(self, values: Array) -> Array:
        return fold_runs(np.add, values, self.bounds)


class Records:
    """What influences are summed over: a state's kept rows, or else its cells.

    Cells do where all the rows of one have the same influence, and no clusters are needed.
    """

    def __init__(self, state: State, of_rows: bool) -> None:
        self.state, self.size, self.of_rows = state, state.size, of_rows
        self.features: dict[object, list[Array]] = {}
        self._totals: dict[int, tuple[Array, Array]] = {}
        self._products: dict[tuple[int, int], Array] = {}

    @classmethod
    def of(cls, state: State, only_counts: bool) -> Records:
        """The records that all of a state's metrics share. With `only_counts`, cells may do."""
        of_rows = CLUSTER in state.kept or state.needs.paired_rows or not only_counts
        records: Records = state.cache.setdefault((cls, of_rows), cls(state, of_rows))
        return records

    @cached_property
    def _cells(self) -> pl.DataFrame:
        return active_cells(self.state, values=False)

    def column(self, name: str) -> Array:
        return self.state.kept[name] if self.of_rows else self._cells[name].to_numpy()

    @cached_property
    def segment(self) -> Array:
        return self.state.row_segments if self.of_rows else self.column(SEGMENT)

    @cached_property
    def weight(self) -> Array | None:
        """None where every record is one row of weight 1."""
        if self.of_rows:
            return self.state.kept.get(columns.ROW_WEIGHT)
        return self.column(columns.weight_column(self._cells))

    @cached_property
    def squares(self) -> Array | None:
        if self.weight is None or not self.state.settings.weighted:
            return self.weight
        return self.state.row_squares() if self.of_rows else self.column(columns.SQUARED_WEIGHT)

    @cached_property
    def clusters(self) -> Clusters | None:
        if CLUSTER not in self.state.kept:
            return None
        return Clusters(self.size, self.segment, self.column(CLUSTER))

    @cached_property
    def whole(self) -> Influence:
        """A slope of 1 on every record, whose sums by cluster are the clusters' weights."""
        return Influence([(np.ones(len(self.segment), bool), 1.0)])

    def single(self, slope: Array) -> Influence:
        """The influence with this slope for each record. An undefined slope counts as none."""
        np.copyto(slope, 0, where=~np.isfinite(slope))
        return Influence([(slope, 1.0)])

    def by_row(
        self, first: Influence, second: Influence | None = None, split: Array | None = None
    ) -> Array:
        """The sum of the products of two influences, or of the squares of one, in each segment.

        With `split`, a flag for each record, a segment has two sums: without the flag and with it.
        """
        segments, squares = self.segment, self.squares
        size = self.size if split is None else 2 * self.size
        step = max(RECORDS_AT_A_TIME, 4 * size)

        def partial_sums(start: int) -> Array:
            rows = slice(start, start + step)
            segment = segments[rows].astype(np.intp)
            with np.errstate(all="ignore"):
                own = 1.0 * first.of_records(rows).per_record(segment)
                own *= own if second is None else second.of_records(rows).per_record(segment)
                if squares is not None:
                    own *= squares[rows]
            return sum_by(own, segment if split is None else 2 * segment + split[rows], size)

        return sum(in_threads(partial_sums, range(0, len(segments), step)), np.zeros(size))

    def by_unit(self, first: Influence, second: Influence | None = None) -> Array:
        """The same, with each cluster's influences added up first if there are clusters."""
        if self.clusters is None:
            return self.by_row(first, second)
        pairs = ((a, b) for a in first.terms for b in (second or first).terms)
        return np.asarray(sum(j * k * self._product(f, g) for (f, j), (g, k) in pairs))

    def unit_totals(self, feature: Array) -> Array:
        assert self.clusters is not None
        # The feature is held beside its totals, so that its id stays its own.
        if id(feature) not in self._totals:
            weighted = feature if self.weight is None else feature * self.weight
            self._totals[id(feature)] = feature, self.clusters.totals(weighted)
        return self._totals[id(feature)][1]

    def _product(self, first: Array, second: Array) -> Array:
        assert self.clusters is not None
        if (key := (min(id(first), id(second)), max(id(first), id(second)))) not in self._products:
            totals = self.unit_totals(first), self.unit_totals(second)
            self._products[key] = self.clusters.sum_of_products(*totals)
        return self._products[key]

    @cached_property
    def cluster_count(self) -> Array:
        """How many clusters with any weight each segment has. It is infinite without clusters."""
        if self.clusters is None:
            return np.full(self.size, np.inf)
        if self.weight is None:
            return np.diff(self.clusters.bounds)
        return self.clusters.per_segment(1 * (self.unit_totals(self.whole.terms[0][0]) > 0))

    def design(self, influence: Influence, variance: Array, denominator: Denominator) -> Design:
        """`variance` is the influence's by row."""
        if self.clusters is None:
            return Design.independent()
        clusters = effective_size(denominator.weight, self.by_unit(denominator.members(self)))
        return Design.of(self.by_unit(influence), variance, clusters, denominator.size)


class Denominator(NamedTuple):
    """The rows that a metric rests on, in each segment."""

    rows: Array
    weight: Array
    size: Array
    """Their effective number."""
    members: Callable[[Records], Influence]
    """A slope of 1 on each of their records."""


def active_cells(
    state: State, *, values: bool, paired: bool = True, unlabelled: bool = False
) -> pl.DataFrame:
    """The cells that have any weight, in an order that is the same for all the models of a scan.

    Without `values`, cells that differ only in their rows' values are merged. Without
    `paired`, so are those that differ only in what the other models say.
    """
    counted = (state.with_unlabelled if unlabelled else state).cells
    table = state.cells.filter(counted[columns.weight_column(counted)] > 0)
    keys = columns.keys_of(table)
    idle = [k for k in keys if k == columns.GRID or (columns.is_value_key(k) and not values)]
    idle += [k for k in keys if columns.is_joint_key(k) and not paired and k not in idle]
    if idle:
        table = cells.merge(table.drop(idle))
    keys = columns.keys_of(table)
    return table.sort(
        sorted(keys, key=lambda k: (k != SEGMENT, k != CLUSTER, not columns.is_joint_key(k)))
    )
