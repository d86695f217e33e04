"""Paired tests of a second model against the first, on the same rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference import variances
from polars_eval.inference.bootstrap import (
    active_cells,
    cluster_count,
    resample,
    resampling_needs,
)
from polars_eval.inference.intervals import CI, Confidence, critical
from polars_eval.inference.multiplicity import holm
from polars_eval.inputs.segments import with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, as_series, ratio, sum_by
from polars_eval.kinds import KINDS
from polars_eval.metrics.counts import negatives, positives
from polars_eval.metrics.metric import Concordance, Mean, Metric, NoInterval, Share, linked, mean
from polars_eval.questions import request
from polars_eval.questions.question import Answer, SegmentQuestion, frame
from polars_eval.questions.request import Asked
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import CLUSTER, SEGMENT, change_total, weight_column
from polars_eval.state.needs import Needs

FEWEST = 5
"""DeLong and the bootstrap estimate their own error, which takes this many rows or clusters."""


@dataclass
class Test:
    low: Array
    high: Array
    p_value: Array


class Comparison(SegmentQuestion):
    def __init__(
        self, baseline: Settings, challenger: Settings, asked: Iterable[Asked], ci: CI
    ) -> None:
        default = [name for name in KINDS[baseline.kind].defaults(baseline) if name != "prevalence"]
        metrics = request.resolve(baseline, asked, default)
        self.confidence, needs = Confidence.of(ci), request.needs_of(metrics)
        for metric in metrics:
            if metric.needs_scores and not challenger.has_scores:
                raise EvalError(
                    f"{metric.name!r} needs scores, and the challenger is one column of labels. "
                    "Pass its score columns as a list or a mapping."
                )
            if _resampled(metric, self.confidence):
                needs |= resampling_needs(metric, self.confidence.options)
            elif isinstance(metric.form, Mean | Share) and metric.form.loss is not None:
                needs |= Needs(changes=(metric.form.loss,))
        super().__init__("compare", needs, partial(_answer, metrics, self.confidence), metrics)

    def conclude(self, keys: pl.DataFrame, table: pl.DataFrame, is_overall: Array) -> pl.DataFrame:
        """Adjust each metric's p-values over the segments. The overall row stands alone."""
        count, adjusted = len(self.metrics), table["p_value"].to_numpy().copy()
        for index in range(count):
            own = np.flatnonzero(~is_overall)[index::count]
            adjusted[own] = holm(adjusted[own])
        signs = [{"higher": 1, "lower": -1, None: 0}[metric.direction] for metric in self.metrics]
        sign = np.resize(signs, table.height)
        gain = sign * table["difference"].to_numpy() * (adjusted < 1 - self.confidence.level)
        words = pl.Series("verdict", ["unclear", "better", "worse", None])
        verdict = words.gather((gain > 0) + 2 * (gain < 0) + 3 * (sign == 0))
        return with_keys(keys, table.hstack([as_series("p_adjusted", adjusted), verdict]))


def _resampled(metric: Metric[Any], confidence: Confidence) -> bool:
    form = metric.form
    paired = isinstance(form, Mean | Concordance) or (isinstance(form, Share) and form.paired)
    return not isinstance(form, NoInterval) and (confidence.throughout or not paired)


def _answer(
    metrics: Sequence[Metric[Any]], confidence: Confidence, old: State, new: State
) -> Answer:
    errors = _bootstrap_errors(
        [m for m in metrics if _resampled(m, confidence)], confidence, old, new
    )
    tables = []
    for metric in metrics:
        before, after = (metric.estimate(state).astype(np.float64) for state in (old, new))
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
        span = metric.range[1] - metric.range[0]
        table = frame(
            n=old.n,
            baseline=before,
            challenger=after,
            difference=difference,
            low=np.minimum(test.low, difference).clip(-span, span),
            high=np.maximum(test.high, difference).clip(-span, span),
            p_value=p_value,
        )
        name = pl.repeat(metric.name, old.size, dtype=pl.String, eager=True).alias("metric")
        tables.append(pl.DataFrame([name, *table]))
    by_segment = np.arange(len(metrics) * old.size).reshape(len(metrics), old.size).T.ravel()
    return Answer(np.repeat(np.arange(old.size), len(metrics)), pl.concat(tables)[by_segment])


