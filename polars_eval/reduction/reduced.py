"""The result of the pass over the rows, and how it is rolled up, filtered and accumulated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from polars_eval.inputs.segments import segment_count
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import Kept
from polars_eval.reduction import cells
from polars_eval.state.columns import CELLS, SEGMENT
from polars_eval.state.segments import only_chosen, renumbered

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
        # The kept rows of a single segment need no column that numbers it.
        own = {n: c for n, c in self.kept.columns.items() if n != SEGMENT or segments.width}
        tables, kept = renumbered(self.tables, Kept(own), places)
        merged = {name: cells.merge(table) for name, table in tables.items()}
        return replace(self, segments=segments, tables=merged, kept=kept)

    def only(self, chosen: Array) -> Reduced:
        """Keep the segments that a mask chooses."""
        if chosen.all():
            return self
        tables, kept = only_chosen(self.tables, self.kept, chosen)
        return replace(self, segments=self.segments.filter(chosen), tables=tables, kept=kept)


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
