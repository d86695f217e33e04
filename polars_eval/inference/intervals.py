"""Confidence intervals. The method follows from a metric's form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from polars_eval.inference import variances
from polars_eval.inference.bootstrap import (
    Bootstrap,
    cluster_count,
    of_counts,
    resample,
    resampling_needs,
)
from polars_eval.inputs import arguments
from polars_eval.metrics.metric import (
    Concordance,
    Mean,
    Median,
    Metric,
    NoInterval,
    Share,
    Smooth,
)
from polars_eval.metrics.ranking import auc
from polars_eval.metrics.regression import error_beyond
from polars_eval.metrics.request import estimate
from polars_eval.state.arrays import Array, ratio
from polars_eval.state.base import State, mean
from polars_eval.state.needs import Needs

CI: TypeAlias = float | Bootstrap
Bounds: TypeAlias = tuple[Array, Array]
View: TypeAlias = Callable[[Any], Any]
"""From a state to what the metrics read: itself, or its classes against the rest."""


def itself(state: State) -> State:
    return state


def critical(level: float, freedom: Array | float = np.inf) -> Array:
    """The two-sided critical value of Student's t; by default, of the normal distribution."""
    from scipy.special import stdtrit

    distinct, place = np.unique(freedom, return_inverse=True)  # the quantile is slow
    return np.asarray(stdtrit(distinct, (1 + level) / 2)[place])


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

    def resamples(self, metric: Metric) -> bool:
        return not isinstance(metric.form, NoInterval) and (self.throughout or metric.form is None)

    def needs(self, metrics: Sequence[Metric]) -> Needs:
        needs: set[Hashable] = set()
        for metric in metrics:
            match metric.form:
                case _ if self.resamples(metric):
                    needs |= resampling_needs(metric, self.options)
                case Mean(loss):
                    needs.add(loss.squared)
                case Concordance():
                    needs.update(variances.DELONG)
                case Smooth() as form:
                    needs |= form.needs
        return frozenset(needs)

    def bounds(
        self, metrics: Sequence[Metric], state: State, view: View = itself
    ) -> dict[str, Bounds]:
        """Each metric's interval, by name."""
        viewed = view(state)
        found: dict[str, Bounds] = {}
        clusters = cluster_count(state)
        clusters = clusters if viewed is state else clusters[viewed.segment]
        for counts_only in True, False:
            group = [m for m in metrics if self.resamples(m) and of_counts(m) == counts_only]
            if group:
                found |= self._resampled(group, state, view, clusters, counts_only)
        for metric in metrics:
            value = estimate(metric, viewed).astype(np.float64)
            if isinstance(metric.form, NoInterval):
                found[metric.name] = (np.full(value.shape, np.nan),) * 2
                continue
            size = np.minimum(variances.effective_size(metric, viewed), clusters)
            low, high = found.get(metric.name) or self._closed_form(metric, viewed, value, size)
            value = np.where(clusters > 1 + 1e-9, value, np.nan)
            found[metric.name] = self._settled(metric, value, low, high, size)
        return found

    def _closed_form(self, metric: Metric, state: Any, value: Array, size: Array) -> Bounds:
        match metric.form:
            case Share(hits, trials, link):
                low, high = wilson(ratio(hits(state), trials(state)).clip(0, 1), size, self.level)
                return link(low), link(high)
            case Mean(loss, link):
                centre = mean(state, loss)
                error = np.sqrt(variances.variance_of_mean(centre, mean(state, loss.squared), size))
                half = critical(self.level, variances.freedom(size)) * error
                if metric.range[0] < 0:
                    return link(centre - half), link(centre + half)
                factor = np.exp(ratio(half, centre))  # losses are skewed; their log much less so
                return link(centre / factor), link(centre * factor)
            case Concordance(link):
                half = critical(self.level) * np.sqrt(variances.delong_variance(state))
                return link(auc(state) - half), link(auc(state) + half)
            case Smooth(variance, to, back):
                freedom = variances.freedom(size - 2)
                half = critical(self.level, freedom) * np.sqrt(variance(state) / freedom)
                return back(to(value) - half), back(to(value) + half)
            case Median():
                reach = ratio(critical(self.level) * np.sqrt(size) + 1, 2 * size)
                below, above = np.minimum(0.5 + reach, 1 - 1e-12), np.maximum(0.5 - reach, 1e-12)
                low, high = state.errors.measure(
                    error_beyond("low", lambda steps: steps.of_segment(below)),
                    error_beyond("high", lambda steps: steps.of_segment(above)),
                ).values()
                return low, high
        raise AssertionError(metric.form)

    def _resampled(
        self, metrics: list[Metric], state: State, view: View, clusters: Array, counts_only: bool
    ) -> dict[str, Bounds]:
        def evaluate(resampled: State) -> Array:
            return np.stack([estimate(metric, view(resampled)) for metric in metrics])

        def summarise(draws: Array) -> Array:
            ends = np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=1)
            return np.stack([*ends, draws.mean(axis=1)], axis=1)

        summaries = resample([state], evaluate, summarise, self.options, counts_only=counts_only)
        found = {}
        for metric, (low, high, centre) in zip(metrics, summaries, strict=True):
            value = estimate(metric, view(state))
            units = clusters
            if not counts_only:
                units = np.minimum(units, variances.effective_size(metric, view(state)))
            # Percentiles of few rows or clusters are too narrow: stretch them as t stretches z.
            freedom = variances.freedom(units)
            stretch = (
                critical(self.level, freedom) / critical(self.level) * np.sqrt(1 + 2 / freedom)
            )
            shift = 2 * (centre - value) if metric.optimistic else 0
            found[metric.name] = (
                value + stretch * (low - value) - shift,
                value + stretch * (high - value) - shift,
            )
        return found

    def _settled(
        self, metric: Metric, value: Array, low: Array, high: Array, size: Array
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
