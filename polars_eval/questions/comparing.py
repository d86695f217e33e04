"""A second model against the first, on the same rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference import bootstrap, paired
from polars_eval.inference.estimate import denominator_of
from polars_eval.inference.influence import Records
from polars_eval.inference.intervals import CI, Confidence
from polars_eval.inference.multiplicity import holm
from polars_eval.inference.paired import Test
from polars_eval.inputs.segments import with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, as_series
from polars_eval.kinds import KINDS
from polars_eval.metrics.metric import Metric, NoInterval
from polars_eval.questions import request
from polars_eval.questions.question import Answer, SegmentQuestion, frame
from polars_eval.questions.request import Asked
from polars_eval.state.base import State
from polars_eval.state.needs import Needs


class Comparison(SegmentQuestion):
    def __init__(
        self, baseline: Settings, challenger: Settings, asked: Iterable[Asked], ci: CI
    ) -> None:
        default = [name for name in KINDS[baseline.kind].defaults(baseline) if name != "prevalence"]
        metrics = request.resolve(baseline, asked, default)
        self.confidence, needs = Confidence.of(ci, baseline), request.needs_of(metrics)
        for metric in metrics:
            if metric.needs_scores and not challenger.has_scores:
                raise EvalError(
                    f"{metric.name!r} needs scores, and the challenger is one column of labels. "
                    "Pass its score columns as a list or a mapping."
                )
            needs |= paired.needs_for(metric, self.confidence)
            if metric.needs.only_counts or self.confidence.resamples(metric):
                needs |= Needs(paired_cells=True)
        super().__init__("compare", needs, self._answer, metrics)

    def _answer(self, old: State, new: State) -> Answer:
        errors = bootstrap.resample(
            list(filter(self.confidence.resamples, self.metrics)),
            [old, new],
            lambda metric, before, after: metric.estimate(after) - metric.estimate(before),
            lambda draws: draws.std(axis=0, ddof=1),
            self.confidence.options,
        )
        tables = [self._rows(metric, old, new, errors.get(metric.name)) for metric in self.metrics]
        by_segment = np.arange(len(tables) * old.size).reshape(len(tables), old.size).T.ravel()
        return Answer(np.repeat(np.arange(old.size), len(tables)), pl.concat(tables)[by_segment])

    def _rows(
        self, metric: Metric[Any], old: State, new: State, error: Array | None
    ) -> pl.DataFrame:
        """`error` is the bootstrap's standard error, if the metric is resampled."""
        before, after = (metric.estimate(state).astype(np.float64) for state in (old, new))
        # The order of a sum can put the values of two equal models this far apart.
        unit = max((abs(end) for end in metric.range if np.isfinite(end)), default=0)
        rounding = 1e-13 * np.maximum(np.maximum(abs(before), abs(after)), unit)
        alike = abs(after - before) <= rounding
        after = np.where(alike, before, after)
        difference, z = after - before, self.confidence.z
        test = Test(np.full((2, old.size), np.nan), np.full(old.size, np.nan))
        if error is not None:
            size = np.minimum(*(denominator_of(metric, state).size for state in (old, new)))
            size = np.minimum(size, Records.of(old, False).cluster_count)
            freedom = np.where(size > paired.FEWEST - 1e-9, size - 1, np.nan)
            error = np.where(error <= rounding, 0.0, error) * np.sqrt(1 + 2 / freedom)
            test = paired.student_test(difference, error, freedom, z)
        if metric.form is not None and not isinstance(metric.form, NoInterval):
            test = paired.test(metric, old, new, alike, z).more_cautious(test)
        span = metric.range[1] - metric.range[0]
        table = frame(
            n=old.n,
            baseline=before,
            challenger=after,
            difference=difference,
            low=np.minimum(test.ends[0], difference).clip(-span, span),
            high=np.maximum(test.ends[1], difference).clip(-span, span),
            p_value=np.where(np.isnan(difference), np.nan, test.p_value),
        )
        return table.insert_column(0, pl.Series("metric", [metric.name] * old.size, pl.String))

    def conclude(self, keys: pl.DataFrame, table: pl.DataFrame, is_overall: Array) -> pl.DataFrame:
        """Adjust each metric's p-values over the segments. The overall row stands alone."""
        count, adjusted = len(self.metrics), table["p_value"].to_numpy().copy()
        for index in range(count):
            own = np.flatnonzero(~is_overall)[index::count]
            adjusted[own] = holm(adjusted[own])
        sign = np.resize([_sign(metric) for metric in self.metrics], table.height)
        gain = sign * table["difference"].to_numpy() * (adjusted < 1 - self.confidence.level)
        words = pl.Series("verdict", ["unclear", "better", "worse", None])
        verdict = words.gather((gain > 0) + 2 * (gain < 0) + 3 * (sign == 0))
        return with_keys(keys, table.hstack([as_series("p_adjusted", adjusted), verdict]))


def _sign(metric: Metric[Any]) -> int:
    """Which way is better. It is 0, and the verdict null, with no direction or with no test."""
    if metric.direction is None or isinstance(metric.form, NoInterval):
        return 0
    return 1 if metric.direction == "higher" else -1
