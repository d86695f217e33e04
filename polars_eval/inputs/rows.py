"""A task's columns as clean expressions: types, missing values, weights, and guards on values."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.errors import as_code, listing
from polars_eval.inputs import conversions, labels
from polars_eval.inputs.classes import Classes
from polars_eval.inputs.scores import unpack
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import DEFAULT_THRESHOLD, meets

Columns = Mapping[str, tuple[pl.Expr, pl.DataType]]

OVERSHOOT = 1e-6
MOST_ROWS = 2**63 - 1

# Rules that only some results depend on. A guard with no rule always applies.
PREDICTIONS = "predictions"
PROBABILITIES = "probabilities"
DISTRIBUTION = "distribution"


@dataclass(frozen=True)
class Guard:
    """A rule on values: `witness` is null on every row that keeps it."""

    witness: pl.Expr
    message: Callable[[Any], str]
    rule: str | None = None
    aggregated: bool = False
    """Whether `witness` is already one value for all the rows."""


def too_many_rows(total: float) -> str:
    return (
        f"The counts add up to {total:.3g}, and Int64 holds {MOST_ROWS:.3g}. "
        "Pass them as weight= in place of count=."
    )


class Rows:
    """What all tasks share.

    `tag` keeps apart the working columns of two models. `tidy` promises that no value is null, NaN
    or infinite, which saves masking every sum.
    """

    def __init__(self, settings: Settings, columns: Columns, tag: str, tidy: bool) -> None:
        self.settings, self.columns, self.tag, self.tidy = settings, columns, tag, tidy
        self.stages: list[dict[str, pl.Expr]] = []
        self._type_guards: list[Guard] = []
        self.weight = self.number("weight").cast(pl.Float64) if "weight" in columns else None
        self.count = self.number("count").cast(pl.Float64) if "count" in columns else None
        self.partner: Rows | None = None

    def number(self, role: str, column: tuple[pl.Expr, pl.DataType] | None = None) -> pl.Expr:
        """A numeric column: floats as they are, other numbers as Float64."""
        expr, dtype = column or self.columns[role]
        if dtype.is_float():
            return expr
        is_score = role.startswith("score")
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

    def label(self, role: str) -> pl.Expr:
        """A label column, with NaN made null: pandas stores a day without labels as all NaN."""
        expr, dtype = self.columns[role]
        return expr.fill_nan(None) if dtype.is_float() and not self.tidy else expr

    def stage(self, name: str, expr: pl.Expr) -> pl.Expr:
        """Compute `expr` once, as a working column."""
        self.stages.append({self.tag + name: expr})
        return pl.col(self.tag + name)

    @cached_property
    def _present(self) -> dict[str, pl.Expr]:
        return {role: _is_present(*column) for role, column in self.columns.items()}

    @cached_property
    def complete(self) -> pl.Expr:
        """Whether a row has every column of the task, and of the model it is compared with."""
        others = [] if self.partner is None else self.partner._present.values()
        return pl.all_horizontal(*self._present.values(), *others)

    @property
    def unscored(self) -> pl.Expr:
        """Whether a row has a label but no prediction."""
        model = [p for r, p in self._present.items() if r not in ("actual", "weight", "count")]
        return self._present["actual"] & ~pl.all_horizontal(model)

    @cached_property
    def mass(self) -> pl.Expr | None:
        """What a row weighs in an estimate, or None where every row weighs 1."""
        if self.weight is None or self.count is None:
            return self.count if self.weight is None else self.weight
        return self.weight * self.count

    @property
    def repeats(self) -> pl.Expr:
        """How many rows a row stands for. One whose count is missing stands for itself."""
        assert self.count is not None
        return self.count.cast(pl.Int64, strict=False).fill_null(1)

    @cached_property
    def live(self) -> pl.Expr:
        """Whether a row takes part in the estimates."""
        if self.mass is None:
            return self.complete
        return self.mass > 0 if self.tidy else self.complete & (self.mass > 0)

    @property
    def all_live(self) -> bool:
        return self.tidy and self.mass is None

    def if_live(self, expr: pl.Expr) -> pl.Expr:
        return expr if self.all_live else pl.when(self.live).then(expr)

    def guard(
        self, value: pl.Expr, bad: pl.Expr, message: Callable[[Any], str], rule: str | None = None
    ) -> Guard:
        return Guard(pl.when(bad if self.all_live else bad & self.live).then(value), message, rule)

    def guards(self, rules: Container[object]) -> list[Guard]:
        """The guards that always apply, and those of `rules`."""
        amounts = [
            self._amount_guard(r, e)
            for r in ("weight", "count")
            if (e := getattr(self, r)) is not None
        ]
        if self.count is not None:
            total = self.repeats.cast(pl.Int128).sum()
            too_many = pl.when(total > MOST_ROWS).then(total)
            amounts.append(Guard(too_many, too_many_rows, aggregated=True))
        return [*self._type_guards, *amounts]

    def values(self) -> dict[str, pl.Expr]:
        """The numbers that, with the labels, decide all that a row adds to any metric."""
        raise NotImplementedError

    def cluster_guard(self, cluster: pl.Expr) -> Guard:
        message = (
            "cluster= is null on some rows, so it is not clear which of them belong together. "
            "Fill it with .fill_null(...), or filter those rows out."
        )
        return self.guard(pl.lit(1), cluster.is_null(), lambda _: message)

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

    def _probability_guard(self, name: str, low: pl.Expr, high: pl.Expr, rule: str) -> Guard:
        reason = (
            "the default threshold of 0.5 suits only probabilities. Pass threshold=..., "
            'or ask only for ranking metrics such as "roc_auc".'
            if rule == PREDICTIONS
            else "log_loss, brier, ece, calibration and an integer thresholds= need probabilities. "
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
class ScoreColumn:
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


class BinaryRows(Rows):
    def __init__(self, settings: Settings, columns: Columns, tag: str, tidy: bool) -> None:
        super().__init__(settings, columns, tag, tidy)
        self.actual = self.label("actual")
        if "score" not in columns:
            self.predicted = self.label("predicted")
            return
        self.score, self.score_dtype = self.number("score"), _float_dtype(columns["score"][1])
        fixed = DEFAULT_THRESHOLD if settings.threshold is None else settings.threshold
        cutoff = self.number("threshold") if "threshold" in columns else pl.lit(fixed, pl.Float64)
        self.predicted = meets(self.score, self.score_dtype, cutoff)

    @cached_property
    def positive(self) -> pl.Expr:
        return labels.is_positive(*self.columns["actual"], self.settings.positive)

    @property
    def scored(self) -> ScoreColumn:
        return ScoreColumn(self.positive, self.score, self.score_dtype)

    def values(self) -> dict[str, pl.Expr]:
        return {"score 0": self.scored.sortable} if "score" in self.columns else {}

    def guards(self, rules: Container[object]) -> list[Guard]:
        if "score" not in self.columns:
            return super().guards(rules)
        given = self.settings.threshold is not None or "threshold" in self.settings.names
        name = repr(self.settings.names["score"])
        return super().guards(rules) + [
            self._probability_guard(name, self.score, self.score, rule)
            for rule in ([PROBABILITIES] if given else [PREDICTIONS, PROBABILITIES])
            if rule in rules
        ]


class MulticlassRows(Rows):
    def __init__(self, settings: Settings, columns: Columns, tag: str, tidy: bool) -> None:
        super().__init__(settings, columns, tag, tidy)
        self.actual = self.label("actual")
        self.classes = Classes(settings, columns["actual"][1])
        self.scores: list[tuple[pl.Expr, pl.DataType]] = []
        if "scores" in columns:
            self._split_scores(*columns["scores"])
        else:
            roles = [role for role in columns if role.startswith("score ")]
            self.scores = [(self.number(r), _float_dtype(columns[r][1])) for r in roles]
        self.wide = [score.cast(pl.Float64) for score, _ in self.scores]

    def _split_scores(self, packed: pl.Expr, dtype: pl.DataType) -> None:
        name, width = self.settings.names["scores"], len(self.settings.scored or ())
        parts, length = unpack(name, packed, dtype, self.settings.scored or [])
        names = [f"{self.tag}scores {index}" for index in range(width)]
        self.stages.append({n: part for n, (part, _) in zip(names, parts, strict=True)})
        staged = [(pl.col(n), inner) for n, (_, inner) in zip(names, parts, strict=True)]
        self.scores = [(self.number("scores", part), _float_dtype(part[1])) for part in staged]
        self._present["scores"] = pl.all_horizontal(_is_present(*part) for part in staged)
        self._type_guards.append(
            Guard(
                pl.when(length != width).then(length),
                lambda size: (
                    f"{name!r} has a row with {size} scores, but classes= lists {width}. "
                    "Give every row a score for each class, or make such rows null."
                ),
            )
        )

    @cached_property
    def predicted(self) -> pl.Expr:
        """The given label, or else the index of the highest score: the earlier class on a tie."""
        if "predicted" in self.columns:
            return self.label("predicted")
        places = self.classes.score_places
        best = self.stage("highest", pl.max_horizontal(self.wide))
        in_class_order = sorted(range(len(places)), key=places.__getitem__)
        return pl.coalesce(
            pl.when(self.wide[index] == best).then(pl.lit(index, pl.Int32))
            for index in in_class_order
        )

    @cached_property
    def truth(self) -> pl.Expr:
        """The index of the actual class's score."""
        assert self.classes.scored is not None
        return self.stage("truth", labels.position(*self.columns["actual"], self.classes.scored))

    @cached_property
    def true_score(self) -> pl.Expr:
        picks = (pl.when(self.truth == index).then(s) for index, s in enumerate(self.wide))
        return self.stage("true score", pl.coalesce(picks))

    @cached_property
    def true_place(self) -> pl.Expr:
        """The actual class's place in class order."""
        places = pl.Series(self.classes.score_places, dtype=pl.Int32)
        return self.stage("true place", pl.lit(places).gather(self.truth))

    @cached_property
    def true_rank(self) -> pl.Expr:
        """How many classes come before the actual one, by score and then by class order."""
        places, place = self.classes.score_places, self.true_place
        ahead = (
            ((score > self.true_score) | ((score == self.true_score) & (own < place))).cast(
                pl.Int32
            )
            for own, score in zip(places, self.wide, strict=True)
        )
        return self.stage("true rank", pl.sum_horizontal(ahead))

    def versus_rest(self, index: int) -> ScoreColumn:
        return ScoreColumn(self.truth == index, *self.scores[index])

    def values(self) -> dict[str, pl.Expr]:
        return {f"score {i}": self.versus_rest(i).sortable for i in range(len(self.scores))}

    def guards(self, rules: Container[object]) -> list[Guard]:
        if PROBABILITIES not in rules:
            return super().guards(rules)
        names = [name for role, name in self.settings.names.items() if role.startswith("score")]
        name = f"scores= ({listing(names)})"
        total, slack = pl.sum_horizontal(self.wide), min(0.005 * len(self.wide), 0.05) + 1e-7
        low, high = pl.min_horizontal(self.wide), pl.max_horizontal(self.wide)
        guards = [*super().guards(rules), self._probability_guard(name, low, high, PROBABILITIES)]
        if DISTRIBUTION not in rules:
            return guards
        return [
            *guards,
            self.guard(
                total,
                (total - 1).abs() > slack,
                lambda value: (
                    f"{name} has a row that sums to {value!r}, but log_loss and brier "
                    "need probabilities that sum to 1. Pass a column for every class, "
                    "or divide each by pl.sum_horizontal(...) of them all."
                ),
                DISTRIBUTION,
            ),
        ]


