"""A second model against the first, on the same rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference import paired
from polars_eval.inference.contest import Contest, resampled_errors
from polars_eval.inference.intervals import CI, Confidence
from polars_eval.inference.multiplicity import holm
from polars_eval.inputs.segments import with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, as_series
from polars_eval.kinds import KINDS
from polars_eval.metrics.metric import Metric
from polars_eval.questions import request
from polars_eval.questions.question import Answer, SegmentQuestion, frame
from polars_eval.questions.request import Asked
from polars_eval.state.base import State


class Comparison(SegmentQuestion):
    def __init__(
        self, baseline: Settings, challenger: Settings, asked: Iterable[Asked], ci: CI
    ) -> None:
        usual = [KINDS[baseline.kind].defaults(settings) for settings in (baseline, challenger)]
        default = [name for name in usual[0] if name in usual[1] and name != "prevalence"]
        if _lacks_decisions(baseline, challenger):
            shared = request.resolve(baseline, [], default)
            default = [metric.name for metric in shared if metric.needs_scores]
        # Where the models share no default, the check below says what the challenger lacks.
        metrics = request.resolve(baseline, asked, default or usual[0])
        self.confidence, needs = Confidence.of(ci, baseline), request.needs_of(metrics)
        for metric in metrics:
            if metric.needs_scores and not challenger.has_scores:
                raise EvalError(
                    f"{metric.name!r} needs scores, and the challenger is one column of labels. "
                    "Pass its score as a float column or, for several classes, its score columns "
                    "as a list or a mapping."
                )
            for part in metric.named:
                if part.for_task is not None:
                    part.for_task(challenger)
            needs |= paired.needs_for(metric, self.confidence)
        super().__init__("compare", needs, self._answer, metrics)

    def _answer(self, old: State, new: State) -> Answer:
        errors = resampled_errors(self.metrics, [old, new], [(0, 1)], self.confidence)
        tables = [self._rows(metric, old, new, errors.get(metric.name)) for metric in self.metrics]
        by_segment = np.arange(len(tables) * old.size).reshape(len(tables), old.size).T.ravel()
        return Answer(np.repeat(np.arange(old.size), len(tables)), pl.concat(tables)[by_segment])

    def _rows(
        self, metric: Metric[Any], old: State, new: State, errors: Array | None
    ) -> pl.DataFrame:
        """`errors` has the bootstrap's standard error, if the metric is resampled."""
        contest = Contest(metric, [old, new], self.confidence)
        before, after, ends, p_value = contest.test((0, 1), None if errors is None else errors[0])
        table = frame(
            n=old.n,
            baseline=before,
            challenger=after,
            difference=after - before,
            low=ends[0],
            high=ends[1],
            p_value=p_value,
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


def _lacks_decisions(baseline: Settings, challenger: Settings) -> bool:
    """Whether logged decisions would meet a score that is cut at 0.5 only for want of a threshold.

    The two cuts would differ, so even the baseline's own score could look like a worse model.
    """
    is_logged = baseline.kind == "binary" and baseline.has_scores and "predicted" in baseline.names
    has_own = challenger.threshold is not None or {"predicted", "threshold"} & {*challenger.names}
    return is_logged and not has_own


def _sign(metric: Metric[Any]) -> int:
    """Which way is better. It is 0, and the verdict null, with no direction or with no test."""
    if metric.direction is None or not metric.has_interval:
        return 0
    return 1 if metric.direction == "higher" else -1
