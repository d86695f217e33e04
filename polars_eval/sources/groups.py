"""Reducing the groups of a user's own query.

Polars computes the aggregate `packed` for each group, and `reduced` reads a column of those.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_eval.inputs.expressions import is_constant, is_per_row
from polars_eval.kernel.arrays import Array
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.aggregates import GROUP, Aggregated, can_aggregate, columns_to_gather
from polars_eval.sources.packing import fields_of, group_of_rows
from polars_eval.sources.scan import Scan, Typed, as_typed


def reducer_for(scan: Scan, typed: Typed, estimates_only: bool) -> Aggregated | Gathered:
    """Prefer aggregates that stream, if the arguments and the plan allow them."""
    arguments = scan.specs[0].columns.values()
    per_row = all(map(is_per_row, arguments)) and not all(map(is_constant, arguments))
    if per_row and len(scan.specs) == 1 and scan.unit.collapse is None:
        (plan,) = scan.plans(typed)
        if can_aggregate(plan):
            if not (columns := columns_to_gather(plan)):
                return Aggregated(plan, {}, estimates_only)
            dtypes = _gathered_dtypes(scan, typed)
            fields = fields_of({name: (values, dtypes[name]) for name, values in columns.items()})
            if fields and not any(map(is_constant, arguments)):
                return Aggregated(plan, fields, estimates_only)
    return Gathered(scan, typed)


def _gathered_dtypes(scan: Scan, typed: Typed) -> pl.Schema:
    """The user's frame is not at hand, so plan again on stand-in columns of the same types."""
    schema = pl.Schema({name: dtype for name, (_, dtype) in typed.items()})
    (plan,) = scan.plans(as_typed(schema))
    return pl.LazyFrame(schema=schema).select(**columns_to_gather(plan)).collect_schema()


class Gathered:
    """Collects each group's rows into a list, and passes them to the reducer that frames use.

    This serves any plan and any arguments, but Polars does not stream it.
    """

    has_rows = True

    def __init__(self, scan: Scan, typed: Typed) -> None:
        self.scan = scan
        self.packed = pl.struct(expr.alias(name) for name, (expr, _) in typed.items()).implode()

    def reduced(self, groups: pl.Series) -> list[Reduced]:
        rows = groups.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        return reduce_groups(self.scan, rows, group_of_rows(groups), len(groups))


def reduce_groups(scan: Scan, rows: pl.DataFrame, group: Array, size: int) -> list[Reduced]:
    """Each model's reduced rows, given the index of each row's group."""
    segments = pl.DataFrame()
    if size > 1:
        segments = pl.DataFrame({GROUP: np.arange(size, dtype=group.dtype)})
        rows = rows.insert_column(0, pl.Series(GROUP, group))
    return scan.reduce(rows, [segments.columns], scan.needs.rules, segments)[0]
