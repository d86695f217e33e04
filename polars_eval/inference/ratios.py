"""The interval of a ratio of two sums whose numerator may have either sign."""

from __future__ import annotations

from typing import Any

import numpy as np

from polars_eval.inference.estimate import (
    SIDES,
    Estimate,
    effective_rows,
    student_for_mean,
    typical_weight,
)
from polars_eval.inference.influence import Design, Influence, Records
from polars_eval.inference.sums import standard_error
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import Metric, SignedRatio
from polars_eval.state import columns
from polars_eval.state.base import State
from polars_eval.state.needs import Loss, Needs


def _squares(form: SignedRatio) -> tuple[Loss[Any], ...]:
    return form.top.squared, form.product, form.bottom.squared


def needs_for(form: SignedRatio, weighted: bool, influences: bool) -> Needs:
    by_squares = tuple(loss.by_squared_weight for loss in _squares(form)) * weighted
    return Needs(
        losses=(*_squares(form), *by_squares, *(form.top.kept, form.bottom.kept) * influences)
    )


def estimate(metric: Metric[Any], form: SignedRatio, state: State) -> Estimate:
    """Student's interval from the delta method, widened to Fieller's where that is bounded.

    Fieller's leans the way that the ratio errs when a few large rows make up the denominator.
    """
    value, total = metric.estimate(state), state.loss(form.bottom)
    size = effective_rows(state)
    if all(state.holds(loss.by_squared_weight) for loss in _squares(form)):
        sums = [state.loss(loss.by_squared_weight) for loss in _squares(form)]
    else:
        sums = [state.loss(loss) * typical_weight(state) for loss in _squares(form)]
    of_top, of_both, of_bottom = (ratio(ratio(own, total), total) for own in sums)
    variance = of_top - 2 * value * of_both + value**2 * of_bottom
    variance = np.where(variance <= 1e-14 * of_top, 0, variance)

    def ends(z: float, design: Design) -> Array:
        reach = student_for_mean(z, design, size)
        scale = (reach * standard_error(design.effect, size)) ** 2
        delta = SIDES * np.sqrt(scale * variance)
        # Fieller's ends are the steps d at which d² is `scale` times the variance at value + d.
        room = 1 - scale * np.maximum(of_bottom - ratio(1.0, size), 0)
        lean = scale * (value * of_bottom - of_both)
        fieller = ratio(lean + SIDES * np.sqrt(lean**2 + room * scale * variance), room)
        fieller = np.where(room > 0, fieller, np.nan)
        return np.asarray(value + SIDES * np.fmax(SIDES * delta, SIDES * fieller))

    def influence(records: Records) -> Influence:
        top, bottom = (records.column(columns.total(s.kept.name)) for s in (form.top, form.bottom))
        return records.single(ratio(top - value[records.segment] * bottom, total[records.segment]))

    return Estimate(metric, state, value, ends, influence, variance, span=None)
