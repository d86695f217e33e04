"""What declaring a metric means."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.state.arrays import Array, ratio
from polars_eval.state.base import mean
from polars_eval.state.needs import Loss, Needs

Formula: TypeAlias = Callable[[Any], Array]
"""From a state to a value for each of its segments, NaN where undefined."""
Link: TypeAlias = Callable[[Array], Array]
Direction: TypeAlias = Literal["higher", "lower"] | None

UNIT = (0.0, 1.0)
SIGNED_UNIT = (-1.0, 1.0)
POSITIVE = (0.0, math.inf)
ANY = (-math.inf, math.inf)


def same(values: Array) -> Array:
    return values


def whole(state: Any) -> Array:
    total: Array = state.total
    return total


# A metric's form says what kind of number it is. Intervals and tests follow from that alone.


@dataclass(frozen=True)
class Share:
    """`link` of a proportion."""

    hits: Formula
    trials: Formula
    link: Link = same
    paired: bool = False
    """Whether the trials are the same rows for any model."""
    loss: Loss | None = None
    """The value, 0 or 1, that `hits` sums, where it does not come from confusion counts."""


@dataclass(frozen=True)
class Mean:
    """`link` of the mean of a value per row."""

    loss: Loss
    link: Link = same


@dataclass(frozen=True)
class Concordance:
    """`link` of the share of (positive, negative) pairs that are ranked rightly."""

    link: Link = same


@dataclass(frozen=True)
class Smooth:
    """A function of means. On the scale of `to`, one row has the variance `variance`."""

    variance: Formula
    to: Link
    back: Link
    needs: Needs


@dataclass(frozen=True)
class Median:
    """The median absolute error."""


@dataclass(frozen=True)
class NoInterval:
    """A number for which no interval holds its coverage."""


Form: TypeAlias = Share | Mean | Concordance | Smooth | Median | NoInterval | None
"""None stands for any other function of the state, and gets a bootstrap."""


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    meaning: str
    formula: Formula
    needs: Needs
    direction: Direction
    range: tuple[float, float]
    form: Form = None
    size: Formula = whole
    """The metric's own denominator, for `min_n` and the effective sample size."""
    error: Formula | None = None
    """A bound on the error of the value that a summary's score bins give."""
    optimistic: bool = False
    """Whether noise pushes the estimate up, as it does any maximum."""
    parts: tuple[Metric, ...] = ()
    """For a user's formula, the metrics that it names."""
    series: Callable[[Any], pl.Series] | None = None
    """For a user's formula, its values in its own type."""

    @property
    def named(self) -> tuple[Metric, ...]:
        """The catalogue's metrics behind this one: a formula's parts, or else itself."""
        return self.parts or (self,)


@dataclass(frozen=True)
class Family:
    """Metrics with a parameter in their name, such as `fbeta_<beta>`."""

    name: str
    example: float
    domain: str
    allows: Callable[[float], bool]
    build: Callable[[str, float], Metric]


def share(name: str, meaning: str, direction: Direction, form: Share, *needs: Hashable) -> Metric:
    def formula(state: Any) -> Array:
        return form.link(ratio(form.hits(state), form.trials(state)))

    return Metric(name, meaning, formula, frozenset(needs), direction, UNIT, form, form.trials)


def mean_loss(
    name: str,
    meaning: str,
    loss: Loss,
    *needs: Hashable,
    link: Link = same,
    direction: Direction = "lower",
    range: tuple[float, float] = POSITIVE,
) -> Metric:
    def formula(state: Any) -> Array:
        return link(mean(state, loss))

    return Metric(
        name, meaning, formula, frozenset({loss, *needs}), direction, range, Mean(loss, link)
    )
