"""Tasks that rank the items of each query."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, require_choice
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.spec import ClassScores, Empty, Settings, Spec, plain_spec
from polars_eval.kinds.kind import Example, Kind, Unit
from polars_eval.metrics.counts import ROW_COUNTS, row_count
from polars_eval.metrics.retrieval import OF_LISTS
from polars_eval.reduction.plans import Plan
from polars_eval.reduction.queries import to_queries
from polars_eval.reduction.reduced import Reduced
from polars_eval.rows.retrieval import QUERY_TYPE, WHOLE_GROUP, QueryRows, order_role
from polars_eval.state.needs import Needs
from polars_eval.state.retrieval import RetrievalState


def _roles(
    relevance: Column,
    *,
    query: Column | Iterable[Column] | None = None,
    score: Column | None = None,
    rank: Column | None = None,
    empty: Empty = "skip",
    **shared: Column | None,
) -> Spec:
    """With no `query`, all the rows are one query, as those of a group are for an expression."""
    if (score is None) == (rank is None):
        raise EvalError(
            "retrieval takes exactly one of score= (higher first) and rank= (lower first), as in "
            'retrieval("clicked", query="search_id", rank="position").'
        )
    require_choice("empty", empty, ["skip", "zero"])
    ids, name = (pl.lit(0), WHOLE_GROUP) if query is None else query_column(query)
    settings, actual = Settings("retrieval", empty=empty), arguments.column("relevance", relevance)
    spec = plain_spec(settings, actual, query=ids, score=score, rank=rank, **shared)
    return spec.with_settings(names=spec.settings.names | {"query": name})


def query_column(given: Column | Iterable[Column]) -> tuple[pl.Expr, str]:
    """The query's columns as one, and what messages call it."""
    ids = [arguments.column("query", each) for each in arguments.as_list(given)]
    if not ids:
        raise EvalError('query= names no column. Name the queries, as in query="search_id".')
    names = [arguments.describe(each) for each in ids]
    fields = {f"{n} ({i})" if n in names[:i] else n: ids[i] for i, n in enumerate(names)}
    joined = pl.struct(each.alias(name) for name, each in fields.items())
    return ids[0] if len(ids) == 1 else joined, ", ".join(fields)


def _challenger(spec: Spec, model: ClassScores, _: object) -> Spec:
    return spec.with_columns(**{order_role(spec.settings): model})


def _plan(plan: Plan, rows: QueryRows) -> None:
    plan.cells.keys[QUERY_TYPE] = pl.col(QUERY_TYPE)
    plan.add_losses()
    plan.values = {each.name: rows.statistic(each.name) for each in plan.needs.of_lists}
    if plan.needs.rows:
        plan.kept[QUERY_TYPE] = pl.col(QUERY_TYPE)


def _state(settings: Settings, needs: Needs, reduced: Reduced) -> RetrievalState:
    return RetrievalState(settings, needs, reduced.size, reduced.tables, reduced.kept)


def _example(random: np.random.Generator, rows: int) -> Example:
    """Short and long lists with tied scores, in any order. Some have no relevant item."""
    query = (random.random(rows) ** 2 * max(rows // 5, 1)).astype(int)
    y = random.choice(4, rows, p=[0.6, 0.2, 0.1, 0.1])
    log = pl.DataFrame({"y": y, "s": random.normal(0.4 * y).round(1), "q": query})
    return Example(log, {"query": "q", "score": "s"})


QUERY = Unit(
    name="query",
    plural="queries",
    counts=ROW_COUNTS | {"n_empty": row_count("n_empty", "n_empty")},
    collapse=to_queries,
)

RETRIEVAL = Kind(
    name="retrieval",
    unit=QUERY,
    roles=_roles,
    challenger=_challenger,
    rows=QueryRows,
    plan=_plan,
    state=_state,
    metrics=OF_LISTS,
    defaults=lambda _: ["ndcg_10", "mrr", "map", "recall_10"],
    headlines=["ndcg_10", "recall_10"],
    charts=["at_k"],
    example=_example,
)