def _clusters(state: State) -> Array:
    """How many clusters each segment has, whatever their sizes; infinite without `cluster`."""
    if CLUSTER not in state.cells.columns:
        return np.full(state.size, np.inf)
    active = state.cells.filter(pl.col(weight_column(state.cells)) > 0).unique([SEGMENT, CLUSTER])
    return np.bincount(active[SEGMENT].to_numpy(), minlength=state.size)


def _rounding(metric: Metric[Any], before: Array, after: Array) -> Array:
    """How far apart the order of a sum can put the values of two equal models."""
    unit = max((abs(end) for end in metric.range if np.isfinite(end)), default=0)
    return np.asarray(1e-13 * np.maximum(np.maximum(abs(before), abs(after)), unit))


def _wald(difference: Array, error: Array, freedom: Array, level: float) -> Test:
    """Two models that never differ get a p-value of 1; a difference with no spread gets none."""
    from scipy.special import stdtr

    alike = (error == 0) & (difference == 0) & ~np.isnan(freedom)
    half = critical(level, freedom) * np.where((error == 0) & ~alike, np.nan, error)
    p_value = 2 * stdtr(freedom, -abs(ratio(difference, error)))
    return Test(difference - half, difference + half, np.where(alike, 1.0, p_value))


def _closed_form(
    metric: Metric[Any], old: State, new: State, before: Array, after: Array, level: float
) -> Test:
    form, size = metric.form, variances.effective_size(metric, old)
    if isinstance(form, Concordance):
        assert isinstance(old, BinaryState)
        assert isinstance(new, BinaryState)
        slope = linked(form.link, np.ones(1)) - linked(form.link, np.zeros(1))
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
    if form.link is None:
        return test
    ends = np.stack([test.low, test.high]) * _slope(form, old, new, test.high - test.low)
    return Test(ends.min(axis=0), ends.max(axis=0), test.p_value)


def _slope(form: Mean | Share[Any], old: State, new: State, width: Array) -> Array:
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
    return np.where(
        high == low, 0, ratio(linked(form.link, high) - linked(form.link, low), high - low)
    )


def _mean_changes(form: Mean | Share[Any], old: State, new: State) -> tuple[Array, Array]:
    """The mean over rows of the second model's value minus the first's, and of its square."""
    if form.loss is not None:
        first, second = (old.sum(change_total(form.loss.name, 0, power)) for power in (1, 2))
        return ratio(first, old.total), ratio(second, old.total)
    assert isinstance(form, Share)
    tables = [active_cells(state, values=False) for state in (old, new)]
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
    first, second = old.problem.ranking, new.problem.ranking
    rows = first.rows
    step = second.rivals_above() - first.rivals_above()
    variance = np.zeros(old.size)
    for own, other, chosen in (
        (positives, negatives, rows.positive),
        (negatives, positives, ~rows.positive),
    ):
        change, group = step.compress(chosen), rows.segments.compress(chosen)
        weighed = change if first.weight is None else change * first.weight.compress(chosen)
        weight, rivals = 1.0 * own(old), 1.0 * other(old)
        centre = ratio(sum_by(weighed, group, old.size), weight * rivals)
        square = ratio(sum_by(weighed * change, group, old.size), weight * rivals**2)
        variance += variances.variance_of_mean(centre, square, variances.effective(own, old))
    return variance


def _bootstrap_errors(
    metrics: list[Metric[Any]], confidence: Confidence, old: State, new: State
) -> dict[str, Array]:
    def differences(group: list[Metric[Any]], old: State, new: State) -> Array:
        return np.stack([metric.estimate(new) - metric.estimate(old) for metric in group])

    errors: dict[str, Array] = {}
    for counts_only in True, False:
        if group := [metric for metric in metrics if metric.needs.only_counts == counts_only]:
            spreads = resample(
                [old, new],
                partial(differences, group),
                lambda draws: draws.std(axis=1, ddof=1),
                confidence.options,
                counts_only=counts_only,
            )
            errors |= dict(zip((metric.name for metric in group), spreads, strict=True))
    return errors
