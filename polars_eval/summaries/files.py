"""Summarising many files, in this process or on an executor."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import polars as pl
from tqdm.auto import tqdm

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import as_list
from polars_eval.inputs.segments import By
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.summaries import storage
from polars_eval.summaries.storage import PathName
from polars_eval.summaries.summary import Summary

IN_FLIGHT = 64
"""Files handed to an executor at a time, so that results never pile up faster than they merge."""


class Summarizable(Protocol):
    @property
    def summarize(self) -> Callable[..., Summary]: ...


def summarize_files(
    source: PathName | Iterable[PathName],
    task: Callable[[pl.LazyFrame], Summarizable],
    *,
    by: By = None,
    thresholds: Thresholds = 101,
    score_bins: int = 256,
    metrics: Iterable[str] = (),
    executor: Executor | None = None,
) -> Summary:
    """Summarize Parquet or Arrow IPC logs file by file, and merge the results as they arrive.

    Parameters
    ----------
    source
        A file, a folder, a glob, or a list of those. Hive partitions become columns.
    task
        A function from a LazyFrame to a task. It sees one file at a time.
    by, thresholds, score_bins, metrics
        As in `summarize`.
    executor
        Any `concurrent.futures.Executor`. For Dask, `client.get_executor(pure=False)`.

    Examples
    --------
    >>> import tempfile
    >>> log = pl.DataFrame({"day": [1, 1, 2], "y": [1, 0, 1], "p": [1, 0, 0]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     log.write_parquet(folder, partition_by="day")
    ...     pe.summarize_files(folder, lambda rows: rows.eval.binary("y", "p"), by="day")
    <binary summary: actual='y', predicted='p'; 3 rows in 2 segments by 'day'>
    """
    if not callable(task):
        raise EvalError('task is a function, as in lambda log: log.eval.binary("y", score="s").')
    paths = [path.absolute() for path in storage.find(source)]
    options = {
        "by": None if by is None else as_list(by),
        "thresholds": thresholds if isinstance(thresholds, int) else as_list(thresholds),
        "score_bins": score_bins,
        "metrics": as_list(metrics),
    }
    work = partial(_summarize_file, task, options, _partition_types(paths))
    results = (
        (work(path) for path in paths) if executor is None else _as_completed(executor, work, paths)
    )
    parts: list[Summary] = []
    with closing(results), tqdm(results, total=len(paths), unit="file", disable=None) as progress:
        for part in progress:
            parts.append(part)
            # Merging only when the pile has doubled keeps memory flat and time linear.
            waiting = sum(map(Summary._cell_count, parts[1:]))
            if waiting > max(parts[0]._cell_count() // 2, 200_000) or len(parts) > 200:
                parts = [Summary._stacked(parts)._merged()]
    return Summary._stacked(parts)._merged()


def _partition_types(paths: list[Path]) -> dict[str, pl.DataType]:
    """The hive columns' types over all the paths: `store=7` beside `store=7b` is text."""
    folders = {re.sub(r"(^|/)[^/=]*(?=/|$)", "", path.parent.as_posix()): path for path in paths}
    names = {part.split("=")[0] for folder in folders for part in folder.split("/") if part}
    found: dict[str, set[pl.DataType]] = {name: set() for name in names}
    seen: set[str] = set()
    for folder, path in folders.items():
        if set(folder.split("/")) <= seen or not names:
            continue
        seen.update(folder.split("/"))
        for name, dtype in _read(path, lambda: _scan(path, None).collect_schema()).items():  # noqa: B023
            if name in names and f"/{name}=" in folder and f"/{name}=__HIVE_DEFAULT" not in folder:
                found[name].add(dtype)
    return {
        name: next(iter(dtypes))
        if len(dtypes) == 1
        else pl.Float64()
        if dtypes and all(d.is_numeric() for d in dtypes)
        else pl.String()
        for name, dtypes in found.items()
    }


def _scan(path: Path, partitions: dict[str, pl.DataType] | None) -> pl.LazyFrame:
    scan = pl.scan_ipc if path.suffix in (".arrow", ".ipc", ".feather") else pl.scan_parquet
    return scan(path, glob=False, hive_partitioning=True, hive_schema=partitions or None)


def _read(path: Path, action: Callable[[], Any]) -> Any:
    try:
        return action()
    except EvalError as error:
        raise EvalError(f"In {str(path)!r}: {error}") from None
    except pl.exceptions.ColumnNotFoundError as error:
        raise pl.exceptions.ColumnNotFoundError(f"In {str(path)!r}: {error}") from None
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise storage.unreadable(path, error) from error


def _summarize_file(
    task: Callable[[pl.LazyFrame], Summarizable],
    options: dict[str, Any],
    partitions: dict[str, pl.DataType],
    path: Path,
) -> Summary:
    own = {name: dtype for name, dtype in partitions.items() if f"/{name}=" in path.as_posix()}
    summary: Summary = _read(path, lambda: task(_scan(path, own)).summarize(**options))
    return summary


def _as_completed(
    executor: Executor, work: Callable[[Path], Summary], paths: list[Path]
) -> Generator[Summary, None, None]:
    waiting = iter(paths)
    running: set[Future[Summary]] = set()
    try:
        while running := running | {
            executor.submit(work, p) for p in islice(waiting, IN_FLIGHT - len(running))
        }:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            while done:
                yield done.pop().result()
    finally:
        for future in running:
            future.cancel()
