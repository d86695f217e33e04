"""Confusion matrices."""

from __future__ import annotations

from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from polars_eval.errors import require_choice
from polars_eval.inputs.arguments import require_size
from polars_eval.kernel.arrays import Array, as_series, group_of, ratio, sum_by
from polars_eval.metrics.counts import COUNTS
from polars_eval.questions.metrics import MetricColumns
from polars_eval.questions.question import Answer, SegmentQuestion
from polars_eval.state.multiclass import FEWER_CLASSES, MulticlassState, OneVsAll
from polars_eval.state.needs import Needs

Normalize: TypeAlias = Literal["actual", "predicted", "all"] | None


def binary() -> SegmentQuestion:
    columns = MetricColumns(COUNTS, [], None)
    return SegmentQuestion("confusion_matrix", columns.needs, columns.answer)


def multiclass(normalize: Normalize, zeros: bool) -> SegmentQuestion:
    require_choice("normalize", normalize, (None, "actual", "predicted", "all"))
    return SegmentQuestion("confusion_matrix", Needs(), partial(_matrix, normalize, zeros))


def _matrix(normalize: Normalize, zeros: bool, state: MulticlassState) -> Answer:
    if zeros:
        own = state.separate and state.classes.known is None
        width = int(np.diff(state.occurring.bounds).max(initial=0)) if own else len(state.labels)
        fix = f"Pass zeros=False to list only the cells that occur. {FEWER_CLASSES}"
        require_size(
            "The confusion matrix", fix, segments=state.size, classes=width, predicted_classes=width
        )
    classes = state.listed if zeros else state.occurring
    actual, predicted, count = _every_cell(classes) if zeros else _filled_cells(classes)
    segment = classes.segment[actual]
    columns = [
        state.class_labels(classes.place[actual]).alias("actual"),
        state.class_labels(classes.place[predicted]).alias("predicted"),
        as_series("count", count),
    ]
    if normalize is not None:
        margin = {"actual": actual, "predicted": predicted, "all": segment}[normalize]
        totals = sum_by(count, margin, max(len(classes.units), state.size))
        columns.append(as_series("share", ratio(count, totals[margin])))
    return Answer(segment, pl.DataFrame(columns))


def _every_cell(classes: OneVsAll) -> tuple[Array, Array, Array]:
    """The actual unit, the predicted unit and the weight of each cell of the full grid."""
    first = classes.bounds[classes.segment]
    rows = np.append(0, np.cumsum(classes.bounds[classes.segment + 1] - first))
    actual, offset = group_of(rows), rows[:-1] - first
    count = sum_by(classes.weight, offset[classes.actual] + classes.predicted, len(actual))
    return actual, np.arange(len(actual)) - offset[actual], count


def _filled_cells(classes: OneVsAll) -> tuple[Array, Array, Array]:
    width = max(len(classes.units), 1)
    filled, cell = np.unique(classes.actual * width + classes.predicted, return_inverse=True)
    return filled // width, filled % width, sum_by(classes.weight, cell, len(filled))
