"""A finding, and the words for the differences behind it. They are plain text, never markup."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from polars_eval.charts.wording import number_texts
from polars_eval.report.differences import Difference, causes
from polars_eval.report.study import Study, is_of_the_data
from polars_eval.sources.source import Names

MOST_NAMED = 3


class Link(NamedTuple):
    """What a chart or a table shows. The page gives each an anchor that holds no user's text."""

    section: str
    names: Names = ()
    subject: str = ""
    """The name of a metric or of a chart. A table has none."""


@dataclass(frozen=True)
class Finding:
    claim: str
    """A few words, which `account` continues to a sentence with the size of the effect."""
    account: str
    link: Link
    details: Sequence[str] = ()
    is_problem: bool = False
    size: float = 0
    p_adjusted: float | None = None
    """None for a plain count, which takes no test."""
    is_worse: bool = False
    """Whether it is for the worse, even if too slightly to be a problem."""
    label: str | None = None
    """The class that it names, for which the charts make room."""


@dataclass(frozen=True)
class Check:
    """What came of looking for one kind of problem."""

    problem: str | None
    """It continues the words "no evidence of". None is for what goes without saying."""
    tested: bool
    findings: Sequence[Finding] = ()
    differences: Sequence[Difference] = field(default=(), repr=False)
    """All that were significant, whether or not a finding names them."""


def in_words(items: Iterable[str], most: int = MOST_NAMED + 1, last: str = "and") -> str:
    """A list such as "a, b and c", or "a, b, c and 5 more"."""
    words = list(dict.fromkeys(items))
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def value_texts(difference: Difference) -> tuple[str, str]:
    return number_texts(difference.before, difference.after)


def of_model(study: Study, model: int) -> str:
    return f" for the model {study.models[model]}" if len(study.models) > 1 else ""


def other_models(study: Study, lead: Difference, found: Iterable[Difference]) -> list[str]:
    """A sentence on the other models among these differences, if there are any."""
    models = sorted({each.model for each in found} - {lead.model})
    named = in_words(study.models[model] for model in models)
    return [f"The same holds for the model{'s' * (len(models) > 1)} {named}."] if models else []


def finding(lead: Difference, claim: str, account: str, link: Link, details: list[str]) -> Finding:
    """A difference is a problem if it is for the worse, and more than slight."""
    is_worse = lead.verdict == "worse"
    is_problem = is_worse and not lead.is_slight
    return Finding(claim, account, link, details, is_problem, lead.size, lead.p_adjusted, is_worse)


def details(study: Study, lead: Difference, found: Sequence[Difference]) -> list[str]:
    """What else differs in the lead's segment, and which models are like it."""
    here = [each for each in found if each.scope == lead.scope]
    own = [e for e in here if e.model == lead.model and e is not lead and not e.is_slight]
    sentences = [lead.dates] * bool(lead.dates)
    whose = of_model(study, lead.model) * is_of_the_data(lead.metric)  # Its claim names no model.
    for verdict in "worse", "better":
        if names := [each.metric.name for each in own if each.verdict == verdict]:
            opening = f"Also {verdict}" if verdict == lead.verdict else verdict.capitalize()
            sentences.append(f"{opening}{whose}: {in_words(names, 6)}.")
    shifts = {e.metric.name: value_texts(e) for e in own if e.verdict == "other"}
    if prevalence := shifts.pop("prevalence", None):
        why = ", which may be why" * (lead.metric.direction is not None)
        sentences.append(
            f"The prevalence differs too ({prevalence[1]} against {prevalence[0]}){why}."
        )
    if shifts:
        texts = (f"{name} ({after} against {before})" for name, (before, after) in shifts.items())
        sentences.append(f"Also different: {in_words(texts)}.")
    if not is_of_the_data(lead.metric):
        sentences += other_models(study, lead, (e for e in here if e.verdict == lead.verdict))
    return sentences


def of_changes(
    study: Study, found: Sequence[Difference], when: str, link: Callable[[Difference], Link]
) -> Iterator[Finding]:
    """A finding for each cause of a change for the worse, and one for what else changed."""
    told: list[Difference] = []
    for verdicts in ["worse"], ["better", "other"]:
        untold = [e for e in found if e.verdict in verdicts and _is_apart(e, told)]
        for cause in causes(untold, study.headlines, study.leader):
            lead = cause.lead
            place = f" in {lead.scope.text}" if lead.scope.names else ""
            span = "for a while" if lead.is_passing else when
            whose = "" if is_of_the_data(lead.metric) else of_model(study, lead.model)
            claim = f"{lead.metric.name} {_moved(lead)} {span}{place}{whose}"
            more = details(study, lead, found)
            if peers := in_words(map(_change_text, cause.peers)):
                more.append(f"There was also a change in {peers}.")
            for each in found if lead.scope.names else ():
                if not each.scope.names and (each.metric, each.model) == (lead.metric, lead.model):
                    more.append(f"In all the data, {lead.metric.name} went {each.account}")
            yield finding(lead, claim, lead.account, link(lead), more)
            told += [] if lead.is_slight else [lead, *cause.peers]


def _moved(change: Difference) -> str:
    """A bias that "fell" would sound like good news, so a metric with an ideal moves from that."""
    slightly = " slightly" * change.is_slight
    if change.metric.ideal is not None and change.verdict == "worse":
        return f"moved{slightly} away from {change.metric.ideal:g}"
    return ("rose" if change.is_rise else "fell") + slightly


def _change_text(change: Difference) -> str:
    before, after = value_texts(change)
    return f"{change.scope.text} ({change.metric.name} from {before} to {after})"


def _is_apart(difference: Difference, told: Sequence[Difference]) -> bool:
    """Whether it is in other rows than the changes already told, whose details would name it."""
    scope = difference.scope
    return not told or (bool(scope.names) and all(e.scope.names and e.scope != scope for e in told))
