"""Matching the segments of the current rows, period by period, with those of a reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code, listing
from polars_eval.inputs.arguments import Column, require_size
from polars_eval.inputs.dtypes import casts_exactly, result_dtype
from polars_eval.inputs.segments import (
    By,
    Each,
    Keys,
    Slicings,
    keys_at,
    reusable,
    segment_count,
    staged_keys,
    with_keys,
)
from polars_eval.kernel.arrays import Array
from polars_eval.reduction import cells

EMPTY_REFERENCE = "The reference has no rows. Check its filter, and its path."


class Keyed(Protocol):
    """Rows that `by=` can slice, such as a `Source`."""

    @property
    def keyed(self) -> pl.LazyFrame: ...

    def keys(self, by: By) -> Keys: ...


@contextmanager
def in_the_reference() -> Iterator[None]:
    """Say that an error is about the reference, as the same names occur on both sides."""
    try:
        yield
    except pl.exceptions.ColumnNotFoundError as error:
        raise EvalError(
            f"The reference lacks a column ({str(error).splitlines()[0]}). Add it, or rename "
            "the column that stands for it. Only time= may be absent from the reference."
        ) from None
    except EvalError as error:
        raise EvalError(f"In the reference: {error}") from None


@dataclass(frozen=True)
class SharedKeys:
    """Keys that both sides have, each side's expressions for them, and their type in a result."""

    current: Keys
    reference: Keys
    dtypes: pl.Schema
    prefix: str = ""
    """What has been put before the user's name of each key."""

    @classmethod
    def of(cls, current: Keyed, own: Keys, reference: Keyed, theirs: Keys) -> SharedKeys:
        if absent := [name for name in own if name not in theirs]:
            raise EvalError(f"The reference lacks the key {listing(absent)}. Add that column.")
        theirs = {name: theirs[name] for name in own}
        dtypes = pl.Schema()
        for name, *both in zip(own, _types(current, own), _types(reference, theirs), strict=True):
            if (dtype := result_dtype(both)) is None:
                raise _mismatch(name, *both)
            dtypes[name] = dtype
        return cls(own, theirs, dtypes)

    def prefixed(self, prefix: str) -> SharedKeys:
        """The same keys under other names. Errors keep the user's."""
        current, reference = (
            {prefix + name: key for name, key in keys.items()}
            for keys in (self.current, self.reference)
        )
        dtypes = pl.Schema({prefix + name: dtype for name, dtype in self.dtypes.items()})
        return SharedKeys(current, reference, dtypes, prefix)

    def shown(self, name: str) -> str:
        return name.removeprefix(self.prefix)

    def numbered(
        self, reference: pl.DataFrame, current: pl.DataFrame, names: Sequence[str]
    ) -> tuple[pl.DataFrame, Array, Array]:
        """The values that these keys have on either side, and the index of each side's rows."""
        if not names:
            before, now = (np.zeros(segment_count(s), int) for s in (reference, current))
            return pl.DataFrame(), before, now
        stacked = {}
        for index, name in enumerate(names):
            sides, dtype = (reference[name], current[name]), self.dtypes[name]
            if not all(casts_exactly(side, dtype) for side in sides):
                raise _mismatch(self.shown(name), current[name].dtype, reference[name].dtype)
            stacked[str(index)] = pl.concat(side.alias("").cast(dtype) for side in sides)
        values, place = _numbered(pl.DataFrame(stacked))
        values.columns = list(names)
        return values, place[: reference.height], place[reference.height :]


def _numbered(keys: pl.DataFrame) -> tuple[pl.DataFrame, Array]:
    values = cells.distinct(keys)
    return values, cells.index_in(keys, values).astype(np.int64)


def _types(source: Keyed, keys: Keys) -> list[pl.DataType]:
    return source.keyed.select(**staged_keys(keys)).collect_schema().dtypes()


