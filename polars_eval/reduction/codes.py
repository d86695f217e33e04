"""Keys that are integers underneath, packed into one number.

One narrow key groups nearly twice as fast as several, and indexes an array with no hashing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import in_threads

CODE = "code"
UNSIGNED = {8: pl.UInt8, 16: pl.UInt16, 32: pl.UInt32, 64: pl.UInt64, 128: pl.UInt128}


def is_integer_backed(dtype: pl.DataType) -> bool:
    return dtype.is_integer() or isinstance(dtype, pl.Boolean | pl.Enum | pl.Date)


def flag_as(flag: pl.Expr, dtype: type[pl.DataType]) -> pl.Expr:
    """1 where it is true, and else 0. Polars takes ten times as long to cast a Boolean."""
    return pl.when(flag).then(pl.lit(1, dtype)).otherwise(pl.lit(0, dtype))


def _ends(values: pl.Series) -> tuple[int, int]:
    """The lowest and the highest value. A long column takes a thread for each."""
    run = in_threads if len(values) > 1 << 19 else map
    ends: Iterable[Any] = run(lambda end: end(values), [pl.Series.min, pl.Series.max])
    low, high = (int(end or 0) for end in ends)
    return low, high


@dataclass(frozen=True)
class _Digit:
    """One key, as a digit: its value minus `low`, or the highest digit for null."""

    name: str
    dtype: pl.DataType
    low: int
    values: int
    has_null: bool

    @property
    def base(self) -> int:
        return self.values + self.has_null

    def decode(self, place: Array) -> pl.Series:
        values = pl.Series(self.name, place + self.low)
        if self.has_null:
            values.scatter(np.flatnonzero(place == self.values), None)
        if isinstance(self.dtype, pl.Enum):
            return self.dtype.categories.cast(self.dtype).gather(values).alias(self.name)
        return values.cast(self.dtype)


@dataclass(frozen=True)
class Code:
    """The keys as one mixed-radix number below `span`, which sorts as they do, nulls last."""

    digits: list[_Digit]
    span: int

    @classmethod
    def of(cls, keys: pl.DataFrame, most: int) -> Code | None:
        """The code for these keys, or None if they aren't integers or need over `most` codes."""
        if not all(map(is_integer_backed, keys.dtypes)):
            return None
        digits = []
        for column in keys:
            low, high = _ends(column.to_physical())
            if max(-low, high) >= 1 << 62:
                return None
            values = high - low + 1 if column.null_count() < len(column) else 0
            has_null = column.has_nulls() or not values
            digits.append(_Digit(column.name, column.dtype, low, values, has_null))
        span = math.prod(digit.base for digit in digits)
        return cls(digits, span) if span <= most else None

    @property
    def expr(self) -> pl.Expr:
        bits = min(bits for bits in UNSIGNED if self.span < 1 << bits)
        dtype = UNSIGNED[bits]
        code = None
        for digit in self.digits:
            # Casting first is much faster. Both sides wrap around, so the difference stays right.
            own = pl.col(digit.name).to_physical()
            own = flag_as(own, dtype) if digit.dtype == pl.Boolean and not digit.has_null else own
            own = own.cast(dtype, wrap_numerical=True)
            own = own - pl.lit(digit.low % (1 << bits), dtype) if digit.low else own
            own = own.fill_null(pl.lit(digit.values, dtype)) if digit.has_null else own
            code = own if code is None else code * pl.lit(digit.base, dtype) + own
        assert code is not None
        return code.alias(CODE)

    def decode(self, codes: Array) -> list[pl.Series]:
        bases = [digit.base for digit in self.digits]
        places = np.unravel_index(codes.astype(np.intp, copy=False), bases)
        return [digit.decode(place) for digit, place in zip(self.digits, places, strict=True)]
