"""Questions as expressions, answered for all the groups of a query in one call.

Counts and sums are Polars aggregates, which stream. Anything else gathers each group's rows in a
list and goes through the frame verbs' own reduction.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.rows import PREDICTIONS, PROBABILITIES, BinaryRows, Rows
from polars_eval.inputs.segments import KEY
from polars_eval.inputs.spec import Settings, Spec
from polars_eval.state import cells, plans
from polars_eval.state.base import State
from polars_eval.state.binary import BinaryState
from polars_eval.state.cells import CELLS, MASS, SEGMENT, N
from polars_eval.state.needs import Loss, Needs, Peak
from polars_eval.state.reading import check_labels, predicted_positive
from polars_eval.state.reducing import broken_guards, witnesses
from polars_eval.state.regression import RegressionState
from polars_eval.state.scanning import Scan
from polars_eval.tables.question import Answer, Question

Shape = Callable[[Answer, int], pl.Series]
"""From the answer for so many groups to a value for each."""
Typed = dict[str, tuple[pl.Expr, pl.DataType]]


def with_dtypes(columns: dict[str, pl.Expr], build: Callable[[Typed], pl.Expr]) -> pl.Expr:
    """`build`, called when Polars plans the query and knows the columns' types."""
    return pl.pipe_with_dtype(
        list(columns.values()), lambda typed: build(dict(zip(columns, typed, strict=True)))
    )


def expanded(outputs: dict[str, pl.Expr]) -> pl.Expr:
    """One expression that expands to these.

    `pl.struct(outputs).struct.unnest()` would compute every output once for each output. So what
    is unnested is a marker whose type names the output, and planning swaps it for the real one.
    """
    if len(outputs) == 1:
        return next(iter(outputs.values()))
    markers = pl.struct(
        pl.lit(None, pl.Enum([name])).alias(name) for name in outputs
    ).struct.unnest()
    return markers.pipe_with_dtype(lambda _, dtype: outputs[dtype.categories[0]])  # type: ignore[attr-defined]


def streams(settings: Settings, needs: Needs) -> bool:
    return settings.kind != "multiclass" and all(
        need in (PREDICTIONS, PROBABILITIES) or isinstance(need, Loss | Peak) for need in needs
    )


def answered(spec: Spec, question: Question, shapes: dict[str, Shape]) -> dict[str, pl.Expr]:
    """An expression for each of `shapes`, all from one question."""
    scan = Scan((spec,), question.needs, question.cluster)
    route = _Aggregated if streams(spec.settings, question.needs) else _Gathered
    answers = _Answers(route(scan), question, len(shapes))

    def build(shape: Shape, typed: Typed) -> pl.Expr:
        packed = answers.route.pack(typed)
        empty = pl.DataFrame(schema={name: dtype for name, (_, dtype) in typed.items()})
        blank = empty.select(
            answers.route.pack({n: (pl.col(n), t) for n, t in empty.schema.items()})
        )
        dtype = shape(answers.compute(blank.to_series(), typed), 1).dtype

        def finish(groups: pl.Series) -> pl.Series:
            if groups.is_empty():
                return pl.Series(dtype=dtype)
            return shape(answers.shared(groups, typed), len(groups))

        return packed.map_batches(finish, dtype, is_elementwise=True)

    return {
        name: with_dtypes(scan.columns(), partial(build, shape)).alias(name)
        for name, shape in shapes.items()
    }


def column_of(name: str) -> Shape:
    return lambda answer, _: answer.table[name]


def as_struct(answer: Answer, _: int) -> pl.Series:
    return answer.table.to_struct()


def as_lists(answer: Answer, size: int) -> pl.Series:
    assert answer.segment is not None
    return cells.as_lists(answer.table, answer.segment, size)


class _Answers:
    """Polars calls a function anew for each output column. Equal groups are answered only once."""

    def __init__(self, route: _Aggregated | _Gathered, question: Question, outputs: int) -> None:
        self.route, self.question, self.outputs = route, question, outputs
        self.recent: deque[_Remembered] = deque(maxlen=2 * pl.thread_pool_size())

    def compute(self, groups: pl.Series, typed: Typed) -> Answer:
        with np.errstate(all="ignore"):
            return self.question.answer(self.route.state(groups, typed))

    def shared(self, groups: pl.Series, typed: Typed) -> Answer:
        # No lock: a waiting Polars thread could starve the query that it waits for. A race only
        # repeats work.
        for known in tuple(self.recent):
            if known.groups.dtype == groups.dtype and known.groups.equals(groups):
                known.uses += 1
                if known.uses >= self.outputs:
                    with suppress(ValueError):
                        self.recent.remove(known)
                return known.answer
        answer = self.compute(groups, typed)
        if self.outputs > 1:
            self.recent.append(_Remembered(groups, answer))
        return answer


