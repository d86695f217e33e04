"""Tests between pools of parts, such as one segment and the rest, or early and late periods.

A pool's value is the mean of its parts' values, weighted by their denominators. That is exact for
shares and mean losses. No rows are sorted or grouped again, so any metric can be tested in
thousands of pools, also from a summary.

A pool's variance is the larger of two. One comes from its parts' own intervals. The other is its
share of the variance of all the rows, which holds whatever a small part has missed: heavy rows, a
long tail, and clusters that span several parts.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polars_eval.inference.changes import Reading
from polars_eval.inference.estimate import Z95
from polars_eval.inference.unpaired import Groups, pearson_and_deviance, yates
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import Mean, Metric, OfRanks, Share, linked

FEWEST_ROWS = 10
"""A pool with fewer rows in the metric's denominator is not tested."""


class Pool(NamedTuple):
    """Sums over the parts of each pool. With w for a part's weight, they are as follows."""

    weight: Array
    value: Array
    """The sum of w times the value on the scale of the tests."""
    shown: Array
    """The same on the metric's own scale."""
    error: Array
    """The same for how far a summary's score bins can have moved the value."""
    rows: Array
    parts: Array
    own: Array
    """The sum of w² times the variance that the part's interval shows."""
    shared: Array
    """The same for the variance that the part would have if it were like all the rows."""

    def mixed(self, shares: Array) -> Pool:
        """New pools, each of which takes these shares of the present ones, in a row of `shares`."""
        sums = [shares @ values for values in self[:4]]
        counts = [(shares > 0) @ values for values in self[4:6]]
        return Pool(*sums, *counts, *(shares**2 @ values for values in self[6:]))

    def rests(self) -> Pool:
        """For each pool, all the others together."""
        return Pool(*(values.sum() - values for values in self))

    @property
    def mean(self) -> Array:
        return ratio(self.value, self.weight)

    @property
    def size(self) -> Array:
        """A bounded value θ has the variance θ(1 - θ) / size, and any other has 1 / size."""
        return ratio(self.weight**2, np.maximum(np.maximum(self.own, self.shared), 1e-300))


class Contrast(NamedTuple):
    """Pools against others. The values are on the metric's own scale."""

    before: Array
    after: Array
    rows_before: Array
    rows_after: Array
    """These are effective numbers of rows, which uneven weights lower."""
    statistic: Array
    """It is standard normal, positive where `after` is higher, and NaN where there is no test."""

    @property
    def p_value(self) -> Array:
        from scipy.special import ndtr

        return np.asarray(2 * ndtr(-abs(self.statistic)))

    def take(self, at: Array | int) -> Contrast:
        return Contrast(*(values[at] for values in self))


