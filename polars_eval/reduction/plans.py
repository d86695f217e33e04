"""From a task's rows and a result's needs to a plan: what to group by, to add up and to keep."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any

import polars as pl

from polars_eval.inputs.labels import Label
from polars_eval.inputs.thresholds import edges_met
from polars_eval.reduction.aggregates import Aggregate
from polars_eval.rows.base import LabelledScore, Rows
from polars_eval.state import columns, moments
from polars_eval.state.columns import (
    ACTIVE,
    ACTUAL,
    CELLS,
    CLUSTER,
    ROWS,
    SQUARED_WEIGHT,
    WEIGHT,
    Measure,
    N,
)
from polars_eval.state.needs import Loss, Needs
from polars_eval.state.values import value_terms


@dataclass
class Table:
    """One `group_by` of the rows: its keys after the segment's, and its measures."""

    keys: dict[str, pl.Expr]
    measures: list[Aggregate]


@dataclass
class Plan:
    """How one model's rows are reduced. It starts with the measures that all kinds of task have."""

    rows: Rows
    needs: Needs
    kept: dict[str, pl.Expr] = field(default_factory=dict)
    """The columns that are held for every row that is complete in `widest`."""
    values: dict[str, pl.Expr] = field(default_factory=dict)
    """The numbers that, with the keys, decide all that a row adds to any measure."""
    flags: dict[str, pl.Expr] = field(default_factory=dict)
    """A Boolean form of each key that the label rules allow only two values for."""
    positives: dict[str, Label] = field(default_factory=dict)
    """For each of those keys that is a column of labels, the label that makes its flag true."""
    variables: dict[str, pl.Expr] = field(default_factory=dict)
    """The values whose moments are summed, by their letters."""
    anchored: dict[str, pl.Expr] = field(default_factory=dict)
    """For each working column that holds an anchor of moments, the values that it is taken from."""
    check_early: Callable[[pl.DataFrame], None] | None = None
    """Applies the label rules to the cells of the first rows. So an ID column passed as a label
    fails at once, and does not first make a cell of every row."""

    def __post_init__(self) -> None:
        rows = self.rows
        self.guards = rows.guards(self.needs.rules) + rows.unlabelled_guards(self.needs.rules)
        self.cells = Table({}, [_all_rows(rows), *self.amounts().values()])
        self.tables = {CELLS: self.cells}
        if self.needs.unscored:
            self.cells.measures.append(_count(columns.UNSCORED, rows, rows.unscored))
        for peak in self.needs.peaks:
            largest = Aggregate(columns.largest(peak.name), rows.if_active(peak.value(rows)))
            self.cells.measures.append(largest)
        if self.needs.value and rows.value is not None:
            self.values[columns.ROW_VALUE] = rows.value
        self.kept |= {each.name: each.value(rows) for each in self.needs.kept}

    @property
    def widest(self) -> Rows:
        """The rows that any result uses."""
        return self.rows.with_unlabelled if self.needs.unlabelled else self.rows

    def amounts(self, among: pl.Expr | None = None) -> dict[Measure, Aggregate]:
        """The number, weight and value of the complete rows, `among` those that qualify."""
        measures = _amounts(self.rows, among)
        if self.needs.unlabelled:
            wider = _amounts(self.widest, among).items()
            measures |= {columns.WITH_UNLABELLED[name]: amount for name, amount in wider}
        for name, term in value_terms(self.needs).items():
            value = term(self.rows.value)
            value = value if among is None else pl.when(among).then(value).otherwise(0.0)
            measures[name] = self.weighted_sum(name, value, columns.weight_power(name) == 2)
        return {name: amount.named(name) for name, amount in measures.items()}

    def _rows_of(self, loss: Loss[Any] | None) -> Rows:
        return self.rows.with_unlabelled if loss is not None and loss.unlabelled else self.rows

    def weighted_sum(
        self, measure: Measure, value: pl.Expr, squared: bool = False, loss: Loss[Any] | None = None
    ) -> Aggregate:
        """The sum over the rows that `loss` is summed over, which by default are the complete."""
        rows = self._rows_of(loss)
        value = value if rows.weight is None else value * rows.weight
        if squared and rows.sampling_weight is not None:
            value = value * rows.sampling_weight
        return Aggregate(measure, rows.if_active(value))

    def _add_loss(self, measure: Measure, loss: Loss[Any], source: object) -> None:
        value = loss.value(source)
        if loss.use == "keep":
            self.kept[measure] = self._rows_of(loss).if_active(value).fill_null(0)
        else:
            squared = loss.use == "sum by squared weight"
            self.cells.measures.append(self.weighted_sum(measure, value, squared, loss))

    def add_losses(self, source: Callable[[Any], Any] = lambda rows: rows) -> None:
        """Sum the losses that are needed. `source` gives what they read, from a model's rows."""
        for loss in self.needs.losses:
            self._add_loss(columns.total(loss.name), loss, source(self.rows))
        for loss in self.needs.changes:
            for index, rival in enumerate(self.rows.rivals, 1):
                change = loss.value(source(rival)) - loss.value(source(self.rows))
                for power, value in (1, change), (2, change * change):
                    name = columns.change_total(loss.name, index, power)
                    self.cells.measures.append(self.weighted_sum(name, value, True, loss))

    def add_moments(self, variables: Mapping[str, pl.Expr]) -> None:
        """Sum the powers of these variables, by their letters, about an anchor for each."""
        rows, wanted = self.rows, moments.factors(self.needs.moments)
        offsets = {}
        for letter in (letters for letters in wanted if len(letters) == 1):
            self.variables[letter] = variables[letter]
            values = rows.if_active(variables[letter])
            (anchor,) = rows.stage(**{f"anchor {letter}": self.anchor(values, [])})
            self.anchored[anchor.meta.output_name()] = values
            self.cells.measures.append(Aggregate(columns.anchor(letter), anchor, is_constant=True))
            offsets[letter] = variables[letter] - anchor
        for letters in wanted:
            power = reduce(mul, (offsets[letter] for letter in letters))
            self.cells.measures.append(self.weighted_sum(columns.power_sum(letters), power))

    def anchor(self, values: pl.Expr, keys: list[str]) -> pl.Expr:
        weight = self.rows.weight
        return moments.anchor(values, None if weight is None else self.rows.if_active(weight), keys)

    def add_score(self, column: LabelledScore, index: int) -> None:
        """Keep, count and bin one of the task's scores, as far as that is needed."""
        needs, score = self.needs, self.rows.if_active(column.score.cast(pl.Float64))
        self.values[columns.kept_score(index)] = column.sortable
        if needs.ranking:
            self.kept[columns.kept_score(index)] = column.sortable
        for loss in needs.class_losses:
            self._add_loss(columns.class_total(loss.name, index), loss, column)
        if needs.grid is not None:
            measures = list(self.amounts().values())
            if needs.grid_scores:
                measures.append(self.weighted_sum(columns.SCORE_SUM, column.probability))
                measures.append(Aggregate(columns.HIGHEST_SCORE, score))
            met = edges_met(column.score, column.dtype, needs.grid.edges)
            keys = {ACTUAL: column.positive, columns.GRID: met}
            self.tables[columns.grid_table(index)] = Table(keys, measures)
        if needs.bin_bits is not None:
            weight = WEIGHT if self.rows.settings.weighted else N
            measures = [
                self.amounts(column.positive)[weight].named(columns.POSITIVES),
                self.amounts(~column.positive)[weight].named(columns.NEGATIVES),
                Aggregate(columns.LOWEST_SCORE, score),
                Aggregate(columns.HIGHEST_SCORE, score),
            ]
            if self.rows.settings.weighted:
                measures += [
                    self.amounts(among)[SQUARED_WEIGHT].named(name)
                    for among, name in zip(
                        (column.positive, ~column.positive), columns.BIN_SQUARES, strict=True
                    )
                ]
            keys = {columns.EDGE: _bin_edge(score, needs.bin_bits)}
            self.tables[columns.bins_table(index)] = Table(keys, measures)

    def finish(self) -> None:
        """Add what follows from the kind's own part of the plan."""
        rows = self.rows
        if self.needs.clusters:
            self.guards.append(self.widest.cluster_guard(pl.col(CLUSTER)))
            self.kept[CLUSTER] = _cluster_number(rows.batch.integer_clusters)
        if self.needs.distinct_clusters:
            self.cells.keys[CLUSTER] = pl.col(CLUSTER)
        if self.needs.distinct_rows:
            for name, value in self.values.items():
                self.cells.keys[columns.value_key(name)] = self.widest.if_active(value)
        if self.kept and columns.ROW_VALUE in self.values:
            value = rows.if_active(self.values[columns.ROW_VALUE])
            self.kept[columns.ROW_VALUE] = value.fill_null(0.0)
        if self.kept and self.needs.unlabelled:
            self.kept[columns.COMPLETE] = rows.complete
        if self.kept and rows.weight is not None:
            self.kept[columns.ROW_WEIGHT] = rows.weight if rows.settings.weighted else rows.repeats
            if rows.count is not None:
                self.kept[columns.ROW_COUNT] = rows.repeats


