"""The sums of `value=`, such as an amount of money. Each cell has them beside its weight."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from polars_eval.kernel.spill import Column, mapped
from polars_eval.state.base import State
from polars_eval.state.columns import BY_SQUARED_WEIGHT, ROW_VALUE, Measure, total, weight_power
from polars_eval.state.needs import Needs

VALUE = total("value")
REFUNDS = total("value below 0")
"""The size of the negative values. Intervals take each sign as a sum of its own."""


class Spread(NamedTuple):
    """Σw²v and Σw²v² over the values of one sign, which give their sum's covariances."""

    first: Measure
    second: Measure


def _spread(what: str) -> Spread:
    return Spread(total(f"{what}{BY_SQUARED_WEIGHT}"), total(f"{what}^2{BY_SQUARED_WEIGHT}"))


ABOVE_ZERO, BELOW_ZERO = _spread("value above 0"), _spread("value below 0")

_TERMS: dict[Measure, Callable[[Any], Any]] = {
    VALUE: lambda v: v,
    REFUNDS: lambda v: (abs(v) - v) / 2,
    ABOVE_ZERO.first: lambda v: (abs(v) + v) / 2,
    ABOVE_ZERO.second: lambda v: (abs(v) + v) / 2 * v,
    BELOW_ZERO.first: lambda v: (abs(v) - v) / 2,
    BELOW_ZERO.second: lambda v: (v - abs(v)) / 2 * v,
}


def value_terms(needs: Needs) -> dict[Measure, Callable[[Any], Any]]:
    """For each sum that is needed, what a value adds to it before it is weighed.

    The functions work on arrays and on expressions.
    """
    return _TERMS if needs.value_spread else {VALUE: _TERMS[VALUE]} if needs.value else {}


def row_terms(state: State, needs: Needs) -> dict[Measure, Column]:
    """What each kept row adds to each sum that is needed."""

    def weighed(name: Measure, term: Callable[[Any], Any]) -> Column:
        values = state.row_values(ROW_VALUE)
        if state.row_weights is None:
            return mapped(term, values)
        weight = state.kept_squares() if weight_power(name) == 2 else state.row_weights
        return mapped(lambda value, weight: term(value) * weight, values, weight)

    return {name: weighed(name, term) for name, term in value_terms(needs).items()}
