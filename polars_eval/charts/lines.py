"""The lines of a chart of scores: one for each segment, or for each class of each segment.

A task with several models has those lines for each model.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from polars_eval.charts.segments import SEGMENT, Segments, Slicing
from polars_eval.charts.style import COLORS, MOST_PANELS
from polars_eval.charts.wording import joined, rows_text
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.state.problems import BinaryProblem, ClassifierState

CLASS = "chart class"


@dataclass(frozen=True)
class Lines:
    segments: Segments
    classes: pl.DataFrame | None
    """The `class_label` and `name` of each class shown, where each class has a score of its own."""
    notes: list[str]

    @classmethod
    def of(cls, slicing: Slicing, most_panels: int = MOST_PANELS) -> Lines:
        """`most_panels` limits the segments where each has panels of its own."""
        if slicing.classes is None:
            segments = slicing.largest(most_panels) if slicing.models else slicing.lines()
            return cls(segments, None, segments.notes)
        segments = slicing.largest(min(most_panels, 2) if slicing.models else most_panels)
        states = slicing.snapshot.slice(()).states
        labels = set.intersection(*({label for label, _ in _scored(state)} for state in states))
        scored = slicing.classes.filter([own in labels for own in slicing.classes["class_label"]])
        most = MOST_PANELS if slicing.models else len(COLORS)
        classes, notes = slicing.largest_classes(scored, most)
        return cls(segments, classes, ["Each class against the rest.", *segments.notes, *notes])

    def panels(self) -> Iterator[tuple[pl.Expr, str, str]]:
        """For each segment and class: which rows of an answer are its, its name and its size."""
        classes = [""] if self.classes is None else self.classes["name"].to_list()
        keyed = self.segments.keyed
        for segment, (number, name) in product(self.segments, enumerate(classes)):
            rows = (pl.col(SEGMENT) == segment.number) & (pl.col(CLASS) == number)
            yield rows, joined([segment.name * keyed, name]), rows_text(segment.n) * keyed

    def ask(self, *questions: SegmentQuestion) -> list[pl.DataFrame]:
        """The answers to `for_each_score` questions, for the SEGMENT and CLASS of each line.

        A state keeps only its last sort, so all the questions are put to one class before the next.
        """
        answers: list[list[pl.DataFrame]] = [[] for _ in questions]
        labels = [None] if self.classes is None else self.classes["class_label"].to_list()
        for number, label in enumerate(labels):
            for question, tables in zip(questions, answers, strict=True):
                table = self.segments.ask(_for_class(question, label))
                tables.append(table.with_columns(pl.lit(number, pl.UInt32).alias(CLASS)))
        return [pl.concat(tables) for tables in answers]


def line_count(problem: BinaryProblem) -> int:
    """How many lines the chart has, given the problem behind one of them."""
    return max(problem.state.size, 1) * min(problem.state.settings.score_count, len(COLORS))


def _scored(state: Any) -> Iterator[tuple[object, BinaryProblem]]:
    """Each score with its class. Models may order their classes differently."""
    for place, problem in state.problems():
        labels = state.class_labels(np.array([place]))
        yield None if labels is None else labels[0], problem


def _for_class(question: SegmentQuestion, label: object) -> SegmentQuestion:
    def answer(state: ClassifierState) -> Answer:
        return question.answer(_OneScore(next(p for own, p in _scored(state) if own == label)))

    return SegmentQuestion(question.verb, question.needs, answer)


@dataclass(frozen=True)
class _OneScore:
    """Stands in for a `ClassifierState`, and hides all its scores but one."""

    problem: BinaryProblem

    def problems(self) -> Iterator[tuple[int, BinaryProblem]]:
        yield 0, self.problem

    def class_labels(self, places: object) -> None:
        return None
