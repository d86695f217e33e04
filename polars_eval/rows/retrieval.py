"""The rows of a retrieval task, once `reduction/queries.py` has made one of each query."""

from __future__ import annotations

from enum import IntEnum

import polars as pl

from polars_eval.inputs.spec import Settings
from polars_eval.rows.base import Rows

QUERY_TYPE = "query type"
"""The column of a query's `QueryType`. It is also a key of the cells."""

WHOLE_GROUP = "each group"
"""The name of the query of an expression that was given none."""


class QueryType(IntEnum):
    """Which of a query's items are relevant. Summaries store these numbers."""

    EMPTY = 0
    MIXED = 1
    ALL_RELEVANT = 2
    MISSING = 3
    """It has no ID, no label, no weight, or no score from one of the models."""


def order_role(settings: Settings) -> str:
    """The role of the column that orders a query's items."""
    return "rank" if "rank" in settings.names else "score"


def statistic_column(statistic: str, order: str) -> str:
    """The column of a statistic for the model whose items are ordered by the column `order`."""
    return f"{statistic} by {order}"


class QueryRows(Rows):
    """`actual` is null for a query that is left out, and the order's column if it has no score."""

    def statistic(self, name: str) -> pl.Expr:
        order, _ = self.columns[order_role(self.settings)]
        return pl.col(statistic_column(name, order.meta.output_name()))
