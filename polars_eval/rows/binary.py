"""The rows of a binary task."""

from __future__ import annotations

from collections.abc import Container, Mapping

import polars as pl

from polars_eval.caching import cached_property
from polars_eval.inputs import labels
from polars_eval.inputs.dtypes import is_text
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import fixed_threshold, meets, names_a_table
from polars_eval.rows.base import Batch, Columns, Guard, LabelledScore, Rows, Rule, float_dtype


class BinaryRows(Rows):
    def __init__(self, settings: Settings, columns: Columns, batch: Batch) -> None:
        super().__init__(settings, columns, batch)
        self.actual = self.label("actual")
        if "score" in columns:
            self.score, self.score_dtype = self.number("score"), float_dtype(columns["score"][1])
        if "predicted" in columns:
            self.predicted = self.label("predicted")
            return
        fixed = pl.lit(fixed_threshold(settings.threshold), pl.Float64)
        self.threshold = self.number("threshold") if "threshold" in columns else fixed
        self.predicted = meets(self.score, self.score_dtype, self.threshold)

    @cached_property
    def positive(self) -> pl.Expr:
        return labels.is_positive(*self.columns["actual"], self.settings.positive)

    @property
    def flagged(self) -> pl.Expr:
        """Whether each row is predicted positive."""
        dtypes = {role: dtype for role, (_, dtype) in self.columns.items()}
        return predicted_positive(self.settings, self.predicted, dtypes)

    @property
    def labelled_score(self) -> LabelledScore:
        return LabelledScore(self.positive, self.score, self.score_dtype)

    @property
    def sought(self) -> pl.Expr:
        return self.positive

    def guards(self, rules: Container[Rule]) -> list[Guard]:
        if "score" not in self.columns:
            return super().guards(rules)
        given = not uses_default_threshold(self.settings)
        name = repr(self.settings.names["score"])
        return super().guards(rules) + [
            self.probability_guard(name, self.score, self.score, rule)
            for rule in ([Rule.PROBABILITIES] if given else [Rule.PREDICTIONS, Rule.PROBABILITIES])
            if rule in rules
        ]

    def unlabelled_guards(self, rules: Container[Rule]) -> list[Guard]:
        guards, rule = super().unlabelled_guards(rules), Rule.UNLABELLED_PREDICTIONS
        if rule not in rules or not names_a_table(self.settings.names.get("threshold", "")):
            return guards
        message = (
            "The threshold table has no threshold for some rows that have a score but no label, "
            "and no overall one. Add one with pick_threshold(..., overall=True), "
            "or filter those segments out."
        )
        lacking = self._present["score"] & ~self._present["threshold"]
        return [*guards, Guard(pl.when(lacking).then(1), lambda _: message, rule)]


def uses_default_threshold(settings: Settings) -> bool:
    return settings.threshold is None and not {"threshold", "predicted"} & settings.names.keys()


def predicts_flags(settings: Settings, dtypes: Mapping[str, pl.DataType]) -> bool:
    """Whether `predicted` is a Boolean beside text labels, and so means "predicted positive"."""
    given = "predicted" in settings.names and dtypes["predicted"] == pl.Boolean
    # Labels that have not arrived yet have the type Null, are all NaN from pandas, or are Strings
    # from a CSV reader. Then only `positive` shows whether they will be text.
    actual, positive = dtypes["actual"], settings.positive
    if isinstance(positive, str):
        return given and (is_text(actual) or actual == pl.Null or actual.is_float())
    return given and positive is None and is_text(actual)


def predicted_positive(
    settings: Settings, predicted: pl.Expr, dtypes: Mapping[str, pl.DataType]
) -> pl.Expr:
    if "predicted" not in settings.names or predicts_flags(settings, dtypes):
        return predicted
    return labels.is_positive(predicted, dtypes["predicted"], settings.positive)
