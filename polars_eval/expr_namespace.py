"""The `.eval` namespace of an expression. Tasks are imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from polars_eval.inputs.arguments import Column
    from polars_eval.inputs.labels import Label
    from polars_eval.inputs.models import ModelQuantiles, ModelScores, ModelThreshold, Predictions
    from polars_eval.inputs.spec import Empty, ZeroDivision
    from polars_eval.tasks.expressions import BinaryExpr, MulticlassExpr, TaskExpr


class EvalExpr:
    """The `.eval` namespace of the column of actual values, in a form that type checkers can see.

    Its tasks take the arguments of `Eval`'s, and give expressions for `select`, `agg` and `over`.

    Examples
    --------
    >>> log = pl.DataFrame({"y": [1, 0, 1], "p": [1, 0, 0]})
    >>> log.select(pe.EvalExpr("y").binary("p").metrics("recall")).item()
    0.5
    """

    def __init__(self, actual: Column) -> None:
        self._actual = actual

    def binary(
        self,
        predicted: Predictions | None = None,
        *,
        score: Predictions | None = None,
        positive: Label | None = None,
        threshold: ModelThreshold | None = None,
        value: Column | None = None,
        weight: Column | None = None,
        count: Column | None = None,
        cluster: Column | None = None,
    ) -> BinaryExpr:
        """Name a task with two classes; see `Eval.binary`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.4]})
        >>> log.select(pl.col("y").eval.binary(score="s").metrics("roc_auc")).item()
        0.5
        """
        from polars_eval.kinds import BINARY
        from polars_eval.tasks.expressions import BinaryExpr

        return BinaryExpr(
            *BINARY.specs(
                None,
                self._actual,
                predicted=predicted,
                score=score,
                positive=positive,
                threshold=threshold,
                value=value,
                weight=weight,
                count=count,
                cluster=cluster,
            )
        )

    def multiclass(
        self,
        predicted: Predictions | None = None,
        *,
        scores: ModelScores | None = None,
        classes: Iterable[Label] | None = None,
        zero_division: ZeroDivision = 0,
        value: Column | None = None,
        weight: Column | None = None,
        count: Column | None = None,
        cluster: Column | None = None,
    ) -> MulticlassExpr:
        """Name a task with any number of classes; see `Eval.multiclass`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": ["a", "b", "c", "c"], "p": ["a", "b", "c", "b"]})
        >>> log.select(pl.col("y").eval.multiclass("p").metrics("accuracy")).item()
        0.75
        """
        from polars_eval.kinds import MULTICLASS
        from polars_eval.tasks.expressions import MulticlassExpr

        return MulticlassExpr(
            *MULTICLASS.specs(
                None,
                self._actual,
                predicted=predicted,
                scores=scores,
                classes=classes,
                zero_division=zero_division,
                value=value,
                weight=weight,
                count=count,
                cluster=cluster,
            )
        )

    def regression(
        self,
        predicted: Predictions | None = None,
        *,
        quantiles: ModelQuantiles | None = None,
        weight: Column | None = None,
        count: Column | None = None,
        cluster: Column | None = None,
    ) -> TaskExpr:
        """Name a task with a numeric target; see `Eval.regression`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1.0, 2.0, 3.0], "p": [1.5, 2.0, 2.0]})
        >>> log.select(pl.col("y").eval.regression("p").metrics("mae")).item()
        0.5
        """
        from polars_eval.kinds import REGRESSION
        from polars_eval.tasks.expressions import TaskExpr

        return TaskExpr(
            *REGRESSION.specs(
                None,
                self._actual,
                predicted=predicted,
                quantiles=quantiles,
                weight=weight,
                count=count,
                cluster=cluster,
            )
        )

    def retrieval(
        self,
        *,
        query: Column | Iterable[Column] | None = None,
        score: Predictions | None = None,
        rank: Predictions | None = None,
        empty: Empty = "skip",
        weight: Column | None = None,
        cluster: Column | None = None,
    ) -> TaskExpr:
        """Name a task that ranks items; see `Eval.retrieval`. With no `query`, each group is one.

        Examples
        --------
        >>> log = pl.DataFrame({"q": [1, 1, 2, 2], "click": [0, 1, 1, 0], "at": [1, 2, 1, 2]})
        >>> mrr = pl.col("click").eval.retrieval(rank="at").metrics("mrr")
        >>> log.group_by("q").agg(mrr).sort("q").rows()
        [(1, 0.5), (2, 1.0)]
        """
        from polars_eval.inputs.arguments import as_list
        from polars_eval.kinds import RETRIEVAL
        from polars_eval.tasks.expressions import TaskExpr

        specs = RETRIEVAL.specs(
            None,
            self._actual,
            query=None if query is None else as_list(query),
            score=score,
            rank=rank,
            empty=empty,
            weight=weight,
            cluster=cluster,
        )
        return TaskExpr(*specs)
