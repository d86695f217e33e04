"""Centred moments that stay exact at large offsets, and that merge.

Each cell keeps power sums about an anchor: the value of the heaviest row, which can't lie far from
the mean. Being a value of the data, the anchor makes the sums of a constant column exactly zero,
however the cells are merged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import add, mul
from typing import Any

import polars as pl

from polars_eval.state import columns


def factors(moments: Iterable[str]) -> list[str]:
    """The moments with all the lower ones that moving their centre takes."""
    return sorted(
        {
            "".join(part)
            for letters in moments
            for size in range(1, len(letters) + 1)
            for part in combinations(letters, size)
        }
    )


def moved(letters: str, sums: Callable[[str], Any], offsets: Mapping[str, Any]) -> Any:
    """The power sum about a centre that lies `offsets` below the present one.

    Works on arrays and on expressions. `sums("")` is the total weight.
    """
    places = range(len(letters))
    terms = [
        reduce(
            mul,
            [offsets[letters[place]] for place in places if place not in kept],
            sums("".join(letters[place] for place in kept)),
        )
        for size in range(len(letters), -1, -1)
        for kept in combinations(places, size)
    ]
    return reduce(add, terms)


def align(cells: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Give cells with equal `keys` one anchor, after which their sums simply add."""
    held, weight = columns.moments_in(cells), pl.col(columns.weight_column(cells))
    if not held:
        return cells
    own = {letter: pl.col(columns.anchor(letter)) for letter in held if len(letter) == 1}
    shared = {letter: anchor(values, weight, keys) for letter, values in own.items()}
    offsets = {letter: pl.col(f"offset {letter}") for letter in own}

    def sums(letters: str) -> pl.Expr:
        return pl.col(columns.power_sum(letters)) if letters else weight

    return (
        cells.with_columns(
            *(shared[letter].alias(columns.anchor(letter)) for letter in own),
            **{f"offset {letter}": (own[letter] - shared[letter]).fill_null(0.0) for letter in own},
        )
        .with_columns(moved(each, sums, offsets).alias(columns.power_sum(each)) for each in held)
        .select(cells.columns)
    )


def imprecise(cells: pl.DataFrame) -> pl.DataFrame:
    """The cells in which centring a sum of squares would cancel more than three digits."""
    held, weight = columns.moments_in(cells), pl.col(columns.weight_column(cells))
    pairs = [
        (pl.col(columns.power_sum(letter)), pl.col(columns.power_sum(2 * letter)))
        for letter in held
        if len(letter) == 1 and 2 * letter in held
    ]
    sound = (first / weight * first <= 0.999 * second for first, second in pairs)
    return cells.filter(weight > 0, ~pl.all_horizontal(sound))


def measures_for(letters: str) -> set[columns.Measure]:
    """All that a table must hold to give one moment, and to move it to another anchor."""
    return {*map(columns.power_sum, factors([letters])), *map(columns.anchor, letters)}


def anchor(values: pl.Expr, weight: pl.Expr | None, keys: Sequence[str]) -> pl.Expr:
    chosen = values.first(ignore_nulls=True) if weight is None else values.max_by(weight)
    return chosen.over(keys) if keys else chosen
