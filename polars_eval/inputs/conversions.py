"""Parts of the error for a column that should be numeric: an example value, and a fix."""

from __future__ import annotations

import re

import polars as pl

from polars_eval.inputs.dtypes import is_text, one_value
from polars_eval.inputs.scores import is_spark_vector

_FORMATTED = r"^[-+]?[$€£]?[\d.,]*\d *%?$"
_THOUSANDS = r"^\D*[1-9]\d{0,2}(,\d{3})+(\.\d*)?\D*$"


def examples(values: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
    """Candidates for the value that the error quotes, best first. Each is null on other rows.

    Numbers in a format such as "90%" come first, because their fix must not drop them. Text that
    is no number at all comes next, because it explains why the column is text.
    """
    if is_text(dtype):
        text = values.cast(pl.String)
        odd = _to_number(text).is_null()
        formatted = text.str.strip_chars().str.contains(_FORMATTED)
        return [pl.when(odd & formatted).then(text), pl.when(odd).then(text), text]
    if dtype == pl.Duration:
        return [values.dt.to_string()]
    shown = pl.lit("[...]") if dtype.is_nested() else values.cast(pl.String, strict=False)
    return [pl.when(values.is_not_null()).then(shown.fill_null("..."))]


def _to_number(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars().cast(pl.Float64, strict=False)


def fix(column: str, dtype: pl.DataType, example: str, in_list: bool) -> str:
    """The advice for `column`, given as code. With `in_list`, `dtype` is that of its entries."""
    if in_list:
        advice, calls = _advice("pl.element()", dtype, example)
        return f"{advice} {column}.cast(pl.List(pl.{dtype!r})).list.eval({calls})."
    return "{} {}.".format(*_advice(column, dtype, example))


def _advice(column: str, dtype: pl.DataType, example: str) -> tuple[str, str]:
    if is_text(dtype):
        text = f"{column}.cast(pl.String).str.strip_chars()"
        if pl.select(_to_number(pl.lit(example))).item() is not None:
            return "If these are numbers, cast them:", f"{text}.cast(pl.Float64)"
        advice = "Read the numbers, and make any other text null:"
        if re.match(_FORMATTED, example.strip()):
            if re.match(_THOUSANDS, example.strip()):
                advice = f"The comma looks like a thousands separator. {advice}"
                text += '.str.replace_all(",", "")'
            elif "," in example:
                advice = f"The comma looks like a decimal mark. {advice}"
                text += '.str.replace_all("[.]", "")' if "." in example else ""
                text += '.str.replace(",", ".")'
            text += '.str.replace("[$€£]", "").str.replace(" *%", "e-2")'
        return advice, f"{text}.cast(pl.Float64, strict=False)"
    if is_spark_vector(dtype):
        kind, indices, values = (f'{column}.struct["{f}"]' for f in ("type", "indices", "values"))
        return (
            "For the second of two scores in a Spark vector, dense or sparse, use",
            f"{values}.list.last().fill_null(0) * (({kind} == 1) | {indices}.list.contains(1))",
        )
    if dtype.is_nested():
        return (
            "Use .eval.multiclass(scores=...), or pick one, as in",
            f"{column}.{one_value(dtype)}",
        )
    if dtype == pl.Duration:
        return "Choose a unit, as in", f"{column}.dt.total_seconds(fractional=True)"
    return "Cast it, as in", f"{column}.cast(pl.Float64)"
