"""The state of a retrieval task."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import polars as pl

from polars_eval.caching import cached_property
from polars_eval.kernel.arrays import Array
from polars_eval.rows.retrieval import QUERY_TYPE, QueryType
from polars_eval.state.base import State
from polars_eval.state.columns import CELLS, ROW_WEIGHT, ROWS, totals_of


class RetrievalState(State):
    """Its rows are queries, and its cells are keyed by their `QueryType`."""

    def _count(self, query_type: QueryType) -> Array:
        return self.per_segment(self.column(ROWS) * (self.column(QUERY_TYPE) == query_type))

    @property
    def n_missing(self) -> Array:
        return self._count(QueryType.MISSING)

    @property
    def n_empty(self) -> Array:
        return self._count(QueryType.EMPTY)

    @property
    def mixed_total(self) -> Array:
        """The weight of the queries that have both relevant items and others."""
        return self.per_segment(self.weight * (self.column(QUERY_TYPE) == QueryType.MIXED))

    @cached_property
    def mixed(self) -> Self:
        """The same rows and cells, with no weight on any but those queries."""
        chosen, kept = pl.col(QUERY_TYPE) == QueryType.MIXED.value, self.kept
        cells = self.cells.with_columns(pl.col(name) * chosen for name in totals_of(self.cells))
        if QUERY_TYPE in kept:
            weight = (kept[QUERY_TYPE] == QueryType.MIXED) * kept.get(ROW_WEIGHT, 1.0)
            kept = kept | {ROW_WEIGHT: weight}
        return replace(self, tables={CELLS: cells}, kept=kept, cache={})
