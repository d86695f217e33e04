"""Reducing the groups of a user's own query.

Polars computes the aggregate `packed` for each group, and `reduced` reads a column of those.
"""

from __future__ import annotations

from itertools import product

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs import labels
from polars_eval.inputs.expressions import is_constant, is_per_row
from polars_eval.inputs.segments import staged_key
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.reduction.reducer import broken_guards, witnesses
from polars_eval.rows.base import Rows
from polars_eval.sources.scan import Scan, Typed
from polars_eval.state.columns import CELLS, SEGMENT

GROUP = staged_key(0)


def reducer_for(scan: Scan, typed: Typed) -> Aggregated | Gathered:
    """Prefer plain Polars aggregates, which hold no rows in memory, if the plan allows them."""
    arguments = scan.specs[0].columns.values()
    if all(map(is_per_row, arguments)) and not all(map(is_constant, arguments)):
        (plan,) = scan.plans(typed)
        only_cells = len(plan.tables) == 1 and not plan.kept and not plan.rows.batch.stages
        if only_cells and plan.cells.keys.keys() <= plan.flags.keys():
            return Aggregated(plan)
    return Gathered(scan, typed)


class Gathered:
    """Collects each group's rows into a list, and passes them to the reducer that frames use."""

    def __init__(self, scan: Scan, typed: Typed) -> None:
        self.scan = scan
        # `maintain_order=False` would stream, but for Structs it takes time in proportion to
        # rows × groups, and for separate columns with nulls it gives each a different order.
        self.packed = pl.struct(expr.alias(name) for name, (expr, _) in typed.items()).implode()

    def reduced(self, groups: pl.Series) -> Reduced:
        rows = groups.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        segments = pl.DataFrame()
        if len(groups) > 1:
            ids = np.arange(len(groups), dtype=np.min_scalar_type(len(groups)))
            segments = pl.DataFrame({GROUP: ids})
            lengths = groups.list.len().fill_null(0).cast(pl.Int64).to_numpy()
            rows = rows.insert_column(0, pl.Series(GROUP, np.repeat(ids, lengths)))
        return self.scan.reduce(rows, [segments.columns], self.scan.needs.rules, segments)[0][0]


class Aggregated:
    """The plan's measures as Polars aggregates, which stream, and which slide under `rolling`.

    There is no `group_by` inside a group, so each case (a combination of the plan's flags, such as
    a true positive) gets masked aggregates. These are reshaped into the usual table of cells.
    """

    def __init__(self, plan: Plan) -> None:
        keys, self.guards = plan.cells.keys, plan.guards
        self.cases = [
            dict(zip(keys, case, strict=True)) for case in product((True, False), repeat=len(keys))
        ]
        self.amounts = list(plan.amounts())
        others = [m for m in plan.cells.measures if m.meta.output_name() not in self.amounts]
        self.others = [measure.meta.output_name() for measure in others]
        fields = witnesses(self.guards) + others
        for index, case in enumerate(self.cases):
            masks = [plan.flags[key] if flag else ~plan.flags[key] for key, flag in case.items()]
            own = plan.amounts(pl.all_horizontal(masks) if masks else None)
            fields += [measure.alias(f"{index}: {name}") for name, measure in own.items()]
        self.labels = [key for key in keys if key in plan.rows.columns]
        for key in self.labels:
            samples = _label_samples(plan.rows, key, plan.flags[key])
            fields += [sample.alias(f"{key} {index}") for index, sample in enumerate(samples)]
        self.packed = pl.struct(fields)

    def reduced(self, groups: pl.Series) -> Reduced:
        table = groups.struct.unnest().with_columns(segment=pl.int_range(pl.len()))
        for _, message in broken_guards(self.guards, table):
            raise EvalError(message)
        usual = {key: pl.coalesce(f"{key} {i}" for i in (1, 2, 3)) for key in self.labels}
        parts = self._cells(table, usual)
        # A group with two different negative labels is invalid. Add cells with the extra labels,
        # only so that the label checks see them and name them in their error.
        for key, index in product(self.labels, (2, 3)):
            further = pl.col(f"{key} {index}")
            if (broken := table.filter(further != usual[key])).height:
                parts += self._cells(broken, usual | {key: further})
        return Reduced(
            pl.DataFrame({GROUP: table[SEGMENT]}), {CELLS: pl.concat(parts)}, separate=True
        )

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
    """Sample a group's labels for the checks: the positive one, 0, and two of the others.

    The last two have the largest and the smallest hash, so they differ if any two others do. Unlike
    `unique`, or the `min` of text, `max_by` takes constant time for each window of a `rolling`.
    """
    values = rows.label(role)
    zero = labels.is_positive(values, rows.columns[role][1], 0) & ~positive
    found = [
        pl.when(rows.active & f).then(values).first(ignore_nulls=True) for f in (positive, zero)
    ]
    others = pl.when(rows.active & ~positive & ~zero).then(values.hash())
    return [*found, values.max_by(others), values.min_by(others)]
