"""The table of `changes`, from readings of each metric on the two sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.inference import volumes
from polars_eval.inference.changes import Reading
from polars_eval.inference.intervals import Confidence
from polars_eval.inference.multiplicity import holm
from polars_eval.kernel.arrays import Array, as_series
from polars_eval.metrics.metric import Metric
from polars_eval.questions.question import frame
from polars_eval.state.base import State

VERDICTS = {"higher": ("worse", "better"), "lower": ("better", "worse"), None: ("lower", "higher")}
"""For each direction of a metric, the verdicts on a fall and on a rise."""


class Measured(NamedTuple):
    """One metric on one side, with the number and weight of the complete rows in each entry."""

    reading: Reading
    n: Array
    weight: Array

    @classmethod
    def of(
        cls, metrics: Sequence[Metric[Any]], state: State, confidence: Confidence
    ) -> list[Measured]:
        drawn = confidence.drawn(metrics, state, Metric.estimate)
        return [
            cls(Reading.of(m, state, confidence, drawn.get(m.name)), state.n, state.total)
            for m in metrics
        ]

    @classmethod
    def gathered(cls, parts: Sequence[Measured], at: Array) -> Measured:
        """These entries of all the parts, one after another. The index -1 stands for no rows."""
        n = np.concatenate([*(part.n for part in parts), [0]])[at]
        weight = np.concatenate([*(part.weight for part in parts), [0]])[at]
        return cls(Reading.gathered([part.reading for part in parts], at), n, weight)

    def allowing_for(self, other: Measured) -> Measured:
        """With its distance from another estimate of the same metric added to its error."""
        values = self.reading.values
        error = values.error + np.nan_to_num(abs(values.value - other.reading.values.value))
        return self._replace(reading=replace(self.reading, values=values._replace(error=error)))


def schema(holding: bool) -> pl.Schema:
    numbers = ["reference", "current", "difference", *["mix"] * holding, "low", "high"]
    return pl.Schema(
        {"metric": pl.String(), "n_reference": pl.Int64(), "n": pl.Int64()}
        | dict.fromkeys([*numbers, "p_value", "p_adjusted"], pl.Float64())
        | {"verdict": pl.String()}
    )


def rows(
    metric: Metric[Any], before: Measured, after: Measured, raw: Array | None, level: float
) -> pl.DataFrame:
    """One metric's rows, with the `verdict` that each gets if its test is significant.

    `raw` is the difference without `holding=`, if that was given.
    """
    weights = np.stack([before.weight, after.weight]).astype(np.float64)
    change = volumes.test(metric, before.reading, after.reading, weights, level)
    table = frame(
        n_reference=before.n,
        n=after.n,
        reference=before.reading.values.value,
        current=after.reading.values.value,
        difference=change.difference,
        **{} if raw is None else {"mix": raw - change.difference},
        low=change.low,
        high=change.high,
        p_value=change.p_value,
    )
    verdict = pl.Series(VERDICTS[metric.direction]).gather(1 * (change.sign > 0))
    return table.with_columns(metric=pl.lit(metric.name), verdict=verdict)


def concluded(table: pl.DataFrame, level: float) -> pl.DataFrame:
    """Adjust the p-values for the whole table, and keep only the verdicts that then stand."""
    adjusted = pl.lit(as_series("p_adjusted", holm(table["p_value"].to_numpy())))
    unclear = pl.when(adjusted >= 1 - level).then(pl.lit("unclear"))
    verdict = unclear.when(adjusted.is_not_null()).then("verdict")
    return table.with_columns(adjusted, verdict=verdict).select(*schema("mix" in table.columns))
