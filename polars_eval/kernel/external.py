"""The exact ranking of rows that don't fit in memory, as consecutive pieces that do.

This is a quicksort with many pivots. A sample of the rows gives the pivots, and one pass deals the
rows into the ranges between them, in temporary files. A range that is still too long is dealt
again. Rows that tie with a pivot need no order, so they are summed, however many they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.curves import Choice, Curve
from polars_eval.kernel.ranking import Ranking, SortCache
from polars_eval.kernel.sorting import SortInput, one_block
from polars_eval.kernel.spill import Column, ColumnFile, Spilled, chunks_of, in_memory
from polars_eval.kernel.threads import in_threads, interruptible

PIECE = 1 << 23
"""The most rows that are sorted in memory. Pivots aim at ranges of half as many."""
MOST_PIVOTS = 1024
SAMPLED_PER_PIVOT = 128

Table: TypeAlias = Mapping[str, Column]
"""Rows to rank: `score` and `positive`, and any of `segment`, `weight`, `count` and `squares`, as
`Ranking` has them. If there is a column `chosen`, only the rows that it flags count. Any other
column is one of `Ranking.amounts`."""
_KEYS = {"segment", "score", "positive"}
_NOT_AMOUNTS = _KEYS | {"weight", "count", "squares"}
Chunk: TypeAlias = dict[str, Array]


class SpilledRanking(Ranking):
    """The rows of some tables, ranked together.

    `measure` and `curve` hold one piece at a time. All else reads every row into memory.
    """

    def __init__(self, size: int, tables: Sequence[Table], cache: SortCache) -> None:
        self.size, self.tables, self.cache = size, tables, cache
        self.squares = partial(self._column, "squares") if "squares" in tables[0] else None

    @cached_property
    def _every_row(self) -> Chunk:
        return _joined(_chunks(self.tables))

    def _column(self, name: str) -> Array:
        if len(self.tables) == 1 and "chosen" not in self.tables[0]:
            return in_memory(self.tables[0][name])  # The state's other readers share this copy.
        return self._every_row[name]

    def _optional(self, name: str) -> Array | None:
        return self._column(name) if name in self.tables[0] else None

    @cached_property
    def rows(self) -> SortInput:  # type: ignore[override]
        segment = self._optional("segment")
        return SortInput(self.size, segment, self._column("score"), self._column("positive"))

    @cached_property
    def weight(self) -> Array | None:  # type: ignore[override]
        return self._optional("weight")

    @cached_property
    def count(self) -> Array | None:  # type: ignore[override]
        return self._optional("count")

    def _pieces(self, with_squares: bool) -> Iterator[Ranking]:
        tables = self.tables if with_squares else [_without_squares(t) for t in self.tables]
        for piece in interruptible(_in_rank_order(self.size, tables)):
            if len(piece["score"]):
                yield _in_memory_ranking(self.size, piece)

    def _points(self) -> Iterator[tuple[Curve, Array | None]]:
        """A piece is gone before `scores_at` is asked, so `row` holds the score's own bits."""
        for piece in self._pieces(with_squares=False):
            for points, weighted in piece._points():
                yield replace(points, row=piece.scores_at(points).view(np.int64)), weighted

    def curve(self, choose: Choice | None = None) -> Curve:
        return Curve.joined(self._chosen_points(choose) or [self._no_points()])

    def _no_points(self) -> Curve:
        nothing = {name: column[:0] for name, column in self.tables[0].items()}
        return _in_memory_ranking(self.size, nothing).curve()

    def scores_at(self, points: Curve) -> Array:
        return points.row.view(np.float64)

    def squared(self) -> Ranking:
        if self.squares is None:
            return self
        tables = [_without_squares(table) | {"weight": table["squares"]} for table in self.tables]
        return SpilledRanking(self.size, tables, self.cache)


def ranking_of(
    size: int, table: Table, cache: SortCache, squares: Callable[[], Column] | None = None
) -> Ranking:
    """The ranking of a table, spilled or not. `squares` gives that column when it is needed."""
    if isinstance(table["score"], Spilled):
        return SpilledRanking(size, [{**table, "squares": squares()} if squares else table], cache)
    ranking = _in_memory_ranking(size, {name: in_memory(own) for name, own in table.items()})
    ranking.cache, ranking.squares = cache, (lambda: in_memory(squares())) if squares else None
    return ranking


def _without_squares(table: Table) -> dict[str, Column]:
    return {name: column for name, column in table.items() if name != "squares"}


def _sort_input(size: int, rows: Chunk) -> SortInput:
    return SortInput(size, rows.get("segment"), rows["score"], rows["positive"])


def _in_memory_ranking(size: int, rows: Chunk) -> Ranking:
    squares = (lambda: rows["squares"]) if "squares" in rows else None
    amounts = {name: values for name, values in rows.items() if name not in _NOT_AMOUNTS}
    weight, count = rows.get("weight"), rows.get("count")
    return Ranking(_sort_input(size, rows), weight, count, squares=squares, amounts=amounts)


