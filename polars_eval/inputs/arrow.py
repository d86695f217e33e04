"""The data that `pe.Eval` takes, as a Polars frame."""

from __future__ import annotations

from collections.abc import Sized
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from polars_eval.errors import EvalError
from polars_eval.inputs import pandas_types

_drained: WeakKeyDictionary[Any, pl.DataFrame] = WeakKeyDictionary()


def _cache_one_shot_stream(stream: Any, rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows of a stream such as a RecordBatchReader, which is empty on a second read."""
    if not isinstance(stream, Sized):
        with suppress(TypeError):  # not every object can be weakly referenced
            if rows.height:
                _drained[stream] = rows
            return _drained.get(stream, rows)
    return rows


def _from_arrow(table: Any) -> pl.DataFrame:
    rows = pl.DataFrame(table)
    restored = pandas_types.dates(rows.schema) + pandas_types.enums(table, rows.schema)
    return rows.with_columns(restored) if restored else rows


def as_frame(data: Any) -> pl.DataFrame | pl.LazyFrame:
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    import pyarrow as pa
    import pyarrow.dataset

    if isinstance(data, pyarrow.dataset.Dataset):
        # Arrow's filters treat nulls differently from Polars'.
        scan = pl.scan_pyarrow_dataset(data, allow_pyarrow_filter=False)
        return scan.with_columns(pandas_types.dates(scan.collect_schema()))
    if hasattr(data, "__arrow_c_stream__"):
        try:
            return _cache_one_shot_stream(data, _from_arrow(pa.table(data)))
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise EvalError(
                f"This {type(data).__name__} does not convert to an Arrow table ({error}). Pass a "
                'table of only the columns in use, as in pe.Eval(data[["y", "score"]]).'
            ) from error
    raise EvalError(
        f"pe.Eval takes a Polars frame, a pyarrow Dataset or an Arrow stream, not "
        f"{type(data).__name__}. Use pl.scan_parquet(path) for files, or pl.DataFrame(data)."
    )
