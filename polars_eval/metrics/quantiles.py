"""Metrics of quantile forecasts and of the central intervals between them.

A row whose quantiles cross is judged as it stands: they are never sorted or swapped.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import add
from typing import Any

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs import quantiles
from polars_eval.inputs.spec import Settings
from polars_eval.metrics.metric import (
    ANY,
    Entry,
    Family,
    Metric,
    mean_loss,
    requiring,
    share_of_rows,
)
from polars_eval.rows.regression import RegressionRows
from polars_eval.state.needs import Loss
from polars_eval.state.regression import OF_ALL_LEVELS, RegressionState

QuantileMetric = Metric[RegressionState]
Build = Callable[..., QuantileMetric]
"""Takes a metric's name, and then the levels of the columns that it reads."""


def _pinball_loss(rows: RegressionRows, level: float) -> pl.Expr:
    error = rows.quantiles.get(level, rows.predicted) - rows.actual
    return error * pl.when(error > 0).then(1 - level).otherwise(-level)


def _hit(name: str, test: Callable[[RegressionRows], pl.Expr]) -> Loss[RegressionRows]:
    return Loss(name, lambda rows: test(rows).cast(pl.Float64))


def _lacking(name: str, what: str, settings: Settings) -> EvalError:
    has = f"those at {listing(settings.levels, 20)}" if settings.levels else "none"
    return EvalError(
        f"{name!r} needs {what}, and this model has {has}. Name a column for each level, as in "
        f"{quantiles.EXAMPLE}."
    )


def _at_levels(build: Build, name: str, *wanted: float) -> QuantileMetric:
    """A metric that a task answers from its columns at these levels, however they are spelt."""

    def for_task(settings: Settings) -> QuantileMetric:
        found = [quantiles.matching(level, settings.levels) for level in wanted]
        if None in found:
            shown = " and ".join(str(quantiles.rounded(level)) for level in wanted)
            raise _lacking(name, f"the quantile{'s' * (len(wanted) > 1)} at {shown}", settings)
        return replace(build(name, *found), for_task=for_task)

    return replace(build(name, *wanted), for_task=for_task)


def _of_all_levels(metric: QuantileMetric, fewest: int) -> QuantileMetric:
    def check(settings: Settings) -> None:
        if len(settings.levels) < fewest:
            raise _lacking(metric.name, "quantiles" if fewest == 1 else "two quantiles", settings)

    return requiring(metric, check)


def _pinball(name: str, level: float) -> QuantileMetric:
    def for_task(settings: Settings) -> QuantileMetric:
        own = quantiles.matching(level, settings.levels)
        if own is None and not settings.has_point_prediction:
            raise _lacking(name, f"predicted= or the quantile at {level}", settings)
        return _pinball(name, own or level)

    meaning = "Mean pinball loss of that quantile's column if there is one, else of `predicted`."
    loss = Loss(f"pinball_{level}", partial(_pinball_loss, level=level))
    metric: QuantileMetric = mean_loss(name, meaning, loss)
    return replace(metric, for_task=for_task)


def _below(name: str, level: float) -> QuantileMetric:
    meaning = "Share of actual values at or below that quantile."
    below = _hit(f"below_{level}", lambda rows: rows.at_most(level))
    return replace(share_of_rows(name, meaning, None, below), ideal=level)


def _coverage(name: str, low: float, high: float) -> QuantileMetric:
    meaning = (
        "Share of actual values in the central interval, ends included: 0.8 runs from 0.1 to 0.9."
    )
    inside = _hit(f"between {low} and {high}", lambda rows: rows.at_least(low) & rows.at_most(high))
    return replace(share_of_rows(name, meaning, None, inside), ideal=quantiles.rounded(high - low))


def _width(name: str, low: float, high: float) -> QuantileMetric:
    def width(rows: RegressionRows) -> pl.Expr:
        return rows.quantiles[high] - rows.quantiles[low]

    meaning = "Mean width of the central interval."
    return mean_loss(name, meaning, Loss(f"width from {low} to {high}", width), range=ANY)


def _interval_score(name: str, low: float, high: float) -> QuantileMetric:
    def score(rows: RegressionRows) -> pl.Expr:
        """This equals the width plus the penalties, and is never negative."""
        return (_pinball_loss(rows, low) + _pinball_loss(rows, high)) / low

    meaning = "Winkler's score: the mean width, plus 2 / (1 - level) times the distance outside."
    return mean_loss(name, meaning, Loss(f"interval score from {low} to {high}", score))


def _quantile_loss(rows: RegressionRows) -> pl.Expr:
    losses = [_pinball_loss(rows, level) for level in rows.quantiles]
    return reduce(add, losses) / len(losses)


def _crossed(rows: RegressionRows) -> pl.Expr:
    return pl.any_horizontal(~rows.in_order(*pair) for pair in pairwise(rows.quantiles))


def _levels(settings: Settings) -> list[float]:
    return settings.levels


def _of_interval(stem: str, build: Build) -> Family[Any]:
    return Family(
        f"{stem}_<level>",
        0.8,
        "between 0 and 1",
        lambda level: 0 < level < 1,
        lambda name, level: _at_levels(build, name, *quantiles.ends_of(level)),
        lambda settings: quantiles.central_intervals(settings.levels),
    )


MEAN_PINBALL, CROSSED = OF_ALL_LEVELS

OF_QUANTILES: list[Entry[RegressionState]] = [
    Family("pinball_<quantile>", 0.9, "from 0 to 1", lambda q: 0 <= q <= 1, _pinball, _levels),
    _of_all_levels(
        mean_loss(
            "quantile_loss",
            "Mean of the pinball losses of all the task's quantiles.",
            Loss(MEAN_PINBALL, _quantile_loss),
        ),
        fewest=1,
    ),
    _of_interval("coverage", _coverage),
    _of_interval("width", _width),
    _of_interval("interval_score", _interval_score),
    Family(
        "below_<quantile>",
        0.9,
        "between 0 and 1",
        lambda level: 0 < level < 1,
        partial(_at_levels, _below),
        _levels,
    ),
    _of_all_levels(
        share_of_rows(
            "crossing_rate",
            "Share of rows in which a quantile lies above one of a higher level.",
            "lower",
            _hit(CROSSED, _crossed),
        ),
        fewest=2,
    ),
]
