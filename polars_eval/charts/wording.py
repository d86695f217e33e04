"""Keys, labels and numbers as text for people."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from polars_eval.kinds.kind import ROW
from polars_eval.metrics.metric import Metric

UNDEFINED = "undefined"
NO_TEST = "no test"
ADJUSTED = "Verdicts allow for the number of tests, and the intervals do not."

# Vega can't group by a name that every JavaScript object has, so it gets an invisible suffix.
JAVASCRIPT_NAME = re.compile(
    r"__\w+__|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
    r"|to(Locale)?String|valueOf"
)


def value_text(value: object) -> str:
    """A key or a label. Text that would be invisible, or pass for a null, goes in quotes."""
    if value is None:
        return "null"
    if isinstance(value, str) and (value in ("", "null") or value != value.strip()):
        return f'"{value}"'
    return str(value)


def joined(parts: Iterable[str]) -> str:
    return " · ".join(part for part in parts if part)


def row_texts(keys: pl.DataFrame) -> list[str]:
    """A distinct text for each row, since a chart would merge rows with equal texts."""
    seen: Counter[str] = Counter()
    texts = []
    for row in keys.iter_rows():
        text = joined(map(value_text, row))
        if JAVASCRIPT_NAME.fullmatch(text):
            text += "\N{WORD JOINER}"
        seen[text] += 1
        texts.append(text if seen[text] == 1 else f"{text} ({seen[text]})")
    return texts


def number_text(value: float | None, extra_digits: int = 0) -> str:
    """Three decimals at everyday sizes, and three significant digits or more at any size."""
    if value is None:
        return UNDEFINED
    if isinstance(value, int) or 1000 <= abs(value) < 1e12:
        return f"{value:,.{extra_digits}f}"
    if 100 <= abs(value) < 1000:
        return f"{value:.{1 + extra_digits}f}"
    style = "f" if value == 0 or 0.01 <= abs(value) < 100 else "g"
    return f"{value:.{3 + extra_digits}{style}}"


def _digits_to_tell_apart(first: float, second: float) -> int:
    return next((e for e in range(4) if number_text(first, e) != number_text(second, e)), 0)


def number_texts(first: float, second: float) -> tuple[str, str]:
    """Two numbers, with as many digits as it takes to tell them apart."""
    extra = _digits_to_tell_apart(first, second)
    return number_text(first, extra), number_text(second, extra)


def estimate_texts(row: Mapping[str, Any], name: str) -> tuple[str, str]:
    """A metric and its interval, if it has one, with the digits that tell the ends apart."""
    value, low, high = (row.get(name + end) for end in ("", "_low", "_high"))
    if low is None or high is None:
        return number_text(value), ""
    return number_text(value, _digits_to_tell_apart(low, high)), " to ".join(
        number_texts(low, high)
    )


def meaning_text(metric: Metric[Any]) -> str:
    return metric.meaning.replace("`", "")


def count_text(count: float) -> str:
    """A count, which weights can make fractional."""
    return f"{count:,.0f}" if count == math.floor(count) or count >= 100 else f"{count:.3g}"


def rows_text(count: int) -> str:
    return ROW.counted(count)


def share_text(share: float) -> str:
    """A percentage that is never rounded to 0% or to 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def interval_note(marks: str, level: float) -> str:
    return f"{marks} are {100 * level:g}% intervals."


def largest_note(shown: int, total: int, what: str) -> list[str]:
    return [f"Showing the {shown:,} largest of {total:,} {what}."] if shown < total else []
