"""Segments that do worse than the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from polars_eval.inference.changes import Reading
from polars_eval.inference.pooling import Parts
from polars_eval.metrics.metric import Metric
from polars_eval.report import sentences
from polars_eval.report.differences import Difference, Outcome, Tests, causes
from polars_eval.report.sentences import Check, Link
from polars_eval.report.study import Study
from polars_eval.sources.source import Names


def against_the_rest(
    study: Study,
    subjects: Sequence[tuple[Metric[Any], int]],
    reading: Callable[[Metric[Any], Names, int], Reading],
    share: float,
) -> Outcome:
    """Test each of these metrics and models in every segment of every slicing."""
    tests = []
    for names in study.slicings[1:]:
        keys = study.snapshot.slice(names).keys
        for metric, model in subjects:
            parts = Parts.of(metric, reading(metric, names, model), reading(metric, (), model))
            tests.append(Tests(metric, model, names, keys, parts.against_rests()))
    return Outcome.of(tests, share)


def check(study: Study, share: float) -> Check | None:
    if len(study.slicings) == 1:
        return None
    found, tested = against_the_rest(study, study.subjects, study.reading, share)
    findings = []
    for cause in causes((e for e in found if e.verdict == "worse"), study.headlines, study.leader):
        lead = cause.lead
        rest, own = sentences.value_texts(lead)
        how = "slightly worse" if lead.is_slight else "worse"
        claim = f"{lead.scope.text} does {how} than the rest"
        rows = study.unit.counted(study.states(lead.scope.names)[0].n[lead.scope.number])
        details = sentences.details(study, lead, found)
        if peers := sentences.in_words(map(_peer_text, cause.peers)):
            details.append(f"Other segments that do worse: {peers}.")
        findings.append(
            sentences.finding(
                lead,
                claim + sentences.of_model(study, lead.model),
                f"{lead.metric.name} is {own} in its {rows}, against {rest} in the other segments.",
                Link("segments", lead.scope.names, lead.metric.name),
                details,
            )
        )
    return Check("a segment that does worse than the rest", tested, findings, found)


def _peer_text(peer: Difference) -> str:
    return f"{peer.scope.text} ({peer.metric.name} {sentences.value_texts(peer)[1]})"
