"""Confidence intervals. The method follows from a metric's form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from polars_eval.inference import shortcuts, variances
from polars_eval.inference.bootstrap import (
    Bootstrap,
    cluster_count,
    resample,
    resampling_needs,
)
from polars_eval.inputs import arguments
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import (
    Concordance,
    Mean,
    Median,
    Metric,
    NoInterval,
    Share,
    Smooth,
    linked,
    mean,
    whole,
)
from polars_eval.metrics.ranking import auc
from polars_eval.metrics.regression import error_beyond
from polars_eval.state.base import State
from polars_eval.state.multiclass import MulticlassState
from polars_eval.state.needs import Needs

CI: TypeAlias = float | Bootstrap
Bounds: TypeAlias = tuple[Array, Array]
View: TypeAlias = Callable[[Any], Any]
"""From a state to what the metrics read: itself, or its classes against the rest."""

PRIOR_ROWS = 2
"""The made-up rows that a bootstrap of counts adds to each segment."""


def itself(state: State) -> State:
    return state


def _by_entry(of_segments: Array, viewed: Any) -> Array:
    return of_segments if isinstance(viewed, State) else of_segments[viewed.segment]


def _estimates(metrics: Sequence[Metric[Any]], view: View, state: State) -> Array:
    return np.stack([metric.estimate(view(state)) for metric in metrics])


def _summarise(level: float, draws: Array) -> Array:
    """The two percentiles, the mean, the standard deviation and the skewness."""
    ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1, method="weibull")
    centre, error = draws.mean(axis=1), draws.std(axis=1)
    off = draws - centre[:, None]
    return np.stack([*ends, centre, error, ratio((off * off * off).mean(axis=1), error**3)])


def _logit_step(value: Array, step: Array, floor: Array, ceiling: Array) -> Array:
    """`value + step`, taken on the logit scale of a range; on the log scale if one end is open."""
    down, up = ratio(1, value - floor), ratio(1, ceiling - value)
    odds = np.exp(step * (down + up))
    return value + ratio(odds - 1, odds * up + down)


def critical(level: float, freedom: Array | float = np.inf) -> Array:
    """The two-sided critical value of Student's t; by default, of the normal distribution."""
    from scipy.special import stdtrit

    distinct, place = np.unique(freedom, return_inverse=True)  # the quantile is slow
    return np.asarray(stdtrit(distinct, (1 + level) / 2)[place].reshape(np.shape(freedom)))


def wilson(share: Array, size: Array, level: float) -> Bounds:
    pull = ratio(critical(level) ** 2, size)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)
    return np.where(share == 0, 0.0, low), np.where(share == 1, 1.0, high)


