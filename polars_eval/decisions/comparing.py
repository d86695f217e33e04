"""Paired tests of a second model against the first, on the same rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference import variances
from polars_eval.inference.bootstrap import (
    cluster_count,
    cluster_of,
    live_cells,
    of_counts,
    resample,
    resampling_needs,
)
from polars_eval.inference.intervals import CI, Confidence, critical
from polars_eval.inference.multiplicity import holm
from polars_eval.inputs.spec import Settings
from polars_eval.metrics import catalogue, request
from polars_eval.metrics.counts import negatives, positives
from polars_eval.metrics.metric import Concordance, Mean, Metric, NoInterval, Share, same
from polars_eval.metrics.request import Asked, estimate
from polars_eval.state.arrays import Array, ratio, sum_by
from polars_eval.state.base import State, mean
from polars_eval.state.binary import BinaryState
from polars_eval.state.cells import SEGMENT, mass_of
from polars_eval.state.needs import Change
from polars_eval.state.plans import CLUSTER
from polars_eval.tables.question import Answer, Question, frame

FEWEST = 5
"""DeLong and the bootstrap estimate their own error, which takes this many rows or clusters."""


@dataclass
class Test:
    low: Array
    high: Array
    p_value: Array


def compare(baseline: Settings, challenger: Settings, asked: Iterable[Asked], ci: CI) -> Question:
    default = [name for name in catalogue.defaults(baseline) if name != "prevalence"]
    metrics = request.resolve(baseline, asked, default)
    for metric in metrics if not challenger.has_scores else ():
        if catalogue.needs_scores(baseline.kind, metric):
            raise EvalError(
                f"{metric.name!r} needs scores, and the challenger is one column of labels. "
                "Pass its score columns as a list or a mapping."
            )
    confidence = Confidence.of(ci)
    needs: set[Hashable] = set(request.needs_of(metrics))
    for metric in metrics:
        if _resampled(metric, confidence):
            needs |= resampling_needs(metric, confidence.options)
        elif isinstance(metric.form, Mean | Share) and metric.form.loss is not None:
            needs.add(Change(metric.form.loss))
    answer = partial(_answer, metrics, confidence)
    return Question(frozenset(needs), answer, metrics, cluster_of(confidence.options))


def _resampled(metric: Metric, confidence: Confidence) -> bool:
    form = metric.form
    paired = isinstance(form, Mean | Concordance) or (isinstance(form, Share) and form.paired)
    return not isinstance(form, NoInterval) and (confidence.throughout or not paired)


def _answer(metrics: Sequence[Metric], confidence: Confidence, old: State, new: State) -> Answer:
    errors = _bootstrap_errors(
        [m for m in metrics if _resampled(m, confidence)], confidence, old, new
    )
    tables = []
    for metric in metrics:
        before, after = (estimate(metric, state).astype(np.float64) for state in (old, new))
        rounding = _rounding(metric, before, after)
        after = np.where(abs(after - before) <= rounding, before, after)
        difference = after - before
        if metric.name in errors:
            size = np.minimum(*(variances.effective_size(metric, state) for state in (old, new)))
            enough = np.minimum(size, _clusters(old)) >= FEWEST - 1e-9
            size = np.minimum(size, cluster_count(old))
            freedom = np.where(enough, variances.freedom(size), np.nan)
            error = np.where(errors[metric.name] <= rounding, 0.0, errors[metric.name])
            test = _wald(difference, error * np.sqrt(1 + 2 / freedom), freedom, confidence.level)
        else:
            test = _closed_form(metric, old, new, before, after, confidence.level)
        p_value = np.where(np.isnan(difference), np.nan, test.p_value)
        span, adjusted = metric.range[1] - metric.range[0], holm(p_value)
        table = frame(
            n=old.n,
            baseline=before,
            challenger=after,
            difference=difference,
            low=np.minimum(test.low, difference).clip(-span, span),
            high=np.maximum(test.high, difference).clip(-span, span),
            p_value=p_value,
            p_adjusted=adjusted,
        )
        name = pl.repeat(metric.name, old.size, dtype=pl.String, eager=True).alias("metric")
        verdict = _verdict(metric, difference, adjusted < 1 - confidence.level)
        tables.append(pl.DataFrame([name, *table, verdict]))
    by_segment = np.arange(len(metrics) * old.size).reshape(len(metrics), old.size).T.ravel()
    return Answer(np.repeat(np.arange(old.size), len(metrics)), pl.concat(tables)[by_segment])


def _clusters(state: State) -> Array:
    """How many clusters each segment has, whatever their sizes; infinite without `cluster`."""
    if CLUSTER not in state.cells.columns:
        return np.full(state.size, np.inf)
    live = state.cells.filter(pl.col(mass_of(state.cells)) > 0).unique([SEGMENT, CLUSTER])
    return np.bincount(live[SEGMENT].to_numpy(), minlength=state.size)


def _rounding(metric: Metric, before: Array, after: Array) -> Array:
    """How far apart the order of a sum can put the values of two equal models."""
    unit = max((abs(end) for end in metric.range if np.isfinite(end)), default=0)
    return np.asarray(1e-13 * np.maximum(np.maximum(abs(before), abs(after)), unit))


def _verdict(metric: Metric, difference: Array, clear: Array) -> pl.Series:
    gain = difference if metric.direction == "higher" else -difference
    words = ["unclear", "better", "worse"] if metric.direction else [None] * 3
    return pl.Series("verdict", words, pl.String).gather(clear * ((gain > 0) + 2 * (gain < 0)))


def _wald(difference: Array, error: Array, freedom: Array, level: float) -> Test:
    """Two models that never differ get a p-value of 1; a difference with no spread gets none."""
    from scipy.special import stdtr

    alike = (error == 0) & (difference == 0) & ~np.isnan(freedom)
    half = critical(level, freedom) * np.where((error == 0) & ~alike, np.nan, error)
    p_value = 2 * stdtr(freedom, -abs(ratio(difference, error)))
    return Test(difference - half, difference + half, np.where(alike, 1.0, p_value))


def _closed_form(
    metric: Metric, old: State, new: State, before: Array, after: Array, level: float
) -> Test:
    form, size = metric.form, variances.effective_size(metric, old)
    if isinstance(form, Concordance):
        assert isinstance(old, BinaryState)
        assert isinstance(new, BinaryState)
        slope = form.link(np.ones(1)) - form.link(np.zeros(1))
        freedom = np.where(size >= FEWEST - 1e-9, np.inf, np.nan)
        return _wald(after - before, slope * np.sqrt(_delong_variance(old, new)), freedom, level)
    if not isinstance(form, Mean | Share):
        return Test(*[np.full(old.size, np.nan)] * 3)
    change, change_squared = _mean_changes(form, old, new)
    if isinstance(form, Share) and not old.settings.weighted:
        test = _mcnemar(change, change_squared, size, level)
    else:
        error = np.sqrt(variances.variance_of_mean(change, change_squared, size))
        test = _wald(change, error, variances.freedom(size), level)
    if form.link is same:
        return test
    ends = np.stack([test.low, test.high]) * _slope(form, old, new, test.high - test.low)
    return Test(ends.min(axis=0), ends.max(axis=0), test.p_value)


def _slope(form: Mean | Share, old: State, new: State, width: Array) -> Array:
    """The slope of the link from one model's mean to the other's.

    Where the two nearly coincide, it is taken over a step that is small beside the means and beside
    the `width` of their interval.
    """
    means = [
        mean(state, form.loss)
        if isinstance(form, Mean)
        else ratio(form.hits(state), form.trials(state))
        for state in (old, new)
    ]
    low = np.minimum(*means)
    high = np.maximum(np.maximum(*means), low + 1e-7 * np.maximum(abs(low), width))
    return np.where(high == low, 0, ratio(form.link(high) - form.link(low), high - low))


def _mean_changes(form: Mean | Share, old: State, new: State) -> tuple[Array, Array]:
    """The mean over rows of the second model's value minus the first's, and of its square."""
    if form.loss is not None:
        name = f"sum {Change(form.loss).name}"
        return ratio(old.sum(name), old.total), ratio(old.sum(f"{name}^2"), old.total)
    assert isinstance(form, Share)
    tables = [live_cells(state, values=False) for state in (old, new)]
    before, after = (
        form.hits(state.with_cells(table.with_columns(segment=pl.int_range(pl.len())), len(table)))
        for state, table in zip((old, new), tables, strict=True)
    )
    segment, trials = tables[0][SEGMENT].to_numpy(), form.trials(old)
    step = np.where((before > 0) == (after > 0), 0, after - before)
    return ratio(sum_by(step, segment, old.size), trials), ratio(
        sum_by(abs(step), segment, old.size), trials
    )


def _mcnemar(change: Array, disagreement: Array, size: Array, level: float) -> Test:
    """The exact test, with Agresti and Min's interval, which adds half a row to each cell."""
    from scipy.special import betainc

    gained, lost = (np.rint(size * (disagreement + sign * change) / 2) for sign in (1, -1))
    tail = betainc(np.maximum(gained, lost), np.minimum(gained, lost) + 1, 0.5)
    centre = (gained - lost) / (size + 2)
    half = critical(level) * np.sqrt(((gained + lost + 1) / (size + 2) - centre**2) / (size + 2))
    return Test(
        centre - half, centre + half, np.where(gained == lost, 1.0, np.minimum(2 * tail, 1))
    )


