"""Changes over the periods of `time`, in all the data and in each of the largest segments."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.charts.periods import Periods
from polars_eval.charts.segments import PERIOD
from polars_eval.charts.wording import value_text
from polars_eval.inference.changes import Reading
from polars_eval.inference.estimate import rows_in
from polars_eval.inference.pooling import Parts
from polars_eval.inference.trends import Course, Series
from polars_eval.kernel.arrays import Array
from polars_eval.metrics.metric import Metric
from polars_eval.report import sentences
from polars_eval.report.differences import SIGNIFICANCE, Difference, Outcome, Scope, adjusted
from polars_eval.report.sentences import Check, Link
from polars_eval.report.study import Study
from polars_eval.sources.source import Names, Snapshot
from polars_eval.state.base import State

MOST_SEGMENTS = 20
"""So many of each slicing's largest segments are followed over time."""
BLOCK_ROWS = 20
"""Periods are merged until the metrics' denominators have about this many rows in each."""


class Block(NamedTuple):
    """Consecutive periods that are tested as one."""

    first: object
    last: object


class Timeline(NamedTuple):
    """One segment's blocks in order, and their places in the state of all segments and blocks."""

    scope: Scope
    blocks: list[Block]
    places: Array
    """It ends with the place of the rows that have no time, if there are any."""


def timelines(
    study: Study, names: Names, metrics: Sequence[Metric[Any]]
) -> tuple[Sequence[State], list[Timeline]]:
    """Each model's state of all the segments and blocks, and the timeline of each segment."""
    of_segments, finer = study.snapshot.slice(names), (*names, PERIOD)
    state = of_segments.states[0]
    followed = np.sort(np.argsort(-state.n, kind="stable")[:MOST_SEGMENTS])
    keys = study.snapshot.slice(finer).keys
    periods = keys[PERIOD].drop_nulls().unique().sort()
    # The keys are sorted, so the periods of a segment are consecutive.
    segment = keys[:, :-1].to_struct().rle_id().to_numpy() if names else np.zeros(len(keys), int)
    chosen = np.isin(segment, followed)
    snapshot = study.snapshot.only(finer, chosen)

    rows = min((rows_in(metric, state)[followed].sum() for metric in metrics), default=0)
    length = _block_length(rows / max(len(followed), 1), len(periods))
    place = keys[PERIOD].rank("dense").cast(pl.Int64) - 1
    block = (place // length).fill_null(len(periods))
    pairs = pl.DataFrame({"segment": segment, "block": block}).filter(chosen)
    if length > 1:
        merged = [each.rolled_up(pairs) for each in snapshot.reduced(finer)]
        finer, pairs = tuple(pairs.columns), merged[0].segments
        snapshot = Snapshot(snapshot.models, snapshot.needs, {finer: merged})
    values = periods.to_list()
    spans = (values[at : at + length] for at in range(0, len(values), length))
    blocks = [Block(span[0], span[-1]) for span in spans]
    found = []
    for number in followed:
        places = np.flatnonzero(pairs["segment"] == number)
        dated = [blocks[at] for at in pairs["block"][places] if at < len(blocks)]
        found.append(Timeline(Scope.of(of_segments.keys, names, int(number)), dated, places))
    return snapshot.slice(finer).states, found


def _block_length(rows: float, periods: int) -> int:
    """How many periods to merge, for a segment with so many rows. Four blocks always remain."""
    return max(min(math.ceil(BLOCK_ROWS * periods / max(rows, 1)), periods // 4), 1)


def over_time(
    study: Study,
    names: Sequence[Names],
    subjects: Sequence[tuple[Metric[Any], int]],
    read: Callable[[Metric[Any], State], Reading],
    reading: Callable[[Metric[Any], Names, int], Reading],
    share: float,
    words: Callable[[Difference], tuple[str, str]] = sentences.value_texts,
) -> Outcome:
    """Test each of these metrics and models in the segments of these slicings."""

    def every_series() -> Iterator[tuple[Metric[Any], int, Timeline, Series]]:
        for own in names:
            states, found = timelines(study, own, [metric for metric, _ in subjects])
            for metric, model in subjects:
                blocks, segments = read(metric, states[model]), reading(metric, own, model)
                for line in found:
                    whole = Reading.gathered([segments], np.array([line.scope.number]))
                    parts = Parts.of(metric, Reading.gathered([blocks], line.places), whole)
                    yield metric, model, line, Series(parts, len(line.blocks))

    assert study.periods is not None
    tests, found = list(every_series()), []
    (p_values,) = adjusted([np.array([series.p_value() for *_, series in tests])], share)
    for (metric, model, line, series), p_adjusted in zip(tests, p_values, strict=True):
        if p_adjusted < SIGNIFICANCE:
            course = series.course()
            bare = metric, model, line.scope, course.contrast, p_adjusted
            account = _account(course, line.blocks, study.periods, *words(Difference(*bare)))
            found.append(Difference(*bare, *account, course.shape == "spell"))
    return Outcome(found, bool(np.isfinite(p_values).any()))


def _account(
    course: Course, blocks: list[Block], periods: Periods, before: str, after: str
) -> tuple[str, str]:
    """Words that continue "it fell", and a sentence with any dates that they leave out."""

    def during(span: tuple[int, int]) -> str:
        return _span_text(blocks[span[0]].first, blocks[span[1]].last, periods)

    if course.before is None:
        return f"to {after} {during(course.after)}, from {before} at other times.", ""
    if course.shape == "step":
        first = blocks[course.after[0]].first
        return f"from {before} to {after}, starting {_span_text(first, first, periods)}.", ""
    dates = f"These are its values {during(course.before)}, and {during(course.after)}."
    return f"from {before} early on to {after} lately.", dates


def _span_text(first: object, last: object, periods: Periods) -> str:
    ends = " to ".join(dict.fromkeys(map(_period_text, (first, last))))
    if periods.unit not in (None, "day"):
        return f"in the {periods.unit}{'s' * (first != last)} of {ends}"
    if isinstance(first, date):
        return f"on {ends}" if first == last else f"from {ends}"
    return f"where {periods.name} is {ends}"


def _period_text(period: object) -> str:
    if isinstance(period, datetime):
        is_midnight = period.time() == time()
        return str(period.date() if is_midnight else period.replace(tzinfo=None))
    return value_text(period)


def check(study: Study, share: float) -> Check | None:
    if study.periods is None:
        return None
    # All the data has half of the share, so that many segments don't drown it.
    groups = [own for own in (study.slicings[:1], study.slicings[1:]) if own]
    outcomes = [
        over_time(study, own, study.subjects, study.measure, study.reading, share / len(groups))
        for own in groups
    ]
    found = [each for outcome in outcomes for each in outcome.differences]

    def link(lead: Difference) -> Link:
        return Link("time", lead.scope.names, lead.metric.name)

    findings = list(sentences.of_changes(study, found, "over time", link))
    tested = any(outcome.tested for outcome in outcomes)
    return Check("a decline over time", tested, findings, found)
