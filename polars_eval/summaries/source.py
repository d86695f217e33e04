"""A summary as a source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.models import without_model
from polars_eval.inputs.segments import By, Keys, misleading_keys, named_keys
from polars_eval.questions.question import Question
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.source import Names, Snapshot, Source, finest
from polars_eval.state.columns import ACTUAL
from polars_eval.state.needs import Needs
from polars_eval.summaries import measures, merging
from polars_eval.summaries.contents import COMPUTED_KEY, LOST_UNLABELLED
from polars_eval.summaries.merging import Parts


class SummarySource(Source):
    def __init__(self, parts: Sequence[Parts]) -> None:
        """There are `parts` for each model. They have the same keys, segments and thresholds."""
        self.parts, self.models = parts, [each.contents.settings for each in parts]
        self.thresholds = parts[0].contents.thresholds

    @property
    def _key_table(self) -> pl.DataFrame:
        return named_keys(self.parts[0].reduced.segments, self.parts[0].contents.keys)

    @property
    def keyed(self) -> pl.LazyFrame:
        return self._key_table.lazy()

    @property
    def label_type(self) -> pl.DataType:
        return self.parts[0].reduced.cells.schema[ACTUAL]

    def keys(self, by: By) -> Keys:
        table = self._key_table
        return merging.resolve_by(without_model(by, self.models, table.schema), table)

    def misleading_keys(self, by: By) -> list[str]:
        by = without_model(by, self.models, self._key_table.schema)
        stored = (self.parts[0].reduced.broken.get(COMPUTED_KEY + name) for name in self.keys(by))
        return [*filter(None, stored), *misleading_keys(by, self._key_table.schema).values()]

    def require_answerable(self, question: Question) -> None:
        for contents, stored in (each.stored for each in self.parts):
            measures.require_answerable(contents.settings, question, stored.tables)

    def require_unlabelled_rows(self) -> None:
        if message := self.parts[0].reduced.broken.get(LOST_UNLABELLED):
            raise EvalError(message)

    def read(
        self,
        questions: Sequence[Question],
        keys: Keys,
        sets: Sequence[Sequence[str]],
        optional: Sequence[Question] = (),
    ) -> Snapshot:
        for question in [*questions, *optional]:
            self.require_answerable(question)
        needs = Needs.union(question.needs for question in [*questions, *optional])
        parts: dict[Names, list[Reduced]] = {names: [] for names in finest(sets)}
        for contents, stored in (each.stored for each in self.parts):
            wanted = measures.wanted(contents.settings, needs)
            used = replace(stored, tables={n: stored.tables[n] for n in wanted}, stored=True)
            for names, models in parts.items():
                own = {name: keys[name] for name in names}
                models.append(merging.rolled_up_by(used, list(contents.keys), own))
        grid = needs.grid and self.parts[0].contents.grid
        return Snapshot(self.models, replace(needs, grid=grid), parts)
