"""The search for segments that do worse than the rest of the data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inference.intervals import Confidence
from polars_eval.inference.rests import Rests, has_finite_sums
from polars_eval.inputs import arguments
from polars_eval.inputs.segments import null_keys, segment_text, with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array
from polars_eval.kernel.threads import interruptible
from polars_eval.kinds import KINDS
from polars_eval.metrics.metric import Metric, OfRanks
from polars_eval.questions import request
from polars_eval.questions.question import Question, Slice, frame
from polars_eval.reduction import cells
from polars_eval.state.base import State

MOST_COMBINATIONS = 10_000
MOST_FLOAT_VALUES = 20
"""A float column with more distinct values than this is cut at its quintiles."""
SIGNIFICANCE = 0.05


class WeakSegment(NamedTuple):
    subset: tuple[str, ...]
    member: int
    """One of the finest segments in it."""
    inside: Array
    """Whether each of the finest segments is in it."""
    p_value: float
    p_adjusted: float


def _fits(metric: Metric[Any]) -> bool:
    """Whether a segment's and its rest's values follow from sums that can be rolled up."""
    form = metric.form
    is_auc = isinstance(form, OfRanks) and form.is_auc
    of_sums = not metric.needs.ranking and metric.has_closed_form
    return metric.direction is not None and (is_auc or of_sums)


class Search(Question):
    def __init__(self, settings: Settings, metric: str, depth: int, min_n: int, top: int) -> None:
        self.metric, *others = request.resolve(settings, [metric])
        if others:
            raise EvalError(f"worst_segments takes one metric, such as {self.metric.name!r}.")
        if not _fits(self.metric):
            fitting = (e.example for e in KINDS[settings.kind].metrics if _fits(e.example))
            examples = listing([each.name for each in fitting if not each.is_total][:2])
            raise EvalError(
                "worst_segments takes roc_auc, or a metric of counts or sums that has a direction, "
                f"such as {examples}, and {self.metric.name!r} is not one. "
                "Use .metrics(by=..., ci=0.95)."
            )
        needs = self.metric.needs | Confidence.of(0.95, settings).needs([self.metric])
        super().__init__("worst_segments", needs, [self.metric])
        self.depth = arguments.integer("depth", depth, 1)
        self.min_n = arguments.integer("min_n", min_n, 0)
        self.top = arguments.integer("top", top, 1)

    def subsets(self, columns: Sequence[str]) -> list[tuple[str, ...]]:
        sizes = range(1, min(self.depth, len(columns)) + 1)
        count = sum(math.comb(len(columns), size) for size in sizes)
        if not 0 < count <= MOST_COMBINATIONS:
            raise EvalError(
                f"worst_segments would try {count:,} combinations of columns, and takes 1 to "
                f"{MOST_COMBINATIONS:,}. Change the list of columns, or lower depth=."
            )
        return [subset for size in sizes for subset in combinations(columns, size)]

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        ((keys, (state,), _),) = slices
        cut = {key.name: _in_quintiles(key, state.n) for key in keys}
        keys = pl.DataFrame({name: key for name, (key, _) in cut.items()})
        findings = self._findings(keys, state) if state.total.any() else []
        found = keys[[finding.member for finding in findings]] if findings else null_keys(keys, 0)

        def shown(name: str, value: object) -> object:
            return cut[name][1].get(value, value) if isinstance(value, float) else value

        texts = [
            segment_text(each.subset, [shown(name, row[name]) for name in each.subset])
            for each, row in zip(findings, found.iter_rows(named=True), strict=True)
        ]
        in_use = {}
        for name, nulls in null_keys(keys, len(findings)).to_dict().items():
            fixed = pl.Series([name in each.subset for each in findings], dtype=pl.Boolean)
            in_use[name] = found[name].alias("").zip_with(fixed, nulls.alias(""))
        sides = [self._whole_values(state, each.inside) for each in findings]
        value, rest = np.reshape(sides, (-1, 2)).astype(np.float64).T
        numbers = frame(
            n=np.array([state.n[each.inside].sum() for each in findings], np.int64),
            value=value,
            rest=rest,
            p_value=np.array([each.p_value for each in findings]),
            p_adjusted=np.array([each.p_adjusted for each in findings]),
        )
        described = [
            pl.Series("fixed", [list(each.subset) for each in findings], pl.List(pl.String)),
            pl.Series("segment", texts, pl.String),
        ]
        return with_keys(pl.DataFrame(in_use), pl.DataFrame([*described, *numbers]))

    def _findings(self, keys: pl.DataFrame, state: State) -> list[WeakSegment]:
        """Take the worst segment, set its rows aside, and search the rest again."""
        from scipy.special import ndtr

        codes = {name: _codes(keys[name]) for name in keys.columns}
        rests, left = Rests(self.metric, state), np.ones(state.size, bool)
        findings: list[WeakSegment] = []
        while len(findings) < self.top and (
            not findings or findings[-1].p_adjusted <= SIGNIFICANCE
        ):
            worst, best, tried = 1e-6, None, 0
            for subset in interruptible(self.subsets(keys.columns)):
                group, member = _groups([codes[name] for name in subset])
                statistic = rests.shortfalls(group, len(member), left, self.min_n)
                tried += int((~np.isnan(statistic)).sum())
                # Of equal statistics the first wins, which is the one that fixes fewest columns.
                at = int(np.where(np.isnan(statistic), 0, statistic).round(6).argmax())
                if statistic[at] > worst * (1 + 1e-6):
                    worst, best = statistic[at], (subset, int(member[at]), group == at)
            if best is None:
                break
            p_value = float(ndtr(-worst))
            findings.append(WeakSegment(*best, p_value, min(p_value * tried, 1.0)))
            left = left & ~best[2]
        return findings

    def _whole_values(self, state: State, inside: Array) -> Array:
        """The metric in a segment, and in all the other rows for which it is defined."""
        places = np.where(inside, 0, 1 + ~has_finite_sums(state))
        return self.metric.estimate(state.regrouped(places, 3))[:2]


def _in_quintiles(key: pl.Series, rows: Array) -> tuple[pl.Series, dict[float, str]]:
    """A float key as the lower edge of each value's quintile, and the text of each range."""
    if not key.dtype.is_float():
        return key, {}
    values = key.to_numpy()
    known = np.isfinite(values) & (rows > 0)
    if len(np.unique(values[known])) <= MOST_FLOAT_VALUES:
        return key, {}
    levels = np.arange(5) / 5 + 1e-12
    edges = np.unique(
        np.quantile(values[known], levels, weights=rows[known], method="inverted_cdf")
    )
    edges[0] = np.nanmin(values)
    cut = edges[np.searchsorted(edges, values, "right") - 1]
    ends = [f"{edge:.6g})" for edge in edges[1:]] + [f"{np.nanmax(values):.6g}]"]
    texts = {float(edge): f"[{edge:.6g}, {end}" for edge, end in zip(edges, ends, strict=True)}
    return pl.Series("", cut).zip_with(pl.Series(~np.isnan(values)), key.alias("")), texts


def _codes(key: pl.Series) -> tuple[Array, int]:
    values = key.to_frame("key")
    distinct = cells.distinct(values)
    return cells.index_in(values, distinct).astype(np.int64), distinct.height


def _groups(codes: Sequence[tuple[Array, int]]) -> tuple[Array, Array]:
    """The group of each of the finest segments, and one member of each group."""
    group, count = codes[0]
    for code, width in codes[1:]:
        group, count = group * width + code, count * width
        if count > len(group):
            ids, group = np.unique(group, return_inverse=True)
            count = len(ids)
    member = np.zeros(count, np.int64)
    member[group] = np.arange(len(group))
    return group, member
