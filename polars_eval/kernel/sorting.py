"""The exact sort behind every ranking result: by segment, then by descending score.

NumPy sorts values many times faster than it sorts indices, so each row becomes one UInt64:

    | segment | leading bits of the score | row number | label |

Rows whose leading bits collide are then settled from their true scores, which the row number
finds. No two scores that differ are ever merged.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import in_threads

BLOCK = 1 << 17
"""Rows handled at a time, so that the working arrays stay in cache."""


@dataclass(frozen=True)
class SortInput:
    """The rows to sort, in `size` segments. `segment` is None where there is only one."""

    size: int
    segment: Array | None
    score: Array
    positive: Array

    @property
    def segments(self) -> Array:
        return np.zeros(len(self.score), np.uint8) if self.segment is None else self.segment


@dataclass
class Block:
    """Consecutive rows in rank order. No tie reaches across two blocks."""

    packing: Packing
    keys: Array
    tied: Array | None
    """Whether each row but the first ties with the one before; None where none does."""

    @classmethod
    def joined(cls, blocks: Sequence[Block]) -> Block:
        """Consecutive blocks as one."""
        keys, tied = np.concatenate([block.keys for block in blocks]), None
        if any(block.tied is not None for block in blocks):
            tied, start = np.zeros(len(keys) - 1, bool), 0
            for block in blocks:
                if block.tied is not None:
                    tied[start : start + len(block.tied)] = block.tied
                start += len(block.keys)
        return cls(blocks[0].packing, keys, tied)

    @property
    def row(self) -> Array:
        return self.packing.row(self.keys)

    @cached_property
    def positive(self) -> Array:
        return (self.keys.astype(np.uint8) & 1).view(bool)

    @cached_property
    def segments(self) -> slice:
        if not len(self.keys):
            return slice(0, 0)
        shift = self.packing.segment_shift
        return slice(int(self.keys[0]) >> shift, (int(self.keys[-1]) >> shift) + 1)

    @cached_property
    def segment_bounds(self) -> Array:
        ids = np.arange(self.segments.start, self.segments.stop, dtype=np.uint64)
        return np.append(
            np.searchsorted(self.keys, ids << self.packing.segment_shift), len(self.keys)
        )

    @cached_property
    def tie_bounds(self) -> Array:
        """Where each distinct score starts, followed by where the last one ends."""
        if self.tied is None:
            return np.arange(len(self.keys) + 1)
        return np.flatnonzero(np.concatenate([[True], ~self.tied, [True]]))


class Packing:
    """The bit layout of the sort keys, which depends on the rows, segments and score range."""

    def __init__(self, rows: SortInput) -> None:
        self.rows, self.length = rows, len(rows.score)
        self.score_shift = max(self.length - 1, 0).bit_length() + 1
        self.segment_shift = 64 - max(rows.size - 1, 0).bit_length()
        ends = [
            end for pair in in_threads(self._ends, _spans(self.length, 8 * BLOCK)) for end in pair
        ]
        extremes = np.array([min(ends, default=0), max(ends, default=0)], rows.score.dtype)
        self.signed = bool(extremes[0] < 0)
        low, self.high = self._ordered(extremes)
        spread = (int(self.high) - int(low)).bit_length()
        self.dropped = max(spread - (self.segment_shift - self.score_shift), 0)

    def _ends(self, span: slice) -> tuple[float, float]:
        return self.rows.score[span].min(), self.rows.score[span].max()

    def _ordered(self, score: Array) -> Array:
        """Integers in the order of the scores, with -0.0 equal to 0.0."""
        bits = score.view(f"i{score.itemsize}")
        ordered: Array = bits & np.iinfo(bits.dtype).max
        if self.signed:
            sign = bits >> (8 * score.itemsize - 1)
            ordered ^= sign
            ordered -= sign
        return ordered

    def _leading_bits(self, at: slice | Array) -> Array:
        ordered = self._ordered(self.rows.score[at])
        below_top: Array = np.subtract(self.high, ordered, out=ordered).view(f"u{ordered.itemsize}")
        below_top >>= self.dropped
        return below_top

    def keys(self, at: slice | Array, out: Array | None = None) -> Array:
        keys: Array = np.left_shift(self._leading_bits(at), self.score_shift, out, dtype=np.uint64)
        row = np.arange(2 * at.start, 2 * at.stop, 2) if isinstance(at, slice) else 2 * at
        keys |= row.view(np.uint64)
        keys |= self.rows.positive[at].view(np.uint8)
        if self.rows.segment is not None:
            segment = self.rows.segment[at]
            keys |= np.left_shift(segment, self.segment_shift, dtype=np.uint64, casting="unsafe")
        return keys

    def row(self, keys: Array) -> Array:
        row: Array = keys & ((1 << self.score_shift) - 1)
        row >>= 1
        return row.view(np.int64)

    def floor(self, keys: Array) -> Array:
        """The lowest key with the same segment and leading bits."""
        return keys >> self.score_shift << self.score_shift

    def all_keys(self) -> Array:
        keys = np.empty(self.length, np.uint64)
        list(in_threads(lambda span: self.keys(span, keys[span]), _spans(self.length, BLOCK // 2)))
        return keys

    def settle(self, keys: Array) -> Block:
        """Put rows whose leading bits collide in their true order, and find the true ties."""
        tied = (keys[1:] ^ keys[:-1]) < (1 << self.score_shift)
        if self.dropped and tied.any():
            collides = np.append(tied, False)
            collides[1:] |= tied
            at = np.flatnonzero(collides)
            score = self.rows.score.take(self.row(keys[at]))
            same_run = tied[at[:-1]]
            if len(unequal := np.flatnonzero(same_run & (score[1:] != score[:-1]))):
                run = np.concatenate([[0], np.cumsum(~same_run)])
                is_mixed = np.zeros(run[-1] + 1, bool)
                is_mixed[run[unequal]] = True
                mixed = np.flatnonzero(is_mixed.take(run))
                by_score = mixed[np.argsort(score[mixed])[::-1]]
                order = by_score[np.sort(run[by_score] << 32 | np.arange(len(mixed))) & 0xFFFFFFFF]
                keys[at[mixed]], score[mixed] = keys[at[order]], score[order]
                tied[at[:-1]] = same_run & (score[1:] == score[:-1])
        return Block(self, keys, tied if tied.any() else None)


def sorted_blocks(rows: SortInput) -> Iterator[Block]:
    """The rows in rank order, a block at a time."""
    packing = Packing(rows)
    keys = packing.all_keys()
    _sort(keys)
    cuts = np.unique([0, *np.searchsorted(keys, packing.floor(keys[::BLOCK])), len(keys)])
    yield from in_threads(packing.settle, [keys[start:stop] for start, stop in pairwise(cuts)])


def one_block(rows: SortInput) -> Block:
    """All the rows in rank order."""
    packing = Packing(rows)
    keys = packing.all_keys()
    _sort(keys)
    return packing.settle(keys)


def _sort(keys: Array) -> None:
    """Sort in place, partitioning first so that each thread gets a part of its own."""
    parts = [keys]
    while len(parts) < pl.thread_pool_size() and len(parts[0]) > 2 * BLOCK:
        list(in_threads(lambda part: part.partition(len(part) // 2), parts))
        parts = [half for part in parts for half in np.split(part, [len(part) // 2])]
    list(in_threads(np.ndarray.sort, parts))


def _spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
