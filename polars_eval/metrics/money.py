"""Metrics of `value=`: the amount in each confusion cell, and the share that is caught."""

from __future__ import annotations

from polars_eval.errors import EvalError
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array, ratio
from polars_eval.metrics.counts import Count, fn, fp, positives, tn, tp
from polars_eval.metrics.metric import ANY, UNIT, Direction, Metric, OfCounts, requiring
from polars_eval.rows.base import Rule
from polars_eval.state.counts import Counts
from polars_eval.state.needs import PREDICTIONS, Needs
from polars_eval.state.values import VALUE

VALUE_SUMS = PREDICTIONS | Needs(value=True)


def _needing_value(metric: Metric[Counts]) -> Metric[Counts]:
    def check(settings: Settings) -> None:
        if "value" not in settings.names:
            raise EvalError(
                f"{metric.name!r} sums an amount for each row, and this task has none. "
                'Name its column, as in value="amount".'
            )

    return requiring(metric, check)


def _total(name: str, meaning: str, direction: Direction, cell: Count) -> Metric[Counts]:
    def formula(counts: Counts) -> Array:
        return cell(counts.summed(VALUE))

    return Metric(name, meaning, formula, VALUE_SUMS, direction, ANY, OfCounts(), is_total=True)


def _value_recall(counts: Counts) -> Array:
    value = counts.summed(VALUE)
    return ratio(value.tp, value.positives)


_METRICS = [
    _total("tp_value", "Sum of `value` over the positives predicted positive.", "higher", tp),
    _total("fp_value", "Sum of `value` over the negatives predicted positive.", "lower", fp),
    _total("fn_value", "Sum of `value` over the positives predicted negative.", "lower", fn),
    _total("tn_value", "Sum of `value` over the negatives predicted negative.", "higher", tn),
    Metric(
        "value_recall",
        "Share of the positives' `value` that is caught.",
        _value_recall,
        VALUE_SUMS | Needs(rules=(Rule.VALUES,)),
        "higher",
        UNIT,
        OfCounts(),
        (positives,),
    ),
]
MONEY = list(map(_needing_value, _METRICS))
