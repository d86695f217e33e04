"""Predictions that don't mean what they say: probabilities, quantiles, and a regression's level."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_eval.charts.wording import meaning_text, number_text, value_text
from polars_eval.inference import targets
from polars_eval.inference.pooling import Contrast
from polars_eval.inference.unpaired import Groups
from polars_eval.kernel.arrays import Array
from polars_eval.kinds import BINARY
from polars_eval.metrics.metric import OverExpected, Share
from polars_eval.questions.metrics import metrics, one_vs_all
from polars_eval.report import sentences
from polars_eval.report.differences import (
    SIGNIFICANCE,
    Difference,
    Outcome,
    Scope,
    Tests,
    adjusted,
    causes,
)
from polars_eval.report.sentences import Check, Finding, Link
from polars_eval.report.study import Study

NEARLY_AS_CLEAR = 0.9
"""A sentence is about all the scores if their statistic is this share of any pool's, or more."""


def check(study: Study, share: float) -> Check | None:
    has_scores = study.calibration is not None and study.can_answer(study.calibration)
    ideals = _against_ideals(study)
    if not (count := has_scores + bool(ideals)):
        return None
    found, tested = Outcome.of(ideals, share / count)
    findings = list(_of_ideals(study, found))
    if has_scores:
        scores = list(_scores(study))
        p_values = adjusted([each.contrast.p_value for each in scores], share / count)
        tested |= any(np.isfinite(own).any() for own in p_values)
        # This says more than `observed_expected` does, and has the same cause.
        findings = _of_scores(study, scores, p_values) or findings
    return Check("miscalibration" if has_scores else "systematic error", tested, findings, found)


class _Score(NamedTuple):
    """The tests of one score: that of a binary task, or of one class against the rest."""

    model: int
    label: str | None
    bins: pl.DataFrame
    chosen: Array
    contrast: Contrast


def _scores(study: Study) -> Iterator[_Score]:
    assert study.calibration is not None
    for model, state in enumerate(study.states()):
        table = study.calibration.answer(state).table
        has_classes = "class_label" in table.columns
        question = (one_vs_all if has_classes else metrics)(
            study.settings, ["prevalence"], study.ci
        )
        rates = question.answer(state).table
        for bins in (
            table.partition_by("class_label") if has_classes else [table] * bool(len(table))
        ):
            label = bins["class_label"][0] if has_classes else None
            rate = rates.filter(rates["class_label"] == label) if has_classes else rates
            sizes = bins["n"], bins.get_column("weight", default=bins["n"])
            each = _groups(bins, "observed_rate", *sizes)
            whole = _groups(rate, "prevalence", *(pl.Series([own.sum()]) for own in sizes))
            tests = targets.calibration(each, bins["mean_score"].to_numpy(), whole)
            yield _Score(model, value_text(label) if has_classes else None, bins, *tests)


def _groups(table: pl.DataFrame, name: str, rows: pl.Series, weight: pl.Series) -> Groups:
    columns = [*(table[name + end] for end in ("", "_low", "_high")), rows, weight]
    return Groups(*(column.cast(pl.Float64).to_numpy() for column in columns))


