"""What the rows of every kind of task share: missing values, weights, counts and guards."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self, TypeAlias

import polars as pl

from polars_eval.caching import cached_property
from polars_eval.errors import as_code
from polars_eval.inputs import conversions
from polars_eval.inputs.spec import Settings

Columns: TypeAlias = Mapping[str, tuple[pl.Expr, pl.DataType]]
"""The expression in each role of a task, with its type."""

OVERSHOOT = 1e-6
"""How far outside [0, 1] rounding may have put a probability."""
MOST_ROWS = 2**63 - 1


class Rule(StrEnum):
    """A rule that only some results depend on. Summaries store these names."""

    PREDICTIONS = "predictions"
    """The default threshold needs scores in [0, 1]."""
    PROBABILITIES = "probabilities"
    DISTRIBUTION = "distribution"
    """A row's scores for all the classes add up to 1."""
    VALUES = "values"
    """No positive row has a negative value, so that a share of their value has a meaning."""
    UNLABELLED_PREDICTIONS = "unlabelled predictions"
    UNLABELLED_PROBABILITIES = "unlabelled probabilities"


ON_UNLABELLED = {
    Rule.PREDICTIONS: Rule.UNLABELLED_PREDICTIONS,
    Rule.PROBABILITIES: Rule.UNLABELLED_PROBABILITIES,
}
"""Each rule's extension to unlabelled rows, on which only metrics that need no label depend."""


@dataclass(frozen=True)
class Guard:
    """A check on values. `witness` is the offending value on a bad row, and null on the others.

    `message` makes the error from one such value. A guard with no `rule` applies to every result.
    """

    witness: pl.Expr
    message: Callable[[Any], str]
    rule: Rule | None = None
    aggregated: bool = False
    """Whether `witness` is already one value for all the rows."""


def too_many_rows(total: float) -> str:
    return (
        f"The counts add up to {total:.3g}, and Int64 holds {MOST_ROWS:.3g}. "
        "Pass them as weight= in place of count=."
    )


@dataclass
class Batch:
    """State that is shared by all the models that are evaluated on one batch of rows."""

    all_finite: bool = False
    """True if no value is null, NaN or infinite. The sums then need no mask for missing rows."""
    integer_clusters: bool = False
    models: list[Any] = field(default_factory=list)
    """The `Rows` of each model."""
    presence: dict[str, pl.Expr] = field(default_factory=dict)
    """Flags of the rows that have their values in every model, by name."""
    stages: list[dict[str, pl.Expr]] = field(default_factory=list)
    """Intermediate columns. Each dict is one `with_columns`, and may read the earlier ones."""


