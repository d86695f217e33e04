"""The label rules, applied to cells, where they cost nearly nothing."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs import labels
from polars_eval.inputs.classes import Classes
from polars_eval.inputs.spec import Settings
from polars_eval.state.cells import MASS, SEGMENT, N, mass_of


def seen_labels(settings: Settings, cells: pl.DataFrame) -> dict[str, pl.Series]:
    """The distinct labels of the rows that take part, by column."""
    live = cells[MASS if settings.weighted else N].to_numpy() > 0
    roles = [role for role in ("actual", "predicted") if role in settings.names]
    cells = cells if live.all() else cells.filter(live)
    seen = {role: cells[role].unique().drop_nulls() for role in roles}
    if _has_flags(settings, cells):
        del seen["predicted"]  # it says "predicted positive", and names no label
    return {settings.names[role]: found for role, found in seen.items()}


def _has_flags(settings: Settings, cells: pl.DataFrame) -> bool:
    """Whether a binary task has a Boolean `predicted` beside text labels."""
    return (
        settings.kind == "binary"
        and "predicted" in settings.names
        and cells["predicted"].dtype == pl.Boolean
        and labels.is_text(cells["actual"].dtype)
    )


def check_binary_cells(settings: Settings, cells: pl.DataFrame, stored: bool = False) -> None:
    """`stored` cells come from a summary, whose labels were accepted when its rows were read."""
    seen, positive = seen_labels(settings, cells), settings.positive
    if not stored:
        wanted = "positive_label" if positive is None else repr(positive)
        otherwise = f"use {as_code(*seen)} == {wanted} with no positive="
        labels.check_not_missing(seen, [positive], not isinstance(positive, str), otherwise)
        if _has_flags(settings, cells) and isinstance(positive, str):
            _check_flags(settings, positive)
    labels.check_binary(seen, positive)


def _check_flags(settings: Settings, positive: str) -> None:
    """With `positive="False"`, a True could mean the label "True" or "predicted positive"."""
    if labels.number_in(positive) == 0:
        actual, predicted = settings.names["actual"], settings.names["predicted"]
        raise EvalError(
            f"{actual!r} holds text, {predicted!r} holds Booleans and positive={positive!r}, so "
            'True could be the other label or mean "predicted positive". Make the labels Booleans '
            f"too: {as_code(actual)} != {positive!r} with positive=False where True is the other "
            f"label, or {as_code(actual)} == {positive!r} with no positive= where it is not."
        )


def check_class_cells(classes: Classes, cells: pl.DataFrame, stored: bool = False) -> None:
    """As `check_binary_cells`, for a multiclass task."""
    seen = seen_labels(classes.settings, cells)
    if not stored:
        named = [] if classes.known is None else classes.known.to_list()
        numeric = any(not isinstance(label, str) for label in named)
        labels.check_not_missing(seen, named, numeric, "list it in classes=[...]")
    classes.check(seen)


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
