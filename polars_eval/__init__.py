"""Evaluate models per segment. Importing this registers `.eval` on Polars frames and expressions.

Examples
--------
>>> log = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.6, 0.4, 0.1]})
>>> log.eval.binary("y", score="s").metrics("recall", "roc_auc").row(0, named=True)
{'n': 4, 'n_missing': 0, 'recall': 0.5, 'roc_auc': 0.75}
"""

from importlib import import_module
from typing import TYPE_CHECKING

from polars_eval.errors import CheckFailed, EvalError
from polars_eval.expr_namespace import EvalExpr
from polars_eval.namespace import Eval

if TYPE_CHECKING:
    from polars_eval.inference.bootstrap import Bootstrap
    from polars_eval.inputs.segments import Each
    from polars_eval.kinds.catalogue import list_metrics
    from polars_eval.tasks.files import summarize_files
    from polars_eval.tasks.frames import BinaryTask, MulticlassTask, RegressionTask, RetrievalTask
    from polars_eval.tasks.summaries import Summary, read_summary
else:
    # These import NumPy, which takes longer than all the rest, so they load on first use.
    _HOMES = {
        "Each": "inputs.segments",
        "Bootstrap": "inference.bootstrap",
        "list_metrics": "kinds.catalogue",
        "summarize_files": "tasks.files",
        "Summary": "tasks.summaries",
        "read_summary": "tasks.summaries",
        "BinaryTask": "tasks.frames",
        "MulticlassTask": "tasks.frames",
        "RegressionTask": "tasks.frames",
        "RetrievalTask": "tasks.frames",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "BinaryTask",
    "Bootstrap",
    "CheckFailed",
    "Each",
    "Eval",
    "EvalError",
    "EvalExpr",
    "MulticlassTask",
    "RegressionTask",
    "RetrievalTask",
    "Summary",
    "list_metrics",
    "read_summary",
    "summarize_files",
]
