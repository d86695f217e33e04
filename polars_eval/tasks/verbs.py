"""The verbs that every kind of task has, each declared once for all the sources that answer it.

A public class takes the groups of verbs that suit its source and its kind of task, and supplies
`_ask`. `Result` is what its verbs give: a DataFrame, a LazyFrame or an expression.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar, cast

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference.intervals import CI
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.segments import By, Each, reusable
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.questions import metrics as metric_tables
from polars_eval.questions.gate import ClassGate, Gate, message_first
from polars_eval.questions.question import SegmentQuestion
from polars_eval.questions.request import Asked
from polars_eval.sources.changes import Changes
from polars_eval.sources.source import Source
from polars_eval.tasks import references
from polars_eval.tasks.references import Reference
from polars_eval.writing import PathName

if TYPE_CHECKING:
    from polars_eval.charts import Plots

Result = TypeVar("Result")


class Verbs(ABC, Generic[Result]):
    """What every task answers, on a frame, in a summary and as an expression.

    `by` takes column names, expressions or selectors, one or a list, or a `pe.Each`. `overall=True`
    adds the rows for all the data last, and marks them in the column `is_overall`. An expression
    takes neither, as its segments are the groups of the query.
    """

    _settings: Settings

    @abstractmethod
    def _ask(self, question: SegmentQuestion, by: By | Each, overall: bool) -> Result: ...

    def _thresholds(self, given: Thresholds | None) -> Thresholds | None:
        """The thresholds of a sweep. None stands for every distinct score."""
        return given

    def _misleading_keys(self, by: By | Each) -> list[str]:
        """The errors that `pick_threshold` raises for these keys. An expression has no keys."""
        return []

    def metrics(
        self, *metrics: Asked, by: By | Each = None, overall: bool = False, ci: CI | None = None
    ) -> Result:
        """The keys, `n`, `n_missing` and a column for each metric. Undefined values are null.

        An expression gives only the columns asked for, and so `n` and `n_missing` only by name.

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
        return self._ask(metric_tables.metrics(self._settings, metrics, ci), by, overall)


