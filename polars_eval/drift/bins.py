"""The bins of one column, which the reference and the current rows share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs import arguments
from polars_eval.inputs.dtypes import (
    FLOATS,
    TIME_UNITS,
    common_dtype,
    is_number,
    is_text,
    result_dtype,
)
from polars_eval.kernel.arrays import Array, effective_size
from polars_eval.kernel.threads import in_threads
from polars_eval.metrics.evaluation import WEIGHTED_ROUNDING
from polars_eval.state.columns import ACTIVE, SQUARED_WEIGHT, WEIGHT

BIN = "bin"
MISSING, POOLED, FIRST_VALUE = range(3)
"""The numbers of the first bins. In a column that is cut at edges, only MISSING is special."""
DEFAULT_BINS = 10
MOST_BINS = 1000
MOST_VALUES = 50
"""How many values of a column that is not cut get a bin of their own."""
MOST_NEW_VALUES = 100_000
"""Once this many values that the reference lacks are counted, only frequent ones are added."""
BLOCK = 1 << 16
"""The rows that are compared with every edge while they are in the cache."""

Cuts = int | tuple[float, ...]
"""A number of quantile bins, or the inner edges."""


def parse_bins(bins: object) -> Cuts:
    given = arguments.as_list(bins)
    if len(given) == 1 and given[0] is bins:
        return arguments.integer("bins", bins, 2, MOST_BINS)
    edges = tuple(sorted({arguments.number("bins", edge) for edge in given}))
    if not 0 < len(edges) < MOST_BINS:
        raise EvalError(
            f"bins= has {len(edges):,} edges. Pass 1 to {MOST_BINS - 1} inner edges, as in "
            "bins=[0.2, 0.5], or a number of bins."
        )
    return edges


class Bins(ABC):
    """How a column's values are put in bins. `dtype` is the type in which both sides compare."""

    def __init__(self, name: str, dtype: pl.DataType) -> None:
        self.name, self.dtype = name, dtype

    def checked(self, values: pl.Series) -> pl.Series:
        """The values in a type that compares with the other side's.

        A side with nothing but missing values may have any type, as a CSV reader guesses one.
        """
        if values.dtype != pl.Null and common_dtype([values.dtype, self.dtype]) is not None:
            return values
        if self.dtype == pl.Date and values.dtype == pl.Datetime:
            return _as_dates(self.name, values)
        if not _all_missing(values):
            raise EvalError(
                f"{self.name!r} is {values.dtype} here, which does not compare with the "
                f"reference's {self.dtype}. Give both one type, as in "
                f"{as_code(self.name)}.cast(...)."
            )
        return pl.Series(dtype=self.dtype).clear(len(values))

    @abstractmethod
    def keys(self, values: pl.Series) -> pl.Series:
        """What to group a batch of rows by."""

    @abstractmethod
    def numbered(self, cells: pl.DataFrame) -> pl.DataFrame:
        """The cells of a batch, with a provisional bin number in place of each value of `keys`."""

    @abstractmethod
    def final(self, reference: pl.DataFrame, current: pl.DataFrame) -> Array:
        """The final bin of each provisional number, once the cells of all the rows are known."""


def bins_for(
    name: str, reference: pl.Series, weight: Array | None, current: pl.DataType, cuts: Cuts
) -> Bins:
    dtypes = [reference.dtype, current]
    if pl.Object in dtypes:
        raise EvalError(f"{name!r} holds Python objects. Convert them to numbers or text.")
    if common_dtype(dtypes) is None:
        if _all_missing(reference):
            dtypes = [current]
        elif reference.dtype == pl.Datetime and current == pl.Date:
            dtypes = [pl.Date()]
        else:  # `checked` converts or refuses the current rows, once it has seen their values.
            dtypes = [reference.dtype]
    dtype = _shared_dtype([dtype for dtype in dtypes if dtype != pl.Null] or [pl.Boolean()])
    if dtype.is_numeric() or dtype.is_temporal():
        return Ranges(name, dtype, reference, weight, cuts)
    return Categories(name, dtype)


def _shared_dtype(dtypes: Sequence[pl.DataType]) -> pl.DataType:
    """The coarser of two float types or time units, since finer digits would look like drift."""
    if all(map(is_number, dtypes)) and set(dtypes) != {pl.Boolean()}:
        if floats := [dtype for dtype in FLOATS if dtype in dtypes]:
            return floats[0]
        dtype = result_dtype(dtypes)
        assert dtype is not None
        return (
            dtype if dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128) else pl.Float64()
        )
    if isinstance(dtypes[0], pl.Datetime | pl.Duration):
        return min(dtypes, key=lambda own: TIME_UNITS.index(getattr(own, "time_unit", "")))
    return pl.String() if is_text(dtypes[0]) else dtypes[0]


