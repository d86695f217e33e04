"""The verbs that only binary and multiclass tasks have, in groups as in `verbs.py`."""

from __future__ import annotations

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inference.intervals import CI
from polars_eval.inputs.segments import By, Each, reusable
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.questions import bins as bin_tables
from polars_eval.questions import confusion, sweeps
from polars_eval.questions import metrics as metric_tables
from polars_eval.questions.bins import Strategy
from polars_eval.questions.confusion import Normalize
from polars_eval.questions.request import Asked
from polars_eval.questions.thresholds import pick_threshold
from polars_eval.tasks.verbs import Result, Verbs


class ScoreVerbs(Verbs[Result]):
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


class CurveVerbs(ScoreVerbs[Result]):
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


class BinaryVerbs(ScoreVerbs[Result]):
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


class MulticlassVerbs(ScoreVerbs[Result]):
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
