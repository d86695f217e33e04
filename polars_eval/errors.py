"""The exceptions that users catch, and the wording that their messages share."""

from __future__ import annotations

import json
import re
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


def as_code(name: str) -> str:
    """A column as the user would type it in a fix. For an expression's text, its first column."""
    inner = re.search(r'col\("(.*?)"\)', name)
    return f"pl.col({json.dumps(inner[1] if inner else name, ensure_ascii=False)})"


def require_choice(argument: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise EvalError(f"{argument}={value!r} is not known. Use one of {listing(choices)}.")
