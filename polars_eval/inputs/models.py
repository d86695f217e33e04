"""Several models in one task: how their arguments are told apart, and the key that names them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence, ValuesView
from itertools import takewhile
from typing import Any, TypeAlias

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.expressions import dtype_of
from polars_eval.inputs.quantiles import Quantiles
from polars_eval.inputs.scores import as_columns
from polars_eval.inputs.segments import By, segment_count, with_keys
from polars_eval.inputs.spec import ClassScores, Settings, Spec
from polars_eval.inputs.thresholds import Threshold

Predictions: TypeAlias = Column | Sequence[Column] | Mapping[str, Column]
"""One model's column, or those of several: a list, a selector, or a mapping from their names."""
ModelScores: TypeAlias = ClassScores | Mapping[str, ClassScores]
ModelQuantiles: TypeAlias = Quantiles | Mapping[str, Quantiles]
ModelThreshold: TypeAlias = Threshold | Mapping[str, Threshold]
Data: TypeAlias = pl.DataFrame | pl.LazyFrame | None
"""The frame that a task is on. An expression has none."""

MODEL = "model"
ONE_COLUMN = ("predicted", "score", "rank")
"""The arguments, in any kind of task, that take one column from a model."""
MANY_COLUMNS = ("scores", "quantiles")
"""Those that take a list or a mapping of columns from a model."""


def specs_of(roles: Callable[..., Spec], data: Data, actual: Column, **given: Any) -> list[Spec]:
    """The task of each model. `roles` makes one from the arguments of a single model.

    Models that come from a list, a selector or a mapping are named, even if there is only one.
    """
    # Each model reads the shared arguments again, which would find an iterator empty.
    given = {name: list(own) if isinstance(own, Iterator) else own for name, own in given.items()}
    predictions = {a: given[a] for a in (*ONE_COLUMN, *MANY_COLUMNS) if given.get(a) is not None}
    models = _models(predictions, data)

    def spec(name: str | None, own: dict[str, Any]) -> Spec:
        if "scores" in own and data is not None:
            own = own | {"scores": as_columns(own["scores"], data)}
        if given.get("threshold") is not None:
            own = own | {"threshold": threshold_of(given["threshold"], name, data)}
        return roles(actual, **given | own).with_settings(model=name)

    if models is None:
        return [spec(None, predictions)]
    if isinstance(thresholds := given.get("threshold"), Mapping):
        _require_same_models("threshold", list(map(str, thresholds)), list(models))
    specs = [spec(name, own) for name, own in models.items()]
    require_same_levels([each.settings for each in specs])
    return specs


def require_same_levels(models: Sequence[Settings]) -> None:
    """A mean over quantiles compares two forecasts only if it is over the same ones."""
    for other in models:
        if other.levels != models[0].levels:
            raise EvalError(
                f"One model's quantiles are at {listing(models[0].levels, 20)}, and another's at "
                f"{listing(other.levels, 20)}. Name the same levels for both."
            )


def _models(predictions: dict[str, Any], data: Data) -> dict[str, dict[str, Any]] | None:
    """Each model's own arguments by its name, or None if they are those of one unnamed model."""
    found = {argument: _by_model(argument, value, data) for argument, value in predictions.items()}
    several = {argument: own for argument, own in found.items() if own is not None}
    if not several:
        return None
    *others, (naming, names) = several.items()
    if single := [argument for argument in found if argument not in several]:
        raise EvalError(
            f"{naming}= names the models {listing(names)}, but {single[0]}= is that of one model. "
            f"Give each its own, as in {single[0]}={{{next(iter(names))!r}: ...}}, or drop it."
        )
    for argument, own in others:
        both_lists = all(isinstance(predictions[a], list | tuple) for a in (argument, naming))
        if both_lists and len(own) == len(names):
            several[argument] = dict(zip(names, own.values(), strict=True))
        else:
            _require_same_models(argument, list(own), list(names))
    return {name: {argument: own[name] for argument, own in several.items()} for name in names}


def _require_same_models(argument: str, own: list[str], names: list[str]) -> None:
    if set(own) != set(names):
        raise EvalError(
            f"{argument}= names the models {listing(own)}, but the task's are {listing(names)}. "
            "Give each argument as a mapping with the same model names."
        )


