"""Tests of the difference between two models on the same rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polars_eval.inference import counts, joint, sums
from polars_eval.inference.estimate import SIDES, Z95, Estimate, student
from polars_eval.inference.influence import Design, Influence
from polars_eval.inference.intervals import Confidence
from polars_eval.inference.ranks import MEDIAN_CUT, RankModel
from polars_eval.kernel.arrays import Array, effective_size, ratio
from polars_eval.metrics.metric import (
    BoundedMean,
    LossRatio,
    Mean,
    Median,
    Metric,
    OfRanks,
    Share,
    SignedRatio,
    linked,
)
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import ACTUAL, SQUARED_WEIGHT, change_total
from polars_eval.state.needs import Loss, Needs

FEWEST = 5
"""A test that estimates its own variance from influences takes this many rows, or clusters."""
MOST_STREAMED = 8
"""With more models than this, the rows are kept to pair them. Streaming would take sums for every
pair of models, or a cell for every combination of their predictions."""


class Test(NamedTuple):
    ends: Array
    p_value: Array

    def more_cautious(self, other: Test) -> Test:
        ends = np.stack(
            [np.fmin(self.ends[0], other.ends[0]), np.fmax(self.ends[1], other.ends[1])]
        )
        undefined = np.isnan(self.p_value)
        p_value = np.fmax(self.p_value, other.p_value)
        return Test(np.where(undefined, np.nan, ends), np.where(undefined, np.nan, p_value))


def _loss_of(metric: Metric[Any]) -> Loss[Any] | None:
    return metric.form.loss if isinstance(metric.form, Mean | Share) else None


def needs_for(metric: Metric[Any], confidence: Confidence, models: int = 2) -> Needs:
    """Metrics of counts and means stream. The others take each row's influence."""
    loss, streams = _loss_of(metric), models <= MOST_STREAMED
    needs = Needs(paired_cells=confidence.resamples(metric), paired_rows=not streams)
    if loss is not None and streams:
        # A weighted share is also tested from its two intervals, which takes their correlation.
        influences = isinstance(metric.form, Share) and confidence.weighted
        return needs | confidence.needs([metric], influences) | Needs(changes=(loss,))
    if metric.needs.only_counts and streams and not confidence.clustered:
        return needs | confidence.needs([metric]) | Needs(paired_cells=True)
    if isinstance(metric.form, OfRanks) and metric.form.is_auc and not confidence.clustered:
        # DeLong's test takes the rows' own placements, and not the sums of their squares.
        own = confidence.needs([metric], influences=True)
        return needs | replace(own, statistics=MEDIAN_CUT * confidence.weighted)
    return needs | confidence.needs([metric], influences=True)


def student_test(difference: Array, error: Array, freedom: Array, z: float) -> Test:
    """Two models that never differ get a p-value of 1. A difference with no spread gets none."""
    from scipy.special import stdtr

    reach = student(z, freedom)
    alike = (error == 0) & (difference == 0) & ~np.isnan(reach)
    half = reach * np.where((error == 0) & ~alike, np.nan, error)
    p_value = np.where(np.isnan(reach), np.nan, 2 * stdtr(freedom, -abs(ratio(difference, error))))
    return Test(difference + SIDES * half, np.where(alike, 1.0, p_value))


def test(old: Estimate, new: Estimate, apart: int, alike: Array, z: float) -> Test:
    """The test of `new` less `old`, which is `apart` places before it among the models.

    `alike` says where the two differ only by rounding.
    """
    form, difference = old.metric.form, np.where(alike, 0, new.value - old.value)
    size = np.minimum(old.denominator.size, new.denominator.size)
    plain_rows = old.records.clusters is None and not old.state.settings.weighted
    if plain_rows and isinstance(form, Share) and form.paired:
        found = _mcnemar(difference, _variance(old, new, apart, difference)[0], size, z)
    elif old.records.clusters is None and isinstance(form, OfRanks) and form.is_auc:
        found = _delong(old, new, difference, size, z)
    else:
        found = _from_influences(old, new, apart, difference, size, z)
        # A sum of values is tested as a mean is. Its intervals' tails are shared by both models.
        sums_values = old.metric.needs.value and old.metric.is_total
        if not isinstance(form, Mean | LossRatio | SignedRatio | Median) and not sums_values:
            found = found.more_cautious(_from_intervals(old, new, difference, z))
    ends = found.ends * _link_slope(old, new, found.ends[1] - found.ends[0])
    return Test(np.stack([ends.min(axis=0), ends.max(axis=0)]), found.p_value)


def _variance(old: Estimate, new: Estimate, apart: int, difference: Array) -> tuple[Array, Design]:
    """The variance of the difference if rows were independent, and what clusters do to it."""
    records = old.records
    if (loss := _loss_of(old.metric)) is not None and not old.state.needs.paired_rows:
        first, second = (old.state.sum(change_total(loss.name, apart, power)) for power in (1, 2))
        variance = sums.variance_of_mean(old.state, difference, first, second)
        if records.clusters is None:  # The rows have streamed past, so there are no influences.
            return variance, Design.independent()
        change = new.influence - old.influence
    else:
        variance = records.by_row(change := _change(old, new))
        variance = np.where(variance > 1e-16 * records.by_row(old.influence), variance, 0)
    return variance, records.design(change, variance, old.denominator)


