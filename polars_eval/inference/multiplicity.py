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


def against_the_leader(p_values: Array, models: Array) -> Array:
    """Adjust two-sided tests of each model against its segment's leader, who the data picked.

    `p_values` is indexed by model and then by segment, and `models` counts those of each segment.
    Any of the other m - 1 models could have led, so "this one is best" takes m - 1 one-sided tests
    (Hsu's comparisons with the best, by Bonferroni's bound). Holm's method then runs over the
    models that are still in doubt. It starts from all m(m - 1)/2 pairs of every segment, and with
    two models it equals `holm`.
    """
    ordered, rivals = np.sort(p_values, axis=0), models - 1
    tested = ~np.isnan(ordered)
    # When a segment's last rival is dropped, its leader is no longer in doubt either.
    last = np.arange(1, len(ordered) + 1)[:, None] == rivals
    settled = (rivals / 2 * (1 + last))[tested]
    order = np.argsort(ordered[tested], kind="stable")
    pairs = (models * rivals / 2)[tested.any(axis=0)].sum()
    left = pairs - np.cumsum(settled[order]) + settled[order]
    steps = ordered[tested][order]
    adjusted = np.append(np.minimum(np.maximum.accumulate(steps * left), 1), np.nan)
    return np.asarray(adjusted[np.searchsorted(steps, p_values)])
