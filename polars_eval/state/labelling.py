"""The label rules, applied to cells, where they cost nearly nothing."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs import labels
from polars_eval.inputs.spec import Settings
from polars_eval.state.cells import MASS, SEGMENT, N, mass_of


def seen_labels(settings: Settings, cells: pl.DataFrame) -> dict[str, pl.Series]:
    """The distinct labels of the rows that take part, by column."""
    live = cells[MASS if settings.weighted else N].to_numpy() > 0
    roles = [role for role in ("actual", "predicted") if role in settings.names]
    cells = cells if live.all() else cells.filter(live)
    seen = {role: cells[role].unique().drop_nulls() for role in roles}
    flags = "predicted" in seen and seen["predicted"].dtype == pl.Boolean
    if settings.kind == "binary" and flags and labels.is_text(seen["actual"].dtype):
        del seen["predicted"]  # it says "predicted positive", and names no label
    return {settings.names[role]: found for role, found in seen.items()}


def check_binary_cells(settings: Settings, cells: pl.DataFrame) -> None:
    labels.check_binary(seen_labels(settings, cells), settings.positive)


def check_labels(
    check: Callable[[pl.DataFrame], None], settings: Settings, cells: pl.DataFrame, separate: bool
) -> None:
    try:
        check(cells)
    except EvalError:
        if not separate:
            raise
    else:
        return
    # Labels that clash across groups may be sound in each: try one group for each set of labels.
    roles = [role for role in ("actual", "predicted") if role in settings.names]
    live = cells.filter(pl.col(mass_of(cells)) > 0)
    sets = live.group_by(SEGMENT).agg(pl.col(roles).unique().sort()).unique(roles)
    for part in live.join(sets.select(SEGMENT), SEGMENT).partition_by(SEGMENT):
        check(part)


def as_flags(settings: Settings, schema: pl.Schema) -> list[pl.Expr]:
    flags = [
        labels.is_positive(pl.col("actual"), schema["actual"], settings.positive).alias("actual")
    ]
    if "predicted" in schema:
        flags.append(
            predicted_positive(
                settings, pl.col("predicted"), schema["predicted"], schema["actual"]
            ).alias("predicted")
        )
    return [flag.fill_null(False) for flag in flags]


def predicted_positive(
    settings: Settings, predicted: pl.Expr, dtype: pl.DataType, actual_dtype: pl.DataType
) -> pl.Expr:
    if settings.has_scores or (dtype == pl.Boolean and labels.is_text(actual_dtype)):
        return predicted
    return labels.is_positive(predicted, dtype, settings.positive)
