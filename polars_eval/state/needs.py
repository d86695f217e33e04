"""What a result can ask of the rows. Only what is asked for is computed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import polars as pl

from polars_eval.state.arrays import Array

if TYPE_CHECKING:
    from polars_eval.state.ranking import Steps

T = TypeVar("T")

Needs: TypeAlias = frozenset[Hashable]
"""The classes below, a `Grid` of thresholds, the rules of `inputs.rows`, and these flags."""

SCORES = "scores"
"""Every row's score, for an exact ranking."""
BIN_SCORES = "bin scores"
"""The sum and the largest of the scores between the edges of the grid."""
UNSCORED = "unscored"
"""The count of rows that have a label but no prediction."""
VALUES = "values"
"""Cells that tell apart any two rows with different values, for a bootstrap."""
CLUSTERS = "clusters"
"""Cells that tell clusters apart."""


@dataclass(frozen=True)
class Loss:
    """The weighted sum of a value per row. NaN on any row makes the sum undefined."""

    name: str
    value: Callable[[Any], pl.Expr] = field(compare=False)
    """From the task's `Rows`; from a `ScoreColumn` for a binary task or inside `PerClass`."""

    @property
    def squared(self) -> Loss:
        return Loss(f"{self.name}^2", lambda rows: self.value(rows).pow(2))


@dataclass(frozen=True)
class PerClass:
    """A binary loss, for each class against the rest."""

    loss: Loss


@dataclass(frozen=True)
class Change:
    """The sums of a second model's loss minus the first's, and of its square."""

    loss: Loss

    @property
    def name(self) -> str:
        return f"change in ({self.loss.name})"


@dataclass(frozen=True)
class Peak:
    """The largest of a value per row."""

    name: str
    value: Callable[[Any], pl.Expr] = field(compare=False)


@dataclass(frozen=True)
class Moment:
    """A centred moment, a letter a factor: `aap` is the mean of (a - ā)² (p - p̄).

    The letters are the actual value, the error, the predicted value, and q, the squared error.
    """

    letters: str


@dataclass(frozen=True)
class Statistic:
    """The sum, or the largest, of a term that is never negative, over the steps of a ROC curve."""

    name: str
    term: Callable[[Steps], Array] = field(compare=False)
    largest: bool = False


@dataclass(frozen=True)
class ScoreBins:
    """Counts in fixed, fine bins of the score: a summary's stand-in for `SCORES`."""

    bits: int


def of_type(needs: Iterable[Hashable], kind: type[T]) -> list[T]:
    return sorted((need for need in needs if isinstance(need, kind)), key=repr)
