"""Adjusting p-values for the number of tests."""

from __future__ import annotations

import numpy as np

from polars_eval.kernel.arrays import Array


def holm(p_values: Array) -> Array:
    """Holm's step-down adjustment. Undefined p-values stay so, and are not counted."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))
