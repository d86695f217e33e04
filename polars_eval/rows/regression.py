"""The rows of a regression task."""

from __future__ import annotations

from collections.abc import Container

import polars as pl

from polars_eval.errors import as_code
from polars_eval.inputs.spec import Settings
from polars_eval.rows.base import Batch, Columns, Guard, Rows, Rule


class RegressionRows(Rows):
    def __init__(self, settings: Settings, columns: Columns, batch: Batch) -> None:
        super().__init__(settings, columns, batch)
        self.actual = self.number("actual").cast(pl.Float64)
        self.predicted = self.number("predicted").cast(pl.Float64)
        self.error = self.predicted - self.actual

    def guards(self, rules: Container[Rule]) -> list[Guard]:
        if self.all_finite:
            return super().guards(rules)
        finite = [self._finite("actual", self.actual), self._finite("predicted", self.predicted)]
        return [*super().guards(rules), *finite]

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
