"""The levels of quantile forecasts: how `quantiles=` is read, and how a level is spelt."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from polars_eval.errors import EvalError
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column

Quantiles: TypeAlias = Mapping[float, Column]
"""One model's column for each level."""

ROLE = "quantile "
MEDIAN = 0.5
DIGITS = 12
"""Levels are rounded to so many decimals, as (1 - 0.8) / 2 is not quite the float 0.1."""
EXAMPLE = 'quantiles={0.1: "q10", 0.9: "q90"}'


def rounded(level: float) -> float:
    return round(level, DIGITS)


def role_of(level: float) -> str:
    return f"{ROLE}{level}"


def roles_of(given: object) -> dict[str, Any]:
    """The column in each role, by ascending level."""
    if not isinstance(given, Mapping) or not given:
        raise EvalError(f"quantiles= maps each level to its column, as in {EXAMPLE}.")
    columns = {}
    for key, column in given.items():
        arguments.number("Each key of quantiles", key)
        level = rounded(float(str(key)) if hasattr(key, "dtype") else float(key))  # NumPy's float32
        if not 0 < level < 1:
            raise EvalError(f"The level {key!r} must lie between 0 and 1, as in {EXAMPLE}.")
        if level in columns:
            raise EvalError(f"quantiles= has the level {level} twice. Keep one column for it.")
        columns[level] = arguments.column("quantiles", column)
    return {role_of(level): columns[level] for level in sorted(columns)}


def matching(wanted: float, levels: list[float]) -> float | None:
    """The level that differs from this number only by rounding, if there is one."""
    return next((level for level in levels if abs(level - wanted) < 10**-DIGITS), None)


def ends_of(coverage: float) -> tuple[float, float]:
    """The levels of the central interval that should hold this share of the values."""
    return (1 - coverage) / 2, (1 + coverage) / 2


def central_intervals(levels: list[float]) -> list[float]:
    """The nominal coverage of each central interval between ascending levels, the widest first."""
    paired = (low for low in levels if low < MEDIAN and matching(1 - low, levels))
    return [rounded(1 - 2 * low) for low in paired]
