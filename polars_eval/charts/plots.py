"""The charts that `task.plot` and `summary.plot` offer."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import polars as pl

from polars_eval.charts import (
    changes,
    confusion,
    curves,
    cutoffs,
    density,
    estimates,
    leaderboard,
    quantiles,
    sweep,
)
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.style import Chart
from polars_eval.errors import EvalError
from polars_eval.inference.intervals import CI
from polars_eval.inputs.arguments import Column
from polars_eval.inputs.quantiles import EXAMPLE
from polars_eval.inputs.segments import By
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.kinds import KINDS
from polars_eval.questions.bins import Strategy
from polars_eval.questions.request import Asked
from polars_eval.sources.frames import FrameSource
from polars_eval.sources.source import Source

OF_SCORES: dict[str, Callable[..., Drawing]] = {
    "roc": curves.roc,
    "pr": curves.pr,
    "lift": curves.lift,
    "calibration": curves.calibration,
    "threshold_sweep": sweep.threshold_sweep,
}
CHARTS: dict[str, Callable[..., Drawing]] = OF_SCORES | {
    "confusion_matrix": confusion.confusion_matrix,
    "predicted_vs_actual": density.predicted_vs_actual,
    "residuals": density.residuals,
    "quantiles": quantiles.quantiles,
    "at_k": cutoffs.at_k,
}
"""What a kind's `charts` can name. Each takes the source, and then options that have defaults."""


def require_columns(name: str, settings: Settings) -> None:
    """Raise if a task lacks the columns that one of its kind's charts draws."""
    if name in OF_SCORES:
        settings.require_scores(f"plot.{name}")
    elif name in ("predicted_vs_actual", "residuals"):
        settings.require_point_prediction(f"plot.{name}")
    elif name == "quantiles" and not settings.levels:
        raise EvalError(f"plot.quantiles needs a column for each level, as in {EXAMPLE}.")