@dataclass(frozen=True)
class Parts:
    """One metric in the parts of some rows."""

    metric: Metric[Any]
    each: Pool
    bounded: bool
    bias: float
    """How far the mean of all the parts lies from the value of all the rows, for a metric that is
    biased in small parts, as `f1_macro` and `average_precision` are."""
    efficiency: float
    """The effective number of all the rows, over their number."""

    @classmethod
    def of(cls, metric: Metric[Any], parts: Reading, whole: Reading) -> Parts:
        """`whole` has one entry, for the rows of all the parts together."""
        each = pools_of(parts.groups, whole.groups, parts.bounded)
        shown, error = np.nan_to_num([parts.values.value, parts.values.error])
        each = each._replace(shown=each.weight * shown, error=each.weight * error)
        is_auc = isinstance(metric.form, OfRanks) and metric.form.is_auc
        bias = abs(ratio(each.value.sum(), each.weight.sum()) - whole.groups.value[0])
        unbiased = is_auc or isinstance(metric.form, Share | Mean)
        efficiency = float(np.fmin(ratio(whole.values.size, each.rows.sum())[0], 1))
        return cls(metric, each, parts.bounded, 0.0 if unbiased else float(bias), efficiency)

    def against_rests(self) -> Contrast:
        return self.contrast(self.each.rests(), self.each)

    def between(self, before: Array, after: Array) -> Contrast:
        """Each row of `after` against that of `before`. They hold each part's share in a pool."""
        return self.contrast(self.each.mixed(before), self.each.mixed(after))

    def contrast(self, before: Pool, after: Pool) -> Contrast:
        both = Pool(*(np.stack(pair) for pair in zip(after, before, strict=True)))
        gap = abs(both.mean[0] - both.mean[1])
        # What score bins or the bias of small parts could explain is no evidence. At worst, all
        # of that bias lies in the smaller pool of several parts.
        bias = np.where(both.parts > 1, ratio(self.bias * self.each.weight.sum(), both.weight), 0)
        slack = ratio(both.error, both.weight).sum(axis=0) + bias.max(axis=0)
        certain = np.fmax(1 - ratio(slack, gap), 0)
        statistic = cautious_statistic(both.mean, both.size, self.bounded, certain)
        tested = (both.rows >= FEWEST_ROWS).all(axis=0) & np.isfinite(gap)
        values = self._on_own_scale(before), self._on_own_scale(after)
        # A metric such as `r2` falls where the value that is tested rises.
        statistic = np.where(tested, np.sign(values[1] - values[0]) * statistic, np.nan)
        return Contrast(
            *values, before.rows * self.efficiency, after.rows * self.efficiency, statistic
        )

    def _on_own_scale(self, pool: Pool) -> Array:
        if isinstance(form := self.metric.form, Share | Mean):
            return linked(form.link, pool.mean).clip(*self.metric.range)
        return ratio(pool.shown, pool.weight)


def pools_of(parts: Groups, whole: Groups, bounded: bool) -> Pool:
    """A pool for each part. One whose value is undefined weighs nothing."""
    used = np.isfinite(parts.value) & (parts.rows > 0) & (parts.weight > 0)
    value, rows, weight = (np.where(used, v, 0.0) for v in (parts.value, parts.rows, parts.weight))
    weight = np.nan_to_num(ratio(weight, weight.sum()))
    centre = float(weight @ value)
    # A part with no interval, such as a single row or cluster, has its residual to go by.
    residual = ratio((value - centre) ** 2, np.asarray(centre * (1 - centre) if bounded else 1))
    own = _variance(parts, centre, bounded)
    own = np.nan_to_num(np.where(np.isfinite(own), own, residual))
    # Light rows suggest that heavy ones were missed, so they count in proportion to their weight.
    counted = np.minimum(weight * rows.sum(), rows)
    of_whole = _variance(whole, 0.5, bounded)[0]
    shared = np.where(used, ratio(of_whole * rows.sum(), counted), 0)
    sums = weight * value
    return Pool(weight, sums, sums, 0 * sums, rows, 1 * used, weight**2 * own, weight**2 * shared)


def _variance(groups: Groups, centre: float, bounded: bool) -> Array:
    """The inverse of the effective size that an interval shows; see `Pool.size`.

    For a bounded value it is read from the end that faces `centre`, which for Wilson's interval
    gives the number of rows. Any other is read from the nearer end, as the far one may be vast.
    """
    value = groups.value
    if not bounded:
        return np.asarray((np.minimum(value - groups.low, groups.high - value) / Z95) ** 2)
    end = np.where((value > centre) | (value == 1), groups.low, groups.high)
    return ratio(((end - value) / Z95) ** 2, end * (1 - end))


def cautious_statistic(value: Array, size: Array, bounded: bool, certain: Array | int = 1) -> Array:
    """The size of a normal statistic for two values, of whose gap the share `certain` counts.

    Many tests together are judged far in the tail. As in `changes`, a bounded metric there takes
    the smaller of Pearson's statistic and the deviance, less half of Yates's correction.
    """
    statistic = certain * abs(pearson_and_deviance(value, size, bounded)).min(axis=0)
    return np.asarray(np.maximum(statistic - (yates(value, size) / 2 if bounded else 0), 0))
