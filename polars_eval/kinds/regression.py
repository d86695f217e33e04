"""Tasks with a numeric target."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.spec import Settings, Spec, plain_spec
from polars_eval.kinds.kind import ROW, Example, Kind, new_prediction
from polars_eval.metrics.regression import OF_ERRORS
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.rows.regression import RegressionRows
from polars_eval.state import moments
from polars_eval.state.columns import ACTUAL, CELLS, PREDICTED, SEGMENT, keys_of
from polars_eval.state.needs import Needs
from polars_eval.state.regression import ERROR_SIZE, RegressionState


def _roles(actual: Column, predicted: Column, **shared: Column | None) -> Spec:
    estimate = arguments.column("predicted", predicted)
    return plain_spec(Settings("regression"), actual, predicted=estimate, **shared)


def _plan(plan: Plan, rows: RegressionRows) -> None:
    plan.add_losses()
    plan.add_moments({"a": rows.actual, "e": rows.error, "p": rows.predicted, "q": rows.error**2})
    plan.values = {ERROR_SIZE: rows.error.abs(), "actual": rows.actual, "predicted": rows.predicted}
    if plan.needs.rows:
        plan.kept |= {ACTUAL: rows.actual, PREDICTED: rows.predicted}
    if plan.needs.ranking:
        plan.kept[ERROR_SIZE] = rows.error.abs()


def _state(settings: Settings, needs: Needs, reduced: Reduced) -> RegressionState:
    cells = reduced.cells
    if keys_of(cells) != [SEGMENT]:
        cells = moments.align(cells, [SEGMENT])
    return RegressionState(settings, needs, reduced.size, {CELLS: cells}, reduced.kept)


def _example(random: np.random.Generator, rows: int) -> Example:
    y = random.gamma(3, 2, rows) + 0.1
    log = pl.DataFrame({"y": y, "p": y * random.lognormal(0.05, 0.3, rows)})
    return Example(log, {"predicted": "p"})


REGRESSION = Kind(
    name="regression",
    unit=ROW,
    roles=_roles,
    challenger=new_prediction,
    rows=RegressionRows,
    plan=_plan,
    state=_state,
    metrics=OF_ERRORS,
    defaults=lambda _: ["mse", "rmse", "mae", "r2", "bias"],
    headlines=["mae", "bias"],
    charts=["predicted_vs_actual", "residuals"],
    example=_example,
)
