"""Several models in order of one metric, and which of them are surely not the best."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference import paired
from polars_eval.inference.contest import Contest, resampled_errors
from polars_eval.inference.intervals import CI, Confidence
from polars_eval.inference.multiplicity import against_the_leader
from polars_eval.inputs.models import MODEL, names_of
from polars_eval.inputs.segments import keys_at, with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, as_series
from polars_eval.kernel.threads import interruptible
from polars_eval.metrics.metric import Metric
from polars_eval.questions import request
from polars_eval.questions.question import Question, Slice, frame, stacked
from polars_eval.state.base import State

USUAL = ("roc_auc", "accuracy", "rmse")
"""Models are ranked by the first of these among a task's defaults, or else by its first default."""
MOST_LEADERS = paired.MOST_STREAMED
"""A test reads every kept row. With more leaders than this, each one's segments are set apart
first, so that the time does not grow with the square of the number of models."""


class Standings(NamedTuple):
    """The models in some segments. Each array is indexed by model, and then by segment."""

    n: Array
    value: Array
    low: Array
    high: Array
    behind: Array
    rank: Array
    """1 for the best. Tied models share the higher rank, and an undefined value has NaN."""
    p_value: Array
    """The p-value of the test against the leader. The leader's own is NaN."""

    @classmethod
    def joined(cls, parts: Iterable[Standings]) -> Standings:
        return cls(*(np.concatenate(own, axis=1) for own in zip(*parts, strict=True)))


class Leaderboard(Question):
    def __init__(self, models: Sequence[Settings], asked: str | None, ci: CI) -> None:
        self.names = names_of(models)
        if not self.names:
            raise EvalError(
                "leaderboard ranks several models, and this task has one. Give its score= or "
                'predicted= a list, a selector or a mapping, as in score=["old", "new"].'
            )
        self.metric, self.confidence = _ranked_by(models[0], asked), Confidence.of(ci, models[0])
        needs = self.metric.needs | paired.needs_for(self.metric, self.confidence, len(models))
        needs |= self.confidence.needs([self.metric])
        super().__init__("leaderboard", needs, [self.metric])

    def result_of_models(self, slices: Sequence[Slice]) -> pl.DataFrame:
        return self.result(slices)

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        slices = list(slices)
        found = Standings.joined(self.standings(each.states) for each in slices)
        is_overall = np.concatenate([np.full(s.states[0].size, s.is_overall) for s in slices])
        adjusted = adjusted_p_values(found, is_overall)
        model = np.argsort(found.rank, axis=0, kind="stable").T.ravel()
        at = model, np.repeat(np.arange(len(is_overall)), len(self.names))
        numbers = {name: getattr(found, name)[at] for name in ("n", "value", "low", "high")}
        table = pl.DataFrame(
            [
                pl.Series(MODEL, self.names, pl.Enum(self.names)).gather(model),
                as_series("rank", found.rank[at]).cast(pl.Int64),
                *frame(**numbers, behind=found.behind[at], p_adjusted=adjusted[at]),
                self._verdicts(found, adjusted, at),
            ]
        )
        keys = stacked([each.keys for each in slices])
        return with_keys(keys_at(keys, at[1]), table)

    def standings(self, states: Sequence[State]) -> Standings:
        metric, confidence = self.metric, self.confidence
        contest = Contest(metric, states, confidence)
        value = np.where(np.isfinite(contest.values), contest.values, np.nan)
        merit = value if metric.direction == "higher" else -value
        ahead = sum(own - merit > contest.rounding(own, merit) for own in merit)
        rank = np.where(np.isnan(value), np.nan, 1.0 + ahead)
        leader = (rank == 1).argmax(axis=0)
        behind = np.where(rank == 1, 0.0, np.fmax.reduce(merit) - merit)
        ends = []
        for index, state in enumerate(states):
            drawn = confidence.drawn([metric], state, Metric.estimate).get(metric.name)
            found = None if contest.estimates is None else contest.estimates[index]
            ends.append(confidence.bounds(metric, state, drawn, found))
        low, high = np.stack(ends, axis=1)
        n = np.stack([state.n for state in states])
        return Standings(n, value, low, high, behind, rank, self._p_values(contest, leader))

    def _p_values(self, contest: Contest, leader: Array) -> Array:
        """Each model against its segment's leader. Only pairs with a leader in them are tested."""
        leaders, count = set(leader.tolist()), len(self.names)
        found = np.full(contest.values.shape, np.nan)
        if len(leaders) > MOST_LEADERS and contest.states[0].kept:
            for chosen in (leader == own for own in leaders):
                rows = np.flatnonzero(chosen.take(contest.states[0].row_segments))
                states = [state.only(chosen, rows) for state in contest.states]
                led = Contest(self.metric, states, self.confidence)
                found[:, chosen] = self._p_values(led, leader[chosen])
            return found
        pairs = [(a, b) for b in range(count) for a in range(b) if leaders & {a, b}]
        errors = resampled_errors([self.metric], contest.states, pairs, self.confidence)
        for index, pair in enumerate(interruptible(pairs)):
            error = errors[self.metric.name][index] if errors else None
            p_value = contest.test(pair, error).p_value
            for own, other in pair, pair[::-1]:
                np.copyto(found[own], p_value, where=leader == other)
        return found

    def _verdicts(self, found: Standings, adjusted: Array, at: tuple[Array, Array]) -> pl.Series:
        worse = (adjusted < 1 - self.confidence.level) & (found.behind > 0)
        judged = ~np.isnan(found.value) & self.metric.has_interval
        alone = (judged & ~worse).sum(axis=0) == 1
        code = np.select([~judged, worse, np.broadcast_to(alone, worse.shape)], [0, 1, 2], 3)
        return pl.Series("verdict", [None, "worse", "best", "contender"]).gather(code[at])


def adjusted_p_values(found: Standings, is_overall: Array) -> Array:
    """The p-values, adjusted for the whole table.

    The rows for all the data get half of the level, so that many segments don't drown them.
    """
    adjusted, models = np.full(found.p_value.shape, np.nan), (~np.isnan(found.value)).sum(axis=0)
    families = [own for own in (is_overall, ~is_overall) if own.any()]
    for own in families:
        adjusted[:, own] = len(families) * against_the_leader(found.p_value[:, own], models[own])
    return np.asarray(np.minimum(adjusted, 1))


def _ranked_by(settings: Settings, asked: str | None) -> Metric[Any]:
    ranking = {m.name: m for m in request.resolve(settings, ()) if m.direction is not None}
    usual = next(name for name in (*USUAL, *ranking) if name in ranking)
    metrics = request.resolve(settings, [usual if asked is None else asked])
    if len(metrics) != 1:
        raise EvalError(f"leaderboard ranks by one metric, as in leaderboard({usual!r}).")
    if metrics[0].direction is None:
        raise EvalError(
            f"leaderboard needs a metric for which higher or lower is better, such as {usual!r}, "
            f"and {metrics[0].name!r} has no direction. Use .metrics(..., ci=0.95) to see it for "
            "each model."
        )
    return metrics[0]
