"""A model that is useless in every segment and period alike, which no other check would notice."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from polars_eval.inference import targets
from polars_eval.report import sentences
from polars_eval.report.differences import Outcome, Tests, causes
from polars_eval.report.sentences import Check, Finding, Link
from polars_eval.report.study import Study


class Bar(NamedTuple):
    """A model whose metric is surely below `lowest` is a problem."""

    lowest: float
    claim: str
    baseline: str
    chart: str


BARS = {
    "roc_auc": Bar(
        0.55, "The scores rank no better than chance, or barely", "chance gives 0.5", "roc"
    ),
    "kappa": Bar(
        0.05,
        "The predictions are no better than chance, or barely",
        "chance gives 0",
        "confusion_matrix",
    ),
    "r2": Bar(
        0, "The predictions are worse than a constant", "the mean gives 0", "predicted_vs_actual"
    ),
}


def check(study: Study, share: float) -> Check | None:
    tests = [
        Tests(metric, model, (), pl.DataFrame(), targets.against_value(metric, state, bar.lowest))
        for metric in [*study.tested, *(study.agreement.asked if study.agreement else ())]
        if (bar := BARS.get(metric.name)) and not metric.parts
        for model, state in enumerate(study.states())
    ]
    if not tests:
        return None
    found, tested = Outcome.of(tests, share)
    found, findings = [each for each in found if not each.is_rise], []
    for cause in causes(found, study.headlines, study.leader):
        lead, bar = cause.lead, BARS[cause.lead.metric.name]
        findings.append(
            Finding(
                bar.claim + sentences.of_model(study, lead.model),
                f"{lead.metric.name} is {sentences.value_texts(lead)[1]}, where {bar.baseline}.",
                Link("all", (), bar.chart if study.can_draw(bar.chart) else ""),
                sentences.other_models(study, lead, found),
                is_problem=True,
                size=float("inf"),
                p_adjusted=lead.p_adjusted,
            )
        )
    return Check(None, tested, findings, found)
