"""Confusion counts: of segments, of classes against the rest, or of thresholds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.steps import Statistic
from polars_eval.rows.base import LabelledScore
from polars_eval.state.columns import Measure
from polars_eval.state.needs import Loss
from polars_eval.state.problems import BinaryProblem


class Counts:
    """The four counts, each with an entry for every row of a result."""

    def __init__(self, tp: Array, fp: Array, fn: Array, tn: Array) -> None:
        self.counts = tp, fp, fn, tn

    @property
    def tp(self) -> Array:
        return self.counts[0]

    @property
    def fp(self) -> Array:
        return self.counts[1]

    @property
    def fn(self) -> Array:
        return self.counts[2]

    @property
    def tn(self) -> Array:
        return self.counts[3]

    @cached_property
    def positives(self) -> Array:
        return np.asarray(self.tp + self.fn)

    @cached_property
    def negatives(self) -> Array:
        return np.asarray(self.fp + self.tn)

    @cached_property
    def total(self) -> Array:
        return np.asarray(self.positives + self.negatives)

    @property
    def with_unlabelled(self) -> Counts:
        """The counts of every row that has a prediction, with a made-up label where needed."""
        return self

    def summed(self, measure: Measure) -> Counts:
        """Another measure of the same four cells, such as their value."""
        raise NotImplementedError


class RankedCounts(Counts, ABC):
    """Counts whose rows can also be put in order of their scores."""

    @abstractmethod
    def statistic(self, wanted: Statistic) -> Array: ...


class ScoreCounts(RankedCounts):
    """Counts that each belong to one score column in one segment."""

    @abstractmethod
    def per_score(self, fact: Callable[[BinaryProblem], Array]) -> Array:
        """For each entry, what `fact` gives for its score and its segment."""

    @abstractmethod
    def loss(self, loss: Loss[LabelledScore]) -> Array: ...

    def statistic(self, wanted: Statistic) -> Array:
        return self.per_score(lambda problem: problem.statistic(wanted))
