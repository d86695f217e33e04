"""Tests between groups of different rows. They read each group's variance from its interval.

So whatever makes an interval allow for weights, clusters or few rows guards the tests too.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from polars_eval.inference.estimate import Z95, Estimate
from polars_eval.inference.influence import Design
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import Metric


class Groups(NamedTuple):
    """Estimates to test against each other along the first axis of each array.

    A bounded metric is moved to the range from 0 to 1.
    """

    value: Array
    low: Array
    high: Array
    rows: Array
    weight: Array

    @classmethod
    def of(cls, found: Estimate, design: Design | None = None) -> Groups:
        values = np.vstack([found.value, found.interval(Z95, plain=True, design=design)])
        if found.span is not None:
            values = ((values - found.span[0]) / (found.span[1] - found.span[0])).clip(0, 1)
        return cls(*values, found.denominator.rows, found.denominator.weight)  # type: ignore[call-arg]

    def per_weight(self, total: Array) -> Groups:
        """A metric that grows with the number of rows, such as `tp`, as a share of their weight."""
        value, low, high = (ratio(each, total) for each in self[:3])
        return self._replace(value=value, low=low, high=high)

    def beside(self, other: Groups) -> Groups:
        """The two on a new first axis, so that each entry is tested against the other's."""
        return Groups(*(np.stack(pair) for pair in zip(self, other, strict=True)))

    def take(self, at: Array) -> Groups:
        return Groups(*(values[at] for values in self))


def is_bounded(metric: Metric[Any], found: Estimate | None) -> bool:
    """Whether the metric's `Groups` lie from 0 to 1, once a total is taken `per_weight`."""
    if metric.is_total:
        return metric.needs.only_counts and not metric.parts
    return found is not None and found.span is not None


def values_and_sizes(groups: Groups, bounded: bool) -> tuple[Array, Array]:
    """The values and their effective sizes.

    A bounded value θ has the variance θ(1 - θ) / size, and any other has 1 / size. The size is read
    from the end of the interval that faces the other groups. For Wilson's it is the number of rows.
    """
    used = np.isfinite(groups.value) & (groups.rows > 0)
    value, rows, weight = (np.where(used, v, 0) for v in (groups.value, groups.rows, groups.weight))
    above = value > ratio((rows * value).sum(axis=0), rows.sum(axis=0))
    end = np.where(above | (bounded & (value == 1)), groups.low, groups.high)
    own = ratio(((end - value) / Z95) ** 2, end * (1 - end) if bounded else 1)
    known = np.isfinite(own) & used
    # A group that has missed its heavy rows looks too certain, so the pooled spread is a floor.
    # Light rows suggest such a miss, so they count in proportion to their weight.
    pooled = ratio(np.where(known, own * rows**2, 0).sum(axis=0), (rows * known).sum(axis=0))
    counted = np.minimum(weight * ratio(rows.sum(axis=0), weight.sum(axis=0)), rows)
    return value, np.where(used, 1 / np.fmax(own, pooled / counted), 0)


def _pooled(value: Array, size: Array) -> Array:
    return ratio((size * value).sum(axis=0), size.sum(axis=0))


def _only_rounding(value: Array) -> Array:
    return np.asarray(np.ptp(value, axis=0) <= 1e-12 * abs(value).max(axis=0))


def all_equal(groups: Groups, bounded: bool) -> float:
    """The p-value that all the groups are alike. For plain proportions it is Pearson's test."""
    from scipy.special import chdtrc

    value, size = values_and_sizes(groups, bounded)
    if _only_rounding(value):
        return 1.0
    centre = _pooled(value, size)
    spread, freedom = centre * (1 - centre) if bounded else 1, len(value) - 1
    statistic = size @ (value - centre) ** 2 / spread
    p_value = float(chdtrc(freedom, statistic))
    if bounded and size.min() * np.minimum(centre, 1 - centre) < 5:
        # Small expected counts give the statistic more variance than chi-squared has. Dividing it
        # and its degrees of freedom by that excess (Haldane's factor) matches both moments.
        small = ((1 - size / size.sum()) ** 2 / size).sum()
        excess = 1 + np.maximum(1 / spread - 6, 0) * small / (2 * freedom)
        # With almost no freedom left, even a tiny statistic would look rare, so this only raises p.
        return max(p_value, float(chdtrc(freedom / excess, statistic / excess)))
    return p_value


def two_groups(first: Groups, second: Groups, bounded: bool) -> Array:
    """A standard normal statistic, which is positive where the first group is higher.

    A search looks far into the tail. There Pearson's statistic overstates a surplus of rare events,
    and the deviance overstates a lack of them, so this is the smaller of the two.
    """
    value, size = values_and_sizes(first.beside(second), bounded)
    pearson, deviance = pearson_and_deviance(value, size, bounded)
    return np.asarray(np.where(abs(pearson) < abs(deviance), pearson, deviance))


def pearson_and_deviance(value: Array, size: Array, bounded: bool) -> Array:
    """The signed roots of the two statistics, for two values and their effective sizes.

    They differ only for a bounded metric.
    """
    from scipy.special import rel_entr

    centre = _pooled(value, size)
    pearson = deviance = (size * (value - centre) ** 2).sum(axis=0)
    if bounded:
        pearson = pearson / (centre * (1 - centre))
        entropy = rel_entr(value, centre) + rel_entr(1 - value, 1 - centre)
        deviance = 2 * (size * entropy).sum(axis=0)
    # Groups that each have no spread, yet differ, have infinite sizes.
    squares = np.where(np.isinf(size).all(axis=0), np.inf, np.maximum([pearson, deviance], 0))
    signed = np.where(_only_rounding(value), 0, np.sign(value[0] - value[1]) * np.sqrt(squares))
    return np.where((size > 0).all(axis=0), signed, np.nan)


def yates(value: Array, size: Array) -> Array:
    """Yates's continuity correction between two bounded values, in standard errors."""
    centre = _pooled(value, size)
    half_a_row = np.sqrt(ratio((1 / size).sum(axis=0), centre * (1 - centre))) / 2
    return np.asarray(np.nan_to_num(half_a_row))
