"""The tasks as expressions: the frame verbs, with each group as the whole data."""

from __future__ import annotations

from collections import defaultdict

import polars as pl

from polars_eval.inference.intervals import CI
from polars_eval.inputs.evaluation import may_be_random
from polars_eval.inputs.rows import BinaryRows
from polars_eval.inputs.spec import Spec
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.metrics import request
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.request import Asked
from polars_eval.state import groups
from polars_eval.state.needs import Needs
from polars_eval.state.scanning import Scan
from polars_eval.tables import confusion, sweeps
from polars_eval.tables.confusion import Normalize
from polars_eval.tables.metrics import MetricColumns, one_vs_all
from polars_eval.tables.question import Question
from polars_eval.tasks import grouping

OUTCOME = pl.Enum(["tp", "fp", "fn", "tn"])


class TaskExpr:
    """A task for `select`, `group_by().agg`, `group_by_dynamic`, `rolling` and `over`."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._settings = spec, spec.settings

    def __repr__(self) -> str:
        return f"<{self._settings.kind} task: {self._settings}; expression>"

    def _table(
        self, name: str, question: Question, shape: grouping.Shape = grouping.as_lists
    ) -> pl.Expr:
        return grouping.answered(self._spec, question, {name: shape})[name]

    def metrics(self, *metrics: Asked, ci: CI | None = None) -> pl.Expr:
        """A column for each metric; an ordinary single expression for one.

        Ask for `n` and `n_missing` by name.

        Examples
        --------
        >>> log = pl.DataFrame({"g": ["a", "a", "b"], "y": [1, 0, 1], "p": [1, 1, 0]})
        >>> task = pl.col("y").eval.binary("p")
        >>> log.group_by("g").agg(task.metrics("n", "precision", "recall")).sort("g")
        shape: (2, 4)
        ┌─────┬─────┬───────────┬────────┐
        │ g   ┆ n   ┆ precision ┆ recall │
        │ --- ┆ --- ┆ ---       ┆ ---    │
        │ str ┆ i64 ┆ f64       ┆ f64    │
        ╞═════╪═════╪═══════════╪════════╡
        │ a   ┆ 2   ┆ 0.5       ┆ 1.0    │
        │ b   ┆ 1   ┆ null      ┆ 0.0    │
        └─────┴─────┴───────────┴────────┘
        """
        asked = request.resolve(self._settings, metrics)
        # The in-memory engine repeats all the work for each output column, so each carries only
        # its own needs. The streaming engine finds what they have in common.
        alike: dict[Needs, list[Metric]] = defaultdict(list)
        one_draw = any(map(may_be_random, self._spec.columns.values()))
        for metric in asked:
            alike[frozenset() if one_draw else metric.needs].append(metric)
        outputs: dict[str, pl.Expr] = {}
        for together in alike.values():
            columns = MetricColumns([], together, ci)
            shapes = {name: grouping.column_of(name) for name in columns.names}
            outputs |= grouping.answered(self._spec, columns.question(), shapes)
        return grouping.expanded(
            {name: outputs[name] for name in MetricColumns([], asked, ci).names}
        )


class ScoredExpr(TaskExpr):
    def threshold_sweep(self, *metrics: Asked, thresholds: Thresholds | None = None) -> pl.Expr:
        """The frame verb's rows, as a List of Structs.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]})
        >>> sweep = pl.col("y").eval.binary(score="s").threshold_sweep("f1", thresholds=[0.7])
        >>> log.select(sweep).item().to_list()
        [{'threshold': 0.7, 'tp': 1, 'fp': 0, 'fn': 0, 'tn': 1, 'f1': 1.0}]
        """
        return self._table(
            "threshold_sweep", sweeps.threshold_sweep(self._settings, metrics, thresholds)
        )

    def roc_curve(self) -> pl.Expr:
        """The frame verb's rows, as a List of Structs.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]})
        >>> log.select(pl.col("y").eval.binary(score="s").roc_curve()).item()[1]
        {'threshold': 0.9, 'fpr': 0.0, 'tpr': 1.0}
        """
        return self._table("roc_curve", sweeps.roc_curve(self._settings))

    def pr_curve(self) -> pl.Expr:
        """The frame verb's rows, as a List of Structs.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]})
        >>> log.select(pl.col("y").eval.binary(score="s").pr_curve()).item()[1]
        {'threshold': 0.6, 'recall': 1.0, 'precision': 0.5}
        """
        return self._table("pr_curve", sweeps.pr_curve(self._settings))


class BinaryExpr(ScoredExpr):
    """A task with two classes, from `pl.col(actual).eval.binary`."""

    def confusion_matrix(self) -> pl.Expr:
        """A Struct of `tp`, `fp`, `fn` and `tn`.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1], "p": [1, 0, 0]})
        >>> log.select(pl.col("y").eval.binary("p").confusion_matrix()).item()
        {'tp': 1, 'fp': 0, 'fn': 1, 'tn': 1}
        """
        return self._table("confusion_matrix", confusion.binary(), grouping.as_struct)

    def outcome(self) -> pl.Expr:
        """Each row as an Enum of "tp", "fp", "fn" and "tn"; null where the row is left out.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, None], "p": [1, 0, 0, 1]})
        >>> log.select(pl.col("y").eval.binary("p").outcome()).to_series().to_list()
        ['tp', 'tn', 'fn', None]
        """
        question = confusion.binary()
        checked = self._table("tp", question, grouping.column_of("tp")).is_not_null()

        def classify(packed: pl.Series) -> pl.Series:
            frame = packed.struct.unnest()
            typed = {name: (pl.col(name), dtype) for name, dtype in frame.schema.items()}
            rows = groups.rows_of(self._settings, typed)
            assert isinstance(rows, BinaryRows)
            actual, predicted = (~flag for flag in groups.binary_flags(rows).values())
            place = actual.cast(pl.UInt8) + 2 * predicted.cast(pl.UInt8)
            return frame.select(pl.when(rows.complete).then(place).cat.to(OUTCOME)).to_series()

        # Packed into one Struct, each argument is evaluated once for each row.
        columns = pl.struct(
            e.alias(n) for n, e in Scan((self._spec,), question.needs).columns().items()
        )
        outcome = columns.map_batches(classify, OUTCOME, is_elementwise=True)
        return pl.when(checked).then(outcome).alias("outcome")


class MulticlassExpr(ScoredExpr):
    """A task with any number of classes, from `pl.col(actual).eval.multiclass`."""

    def confusion_matrix(self, normalize: Normalize = None, zeros: bool = True) -> pl.Expr:
        """The frame verb's rows, as a List of Structs.

        Examples
        --------
        >>> log = pl.DataFrame({"y": ["a", "a", "b"], "p": ["a", "b", "b"]})
        >>> log.select(pl.col("y").eval.multiclass("p").confusion_matrix()).item()[1]
        {'actual': 'a', 'predicted': 'b', 'count': 1}
        """
        return self._table("confusion_matrix", confusion.multiclass(normalize, zeros))

    def one_vs_all(self, *metrics: Asked, ci: CI | None = None) -> pl.Expr:
        """The frame verb's rows, as a List of Structs.

        Examples
        --------
        >>> log = pl.DataFrame({"y": ["a", "a", "b"], "p": ["a", "b", "b"]})
        >>> log.select(pl.col("y").eval.multiclass("p").one_vs_all("recall")).item()[0]
        {'class_label': 'a', 'support': 2, 'tp': 1, 'fp': 0, 'fn': 1, 'tn': 1, 'recall': 0.5}
        """
        return self._table("one_vs_all", one_vs_all(self._settings, metrics, ci))
