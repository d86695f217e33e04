"""Carries out a plan with Polars aggregates, inside the groups of a user's own query.

These aggregates stream, and a lazy query computes each once, however many outputs use it. Counts
and sums also slide under `rolling`. Only what no aggregate can give is gathered for each row.
"""

from __future__ import annotations

from itertools import product

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.segments import staged_key
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import Kept
from polars_eval.reduction import cells
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.reduction.reducer import broken_guards, reduce, witnesses
from polars_eval.rows.base import Batch, Rows
from polars_eval.sources.packing import Field, Packed, has_room
from polars_eval.sources.samples import LabelSamples
from polars_eval.state import moments
from polars_eval.state.columns import (
    CELLS,
    ROWS,
    SEGMENT,
    WEIGHT,
    Measure,
    totals_of,
    value_key,
    weight_power,
)
from polars_eval.state.needs import Needs

GROUP = staged_key(0)

_ONCE_A_GROUP = pl.lit(0).sum().alias("once a group")
"""Under `over`, the streaming engine copies a group's aggregates to each of its rows before it
applies a function to them, so gathered lists would take memory in proportion to the square of the
group's size. An aggregate of a literal makes it leave `over`, but not `agg`, to the other engine.
"""


def can_aggregate(plan: Plan) -> bool:
    """Whether the plan makes one table, whose cells are told apart by nothing but labels."""
    needs, keys = plan.needs, plan.cells.keys.keys()
    return (
        len(plan.tables) == 1
        and len(plan.rows.batch.stages) == len(plan.anchored)
        and not (needs.clusters or needs.distinct_rows)
        and not (needs.unlabelled and columns_to_gather(plan))
        and (_counts_by_case(plan) or not needs.value)
        and keys <= plan.flags.keys() | plan.rows.columns.keys()
    )


def _counts_by_case(plan: Plan) -> bool:
    return plan.cells.keys.keys() <= plan.flags.keys() and not plan.variables


def _amount_columns(rows: Rows) -> dict[str, pl.Expr]:
    given = {"weight": rows.sampling_weight, "count": rows.count}
    return {role: values for role, values in given.items() if values is not None}


def columns_to_gather(plan: Plan) -> dict[str, pl.Expr]:
    """The columns that must be known for each complete row."""
    if _counts_by_case(plan):  # Each case has its own lists, which say what its flags are.
        kept = {name: values for name, values in plan.kept.items() if name not in plan.flags}
        return kept or dict(plan.kept)
    inputs = plan.cells.keys | plan.variables | _amount_columns(plan.rows)
    return plan.kept | {value_key(name): values for name, values in inputs.items()}


def _cases(keys: list[str]) -> list[dict[str, bool]]:
    return [dict(zip(keys, own, strict=True)) for own in product((True, False), repeat=len(keys))]


def _masks(plan: Plan, case: dict[str, bool]) -> list[pl.Expr]:
    return [plan.flags[key] if flag else ~plan.flags[key] for key, flag in case.items()]


def _packed(plan: Plan, fields: dict[str, Field], flags: list[str]) -> Packed | None:
    """Gather the fields and flags. If a word has no room for the flags, each case gets a list."""
    if not fields:
        return None
    flags = [key for key in flags if key not in fields]
    if has_room(fields, len(flags)):
        fields, flags = fields | {key: Field(plan.flags[key], pl.Boolean()) for key in flags}, []
    cases = _cases(flags)
    chosen = [pl.all_horizontal(plan.rows.complete, *_masks(plan, case)) for case in cases]
    return Packed(fields, chosen, {key: [case[key] for case in cases] for key in flags})


