"""Models on the same rows: a metric's value for each, and the test between any two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.inference import bootstrap, paired
from polars_eval.inference.estimate import Estimate, denominator_of
from polars_eval.inference.influence import Records
from polars_eval.inference.intervals import Confidence, estimate
from polars_eval.inference.paired import Test
from polars_eval.kernel.arrays import Array
from polars_eval.metrics.metric import Metric
from polars_eval.state.base import State

Pair = tuple[int, int]
"""The indexes of two models, the earlier one first."""


class PairResult(NamedTuple):
    """The later model against the earlier one."""

    before: Array
    after: Array
    """It equals `before` where the two differ only by rounding."""
    ends: Array
    p_value: Array


def resampled_errors(
    metrics: Sequence[Metric[Any]],
    states: Sequence[State],
    pairs: Sequence[Pair],
    confidence: Confidence,
) -> dict[str, Array]:
    """For the metrics that are resampled, the standard error of each pair's difference."""

    def values(metric: Metric[Any], *resampled: State) -> Array:
        return np.stack([metric.estimate(state) for state in resampled], axis=1)

    def errors(draws: Array) -> Array:
        return np.stack([(draws[:, new] - draws[:, old]).std(axis=0, ddof=1) for old, new in pairs])

    wanted = list(filter(confidence.resamples, metrics)) if pairs else []
    return bootstrap.resample(wanted, states, values, errors, confidence.options)


class Contest:
    """One metric of several models. Each model's estimate serves all the pairs that it is in."""

    def __init__(
        self, metric: Metric[Any], states: Sequence[State], confidence: Confidence
    ) -> None:
        self.metric, self.states, self.confidence = metric, states, confidence
        self.values = np.stack([metric.estimate(state).astype(np.float64) for state in states])
        """The metric, indexed by model and then by segment."""

    @cached_property
    def estimates(self) -> list[Estimate] | None:
        """Each model's estimate, or None for a metric with no closed form."""
        if not self.metric.has_closed_form:
            return None
        return [estimate(self.metric, state) for state in self.states]

    def rounding(self, first: Array, second: Array) -> Array:
        """How far apart the order of a sum can put the values of two equal models."""
        unit = max((abs(end) for end in self.metric.range if np.isfinite(end)), default=0)
        return np.asarray(1e-13 * np.maximum(np.maximum(abs(first), abs(second)), unit))

    def test(self, pair: Pair, error: Array | None) -> PairResult:
        """`error` is the bootstrap's standard error, if the metric is resampled."""
        (old, new), metric, z = pair, self.metric, self.confidence.z
        before, after = self.values[old], self.values[new]
        rounding = self.rounding(before, after)
        alike = abs(after - before) <= rounding
        after = np.where(alike, before, after)
        difference = after - before
        test = Test(np.full((2, len(before)), np.nan), np.full(len(before), np.nan))
        if error is not None:
            size = np.minimum(*(denominator_of(metric, self.states[at]).size for at in pair))
            size = np.minimum(size, Records.of(metric.basis(self.states[old]), False).cluster_count)
            freedom = np.where(size > paired.FEWEST - 1e-9, size - 1, np.nan)
            error = np.where(error <= rounding, 0.0, error) * np.sqrt(1 + 2 / freedom)
            test = paired.student_test(difference, error, freedom, z)
        if self.estimates is not None:
            closed = paired.test(self.estimates[old], self.estimates[new], new - old, alike, z)
            test = closed.more_cautious(test)
        span = metric.range[1] - metric.range[0]
        ends = np.stack(
            [np.minimum(test.ends[0], difference), np.maximum(test.ends[1], difference)]
        )
        p_value = np.where(np.isnan(difference), np.nan, test.p_value)
        return PairResult(before, after, ends.clip(-span, span), p_value)
