"""Which columns to read for some models, and how to reduce them."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import polars as pl

from polars_eval.inputs.arguments import describe
from polars_eval.inputs.expressions import is_constant
from polars_eval.inputs.spec import Spec
from polars_eval.kinds.kind import KINDS, Unit, unit_of
from polars_eval.reduction.batches import in_batches
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.reduction.reducer import reduce
from polars_eval.reduction.sampling import sample_of
from polars_eval.reduction.units import Items
from polars_eval.rows.base import Batch, Rows, Rule
from polars_eval.state.columns import CLUSTER, GRID, joint_key
from polars_eval.state.needs import Needs

Typed = Mapping[str, tuple[pl.Expr, pl.DataType]]
"""An expression for each of a scan's columns, with its type."""
SHARED = ("actual", "weight", "count", "value", "query")
"""The roles that describe the rows, and not a model."""


def as_typed(schema: pl.Schema) -> Typed:
    return {name: (pl.col(name), dtype) for name, dtype in schema.items()}


@dataclass(frozen=True)
class Scan:
    """Any number of models, which are all judged on the rows that are complete for all."""

    specs: Sequence[Spec]
    needs: Needs

    @property
    def unit(self) -> Unit:
        return unit_of(self.specs[0].settings)

    @property
    def _cluster(self) -> pl.Expr | None:
        """The clusters, if they are read. Where a unit spans rows, they are always checked."""
        cluster = self.specs[0].cluster if self.needs.cluster is None else self.needs.cluster
        return cluster if self.needs.clusters or self.unit.collapse else None

    def _roles(self, spec: Spec) -> dict[str, pl.Expr]:
        if spec.cutoffs is not None and self.needs.predictions:
            given = (column for each in self.specs for column in each.columns.values())
            return spec.columns | {"threshold": spec.cutoffs.expr(given)}
        return spec.columns

    def _staged_name(self, model: int, role: str) -> str:
        """A column that a model shares with the first, such as `actual`, is read only once."""
        own, first = (self.specs[at].columns.get(role) for at in (model, 0))
        shared = role in SHARED and own is not None and first is not None and own.meta.eq(first)
        return f"{role} of input {0 if shared else model}"

    def columns(self) -> dict[str, pl.Expr]:
        """The user's columns under our names. Nothing else is read."""
        columns = {
            self._staged_name(model, role): expr
            for model, spec in enumerate(self.specs)
            for role, expr in self._roles(spec).items()
        }
        if all(map(is_constant, columns.values())):  # Polars would make a single row of these.
            columns["row"] = pl.int_range(pl.len())
        return columns if self._cluster is None else columns | {CLUSTER: self._cluster}

    def rows(self, typed: Typed, all_finite: bool = False) -> list[Rows]:
        batch = Batch(all_finite, CLUSTER in typed and typed[CLUSTER][1].is_integer())
        for model, spec in enumerate(self.specs):
            columns = {role: typed[self._staged_name(model, role)] for role in self._roles(spec)}
            KINDS[spec.settings.kind].rows(spec.settings, columns, batch)
        return batch.models

    def plans(self, typed: Typed, all_finite: bool = False) -> list[Plan]:
        models = self.rows(typed, all_finite)
        plans = [KINDS[rows.settings.kind].planned(rows, self.needs) for rows in models]
        # Keyed by what all the models say, their tables have the same cells, which pairs them.
        joint: dict[str, pl.Expr] = {}
        for model, plan in enumerate(plans if self.needs.paired_cells else []):
            for name, key in plan.cells.keys.items():
                first = plans[0].cells.keys.get(name) if model else None
                repeats = first is not None and key.meta.eq(first)
                if name not in (GRID, CLUSTER) and not repeats:
                    joint[joint_key(model, name)] = key
        for plan in plans:
            plan.cells.keys |= joint
        return plans

    def reduce(
        self,
        staged: pl.DataFrame | pl.LazyFrame,
        slicings: Sequence[list[str]],
        fatal: Container[Rule],
        groups: pl.DataFrame | None = None,
        key_names: Mapping[str, str] = {},
    ) -> list[list[Reduced]]:
        """Reduce a frame of `columns` and of keys; see `reducer.reduce`.

        `key_names` has the user's name of each key, for errors.
        """
        sample = None
        if self.unit.collapse is not None:
            staged = self.unit.collapse(self._items(staged, key_names, groups))
            if self.needs.id_sample:
                sample = sample_of(staged[self._staged_name(0, self.unit.name)])
        planned = cache(partial(self.plans, as_typed(staged.collect_schema())))
        batches = in_batches(staged, sum(spec.settings.score_count for spec in self.specs))
        found = reduce(batches, planned, slicings, fatal, groups)
        return [[replace(own, id_sample=sample) for own in models] for models in found]

    def _items(
        self,
        staged: pl.DataFrame | pl.LazyFrame,
        key_names: Mapping[str, str],
        groups: pl.DataFrame | None,
    ) -> Items:
        """A unit's rows may lie anywhere, so they are all read at once."""
        table = staged if isinstance(staged, pl.DataFrame) else staged.collect(engine="streaming")
        models = [
            (spec.settings, {role: self._staged_name(model, role) for role in spec.columns})
            for model, spec in enumerate(self.specs)
        ]
        shared = dict(key_names)
        if self._cluster is not None:
            shared[CLUSTER] = describe(self._cluster)
        return Items(table, models, self.needs, shared, [] if groups is None else groups.columns)