class Aggregated:
    """`packed` is a Struct of a group's aggregates, and `reduced` reads a column of those.

    There is no `group_by` inside a group, so each case (a combination of the plan's flags, such as
    a true positive) gets masked aggregates, which are reshaped into the usual table of cells. Keys
    that have no flag, and moments, which need an anchor first, are reduced from gathered rows.
    """

    def __init__(self, plan: Plan, fields: dict[str, Field], estimates_only: bool) -> None:
        self.plan, self.fields, self.has_rows = plan, fields, bool(fields)
        self.by_case = _counts_by_case(plan)
        keys = list(plan.cells.keys) if self.by_case else []
        self.cases = _cases(keys)
        amounts = plan.amounts()
        self.amounts = list(amounts) if self.by_case else []
        elsewhere = {*amounts}.union(*map(moments.measures_for, plan.needs.moments))
        totals = [m for m in plan.cells.measures if m.name not in elsewhere]
        if estimates_only and WEIGHT in self.amounts:
            # Only intervals read the squared weights, and the number of rows in each case.
            totals += [amounts[name] for name in self.amounts if not weight_power(name)]
            self.amounts = [name for name in self.amounts if weight_power(name) == 1]
        self.totals = [measure.name for measure in totals]
        self.labels = {key: LabelSamples(plan, key) for key in keys if key in plan.positives}
        aggregates = witnesses(plan.guards) + [measure.expr for measure in totals]
        aggregates += [each for samples in self.labels.values() for each in samples.aggregates]
        for index, case in enumerate(self.cases):
            own = plan.amounts(pl.all_horizontal(_masks(plan, case)) if case else None)
            aggregates += [own[name].expr.alias(_of_case(index, name)) for name in self.amounts]
        self.gathered = _packed(plan, fields, [key for key in keys if key in plan.kept])
        if self.gathered is not None:
            aggregates += [each.alias(name) for name, each in self.gathered.lists.items()]
        # Given several inputs, the in-memory engine may call a function once for each group.
        self.packed = pl.struct(*aggregates, _ONCE_A_GROUP)

    def reduced(self, groups: pl.Series) -> list[Reduced]:
        table = groups.struct.unnest().with_columns(pl.int_range(pl.len()).alias(SEGMENT))
        for _, message in broken_guards(self.plan.guards, table):
            raise EvalError(message)
        segments = pl.DataFrame({GROUP: table[SEGMENT]})
        if self.gathered is None:
            return [Reduced(segments, {CELLS: self._cells_by_case(table)}, separate=True)]
        codes = self.gathered.codes(table, GROUP)
        found = self._cells_by_case(table) if self.by_case else self._cells_of_rows(table, codes)
        return [Reduced(segments, {CELLS: found}, Kept(self._kept(codes)), separate=True)]

    def _kept(self, codes: pl.DataFrame) -> dict[str, Array]:
        kept = {
            name: self.fields[name].restored(codes[name]).to_numpy()
            if name in self.fields
            else codes[name].to_numpy().view(bool)
            for name in self.plan.kept
        }
        return kept | {SEGMENT: codes[GROUP].to_numpy()} if kept else {}

    def _cells_by_case(self, table: pl.DataFrame) -> pl.DataFrame:
        usual = {key: pl.coalesce(samples.negatives) for key, samples in self.labels.items()}
        parts = self._case_cells(table, usual)
        # A group with two different negative labels is invalid. Add cells with the extra labels,
        # only so that the label checks see them and name them in their error.
        for key, samples in self.labels.items():
            for further in samples.negatives[1:]:
                if (broken := table.filter(further != usual[key])).height:
                    parts += self._case_cells(broken, usual | {key: further})
        return pl.concat(parts)

    def _case_cells(self, table: pl.DataFrame, negatives: dict[str, pl.Expr]) -> list[pl.DataFrame]:
        """Each group's cell for each case. Sums over the whole group go in the first case."""

        def value(key: str, flag: bool) -> pl.Expr:
            if key not in self.labels:
                return pl.lit(flag)
            return pl.lit(self.labels[key].positive).first() if flag else negatives[key]

        return [
            table.select(
                SEGMENT,
                *(pl.col(name) * (index == 0) for name in self.totals),
                **{name: pl.col(_of_case(index, name)) for name in self.amounts},
                **{key: value(key, flag) for key, flag in case.items()},
            )
            for index, case in enumerate(self.cases)
        ]

    def _cells_of_rows(self, table: pl.DataFrame, codes: pl.DataFrame) -> pl.DataFrame:
        """Count the gathered rows by their keys and sum their moments, as for a frame."""
        plan, keys = self.plan, list(self.plan.cells.keys)
        numbers = [*plan.variables, *_amount_columns(plan.rows)]
        rows = pl.DataFrame(
            {GROUP: codes[GROUP]}
            | {key: codes[value_key(key)] for key in keys}
            | {n: self.fields[value_key(n)].restored(codes[value_key(n)]) for n in numbers}
        )
        amounts = {role: (pl.col(role), pl.Float64()) for role in _amount_columns(plan.rows)}
        # These rows are complete, and have passed the guards.
        complete = Rows(plan.rows.settings, amounts, Batch(all_finite=True))
        rest = Plan(complete, Needs(moments=plan.needs.moments))
        rest.guards.clear()
        rest.cells.keys |= {key: pl.col(key) for key in keys}
        rest.add_moments({letter: pl.col(letter) for letter in plan.variables})
        groups = table.select(pl.col(SEGMENT).cast(rows[GROUP].dtype).alias(GROUP))
        groups = groups if groups.height > 1 else pl.DataFrame()  # One group needs no key.
        ((reduced,),) = reduce([rows], lambda _: [rest], [groups.columns], (), groups)
        found = reduced.cells.drop(ROWS)
        found = found.with_columns(self.fields[value_key(key)].restored(found[key]) for key in keys)
        # Sums over the whole group go in a cell with no labels, as incomplete rows do for a frame.
        both = pl.concat([found, table.select(SEGMENT, *self.totals)], how="diagonal")
        both = both.with_columns(pl.col(totals_of(both)).fill_null(0))
        return both if keys else cells.merge(both)


def _of_case(index: int, measure: Measure) -> str:
    return f"{index}: {measure}"
