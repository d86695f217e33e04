"""Intervals for means, for ratios of means, and for the median error."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from polars_eval.inference.estimate import (
    SIDES,
    Z95,
    Estimate,
    effective_rows,
    student,
    student_for_mean,
    typical_weight,
    widened,
)
from polars_eval.inference.influence import Design, Influence, Records
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import LossRatio, Mean, Metric, OverExpected, SkewedMean, mean
from polars_eval.state import columns
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import SQUARED_WEIGHT
from polars_eval.state.needs import Loss, Needs
from polars_eval.state.regression import ERROR_SIZE, RegressionState

TAIL = 6
"""How far losses that are more skewed than a gamma distribution raise the upper end."""


def needs_for(loss: Loss[Any], weighted: bool, skewed: bool) -> Needs:
    by_squares = (loss.by_squared_weight, loss.squared.by_squared_weight) * weighted
    return Needs(losses=(loss, loss.squared, *by_squares, *[loss.cubed] * skewed))


def variance_of_mean(state: State, centre: Array, first: Array, second: Array) -> Array:
    """The sum of squared influences on a mean, from Σw²x and Σw²x². Mere rounding counts as 0."""
    spread = second - 2 * centre * first + centre**2 * state.weighed_by(SQUARED_WEIGHT).total
    return ratio(ratio(np.where(spread <= 1e-14 * second, 0, spread), state.total), state.total)


def _loss_variance(state: State, loss: Loss[Any]) -> Array:
    sums = loss.by_squared_weight, loss.squared.by_squared_weight
    if not all(map(state.holds, sums)):  # There are no weights, or it is a version 1 file.
        return _variance_by_size(state, loss)
    return variance_of_mean(state, mean(state, loss), *map(state.loss, sums))


def _variance_by_size(state: State, loss: Loss[Any]) -> Array:
    """The variance of a mean loss if the weights are unrelated to the loss."""
    typical = typical_weight(state)
    first, second = (state.loss(each) * typical for each in (loss, loss.squared))
    return variance_of_mean(state, mean(state, loss), first, second)


def standard_error(variance: Array, size: Array) -> Array:
    return np.asarray(np.sqrt(variance * ratio(size, size - 1)))


def _loss_interval(
    state: State,
    loss: Loss[Any],
    value: Array,
    variance: Array,
    tail: float,
    z: float,
    design: Design,
) -> Array:
    """Student's interval on the log scale, for the mean of `loss` or for a ratio with it on top."""
    first, size = mean(state, loss), effective_rows(state)
    spread = np.maximum(ratio(mean(state, loss.squared), first**2) - 1, 0)
    independent = size / design.effect  # Rows that repeat in a cluster show no more of the tail.
    # Satterthwaite's rule, for the tails of a gamma distribution with that relative variance.
    freedom = np.minimum(design.freedom, size - 1)
    freedom = np.maximum(1 / (1 / freedom + 3 * spread / independent), np.minimum(freedom, 2))
    error = ratio(standard_error(design.effect * variance, size), value)
    ends = np.exp(SIDES * student(z, freedom) * error)
    if tail and state.holds(loss.cubed):
        # The skewness beyond that of a gamma distribution hints at a tail that was not sampled.
        excess = ratio(ratio(mean(state, loss.cubed), first**3) - 1, spread) - 3 - 2 * spread
        excess = np.where(spread > 1e-8, np.nan_to_num(excess, posinf=0).clip(min=0), 0)
        ends[1] += tail * z**2 * excess / independent
    return np.asarray(value * ends)


def of_mean(metric: Metric[Any], form: Mean, state: State) -> Estimate:
    value, variance = mean(state, form.loss), _loss_variance(state, form.loss)

    def influence(records: Records) -> Influence:
        losses, segment = records.column(columns.total(form.loss.kept.name)), records.segment
        return records.single(ratio(losses - value[segment], state.total[segment]))

    def signed(z: float, design: Design) -> Array:
        size = effective_rows(state)
        reach = student_for_mean(z, design, size)
        return np.asarray(value + SIDES * reach * standard_error(design.effect * variance, size))

    found = Estimate(metric, state, value, signed, influence, variance, form.link, span=None)
    if metric.range[0] >= 0:
        skewed = partial(_loss_interval, state, form.loss, value, variance)
        found.ends, found.plain_ends = partial(skewed, TAIL), partial(skewed, 0)
    return found


def needs_for_skewed(loss: Loss[Any], weighted: bool) -> Needs:
    by_squares = (loss.cubed.by_squared_weight,) * weighted
    return needs_for(loss, weighted, skewed=True) | Needs(losses=by_squares)


def _by_squares(state: State, loss: Loss[Any]) -> Array:
    """The sum by squared weight, which without weights is the plain sum."""
    exact = loss.by_squared_weight
    return state.loss(exact if state.holds(exact) else loss)


def _score_reach(variance: Array, growth: Array, z: Array) -> Array:
    """The distance d to a score limit, at which the variance has become `variance + growth × d`."""
    return np.asarray((z**2 * growth + np.sqrt((z**2 * growth) ** 2 + 4 * z**2 * variance)) / 2)


