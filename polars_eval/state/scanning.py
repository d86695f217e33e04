"""A task over a frame: pick its columns, and reduce them to states."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import polars as pl

from polars_eval.inputs.evaluation import is_constant
from polars_eval.inputs.rows import PREDICTIONS
from polars_eval.inputs.segments import KEY
from polars_eval.inputs.spec import Spec
from polars_eval.state import plans
from polars_eval.state.base import State
from polars_eval.state.cells import CELLS
from polars_eval.state.needs import Needs
from polars_eval.state.plans import CLUSTER, VALUE, Plan
from polars_eval.state.reading import read_state
from polars_eval.state.reducing import Reduced, reduce

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

PAIR = "pair "


@dataclass(frozen=True)
class Scan:
    """What to read for one model, or for two that are judged on the same rows."""

    specs: tuple[Spec, ...]
    needs: Needs
    cluster: pl.Expr | None = None

    def _roles(self, spec: Spec) -> dict[str, pl.Expr]:
        if spec.cutoffs is not None and PREDICTIONS in self.needs:
            needed = pl.all_horizontal(column.is_not_null() for column in spec.columns.values())
            return spec.columns | {"threshold": spec.cutoffs.expr(needed)}
        return spec.columns

    def columns(self) -> dict[str, pl.Expr]:
        """The user's columns under our names. Nothing else is read."""
        columns = {
            f"{model} {role}": expr
            for model, spec in enumerate(self.specs)
            for role, expr in self._roles(spec).items()
        }
        if all(map(is_constant, columns.values())):  # Polars would make a single row of these.
            columns["row"] = pl.int_range(pl.len())
        return columns if self.cluster is None else columns | {CLUSTER: self.cluster}

    def plans(self, schema: pl.Schema, tidy: bool) -> list[Plan]:
        keys = [name for name in schema if name.startswith(KEY)]
        models = []
        for model, spec in enumerate(self.specs):
            names = {role: f"{model} {role}" for role in self._roles(spec)}
            columns = {role: (pl.col(name), schema[name]) for role, name in names.items()}
            models.append(plans.read(spec.settings, columns, f"{model}: ", tidy))
        if len(models) == 1:
            return [plans.plan(models[0], self.needs, keys)]
        models[0].partner, models[1].partner = models[1], models[0]
        pair = [plans.plan(rows, self.needs, keys) for rows in models]
        # Keyed by what both models say, the two tables have the same cells.
        joint = {
            f"{VALUE if name.startswith(VALUE) else ''}{PAIR}{model} {name}": key
            for model, plan in enumerate(pair)
            for name, key in plan.tables[CELLS].keys.items()
            if name not in ("grid", CLUSTER)
        }
        for plan in pair:
            plan.tables[CELLS].keys |= joint
        return pair

    def reduce(
        self,
        staged: pl.DataFrame | pl.LazyFrame,
        *,
        put_off: bool = False,
        segments: pl.DataFrame | None = None,
    ) -> list[Reduced]:
        planned = cache(partial(self.plans, staged.collect_schema()))
        return reduce(staged, planned, put_off=put_off, segments=segments)

    def states(
        self, staged: pl.DataFrame | pl.LazyFrame, groups: pl.DataFrame | None = None
    ) -> tuple[pl.DataFrame, list[State]]:
        """The segments and each model's state. Each of `groups` counts as the whole data."""
        reduced = self.reduce(staged, segments=groups)
        return reduced[0].segments, [
            read_state(spec.settings, self.needs, part, separate=groups is not None)
            for spec, part in zip(self.specs, reduced, strict=True)
        ]
