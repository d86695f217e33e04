"""Ranked lists: where each query's relevant items stand, averaged over the orders of tied items.

Only relevant items add to a retrieval metric, so the sort is boiled down to the places that can
hold one. The means over ties follow McSherry and Najork, "Computing Information Retrieval
Performance Measures Efficiently in the Presence of Tied Scores" (ECIR 2008).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array, bounds_of, fold_runs, run_starts, running_sum
from polars_eval.kernel.sorting import Block, SortInput, one_block


@dataclass(frozen=True)
class ListStatistic:
    """A number for each query. Its name identifies it."""

    name: str
    depth: float
    """How many of the top places it reads. It is infinite for the whole list."""
    value: Callable[[RankedLists], Array] = field(compare=False)


@dataclass
class Places:
    """Places in the queries' lists, in order. The top of a list is at `position` 0."""

    bounds: Array
    """Where each query's places start, followed by where the last one's end."""
    position: Array
    gain: Array
    """The mean relevance of the item there."""

    def total(self, values: Array, k: float = math.inf) -> Array:
        """For each query, the sum of these values over its top `k` places."""
        top = values if k == math.inf else values * (self.position < int(k))
        return fold_runs(np.add, top, self.bounds)

    @cached_property
    def discounted_gain(self) -> Array:
        discounts = 1 / np.log2(np.arange(2, self.position.max(initial=0) + 3))
        return np.asarray(self.gain * discounts.take(self.position))


class Judgements:
    """The items of `size` queries, in any order. An unjudged item has the relevance NaN."""

    def __init__(self, size: int, query: Array, relevance: Array, depth: float) -> None:
        """Only the top `depth` places of each list will be read."""
        self.depth = depth
        self.size, self.query, self.relevance = size, query, relevance
        self._by_grade = None
        grades = int(relevance.max(initial=0)) + 1 if relevance.dtype.kind != "f" else None
        if grades is not None and grades * size <= 2 * len(query):
            # A few whole grades are counted, which gives their ideal order with no sort.
            cell = query * grades
            cell += relevance
            self._by_grade = np.bincount(cell, minlength=size * grades).reshape(size, grades)
            self.items = self._by_grade @ np.ones(grades, np.intp)
            self.relevant = self.items - self._by_grade[:, 0]
        else:
            self.items = np.bincount(query, minlength=size)
            self.relevant = np.bincount(query.compress(self.relevance > 0), minlength=size)

    @property
    def judged(self) -> Array:
        if self.relevance.dtype.kind != "f":
            return self.items
        unjudged = self.query.compress(np.isnan(self.relevance))
        return np.asarray(self.items - np.bincount(unjudged, minlength=self.size))

    @cached_property
    def ideal(self) -> Places:
        """The relevant items, with the most relevant of each query first."""
        lengths = self.relevant
        if self._by_grade is not None:
            ends = np.cumsum(self._by_grade[:, :0:-1], axis=1)
            ends = ends.clip(max=int(min(self.depth, len(self.query))))
            grades = np.tile(np.arange(ends.shape[1], 0, -1.0), self.size)
            gain = np.repeat(grades, np.diff(ends, axis=1, prepend=0).ravel())
            lengths = ends[:, -1] if len(grades) else lengths
        else:
            rows = np.flatnonzero(self.relevance > 0)
            gain = self.relevance.take(rows).astype(np.float64, copy=False)
            if (gain != gain[:1]).any():
                ranked = SortInput(
                    self.size, self.query.take(rows), gain, np.zeros(len(rows), bool)
                )
                gain = gain.take(one_block(ranked).row)
        return Places(_bounds(lengths), _index_in_run(lengths), gain)


