"""What formulas read: totals per segment, confusion counts, and the facts of one score."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid
from polars_eval.state import cells
from polars_eval.state.arrays import Array, ratio, sum_by
from polars_eval.state.cells import CELLS, MASS, ROWS, SEGMENT, N
from polars_eval.state.needs import Loss, Needs, Statistic, of_type
from polars_eval.state.plans import VALUE
from polars_eval.state.ranking import Ranking
from polars_eval.state.sorting import Scores


@dataclass
class State:
    """A task's reduced rows, as arrays with an entry for each of `size` segments."""

    settings: Settings
    needs: Needs
    size: int
    tables: dict[str, pl.DataFrame]
    kept: dict[str, Array]
    amount: str = MASS
    """The measure that counts as mass; see `weighed_by`."""
    scale: Array | None = None
    """For a bootstrap, what multiplies each cell in each resample."""
    shared: dict[Any, Any] = field(default_factory=dict)
    """Work that holds for any `amount` and `scale`."""

    @cached_property
    def measured(self) -> dict[Any, dict[Statistic, Array]]:
        """The statistics found so far, by score."""
        return {}

    @property
    def cells(self) -> pl.DataFrame:
        return self.tables[CELLS]

    @property
    def is_binned(self) -> bool:
        """Whether fine bins stand in for the scores, as in a summary."""
        return "bins 0" in self.tables

    def column(self, name: str) -> Array:
        if name not in self.shared:
            self.shared[name] = self.cells[name].to_numpy()
        return np.asarray(self.shared[name])

    def scaled(self, name: str) -> Array:
        return self.column(name) if self.scale is None else self.column(name) * self.scale

    def per_segment(self, values: Array) -> Array:
        return sum_by(values, self.column(SEGMENT), self.size)

    def sum(self, name: str) -> Array:
        return self.per_segment(self.scaled(name))

    @cached_property
    def mass(self) -> Array:
        """The mass of each cell."""
        return self.scaled(self.amount if self.settings.weighted else N)

    @cached_property
    def total(self) -> Array:
        return self.per_segment(self.mass)

    @cached_property
    def n(self) -> Array:
        return self.per_segment(self.column(N))

    @property
    def n_missing(self) -> Array:
        return self.per_segment(self.column(ROWS) - self.column(N))

    def loss(self, loss: Loss) -> Array:
        return self.sum(f"sum {loss.name}")

    def weighed_by(self, amount: str) -> Self:
        """The same cells counted in rows (`LIVE`) or in squared weights (`MASS_SQUARED`)."""
        return replace(self, amount=amount) if self.settings.weighted else self

    def with_cells(self, table: pl.DataFrame, size: int) -> Self:
        return replace(self, size=size, tables={CELLS: table}, kept={}, shared={})

    def pooled(self) -> Self:
        """All segments as one, with no second look at the source."""
        zero = pl.lit(0, pl.Int64).alias(SEGMENT)
        tables = {
            name: cells.merge(table.with_columns(zero)) for name, table in self.tables.items()
        }
        kept = {name: values for name, values in self.kept.items() if name != SEGMENT}
        return replace(self, size=1, tables=tables, kept=kept, shared={})

    def prior(self) -> pl.DataFrame | None:
        """Made-up cells, with their `rows`, that keep a small bootstrap from collapsing."""
        return None

    def row_values(self, name: str) -> Array:
        """A column of the rows to rank. In a bootstrap, those are the cells."""
        if self.scale is None:
            return self.kept[name]
        return self.column(VALUE + name if name.startswith("score") else name)

    def ranking(self, index: int, positive: Callable[[], Array]) -> Ranking:
        """The rows by score `index`; in a summary, its fine bins."""
        if self.is_binned:
            bins = self.tables[f"bins {index}"]
            segment, edge = (np.tile(bins[name].to_numpy(), 2) for name in (SEGMENT, "edge"))
            mass = np.concatenate(
                [bins["sum positives"].to_numpy(), bins["sum negatives"].to_numpy()]
            )
            return Ranking(Scores(self.size, segment, edge, np.arange(len(mass)) < len(bins)), mass)
        segments = self.row_values(SEGMENT) if self.size > 1 else None
        rows = Scores(self.size, segments, self.row_values(f"score {index}"), positive())
        if self.scale is None:
            return Ranking(rows, self.kept.get("mass"), self.kept.get("count"))
        return Ranking(rows, self.mass, sorted=self.shared.setdefault(("sorted", index), {}))


