"""Intervals for metrics of a multiclass confusion matrix.

Margins are each class's tp, fn and fp, on the first axis, for the units of `state.occurring`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from polars_eval.inference.counts import STEP, score_limits, share_interval
from polars_eval.inference.estimate import (
    SIDES,
    Estimate,
    denominator_of,
    scale_of,
    span_of,
    typical_weight,
    widened,
)
from polars_eval.inference.influence import Design, Influence, Records
from polars_eval.inference.ranks import UNSEEN, RankModel, bias_of_maximum, ranking_interval
from polars_eval.kernel.arrays import Array, effective_size, fold_runs, ratio
from polars_eval.kernel.threads import interruptible
from polars_eval.metrics.metric import AverageOfRanks, Metric, OfClasses, OfRanks, Ordinal, Share
from polars_eval.state import columns
from polars_eval.state.columns import ACTUAL, PREDICTED, SQUARED_WEIGHT
from polars_eval.state.multiclass import MulticlassState, OneVsAll

NUDGE = 0.15
"""The part of a row that is added to each count that moves up for an end of a macro average.

The estimates of small classes are biased, and unlike their noise, that does not average out.
"""
VALUES_AT_A_TIME = 1 << 20


def _margins(classes: OneVsAll) -> Array:
    return np.stack([classes.tp, classes.fn, classes.fp]).astype(np.float64)


def _slopes(metric: Metric[Any], state: MulticlassState, at: Array) -> Array:
    """The slope in each margin. One evaluation moves one margin of one class in every segment."""
    own = state.occurring
    rank = np.arange(len(own.units)) - own.bounds[own.segment]
    step = STEP * (at + typical_weight(state)[own.segment])
    down, found = np.minimum(step, at / 2), np.zeros(at.shape)
    widest, chunk = rank.max(initial=0) + 1, max(VALUES_AT_A_TIME // max(len(rank), 1), 1)
    for first in interruptible(range(0, widest, chunk)):
        moved = rank == np.arange(first, min(first + chunk, widest))[:, None]
        draw, unit = np.nonzero(moved)
        for margin in range(3):
            higher, lower = (
                metric.formula(
                    state.with_margins(*(at[m] + moved * (by * (m == margin)) for m in range(3)))
                )
                for by in (step[margin], -down[margin])
            )
            rise = (higher - lower)[draw, own.segment[unit]]
            found[margin, unit] = (
                np.where(abs(rise) <= 1e-15, 0, rise) / (step + down)[margin, unit]
            )
    return np.asarray(np.nan_to_num(found))


def _net(first: Array, second: Array) -> Array:
    """The sum of two slopes, or 0 where they cancel to within the error of measuring them."""
    total = first + second
    return np.where(abs(total) <= 1e-6 * abs(first), 0, total)


def _cell_slopes(slopes: Array, actual: Array, predicted: Array) -> Array:
    """A miss is both its own class's fn and another class's fp. The arguments are units."""
    tp, fn, fp = slopes
    return np.asarray(np.where(actual == predicted, tp[actual], _net(fn[actual], fp[predicted])))


def _units(state: MulticlassState, records: Records) -> list[Array]:
    """Each record's actual and predicted unit. One that weighs nothing gets any."""
    units, first = state.occurring.units, records.segment.astype(np.int64) * len(state.labels)
    ids = (first + records.column(role) for role in (ACTUAL, PREDICTED))
    return [np.searchsorted(units, own).clip(max=len(units) - 1) for own in ids]


def _influence(metric: Metric[Any], state: MulticlassState, records: Records) -> Influence:
    if not len(state.occurring.units):
        return records.single(np.zeros(len(records.segment)))
    slopes, units = _slopes(metric, state, _margins(state.occurring)), _units(state, records)
    slope = _cell_slopes(slopes, *units)
    if isinstance(metric.form, Ordinal):
        slope = slope + _distance_slopes(metric, state, *units)
    return records.single(slope)


