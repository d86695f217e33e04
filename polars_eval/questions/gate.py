"""The gate: conditions on metrics that every segment must meet."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from itertools import permutations, product
from typing import Any, ParamSpec

import numpy as np
import polars as pl

from polars_eval.errors import CheckFailed, EvalError, listing
from polars_eval.inference.estimate import rows_in
from polars_eval.inference.intervals import CI
from polars_eval.inputs import arguments
from polars_eval.inputs.expressions import is_constant
from polars_eval.inputs.segments import with_keys
from polars_eval.inputs.spec import Settings
from polars_eval.kernel.arrays import Array
from polars_eval.kinds import unit_of
from polars_eval.metrics import formulas
from polars_eval.metrics.evaluation import Evaluator, parse, subexpressions
from polars_eval.metrics.metric import Metric
from polars_eval.questions import request
from polars_eval.questions.changes import VERDICTS
from polars_eval.questions.metrics import MetricColumns, class_columns, confidence_of
from polars_eval.questions.question import Answer, SegmentQuestion, Slice
from polars_eval.state.base import State
from polars_eval.state.columns import UNSCORED
from polars_eval.state.multiclass import MulticlassState
from polars_eval.state.needs import Needs

_COMPANION = re.compile(
    r"_(low|high|change|verdict)$|(?:(?<=roc_auc)|(?<=gini)|(?<=_macro)|(?<=_weighted))_error$"
)
_OF_CHANGES = ("_change", "_verdict")

Arguments = ParamSpec("Arguments")


def message_first(check: Callable[Arguments, pl.DataFrame]) -> Callable[Arguments, pl.DataFrame]:
    """Raise a failure without this package's frames, which pytest would print above its message."""

    @wraps(check)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> pl.DataFrame:
        __tracebackhide__ = True
        try:
            return check(*args, **kwargs)
        except CheckFailed as failed:
            raise failed.with_traceback(None) from None

    return checked


