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
from polars_eval.namespace import Eval, EvalExpr

if TYPE_CHECKING:
    from polars_eval.inference.bootstrap import Bootstrap
    from polars_eval.metrics.catalogue import list_metrics
    from polars_eval.summaries.files import summarize_files
    from polars_eval.summaries.summary import Summary, read_summary
    from polars_eval.tasks.binary import BinaryTask
    from polars_eval.tasks.multiclass import MulticlassTask
    from polars_eval.tasks.regression import RegressionTask
else:
    # These import NumPy, which takes longer than all the rest, so they load on first use.
    _HOMES = {
        "Bootstrap": "inference.bootstrap",
        "list_metrics": "metrics.catalogue",
        "summarize_files": "summaries.files",
        "Summary": "summaries.summary",
        "read_summary": "summaries.summary",
        "BinaryTask": "tasks.binary",
        "MulticlassTask": "tasks.multiclass",
        "RegressionTask": "tasks.regression",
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
    "Eval",
    "EvalError",
    "EvalExpr",
    "MulticlassTask",
    "RegressionTask",
    "Summary",
    "list_metrics",
    "read_summary",
    "summarize_files",
]
