"""The tasks as expressions: the same verbs, with each group of a query as the whole data."""

from __future__ import annotations

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs.models import describe
from polars_eval.inputs.segments import By, Each
from polars_eval.inputs.spec import Spec
from polars_eval.questions.question import SegmentQuestion
from polars_eval.rows.binary import BinaryRows
from polars_eval.sources.expressions import as_expression
from polars_eval.sources.scan import Scan, as_typed
from polars_eval.state.needs import PREDICTIONS
from polars_eval.tasks.classifiers import BinaryVerbs, CurveVerbs, MulticlassVerbs
from polars_eval.tasks.verbs import Verbs

OUTCOME = pl.Enum(["tp", "fp", "fn", "tn"])


class TaskExpr(Verbs[pl.Expr]):
    """A task for `select`, `group_by().agg`, `group_by_dynamic`, `rolling` and `over`.

    `metrics` expands to a column for each metric. Any other verb gives one column, which is named
    after it: a Struct if the frame verb has one row for each segment, and else a List of Structs.
    With several models, every verb gives a List of Structs, whose first field is `model`.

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

    def __init__(self, *specs: Spec) -> None:
        self._specs, self._settings = specs, specs[0].settings

    def __repr__(self) -> str:
        models = describe([spec.settings for spec in self._specs])
        return f"<{self._settings.kind} task: {models}; expression>"

    def _ask(self, question: SegmentQuestion, by: By | Each, overall: bool) -> pl.Expr:
        if by is not None or overall:
            raise EvalError(
                "An expression takes no by= or overall=, as its segments are the groups of the "
                "query. Use it in .group_by(...).agg(...), or follow it with .over(...)."
            )
        return as_expression(self._specs, question)


class BinaryExpr(TaskExpr, BinaryVerbs[pl.Expr], CurveVerbs[pl.Expr]):
    """A task with two classes, from `pl.col(actual).eval.binary`.

    Examples
    --------
    >>> log = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.6]})
    >>> task = pl.col("y").eval.binary(score="s")
    >>> log.select(task.confusion_matrix()).item()
    {'tp': 1, 'fp': 1, 'fn': 0, 'tn': 0}
    >>> log.select(task.roc_curve()).item()[1]
    {'threshold': 0.9, 'fpr': 0.0, 'tpr': 1.0}
    """

    def outcome(self) -> pl.Expr:
        """Each row as an Enum of "tp", "fp", "fn" and "tn"; null where the row is left out.

        Examples
        --------
        >>> log = pl.DataFrame({"y": [1, 0, 1, None], "p": [1, 0, 0, 1]})
        >>> log.select(pl.col("y").eval.binary("p").outcome()).to_series().to_list()
        ['tp', 'tn', 'fn', None]
        """
        if self._settings.model is not None:
            raise EvalError(
                "outcome gives one value for each row, so it takes one model. Make an expression "
                'for each, as in binary(score="new").outcome().alias("new_outcome").'
            )
        scan = Scan(self._specs, PREDICTIONS)

        def classify(packed: pl.Series) -> pl.Series:
            frame = packed.struct.unnest()
            (rows,) = scan.rows(as_typed(frame.schema))
            assert isinstance(rows, BinaryRows)
            place = (~rows.positive).cast(pl.UInt8) + 2 * (~rows.flagged).cast(pl.UInt8)
            return frame.select(pl.when(rows.complete).then(place).cat.to(OUTCOME)).to_series()

        # Packed into one Struct, each argument is evaluated once for each row.
        columns = pl.struct(expr.alias(name) for name, expr in scan.columns().items())
        outcome = columns.map_batches(classify, OUTCOME, is_elementwise=True)
        rules_hold = self.metrics("tp").is_not_null()  # This raises if they don't.
        return pl.when(rules_hold).then(outcome).alias("outcome")


class MulticlassExpr(TaskExpr, MulticlassVerbs[pl.Expr], CurveVerbs[pl.Expr]):
    """A task with any number of classes, from `pl.col(actual).eval.multiclass`.

    Examples
    --------
    >>> log = pl.DataFrame({"y": ["a", "a", "b"], "p": ["a", "b", "b"]})
    >>> log.select(pl.col("y").eval.multiclass("p").confusion_matrix()).item()[1]
    {'actual': 'a', 'predicted': 'b', 'count': 1}
    """
