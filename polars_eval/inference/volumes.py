"""Keeping a mere change in the number of rows from counting as a change in the model.

A total such as `tp` is tested per row. The metrics here also move with the number of rows, but not
in proportion to it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from polars_eval.inference import changes
from polars_eval.inference.changes import Change, Reading
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import AtBudget, Metric


def test(
    metric: Metric[Any], before: Reading, after: Reading, weights: Array, level: float
) -> Change:
    """The test of a change between sides of any size. `weights` has a row for each side.

    The top 100 is a larger share of fewer rows. If higher scores are no less often positive, then
    recall rises at most in proportion to that share, and precision and lift fall at most in
    proportion. So an unchanged model lies between its own value and that extreme, and a change
    must be significant against both, as in an intersection-union test.
    """
    change = changes.test(metric, before, after, level)
    if form := _fixed_places(metric):
        shares = np.asarray(form.level(weights))
        is_precision = form.measured.trials is form.budget.hits
        factors = shares if is_precision or form.over_level else ratio(1, shares)
        factors = factors / factors.max(axis=0)  # Scaling down keeps a rate within its range.
        old, new = map(_scaled, (before, after), factors)
        extreme = changes.test(metric, old, new, level)
        other = np.where(extreme.sign == change.sign, extreme.p_value, 1)
        return change._replace(p_value=np.maximum(change.p_value, other))
    if metric.is_out_of_proportion or any(map(_fixed_places, metric.parts)):
        same_size = np.isclose(weights[0], weights[1], rtol=1e-9, atol=0)
        return change._replace(p_value=np.where(same_size, change.p_value, np.nan))
    return change


def _fixed_places(metric: Metric[Any]) -> AtBudget | None:
    """The metric's form, if its budget is a number of rows and not a share."""
    form = metric.form
    if not isinstance(form, AtBudget):
        return None
    return form if np.ptp(form.level(np.array([1, 1e300]))) > 1e-9 else None


def _scaled(reading: Reading, factor: Array) -> Reading:
    def scaled(own: Any) -> Any:
        return own._replace(value=own.value * factor, low=own.low * factor, high=own.high * factor)

    return replace(reading, values=scaled(reading.values), groups=scaled(reading.groups))
