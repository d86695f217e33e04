"""A state for the groups of a user's own query.

`packed` is the aggregate that Polars computes for each group, and `state` reads a column of them.
"""

from __future__ import annotations

from functools import partial
from itertools import product
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs import labels
from polars_eval.inputs.rows import PREDICTIONS, PROBABILITIES, BinaryRows, Rows
from polars_eval.inputs.segments import KEY
from polars_eval.inputs.spec import Settings
from polars_eval.state import plans
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.cells import CELLS, MASS, SEGMENT, N
from polars_eval.state.labelling import check_binary_cells, check_labels, predicted_positive
from polars_eval.state.needs import Loss, Needs, Peak
from polars_eval.state.reducing import broken_guards, witnesses
from polars_eval.state.regression import RegressionState
from polars_eval.state.scanning import Scan

Typed: TypeAlias = dict[str, tuple[pl.Expr, pl.DataType]]
"""The columns of a `Scan`, with their types."""


def streams(settings: Settings, needs: Needs) -> bool:
    return settings.kind != "multiclass" and all(
        need in (PREDICTIONS, PROBABILITIES) or isinstance(need, Loss | Peak) for need in needs
    )


class Gathered:
    """Each group's rows in a list, for the frame verbs' own reduction."""

    def __init__(self, scan: Scan, typed: Typed) -> None:
        self.scan = scan
        # `maintain_order=False` would stream, but for Structs it takes time in proportion to
        # rows × groups, and for separate columns with nulls it gives each a different order.
        self.packed = pl.struct(expr.alias(name) for name, (expr, _) in typed.items()).implode()

    def state(self, groups: pl.Series) -> State:
        rows = groups.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        segments = pl.DataFrame()
        if len(groups) > 1:
            ids = np.arange(len(groups), dtype=np.min_scalar_type(len(groups)))
            segments = pl.DataFrame({f"{KEY}0": ids})
            lengths = groups.list.len().fill_null(0).to_numpy()
            rows = rows.insert_column(0, pl.Series(f"{KEY}0", np.repeat(ids, lengths)))
        return self.scan.states(rows, segments)[1][0]


class Aggregated:
    """The plan's measures as Polars aggregates, which stream.

    A group can't be grouped again, so each of the four binary cells gets aggregates of its own.
    """

    def __init__(self, scan: Scan, typed: Typed) -> None:
        self.settings, self.needs = scan.specs[0].settings, scan.needs
        rows = rows_of(self.settings, typed)
        plan = plans.plan(rows, scan.needs)
        keys, self.guards = plan.tables[CELLS].keys, plan.guards
        self.cases = [
            dict(zip(keys, case, strict=True)) for case in product((True, False), repeat=len(keys))
        ]
        self.amounts = list(plans.amounts(rows))
        others = [
            m for m in plan.tables[CELLS].measures if m.meta.output_name() not in self.amounts
        ]
        self.others = [measure.meta.output_name() for measure in others]
        fields = witnesses(self.guards) + others
        flags = binary_flags(rows) if isinstance(rows, BinaryRows) else {}
        for index, case in enumerate(self.cases):
            masks = [flags[key] if wanted else ~flags[key] for key, wanted in case.items()]
            own = plans.amounts(rows, pl.all_horizontal(masks) if masks else None)
            fields += [measure.alias(f"{index}: {name}") for name, measure in own.items()]
        self.labels: dict[str, str] = {}
        for role in (role for role in keys if role in self.settings.names):
            for index, label in enumerate(_telling_labels(rows, role)):
                self.labels[f"{role} {index}"] = role
                fields.append(label.alias(f"{role} {index}"))
        self.packed = pl.struct(fields)

    def state(self, groups: pl.Series) -> State:
        table = groups.struct.unnest().with_columns(segment=pl.int_range(pl.len()))
        for _, message in broken_guards(self.guards, table):
            raise EvalError(message)
        cells = pl.concat(
            table.select(
                SEGMENT,
                *(pl.col(name) * (index == 0) for name in self.others),
                **{name: pl.col(f"{index}: {name}") for name in self.amounts},
                **case,
            )
            for index, case in enumerate(self.cases)
        )
        if self.settings.kind == "regression":
            return RegressionState(self.settings, self.needs, len(groups), {CELLS: cells}, {})
        parts = (table.select(SEGMENT, pl.col(n).alias(role)) for n, role in self.labels.items())
        found = pl.concat(parts, how="diagonal")
        found = found.with_columns(pl.lit(1).alias(MASS if self.settings.weighted else N))
        check_labels(partial(check_binary_cells, self.settings), self.settings, found, True)
        return BinaryState(self.settings, self.needs, len(groups), {CELLS: cells}, {})


def _telling_labels(rows: Rows, role: str) -> list[pl.Expr]:
    """Enough of a group's labels to apply the rules: the expected ones, and two of any others.

    `unique` would say more, but the in-memory engine runs it group by group.
    """
    values, dtype = rows.columns[role]
    expected = [rows.settings.positive, 0] if labels.is_number(dtype) else [rows.settings.positive]
    matches = [labels.is_positive(values, dtype, label) for label in expected]
    found = [pl.when(rows.live & match).then(values).first(ignore_nulls=True) for match in matches]
    others = pl.when(rows.live & ~pl.any_horizontal(matches)).then(values)
    return [*found, others.min(), others.max()]


def rows_of(settings: Settings, typed: Typed) -> Rows:
    return plans.read(settings, {name.removeprefix("0 "): column for name, column in typed.items()})


def binary_flags(rows: BinaryRows) -> dict[str, pl.Expr]:
    """Whether each row is positive, and whether it is predicted so."""
    dtypes = {role: dtype for role, (_, dtype) in rows.columns.items()}
    own = dtypes.get("predicted", pl.Boolean())
    predicted = predicted_positive(rows.settings, rows.predicted, own, dtypes["actual"])
    return {"actual": rows.positive, "predicted": predicted}
