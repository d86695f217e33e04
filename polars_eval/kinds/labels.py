"""Applying label rules to cells, where the labels are few, so the rules cost nearly nothing."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.spec import Settings
from polars_eval.reduction.reduced import Reduced
from polars_eval.state.columns import ACTUAL, PREDICTED, SEGMENT, counting_unlabelled, weight_column
from polars_eval.state.needs import Needs


def label_roles(settings: Settings) -> list[str]:
    return [role for role in (ACTUAL, PREDICTED) if role in settings.names]


def cells_in_use(needs: Needs, reduced: Reduced) -> pl.DataFrame:
    """The cells, weighed by all the rows that any result uses."""
    return counting_unlabelled(reduced.cells) if needs.unlabelled else reduced.cells


def seen_labels(settings: Settings, cells: pl.DataFrame, roles: list[str]) -> dict[str, pl.Series]:
    """The distinct labels of the rows that take part, by the name of their column."""
    active = cells[weight_column(cells)].to_numpy() > 0
    cells = cells if active.all() else cells.filter(active)
    return {settings.names[role]: cells[role].unique().drop_nulls() for role in roles}


def check_labels(
    check: Callable[[pl.DataFrame], None], settings: Settings, needs: Needs, reduced: Reduced
) -> None:
    """Run `check` on all the cells or, where the segments are separate, on those of each."""
    cells = cells_in_use(needs, reduced)
    try:
        check(cells)
    except EvalError:
        if not reduced.separate:
            raise
    else:
        return
    # Labels that clash across groups may be sound in each. Try one group for each set of labels.
    roles, active = label_roles(settings), cells.filter(pl.col(weight_column(cells)) > 0)
    sets = active.group_by(SEGMENT).agg(pl.col(roles).unique().sort()).unique(roles)
    for part in active.join(sets.select(SEGMENT), SEGMENT).partition_by(SEGMENT):
        check(part)
