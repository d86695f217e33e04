"""How a measure is found from the rows of a cell: a value for each row, and how they combine."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from polars_eval.state.columns import Measure, fold_of


@dataclass(frozen=True, eq=False)
class Aggregate:
    """The sum, minimum or maximum of `values`, as its `name` says. Nulls are skipped."""

    name: Measure
    values: pl.Expr | None = None
    """None counts all the rows."""
    counts: bool = False
    """Whether the values are Booleans, of which the true ones are counted."""
    is_constant: bool = False
    """Whether all the rows have one value, so that any row gives its minimum and maximum."""

    def named(self, name: Measure) -> Aggregate:
        return replace(self, name=name)

    @property
    def expr(self) -> pl.Expr:
        if self.values is None:
            return pl.len().cast(pl.Int64).alias(self.name)
        found = (
            count_true(self.values) if self.counts else getattr(self.values, fold_of(self.name))()
        )
        return found.alias(self.name)


def count_true(chosen: pl.Expr) -> pl.Expr:
    """Or-ing with null turns False into null, which `count` skips.

    The in-memory engine does this several times faster than it sums Booleans. And Polars shares
    `chosen` between the outputs of a `select`, which it does not do under a `when`.
    """
    return (chosen | pl.lit(None, pl.Boolean)).count().cast(pl.Int64)
