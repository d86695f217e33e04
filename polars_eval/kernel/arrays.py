"""Array arithmetic by segment. NaN stands for undefined.

Values lie along the last axis. Any axes before it are bootstrap resamples, so one formula serves
the estimate and its resamples.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def ratio(top: Array | float, bottom: Array | float) -> Array:
    """`top / bottom`, undefined where `bottom` is zero."""
    with np.errstate(all="ignore"):
        quotient = np.asarray(np.true_divide(top, bottom))
    np.copyto(quotient, np.nan, where=bottom == 0)
    return quotient


def sum_by(values: Array, group: Array, size: int) -> Array:
    """The sum of `values` in each of `size` groups."""
    if size == 1:
        return np.asarray(values.sum(axis=-1, keepdims=True))
    if values.ndim == 1:
        total = np.zeros(size, values.dtype)
        np.add.at(total, group, values)
        return total
    if (group[1:] < group[:-1]).any():
        order = np.argsort(group, kind="stable")
        values, group = values.take(order, axis=-1), group[order]
    return fold_runs(np.add, values, bounds_of(group, size))


def bounds_of(sorted_group: Array, size: int) -> Array:
    """Where each group starts, followed by where the last one ends."""
    return np.searchsorted(sorted_group, np.arange(size + 1))


def group_of(bounds: Array) -> Array:
    """The group of each entry. This is the inverse of `bounds_of`."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def fold_runs(fold: np.ufunc, values: Array, bounds: Array) -> Array:
    """`fold` over each run between `bounds`; zero for an empty run."""
    filled = np.flatnonzero(np.diff(bounds))
    folded = np.zeros((*values.shape[:-1], len(bounds) - 1), values.dtype)
    if len(filled):
        folded[..., filled] = fold.reduceat(values, bounds[filled], axis=-1)
    return folded


def running_sum(values: Array, bounds: Array) -> Array:
    """The cumulative sum within each run.

    Subtracting offsets from one long float sum would let a heavy segment round a light one away,
    so runs of equal length are stacked and summed on their own.
    """
    lengths = np.diff(bounds)
    if len(lengths) == 1:
        return np.cumsum(values, axis=-1)
    if values.dtype.kind == "i":
        starts, sums = bounds[:-1][lengths > 0], values.copy()
        sums[starts[1:]] -= np.add.reduceat(values, starts)[:-1]
        return np.cumsum(sums, out=sums)
    sums = np.empty_like(values)
    order = np.argsort(lengths)
    for runs in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if len(order) else ():
        first, length = bounds[runs[0]], lengths[runs[0]]
        at = (
            slice(first, first + length)
            if len(runs) == 1
            else bounds[runs, None] + np.arange(length)
        )
        sums[..., at] = np.cumsum(values[..., at], axis=-1)
    return sums


def run_starts(*columns: Array) -> Array:
    """Where a new run of equal rows begins."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changed)


def as_series(name: str, values: Array) -> pl.Series:
    """A result column, with null for undefined."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return pl.Series(name, values)
    return pl.Series(name, np.where(np.isinf(values), np.nan, values), nan_to_null=True)


def effective_size(weight: Array, squares: Array) -> Array:
    """Kish's (Σw)² / Σw²: how many rows of equal weight would be as informative."""
    return np.asarray(np.nan_to_num(weight * ratio(weight, squares)))
