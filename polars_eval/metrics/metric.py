"""What declaring a metric means."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.kernel.arrays import Array, as_series, ratio
from polars_eval.state.needs import Loss, Needs


class HasTotal(Protocol):
    @property
    def total(self) -> Array: ...


class HasLosses(HasTotal, Protocol):
    def loss(self, loss: Loss[Any]) -> Array: ...


Read = TypeVar("Read", bound=HasTotal, contravariant=True)
"""The state that a formula reads. It gives a value for each entry, with NaN for undefined."""
Link: TypeAlias = Callable[[Array], Array]
Direction: TypeAlias = Literal["higher", "lower"] | None

UNIT = (0.0, 1.0)
SIGNED_UNIT = (-1.0, 1.0)
POSITIVE = (0.0, math.inf)
ANY = (-math.inf, math.inf)


def whole(state: HasTotal) -> Array:
    return state.total


def mean(state: HasLosses, loss: Loss[Any]) -> Array:
    return ratio(state.loss(loss), state.total)


def linked(link: Link | None, values: Array) -> Array:
    return values if link is None else link(values)


# A metric's form says what kind of number it is. Intervals and tests follow from that alone.


@dataclass(frozen=True)
class Share(Generic[Read]):
    """A proportion, or `link` of one."""

    hits: Callable[[Read], Array]
    trials: Callable[[Read], Array]
    link: Link | None = None
    paired: bool = False
    """Whether the trials are the same rows for any model."""
    loss: Loss[Any] | None = None
    """The value, 0 or 1, that `hits` sums, where it does not come from confusion counts."""


@dataclass(frozen=True)
class Mean:
    """The mean of a value per row, or `link` of it."""

    loss: Loss[Any]
    link: Link | None = None


@dataclass(frozen=True)
class Concordance:
    """The share of (positive, negative) pairs that are ranked rightly, or `link` of it."""

    link: Link | None = None


@dataclass(frozen=True)
class Smooth(Generic[Read]):
    """A function of means. On the scale of `to`, one row has the variance `variance`."""

    variance: Callable[[Read], Array]
    to: Link
    back: Link
    needs: Needs


@dataclass(frozen=True)
class Median:
    """The median absolute error."""


@dataclass(frozen=True)
class NoInterval:
    """A number for which no interval holds its coverage."""


Form: TypeAlias = Share[Any] | Mean | Concordance | Smooth[Any] | Median | NoInterval | None
"""None stands for any other function of the state, and gets a bootstrap."""


@dataclass(frozen=True, eq=False)
class Metric(Generic[Read]):
    name: str
    meaning: str
    formula: Callable[[Read], Array]
    needs: Needs
    direction: Direction
    range: tuple[float, float]
    form: Form = None
    denominators: tuple[Callable[[Read], Array], ...] = (whole,)
    """The sets of rows that it rests on. The smallest decides `min_n` and the effective size."""
    needs_scores: bool = False
    error: Callable[[Read], Array] | None = None
    """A bound on the error of the value that a summary's score bins give."""
    optimistic: bool = False
    """Whether noise pushes the estimate up, as it does any maximum."""
    is_total: bool = False
    """Whether it grows with the number of rows, as `tp` does."""
    parts: tuple[Metric[Any], ...] = ()
    """For a user's formula, the metrics that it names."""
    series: Callable[[Read], pl.Series] | None = None
    """For a user's formula, its values in its own type."""

    @property
    def named(self) -> tuple[Metric[Any], ...]:
        """The catalogue's metrics behind this one: a formula's parts, or else itself."""
        return self.parts or (self,)

    def size(self, state: Read) -> Array:
        """The weight of its smallest denominator."""
        return np.asarray(np.min([rows(state) for rows in self.denominators], axis=0))

    def estimate(self, state: Read) -> Array:
        """Its values, kept in range against rounding."""
        values = self.formula(state)
        if values.dtype.kind != "f" or self.range == ANY:
            return values
        return values.clip(*self.range, out=values if values.flags.writeable else None)

    def column(self, state: Read) -> pl.Series:
        """Its values as a result shows them, with null for undefined."""
        if self.series is None:
            return as_series(self.name, self.estimate(state))
        values = self.series(state).alias(self.name)
        return as_series(self.name, values.to_numpy()) if values.dtype.is_float() else values

    @property
    def example(self) -> Metric[Read]:
        return self

    def called(self, name: str) -> Metric[Read] | None:
        return self if name == self.name else None


@dataclass(frozen=True)
class Family(Generic[Read]):
    """Metrics with a number in their name, such as `fbeta_<beta>`."""

    name: str
    usual: float
    domain: str
    allows: Callable[[float], bool]
    build: Callable[[str, float], Metric[Read]]

    @property
    def example(self) -> Metric[Read]:
        return self.build(re.sub(r"<.*>", str(self.usual), self.name), self.usual)

    def called(self, name: str) -> Metric[Read] | None:
        """The member that has this name, if the name fits the family."""
        before, after = re.split(r"<.*>", self.name)
        number = re.fullmatch(rf"{before}(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?){after}", name)
        if number is None:
            return None
        if not self.allows(float(number[1])):
            raise EvalError(
                f"In {name!r}, the number must be {self.domain}, as in {self.example.name!r}."
            )
        return self.build(name, float(number[1]))


Entry: TypeAlias = Metric[Read] | Family[Read]


def share(
    name: str, meaning: str, direction: Direction, form: Share[Read], needs: Needs = Needs()
) -> Metric[Read]:
    def formula(state: Read) -> Array:
        return linked(form.link, ratio(form.hits(state), form.trials(state)))

    return Metric(name, meaning, formula, needs, direction, UNIT, form, (form.trials,))


def mean_loss(
    name: str,
    meaning: str,
    loss: Loss[Any],
    needs: Needs = Needs(),
    *,
    link: Link | None = None,
    direction: Direction = "lower",
    range: tuple[float, float] = POSITIVE,
) -> Metric[HasLosses]:
    """A metric whose `needs` include a rule on scores is taken to need scores."""

    def formula(state: HasLosses) -> Array:
        return linked(link, mean(state, loss))

    needed, form = Needs(losses=(loss,)) | needs, Mean(loss, link)
    return Metric(
        name, meaning, formula, needed, direction, range, form, needs_scores=bool(needs.rules)
    )
