"""The kinds of task. All that differs between them is in one `Kind` object for each.

The rest of the package finds a task's kind as `KINDS[settings.kind]`, and never asks which it is.
"""

from polars_eval.kinds.binary import BINARY
from polars_eval.kinds.kind import KINDS, Kind
from polars_eval.kinds.multiclass import MULTICLASS
from polars_eval.kinds.regression import REGRESSION

__all__ = ["BINARY", "KINDS", "MULTICLASS", "REGRESSION", "Kind"]
