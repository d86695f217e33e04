"""The one-page report: a task's tables and charts, with the scripts that draw them inside."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_eval.charts import sections, wording
from polars_eval.charts.extra import plot_extra
from polars_eval.charts.subject import Subject, staged
from polars_eval.errors import EvalError
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.segments import By
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import DEFAULT_THRESHOLD
from polars_eval.metrics import request
from polars_eval.writing import PathName, is_url, replacing

with plot_extra():
    import jinja2
    import vl_convert

if TYPE_CHECKING:
    from polars_eval.tasks.base import Task


def write_report(
    task: Task[Any],
    path: PathName,
    *,
    by: By = None,
    time: Column | None = None,
    title: str | None = None,
) -> None:
    if is_url(path):
        raise EvalError(
            f"report writes a local file, and {path!r} is a URL. "
            'Write it to a path such as "report.html", and upload that.'
        )
    subject = Subject(task)
    settings, keys = subject.settings, subject.keys(by)
    times = {} if time is None else subject.keys(arguments.column("time", time))
    metrics = request.resolve(settings, ())
    overall = subject.ask("metrics", ci=sections.LEVEL).row(0, named=True)

    parts = [sections.pictures("All the data", subject)]
    if settings.kind == "multiclass":
        parts.append(sections.by_class(subject))
    if keys:
        parts.append(sections.by_segment(subject, keys, metrics, overall))
        named = [key.alias(name) for name, key in keys.items()]
        parts.append(sections.pictures("Segments side by side", subject, named))
    parts += [sections.over_time(subject, name, key) for name, key in times.items()]

    page = _template().render(
        title=f"Evaluation of {settings.names['actual']}" if title is None else title,
        settings=settings,
        facts=_facts(settings),
        level=sections.LEVEL,
        metrics=metrics,
        overall=overall,
        unscored=_unscored(subject) if overall["n_missing"] else 0,
        sections=parts,
        vega=_vega(),
    )
    with replacing(path) as file:
        file.write(page.encode())


def _facts(settings: Settings) -> dict[str, str]:
    """The task as the user named it, with the threshold even where that is the default."""
    names = settings.names
    facts = {role: name for role, name in names.items() if not role.startswith("score ")}
    if scores := [name for role, name in names.items() if role not in facts]:
        facts["scores"] = ", ".join(scores)
    if settings.positive is not None:
        facts["positive class"] = wording.value_text(settings.positive)
    if "score" in names:
        fixed = DEFAULT_THRESHOLD if settings.threshold is None else settings.threshold
        facts.setdefault("threshold", str(fixed))
    return facts


def _unscored(subject: Subject) -> int:
    """How many rows have a label but no prediction."""
    frame, rows = subject.rows()
    each = rows.unscored.cast(pl.Int64) * (1 if rows.count is None else rows.repeats)
    return int(staged(frame, rows).select(each.sum()).collect().item())


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "estimate": wording.estimate_texts,
        "meaning": wording.meaning_text,
        "count": wording.count_text,
        "share": wording.share_text,
        "rows": wording.rows_text,
    }
    return environment.from_string((files(__package__) / "report.html").read_text("utf-8"))


@cache
def _vega() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script, from the copies inside vl-convert."""
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