class Rows:
    """One model's columns. A kind of task adds the values that its losses read, and its guards."""

    def __init__(self, settings: Settings, columns: Columns, batch: Batch) -> None:
        self.settings, self.columns, self.batch = settings, columns, batch
        self.all_finite = batch.all_finite
        self._model = len(batch.models)
        batch.models.append(self)
        self._type_guards: list[Guard] = []
        self.sampling_weight, self.count, self.value = (
            self.float64(role) if role in columns else None for role in ("weight", "count", "value")
        )

    @property
    def rivals(self) -> list[Self]:
        """The later models that are judged on the same rows."""
        return self.batch.models[self._model + 1 :]

    def number(self, role: str, column: tuple[pl.Expr, pl.DataType] | None = None) -> pl.Expr:
        """A numeric column: floats as they are, other numbers as Float64."""
        expr, dtype = column or self.columns[role]
        if dtype.is_float():
            return expr
        is_score = role in self.settings.score_roles
        if dtype.is_numeric() or dtype == pl.Null or (dtype == pl.Boolean and not is_score):
            return expr.cast(pl.Float64)
        name = self.settings.names[role]

        def message(value: str) -> str:
            fix = conversions.fix(as_code(name), dtype, value, in_list=column is not None)
            if is_score and not dtype.is_nested():
                fix += " If they are labels, pass them as predicted= (in compare, for both models)."
            return f"{name!r} must hold numbers, but is {dtype}, such as {value!r}. {fix}"

        self._type_guards += [Guard(shown, message) for shown in conversions.examples(expr, dtype)]
        return pl.when(expr.is_not_null()).then(pl.lit(0.0))

    def float64(self, role: str) -> pl.Expr:
        """With no needless cast, so that a column that is kept is known to need no copy."""
        number = self.number(role)
        return number if self.columns[role][1] == pl.Float64 else number.cast(pl.Float64)

    def label(self, role: str) -> pl.Expr:
        """A label column, with NaN made null: pandas stores a day without labels as all NaN."""
        expr, dtype = self.columns[role]
        return expr.fill_nan(None) if dtype.is_float() and not self.all_finite else expr

    def stage(self, **columns: pl.Expr) -> list[pl.Expr]:
        """Add intermediate columns to the batch, so that many measures share one computation."""
        staged = {f"{name} of model {self._model}": expr for name, expr in columns.items()}
        self.batch.stages.append(staged)
        return [pl.col(name) for name in staged]

    @cached_property
    def _present(self) -> dict[str, pl.Expr]:
        return {role: is_present(*column) for role, column in self.columns.items()}

    @cached_property
    def complete(self) -> pl.Expr:
        """Whether a row has a value, neither null nor NaN, in every column of every model."""
        return self._all_present("complete", ())

    def _all_present(self, name: str, optional: Container[str]) -> pl.Expr:
        models, shared = self.batch.models, self.batch.presence
        if name not in shared:
            present = (item for rows in models for item in rows._present.items())
            each = pl.all_horizontal(flag for role, flag in present if role not in optional)
            # With k classes, models or quantiles, this reads k columns and k measures use it.
            # Staging avoids k² work.
            settings = self.settings
            is_wide = settings.score_count > 1 or len(models) > 2 or len(settings.levels) > 9
            shared[name] = self.stage(**{name: each})[0] if is_wide else each
        return shared[name]

    @cached_property
    def with_unlabelled(self) -> Self:
        """The same columns, with a row that lacks only its label or its value taken as complete."""
        if self.all_finite:
            return self
        wider = copy(self)
        vars(wider).pop("active", None)
        wider.complete = self._all_present("predicted by all", ("actual", "value"))
        return wider

    @property
    def unscored(self) -> pl.Expr:
        """Whether a row has a label but no prediction."""
        of_the_row = "actual", "weight", "count", "value"
        model = [flag for role, flag in self._present.items() if role not in of_the_row]
        return self._present["actual"] & ~pl.all_horizontal(model)

    @cached_property
    def weight(self) -> pl.Expr | None:
        """A row's sampling weight times its count, or None if the task has neither."""
        if self.sampling_weight is None or self.count is None:
            return self.count if self.sampling_weight is None else self.sampling_weight
        return self.sampling_weight * self.count

    @property
    def repeats(self) -> pl.Expr:
        """The `count` column as integers. A row with a null count is one (missing) row."""
        assert self.count is not None
        return self.count.cast(pl.Int64, strict=False).fill_null(1)

    @cached_property
    def active(self) -> pl.Expr:
        """Whether a row takes part in the estimates: it is complete, and weighs more than 0."""
        if self.weight is None:
            return self.complete
        return self.weight > 0 if self.all_finite else self.complete & (self.weight > 0)

    @property
    def all_active(self) -> bool:
        return self.all_finite and self.weight is None

    def if_active(self, expr: pl.Expr) -> pl.Expr:
        return expr if self.all_active else pl.when(self.active).then(expr)

    def guard(
        self, value: pl.Expr, bad: pl.Expr, message: Callable[[Any], str], rule: Rule | None = None
    ) -> Guard:
        # Polars skips the work under a `when` that no row meets, as is usual here.
        return Guard(pl.when(bad).then(self.if_active(value)), message, rule)

    def guards(self, rules: Container[Rule]) -> list[Guard]:
        """The guards that always apply, and those of `rules`."""
        given = {"weight": self.sampling_weight, "count": self.count}
        amounts = [self._amount_guard(role, e) for role, e in given.items() if e is not None]
        if self.count is not None:
            total = self.repeats.cast(pl.Int128).sum()
            too_many = pl.when(total > MOST_ROWS).then(total)
            amounts.append(Guard(too_many, too_many_rows, aggregated=True))
        return [*self._type_guards, *amounts, *self._value_guards(rules)]

    @property
    def sought(self) -> pl.Expr:
        """Whether a row is a positive. With several classes, each row is one for its own."""
        return pl.lit(True)

    def _value_guards(self, rules: Container[Rule]) -> list[Guard]:
        if (value := self.value) is None:
            return []
        name = self.settings.names["value"]

        def infinite(found: float) -> str:
            return (
                f"{name!r} holds {found!r}, and value= must be finite. Correct those rows, or "
                f"drop them with .filter({as_code(name)}.is_finite())."
            )

        def negative(found: float) -> str:
            return (
                f"{name!r} holds {found!r} on a positive row, and value_recall is a share of "
                f"amounts that are not negative. Use value={as_code(name)}.abs() or "
                '.clip(0), or take the net ratio of "tp_value" and "fn_value" in a formula.'
            )

        guards = [] if self.all_finite else [self.guard(value, value.is_infinite(), infinite)]
        if Rule.VALUES in rules:
            guards.append(self.guard(value, (value < 0) & self.sought, negative, Rule.VALUES))
        return guards

    def unlabelled_guards(self, rules: Container[Rule]) -> list[Guard]:
        """The guards on predictions, extended to the unlabelled rows as far as `rules` ask."""
        own = [rule for rule, extension in ON_UNLABELLED.items() if extension in rules]
        guards = self.with_unlabelled.guards(own) if own else []
        return [replace(g, rule=ON_UNLABELLED[g.rule]) for g in guards if g.rule and g.rule in own]

    def cluster_guard(self, cluster: pl.Expr) -> Guard:
        message = (
            "cluster= is null or NaN on some rows, so it is not clear which of them belong "
            "together. Fill it with .fill_null(...) or .fill_nan(...), or filter those rows out."
        )
        return self.guard(pl.lit(1), ~cluster.pipe_with_dtype(is_present), lambda _: message)

    def _amount_guard(self, role: str, amount: pl.Expr) -> Guard:
        name, bad = self.settings.names[role], (amount < 0) | amount.is_infinite()
        rule = "A weight must be finite and not negative. Correct those rows or filter them out."
        if role == "count":
            bad |= (amount != amount.floor()) | ((amount > 2.0**53) & amount.is_not_nan())
            rule = (
                "A count must be a whole number from 0 to 2**53. "
                "Correct those rows, or pass sampling weights as weight=."
            )
        return Guard(pl.when(bad).then(amount), lambda v: f"{name!r} holds {v!r}. {rule}")

    def probability_guard(self, name: str, low: pl.Expr, high: pl.Expr, rule: Rule) -> Guard:
        reason = (
            "the default threshold of 0.5 suits only probabilities. Pass threshold=..., "
            'or ask only for ranking metrics such as "roc_auc".'
            if rule == Rule.PREDICTIONS
            else "log_loss, brier, ece, observed_expected, calibration and an integer thresholds= "
            "need probabilities. "
            "Convert the scores first (from a logit: 1 / (1 + (-logit).exp())), "
            "or pass thresholds= as a list."
        )
        below, above = low < -OVERSHOOT, high > 1 + OVERSHOOT
        return self.guard(
            low if low is high else pl.when(below).then(low).otherwise(high),
            below | above,
            lambda value: f"{name} holds {value!r}, outside [0, 1], and {reason}",
            rule,
        )


@dataclass(frozen=True)
class LabelledScore:
    """One score against a yes-or-no truth: a binary task, or one class against the rest."""

    positive: pl.Expr
    score: pl.Expr
    dtype: pl.DataType

    @property
    def probability(self) -> pl.Expr:
        return self.score.cast(pl.Float64).clip(0.0, 1.0)

    @property
    def sortable(self) -> pl.Expr:
        return self.score.cast(pl.Float32) if self.dtype == pl.Float16 else self.score


def is_present(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return expr.is_not_nan().eq_missing(True) if dtype.is_float() else expr.is_not_null()


def float_dtype(dtype: pl.DataType) -> pl.DataType:
    return dtype if dtype.is_float() else pl.Float64()