class SourceVerbs(Verbs[Result]):
    """What a frame and a summary answer, but an expression does not."""

    _source: Source

    def _misleading_keys(self, by: By | Each) -> list[str]:
        slicings = by.slicings if isinstance(by, Each) else [by]
        return [message for own in slicings for message in self._source.misleading_keys(own)]

    def changes(
        self,
        reference: Reference,
        *metrics: Asked,
        by: By | Each = None,
        time: Column | None = None,
        overall: bool = False,
        holding: By = None,
        ci: CI = 0.95,
    ) -> Result:
        """Test each segment against the same segment in other rows, such as an earlier period.

        There is a row for each segment, period and metric. `difference` is `current` minus
        `reference`, with its interval from `low` to `high`. `p_adjusted` allows for the whole
        table, so an unchanged model raises any verdict in at most 5% of runs. `verdict` is "better"
        or "worse"; "higher" or "lower" for a metric with no direction; "unclear" where the evidence
        is too weak; and null where there is no test, as for a segment on one side only.

        Parameters
        ----------
        reference
            A frame, to which this task is applied; a task of the same kind; or a summary.
        metrics
            By default, the task's own, with `selection_rate` and `mean_score` if it has them.
        time
            One more key, which splits only the current rows: each period meets the whole reference.
            With `overall=True`, each period also gets rows for all its segments together.
        holding
            Columns whose mix is held fixed: in each segment, the current rows are reweighted to the
            reference's shares of them. The column `mix` is then the rest of the raw difference.

        Examples
        --------
        >>> before = pl.DataFrame({"y": 1, "p": [1] * 90 + [0] * 10})
        >>> now = pl.DataFrame({"y": 1, "p": [1] * 70 + [0] * 30})
        >>> result = now.eval.binary("y", "p").changes(before, "recall")
        >>> result.select("metric", "reference", "current", "p_adjusted", "verdict")
        shape: (1, 5)
        ┌────────┬───────────┬─────────┬────────────┬─────────┐
        │ metric ┆ reference ┆ current ┆ p_adjusted ┆ verdict │
        │ ---    ┆ ---       ┆ ---     ┆ ---        ┆ ---     │
        │ str    ┆ f64       ┆ f64     ┆ f64        ┆ str     │
        ╞════════╪═══════════╪═════════╪════════════╪═════════╡
        │ recall ┆ 0.9       ┆ 0.7     ┆ 0.000407   ┆ worse   │
        └────────┴───────────┴─────────┴────────────┴─────────┘
        """
        other = references.source_of(reference, self._source)
        changes = Changes(self._source, other, metrics, by, time, overall, holding, ci)
        return cast(Result, references.answer(changes))

    @message_first
    def check(
        self,
        *conditions: pl.Expr | Iterable[pl.Expr],
        by: By | Each = None,
        overall: bool = False,
        min_n: int = 0,
        ci: CI | None = None,
        reference: Reference = None,
        per_class: bool = False,
    ) -> pl.DataFrame:
        """Run at once, and raise `pe.CheckFailed` unless every segment meets every condition.

        Conditions may name the keys, any metric, `n`, `n_missing`, with `ci` also `recall_low` and
        the like, and on a summary `roc_auc_error`. A null fails. So does having no segment to
        check, and so do rows with a label but no prediction, unless a condition names `n_missing`.
        A condition skips segments with fewer than `min_n` rows in the denominator of a metric that
        it names. With a `reference`, conditions may name `recall_change`, `recall_verdict` and the
        like, which are the `difference` and the `verdict` of `changes`.

        On a multiclass task, `per_class=True` judges the rows of `one_vs_all`. Conditions then name
        binary metrics, `support` and `class_label`.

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
        by = reusable(by)
        source = self._source if reference is None else self._source.for_pairing()
        keys = source.key_types(by, overall)
        if per_class:
            if (kind := self._settings.kind) != "multiclass":
                raise EvalError(
                    f"per_class=True is for multiclass tasks, and this is a {kind} one. "
                    "Leave it out."
                )
            keys["class_label"] = self._source.label_type
        gate = (ClassGate if per_class else Gate)(self._settings, conditions, min_n, ci, keys)
        if gate.changed:
            return references.check(gate, self._source, reference, by, overall, ci)
        return self._source.answer(gate, by, overall)

    @property
    def plot(self) -> Plots:
        """Altair charts of this task or summary. Needs the `plot` extra.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> chart = log.eval.binary("y", score="s").plot.roc()
        """
        from polars_eval.charts import Plots

        return Plots(self._source, partial(references.source_of, current=self._source))

    def report(
        self,
        path: PathName,
        *,
        by: By | Each = None,
        time: Column | None = None,
        title: str | None = None,
        metrics: Asked | None = None,
        reference: Reference = None,
    ) -> None:
        """Write one HTML page that says what its tests found. Needs the `plot` extra.

        It opens with findings, such as a segment that does worse than the rest. The metrics, tables
        and charts follow. The page works offline, and holds no rows.

        Parameters
        ----------
        path
            A local file. An interrupted write leaves any earlier one whole.
        by
            The segments to tabulate, and to test against each other.
        time
            A Date or a Datetime, or another sortable key with up to 100 values, for trends.
        title
            The heading of the page.
        metrics
            The names or formulas to show and to test, in place of the task's defaults.
        reference
            Other rows to test against, as in `changes`: a frame, a task or a summary.

        Examples
        --------
        >>> import tempfile
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     log.eval.binary("y", score="s").report(f"{folder}/churn.html", title="Churn")
        """
        from polars_eval.report import write_report

        other = None if reference is None else references.source_of(reference, self._source)
        write_report(self._source, path, by, time, title, metrics, other)
