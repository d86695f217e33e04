"""The lines of a chart of scores: one for each segment, or for each class of each segment."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from polars_eval.charts.segments import Segments, Slicing, largest_classes
from polars_eval.charts.style import COLORS, MOST_PANELS
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.state.problems import BinaryProblem, ClassifierState

CLASS = "chart class"


@dataclass(frozen=True)
class Lines:
    segments: Segments
    classes: pl.DataFrame | None
    """The `place` and `name` of each class shown, where each class has a score of its own."""
    notes: list[str]

    @classmethod
    def of(cls, slicing: Slicing, most_panels: int = MOST_PANELS) -> Lines:
        if slicing.classes is None:
            segments = slicing.largest(len(COLORS))
            return cls(segments, None, segments.notes)
        segments = slicing.largest(most_panels)
        scored = slicing.classes[[place for place, _ in slicing.pooled.problems()]]
        classes, notes = largest_classes(scored, len(COLORS))
        return cls(segments, classes, ["Each class against the rest.", *segments.notes, *notes])

    def ask(self, *questions: SegmentQuestion) -> list[pl.DataFrame]:
        """The answers to `for_each_score` questions, for the SEGMENT and CLASS of each line.

        A state keeps only its last sort, so all the questions are put to one class before the next.
        """
        answers: list[list[pl.DataFrame]] = [[] for _ in questions]
        for number, place in enumerate([0] if self.classes is None else self.classes["place"]):
            for question, tables in zip(questions, answers, strict=True):
                table = self.segments.ask(_for_class(question, place))
                tables.append(table.with_columns(pl.lit(number, pl.UInt32).alias(CLASS)))
        return [pl.concat(tables) for tables in answers]


def line_count(problem: BinaryProblem) -> int:
    """How many lines the chart has, given the problem behind one of them."""
    return max(problem.state.size, 1) * min(problem.state.settings.score_count, len(COLORS))


def _for_class(question: SegmentQuestion, place: int) -> SegmentQuestion:
    def answer(state: ClassifierState) -> Answer:
        return question.answer(_OneScore(next(p for at, p in state.problems() if at == place)))

    return SegmentQuestion(question.verb, question.needs, answer)


@dataclass(frozen=True)
class _OneScore:
    """Stands in for a `ClassifierState`, and hides all its scores but one."""

    problem: BinaryProblem

    def problems(self) -> Iterator[tuple[int, BinaryProblem]]:
        yield 0, self.problem

    def class_labels(self, places: object) -> None:
        return None
