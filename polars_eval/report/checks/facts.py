"""What any task has, sound or not: a leading model, missing labels, and its commonest mistakes."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_eval.charts.confusion import MOST_CLASSES
from polars_eval.charts.wording import count_text, number_text, number_texts, share_text, value_text
from polars_eval.inputs.models import MODEL
from polars_eval.questions import confusion as matrices
from polars_eval.report.checks.labels import left_out_text, what_is_missing
from polars_eval.report.sentences import Finding, Link, in_words, of_model
from polars_eval.report.study import Study
from polars_eval.state.binary import BinaryState
from polars_eval.state.multiclass import MulticlassState

FEW_FLAGGED = 0.1
"""A model flags few rows if they are under this share of the actual positives."""
SELDOM = 0.5
"""A class is seldom found if its recall is surely under this share of the model's accuracy."""


def leader(study: Study) -> Iterator[Finding]:
    """The tests are the leaderboard's own. A leader is no problem, so they keep their level."""
    if study.standings is None or study.leaderboard is None:
        return
    table = study.standings.with_columns(pl.col(MODEL).to_physical()).drop_nulls("verdict")
    if table.height < 2:
        return
    (first, second, *_), metric = table.rows(named=True), study.leaderboard.metric.name

    def named(verdict: str) -> list[str]:
        return [study.models[model] for model in table.filter(verdict=verdict)[MODEL]]

    texts = number_texts(first["value"], second["value"])
    own, rival = (study.models[row[MODEL]] for row in (first, second))
    account = f"{metric} is {texts[0]} for {own}, against {texts[1]} for {rival}."
    link = Link("models", (), "leaderboard")
    if first["verdict"] == "best":
        p_adjusted = max(table["p_adjusted"].drop_nulls())
        yield Finding(f"The best model is {named('best')[0]}", account, link, p_adjusted=p_adjusted)
    else:
        details = [f"The evidence can't separate {in_words(named('contender'))}."]
        details += [f"Surely not the best: {in_words(worse)}."] if (worse := named("worse")) else []
        yield Finding("No model is clearly the best", account, link, details)


def left_out(study: Study) -> Iterator[Finding]:
    state, unit = study.states()[0], study.unit
    if not state.n[0]:
        lacking = f"every one is left out, as {what_is_missing(study)} are missing."
        reason = lacking if state.n_missing[0] else "the data is empty."
        claim = f"There are no {unit.plural} to judge"
        yield Finding(claim, reason, Link("all"), is_problem=True, size=math.inf)
    elif state.n_missing[0]:
        account = f"this leaves out {left_out_text(study)}."
        yield Finding(f"Some {what_is_missing(study)} are missing", account, Link("all"))


def few_flagged(study: Study) -> Iterator[Finding]:
    """With rare positives, the default threshold often lies above nearly every score."""
    state = study.states()[study.leader]
    if not isinstance(state, BinaryState) or not study.can_draw("confusion_matrix"):
        return
    flagged, positives = (state.tp + state.fp)[0], (state.tp + state.fn)[0]
    if flagged < FEW_FLAGGED * positives:
        claim = f"{'Few rows are' if flagged else 'No row is'} predicted positive"
        recall = number_text(state.tp[0] / positives)
        account = f"recall is {recall}, whatever the accuracy. A threshold may be too high."
        link = Link("all", (), "confusion_matrix")
        yield Finding(claim + of_model(study, study.leader), account, link)


def seldom_found(study: Study) -> Iterator[Finding]:
    """A small class can fail with no effect on the accuracy, or on the most frequent confusions."""
    if study.classes is None or study.confidence is None:
        return
    table = study.classes[0].drop_nulls("recall_high")
    if table.is_empty():
        return
    accuracy = float(np.average(table["recall"], weights=table["support"]))
    weak = table.filter(pl.col("recall_high") < SELDOM * accuracy).sort("recall_high")
    if weak.is_empty():
        return
    first, *others = weak.rows(named=True)
    label, (own, usual) = value_text(first["class_label"]), number_texts(first["recall"], accuracy)
    texts = (f"{value_text(row['class_label'])} ({number_text(row['recall'])})" for row in others)
    how, size = "seldom" if first["recall"] else "never", _amount(study, first["support"])
    yield Finding(
        f"The class {label} is {how} found{of_model(study, study.leader)}",
        f"recall is {own} on {size}, against an accuracy of {usual} on all the classes.",
        Link("classes"),
        [f"Also seldom found: {in_words(texts)}."] * bool(others),
        label=label,
    )


def _amount(study: Study, count: int) -> str:
    weighted = study.settings.weighted
    return f"a weight of {count_text(count)}" if weighted else study.unit.counted(count)


def confusions(study: Study) -> pl.DataFrame | None:
    """The leading model's mistakes between classes, the most frequent first."""
    state = study.states()[study.leader]
    if not isinstance(state, MulticlassState):
        return None
    table = matrices.multiclass("actual", zeros=False).answer(state).table
    table = table.filter(pl.col("actual") != pl.col("predicted"))
    table = table.with_columns(of_mistakes=pl.col("count") / pl.sum("count"))
    return table.sort("count", descending=True, maintain_order=True) if table.height else None


def most_frequent_confusion(study: Study) -> Iterator[Finding]:
    if (table := confusions(study)) is None:
        return

    def pair(row: dict[str, object]) -> str:
        return f"{value_text(row['actual'])} taken for {value_text(row['predicted'])}"

    first, *others = table.head(3).rows(named=True)
    claim = f"The most frequent confusion{of_model(study, study.leader)} is {pair(first)}"
    count = _amount(study, first["count"])
    shares = share_text(first["share"]), share_text(first["of_mistakes"])
    account = f"{count}, or {shares[0]} of that class and {shares[1]} of all the mistakes."
    then = in_words(f"{pair(row)} ({count_text(row['count'])})" for row in others)
    state = study.states()[study.leader]
    fits = (
        study.can_draw("confusion_matrix")
        and isinstance(state, MulticlassState)
        and len(state.labels) <= MOST_CLASSES
    )
    link = Link("all", (), "confusion_matrix") if fits else Link("confusions")
    yield Finding(claim, account, link, [f"Next: {then}."] * bool(then))
