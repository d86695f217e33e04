"""Generated logs with the predictions of several models, for any kind of task."""

import numpy as np
import polars as pl
from prediction_logs import arguments_of, dated_log, id_column, task_of

from polars_eval.inputs.models import MANY_COLUMNS, ONE_COLUMN

MODELS = ["new", "base", "old"]  # They are not in alphabetical order.
MODEL = pl.Enum(MODELS)


def _predictions(kind):
    given = arguments_of(kind)
    return {name: given[name] for name in (*ONE_COLUMN, *MANY_COLUMNS) if name in given}


def _columns(value):
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value


def _of_model(value, model):
    if isinstance(value, str):
        return f"{model}_{value}"
    pairs = value.items() if isinstance(value, dict) else zip(value, value, strict=True)
    return {key: f"{model}_{column}" for key, column in pairs}


def log_of_models(kind, seed=0, rows=400, holes=0.04):
    """Each model takes some predictions from other rows, and lacks those of rows of its own."""
    log, random = dated_log(kind, seed, rows), np.random.default_rng([seed, 2])
    columns = [column for value in _predictions(kind).values() for column in _columns(value)]
    for index, model in enumerate(MODELS):
        moved = random.random(log.height) < 0.1 + 0.2 * index
        source = np.where(moved, random.permutation(log.height), np.arange(log.height))
        known = pl.Series(random.random(log.height) >= holes)
        log = log.with_columns(
            pl.when(known).then(log[name].gather(source)).alias(f"{model}_{name}")
            for name in columns
        )
    return log


def arguments_for(kind, model):
    return {name: _of_model(value, model) for name, value in _predictions(kind).items()}


def arguments_for_all(kind, models=MODELS):
    return {
        name: {model: _of_model(value, model) for model in models}
        for name, value in _predictions(kind).items()
    }


def task_of_models(log, kind, models=MODELS, **arguments):
    return task_of(log.eval, kind, **arguments_for_all(kind, models) | arguments)


def on_shared_rows(log, unit=None):
    """The log with no prediction at all for the rows, or other units, that any model lacks."""
    own = pl.selectors.starts_with(*(f"{model}_" for model in MODELS))
    known = own.is_not_null() if unit is None else own.is_not_null().any().over(unit)
    return log.with_columns(pl.when(pl.all_horizontal(known)).then(own))


def one_by_one(log, kind, ask, **arguments):
    """What `ask` gives for a task of each model alone on the shared rows, under the key `model`."""
    shared = on_shared_rows(log, id_column(kind))
    tables = [
        ask(task_of(shared.eval, kind, **arguments_for(kind, model) | arguments)).select(
            pl.lit(model, MODEL).alias("model"), pl.all()
        )
        for model in MODELS
    ]
    table = pl.concat(tables)
    return table.sort("is_overall", maintain_order=True) if "is_overall" in table else table
