"""Tasks with any number of classes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing, require_choice
from polars_eval.inputs import arguments, labels
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.classes import Classes, locate
from polars_eval.inputs.expressions import dtype_of
from polars_eval.inputs.labels import Label
from polars_eval.inputs.scores import as_columns, match_names
from polars_eval.inputs.spec import (
    ClassScores,
    Settings,
    Spec,
    ZeroDivision,
    plain_spec,
    score_role,
)
from polars_eval.kinds.kind import ROW, Example, Kind, new_prediction
from polars_eval.kinds.labels import cells_in_use, check_labels, label_roles, seen_labels
from polars_eval.metrics.counts import RATES
from polars_eval.metrics.multiclass import AVERAGES, OF_THE_MATRIX, averaged
from polars_eval.metrics.ranking import RANKING
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.reduced import Reduced
from polars_eval.rows.multiclass import MulticlassRows
from polars_eval.state.columns import ACTUAL, CELLS, PREDICTED
from polars_eval.state.multiclass import MulticlassState
from polars_eval.state.needs import Needs


def _roles(
    actual: Column,
    predicted: Column | None = None,
    *,
    scores: ClassScores | None = None,
    classes: Iterable[Label] | None = None,
    zero_division: ZeroDivision = 0,
    **shared: Column | None,
) -> Spec:
    if predicted is None and scores is None:
        raise EvalError("multiclass needs predicted= (labels), scores= (a number a class) or both.")
    require_choice("zero_division", zero_division, (0, "skip"))
    listed = None if classes is None else _distinct("classes", arguments.as_list(classes))
    settings = Settings("multiclass", classes=listed, zero_division=zero_division)
    spec = plain_spec(settings, actual, predicted=predicted, **shared)
    return spec if scores is None else _with_scores(spec, scores)


def _distinct(argument: str, given: Iterable[object]) -> list[Label]:
    classes = [labels.as_label(argument, label) for label in given]
    if not classes or len(set(classes)) < len(classes):
        raise EvalError(f"{argument}= must name each class once, but names [{listing(classes)}].")
    labels.label_series(classes)  # This refuses a mix of text and numbers.
    return classes


def _without_scores(spec: Spec) -> Spec:
    dropped = dict.fromkeys(spec.settings.score_roles)
    return spec.with_columns(**dropped).with_settings(score_classes=None)


def _with_scores(spec: Spec, scores: ClassScores) -> Spec:
    classes, bare = spec.settings.classes, _without_scores(spec)
    if isinstance(scores, str | pl.Expr):
        classes = classes or spec.settings.score_classes  # A challenger takes the baseline's.
        if classes is None:
            raise EvalError(
                "scores= as one column needs classes=[...], in the order of its scores. "
                "For a column a class, pass a list of names or a mapping of class to column."
            )
        return bare.with_columns(scores=scores).with_settings(score_classes=classes)
    if isinstance(scores, Mapping):
        columns = [arguments.column("scores", score) for score in scores.values()]
        own = _distinct("scores", scores)
    else:
        columns = [arguments.column("scores", score) for score in arguments.as_list(scores)]
        names = [column.meta.output_name() for column in columns]
        own = _distinct("scores", names) if classes is None else match_names(names, classes)
    from_names = classes is None and not isinstance(scores, Mapping)
    bare = bare.with_columns(**{score_role(index): c for index, c in enumerate(columns)})
    return bare.with_settings(score_classes=own, classes_from_names=from_names)


def _challenger(spec: Spec, model: ClassScores, data: pl.DataFrame | pl.LazyFrame) -> Spec:
    """One flat column stands in for `predicted`, and anything else for `scores`."""
    if isinstance(model, str | pl.Expr):
        column = arguments.column("challenger", model)
        if not dtype_of(column, data).is_nested():
            return new_prediction(_without_scores(spec), model)
    rival = _with_scores(spec, as_columns(model, data)).with_columns(predicted=None)
    own, order = rival.settings.score_classes or [], spec.settings.score_classes or []
    if "scores" in rival.columns or set(own) != set(order):
        return rival
    # The order of the columns settles ties, so both models must have the same one.
    columns = {score_role(i): rival.columns[score_role(own.index(c))] for i, c in enumerate(order)}
    return rival.with_columns(**columns).with_settings(score_classes=order)


def _plan(plan: Plan, rows: MulticlassRows) -> None:
    needs = plan.needs
    plan.cells.keys |= {ACTUAL: rows.actual, PREDICTED: rows.predicted}
    plan.add_losses()
    if needs.ranking or needs.grid or needs.class_losses or needs.distinct_rows:
        for index in range(len(rows.scores)):
            plan.add_score(rows.versus_rest(index), index)
    if needs.rows:  # The classes are known only once all rows are read, so hashes stand in.
        plan.kept |= {key: label.hash() for key, label in plan.cells.keys.items()}
    elif needs.ranking:
        plan.kept[ACTUAL] = rows.true_place.fill_null(-1)


def _state(settings: Settings, needs: Needs, reduced: Reduced) -> MulticlassState:
    cells = reduced.cells
    classes = Classes(settings, cells.schema[ACTUAL], cells.schema[PREDICTED])
    check_labels(partial(_check_labels, classes, reduced.stored), settings, needs, reduced)
    seen = seen_labels(settings, cells_in_use(needs, reduced), label_roles(settings))
    ordered = classes.ordered(seen)
    if "predicted" in settings.names:
        predicted = locate(cells[PREDICTED], ordered)
    else:
        predicted = np.array(classes.score_places)[cells[PREDICTED].fill_null(0).to_numpy()]
    actual = locate(cells[ACTUAL], ordered)
    kept = reduced.kept
    for key, places in ((ACTUAL, actual), (PREDICTED, predicted)) if needs.rows else ():
        hashes, first = np.unique(cells[key].hash().to_numpy(), return_index=True)
        kept |= {key: places[first].take(np.searchsorted(hashes, kept[key]))}
    cells = cells.with_columns(actual=actual.astype(np.int64), predicted=predicted.astype(np.int64))
    parts = settings, needs, reduced.size, reduced.tables | {CELLS: cells}, kept
    return MulticlassState(*parts, classes=classes, labels=ordered, separate=reduced.separate)


def _check_labels(classes: Classes, stored: bool, cells: pl.DataFrame) -> None:
    seen = seen_labels(classes.settings, cells, label_roles(classes.settings))
    if not stored:
        named = [] if classes.known is None else classes.known.to_list()
        numeric = any(not isinstance(label, str) for label in named)
        labels.check_not_missing(seen, named, numeric, "list it in classes=[...]")
    classes.check(seen)


def _defaults(_: Settings) -> list[str]:
    return ["accuracy", "precision_macro", "recall_macro", "f1_macro", "f1_micro", "f1_weighted"]


def _example(random: np.random.Generator, rows: int) -> Example:
    """The classes are not in alphabetical order, and their scores often tie."""
    classes = ["low", "mid", "high", "top"]
    y = random.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    votes = random.multinomial(20, random.dirichlet(np.ones(4), rows) * 0.8 + 0.2 * np.eye(4)[y])
    predicted = np.where(random.random(rows) < 0.6, y, random.integers(4, size=rows))
    columns = {"y": np.take(classes, y), "p": np.take(classes, predicted)}
    log = pl.DataFrame(columns | dict(zip(classes, votes.T / 20, strict=True)))
    return Example(log, {"predicted": "p", "scores": classes, "classes": classes})


MULTICLASS = Kind(
    name="multiclass",
    unit=ROW,
    roles=_roles,
    challenger=_challenger,
    rows=MulticlassRows,
    plan=_plan,
    state=_state,
    metrics=OF_THE_MATRIX + [averaged(e, how) for e in [*RATES, *RANKING] for how in AVERAGES],
    defaults=_defaults,
    headlines=["accuracy", "f1_macro"],
    charts=["confusion_matrix", "roc", "pr", "lift", "calibration", "threshold_sweep"],
    example=_example,
)
