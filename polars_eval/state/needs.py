"""What a result can ask of the rows. Only what is asked for is computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any, Generic, Literal, TypeVar

import polars as pl

from polars_eval.inputs.thresholds import Grid
from polars_eval.kernel.lists import ListStatistic
from polars_eval.kernel.steps import Statistic
from polars_eval.rows.base import ON_UNLABELLED, Rule
from polars_eval.state.columns import BY_SQUARED_WEIGHT

Input = TypeVar("Input", contravariant=True)


@dataclass(frozen=True)
class RowValue(Generic[Input]):
    """A number for each row. Its name identifies it, also in summary files."""

    name: str
    value: Callable[[Input], pl.Expr] = field(compare=False)
    """It reads the task's `Rows`, or a `LabelledScore` if it judges one score."""


@dataclass(frozen=True)
class Loss(RowValue[Input]):
    """A value whose weighted sum is kept. NaN on any row makes that sum undefined."""

    use: Literal["sum", "sum by squared weight", "keep"] = "sum"
    optional: bool = False
    """Whether it only refines an interval, so that a summary without it still answers."""
    unlabelled: bool = False
    """Whether it is summed over the unlabelled rows too."""

    @property
    def squared(self) -> Loss[Input]:
        return self._derived(f"{self.name}^2", lambda rows: self.value(rows).pow(2))

    @property
    def cubed(self) -> Loss[Input]:
        return self._derived(f"{self.name}^3", lambda rows: self.value(rows).pow(3), optional=True)

    @property
    def by_squared_weight(self) -> Loss[Input]:
        name = self.name + BY_SQUARED_WEIGHT
        return self._derived(name, self.value, use="sum by squared weight", optional=True)

    @property
    def kept(self) -> Loss[Input]:
        """The value of every row, in place of a sum."""
        return self._derived(f"{self.name} of each row", self.value, use="keep")

    def _derived(self, name: str, value: Callable[[Input], pl.Expr], **options: Any) -> Loss[Input]:
        return Loss(name, value, unlabelled=self.unlabelled, **options)


@dataclass(frozen=True)
class Needs:
    """`a | b` is enough for two results, so that they can share one scan."""

    losses: tuple[Loss[Any], ...] = ()
    class_losses: tuple[Loss[Any], ...] = ()
    """Losses of one score, summed for each class against the rest."""
    changes: tuple[Loss[Any], ...] = ()
    """For each later model, its loss less this model's and the square of that, summed by w²."""
    peaks: tuple[RowValue[Any], ...] = ()
    """Values whose largest is kept."""
    moments: tuple[str, ...] = ()
    """Centred moments, with a letter for each factor: `aap` is the mean of (a - ā)² (p - p̄)."""
    kept: tuple[RowValue[Any], ...] = ()
    """Values that are held in memory for every row."""
    statistics: tuple[Statistic, ...] = ()
    of_lists: tuple[ListStatistic, ...] = ()
    """What is found from the ranked items of each query, for its losses to read."""
    rules: tuple[Rule, ...] = ()
    ranking: bool = False
    """Whether every row's score is held, for an exact sort."""
    grid: Grid | None = None
    """The thresholds between which rows are counted."""
    grid_scores: bool = False
    """Whether the scores between those thresholds are summed."""
    bin_bits: int | None = None
    """The fineness of the score bins that stand in for `ranking` in a summary."""
    value: bool = False
    """Whether `value=` is summed in every cell, and held for any rows that are."""
    value_spread: bool = False
    """Whether the sums that give its variance are taken too."""
    unscored: bool = False
    unlabelled: bool = False
    """Whether rows that lack only their label are counted and held too, apart from the others."""
    id_sample: bool = False
    """Whether a sample of the units' IDs is taken, where a unit spans rows."""
    rows: bool = False
    """Whether every row's labels and weight are held, for its influence on a metric."""
    clusters: bool = False
    """Whether every row's cluster is held too."""
    paired_cells: bool = False
    """Whether every model's cells are keyed by what all the models say, which pairs them."""
    paired_rows: bool = False
    """Whether the kept rows pair the models even for a metric of counts, as suits many models."""
    distinct_rows: bool = False
    """Whether only equal rows may share a cell, as a bootstrap of rows requires."""
    distinct_clusters: bool = False
    """Whether only rows of one cluster may share a cell, as a bootstrap of clusters requires."""
    cluster: pl.Expr | None = field(default=None, compare=False)
    """The clusters, where they are not the task's own."""

    def __or__(self, other: Needs) -> Needs:
        merged = vars(self).copy()
        for name, theirs in vars(other).items():
            if (own := merged[name]) is theirs or theirs is None:
                continue
            if isinstance(own, tuple):
                merged[name] = own + tuple(item for item in theirs if item not in own)
            elif isinstance(own, bool | Grid):
                merged[name] = own | theirs
            elif own is None:
                merged[name] = theirs
        return Needs(**merged)

    @classmethod
    def union(cls, parts: Iterable[Needs]) -> Needs:
        return reduce(or_, dict.fromkeys(parts), cls())

    @property
    def predictions(self) -> bool:
        """Whether rows are counted by what was predicted for them."""
        return Rule.PREDICTIONS in self.rules

    @property
    def only_counts(self) -> bool:
        """Whether confusion counts are enough."""
        return self in (Needs(), PREDICTIONS, ALL_PREDICTIONS)

    @property
    def only_cells(self) -> bool:
        """Whether confusion counts are enough, with the value in each of their cells."""
        rules = tuple(rule for rule in self.rules if rule != Rule.VALUES)
        return replace(self, value=False, rules=rules).only_counts

    def with_unlabelled(self) -> Needs:
        """The same needs, with the unlabelled rows read too, and held to the same rules."""
        extensions = tuple(ON_UNLABELLED[rule] for rule in self.rules if rule in ON_UNLABELLED)
        return self | Needs(rules=extensions, unlabelled=True)

    def per_class(self) -> Needs:
        """The same needs of a binary result, for each class of a multiclass task."""
        return replace(self, losses=(), class_losses=self.losses)


PREDICTIONS = Needs(rules=(Rule.PREDICTIONS,))
ALL_PREDICTIONS = PREDICTIONS.with_unlabelled()
PROBABILITIES = Needs(rules=(Rule.PROBABILITIES,))
RANKING = Needs(ranking=True)
