"""The search for segments that do worse than the rest of the data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inference import variances
from polars_eval.inference.multiplicity import holm
from polars_eval.inputs import arguments
from polars_eval.inputs.segments import null_keys, segment_text, with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, ratio, sum_by
from polars_eval.kinds import KINDS
from polars_eval.metrics.metric import Mean, Metric, Share, linked
from polars_eval.questions import request
from polars_eval.questions.question import Question, Slice, frame
from polars_eval.reduction import cells
from polars_eval.state.base import State
from polars_eval.state.columns import SQUARED_WEIGHT
from polars_eval.state.needs import Needs

MOST_COMBINATIONS = 10_000


@dataclass
class Sums:
    """What a mean over rows and its test take, for any set of segments."""

    n: Array
    rows: Array
    weight: Array
    squared_weight: Array
    values: Array
    squares: Array

    @property
    def mean(self) -> Array:
        return ratio(self.values, self.weight)

    @property
    def size(self) -> Array:
        return self.weight * ratio(self.weight, self.squared_weight)

    @property
    def spread(self) -> Array:
        return variances.spread(self.mean, ratio(self.squares, self.weight))


def _fits(metric: Metric[Any]) -> bool:
    form = metric.form
    is_mean = isinstance(form, Mean) or (isinstance(form, Share) and form.link is None)
    return is_mean and metric.direction is not None


class Search(Question):
    def __init__(self, settings: Settings, metric: str, depth: int, min_n: int, top: int) -> None:
        (self.metric,) = request.resolve(settings, [metric])
        form = self.metric.form
        if not _fits(self.metric):
            examples = listing(
                [e.name for e in KINDS[settings.kind].metrics if _fits(e.example)][:2]
            )
            raise EvalError(
                "worst_segments takes a proportion or a mean loss that has a direction, such as "
                f"{examples}, and {self.metric.name!r} is not one. Use .metrics(by=..., ci=0.95)."
            )
        assert isinstance(form, Mean | Share)
        self.form = form
        squares = Needs(losses=(form.loss.squared,) if isinstance(form, Mean) else ())
        super().__init__("worst_segments", self.metric.needs | squares, [self.metric])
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

    def _sums(self, state: State) -> Array:
        if isinstance(self.form, Share):
            values = squares = self.form.hits(state)
        else:
            values, squares = state.loss(self.form.loss), state.loss(self.form.loss.squared)
        weight = self.metric.size
        rows = variances.rows_in(self.metric, state)
        return np.stack(
            [
                state.n,
                rows,
                weight(state),
                weight(state.weighed_by(SQUARED_WEIGHT)),
                values,
                squares,
            ]
        ).astype(np.float64)

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        """Roll the finest segments up to every subset of the keys, and rank what comes out."""
        ((keys, (state,), _),) = slices
        finest, subsets = self._sums(state), self.subsets(keys.columns)
        codes = {name: _codes(keys[name]) for name in keys.columns}
        # A loss that is undefined somewhere spoils the segments that hold it, and no others.
        sound = np.where(np.isfinite(finest).all(axis=0), finest, 0).sum(axis=1, keepdims=True)
        tried, members, sums = [], [], []
        for index, subset in enumerate(subsets):
            group, member = _groups([codes[name] for name in subset])
            rolled = np.stack([sum_by(values, group, len(member)) for values in finest])
            large = (rolled[1] >= max(self.min_n, 1)) & (rolled[1] < sound[1])
            tried.append(np.full(large.sum(), index))
            members.append(member[large])
            sums.append(rolled[:, large])
        inside = np.concatenate(sums, axis=1)
        own, rest = Sums(*inside), Sums(*np.maximum(sound - inside, 0))
        statistic, p_value = self._test(own, rest)
        worse = np.flatnonzero(statistic > 1e-6)
        best = worse[np.argsort(-statistic[worse].round(9), kind="stable")][: self.top]
        fixed = [subsets[index] for index in np.concatenate(tried)[best]]
        found = keys[np.concatenate(members)[best]]
        texts = [
            segment_text(subset, [row[name] for name in subset])
            for subset, row in zip(fixed, found.iter_rows(named=True), strict=True)
        ]
        in_use = {
            name: found[name]
            .alias("")
            .zip_with(
                pl.Series([name in subset for subset in fixed], dtype=pl.Boolean),
                null.alias(""),
            )
            for name, null in null_keys(keys, len(fixed)).to_dict().items()
        }
        numbers = frame(
            n=own.n[best].astype(np.int64),
            value=linked(self.form.link, own.mean[best]),
            rest=linked(self.form.link, rest.mean[best]),
            p_value=p_value[best],
            p_adjusted=holm(p_value)[best],
        )
        described = [
            pl.Series("fixed", [list(subset) for subset in fixed], pl.List(pl.String)),
            pl.Series("segment", texts, pl.String),
        ]
        return with_keys(pl.DataFrame(in_use), pl.DataFrame([*described, *numbers]))

    def _test(self, own: Sums, rest: Sums) -> tuple[Array, Array]:
        """A statistic that is positive for a worse segment, and its one-sided p-value."""
        from scipy.special import ndtr, rel_entr, stdtr

        gap = (own.mean - rest.mean) * (1 if self.metric.direction == "lower" else -1)
        if isinstance(self.form, Share):
            # The likelihood ratio stays honest far into the tail, where a search looks; z does not.
            pooled = (own.mean * own.size + rest.mean * rest.size) / (own.size + rest.size)
            shares = [(side.size, side.mean.clip(0, 1)) for side in (own, rest)]
            deviance = sum(
                n * (rel_entr(p, pooled) + rel_entr(1 - p, 1 - pooled)) for n, p in shares
            )
            statistic = np.sign(gap) * np.sqrt(2 * np.maximum(deviance, 0))
            return statistic, ndtr(-statistic)
        # Welch's test, except that a side with little spread by chance gets the other side's.
        freedom = variances.freedom(np.minimum(own.size, rest.size))
        spread = np.maximum(own.spread, rest.spread)
        small, large = np.minimum(own.size, rest.size), np.maximum(own.size, rest.size)
        spread_of_large = np.where(own.size > rest.size, own.spread, rest.spread)
        error = np.sqrt(
            spread / variances.freedom(small) + spread_of_large / variances.freedom(large)
        )
        statistic = np.where(abs(gap) <= 1e-12 * abs(own.mean), 0, gap / error)
        return statistic, stdtr(freedom, -statistic)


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