class Plots:
    """Altair charts of a task or a summary. Each runs at once, and embeds only reduced data.

    With more segments or classes than it has room for, a chart shows the largest and says so.
    The charts of scores draw a multiclass task as each class against the rest. Several models
    get a colour each or, in a heat map, a panel each.

    Examples
    --------
    >>> log = pl.DataFrame({"g": ["a", "b"] * 2, "y": [1, 1, 0, 0], "s": [0.9, 0.4, 0.6, 0.1]})
    >>> log.eval.binary("y", score="s").plot.roc(by="g").title.text
    'ROC curve by g'
    """

    def __init__(self, source: Source, source_of: Callable[[object], Source]) -> None:
        """`source_of` turns the `reference` argument into a source."""
        self._source, self._source_of = source, source_of

    def _draw(self, name: str, by: By, *options: object) -> Chart:
        source, settings = self._source, self._source.settings
        if name not in KINDS[settings.kind].charts:
            suited = " and ".join(kind.name for kind in KINDS.values() if name in kind.charts)
            raise EvalError(
                f"plot.{name} is for {suited} tasks, and this one is {settings.kind}. "
                "plot.metric(name, by=...) suits every task."
            )
        require_columns(name, settings)
        return CHARTS[name](source, *options).read(source, source.keys(by))

    def confusion_matrix(self, by: By = None) -> Chart:
        """A heat map of the counts, shaded by their share of the actual class.

        Examples
        --------
        >>> log = pl.DataFrame({"y": ["a", "b", "c"], "p": ["a", "b", "b"]})
        >>> chart = log.eval.multiclass("y", "p").plot.confusion_matrix()
        """
        return self._draw("confusion_matrix", by)

    def roc(self, by: By = None) -> Chart:
        """ROC curves with the chance line, and each curve's AUC in the legend.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> chart = log.eval.binary("y", score="s").plot.roc()
        """
        return self._draw("roc", by)

    def pr(self, by: By = None) -> Chart:
        """Precision against recall with the prevalence line, and average precision in the legend.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> chart = log.eval.binary("y", score="s").plot.pr()
        """
        return self._draw("pr", by)

    def threshold_sweep(self, by: By = None, *, metrics: Asked = ()) -> Chart:
        """Metrics of the counts against the threshold, with the task's own threshold marked.

        `metrics` are names or formulas; by default `precision`, `recall`, `specificity` and `f1`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> profit = (50 * pl.col("tp") - 5 * pl.col("fp")).alias("profit")
        >>> chart = log.eval.binary("y", score="s").plot.threshold_sweep(metrics=profit)
        """
        return self._draw("threshold_sweep", by, metrics)

    def calibration(
        self, by: By = None, *, bins: Thresholds = 10, strategy: Strategy = "uniform"
    ) -> Chart:
        """The observed rate against the mean score, with each bin's dot sized by its rows.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> chart = log.eval.binary("y", score="s").plot.calibration(bins=2)
        """
        return self._draw("calibration", by, bins, strategy)

    def lift(self, by: By = None, *, bins: int = 10) -> Chart:
        """Cumulative lift against the share of rows taken, from the top score down.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
        >>> chart = log.eval.binary("y", score="s").plot.lift(bins=4)
        """
        return self._draw("lift", by, bins)

    def residuals(self, by: By = None) -> Chart:
        """The density of predicted minus actual, against the prediction.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1.0, 2.0, 3.0], "p": [1.5, 2.0, 2.5]})
        >>> chart = log.eval.regression("y", "p").plot.residuals()
        """
        return self._draw("residuals", by)

    def predicted_vs_actual(self, by: By = None) -> Chart:
        """The density of the predicted and actual values, on equal axes.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1.0, 2.0, 3.0], "p": [1.5, 2.0, 2.5]})
        >>> chart = log.eval.regression("y", "p").plot.predicted_vs_actual()
        """
        return self._draw("predicted_vs_actual", by)

    def quantiles(self, by: By = None, *, ci: CI | None = 0.95) -> Chart:
        """The share of actual values at or below each forecast quantile, against its level.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1.0, 2.0, 3.0], "lo": 1.5, "hi": 3.5})
        >>> log.eval.regression("y", quantiles={0.1: "lo", 0.9: "hi"}).plot.quantiles().title.text
        'Quantile calibration'
        """
        return self._draw("quantiles", by, ci)

    def at_k(
        self,
        by: By = None,
        *,
        metric: str = "ndcg",
        k: Iterable[int] | None = None,
        ci: CI | None = 0.95,
    ) -> Chart:
        """A retrieval metric against its cutoff, with a band for its interval.

        `metric` is a name without its `_<k>`. By default, `k` is 1, 3, 5, 10, 20, 50 and 100.

        Examples
        --------
        >>> log = pl.DataFrame({"q": [1, 1, 2, 2], "click": [0, 1, 1, 0], "at": [1, 2, 1, 2]})
        >>> task = log.eval.retrieval("click", query="q", rank="at")
        >>> task.plot.at_k(metric="recall", k=[1, 2]).title.text
        'recall against k'
        """
        return self._draw("at_k", by, metric, k, ci)

    def metric(self, name: str | pl.Expr, by: By = None, *, ci: CI | None = 0.95) -> Chart:
        """A metric or a formula: a point and an interval a segment, or a line over a temporal key.

        With a Date or Datetime among the keys, the other keys get a line each. `ci=None` skips the
        intervals, which are slow on many rows for a metric of the scores with no closed form.

        Examples
        --------
        >>> log = pl.DataFrame({"g": ["a", "a", "b"], "y": [1, 1, 1], "p": [1, 0, 1]})
        >>> chart = log.eval.binary("y", "p").plot.metric("recall", by="g")
        """
        return estimates.metric(self._source, name, by, ci)

    def leaderboard(self, metric: str | None = None, by: By = None, *, ci: CI = 0.95) -> Chart:
        """The models of `leaderboard`, best first, with their intervals and verdicts.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, 0], "old": [1, 1, 0, 0], "new": [1, 0, 1, 0]})
        >>> log.eval.binary("y", ["old", "new"]).plot.leaderboard().title.text
        'Models ranked on accuracy'
        """
        if not isinstance(self._source, FrameSource):
            raise EvalError(
                "A summary cannot draw a leaderboard, whose tests take the rows. Ask the task "
                "itself, or use plot.metric(name)."
            )
        return leaderboard.leaderboard(self._source, metric, by, ci)

    def changes(
        self,
        reference: object,
        name: str | pl.Expr,
        by: By = None,
        *,
        time: Column | None = None,
        holding: By = None,
        ci: CI = 0.95,
    ) -> Chart:
        """A metric's differences from `changes`, with their intervals, coloured by the verdict.

        With `time`, each segment has a panel. Segments that changed are shown before large ones.

        Examples
        --------
        >>> before = pl.DataFrame({"g": ["a", "a", "b"], "y": 1, "p": [1, 1, 1]})
        >>> now = pl.DataFrame({"g": ["a", "a", "b"], "y": 1, "p": [1, 0, 1]})
        >>> chart = now.eval.binary("y", "p").plot.changes(before, "recall", by="g")
        """
        other = self._source_of(reference)
        return changes.changes(self._source, other, name, by, time, holding, ci)
