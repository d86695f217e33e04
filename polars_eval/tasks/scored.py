"""The verbs that binary and multiclass tasks share."""

from __future__ import annotations

from polars_eval.inputs.segments import By
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.metrics.request import Asked
from polars_eval.state.scanning import Frame
from polars_eval.tables import bins as bin_tables
from polars_eval.tables import sweeps
from polars_eval.tables.bins import Strategy
from polars_eval.tasks.base import Task


class ScoredTask(Task[Frame]):
    """These verbs need scores. A multiclass task answers for each class against the rest."""

    def threshold_sweep(
        self,
        *metrics: Asked,
        thresholds: Thresholds | None = None,
        by: By = None,
        overall: bool = False,
    ) -> Frame:
        """The confusion counts, and metrics of them, at each threshold in ascending order.

        `thresholds` is None for every distinct score, a list, or a count k for `i / (k - 1)`.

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
        return self._ask(
            "threshold_sweep",
            sweeps.threshold_sweep(self._settings, metrics, thresholds),
            by,
            overall,
        )

    def roc_curve(self, *, by: By = None, overall: bool = False) -> Frame:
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
        return self._ask("roc_curve", sweeps.roc_curve(self._settings), by, overall)

    def pr_curve(self, *, by: By = None, overall: bool = False) -> Frame:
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
        return self._ask("pr_curve", sweeps.pr_curve(self._settings), by, overall)

    def calibration(
        self,
        bins: Thresholds = 10,
        strategy: Strategy = "uniform",
        *,
        by: By = None,
        overall: bool = False,
    ) -> Frame:
        """The mean score and the observed rate in each filled bin.

        `bins` is a count or a list of edges. Bins are closed on the left, and the last on both
        sides. `strategy="quantile"` gives bins of equal size, with tied scores kept together.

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
        return self._ask(
            "calibration", bin_tables.calibration(self._settings, bins, strategy), by, overall
        )

    def lift(self, bins: int = 10, *, by: By = None, overall: bool = False) -> Frame:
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
        return self._ask("lift", bin_tables.lift(self._settings, bins), by, overall)
