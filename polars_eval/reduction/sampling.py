"""A sample of IDs by which two sets of them can be seen to overlap: their smallest hashes.

This is Broder's bottom-k sketch. Summaries store it, so the hash must never change. Polars' own
does between releases, and also tells an Int32 5 from an Int64 5.
"""

from __future__ import annotations

import base64

import numpy as np
import polars as pl

from polars_eval.kernel.arrays import Array, fold_runs

OF_ONE_SCAN = 1024
OF_MERGED = 16_384
"""A merged sample may grow this far, so that each of many parts stays represented in it."""
_CHUNK = 1 << 14


def sample_of(ids: pl.Series) -> str:
    """The sample of these IDs, as text."""
    ids, found = ids.drop_nulls(), np.empty(0, np.uint64)
    for start in range(0, len(ids), _CHUNK):
        hashes = _hashes(ids.slice(start, _CHUNK))
        if len(found) == OF_ONE_SCAN:
            hashes = hashes[hashes < found[-1]]
        found = np.union1d(found, hashes)[:OF_ONE_SCAN]
    return _as_text(found)


def merged(first: str, second: str) -> str | None:
    """The sample of two sets together, or None if they share an ID."""
    both = np.frombuffer(base64.b64decode(first) + base64.b64decode(second), "<u8")
    both = np.sort(both)
    return None if (both[1:] == both[:-1]).any() else _as_text(both[:OF_MERGED])


def _as_text(hashes: Array) -> str:
    return base64.b64encode(hashes.astype("<u8").tobytes()).decode()


def _hashes(ids: pl.Series) -> Array:
    if isinstance(ids.dtype, pl.Struct):
        found = np.zeros(len(ids), np.uint64)
        for field in ids.struct.unnest():
            found = _mixed(found) + _hashes(field)
        return _mixed(found)
    spelt = _spelt(ids).cast(pl.Binary).fill_null(b"\0")
    lengths = spelt.bin.size().cast(pl.Int64).to_numpy()
    bounds = np.append(0, np.cumsum(lengths))
    letters = spelt.cast(pl.List(pl.UInt8)).explode(empty_as_null=False).to_numpy()
    places = np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)
    return _mixed(fold_runs(np.add, _mixed((places << 8 | letters).view(np.uint64)), bounds))


def _spelt(ids: pl.Series) -> pl.Series:
    """The IDs as text that does not depend on the type in which they were stored."""
    dtype = ids.dtype
    if dtype == pl.Binary:
        return ids
    if dtype.is_nested():
        return ids.to_frame("id").to_struct().struct.json_encode()
    if dtype in (pl.Date, pl.Datetime):
        ids = ids.dt.epoch("us")
    elif dtype == pl.Duration:
        ids = ids.dt.total_microseconds()
    text = ids.cast(pl.String)
    return text.str.replace(r"\.0*$", "") if dtype.is_float() or dtype.is_decimal() else text


def _mixed(values: Array) -> Array:
    """SplitMix64, of Steele, Lea and Flood."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values ^= values >> shift
        values *= np.uint64(factor)
    return np.asarray(values ^ (values >> 31))