def _amounts(rows: Rows, among: pl.Expr | None) -> dict[Measure, Aggregate]:
    if rows.all_active and among is None:
        return {N: _all_rows(rows)}
    complete, active = rows.complete, rows.active
    if among is not None:
        complete, active = complete & among, active & among
    measures = {N: _count(N, rows, complete)}
    if rows.weight is not None and rows.sampling_weight is not None:
        weight = pl.when(active).then(rows.weight).otherwise(0.0)  # Nulls sum more slowly.
        squared = pl.when(active).then(rows.weight * rows.sampling_weight).otherwise(0.0)
        measures[ACTIVE] = _count(ACTIVE, rows, active)
        measures[WEIGHT] = Aggregate(WEIGHT, weight)
        measures[SQUARED_WEIGHT] = Aggregate(SQUARED_WEIGHT, squared)
    return measures


def _all_rows(rows: Rows) -> Aggregate:
    return (
        Aggregate(ROWS) if rows.count is None else _count(ROWS, rows, rows.complete.is_not_null())
    )


def _count(name: Measure, rows: Rows, chosen: pl.Expr) -> Aggregate:
    if rows.count is None:
        return Aggregate(name, chosen, counts=True)
    return Aggregate(name, pl.when(chosen).then(rows.repeats))


def _bin_edge(score: pl.Expr, bits: int) -> pl.Expr:
    """The score cut to its sign, exponent and first `bits` mantissa bits, which keeps its order.

    Probabilities from 0.5 up are cut by their distance from 1, where they crowd. Scores from 64 up
    are points on a scale that spans few doublings, such as 300 to 850, so they keep 3 more bits.
    """

    def cut(values: pl.Expr, kept: int) -> pl.Expr:
        mask = pl.lit(-1 << max(52 - kept, 0), pl.Int64)
        return (values.reinterpret(dtype=pl.Int64) & mask).reinterpret(dtype=pl.Float64)

    return (
        pl.when(score.is_between(0.5, 1.0))
        .then(1.0 - cut(1.0 - score, bits))
        .when(score.abs() >= 64)
        .then(cut(score, bits + 3))
        .otherwise(cut(score, bits))
    )


def _cluster_number(is_integer: bool) -> pl.Expr:
    """A float that tells the clusters apart, and that the kernel can sort.

    Two of a billion clusters share 53 bits of hash far too rarely to move a variance. Ordinary IDs
    become consecutive floats instead, whose few differing bits fit a sort key with no collisions.
    """
    cluster = pl.col(CLUSTER)
    hashed = cluster.hash().cast(pl.Float64)
    if not is_integer:
        return hashed
    own = cluster.cast(pl.Float64)
    return pl.when(own.is_between(0, 2.0**52 - 1)).then(own + 2.0**52).otherwise(-hashed)
