"""Gathers a few columns of each group's rows, packed into one unsigned integer a row.

Polars streams `implode(maintain_order=False)`, and computes it once for all the outputs that use
it, but only a primitive column does well there. A Struct takes time in proportion to rows × groups,
and separate columns may each come out in a different order.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import polars as pl

from polars_eval.inputs.dtypes import is_text
from polars_eval.kernel.arrays import Array
from polars_eval.reduction import cells
from polars_eval.reduction.codes import UNSIGNED, flag_as
from polars_eval.state.columns import ROW_WEIGHT

_BITS: dict[object, int] = {
    pl.Boolean: 1,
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
            return self.values.reinterpret(dtype=_unsigned(bits))
        if self.dtype == pl.Boolean:
            return flag_as(self.values, pl.UInt8)
        return self.values.cast(_unsigned(bits), wrap_numerical=True)

    def restored(self, codes: pl.Series) -> pl.Series:
        if self.dtype.is_float():
            return codes.reinterpret(dtype=self.dtype)
        values = codes.cast(self.physical, wrap_numerical=True)
        return values.cat.to(self.stored.dtype).cast(self.dtype) if is_text(self.dtype) else values


class _UnsignedFloat(Field):
    """A float that is never negative, such as a weight. Its sign bit makes room for a flag."""

    def __init__(self, values: pl.Expr, dtype: pl.DataType) -> None:
        super().__init__(values.abs(), dtype)  # Negative zero has its sign bit set.
        self.bits = self.usual_bits = self.bits - 1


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
        fields = {}
        for name, (values, dtype) in columns.items():
            kind = wide if dtype in (pl.Int64, pl.UInt64) else Field
            is_weight = name == ROW_WEIGHT and dtype.is_float()
            fields[name] = (_UnsignedFloat if is_weight else kind)(values, dtype)
        widths = [field.bits for field in fields.values()]
        if all(widths) and sum(widths) <= max(UNSIGNED):
            return fields
    return None


def has_room(fields: Mapping[str, Field], flags: int) -> bool:
    """Whether these flags should join the fields in one integer, as they cost no wider one.

    Up to 64 bits, even a wider one is faster than a separate list for each combination of flags.
    """
    bits = sum(field.bits for field in fields.values())
    return bits + flags <= max(64, _word_bits([bits]))


class Packed:
    """`lists` are the aggregates that gather some rows, and `codes` reads them back.

    Each of the `cases` chooses rows of its own, and `flags` says what is true in each case, so that
    it takes no room in a word. A `filter` costs Polars a `group_by`, so a single case, which is
    expected to choose most rows, gathers the others too, as nulls.
    """

    def __init__(
        self, fields: Mapping[str, Field], cases: list[pl.Expr], flags: Mapping[str, list[bool]]
    ) -> None:
        self.fields, self.cases, self.flags = fields, len(cases), flags
        full = [field.bits for field in fields.values()]
        short = [field.usual_bits for field in fields.values()]
        lanes = [(full, cases)]
        if _word_bits(short) < _word_bits(full):
            # Labels are mostly small numbers in a wide type, and a shorter word gathers several
            # times faster. So the rows whose labels each fit a byte get lists of their own.
            small = pl.all_horizontal(
                field.code(field.bits) < 256
                for field, bits in zip(fields.values(), short, strict=True)
                if bits < field.bits
            )
            lanes = [
                (widths, [case & own for case in cases])
                for widths, own in [(short, small), (full, ~small)]
            ]
        self.widths = [widths for widths, _ in lanes]
        self.lists: dict[str, pl.Expr] = {}
        for lane, (widths, chosen) in enumerate(lanes):
            word = self._word(widths)
            for case, rows in enumerate(chosen):
                # Streaming skips the work under a `when` that no row meets, as in the rare lane.
                own = pl.when(rows).then(word) if lane or len(cases) == 1 else word
                own = own.filter(rows) if lane or len(cases) > 1 else own
                # Without the `when`, the in-memory engine builds a Struct of this list and of
                # other aggregates one group at a time.
                items = pl.when(pl.len() >= 0).then(own.implode(maintain_order=False))
                self.lists[_list_name(lane, case)] = items

    def _word(self, widths: list[int]) -> pl.Expr:
        dtype = UNSIGNED[_word_bits(widths)]
        word, *others = (
            field.code(bits).cast(dtype)
            for field, bits in zip(self.fields.values(), widths, strict=True)
        )
        for code, start in zip(others, accumulate(widths), strict=False):
            word |= code * pl.lit(1 << start, dtype)
        return word

    def codes(self, table: pl.DataFrame, group: str) -> pl.DataFrame:
        """The fields' codes of the gathered rows, with their flags and their `group`'s index."""
        first, *others = (self._lane(table, lane, group) for lane in range(len(self.widths)))
        return pl.concat([first, *filter(len, others)], how="vertical_relaxed")

    def _lane(self, table: pl.DataFrame, lane: int, group: str) -> pl.DataFrame:
        """The rows are put in order of their groups, in which they sort and sum faster."""
        lists = table.select(_list_name(lane, case) for case in range(self.cases))
        lengths = np.column_stack([_lengths(column) for column in lists])
        if self.cases > 1:
            lists = lists.select(pl.concat_list(pl.all().fill_null([])))
        words = lists.to_series().explode(empty_as_null=False, keep_nulls=False)
        flags = {
            name: np.tile(np.array(own, np.uint8), table.height).repeat(lengths.ravel())
            for name, own in self.flags.items()
        }
        rows = pl.DataFrame({"word": words, group: _indices(lengths.sum(axis=1))} | flags)
        widths = self.widths[lane]
        starts = accumulate(widths, initial=0)
        codes = {
            name: _cut(pl.col("word"), words.dtype, start, bits)
            for name, start, bits in zip(self.fields, starts, widths, strict=False)
        }
        # Streaming would split a column that needs no cutting into chunks, to be joined again.
        query = rows.drop_nulls().lazy().select(pl.exclude("word"), **codes)
        return cells.selected(query, rows) if len(codes) > 1 else query.collect(engine="in-memory")


def _list_name(lane: int, case: int) -> str:
    return f"lane {lane} of case {case}"


def group_of_rows(lists: pl.Series) -> Array:
    """For each item of these lists, the index of its list."""
    return _indices(_lengths(lists))


def _lengths(lists: pl.Series) -> Array:
    return lists.list.len().fill_null(0).cast(pl.Int64).to_numpy()


def _indices(lengths: Array) -> Array:
    return np.repeat(np.arange(len(lengths), dtype=np.min_scalar_type(len(lengths))), lengths)


def _word_bits(widths: list[int]) -> int:
    return min(bits for bits in UNSIGNED if bits >= sum(widths))


def _unsigned(bits: int) -> type[pl.DataType]:
    return UNSIGNED[_word_bits([bits])]


def _cut(word: pl.Expr, dtype: pl.DataType, start: int, bits: int) -> pl.Expr:
    shifted = word // pl.lit(1 << start, dtype) if start else word
    code = shifted.cast(_unsigned(bits), wrap_numerical=True)
    return code if bits in UNSIGNED else code & pl.lit((1 << bits) - 1, _unsigned(bits))
