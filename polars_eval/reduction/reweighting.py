"""Giving the reduced rows of each segment another weight, with no second pass over the rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import mapped
from polars_eval.reduction.reduced import Reduced
from polars_eval.state import columns
from polars_eval.state.columns import ROW_WEIGHT, SEGMENT


def reweighted(reduced: Reduced, factor: Array, weighted: bool) -> Reduced:
    """What a task would give whose weights were multiplied by the `factor` of each row's segment.

    `weighted` says whether the rows have weights already. The result always has them.
    """
    tables = {}
    for name, table in reduced.tables.items():
        if not weighted:
            table = table.with_columns(**columns.with_unit_weights(table))
        own = pl.Series(factor[table[SEGMENT].to_numpy()])
        powers = {measure: columns.weight_power(measure) for measure in columns.totals_of(table)}
        tables[name] = table.with_columns(table[m] * own**p for m, p in powers.items() if p)
    kept = reduced.kept
    if kept:
        weight = mapped(factor.take, kept.columns[SEGMENT])
        if ROW_WEIGHT in kept:
            weight = mapped(np.multiply, weight, kept.columns[ROW_WEIGHT])
        kept |= {ROW_WEIGHT: weight}
    return replace(reduced, tables=tables, kept=kept)
