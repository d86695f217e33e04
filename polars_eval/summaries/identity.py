"""How a summary's columns and keys were computed, in a form that can be stored and compared.

An expression's printed form won't do: it leaves out arguments, shortens lists and follows
`pl.Config`. Its serialized tree is whole, but holds details that change between Polars releases.
So we hash the tree with those details taken out.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from polars_eval.inputs.spec import Spec

ARROW_STREAM = [255, 255, 255, 255]
PYTHON_FUNCTION = list(b"PLPYFN")
PRINTED_ALIAS = re.compile(r'(.*)\.alias\("(.*)"\)', re.DOTALL)


@dataclass(frozen=True)
class Identity:
    """How one column or key was computed. Summaries merge only if their identities match."""

    basis: Literal["column", "alias", "content", "opaque", "version 1"]
    """`content` is a hashed expression or threshold table. `opaque` calls Python or a plugin."""
    value: str
    """The name, or the hash."""
    printed: str
    """The text for messages. It is also all that a version 1 file records."""
    inputs: dict[str, Identity] = field(default_factory=dict)
    """For a key that `read_summary(by=)` computed, the stored keys that it came from."""

    @classmethod
    def column(cls, name: str) -> Identity:
        return cls("column", name, name)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Identity:
        inputs = {name: cls.from_json(each) for name, each in stored["inputs"].items()}
        return cls(stored["basis"], stored["value"], stored["printed"], inputs)

    @property
    def recipe(self) -> str:
        """A text that says how it was computed. It is empty for one that is known by its name."""
        if self.basis not in ("content", "opaque"):
            return ""
        return "".join([self.basis, self.value, *(each.recipe for each in self.inputs.values())])

    def matches(self, other: Identity, *, same_task: bool = False) -> bool:
        """With `same_task`, one function built both tasks, so opaque expressions match too."""
        for name in self.inputs | other.inputs:
            own, theirs = (each.inputs.get(name, Identity.column(name)) for each in (self, other))
            if not own.matches(theirs):
                return False
        bases, same_value = {self.basis, other.basis}, self.value == other.value
        if "version 1" in bases:
            return self.printed == other.printed or (same_value and "column" not in bases)
        if "opaque" in bases:
            return same_task and len(bases) == 1
        return same_value

    def merged(self, other: Identity) -> Identity:
        """Of two matching identities, keep the more specific, to check later merges against."""
        kept = other if self.basis == "version 1" else self
        shared = {n: i.merged(other.inputs[n]) for n, i in self.inputs.items() if n in other.inputs}
        return replace(kept, inputs=kept.inputs | shared)


def of_columns(spec: Spec) -> dict[str, Identity]:
    """The identity of the column in each role. A threshold table is named by a hash of its rows."""
    found = {role: Identity("content", name, name) for role, name in spec.settings.names.items()}
    columns = spec.columns | ({} if spec.cluster is None else {"cluster": spec.cluster})
    return found | {role: of_expression(expr) for role, expr in columns.items()}


def of_key(name: str, expr: pl.Expr, shadows: bool) -> Identity:
    """A key's identity. `shadows` says that it is computed, yet has the name of a column."""
    if expr.meta.is_column_selection():
        return Identity.column(name)
    return replace(of_expression(expr), printed=_printed_key(name, shadows))


def of_version_1_column(printed: str) -> Identity:
    if aliased := PRINTED_ALIAS.fullmatch(printed):
        return Identity("version 1", aliased[2], aliased[1])
    return Identity("version 1", printed, printed)


def of_version_1_key(name: str, shadows: bool) -> Identity:
    return Identity("version 1", name, _printed_key(name, shadows))


def _printed_key(name: str, shadows: bool) -> str:
    return f"{name} (computed)" if shadows else name


def of_expression(expr: pl.Expr) -> Identity:
    if expr.meta.is_column():
        return Identity.column(expr.meta.output_name())
    name, printed = expr.meta.output_name(raise_if_undetermined=False), str(expr)
    for inner in expr.meta.pop():
        if name is not None and inner.alias(name).meta.eq(expr):
            return Identity("alias", name, str(inner))
    try:
        tree = _canonical(json.loads(expr.meta.serialize(format="json")))
        content = json.dumps([tree, list(_non_finite(expr))], sort_keys=True, default=str)
    except (_Opaque, RecursionError, pl.exceptions.PolarsError):
        return Identity("opaque", "", printed)
    return Identity("content", hashlib.sha256(content.encode()).hexdigest()[:32], printed)


class _Opaque(Exception):
    """The expression calls Python or a plugin, whose code we can't compare."""


def _canonical(node: Any, unordered: bool = False) -> Any:
    """The tree without what a Polars release may change. `unordered` sorts literal lists."""
    if isinstance(node, list):
        if node[: len(PYTHON_FUNCTION)] == PYTHON_FUNCTION:
            raise _Opaque
        if node[: len(ARROW_STREAM)] != ARROW_STREAM:
            return [_canonical(item, unordered) for item in node]
        values = pl.read_ipc_stream(bytes(node)).to_series().to_list()
        return sorted(values, key=repr) if unordered else values
    if not isinstance(node, dict):
        return node
    if node.keys() & {"AnonymousFunction", "FfiPlugin"}:
        raise _Opaque
    if "input" in node and '"IsIn"' in json.dumps(node.get("function")):
        # The values may come from a Python set, whose order differs from process to process.
        tested, values = node["input"]
        listed = _canonical(values, "Literal" in values)
        return [_canonical(tested), listed, _canonical(node["function"])]
    # An option that a later release adds is off by default, so options that are off are left out.
    fields = {name: _canonical(value, unordered) for name, value in node.items()}
    kept = {name: v for name, v in fields.items() if v is not None and v is not False and v != {}}
    variant = next(iter(node), "")
    return variant if not kept and variant[:1].isupper() else kept


def _non_finite(expr: pl.Expr) -> Iterator[str]:
    """The infinite and NaN literals in order, since Polars' JSON writes each of them as null."""
    if expr.meta.is_literal():
        values = pl.select(expr).to_series()
        if values.dtype.is_float():
            yield from (str(value) for value in values.drop_nulls() if not math.isfinite(value))
    for child in expr.meta.pop():
        yield from _non_finite(child)
