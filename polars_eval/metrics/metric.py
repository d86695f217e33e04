"""What declaring a metric means."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, as_series, ratio
from polars_eval.kernel.ranking import SortedRows
from polars_eval.state.counts import Counts, RankedCounts
from polars_eval.state.needs import Loss, Needs


class HasTotal(Protocol):
    @property
    def total(self) -> Array: ...


class HasLosses(HasTotal, Protocol):
    def loss(self, loss: Loss[Any]) -> Array: ...


Read = TypeVar("Read", bound=HasTotal, contravariant=True)
"""The state that a formula reads. It gives a value for each entry, with NaN for undefined."""
Basis = TypeVar("Basis")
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
    binary: bool = True
    """Whether it reads the four counts of a binary task."""
    loss: Loss[Any] | None = None
    """The value, 0 or 1, that `hits` sums, where it does not come from confusion counts."""


@dataclass(frozen=True)
class Mean:
    """The mean of a value per row, or `link` of it."""

    loss: Loss[Any]
    link: Link | None = None


@dataclass(frozen=True)
class BoundedMean(Mean):
    """The mean of a value from 0 to 1 that may crowd at either end."""


@dataclass(frozen=True)
class SkewedMean(Mean):
    """The mean of a value of either sign, whose tail may be long on either side."""


@dataclass(frozen=True)
class OverExpected:
    """The weight of the positives, over the sum of a probability."""

    expected: Loss[Any]
    of_positives: Loss[Any]
    """The same probability on the positive rows, and 0 on the others."""


@dataclass(frozen=True)
class OfCounts:
    """Any other function of the four confusion counts, or of the value in their cells."""


@dataclass(frozen=True)
class OfClasses:
    """A function of each class's tp, fn and fp."""

    macro: bool = False
    """Whether every class has the same say, however few rows it has."""


@dataclass(frozen=True)
class Ordinal:
    """Kappa that weighs a miss by this power of its distance."""

    power: int


@dataclass(frozen=True)
class OfRanks:
    """A number from 0 to 1 that depends on the order of the scores, or a linear `link` of it."""

    core: Callable[[RankedCounts], Array]
    slopes: Callable[[SortedRows], Array] | None
    """How it changes with the weight of each row. None stands for AUC, which has a faster way."""
    link: Link | None = None
    with_top_negative: Callable[[SortedRows, Array], Array] | None = None
    """Its value with a negative of this weight above all the rows, where AUC's rule won't do."""
    bias: Literal["maximum", "small classes"] | None = None
    """Why noise pushes it up, if it does."""

    @property
    def is_auc(self) -> bool:
        return self.slopes is None


@dataclass(frozen=True)
class AtBudget:
    """Recall or precision at the threshold where another share of the counts is at some level."""

    measured: Share[Counts]
    budget: Share[Counts]
    rule: Literal["exactly", "at most", "at least"]
    """`"exactly"` splits a tie. The others take the best threshold that meets them."""
    level: Callable[[Array], Array | float]
    """Gives the level from the weight of the segment."""
    over_level: bool = False
    """Whether the measured share is divided by the level, as recall is for lift."""


@dataclass(frozen=True)
class AverageOfRanks:
    """A ranking metric of each class against the rest, averaged."""

    binary: Metric[Any]
    by_support: bool


@dataclass(frozen=True)
class LossRatio(Generic[Read]):
    """A metric that `to` turns into a ratio, whose numerator behaves like the mean of `loss`."""

    loss: Loss[Any]
    to: Link
    back: Link
    variance: Callable[[Read], Array]
    """The variance of the ratio's log, for one row."""
    needs: Needs
    terms: Callable[[Read], tuple[Array, Array]]
    """What each kept row adds to the numerator and to the denominator, over their means."""


@dataclass(frozen=True)
class SignedRatio:
    """The sum of a value that may have either sign, over the sum of one that is never negative."""

    top: Loss[Any]
    bottom: Loss[Any]
    product: Loss[Any]
    """The two multiplied, for their covariance."""


@dataclass(frozen=True)
class Median:
    """The median absolute error."""


@dataclass(frozen=True)
class NoInterval:
    """A number for which no interval holds its coverage."""


Form: TypeAlias = (
    Share[Any]
    | OfCounts
    | OfClasses
    | Ordinal
    | OfRanks
    | AtBudget
    | AverageOfRanks
    | Mean
    | OverExpected
    | LossRatio[Any]
    | SignedRatio
    | Median
    | NoInterval
    | None
)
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
    is_total: bool = False
    """Whether it grows with the number of rows, as `tp` does."""
    is_out_of_proportion: bool = False
    """Whether it is a total that does not double as the rows do, such as `tp - 100`."""
    for_task: Callable[[Settings], Metric[Read]] | None = None
    """Gives the metric as a task's own columns answer it, or raises if the task lacks one."""
    label_free: bool = False
    """Whether it rests on every row that has a prediction; see `needing_no_label`."""
    among: Callable[[Any], Any] | None = None
    """Gives the state of the rows that it rests on, where those are not the complete ones."""
    ideal: float | None = None
    """The value that it should have, if it has no direction, as 0 is for `bias`."""
    parts: tuple[Metric[Any], ...] = ()
    """For a user's formula, the metrics that it names."""
    series: Callable[[Read], pl.Series] | None = None
    """For a user's formula, its values in its own type."""

    @property
    def named(self) -> tuple[Metric[Any], ...]:
        """The catalogue's metrics behind this one: a formula's parts, or else itself."""
        return self.parts or (self,)

    @property
    def has_interval(self) -> bool:
        """Whether it gets intervals and tests, from its form or else from a bootstrap."""
        return not isinstance(self.form, NoInterval)

    @property
    def has_closed_form(self) -> bool:
        """Whether its form gives its interval, with no bootstrap."""
        return self.form is not None and self.has_interval

    def basis(self, state: Basis) -> Basis:
        """The state of the rows that it rests on, from which its uncertainty follows."""
        return state if self.among is None else self.among(state)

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
    stored: Callable[[Settings], Iterable[float]] = lambda _: ()
    """The numbers whose metrics a summary keeps without being asked."""

    def member(self, number: float) -> Metric[Read]:
        return self.build(re.sub(r"<.*>", str(number), self.name), number)

    @property
    def example(self) -> Metric[Read]:
        return self.member(self.usual)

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


def share_of_rows(
    name: str, meaning: str, direction: Direction, hit: Loss[Any]
) -> Metric[HasLosses]:
    """The mean of a value that is 0 or 1 on each row."""
    form = Share[HasLosses](lambda s: s.loss(hit), whole, paired=True, binary=False, loss=hit)
    return share(name, meaning, direction, form, Needs(losses=(hit,)))


def requiring(metric: Metric[Read], check: Callable[[Settings], None]) -> Metric[Read]:
    """A metric of columns that a task may lack. `check` raises for such a task."""

    def for_task(settings: Settings) -> Metric[Read]:
        check(settings)
        return checked

    checked = replace(metric, for_task=for_task)
    return checked


def needing_no_label(metric: Metric[Read]) -> Metric[Read]:
    """A metric that ignores the labels, taken over every row that has a prediction."""

    def widened(fact: Callable[[Read], Array]) -> Callable[[Any], Array]:
        return lambda state: fact(state.with_unlabelled)

    return replace(
        metric,
        formula=widened(metric.formula),
        needs=metric.needs.with_unlabelled(),
        denominators=tuple(map(widened, metric.denominators)),
        label_free=True,
        among=attrgetter("with_unlabelled"),
    )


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
