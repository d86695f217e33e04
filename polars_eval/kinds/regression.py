"""Tasks with a numeric target."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.models import require_same_levels
from polars_eval.inputs.quantiles import EXAMPLE, Quantiles, central_intervals, role_of, roles_of
from polars_eval.inputs.spec import ClassScores, Settings, Spec, plain_spec
from polars_eval.kinds.kind import ROW, Example, Kind, new_prediction
from polars_eval.metrics.quantiles import OF_QUANTILES
from polars_eval.metrics.regression import OF_ERRORS
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.rows.regression import RegressionRows
from polars_eval.state import moments
from polars_eval.state.columns import ACTUAL, CELLS, PREDICTED, SEGMENT, keys_of
from polars_eval.state.needs import Needs
from polars_eval.state.regression import ERROR_SIZE, RegressionState


def _roles(
    actual: Column,
    predicted: Column | None = None,
    quantiles: Quantiles | None = None,
    **shared: Column | None,
) -> Spec:
    if predicted is None and quantiles is None:
        raise EvalError(
            f"regression needs predicted=, or a column for each level, as in {EXAMPLE}."
        )
    levels = {} if quantiles is None else roles_of(quantiles)
    return plain_spec(Settings("regression"), actual, predicted=predicted, **levels, **shared)


def _challenger(spec: Spec, model: ClassScores, _: object = None) -> Spec:
    """One column is a point prediction, and a mapping is a forecast of the task's quantiles."""
    dropped = dict.fromkeys(["predicted", *map(role_of, spec.settings.levels)])
    if not spec.settings.levels or isinstance(model, str | pl.Expr):
        return new_prediction(spec.with_columns(**dropped), model)
    rival = spec.with_columns(**dropped | roles_of(model))
    require_same_levels([spec.settings, rival.settings])
    return rival


def _defaults(settings: Settings) -> list[str]:
    names = ["mse", "rmse", "mae", "r2", "bias"] * settings.has_point_prediction
    names += ["quantile_loss"] * bool(settings.levels)
    for widest in central_intervals(settings.levels)[:1]:
        names += [f"coverage_{widest}", f"width_{widest}"]
    return names


def _plan(plan: Plan, rows: RegressionRows) -> None:
    plan.add_losses()
    plan.values = dict(rows.values)
    if not rows.settings.has_point_prediction:
        # Only the influences of losses are wanted, and those are kept with the losses.
        plan.kept |= {ACTUAL: rows.actual} if plan.needs.rows else {}
        return
    plan.add_moments({"a": rows.actual, "e": rows.error, "p": rows.predicted, "q": rows.error**2})
    plan.values = {ERROR_SIZE: rows.error.abs()} | plan.values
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
    challenger=_challenger,
    rows=RegressionRows,
    plan=_plan,
    state=_state,
    metrics=[*OF_ERRORS, *OF_QUANTILES],
    defaults=_defaults,
    headlines=["mae", "bias", "quantile_loss"],
    charts=["predicted_vs_actual", "residuals", "quantiles"],
    example=_example,
)
