"""The label rules: comparison by value, the positive class, and stray spellings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, TypeAlias

import polars as pl

from polars_eval.errors import EvalError, as_code, listing
from polars_eval.inputs import dtypes
from polars_eval.inputs.dtypes import is_number, is_text

Label: TypeAlias = str | bool | int | float

Seen: TypeAlias = Mapping[str, pl.Series]
"""The distinct labels found, by the name of their column."""

_MISSING_AS_TEXT = ["", "na", "n/a", "#n/a", "<na>", "null", "nan", "none", "\\n"]
_NUMBER_AS_TEXT = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


def as_label(argument: str, value: Any) -> Label:
    plain = value.item() if getattr(value, "shape", None) == () else value  # NumPy scalars
    if not isinstance(plain, str | int | float) or plain != plain:
        raise EvalError(f"{argument}= takes text, numbers or Booleans as labels, not {value!r}.")
    return plain


def number_in(text: str) -> int | float | None:
    """The number that this text spells, if any. "true" spells 1 and "false" spells 0."""
    if not _NUMBER_AS_TEXT.fullmatch(text):
        return {"false": 0, "true": 1}.get(text.strip().lower())
    return int(text) if text.strip().lstrip("+-").isdigit() else float(text)


def label_series(labels: Sequence[Label]) -> pl.Series:
    if len({isinstance(label, str) for label in labels}) > 1:
        raise EvalError(f"The classes {listing(labels)} mix text and numbers. Use one kind.")
    return pl.Series(labels, strict=False)


def union(columns: Sequence[pl.Series]) -> pl.Series:
    """The distinct labels of all the columns, sorted, in a type that holds them all."""
    filled = [labels for labels in columns if len(labels)] or [columns[0]]
    if is_text(filled[0].dtype):  # an Enum would sort in its own order
        filled = [labels.cast(pl.String) for labels in filled]
    return pl.concat(dtypes.unified("The set of labels", filled)).unique().sort()


def in_dtype(labels: pl.Series, dtype: pl.DataType) -> pl.Series:
    """`labels` as values of `dtype`: null where it has no equal value."""
    if dtype == labels.dtype:
        return labels
    if is_text(dtype) and is_text(labels.dtype):
        return labels.cast(pl.String).cast(dtype, strict=False)
    if not (is_number(dtype) and is_number(labels.dtype)):
        return pl.Series(labels.name, [None] * len(labels), dtype)
    numbers = labels.cast(pl.Int8) if labels.dtype == pl.Boolean else labels
    cast = numbers.cast(dtype, strict=False)
    before, after = dtypes.comparable([numbers, cast])
    return pl.select(pl.when(before == after).then(cast)).to_series()


def position(labels: pl.Expr, dtype: pl.DataType, classes: pl.Series) -> pl.Expr:
    """Each label's index in `classes`, or null."""
    if isinstance(dtype, pl.Categorical):  # a cast would add the classes to the user's categories
        labels, dtype = labels.cast(pl.String), pl.String()
    known = in_dtype(classes, dtype)
    places = known.is_not_null().arg_true().cast(pl.Int32)
    if places.is_empty():
        return pl.when(labels.is_null() & labels.is_not_null()).then(pl.lit(0, pl.Int32))
    return labels.replace_strict(known.drop_nulls(), places, default=None, return_dtype=pl.Int32)


def is_positive(labels: pl.Expr, dtype: pl.DataType, positive: Label | None) -> pl.Expr:
    """Whether each label is the positive class. This validates nothing; `check_binary` does."""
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
    """Raise unless the labels are all text or all numbers."""
    filled = {name: labels for name, labels in seen.items() if len(labels)}
    for name, labels in filled.items():
        if not (is_text(labels.dtype) or is_number(labels.dtype)):
            shown = listing(labels.head(4).to_list(), 3)
            raise EvalError(
                f"{name!r} has type {labels.dtype}, with values such as {shown}. "
                f"Labels must be text, numbers or Booleans. {_as_labels(name, labels.dtype)}"
            )
    texts = [name for name, labels in filled.items() if is_text(labels.dtype)]
    numbers = [name for name in filled if name not in texts]
    if texts and numbers:
        text, other = filled[texts[0]].sort(), filled[numbers[0]].sort()
        fix = _cast_hint(texts[:1], text.head(20).to_list()) or (
            f"Give both one type, as in {as_code(numbers[0])}.replace_strict("
            f"{{{other[0]!r}: {text[0]!r}, ...}}), or pass scores as score= or scores=."
        )
        raise EvalError(
            f"{texts[0]!r} holds text ({listing(text)}) but {numbers[0]!r} holds numbers "
            f"({listing(other)}), and they cannot be compared. {fix}"
        )


