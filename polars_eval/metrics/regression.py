"""Metrics of a numeric prediction. The error is predicted minus actual."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.counts import correlation
from polars_eval.metrics.metric import (
    ANY,
    POSITIVE,
    SIGNED_UNIT,
    Entry,
    Family,
    LossRatio,
    Median,
    Metric,
    NoInterval,
    SignedRatio,
    mean,
    mean_loss,
    requiring,
)
from polars_eval.rows.regression import RegressionRows
from polars_eval.state.columns import ACTUAL, PREDICTED
from polars_eval.state.needs import RANKING, Loss, Needs
from polars_eval.state.regression import RegressionState

RegressionLoss = Loss[RegressionRows]

ERROR = RegressionLoss("error", lambda rows: rows.error)
SQUARED = ERROR.squared
ABSOLUTE = RegressionLoss("absolute error", lambda rows: rows.error.abs())
TARGET = RegressionLoss("absolute target", lambda rows: rows.actual.abs())
ERROR_BY_TARGET = RegressionLoss("error by target", lambda rows: (rows.error * rows.actual).abs())
UP_TO_ONE = (-math.inf, 1.0)


def _median(state: RegressionState) -> Array:
    # The two middle values. The margin keeps weights that sum to exactly half on the same side.
    upper, lower = state.errors_beyond(0.5 - 1e-12, 0.5 + 1e-12)
    return np.where(state.total > 0, (upper + lower) / 2, np.nan)


def _within(domain: pl.Expr, value: pl.Expr) -> pl.Expr:
    return pl.when(domain).then(value).otherwise(math.nan)


def _symmetric_error(rows: RegressionRows) -> pl.Expr:
    size = rows.actual.abs() + rows.predicted.abs()
    return pl.when(size == 0).then(0.0).otherwise(2 * rows.error.abs() / size)


def _squared_log_error(rows: RegressionRows) -> pl.Expr:
    gap = rows.predicted.log1p() - rows.actual.log1p()
    return _within((rows.actual > -1) & (rows.predicted > -1), gap.pow(2))


def _huber(name: str, delta: float) -> Metric[RegressionState]:
    def loss(rows: RegressionRows) -> pl.Expr:
        size = rows.error.abs()
        near = size.clip(upper_bound=delta)
        return near * (size - near / 2)

    meaning = "Mean Huber loss: half the squared error up to delta, linear beyond."
    return mean_loss(name, meaning, Loss(f"huber_{delta}", loss))


def _tweedie(name: str, power: float) -> Metric[RegressionState]:
    def deviance(rows: RegressionRows) -> pl.Expr:
        y, mu = rows.actual, rows.predicted
        if power == 0:
            return SQUARED.value(rows)
        if power == 1:
            half = pl.when(y == 0).then(0.0).otherwise(y * (y / mu).log()) - y + mu
        elif power == 2:
            half = (mu / y).log() + y / mu - 1
        else:
            a, b = 1 - power, 2 - power
            half = y.clip(lower_bound=0.0).pow(b) / (a * b) - y * mu.pow(a) / a + mu.pow(b) / b
        target_fits = pl.lit(True) if power < 0 else y >= 0 if power < 2 else y > 0
        return _within((mu > 0) & target_fits, 2 * half)

    meaning = "Mean Tweedie deviance: power 0 is squared error, 1 Poisson, 2 gamma."
    return mean_loss(name, meaning, Loss(f"tweedie_{power}", deviance))


def _relative_variance(state: RegressionState, letter: str) -> Array:
    """The variance of one row's squared deviation, over the square of its mean."""
    return ratio(state.moment(4 * letter), state.moment(2 * letter) ** 2) - 1


def _r2_variance(s: RegressionState) -> Array:
    mse = mean(s, SQUARED)
    of_errors = ratio(mean(s, SQUARED.squared), mse**2) - 1
    return np.asarray(
        of_errors + _relative_variance(s, "a") - 2 * ratio(s.moment("aaq"), mse * s.moment("aa"))
    )


def _explained_variance(s: RegressionState) -> Array:
    shared = ratio(s.moment("aaee"), s.moment("aa") * s.moment("ee")) - 1
    return np.asarray(_relative_variance(s, "a") + _relative_variance(s, "e") - 2 * shared)


def _pearson(s: RegressionState) -> Array:
    return correlation(s.moment("ap"), s.moment("aa"), s.moment("pp"))


def _pearson_variance(s: RegressionState) -> Array:
    def standard(letters: str) -> Array:
        spread = s.moment("aa") ** letters.count("a") * s.moment("pp") ** letters.count("p")
        return ratio(s.moment(letters), np.sqrt(spread))

    r, cross = _pearson(s), standard("aapp")
    of_r = cross - r * (standard("aaap") + standard("appp"))
    of_r += r**2 / 4 * (standard("aaaa") + standard("pppp") + 2 * cross)
    return ratio(4 * of_r, (1 - r**2) ** 2)


def _wape_variance(s: RegressionState) -> Array:
    error, target = mean(s, ABSOLUTE), mean(s, TARGET)
    own = ratio(mean(s, SQUARED), error**2) + ratio(mean(s, TARGET.squared), target**2)
    return np.asarray(own - 2 * ratio(mean(s, ERROR_BY_TARGET), error * target))


def _centred(s: RegressionState, values: Array) -> Array:
    """Values of the kept rows, less their segment's mean."""
    return np.asarray(values - s.mean_by_row(values))


def _relative(s: RegressionState, top: Array, bottom: Array) -> tuple[Array, Array]:
    return ratio(top, s.mean_by_row(top)), ratio(bottom, s.mean_by_row(bottom))