def _by_model(argument: str, value: Any, data: Data) -> dict[str, Any] | None:
    """One argument's value for each model, or None if it is that of one unnamed model."""
    if isinstance(value, Mapping):
        if argument in MANY_COLUMNS and not _holds_models(value, data):
            return None
        pairs = [(str(name), own) for name, own in value.items()]
    elif argument in ONE_COLUMN and (
        isinstance(value, list | tuple | KeysView | ValuesView) or arguments.selects_several(value)
    ):
        items = (own for item in arguments.as_list(value) for own in _columns(argument, item, data))
        pairs = [(_name_of(argument, item), item) for item in items]
    else:
        return None
    names = [name for name, _ in pairs]
    if not names:
        raise EvalError(
            f"{argument}= names no model: it is empty, or selects no column. "
            f'Name each model\'s column, as in {argument}=["old", "new"].'
        )
    if twice := [name for name in names if names.count(name) > 1]:
        raise EvalError(
            f"{argument}= gives two models named {twice[0]!r}. Name them with a mapping, as in "
            f'{argument}={{"old": ..., "new": ...}}.'
        )
    if nameless := [name for name, own in pairs if own is None]:
        raise EvalError(f"{argument}= is None for the model {nameless[0]!r}. Name its column.")
    return dict(pairs)


def _name_of(argument: str, item: object) -> str:
    return item if isinstance(item, str) else arguments.column(argument, item).meta.output_name()


def _columns(argument: str, item: object, data: Data) -> list[Any]:
    if not arguments.selects_several(item):
        return [item]
    if data is None or not isinstance(names := arguments.expand(item, data), list):
        reason = "an expression has no frame to look in" if data is None else "it is no selector"
        raise EvalError(
            f"{argument}={item} can give several columns, and {reason}. List the models, as in "
            f'{argument}=["old", "new"], or pass a mapping from their names to expressions.'
        )
    return names


def _holds_models(mapping: Mapping[Any, Any], data: Data) -> bool:
    """Whether a mapping names models, each with several columns, and not one model's columns."""

    def is_set(value: object) -> bool:
        if not isinstance(value, str | pl.Expr):
            return isinstance(value, list | tuple | Mapping)
        if arguments.selects_several(value) or data is None:
            return arguments.selects_several(value)
        column, schema = arguments.column("scores", value), data.collect_schema()
        if not set(column.meta.root_names()) <= set(schema):
            return False
        return dtype_of(column, schema).is_nested()

    return bool(mapping) and all(map(is_set, mapping.values()))


def threshold_of(given: ModelThreshold, model: str | None, data: Data) -> Threshold:
    """One model's part of a mapping of thresholds, or of a table that has the key `model`."""
    if isinstance(given, Mapping):
        if model is None:
            raise EvalError(
                "threshold= is a mapping, which is for several models. Pass a number, or name "
                'the models, as in score=["old", "new"].'
            )
        return threshold_of({str(name): own for name, own in given.items()}[model], model, data)
    if not isinstance(given, pl.DataFrame | pl.LazyFrame):
        return given
    if MODEL not in takewhile(lambda name: name != "threshold", given.collect_schema()):
        return given
    # For one unnamed model, `model` may also be an ordinary key, as in a log that was unpivoted.
    if model is None and (data is None or MODEL in data.collect_schema()):
        return given
    table = given.lazy().collect()
    owner = table[MODEL].cast(pl.String)
    listed = owner.unique(maintain_order=True).to_list()
    if model is None and len(listed) > 1:
        raise EvalError(
            f"The threshold table is for the models {listing(listed)}, and this is one model. "
            f"Keep its rows, as in table.filter(model={listed[0]!r})."
        )
    if model is not None and model not in listed:
        raise EvalError(
            f"The threshold table is for the models {listing(listed)}, and has no row for "
            f"{model!r}. Give the models the same names as in the task that picked it."
        )
    return (table if model is None else table.filter(owner == model)).drop(MODEL)


def names_of(models: Sequence[Settings]) -> list[str]:
    """The models' names, in order. A task with one unnamed model has none."""
    return [settings.model for settings in models if settings.model is not None]


def with_model(names: Sequence[str], index: int, table: pl.DataFrame) -> pl.DataFrame:
    """One model's table, with the key `model` in front. A table with no column has one row."""
    name = pl.Series(MODEL, [names[index]], pl.Enum(names))
    return with_keys(name.new_from_index(0, segment_count(table)).to_frame(), table)


def without_model(by: By, models: Sequence[Settings], schema: pl.Schema) -> By:
    """`by=` less the key `model`, which the results of several models have in any case."""
    if by is None or not names_of(models) or MODEL in schema:
        return by
    return [key for key in arguments.as_list(by) if not (isinstance(key, str) and key == MODEL)]


def describe(models: Sequence[Settings]) -> str:
    """A task's arguments for people to read, with the models' names in place of their columns."""
    if not (names := names_of(models)):
        return str(models[0])
    first = models[0].arguments
    shared = [
        name
        for name in first
        if name not in (*ONE_COLUMN, *MANY_COLUMNS)
        and all(each.arguments.get(name) == first[name] for each in models)
    ]
    return f"models=[{listing(names)}], {models[0].text_of(shared)}"
