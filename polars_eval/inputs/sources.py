"""The data that `pe.Eval` takes, as a Polars frame."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from polars_eval.errors import EvalError

# A reader gives its rows once. Asked again, it would look like an empty table.
_drained: WeakKeyDictionary[Any, pl.DataFrame] = WeakKeyDictionary()


def as_frame(data: Any) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    import pyarrow as pa
    import pyarrow.dataset

    if isinstance(data, pyarrow.dataset.Dataset):
        # Arrow's filters treat nulls differently from Polars'.
        return pl.scan_pyarrow_dataset(data, allow_pyarrow_filter=False)
    if isinstance(data, pa.RecordBatchReader):
        if data not in _drained:
            _drained[data] = pl.DataFrame(data.read_all())
        return _drained[data]
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pl.Series):
        return pl.DataFrame(pa.table(data))
    raise EvalError(
        f"pe.Eval takes a Polars frame, a pyarrow Dataset or an Arrow stream, not "
        f"{type(data).__name__}. Use pl.scan_parquet(path) for files, or pl.DataFrame(data)."
    )