class RankedLists:
    """One model's order of the items. An item that it did not retrieve has the score NaN.

    `places` lists every place of each tie that holds a relevant item, where an item that ties with
    no other is a tie of one. The arrays that follow have an entry for each of those places.
    """

    def __init__(self, judgements: Judgements, score: Array) -> None:
        self.judgements, self.retrieved = judgements, judgements.items
        self._columns = [judgements.query, score, judgements.relevance]
        if (absent := np.isnan(score)).any():
            rows = np.flatnonzero(~absent)
            self._columns = [column.take(rows) for column in self._columns]
            self.retrieved = np.bincount(self._columns[0], minlength=judgements.size)

    @cached_property
    def _ties(self) -> _Ties:
        size, columns, lengths = self.judgements.size, self._columns, self.retrieved
        if len(columns[0]) > 4 * self.judgements.depth * size:
            rows = _contenders(size, columns[0], columns[1], int(self.judgements.depth))
            columns = [column.take(rows) for column in columns]
            lengths = np.bincount(columns[0], minlength=size)
        query, score, relevance = columns
        block = one_block(SortInput(size, query, score, relevance > 0))
        return _Ties(block, query, relevance, _bounds(lengths))

    @cached_property
    def places(self) -> Places:
        ties = self._ties
        if ties.are_single:
            return Places(ties.bounds, ties.start, ties.gain)
        position = ties.at_places(ties.start) + ties.offset
        bounds = _bounds(ties.items)[ties.bounds]
        return Places(bounds, position, ties.at_places(ties.gain / ties.items))

    @cached_property
    def chance(self) -> Array:
        """The chance that the item is relevant."""
        return self._ties.at_places(self._ties.relevant / self._ties.items)

    @cached_property
    def precision(self) -> Array:
        """The mean precision down to this place, given that its item is relevant."""
        ties = self._ties
        others = (ties.relevant - 1) / np.maximum(ties.items - 1, 1)
        found = ties.at_places(ties.relevant_above + 1) + ties.offset * ties.at_places(others)
        return np.asarray(found / (self.places.position + 1))

    @cached_property
    def first_chance(self) -> Array:
        """The chance that the item is its query's first relevant one."""
        ties = self._ties
        is_first = ties.at_places(ties.relevant_above == 0)
        if ties.are_single:
            return 1.0 * is_first
        # The chance of a relevant item, given that none came before it in its tie.
        hazard = np.minimum(ties.at_places(ties.relevant) / ties.left, 1)[is_first]
        starts = np.flatnonzero(ties.offset[is_first] == 0)
        with np.errstate(divide="ignore"):
            passed = np.roll(np.log1p(-hazard), 1)
        passed[starts] = 0
        found = np.zeros(len(is_first))
        found[is_first] = hazard * np.exp(running_sum(passed, np.append(starts, len(passed))))
        return found

    def hits(self, k: float) -> Array:
        """For each query, the mean number of relevant items in its top `k`."""
        ties = self._ties
        inside = np.clip(k - ties.start, 0, ties.items)
        return fold_runs(np.add, ties.relevant * inside / ties.items, ties.bounds)

    @property
    def position_sum(self) -> Array:
        """For each query, the mean sum of the positions of its relevant items."""
        ties = self._ties
        return fold_runs(np.add, ties.relevant * (ties.start + (ties.items - 1) / 2), ties.bounds)

    def hit_chance(self, k: float) -> Array:
        """For each query, the chance of a relevant item in its top `k`. Certainty is exactly 1."""
        ties, found = self._ties, self.places.total(self.first_chance, k)
        found[ties.query[ties.start + ties.items - ties.relevant < k]] = 1
        return found


class _Ties:
    """The runs of equal scores that hold a relevant item, in order of query and of score."""

    def __init__(self, block: Block, query: Array, relevance: Array, list_starts: Array) -> None:
        at = np.flatnonzero(block.positive)
        row = block.packing.row(block.keys.take(at))
        self.query = query.take(row).astype(np.intp, copy=False)
        self.gain = relevance.take(row).astype(np.float64, copy=False)
        self.items = self.relevant = np.ones(len(at), np.int64)
        if block.tied is not None and len(at):
            bounds = block.tie_bounds
            tie = np.cumsum(np.append(False, ~block.tied)).take(at)
            firsts = run_starts(tie)
            tie, self.relevant = tie[firsts], np.diff(firsts, append=len(at))
            at, self.items = bounds[tie], bounds[tie + 1] - bounds[tie]
            self.query, self.gain = self.query[firsts], np.add.reduceat(self.gain, firsts)
        self.start = at - list_starts.take(self.query)
        self.bounds = bounds_of(self.query, len(list_starts) - 1)
        """Where each query's ties start, followed by where the last one's end."""
        self.are_single = self.items.max(initial=1) == 1
        self.offset = np.zeros((), np.int64) if self.are_single else _index_in_run(self.items)
        """Each place's distance from the start of its tie."""

    def at_places(self, values: Array) -> Array:
        """A value of each tie, repeated for each of its places."""
        return values if self.are_single else np.repeat(values, self.items)

    @property
    def left(self) -> Array:
        """The places from this one to the end of its tie."""
        return np.asarray(self.at_places(self.items) - self.offset)

    @cached_property
    def relevant_above(self) -> Array:
        """The relevant items in the query's earlier ties."""
        before = _bounds(self.relevant)
        return np.asarray(before[:-1] - before.take(self.bounds).take(self.query))


def _contenders(size: int, query: Array, score: Array, k: int) -> Array:
    """The rows that may be in their query's top `k`, or tie with one that is.

    A query's rows are dealt into `k` piles. The best of each pile make `k` rows, so any row below
    the least of those is out. On long lists, that spares the sort most of its work.
    """
    pile = query * k
    pile += np.tile(np.arange(k), len(query) // k + 1)[: len(query)]
    best = np.full(size * k, -np.inf, score.dtype)
    np.maximum.at(best, pile, score)
    return np.flatnonzero(score >= best.reshape(size, k).min(axis=1).take(query))


def _bounds(lengths: Array) -> Array:
    return np.append(0, np.cumsum(lengths))


def _index_in_run(lengths: Array) -> Array:
    """For each entry of consecutive runs of these lengths, its index in its own run."""
    bounds = _bounds(lengths)
    return np.asarray(np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths))
