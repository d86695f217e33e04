"""The kinds of task. All that differs between them is in one `Kind` object for each.

The rest of the package finds a task's kind as `KINDS[settings.kind]`, and never asks which it is.
"""

from polars_eval.kinds.binary import BINARY
from polars_eval.kinds.kind import KINDS, Kind, unit_of
from polars_eval.kinds.multiclass import MULTICLASS
from polars_eval.kinds.regression import REGRESSION
from polars_eval.kinds.retrieval import RETRIEVAL

__all__ = ["BINARY", "KINDS", "MULTICLASS", "REGRESSION", "RETRIEVAL", "Kind", "unit_of"]
