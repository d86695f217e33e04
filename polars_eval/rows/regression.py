"""The rows of a regression task."""

from __future__ import annotations

from collections.abc import Container
from itertools import starmap

import polars as pl

from polars_eval.errors import as_code
from polars_eval.inputs.quantiles import MEDIAN, role_of
from polars_eval.inputs.spec import Settings
from polars_eval.rows.base import Batch, Columns, Guard, Rows, Rule


class RegressionRows(Rows):
    def __init__(self, settings: Settings, columns: Columns, batch: Batch) -> None:
        super().__init__(settings, columns, batch)
        roles = ["actual", "predicted", *map(role_of, settings.levels)]
        self.values = {role: self.float64(role) for role in roles if role in columns}
        self.actual = self.values["actual"]
        self.quantiles = {level: self.values[role_of(level)] for level in settings.levels}
        # No metric that reads the prediction can be asked of a task that has none.
        median = self.quantiles.get(MEDIAN, pl.lit(None, pl.Float64))
        self.predicted = self.values.get("predicted", median)
        self.error = self.predicted - self.actual

    def at_most(self, level: float) -> pl.Expr:
        """Whether the actual value is at or below this quantile."""
        return self._not_above("actual", role_of(level))

    def at_least(self, level: float) -> pl.Expr:
        return self._not_above(role_of(level), "actual")

    def in_order(self, low: float, high: float) -> pl.Expr:
        return self._not_above(role_of(low), role_of(high))

    def _not_above(self, *roles: str) -> pl.Expr:
        """Fractions compare in the narrower float type, so that a Float32 0.1 ties with 0.1."""
        dtypes = [self.columns[role][1] for role in roles]
        narrow = [dtype for dtype in (pl.Float16, pl.Float32) if dtype in dtypes]
        first, second = (self.values[role] for role in roles)
        if not narrow or dtypes[0] == dtypes[1]:
            return first <= second
        first, second = (
            pl.when(own == own.floor()).then(own).otherwise(own.cast(narrow[0]).cast(pl.Float64))
            for own in (first, second)
        )
        return first <= second

    def guards(self, rules: Container[Rule]) -> list[Guard]:
        if self.all_finite:
            return super().guards(rules)
        return [*super().guards(rules), *starmap(self._finite, self.values.items())]

    def _finite(self, role: str, values: pl.Expr) -> Guard:
        name = self.settings.names[role]
        return self.guard(
            values,
            values.is_infinite(),
            lambda value: (
                f"{name!r} holds {value!r}, and regression needs finite values. "
                f"Correct those rows, or drop them with .filter({as_code(name)}.is_finite())."
            ),
        )