def _of_scores(study: Study, scores: list[_Score], p_values: list[Array]) -> list[Finding]:
    """One finding, on the clearest pool of bins. One class's error shows in the others too."""
    rate = BINARY.catalogue["prevalence"].example
    found: list[tuple[Difference, _Score, Array]] = []
    for score, own in zip(scores, p_values, strict=True):
        for at in np.flatnonzero(own < SIGNIFICANCE):
            contrast = score.contrast.take(int(at))
            metric = replace(rate, ideal=float(contrast.before))
            difference = Difference(metric, score.model, Scope(), contrast, own[at])
            found.append((difference, score, score.chosen[at]))
    if not found:
        return []

    def clarity(item: tuple[Difference, _Score, Array]) -> tuple[bool, bool, float]:
        each, _, chosen = item
        strength = each.strength / NEARLY_AS_CLEAR if chosen.all() else each.strength
        return not each.is_slight, each.model == study.leader, strength

    def words(each: Difference, score: _Score, chosen: Array) -> tuple[str, str]:
        bins, (promised, observed) = score.bins.filter(chosen), sentences.value_texts(each)
        span = "" if chosen.all() else f" from {bins['bin_low'][0]:g} to {bins['bin_high'][-1]:g}"
        whose = "" if score.label is None else f" of the class {score.label}"
        how = "slightly " * each.is_slight + ("too low" if each.is_rise else "too high")
        rows = study.unit.counted(int(bins["n"].sum()))
        account = f"they average {promised}, but the observed rate in those {rows} is {observed}."
        return f"Scores{whose}{span} are {how}", account

    lead, score, chosen = max(found, key=clarity)
    like = [item for item in found if item[0].is_slight == lead.is_slight]
    opposite = [item for item in like if item[1] is score and item[0].is_rise != lead.is_rise]
    details = [": ".join(words(*max(opposite, key=clarity)))] if opposite else []
    labels = [own.label for _, own, _ in like if own.model == lead.model and own is not score]
    if labels:
        details.append(f"Also miscalibrated: {sentences.in_words(map(str, labels))}.")
    if models := sorted({each.model for each, *_ in like} - {lead.model}):
        named = sentences.in_words(study.models[model] for model in models)
        details.append(f"Other miscalibrated models: {named}.")
    details.append("This matters where the scores are read as probabilities.")
    claim, account = words(lead, score, chosen)
    claim += sentences.of_model(study, lead.model)
    finding = sentences.finding(lead, claim, account, Link("all", (), "calibration"), details)
    # The pool was picked for its error, so it ranks lower the fewer of the rows it holds.
    size = lead.size * np.average(chosen, weights=score.bins["n"]) ** 0.5
    return [replace(finding, size=size, label=score.label)]


def _against_ideals(study: Study) -> list[Tests]:
    """The metrics that have an ideal value, such as `bias`, and the levels of the quantiles."""
    asked = {
        m.name: m for m in [*study.tested, *(study.quantiles.asked if study.quantiles else ())]
    }
    # The median of a skewed target is rightly below its mean, so only shares judge quantiles.
    is_median = bool(study.settings.levels) and "predicted" not in study.settings.names
    return [
        Tests(metric, model, (), pl.DataFrame(), targets.against_value(metric, state, metric.ideal))
        for metric in asked.values()
        if metric.ideal is not None and (isinstance(metric.form, Share) or not is_median)
        for model, state in enumerate(study.states())
    ]


def _what_is_off(difference: Difference) -> str:
    """What a metric that misses its ideal says of the predictions."""
    metric, is_rise = difference.metric, difference.is_rise
    too = "slightly " * difference.is_slight + "too"
    family, _, level = metric.name.partition("_")
    if family == "coverage":
        amount = "much" if is_rise else "little"
        return f"The {100 * float(level):g}% intervals cover {too} {amount}"
    if family == "below":
        return f"The {level} quantile is {too} {'high' if is_rise else 'low'}"
    if isinstance(metric.form, OverExpected):  # The scores are its denominator.
        return f"Scores are {too} {'low' if is_rise else 'high'} on average"
    return f"Predictions are {too} {'high' if is_rise else 'low'} on average"


def _of_ideals(study: Study, found: list[Difference]) -> Iterator[Finding]:
    """Values that tie with a right quantile raise a share, so only a low one is a problem."""

    def may_be_ties(each: Difference) -> bool:
        return isinstance(each.metric.form, Share) and each.is_rise

    for cause in causes(
        [e for e in found if not may_be_ties(e)] or found, study.headlines, study.leader
    ):
        lead = cause.lead
        claim = _what_is_off(lead) + sentences.of_model(study, lead.model)
        value = sentences.value_texts(lead)[1]
        account = f"{lead.metric.name} is {value}, and should be {lead.before:g}."
        details = [meaning_text(lead.metric)]
        others = [e for e in found if e.model == lead.model and e is not lead and not e.is_slight]
        if others:
            texts = (f"{each.metric.name} ({number_text(each.after)})" for each in others)
            details.append(f"Also off: {sentences.in_words(texts)}.")
        details += sentences.other_models(
            study, lead, (e for e in found if e.metric is lead.metric)
        )
        charts = (
            ["quantiles"] if isinstance(lead.metric.form, Share) else ["residuals", "calibration"]
        )
        link = Link("all", (), next(filter(study.can_draw, charts), ""))
        finding = sentences.finding(lead, claim, account, link, details)
        if may_be_ties(lead):
            details.append("Actual values that equal their quantile can cause this.")
            finding = replace(finding, is_problem=False)
        yield finding