def _from_influences(
    old: Estimate, new: Estimate, apart: int, difference: Array, size: Array, z: float
) -> Test:
    """Student's test. For a mean of plain rows, it is the paired t test."""
    metric, states = old.metric, [s for s in (old.state, new.state) if isinstance(s, BinaryState)]
    variance, design = _variance(old, new, apart, difference)
    freedom, variance = np.minimum(design.freedom, size - 1), design.effect * variance
    if states and metric.needs.only_cells:
        unseen = (joint if metric.needs.value else counts).unseen_disagreement
        variance = variance + np.maximum(*(unseen(metric, state) for state in states))
    if isinstance(metric.form, BoundedMean):
        # Lumpy values can all differ alike by chance. One made-up row that differs the other way
        # sets a floor, which takes six rows for a finding, as the sign test does.
        variance = np.maximum(variance, ratio(2 * difference, size) ** 2)
    variance = variance + np.maximum(old.unseen_disagreement(), new.unseen_disagreement())
    fewest = np.minimum(size if _loss_of(metric) is None else np.inf, old.records.cluster_count)
    freedom = np.where(fewest > FEWEST - 1e-9, freedom, np.nan)
    return student_test(difference, sums.standard_error(variance, size), freedom, z)


def _change(old: Estimate, new: Estimate) -> Influence:
    """The influence on the difference."""
    change, form = new.influence - old.influence, old.metric.form
    if not isinstance(form, LossRatio):
        return change
    # Equally good models have equal numerators. Where a few rows dominate both parts of the ratio,
    # the test of the numerators alone is the more cautious one, and it stands.
    records, total = old.records, old.state.total
    tops = [
        (form.terms(e.state)[0] - 1) * ratio(e.value, total)[records.segment] for e in (old, new)
    ]
    fixed = records.single(tops[1] - tops[0])
    larger = (records.by_row(fixed) > records.by_row(change))[records.segment]
    return records.single(
        np.where(larger, *(e.per_record(records.segment) for e in (fixed, change)))
    )


def _delong(old: Estimate, new: Estimate, difference: Array, size: Array, z: float) -> Test:
    """DeLong's test of two AUCs, in which each class's variance has its own effective size."""
    state, records, change = old.state, old.records, new.influence - old.influence
    form = old.metric.form
    assert isinstance(form, OfRanks)
    assert isinstance(state, BinaryState)
    assert isinstance(new.state, BinaryState)
    squared = state.weighed_by(SQUARED_WEIGHT)
    variances = records.by_row(change, split=records.column(ACTUAL)).reshape(-1, 2).T
    weights = (
        np.stack([state.negatives, state.positives]),
        np.stack([squared.negatives, squared.positives]),
    )
    error = np.hypot(*sums.standard_error(variances, effective_size(*weights)))
    unseen = np.maximum(*(RankModel(form, s).unseen_disagreement() for s in (state, new.state)))
    error = np.sqrt(np.where(error > 1e-14, error, 0) ** 2 + unseen)
    return student_test(difference, error, np.where(size > FEWEST - 1e-9, np.inf, np.nan), z)


def _from_intervals(old: Estimate, new: Estimate, difference: Array, z: float) -> Test:
    """Zou and Donner's test from the two intervals, which allow for what a sample missed."""
    from scipy.special import ndtr

    records = old.records
    spreads = np.sqrt(records.by_unit(old.influence) * records.by_unit(new.influence))
    correlation = np.nan_to_num(ratio(records.by_unit(old.influence, new.influence), spreads))
    errors = combined_errors(
        old.value, old.interval(Z95), new.value, new.interval(Z95), correlation.clip(-1, 1)
    )
    towards_zero = np.where(difference > 0, errors[0], errors[1])
    return Test(difference + SIDES * z * errors, 2 * ndtr(-abs(ratio(difference, towards_zero))))


def combined_errors(
    before: Array, before_ends: Array, after: Array, after_ends: Array, correlation: Array | float
) -> Array:
    """The standard errors below and above `after - before`, from the two 95% intervals."""
    old, new = abs(before_ends[::-1] - before), abs(after_ends - after)
    return np.asarray(np.sqrt(np.maximum(old**2 + new**2 - 2 * correlation * old * new, 0)) / Z95)


def _mcnemar(change: Array, variance: Array, size: Array, z: float) -> Test:
    """The exact test, with Agresti and Min's interval, which adds half a row to each cell."""
    from scipy.special import betainc

    disagreement = variance * size + change**2
    gained, lost = (np.rint(size * (disagreement + sign * change) / 2) for sign in (1, -1))
    tail = betainc(np.maximum(gained, lost), np.minimum(gained, lost) + 1, 0.5)
    centre = (gained - lost) / (size + 2)
    half = z * np.sqrt(((gained + lost + 1) / (size + 2) - centre**2) / (size + 2))
    return Test(centre + SIDES * half, np.where(gained == lost, 1.0, np.minimum(2 * tail, 1)))


def _link_slope(old: Estimate, new: Estimate, width: Array) -> Array:
    """The slope of the link from one model's value to the other's.

    Where the two nearly coincide, it is taken over a step that is small beside the values and
    beside the `width` of their interval.
    """
    if old.link is None:
        return np.ones(1)
    low = np.minimum(old.value, new.value)
    high = np.maximum(np.maximum(old.value, new.value), low + 1e-7 * np.maximum(abs(low), width))
    rise = linked(old.link, high) - linked(old.link, low)
    return np.where(high == low, 0, ratio(rise, high - low))
