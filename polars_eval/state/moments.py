"""Centred moments that stay exact at large offsets, and that merge.

Each cell keeps power sums about an anchor: the value of the heaviest row, which can't lie far from
the mean. Being a value of the data, the anchor makes the sums of a constant column exactly zero,
however the cells are merged.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import add, mul
from typing import Any

import polars as pl

ANCHOR = "max anchor "
MOMENT = "sum moment "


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

    Works on arrays and on expressions. `sums("")` is the total mass.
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


def align(cells: pl.DataFrame, keys: Sequence[str], mass: str) -> pl.DataFrame:
    """Give cells with equal `keys` one anchor, after which their sums simply add."""
    anchors = [name for name in cells.columns if name.startswith(ANCHOR)]
    if not anchors:
        return cells
    shared = {name: anchor(pl.col(name), pl.col(mass), keys) for name in anchors}
    cells = cells.with_columns(
        **shared, **{f"offset {n}": (pl.col(n) - shared[n]).fill_null(0.0) for n in anchors}
    )
    offsets = {name.removeprefix(ANCHOR): pl.col(f"offset {name}") for name in anchors}

    def sums(letters: str) -> pl.Expr:
        return pl.col(MOMENT + letters if letters else mass)

    return cells.with_columns(
        moved(name.removeprefix(MOMENT), sums, offsets).alias(name)
        for name in cells.columns
        if name.startswith(MOMENT)
    ).drop(f"offset {name}" for name in anchors)


def keep_their_digits(cells: pl.DataFrame, mass: str) -> bool:
    """Whether centring the sums of squares will cancel three digits at most."""
    squares = [name for name in cells.columns if re.fullmatch(rf"{MOMENT}(.)\1", name)]
    sound = (
        pl.col(name[:-1]) / pl.col(mass) * pl.col(name[:-1]) <= 0.999 * pl.col(name)
        for name in squares
    )
    return bool(cells.filter(pl.col(mass) > 0).select(pl.all_horizontal(sound).all()).item())


def anchor(values: pl.Expr, mass: pl.Expr | None, keys: Sequence[str]) -> pl.Expr:
    chosen = values.first(ignore_nulls=True) if mass is None else values.max_by(mass)
    return chosen.over(keys) if keys else chosen
