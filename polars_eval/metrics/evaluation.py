"""Evaluating a user's expression over metrics, safe from integer overflow and from rounding."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.expressions import dtype_of
from polars_eval.inputs.spec import Settings
from polars_eval.metrics.metric import Metric

ROUNDING = 1e-12
"""Two numbers are equal if they differ by less than this share of the terms behind them."""
WEIGHTED_ROUNDING = 1e-9
"""A running sum of ten million weights can be off by some 1e-10 of its size."""

Operation = Callable[..., pl.Expr]
Schema = Mapping[str, pl.DataType]

_COMPARISONS: list[Operation] = [
    *(operator.ge, operator.gt, operator.le, operator.lt, operator.eq, operator.ne),
    *(pl.Expr.eq_missing, pl.Expr.ne_missing),
]
_BETWEEN: dict[Any, tuple[Operation, Operation]] = {
    "both": (operator.ge, operator.le),
    "left": (operator.ge, operator.lt),
    "right": (operator.gt, operator.le),
    "none": (operator.gt, operator.lt),
}
_BY_OPERAND_COUNT: dict[int, list[Operation]] = {
    1: [operator.invert, operator.neg, pl.Expr.abs],
    2: [
        *_COMPARISONS,
        *(operator.and_, operator.or_, operator.xor, pl.Expr.fill_null),
        *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow),
    ],
    3: [lambda condition, then, otherwise: pl.when(condition).then(then).otherwise(otherwise)],
}


def parse(expr: pl.Expr) -> tuple[Operation | None, Sequence[pl.Expr]]:
    """The last operation of an expression and its operands, or None for one not listed here.

    Polars gives only the operands, in no stated order, so each operation is tried on them.
    """
    operands = expr.meta.pop()[::-1]
    candidates = [pl.all_horizontal, pl.any_horizontal, *_BY_OPERAND_COUNT.get(len(operands), [])]
    for ordered in permutations(operands) if len(operands) <= 3 else [operands]:
        for operation in candidates if operands else ():
            if operation(*ordered).meta.eq(expr):
                return operation, ordered
        for closed, (above, below) in _BETWEEN.items() if len(ordered) == 3 else ():
            value, low, high = ordered
            if value.is_between(low, high, closed).meta.eq(expr):
                return operator.and_, (above(value, low), below(value, high))
    return None, ()


def subexpressions(expr: pl.Expr) -> Iterator[pl.Expr]:
    yield expr
    for operand in expr.meta.pop():
        yield from subexpressions(operand)


class Evaluator:
    """Evaluates an expression over the columns of `metrics`."""

    def __init__(self, expr: pl.Expr, metrics: Sequence[Metric[Any]], settings: Settings) -> None:
        self.expr, self.names = expr.meta.undo_aliases(), {metric.name for metric in metrics}
        of_values = any(metric.needs.value for metric in metrics)
        self.tolerance = WEIGHTED_ROUNDING if settings.weighted or of_values else ROUNDING
        # Metrics such as mcc and r2 are differences of terms near 1, whatever their own size.
        self.differences = {m.name for m in metrics if m.range[0] < 0 and m.range[1] == 1}
        self._prepared: dict[tuple[pl.DataType, ...], tuple[Any, pl.Expr, pl.DataType]] = {}

    def evaluate(self, values: pl.DataFrame) -> pl.Series:
        """The result's type depends only on the types of `values`, so lazy schemas hold."""
        if (key := tuple(values.dtypes)) not in self._prepared:
            self._prepared[key] = self._prepare(values.schema)
        widened, expr, dtype = self._prepared[key]
        wide = values.cast(widened).with_columns(formula=expr)["formula"]
        result = wide.cast(dtype, strict=False)
        if result.null_count() > wide.null_count():
            raise EvalError(
                f"The formula {self.expr} gives {wide.filter(result.is_null()).drop_nulls()[0]}, "
                f"which {dtype} cannot hold. Use a float in it, as in 50.0 in place of 50."
            )
        return result

    def _prepare(self, schema: Schema) -> tuple[Any, pl.Expr, pl.DataType]:
        """The types to compute in, the expression to compute, and the type of the result."""
        counts = [
            name for name, dtype in schema.items() if dtype.is_integer() and name in self.names
        ]
        dtype = dtype_of(self.expr, schema)
        in_floats = dtype.is_float() or any(
            _multiplies_counts(part, schema) for part in subexpressions(self.expr) if counts
        )
        widened = dict.fromkeys(counts, pl.Float64() if in_floats else pl.Int128())
        schema = {**schema, **widened}
        expr = self._tolerant(self.expr, schema)
        return widened, expr, dtype_of(expr, schema) if in_floats else dtype

    def _tolerant(self, expr: pl.Expr, schema: Schema) -> pl.Expr:
        """`expr`, with each comparison of floats taking two nearly equal sides as equal."""
        operation, operands = parse(expr)
        if operation is None:
            return expr
        rebuilt = [self._tolerant(operand, schema) for operand in operands]
        if operation in _COMPARISONS:
            dtypes = [dtype_of(side, schema) for side in operands]
            if any(d.is_float() for d in dtypes) and all(d.is_numeric() for d in dtypes):
                left, right = rebuilt
                size = self._size(operands[1])
                # A plain metric that is close to the other side is no larger than it.
                if not operands[0].meta.is_column() or self._is_difference(operands[0]):
                    size += self._size(operands[0])
                close = (left - right).abs() < self.tolerance * size
                return operation(pl.when(close).then(right).otherwise(left), right)
        return operation(*rebuilt)

    def _size(self, expr: pl.Expr) -> pl.Expr:
        """How large the terms behind a value are. They set its rounding, even where they cancel."""
        operation, operands = parse(expr)
        if operation in (operator.add, operator.sub):
            return self._size(operands[0]) + self._size(operands[1])
        if operation is operator.mul:
            return self._size(operands[0]) * self._size(operands[1])
        if operation is operator.truediv:
            return self._size(operands[0]) / operands[1].cast(pl.Float64).abs()
        if operation in (operator.neg, pl.Expr.abs):
            return self._size(operands[0])
        size = expr.cast(pl.Float64).abs()
        return size + 1 if self._is_difference(expr) else size

    def _is_difference(self, expr: pl.Expr) -> bool:
        return expr.meta.is_column() and expr.meta.output_name() in self.differences


def _multiplies_counts(expr: pl.Expr, schema: Schema) -> bool:
    """Whether this is a product or a power of counts, which soon passes any integer type."""
    operation, operands = parse(expr)
    if operation not in (operator.mul, operator.pow) or not dtype_of(expr, schema).is_integer():
        return False
    counts = [o for o in operands if o.meta.root_names() and dtype_of(o, schema).is_integer()]
    return len(counts) >= (2 if operation is operator.mul else 1)
