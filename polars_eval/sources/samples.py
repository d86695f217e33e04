"""Finds which labels a group holds, for the label rules, with aggregates that stream and slide."""

from __future__ import annotations

import polars as pl

from polars_eval.inputs import labels
from polars_eval.reduction.aggregates import count_true
from polars_eval.reduction.plans import Plan
from polars_eval.state.columns import ACTUAL


class LabelSamples:
    """The labels of one key that has a flag. In sound data there is one besides the positive one.

    That label is usually 0, which a count finds cheaply. Of any others, two are sampled, which
    differ if any two do. Unlike `unique`, or the `min` of text, `max_by` takes constant time for
    each window of a `rolling`.
    """

    def __init__(self, plan: Plan, key: str) -> None:
        rows, self.key = plan.rows, key
        values, dtype = rows.label(key), rows.columns[key][1]
        # Making the positive label a Categorical would add it to the user's categories.
        shown = pl.String() if isinstance(dtype, pl.Categorical) else dtype
        self.positive, zero = (
            labels.in_dtype(pl.Series([label]), shown) for label in (plan.positives[key], 0)
        )
        active, others = (rows if key == ACTUAL else plan.widest).active, ~plan.flags[key]
        self.aggregates: list[pl.Expr] = []
        self.negatives: list[pl.Expr] = []
        """Each reads one label that is not the positive one from the aggregates, or null."""
        if dtype == pl.Boolean and not self.positive.has_nulls():  # Only one other can occur.
            self.negatives.append(pl.lit(~self.positive).first())
            return
        if not zero.has_nulls():
            is_zero = labels.is_positive(values, dtype, 0)
            zeros = count_true(active & others & is_zero)
            self.aggregates.append(zeros.alias(f"{key} zeros"))
            self.negatives.append(pl.when(pl.col(f"{key} zeros") > 0).then(pl.lit(zero).first()))
            others &= ~is_zero
        # Polars skips the work under a `when` that no row meets.
        order = pl.when(others).then(pl.when(active).then(_orderable(values, dtype)))
        for end, sample in ("last", values.max_by(order)), ("first", values.min_by(order)):
            self.aggregates.append(sample.alias(f"{key} {end}"))
            self.negatives.append(pl.col(f"{key} {end}").cast(shown))


def _orderable(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A number that tells the labels apart. Hashing is the slowest way to get one."""
    if dtype == pl.Boolean:
        return values.cast(pl.UInt8)
    if dtype.is_integer() or isinstance(dtype, pl.Enum | pl.Categorical):
        return values.to_physical()
    return values if dtype in (pl.Float32, pl.Float64) else values.hash()
