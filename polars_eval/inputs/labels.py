"""The label rules: comparison by value, the positive class, and stray spellings."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, TypeAlias

import polars as pl

from polars_eval.errors import EvalError, as_code, listing

Label: TypeAlias = str | bool | int | float

Seen: TypeAlias = Mapping[str, pl.Series]
"""The distinct labels found, by the name of their column."""

_NUMBER_AS_TEXT = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def as_label(argument: str, value: Any) -> Label:
    plain = value.item() if getattr(value, "shape", None) == () else value  # NumPy scalars
    if not isinstance(plain, str | int | float) or plain != plain:
        raise EvalError(f"{argument}= takes text, numbers or Booleans as labels, not {value!r}.")
    return plain


def label_series(labels: Sequence[Label]) -> pl.Series:
    if len({isinstance(label, str) for label in labels}) > 1:
        raise EvalError(f"The classes {listing(labels)} mix text and numbers. Use one kind.")
    return pl.Series(labels, strict=False)


def union(columns: Sequence[pl.Series]) -> pl.Series:
    """The distinct labels of all the columns, sorted, in a type that holds them all."""
    filled = [labels for labels in columns if len(labels)] or [columns[0]]
    if len({labels.dtype for labels in filled}) > 1 or is_text(filled[0].dtype):
        common = common_dtype([labels.dtype for labels in filled])
        filled = [labels.cast(common) for labels in filled]
    return pl.concat(filled).unique().sort()


def common_dtype(dtypes: Sequence[pl.DataType]) -> pl.DataType:
    if any(is_text(dtype) for dtype in dtypes):
        return pl.String()
    whole = all(dtype.is_integer() or dtype == pl.Boolean for dtype in dtypes)
    return pl.Int128() if whole else pl.Float64()


def in_dtype(labels: pl.Series, dtype: pl.DataType) -> pl.Series:
    """`labels` as values of `dtype`: null where it has no equal value."""
    if dtype == labels.dtype:
        return labels
    if is_text(dtype) and is_text(labels.dtype):
        return labels.cast(pl.String).cast(dtype, strict=False)
    if not (is_number(dtype) and is_number(labels.dtype)):
        return pl.Series(labels.name, [None] * len(labels), dtype)
    values = labels.cast(common_dtype([labels.dtype]))
    cast = values.cast(dtype, strict=False)
    if dtype.is_float():  # Float32 0.1 is the class 0.1
        return cast
    return pl.select(pl.when(cast.cast(values.dtype) == values).then(cast)).to_series()


def position(labels: pl.Expr, dtype: pl.DataType, classes: pl.Series) -> pl.Expr:
    """Each label's place among `classes`, or null."""
    if isinstance(dtype, pl.Categorical):  # a cast would add the classes to the user's categories
        labels, dtype = labels.cast(pl.String), pl.String()
    known = in_dtype(classes, dtype)
    places = known.is_not_null().arg_true().cast(pl.Int32)
    if places.is_empty():
        return pl.when(labels.is_null() & labels.is_not_null()).then(pl.lit(0, pl.Int32))
    return labels.replace_strict(known.drop_nulls(), places, default=None, return_dtype=pl.Int32)


def is_positive(labels: pl.Expr, dtype: pl.DataType, positive: Label | None) -> pl.Expr:
    """Whether each label is the positive class. `check_binary` judges whether that is sound."""
    wanted = 1 if positive is None else positive
    if isinstance(dtype, pl.Categorical) and isinstance(wanted, str):
        return labels == wanted
    value = _literal(wanted, dtype)
    return labels.is_null() if value is None else labels == value


@lru_cache(maxsize=64, typed=True)
def _literal(label: Label, dtype: pl.DataType) -> pl.Expr | None:
    value = in_dtype(pl.Series([label]), dtype).item()
    return None if value is None else pl.lit(value, dtype)


def check_kinds(seen: Seen) -> None:
    """Labels are all text or all numbers."""
    filled = {name: labels for name, labels in seen.items() if len(labels)}
    for name, labels in filled.items():
        if not (is_text(labels.dtype) or is_number(labels.dtype)):
            raise EvalError(
                f"{name!r} has type {labels.dtype}, with values such as {listing(labels, 3)}. "
                "Labels must be text, numbers or Booleans: cast it, as in .cast(pl.String)."
            )
    texts = [name for name, labels in filled.items() if is_text(labels.dtype)]
    numbers = [name for name in filled if name not in texts]
    if texts and numbers:
        text, other = filled[texts[0]].sort(), filled[numbers[0]].sort()
        fix = _cast_hint(texts[0], text.head(20).to_list()) or (
            f"Give both one type, as in {as_code(numbers[0])}.replace_strict("
            f"{{{other[0]!r}: {text[0]!r}, ...}}), or pass scores as score= or scores=."
        )
        raise EvalError(
            f"{texts[0]!r} holds text ({listing(text)}) but {numbers[0]!r} holds numbers "
            f"({listing(other)}), and they cannot be compared. {fix}"
        )


