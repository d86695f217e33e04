"""A binary task on a frame."""

from __future__ import annotations

import polars as pl

from polars_eval.decisions.thresholds import pick_threshold, require_reusable
from polars_eval.inputs.segments import By
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.state.scanning import Frame
from polars_eval.tables import confusion
from polars_eval.tasks.scored import ScoredTask


class BinaryTask(ScoredTask[Frame]):
    """A task with two classes, from `frame.eval.binary`.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]}).eval.binary("y", score="s")
    <binary task: actual='y', score='s'; 2 rows>
    """

    def confusion_matrix(self, *, by: By = None, overall: bool = False) -> Frame:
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
        return self._ask("confusion_matrix", confusion.binary(), by, overall)

    def pick_threshold(
        self,
        *,
        maximize: str | pl.Expr | None = None,
        minimize: str | pl.Expr | None = None,
        where: pl.Expr | None = None,
        thresholds: Thresholds | None = None,
        by: By = None,
        overall: bool = False,
    ) -> Frame:
        """The best threshold of each segment, as a table to pass to `binary(threshold=)`.

        The values are in-sample: judge the thresholds on other data. A segment with no positives
        gets nulls, so that the overall threshold applies to it.

        Parameters
        ----------
        maximize, minimize
            A metric of the counts, or an expression over such metrics. By default, maximise `f1`.
            The highest threshold wins a tie.
        where
            A condition on such metrics. A segment where no threshold meets it gets nulls.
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
        require_reusable(by, self._data.collect_schema())
        return self._ask(
            "pick_threshold",
            pick_threshold(self._settings, maximize, minimize, where, thresholds),
            by,
            overall,
        )
