"""From a row for each item to a row for each query, which is then reduced like any other row."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.lists import Judgements, ListStatistic, RankedLists
from polars_eval.reduction.reducer import broken_guards, witnesses
from polars_eval.reduction.units import Items, first_to_vary, partition_by
from polars_eval.rows.base import Batch, Rows, is_present
from polars_eval.rows.retrieval import (
    QUERY_TYPE,
    WHOLE_GROUP,
    QueryType,
    order_role,
    statistic_column,
)


def to_queries(items: Items) -> pl.DataFrame:
    """The scan's columns for each query, as `QueryRows` reads them, and its list statistics."""
    (settings, roles), table = items.models[0], items.table
    numbers = _numbers(items)
    shared = dict(items.shared)
    if "weight" in roles:
        shared[roles["weight"]] = settings.names["weight"]
    ids = _id_columns(table[roles["query"]])
    carried = table.select(*shared, *items.groups, roles["query"])
    nameless = None
    if all(column.has_nulls() for column in ids):
        has_id = ids.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        nameless = carried.filter(~has_id).with_columns(
            pl.lit(None, carried.schema[roles["query"]]).alias(roles["query"]),
            pl.lit(QueryType.MISSING.value, pl.UInt8).alias(QUERY_TYPE),
        )
        ids, carried, numbers = (own.filter(has_id) for own in (ids, carried, numbers))

    queries = partition_by(ids.with_columns(carried[name] for name in items.groups))
    found = carried[queries.samples()]
    for column, name in shared.items():
        if (row := first_to_vary(carried[column], found[column], queries)) is not None:
            raise _varies(name, settings, carried[roles["query"]][row : row + 1])

    orders = {own[order_role(each)]: "rank" in own for each, own in items.models}
    work = partial(_measure, orders, items.needs.of_lists)
    parts = list(queries.map(work, [column.to_numpy() for column in numbers]))
    measured = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    found = _typed(found.hstack(pl.DataFrame(measured)).filter(pl.col("items") > 0), items)
    return found if nameless is None else pl.concat([found, nameless], how="diagonal")


def _numbers(items: Items) -> pl.DataFrame:
    """The relevance, and then each model's scores or ranks, with their types and values checked."""
    table, columns = items.table, {}
    for settings, roles in items.models:
        wanted = {role: roles[role] for role in ("actual", order_role(settings))}
        typed = {role: (pl.col(name), table.schema[name]) for role, name in wanted.items()}
        rows = Rows(settings, typed, Batch())
        for role, name in wanted.items():
            values, dtype = rows.number(role), table.schema[name]
            if role == "actual" and not table[name].has_nulls() and dtype in _COUNTABLE:
                values = pl.col(name).cast(pl.UInt8) if dtype == pl.Boolean else pl.col(name)
            elif dtype == pl.Float16:
                values = values.cast(pl.Float32)
            columns["relevance" if role == "actual" else name] = values
        if guards := rows.guards(()):
            for _, message in broken_guards(guards, table.select(witnesses(guards))):
                raise EvalError(message)
    numbers = table.select(**columns)
    _check_relevance(numbers["relevance"], items.models[0][0].names["actual"])
    return numbers


_COUNTABLE = (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)
"""Grades of these types are left as whole numbers, which the kernel can count."""


def _check_relevance(relevance: pl.Series, name: str) -> None:
    ends = [relevance.min(), relevance.max() if relevance.dtype.is_float() else None]
    for value in ends:
        if isinstance(value, int | float) and (value < 0 or value == float("inf")):
            column = as_code(name)
            fix = (
                f"If it means not relevant, use {column}.clip(lower_bound=0)."
                if value < 0
                else f"Give it a grade, as in {column}.clip(upper_bound=3)."
            )
            raise EvalError(
                f"{name!r} holds {value!r}, and a relevance must be finite and not negative. {fix}"
            )


def _id_columns(query: pl.Series) -> pl.DataFrame:
    """The columns that together name a query, with NaN made null."""
    table = query.struct.unnest() if isinstance(query.dtype, pl.Struct) else query.to_frame()
    columns = (column.fill_nan(None) if column.dtype.is_float() else column for column in table)
    return pl.DataFrame([column.alias(f"id {index}") for index, column in enumerate(columns)])


def _varies(name: str, settings: Settings, query: pl.Series) -> EvalError:
    def typed(name: str) -> str:
        return as_code(name) if "col(" in name else json.dumps(name, ensure_ascii=False)

    where, own = f"the query {query.item()!r}", [settings.names["query"]]
    if own == [WHOLE_GROUP]:
        where, own = "a group", []
    elif isinstance(query.dtype, pl.Struct) and own == [", ".join(query.struct.fields)]:
        own = query.struct.fields
    return EvalError(
        f"{name!r} varies within {where}, but a key, a weight or a cluster belongs to a whole "
        "query. If its values tell queries apart, add it to query, as in "
        f"query=[{', '.join(map(typed, [*own, name]))}]. Otherwise give each query one value, "
        "with .first().over(...)."
    )


def _measure(
    orders: Mapping[str, bool],
    statistics: Sequence[ListStatistic],
    size: int,
    query: Array,
    relevance: Array,
    *scores: Array,
) -> dict[str, Array]:
    """The columns for some of the queries. `orders` says of each model's if lower comes first."""
    judgements = Judgements(size, query, relevance)
    found = {name: getattr(judgements, name) for name in ("items", "judged", "relevant")}
    for (order, is_rank), score in zip(orders.items(), scores, strict=True):
        lists = RankedLists(judgements, -score if is_rank else score)
        found[order] = lists.retrieved
        found |= {statistic_column(each.name, order): each.value(lists) for each in statistics}
    return found


def _typed(queries: pl.DataFrame, items: Items) -> pl.DataFrame:
    """Add each query's type, and the nulls by which `Rows` tells the queries that are left out."""
    settings, roles = items.models[0]
    orders = [own[order_role(each)] for each, own in items.models]
    known = [pl.col(name) > 0 for name in ("judged", *orders)]
    if "weight" in roles:
        known.append(is_present(pl.col(roles["weight"]), queries.schema[roles["weight"]]))
    relevant = pl.col("relevant")
    query_type = (
        pl.when(~pl.all_horizontal(known))
        .then(QueryType.MISSING.value)
        .when(relevant == 0)
        .then(QueryType.EMPTY.value)
        .when(relevant < pl.col("items"))
        .then(QueryType.MIXED.value)
        .otherwise(QueryType.ALL_RELEVANT.value)
    )
    queries = queries.with_columns(query_type.cast(pl.UInt8).alias(QUERY_TYPE))
    counts = known[0]
    if settings.empty == "skip":
        counts &= pl.col(QUERY_TYPE) != QueryType.EMPTY.value
    columns: dict[str, pl.Expr] = {name: pl.when(pl.col(name) > 0).then(name) for name in orders}
    for _, own in items.models:
        columns[own["actual"]] = pl.when(counts).then(relevant)
        columns |= {own[role]: pl.col(roles[role]) for role in ("query", "weight") if role in own}
    return queries.with_columns(**columns).drop("items", "judged", "relevant")
