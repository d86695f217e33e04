"""Intervals for the mean of values from 0 to 1, which may crowd at either end or at a few points.

Student's interval fails there, as a small sample often misses the rare values. This is Wilson's
interval on an effective size: the rows, over how much less the values vary than zeros and ones
with the same mean would. Each side adds made-up rows at its own end of the range, after Fay and
Feuer (1997). For values that are all 0 or 1, and no weights, it is Wilson's own.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from polars_eval.inference import sums
from polars_eval.inference.estimate import SIDES, Estimate, widened, wilson
from polars_eval.inference.influence import Design, Influence, Records
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import UNIT, BoundedMean, Metric
from polars_eval.state.base import State

UNSEEN = 2
"""How many rows each side makes up. One covers under 90% where 4% of 50 rows hold a rare value."""


def estimate(metric: Metric[Any], form: BoundedMean, state: State) -> Estimate:
    plain = sums.of_mean(metric, form, state)
    value, size, variance = plain.value.clip(*UNIT), plain.denominator.size, plain.variance
    assert variance is not None

    def ends(z: float, design: Design) -> Array:
        jumps = UNSEEN * ratio((SIDES > 0) - value, size) ** 2
        spread = ratio(variance + jumps, ratio(value * (1 - value), size) + jumps)
        pulls = ratio(widened(z, design) ** 2 * np.nan_to_num(spread, nan=1), size)
        return np.stack([wilson(value, pull)[side] for side, pull in enumerate(pulls)])

    def influence(records: Records) -> Influence:
        found = plain.influence_of(records)
        if metric.among is None or records.weight is None:
            return found
        # The segment search sums these by the weights that the rows have outside this metric.
        return records.single(found.per_record(records.segment) * (records.weight > 0))

    return replace(
        plain, value=value, ends=ends, plain_ends=None, influence_of=influence, span=UNIT
    )
