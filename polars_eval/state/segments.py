"""Renumbering the segments of cells and kept rows, and keeping only some of them."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import Kept, mapped
from polars_eval.state.columns import SEGMENT

Tables: TypeAlias = dict[str, pl.DataFrame]


def renumbered(tables: Tables, kept: Kept, places: Array) -> tuple[Tables, Kept]:
    """`places` has the new number of each segment."""
    tables = {
        name: table.with_columns(pl.Series(SEGMENT, places[table[SEGMENT].to_numpy()], pl.Int64))
        for name, table in tables.items()
    }
    if SEGMENT in kept:
        kept |= {SEGMENT: mapped(places.take, kept.columns[SEGMENT])}
    return tables, kept


def only_chosen(
    tables: Tables, kept: Kept, chosen: Array, rows: Array | None = None
) -> tuple[Tables, Kept]:
    """The segments that a mask chooses, numbered from 0.

    `rows` are the indexes of their kept rows, for a caller that has found them for several models.
    """
    tables = {name: own.filter(chosen[own[SEGMENT].to_numpy()]) for name, own in tables.items()}
    if kept:
        rows = np.flatnonzero(chosen.take(kept[SEGMENT])) if rows is None else rows
        kept = Kept({name: values.take(rows) for name, values in kept.items()})
    places = (np.cumsum(chosen) - chosen).astype(np.min_scalar_type(len(chosen)))
    return renumbered(tables, kept, places)
