"""Tables of cells: rows grouped by segment and by a few keys, with measures that merge.

A measure's name begins with its fold (`sum`, `min` or `max`); every other column is a key.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl

from polars_eval.state import moments
from polars_eval.state.arrays import Array

SEGMENT = "segment"
CELLS = "cells"

ROWS = "sum rows"
N = "sum n"
# With weights only. Without them, N stands for all three.
LIVE = "sum live"
MASS = "sum mass"
MASS_SQUARED = "sum mass^2"

FOLDS = ("sum ", "min ", "max ")


def is_measure(name: str) -> bool:
    return name.startswith(FOLDS)


def keys_of(cells: pl.DataFrame) -> list[str]:
    return [name for name in cells.columns if not is_measure(name)]


def mass_of(cells: pl.DataFrame) -> str:
    return MASS if MASS in cells.columns else N


def fold(name: str, values: pl.Expr) -> pl.Expr:
    folded: pl.Expr = getattr(values, name[:3])()
    return folded.alias(name)


def engine_for(rows: pl.DataFrame) -> Literal["in-memory", "streaming"]:
    """The streaming engine groups several times faster, but takes half a millisecond to start."""
    return "in-memory" if rows.height * rows.width < 100_000 else "streaming"


def grouped(
    rows: pl.LazyFrame, keys: Mapping[str, pl.Expr], measures: Sequence[pl.Expr]
) -> pl.LazyFrame:
    if not keys:
        return rows.select(measures)
    return rows.group_by([key.alias(name) for name, key in keys.items()]).agg(measures)


def merge(cells: pl.DataFrame) -> pl.DataFrame:
    """Cells with equal keys, made one."""
    keys = keys_of(cells)
    cells = moments.align(cells, keys, mass_of(cells))
    measures = [fold(name, pl.col(name)) for name in cells.columns if is_measure(name)]
    merged = grouped(cells.lazy(), {name: pl.col(name) for name in keys}, measures)
    return merged.select(cells.columns).collect(engine=engine_for(cells))


def as_lists(table: pl.DataFrame, segment: Array, size: int) -> pl.Series:
    """Each segment's rows as a List of Structs. `segment` is ascending."""
    rows = pl.DataFrame([pl.Series(SEGMENT, segment, pl.Int64), table.to_struct("row")])
    lists = rows.set_sorted(SEGMENT).group_by(SEGMENT).agg("row")
    every = pl.DataFrame({SEGMENT: np.arange(size)})
    found = every.join(lists, SEGMENT, "left", maintain_order="left")["row"]
    return found.fill_null(pl.lit([], found.dtype)) if found.has_nulls() else found


def distinct(keys: pl.DataFrame) -> pl.DataFrame:
    """The segments among these keys, in the order of a result."""
    if not keys.width:
        return pl.DataFrame()
    ordered = keys.lazy().unique().sort(keys.columns, nulls_last=True)
    return ordered.collect(engine=engine_for(keys))


def index_in(keys: pl.DataFrame, segments: pl.DataFrame) -> Array:
    """Each row's place in `segments`, in the narrowest unsigned type."""
    dtype = np.min_scalar_type(max(segments.height - 1, 0))
    if (codes := _dense_codes(keys, segments)) is not None:
        code, span = codes
        rows = keys.lazy().select(code).collect(engine=engine_for(keys)).to_series().to_numpy()
        if span == segments.height:
            return rows
        places = np.zeros(span, dtype)
        places[segments.select(code).to_series().to_numpy()] = np.arange(segments.height)
        return places.take(rows)
    numbered = segments.with_columns(pl.Series(SEGMENT, np.arange(segments.height, dtype=dtype)))
    found = keys.lazy().join(
        numbered.lazy(), keys.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return found.select(SEGMENT).collect(engine=engine_for(keys)).to_series().to_numpy()


def _dense_codes(keys: pl.DataFrame, segments: pl.DataFrame) -> tuple[pl.Expr, int] | None:
    """For keys that are integers underneath, a number that rises with the segment: no hashing."""
    code, span = None, 1
    for column in segments:
        dtype = column.dtype
        if not (
            dtype.is_signed_integer()
            or dtype in (pl.UInt8, pl.UInt16, pl.UInt32, pl.Enum, pl.Date, pl.Boolean)
        ):
            return None
        values = column.to_physical().cast(pl.Int64, strict=False)
        low, high = values.min(), values.max()
        if not isinstance(low, int) or not isinstance(high, int) or dtype == pl.Int128:
            return None
        own, width = pl.col(column.name).to_physical().cast(pl.Int64), high - low + 1
        own = own - low if low else own
        if column.has_nulls():
            own, width = own.fill_null(width), width + 1
        code, span = own if code is None else code * width + own, span * width
        if span > max(keys.height, 1000):
            return None
    assert code is not None
    return code.cast(
        pl.UInt8 if span <= 1 << 8 else pl.UInt16 if span <= 1 << 16 else pl.UInt32
    ), span