def of_skewed_mean(metric: Metric[Any], form: SkewedMean, state: State) -> Estimate:
    """Student's interval, which on the side of the longer tail becomes a score interval.

    A mean's variance grows with the mean by its third moment over its second, as a count's does.
    """
    found, loss = of_mean(metric, form, state), form.loss
    value, size, variance = found.value, effective_rows(state), _loss_variance(state, loss)
    first, second, third = (_by_squares(state, each) for each in (loss, loss.squared, loss.cubed))
    cubes = third - 3 * value * second + 3 * value**2 * first
    cubes -= value**3 * state.weighed_by(SQUARED_WEIGHT).total
    cubes = np.where((abs(cubes) > 1e-12 * abs(third)) & (variance > 0), cubes, 0)
    squares = state.loss(loss.squared) - value * state.loss(loss)
    growth = np.maximum(SIDES * np.nan_to_num(ratio(ratio(cubes, squares), state.total)), 0)

    def ends(z: float, design: Design) -> Array:
        reach = student_for_mean(z, design, size) * np.sqrt(design.effect)
        error = standard_error(variance, size)
        return np.asarray(value + SIDES * _score_reach(error**2, growth, reach))

    found.ends, found.plain_ends = ends, found.ends
    return found


def needs_for_expected(form: OverExpected, weighted: bool, influences: bool) -> Needs:
    losses = form.expected, form.expected.squared, form.of_positives
    by_squares = tuple(loss.by_squared_weight for loss in losses) * weighted
    return Needs(losses=losses + by_squares + (form.expected.kept,) * influences)


def over_expected(metric: Metric[Any], form: OverExpected, state: BinaryState) -> Estimate:
    """A score interval for the ratio θ, from the variance of the sum of w (y - θ s).

    Towards the upper end, that variance grows with the positives that were missed, as a Poisson
    count's does. They may weigh as much as the rows that the scores expect them among. Towards the
    lower end it grows with the high scores that were missed.
    """
    value, expected = metric.estimate(state), state.loss(form.expected)
    losses = form.expected, form.expected.squared, form.of_positives
    first, second, shared = (_by_squares(state, loss) for loss in losses)
    positives = state.weighed_by(SQUARED_WEIGHT).positives
    spread = np.maximum(positives - 2 * value * shared + value**2 * second, 0)
    heavy = np.fmax(ratio(positives, state.positives), ratio(first, expected))
    growth = np.stack(
        [value * ratio(second, expected) / 2, heavy * ratio(state.negatives, state.total)]
    )

    def ends(z: float, design: Design) -> Array:
        reach = _score_reach(spread, growth, widened(z, design))
        return np.asarray(value + SIDES * ratio(reach, expected))

    def influence(records: Records) -> Influence:
        score, segment = records.column(columns.total(form.expected.kept.name)), records.segment
        residual = records.column(columns.ACTUAL) - value[segment] * score
        return records.single(ratio(residual, expected[segment]))

    return Estimate(metric, state, value, ends, influence, span=None)


def of_ratio(metric: Metric[Any], form: LossRatio[Any], state: State) -> Estimate:
    value = form.to(metric.estimate(state))
    variance = value**2 * ratio(np.maximum(form.variance(state), 0), effective_rows(state))
    # That takes the weights to be unrelated to the rows. The numerator shows how far off that is.
    effect = ratio(_loss_variance(state, form.loss), _variance_by_size(state, form.loss))
    variance = variance * np.where(effect > 0, effect, 1)

    def influence(records: Records) -> Influence:
        top, bottom = form.terms(state)
        return records.single((top - bottom) * ratio(value, state.total)[records.segment])

    skewed = partial(_loss_interval, state, form.loss, value, variance)
    ends, plain = partial(skewed, TAIL), partial(skewed, 0)
    return Estimate(
        metric, state, value, ends, influence, link=form.back, span=None, plain_ends=plain
    )


def of_median(metric: Metric[Any], state: RegressionState) -> Estimate:
    """Woodruff's method: the quantiles at the ends of the interval for the share below it."""
    value, variance = metric.estimate(state), ratio(0.25, effective_rows(state))

    def quantiles(z: Array) -> Array:
        reach = np.nan_to_num(z * np.sqrt(variance) + 2 * variance)  # The last term is half a row.
        below, above = np.minimum(0.5 + reach, 1 - 1e-12), np.maximum(0.5 - reach, 1e-12)
        ends = state.errors_beyond(below, above)
        return np.where(np.isnan(z), np.nan, np.stack(ends))

    def influence(records: Records) -> Influence:
        low, high = quantiles(np.array(Z95))  # Its width shows the density at the median.
        unit = ratio(high - low, 2 * Z95 * np.sqrt(variance) * state.total)
        side = np.sign(records.column(ERROR_SIZE) - value[records.segment]) / 2
        return records.single(side * unit[records.segment])

    return Estimate(
        metric, state, value, lambda z, d: quantiles(widened(z, d)), influence, span=None
    )
