"""A user's expression over metrics as a metric of its own, or as a condition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.expressions import dtype_of
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, as_series
from polars_eval.metrics.evaluation import Evaluator
from polars_eval.metrics.metric import ANY, Form, Metric, NoInterval, OfClasses, OfCounts, Share
from polars_eval.state.needs import Needs


def names_in(expr: pl.Expr) -> list[str]:
    names = list(dict.fromkeys(expr.meta.root_names()))
    if not names or expr.meta.has_multiple_outputs():
        raise EvalError(
            f'The formula {expr} must name each metric, as in pl.col("tp") - pl.col("fp").'
        )
    return names


def as_metric(
    expr: pl.Expr, named: Callable[[str], Metric[Any]], settings: Settings
) -> Metric[Any]:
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
    evaluate = Evaluator(expr, parts, settings).evaluate

    def formula(state: Any, in_floats: bool = False) -> pl.Series:
        values = np.broadcast_arrays(*(part.estimate(state) for part in parts))
        table = pl.DataFrame(
            [as_series(p.name, v.ravel()) for p, v in zip(parts, values, strict=True)]
        )
        return evaluate(table.cast(pl.Float64) if in_floats else table)

    def as_array(state: Any) -> Array:
        return formula(state, in_floats=True).cast(pl.Float64).to_numpy().reshape(state.total.shape)

    no_interval = any(not p.has_interval and p.needs != Needs() for p in parts)
    numeric = dtype_of(expr, {part.name: pl.Float64() for part in parts}).is_numeric()
    is_total = numeric and not _grows_as(expr, parts, power=0)
    return Metric(
        expr.meta.output_name(),
        "",
        as_array,
        Needs.union(part.needs for part in parts),
        direction=None,
        range=ANY,
        form=NoInterval() if no_interval or not numeric else _form_of(parts),
        denominators=tuple(dict.fromkeys(rows for part in parts for rows in part.denominators)),
        needs_scores=any(part.needs_scores for part in parts),
        is_total=is_total,
        is_out_of_proportion=is_total and not _grows_as(expr, parts, power=1),
        label_free=all(part.label_free for part in parts),
        parts=tuple(parts),
        series=formula,
    )


def _grows_as(expr: pl.Expr, parts: Sequence[Metric[Any]], power: int) -> bool:
    """Whether it follows this power of the number of rows: 0 for `tp / n`, and 1 for `tp - fp`."""
    if not any(part.is_total for part in parts):
        return power == 0
    values = np.random.default_rng(0).uniform(0.1, 1, (len(parts), 8))
    few, many = (
        pl.DataFrame(
            {p.name: own * rows**p.is_total for p, own in zip(parts, values, strict=True)}
        ).select(expr.cast(pl.Float64) / rows**power)
        for rows in (1e2, 1e6)
    )
    return np.allclose(few.to_numpy(), many.to_numpy(), equal_nan=True)


def _form_of(parts: Sequence[Metric[Any]]) -> Form:
    """A formula over metrics of the same counts is one more function of those counts."""
    forms = [part.form for part in parts if part.has_interval]
    if not forms or not all(part.needs.only_cells for part in parts):
        return None
    if all(isinstance(f, OfCounts) or (isinstance(f, Share) and f.binary) for f in forms):
        return OfCounts()
    if len({part.label_free for part in parts}) > 1:
        return None
    if all(isinstance(form, OfClasses | Share) for form in forms):
        return OfClasses(macro=any(isinstance(form, OfClasses) and form.macro for form in forms))
    return None


def condition(argument: str, given: object, keys: Mapping[str, pl.DataType] = {}) -> pl.Expr:
    """A condition on metrics and on these keys, named so that it can be resolved as a formula."""
    if not isinstance(given, pl.Expr):
        raise EvalError(
            f'{argument} takes a condition such as pl.col("recall") >= 0.8, not {given!r}.'
        )
    columns = {name: keys.get(name, pl.Float64()) for name in names_in(given)}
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


def holds(metric: Metric[Any], state: Any) -> Array:
    """Where a condition is true. Null is not."""
    return metric.column(state).fill_null(False).to_numpy()