def with_absent_classes(ends: Array, state: MulticlassState, counted: Array, floor: float) -> Array:
    """Let a macro average's ends allow for the task's classes that it has not counted.

    Such a class could have any value. It is the less likely to be missing by chance, and so has
    the less say, the more rows the segment's rarest class has.
    """
    own = state.occurring
    rows = effective_size(own.positives, own.weighed_by(SQUARED_WEIGHT).positives)
    rarest = fold_runs(np.minimum, np.where(rows > 0, rows, np.inf), own.bounds)
    classes = np.diff(state.listed.bounds) if state.separate else len(state.labels)
    absent = (classes - counted) * np.minimum(ratio(10, rarest), 1)
    share = ratio(absent, absent + counted)
    return np.asarray(ends * (1 - share) + np.where(SIDES > 0, 1, floor) * share)


def of_margins(metric: Metric[Any], form: OfClasses, state: MulticlassState) -> Estimate:
    """The binary method for a formula of counts, on every class's margins."""
    own, squared = state.occurring, state.occurring.weighed_by(SQUARED_WEIGHT)
    weight, squares, classes = _margins(own), _margins(squared), np.diff(own.bounds)
    overall = typical_weight(state)[own.segment]
    of_class = np.where(own.positives > 0, ratio(squared.positives, own.positives), overall)
    scale = scale_of(weight, squares, np.stack([of_class, of_class, overall]))
    # With many classes, a whole made-up row in every margin would swamp a small sample.
    rows = np.minimum(3 / classes[own.segment], 1)

    def ends(z: float, design: Design) -> Array:
        padded = weight + rows * scale
        slopes = _slopes(metric, state, padded)
        # A miss counts in two margins, so they are not independent. The critical value is scaled
        # by the ratio of the real variance to the one that independent margins would give.
        tp, fn, fp = made_up = np.sqrt(rows) * scale * slopes
        of_cells = squared.weight * _cell_slopes(slopes, own.actual, own.predicted) ** 2
        joint = own.over_cells(of_cells) + own.over_classes(tp**2 + _net(fn, fp) ** 2)
        apart = own.over_classes((squares * slopes**2 + made_up**2).sum(axis=0))
        pull = slopes * np.sqrt(scale * padded)
        length = np.sqrt(own.over_classes((pull**2).sum(axis=0)))
        reach = widened(z, design) * np.nan_to_num(np.sqrt(ratio(joint, apart)) / length)
        found = []
        for parts in SIDES[:, :, None] * pull * reach[own.segment]:
            moved = score_limits(weight, scale, parts) + NUDGE * form.macro * scale * (parts > 0)
            found.append(metric.formula(state.with_margins(*moved)))
        if form.macro and metric.range[1] == 1:
            return with_absent_classes(np.stack(found), state, classes, metric.range[0])
        return np.stack(found)

    value, influence = metric.estimate(state), partial(_influence, metric, state)
    return Estimate(metric, state, value, ends, influence, span=span_of(metric))


def of_share(metric: Metric[Any], form: Share[Any], state: MulticlassState) -> Estimate:
    """Accuracy and its like: Wilson's interval with a scale for the hits and for the misses."""
    squared, typical = state.weighed_by(SQUARED_WEIGHT), typical_weight(state)
    hits, trials = 1.0 * form.hits(state), 1.0 * form.trials(state)
    if form.loss is None:
        of_hits = form.hits(squared)
    else:
        exact = form.loss.by_squared_weight
        of_hits = state.loss(exact) if state.holds(exact) else hits * typical
    misses, of_misses = np.maximum(trials - hits, 0), np.maximum(squared.total - of_hits, 0)
    scale = scale_of(hits, of_hits, typical), scale_of(misses, of_misses, typical)
    value = ratio(hits, trials).clip(0, 1)

    def influence(records: Records) -> Influence:
        if form.loss is None:
            return _influence(metric, state, records)
        hit = records.column(columns.total(form.loss.kept.name))
        return records.single(ratio(hit - value[records.segment], trials[records.segment]))

    def ends(z: float, design: Design) -> Array:
        return share_interval(hits, misses, scale, widened(z, design))

    return Estimate(metric, state, value, ends, influence)


def _distance_slopes(
    metric: Metric[Any], state: MulticlassState, actual: Array, predicted: Array
) -> Array:
    """What a miss adds to ordinal kappa through its own distance, with the margins held fixed."""
    assert isinstance(metric.form, Ordinal)
    own, power = state.occurring, metric.form.power
    position = state.classes.positions(state.labels)[own.place]
    expected = state.expected_distance(power)[own.segment[actual]]
    return -ratio(abs(position[actual] - position[predicted]) ** power, expected)