def _as_dates(name: str, moments: pl.Series) -> pl.Series:
    """The day of each Datetime. With a time zone, only midnight shows that it is the right one."""
    zone = getattr(moments.dtype, "time_zone", None)
    if zone is not None and (moments != moments.dt.truncate("1d")).any():
        raise EvalError(
            f"{name!r} is a Date on one side and has times of day in {zone} on the other, whose "
            "dates depend on the time zone. Convert those times in the zone of the dates, as in "
            f'{as_code(name)}.dt.convert_time_zone("{zone}").dt.date().'
        )
    return moments.dt.date()


def _all_missing(values: pl.Series) -> bool:
    with_nulls = values.fill_nan(None) if values.dtype.is_float() else values
    return with_nulls.null_count() == len(values)


class Ranges(Bins):
    """Numbers, dates and times, cut at edges. Each range is closed on the left."""

    def __init__(
        self, name: str, dtype: pl.DataType, reference: pl.Series, weight: Array | None, cuts: Cuts
    ) -> None:
        super().__init__(name, dtype)
        values, present = self._as_array(self.checked(reference))
        if isinstance(cuts, tuple) and not dtype.is_temporal():
            self.edges = self._given_edges(cuts, values.dtype)
            return
        if weight is not None:
            present = weight > 0 if present is None else present & (weight > 0)
            weight = weight[present]
        values = values.copy() if present is None else values[present]
        self.edges = _quantile_edges(
            values, weight, cuts if isinstance(cuts, int) else DEFAULT_BINS
        )

    def _as_array(self, column: pl.Series) -> tuple[Array, Array | None]:
        """The values in the shared type, and which are present, or None if all are."""
        column = column.cast(self.dtype).to_physical()
        if self.dtype.is_float():
            values = column.cast(pl.Float32 if self.dtype == pl.Float16 else self.dtype).to_numpy()
            return values, ~np.isnan(values) if math.isnan(values.min(initial=0)) else None
        if column.has_nulls():
            return column.fill_null(0).to_numpy(), column.is_not_null().to_numpy()
        return column.to_numpy(), None

    def _given_edges(self, edges: Sequence[float], dtype: np.dtype[Any]) -> Array:
        """The edges in the column's own type, so that a Float32 0.7 meets 0.7."""
        if self.dtype.is_float():
            return np.unique(self._as_array(pl.Series(edges))[0])
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.unique(np.array([math.ceil(e) for e in edges if low < e <= high], dtype))

    def keys(self, values: pl.Series) -> pl.Series:
        bins = np.empty(len(values), np.min_scalar_type(len(self.edges) + 1))

        def fill(start: int) -> None:
            part, present = self._as_array(values.slice(start, 4 * BLOCK))
            own = bins[start : start + len(part)]
            for at in range(0, len(part), BLOCK):
                own[at : at + BLOCK] = 1 + _edges_met(part[at : at + BLOCK], self.edges)
            if present is not None:
                own *= present

        list(in_threads(fill, range(0, len(values), 4 * BLOCK)))
        return pl.Series(bins)

    def numbered(self, cells: pl.DataFrame) -> pl.DataFrame:
        return cells

    def final(self, reference: pl.DataFrame, current: pl.DataFrame) -> Array:
        return np.arange(len(self.edges) + 2)


def _edges_met(values: Array, edges: Array) -> Array:
    """Comparing with every edge is vectorised, so it beats a binary search up to many edges."""
    if len(edges) > 120:
        return np.searchsorted(edges, values, "right")
    met = np.zeros(len(values), np.uint8)
    for edge in edges:
        met += (values >= edge).view(np.uint8)
    return met


