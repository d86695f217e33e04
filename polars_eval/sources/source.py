"""A source is read once into a snapshot, which then answers any number of questions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.models import MODEL, names_of
from polars_eval.inputs.segments import (
    IS_OVERALL,
    SEGMENT_TEXT,
    By,
    Each,
    Keys,
    Slicings,
    named_keys,
    staged_keys,
)
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.spill import closing_files
from polars_eval.kinds import KINDS
from polars_eval.questions.question import Question, Slice
from polars_eval.reduction.reduced import Reduced
from polars_eval.state.needs import Needs

Names = tuple[str, ...]
"""The names of the keys of one slicing."""


class Snapshot:
    """Each model's reduced rows under one or more lists of keys, all from the same rows."""

    def __init__(
        self, models: Sequence[Settings], needs: Needs, parts: dict[Names, list[Reduced]]
    ) -> None:
        self.models, self.needs, self.parts = models, needs, parts
        self._slices: dict[Names, Slice] = {}

    def reduced(self, names: Names) -> list[Reduced]:
        """A slicing that was not read is rolled up from the smallest one that has its keys."""
        if names in self.parts:
            return self.parts[names]
        finer = [own for own in self.parts if set(names) <= set(own)]
        own = min(finer, key=lambda own: self.parts[own][0].size)
        segments = self.parts[own][0].segments
        keys = pl.DataFrame([segments.to_series(own.index(name)) for name in names])
        return [reduced.rolled_up(keys) for reduced in self.parts[own]]

    def slice(self, names: Sequence[str]) -> Slice:
        """The states under these keys. They are kept, so that questions share their sorts."""
        if (key := tuple(names)) not in self._slices:
            parts = self.reduced(key)
            states = [
                KINDS[settings.kind].read(settings, self.needs, reduced)
                for settings, reduced in zip(self.models, parts, strict=True)
            ]
            self._slices[key] = Slice(named_keys(parts[0].segments, key), states)
        return self._slices[key]

    def only(self, names: Sequence[str], chosen: Array) -> Snapshot:
        """A snapshot of some of the segments of one slicing. `chosen` has a flag for each."""
        if chosen.all():
            return self
        fewer = [reduced.only(chosen) for reduced in self.reduced(tuple(names))]
        return Snapshot(self.models, self.needs, {tuple(names): fewer})

    def broken_rule(self, question: Question) -> str | None:
        """The error of a rule that the question depends on and that the rows break."""
        broken = (reduced.broken for parts in self.parts.values() for reduced in parts)
        return next((own[r] for own in broken for r in question.needs.rules if r in own), None)

    def ask(self, question: Question, slicings: Slicings) -> pl.DataFrame:
        if message := self.broken_rule(question):
            raise EvalError(message)
        with np.errstate(all="ignore"):  # Undefined values are NaN until they become null.
            slices = [self.slice(names) for names in slicings.sets]
            dtypes = pl.Schema({key.name: key.dtype for each in slices for key in each.keys})
            if slicings.overall:
                slices.append(self.slice(())._replace(is_overall=True))
            slices = [
                each._replace(keys=slicings.labelled(each.keys, dtypes, each.is_overall))
                for each in slices
            ]
            several = names_of(self.models)
            return question.result_of_models(slices) if several else question.result(slices)


class Source(ABC):
    """Data that answers questions and can be sliced with `by=`: a frame or a summary."""

    models: Sequence[Settings]
    thresholds: Thresholds | None = None
    """The thresholds that a summary has counts at. Rows can be counted at any."""

    @property
    def settings(self) -> Settings:
        """The first model's settings, which stand for all the models' when a question is made."""
        return self.models[0]

    @property
    @abstractmethod
    def keyed(self) -> pl.LazyFrame:
        """What the keys are computed from: a frame's rows, or a summary's own keys."""

    @property
    @abstractmethod
    def label_type(self) -> pl.DataType:
        """The type of a classifier's actual labels."""

    @abstractmethod
    def keys(self, by: By) -> Keys: ...

    @abstractmethod
    def misleading_keys(self, by: By) -> list[str]:
        """The errors that `pick_threshold` raises for keys; see `segments.misleading_keys`."""

    @abstractmethod
    def read(
        self,
        questions: Sequence[Question],
        keys: Keys,
        sets: Sequence[Sequence[str]],
        optional: Sequence[Question] = (),
    ) -> Snapshot:
        """Read what the questions need under each of these `sets` of keys, in one scan.

        Rows that break a rule of an `optional` question are an error only when it is asked.
        """

    def require_answerable(self, question: Question) -> None:  # noqa: B027
        """Raise, without reading, if this is a summary that lacks what the question needs."""

    def require_unlabelled_rows(self) -> None:  # noqa: B027
        """Raise if this is a summary that lost some, so that its rows differ from a frame's."""

    def for_pairing(self) -> Source:
        """This source as a side of `changes`, where one `by=` has to serve both sides."""
        return self

    def computed_keys(self, by: By) -> dict[str, str]:
        """The keys that `by=` reads and a summary has computed, each with a text that says how."""
        return {}

    def key_types(self, by: By | Each, overall: bool) -> dict[str, pl.DataType]:
        """The columns that come before the answer in a result."""
        slicings = Slicings.of(by, overall, self.keys)
        dtypes = self.keyed.select(**staged_keys(slicings.keys)).collect_schema().dtypes()
        names = names_of(self.models)
        found: dict[str, pl.DataType] = {MODEL: pl.Enum(names)} if names else {}
        found |= zip(slicings.keys, dtypes, strict=True)
        found |= {SEGMENT_TEXT: pl.String()} if slicings.each else {}
        return found | ({IS_OVERALL: pl.Boolean()} if overall else {})

    @closing_files()
    def answer(self, question: Question, by: By | Each, overall: bool) -> pl.DataFrame:
        slicings = Slicings.of(by, overall, self.keys)
        return self.read([question], slicings.keys, slicings.sets).ask(question, slicings)


def finest(sets: Sequence[Sequence[str]]) -> list[Names]:
    """The sets of keys that no other set contains. The rest can be rolled up from these."""
    found: list[Names] = []
    for names in sorted(sets or [()], key=len, reverse=True):
        if not any(set(names) <= set(own) for own in found):
            found.append(tuple(names))
    return found
