"""One pass over a side's rows, which gives each column's cells: its counts by segment and bin."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_eval.drift.bins import BIN, Bins
from polars_eval.inference.histograms import Histograms
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import interruptible
from polars_eval.reduction import cells
from polars_eval.reduction.aggregates import Aggregate
from polars_eval.reduction.reduced import Pile
from polars_eval.reduction.reducer import enforce
from polars_eval.rows.base import Batch, Rows
from polars_eval.state.columns import (
    ACTIVE,
    CLUSTER,
    ROW_WEIGHT,
    SEGMENT,
    SQUARED_WEIGHT,
    WEIGHT,
    N,
)


def staged_column(index: int) -> str:
    return f"column {index}"


def checked(batch: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """The batch with its weights as Float64 and null for NaN, once the usual guards have passed."""
    if not settings.weighted and not settings.clustered:
        return batch
    roles = {"weight": (pl.col(ROW_WEIGHT), batch.schema[ROW_WEIGHT])} if settings.weighted else {}
    rows = Rows(settings, roles, Batch(all_finite=not roles))
    guards = rows.guards(()) + [rows.cluster_guard(pl.col(CLUSTER))] * settings.clustered
    enforce(guards, batch)
    if rows.weight is None:
        return batch
    return batch.with_columns(rows.weight.fill_nan(None).alias(ROW_WEIGHT))


def count(
    batches: Iterable[pl.DataFrame], keys: Sequence[str], columns: Sequence[Bins]
) -> list[pl.DataFrame]:
    """The cells of each column, keyed by `keys`, the bin and any cluster. Batches are `checked`."""
    piles: list[Pile[pl.DataFrame]] = [
        Pile(lambda parts: cells.merge(pl.concat(parts)), len) for _ in columns
    ]
    for batch in batches:
        for index, bins in interruptible(enumerate(columns)):
            rows = batch.with_columns(
                bins.keys(bins.checked(batch[staged_column(index)])).alias(BIN)
            )
            piles[index].add(bins.numbered(_grouped(rows, keys)))
    return [pile.merged() for pile in piles]


def _grouped(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    by = {name: pl.col(name) for name in (*keys, BIN, CLUSTER) if name in rows.columns}
    if ROW_WEIGHT not in rows.columns:
        table = cells.grouped(rows.lazy(), by, [Aggregate(N)], cells.engine_for(rows))
        return table.with_columns(
            pl.col(N).alias(name) for name in (ACTIVE, WEIGHT, SQUARED_WEIGHT)
        )
    weight = pl.col(ROW_WEIGHT)
    measures = [
        Aggregate(N, weight.is_not_null(), counts=True),
        Aggregate(ACTIVE, weight > 0, counts=True),
        Aggregate(WEIGHT, weight),
        Aggregate(SQUARED_WEIGHT, weight * weight),
    ]
    return cells.grouped(rows.lazy(), by, measures, cells.engine_for(rows))


@dataclass(frozen=True)
class BinCounts:
    """One column's cells on one side. `bins` has the bin of each, out of `width`."""

    cells: pl.DataFrame
    bins: Array
    width: int

    @classmethod
    def of_both(
        cls, bins: Bins, old: pl.DataFrame, new: pl.DataFrame
    ) -> tuple[BinCounts, BinCounts]:
        final = bins.final(old, new)
        first, second = (cls(s, final[s[BIN].to_numpy()], int(final.max()) + 1) for s in (old, new))
        return first, second

    def by_segment(self, keys: pl.DataFrame, index: Array, size: int) -> tuple[Array, Histograms]:
        """`n` and the histogram of `size` segments. `index` has that of each row of `keys`."""
        own = self.cells.select(keys.columns)
        segment = index[cells.index_in(own, keys) if keys.width else np.zeros(len(self.bins), int)]
        place = segment * self.width + self.bins

        def summed(measure: str) -> Array:
            sums = np.bincount(place, self.cells[measure].to_numpy(), size * self.width)
            return sums.reshape(size, self.width).astype(np.float64, copy=False)

        products = self._products(segment, place, size) if CLUSTER in self.cells.columns else None
        histograms = Histograms(summed(ACTIVE), summed(WEIGHT), summed(SQUARED_WEIGHT), products)
        return summed(N).sum(axis=1).astype(np.int64), histograms

    def _products(self, segment: Array, place: Array, size: int) -> Array:
        from scipy.sparse import csr_array

        units = pl.DataFrame([pl.Series(SEGMENT, segment), self.cells[CLUSTER]])
        # A unit is a cluster's part of a segment. Its number is that of its first cell.
        first = pl.col("index").min().over(SEGMENT, CLUSTER)
        unit = units.with_row_index().select(first).to_series().to_numpy()
        weight, height = self.cells[WEIGHT].cast(pl.Float64).to_numpy(), self.cells.height
        by_place = csr_array((weight, (place, unit)), (size * self.width, height))
        by_bin = csr_array((weight, (unit, self.bins)), (height, self.width))
        return np.asarray((by_place @ by_bin).toarray().reshape(size, self.width, self.width))
