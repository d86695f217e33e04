"""The threshold rule, `score >= threshold` in the score's own float type, and its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs import arguments
from polars_eval.inputs.dtypes import common_dtype, is_text, unified
from polars_eval.inputs.segments import IS_OVERALL, comes_from_each, segment_text, staged_key

Threshold: TypeAlias = float | arguments.Column | pl.DataFrame | pl.LazyFrame
Thresholds: TypeAlias = int | Iterable[float]

DEFAULT_THRESHOLD = 0.5


def meets(score: pl.Expr, dtype: pl.DataType, threshold: pl.Expr) -> pl.Expr:
    return score >= threshold.cast(dtype)


def edges_met(score: pl.Expr, dtype: pl.DataType, edges: tuple[float, ...]) -> pl.Expr:
    """How many of the ascending `edges` each score meets."""
    own = pl.Series(edges, dtype=pl.Float64).cast(dtype).cast(pl.Float64)
    distinct = own.unique(maintain_order=True)
    met = score.cast(pl.Float64).bin_intervals(distinct, labels=False)
    if len(distinct) == len(own):
        return met
    # Some edges coincide in a narrow float type, and bin_intervals wants them strictly ascending.
    counts = pl.Series([0, *own.search_sorted(distinct, "right")], dtype=pl.UInt32)
    return pl.lit(counts).gather(met)


@dataclass(frozen=True)
class Grid:
    """Ascending thresholds at which rows are counted."""

    edges: tuple[float, ...]
    spans_probabilities: bool = False

    @classmethod
    def even(cls, steps: int) -> Grid:
        return cls(tuple((np.arange(steps + 1) / steps).tolist()), spans_probabilities=True)

    def __or__(self, other: Grid) -> Grid:
        return self if self == other else Grid(tuple(sorted({*self.edges, *other.edges})))

    @classmethod
    def of(cls, thresholds: Thresholds) -> Grid:
        """Parse `thresholds=`: either a count of even steps from 0 to 1, or the values."""
        if arguments.is_integer(thresholds):
            return cls.even(arguments.integer("thresholds", thresholds, 2, arguments.MOST_BINS) - 1)
        values = {arguments.number("thresholds", v) + 0.0 for v in arguments.as_list(thresholds)}
        if not values:
            raise EvalError("thresholds= is empty. Pass values, as in [0.3, 0.5], or a count.")
        return cls(tuple(sorted(values)))


def fixed_threshold(given: float | None) -> float:
    return DEFAULT_THRESHOLD if given is None else given


def names_a_table(name: str) -> bool:
    """Whether the name of a task's `threshold` is the fingerprint of a table, not a column."""
    return re.fullmatch("table [0-9a-f]{12}", name) is not None


class Cutoffs:
    """A table from `pick_threshold`, applied to the rows of other data."""

    def __init__(self, table: pl.DataFrame) -> None:
        if "threshold" not in table.columns or not table["threshold"].dtype.is_numeric():
            raise EvalError(
                f"The threshold table has columns {table.columns} and no numeric 'threshold'. "
                "Pass the result of pick_threshold, or key columns followed by 'threshold'."
            )
        last = IS_OVERALL if IS_OVERALL in table.columns else "threshold"
        self.keys = table.columns[: table.columns.index(last)]
        if comes_from_each(table, self.keys):
            raise EvalError(
                "The threshold table comes from by=pe.Each(...), so several of its rows can apply "
                "to one row of data. Pick the thresholds with a plain by=."
            )
        is_overall = pl.col(last) if last == IS_OVERALL else pl.lit(not self.keys)
        table = table.with_columns(pl.col("threshold").cast(pl.Float64).fill_nan(None))
        overall = table.filter(is_overall)["threshold"]
        self.own = table.filter(~is_overall).select(*self._staged_keys(), "threshold")
        if len(overall) > 1 or (self.keys and self.own.drop("threshold").is_duplicated().any()):
            raise EvalError(
                "The threshold table has several rows for one segment. Keep one a segment, "
                "with the key columns to the left of 'threshold'."
            )
        if not self.keys and overall.is_null().all():
            overall = self.own["threshold"]
        self.fallback: float | None = overall.max()  # type: ignore[assignment]
        if not self.keys and self.fallback is None:
            raise EvalError(
                "The threshold table holds no threshold: none met where=. "
                "Loosen where= in pick_threshold, or pass a number."
            )

    def _staged_keys(self) -> list[pl.Expr]:
        return [
            arguments.named(key).alias(staged_key(index)) for index, key in enumerate(self.keys)
        ]

    def expr(self, columns: Iterable[pl.Expr]) -> pl.Expr:
        """Each row's threshold. A row that is missing a value in `columns` need not have one."""
        if not self.keys:
            return pl.lit(self.fallback)
        values = pl.struct(column.alias(str(index)) for index, column in enumerate(columns))
        rows = pl.struct(keys=pl.struct(self._staged_keys()), values=values)
        return rows.map_batches(self._look_up, pl.Float64, is_elementwise=True)

    def _look_up(self, rows: pl.Series) -> pl.Series:
        keys = given = rows.struct["keys"].struct.unnest()
        own = self.own
        for name, key in zip(self.keys, given, strict=True):
            _require_comparable(name, key.dtype, own[key.name].dtype)
            what = f"The threshold table's key {name!r}"
            in_data, in_table = unified(what, [key, own[key.name]], lookup=True)
            keys, own = keys.with_columns(in_data), own.with_columns(in_table)
        found = keys.join(own, keys.columns, "left", nulls_equal=True, maintain_order="left")
        if self.fallback is not None:
            return found["threshold"].fill_null(self.fallback)
        lacking = found["threshold"].is_null()
        for column in rows.struct["values"].struct.unnest() if lacking.any() else ():
            lacking &= (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null()
        if lacking.any():
            unknown = given.filter(lacking).row(0)
            raise EvalError(
                f"The threshold table has no threshold for {segment_text(self.keys, unknown)}, "
                "and no overall one. Add one with pick_threshold(..., overall=True), "
                "or filter that segment out."
            )
        return found["threshold"]


def _require_comparable(name: str, data: pl.DataType, table: pl.DataType) -> None:
    if common_dtype([data, table]) is not None:
        return
    if isinstance(data, pl.Datetime) and isinstance(table, pl.Datetime):
        conversion = f"dt.replace_time_zone({data.time_zone!r})"
    elif is_text(table) and data.is_temporal():
        conversion = f"cast(pl.String).str.strptime(pl.{data!r})"
    else:
        conversion = "cast(pl.String)" if is_text(data) else f"cast(pl.{data!r})"
    raise EvalError(
        f"The key {name!r} is {data} in the data but {table} in the threshold table. "
        f"Convert one, as in table.with_columns({as_code(name)}.{conversion})."
    )
