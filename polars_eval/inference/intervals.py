"""The `ci=` argument: what it needs of the rows, and the method for each form of metric."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from polars_eval.errors import EvalError
from polars_eval.inference import (
    bootstrap,
    bounded,
    budgets,
    classes,
    counts,
    joint,
    ranks,
    ratios,
    sums,
)
from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.estimate import (
    Estimate,
    critical,
    denominator_of,
    student,
    widened,
    wilson,
)
from polars_eval.inference.influence import Design, Records
from polars_eval.inputs import arguments
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import (
    AtBudget,
    AverageOfRanks,
    BoundedMean,
    LossRatio,
    Mean,
    Median,
    Metric,
    OfClasses,
    OfCounts,
    OfRanks,
    Ordinal,
    OverExpected,
    Share,
    SignedRatio,
    SkewedMean,
)
from polars_eval.state.base import State
from polars_eval.state.needs import Needs

CI: TypeAlias = float | Bootstrap


@dataclass(frozen=True)
class Confidence:
    options: Bootstrap
    resamples_all: bool
    """Whether the user asked for the bootstrap, even where there is a closed form."""
    weighted: bool
    clustered: bool

    @classmethod
    def of(cls, ci: CI, settings: Settings, clustered: bool | None = None) -> Confidence:
        options = ci if isinstance(ci, Bootstrap) else Bootstrap(arguments.confidence("ci", ci))
        if clustered is None:
            clustered = settings.clustered or options.cluster is not None
        return cls(options, options is ci, settings.weighted, clustered)

    @classmethod
    def of_level(cls, ci: float, settings: Settings, verb: str) -> Confidence:
        if isinstance(ci, Bootstrap):
            raise EvalError(
                f"{verb} takes a level, as in ci=0.95, and no pe.Bootstrap. "
                "For clusters, pass cluster= to the task."
            )
        return cls.of(ci, settings)

    @property
    def level(self) -> float:
        return self.options.level

    @property
    def z(self) -> float:
        return critical(self.level)

    def resamples(self, metric: Metric[Any]) -> bool:
        return metric.has_interval and (self.resamples_all or metric.form is None)

    def needs(self, metrics: Sequence[Metric[Any]], influences: bool = False) -> Needs:
        """What the metrics' intervals need. With `influences`, also each row's influence."""
        tested = [metric for metric in metrics if metric.has_interval]
        needs = Needs.union(self._needs(metric, influences or self.clustered) for metric in tested)
        if self.clustered and tested:
            needs |= Needs(rows=True, clusters=True, cluster=bootstrap.cluster_of(self.options))
        return needs

    def _needs(self, metric: Metric[Any], influences: bool) -> Needs:
        needs = Needs(rows=influences, value_spread=metric.needs.value)
        match metric.form:
            case SkewedMean(loss):
                needs |= sums.needs_for_skewed(loss, self.weighted)
                needs |= Needs(losses=(loss.kept,) * influences)
            case OverExpected() as form:
                needs |= sums.needs_for_expected(form, self.weighted, influences)
            case Mean(loss):
                skewed = metric.range[0] >= 0 and not isinstance(metric.form, BoundedMean)
                needs |= sums.needs_for(loss, self.weighted, skewed)
                needs |= Needs(losses=(loss.kept,) * influences)
            case Share(loss=loss) if loss is not None:
                needs |= Needs(
                    losses=(loss.by_squared_weight,) * self.weighted + (loss.kept,) * influences
                )
            case LossRatio() as form:
                needs |= form.needs | sums.needs_for(form.loss, self.weighted, skewed=True)
            case SignedRatio() as form:
                needs |= ratios.needs_for(form, self.weighted, influences)
            case OfRanks() as form:
                statistics = ranks.statistics_for(form, self.weighted)
                needs |= Needs(statistics=statistics, rows=form.slopes is not None)
            case AverageOfRanks():
                needs |= Needs(statistics=ranks.MEDIAN_CUT * self.weighted, rows=True)
        if self.resamples(metric):
            needs |= bootstrap.needs_for(metric, self.clustered)
        return needs

    def drawn(
        self,
        metrics: Sequence[Metric[Any]],
        state: State,
        evaluate: Callable[[Metric[Any], Any], Array],
    ) -> dict[str, Array]:
        """The bootstrap's percentiles, for those of the metrics that are resampled."""
        tails = [(1 - self.level) / 2, (1 + self.level) / 2]
        ends = partial(np.quantile, q=tails, axis=0, method="weibull")
        resampled = list(filter(self.resamples, metrics))
        return bootstrap.resample(resampled, [state], evaluate, ends, self.options)

    def bounds(
        self,
        metric: Metric[Any],
        state: State,
        drawn: Array | None = None,
        found: Estimate | None = None,
    ) -> Array:
        """A metric's interval. `drawn` is its bootstrap interval, which the result spans too.

        A caller that already has the metric's `estimate` passes it as `found`.
        """
        value = metric.estimate(state).astype(np.float64)
        if not metric.has_interval:
            return np.full((2, state.size), np.nan)
        if metric.form is None:
            assert drawn is not None
            count = Records.of(metric.basis(state), False).cluster_count
            units = np.minimum(count, denominator_of(metric, state).size)
            design = Design(np.where(count > 1, 1.0, np.nan), np.full((), np.inf))
            # Draws from few rows or clusters are too narrow. Stretch them as t stretches z.
            stretch = student(self.z, units - 1) / self.z * np.sqrt(ratio(units + 1, units - 1))
            ends = value + stretch * (drawn - value)
        else:
            found = found or estimate(metric, state)
            ends, design = found.on_own_scale(found.interval(self.z)), found.design
            if drawn is not None:
                ends = np.stack([np.fmin(ends[0], drawn[0]), np.fmax(ends[1], drawn[1])])
        value = np.where(np.isnan(design.effect), np.nan, value)
        floor, ceiling = metric.range
        span = ceiling - floor
        collapsed = ~(ends[1] - ends[0] > 1e-13 * (span if np.isfinite(span) else abs(value)))
        if collapsed.any():  # With no spread to go by, take Wilson's over the range, if it has one.
            pull = ratio(widened(self.z, design) ** 2, denominator_of(metric, state).size)
            ends = np.where(collapsed, floor + span * wilson((value - floor) / span, pull), ends)
        return around(value, ends, metric)


