"""Columns that are too long for memory, in temporary files.

The files have no name and only their owner can read them, so the system removes them however the
process ends. They are read into arrays and never mapped, as mapped pages count as memory in use.
"""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from polars_eval.errors import EvalError
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import interruptible

CHUNK = 1 << 20
"""Rows read from a file at a time."""
MOST_SPARE_ROWS = 1 << 26
"""Up to this length, a column in memory is given room for many more batches than it has."""

_open_files: ContextVar[ExitStack | None] = ContextVar("open files", default=None)


@contextmanager
def closing_files() -> Iterator[None]:
    """Close the files that are made inside this block when it ends.

    Garbage collection would do that too late: states hold cycles, and a traceback holds states.
    """
    with ExitStack() as files:
        token = _open_files.set(files)
        try:
            yield
        finally:
            _open_files.reset(token)


class Spilled:
    """A column that is not in memory. Slicing it reads those rows."""

    def __init__(self, length: int, read: Callable[[slice], Array]) -> None:
        self._length, self._read = length, read
        self._whole: Array | None = None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice) -> Array:
        return self._read(slice(*rows.indices(self._length)))

    def whole(self) -> Array:
        if self._whole is None:
            self._whole = self[:]
        return self._whole


Column: TypeAlias = Array | Spilled


def in_memory(column: Column) -> Array:
    return column.whole() if isinstance(column, Spilled) else column


def mapped(function: Callable[..., Any], *columns: Column) -> Column:
    """A row-by-row function of columns. If any is spilled, it is applied as rows are read."""
    if not any(isinstance(column, Spilled) for column in columns):
        return np.asarray(function(*columns))
    return Spilled(len(columns[0]), lambda rows: function(*(column[rows] for column in columns)))


def chunks_of(length: int) -> Iterator[slice]:
    return interruptible(slice(start, start + CHUNK) for start in range(0, length, CHUNK))


class Kept(Mapping[str, Array]):
    """Columns by name. Looking one up reads it into memory, and `columns` has them as they are."""

    def __init__(self, columns: Mapping[str, Column] | None = None) -> None:
        self.columns = dict(columns or {})

    def __getitem__(self, name: str) -> Array:
        return in_memory(self.columns[name])

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __or__(self, others: Mapping[str, Column]) -> Kept:
        return Kept({**self.columns, **others})

    def only(self, chosen: Column) -> Kept:
        """The rows that a mask chooses. Spilled columns are filtered as they are read."""
        if not isinstance(chosen, Spilled):
            rows = slice(None) if chosen.all() else np.flatnonzero(chosen)
            return Kept({name: values[rows] for name, values in self.items()})
        chunks = list(chunks_of(len(chosen)))
        bounds = np.cumsum([0, *(chosen[chunk].sum() for chunk in chunks)])

        def read(column: Column, rows: slice) -> Array:
            first, end = np.searchsorted(bounds[1:], [rows.start + 1, rows.stop])
            parts = [column[chunk][chosen[chunk]] for chunk in chunks[first : end + 1]]
            values = np.concatenate([column[:0], *parts])
            return values[rows.start - bounds[first] : rows.stop - bounds[first]]

        length = int(bounds[-1])
        return Kept(
            {name: Spilled(length, partial(read, own)) for name, own in self.columns.items()}
        )


class ColumnFile:
    """A temporary file of values of one type. Only one thread may use it at a time."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.length = dtype, 0
        with _explaining_failure():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        if (files := _open_files.get()) is not None:
            files.callback(self.close)

    def append(self, values: Array) -> None:
        unwritten = np.ascontiguousarray(values, self.dtype).view(np.uint8).data
        with _explaining_failure():
            self._file.seek(self.length * self.dtype.itemsize)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        self.length += len(values)

    def column(self) -> Spilled:
        return self.stretches(np.array([0]), np.array([self.length]))

    def stretches(self, starts: Array, stops: Array) -> Spilled:
        """The values from each start to its stop, as one column."""
        lengths = stops - starts
        before = np.cumsum(lengths) - lengths

        def read(rows: slice) -> Array:
            values = np.empty(rows.stop - rows.start, self.dtype)
            first, last = ((end - before).clip(0, lengths) for end in (rows.start, rows.stop))
            for at in np.flatnonzero(last > first):
                part = values[before[at] + first[at] - rows.start :][: last[at] - first[at]]
                self._read_into(part, int(starts[at] + first[at]))
            return values

        return Spilled(int(lengths.sum()), read)

    def _read_into(self, values: Array, start: int) -> None:
        unread = values.view(np.uint8).data
        self._file.seek(start * self.dtype.itemsize)
        while unread:
            if not (count := self._file.readinto(unread)):
                raise EOFError("A temporary file is shorter than what was written to it.")
            unread = unread[count:]


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Where no folder at all is usable, `tempdir` is unset and the error lists those tried.
        folder = f" in {tempfile.tempdir!r}" if tempfile.tempdir else ""
        raise EvalError(
            f"This log is too long to rank in memory, and writing temporary files{folder} failed: "
            f"{error.strerror or error}. Free some space there, or set the environment variable "
            "TMPDIR to a folder with more room before Python starts. Metrics of counts and "
            ".summarize() need no such files."
        ) from error


class GrowingColumn:
    """A column that is appended to, in memory until `spill` moves it to a file."""

    def __init__(self, values: Array, room: int = 0) -> None:
        """`room` is how long it is likely to grow."""
        self._room = np.empty(room, values.dtype) if room > len(values) else values
        """In memory, the held values are the start of this array."""
        self._held: Array | ColumnFile = self._room[: len(values)]
        if self._room is not values:
            self._held[:] = values

    @property
    def bytes_in_memory(self) -> int:
        return 0 if isinstance(self._held, ColumnFile) else self._held.nbytes

    def column(self) -> Column:
        return self._held.column() if isinstance(self._held, ColumnFile) else self._held

    def spill(self) -> None:
        if not isinstance(self._held, ColumnFile):
            self._move_to_file(self._held.dtype)
            self._room = np.empty(0)

    def append(self, values: Array) -> None:
        """The column's type widens if the values need that."""
        dtype = np.promote_types(self._held.dtype, values.dtype)
        if isinstance(self._held, ColumnFile):
            if dtype != self._held.dtype:
                self._move_to_file(dtype)
            self._held.append(values)
            return
        start, end = len(self._held), len(self._held) + len(values)
        if dtype != self._room.dtype or end > len(self._room):
            # Room that is never written to takes no memory, and growing a little at a time is slow.
            self._room = np.empty(min(16 * end, max(2 * end, MOST_SPARE_ROWS)), dtype)
            self._room[:start] = self._held
        if len(values):
            self._room[start:end] = values
        self._held = self._room[:end]

    def _move_to_file(self, dtype: np.dtype[Any]) -> None:
        values, file = self.column(), ColumnFile(dtype)
        for rows in chunks_of(len(values)):
            file.append(values[rows])
        if isinstance(self._held, ColumnFile):
            self._held.close()
        self._held = file
