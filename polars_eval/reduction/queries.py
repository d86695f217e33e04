"""From a row for each item to a row for each query, which is then reduced like any other row."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, as_code
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.lists import Judgements, ListStatistic, RankedLists
from polars_eval.reduction.reducer import enforce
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
    orders = {own[order_role(each)]: "rank" in own for each, own in items.models}
    work = partial(_measure, orders, items.needs.of_lists)
    parts = list(queries.map(work, [column.to_numpy() for column in numbers]))
    measured = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    found = carried[queries.samples(measured["items"])]
    for column, name in shared.items():
        if (row := first_to_vary(carried[column], found[column], queries)) is not None:
            raise _varies(name, settings, carried[roles["query"]][row : row + 1])
    found = _with_query_type(
        found.hstack(pl.DataFrame(measured)).filter(pl.col("items") > 0), items
    )
    return found if nameless is None else pl.concat([found, nameless], how="diagonal")


def _numbers(items: Items) -> pl.DataFrame:
    """The relevance, and then each model's scores or ranks, with their types and values checked."""
    (settings, roles), table = items.models[0], items.table
    relevance = table[roles["actual"]]
    if relevance.has_nulls() or not (relevance.dtype.is_integer() or relevance.dtype == pl.Boolean):
        relevance = _floats(relevance, settings, "actual")
    low, high = (cast(float, end or 0) for end in (relevance.min(), relevance.max()))
    if low < 0 or high == math.inf:
        raise _bad_relevance(settings.names["actual"], low if low < 0 else high)
    if not relevance.dtype.is_float():  # The kernel counts small whole grades.
        relevance = relevance.cast(pl.UInt8 if high < 256 else pl.Float64, wrap_numerical=True)
    orders = ((each, order_role(each), own) for each, own in items.models)
    return pl.DataFrame([relevance, *(_floats(table[own[r]], each, r) for each, r, own in orders)])


def _floats(column: pl.Series, settings: Settings, role: str) -> pl.Series:
    rows = Rows(settings, {role: (pl.col(column.name), column.dtype)}, Batch())
    values, table = rows.number(role).alias(column.name), column.to_frame()
    enforce(rows.guards(()), table)
    found = table.select(values).to_series()
    return found.cast(pl.Float32) if found.dtype == pl.Float16 else found


def _bad_relevance(name: str, value: float) -> EvalError:
    fix = (
        f"If it means not relevant, use {as_code(name)}.clip(lower_bound=0)."
        if value < 0
        else f"Give it a grade, as in {as_code(name)}.clip(upper_bound=3)."
    )
    return EvalError(
        f"{name!r} holds {value!r}, and a relevance must be finite and not negative. {fix}"
    )


def _id_columns(query: pl.Series) -> pl.DataFrame:
    """The columns that together name a query, with NaN made null."""
    table = query.struct.unnest() if isinstance(query.dtype, pl.Struct) else query.to_frame()
    columns = (column.fill_nan(None) if column.dtype.is_float() else column for column in table)
    return pl.DataFrame([column.alias(f"id {index}") for index, column in enumerate(columns)])


def _varies(name: str, settings: Settings, query: pl.Series) -> EvalError:
    def quoted(name: str) -> str:
        return as_code(name) if "col(" in name else json.dumps(name, ensure_ascii=False)

    where, own = f"the query {query.item()!r}", [settings.names["query"]]
    if own == [WHOLE_GROUP]:
        where, own = "a group", []
    elif isinstance(query.dtype, pl.Struct) and own == [", ".join(query.struct.fields)]:
        own = query.struct.fields
    return EvalError(
        f"{name!r} varies within {where}, but a key, a weight or a cluster belongs to a whole "
        "query. If its values tell queries apart, add it to query, as in "
        f"query=[{', '.join(map(quoted, [*own, name]))}]. Otherwise give each query one value, "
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
    """The counts and list statistics of `size` queries.

    `orders` has each model's column, and whether it is a rank, in which lower comes first.
    """
    depth = max((each.depth for each in statistics), default=1)
    judgements = Judgements(size, query, relevance, depth)
    found = {name: getattr(judgements, name) for name in ("items", "judged", "relevant")}
    for (order, is_rank), score in zip(orders.items(), scores, strict=True):
        lists = RankedLists(judgements, -score if is_rank else score)
        found[order] = lists.retrieved
        found |= {statistic_column(each.name, order): each.value(lists) for each in statistics}
    return found


def _with_query_type(queries: pl.DataFrame, items: Items) -> pl.DataFrame:
    """Add each query's type. A query that is left out gets nulls, so `Rows` skips it."""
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