def _quantile_edges(values: Array, weight: Array | None, bins: int) -> Array:
    """Edge j is the lowest value with more than j / bins of the weight at or below it.

    A value that holds more than a bin's share is always among these, so an edge just above it gives
    it a bin of its own. This reorders `values`.
    """
    if not len(values):
        return values
    if weight is None:
        ranks = sorted({step * len(values) // bins for step in range(1, bins)})
        _partition(values, ranks)
        edges = np.unique(values[ranks])
        heavy = [_count_of(edge, values, ranks) * bins > len(values) for edge in edges]
    else:
        order = np.argsort(values)
        values, below = values[order], np.concatenate([[0], np.cumsum(weight[order])])
        share = below[-1] / bins * (1 + WEIGHTED_ROUNDING)
        edges = np.unique(values[np.searchsorted(below, np.arange(1, bins) * share, "right") - 1])
        start, end = (below[np.searchsorted(values, edges, side)] for side in ("left", "right"))
        heavy = end - start > share
    tied = edges[heavy]
    if values.dtype.kind == "f":
        return np.union1d(edges, np.nextafter(tied, np.inf))
    return np.union1d(edges, tied[tied < np.iinfo(values.dtype).max] + 1)


def _partition(values: Array, ranks: list[int]) -> None:
    """Put the values of these ranks in their sorted places. NumPy vectorises only a single rank."""
    if ranks:
        middle = len(ranks) // 2
        rank = ranks[middle]
        values.partition(rank)
        _partition(values[:rank], ranks[:middle])
        _partition(values[rank + 1 :], [own - rank - 1 for own in ranks[middle + 1 :]])


def _count_of(value: Any, partitioned: Array, ranks: list[int]) -> int:
    """How often a value occurs. All its rows lie between the ranks of the edges on either side."""
    bounds, edges = [0, *ranks, len(partitioned)], partitioned[ranks]
    start, end = np.searchsorted(edges, value), np.searchsorted(edges, value, "right") + 1
    return int(np.count_nonzero(partitioned[bounds[start] : bounds[end]] == value))


class Categories(Bins):
    """A bin for each value. Values are numbered as they appear, and the rare ones pooled last."""

    def __init__(self, name: str, dtype: pl.DataType) -> None:
        super().__init__(name, dtype)
        self.known = pl.DataFrame(schema={BIN: dtype})
        self.room: int | None = None
        """How many more values can be numbered. The reference, which comes first, has no limit."""

    def keys(self, values: pl.Series) -> pl.Series:
        return values

    def numbered(self, cells: pl.DataFrame) -> pl.DataFrame:
        cells = cells.with_columns(pl.col(BIN).cast(self.dtype))
        new = cells.lazy().drop_nulls(BIN).join(self.known.lazy(), BIN, "anti")
        counts = new.group_by(BIN).agg(pl.col(WEIGHT).sum(), pl.col(ACTIVE).sum()).collect()
        if self.room is not None and counts.height > self.room:
            # This looks like a column of IDs, whose counts would grow with the rows.
            frequent = counts.filter(pl.col(ACTIVE) > 1)
            counts = frequent.top_k(MOST_VALUES, by=[WEIGHT, BIN], reverse=[False, True])
        self.room = MOST_NEW_VALUES if self.room is None else max(self.room - counts.height, 0)
        self.known = pl.concat([self.known, counts.select(BIN)])
        found = cells.join(self.known.with_row_index("number", FIRST_VALUE), BIN, "left")
        number = pl.when(pl.col(BIN).is_null()).then(MISSING).otherwise("number").fill_null(POOLED)
        return found.with_columns(number.cast(pl.UInt32).alias(BIN)).drop("number")

    def final(self, reference: pl.DataFrame, current: pl.DataFrame) -> Array:
        """The commonest values of both sides together keep their bins.

        Choosing by one side would pick the values that are frequent there by luck, and that would
        look like drift. For the same reason, each side counts by its effective size.
        """
        count, size = self.known.height + FIRST_VALUE, pl.lit(0.0)
        for cells in reference, current:
            total, squares = (np.asarray(float(cells[m].sum())) for m in (WEIGHT, SQUARED_WEIGHT))
            weight = np.bincount(cells[BIN].to_numpy(), cells[WEIGHT].to_numpy(), count)
            size += pl.Series(
                weight[FIRST_VALUE:] * (effective_size(total, squares) / (total or 1))
            )
        ranked = self.known.with_columns(size=size.round_sig_figs(9)).with_row_index(
            "number", FIRST_VALUE
        )
        own = ranked.top_k(MOST_VALUES, by=["size", BIN], reverse=[False, True]).sort(BIN)["number"]
        bins = np.full(count, POOLED)
        bins[MISSING], bins[own.to_numpy()] = MISSING, FIRST_VALUE + np.arange(len(own))
        return bins