def check_whole(seen: Seen, fix: str) -> None:
    for name, labels in seen.items():
        if labels.dtype.is_float() or labels.dtype.is_decimal():
            values = labels.cast(pl.Float64)
            odd = labels.filter((values != values.floor()) | values.is_infinite())
            if len(odd):
                raise EvalError(
                    f"{name!r} holds {listing(odd.sort(), 4)}, which look like scores, "
                    f"not labels. {fix}"
                )


def check_spelling(labels: pl.Series, names: Sequence[str]) -> None:
    """No two of these distinct labels differ only in letter case or outer spaces."""
    if is_text(labels.dtype):
        plain = _plain(labels)
        if len(twins := labels.filter(plain.is_duplicated())):
            raise _misspelt(twins.sort().to_list(), names)


def check_classes(seen: Seen, classes: pl.Series, source: str, fix: str) -> None:
    """Every label is one of `classes`, which come from `source`."""
    for name, labels in seen.items():
        places = labels.to_frame("label").select(position(pl.col("label"), labels.dtype, classes))
        strays = labels.filter(places.to_series().is_null())
        if strays.is_empty():
            continue
        if is_text(strays.dtype) and is_text(classes.dtype):
            for stray in strays.head(20):
                if len(twins := classes.filter(_plain(classes) == _plain(pl.Series([stray])))):
                    raise _misspelt([*twins, stray], [name])
        raise EvalError(
            f"{name!r} holds {listing(strays.sort())}, not among {source} "
            f"({listing(classes)}). {fix}"
        )


def check_binary(seen: Seen, positive: Label | None) -> None:
    """The labels make two classes at most, and it is clear which one is positive."""
    check_whole(seen, "Pass scores as score=..., or use .eval.regression for a numeric target.")
    check_kinds(seen)
    found = sorted({label for labels in seen.values() for label in labels.head(20)})
    if not found:
        return
    first, where = next(iter(seen)), " and ".join(map(repr, seen))
    text = isinstance(found[0], str)
    if text:
        spellings = sorted({*found, positive}) if isinstance(positive, str) else found
        for a, b in combinations(spellings, 2):
            if a.strip().lower() == b.strip().lower():
                raise _misspelt([a, b], list(seen), None if positive in found else positive)
    opening = f"The labels of {where} are {listing(found)}"
    if len(found) > 2:
        example = found[-1] if positive is None else positive
        raise EvalError(
            f"{opening}: more than two. Pass one against the rest, as in "
            f"{as_code(first)} == {example!r}, or use .eval.multiclass. If a value stands for "
            f'"unknown", make it null with .replace(value, None). Scores go in score=.'
        )
    hint = _cast_hint(first, found)
    if positive is None:
        if not (set(found) <= {0, 1} or set(found) <= {-1, 1}):
            raise EvalError(
                f"{opening}, so the positive class is not clear. "
                f"Name it, as in positive={found[-1]!r}. {hint}".strip()
            )
    elif isinstance(positive, str) != text:
        raise EvalError(
            f"{opening}, but positive={positive!r} is {'not text' if text else 'text'}. "
            f"Pass one of the labels, as in positive={found[-1]!r}. {hint}".strip()
        )
    elif len(found) == 2 and positive not in found:
        raise EvalError(
            f"{opening}, and neither is positive={positive!r}. "
            f"Pass one of them, as in positive={found[-1]!r}."
        )


def _plain(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.String).str.strip_chars().str.to_lowercase()


def _misspelt(twins: Sequence[str], names: Sequence[str], positive: object = None) -> EvalError:
    fix = (
        f"Spell positive={positive!r} as the data does."
        if positive in twins
        else f"Give them one spelling, as in {as_code(names[0])}.cast(pl.String)"
        ".str.strip_chars().str.to_lowercase()."
    )
    return EvalError(
        f"The labels {listing(twins)} of {' and '.join(map(repr, names))} differ only in "
        f"letter case or outer spaces. {fix}"
    )


def _cast_hint(name: str, labels: Sequence[object]) -> str:
    """The cast for numbers or Booleans that a CSV reader left as text, if these are such."""
    texts = [label for label in labels if isinstance(label, str)]
    if texts and all(_NUMBER_AS_TEXT.fullmatch(text) for text in texts):
        return f"For numbers read as text, cast: {as_code(name)}.cast(pl.Float64)."
    if texts and all(text.lower() in ("true", "false") for text in texts):
        return f'For Booleans read as text, use {as_code(name)}.str.to_lowercase() == "true".'
    return ""