def _ordinal_jumps(value: Array, power: int, state: MulticlassState) -> Array:
    """How far one made-up row would move ordinal kappa down, and how far up.

    The first is a miss from one end of the scale to the other. The second is a hit at one end.
    """
    own, weight = state.occurring, UNSEEN * typical_weight(state)
    position = 1.0 * state.classes.positions(state.labels)[own.place]
    ends = [fold_runs(extreme, position, own.bounds) for extreme in (np.minimum, np.maximum)]
    labels = own.positives + own.tp + own.fp
    # The mean distance from each end to an actual label, plus that to a predicted label.
    far = [
        ratio(own.over_classes(labels * abs(position - end[own.segment]) ** power), state.total)
        for end in ends
    ]
    expected = state.expected_distance(power)

    def with_row(distance: Array | float, to_others: Array) -> Array:
        by_chance = (expected + weight * to_others) * state.total + weight**2 * distance
        observed = (1 - value) * expected + weight * distance
        return 1 - ratio(observed * (state.total + weight), by_chance)

    lower = with_row((ends[1] - ends[0]) ** power, (far[0] + far[1]) / 2)
    return np.asarray(abs(np.stack([lower, with_row(0, np.maximum(*far))]) - value))


def of_ordinal(metric: Metric[Any], form: Ordinal, state: MulticlassState) -> Estimate:
    """Ordinal kappa gets the interval of a ranking metric, after moving it to the unit range."""
    own, value = state.occurring, metric.estimate(state)
    slope = _cell_slopes(_slopes(metric, state, _margins(own)), own.actual, own.predicted)
    slope += _distance_slopes(metric, state, own.actual, own.predicted)
    variance = own.over_cells(own.weighed_by(SQUARED_WEIGHT).weight * np.nan_to_num(slope) ** 2)
    share, jumps = (value + 1) / 2, (_ordinal_jumps(value, form.power, state) / 2) ** 2

    def ends(z: float, design: Design) -> Array:
        return np.asarray(2 * ranking_interval(share, variance / 4, jumps, widened(z, design)) - 1)

    influence = partial(_influence, metric, state)
    return Estimate(metric, state, value, ends, influence, variance, span=metric.range)


def of_ranks(metric: Metric[Any], form: AverageOfRanks, state: MulticlassState) -> Estimate:
    """An average over classes averages their influences, and pools their jumps."""
    ranks = form.binary.form
    assert isinstance(ranks, OfRanks)
    segment, size = state.row_segments, state.size
    slope, jumps, own_class = np.zeros(len(segment)), np.zeros((2, size)), np.zeros(len(segment))
    (total, value), bias = np.zeros((2, size)), np.zeros((2, size))
    for _, _, task in state.binary_tasks():
        if not task.positives.any():
            continue
        model = RankModel(ranks, task)
        say = np.isfinite(model.value) * (model.positives if form.by_support else 1.0)
        own = np.nan_to_num(model.jumps()) * say
        slope += np.nan_to_num(model.slopes() * say[segment], posinf=0, neginf=0)
        own_class += np.where(task.kept[ACTUAL], model.value[segment], 0)
        total, value = total + say, value + say * np.nan_to_num(model.value)
        jumps += (own**2).sum(axis=1)
        if ranks.bias == "small classes":
            bias[0] += own[0, 1] / 3
        elif ranks.bias == "maximum":
            rarer = denominator_of(form.binary, task).size
            error = np.sqrt(ratio(model.value * (1 - model.value), rarer))
            bias += say * np.nan_to_num(error * bias_of_maximum(rarer))
    value, jumps = ratio(value, total), ratio(jumps, total**2)
    if form.by_support:  # A row also adds to the say of its own class.
        slope += np.nan_to_num(own_class - value[segment])
    records = Records.of(state, False)
    influence = records.single(ratio(slope, total[segment]))
    variance = records.by_row(influence)

    def ends(z: float, design: Design) -> Array:
        found = ranking_interval(value, variance, jumps, widened(z, design))
        # Unlike noise, the classes' biases do not average out.
        found = (found - ratio(bias, total)).clip(0, 1)
        return found if form.by_support else with_absent_classes(found, state, total, 0)

    return Estimate(metric, state, value, ends, lambda _: influence, variance, ranks.link)
