"""From reduced rows to the state of their kind of task."""

from __future__ import annotations

from functools import partial

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs.classes import Classes, locate
from polars_eval.inputs.spec import Settings
from polars_eval.state import moments
from polars_eval.state.arrays import Array, ratio, sum_by
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.cells import CELLS, LIVE, MASS, SEGMENT, keys_of, mass_of
from polars_eval.state.labelling import (
    as_flags,
    check_binary_cells,
    check_class_cells,
    check_labels,
    seen_labels,
)
from polars_eval.state.multiclass import MulticlassState
from polars_eval.state.needs import Needs
from polars_eval.state.reducing import Reduced
from polars_eval.state.regression import RegressionState

Tables = dict[str, pl.DataFrame]


def read_state(
    settings: Settings,
    needs: Needs,
    reduced: Reduced,
    *,
    separate: bool = False,
    stored: bool = False,
) -> State:
    """With `separate`, each segment is the whole data, as a group is for an expression.

    `stored` cells come from a summary. They skip the rules on what a single label may be, so that
    a file stays readable when those rules grow stricter.
    """
    cells = reduced.tables[CELLS]
    if settings.weighted:
        _check_scale(settings.names["weight"], cells, reduced.size)

    tables = {  # the bins of rows that were left out have no edge
        name: table.drop_nulls("edge") if name.startswith("bins") else table
        for name, table in reduced.tables.items()
    }

    def parts(cells: pl.DataFrame) -> tuple[Settings, Needs, int, Tables, dict[str, Array]]:
        return settings, needs, reduced.size, tables | {CELLS: cells}, reduced.kept

    if settings.kind == "regression":
        if keys_of(cells) != [SEGMENT]:
            cells = moments.align(cells, [SEGMENT], mass_of(cells))
        return RegressionState(*parts(cells))
    if settings.kind == "binary":
        check_labels(
            partial(check_binary_cells, settings, stored=stored), settings, cells, separate
        )
        return BinaryState(*parts(cells.with_columns(as_flags(settings, cells.schema))))
    classes = Classes(settings, cells.schema["actual"], cells.schema["predicted"])
    check_labels(partial(check_class_cells, classes, stored=stored), settings, cells, separate)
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