def _read(table: Table, rows: slice) -> Chunk:
    chunk = {name: column[rows] for name, column in table.items()}
    chosen = chunk.pop("chosen", None)
    return chunk if chosen is None or chosen.all() else _taken(chunk, np.flatnonzero(chosen))


def _chunks(tables: Sequence[Table]) -> Iterator[Chunk]:
    return (_read(table, rows) for table in tables for rows in chunks_of(len(table["score"])))


def _taken(rows: Chunk, at: Array) -> Chunk:
    return {name: values.take(at) for name, values in rows.items()}


def _joined(chunks: Iterable[Chunk]) -> Chunk:
    first, *others = parts = list(chunks)
    return (
        {name: np.concatenate([part[name] for part in parts]) for name in first}
        if others
        else first
    )


def _in_rank_order(size: int, tables: Sequence[Table]) -> Iterator[Chunk]:
    """Pieces that follow one another in rank order, each unsorted. No tie reaches across two."""
    length = sum(len(table["score"]) for table in tables)
    if length <= PIECE:
        yield _joined(_read(table, slice(None)) for table in tables)
        return
    if (pivots := _pivots(size, tables, length)) is None:
        return
    with ExitStack() as stack:
        files = {}
        for name, values in pivots.items():
            files[name] = ColumnFile(values.dtype)
            stack.callback(files[name].close)
        bounds = np.stack([_deal(size, chunk, pivots, files) for chunk in _chunks(tables)], axis=1)
        for index in range(len(bounds) - 1):
            own = {name: file.stretches(*bounds[index : index + 2]) for name, file in files.items()}
            if index % 2:
                yield _summed(own)
            else:
                yield from _in_rank_order(size, [own])


def _pivots(size: int, tables: Sequence[Table], length: int) -> Chunk | None:
    """Rows that split the rest about evenly, in rank order and with no tie. None for no rows."""
    count = min(2 * length // PIECE, MOST_PIVOTS)
    share = min(count * SAMPLED_PER_PIVOT / length, 1)
    random = np.random.default_rng(0)  # Even steps could fall in step with a periodic log.

    def sampled(chunk: Chunk) -> Chunk:
        rows = len(chunk["score"])
        return _taken(chunk, random.integers(max(rows, 1), size=int(np.ceil(share * rows))))

    sample = _joined(map(sampled, _chunks(tables)))
    if not len(sample["score"]):
        return None
    block = one_block(_sort_input(size, sample))
    evenly = np.arange(1, count + 1) * len(block.keys) // (count + 1)
    ties = np.unique(np.searchsorted(block.tie_bounds, evenly, side="right") - 1)
    return _taken(sample, block.row[block.tie_bounds[ties]])


def _deal(size: int, chunk: Chunk, pivots: Chunk, files: dict[str, ColumnFile]) -> Array:
    """Append the chunk's rows to the files in rank order, and give the bounds of its ranges there.

    The ranges alternate: the rows before a pivot, then those that tie with it. Sorting the pivots
    along with the rows shows where they fall.
    """
    length, start = len(chunk["score"]), files["score"].length
    keys: Chunk = {
        name: pivots[name] for name in ("segment", "score", "positive") if name in pivots
    }
    block = one_block(_sort_input(size, _joined([{name: chunk[name] for name in keys}, keys])))
    row = block.row
    is_pivot = row >= length
    at = np.flatnonzero(is_pivot)
    first, end = at, at + 1
    if block.tied is not None:
        tie = np.searchsorted(block.tie_bounds, at, side="right")
        first, end = block.tie_bounds[tie - 1], block.tie_bounds[tie]
    order = row[~is_pivot]
    for name, values in in_threads(lambda name: (name, chunk[name].take(order)), files):
        files[name].append(values)
    earlier_pivots = np.arange(len(at))
    inner = np.stack([first - earlier_pivots, end - earlier_pivots - 1], axis=1).ravel()
    return np.asarray(start + np.concatenate([[0], inner, [length]]))


def _summed(tie: Table) -> Chunk:
    """Rows that all tie, as one weighted row for each class that they have."""
    sums = []
    for chunk in _chunks([tie]):
        ones = np.ones(len(chunk["score"]), np.int64)
        sums.append(_by_class({"weight": ones, "count": ones} | chunk))
    return _by_class(_joined(sums))


def _by_class(tie: Chunk) -> Chunk:
    classes = [own for own in (tie["positive"], ~tie["positive"]) if own.any()]
    summed = _taken(tie, np.array([own.argmax() for own in classes]))
    for name in tie.keys() - _KEYS:
        summed[name] = np.array([tie[name][own].sum() for own in classes])
    return summed
