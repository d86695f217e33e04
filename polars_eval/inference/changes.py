"""The test of a metric's change from one set of rows to another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from polars_eval.inference.estimate import SIDES, Z95, binning_error, denominator_of, effective_rows
from polars_eval.inference.intervals import Confidence, estimate
from polars_eval.inference.paired import combined_errors
from polars_eval.inference.ranks import RankModel
from polars_eval.inference.unpaired import (
    Groups,
    is_bounded,
    pearson_and_deviance,
    values_and_sizes,
    yates,
)
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import Metric, OfRanks
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import ACTIVE

SLACK = 0.1
"""The textbook test stands unless the cautious one is weaker by this many standard errors."""
FAR_TAIL = (3.5, 4.2)
"""Over this range of the statistic, the slack gives way to half of Yates's correction. A large
table is judged out there, where a few rows, or a few heavy ones, make both statistics too large."""


class Values(NamedTuple):
    """A metric and its interval in each segment, as a result shows them."""

    value: Array
    low: Array
    high: Array
    error: Array
    """How far the value may be off apart from noise, as through a summary's score bins."""
    delong_variance: Array
    """This is NaN for all but AUC, and is on the scale of the metric's `Groups`."""
    size: Array
    """The effective number of rows."""
    rows: Array
    """The rows that weigh more than 0."""


@dataclass(frozen=True)
class Reading:
    """All that the test needs to know of a metric on one side, in each segment."""

    values: Values
    groups: Groups
    bounded: bool

    @classmethod
    def of(
        cls, metric: Metric[Any], state: State, confidence: Confidence, drawn: Array | None
    ) -> Reading:
        """`drawn` is the bootstrap's interval, if the metric is resampled."""
        value, form = metric.estimate(state).astype(np.float64), metric.form
        found = estimate(metric, state) if metric.has_closed_form else None
        low, high = confidence.bounds(metric, state, drawn, found)
        if found is None:
            ends = value + (np.stack([low, high]) - value) * Z95 / confidence.z
            groups = Groups(value, ends[0], ends[1], *denominator_of(metric, state)[:2])
        else:
            groups = Groups.of(found)
            # Rows that are all alike have no interval, but the other side's spread can test them.
            alike = np.isnan(low) & (groups.rows > 1) & np.isfinite(found.design.effect)
            ends = np.where(alike, groups.value, [groups.low, groups.high])
            groups = groups._replace(low=ends[0], high=ends[1])
        if metric.is_total:
            groups = groups.per_weight(state.total)
        variance = np.full(state.size, np.nan)
        if isinstance(form, OfRanks) and form.is_auc and isinstance(state, BinaryState):
            variance = RankModel(form, state).delong_variance()
        error, rows = binning_error(metric, state), metric.basis(state)
        size, active = effective_rows(rows), 1.0 * rows.weighed_by(ACTIVE).total
        values = Values(value, low, high, error, variance, size, active)
        return cls(values, groups, is_bounded(metric, found))

    @classmethod
    def gathered(cls, parts: Sequence[Reading], at: Array) -> Reading:
        """These entries of all the parts, one after another. The index -1 gives NaN."""

        def gather(*columns: Array) -> Array:
            return np.asarray(np.concatenate([*columns, [np.nan]])[at])

        values = Values(*map(gather, *(part.values for part in parts)))
        return cls(values, Groups(*map(gather, *(part.groups for part in parts))), parts[0].bounded)


class Change(NamedTuple):
    difference: Array
    low: Array
    high: Array
    p_value: Array
    sign: Array
    """Which way the metric moved. For a total, that is which way it moved per row."""


def test(metric: Metric[Any], before: Reading, after: Reading, level: float) -> Change:
    """The interval combines those of the two sides, as Newcombe (1998) does for proportions."""
    old, new = before.values, after.values
    difference, error = new.value - old.value, old.error + new.error
    old_ends, new_ends = np.stack([old.low, old.high]), np.stack([new.low, new.high])
    reach = Z95 * combined_errors(old.value, old_ends, new.value, new_ends, 0) + error
    span = metric.range[1] - metric.range[0]
    low, high = (difference + SIDES * reach).clip(-span, span)
    # The part of the difference that those errors could explain is no evidence.
    certain = np.where(error > 0, np.fmax(1 - ratio(error, abs(difference)), 0), 1)
    p_value = _p_value(before, _on_the_scale_of(before, after), certain)
    has_test = np.isfinite(before.groups.low + after.groups.low + difference)
    if not before.bounded:  # With no spread on either side, only equal values can be judged.
        flat = np.isnan(old.low) & np.isnan(new.low)
        equal = np.isclose(before.groups.value, after.groups.value, rtol=1e-12, atol=0)
        p_value = np.where(flat, np.where(equal, 1.0, np.nan), p_value)
    p_value = np.where(has_test, p_value, np.nan)
    if not metric.is_total:  # A finding never stands beside an interval that holds zero.
        p_value = np.where((low <= 0) & (high >= 0), np.maximum(p_value, 1 - level), p_value)
    sign = np.sign(after.groups.value - before.groups.value if metric.is_total else difference)
    return Change(difference, low, high, p_value, sign)


def _on_the_scale_of(before: Reading, after: Reading) -> Reading:
    """Rescale one side's weights as far as the two sides' mean weights differ beyond chance.

    The test distrusts a group of light rows, which may have missed its heavy ones. But a whole
    side may simply have been sampled at another rate.
    """
    sides, both = (before, after), (before.groups.rows > 0) & (after.groups.rows > 0)
    if not both.any():
        return after
    rows = np.array([side.groups.rows[both].sum() for side in sides])
    means = np.array([side.groups.weight[both].sum() for side in sides]) / rows
    spread = max(s.values.rows[both].sum() / s.values.size[both].sum() for s in sides) - 1
    gap, by_chance = np.log(means[0] / means[1]), 3 * np.sqrt(max(spread, 0) * (1 / rows).sum())
    factor = np.exp(gap - np.clip(gap, -by_chance, by_chance))
    return replace(after, groups=after.groups._replace(weight=after.groups.weight * factor))


def _p_value(before: Reading, after: Reading, certain: Array) -> Array:
    """Pearson's test or, for AUC, DeLong's. Both fail in small or sampled segments.

    The cautious statistic, whose variances come from the intervals, overrules them there.
    """
    from scipy.special import ndtr, stdtr

    value, size = values_and_sizes(before.groups.beside(after.groups), before.bounded)
    pearson, deviance = certain * abs(pearson_and_deviance(value, size, before.bounded))
    textbook = 2 * ndtr(-pearson)
    variances = np.stack([side.values.delong_variance for side in (before, after)])
    sizes = np.stack([side.values.size for side in (before, after)])
    variance = variances.sum(axis=0)
    freedom = ratio(variance**2, ratio(variances**2, sizes - 1).sum(axis=0))  # Welch's rule
    delong = ratio(certain * abs(after.groups.value - before.groups.value), np.sqrt(variance))
    textbook = np.where(freedom > 0, 2 * stdtr(freedom, -delong), textbook)
    cautious = np.minimum(pearson, deviance)
    correction = yates(value, size).clip(max=1) / 2 if before.bounded else 0
    cautious += SLACK - (SLACK + correction) * np.interp(cautious, FAR_TAIL, (0, 1))
    return np.asarray(np.maximum(textbook, 2 * ndtr(-cautious)))
