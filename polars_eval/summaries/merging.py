"""Merging summaries' reduced rows, and rolling them up to coarser segments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs.segments import By, Keys, named_keys, resolve_keys, staged_key, staged_keys
from polars_eval.kinds import KINDS, unit_of
from polars_eval.reduction import cells, sampling
from polars_eval.reduction.reduced import Pile, Reduced
from polars_eval.state.columns import CELLS, SEGMENT
from polars_eval.state.needs import Needs
from polars_eval.summaries import stacking
from polars_eval.summaries.contents import Contents

Stored: TypeAlias = tuple[Contents, Reduced]
"""One model's part of a summary."""


class Parts:
    """One model's reduced rows, from one or more summaries that are known to merge.

    `plus` raises at once for a part that doesn't fit, but leaves the merging itself to a `Pile`,
    so a long sum takes linear time. It checks a part against two small tables: the cells of all
    segments pooled, which hold every label, and one value of each key, which gives its type.
    """

    def __init__(self, contents: Contents, reduced: Reduced) -> None:
        self.contents = contents
        self._names = contents.settings.names | {
            staged_key(index): name for index, name in enumerate(contents.keys)
        }
        self._pile = Pile(partial(_merged, names=self._names), _cell_count)
        self._pile.add(reduced)
        self._pooled = self._pooled_and_checked(reduced.cells)
        self._key_sample = _first_values(reduced.segments)
        self._id_sample = reduced.id_sample

    @property
    def reduced(self) -> Reduced:
        """All the parts merged. Each segment appears once, in no particular order."""
        return replace(self._pile.merged(), id_sample=self._id_sample)

    @property
    def stored(self) -> Stored:
        return self.contents, self.reduced

    def plus(self, contents: Contents, reduced: Reduced, *, same_task: bool = False) -> Parts:
        """These parts and one more. `same_task` is as in `Identity.matches`."""
        total = copy(self)
        total.contents = self.contents.merged(contents, same_task=same_task)
        total._id_sample = self._sample_with(reduced.id_sample)
        places = map(list(contents.keys).index, self.contents.keys)
        segments = pl.DataFrame(
            [reduced.segments.to_series(at).alias(staged_key(i)) for i, at in enumerate(places)]
        )
        both = stacking.concat([self._pooled, reduced.cells], self._names)
        total._pooled = self._pooled_and_checked(both)
        keys = stacking.concat([self._key_sample, segments], self._names)
        total._key_sample = _first_values(keys)
        total._pile = copy(self._pile)
        total._pile.add(replace(reduced, segments=segments))
        if keys.schema != self._key_sample.schema:
            total._pile.merged()  # This fails if an earlier key doesn't fit the wider type.
        return total

    def _sample_with(self, other: str | None) -> str | None:
        """Two parts of one unit would each count as a whole one, with the wrong value."""
        if self._id_sample is None or other is None:
            return None
        if (both := sampling.merged(self._id_sample, other)) is None:
            unit, names = unit_of(self.contents.settings), self.contents.settings.names
            raise EvalError(
                f"These summaries share {unit.plural}: some values of {names[unit.name]!r} are in "
                f"both, so they cannot be merged. All the rows of a {unit.name} must be summarized "
                "together, as in one pl.scan_parquet of the files. If the IDs are reused, add what "
                f'tells them apart, as in {unit.name}=[..., "day"].'
            )
        return both

    def _pooled_and_checked(self, table: pl.DataFrame) -> pl.DataFrame:
        """Pool the cells of all segments, and apply the rules on labels and on counts to them."""
        pooled = cells.merge(table.with_columns(pl.lit(0, pl.Int64).alias(SEGMENT)))
        settings = self.contents.settings
        reduced = Reduced(pl.DataFrame(), {CELLS: pooled}, stored=True)
        KINDS[settings.kind].read(settings, Needs(), reduced)
        return pooled


def added(total: Sequence[Parts], more: Sequence[Stored], same_task: bool = False) -> list[Parts]:
    """Each model's parts, with that model's in one more summary. Models are matched by name."""
    own = [parts.contents.settings.model for parts in total]
    theirs = {contents.settings.model: (contents, reduced) for contents, reduced in more}
    if set(own) != set(theirs):
        shown = ["one with no name" if None in names else listing(names) for names in (own, theirs)]
        raise EvalError(
            f"These summaries are of different models ({' against '.join(shown)}), so they cannot "
            "be merged. Summarize both with the same models, under the same names."
        )
    pairs = zip(total, own, strict=True)
    return [parts.plus(*theirs[name], same_task=same_task) for parts, name in pairs]


def _first_values(keys: pl.DataFrame) -> pl.DataFrame:
    return keys.select(pl.all().first(ignore_nulls=True))


def _cell_count(reduced: Reduced) -> int:
    return sum(map(len, reduced.tables.values()))


def _merged(parts: Sequence[Reduced], names: Mapping[str, str]) -> Reduced:
    """The tables and measures that all the parts hold, with each segment once."""
    keyed = parts[0].segments.width > 0
    starts = np.cumsum([0, *(part.size * keyed for part in parts[:-1])]).tolist()

    def stacked(name: str) -> pl.DataFrame:
        tables = (part.tables[name] for part in parts)
        shifted = [
            table.with_columns(table[SEGMENT] + start) if start else table
            for table, start in zip(tables, starts, strict=True)
        ]
        return stacking.concat(shifted, names)

    shared = [name for name in parts[0].tables if all(name in part.tables for part in parts)]
    segments = stacking.concat([part.segments for part in parts], names)
    broken = {rule: message for part in parts for rule, message in part.broken.items()}
    whole = Reduced(segments, {name: stacked(name) for name in shared}, broken=broken)
    if keyed and cells.distinct(segments).height == segments.height:
        return whole
    return whole.rolled_up(segments)


def resolve_by(by: By, stored: pl.DataFrame) -> Keys:
    """`by=` as expressions over a summary's own keys."""
    try:
        return resolve_keys(by, stored.schema)
    except pl.exceptions.ColumnNotFoundError as error:
        raise EvalError(
            f"This summary has the keys {stored.columns}, and by= names another "
            f"({str(error).splitlines()[0]}). Summarize again with that key."
        ) from None


def rolled_up_by(reduced: Reduced, names: Sequence[str], keys: Keys) -> Reduced:
    """Roll up to `keys`, which are expressions over the current key columns, called `names`."""
    stored, staged = named_keys(reduced.segments, names), staged_keys(keys)
    coarse = stored.with_columns(**staged).select(list(staged)) if keys else pl.DataFrame()
    return reduced.rolled_up(coarse)
