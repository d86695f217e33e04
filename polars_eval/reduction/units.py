"""For a kind of task whose unit spans rows: which rows make each unit, and what they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.partitions import Partition
from polars_eval.reduction import cells
from polars_eval.reduction.codes import Code
from polars_eval.state.needs import Needs


@dataclass(frozen=True)
class Items:
    """All the rows of a scan, before those of each unit are collapsed into one."""

    table: pl.DataFrame
    models: Sequence[tuple[Settings, Mapping[str, str]]]
    """Each model's settings, and the column in each of its roles."""
    needs: Needs
    shared: Mapping[str, str]
    """The keys and the cluster, which must not vary within a unit, with the user's name of each."""
    groups: Sequence[str]
    """The keys that split units instead, as each group of an expression is the whole data."""


def partition_by(ids: pl.DataFrame) -> Partition:
    """Number the distinct rows of `ids`, which are in any order. Null is a value like any other."""
    # A code that no row has costs as much as a unit, so sparse codes are no gain.
    if (code := Code.of(ids, ids.height // 2)) is not None:
        return Partition(_column(ids, code.expr), code.span)
    # Most logs keep a unit's rows together, so only the first row of each run needs hashing.
    starts_run = _column(ids, pl.any_horizontal(pl.all().ne_missing(pl.all().shift())))
    starts = np.append(0, np.flatnonzero(starts_run[1:]) + 1)[: ids.height]
    runs = ids[starts] if len(starts) < ids.height // 2 else ids
    first = _column(runs.with_row_index("row"), pl.col("row").min().over(runs.columns))
    is_first = first == np.arange(len(first), dtype=np.uint32)
    number = np.cumsum(is_first, dtype=np.uint32).take(first) - np.uint32(1)
    if runs is not ids:
        number = np.repeat(number, np.diff(starts, append=ids.height))
    return Partition(number, int(is_first.sum()))


def first_to_vary(column: pl.Series, of_units: pl.Series, units: Partition) -> int | None:
    """A row whose value differs from that of its unit, if there is one."""
    rows = pl.DataFrame([column.alias("value"), pl.Series("unit", units.number)])
    differs = pl.lit(of_units).gather(pl.col("unit")).ne_missing(pl.col("value"))
    found = cells.selected(rows.lazy().select(differs), rows).to_series()
    return found.arg_max() if found.any() else None


def _column(table: pl.DataFrame, values: pl.Expr) -> Array:
    return cells.selected(table.lazy().select(values), table).to_series().to_numpy()
