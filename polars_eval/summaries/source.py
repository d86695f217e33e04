"""A summary as a source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import as_list
from polars_eval.inputs.models import without_model
from polars_eval.inputs.segments import By, Keys, misleading_keys, named_keys
from polars_eval.questions.question import Question
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.source import Names, Snapshot, Source, finest
from polars_eval.state.columns import ACTUAL
from polars_eval.state.needs import Needs
from polars_eval.summaries import identity, measures, merging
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

    def for_pairing(self) -> Source:
        return _PairedSummary(self.parts)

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


class _PairedSummary(SummarySource):
    """A summary in which the expression that made a key stands for that key.

    The other side may be a frame, which needs the expression. Here it must not be applied again.
    """

    def keys(self, by: By) -> Keys:
        return super().keys(None if by is None else [self._stored(k) or k for k in as_list(by)])

    def computed_keys(self, by: By) -> dict[str, str]:
        names: list[str] = []
        for key in [] if by is None else as_list(by):
            if not isinstance(key, pl.Expr) or key.meta.is_column_selection():
                names += self.keys(key)
            elif not self._stored(key):
                names += key.meta.root_names()
        stored = self.parts[0].contents.keys
        recipes = {name: stored[name].recipe for name in names if name in stored}
        return {name: recipe for name, recipe in recipes.items() if recipe}

    def _stored(self, key: object) -> str | None:
        """The name of the key that this expression made, if there is one."""
        if not isinstance(key, pl.Expr) or key.meta.is_column_selection():
            return None
        name = key.meta.output_name(raise_if_undetermined=False)
        if name is None or (stored := self.parts[0].contents.keys.get(name)) is None:
            return None
        given = identity.of_key(name, key, shadows=name in key.meta.root_names())
        # An alias matches any key of its name, even the plain one that it is computed from.
        is_same_kind = stored.basis == given.basis and stored.printed == given.printed
        return name if is_same_kind and stored.matches(given) else None
