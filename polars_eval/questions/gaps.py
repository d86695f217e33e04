"""How far apart the best and the worst segment are, and whether noise explains it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference import unpaired
from polars_eval.inference.estimate import denominator_of, rows_in
from polars_eval.inference.influence import Records
from polars_eval.inference.intervals import Confidence, estimate
from polars_eval.inference.unpaired import Groups
from polars_eval.inputs import arguments
from polars_eval.inputs.segments import segment_text
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import Metric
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
        self.confidence = Confidence.of(0.95, settings)
        super().__init__(
            "gaps", request.needs_of(metrics) | self.confidence.needs(metrics), metrics
        )

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        ((keys, (state,), _),) = slices
        if not keys.width:
            raise EvalError('gaps compares segments. Name them, as in by="region".')
        rows = [self._row(metric, keys, state) for metric in self.metrics]
        return pl.DataFrame(rows, SCHEMA).fill_nan(None)

    def _row(self, metric: Metric[Any], keys: pl.DataFrame, state: State) -> dict[str, object]:
        value = metric.estimate(state).astype(np.float64)
        used = np.flatnonzero(np.isfinite(value) & (rows_in(metric, state) >= self.min_n))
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
            row["p_value"] = self._all_equal(metric, state, used)
        return row

    def _all_equal(self, metric: Metric[Any], state: State, used: Array) -> float:
        """A segment of one cluster is left out, as nothing shows how its clusters vary."""
        used = used[Records.of(metric.basis(state), False).cluster_count[used] > 1]
        if not metric.has_interval or len(used) < 2:
            return np.nan
        found = None if metric.form is None else estimate(metric, state)
        if found is not None:
            groups = Groups.of(found)
        else:
            drawn = self.confidence.drawn([metric], state, Metric.estimate)[metric.name]
            low, high = self.confidence.bounds(metric, state, drawn)
            rows, weight, *_ = denominator_of(metric, state)
            groups = Groups(metric.estimate(state), low, high, rows, weight)
        if metric.is_total:  # A segment does not differ by being larger.
            groups = groups.per_weight(state.total)
        return unpaired.all_equal(groups.take(used), unpaired.is_bounded(metric, found))
