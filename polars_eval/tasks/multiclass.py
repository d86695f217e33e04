"""A multiclass task on a frame."""

from __future__ import annotations

from polars_eval.inference.intervals import CI
from polars_eval.inputs.segments import By
from polars_eval.metrics.request import Asked
from polars_eval.state.scanning import Frame
from polars_eval.tables import confusion
from polars_eval.tables.confusion import Normalize
from polars_eval.tables.metrics import one_vs_all
from polars_eval.tasks.scored import ScoredTask


class MulticlassTask(ScoredTask[Frame]):
    """A task with any number of classes, from `frame.eval.multiclass`.

    Examples
    --------
    >>> pl.LazyFrame({"y": ["a", "b"], "p": ["a", "a"]}).eval.multiclass("y", "p")
    <multiclass task: actual='y', predicted='p'; lazy>
    """

    def confusion_matrix(
        self,
        normalize: Normalize = None,
        zeros: bool = True,
        *,
        by: By = None,
        overall: bool = False,
    ) -> Frame:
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
        return self._ask("confusion_matrix", confusion.multiclass(normalize, zeros), by, overall)

    def one_vs_all(
        self, *metrics: Asked, by: By = None, overall: bool = False, ci: CI | None = None
    ) -> Frame:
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
        return self._ask("one_vs_all", one_vs_all(self._settings, metrics, ci), by, overall)