def _r2_terms(s: RegressionState) -> tuple[Array, Array]:
    return _relative(s, s.row_errors**2, _centred(s, s.kept[ACTUAL]) ** 2)


def _explained_terms(s: RegressionState) -> tuple[Array, Array]:
    return _relative(s, _centred(s, s.row_errors) ** 2, _centred(s, s.kept[ACTUAL]) ** 2)


def _wape_terms(s: RegressionState) -> tuple[Array, Array]:
    return _relative(s, abs(s.row_errors), abs(s.kept[ACTUAL]))


def _pearson_terms(s: RegressionState) -> tuple[Array, Array]:
    """(1 - r) / (1 + r) is the mean of (a - p)² over that of (a + p)², for standardised values."""
    a, p = (_centred(s, s.kept[role]) for role in (ACTUAL, PREDICTED))
    a, p = (ratio(values, np.sqrt(s.mean_by_row(values**2))) for values in (a, p))
    return _relative(s, (a - p) ** 2, (a + p) ** 2)


def _complement(values: Array) -> Array:
    return np.asarray(1 - values)


def _odds_against(r: Array) -> Array:
    """(1 - r) / (1 + r), which is its own inverse. Its log is -2 times Fisher's z."""
    return np.asarray(2 / (1 + r) - 1)


def _of_a_point(entry: Entry[RegressionState]) -> Entry[RegressionState]:
    """The same metric or family, which a task of quantiles alone refuses."""
    if isinstance(entry, Family):
        return replace(
            entry, build=lambda name, number: _of_a_point(entry.build(name, number)).example
        )
    return requiring(entry, lambda settings: settings.require_point_prediction(repr(entry.name)))


_OF_ERRORS: list[Entry[RegressionState]] = [
    mean_loss("mse", "Mean squared error.", SQUARED),
    mean_loss("rmse", "Root of the mean squared error.", SQUARED, link=np.sqrt),
    mean_loss("mae", "Mean absolute error.", ABSOLUTE),
    Metric(
        "r2",
        "1 minus the mean squared error over the variance of the target.",
        lambda s: 1 - ratio(mean(s, SQUARED), s.moment("aa")),
        Needs(losses=(SQUARED,), moments=("aa",)),
        "higher",
        UP_TO_ONE,
        LossRatio(
            SQUARED,
            _complement,
            _complement,
            _r2_variance,
            Needs(losses=(SQUARED.squared,), moments=("aaaa", "aaq")),
            _r2_terms,
        ),
    ),
    replace(
        mean_loss("bias", "Mean of predicted minus actual.", ERROR, direction=None, range=ANY),
        ideal=0,
    ),
    Metric(
        "relative_bias",
        "Total of predicted minus actual, over the total absolute target.",
        lambda s: ratio(s.loss(ERROR), s.loss(TARGET)),
        Needs(losses=(ERROR, TARGET)),
        None,
        ANY,
        SignedRatio(
            ERROR,
            TARGET,
            RegressionLoss("signed error by target", lambda rows: rows.error * rows.actual.abs()),
        ),
        ideal=0,
    ),
    Metric(
        "max_error",
        "Largest absolute error.",
        lambda s: s.peak(ABSOLUTE),
        Needs(peaks=(ABSOLUTE,)),
        "lower",
        POSITIVE,
        NoInterval(),
    ),
    Metric(
        "median_ae",
        "Median absolute error.",
        _median,
        RANKING,
        "lower",
        POSITIVE,
        Median(),
    ),
    mean_loss(
        "mape",
        "Mean absolute error relative to the target, as a fraction.",
        RegressionLoss(
            "relative error",
            lambda rows: _within(rows.actual != 0, (rows.error / rows.actual).abs()),
        ),
    ),
    mean_loss(
        "smape",
        "Mean absolute error relative to the mean size of target and prediction.",
        Loss("symmetric error", _symmetric_error),
        range=(0.0, 2.0),
    ),
    Metric(
        "wape",
        "Total absolute error over the total absolute target.",
        lambda s: ratio(s.loss(ABSOLUTE), s.loss(TARGET)),
        Needs(losses=(ABSOLUTE, TARGET)),
        "lower",
        POSITIVE,
        LossRatio(
            ABSOLUTE,
            np.asarray,
            np.asarray,
            _wape_variance,
            Needs(losses=(SQUARED, TARGET.squared, ERROR_BY_TARGET)),
            _wape_terms,
        ),
    ),
    mean_loss(
        "rmsle",
        "Root mean squared error of log(1 + value).",
        Loss("squared log error", _squared_log_error),
        link=np.sqrt,
    ),
    Metric(
        "explained_variance",
        "1 minus the variance of the error over that of the target.",
        lambda s: 1 - ratio(s.moment("ee"), s.moment("aa")),
        Needs(moments=("aa", "ee")),
        "higher",
        UP_TO_ONE,
        LossRatio(
            SQUARED,
            _complement,
            _complement,
            _explained_variance,
            Needs(moments=("aaaa", "eeee", "aaee")),
            _explained_terms,
        ),
    ),
    Metric(
        "pearson",
        "Pearson correlation of actual and predicted.",
        _pearson,
        Needs(moments=("aa", "ap", "pp")),
        "higher",
        SIGNED_UNIT,
        LossRatio(
            SQUARED,
            _odds_against,
            _odds_against,
            _pearson_variance,
            Needs(moments=("aaaa", "aaap", "aapp", "appp", "pppp")),
            _pearson_terms,
        ),
    ),
    Family("huber_<delta>", 1, "above 0", lambda delta: delta > 0, _huber),
    Family("tweedie_<power>", 1.5, "at most 0, or at least 1", lambda p: not 0 < p < 1, _tweedie),
]
OF_ERRORS = [_of_a_point(entry) for entry in _OF_ERRORS]
