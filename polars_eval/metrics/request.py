"""What a user asked for, by name or as a formula over names, resolved to metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import flatten
from polars_eval.inputs.spec import Kind, Settings
from polars_eval.metrics import catalogue
from polars_eval.metrics.formulas import Formula, dtype_of
from polars_eval.metrics.metric import ANY, POSITIVE, Metric, NoInterval
from polars_eval.state.arrays import Array, as_series
from polars_eval.state.needs import Needs

Asked: TypeAlias = str | pl.Expr | Iterable[str | pl.Expr]


def _row_count(name: str, attribute: str) -> Metric:
    return Metric(name, "", attrgetter(attribute), frozenset(), None, POSITIVE, NoInterval())


ROW_COUNTS = {name: _row_count(name, name) for name in ("n", "n_missing")}
SUPPORT = {"support": _row_count("support", "positives")}


def resolve(
    settings: Settings,
    asked: Iterable[Asked],
    default: Sequence[str] | None = None,
    *,
    kind: Kind | None = None,
    extra: Mapping[str, Metric] = ROW_COUNTS,
) -> list[Metric]:
    """The metrics asked for, or else the default ones. `kind` overrides the task's catalogue."""
    kind = kind or settings.kind
    items = flatten(asked) or list(catalogue.defaults(settings) if default is None else default)

    def named(name: str) -> Metric:
        if name in extra:
            return extra[name]
        metric = catalogue.look_up(kind, name)
        if catalogue.needs_scores(kind, metric):
            settings.require_scores(repr(name))
        return metric

    metrics: dict[str, Metric] = {}
    given: dict[str, str | pl.Expr] = {}
    for item in items:
        if isinstance(item, pl.Expr) and item.meta.is_column():
            item = item.meta.output_name()
        if isinstance(item, str):
            metric = named(item)
        elif isinstance(item, pl.Expr):
            metric = _formula(item, named, settings)
        else:
            raise EvalError(
                f"A metric is a name or a Polars expression over names, not {item!r}. "
                "Pass options by name, as in thresholds=[0.3, 0.5] or by=..."
            )
        earlier = given.setdefault(metric.name, item)
        if earlier is not item and not (isinstance(earlier, str) and isinstance(item, str)):
            raise name_clash(metric.name)
        metrics[metric.name] = metric
    return list(metrics.values())


def name_clash(name: str) -> EvalError:
    return EvalError(
        f'Two result columns would be named {name!r}. Give the formula a name with .alias("...").'
    )


def names_in(expr: pl.Expr) -> list[str]:
    names = list(dict.fromkeys(expr.meta.root_names()))
    if not names or expr.meta.has_multiple_outputs():
        raise EvalError(
            f'The formula {expr} must name each metric, as in pl.col("tp") - pl.col("fp").'
        )
    return names


def _formula(expr: pl.Expr, named: Callable[[str], Metric], settings: Settings) -> Metric:
    """A user's formula is a metric like any other, so it is resampled and compared like one."""
    names = names_in(expr)
    if not expr.meta.is_row_separable(schema=dict.fromkeys(names, pl.Float64())):
        raise EvalError(
            f"The formula {expr} looks across rows, but a metric belongs to one segment or "
            "threshold. To aggregate a column of the data beside metrics, use expressions, as in "
            'log.group_by("g").agg(pl.col("y").eval.binary("p").metrics("recall"), '
            'pl.col("amount").sum()). To aggregate a metric, use .with_columns(...) on the result.'
        )
    parts = [named(name) for name in names]
    evaluate = Formula(expr, parts, settings).evaluate

    def formula(state: Any, in_floats: bool = False) -> pl.Series:
        values = np.broadcast_arrays(*(estimate(part, state) for part in parts))
        table = pl.DataFrame(
            [as_series(p.name, v.ravel()) for p, v in zip(parts, values, strict=True)]
        )
        return evaluate(table.cast(pl.Float64) if in_floats else table)

    def as_array(state: Any) -> Array:
        return formula(state, in_floats=True).cast(pl.Float64).to_numpy().reshape(state.total.shape)

    def size(state: Any) -> Array:
        return np.asarray(np.min([part.size(state) for part in parts], axis=0))

    no_interval = any(isinstance(p.form, NoInterval) and p.needs for p in parts)
    numeric = dtype_of(expr, {part.name: pl.Float64() for part in parts}).is_numeric()
    form = NoInterval() if no_interval or not numeric else None
    name = expr.meta.output_name()
    return Metric(
        name,
        "",
        as_array,
        needs_of(parts),
        None,
        ANY,
        form,
        size,
        parts=tuple(parts),
        series=formula,
    )


def needs_of(metrics: Iterable[Metric]) -> Needs:
    return frozenset().union(*(metric.needs for metric in metrics))


def estimate(metric: Metric, state: Any) -> Array:
    """The metric's values, kept in range against rounding."""
    values = metric.formula(state)
    if values.dtype.kind != "f" or metric.range == ANY:
        return values
    return values.clip(*metric.range, out=values if values.flags.writeable else None)


def column(metric: Metric, state: Any) -> pl.Series:
    if metric.series is None:
        return as_series(metric.name, estimate(metric, state))
    values = metric.series(state).alias(metric.name)
    return as_series(metric.name, values.to_numpy()) if values.dtype.is_float() else values


def beside(shown: Sequence[Metric], asked: Sequence[Metric]) -> list[Metric]:
    """The columns that a table always has, followed by those asked for that it lacks."""
    names = {metric.name for metric in shown}
    for metric in asked:
        if metric.name in names and metric.parts:
            raise name_clash(metric.name)
    return [*shown, *(metric for metric in asked if metric.name not in names)]


def condition(argument: str, given: object) -> pl.Expr:
    """A condition on metrics, named so that it can be resolved as a formula."""
    if not isinstance(given, pl.Expr):
        raise EvalError(
            f'{argument} takes a condition such as pl.col("recall") >= 0.8, not {given!r}.'
        )
    columns = dict.fromkeys(names_in(given), pl.Float64())
    if dtype_of(given, columns) != pl.Boolean:
        raise EvalError(
            f'{argument} takes a condition such as pl.col("recall") >= 0.8, not {given}.'
        )
    # Polars holds NaN, as from 0 / 0, to be greater than any number. Here it is undefined.
    if undefined := [side.is_nan().fill_null(False) for side in _compared(given, columns)]:
        given &= pl.when(~pl.any_horizontal(undefined)).then(True)
    return given.alias("condition")


def _compared(condition: pl.Expr, columns: Mapping[str, pl.DataType]) -> Iterator[pl.Expr]:
    """The computed numbers that a condition compares."""
    for part in condition.meta.pop():
        if part.meta.root_names() and not part.meta.is_column():
            dtype = dtype_of(part, columns)
            if dtype == pl.Boolean:
                yield from _compared(part, columns)
            elif dtype.is_float():
                yield part


def holds(metric: Metric, state: Any) -> Array:
    """Where a condition is true. Null is not."""
    return column(metric, state).fill_null(False).to_numpy()
