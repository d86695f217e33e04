"""The scores of a multiclass task: which class each column is for, and scores packed in one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs import arguments
from polars_eval.inputs.expressions import dtype_of
from polars_eval.inputs.labels import Label, number_in


def match_names(names: list[str], classes: list[Label]) -> list[Label]:
    """The class of each score column: by name where the names are classes, else by position."""
    spelled = [_class_named(name, classes) for name in names]
    named = [label for label in spelled if label is not None]
    if len(set(named)) == len(names):
        return named
    misplaced = any(own not in (None, label) for own, label in zip(spelled, classes, strict=False))
    if len(names) != len(classes) or (misplaced and len(set(names)) == len(names)):
        raise EvalError(
            f"The score columns {listing(names)} match the classes {listing(classes)} neither by "
            "name nor by position. Pass a mapping, as in scores={class: column, ...}."
        )
    if (orders := _suggested_orders(names, classes)) and classes not in orders:
        raise EvalError(
            f"The names of the score columns {listing(names)} suggest the classes "
            f"{listing(orders[0])}, but classes= has the order {listing(classes)}. Say which is "
            f"which, as in scores={dict(zip(orders[0], names, strict=True))!r}."
        )
    return classes


def _class_named(name: str, classes: Sequence[Label]) -> Label | None:
    wanted = name if isinstance(classes[0], str) else number_in(name)
    return classes[classes.index(wanted)] if wanted is not None and wanted in classes else None


def _suggested_orders(names: list[str], classes: list[Label]) -> list[list[Label]]:
    """The class orders that the column names imply, once a shared prefix and suffix are cut.

    Letter case and separators don't count. The longest common prefix may reach into the classes,
    as in `p_cat` and `p_car`, so every length is tried.
    """

    def plain(text: str) -> str:
        return re.sub(r"[\s_.-]", "", text.lower())

    is_text = isinstance(classes[0], str)
    lookup: dict[object, Label] = {plain(c) if isinstance(c, str) else c: c for c in classes}
    prefix, suffix = _shared_length(names), _shared_length([name[::-1] for name in names])
    orders = []
    for start, end in product(range(prefix + 1), range(suffix + 1)):
        cores = (name[start : len(name) - end] for name in names)
        keys = [plain(core) if is_text else number_in(core) for core in cores]
        if len(lookup) == len(classes) and set(keys) == set(lookup):
            orders.append([lookup[key] for key in keys])
    return orders


def _shared_length(names: list[str]) -> int:
    """The length of the prefix that all these names have."""
    differ = [len(set(letters)) > 1 for letters in zip(*names, strict=False)]
    return [*differ, True].index(True)


def is_spark_vector(dtype: pl.DataType) -> bool:
    fields = {field.name for field in dtype.fields} if isinstance(dtype, pl.Struct) else set()
    return fields == {"type", "size", "indices", "values"}


def as_columns(given: Any, data: pl.DataFrame | pl.LazyFrame) -> Any:
    """A selector, or a Struct with a field for each class, as a list; anything else as it is."""
    given = arguments.expand(given, data)
    if isinstance(given, str | pl.Expr):
        packed = arguments.column("scores", given)
        dtype = dtype_of(packed, data)
        if isinstance(dtype, pl.Struct) and not is_spark_vector(dtype):
            return [packed.struct.field(field.name) for field in dtype.fields]
    return given


def unpack(
    name: str, packed: pl.Expr, dtype: Any, classes: list[Label]
) -> tuple[list[tuple[pl.Expr, pl.DataType]], pl.Expr]:
    """The score of each class in the column `name`, and how many scores each row has."""
    places = range(len(classes))
    if dtype == pl.Null:
        packed, dtype = packed.cast(pl.List(pl.Float64)), pl.List(pl.Float64)
    if isinstance(dtype, pl.List | pl.Array):
        items = packed.list if isinstance(dtype, pl.List) else packed.arr
        inner: Any = dtype.inner
        return [(items.get(place, null_on_oob=True), inner) for place in places], items.len()
    if is_spark_vector(dtype):
        return _spark_scores(packed, places)
    if not isinstance(dtype, pl.Struct):
        raise EvalError(
            f"scores={name!r} is {dtype}, not a List, an Array or a Struct. Pass a column for each "
            "class, as in scores=[...], or use .eval.binary for a single score."
        )
    matched = match_names([field.name for field in dtype.fields], classes)
    if lacking := [label for label in classes if label not in matched]:
        raise EvalError(
            f"scores={name!r} has no field for the classes {listing(lacking)}. "
            "Pass its fields as a list, as in scores=[pl.col(name).struct.field(field), ...]."
        )
    fields: list[Any] = [dtype.fields[matched.index(label)] for label in classes]
    return [(packed.struct.field(f.name), f.dtype) for f in fields], pl.lit(len(classes))


def _spark_scores(
    vector: pl.Expr, places: range
) -> tuple[list[tuple[pl.Expr, pl.DataType]], pl.Expr]:
    """A dense vector (type 1) lists every score. A sparse one (type 0) leaves out the zeros."""
    field = vector.struct.field
    sparse = field("type") == 0
    values, indices = field("values").list, field("indices").cast(pl.List(pl.Int32)).list

    def score(place: int) -> pl.Expr:
        stored_at = indices.eval(pl.element() == place).list.arg_max()
        stored = values.get(pl.when(sparse).then(stored_at).otherwise(place), null_on_oob=True)
        return pl.when(sparse & ~indices.contains(place)).then(0.0).otherwise(stored)

    size = pl.when(sparse).then(field("size")).otherwise(values.len())
    return [(score(place).cast(pl.Float64), pl.Float64()) for place in places], size
