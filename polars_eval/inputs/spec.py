"""A task as the user named it: its columns, and its settings as plain values."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.errors import EvalError, listing, require_choice
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.labels import Label, as_label, label_series
from polars_eval.inputs.scores import as_columns, match_names
from polars_eval.inputs.thresholds import Cutoffs, Threshold

Kind: TypeAlias = Literal["binary", "multiclass", "regression"]
Scores: TypeAlias = Column | Iterable[Column] | Mapping[Any, Column]
ZeroDivision: TypeAlias = Literal[0, "skip"]


@dataclass(frozen=True)
class Settings:
    """All that it takes to read a task's state. A summary stores this."""

    kind: Kind
    names: dict[str, str] = field(default_factory=dict)
    """What messages call the column in each role: `actual`, `score`, `score 0`, `weight`..."""
    positive: Label | None = None
    threshold: float | None = None
    classes: list[Label] | None = None
    scored: list[Label] | None = None
    """The class of each multiclass score."""
    scored_by_name: bool = False
    """Whether `scored` holds column names, which may spell numbers."""
    zero_division: ZeroDivision = 0

    @property
    def weighted(self) -> bool:
        return "weight" in self.names

    @property
    def has_scores(self) -> bool:
        return "score" in self.names or self.scored is not None

    def require_scores(self, what: str) -> None:
        if not self.has_scores:
            argument = "score= in place of predicted=" if self.kind == "binary" else "scores="
            raise EvalError(f"{what} needs scores, and this task has only labels. Pass {argument}.")

    def __str__(self) -> str:
        scores = [name for role, name in self.names.items() if role.startswith("score ")]
        shown: dict[str, object] = {
            role: name for role, name in self.names.items() if not role.startswith("score ")
        }
        given = {"scores": scores or None, "positive": self.positive, "threshold": self.threshold}
        shown |= {k: v for k, v in (given | {"classes": self.classes}).items() if v is not None}
        return ", ".join(
            f"{name}=[{listing(value)}]" if isinstance(value, list) else f"{name}={value!r}"
            for name, value in shown.items()
        )


@dataclass(frozen=True)
class Spec:
    settings: Settings
    columns: dict[str, pl.Expr]
    cutoffs: Cutoffs | None = None

    def with_columns(self, **columns: object) -> Spec:
        """These roles set, or dropped where None."""
        given = {
            role: arguments.column(role.split()[0], value)
            for role, value in columns.items()
            if value is not None
        }
        names = {role: name for role, name in self.settings.names.items() if role not in columns}
        names |= {role: arguments.describe(expr) for role, expr in given.items()}
        kept = {role: expr for role, expr in self.columns.items() if role not in columns}
        return replace(self, settings=replace(self.settings, names=names), columns=kept | given)

    def with_settings(self, **changes: Any) -> Spec:
        return replace(self, settings=replace(self.settings, **changes))

    def with_threshold(self, threshold: Threshold) -> Spec:
        if "score" not in self.columns:
            raise EvalError("threshold= applies to a binary score=. Drop it, or pass score=.")
        spec = replace(
            self.with_columns(threshold=None).with_settings(threshold=None), cutoffs=None
        )
        if isinstance(threshold, str | pl.Expr):
            return spec.with_columns(threshold=threshold)
        if isinstance(threshold, pl.DataFrame | pl.LazyFrame):
            cutoffs = Cutoffs(threshold.lazy().collect())
            content = repr((cutoffs.keys, sorted(map(repr, cutoffs.own.rows())), cutoffs.fallback))
            name = f"table {hashlib.sha256(content.encode()).hexdigest()[:12]}"
            spec = spec.with_settings(names=spec.settings.names | {"threshold": name})
            return replace(spec, cutoffs=cutoffs)
        return spec.with_settings(threshold=arguments.number("threshold", threshold))

    def _without_scores(self) -> Spec:
        roles = [role for role in self.columns if role.startswith("score")]
        return self.with_columns(**dict.fromkeys(roles)).with_settings(scored=None)

    def with_scores(self, scores: Scores) -> Spec:
        spec = self._without_scores()
        classes = self.settings.classes
        if isinstance(scores, str | pl.Expr):
            classes = classes or self.settings.scored  # a challenger's are the baseline's
            if classes is None:
                raise EvalError(
                    "scores= as one column needs classes=[...], in the order of its scores. "
                    "For a column a class, pass a list of names or a mapping of class to column."
                )
            return spec.with_columns(scores=scores).with_settings(scored=classes)
        if isinstance(scores, Mapping):
            columns = [arguments.column("scores", score) for score in scores.values()]
            scored = _classes("scores", scores)
        else:
            columns = [arguments.column("scores", score) for score in arguments.as_list(scores)]
            names = [column.meta.output_name() for column in columns]
            scored = _classes("scores", names) if classes is None else match_names(names, classes)
        by_name = classes is None and not isinstance(scores, Mapping)
        spec = spec.with_columns(**{f"score {index}": c for index, c in enumerate(columns)})
        return spec.with_settings(scored=scored, scored_by_name=by_name)

    def _in_order_of(self, other: Settings) -> Spec:
        """With the score columns in the other model's order, which settles ties."""
        own, order = self.settings.scored or [], other.scored or []
        if "scores" in self.columns or set(own) != set(order):
            return self
        columns = {f"score {i}": self.columns[f"score {own.index(c)}"] for i, c in enumerate(order)}
        return self.with_columns(**columns).with_settings(scored=order)

    def challenger(
        self, model: Scores, threshold: Threshold | None, data: pl.DataFrame | pl.LazyFrame
    ) -> Spec:
        """The same task, with `model` standing in for the score, the scores or the prediction."""
        several = True
        if isinstance(model, str | pl.Expr):
            column = arguments.column("challenger", model)
            several = data.lazy().select(column).collect_schema().dtypes()[0].is_nested()
        if "score" in self.columns:
            spec = self.with_columns(score=model)
        elif self.settings.kind == "multiclass" and several:
            spec = self.with_scores(as_columns(model, data))
            spec = spec.with_columns(predicted=None)._in_order_of(self.settings)
        else:
            spec = self._without_scores().with_columns(predicted=model)
        return spec if threshold is None else spec.with_threshold(threshold)


