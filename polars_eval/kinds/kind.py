"""What declaring a kind of task means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.errors import EvalError, as_code
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.models import Data, specs_of
from polars_eval.inputs.spec import ClassScores, Settings, Spec
from polars_eval.kernel.arrays import Array, ratio, sum_by
from polars_eval.metrics.counts import ROW_COUNTS
from polars_eval.metrics.metric import Entry, Metric
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.reduction.units import Items
from polars_eval.rows.base import Rows, Rule
from polars_eval.state.base import State
from polars_eval.state.columns import ACTIVE, SEGMENT, WEIGHT, counting_unlabelled
from polars_eval.state.needs import Needs

KINDS: dict[str, Kind] = {}
"""Every kind, by its name. Making a `Kind` adds it."""


class Example(NamedTuple):
    """Generated rows with the actual values in `y`, and the arguments that name their task."""

    rows: pl.DataFrame
    arguments: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Unit:
    """What `n` counts, and what intervals and tests take to be independent."""

    name: str
    plural: str
    counts: Mapping[str, Metric[Any]]
    """The columns that come before the metrics."""
    collapse: Callable[[Items], pl.DataFrame] | None
    """Makes one row of each unit, if a unit spans rows. Its IDs have the role `name`."""

    def counted(self, count: int) -> str:
        return f"1 {self.name}" if count == 1 else f"{count:,} {self.plural}"


ROW = Unit(name="row", plural="rows", counts=ROW_COUNTS, collapse=None)


@dataclass(frozen=True, kw_only=True)
class Kind:
    """No part has a default, so one that is left out fails at import, by its name."""

    name: str
    unit: Unit
    roles: Callable[..., Spec]
    """Takes the actual values and the task's other arguments, and says which column is which."""
    challenger: Callable[[Spec, ClassScores, pl.DataFrame | pl.LazyFrame], Spec]
    """The same task for a second model, as `compare` is given it."""
    rows: type[Rows]
    plan: Callable[[Plan, Any], None]
    """Adds the kind's keys and measures to a plan, given the plan's rows."""
    state: Callable[[Settings, Needs, Reduced], State]
    """Applies the rules on labels to the reduced rows, and gives what the formulas read."""
    metrics: Sequence[Entry[Any]]
    defaults: Callable[[Settings], list[str]]
    """The names of the metrics that a task gives when none is asked for."""
    headlines: Sequence[str]
    """Those of the defaults that the report charts by segment and over time."""
    charts: Sequence[str]
    """The methods of `plot` that suit the kind, beside `metric`, in the report's order."""
    example: Callable[[np.random.Generator, int], Example]
    """So many generated rows, on which the tests hold every metric to the laws."""

    def __post_init__(self) -> None:
        KINDS[self.name] = self

    @cached_property
    def catalogue(self) -> dict[str, Entry[Any]]:
        return {entry.name: entry for entry in self.metrics}

    def specs(self, data: Data, actual: Column, **arguments: Any) -> list[Spec]:
        """The task of each model, from arguments that may name several; see `inputs/models.py`."""
        return specs_of(self.roles, data, actual, **arguments)

    def planned(self, rows: Rows, needs: Needs) -> Plan:
        plan = Plan(rows, needs)
        self.plan(plan, rows)
        plan.finish()
        return plan

    def read(self, settings: Settings, needs: Needs, reduced: Reduced) -> State:
        """The one way from reduced rows to a state, whichever source they come from."""
        if settings.weighted:
            _check_scale(settings.names["weight"], reduced.cells, reduced.size)
        if settings.weighted and needs.unlabelled:
            _check_scale(settings.names["weight"], counting_unlabelled(reduced.cells), reduced.size)
        return self.state(settings, needs, reduced).unlabelled_apart()

    def broken_rules(self, settings: Settings, reduced: Reduced) -> dict[str, str]:
        """Apply the rules on labels, and give the errors that only some results will raise."""
        self.read(settings, Needs(), reduced)
        try:
            self.read(settings, Needs(unlabelled=True), reduced)
        except EvalError as error:
            return reduced.broken | {Rule.UNLABELLED_PREDICTIONS: str(error)}
        return reduced.broken

    def find(self, name: str) -> Metric[Any] | None:
        entries = [self.catalogue[name]] if name in self.catalogue else self.metrics
        return next(filter(None, (entry.called(name) for entry in entries)), None)


def unit_of(settings: Settings) -> Unit:
    return KINDS[settings.kind].unit


def new_prediction(spec: Spec, model: ClassScores, _: object = None) -> Spec:
    """A `challenger` for a kind whose model is the one column `predicted`."""
    return spec.with_columns(predicted=model)


def _check_scale(name: str, cells: pl.DataFrame, size: int) -> None:
    segment = cells[SEGMENT].to_numpy()
    check_weights(name, *(sum_by(cells[m].to_numpy(), segment, size) for m in (WEIGHT, ACTIVE)))


def check_weights(name: str, weight: Array, rows: Array) -> None:
    """Formulas multiply up to three weights, and such products must fit a Float64."""
    typical = ratio(weight, rows)
    if len(extreme := typical[(typical < 1e-101) | (typical > 1e101)]):
        raise EvalError(
            f"The weights {name!r} average {extreme[0]:.0e} in a segment, beyond 1e-100 to 1e100. "
            f"Rescale them, as in weight={as_code(name)} / {as_code(name)}.max().over(segment)."
        )
