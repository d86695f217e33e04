"""The metrics that a user asked for, by name or as formulas over names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import flatten
from polars_eval.inputs.spec import Settings
from polars_eval.kinds import KINDS, Kind, catalogue
from polars_eval.metrics import formulas
from polars_eval.metrics.metric import Metric
from polars_eval.state.needs import Needs

Asked: TypeAlias = str | pl.Expr | Iterable[str | pl.Expr]


def resolve(
    settings: Settings,
    asked: Iterable[Asked],
    default: Sequence[str] | None = None,
    *,
    kind: Kind | None = None,
    extra: Mapping[str, Metric[Any]] | None = None,
) -> list[Metric[Any]]:
    """The metrics asked for, or else the default ones. `kind` overrides the task's catalogue."""
    listed = kind or KINDS[settings.kind]
    items = flatten(asked) or list(listed.defaults(settings) if default is None else default)

    def named(name: str) -> Metric[Any]:
        metric = (extra or listed.unit.counts).get(name) or catalogue.look_up(listed, name)
        if metric.needs_scores:
            settings.require_scores(repr(name))
        return metric if metric.for_task is None else metric.for_task(settings)

    metrics: dict[str, Metric[Any]] = {}
    given: dict[str, str | pl.Expr] = {}
    for item in items:
        if isinstance(item, pl.Expr) and item.meta.is_column():
            item = item.meta.output_name()
        if isinstance(item, str):
            metric = named(item)
        elif isinstance(item, pl.Expr):
            metric = formulas.as_metric(item, named, settings)
        else:
            raise EvalError(
                f"A metric is a name or a Polars expression over names, not {item!r}. "
                "Pass options by name, as in thresholds=[0.3, 0.5] or by=..."
            )
        earlier = given.setdefault(metric.name, item)
        if earlier is not item and not (isinstance(earlier, str) and isinstance(item, str)):
            raise name_clash(metric.name)
        metrics[metric.name] = metric
    return list(metrics.values())


def can_answer(settings: Settings, metric: Metric[Any]) -> bool:
    """Whether a task has the columns that a metric reads."""
    try:
        if metric.for_task is not None:
            metric.for_task(settings)
    except EvalError:
        return False
    return settings.has_scores or not metric.needs_scores


def name_clash(name: str) -> EvalError:
    return EvalError(
        f'Two result columns would be named {name!r}. Give the formula a name with .alias("...").'
    )


def needs_of(metrics: Iterable[Metric[Any]]) -> Needs:
    return Needs.union(metric.needs for metric in metrics)


def beside(shown: Sequence[Metric[Any]], asked: Sequence[Metric[Any]]) -> list[Metric[Any]]:
    """The columns that a table always has, followed by those asked for that it lacks."""
    names = {metric.name for metric in shown}
    for metric in asked:
        if metric.name in names and metric.parts:
            raise name_clash(metric.name)
    return [*shown, *(metric for metric in asked if metric.name not in names)]