def _delong_variance(old: BinaryState, new: BinaryState) -> Array:
    first, second = old.scored.ranking, new.scored.ranking
    rows = first.rows
    step = second.rivals_above() - first.rivals_above()
    variance = np.zeros(old.size)
    for own, other, chosen in (
        (positives, negatives, rows.positive),
        (negatives, positives, ~rows.positive),
    ):
        change, group = step.compress(chosen), rows.segments.compress(chosen)
        weighed = change if first.mass is None else change * first.mass.compress(chosen)
        mass, rivals = 1.0 * own(old), 1.0 * other(old)
        centre = ratio(sum_by(weighed, group, old.size), mass * rivals)
        square = ratio(sum_by(weighed * change, group, old.size), mass * rivals**2)
        variance += variances.variance_of_mean(centre, square, variances.effective(own, old))
    return variance


def _bootstrap_errors(
    metrics: list[Metric], confidence: Confidence, old: State, new: State
) -> dict[str, Array]:
    def differences(group: list[Metric], old: State, new: State) -> Array:
        return np.stack([estimate(metric, new) - estimate(metric, old) for metric in group])

    errors: dict[str, Array] = {}
    for counts_only in True, False:
        if group := [metric for metric in metrics if of_counts(metric) == counts_only]:
            spreads = resample(
                [old, new],
                partial(differences, group),
                lambda draws: draws.std(axis=1, ddof=1),
                confidence.options,
                counts_only=counts_only,
            )
            errors |= dict(zip((metric.name for metric in group), spreads, strict=True))
    return errors
