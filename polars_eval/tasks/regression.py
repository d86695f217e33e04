"""A regression task on a frame."""

from __future__ import annotations

from polars_eval.state.scanning import Frame
from polars_eval.tasks.base import Task


class RegressionTask(Task[Frame]):
    """A task with a numeric target, from `frame.eval.regression`.

    Examples
    --------
    >>> pl.DataFrame({"y": [1.0, 2.0], "p": [1.5, 2.0]}).eval.regression("y", "p")
    <regression task: actual='y', predicted='p'; 2 rows>
    """
