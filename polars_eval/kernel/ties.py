"""Counting the rows of common scores in place of sorting them.

Trees and rounding give millions of rows a few hundred scores. A sample shows which those are.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from polars_eval.kernel import sorting
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.sorting import SortInput
from polars_eval.kernel.threads import in_threads

SAMPLE = 1 << 13
"""The rows that are sampled. An input under eight times as long is simply sorted."""
SLOT_BITS = 16
MULTIPLIER = 0x9E3779B97F4A7C15
"""This is Fibonacci hashing: the leading bits of the product depend on all those of the score."""


class Collapsed(NamedTuple):
    """A row for each segment, common score and label, and then the rows that have other scores."""

    rows: SortInput
    repeats: Array
    """How many of the original rows each stands for."""
    sums: dict[str, Array]
    row: Array
    """The number of an original row with the same score."""


def common_scores(rows: SortInput) -> Array | None:
    """The number of one row for each common score, or None where counting would not save time."""
    length = len(rows.score)
    if length < 8 * SAMPLE:
        return None
    step = length // SAMPLE
    _, first, seen = np.unique(rows.score[::step], return_index=True, return_counts=True)
    rare = np.count_nonzero(seen == 1)  # Good and Turing's estimate of the rows that it misses.
    return first * step if rare < SAMPLE / 8 and 16 * rows.size * len(first) < length else None


def collapsed(rows: SortInput, common: Array, amounts: Mapping[str, Array]) -> Collapsed:
    """Count the rows that have the scores of the rows numbered `common`, and sum their amounts."""
    scores, width = rows.score.take(common), 2 * len(common)
    cells, code = rows.size * width, np.zeros(1 << SLOT_BITS, np.intp)
    code[_slots(scores)] = np.arange(len(scores))  # A score that loses its slot is left unmerged.
    step = max(sorting.BLOCK // 2, 4 * cells)

    def count(start: int) -> tuple[Array, list[Array]]:
        cell, others = np.empty(min(step, len(rows.score) - start), np.intp), []
        for at in range(0, len(cell), sorting.BLOCK // 2):
            own = cell[at : at + sorting.BLOCK // 2]
            part = slice(start + at, start + at + len(own))
            code.take(_slots(rows.score[part]), out=own, mode="wrap")  # The default mode copies.
            other = np.flatnonzero(scores.take(own) != rows.score[part])
            own += own + rows.positive[part]
            if rows.segment is not None:
                own += np.multiply(rows.segment[part], width, dtype=np.intp, casting="unsafe")
            own[other] = cells
            others.append(other + part.start)
        totals = [np.bincount(cell, minlength=cells + 1)]
        for values in amounts.values():
            totals.append(np.zeros(cells + 1, np.promote_types(values.dtype, np.int64)))
            np.add.at(totals[-1], cell, values[start : start + len(cell)].astype(totals[-1].dtype))
        return np.concatenate(others), totals

    others, totals = zip(*in_threads(count, range(0, len(rows.score), step)), strict=True)
    other = np.concatenate(others)
    counts, *sums = (np.sum(parts, axis=0) for parts in zip(*totals, strict=True))
    filled = np.flatnonzero(counts[:-1])
    row = np.concatenate([common.take(filled % width // 2), other])
    segment = None if rows.segment is None else np.append(filled // width, rows.segment[other])
    positive = np.append(filled % 2 == 1, rows.positive[other])
    return Collapsed(
        SortInput(rows.size, segment, rows.score.take(row), positive),
        np.append(counts[filled], np.ones(len(other), np.int64)),
        {
            n: np.append(own[filled], amounts[n][other])
            for n, own in zip(amounts, sums, strict=True)
        },
        row,
    )


def _slots(scores: Array) -> Array:
    bits = scores.view(f"u{scores.itemsize}")
    product = np.multiply(bits, np.uint64(MULTIPLIER), dtype=np.uint64)
    return np.asarray((product >> (64 - SLOT_BITS)).view(np.intp))
