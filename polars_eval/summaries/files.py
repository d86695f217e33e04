"""Summarising many files, in this process or on an executor."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl
from tqdm.auto import tqdm

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import as_list
from polars_eval.inputs.segments import By
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.summaries import sources
from polars_eval.summaries.sources import PathName
from polars_eval.summaries.summary import Summary

IN_FLIGHT = 64
"""Files handed to an executor at a time, so that results never pile up faster than they merge."""
TASK_FORM = 'task must be a function that returns a task: lambda log: log.eval.binary("y", "p").'

File: TypeAlias = tuple[Path, dict[str, pl.Expr]]
"""A path, and the values of its hive partitions."""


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
        raise EvalError(TASK_FORM)
    _require_usable(executor)
    paths = [path.absolute() for path in sources.find(source)]
    options = {
        "by": None if by is None else as_list(by),
        "thresholds": thresholds if isinstance(thresholds, int) else as_list(thresholds),
        "score_bins": score_bins,
        "metrics": as_list(metrics),
    }
    files = list(zip(paths, sources.partitions(paths), strict=True))
    work = partial(_summarize_file, task, options)
    results = (
        (work(file) for file in files) if executor is None else _as_completed(executor, work, files)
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


def _require_usable(executor: object) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise EvalError(
            f"executor={executor!r} must be an Executor, such as ThreadPoolExecutor(4)."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise EvalError(
            "Polars hangs in a forked process. Use "
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )


def _summarize_file(
    task: Callable[[pl.LazyFrame], Summarizable], options: dict[str, Any], file: File
) -> Summary:
    path, partition = file
    try:
        named = task(sources.scan(path, partition))
        if not hasattr(named, "summarize"):
            raise EvalError(f"task returned {type(named).__name__}. {TASK_FORM}")
        return named.summarize(**options)
    except (EvalError, pl.exceptions.ColumnNotFoundError) as error:
        raise type(error)(f"In {str(path)!r}: {error}") from None
    except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise sources.unreadable(path, error) from error


def _as_completed(
    executor: Executor, work: Callable[[File], Summary], files: list[File]
) -> Generator[Summary, None, None]:
    waiting = iter(files)
    running: set[Future[Summary]] = set()
    try:
        while running := running | {
            executor.submit(work, file) for file in islice(waiting, IN_FLIGHT - len(running))
        }:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            while done:
                yield done.pop().result()
    finally:
        for future in running:
            future.cancel()
