"""Intervals along a sweep of thresholds, and in the bins of a calibration table."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import polars as pl

from polars_eval.inference import counts, joint
from polars_eval.inference.counts import CountModel
from polars_eval.inference.estimate import widened
from polars_eval.inference.intervals import Confidence, around, estimate
from polars_eval.kernel.arrays import Array, fold_runs, sum_by
from polars_eval.kernel.threads import interruptible
from polars_eval.metrics.counts import PRECISION, RECALL, SELECTION_RATE
from polars_eval.metrics.metric import Metric, linked
from polars_eval.state.binary import BinaryState
from polars_eval.state.columns import kept_score
from polars_eval.state.counts import Counts
from polars_eval.state.needs import Needs
from polars_eval.state.problems import BinaryProblem
from polars_eval.state.sweep import Sweep

THRESHOLDS_AT_A_TIME = 1 << 14


def needs_for(confidence: Confidence | None) -> Needs:
    """Intervals that allow for clusters need every row's score and label."""
    return Needs(ranking=True, clusters=True) if confidence and confidence.clustered else Needs()


def add_intervals(
    sweep: Sweep, squared: Sweep | None, problem: BinaryProblem, confidence: Confidence
) -> None:
    """Give the sweep its `ends`. `squared` is the same sweep in squared weights, if there are any.

    With clusters, each metric has one design effect in each segment, which is taken at the
    threshold where recall is nearest to a half, or the selection rate if it needs no label.
    """

    @cache
    def halfway(label_free: bool) -> BinaryState:
        own = problem.with_unlabelled if label_free else problem
        state, share = own.state, (SELECTION_RATE if label_free else RECALL).formula(sweep)
        distance = np.nan_to_num(abs(share - 0.5))
        nearest = fold_runs(np.minimum, distance, sweep.bounds)[sweep.segment]
        at, thresholds = np.flatnonzero(distance <= nearest + 1e-12), np.full(state.size, np.inf)
        np.minimum.at(thresholds, sweep.segment[at], sweep.threshold[at])
        score, segment = state.kept[kept_score(problem.index)], state.row_segments
        flagged = score >= thresholds.astype(score.dtype).take(segment)
        return BinaryState.of_rows(state, state.size, segment, own.truth(), flagged)

    def critical_values(metric: Metric[Any]) -> Array:
        """One for each segment. A formula over two sets of rows takes the largest of its parts'."""
        if len({part.label_free for part in metric.named}) > 1:
            parts = (part for part in metric.parts if part.has_interval)
            return np.max(list(map(critical_values, parts)), axis=0)  # type: ignore[no-any-return]
        return widened(confidence.z, estimate(metric, halfway(metric.label_free)).design)

    @cache
    def ends(metric: Metric[Any]) -> Array:
        if not metric.has_closed_form:
            return np.full((2, len(sweep.segment)), np.nan)
        reach = np.array(confidence.z)
        if confidence.clustered:
            reach = critical_values(metric)[sweep.segment]
        if joint.is_needed(metric, sweep):
            found = _joint_intervals(metric, sweep, squared, reach)
        else:
            model = CountModel(metric, metric.basis(sweep), squared and metric.basis(squared))
            found = linked(None if model.form is None else model.form.link, model.interval(reach))
        return around(1.0 * metric.estimate(sweep), found, metric)

    sweep.ends = ends


def _joint_intervals(metric: Metric[Any], sweep: Sweep, squared: Sweep | None, z: Array) -> Array:
    """`JointModel` takes dozens of working arrays, so it gets a few thresholds at a time."""
    found, z = np.empty((2, len(sweep.segment))), np.broadcast_to(z, sweep.segment.shape)
    for start in interruptible(range(0, len(z), THRESHOLDS_AT_A_TIME)):
        at = np.arange(start, min(start + THRESHOLDS_AT_A_TIME, len(z)))
        model = joint.JointModel(metric, sweep.take(at), squared and squared.take(at))
        found[:, at] = model.interval(z[at])
    return found


def rates_in_bins(
    problem: BinaryProblem, confidence: Confidence, bins: pl.DataFrame, sums: list[Array]
) -> Array:
    """The interval of the share of positives in each bin, as the precision of flagging that bin.

    `bins` has each bin's `segment` and `bin_low`, in ascending order. `sums` are the weights of its
    positives and of its negatives, and then the same in squared weights.
    """
    state, segment = problem.state, bins["segment"].to_numpy()

    def flagging(tp: Array, fp: Array) -> Counts:
        fn, tn = (
            np.maximum(sum_by(own, segment, state.size)[segment] - own, 0) for own in (tp, fp)
        )
        return Counts(tp, fp, fn, tn)

    reach = np.array(confidence.z)
    if confidence.clustered and bins.height:
        score = state.kept[kept_score(problem.index)].astype(np.float64).clip(0, 1)
        rows = pl.DataFrame({"segment": state.row_segments.astype(np.int64), "bin_low": score})
        found = (
            rows.with_row_index("row")
            .sort("bin_low")
            .join_asof(
                bins.with_row_index("bin"), on="bin_low", by="segment", check_sortedness=False
            )
        )
        place = found.sort("row")["bin"].fill_null(0).cast(pl.Int64).to_numpy()
        binned = BinaryState.of_rows(
            state, bins.height, place, problem.truth(), np.ones(len(place), bool)
        )
        reach = widened(confidence.z, counts.estimate(PRECISION, binned).design)
    own = flagging(*sums[:2])
    model = CountModel(PRECISION, own, flagging(*sums[2:]) if state.settings.weighted else None)
    return around(PRECISION.estimate(own), model.interval(reach), PRECISION)
