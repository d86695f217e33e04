"""Writing the page: the findings, the sections, and the scripts that draw their charts."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import jinja2
import numpy as np
import vl_convert

from polars_eval.charts import wording
from polars_eval.charts.segments import Slicing
from polars_eval.errors import EvalError
from polars_eval.inference.estimate import rows_in
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.segments import By, Each
from polars_eval.inputs.spec import Settings, argument_of
from polars_eval.inputs.thresholds import fixed_threshold
from polars_eval.kernel.spill import closing_files
from polars_eval.metrics.counts import RECALL
from polars_eval.questions.request import Asked
from polars_eval.report import sentences, tables
from polars_eval.report.findings import Findings
from polars_eval.report.sections import Sections
from polars_eval.report.sentences import Link
from polars_eval.report.study import LEVEL, Study
from polars_eval.sources.source import Source
from polars_eval.state.binary import BinaryState
from polars_eval.writing import PathName, is_url, replacing

FEW_ROWS, FEW_POSITIVES, FEW_IN_A_SEGMENT = 1000, 500, 100
"""With fewer, a page that finds nothing says that it could have missed much."""


@closing_files()
def write_report(
    source: Source,
    path: PathName,
    by: By | Each,
    time: Column | None,
    title: str | None,
    metrics: Asked | None,
    reference: Source | None,
) -> None:
    if is_url(path):
        raise EvalError(
            f"report writes a local file, and {path!r} is a URL. "
            'Write it to a path such as "report.html", and upload that.'
        )
    with np.errstate(all="ignore"):  # Undefined values are NaN until they become null.
        page = _rendered(Study(source, by, time, metrics, reference), title)
    with replacing(path) as file:
        file.write(page.encode())


def _rendered(study: Study, title: str | None) -> str:
    findings, whole = Findings.of(study), study.states()[0]
    counts = {name: metric.column(whole)[0] for name, metric in study.unit.counts.items()}
    several = len(study.models) > 1
    anchors: dict[Link, str] = {}

    def anchor(link: Link) -> str:
        return anchors.setdefault(link, f"{link.section}-{len(anchors) + 1}")

    return _template().render(
        title=f"Evaluation of {study.settings.names['actual']}" if title is None else title,
        study=study,
        facts=_facts(study),
        findings=findings,
        caution=_caution(study),
        counts=counts,
        unscored=study.unscored,
        level=LEVEL,
        top=Link("all"),
        cards=[] if several else tables.cards(study),
        models=tables.of_segments(study, Slicing(study.snapshot), []) if several else None,
        sections=list(Sections(study, findings)),
        anchor=anchor,
        vega=_vega(),
    )


def _caution(study: Study) -> str:
    """Why a lack of evidence may mean little, if the rows are few."""
    whole, unit = study.states()[0], study.unit
    (rows,), can_miss = whole.n, "the tests can miss all but large problems."
    if rows < FEW_ROWS:
        return f"With only {unit.counted(rows)}, {can_miss}" if rows else ""
    if isinstance(whole, BinaryState) and (positives := rows_in(RECALL, whole)[0]) < FEW_POSITIVES:
        return f"With positive labels on only {unit.counted(int(positives))}, {can_miss}"
    if any(np.median(study.states(names)[0].n) < FEW_IN_A_SEGMENT for names in study.slicings):
        return f"Many segments have under {unit.counted(FEW_IN_A_SEGMENT)}, where {can_miss}"
    return ""


def _facts(study: Study) -> dict[str, str]:
    """The task as the user named it. A role lists each model's column, where those differ."""
    each = [_facts_of(own, study.can_draw("confusion_matrix")) for own in study.source.models]
    roles = dict.fromkeys(role for own in each for role in own)
    return {r: sentences.in_words((own[r] for own in each if r in own), 8) for r in roles}


def _facts_of(settings: Settings, has_decisions: bool) -> dict[str, str]:
    """The default threshold is among them, unless the scores can't be cut there."""
    facts = {role: name for role, name in settings.names.items() if argument_of(role) == role}
    if scores := settings.arguments.get("scores"):
        facts["scores"] = sentences.in_words(scores)
    if levels := settings.arguments.get("quantiles"):
        facts["quantiles"] = ", ".join(f"{name} at {level}" for level, name in levels.items())
    if settings.positive is not None:
        facts["positive class"] = wording.value_text(settings.positive)
    if has_decisions and "score" in settings.score_roles and "predicted" not in settings.names:
        facts.setdefault("threshold", str(fixed_threshold(settings.threshold)))
    return facts


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _either(problems: Iterable[str], preposition: str) -> str:
    """Each has its own preposition, lest "worse than the rest or a decline" read as one."""
    return sentences.in_words((f"{preposition} {each}" for each in problems), 10, "or")


@cache
def _template() -> jinja2.Template:
    def read(name: str) -> str:
        return (files(__package__) / name).read_text("utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": wording.count_text,
        "share": wording.share_text,
        "p": _p_text,
        "either": _either,
    }
    return environment.get_template("page.html")


@cache
def _vega() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script, from the copies inside vl-convert."""
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
