"""Confusion counts at many thresholds: the sweep, and the ROC and PR curves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs.arguments import require_size
from polars_eval.inputs.rows import PREDICTIONS, PROBABILITIES
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.metrics import request
from polars_eval.metrics.counts import COUNTS, FPR, PRECISION, RECALL
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.request import Asked
from polars_eval.state.arrays import Array, bounds_of, sum_by
from polars_eval.state.base import Counts, Scored, State
from polars_eval.state.cells import SEGMENT, mass_of
from polars_eval.state.needs import SCORES, Needs
from polars_eval.tables.question import Answer, Question, for_each_score


class Sweep(Counts):
    """The counts at each threshold of each segment."""

    def __init__(self, state: State, segment: Array, threshold: Array, *counts: Array) -> None:
        super().__init__(*counts)
        self.state, self.segment, self.threshold = state, segment, threshold

    @property
    def n(self) -> Array:
        return self.state.n[self.segment]

    @property
    def n_missing(self) -> Array:
        return self.state.n_missing[self.segment]

    @classmethod
    def descending(cls, scored: Scored, grid: Grid | None) -> Sweep:
        """At the grid's thresholds, or else at every distinct score."""
        state = scored.state
        if grid is None:
            levels = scored.ranking.levels()
            (tp, positives), (fp, negatives) = map(
                levels.climb, (levels.positives, levels.negatives)
            )
            return cls(state, levels.segment, levels.score, tp, fp, positives - tp, negatives - fp)
        width, scores = len(grid.edges), len(state.settings.scored or ())
        factors = {"segments": state.size, "thresholds": width} | (
            {"classes": scores} if scores else {}
        )
        require_size("The sweep", "Use fewer thresholds= or fewer segments.", **factors)
        cells, met = scored.histogram(grid)
        place = (2 * cells[SEGMENT].to_numpy() + cells["actual"].to_numpy()) * (width + 1) + met
        bins = sum_by(cells[mass_of(cells)].to_numpy(), place, state.size * 2 * (width + 1))
        bins = bins.reshape(state.size, 2, width + 1)
        above, below = bins[..., :0:-1].cumsum(-1), bins[..., :-1].cumsum(-1)[..., ::-1]
        counts = (side[:, label].ravel() for side in (above, below) for label in (1, 0))
        segment = np.repeat(np.arange(state.size), width)
        return cls(state, segment, np.tile(grid.edges[::-1], state.size), *counts)

    @property
    def bounds(self) -> Array:
        return bounds_of(self.segment, self.state.size)

    def take(self, at: Array) -> Sweep:
        columns = (self.segment, self.threshold, *self.counts)
        return Sweep(self.state, *(values.take(at) for values in columns))

    def ascending(self) -> Sweep:
        bounds = self.bounds
        mirror = np.repeat(bounds[:-1] + bounds[1:] - 1, np.diff(bounds))
        return self.take(mirror - np.arange(len(mirror)))

    def with_origin(self, scored: Scored, threshold: float) -> Sweep:
        """With a first row in each segment, at which nobody is flagged."""
        none = np.zeros(self.state.size, self.tp.dtype)
        added = (
            np.arange(self.state.size),
            threshold,
            none,
            none,
            scored.positives,
            scored.negatives,
        )
        columns, starts = (self.segment, self.threshold, *self.counts), self.bounds[:-1]
        return Sweep(
            self.state,
            *(
                np.insert(old, starts, np.asarray(new))
                for old, new in zip(columns, added, strict=True)
            ),
        )

    def table(self, metrics: Iterable[Metric]) -> pl.DataFrame:
        threshold = pl.Series("threshold", self.threshold, pl.Float64, nan_to_null=True)
        return pl.DataFrame([threshold, *(request.column(metric, self) for metric in metrics)])


def count_metrics(
    settings: Settings, verb: str, asked: Iterable[Asked], default: Sequence[str]
) -> list[Metric]:
    settings.require_scores(verb)
    metrics = request.resolve(settings, asked, default, kind="binary")
    parts = [part for metric in metrics for part in metric.named]
    if others := [part.name for part in parts if part.needs - {PREDICTIONS}]:
        raise EvalError(
            f"{verb} takes metrics of tp, fp, fn and tn, but {listing(others)} does not depend "
            "on a threshold. Ask for it with .metrics(...)."
        )
    if any(metric.name == "threshold" for metric in metrics):
        raise request.name_clash("threshold")
    return metrics


def grid_needs(grid: Grid | None) -> Needs:
    if grid is None:
        return frozenset({SCORES})
    return frozenset({grid, PROBABILITIES} if grid.spans_probabilities else {grid})


def threshold_sweep(
    settings: Settings, asked: Iterable[Asked], thresholds: Thresholds | None
) -> Question:
    default = ["accuracy", "precision", "recall", "specificity", "f1"]
    metrics = request.beside(COUNTS, count_metrics(settings, "threshold_sweep", asked, default))
    grid = None if thresholds is None else Grid.of(thresholds)

    def answer(scored: Scored) -> Answer:
        sweep = Sweep.descending(scored, grid).ascending()
        return Answer(sweep.segment, sweep.table(metrics))

    return Question(grid_needs(grid), for_each_score(answer))


def roc_curve(settings: Settings) -> Question:
    def answer(scored: Scored) -> Answer:
        sweep = Sweep.descending(scored, None).with_origin(scored, np.nan)
        return Answer(sweep.segment, sweep.table([FPR, RECALL]).rename({"recall": "tpr"}))

    settings.require_scores("roc_curve")
    return Question(grid_needs(None), for_each_score(answer))


def pr_curve(settings: Settings) -> Question:
    def answer(scored: Scored) -> Answer:
        sweep = Sweep.descending(scored, None)
        return Answer(sweep.segment, sweep.table([RECALL, PRECISION]))

    settings.require_scores("pr_curve")
    return Question(grid_needs(None), for_each_score(answer))
