"""The verbs of every task on a frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Generic

import numpy as np
import polars as pl

from polars_eval.decisions import comparing
from polars_eval.decisions.gaps import Gaps
from polars_eval.decisions.gate import Gate, message_first
from polars_eval.decisions.searching import Search
from polars_eval.inference.intervals import CI
from polars_eval.inputs.arguments import Column, as_list, expand
from polars_eval.inputs.segments import By, named_keys, resolve_keys, staged_keys
from polars_eval.inputs.spec import Scores, Spec
from polars_eval.inputs.thresholds import Threshold, Thresholds
from polars_eval.metrics.request import Asked
from polars_eval.state.reading import read_state
from polars_eval.state.scanning import Frame, Scan
from polars_eval.summaries.contents import Contents, describe_keys
from polars_eval.summaries.merging import Parts
from polars_eval.summaries.summary import Summary
from polars_eval.tables import metrics as metric_tables
from polars_eval.tables.question import Question
from polars_eval.tasks.deferring import deferred

if TYPE_CHECKING:
    from polars_eval.charts import Plots

Finish = Callable[..., pl.DataFrame]
"""From the keys of the segments and each model's state to the result."""


class Task(Generic[Frame]):
    """A frame, and which of its columns hold a model's predictions.

    Every verb takes `by`: column names, expressions or selectors, one or a list. `overall=True`
    adds the rows for all the data last, and marks them in the column `is_overall`.
    """

    def __init__(self, data: Frame, spec: Spec) -> None:
        self._data: Frame = data
        self._spec, self._settings = spec, spec.settings

    def __repr__(self) -> str:
        data = self._data
        rows = f"{data.height:,} rows" if isinstance(data, pl.DataFrame) else "lazy"
        return f"<{self._settings.kind} task: {self._settings}; {rows}>"

    def _stage(self, scan: Scan, by: By) -> tuple[list[str], Frame]:
        keys = resolve_keys(by, self._data.collect_schema())
        return list(keys), self._data.select(**staged_keys(keys), **scan.columns())

    def _run(self, verb: str, scan: Scan, by: By, finish: Finish) -> Frame:
        names, staged = self._stage(scan, by)
        compute = partial(_compute, scan, names, finish)
        if isinstance(staged, pl.DataFrame):
            return compute(staged)
        return deferred(verb, staged, compute)

    def _ask(self, verb: str, question: Question, by: By, overall: bool, *rivals: Spec) -> Frame:
        scan = Scan((self._spec, *rivals), question.needs, question.cluster)
        return self._run(verb, scan, by, partial(question.table, overall))

    def metrics(
        self, *metrics: Asked, by: By = None, overall: bool = False, ci: CI | None = None
    ) -> Frame:
        """The keys, `n`, `n_missing` and a column for each metric. Undefined values are null.

        Parameters
        ----------
        metrics
            Names from `pe.list_metrics()`, or expressions over those names. By default, the usual
            ones for the task.
        ci
            A level such as 0.95, or a `pe.Bootstrap`, adds `<metric>_low` and `<metric>_high`.

        Examples
        --------
        >>> log = pl.DataFrame({"g": ["a", "a", "b"], "y": [1, 0, 1], "p": [1, 1, 0]})
        >>> profit = (50 * pl.col("tp") - 5 * pl.col("fp")).alias("profit")
        >>> log.eval.binary("y", "p").metrics("precision", profit, by="g")
        shape: (2, 5)
        ┌─────┬─────┬───────────┬───────────┬────────┐
        │ g   ┆ n   ┆ n_missing ┆ precision ┆ profit │
        │ --- ┆ --- ┆ ---       ┆ ---       ┆ ---    │
        │ str ┆ i64 ┆ i64       ┆ f64       ┆ i64    │
        ╞═════╪═════╪═══════════╪═══════════╪════════╡
        │ a   ┆ 2   ┆ 0         ┆ 0.5       ┆ 45     │
        │ b   ┆ 1   ┆ 0         ┆ null      ┆ 0      │
        └─────┴─────┴───────────┴───────────┴────────┘
        """
        return self._ask("metrics", metric_tables.metrics(self._settings, metrics, ci), by, overall)

    def compare(
        self,
        challenger: Scores,
        *metrics: Asked,
        threshold: Threshold | None = None,
        by: By = None,
        overall: bool = False,
        ci: CI = 0.95,
    ) -> Frame:
        """Test a second model against this one, on the rows that are complete for both.

        `challenger` stands in for `score`, `predicted` or `scores`, and `threshold` is its own.
        There is a row for each segment and metric. `verdict` is "better" or "worse" where the
        p-value, adjusted over the segments by Holm's method, is below 1 - `ci`; else "unclear".

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1] * 20, "old": [1, 0] * 10, "new": [1] * 20})
        >>> result = log.eval.binary("y", "old").compare("new", "recall")
        >>> result.select("metric", "difference", "p_value", "verdict")
        shape: (1, 4)
        ┌────────┬────────────┬──────────┬─────────┐
        │ metric ┆ difference ┆ p_value  ┆ verdict │
        │ ---    ┆ ---        ┆ ---      ┆ ---     │
        │ str    ┆ f64        ┆ f64      ┆ str     │
        ╞════════╪════════════╪══════════╪═════════╡
        │ recall ┆ 0.5        ┆ 0.001953 ┆ better  │
        └────────┴────────────┴──────────┴─────────┘
        """
        rival = self._spec.challenger(expand(challenger, self._data), threshold, self._data)
        question = comparing.compare(self._settings, rival.settings, metrics, ci)
        return self._ask("compare", question, by, overall, rival)

    def worst_segments(
        self,
        columns: Column | Iterable[Column],
        metric: str,
        *,
        depth: int = 2,
        min_n: int = 30,
        top: int = 20,
    ) -> Frame:
        """Search combinations of up to `depth` columns for segments that are worse than the rest.

        `metric` is a proportion or a mean loss. Segments with fewer than `min_n` rows in its
        denominator are skipped, and `p_adjusted` allows for all the segments tried.

        Examples
        --------
        >>> log = pl.DataFrame({"plan": ["basic", "pro"] * 40, "y": 1, "p": [0, 1, 1, 1] * 20})
        >>> found = log.eval.binary("y", "p").worst_segments(["plan"], "recall")
        >>> found.select("segment", "n", "value", "rest")
        shape: (1, 4)
        ┌────────────┬─────┬───────┬──────┐
        │ segment    ┆ n   ┆ value ┆ rest │
        │ ---        ┆ --- ┆ ---   ┆ ---  │
        │ str        ┆ i64 ┆ f64   ┆ f64  │
        ╞════════════╪═════╪═══════╪══════╡
        │ plan=basic ┆ 40  ┆ 0.5   ┆ 1.0  │
        └────────────┴─────┴───────┴──────┘
        """
        search = Search(self._settings, metric, depth, min_n, top)
        search.subsets(list(resolve_keys(columns, self._data.collect_schema())))
        return self._run("worst_segments", Scan((self._spec,), search.needs), columns, search.table)

    def gaps(self, *metrics: Asked, by: By, min_n: int = 30) -> Frame:
        """For each metric, its lowest and highest segment, and the p-value that all are equal.

        Demographic parity is `selection_rate`; equalised odds is `recall` and `fpr`. Segments
        with fewer than `min_n` rows in the metric's denominator are skipped.

        Examples
        --------
        >>> log = pl.DataFrame({"plan": ["basic", "pro"] * 40, "y": 1, "p": [0, 1, 1, 1] * 20})
        >>> log.eval.binary("y", "p").gaps("recall", by="plan").select("gap", "lowest_segment")
        shape: (1, 2)
        ┌─────┬────────────────┐
        │ gap ┆ lowest_segment │
        │ --- ┆ ---            │
        │ f64 ┆ str            │
        ╞═════╪════════════════╡
        │ 0.5 ┆ plan=basic     │
        └─────┴────────────────┘
        """
        gaps = Gaps(self._settings, metrics, min_n)
        return self._run("gaps", Scan((self._spec,), gaps.needs), by, gaps.table)

    @message_first
    def check(
        self,
        *conditions: pl.Expr | Iterable[pl.Expr],
        by: By = None,
        min_n: int = 0,
        ci: CI | None = None,
    ) -> pl.DataFrame:
        """Run at once, and raise `pe.CheckFailed` unless every segment meets every condition.

        Conditions may name any metric, `n`, `n_missing` and, with `ci`, `recall_low` and the like.
        A null fails. So does having no segment to check, and so do rows with a label but no
        prediction, unless a condition names `n_missing`. A condition skips segments with fewer
        than `min_n` rows in the denominator of a metric that it names.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 1, 0], "p": [1, 1, 1]})
        >>> log.eval.binary("y", "p").check(pl.col("recall") >= 0.8)
        shape: (1, 3)
        ┌─────┬───────────┬────────┐
        │ n   ┆ n_missing ┆ recall │
        │ --- ┆ ---       ┆ ---    │
        │ i64 ┆ i64       ┆ f64    │
        ╞═════╪═══════════╪════════╡
        │ 3   ┆ 0         ┆ 1.0    │
        └─────┴───────────┴────────┘
        """
        gate = Gate(self._settings, conditions, min_n, ci)
        scan = Scan((self._spec,), gate.needs, gate.columns.cluster)
        names, staged = self._stage(scan, by)
        return _compute(scan, names, gate.table, staged)

    def summarize(
        self,
        *,
        by: By = None,
        thresholds: Thresholds = 101,
        score_bins: int = 256,
        metrics: Iterable[str] = (),
    ) -> Summary:
        """Run at once, and reduce the rows to a small summary that can be merged and stored.

        Parameters
        ----------
        by
            The finest segments that the summary will be asked about.
        thresholds
            Where counts are kept for sweeps: a number of even steps from 0 to 1, or a list.
        score_bins
            Bins for each doubling of the score, rounded up to a power of two. Twice as many
            about halve `roc_auc_error`.
        metrics
            Losses with a parameter to keep as well, such as "huber_1" or "pinball_0.9".

        Examples
        --------
        >>> log = pl.DataFrame({"day": [1, 1, 2, 2], "y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> log.eval.binary("y", score="s").summarize(by="day").metrics("recall", "roc_auc")
        shape: (1, 5)
        ┌─────┬───────────┬────────┬─────────┬───────────────┐
        │ n   ┆ n_missing ┆ recall ┆ roc_auc ┆ roc_auc_error │
        │ --- ┆ ---       ┆ ---    ┆ ---     ┆ ---           │
        │ i64 ┆ i64       ┆ f64    ┆ f64     ┆ f64           │
        ╞═════╪═══════════╪════════╪═════════╪═══════════════╡
        │ 4   ┆ 0         ┆ 0.5    ┆ 0.75    ┆ 0.0           │
        └─────┴───────────┴────────┴─────────┴───────────────┘
        """
        by = None if by is None else as_list(by)  # An iterator can be read only once.
        keys, broken = describe_keys(by, self._data.collect_schema())
        contents = Contents.of(self._spec, keys, thresholds, score_bins)
        scan = Scan((self._spec,), contents.needs(metrics))
        (reduced,) = scan.reduce(self._stage(scan, by)[1], put_off=True)
        read_state(self._settings, frozenset(), reduced)  # Apply every label rule.
        reduced.broken |= broken
        return Summary(Parts(contents, reduced))

    @property
    def plot(self) -> Plots:
        """Altair charts of this task. Needs the `plot` extra.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> chart = log.eval.binary("y", score="s").plot.roc()
        """
        from polars_eval.charts import Plots

        return Plots(self)

    def report(
        self,
        path: str | PathLike[str],
        *,
        by: By = None,
        time: Column | None = None,
        title: str | None = None,
    ) -> None:
        """Write one HTML page that works offline. Needs the `plot` extra.

        It has the default metrics with intervals, a table of the segments in `by`, the charts that
        suit the task and, given a `time` column, the trend.

        Examples
        --------
        >>> import tempfile
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     log.eval.binary("y", score="s").report(f"{folder}/churn.html", title="Churn")
        """
        from polars_eval.charts.report import write_report

        write_report(self, path, by=by, time=time, title=title)


def _compute(
    scan: Scan, names: list[str], finish: Finish, staged: pl.DataFrame | pl.LazyFrame
) -> pl.DataFrame:
    with np.errstate(all="ignore"):  # undefined values are NaN until they become null
        segments, states = scan.states(staged)
        return finish(named_keys(segments, names), *states)
