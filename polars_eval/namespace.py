"""The `.eval` namespace of a frame. Tasks are imported on first use, to keep imports quick."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast, overload

import polars as pl

from polars_eval.expr_namespace import EvalExpr
from polars_eval.inputs.arrow import as_frame

if TYPE_CHECKING:
    from collections.abc import Iterable

    from polars_eval.inputs.arguments import Column
    from polars_eval.inputs.labels import Label
    from polars_eval.inputs.models import ModelQuantiles, ModelScores, ModelThreshold, Predictions
    from polars_eval.inputs.segments import By, Each
    from polars_eval.inputs.spec import Empty, ZeroDivision
    from polars_eval.tasks.frames import BinaryTask, MulticlassTask, RegressionTask, RetrievalTask

    class ArrowStream(Protocol):
        def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...

    class ArrowDataset(Protocol):
        def scanner(self) -> Any: ...


Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


class Eval(Generic[Frame]):
    """The `.eval` namespace of a frame, in a form that type checkers can see.

    A DataFrame gives DataFrames, and a LazyFrame gives LazyFrames. A pyarrow Dataset is read
    lazily; any other Arrow stream, such as a pandas frame or a DuckDB relation, at once.
    A pandas `Period` becomes the date on which it starts, and an ordered `Categorical` an Enum.

    Examples
    --------
    >>> import pyarrow as pa
    >>> table = pa.table({"y": [1, 0, 1], "p": [1, 0, 0]})
    >>> pe.Eval(table).binary("y", "p").confusion_matrix()
    shape: (1, 4)
    ┌─────┬─────┬─────┬─────┐
    │ tp  ┆ fp  ┆ fn  ┆ tn  │
    │ --- ┆ --- ┆ --- ┆ --- │
    │ i64 ┆ i64 ┆ i64 ┆ i64 │
    ╞═════╪═════╪═════╪═════╡
    │ 1   ┆ 0   ┆ 1   ┆ 1   │
    └─────┴─────┴─────┴─────┘
    """

    @overload
    def __init__(self: Eval[pl.LazyFrame], data: pl.LazyFrame | ArrowDataset) -> None: ...
    @overload
    def __init__(self: Eval[pl.DataFrame], data: pl.DataFrame | ArrowStream) -> None: ...
    def __init__(self, data: object) -> None:
        self._data: Any = as_frame(data)

    def binary(
        self,
        actual: Column,
        predicted: Predictions | None = None,
        *,
        score: Predictions | None = None,
        positive: Label | None = None,
        threshold: ModelThreshold | None = None,
        value: Column | None = None,
        weight: Column | None = None,
        count: Column | None = None,
        cluster: Column | None = None,
    ) -> BinaryTask[Frame]:
        """Name a task with two classes.

        Parameters
        ----------
        actual
            The true labels. Like every column argument, a name or an expression.
        predicted
            Predicted labels. Beside text labels, a Boolean means "predicted positive".
        score
            Numbers, where higher means more likely `positive`. Beside `predicted`, they serve
            ranking metrics, losses and sweeps, and the counts come from `predicted`.
            For several models, either takes a list, a selector, or a mapping of name to column.
            They are judged on the rows that are complete for all, under a first key `model`.
        positive
            The positive label. It may be left out for Booleans, 0/1 and -1/1.
        threshold
            A row is predicted positive when `score >= threshold`. A number, a column, or a table
            from `pick_threshold`. The default of 0.5 applies only to scores in [0, 1].
            For several models, also a mapping from their names to any of those.
        value
            An amount for each row, such as money, which `tp_value` and `value_recall` sum.
        weight
            Sampling weights.
        count
            For a pre-aggregated log, how many rows each row stands for.
        cluster
            The unit that rows repeat for, such as a customer. Intervals and tests allow for it.

        Examples
        --------
        >>> log = pl.DataFrame({"churn": ["yes", "no", "yes"], "p": [0.9, 0.2, 0.4]})
        >>> log.eval.binary("churn", score="p", positive="yes").metrics("recall", "roc_auc")
        shape: (1, 4)
        ┌─────┬───────────┬────────┬─────────┐
        │ n   ┆ n_missing ┆ recall ┆ roc_auc │
        │ --- ┆ ---       ┆ ---    ┆ ---     │
        │ i64 ┆ i64       ┆ f64    ┆ f64     │
        ╞═════╪═══════════╪════════╪═════════╡
        │ 3   ┆ 0         ┆ 0.5    ┆ 1.0     │
        └─────┴───────────┴────────┴─────────┘
        """
        from polars_eval.kinds import BINARY
        from polars_eval.tasks.frames import BinaryTask

        named = BINARY.specs(
            self._data,
            actual,
            predicted=predicted,
            score=score,
            positive=positive,
            threshold=threshold,
            value=value,
            weight=weight,
            count=count,
            cluster=cluster,
        )
        return BinaryTask(self._data, *named)

    def multiclass(
        self,
        actual: Column,
        predicted: Predictions | None = None,
        *,
        scores: ModelScores | None = None,
        classes: Iterable[Label] | None = None,
        zero_division: ZeroDivision = 0,
        value: Column | None = None,
        weight: Column | None = None,
        count: Column | None = None,
        cluster: Column | None = None,
    ) -> MulticlassTask[Frame]:
        """Name a task with any number of classes.

        Parameters
        ----------
        actual
            The true labels.
        predicted
            Predicted labels. Without them the highest score wins, and the earlier class on a tie.
        scores
            A mapping of class to column, a list (or selector) of columns named after their classes,
            a Struct with a field for each class, or one List, Array or Spark vector column in the
            order of `classes`. For several models, a mapping from their names to any of those.
        classes
            The classes in order. By default, the Enum of `actual`, else the classes of `scores`,
            else the sorted labels.
        zero_division
            In an average over classes, an undefined rate counts as 0, or is left out with "skip".
        value, weight, count, cluster
            As in `binary`. `one_vs_all` and the sweeps give the metrics of `value`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": ["a", "b", "c", "c"], "p": ["a", "b", "c", "b"]})
        >>> log.eval.multiclass("y", "p").metrics("accuracy", "f1_macro")
        shape: (1, 4)
        ┌─────┬───────────┬──────────┬──────────┐
        │ n   ┆ n_missing ┆ accuracy ┆ f1_macro │
        │ --- ┆ ---       ┆ ---      ┆ ---      │
        │ i64 ┆ i64       ┆ f64      ┆ f64      │
        ╞═════╪═══════════╪══════════╪══════════╡
        │ 4   ┆ 0         ┆ 0.75     ┆ 0.777778 │
        └─────┴───────────┴──────────┴──────────┘
        """
        from polars_eval.kinds import MULTICLASS
        from polars_eval.tasks.frames import MulticlassTask

        named = MULTICLASS.specs(
            self._data,
            actual,
            predicted=predicted,
            scores=scores,
            classes=classes,
            zero_division=zero_division,
            value=value,
            weight=weight,
            count=count,
            cluster=cluster,
        )
        return MulticlassTask(self._data, *named)

    def regression(
        self,
        actual: Column,
        predicted: Predictions | None = None,
        *,
        quantiles: ModelQuantiles | None = None,
        weight: Column | None = None,
        count: Column | None = None,
        cluster: Column | None = None,
    ) -> RegressionTask[Frame]:
        """Name a task with a numeric target.

        Parameters
        ----------
        actual
            The true values.
        predicted
            The point prediction, or those of several models as in `binary`. By default, the
            quantile at 0.5.
        quantiles
            For quantile forecasts and prediction intervals, a mapping of level to column, such as
            {0.1: "q10", 0.9: "q90"}. For several models, a mapping of name to such a mapping.
        weight, count, cluster
            As in `binary`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1.0, 2.0, 3.0], "p": [1.5, 2.0, 2.0], "lo": 1, "hi": 2})
        >>> task = log.eval.regression("y", "p", quantiles={0.1: "lo", 0.9: "hi"})
        >>> task.metrics("mae", "r2", "coverage_0.8")
        shape: (1, 5)
        ┌─────┬───────────┬─────┬───────┬──────────────┐
        │ n   ┆ n_missing ┆ mae ┆ r2    ┆ coverage_0.8 │
        │ --- ┆ ---       ┆ --- ┆ ---   ┆ ---          │
        │ i64 ┆ i64       ┆ f64 ┆ f64   ┆ f64          │
        ╞═════╪═══════════╪═════╪═══════╪══════════════╡
        │ 3   ┆ 0         ┆ 0.5 ┆ 0.375 ┆ 0.666667     │
        └─────┴───────────┴─────┴───────┴──────────────┘
        """
        from polars_eval.kinds import REGRESSION
        from polars_eval.tasks.frames import RegressionTask

        named = REGRESSION.specs(
            self._data,
            actual,
            predicted=predicted,
            quantiles=quantiles,
            weight=weight,
            count=count,
            cluster=cluster,
        )
        return RegressionTask(self._data, *named)

    def retrieval(
        self,
        relevance: Column,
        *,
        query: Column | Iterable[Column],
        score: Predictions | None = None,
        rank: Predictions | None = None,
        empty: Empty = "skip",
        weight: Column | None = None,
        cluster: Column | None = None,
    ) -> RetrievalTask[Frame]:
        """Name a task that ranks items, such as search results, from a row for each item.

        Each metric is a mean over queries, and `n` counts queries. Tied items give the mean over
        their orders.

        Parameters
        ----------
        relevance
            A Boolean, or a grade from 0 up. An item is relevant above 0. Null is unjudged.
        query
            The column, or columns, that say which list an item is in. Its rows may lie anywhere.
        score, rank
            One of them orders a query's items: a higher score, or a lower rank, comes first. Null
            is an item that was not retrieved. Several models are given as in `binary`.
        empty
            A query with no relevant item is left out, or with "zero" scores 0.
        weight, cluster
            As in `binary`, with one value for each query.

        Examples
        --------
        >>> log = pl.DataFrame({"q": [1, 1, 2, 2], "click": [0, 1, 0, 0], "at": [1, 2, 1, 2]})
        >>> log.eval.retrieval("click", query="q", rank="at").metrics("mrr", "recall_1")
        shape: (1, 5)
        ┌─────┬───────────┬─────────┬─────┬──────────┐
        │ n   ┆ n_missing ┆ n_empty ┆ mrr ┆ recall_1 │
        │ --- ┆ ---       ┆ ---     ┆ --- ┆ ---      │
        │ i64 ┆ i64       ┆ i64     ┆ f64 ┆ f64      │
        ╞═════╪═══════════╪═════════╪═════╪══════════╡
        │ 1   ┆ 0         ┆ 1       ┆ 0.5 ┆ 0.0      │
        └─────┴───────────┴─────────┴─────┴──────────┘
        """
        from polars_eval.inputs.arguments import as_list, expand
        from polars_eval.kinds import RETRIEVAL
        from polars_eval.tasks.frames import RetrievalTask

        specs = RETRIEVAL.specs(
            self._data,
            relevance,
            query=[own for each in as_list(query) for own in as_list(expand(each, self._data))],
            score=score,
            rank=rank,
            empty=empty,
            weight=weight,
            cluster=cluster,
        )
        return RetrievalTask(self._data, *specs)

    def drift(
        self,
        *columns: Column | Iterable[Column],
        reference: pl.DataFrame | pl.LazyFrame | ArrowStream | ArrowDataset,
        by: By | Each = None,
        time: Column | None = None,
        overall: bool = False,
        bins: int | Iterable[float] = 10,
        weight: Column | None = None,
        cluster: Column | None = None,
        ci: float = 0.95,
    ) -> Frame:
        """Test whether scores or features are distributed as in a reference, segment by segment.

        There is a row for each segment, period and column. `psi` is the population stability index.
        `verdict` is "shifted" where the p-value, adjusted over the whole table by Holm's method, is
        below 1 - `ci`; else "unclear". A segment with rows on one side only has nulls.

        Parameters
        ----------
        columns
            Names, expressions or selectors. By default, all the columns that have no other role.
        reference
            The rows to compare with: anything that `pe.Eval` takes.
        by, overall
            The segments, as in `metrics`. Each is tested against the same one in the reference.
        time
            One more key, which splits only the current rows.
        bins
            How many quantiles of the whole reference to cut numbers at, or a list of inner edges.
            Text and Booleans get a bin for each value. Missing values are one more bin.
        weight, cluster
            As in `binary`. Both sides need their columns.

        Examples
        --------
        >>> before = pl.DataFrame({"age": range(200), "plan": ["basic", "pro"] * 100})
        >>> now = before.with_columns(pl.col("age") + 50)
        >>> now.eval.drift("age", "plan", reference=before).select("column", "psi", "verdict")
        shape: (2, 3)
        ┌────────┬─────────┬─────────┐
        │ column ┆ psi     ┆ verdict │
        │ ---    ┆ ---     ┆ ---     │
        │ str    ┆ f64     ┆ str     │
        ╞════════╪═════════╪═════════╡
        │ age    ┆ 1.06718 ┆ shifted │
        │ plan   ┆ 0.0     ┆ unclear │
        └────────┴─────────┴─────────┘
        """
        from polars_eval.drift.table import Drift

        drift = Drift(
            self._data,
            as_frame(reference),
            columns,
            by=by,
            time=time,
            overall=overall,
            bins=bins,
            weight=weight,
            cluster=cluster,
            ci=ci,
        )
        return cast("Frame", drift.answer())


# Plain properties: `pl.api.register_*_namespace` caches the namespace on the frame, and that cycle
# would keep `del df` from freeing it.
for _owner, _namespace in (pl.DataFrame, Eval), (pl.LazyFrame, Eval), (pl.Expr, EvalExpr):
    _owner.eval = property(_namespace, doc=_namespace.__doc__)  # type: ignore[union-attr]
