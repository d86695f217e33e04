"""From reduced rows to a state. The label rules apply here, where they cost nearly nothing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs import labels
from polars_eval.inputs.classes import Classes, locate
from polars_eval.inputs.spec import Settings
from polars_eval.state import moments
from polars_eval.state.arrays import ratio, sum_by
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.cells import CELLS, LIVE, MASS, SEGMENT, keys_of, mass_of
from polars_eval.state.multiclass import MulticlassState
from polars_eval.state.needs import Needs
from polars_eval.state.plans import check_binary_cells, seen_labels
from polars_eval.state.reducing import Reduced
from polars_eval.state.regression import RegressionState


def read_state(
    settings: Settings, needs: Needs, reduced: Reduced, *, separate: bool = False
) -> State:
    """With `separate`, each segment is the whole data, as a group is for an expression."""
    cells = reduced.tables[CELLS]
    if settings.weighted:
        _check_scale(settings.names["weight"], cells, reduced.size)

    def parts(cells: pl.DataFrame) -> tuple[Settings, Needs, int, dict[str, pl.DataFrame], dict]:  # type: ignore[type-arg]
        tables = {
            name: table.drop_nulls("edge") if name.startswith("bins") else table
            for name, table in reduced.tables.items()
        }
        return settings, needs, reduced.size, tables | {CELLS: cells}, reduced.kept

    if settings.kind == "regression":
        if keys_of(cells) != [SEGMENT]:
            cells = moments.align(cells, [SEGMENT], mass_of(cells))
        return RegressionState(*parts(cells))
    if settings.kind == "binary":
        check_labels(partial(check_binary_cells, settings), settings, cells, separate)
        return BinaryState(*parts(cells.with_columns(_flags(settings, cells.schema))))
    classes = Classes(settings, cells.schema["actual"])
    check_labels(lambda part: classes.check(seen_labels(settings, part)), settings, cells, separate)
    ordered = classes.ordered(seen_labels(settings, cells))
    if "predicted" in settings.names:
        predicted = locate(cells["predicted"], ordered)
    else:
        predicted = np.array(classes.score_places)[cells["predicted"].fill_null(0).to_numpy()]
    actual = locate(cells["actual"], ordered)
    cells = cells.with_columns(actual=actual.astype(np.int64), predicted=predicted.astype(np.int64))
    return MulticlassState(*parts(cells), classes=classes, labels=ordered, separate=separate)


def _check_scale(name: str, cells: pl.DataFrame, size: int) -> None:
    """Formulas multiply up to three weights, and such products must fit a Float64."""
    mass, rows = (
        sum_by(cells[m].to_numpy(), cells[SEGMENT].to_numpy(), size) for m in (MASS, LIVE)
    )
    typical = ratio(mass, rows)
    if len(extreme := typical[(typical < 1e-101) | (typical > 1e101)]):
        raise EvalError(
            f"The weights {name!r} average {extreme[0]:.0e} in a segment, beyond 1e-100 to 1e100. "
            f"Rescale them, as in weight={as_code(name)} / {as_code(name)}.max().over(segment)."
        )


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


def _flags(settings: Settings, schema: pl.Schema) -> list[pl.Expr]:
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
