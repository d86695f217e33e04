"""The exact sort behind every ranking result: by segment, then by descending score.

NumPy sorts values many times faster than it sorts indices, so each row becomes one UInt64:

    | segment | leading bits of the score | row number | label |

Rows whose leading bits collide are then settled from their true scores, which the row number
finds. No two scores that differ are ever merged.

The keys are sorted as Float64, which is a fifth faster on processors that have AVX2 but not
AVX-512. Positive floats are in the order of their bits, so only the sign bit is lost.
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
        return slice(self.packing.segment(self.keys[0]), self.packing.segment(self.keys[-1]) + 1)

    @cached_property
    def segment_bounds(self) -> Array:
        ids = np.arange(self.segments.start, self.segments.stop, dtype=np.uint64)
        starts = (ids << self.packing.segment_shift) + self.packing.lowest
        return np.append(np.searchsorted(self.keys, starts), len(self.keys))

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
        # A thousandth of the range stays unused at each end, so that no key is subnormal or NaN.
        unused = rows.size // 1000 + 1
        self.segment_shift = 63 - (rows.size + 2 * unused - 1).bit_length()
        self.lowest = unused << self.segment_shift
        ends = [
            end for pair in in_threads(self._ends, _spans(self.length, 8 * BLOCK)) for end in pair
        ]
        extremes = np.array([min(ends, default=0), max(ends, default=0)], rows.score.dtype)
        self.signed, self.above_zero = bool(extremes[0] < 0), bool(extremes[0] > 0)
        low, self.high = self._ordered(extremes)
        spread = (int(self.high) - int(low)).bit_length()
        self.dropped = max(spread - (self.segment_shift - self.score_shift), 0)

    def _ends(self, span: slice) -> tuple[float, float]:
        return self.rows.score[span].min(), self.rows.score[span].max()

    def _ordered(self, score: Array) -> Array:
        """Integers in the order of the scores, with -0.0 equal to 0.0."""
        bits = score.view(f"i{score.itemsize}")
        if self.above_zero:
            return bits
        ordered: Array = bits & np.iinfo(bits.dtype).max
        if self.signed:
            sign = bits >> (8 * score.itemsize - 1)
            ordered ^= sign
            ordered -= sign
        return ordered

    def _leading_bits(self, at: slice) -> Array:
        ordered = self._ordered(self.rows.score[at])
        below_top: Array = (self.high - ordered).view(f"u{ordered.itemsize}")
        below_top >>= self.dropped
        return below_top

    def _write_keys(self, at: slice, keys: Array) -> None:
        np.left_shift(self._leading_bits(at), self.score_shift, keys, dtype=np.uint64)
        keys |= np.arange(self.lowest + 2 * at.start, self.lowest + 2 * at.stop, 2).view(np.uint64)
        keys |= self.rows.positive[at].view(np.uint8)
        if self.rows.segment is not None:
            segment = self.rows.segment[at]
            keys += np.left_shift(segment, self.segment_shift, dtype=np.uint64, casting="unsafe")

    def segment(self, key: np.uint64) -> int:
        return (int(key) - self.lowest) >> self.segment_shift

    def row(self, keys: Array) -> Array:
        row: Array = keys & ((1 << self.score_shift) - 1)
        row >>= 1
        return row.view(np.int64)

    def floor(self, keys: Array) -> Array:
        """The lowest key with the same segment and leading bits."""
        return keys >> self.score_shift << self.score_shift

    def sorted_keys(self) -> Array:
        keys, spans = np.empty(self.length, np.uint64), _spans(self.length, BLOCK)
        list(in_threads(lambda span: self._write_keys(span, keys[span]), spans))
        sort_in_place(keys.view(np.float64), _segment_cuts(self.rows.segment))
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
    keys = packing.sorted_keys()
    # Many short NumPy calls follow for each block. In shorter blocks, they would wait for the GIL.
    starts = np.searchsorted(keys, packing.floor(keys[:: 2 * BLOCK]))
    cuts = np.unique([0, *starts, len(keys)])
    yield from in_threads(packing.settle, [keys[start:stop] for start, stop in pairwise(cuts)])


def one_block(rows: SortInput) -> Block:
    """All the rows in rank order."""
    packing = Packing(rows)
    return packing.settle(packing.sorted_keys())


def _segment_cuts(segment: Array | None) -> list[int]:
    """If the rows are in order of segment, some places where one starts, about a block apart."""
    if segment is None or len(segment) <= BLOCK:
        return []
    in_order = all((own[1:] >= own[:-1]).all() for own in (segment[::1000], segment))
    return list(np.unique(np.searchsorted(segment, segment[::BLOCK]))) if in_order else []


def sort_in_place(keys: Array, cuts: Sequence[int] = ()) -> None:
    """Sort between the cuts, halving long parts so that each thread gets its own."""
    parts, most = np.split(keys, cuts), max(len(keys) // pl.thread_pool_size() + 1, 2 * BLOCK)
    while long := [part for part in parts if len(part) > most]:
        list(in_threads(lambda part: part.partition(len(part) // 2), long))
        halves = [half for part in long for half in np.split(part, [len(part) // 2])]
        parts = halves + [part for part in parts if len(part) <= most]
    list(in_threads(np.ndarray.sort, parts))


def _spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
