"""A verb apart from the data: what it needs, and how it turns states into a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.inputs.models import names_of, with_model
from polars_eval.inputs.segments import keys_at, with_keys
from polars_eval.kernel.arrays import Array, as_series
from polars_eval.metrics.metric import Metric
from polars_eval.state.base import State
from polars_eval.state.needs import Needs
from polars_eval.state.problems import BinaryProblem, ClassifierState


class Slice(NamedTuple):
    """The data under one list of keys."""

    keys: pl.DataFrame
    """The key columns that a result shows, in a row for each segment. There may be none."""
    states: Sequence[State]
    """The state of each model."""
    is_overall: bool = False

    @property
    def models(self) -> list[str]:
        """The models' names, if the task takes several."""
        return names_of([state.settings for state in self.states])

    def by_model(self) -> list[Slice]:
        """A slice for each named model, with the first key `model`."""
        return [
            self._replace(keys=with_model(self.models, index, self.keys), states=[state])
            for index, state in enumerate(self.states)
        ]


class Question(ABC):
    """Any source that can meet `needs` can answer it. Arguments are checked when it is made."""

    def __init__(self, verb: str, needs: Needs, metrics: Sequence[Metric[Any]] = ()) -> None:
        self.verb, self.needs, self.metrics = verb, needs, metrics

    @abstractmethod
    def result(self, slices: Iterable[Slice]) -> pl.DataFrame: ...

    def result_of_models(self, slices: Sequence[Slice]) -> pl.DataFrame:
        """The result for a task that takes several models: each one's own, under its name."""
        names = slices[0].models
        tables = (
            self.result(each._replace(states=[each.states[index]]) for each in slices)
            for index in range(len(names))
        )
        return stacked([with_model(names, index, table) for index, table in enumerate(tables)])


class Answer(NamedTuple):
    segment: Array | None
    """The segment of each row, ascending. It is None where each segment has exactly one row."""
    table: pl.DataFrame


class SegmentQuestion(Question):
    """A question that each segment answers on its own, so that a group of a query can too."""

    def __init__(
        self,
        verb: str,
        needs: Needs,
        answer: Callable[..., Answer],
        metrics: Sequence[Metric[Any]] = (),
    ) -> None:
        """`answer` takes the state of each model."""
        super().__init__(verb, needs, metrics)
        self.answer = answer

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        keys, tables, overall = [], [], []
        for own, states, is_overall in slices:
            segment, table = self.answer(*states)
            keys.append(own if segment is None else keys_at(own, segment))
            tables.append(table)
            overall.append(np.full(table.height, is_overall))
        return self.conclude(stacked(keys), stacked(tables), np.concatenate(overall))

    def result_of_models(self, slices: Sequence[Slice]) -> pl.DataFrame:
        """`model` is a key like any other, so the rows for all the data still come last."""
        return self.result(own for each in slices for own in each.by_model())

    def conclude(self, keys: pl.DataFrame, table: pl.DataFrame, is_overall: Array) -> pl.DataFrame:
        """The result, from the answers of all the slices."""
        return with_keys(keys, table)


def stacked(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Two models may show their classes in different types, such as Categorical and String."""
    return tables[0] if len(tables) == 1 else pl.concat(tables, how="vertical_relaxed")


def frame(**columns: Array) -> pl.DataFrame:
    return pl.DataFrame([as_series(name, values) for name, values in columns.items()])


def for_each_score(
    answer: Callable[[BinaryProblem], Answer],
) -> Callable[[ClassifierState], Answer]:
    """A binary table as it is, or for each class against the rest under `class_label`."""

    def answers(state: ClassifierState) -> Answer:
        places, parts = zip(*((p, answer(problem)) for p, problem in state.problems()), strict=True)
        labels = state.class_labels(np.array(places))
        if labels is None:
            return Answer(*parts[0])
        segment = np.concatenate([part.segment for part in parts])
        labels = labels.gather(np.repeat(range(len(parts)), [part.table.height for part in parts]))
        table = pl.concat(part.table for part in parts).insert_column(
            0, labels.alias("class_label")
        )
        if state.size == 1:
            return Answer(segment, table)
        order = np.argsort(segment, kind="stable")
        return Answer(segment[order], table[order])

    return answers
