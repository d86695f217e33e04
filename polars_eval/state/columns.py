"""The names of the tables of cells, and of their columns. No other module makes or parses one.

A cell is the set of rows that share a segment and a few more keys, such as their two labels. A
measure is a column that says something of those rows. Its name starts with how two cells merge:
`sum`, `min` or `max`. Summary files store these names, so they never change.
"""

from __future__ import annotations

from typing import NewType

import polars as pl

Measure = NewType("Measure", str)


def total(what: str) -> Measure:
    return Measure(f"sum {what}")


def smallest(what: str) -> Measure:
    return Measure(f"min {what}")


def largest(what: str) -> Measure:
    return Measure(f"max {what}")


def fold_of(measure: Measure) -> str:
    """How values combine into the measure: rows to make a cell, or cells to merge them."""
    return measure.partition(" ")[0]


def measures_of(table: pl.DataFrame) -> list[Measure]:
    return [Measure(name) for name in table.columns if name.startswith(("sum ", "min ", "max "))]


def keys_of(table: pl.DataFrame) -> list[str]:
    measures = set(measures_of(table))
    return [name for name in table.columns if name not in measures]


# The tables. Every task has CELLS, and each of its scores may have the other two.
CELLS = "cells"


def grid_table(score: int) -> str:
    """Cells between thresholds, keyed by ACTUAL and GRID."""
    return f"grid {score}"


def bins_table(score: int) -> str:
    """Cells in fine bins of the score, keyed by EDGE."""
    return f"bins {score}"


# The keys.
SEGMENT = "segment"
ACTUAL = "actual"
PREDICTED = "predicted"
GRID = "grid"
"""How many of the thresholds the score meets."""
EDGE = "edge"
CLUSTER = "cluster"
COMPLETE = "complete"
"""Where unlabelled rows are needed too, it tells the cells and the kept rows of the two apart."""


def value_key(name: str) -> str:
    """A value of each row as a key, so that the bootstrap can tell unequal rows apart."""
    return f"value {name}"


def is_value_key(key: str) -> bool:
    return key.startswith("value ")


def joint_key(model: int, key: str) -> str:
    """One model's key among the cells of all the models that are compared."""
    return f"{key} of model {model}"


def is_joint_key(key: str) -> bool:
    return " of model " in key


# The measures.
ROWS = total("rows")
N = total("n")
"""The complete rows. Without `weight`, it also stands for the next three."""
ACTIVE = total("live")
"""The complete rows that weigh more than 0."""
WEIGHT = total("mass")
SQUARED_WEIGHT = total("mass^2")
WITH_UNLABELLED = {
    amount: Measure(f"{amount} with unlabelled") for amount in (N, ACTIVE, WEIGHT, SQUARED_WEIGHT)
}
"""The same four amounts, of every row that has a prediction."""
UNSCORED = total("unscored")
"""The rows that have a label but no prediction."""
SCORE_SUM, LOWEST_SCORE, HIGHEST_SCORE = total("score"), smallest("score"), largest("score")
POSITIVES, NEGATIVES = total("positives"), total("negatives")
BIN_SQUARES = total("positives' mass^2"), total("negatives' mass^2")


def weight_column(table: pl.DataFrame) -> Measure:
    return WEIGHT if WEIGHT in table.columns else N


def counting_unlabelled(table: pl.DataFrame) -> pl.DataFrame:
    """The table with the amounts of every row that has a prediction, under the usual names."""
    wider = {own: name for own, name in WITH_UNLABELLED.items() if name in table.columns}
    return table.with_columns(**{own: table[name] for own, name in wider.items()})


def class_total(what: str, score: int) -> Measure:
    return total(f"{what} {score}")


def change_total(what: str, rival: int, power: int) -> Measure:
    return total(f"change in ({what}) to rival {rival} ^{power}")


def anchor(letter: str) -> Measure:
    return largest(f"anchor {letter}")


def power_sum(letters: str) -> Measure:
    return total(f"moment {letters}")


def moments_in(table: pl.DataFrame) -> list[str]:
    """The letters of each power sum that the table holds."""
    prefix = power_sum("")
    return [name.removeprefix(prefix) for name in table.columns if name.startswith(prefix)]


# The columns that are kept for every row, beside SEGMENT, ACTUAL, PREDICTED and CLUSTER.
ROW_WEIGHT = "weight"
ROW_COUNT = "count"
ROW_VALUE = "value"


def kept_score(score: int) -> str:
    return f"score {score}"


def totals_of(table: pl.DataFrame) -> list[Measure]:
    """The measures that merge by adding."""
    return [name for name in measures_of(table) if name.startswith(total(""))]


BY_SQUARED_WEIGHT = " by squared weight"
"""This ends the name of a value that is summed with the squares of the weights."""


def weight_power(measure: Measure) -> int:
    """The power of the rows' weights in a total: 0 for a number of rows, and else 1 or 2."""
    measure = next((own for own, wider in WITH_UNLABELLED.items() if wider == measure), measure)
    if measure in (ROWS, N, ACTIVE, UNSCORED):
        return 0
    return 2 if measure in (SQUARED_WEIGHT, *BIN_SQUARES) or BY_SQUARED_WEIGHT in measure else 1


def with_unit_weights(table: pl.DataFrame) -> dict[str, pl.Series]:
    """The totals that a table without weights would also have if every row weighed 1."""
    copies = {ACTIVE: N, WEIGHT: N, SQUARED_WEIGHT: N}
    copies |= {WITH_UNLABELLED[name]: WITH_UNLABELLED[N] for name in copies}
    copies |= zip(BIN_SQUARES, (POSITIVES, NEGATIVES), strict=True)
    powers = set(map(power_sum, moments_in(table)))
    losses = (name for name in totals_of(table) if weight_power(name) == 1 and name not in powers)
    copies |= {Measure(name + BY_SQUARED_WEIGHT): name for name in losses}
    return {name: table[source] for name, source in copies.items() if source in table.columns}
