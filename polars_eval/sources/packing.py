"""Gathers a few columns of each group's rows, packed into one unsigned integer a row.

Polars streams `implode(maintain_order=False)`, and computes it once for all the outputs that use
it, but only a primitive column does well there. A Struct takes time in proportion to rows × groups,
and separate columns may each come out in a different order.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import polars as pl

from polars_eval.inputs.dtypes import is_text
from polars_eval.kernel.arrays import Array

_UNSIGNED = {8: pl.UInt8, 16: pl.UInt16, 32: pl.UInt32, 64: pl.UInt64, 128: pl.UInt128}
_BITS: dict[object, int] = {
    pl.Boolean: 8,
    **dict.fromkeys([pl.Int8, pl.UInt8], 8),
    **dict.fromkeys([pl.Int16, pl.UInt16], 16),
    **dict.fromkeys([pl.Int32, pl.UInt32, pl.Float32], 32),
    **dict.fromkeys([pl.Int64, pl.UInt64, pl.Float64], 64),
}


class Field:
    """One column as an unsigned code of `bits` bits, from which its values can be restored."""

    def __init__(self, values: pl.Expr, dtype: pl.DataType) -> None:
        self.dtype = dtype
        # Text is numbered by categories of our own. Polars forgets them when no Series has them.
        stored = pl.Categorical(pl.Categories.random()) if dtype == pl.String else dtype
        self.stored = pl.Series(dtype=stored)
        self.physical = self.stored.to_physical().dtype if is_text(dtype) else dtype
        self.bits = _BITS.get(self.physical.base_type(), 0)
        """This is 0 for a type that has no code."""
        is_cheap_label = self.physical.is_integer() and dtype != pl.String
        self.usual_bits = 8 if is_cheap_label else self.bits
        """What most values need. Text gets no shorter code, as that would number it repeatedly."""
        self.values = values.cast(stored).to_physical()

    def code(self, bits: int) -> pl.Expr:
        if self.dtype.is_float():
            return self.values.reinterpret(dtype=_UNSIGNED[bits])
        return self.values.cast(_UNSIGNED[bits], wrap_numerical=True)

    def restored(self, codes: pl.Series) -> pl.Series:
        if self.dtype.is_float():
            return codes.reinterpret(dtype=self.dtype)
        values = codes.cast(self.physical, wrap_numerical=True)
        return values.cat.to(self.stored.dtype).cast(self.dtype) if is_text(self.dtype) else values


class _HalvedField(Field):
    """A 64-bit integer in 32 bits. Values too large for that are numbered, as text is."""

    FIRST_NUMBERED = 1 << 31

    def __init__(self, values: pl.Expr, dtype: pl.DataType) -> None:
        fits = values.is_between(0, self.FIRST_NUMBERED - 1)
        self.large = Field(pl.when(~fits).then(values).cast(pl.String), pl.String())
        own = values.cast(pl.UInt32, wrap_numerical=True)
        super().__init__((self.large.values + self.FIRST_NUMBERED).fill_null(own), pl.UInt32())
        self.original = dtype

    def restored(self, codes: pl.Series) -> pl.Series:
        values = codes.cast(self.original)
        places = (values >= self.FIRST_NUMBERED).arg_true()
        large = self.large.restored(values.gather(places) - self.FIRST_NUMBERED)
        return values.scatter(places, large.cast(self.original))


def fields_of(columns: Mapping[str, tuple[pl.Expr, pl.DataType]]) -> dict[str, Field] | None:
    """A field for each of these columns, or None if they don't fit one word."""
    for wide in Field, _HalvedField:
        fields = {
            name: (wide if dtype in (pl.Int64, pl.UInt64) else Field)(values, dtype)
            for name, (values, dtype) in columns.items()
        }
        widths = [field.bits for field in fields.values()]
        if all(widths) and sum(widths) <= max(_UNSIGNED):
            return fields
    return None


class Packed:
    """`lists` are the aggregates that gather the `chosen` rows, and `codes` reads them back.

    A `filter` costs Polars a `group_by` of its own. So if `most` rows are expected to be chosen,
    the others are gathered too, as nulls.
    """

    def __init__(self, fields: Mapping[str, Field], chosen: pl.Expr, most: bool) -> None:
        self.fields = fields
        full = [field.bits for field in fields.values()]
        short = [field.usual_bits for field in fields.values()]
        lanes = [(full, chosen)]
        if _word_bits(short) < _word_bits(full):
            # Labels are mostly small numbers in a wide type, and a shorter word gathers several
            # times faster. So the rows whose labels each fit a byte get a list of their own.
            small = pl.all_horizontal(
                field.code(field.bits) < 256
                for field, bits in zip(fields.values(), short, strict=True)
                if bits < field.bits
            )
            lanes = [(short, chosen & small), (full, chosen & ~small)]
        self.widths = [widths for widths, _ in lanes]
        self.lists: list[pl.Expr] = []
        for widths, rows in lanes:
            word = self._word(widths)
            word = pl.when(rows).then(word) if most and not self.lists else word.filter(rows)
            self.lists.append(word.implode(maintain_order=False))

    def _word(self, widths: list[int]) -> pl.Expr:
        dtype = _UNSIGNED[_word_bits(widths)]
        word, *others = (
            field.code(bits).cast(dtype)
            for field, bits in zip(self.fields.values(), widths, strict=True)
        )
        for code, start in zip(others, accumulate(widths), strict=False):
            word |= code * pl.lit(1 << start, dtype)
        return word

    def codes(self, lists: Sequence[pl.Series], group: str) -> list[pl.DataFrame]:
        """Frames of the fields' codes, with the index of each row's group in the column `group`."""
        parts: list[pl.DataFrame] = []
        for widths, column in zip(self.widths, lists, strict=True):
            words = column.explode(empty_as_null=False, keep_nulls=False)
            starts = accumulate(widths, initial=0)
            codes = {
                name: _cut(words, start, bits)
                for name, start, bits in zip(self.fields, starts, widths, strict=False)
            }
            if len(words) or not parts:
                parts.append(pl.DataFrame({group: group_of_rows(column)} | codes).drop_nulls())
        return parts


def group_of_rows(lists: pl.Series) -> Array:
    """For each item of these lists, the index of its list."""
    indices = np.arange(len(lists), dtype=np.min_scalar_type(len(lists)))
    return np.repeat(indices, lists.list.len().fill_null(0).cast(pl.Int64).to_numpy())


def _word_bits(widths: list[int]) -> int:
    return min(bits for bits in _UNSIGNED if bits >= sum(widths))


def _cut(words: pl.Series, start: int, bits: int) -> pl.Series:
    if start:
        words = words // pl.Series([1 << start], dtype=words.dtype)
    return words.cast(_UNSIGNED[bits], wrap_numerical=True)