def around(value: Array, ends: Array, metric: Metric[Any]) -> Array:
    """The ends, moved to hold the value and to stay in range. An undefined value has none."""
    ends = np.stack([np.minimum(ends[0], value), np.maximum(ends[1], value)])
    return np.asarray(ends.clip(*metric.range))


def estimate(metric: Metric[Any], state: Any) -> Estimate:
    """A metric's value and uncertainty in closed form. Its form says which state it reads."""
    state = metric.basis(state)
    match metric.form:
        case OfCounts() if joint.is_needed(metric, state):
            return joint.estimate(metric, state)
        case OfCounts() | Share(binary=True):
            return counts.estimate(metric, state)
        case Share() as form:
            return classes.of_share(metric, form, state)
        case OfClasses() as form:
            return classes.of_margins(metric, form, state)
        case Ordinal() as form:
            return classes.of_ordinal(metric, form, state)
        case AverageOfRanks() as form:
            return classes.of_ranks(metric, form, state)
        case OfRanks() as form:
            return ranks.estimate(metric, form, state)
        case AtBudget() as form:
            return budgets.estimate(metric, form, state)
        case BoundedMean() as form:
            return bounded.estimate(metric, form, state)
        case SkewedMean() as form:
            return sums.of_skewed_mean(metric, form, state)
        case OverExpected() as form:
            return sums.over_expected(metric, form, state)
        case Mean() as form:
            return sums.of_mean(metric, form, state)
        case LossRatio() as form:
            return sums.of_ratio(metric, form, state)
        case SignedRatio() as form:
            return ratios.estimate(metric, form, state)
        case Median():
            return sums.of_median(metric, state)
    raise AssertionError(f"{metric.name} has no closed form.")
