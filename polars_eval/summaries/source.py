"""A summary as a source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from polars_eval.inputs.segments import By, Keys, misleading_keys, named_keys
from polars_eval.questions.question import Question
from polars_eval.sources.source import Snapshot, Source, finest
from polars_eval.state.needs import Needs
from polars_eval.summaries import measures, merging
from polars_eval.summaries.contents import COMPUTED_KEY
from polars_eval.summaries.merging import Parts


class SummarySource(Source):
    def __init__(self, parts: Parts) -> None:
        self.parts, self.settings = parts, parts.contents.settings
        self.thresholds = parts.contents.thresholds

    @property
    def _key_table(self) -> pl.DataFrame:
        return named_keys(self.parts.reduced.segments, self.parts.contents.keys)

    @property
    def keyed(self) -> pl.LazyFrame:
        return self._key_table.lazy()

    def keys(self, by: By) -> Keys:
        return merging.resolve_by(by, self._key_table)

    def misleading_keys(self, by: By) -> list[str]:
        stored = (self.parts.reduced.broken.get(COMPUTED_KEY + name) for name in self.keys(by))
        return [*filter(None, stored), *misleading_keys(by, self._key_table.schema).values()]

    def read(
        self,
        questions: Sequence[Question],
        keys: Keys,
        sets: Sequence[Sequence[str]],
        optional: Sequence[Question] = (),
    ) -> Snapshot:
        contents, stored = self.parts.contents, self.parts.reduced
        for question in [*questions, *optional]:
            measures.require_answerable(self.settings, question, stored.tables)
        needs = Needs.union(question.needs for question in [*questions, *optional])
        tables = {name: stored.tables[name] for name in measures.wanted(self.settings, needs)}
        used = replace(stored, tables=tables, stored=True)
        parts = {
            names: [merging.rolled_up_by(used, list(contents.keys), {n: keys[n] for n in names})]
            for names in finest(sets)
        }
        return Snapshot([self.settings], replace(needs, grid=needs.grid and contents.grid), parts)
