"""A task as the user named it: its columns, and its settings as plain values."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs import arguments, quantiles
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.labels import Label
from polars_eval.inputs.thresholds import Cutoffs, Threshold

ClassScores: TypeAlias = Column | Iterable[Column] | Mapping[Any, Column]
ZeroDivision: TypeAlias = Literal[0, "skip"]
Empty: TypeAlias = Literal["skip", "zero"]


def score_role(index: int) -> str:
    """The role of one of the score columns of a task that has a column for each class."""
    return f"score {index}"


def argument_of(role: str) -> str:
    """The argument in which the user passed the column of this role."""
    if role.startswith(quantiles.ROLE):
        return "quantiles"
    return "scores" if role.startswith("score ") else role


@dataclass(frozen=True)
class Settings:
    """A task's options and column names, without expressions, so that a summary can store them."""

    kind: str
    names: dict[str, str] = field(default_factory=dict)
    """Each role's column, as errors name it. A role is `actual`, `score`, `weight` and so on."""
    positive: Label | None = None
    threshold: float | None = None
    classes: list[Label] | None = None
    score_classes: list[Label] | None = None
    """The class that each multiclass score is for."""
    classes_from_names: bool = False
    """Whether `score_classes` holds column names, which may spell numbers."""
    zero_division: ZeroDivision = 0
    empty: Empty | None = None
    """What becomes of a query with no relevant item."""
    model: str | None = None
    """The model's name, in a task that takes several."""

    @property
    def weighted(self) -> bool:
        return "weight" in self.names

    @property
    def clustered(self) -> bool:
        return "cluster" in self.names

    @property
    def score_count(self) -> int:
        """How many scores thresholds apply to. A score that orders a query's items is not one."""
        if self.score_classes:
            return len(self.score_classes)
        return int("score" in self.names and "query" not in self.names)

    @property
    def has_scores(self) -> bool:
        return self.score_count > 0

    @property
    def score_roles(self) -> list[str]:
        roles = self.names if self.has_scores else ()
        return [role for role in roles if argument_of(role) in ("score", "scores")]

    @property
    def levels(self) -> list[float]:
        """The levels of a regression's quantile columns, ascending."""
        roles = (role for role in self.names if argument_of(role) == "quantiles")
        return sorted(float(role.removeprefix(quantiles.ROLE)) for role in roles)

    @property
    def has_point_prediction(self) -> bool:
        return "predicted" in self.names or quantiles.MEDIAN in self.levels

    def require_point_prediction(self, what: str) -> None:
        if not self.has_point_prediction:
            raise EvalError(
                f"{what} needs a point prediction, and this model has only quantiles. "
                "Pass predicted=, or add the level 0.5 to quantiles=."
            )

    def require_scores(self, what: str) -> None:
        if not self.has_scores:
            raise EvalError(
                f"{what} needs scores, and this task has only labels. Pass score= for two classes, "
                "or scores= for more."
            )

    @property
    def arguments(self) -> dict[str, Any]:
        """The columns and the settings that were given, by the name of their argument."""
        given: dict[str, Any] = {r: name for r, name in self.names.items() if argument_of(r) == r}
        if columns := [name for role, name in self.names.items() if argument_of(role) == "scores"]:
            given["scores"] = columns
        if self.levels:
            given["quantiles"] = {q: self.names[quantiles.role_of(q)] for q in self.levels}
        plain = {"positive": self.positive, "threshold": self.threshold, "classes": self.classes}
        plain["empty"] = None if self.empty == "skip" else self.empty
        return given | {name: value for name, value in plain.items() if value is not None}

    def __str__(self) -> str:
        return self.text_of(self.arguments)

    def text_of(self, names: Container[str]) -> str:
        """These of the arguments, as they would be typed."""
        return ", ".join(
            f"{name}=[{listing(value)}]" if isinstance(value, list) else f"{name}={value!r}"
            for name, value in self.arguments.items()
            if name in names
        )


@dataclass(frozen=True)
class Spec:
    """One model's task: its settings, the expression in each role, and any table of thresholds."""

    settings: Settings
    columns: dict[str, pl.Expr]
    cutoffs: Cutoffs | None = None
    cluster: pl.Expr | None = None
    """The cluster is kept apart from `columns`, as only intervals and tests read it."""

    def with_columns(self, **columns: object) -> Spec:
        """A copy in which these roles are set, or dropped where their value is None."""
        given = {
            role: arguments.column(argument_of(role), value)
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
        if "score" not in self.settings.score_roles:
            raise EvalError("threshold= applies to a binary score=. Drop it, or pass score=.")
        if "predicted" in self.columns:
            raise EvalError(
                "predicted= and threshold= both say which rows are predicted positive. Drop "
                "threshold= to judge the logged decisions, or predicted= to cut the score."
            )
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
        if isinstance(threshold, Iterable):
            raise EvalError(
                "threshold= takes a number, a column or a Polars frame from pick_threshold, not "
                f"{type(threshold).__name__}. To try several, use .threshold_sweep(). "
                'For several models, pass a mapping, as in threshold={"old": 0.5, "new": 0.3}.'
            )
        return spec.with_settings(threshold=arguments.number("threshold", threshold))


def plain_spec(settings: Settings, actual: Column, **columns: object) -> Spec:
    """A task of these settings, with its actual values and the other columns that are not None."""
    spec = Spec(settings, {}).with_columns(actual=arguments.column("actual", actual), **columns)
    roles = dict(spec.columns)
    return replace(spec, cluster=roles.pop("cluster", None), columns=roles)
