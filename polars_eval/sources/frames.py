"""A DataFrame or a LazyFrame as a source."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import polars as pl

from polars_eval.inputs.expressions import dtype_of
from polars_eval.inputs.models import without_model
from polars_eval.inputs.segments import (
    By,
    Each,
    Keys,
    Slicings,
    misleading_keys,
    resolve_keys,
    staged_keys,
)
from polars_eval.inputs.spec import Spec
from polars_eval.kernel.spill import closing_files
from polars_eval.questions.question import Question
from polars_eval.sources.deferring import deferred
from polars_eval.sources.scan import Scan
from polars_eval.sources.source import Snapshot, Source, finest
from polars_eval.state.needs import Needs

AnyFrame = pl.DataFrame | pl.LazyFrame


class FrameSource(Source):
    """The rows of a frame, and the task of each model that is judged on them."""

    def __init__(self, data: AnyFrame, *specs: Spec) -> None:
        self.data, self.specs, self.models = data, specs, [spec.settings for spec in specs]

    @property
    def keyed(self) -> pl.LazyFrame:
        return self.data.lazy()

    @property
    def label_type(self) -> pl.DataType:
        return dtype_of(self.specs[0].columns["actual"], self.data)

    def keys(self, by: By) -> Keys:
        schema = self.data.collect_schema()
        return resolve_keys(without_model(by, self.models, schema), schema)

    def misleading_keys(self, by: By) -> list[str]:
        schema = self.data.collect_schema()
        return list(misleading_keys(without_model(by, self.models, schema), schema).values())

    def read(
        self,
        questions: Sequence[Question],
        keys: Keys,
        sets: Sequence[Sequence[str]],
        optional: Sequence[Question] = (),
    ) -> Snapshot:
        required, extra = (Needs.union(q.needs for q in own) for own in (questions, optional))
        staged, read = self.prepare(required, keys, sets, extra)
        return read(staged)

    def answer_lazily(self, question: Question, by: By | Each, overall: bool) -> pl.LazyFrame:
        slicings = Slicings.of(by, overall, self.keys)
        staged, read = self.prepare(question.needs, slicings.keys, slicings.sets)

        @closing_files()
        def answer(rows: AnyFrame) -> pl.DataFrame:
            return read(rows).ask(question, slicings)

        return deferred(question.verb, staged.lazy(), answer)

    def prepare(
        self, needs: Needs, keys: Keys, sets: Sequence[Sequence[str]], optional: Needs = Needs()
    ) -> tuple[AnyFrame, Callable[[AnyFrame], Snapshot]]:
        """The columns to read, and the function that reduces a frame of them."""
        scan, staged = Scan(self.specs, Needs.union([needs, optional])), staged_keys(keys)
        staged_name, slicings = dict(zip(keys, staged, strict=True)), finest(sets)

        # Some keys, such as a chart's periods, go by names that the user never gave.
        shown = {
            name: self.keyed.select(key).collect_schema().names()[0]
            for name, key in zip(staged, keys.values(), strict=True)
            if scan.unit.collapse
        }

        def read(rows: AnyFrame) -> Snapshot:
            columns = [[staged_name[name] for name in names] for names in slicings]
            reduced = scan.reduce(rows, columns, needs.rules, key_names=shown)
            parts = dict(zip(slicings, reduced, strict=True))
            return Snapshot(self.models, scan.needs, parts)

        return self.data.select(**staged, **scan.columns()), read
