"""The exceptions that users catch, and the wording that their messages share."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from itertools import islice

import polars as pl


class EvalError(ValueError):
    """Bad data or a bad argument. The message names the cause and the fix.

    Examples
    --------
    >>> log = pl.DataFrame({"y": [1, 2], "p": [1, 2]})
    >>> log.eval.binary("y", "p").metrics()
    Traceback (most recent call last):
    polars_eval.errors.EvalError: The labels of 'y' and 'p' are 1, 2, so the positive class ...
    """


class CheckFailed(AssertionError):
    """A condition of `check` does not hold. `failures` has the rows that failed.

    Examples
    --------
    >>> task = pl.DataFrame({"y": [1, 1], "p": [1, 0]}).eval.binary("y", "p")
    >>> try:
    ...     task.check(pl.col("recall") >= 0.8)
    ... except pe.CheckFailed as failed:
    ...     failed.failures["recall"].item()
    0.5
    """

    def __init__(self, message: str, failures: pl.DataFrame) -> None:
        super().__init__(message)
        self.failures = failures

    def __reduce__(self) -> tuple[type[CheckFailed], tuple[str, pl.DataFrame]]:
        return CheckFailed, (str(self), self.failures)


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values as Python would print them, so that stray spaces show."""
    shown = [repr(value) for value in islice(values, most + 1)]
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def is_pattern(name: str) -> bool:
    """Whether `pl.col` would take this name for a wildcard or a regular expression."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def as_code(*names: str) -> str:
    """These columns as the user would type them in a fix. An expression's text can't be typed."""
    if any('col("' in name for name in names):
        return "(your expression)"
    function = "pl.selectors.by_name" if any(map(is_pattern, names)) else "pl.col"
    return f"{function}({', '.join(json.dumps(name, ensure_ascii=False) for name in names)})"


def require_choice(argument: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise EvalError(f"{argument}={value!r} is not known. Use one of {listing(choices)}.")
