"""Splitting numbered rows into parts that fit the cache, with each number's rows in one part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from polars_eval.kernel import sorting
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import in_threads

R = TypeVar("R")

MOST_BUCKETS = 256


class Partition:
    """Rows that are numbered from 0 to below `size`. A number need not have any."""

    def __init__(self, number: Array, size: int) -> None:
        self.number, self.size = number, size
        self.is_sorted = bool((number[1:] >= number[:-1]).all())

    def samples(self, counts: Array) -> Array:
        """The index of one row of each number, given their `counts`. With none, it is any row."""
        if self.is_sorted:
            return np.asarray(np.maximum(np.cumsum(counts) - 1, 0))
        found = np.full(self.size, -1)
        for start in range(0, len(self.number), step := max(sorting.BLOCK, 4 * self.size)):
            own = self.number[start : start + step].astype(np.intp, copy=False)
            found[own] = np.arange(start, start + len(own))
            if np.count_nonzero(found >= 0) == np.count_nonzero(counts):
                break
        return found.clip(min=0)

    def map(self, work: Callable[..., R], columns: Sequence[Array]) -> Iterator[R]:
        """`work(size, number, *columns)` for consecutive ranges of numbers, at least once.

        A part has `size` numbers, which it counts from 0. Its rows come in no particular order.
        """

        def run(part: tuple[int, int, list[list[Array]]]) -> R:
            first, end, pieces = part
            number, *own = (np.concatenate(each) if len(each) > 1 else each[0] for each in pieces)
            return work(end - first, np.subtract(number, first, dtype=np.intp), *own)

        split = self._slices if self.is_sorted else self._buckets
        return in_threads(run, split([self.number, *columns]))

    def _slices(self, columns: list[Array]) -> Iterator[tuple[int, int, list[list[Array]]]]:
        firsts = np.unique(self.number[:: sorting.BLOCK])[1:]
        cuts = [0, *np.searchsorted(self.number, firsts).tolist(), len(self.number)]
        ranges = pairwise([0, *firsts.tolist(), self.size])
        for (first, end), (start, stop) in zip(ranges, pairwise(cuts), strict=True):
            yield first, end, [[column[start:stop]] for column in columns]

    def _buckets(self, columns: list[Array]) -> Iterator[tuple[int, int, list[list[Array]]]]:
        """Each chunk of rows is put in order of its buckets while it is in cache.

        That is several times faster than to gather each bucket's rows from the whole column.
        """
        length, bits = len(self.number), (sorting.BLOCK - 1).bit_length()
        width = -(-self.size // min(length // sorting.BLOCK + 1, MOST_BUCKETS))
        firsts = range(0, self.size, width)
        floors = np.arange(len(firsts) + 1, dtype=np.uint32) << bits
        moved = [np.empty_like(column) for column in columns]

        def arrange(start: int) -> list[int]:
            chunk = slice(start, start + sorting.BLOCK)
            keys = self.number[chunk].astype(np.uint32) // width << bits
            keys |= np.arange(len(keys), dtype=np.uint32)
            keys.sort()
            rows = np.bitwise_and(keys, (1 << bits) - 1, dtype=np.intp)
            for column, target in zip(columns, moved, strict=True):
                # The copy pulls the chunk into cache. The default mode would copy the result too.
                column[chunk].copy().take(rows, out=target[chunk], mode="clip")
            return list((start + np.searchsorted(keys, floors)).tolist())

        bounds = list(in_threads(arrange, range(0, length, sorting.BLOCK)))
        for at, first in enumerate(firsts):
            pieces = [[column[own[at] : own[at + 1]] for own in bounds] for column in moved]
            yield first, min(first + width, self.size), pieces