@dataclass
class Scored:
    """One score against a yes-or-no truth, in every segment."""

    state: State
    index: int
    truth: Callable[[], Array]
    positives: Array
    negatives: Array

    @property
    def ranking(self) -> Ranking:
        return self.state.ranking(self.index, self.truth)

    def statistic(self, wanted: Statistic) -> Array:
        """One statistic. The first call finds all that are needed, from one sort."""
        if self.index not in self.state.measured:
            self.state.measured[self.index] = self.measure(*of_type(self.state.needs, Statistic))
        return self.state.measured[self.index][wanted]

    def measure(self, *statistics: Statistic) -> dict[Statistic, Array]:
        return self.ranking.measure(statistics, self.positives, self.negatives)

    @property
    def auc_error(self) -> Array:
        """How far binning can have moved the AUC: half the pairs in bins of several scores."""
        bins = self.state.tables[f"bins {self.index}"]
        pairs = bins["sum positives"].cast(pl.Float64) * bins["sum negatives"]
        unsure = (pairs * (bins["min score"] < bins["max score"])).to_numpy()
        total = sum_by(unsure, bins[SEGMENT].to_numpy(), self.state.size)
        return ratio(total, 2.0 * self.positives * self.negatives)

    def histogram(self, grid: Grid) -> tuple[pl.DataFrame, Array]:
        """The cells between thresholds, and how many of `grid`'s edges the rows of each meet."""
        table = self.state.tables.get(f"grid {self.index}", self.state.cells).filter(pl.col(N) > 0)
        (counted,) = of_type(self.state.needs, Grid)
        met = table["grid"].to_numpy().astype(np.int64)
        if counted.edges != grid.edges:
            if unknown := sorted(set(grid.edges) - set(counted.edges)):
                raise EvalError(
                    f"This summary has no counts at the thresholds {listing(unknown)}. Use some of "
                    f"its own ({listing(counted.edges, 4)}), or summarize again with thresholds=."
                )
            met = np.append(0, np.searchsorted(grid.edges, counted.edges, side="right"))[met]
        # Probabilities that fall a rounding error short of 0 are clipped.
        return table, np.maximum(met, 1) if grid.spans_probabilities and grid.edges[0] == 0 else met


class Counts:
    """Confusion counts: of segments, of classes against the rest, or of thresholds."""

    def __init__(self, tp: Array, fp: Array, fn: Array, tn: Array) -> None:
        self.counts = tp, fp, fn, tn

    @property
    def tp(self) -> Array:
        return self.counts[0]

    @property
    def fp(self) -> Array:
        return self.counts[1]

    @property
    def fn(self) -> Array:
        return self.counts[2]

    @property
    def tn(self) -> Array:
        return self.counts[3]

    @cached_property
    def positives(self) -> Array:
        return np.asarray(self.tp + self.fn)

    @cached_property
    def negatives(self) -> Array:
        return np.asarray(self.fp + self.tn)

    @cached_property
    def total(self) -> Array:
        return np.asarray(self.positives + self.negatives)

    def per_score(self, fact: Callable[[Scored], Array]) -> Array:
        """A fact about the score behind each entry, where there is one."""
        raise NotImplementedError

    def statistic(self, wanted: Statistic) -> Array:
        return self.per_score(lambda scored: scored.statistic(wanted))


def mean(state: Any, loss: Loss) -> Array:
    return ratio(state.loss(loss), state.total)
