"""From a task's rows and a result's needs to a plan: what to group by, add up and keep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import mul

import polars as pl

from polars_eval.inputs.rows import (
    PREDICTIONS,
    BinaryRows,
    Columns,
    Guard,
    MulticlassRows,
    RegressionRows,
    Rows,
    ScoreColumn,
)
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, edges_met
from polars_eval.state import moments
from polars_eval.state.cells import CELLS, LENGTH, LIVE, MASS, MASS_SQUARED, ROWS, N, fold
from polars_eval.state.labelling import check_binary_cells
from polars_eval.state.needs import (
    BIN_SCORES,
    CLUSTERS,
    SCORES,
    UNSCORED,
    VALUES,
    Change,
    Loss,
    Moment,
    Needs,
    Peak,
    PerClass,
    ScoreBins,
    of_type,
)

CLUSTER = "cluster"
VALUE = "value "


@dataclass
class Table:
    keys: dict[str, pl.Expr]
    measures: list[pl.Expr]


@dataclass
class Plan:
    rows: Rows
    tables: dict[str, Table]
    guards: list[Guard]
    kept: dict[str, pl.Expr] = field(default_factory=dict)
    """Columns held for every complete row."""
    own_anchors: dict[str, pl.Expr] = field(default_factory=dict)
    """An anchor for each segment, for when the cheaper one for all of them loses digits."""
    screen: Callable[[pl.DataFrame], None] | None = None
    """Refuses, from the cells of a few rows, labels that would make a cell of every row."""


def read(settings: Settings, columns: Columns, tag: str = "", tidy: bool = False) -> Rows:
    kinds = {"binary": BinaryRows, "multiclass": MulticlassRows, "regression": RegressionRows}
    return kinds[settings.kind](settings, columns, tag, tidy)


def plan(rows: Rows, needs: Needs, segment_keys: Sequence[str] = ()) -> Plan:
    cells = Table({}, [_all_rows(rows), *amounts(rows).values(), *_row_measures(rows, needs)])
    made = Plan(rows, {CELLS: cells}, rows.guards(needs))
    if isinstance(rows, BinaryRows):
        _plan_binary(made, rows, needs)
    elif isinstance(rows, MulticlassRows):
        _plan_multiclass(made, rows, needs)
    elif isinstance(rows, RegressionRows):
        _plan_regression(made, rows, needs, segment_keys)
    if CLUSTERS in needs:
        cells.keys[CLUSTER] = pl.col(CLUSTER)
        made.guards.append(rows.cluster_guard(pl.col(CLUSTER)))
    if VALUES in needs:
        cells.keys |= {VALUE + name: rows.if_live(v) for name, v in rows.values().items()}
    if made.kept and rows.mass is not None:
        made.kept["mass"] = rows.mass if rows.weight is not None else rows.repeats
        if rows.count is not None:
            made.kept["count"] = rows.repeats
    return made


def amounts(rows: Rows, among: pl.Expr | None = None) -> dict[str, pl.Expr]:
    """How many complete rows there are and what they weigh, `among` those that qualify."""
    if rows.all_live and among is None:
        return {N: _all_rows(rows).alias(N)}
    complete, live = rows.complete, rows.live
    if among is not None:
        complete, live = complete & among, live & among
    measures = {N: _count(rows, complete).alias(N)}
    if rows.weight is not None and rows.mass is not None:
        mass = pl.when(live).then(rows.mass)
        measures[LIVE] = _count(rows, live).alias(LIVE)
        measures[MASS] = fold(MASS, mass)
        measures[MASS_SQUARED] = fold(MASS_SQUARED, mass * rows.weight)
    return measures


def _all_rows(rows: Rows) -> pl.Expr:
    if rows.count is None:
        return LENGTH.alias(ROWS)
    return _count(rows, rows.complete.is_not_null()).alias(ROWS)


def _count(rows: Rows, chosen: pl.Expr) -> pl.Expr:
    if rows.count is None:  # twice as fast as summing Booleans, in the in-memory engine
        return pl.when(chosen).then(chosen).count().cast(pl.Int64)
    return pl.when(chosen).then(rows.repeats).sum()


def _weighed(rows: Rows, name: str, value: pl.Expr) -> pl.Expr:
    return fold(f"sum {name}", rows.if_live(value if rows.mass is None else value * rows.mass))


def _loss(rows: Rows, loss: Loss) -> pl.Expr:
    return loss.value(rows.scored if isinstance(rows, BinaryRows) else rows)


def _row_measures(rows: Rows, needs: Needs) -> list[pl.Expr]:
    measures = [_weighed(rows, loss.name, _loss(rows, loss)) for loss in of_type(needs, Loss)]
    measures += [fold(f"max {p.name}", rows.if_live(p.value(rows))) for p in of_type(needs, Peak)]
    if rows.partner is not None:
        for change in of_type(needs, Change):
            step = _loss(rows.partner, change.loss) - _loss(rows, change.loss)
            measures += [
                _weighed(rows, change.name, step),
                _weighed(rows, f"{change.name}^2", step * step),
            ]
    if UNSCORED in needs:
        measures.append(_count(rows, rows.unscored).alias(f"sum {UNSCORED}"))
    return measures


def _plan_binary(made: Plan, rows: BinaryRows, needs: Needs) -> None:
    cells = made.tables[CELLS]
    cells.keys["actual"] = rows.actual
    if PREDICTIONS in needs or not rows.settings.has_scores:
        cells.keys["predicted"] = rows.predicted
    made.screen = partial(check_binary_cells, rows.settings)
    if not rows.settings.has_scores:
        return
    _plan_score(made, rows.scored, 0, needs)
    if SCORES in needs:
        made.kept["actual"] = rows.scored.positive
    if "grid 0" in made.tables and not of_type(needs, ScoreBins):  # one pass serves both tables
        grid = made.tables.pop("grid 0")
        cells.keys["grid"] = grid.keys["grid"]
        cells.measures += grid.measures[len(amounts(rows)) :]


def _plan_multiclass(made: Plan, rows: MulticlassRows, needs: Needs) -> None:
    cells = made.tables[CELLS]
    cells.keys |= {"actual": rows.actual, "predicted": rows.predicted}
    if of_type(needs, PerClass | Grid | ScoreBins) or SCORES in needs:  # type: ignore[arg-type]
        for index in range(len(rows.scores)):
            column = rows.versus_rest(index)
            _plan_score(made, column, index, needs)
            for each in of_type(needs, PerClass):
                cells.measures.append(
                    _weighed(rows, f"{each.loss.name} {index}", each.loss.value(column))
                )
    if SCORES in needs:
        made.kept["actual"] = rows.true_place.fill_null(-1)


def _plan_score(made: Plan, column: ScoreColumn, index: int, needs: Needs) -> None:
    rows = made.rows
    if SCORES in needs:
        made.kept[f"score {index}"] = column.sortable
    for grid in of_type(needs, Grid):
        measures = list(amounts(rows).values())
        if BIN_SCORES in needs:
            measures.append(_weighed(rows, "score", column.probability))
            measures.append(fold("max score", rows.if_live(column.score.cast(pl.Float64))))
        keys = {
            "actual": column.positive,
            "grid": edges_met(column.score, column.dtype, grid.edges),
        }
        made.tables[f"grid {index}"] = Table(keys, measures)
    for bins in of_type(needs, ScoreBins):
        score, mass = (
            rows.if_live(column.score.cast(pl.Float64)),
            MASS if rows.weight is not None else N,
        )
        measures = [
            amounts(rows, column.positive)[mass].alias("sum positives"),
            amounts(rows, ~column.positive)[mass].alias("sum negatives"),
            fold("min score", score),
            fold("max score", score),
        ]
        made.tables[f"bins {index}"] = Table({"edge": _bin_edge(score, bins.bits)}, measures)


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


def _plan_regression(
    made: Plan, rows: RegressionRows, needs: Needs, segment_keys: Sequence[str]
) -> None:
    measures = made.tables[CELLS].measures
    wanted = moments.factors(moment.letters for moment in of_type(needs, Moment))
    variables = {"a": rows.actual, "e": rows.error, "p": rows.predicted, "q": rows.error.pow(2)}
    offsets = {}
    for letter in (letters for letters in wanted if len(letters) == 1):
        values = variables[letter]
        mass = None if rows.mass is None else rows.if_live(rows.mass)
        anchor = rows.stage(f"anchor {letter}", moments.anchor(rows.if_live(values), mass, ()))
        if segment_keys:
            own = moments.anchor(rows.if_live(values), mass, segment_keys)
            made.own_anchors[anchor.meta.output_name()] = own
        measures.append(fold(moments.ANCHOR + letter, anchor))
        offsets[letter] = values - anchor
    for letters in wanted:
        power = reduce(mul, (offsets[letter] for letter in letters))
        measures.append(_weighed(rows, f"moment {letters}", power))
    if SCORES in needs:
        made.kept["score 0"] = rows.error.abs()
