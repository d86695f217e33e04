"""The rows of a multiclass task."""

from __future__ import annotations

from collections.abc import Container

import polars as pl

from polars_eval.caching import cached_property
from polars_eval.errors import listing
from polars_eval.inputs import labels
from polars_eval.inputs.classes import Classes
from polars_eval.inputs.scores import unpack
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, edges_met
from polars_eval.rows.base import (
    Batch,
    Columns,
    Guard,
    LabelledScore,
    Rows,
    Rule,
    float_dtype,
    is_present,
)


class MulticlassRows(Rows):
    def __init__(self, settings: Settings, columns: Columns, batch: Batch) -> None:
        super().__init__(settings, columns, batch)
        self.actual = self.label("actual")
        self.classes = Classes(settings, columns["actual"][1])
        self.scores: list[tuple[pl.Expr, pl.DataType]] = []
        if "scores" in columns:
            self._split_scores(*columns["scores"])
        else:
            roles = settings.score_roles
            self.scores = [(self.number(r), float_dtype(columns[r][1])) for r in roles]
        self.float_scores = [score.cast(pl.Float64) for score, _ in self.scores]

    def _split_scores(self, packed: pl.Expr, dtype: pl.DataType) -> None:
        """Unpack a List, Array or Struct of scores into a staged column for each class."""
        name, width = self.settings.names["scores"], len(self.settings.score_classes or ())
        parts, length = unpack(name, packed, dtype, self.settings.score_classes or [])
        columns = self.stage(**{f"score {index}": part for index, (part, _) in enumerate(parts)})
        staged = [(column, inner) for column, (_, inner) in zip(columns, parts, strict=True)]
        self.scores = [(self.number("scores", part), float_dtype(part[1])) for part in staged]
        self._present["scores"] = pl.all_horizontal(is_present(*part) for part in staged)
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
    def highest_score(self) -> pl.Expr:
        return self.stage(highest=pl.max_horizontal(self.float_scores))[0]

    @cached_property
    def highest_tenth(self) -> pl.Expr:
        """The calibration bin of the highest score, from 0 to 9.

        Each score meets the edges in its own float type, so a Float32 0.7 meets 0.7.
        """
        inner = Grid.even(10).edges[1:-1]
        tenths = (
            edges_met(pl.max_horizontal(s for s, own in self.scores if own == dtype), dtype, inner)
            for dtype in dict.fromkeys(dtype for _, dtype in self.scores)
        )
        return self.stage(highest_tenth=pl.max_horizontal(tenths))[0]

    @cached_property
    def predicted(self) -> pl.Expr:
        """The given label, or else the index of the highest score: the earlier class on a tie."""
        if "predicted" in self.columns:
            return self.label("predicted")
        places = self.classes.score_places
        in_class_order = sorted(range(len(places)), key=places.__getitem__)
        return pl.coalesce(
            pl.when(self.float_scores[index] == self.highest_score).then(pl.lit(index, pl.Int32))
            for index in in_class_order
        )

    @cached_property
    def true_index(self) -> pl.Expr:
        """The position, among the score columns, of the actual class's score."""
        assert self.classes.score_classes is not None
        return self.stage(
            true_index=labels.position(*self.columns["actual"], self.classes.score_classes)
        )[0]

    @cached_property
    def true_score(self) -> pl.Expr:
        picks = (
            pl.when(self.true_index == index).then(s) for index, s in enumerate(self.float_scores)
        )
        return self.stage(true_score=pl.coalesce(picks))[0]

    @cached_property
    def true_place(self) -> pl.Expr:
        """The position of the actual class in class order, which the columns need not follow."""
        places = pl.Series(self.classes.score_places, dtype=pl.Int32)
        return self.stage(true_place=pl.lit(places).gather(self.true_index))[0]

    @cached_property
    def true_rank(self) -> pl.Expr:
        """How many classes outrank the actual one. Tied scores are ranked in class order."""
        places, place = self.classes.score_places, self.true_place
        ahead = (
            ((score > self.true_score) | ((score == self.true_score) & (own < place))).cast(
                pl.Int32
            )
            for own, score in zip(places, self.float_scores, strict=True)
        )
        return self.stage(true_rank=pl.sum_horizontal(ahead))[0]

    def versus_rest(self, index: int) -> LabelledScore:
        return LabelledScore(self.true_index == index, *self.scores[index])

    def guards(self, rules: Container[Rule]) -> list[Guard]:
        if Rule.PROBABILITIES not in rules or not self.scores:
            return super().guards(rules)
        names = [self.settings.names[role] for role in self.settings.score_roles]
        name = f"scores= ({listing(names)})"
        total = pl.sum_horizontal(self.float_scores)
        slack = min(0.005 * len(self.float_scores), 0.05) + 1e-7  # Scores may be rounded to 0.01.
        low, high = pl.min_horizontal(self.float_scores), pl.max_horizontal(self.float_scores)
        guards = [
            *super().guards(rules),
            self.probability_guard(name, low, high, Rule.PROBABILITIES),
        ]
        if Rule.DISTRIBUTION not in rules:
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
                Rule.DISTRIBUTION,
            ),
        ]