class RegressionRows(Rows):
    def __init__(self, settings: Settings, columns: Columns, tag: str, tidy: bool) -> None:
        super().__init__(settings, columns, tag, tidy)
        self.actual = self.number("actual").cast(pl.Float64)
        self.predicted = self.number("predicted").cast(pl.Float64)
        self.error = self.predicted - self.actual

    def values(self) -> dict[str, pl.Expr]:
        return {"score 0": self.error.abs(), "actual": self.actual, "predicted": self.predicted}

    def guards(self, rules: Container[object]) -> list[Guard]:
        if self.tidy:
            return super().guards(rules)
        finite = [self._finite("actual", self.actual), self._finite("predicted", self.predicted)]
        return [*super().guards(rules), *finite]

    def _finite(self, role: str, values: pl.Expr) -> Guard:
        name = self.settings.names[role]
        return self.guard(
            values,
            values.is_infinite(),
            lambda value: (
                f"{name!r} holds {value!r}, and regression needs finite values. "
                f"Correct those rows, or drop them with .filter({as_code(name)}.is_finite())."
            ),
        )


def _is_present(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return expr.is_not_nan().eq_missing(True) if dtype.is_float() else expr.is_not_null()


def _float_dtype(dtype: pl.DataType) -> pl.DataType:
    return dtype if dtype.is_float() else pl.Float64()