class Gate(SegmentQuestion):
    judged = "segments"
    """What a failure calls the rows of the result."""

    def __init__(
        self,
        settings: Settings,
        conditions: Iterable[pl.Expr | Iterable[pl.Expr]],
        min_n: int,
        ci: CI | None,
        keys: Mapping[str, pl.DataType],
    ) -> None:
        """`keys` are the columns before the metrics in the result, which conditions may name."""
        given = arguments.flatten(conditions)
        roots = (
            name for own in given if isinstance(own, pl.Expr) for name in own.meta.root_names()
        )
        self.change_names = [
            name for name in dict.fromkeys(roots) if name not in keys and name.endswith(_OF_CHANGES)
        ]
        """The names, such as `recall_change`, whose values must be passed to `set_changes`."""
        self._changes = pl.DataFrame()
        verdicts = [name for name in self.change_names if name.endswith("_verdict")]
        types = {**dict.fromkeys(verdicts, pl.String()), **keys}
        self.conditions = [part for own in given for part in _split(own, types)]
        if not self.conditions:
            raise EvalError('check needs a condition, as in check(pl.col("recall") >= 0.8).')
        self.min_n = arguments.integer("min_n", min_n, 0)
        self.named = [
            [name for name in formulas.names_in(condition) if name not in keys]
            for condition in self.conditions
        ]
        names = [name for named in self.named for name in named]
        if ci is None and (ends := [name for name in names if name.endswith(("_low", "_high"))]):
            raise EvalError(f"{ends[0]!r} is the end of an interval. Pass ci=0.95 to check.")
        self.unit = unit_of(settings)
        self.columns = self._columns(settings, list(map(_metric_of, names)), ci)
        self.by_name = {metric.name: metric for metric in self.columns.metrics}
        for name, condition in product(verdicts, self.conditions):
            _require_possible_verdicts(condition, name, self.by_name[_metric_of(name)])
        self.evaluators = [
            Evaluator(formulas.condition("check", condition, types), self.columns.metrics, settings)
            for condition in self.conditions
        ]
        self.guards_predictions = "n_missing" not in names
        needs = self.columns.needs | Needs(unscored=True)
        super().__init__("check", needs, self._answer, self.columns.metrics)

    def _columns(self, settings: Settings, names: list[str], ci: CI | None) -> MetricColumns:
        asked = request.resolve(settings, names, ())
        return MetricColumns(self.unit.counts.values(), asked, confidence_of(ci, settings))

    @property
    def changed(self) -> list[str]:
        """The metrics whose change a condition names."""
        return list(dict.fromkeys(map(_metric_of, self.change_names)))

    def set_changes(self, keys: pl.DataFrame, changes: pl.DataFrame) -> None:
        """Take the result of `changes` for the metrics in `changed`, as its keys and the rest."""
        columns = {
            name: changes.filter(metric=_metric_of(name))[
                "difference" if name.endswith("_change") else "verdict"
            ]
            for name in self.change_names
        }
        self._changes = with_keys(keys.gather_every(len(self.changed)), pl.DataFrame(columns))

    def _changes_of(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The changes of these segments. `changes` also lists those that only the reference has."""
        if not keys.width:
            return self._changes
        names = list(map(str, range(keys.width)))
        own, theirs = (
            pl.DataFrame(dict(zip(names, table.get_columns(), strict=False)))
            for table in (keys, self._changes)
        )
        found = own.cast(theirs.schema).join(
            theirs.with_row_index(), names, "left", nulls_equal=True, maintain_order="left"
        )
        return self._changes[found["index"], keys.width :]

    def result(self, slices: Iterable[Slice]) -> pl.DataFrame:
        slices = list(slices)
        self._slicings = len(slices) // len({each.states[0].settings.model for each in slices})
        return super().result(slices)

    def _answer(self, state: State) -> Answer:
        """The metrics, and in a last column what else it takes to judge them."""
        facts = self._facts(state, state, np.arange(state.size))
        return Answer(None, pl.DataFrame([*self.columns.of(state), facts]))

    def _facts(self, state: State, entries: Any, segment: Array) -> pl.Series:
        """`entries` is what the formulas read, and `segment` has the segment of each entry."""
        large = {str(i): self._large_enough(named, entries) for i, named in enumerate(self.named)}
        rows = {"n": state.n, "unscored": state.sum(UNSCORED), "predicted": state.with_unlabelled.n}
        facts = {name: values[segment] for name, values in rows.items()}
        facts["first"] = np.diff(segment, prepend=-1) > 0
        return pl.DataFrame(facts | large).to_struct("")

    def conclude(self, keys: pl.DataFrame, table: pl.DataFrame, is_overall: Array) -> pl.DataFrame:
        values, facts = table[:, :-1], table[:, -1].struct.unnest()
        values = values.hstack(self._changes_of(keys)) if self.change_names else values
        if absent := [name for named in self.named for name in named if name not in values]:
            raise EvalError(f"check has no {absent[0]!r} here. Name any of {values.columns}.")
        table = with_keys(keys, values)
        checked, failed = np.zeros((2, table.height), bool)
        problems = []
        for index, condition in enumerate(self.conditions):
            large, text = facts[str(index)].to_numpy(), _text_of(condition)
            used = pl.DataFrame({name: table[name] for name in formulas.names_in(condition)})
            met = self.evaluators[index].evaluate(used.filter(large))
            wrong = np.flatnonzero(large)[~met.fill_null(False).to_numpy()]
            checked |= large
            failed[wrong] = True
            metrics = [self.by_name[_metric_of(name)] for name in self.named[index]]
            label_free = bool(metrics) and all(metric.label_free for metric in metrics)
            if not facts["predicted" if label_free else "n"].sum():
                lacking = "a prediction" if label_free else "both a label and a prediction"
                problems.append(
                    f"{text} has no segment to check: no {self.unit.name} has {lacking}."
                )
            elif not large.any():
                problems.append(
                    f"{text} has no segment to check: all are below min_n={self.min_n}. "
                    "Lower it, or use larger segments."
                )
            elif len(wrong):
                undefined = f" ({met.null_count()} undefined)" if met.has_nulls() else ""
                problems.append(
                    f"{text} fails in {len(wrong)} of {large.sum()} {self.judged}{undefined}."
                )
        unscored = facts["unscored"].to_numpy()
        if self.guards_predictions and unscored.any():
            failed |= unscored > 0
            # Every slicing holds each row once, so the rows are counted once for each slicing.
            count = unscored[facts["first"].to_numpy()].sum() // self._slicings
            problems.append(
                f"{count} {self.unit.plural} have a label but no "
                "prediction. To allow some, add a condition such as "
                'pl.col("n_missing") <= 0.01 * pl.col("n").'
            )
        if problems:
            failures = table.filter(failed)
            with pl.Config(
                tbl_rows=20, tbl_cols=-1, tbl_hide_dataframe_shape=True, fmt_str_lengths=60
            ):
                shown = f"\n{failures}" if failures.height else ""
            raise CheckFailed("\n".join(["Check failed.", *problems]) + shown, failures)
        return table.filter(checked)

    def _large_enough(self, named: list[str], entries: Any) -> Array:
        """A condition skips a segment by the denominators of the metrics that it names."""
        metrics = [self.by_name[_metric_of(name)] for name in named]
        large = [rows_in(metric, entries) >= self.min_n for metric in metrics]
        return np.asarray(np.all([np.ones(len(entries.n), bool), *large], axis=0))


class ClassGate(Gate):
    """A gate on the rows of `one_vs_all`. Its `keys` include `class_label`."""

    judged = "classes"

    def _columns(self, settings: Settings, names: list[str], ci: CI | None) -> MetricColumns:
        if self.change_names:
            raise EvalError(
                f"{self.change_names[0]!r} comes from changes, which has no row for each class. "
                "Drop per_class=True, or check one class as a binary task."
            )
        return class_columns(settings, ["support", *names], ci)

    def _answer(self, state: State) -> Answer:
        assert isinstance(state, MulticlassState)
        segment, table = self.columns.answer_per_class(state)
        facts = self._facts(state, state.listed, state.listed.segment)
        return Answer(segment, table.hstack([facts]))


def _split(condition: pl.Expr, keys: Mapping[str, pl.DataType]) -> list[pl.Expr]:
    """`a & b` as two conditions, so that a segment too small for one is still held to the other."""
    formulas.condition("check", condition, keys)
    types = {name: keys.get(name, pl.Float64()) for name in formulas.names_in(condition)}
    if not condition.meta.is_row_separable(schema=types):
        raise EvalError(
            f"The condition {_text_of(condition)} looks across rows, but check judges each segment "
            "on its own. Compute the bound from .metrics(...) first, and pass it as a number."
        )
    sides = condition.meta.undo_aliases().meta.pop()
    for left, right in permutations(sides) if len(sides) == 2 else ():
        if (left & right).meta.eq(condition.meta.undo_aliases()) and all(
            s.meta.root_names() for s in sides
        ):
            return _split(left, keys) + _split(right, keys)
    return [condition]


def _require_possible_verdicts(condition: pl.Expr, name: str, metric: Metric[Any]) -> None:
    """Refuse a comparison such as `recall_verdict != "Worse"`, which would pass any model."""
    possible = [*VERDICTS[metric.direction], "unclear"]
    for part in subexpressions(condition):
        operation, operands = parse(part)
        if operation not in (operator.eq, operator.ne, pl.Expr.eq_missing, pl.Expr.ne_missing):
            continue
        for column, other in permutations(operands):
            if column.meta.eq(pl.col(name)) and is_constant(other):
                word = pl.select(other).item()
                if word is not None and word not in possible:
                    raise EvalError(f"{name!r} is never {word!r}. Use one of {listing(possible)}.")


def _text_of(condition: pl.Expr) -> str:
    """`recall >= 0.8`, where Polars prints `[(col("recall")) >= (dyn float: 0.8)]`."""
    text = re.sub(r'col\("(.*?)"\)|dyn \w+: ', r"\1", str(condition))
    text = re.sub(r"(?<!\w)\(([\w.-]+|\"[^\"]*\")\)", r"\1", text)
    return re.sub(r"^\[(.*)\]$", r"\1", text).replace("([", "(").replace("])", ")")


def _metric_of(name: str) -> str:
    """The metric that a column such as `recall_low` or `roc_auc_error` belongs to."""
    return _COMPANION.sub("", name)