@dataclass(eq=False)
class _Remembered:
    groups: pl.Series
    answer: Answer
    uses: int = 1


@dataclass
class _Gathered:
    scan: Scan

    def pack(self, typed: Typed) -> pl.Expr:
        rows = pl.struct(expr.alias(name) for name, (expr, _) in typed.items())
        return rows.implode(maintain_order=False)

    def state(self, groups: pl.Series, typed: Typed) -> State:
        rows = groups.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        segments = pl.DataFrame()
        if len(groups) > 1:
            ids = np.arange(len(groups), dtype=np.min_scalar_type(len(groups)))
            segments = pl.DataFrame({f"{KEY}0": ids})
            lengths = groups.list.len().fill_null(0).to_numpy()
            rows = rows.insert_column(0, pl.Series(f"{KEY}0", np.repeat(ids, lengths)))
        return self.scan.states(rows, segments)[1][0]


@dataclass
class _Aggregated:
    scan: Scan

    @property
    def settings(self) -> Settings:
        return self.scan.specs[0].settings

    def _plan(self, typed: Typed) -> plans.Plan:
        return plans.plan(rows_of(self.settings, typed), self.scan.needs)

    def _cases(self, plan: plans.Plan) -> list[dict[str, bool]]:
        """A group can't be grouped again, so each binary cell gets aggregates of its own."""
        keys = list(plan.tables[CELLS].keys)
        return [
            dict(zip(keys, case, strict=True)) for case in product((True, False), repeat=len(keys))
        ]

    def _label_roles(self) -> list[str]:
        binary = self.settings.kind == "binary"
        return [role for role in ("actual", "predicted") if binary and role in self.settings.names]

    def pack(self, typed: Typed) -> pl.Expr:
        plan = self._plan(typed)
        rows, fields = plan.rows, witnesses(plan.guards)
        flags = binary_flags(rows) if isinstance(rows, BinaryRows) else {}
        amounts = plans.amounts(rows)
        fields += [m for m in plan.tables[CELLS].measures if m.meta.output_name() not in amounts]
        for index, case in enumerate(self._cases(plan)):
            masks = [flags[key] if wanted else ~flags[key] for key, wanted in case.items()]
            own = plans.amounts(rows, pl.all_horizontal(masks) if masks else None)
            fields += [measure.alias(f"{index}: {name}") for name, measure in own.items()]
        for role in self._label_roles():
            fields.append(rows.if_live(rows.columns[role][0]).unique().implode().alias(role))
        return pl.struct(fields)

    def state(self, groups: pl.Series, typed: Typed) -> State:
        plan, table = self._plan(typed), groups.struct.unnest()
        for _, message in broken_guards(plan.guards, table):
            raise EvalError(message)
        table = table.with_columns(segment=pl.int_range(pl.len()))
        amounts = list(plans.amounts(plan.rows))
        others = [
            n for m in plan.tables[CELLS].measures if (n := m.meta.output_name()) not in amounts
        ]
        stacked = pl.concat(
            table.select(
                SEGMENT,
                *(pl.col(name) * (index == 0) for name in others),
                **{name: pl.col(f"{index}: {name}") for name in amounts},
                **case,
            )
            for index, case in enumerate(self._cases(plan))
        )
        parts = self.settings, self.scan.needs, len(groups), {CELLS: stacked}
        if self.settings.kind == "regression":
            return RegressionState(*parts, {})
        self._check_labels(table, self._label_roles())
        return BinaryState(*parts, {})

    def _check_labels(self, table: pl.DataFrame, roles: Sequence[str]) -> None:
        found = pl.concat(
            (table.select(SEGMENT, role).explode(role) for role in roles), how="diagonal"
        )
        found = found.with_columns(pl.lit(1).alias(MASS if self.settings.weighted else N))
        check_labels(partial(plans.check_binary_cells, self.settings), self.settings, found, True)


def rows_of(settings: Settings, typed: Typed) -> Rows:
    return plans.read(settings, {name.removeprefix("0 "): column for name, column in typed.items()})


def binary_flags(rows: BinaryRows) -> dict[str, pl.Expr]:
    """Whether each row is positive, and whether it is predicted so."""
    dtypes = {role: dtype for role, (_, dtype) in rows.columns.items()}
    predicted = predicted_positive(
        rows.settings, rows.predicted, dtypes.get("predicted", pl.Boolean()), dtypes["actual"]
    )
    return {"actual": rows.positive, "predicted": predicted}
