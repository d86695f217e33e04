"""`changes`: reading the current rows and a reference, and testing each pair of their segments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inference.intervals import CI, Confidence
from polars_eval.inputs.arguments import Column, as_list, flatten, require_size
from polars_eval.inputs.models import names_of, with_model
from polars_eval.inputs.segments import By, Each, Keys, keys_at, reusable, with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.spill import closing_files
from polars_eval.kinds import KINDS
from polars_eval.questions import changes, request
from polars_eval.questions.changes import Measured
from polars_eval.questions.metrics import Metrics
from polars_eval.questions.question import Question, stacked
from polars_eval.questions.request import Asked
from polars_eval.sources.holding import Holding, with_mix_held
from polars_eval.sources.pairing import (
    EMPTY_REFERENCE,
    Pairing,
    Pairs,
    SharedKeys,
    in_the_reference,
)
from polars_eval.sources.sides import Side
from polars_eval.sources.source import Snapshot, Source
from polars_eval.state.columns import ROWS

LABEL_FREE_DEFAULTS = ["selection_rate", "mean_score"]
"""These join a task's default metrics, as they are known before the labels arrive."""


class Part(NamedTuple):
    """One model's rows of the result under one list of keys, before p-values are adjusted."""

    names: list[str]
    model: int
    keys: pl.DataFrame
    table: pl.DataFrame