@dataclass(frozen=True)
class Confidence:
    """A `ci=` argument."""

    options: Bootstrap
    throughout: bool
    """Whether the user asked for the bootstrap even where there is a closed form."""

    @classmethod
    def of(cls, ci: CI) -> Confidence:
        if isinstance(ci, Bootstrap):
            return cls(ci, throughout=True)
        return cls(Bootstrap(arguments.confidence("ci", ci)), throughout=False)

    @property
    def level(self) -> float:
        return self.options.level

    def resamples(self, metric: Metric[Any]) -> bool:
        return not isinstance(metric.form, NoInterval) and (self.throughout or metric.form is None)

    def needs(self, metrics: Sequence[Metric[Any]]) -> Needs:
        needs = Needs()
        for metric in metrics:
            match metric.form:
                case _ if self.resamples(metric):
                    needs |= resampling_needs(metric, self.options)
                case Mean(loss):
                    needs |= Needs(losses=(loss.squared,))
                case Concordance():
                    needs |= Needs(statistics=variances.DELONG)
                case Smooth() as form:
                    needs |= form.needs
        return needs

    def bounds(
        self, metrics: Sequence[Metric[Any]], state: State, view: View = itself
    ) -> dict[str, Bounds]:
        """Each metric's interval, by name."""
        viewed = view(state)
        found: dict[str, Bounds] = {}
        clusters = _by_entry(cluster_count(state), viewed)
        groups: dict[tuple[bool, bool], list[Metric[Any]]] = {}
        for metric in filter(self.resamples, metrics):
            in_full = self.throughout or bool(metric.parts)  # a user's formula need not be smooth
            groups.setdefault((metric.needs.only_counts, in_full), []).append(metric)
        for (counts_only, in_full), group in groups.items():
            if in_full:
                ends = self._resampled(group, state, state, view, clusters)
            elif counts_only:
                ends = self._of_counts(group, state, view, clusters)
            else:
                ends = self._resampled(
                    group, state, shortcuts.with_pooled_scores(state), view, clusters
                )
            found |= {
                metric.name: (low, high) for metric, low, high in zip(group, *ends, strict=True)
            }
        for metric in metrics:
            value = metric.estimate(viewed).astype(np.float64)
            if isinstance(metric.form, NoInterval):
                found[metric.name] = (np.full(value.shape, np.nan),) * 2
                continue
            size = np.minimum(variances.effective_size(metric, viewed), clusters)
            low, high = found.get(metric.name) or self._closed_form(metric, viewed, value, size)
            value = np.where(clusters > 1 + 1e-9, value, np.nan)
            found[metric.name] = self._settled(metric, value, low, high, size)
        return found

    def _closed_form(self, metric: Metric[Any], state: Any, value: Array, size: Array) -> Bounds:
        match metric.form:
            case Share(hits, trials, link):
                low, high = wilson(ratio(hits(state), trials(state)).clip(0, 1), size, self.level)
                return linked(link, low), linked(link, high)
            case Mean(loss, link):
                centre = mean(state, loss)
                error = np.sqrt(variances.variance_of_mean(centre, mean(state, loss.squared), size))
                if metric.range[0] < 0:
                    half = critical(self.level, variances.freedom(size)) * error
                    return linked(link, centre - half), linked(link, centre + half)
                relative = ratio(error, centre)  # losses are skewed; their log much less so
                freedom = variances.skewed_freedom(size, 4 * relative)
                factor = np.exp(critical(self.level, freedom) * relative)
                return linked(link, centre / factor), linked(link, centre * factor)
            case Concordance(link):
                half = critical(self.level) * np.sqrt(variances.delong_variance(state))
                return linked(link, auc(state) - half), linked(link, auc(state) + half)
            case Smooth(variance, to, back):
                freedom = variances.freedom(size - 2)
                half = critical(self.level, freedom) * np.sqrt(variance(state) / freedom)
                return back(to(value) - half), back(to(value) + half)
            case Median():
                reach = ratio(critical(self.level) * np.sqrt(size) + 1, 2 * size)
                below, above = np.minimum(0.5 + reach, 1 - 1e-12), np.maximum(0.5 - reach, 1e-12)
                low, high = state.error_statistics(
                    error_beyond("low", lambda steps: steps.of_segment(below)),
                    error_beyond("high", lambda steps: steps.of_segment(above)),
                )
                return low, high
        raise AssertionError(metric.form)

    def _of_counts(
        self, metrics: list[Metric[Any]], state: State, view: View, clusters: Array
    ) -> Array:
        """The delta method in the segments where it holds, and the bootstrap in the others."""
        normal = shortcuts.is_nearly_normal(state, self.options)
        if not normal.any():
            return self._resampled(metrics, state, state, view, clusters)
        evaluate = partial(_estimates, metrics, view)
        half = critical(self.level) * shortcuts.delta_errors(
            shortcuts.only(state, normal), evaluate
        )
        ends = evaluate(state) + np.stack([-half, half])
        if normal.all():
            return np.asarray(ends)
        others = self._resampled(metrics, state, shortcuts.only(state, ~normal), view, clusters)
        return np.where(_by_entry(normal, view(state)), ends, others)

    def _resampled(
        self, metrics: list[Metric[Any]], state: State, drawn: State, view: View, clusters: Array
    ) -> Array:
        """(low and high, metrics, entries), by resampling `drawn`, which stands in for `state`."""
        evaluate, counts_only = partial(_estimates, metrics, view), metrics[0].needs.only_counts
        summarise = partial(_summarise, self.level)
        # A user's formula runs on Polars' threads, which in an expression may all be waiting here.
        threaded = not any(metric.parts for metric in metrics)
        *percentiles, centre, error, skewness = resample(
            [drawn], evaluate, summarise, self.options, counts_only=counts_only, threaded=threaded
        )
        origin = value = evaluate(state)
        if drawn is not state:
            origin = evaluate(replace(drawn, multipliers=np.ones(drawn.cells.height)))
        viewed, ranges = view(state), np.array([metric.range for metric in metrics]).T[..., None]
        if counts_only:
            units, skewness = variances.effective(whole, viewed) + PRIOR_ROWS, np.zeros(value.shape)
        else:  # only a metric without bounds can have heavy tails
            units = np.stack([variances.effective_size(metric, viewed) for metric in metrics])
            skewness = skewness * np.isinf(ranges).any(axis=0)
        units = np.minimum(units, clusters)
        # Draws from few rows or clusters are too narrow: stretch them as t stretches z.
        reach = critical(self.level, variances.skewed_freedom(units, skewness))
        reach = reach * np.sqrt(1 + 2 / variances.freedom(units))
        bias = np.array([[metric.optimistic] for metric in metrics]) * (centre - origin)
        low, high = value + reach / critical(self.level) * (np.stack(percentiles) - origin)
        if not counts_only:  # a lucky sample near an end of the range shows too little spread
            low = np.fmin(low, _logit_step(value, -reach * error, *ranges))
            high = np.fmax(high, _logit_step(value, reach * error, *ranges))
        elif isinstance(viewed, MulticlassState):  # small biases add up over many classes
            drift = 2 * (centre - origin)
            low, high = low - np.maximum(drift, 0), high - np.minimum(drift, 0)
        # The draws of a maximum lie `bias` above it, and it lies 0 to 2 `bias` above the truth.
        return np.stack([low - 3 * bias, high - bias])

    def _settled(
        self, metric: Metric[Any], value: Array, low: Array, high: Array, size: Array
    ) -> Bounds:
        """In range, around the estimate, and never a single point."""
        floor, ceiling = metric.range
        span = ceiling - floor
        collapsed = ~(high - low > 1e-13 * (span if np.isfinite(span) else abs(value)))
        if collapsed.any():  # no spread to go by: Wilson over the metric's range, if it has one
            wide = wilson((value - floor) / span, size, self.level)
            low, high = (
                np.where(collapsed, floor + span * w, own)
                for w, own in zip(wide, (low, high), strict=True)
            )
            if not np.isfinite(span):
                value = np.where(collapsed, np.nan, value)
        return np.minimum(low, value).clip(floor, ceiling), np.maximum(high, value).clip(
            floor, ceiling
        )
