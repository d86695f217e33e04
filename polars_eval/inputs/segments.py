"""Segment keys: how `by=` is read, and how keys come back in a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl
from numpy.typing import NDArray

from polars_eval.errors import EvalError, as_code, listing
from polars_eval.inputs.arguments import Column, as_list
from polars_eval.inputs.pandas_types import is_period, period_start

By: TypeAlias = Column | Iterable[Column] | None
Keys: TypeAlias = dict[str, pl.Expr]
"""One expression for each key column, by its name in the result."""

SEGMENT_TEXT = "segment"
IS_OVERALL = "is_overall"


class Each:
    """Pass as `by=` to get several slicings of the data from one scan, like SQL's grouping sets.

    Each argument is what `by=` takes. The result has every key, null where a slicing does not use
    it, and then the text column `segment`. The slicings follow each other in the order given.

    Examples
    --------
    >>> log = pl.DataFrame({"region": ["n", "s"], "plan": "pro", "y": [1, 1], "p": [1, 0]})
    >>> log.eval.binary("y", "p").metrics("recall", by=pe.Each("region", "plan")).rows()
    [('n', None, 'region=n', 1, 0, 1.0), ('s', None, 'region=s', 1, 0, 0.0),
     (None, 'pro', 'plan=pro', 2, 0, 0.5)]
    """

    def __init__(self, *slicings: By) -> None:
        if not slicings:
            raise EvalError('pe.Each needs a slicing, as in pe.Each("region", ["region", "plan"]).')
        self.slicings = [[] if by is None else as_list(by) for by in slicings]

    def __repr__(self) -> str:
        return f"Each({', '.join(map(repr, self.slicings))})"


def reusable(by: By | Each) -> By | Each:
    """`by=` in a form that can be read twice, which an iterator cannot."""
    return list(by) if isinstance(by, Iterator) else by


@dataclass(frozen=True)
class Slicings:
    """`by=` and `overall=`, resolved: every key, and the names of those in each slicing."""

    keys: Keys
    sets: list[list[str]]
    each: bool = False
    overall: bool = False

    @classmethod
    def of(cls, by: By | Each, overall: bool, resolve: Callable[[By], Keys]) -> Slicings:
        if not isinstance(by, Each):
            keys = resolve(by)
            return cls(keys, [list(keys)] if keys or not overall else [], False, overall)
        keys = {}
        sets: list[list[str]] = []
        for own in map(resolve, by.slicings):
            for name, key in own.items():
                if not keys.setdefault(name, key).meta.eq(key):
                    raise _two_keys_named(name)
            if set(own) not in map(set, sets):
                sets.append(list(own))
        if SEGMENT_TEXT in keys:
            raise _key_clash([SEGMENT_TEXT])
        return cls(keys, sets, True, overall)

    def labelled(self, own: pl.DataFrame, dtypes: pl.Schema, is_overall: bool) -> pl.DataFrame:
        """The key columns of a result, for the segments of one slicing. `own` has their keys."""
        height = segment_count(own)
        keys = own
        if own.columns != list(self.keys):
            nulls = null_keys(pl.DataFrame(schema=dtypes), height)
            keys = pl.DataFrame({n: (own if n in own else nulls)[n] for n in self.keys})
        marks = []
        if self.each:
            texts = [segment_text(own.columns, row) for row in own.rows()]
            marks.append(pl.Series(SEGMENT_TEXT, texts if own.width else ["overall"], pl.String))
        if self.overall:
            marks.append(pl.repeat(is_overall, height, eager=True).alias(IS_OVERALL))
        return with_keys(keys, pl.DataFrame(marks)) if marks else keys


def resolve_keys(by: By, schema: pl.Schema) -> Keys:
    keys: Keys = {}
    for given in [] if by is None else as_list(by):
        for name, expr in _expand(given, schema):
            if name in keys:
                raise _two_keys_named(name)
            keys[name] = expr
    return keys


def _two_keys_named(name: str) -> EvalError:
    return EvalError(f"by= gives two keys named {name!r}. Rename one with .alias(...).")


def _expand(given: object, schema: pl.Schema) -> list[tuple[str, pl.Expr]]:
    if isinstance(given, str) and given in schema:
        key, dtype = pl.nth(schema.names().index(given)), schema[given]
        return [(given, period_start(key, dtype) if is_period(dtype) else key)]
    if isinstance(given, Each):
        raise EvalError(
            "pe.Each is the whole of by=, in the verbs that have overall= and in the report. "
            "Here, pass the keys of one slicing."
        )
    expr = pl.col(given) if isinstance(given, str) else given
    if not isinstance(expr, pl.Expr):
        raise EvalError(f"by= takes column names, expressions or selectors, not {given!r}.")
    names = pl.LazyFrame(schema=schema).select(expr).collect_schema().names()
    if expr.meta.is_column_selection():
        return [pair for name in names for pair in _expand(name, schema)]
    if len(names) == 1:
        return [(names[0], expr)]
    return [(name, pl.struct(expr).struct[index]) for index, name in enumerate(names)]


def staged_key(index: int) -> str:
    """A key's internal column name. It is positional, so no user's name can clash with ours."""
    return f"key {index}"


def staged_keys(keys: Keys) -> Keys:
    return {staged_key(index): expr for index, expr in enumerate(keys.values())}


def named_keys(segments: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return segments.rename(dict(zip(segments.columns, names, strict=True))) if names else segments


def null_keys(keys: pl.DataFrame, height: int) -> pl.DataFrame:
    """`height` rows of null keys. `DataFrame.clear` fails on a name that looks like a pattern."""
    return pl.DataFrame({key.name: key.alias("key").clear(height) for key in keys})


def segment_count(keys: pl.DataFrame) -> int:
    """The rows of a table of keys. One with no column stands for a single segment."""
    return keys.height if keys.width else 1


def keys_at(keys: pl.DataFrame, segments: NDArray[Any]) -> pl.DataFrame:
    """The keys of these segments. A table with no column has no rows to pick from."""
    return keys[segments] if keys.width else keys


def with_keys(keys: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """`table` with the key columns in front."""
    if clashes := [name for name in keys.columns if name in table.columns]:
        raise _key_clash(clashes)
    return keys.hstack(table) if keys.width else table


def _key_clash(names: list[str]) -> EvalError:
    return EvalError(
        f"The key {listing(names)} is also the name of a result column. Pass an "
        f'expression with another name, as in {as_code(names[0])}.alias("{names[0]}_key").'
    )


def segment_text(names: Sequence[str], values: Sequence[Any]) -> str:
    """A segment for people to read, such as `plan=basic & region=north`."""
    pairs = zip(names, values, strict=True)
    return " & ".join(f"{name}={'null' if value is None else value}" for name, value in pairs)


def comes_from_each(table: pl.DataFrame, keys: Sequence[str]) -> bool:
    """Whether these key columns of a result are those that `by=pe.Each(...)` gives."""
    if len(keys) < 2 or keys[-1] != SEGMENT_TEXT or table.schema[SEGMENT_TEXT] != pl.String:
        return False
    return any(table[SEGMENT_TEXT].str.starts_with(f"{key}=").any() for key in keys[:-1])


def misleading_keys(by: By, schema: pl.Schema) -> dict[str, str]:
    """The error that `pick_threshold` raises for each computed key that has a column's name.

    Its table is joined to new data by name, so such a key would be matched to the raw column.
    """
    found = {}
    for name, key in resolve_keys(by, schema).items():
        plain = [pl.col(name), *resolve_keys(name, schema).values()] if name in schema else []
        if plain and not any(map(key.meta.undo_aliases().meta.eq, plain)):
            found[name] = (
                f"The computed key {name!r} has the name of a column, so its thresholds would "
                f'be matched to that column\'s raw values. Use .alias("{name}_group"), and '
                "add the same column to the data that the thresholds are applied to."
            )
    return found