def binary(
    actual: Column,
    predicted: Column | None,
    score: Column | None,
    positive: Label | None,
    threshold: Threshold | None,
    weight: Column | None,
    count: Column | None,
) -> Spec:
    if (predicted is None) == (score is None):
        raise EvalError(
            "binary takes exactly one of predicted= (labels) and score= (numbers, where higher "
            'means more likely positive), as in binary("churn", score="p_churn").'
        )
    settings = Settings(
        "binary", positive=None if positive is None else as_label("positive", positive)
    )
    spec = _spec(settings, actual, predicted=predicted, score=score, weight=weight, count=count)
    return spec if threshold is None else spec.with_threshold(threshold)


def multiclass(
    actual: Column,
    predicted: Column | None,
    scores: Scores | None,
    classes: Iterable[Label] | None,
    zero_division: ZeroDivision,
    weight: Column | None,
    count: Column | None,
) -> Spec:
    if predicted is None and scores is None:
        raise EvalError("multiclass needs predicted= (labels), scores= (a number a class) or both.")
    require_choice("zero_division", zero_division, (0, "skip"))
    listed = None if classes is None else _classes("classes", arguments.as_list(classes))
    settings = Settings("multiclass", classes=listed, zero_division=zero_division)
    spec = _spec(settings, actual, predicted=predicted, weight=weight, count=count)
    return spec if scores is None else spec.with_scores(scores)


def regression(
    actual: Column, predicted: Column, weight: Column | None, count: Column | None
) -> Spec:
    estimate = arguments.column("predicted", predicted)
    return _spec(Settings("regression"), actual, predicted=estimate, weight=weight, count=count)


def _spec(settings: Settings, actual: Column, **columns: object) -> Spec:
    return Spec(settings, {}).with_columns(actual=arguments.column("actual", actual), **columns)


def _classes(argument: str, given: Iterable[object]) -> list[Label]:
    classes = [as_label(argument, label) for label in given]
    if not classes or len(set(classes)) < len(classes):
        raise EvalError(f"{argument}= must name each class once, but names [{listing(classes)}].")
    label_series(classes)
    return classes
