"""The one-page report: a task's tables and charts, with the scripts that draw them inside."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from polars_eval.charts import sections, wording
from polars_eval.charts.extra import plot_extra
from polars_eval.charts.periods import Periods
from polars_eval.charts.segments import PERIOD, Slicing
from polars_eval.errors import EvalError
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.segments import By, Each, Slicings
from polars_eval.inputs.spec import Settings, argument_of
from polars_eval.inputs.thresholds import fixed_threshold
from polars_eval.kernel.spill import closing_files
from polars_eval.kinds import unit_of
from polars_eval.sources.source import Source
from polars_eval.writing import PathName, is_url, replacing

with plot_extra():
    import jinja2
    import vl_convert

MOST_PERIODS = 100


@closing_files()
def write_report(
    source: Source,
    path: PathName,
    *,
    by: By | Each = None,
    time: Column | None = None,
    title: str | None = None,
) -> None:
    if is_url(path):
        raise EvalError(
            f"report writes a local file, and {path!r} is a URL. "
            'Write it to a path such as "report.html", and upload that.'
        )
    settings, slicings = source.settings, Slicings.of(by, False, source.keys)
    keys, sets, periods = slicings.keys, [names for names in slicings.sets if names], None
    if time is not None:
        ((name, key),) = source.keys(arguments.column("time", time)).items()
        periods = Periods.of(source, name, key, MOST_PERIODS)
        keys = keys | {PERIOD: periods.key}
    contents = sections.Contents(source, periods)
    read = sets if periods is None else [*sets, [PERIOD]]
    snapshot = source.read(contents.questions, keys, read, contents.optional)

    whole = Slicing(snapshot)
    parts = [contents.charts("All the data", whole), contents.by_class(whole)]
    for names in sets:
        slicing, which = Slicing(snapshot, names), f": {wording.joined(names)}" * (len(sets) > 1)
        parts.append(contents.by_segment(slicing))
        parts.append(contents.charts(f"Segments side by side{which}", slicing))
    parts.append(contents.over_time(whole))

    page = _template().render(
        title=f"Evaluation of {settings.names['actual']}" if title is None else title,
        settings=settings,
        unit=unit_of(settings),
        facts=_facts(settings),
        level=sections.LEVEL,
        metrics=contents.defaults.asked,
        overall=whole.overall(contents.defaults).row(0, named=True),
        unscored=whole.overall(contents.unscored).item(),
        sections=[part for part in parts if part.charts or part.table],
        vega=_vega(),
    )
    with replacing(path) as file:
        file.write(page.encode())


def _facts(settings: Settings) -> dict[str, str]:
    """The task as the user named it, with the threshold even where that is the default."""
    names = settings.names
    facts = {role: name for role, name in names.items() if argument_of(role) == role}
    if scores := settings.arguments.get("scores"):
        facts["scores"] = ", ".join(scores)
    if levels := settings.arguments.get("quantiles"):
        facts["quantiles"] = ", ".join(f"{name} at {level}" for level, name in levels.items())
    if settings.positive is not None:
        facts["positive class"] = wording.value_text(settings.positive)
    if "score" in settings.score_roles:
        facts.setdefault("threshold", str(fixed_threshold(settings.threshold)))
    return facts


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
    }
    return environment.from_string((files(__package__) / "report.html").read_text("utf-8"))


@cache
def _vega() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script, from the copies inside vl-convert."""
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
