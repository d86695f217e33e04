"""How far apart the best and the worst segment are, and whether noise explains it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference import variances
from polars_eval.inference.intervals import Bounds, Confidence, critical
from polars_eval.inputs import arguments
from polars_eval.inputs.segments import segment_text
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import Mean, Metric, Share, mean
from polars_eval.questions import request
from polars_eval.questions.question import Question, Slice
from polars_eval.questions.request import Asked
from polars_eval.state.base import State

SCHEMA = pl.Schema(
    {"metric": pl.String()}
    | dict.fromkeys(["lowest", "highest", "gap", "ratio"], pl.Float64())
    | dict.fromkeys(["lowest_segment", "highest_segment"], pl.String())
    | {"p_value": pl.Float64(), "segments_used": pl.Int64(), "segments_skipped": pl.Int64()}
)


class Gaps(Question):
    def __init__(self, settings: Settings, asked: Iterable[Asked], min_n: int) -> None:
        metrics = request.resolve(settings, asked)
        self.min_n = arguments.integer("min_n", min_n, 0)
        self.confidence = Confidence.of(0.95)
        super().__init__(
            "gaps", request.needs_of(metrics) | self.confidence.needs(metrics), metrics
        )

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        ((keys, (state,), _),) = slices
        if not keys.width:
            raise EvalError('gaps compares segments. Name them, as in by="region".')
        bounds = self.confidence.bounds(self.metrics, state)
        rows = [self._row(metric, bounds[metric.name], keys, state) for metric in self.metrics]
        return pl.DataFrame(rows, SCHEMA).fill_nan(None)

    def _row(
        self, metric: Metric[Any], bounds: Bounds, keys: pl.DataFrame, state: State
    ) -> dict[str, object]:
        value = metric.estimate(state).astype(np.float64)
        used = np.flatnonzero(np.isfinite(value) & (variances.rows_in(metric, state) >= self.min_n))
        row: dict[str, object] = {"metric": metric.name, "segments_used": len(used)}
        row["segments_skipped"] = state.size - len(used)
        if not len(used):
            return row
        low, high = int(used[value[used].argmin()]), int(used[value[used].argmax()])
        for end, at in ("lowest", low), ("highest", high):
            row |= {end: value[at], f"{end}_segment": segment_text(keys.columns, keys.row(at))}
        if len(used) > 1:
            row["gap"] = value[high] - value[low]
            row["ratio"] = float(ratio(value[low], value[high])) if value[low] >= 0 else None
            row["p_value"] = self._all_equal(metric, state, value, bounds, used)
        return row

    def _all_equal(
        self, metric: Metric[Any], state: State, value: Array, bounds: Bounds, used: Array
    ) -> float:
        """Pearson's chi-squared test for a proportion; else an F test of Cochran's Q."""
        from scipy.special import chdtrc, fdtrc

        form, size = metric.form, variances.effective_size(metric, state)
        if isinstance(form, Share):
            value = ratio(form.hits(state), form.trials(state))
            pooled = np.average(value[used], weights=size[used])
            variance = ratio(pooled * (1 - pooled), size)
        elif isinstance(form, Mean):
            value = mean(state, form.loss)
            variance = variances.variance_of_mean(value, mean(state, form.loss.squared), size)
        else:
            variance = ((bounds[1] - bounds[0]) / (2 * critical(self.confidence.level))) ** 2
        value, size, spread = value[used], size[used], (variance * size)[used]
        known = np.isfinite(spread)
        if not known.any():
            return np.nan
        if np.ptp(value) <= 1e-12 * abs(value).max():
            return 1.0
        # A segment with little spread by chance would look far too certain.
        weights = ratio(size, np.fmax(spread, np.average(spread[known], weights=size[known])))
        q, others = weights @ (value - weights @ value / weights.sum()) ** 2, len(used) - 1
        if isinstance(form, Share):
            return float(chdtrc(others, q))
        return float(fdtrc(others, (size - 1).sum(), q / others))
