"""Changes against `reference`, in all the data and in each segment. The tests are `changes`'s."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.inference.estimate import Z95
from polars_eval.inference.pooling import Contrast
from polars_eval.kernel.arrays import as_series, ratio
from polars_eval.report import sentences
from polars_eval.report.differences import SIGNIFICANCE, Difference, Scope, adjusted
from polars_eval.report.sentences import Check, Link
from polars_eval.report.study import Study, has_test
from polars_eval.sources.changes import Part


@dataclass(frozen=True, kw_only=True)
class ReferenceCheck(Check):
    parts: list[Part]
    """Their `p_adjusted` and `verdict` allow for all the tests of the report."""


def check(study: Study, share: float) -> ReferenceCheck | None:
    if study.changes is None or study.before is None:
        return None
    metrics = {metric.name: metric for metric in study.changes.metrics if has_test(metric)}
    # `pe.Each` may list all the data among its slicings, and then it comes twice.
    every = study.changes.parts(study.before, study.snapshot)
    distinct = {(tuple(part.names), part.model): part for part in every}.values()
    # All the data has half of the share, so that many segments don't drown it.
    groups = [[part for part in distinct if bool(part.names) == keyed] for keyed in (False, True)]
    groups, parts = [own for own in groups if own], []
    p_value = pl.when(pl.col("metric").is_in(list(metrics))).then("p_value")
    for own in groups:
        p_values = [part.table.select(p_value).to_series().to_numpy() for part in own]
        for part, p_adjusted in zip(own, adjusted(p_values, share / len(groups)), strict=True):
            table = part.table.with_columns(as_series("p_adjusted", p_adjusted))
            unclear = pl.when(pl.col("p_adjusted") >= SIGNIFICANCE).then(pl.lit("unclear"))
            verdict = unclear.when(pl.col("p_adjusted").is_not_null()).then("verdict")
            parts.append(part._replace(table=table.with_columns(verdict=verdict)))

    found = []
    for names, model, keys, table in parts:
        for at in (table["p_adjusted"] < SIGNIFICANCE).arg_true():
            row = table.row(at, named=True)
            statistic = ratio(2 * Z95 * row["difference"], np.asarray(row["high"] - row["low"]))
            numbers = (row[name] for name in ("reference", "current", "n_reference", "n"))
            contrast = Contrast(*map(np.asarray, (*numbers, statistic)))
            segment = at // len(study.changes.metrics)
            scope = Scope.of(keys, tuple(names), at)._replace(number=segment)
            each = Difference(metrics[row["metric"]], model, scope, contrast, row["p_adjusted"])
            before, after = sentences.value_texts(each)
            found.append(replace(each, account=f"from {before} to {after}."))

    def link(lead: Difference) -> Link:
        """The chart of a change in all the data shows it in each segment, if there are any."""
        return Link("reference", lead.scope.names or study.slicings[:2][-1], lead.metric.name)

    findings = list(sentences.of_changes(study, found, "against the reference", link))
    # Before the labels arrive, only metrics that cannot be better or worse have a test.
    judged = [name for name, m in metrics.items() if m.direction or m.ideal is not None]
    tests = (part.table.filter(pl.col("metric").is_in(judged)) for part in parts)
    tested = any(table["p_adjusted"].count() for table in tests)
    return ReferenceCheck("a decline against the reference", tested, findings, found, parts=parts)
