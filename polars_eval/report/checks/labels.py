"""Labels or predictions that are missing from some segments or periods more than from others."""

from __future__ import annotations

from typing import Any

import numpy as np

from polars_eval.charts.wording import share_text
from polars_eval.inference.changes import Reading, Values
from polars_eval.inference.estimate import Z95, wilson
from polars_eval.inference.influence import Records
from polars_eval.inference.unpaired import Groups
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.metric import Metric, Share, share
from polars_eval.report.checks.segments import against_the_rest
from polars_eval.report.checks.time import over_time
from polars_eval.report.differences import Difference, causes
from polars_eval.report.sentences import Check, Finding, Link, in_words
from polars_eval.report.study import Study
from polars_eval.sources.source import Names
from polars_eval.state.base import State
from polars_eval.state.columns import ROWS

SLIGHT = 0.05
"""A smaller gap in the share that is left out is not worth a finding."""


def _all_rows(state: State) -> Array:
    return state.sum(ROWS)


LEFT_OUT: Metric[State] = share(
    "share left out",
    "The share that lacks a label or a prediction.",
    "lower",
    Share(lambda state: state.n_missing, _all_rows, binary=False),
)


def what_is_missing(study: Study) -> str:
    unscored = study.unscored
    if unscored is None or 0 < unscored < study.states()[0].n_missing[0]:
        return "labels or predictions"
    return "predictions" if unscored else "labels"


def left_out_text(study: Study) -> str:
    state = study.states()[0]
    return f"{study.unit.counted(state.n_missing[0])} ({share_text(LEFT_OUT.estimate(state)[0])})"


def check(study: Study, share: float) -> Check | None:
    by_segment, by_time = len(study.slicings) > 1, study.periods is not None
    whole = study.states()[0]
    if not (whole.n_missing.any() and whole.n.any() and (by_segment or by_time)):
        return None
    # The clusters of the rows left out are not read. At worst, each cluster goes missing whole.
    records, cluster_size = Records.of(whole, False), 1.0
    if records.clusters is not None:
        cluster_size = np.fmax(
            ratio(records.by_unit(records.whole), records.by_row(records.whole)), 1
        )[0]

    def read(metric: Metric[Any], state: State) -> Reading:
        value, rows = metric.estimate(state), 1.0 * _all_rows(state)
        low, high = wilson(value, ratio(Z95**2 * cluster_size, rows))
        values = Values(value, low, high, 0 * rows, np.nan * rows, rows, rows)
        return Reading(values, Groups(value, low, high, rows, rows), bounded=True)

    def reading(metric: Metric[Any], names: Names, model: int) -> Reading:
        return read(metric, study.states(names)[model])

    subjects, share, outcomes = [(LEFT_OUT, 0)], share / (by_segment + by_time), {}
    if by_segment:
        outcomes["segments"] = against_the_rest(study, subjects, reading, share)
    if by_time:
        outcomes["time"] = over_time(study, [()], subjects, read, reading, share, _share_texts)
    findings, missing = [], what_is_missing(study)
    for section, (found, _) in outcomes.items():
        # Over time, a share that fell shows that the earlier periods are the thin ones.
        wide = [e for e in found if abs(e.after - e.before) >= SLIGHT and (e.is_rise or e.account)]
        for cause in causes(wide, [], 0):
            lead, (rest, own) = cause.lead, _share_texts(cause.lead)
            where, account = _when(lead), f"the share left out went {lead.account}"
            if section == "segments":
                where = f"in {lead.scope.text}"
                account = (
                    f"{own} of its {study.unit.plural} are left out, against {rest} elsewhere."
                )
            peers = in_words(f"{e.scope.text} ({share_text(e.after)})" for e in cause.peers)
            details = [lead.dates] * bool(lead.dates) + [f"Also in {peers}."] * bool(peers)
            details.append(f"In all, this leaves out {left_out_text(study)}.")
            details.append("Those that remain may not be typical.")
            affected = lead.contrast.rows_after / _all_rows(whole)[0]
            findings.append(
                Finding(
                    f"More {missing} are missing {where}",
                    account,
                    Link(section, lead.scope.names, LEFT_OUT.name),
                    details,
                    is_problem=True,
                    size=float(abs(lead.after - lead.before) * affected),
                    p_adjusted=lead.p_adjusted,
                )
            )
    found = [each for outcome in outcomes.values() for each in outcome.differences]
    tested = any(outcome.tested for outcome in outcomes.values())
    return Check(f"{missing} that are missing unevenly", tested, findings, found)


def _when(change: Difference) -> str:
    if change.is_passing:
        return "for a while" if change.is_rise else "at most times"
    return "lately" if change.is_rise else "early on"


def _share_texts(difference: Difference) -> tuple[str, str]:
    return share_text(difference.before), share_text(difference.after)
