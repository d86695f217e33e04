"""All that a report asks of a task, and the one snapshot that answers it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import signature
from itertools import product
from typing import Any, TypeVar

import numpy as np
import polars as pl

from polars_eval.caching import cached_property
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.periods import Periods
from polars_eval.charts.plots import CHARTS, require_columns
from polars_eval.charts.segments import PERIOD
from polars_eval.charts.wording import row_texts
from polars_eval.errors import EvalError
from polars_eval.inference.changes import Reading
from polars_eval.inference.intervals import Confidence
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.models import MODEL, names_of
from polars_eval.inputs.segments import By, Each, Slicings, reusable
from polars_eval.kinds import KINDS, MULTICLASS
from polars_eval.metrics.metric import AtBudget, Metric
from polars_eval.questions import bins, request
from polars_eval.questions.changes import Measured
from polars_eval.questions.leaderboard import Leaderboard
from polars_eval.questions.metrics import Metrics, metrics, one_vs_all
from polars_eval.questions.question import Answer, Question, SegmentQuestion, frame
from polars_eval.questions.request import Asked
from polars_eval.sources.changes import Changes
from polars_eval.sources.frames import FrameSource
from polars_eval.sources.source import Names, Source
from polars_eval.state.base import State
from polars_eval.state.columns import UNSCORED
from polars_eval.state.needs import Needs

Q = TypeVar("Q", bound=Question)

LEVEL = 0.95
MOST_PERIODS = 100
RARE = 0.1
"""Below this prevalence, `FOR_RARE_POSITIVES` joins the default metrics."""
FOR_RARE_POSITIVES = "average_precision"
OF_CLASSES = ["precision", "recall", "f1"]


def has_test(metric: Metric[Any]) -> bool:
    """`tp` or `precision_top_100` differs between two sets of rows by their sizes alone."""
    form = metric.form
    has_fixed_count = isinstance(form, AtBudget) and np.ptp(form.level(np.array([1.0, 1e15]))) > 0
    return metric.has_interval and not (metric.is_total or has_fixed_count)


def is_of_the_data(metric: Metric[Any]) -> bool:
    """Whether a metric is the same for every model."""
    return all(each.name == "prevalence" for each in metric.named)


class Study:
    """A task's questions and their snapshot. It reads each source once, and `time` once more.

    What the task, or a summary, cannot answer is left out, unless the user asked for it.
    """

    def __init__(
        self,
        source: Source,
        by: By | Each = None,
        time: Column | None = None,
        asked: Asked | None = None,
        reference: Source | None = None,
    ) -> None:
        source = source if reference is None else source.for_pairing()
        self.source, self.settings = source, source.settings
        self.kind = KINDS[self.settings.kind]
        self.unit = self.kind.unit
        self.models = row_texts(pl.DataFrame({MODEL: names_of(source.models)}))
        """The models' names, if the task takes several."""
        self.has_rows = isinstance(source, FrameSource)
        self.ci = LEVEL if self.has_rows or not self.settings.clustered else None
        self.confidence = None if self.ci is None else Confidence.of(self.ci, self.settings)
        self._required: list[Question] = []
        self._optional: list[Question] = []
        self._readings: dict[tuple[str, Names, int], Reading] = {}

        by, named = reusable(by), arguments.flatten([] if asked is None else [asked])
        slicings = Slicings.of(by, False, source.keys)
        self.slicings: list[Names] = [(), *(tuple(names) for names in slicings.sets if names)]
        """The keys of each slicing, after that of all the data."""
        self.metrics = self._named(named) if named else self._defaults()
        self.headlines = [m for m in self.metrics if named or self._is_headline(m)]
        """The metrics that always have charts, and that a finding names before any other."""
        for_rare = None if named else self._for_rare_positives()
        self._ask_the_rest(named)
        self.changes = None
        if reference is not None:
            if self.ci is None:
                raise EvalError(
                    "This summary's task has clusters, which a summary does not keep, so it cannot "
                    "be tested against a reference. Ask the task itself, or drop reference=."
                )
            self.changes = Changes(source, reference, named, by, overall=True, ci=LEVEL)
            self._required.append(self.changes.questions[0])

        keys, self.periods = slicings.keys, self._periods(time)
        sets = self.slicings
        if self.periods is not None:
            keys, sets = keys | {PERIOD: self.periods.key}, [(*names, PERIOD) for names in sets]
        self.before = None if self.changes is None else self.changes.read_reference()
        self.snapshot = source.read(self._required, keys, sets, self._optional)
        for question in self._required:  # A summary stores the rules that its rows broke.
            if message := self.snapshot.broken_rule(question):
                raise EvalError(message)
        if for_rare is not None and self._has_rare_positives():
            self.metrics.append(for_rare)
            self.headlines.append(for_rare)

    def _named(self, asked: Sequence[Asked]) -> list[Metric[Any]]:
        question = metrics(self.settings, asked, self.ci)
        self.source.require_answerable(question)
        self._required.append(question)
        return list(question.asked)

    def _defaults(self) -> list[Metric[Any]]:
        usual = request.resolve(self.settings, ())
        return [m for m in usual if self._add(Metrics, [m], self.confidence)]

    def _is_headline(self, metric: Metric[Any]) -> bool:
        return metric.name in self.kind.headlines or metric.ideal is not None

    def _for_rare_positives(self) -> Metric[Any] | None:
        """It is read in any case, as the prevalence is known only afterwards."""
        question = self._add(metrics, self.settings, [FOR_RARE_POSITIVES], self.ci)
        return question.asked[0] if question and self.kind.find("prevalence") else None

    def _has_rare_positives(self) -> bool:
        (prevalence,) = request.resolve(self.settings, ["prevalence"])
        return bool(0 < prevalence.estimate(self.states()[0])[0] < RARE)

    def _ask_the_rest(self, named: Sequence[Asked]) -> None:
        settings, ci = self.settings, self.ci
        self._unscored = self._add(SegmentQuestion, "report", Needs(unscored=True), _unscored)
        self.agreement = None
        """Kappa, for the test against chance of a classifier whose defaults lack `roc_auc`."""
        if ci is not None and not named and all(m.name != "roc_auc" for m in self.metrics):
            self.agreement = self._add(metrics, settings, ["kappa"], ci)
        self._per_class = None
        if self.kind is MULTICLASS:
            self._per_class = self._add(one_vs_all, settings, OF_CLASSES, ci)
        self.drawings = {name: own for name in self.kind.charts if (own := self._drawing(name))}
        self.calibration = self.quantiles = self.leaderboard = None
        if "calibration" in self.drawings and ci is not None:
            self.calibration = self._add(bins.calibration, settings, 10, "uniform", ci, maybe=True)
        if settings.levels and ci is not None:
            self.quantiles = self._add(
                metrics, settings, [f"below_{q}" for q in settings.levels], ci
            )
        if len(self.models) > 1 and self.has_rows:
            ranking = (m.name for m in self.metrics if named and m.direction and not m.parts)
            self.leaderboard = self._add(Leaderboard, self.source.models, next(ranking, None), ci)

    def _add(self, make: Callable[..., Q], *arguments: object, maybe: bool = False) -> Q | None:
        """Make a question, and have it read if it can be answered.

        With `maybe`, the rows may break its rules, as scores do that are not probabilities.
        """
        with suppress(EvalError):
            self.source.require_answerable(question := make(*arguments))
            (self._optional if maybe else self._required).append(question)
            return question
        return None

    def _drawing(self, name: str) -> Drawing | None:
        if name == "threshold_sweep" and self.settings.score_classes:
            return None  # A panel for every class would fill the page.
        with suppress(EvalError):
            require_columns(name, self.settings)
            options = {"ci": self.ci} if "ci" in signature(CHARTS[name]).parameters else {}
            drawing = CHARTS[name](self.source, **options)
            for question in drawing.questions:
                self.source.require_answerable(question)
            self._optional += drawing.questions
            return drawing
        return None

    def _periods(self, time: Column | None) -> Periods | None:
        if time is None:
            return None
        keys = self.source.keys(arguments.column("time", time))
        if len(keys) != 1:
            raise EvalError('time= takes one column, as in time="day".')
        ((name, key),) = keys.items()
        return Periods.of(self.source, name, key, MOST_PERIODS)

    def can_answer(self, question: Question) -> bool:
        return self.snapshot.broken_rule(question) is None

    def can_draw(self, name: str) -> bool:
        """Whether one of the kind's charts suits the task, and the rows keep its rules."""
        return name in self.drawings and all(map(self.can_answer, self.drawings[name].questions))

    def states(self, names: Names = ()) -> Sequence[State]:
        """The state of each model."""
        return self.snapshot.slice(names).states

    @property
    def unscored(self) -> int | None:
        """How many rows have a label but lack some model's prediction.

        An older summary may not know. Nor do the models' own counts say how far they overlap.
        """
        if (question := self._unscored) is None:
            return None
        counts = [int(question.answer(state).table.item()) for state in self.states()]
        return max(counts) if max(counts) in (sum(counts), self.states()[0].n_missing[0]) else None

    @cached_property
    def tested(self) -> list[Metric[Any]]:
        return [] if self.confidence is None else list(filter(has_test, self.metrics))

    @property
    def subjects(self) -> list[tuple[Metric[Any], int]]:
        """Each metric that has a test, with the number of each model."""
        return list(product(self.tested, range(len(self.source.models))))

    def measure(self, metric: Metric[Any], state: State) -> Reading:
        """A metric with its interval, in each segment of a state."""
        assert self.confidence is not None
        return Measured.of([metric], state, self.confidence)[0].reading

    def reading(self, metric: Metric[Any], names: Names, model: int) -> Reading:
        """`measure` for one of the slicings, cached so that the tests and the tables share it."""
        if (key := (metric.name, names, model)) not in self._readings:
            self._readings[key] = self.measure(metric, self.states(names)[model])
        return self._readings[key]

    @cached_property
    def standings(self) -> pl.DataFrame | None:
        """The leaderboard of all the data."""
        if self.leaderboard is None:
            return None
        return self.snapshot.ask(self.leaderboard, Slicings({}, [[]]))

    @cached_property
    def leader(self) -> int:
        """The model that a finding names before any other."""
        if self.standings is None:
            return 0
        return int(np.asarray(self.standings[MODEL].to_physical())[0])

    @cached_property
    def classes(self) -> tuple[pl.DataFrame, list[Metric[Any]]] | None:
        """The leader's `one_vs_all` table and its metrics, if the task is multiclass."""
        if (question := self._per_class) is None:
            return None
        shown = [metric for metric in question.metrics if metric.name in OF_CLASSES]
        return question.answer(self.states()[self.leader]).table, shown


def _unscored(state: State) -> Answer:
    return Answer(None, frame(n=state.sum(UNSCORED)))
