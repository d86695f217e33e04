"""Searching the sweep of every score, without ever holding it whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from polars_eval.kernel.arrays import Array
from polars_eval.kernel.curves import Curve, kept_points
from polars_eval.kernel.ranking import Ranking
from polars_eval.kernel.threads import in_threads
from polars_eval.state.needs import Needs
from polars_eval.state.problems import BinaryProblem
from polars_eval.state.sweep import Sums, Sweep, ranking_for, sums_of


class Shortlister:
    """Passes over a sweep a block at a time, which keeps its arrays in cache and its memory flat.

    With `squared`, each sweep comes with a second one, in squared weights.
    """

    def __init__(self, problem: BinaryProblem, needs: Needs, squared: bool) -> None:
        self.state = problem.state
        self.rankings = [ranking_for(problem, needs, own) for own in (False, True)[: 1 + squared]]
        self.totals: list[Sums] = [{"": (problem.positives, problem.negatives)}]
        # Float sums round, so take the totals from the curve's end: fn and tn then reach 0.
        if self.state.settings.weighted or needs.unlabelled or needs.value:
            self.totals = [_ends_of(ranking, self.state.size) for ranking in self.rankings]

    def _sweeps(self, curves: Sequence[Curve], scores: Array) -> list[Sweep]:
        def sweep(points: Curve, totals: Sums) -> Sweep:
            def rest(name: str, side: int, above: Array) -> Array:
                return np.asarray(points.of_segment(totals[name][side]) - above)

            return Sweep.from_sums(self.state, points, scores, rest)

        return list(map(sweep, curves, self.totals))

    def where(self, choose: Callable[..., Array], threaded: bool = True) -> list[Sweep]:
        """The sweeps at inf, which flags nobody, and then at the scores that `choose` keeps.

        `choose` gets one block of each sweep, with NaN for the thresholds, which are slow to look
        up, and gives a mask. The first and the last score that a segment has in a block are always
        kept.
        """

        def chosen(block: Sequence[Callable[[], Curve]]) -> list[Curve]:
            curves = [finish() for finish in block]
            if not len(curves[0].segment):
                return curves
            unknown = np.broadcast_to(np.nan, len(curves[0].segment))
            with np.errstate(all="ignore"):  # Each thread has its own setting.
                at = kept_points(curves[0], choose(*self._sweeps(curves, unknown)))
            return [points.take(at) for points in curves]

        blocks = zip(*(ranking.curve_in_blocks() for ranking in self.rankings), strict=True)
        kept = in_threads(chosen, blocks) if threaded else map(chosen, blocks)
        curves = list(map(Curve.joined, zip(*kept, strict=True)))
        if curves:
            sweeps = self._sweeps(curves, self.rankings[0].scores_at(curves[0]))
        else:
            sweeps = [Sweep.at_points(self.state, own, own.curve()) for own in self.rankings]
        return [sweep.with_origin(np.inf) for sweep in sweeps]


def _ends_of(ranking: Ranking, size: int) -> Sums:
    """The sums at which each segment's curve ends."""
    points = ranking.curve(lambda block: np.zeros(len(block.segment), bool))
    last, ends = points.take(points.bounds[1:] - 1), {}
    for name, (tp, fp) in sums_of(last).items():
        ends[name] = np.zeros(size, tp.dtype), np.zeros(size, fp.dtype)
        ends[name][0][last.segment], ends[name][1][last.segment] = tp, fp
    return ends
