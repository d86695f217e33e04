"""The verbs that several sources answer, each declared once.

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
from polars_eval.questions import bins as bin_tables
from polars_eval.questions import confusion, sweeps
from polars_eval.questions import metrics as metric_tables
from polars_eval.questions.bins import Strategy
from polars_eval.questions.confusion import Normalize
from polars_eval.questions.gate import ClassGate, Gate, message_first
from polars_eval.questions.question import SegmentQuestion
from polars_eval.questions.request import Asked
from polars_eval.questions.thresholds import pick_threshold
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
        keys = self._source.key_types(by, overall)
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


class GridVerbs(Verbs[Result]):
    """These need scores. A multiclass task answers for each class against the rest."""

    def threshold_sweep(
        self,
        *metrics: Asked,
        thresholds: Thresholds | None = None,
        by: By | Each = None,
        overall: bool = False,
        ci: float | None = None,
    ) -> Result:
        """The confusion counts, and metrics of them, at each threshold in ascending order.

        `thresholds` is None for every distinct score, a list, or a count k for `i / (k - 1)`. A
        summary answers at its own thresholds, or at some of them. `ci` adds the intervals.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> log.eval.binary("y", score="s").threshold_sweep("recall", thresholds=[0.3, 0.7])
        shape: (2, 6)
        ┌───────────┬─────┬─────┬─────┬─────┬────────┐
        │ threshold ┆ tp  ┆ fp  ┆ fn  ┆ tn  ┆ recall │
        │ ---       ┆ --- ┆ --- ┆ --- ┆ --- ┆ ---    │
        │ f64       ┆ i64 ┆ i64 ┆ i64 ┆ i64 ┆ f64    │
        ╞═══════════╪═════╪═════╪═════╪═════╪════════╡
        │ 0.3       ┆ 2   ┆ 1   ┆ 0   ┆ 1   ┆ 1.0    │
        │ 0.7       ┆ 1   ┆ 0   ┆ 1   ┆ 2   ┆ 0.5    │
        └───────────┴─────┴─────┴─────┴─────┴────────┘
        """
        question = sweeps.threshold_sweep(self._settings, metrics, self._thresholds(thresholds), ci)
        return self._ask(question, by, overall)

    def calibration(
        self,
        bins: Thresholds = 10,
        strategy: Strategy = "uniform",
        *,
        by: By | Each = None,
        overall: bool = False,
        ci: float | None = None,
    ) -> Result:
        """The mean score and the observed rate in each filled bin.

        `bins` is a count or a list of edges. Bins are closed on the left, and the last on both
        sides. `strategy="quantile"` gives bins of equal size, with tied scores kept together.
        A summary takes only edges among the tenths and its own thresholds. `ci` adds
        `observed_rate_low` and `observed_rate_high`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> log.eval.binary("y", score="s").calibration(bins=2)
        shape: (2, 5)
        ┌─────────┬──────────┬─────┬────────────┬───────────────┐
        │ bin_low ┆ bin_high ┆ n   ┆ mean_score ┆ observed_rate │
        │ ---     ┆ ---      ┆ --- ┆ ---        ┆ ---           │
        │ f64     ┆ f64      ┆ i64 ┆ f64        ┆ f64           │
        ╞═════════╪══════════╪═════╪════════════╪═══════════════╡
        │ 0.0     ┆ 0.5      ┆ 2   ┆ 0.25       ┆ 0.5           │
        │ 0.5     ┆ 1.0      ┆ 2   ┆ 0.75       ┆ 0.5           │
        └─────────┴──────────┴─────┴────────────┴───────────────┘
        """
        return self._ask(bin_tables.calibration(self._settings, bins, strategy, ci), by, overall)

    def pick_threshold(
        self,
        *,
        maximize: str | pl.Expr | None = None,
        minimize: str | pl.Expr | None = None,
        where: pl.Expr | None = None,
        thresholds: Thresholds | None = None,
        by: By | Each = None,
        overall: bool = False,
        ci: float = 0.95,
    ) -> Result:
        """The best threshold of each segment, as a table to pass to `binary(threshold=)`.

        The values are in-sample: judge the thresholds on other data. A segment with no positives
        gets nulls, so that the overall threshold applies to it. A multiclass task gets a row for
        each class against the rest, under `class_label`.

        Parameters
        ----------
        maximize, minimize
            A metric of the counts, or an expression over such metrics. By default, maximise `f1`.
            The highest threshold wins a tie.
        where
            A condition on such metrics. A segment where no threshold meets it gets nulls.
            It may name the ends of their intervals at the level `ci`: `pl.col("recall_low") >= 0.9`
            picks a threshold that will hold on new data.
        thresholds
            The candidates, as in `threshold_sweep`. `inf`, which flags nobody, is always one.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> task = log.eval.binary("y", score="s")
        >>> task.pick_threshold(maximize="precision", where=pl.col("recall") >= 0.9)
        shape: (1, 7)
        ┌───────────┬─────┬─────┬─────┬─────┬───────────┬────────┐
        │ threshold ┆ tp  ┆ fp  ┆ fn  ┆ tn  ┆ precision ┆ recall │
        │ ---       ┆ --- ┆ --- ┆ --- ┆ --- ┆ ---       ┆ ---    │
        │ f64       ┆ i64 ┆ i64 ┆ i64 ┆ i64 ┆ f64       ┆ f64    │
        ╞═══════════╪═════╪═════╪═════╪═════╪═══════════╪════════╡
        │ 0.4       ┆ 2   ┆ 1   ┆ 0   ┆ 1   ┆ 0.666667  ┆ 1.0    │
        └───────────┴─────┴─────┴─────┴─────┴───────────┴────────┘
        """
        by = reusable(by)
        for message in self._misleading_keys(by):
            raise EvalError(message)
        grid = self._thresholds(thresholds)
        return self._ask(
            pick_threshold(self._settings, maximize, minimize, where, grid, ci), by, overall
        )


class CurveVerbs(GridVerbs[Result]):
    """These also need every row, so a summary does not have them."""

    def roc_curve(self, *, by: By | Each = None, overall: bool = False) -> Result:
        """The origin, then the false and true positive rates at each distinct score, descending.

        Examples
        --------
        >>> pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s").roc_curve()
        shape: (3, 3)
        ┌───────────┬─────┬─────┐
        │ threshold ┆ fpr ┆ tpr │
        │ ---       ┆ --- ┆ --- │
        │ f64       ┆ f64 ┆ f64 │
        ╞═══════════╪═════╪═════╡
        │ null      ┆ 0.0 ┆ 0.0 │
        │ 0.9       ┆ 0.0 ┆ 1.0 │
        │ 0.6       ┆ 1.0 ┆ 1.0 │
        └───────────┴─────┴─────┘
        """
        return self._ask(sweeps.roc_curve(self._settings), by, overall)

    def pr_curve(self, *, by: By | Each = None, overall: bool = False) -> Result:
        """Recall and precision at each distinct score, descending.

        Examples
        --------
        >>> pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s").pr_curve()
        shape: (2, 3)
        ┌───────────┬────────┬───────────┐
        │ threshold ┆ recall ┆ precision │
        │ ---       ┆ ---    ┆ ---       │
        │ f64       ┆ f64    ┆ f64       │
        ╞═══════════╪════════╪═══════════╡
        │ 0.9       ┆ 1.0    ┆ 1.0       │
        │ 0.6       ┆ 1.0    ┆ 0.5       │
        └───────────┴────────┴───────────┘
        """
        return self._ask(sweeps.pr_curve(self._settings), by, overall)

    def lift(self, bins: int = 10, *, by: By | Each = None, overall: bool = False) -> Result:
        """Gain and lift in bins of equal size, from the top scores down.

        Tied scores stay together in the bin of their middle row, so a bin can be missing.
        `threshold` is a bin's lowest score.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 0, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> log.eval.binary("y", score="s").lift(bins=2).select("bin", "threshold", "lift")
        shape: (2, 3)
        ┌─────┬───────────┬──────┐
        │ bin ┆ threshold ┆ lift │
        │ --- ┆ ---       ┆ ---  │
        │ i64 ┆ f64       ┆ f64  │
        ╞═════╪═══════════╪══════╡
        │ 1   ┆ 0.6       ┆ 2.0  │
        │ 2   ┆ 0.1       ┆ 0.0  │
        └─────┴───────────┴──────┘
        """
        return self._ask(bin_tables.lift(self._settings, bins), by, overall)


class BinaryVerbs(GridVerbs[Result]):
    def confusion_matrix(self, *, by: By | Each = None, overall: bool = False) -> Result:
        """`tp`, `fp`, `fn` and `tn`, in one row a segment.

        Examples
        --------
        >>> pl.DataFrame({"y": [1, 0, 1], "p": [1, 0, 0]}).eval.binary("y", "p").confusion_matrix()
        shape: (1, 4)
        ┌─────┬─────┬─────┬─────┐
        │ tp  ┆ fp  ┆ fn  ┆ tn  │
        │ --- ┆ --- ┆ --- ┆ --- │
        │ i64 ┆ i64 ┆ i64 ┆ i64 │
        ╞═════╪═════╪═════╪═════╡
        │ 1   ┆ 0   ┆ 1   ┆ 1   │
        └─────┴─────┴─────┴─────┘
        """
        return self._ask(confusion.binary(), by, overall)


class MulticlassVerbs(GridVerbs[Result]):
    def confusion_matrix(
        self,
        normalize: Normalize = None,
        zeros: bool = True,
        *,
        by: By | Each = None,
        overall: bool = False,
    ) -> Result:
        """The count of each (actual, predicted) pair, with the same full grid in every segment.

        `normalize` adds each cell's `share` of its "actual" class, of its "predicted" class, or
        of "all". `zeros=False` drops the empty cells.

        Examples
        --------
        >>> log = pl.DataFrame({"y": ["a", "a", "b"], "p": ["a", "b", "b"]})
        >>> log.eval.multiclass("y", "p").confusion_matrix(normalize="actual", zeros=False)
        shape: (3, 4)
        ┌────────┬───────────┬───────┬───────┐
        │ actual ┆ predicted ┆ count ┆ share │
        │ ---    ┆ ---       ┆ ---   ┆ ---   │
        │ str    ┆ str       ┆ i64   ┆ f64   │
        ╞════════╪═══════════╪═══════╪═══════╡
        │ a      ┆ a         ┆ 1     ┆ 0.5   │
        │ a      ┆ b         ┆ 1     ┆ 0.5   │
        │ b      ┆ b         ┆ 1     ┆ 1.0   │
        └────────┴───────────┴───────┴───────┘
        """
        return self._ask(confusion.multiclass(normalize, zeros), by, overall)

    def one_vs_all(
        self, *metrics: Asked, by: By | Each = None, overall: bool = False, ci: CI | None = None
    ) -> Result:
        """Binary metrics of each class against the rest, for every class in every segment.

        Examples
        --------
        >>> log = pl.DataFrame({"y": ["a", "a", "b"], "p": ["a", "b", "b"]})
        >>> log.eval.multiclass("y", "p").one_vs_all("recall")
        shape: (2, 7)
        ┌─────────────┬─────────┬─────┬─────┬─────┬─────┬────────┐
        │ class_label ┆ support ┆ tp  ┆ fp  ┆ fn  ┆ tn  ┆ recall │
        │ ---         ┆ ---     ┆ --- ┆ --- ┆ --- ┆ --- ┆ ---    │
        │ str         ┆ i64     ┆ i64 ┆ i64 ┆ i64 ┆ i64 ┆ f64    │
        ╞═════════════╪═════════╪═════╪═════╪═════╪═════╪════════╡
        │ a           ┆ 2       ┆ 1   ┆ 0   ┆ 1   ┆ 1   ┆ 0.5    │
        │ b           ┆ 1       ┆ 1   ┆ 1   ┆ 0   ┆ 1   ┆ 1.0    │
        └─────────────┴─────────┴─────┴─────┴─────┴─────┴────────┘
        """
        return self._ask(metric_tables.one_vs_all(self._settings, metrics, ci), by, overall)
