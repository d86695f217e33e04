"""`drift`: its arguments, the reading of both sides, and the table of tests."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_eval.drift import counting
from polars_eval.drift.bins import bins_for, parse_bins
from polars_eval.drift.counting import BinCounts, staged_column
from polars_eval.errors import EvalError
from polars_eval.inference.histograms import psi, same_distribution
from polars_eval.inference.multiplicity import holm
from polars_eval.inputs import arguments
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.segments import (
    By,
    Each,
    Keys,
    keys_at,
    named_keys,
    resolve_keys,
    staged_key,
    staged_keys,
    with_keys,
)
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import as_series
from polars_eval.kinds.kind import check_weights
from polars_eval.questions.question import frame, stacked
from polars_eval.reduction import cells
from polars_eval.reduction.batches import in_batches
from polars_eval.sources.deferring import lazy_node
from polars_eval.sources.frames import AnyFrame
from polars_eval.sources.pairing import EMPTY_REFERENCE, Pairing, Pairs, in_the_reference
from polars_eval.state.columns import CLUSTER, ROW_WEIGHT

SCHEMA = pl.Schema(
    {"column": pl.String(), "n_reference": pl.Int64(), "n": pl.Int64()}
    | dict.fromkeys(["psi", "p_value", "p_adjusted"], pl.Float64())
    | {"verdict": pl.String()}
)


@dataclass(frozen=True)
class _Side:
    """The current rows or the reference, as `Pairing` takes them."""

    data: AnyFrame

    @property
    def keyed(self) -> pl.LazyFrame:
        return self.data.lazy()

    def keys(self, by: By) -> Keys:
        return resolve_keys(by, self.data.collect_schema())

    def staged(self, keys: Keys, columns: Iterable[Column], roles: Keys) -> AnyFrame:
        """The columns in use, under our names. Nothing else is read."""
        tested = [expr for column in columns for expr in self.keys(column).values()]
        values = {staged_column(index): expr for index, expr in enumerate(tested)}
        staged = self.data.select(**staged_keys(keys), **values, **roles)
        staged.collect_schema()  # A column that a lazy frame lacks is an error at the call.
        return staged

    def columns(self, given: Iterable[object], in_use: Collection[str]) -> dict[str, Column]:
        """The columns to test, by their names in the result, in a form that suits either side.

        As in `group_by().agg`, a selector leaves out the columns that are `in_use`.
        """
        schema, found = self.data.collect_schema(), dict[str, Column]()
        for item in arguments.flatten(given) or [pl.all()]:
            if not isinstance(item, str | pl.Expr):
                raise EvalError(
                    f"drift takes column names, expressions or selectors, not {type(item).__name__}"
                    ". Pass the earlier rows by name, as in reference=last_month."
                )
            by_name = isinstance(item, str) or item.meta.is_column_selection()
            selects = (
                item not in schema if isinstance(item, str) else item.meta.has_multiple_outputs()
            )
            for name, expr in self.keys(item).items():
                if selects and by_name and name in in_use:
                    continue
                if name in found and not (by_name and isinstance(found[name], str)):
                    raise EvalError(f"Two columns are named {name!r}. Rename one with .alias(...).")
                found[name] = name if by_name else expr
        if not found:
            raise EvalError('No column is selected. Name those to test, as in drift("score", ...).')
        return found


class Drift:
    """The arguments of `drift`, checked against both sides before either is read."""

    def __init__(
        self,
        current: AnyFrame,
        reference: AnyFrame,
        columns: Iterable[Column | Iterable[Column]],
        *,
        by: By | Each,
        time: Column | None,
        overall: bool,
        bins: int | Iterable[float],
        weight: Column | None,
        cluster: Column | None,
        ci: float,
    ) -> None:
        self.cuts, self.level = parse_bins(bins), arguments.confidence("ci", ci)
        given = {ROW_WEIGHT: weight, CLUSTER: cluster}
        roles = {
            role: arguments.column(role, own) for role, own in given.items() if own is not None
        }
        self.settings = Settings("drift", {r: arguments.describe(e) for r, e in roles.items()})
        now, before = _Side(current), _Side(reference)
        self.pairing = pairing = Pairing.of(now, before, by, time, overall)
        self.schema = with_keys(pairing.empty_keys, SCHEMA.to_frame()).schema
        self.keys = pairing.keys.current | pairing.time
        inputs = (n for e in [*pairing.time.values(), *roles.values()] for n in e.meta.root_names())
        tested = now.columns(columns, {*self.keys, *inputs})
        self.names = list(tested)
        self.current = now.staged(self.keys, tested.values(), roles)
        with in_the_reference():
            self.reference = before.staged(pairing.keys.reference, tested.values(), roles)

    def answer(self) -> AnyFrame:
        if isinstance(self.current, pl.DataFrame):
            return self._result()
        return lazy_node("drift", self.current, self.schema, self._result)

    def _result(self) -> pl.DataFrame:
        with np.errstate(all="ignore"):  # Undefined values are NaN until they become null.
            counts = self._read()
            parts = [self._rows(counts, *slicing) for slicing in self.pairing.sets]
        keys, table = (stacked(own) for own in zip(*parts, strict=True))
        adjusted = holm(table["p_value"].to_numpy())
        words = pl.Series("verdict", ["unclear", "shifted", None])
        verdict = words.gather((adjusted < 1 - self.level) + 2 * np.isnan(adjusted))
        return with_keys(keys, table.hstack([as_series("p_adjusted", adjusted), verdict]))

    def _read(self) -> list[tuple[BinCounts, BinCounts]]:
        """Each column's counts in the reference, which is held whole, and in the current rows."""
        reference = self.reference.lazy().collect()
        with in_the_reference():
            reference = counting.checked(reference, self.settings)
        weight = reference[ROW_WEIGHT].to_numpy() if self.settings.weighted else None
        if not reference.height:
            raise EvalError(EMPTY_REFERENCE)
        if weight is not None and not (weight > 0).any():
            raise EvalError("The reference has no rows that weigh more than 0. Check weight=.")
        schema = self.current.collect_schema()
        columns = [
            bins_for(name, reference[staged_column(i)], weight, schema[staged_column(i)], self.cuts)
            for i, name in enumerate(self.names)
        ]
        keys = list(staged_keys(self.keys))
        before = counting.count([reference], keys[: len(self.pairing.keys.reference)], columns)
        batches = (counting.checked(batch, self.settings) for batch in in_batches(self.current, 0))
        after = counting.count(batches, keys, columns)
        return [BinCounts.of_both(*own) for own in zip(columns, before, after, strict=True)]

    def _rows(
        self, counts: list[tuple[BinCounts, BinCounts]], names: list[str], is_overall: bool
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The keys and the other columns of one slicing's rows."""
        finer = [*names, *self.pairing.time]
        old, new = (  # Missing values have a bin, so any column's cells have all the segments.
            cells.distinct(side.cells.select(staged_key(list(self.keys).index(n)) for n in own))
            for side, own in zip(counts[0], (names, finer), strict=True)
        )
        pairs = self.pairing.pairs(
            named_keys(old, names), named_keys(new, finer), names, is_overall
        )
        tables = [self._tests(*sides, old, new, pairs) for sides in counts]
        pair, column = np.divmod(np.arange(pairs.size * len(tables)), len(tables))
        table = pl.concat(tables)[column * pairs.size + pair]
        table.insert_column(0, pl.Series("column", self.names).gather(column))
        return keys_at(pairs.keys, pair), table

    def _tests(
        self,
        old: BinCounts,
        new: BinCounts,
        old_keys: pl.DataFrame,
        new_keys: pl.DataFrame,
        pairs: Pairs,
    ) -> pl.DataFrame:
        """One column's row for each pair. The keys are those of each side's segments."""
        bins = {"pairs_of_bins": old.width**2} if self.settings.clustered else {"bins": old.width}
        fix = "Use coarser keys, or fewer bins."
        arguments.require_size("The table of counts", fix, segments=pairs.size, **bins)
        n_before, before = old.by_segment(old_keys, pairs.of_reference, pairs.segments)
        n, after = new.by_segment(new_keys, pairs.of_current, pairs.size)
        for side in (before, after) if self.settings.weighted else ():
            check_weights(self.settings.names["weight"], side.weight.sum(1), side.rows.sum(1))
        segment = np.arange(pairs.segments).repeat(pairs.periods)
        before = before.take(segment)
        p_value = same_distribution(before, after)
        return frame(n_reference=n_before[segment], n=n, psi=psi(before, after), p_value=p_value)