def check_not_missing(seen: Seen, named: Iterable[object], numeric: bool, otherwise: str) -> None:
    """Raise on a label such as "NA", unless the user listed it in `named` or in an Enum.

    With `numeric`, the task expects numbers, so the suggested fix also casts the remaining text.
    """
    texts = {name: labels for name, labels in seen.items() if is_text(labels.dtype)}
    enums = [labels.dtype for labels in texts.values() if isinstance(labels.dtype, pl.Enum)]
    for name, labels in texts.items():
        marked = _normalized(labels).is_in(_MISSING_AS_TEXT)
        if not marked.any():
            continue
        meant = set(named).union(*(enum.categories for enum in enums))
        if markers := sorted(set(labels.filter(marked)) - meant):
            fix = f"{as_code(name)}.cast(pl.String).replace({markers!r}, None)"
            if numeric or any(len(seen[other]) for other in seen if other not in texts):
                fix += _conversion(labels.filter(~marked).head(20).to_list())
            raise EvalError(
                f"{name!r} holds {listing(markers)}, which usually stands for a missing label. "
                f"To leave those rows out, use {fix}. If it is a real label, {otherwise}."
            )


def check_whole(seen: Seen, fix: str) -> None:
    """Raise on fractional labels, which are usually scores in the wrong argument."""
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
    """Raise if two of these distinct labels differ only in letter case or outer spaces."""
    if is_text(labels.dtype):
        plain = _normalized(labels)
        if len(twins := labels.filter(plain.is_duplicated())):
            raise _misspelt(twins.sort().to_list(), names)


def check_classes(seen: Seen, classes: pl.Series, source: str, fix: str) -> None:
    """Raise on a label that is not in `classes`. `source` tells the user where those come from."""
    for name, labels in seen.items():
        places = labels.to_frame("label").select(position(pl.col("label"), labels.dtype, classes))
        strays = labels.filter(places.to_series().is_null())
        if strays.is_empty():
            continue
        if is_text(strays.dtype) and is_text(classes.dtype):
            for stray in strays.head(20):
                if len(
                    twins := classes.filter(_normalized(classes) == _normalized(pl.Series([stray])))
                ):
                    raise _misspelt([*twins, stray], [name], twins[0])
        raise EvalError(
            f"{name!r} holds {listing(strays.sort())}, not among {source} "
            f"({listing(classes)}). {fix}"
        )


def check_binary(seen: Seen, positive: Label | None) -> None:
    """Raise unless there are at most two labels, and it is clear which one is positive."""
    check_whole(seen, "Pass scores as score=..., or use .eval.regression for a numeric target.")
    check_kinds(seen)
    found = sorted({label for labels in seen.values() for label in labels.head(20)})
    if not found:
        return
    where = " and ".join(map(repr, seen))
    text = isinstance(found[0], str)
    if text:
        spellings = sorted({*found, positive}) if isinstance(positive, str) else found
        for a, b in combinations(spellings, 2):
            if a.strip().lower() == b.strip().lower():
                if a not in found or b not in found:
                    spelling = a if a in found else b
                    raise _misspelt([a, b], list(seen), fix=f"Pass positive={spelling!r}.")
                raise _misspelt([a, b], list(seen), positive if positive in (a, b) else None)
    opening = f"The labels of {where} are {listing(found)}"
    if len(found) > 2:
        example = positive if positive in found else found[-1]
        raise EvalError(
            f"{opening}: more than two. Set one against the rest, as in "
            f"{as_code(*seen)} == {example!r} with no positive=, or use .eval.multiclass. If a "
            f'value stands for "unknown", make it null with .replace(value, None). '
            "Scores go in score=."
        )
    hint = _cast_hint(list(seen), found)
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


def _normalized(labels: pl.Series) -> pl.Series:
    return labels.cast(pl.String).str.strip_chars().str.to_lowercase()


def _misspelt(
    twins: Sequence[str], names: Sequence[str], wanted: object = None, fix: str | None = None
) -> EvalError:
    """The error for several spellings of one label. The task's arguments spell it `wanted`."""
    change = "str.strip_chars().str.to_lowercase()"
    if isinstance(wanted, str) and wanted != wanted.strip().lower():
        change = f"replace({[twin for twin in twins if twin != wanted]!r}, {wanted!r})"
    fix = fix or f"Give them one spelling, as in {as_code(*names)}.cast(pl.String).{change}."
    return EvalError(
        f"The labels {listing(twins)} of {' and '.join(map(repr, names))} differ only in "
        f"letter case or outer spaces. {fix}"
    )


def _as_labels(name: str, dtype: pl.DataType) -> str:
    if dtype.is_nested():
        return f"Pick one value, as in {as_code(name)}.{dtypes.one_value(dtype)}."
    conversion = "dt.to_string()" if dtype == pl.Duration else "cast(pl.String)"
    return f"Convert it, as in {as_code(name)}.{conversion}."


def _conversion(labels: Sequence[object]) -> str:
    """If these labels are numbers or Booleans stored as text, the code that converts them."""
    texts = [label for label in labels if isinstance(label, str)]
    if texts and all(_NUMBER_AS_TEXT.fullmatch(text) for text in texts):
        return ".str.strip_chars().cast(pl.Float64)"
    if texts and all(text.lower() in ("true", "false") for text in texts):
        return '.str.to_lowercase() == "true"'
    return ""


def _cast_hint(names: Sequence[str], labels: Sequence[object]) -> str:
    if conversion := _conversion(labels):
        return f"For values read as text, use {as_code(*names)}.cast(pl.String){conversion}."
    return ""