def _mismatch(name: str, current: pl.DataType, reference: pl.DataType) -> EvalError:
    return EvalError(
        f"The key {name!r} is {current} here but {reference} in the reference, and no type matches "
        f"their values exactly. Give both one type, as in {as_code(name)}.cast(...)."
    )


class Pairs(NamedTuple):
    """Every segment that either side has, in every period. Pairs are numbered in that order."""

    keys: pl.DataFrame
    """The key columns that a result shows, in a row for each pair. There may be none."""
    segments: int
    periods: int
    of_reference: Array
    """The segment of each row of the reference's keys."""
    of_current: Array
    """The pair of each row of the current keys."""

    @property
    def size(self) -> int:
        return self.segments * self.periods

    def rows(self) -> tuple[Array, Array]:
        """Each pair's row in the reference's keys and in the current keys, or -1."""
        reference, current = np.full(self.segments, -1), np.full(self.size, -1)
        reference[self.of_reference] = np.arange(len(self.of_reference))
        current[self.of_current] = np.arange(len(self.of_current))
        return reference.repeat(self.periods), current


@dataclass(frozen=True)
class Pairing:
    """`by=`, `time=` and `overall=`, resolved on both sides."""

    slicings: Slicings
    keys: SharedKeys
    time: Keys
    """The key that splits only the current rows, if there is one."""
    time_dtypes: list[pl.DataType]

    @classmethod
    def of(
        cls, current: Keyed, reference: Keyed, by: By | Each, time: Column | None, overall: bool
    ) -> Pairing:
        by = reusable(by)
        slicings, periods = Slicings.of(by, overall, current.keys), current.keys(time)
        if time is not None and len(periods) != 1:
            raise EvalError(f"time= takes one column, not [{listing(periods)}].")
        if twice := [name for name in periods if name in slicings.keys]:
            raise EvalError(f"{twice[0]!r} is in both by= and time=. Drop it from by=.")
        with in_the_reference():
            theirs = Slicings.of(by, overall, reference.keys).keys
        shared = SharedKeys.of(current, slicings.keys, reference, theirs)
        return cls(slicings, shared, periods, _types(current, periods))

    @property
    def sets(self) -> list[tuple[list[str], bool]]:
        """The keys of each slicing in a result, and whether it is the one that `overall` adds."""
        own = [(names, False) for names in self.slicings.sets]
        return [*own, ([], True)] if self.slicings.overall else own

    @property
    def empty_keys(self) -> pl.DataFrame:
        """The key columns of a result, with no rows."""
        names, is_overall = self.sets[0]
        schema = self.keys.dtypes | dict(zip(self.time, self.time_dtypes, strict=True))
        nothing = pl.DataFrame(schema=schema)
        return self.pairs(nothing, nothing, names, is_overall).keys[:0]

    def pairs(
        self, reference: pl.DataFrame, current: pl.DataFrame, names: list[str], is_overall: bool
    ) -> Pairs:
        """Pair the rows of each side's keys. `names` are the keys of one slicing."""
        segments, of_reference, of_current = self.keys.numbered(reference, current, names)
        size = segments.height if names else 1
        keys = self.slicings.labelled(segments, self.keys.dtypes, is_overall)
        if not self.time:
            return Pairs(keys, size, 1, of_reference, of_current)
        (name,) = self.time
        values, period = _numbered(current[name].alias("period").to_frame())
        periods = values.to_series() if values.height else values.to_series().clear(1)
        fix = 'Pass a coarser time=, as in pl.col("day").dt.truncate("1w").'
        require_size("The table", fix, segments=size, periods=len(periods))
        segment, in_turn = np.divmod(np.arange(size * len(periods)), len(periods))
        columns = keys_at(keys, segment).get_columns()
        count = len(self.keys.current)
        by = {column.name: column for column in columns[:count]}  # A list would rename "".
        until_time = pl.DataFrame(by | {name: periods.gather(in_turn)})
        keys = with_keys(until_time, pl.DataFrame(columns[count:]))
        return Pairs(keys, size, len(periods), of_reference, of_current * len(periods) + period)