class Changes:
    """The arguments of `changes`, checked against both sources before either is read."""

    def __init__(
        self,
        current: Source,
        reference: Source,
        asked: Iterable[Asked],
        by: By | Each = None,
        time: Column | None = None,
        overall: bool = False,
        holding: By = None,
        ci: CI = 0.95,
    ) -> None:
        if current.settings.kind != reference.settings.kind:
            raise EvalError(
                f"This is a {current.settings.kind} task, and the reference is a "
                f"{reference.settings.kind} one. Pass a task of the same kind, or its frame."
            )
        if current.settings.empty != reference.settings.empty:
            raise EvalError(
                f"This task has empty={current.settings.empty!r} and the reference has "
                f"empty={reference.settings.empty!r}, which alone would look like a change. "
                "Give both the same."
            )
        current, reference, by = current.for_pairing(), reference.for_pairing(), reusable(by)
        self.current, self.reference, self.ci = current, reference, ci
        self._counterparts = _counterparts(current.models, reference.models)
        self.level = Confidence.of(ci, current.settings).level
        self.questions = self._questions(flatten(asked) or self._defaults())
        """What to read from the current rows, and from the reference."""
        self.metrics = self.questions[0].asked
        self.pairing = Pairing.of(current, reference, by, time, overall)
        holding = None if holding is None else as_list(holding)
        self.held = self._held(holding)
        for keys in holding, *(by.slicings if isinstance(by, Each) else [by]):
            _require_computed_alike(current.computed_keys(keys), reference.computed_keys(keys))

    def _questions(self, asked: Sequence[Asked]) -> tuple[Metrics, Metrics]:
        def question(source: Source) -> Metrics:
            settings = source.settings
            found = Metrics(request.resolve(settings, asked), Confidence.of(self.ci, settings))
            source.require_answerable(found)
            if found.needs.unlabelled:
                source.require_unlabelled_rows()
            return found

        own = question(self.current)
        with in_the_reference():
            return own, question(self.reference)

    def _defaults(self) -> list[Asked]:
        """The usual metrics that both sides can answer. One may have no scores, for instance."""

        def answerable(name: str) -> bool:
            try:
                self._questions([name])
            except EvalError:
                return False
            return True

        usual = KINDS[self.current.settings.kind].defaults(self.current.settings)
        return [*filter(answerable, [*usual, *LABEL_FREE_DEFAULTS])] or [*usual]

    def _held(self, holding: By) -> SharedKeys:
        """The keys of `holding=`. They get names of their own, as one may also be in `by=`."""
        prefix, taken = "holding=", [*self.pairing.keys.current, *self.pairing.time]
        while any(name.startswith(prefix) for name in taken):
            prefix += " "
        own = self.current.keys(holding)
        with in_the_reference():
            theirs = self.reference.keys(holding)
        return SharedKeys.of(self.current, own, self.reference, theirs).prefixed(prefix)

    @property
    def schema(self) -> pl.Schema:
        keys, names = self.pairing.empty_keys, names_of(self.current.models)
        keys = with_model(names, 0, keys)[:0] if names else keys
        return with_keys(keys, changes.schema(bool(self.held.current)).to_frame()).schema

    def read(self, *others: Question) -> tuple[Snapshot, Snapshot]:
        """Read the reference, and then the current rows, which also answer the `others`."""
        before, finer = self.read_reference(), self.pairing.time | self.held.current
        keys = self.pairing.keys.current
        after = self._read(self.current, keys, finer, self.questions[0], *others)
        return before, after

    def read_reference(self) -> Snapshot:
        keys, finer = self.pairing.keys.reference, self.held.reference
        with in_the_reference():
            before = self._read(self.reference, keys, finer, self.questions[1])
            states = before.slice(self.pairing.sets[0][0]).states
        if not states[0].sum(ROWS).any():
            raise EvalError(EMPTY_REFERENCE)
        return before

    def _read(
        self, source: Source, keys: Keys, finer: Keys, question: Metrics, *others: Question
    ) -> Snapshot:
        sets = [[*names, *finer] for names, _ in self.pairing.sets]
        snapshot = source.read([question, *others], keys | finer, sets)
        if message := snapshot.broken_rule(question):
            raise EvalError(message)
        return snapshot

    @closing_files()
    def result(self) -> pl.DataFrame:
        return with_keys(*self.table(*self.read()))

    def table(self, before: Snapshot, after: Snapshot) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The result's keys, and its other columns."""
        _, _, keys, tables = zip(*self.parts(before, after), strict=True)
        return stacked(keys), changes.concluded(stacked(tables), self.level)

    def parts(self, before: Snapshot, after: Snapshot) -> Iterator[Part]:
        models = names_of(self.current.models)
        for names, is_overall in self.pairing.sets:
            for model, counterpart in enumerate(self._counterparts):
                old = Side(before, counterpart, self.questions[1])
                new = Side(after, model, self.questions[0], list(self.pairing.time))
                new.state(names).require_comparable(old.state(names))
                pairs = self.pairing.pairs(
                    old.slice(names).keys, new.slice(names).keys, names, is_overall
                )
                count = len(self.metrics)
                require_size("The table", "Use coarser keys.", segments=pairs.size, metrics=count)
                pair, metric = np.divmod(np.arange(pairs.size * count), count)
                with np.errstate(all="ignore"):  # Undefined values are NaN until they become null.
                    by_metric = pl.concat(self._rows(old, new, names, pairs))
                own = with_model(models, model, pairs.keys) if models else pairs.keys
                table = by_metric[metric * pairs.size + pair]
                yield Part(names, model, keys_at(own, pair), table)

    def _rows(self, old: Side, new: Side, names: list[str], pairs: Pairs) -> Iterator[pl.DataFrame]:
        """Each metric's rows, for one model under one list of keys."""
        plain, versions = (old.measure(names), new.measure(names)), {}
        # Each metric holds the mix of the rows that it rests on.
        for label_free in {m.label_free for m in self.metrics} if self.held.current else ():
            holding = Holding(old, new, names, self.pairing, self.held, label_free)
            versions[label_free] = list(holding.references()), list(holding.current())
        for index, metric in enumerate(self.metrics):
            sides = [
                Measured.gathered([own[index]], at)
                for own, at in zip(plain, pairs.rows(), strict=True)
            ]
            raw = None
            if versions:
                raw = sides[1].reading.values.value - sides[0].reading.values.value
                # Where one side has no value, there is no mix to hold, so the other is unchanged.
                sides = [
                    with_mix_held(side, own, index, np.isnan(raw))
                    for side, own in zip(sides, versions[metric.label_free], strict=True)
                ]
            yield changes.rows(metric, sides[0], sides[1], raw, self.level)


def _require_computed_alike(current: dict[str, str], reference: dict[str, str]) -> None:
    for name in current | reference:
        if current.get(name) != reference.get(name):
            raise EvalError(
                f"The key {name!r} is computed in a summary, and not in the same way on the other "
                "side, so their segments would not match. Pass the expression that made it in "
                f'place of its name, or vouch for it with .alias("{name}") in summarize(by=).'
            )


def _counterparts(current: Sequence[Settings], reference: Sequence[Settings]) -> list[int]:
    """For each model, the index of the reference's model of that name, or of its only one."""
    own, theirs = names_of(current), names_of(reference)
    if not theirs:
        return [0] * len(current)
    if not own or not set(own) <= set(theirs):
        raise EvalError(
            f"The reference has the models {listing(theirs)}, and this task has "
            f"{listing(own) if own else 'one without a name'}. Give each the name that it has "
            'there, as in score={"name": column}, or pass a reference of one model.'
        )
    return [theirs.index(name) for name in own]
