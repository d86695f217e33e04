"""The `reference` argument, and running the verbs that take it."""

from __future__ import annotations

from typing import TypeAlias

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference.intervals import CI
from polars_eval.inputs.arguments import named
from polars_eval.inputs.arrow import as_frame
from polars_eval.inputs.segments import By, Each
from polars_eval.inputs.spec import Spec
from polars_eval.kernel.spill import closing_files
from polars_eval.kinds.retrieval import query_column
from polars_eval.questions.gate import Gate
from polars_eval.sources.changes import Changes
from polars_eval.sources.deferring import lazy_node
from polars_eval.sources.frames import FrameSource
from polars_eval.sources.source import Source
from polars_eval.summaries import identity
from polars_eval.summaries.contents import Contents
from polars_eval.summaries.source import SummarySource

Reference: TypeAlias = object
"""A task, a summary, or any data that `pe.Eval` takes."""


def source_of(reference: Reference, current: Source) -> Source:
    """The reference as a source. A plain frame gets the same task as the current rows."""
    if isinstance(source := getattr(reference, "_source", None), Source):
        return source
    try:
        data = as_frame(reference)
    except EvalError as error:
        raise EvalError(
            f"The reference comes first, and is a frame, a task or a summary. {error}"
        ) from None
    if isinstance(current, SummarySource):
        return FrameSource(data, *(_spec_of(parts.contents) for parts in current.parts))
    assert isinstance(current, FrameSource)
    return FrameSource(data, *current.specs)


def _spec_of(contents: Contents) -> Spec:
    """Rebuild a summary's task. It stores column names, but not the code of expressions."""
    columns = {role: _column_of(contents, role) for role in contents.columns}
    cluster = columns.pop("cluster", None)
    return Spec(contents.settings, columns, cluster=cluster)


def _column_of(contents: Contents, role: str) -> pl.Expr:
    column = contents.columns[role]
    if column.basis in ("column", "version 1"):
        return named(column.value)
    if role == "query":  # Several plain columns are stored as the one Struct that joins them.
        joined, _ = query_column(contents.settings.names[role].split(", "))
        if column.matches(identity.of_expression(joined)):
            return joined
    raise EvalError(
        f"This summary does not store how to compute its {role}, {column.printed}, so it "
        "cannot apply its task to a frame. Pass the reference as a task or a summary."
    )


def answer(changes: Changes) -> pl.DataFrame | pl.LazyFrame:
    """Run `changes`, or defer it if the current rows are lazy."""
    current = changes.current
    if isinstance(current, FrameSource) and isinstance(current.data, pl.LazyFrame):
        return lazy_node("changes", current.data, changes.schema, changes.result)
    return changes.result()


@closing_files()
def check(
    gate: Gate, current: Source, reference: Reference, by: By | Each, overall: bool, ci: CI | None
) -> pl.DataFrame:
    """Run a gate whose conditions name changes. The current rows are read once for both."""
    if reference is None:
        raise EvalError(
            f"{gate.change_names[0]!r} compares with other rows. Pass them to check as reference=."
        )
    other, level = source_of(reference, current), 0.95 if ci is None else ci
    changes = Changes(current, other, gate.changed, by, overall=overall, ci=level)
    before, after = changes.read(gate)
    gate.set_changes(*changes.table(before, after))
    return after.ask(gate, changes.pairing.slicings)
