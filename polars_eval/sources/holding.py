"""`holding=`: reweighting the current rows to the reference's mix of some columns.

This is direct standardisation. A stratum is one combination of those columns, and a part is the
rows of one stratum in one segment and period. The parts' reduced rows are scaled and rolled up.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.kernel.arrays import Array
from polars_eval.questions.changes import Measured
from polars_eval.reduction.reduced import Reduced
from polars_eval.reduction.reweighting import reweighted
from polars_eval.sources.pairing import Pairing, SharedKeys
from polars_eval.sources.sides import Side
from polars_eval.state.columns import SQUARED_WEIGHT


class Version(NamedTuple):
    """One side's metrics once the mix is held.

    The pair of segments numbered `pairs[i]` reads the entry `places[i]` of each metric.
    """

    metrics: list[Measured]
    pairs: Array
    places: Array


def with_mix_held(
    plain: Measured, versions: Sequence[Version], index: int, keep: Array
) -> Measured:
    """The metric numbered `index`, for each pair of segments, with the mix held.

    A pair that no version covers is undefined. Where `keep` is true, it keeps its `plain` value.
    """
    parts, at, start = [plain], np.full(len(keep), -1), len(keep)
    for version in versions:
        parts.append(version.metrics[index])
        at[version.pairs] = start + version.places
        start += len(parts[-1].n)
    return Measured.gathered(parts, np.where(keep, np.arange(len(keep)), at))


class Holding:
    """The parts that both sides have, in each pair of a segment and a period."""

    def __init__(
        self,
        old: Side,
        new: Side,
        names: list[str],
        pairing: Pairing,
        held: SharedKeys,
        label_free: bool,
    ) -> None:
        """`names` are the keys of the segments. With `label_free`, unlabelled rows are mixed in."""
        self._label_free = label_free
        self._old, self._new, self._finest = old, new, [*names, *held.current]
        keys = old.slice(self._finest).keys, new.slice(self._finest).keys
        pairs = pairing.pairs(*keys, names, False)
        _, *strata = held.numbered(*keys, [*held.current])
        before = self._parts(old, stratum=strata[0], segment=pairs.of_reference)
        segment = pairs.of_current // pairs.periods
        after = self._parts(new, stratum=strata[1], segment=segment, pair=pairs.of_current)
        if before.height and after.height and after.join(before, "stratum", "semi").is_empty():
            columns = listing(map(held.shown, held.current))
            raise EvalError(
                f"No value of {columns} occurs on both sides. Spell them alike or, "
                "for numbers, hold their ranges, as in "
                "holding=pl.col(...).bin_intervals([10, 100], labels=False)."
            )
        self._shared = after.join(before, ["segment", "stratum"], suffix=" before").sort("part")

    def _parts(self, side: Side, **columns: Array) -> pl.DataFrame:
        """A row for each part that has any weight."""
        state = side.state(self._finest)
        rows = state.with_unlabelled if self._label_free else state
        sums = {"weight": 1.0 * rows.total, "squares": 1.0 * rows.weighed_by(SQUARED_WEIGHT).total}
        table = pl.DataFrame(sums | columns)
        return table.with_row_index("part").filter(pl.col("weight") > 0)

    def _only(self, side: Side, parts: pl.Series) -> Reduced:
        reduced = side.reduced(self._finest)
        return reduced.only(np.isin(np.arange(reduced.size), parts.to_numpy()))

    def current(self) -> Iterator[Version]:
        """The reweighted rows. Each pair keeps its total weight.

        A small part may have missed the heavy rows of its pair, and its light ones are then blown
        up. What one such heavy row in each part would change counts as an error of the value.
        """
        if not self._shared.height:
            return
        weight, squares = pl.col("weight"), pl.col("squares")
        metrics = self._reweighted(weight)
        if self._new.settings.weighted:
            usual = squares.sum().over("pair") / weight.sum().over("pair")
            padded = self._reweighted(weight + (usual - squares / weight).clip(lower_bound=0))
            metrics = [own.allowing_for(other) for own, other in zip(metrics, padded, strict=True)]
        pairs = self._shared["pair"].unique().sort().to_numpy()
        yield Version(metrics, pairs, np.arange(len(pairs)))

    def _reweighted(self, weight: pl.Expr) -> list[Measured]:
        """The current metrics, with each part scaled as if this were its weight."""
        shared, side, own = self._shared, self._new, pl.col("weight")
        factor = pl.col("weight before") / weight
        factor *= own.sum().over("pair") / (factor * own).sum().over("pair")
        factors = shared.select(factor).to_series().to_numpy()
        rows = reweighted(self._only(side, shared["part"]), factors, side.settings.weighted)
        return side.measure_other(rows.rolled_up(shared.select("pair")), reweighted=True)

    def references(self) -> Iterator[Version]:
        """The reference without the strata that a pair lacks.

        Periods that lack the same strata share a version, so there is often only one.
        """
        by_pair = self._shared.group_by("pair", "segment").agg(parts=pl.col("part before").sort())
        alike = by_pair.group_by("segment", "parts").agg("pair")
        numbered = alike.with_columns(version=pl.int_range(pl.len()).over("segment"))
        for own in numbered.sort("segment").partition_by("version"):
            chosen = own.select("segment", "parts").explode("parts").sort("parts")
            rows = self._only(self._old, chosen["parts"]).rolled_up(chosen.select("segment"))
            places, pairs = own.select("pair").with_row_index().explode("pair").cast(pl.Int64)
            metrics = self._old.measure_other(rows, reweighted=False)
            yield Version(metrics, pairs.to_numpy(), places.to_numpy())
