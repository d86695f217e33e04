"""The measures of rows whose cells are told apart by one integer, their code."""

from __future__ import annotations

from collections.abc import Sequence
from threading import Lock
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array
from polars_eval.kernel.sorting import sort_in_place
from polars_eval.reduction.aggregates import Aggregate
from polars_eval.reduction.codes import CODE, Code, flag_as
from polars_eval.state.columns import fold_of

MOST_MASKS = 24
"""With no more codes than this, the rows of each are counted fastest as the bits of a mask."""
MOST_COUNTED = 1 << 20
"""With more codes than this, an array of their counts outgrows the cache, and a sort is faster."""
MOST_HASHED = 4096
"""With more codes than this, a streaming `group_by` takes several times longer for each row."""
MOST_INPUTS = 3
"""With fewer codes, NumPy is the faster only for this many measures that read a value."""

Found: TypeAlias = tuple[Array, list[pl.Series]]
"""The codes that occur, and each measure for those."""


def aggregated(
    rows: pl.LazyFrame, keys: pl.DataFrame, code: Code, measures: Sequence[Aggregate]
) -> Found:
    """`keys` has the keys of each row, and `code` reads those.

    Polars pays more than NumPy does to find a row's cell, but less to add each value to it.
    """
    inputs = sum(measure.values is not None for measure in measures)
    if not inputs and code.span <= MOST_MASKS:
        return _by_masks(keys, code, measures)
    if not inputs and code.span > min(MOST_COUNTED, keys.height):
        return _by_sorting(keys, code, measures)
    rows = pl.concat([rows, keys.lazy()], how="horizontal").with_columns(code.expr)
    in_runs = inputs and keys.width == 1 and keys.to_series().is_sorted(nulls_last=True)
    hashing_pays = inputs > MOST_INPUTS and code.span <= MOST_HASHED
    arrays_outgrow_rows = max(inputs, 2) * code.span > 2 * keys.height
    if not (in_runs or hashing_pays or arrays_outgrow_rows):
        return _in_arrays(rows, code.span, measures)
    cells = (rows.set_sorted(CODE) if in_runs else rows).group_by(CODE)  # Runs need no hashing.
    codes, *found = cells.agg(each.expr for each in measures).collect(engine="streaming")
    return codes.to_numpy(), found


def _by_masks(keys: pl.DataFrame, code: Code, measures: Sequence[Aggregate]) -> Found:
    cells = code.decode(np.arange(code.span))
    masks = (
        pl.all_horizontal(pl.col(key.name).eq_missing(pl.lit(key[at], key.dtype)) for key in cells)
        for at in range(code.span)
    )
    sums = keys.lazy().select(mask.sum().alias(str(at)) for at, mask in enumerate(masks))
    counts = np.array(sums.collect(engine="streaming").row(0), np.int64)
    found = np.flatnonzero(counts)
    return found, [pl.Series(each.name, counts[found]) for each in measures]


def _by_sorting(keys: pl.DataFrame, code: Code, measures: Sequence[Aggregate]) -> Found:
    column = keys.lazy().select(code.expr).collect(engine="streaming").to_series()
    codes = column.to_numpy(writable=True)
    sort_in_place(codes)
    ends = np.flatnonzero(np.append(codes[1:] != codes[:-1], True))
    counts = np.diff(ends, prepend=-1)
    return codes.take(ends), [pl.Series(each.name, counts) for each in measures]


def _in_arrays(rows: pl.LazyFrame, span: int, measures: Sequence[Aggregate]) -> Found:
    """Polars streams each row's code and values, and NumPy folds each morsel while it is in cache.

    The arrays have a place for every code. Polars calls from all its threads, which share them.
    """
    inputs = {}
    for each in measures:
        if (values := each.values) is not None:
            values = flag_as(values, pl.Float64) if each.counts else values
            is_sum = fold_of(each.name) == "sum"
            inputs[each.name] = values.fill_null(strategy="zero") if is_sum else values
    query = rows.select(CODE, **inputs)
    schema = query.collect_schema()
    length = _Sum(span, np.int64)
    folds = {
        name: _Sum(span, np.float64 if schema[name].is_float() else np.int64)
        if fold_of(name) == "sum"
        else _Extreme(span, fold_of(name) == "max")
        for name in inputs
    }

    def add(morsel: pl.DataFrame) -> pl.DataFrame:
        codes = morsel.get_column(CODE).to_numpy().astype(np.intp)
        length.count(codes)
        with np.errstate(all="ignore"):  # Each thread has its own setting.
            for name, fold in folds.items():
                fold.add(codes, morsel.get_column(name))
        return morsel.clear()

    query.map_batches(add, streamable=True).collect(engine="streaming")
    found = np.flatnonzero(length.values)
    dtypes = rows.select(each.expr for each in measures).collect_schema()
    return found, [
        pl.Series(name, folds.get(each.name, length).at(found)).cast(dtype)
        for each, (name, dtype) in zip(measures, dtypes.items(), strict=True)
    ]


class _Sum:
    def __init__(self, span: int, dtype: type[np.generic]) -> None:
        self.values, self.lock = np.zeros(span, dtype), Lock()

    def _is_short(self, codes: Array) -> bool:
        """Whether a morsel can afford an array of its own, so that threads need not take turns."""
        return len(self.values) <= len(codes)

    def merge(self, part: Array) -> None:
        with self.lock:
            self.values += part.astype(self.values.dtype, copy=False)

    def count(self, codes: Array) -> None:
        if self._is_short(codes):
            self.merge(np.bincount(codes, minlength=len(self.values)))
            return
        with self.lock:
            np.add.at(self.values, codes, 1)

    def add(self, codes: Array, column: pl.Series) -> None:
        values = column.to_numpy()
        # `bincount` adds floats, which would round large integers.
        if self._is_short(codes) and not column.dtype.is_integer():
            self.merge(np.bincount(codes, values, len(self.values)))
            return
        values = values.astype(self.values.dtype, copy=False)
        with self.lock:
            np.add.at(self.values, codes, values)

    def at(self, codes: Array) -> pl.Series:
        return pl.Series(self.values[codes])


class _Extreme:
    """The largest or the smallest float of each cell. NaN stands for none."""

    def __init__(self, span: int, largest: bool) -> None:
        self.values, self.lock = np.full(span, np.nan), Lock()
        self.within: np.ufunc = np.less_equal if largest else np.greater_equal
        self.fold: np.ufunc = np.fmax if largest else np.fmin

    def add(self, codes: Array, column: pl.Series) -> None:
        values = column.to_numpy()
        # Few rows set a record. A stale one, which another thread has since beaten, does no harm.
        beyond = np.flatnonzero(~self.within(values, self.values.take(codes)))
        with self.lock:
            self.fold.at(self.values, codes.take(beyond), values.take(beyond))

    def at(self, codes: Array) -> pl.Series:
        return pl.Series(self.values[codes], nan_to_null=True)
