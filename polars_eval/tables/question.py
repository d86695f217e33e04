"""A verb, apart from the data: what it needs, and how it turns a state into a table.

Frames, expressions and summaries each supply the state in their own way, and share the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_eval.inputs.segments import null_keys, with_keys
from polars_eval.metrics.metric import Metric
from polars_eval.state.arrays import Array, as_series
from polars_eval.state.base import Scored, State
from polars_eval.state.binary import BinaryState
from polars_eval.state.multiclass import MulticlassState
from polars_eval.state.needs import Needs


class Answer(NamedTuple):
    segment: Array | None
    """The segment of each row, ascending; None where there is one row a segment."""
    table: pl.DataFrame


@dataclass(frozen=True)
class Question:
    needs: Needs
    answer: Callable[..., Answer]
    """Takes the state, or the states of two models."""
    metrics: Sequence[Metric] = ()
    cluster: pl.Expr | None = None

    def table(self, overall: bool, keys: pl.DataFrame, *states: State) -> pl.DataFrame:
        """The answer for each segment under its keys, and then for all the data."""
        parts = []
        if keys.width or not overall:
            segment, table = self.answer(*states)
            own = keys if segment is None or not keys.width else keys[segment]
            parts.append((own, table, False))
        if overall:
            pooled = [state.pooled() for state in states] if keys.width else states
            table = self.answer(*pooled).table
            parts.append((null_keys(keys, table.height), table, True))
        tables = [with_keys(own, _marked(t, last) if overall else t) for own, t, last in parts]
        return tables[0] if len(tables) == 1 else pl.concat(tables)


def _marked(table: pl.DataFrame, is_overall: bool) -> pl.DataFrame:
    return with_keys(pl.Series("is_overall", np.full(table.height, is_overall)).to_frame(), table)


def frame(**columns: Array) -> pl.DataFrame:
    return pl.DataFrame([as_series(name, values) for name, values in columns.items()])


def for_each_score(answer: Callable[[Scored], Answer]) -> Callable[[State], Answer]:
    """A binary table as it is, or for each class against the rest under `class_label`."""

    def answers(state: State) -> Answer:
        if isinstance(state, BinaryState):
            return answer(state.scored)
        assert isinstance(state, MulticlassState)
        places, parts = zip(*((p, answer(scored)) for p, scored in state.scored()), strict=True)
        segment = np.concatenate([part.segment for part in parts])
        labels = state.label(np.repeat(places, [part.table.height for part in parts]))
        table = pl.concat(part.table for part in parts).insert_column(
            0, labels.alias("class_label")
        )
        if state.size == 1:
            return Answer(segment, table)
        order = np.argsort(segment, kind="stable")
        return Answer(segment[order], table[order])

    return answers
