"""What is drawn: a task, eager or lazy, or a summary, behind one interface."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.rows import Rows
from polars_eval.inputs.segments import By, resolve_keys
from polars_eval.inputs.spec import Kind, Settings
from polars_eval.state import plans
from polars_eval.state.cells import CELLS, mass_of
from polars_eval.summaries.summary import Summary

ROLE = "chart role "


@dataclass(frozen=True)
class Subject:
    source: Any
    """A task or a summary. Its verbs are called by name."""

    @property
    def settings(self) -> Settings:
        settings: Settings = self.source._settings
        return settings

    @property
    def has_rows(self) -> bool:
        return not isinstance(self.source, Summary)

    @property
    def frame(self) -> pl.LazyFrame:
        """What `by=` is read against: a task's rows, or a summary's keys."""
        frame: pl.DataFrame = self.source._data if self.has_rows else self.source._key_table()
        return frame.lazy()

    def require(self, chart: str, *kinds: Kind) -> None:
        if self.settings.kind not in kinds:
            raise EvalError(
                f"plot.{chart} is for {' and '.join(kinds)} tasks, and this one is "
                f"{self.settings.kind}. plot.metric(name, by=...) suits every task."
            )

    def ask(self, verb: str, *args: Any, **options: Any) -> pl.DataFrame:
        answer: pl.DataFrame | pl.LazyFrame = getattr(self.source, verb)(*args, **options)
        return answer.collect() if isinstance(answer, pl.LazyFrame) else answer

    def keys(self, by: By) -> dict[str, pl.Expr]:
        try:
            return resolve_keys(by, self.frame.collect_schema())
        except pl.exceptions.ColumnNotFoundError:
            self.ask("metrics", "n", by=by)  # a summary's own error lists the keys it has
            raise

    def dtype(self, key: pl.Expr) -> pl.DataType:
        return self.frame.select(key).collect_schema().dtypes()[0]

    def labels(self) -> pl.Series:
        """The distinct values of `actual` on the rows that take part."""
        if self.has_rows:
            frame, rows = self.rows()
            found = frame.filter(rows.live).select("actual")
        else:
            cells = self.source._reduced.tables[CELLS]
            found = cells.lazy().filter(pl.col(mass_of(cells)) > 0).select("actual")
        return found.unique().collect().to_series()

    def narrowed(self, keys: dict[str, pl.Expr], keep: pl.Expr) -> Subject:
        """The task with `keys` as columns, on the rows where `keep` holds of them.

        Columns are computed first, since a rank or a quantile changes when rows are dropped.
        """
        spec = self.source._spec
        staged = {ROLE + role: expr for role, expr in spec.columns.items()}
        matched = [] if spec.cutoffs is None else spec.cutoffs.keys
        data = self.frame.select(*matched, **staged, **keys).filter(keep)
        columns = {role: pl.col(ROLE + role) for role in spec.columns}
        return Subject(type(self.source)(self._like_own(data), replace(spec, columns=columns)))

    def rows(self, *keys: pl.Expr) -> tuple[pl.LazyFrame, Rows]:
        """The task's rows beside `keys`, and the expressions that read them by the task's rules."""
        columns = self.source._spec.columns
        frame = self.frame.select(*keys, **columns)
        schema = frame.collect_schema()
        rows = plans.read(self.settings, {role: (pl.col(role), schema[role]) for role in columns})
        return frame, rows

    def versus_rest(self, index: int, *keys: pl.Expr) -> Subject:
        """The binary task of the class that has the multiclass score at `index`."""
        frame, rows = self.rows(*keys)
        column = rows.versus_rest(index)  # type: ignore[attr-defined]
        names = self.settings.names
        score = f"scores {names.get(f'score {index}') or names['scores']}"
        amounts = {role: role for role in ("weight", "count") if role in names}
        data = staged(frame, rows).select(
            *keys,
            *amounts,
            pl.when(rows.complete).then(column.positive).alias("actual"),
            column.score.alias(score),
        )
        own: Any = self._like_own(data)
        return Subject(own.eval.binary("actual", score=score, **amounts))

    def threshold_column(self) -> pl.Expr | None:
        """Each row's threshold, where the task takes it from a column or a table."""
        spec = self.source._spec
        column: pl.Expr | None = spec.columns.get("threshold")
        return column if spec.cutoffs is None else spec.cutoffs.expr(needed=pl.lit(False))

    def _like_own(self, data: pl.LazyFrame) -> pl.DataFrame | pl.LazyFrame:
        return data.collect() if isinstance(self.source._data, pl.DataFrame) else data


def staged(frame: pl.LazyFrame, rows: Rows) -> pl.LazyFrame:
    """`frame` with the working columns that the expressions taken from `rows` so far refer to."""
    for stage in rows.stages:
        frame = frame.with_columns(**stage)
    return frame
