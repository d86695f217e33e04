"""One model on one side of `changes`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from polars_eval.inputs.spec import Settings
from polars_eval.kinds import KINDS
from polars_eval.questions.changes import Measured
from polars_eval.questions.metrics import Metrics
from polars_eval.questions.question import Slice
from polars_eval.reduction.reduced import Reduced
from polars_eval.sources.source import Snapshot
from polars_eval.state.base import State


@dataclass(frozen=True)
class Side:
    snapshot: Snapshot
    model: int
    question: Metrics
    time: Sequence[str] = ()
    """The key of the periods, which only the current side has."""

    @property
    def settings(self) -> Settings:
        return self.snapshot.models[self.model]

    def slice(self, names: Sequence[str]) -> Slice:
        return self.snapshot.slice([*names, *self.time])

    def state(self, names: Sequence[str]) -> State:
        return self.slice(names).states[self.model]

    def reduced(self, names: Sequence[str]) -> Reduced:
        return self.snapshot.reduced((*names, *self.time))[self.model]

    def measure(self, names: Sequence[str]) -> list[Measured]:
        assert self.question.confidence is not None
        return Measured.of(self.question.asked, self.state(names), self.question.confidence)

    def measure_other(self, reduced: Reduced, reweighted: bool) -> list[Measured]:
        """The metrics of rows made from this side's. `reweighted` ones count as weighted."""
        settings, needs, confidence = self.settings, self.snapshot.needs, self.question.confidence
        assert confidence is not None
        if reweighted:
            settings = replace(settings, names={"weight": "holding="} | settings.names)
            confidence = replace(confidence, weighted=True)
            needs |= confidence.needs(self.question.asked)
        state = KINDS[settings.kind].read(settings, needs, reduced)
        return Measured.of(self.question.asked, state, confidence)
