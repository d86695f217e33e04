"""The result of the pass over the rows, and how it is rolled up, filtered and accumulated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from polars_eval.inputs.segments import segment_count
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import Kept, mapped
from polars_eval.reduction import cells
from polars_eval.state.columns import CELLS, SEGMENT

Part = TypeVar("Part")


@dataclass
class Reduced:
    """One model's reduced rows. In `tables` and `kept`, SEGMENT is a row index of `segments`."""

    segments: pl.DataFrame
    """The keys of each segment, under their staged names. No column means a single segment."""
    tables: dict[str, pl.DataFrame]
    kept: Kept = field(default_factory=Kept)
    broken: dict[str, str] = field(default_factory=dict)
    """The error of each rule that the rows break, for a later question that depends on it."""
    separate: bool = False
    """Whether each segment counts as the whole data, as a group does for an expression."""
    stored: bool = False
    """Whether this comes from a summary. The checks on single labels, such as "NA", are then
    skipped, so that a stored file stays readable when a release makes them stricter."""
    id_sample: str | None = None
    """For a summary of units that span rows, a sample of their IDs; see `sampling.py`."""

    @property
    def size(self) -> int:
        return segment_count(self.segments)

    @property
    def cells(self) -> pl.DataFrame:
        return self.tables[CELLS]

    def rolled_up(self, keys: pl.DataFrame) -> Reduced:
        """Merge to coarser segments. `keys` has the new keys of each current segment."""
        segments = cells.distinct(keys)
        places = cells.index_in(keys, segments) if keys.width else np.zeros(self.size, np.uint8)
        moved = self._renumbered(segments, places)
        return replace(moved, tables={n: cells.merge(table) for n, table in moved.tables.items()})

    def only(self, chosen: Array) -> Reduced:
        """Keep the segments that a mask chooses."""
        if chosen.all():
            return self
        tables = {n: t.filter(chosen[t[SEGMENT].to_numpy()]) for n, t in self.tables.items()}
        rows = np.flatnonzero(chosen.take(self.kept[SEGMENT])) if self.kept else np.arange(0)
        kept = Kept({name: values.take(rows) for name, values in self.kept.items()})
        places = (np.cumsum(chosen) - chosen).astype(np.min_scalar_type(self.size))
        fewer = replace(self, tables=tables, kept=kept)
        return fewer._renumbered(self.segments.filter(chosen), places)

    def _renumbered(self, segments: pl.DataFrame, places: Array) -> Reduced:
        tables = {
            name: table.with_columns(
                pl.Series(SEGMENT, places[table[SEGMENT].to_numpy()], pl.Int64)
            )
            for name, table in self.tables.items()
        }
        kept = {name: values for name, values in self.kept.columns.items() if name != SEGMENT}
        if SEGMENT in self.kept and segments.width:
            kept[SEGMENT] = mapped(places.take, self.kept.columns[SEGMENT])
        return replace(self, segments=segments, tables=tables, kept=Kept(kept))


class Pile(Generic[Part]):
    """Accumulates parts, merging when their size has doubled, for flat memory and linear time.

    A `copy` of a pile can be added to without changing the original.
    """

    def __init__(
        self, merge: Callable[[Sequence[Part]], Part], size: Callable[[Part], int]
    ) -> None:
        self.merge, self.size = merge, size
        self.parts: tuple[Part, ...] = ()
        self.waiting = 0

    def add(self, part: Part) -> None:
        if self.parts:  # Even an empty part takes about as much memory as 500 cells.
            self.waiting += max(self.size(part), 500)
        self.parts += (part,)
        if self.waiting > max(self.size(self.parts[0]), 100_000):
            self.merged()

    def merged(self) -> Part:
        if len(parts := self.parts) > 1:
            self.parts, self.waiting = (self.merge(parts),), 0
        return self.parts[0]
