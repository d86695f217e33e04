"""A state for the groups of a user's own query.

`packed` is the aggregate that Polars computes for each group, and `state` reads a column of them.
"""

from __future__ import annotations

from itertools import product
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs import labels
from polars_eval.inputs.evaluation import is_constant, is_per_row
from polars_eval.inputs.rows import PREDICTIONS, PROBABILITIES, BinaryRows, Rows
from polars_eval.inputs.segments import KEY
from polars_eval.inputs.spec import Settings, Spec
from polars_eval.state import plans
from polars_eval.state.base import State
from polars_eval.state.cells import CELLS, SEGMENT
from polars_eval.state.labelling import predicted_positive
from polars_eval.state.needs import Loss, Needs, Peak
from polars_eval.state.reading import read_state
from polars_eval.state.reducing import Reduced, broken_guards, witnesses
from polars_eval.state.scanning import Scan

Typed: TypeAlias = dict[str, tuple[pl.Expr, pl.DataType]]
"""The columns of a `Scan`, with their types."""


def streams(spec: Spec, needs: Needs) -> bool:
    """Whether Polars' own aggregates can answer, so that no rows need gathering."""
    of_sums = all(n in (PREDICTIONS, PROBABILITIES) or isinstance(n, Loss | Peak) for n in needs)
    columns = spec.columns.values()
    per_row = all(map(is_per_row, columns)) and not all(map(is_constant, columns))
    return spec.settings.kind != "multiclass" and of_sums and per_row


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
            lengths = groups.list.len().fill_null(0).cast(pl.Int64).to_numpy()
            rows = rows.insert_column(0, pl.Series(f"{KEY}0", np.repeat(ids, lengths)))
        return self.scan.states(rows, segments)[1][0]


class Aggregated:
    """The plan's measures as Polars aggregates, which stream, and which slide under `rolling`.

    A group can't be grouped again, so each of the four binary cells gets aggregates of its own.
    They are then laid out as the cells that the frame verbs' reduction would have given.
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
        self.labels = [key for key in keys if key in self.settings.names]
        for key in self.labels:
            samples = _label_samples(rows, key, flags[key])
            fields += [sample.alias(f"{key} {index}") for index, sample in enumerate(samples)]
        self.packed = pl.struct(fields)

    def state(self, groups: pl.Series) -> State:
        table = groups.struct.unnest().with_columns(segment=pl.int_range(pl.len()))
        for _, message in broken_guards(self.guards, table):
            raise EvalError(message)
        usual = {key: pl.coalesce(f"{key} {i}" for i in (1, 2, 3)) for key in self.labels}
        parts = self._cells(table, usual)
        # Two labels that are both not the positive one break the label rules. Cells with the
        # further ones are added only so that those rules can name them.
        for key, index in product(self.labels, (2, 3)):
            further = pl.col(f"{key} {index}")
            if (broken := table.filter(further != usual[key])).height:
                parts += self._cells(broken, usual | {key: further})
        segments = pl.DataFrame({f"{KEY}0": table[SEGMENT]})
        reduced = Reduced(segments, {CELLS: pl.concat(parts)})
        return read_state(self.settings, self.needs, reduced, separate=True)

    def _cells(self, table: pl.DataFrame, negatives: dict[str, pl.Expr]) -> list[pl.DataFrame]:
        """Each group's cell for each case. Sums over the whole group go in the first case."""

        def value(key: str, flag: bool) -> pl.Expr:
            if key not in self.labels:
                return pl.lit(flag)
            return pl.col(f"{key} 0") if flag else negatives[key]

        return [
            table.select(
                SEGMENT,
                *(pl.col(name) * (index == 0) for name in self.others),
                **{name: pl.col(f"{index}: {name}") for name in self.amounts},
                **{key: value(key, flag) for key, flag in case.items()},
            )
            for index, case in enumerate(self.cases)
        ]


def _label_samples(rows: Rows, role: str, positive: pl.Expr) -> list[pl.Expr]:
    """Four of a group's labels: the positive one, 0, and two others that differ if any two do.

    The last two are those with the largest and the smallest hash. Unlike `unique`, or the `min` of
    text, `max_by` takes constant time for each window of a `rolling`.
    """
    values = rows.label(role)
    zero = labels.is_positive(values, rows.columns[role][1], 0) & ~positive
    found = [pl.when(rows.live & f).then(values).first(ignore_nulls=True) for f in (positive, zero)]
    others = pl.when(rows.live & ~positive & ~zero).then(values.hash())
    return [*found, values.max_by(others), values.min_by(others)]


def rows_of(settings: Settings, typed: Typed) -> Rows:
    roles = {name.removeprefix("0 "): typed[name] for name in typed if name.startswith("0 ")}
    return plans.read(settings, roles)


def binary_flags(rows: BinaryRows) -> dict[str, pl.Expr]:
    """Whether each row is positive, and whether it is predicted so."""
    dtypes = {role: dtype for role, (_, dtype) in rows.columns.items()}
    own = dtypes.get("predicted", pl.Boolean())
    predicted = predicted_positive(rows.settings, rows.predicted, own, dtypes["actual"])
    return {"actual": rows.positive, "predicted": predicted}
