"""Summarising many files, in this process or on an executor."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeAlias

import polars as pl
from tqdm.auto import tqdm

from polars_eval.errors import EvalError
from polars_eval.inputs.arguments import as_list
from polars_eval.inputs.segments import By
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.summaries import listing
from polars_eval.summaries.listing import StorageOptions
from polars_eval.tasks.summaries import Summary
from polars_eval.writing import PathName

IN_FLIGHT = 64
"""Files handed to an executor at a time, so that results never pile up faster than they merge."""
TASK_FORM = 'task must be a function that returns a task: lambda log: log.eval.binary("y", "p").'

File: TypeAlias = tuple[str, dict[str, pl.Expr]]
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
    storage_options: StorageOptions = None,
) -> Summary:
    """Summarize Parquet or Arrow IPC logs file by file, and merge the results as they arrive.

    Parameters
    ----------
    source
        A file, a folder, a glob, or a list of those, as paths or cloud URLs. Hive partitions
        become columns.
    task
        A function from a LazyFrame to a task. It sees one file at a time.
    by, thresholds, score_bins, metrics
        As in `summarize`.
    executor
        Any `concurrent.futures.Executor`. For Dask, `client.get_executor(pure=False)`.
    storage_options
        How to connect to a cloud provider, as in `pl.scan_parquet`.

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
    paths = listing.find(source, storage_options)
    options = {
        "by": None if by is None else as_list(by),
        "thresholds": as_list(thresholds) if isinstance(thresholds, Iterable) else thresholds,
        "score_bins": score_bins,
        "metrics": as_list(metrics),
    }
    files = list(zip(paths, listing.partitions(paths), strict=True))
    work = partial(_summarize_file, task, options, storage_options)
    results = (
        (work(file) for file in files) if executor is None else _as_completed(executor, work, files)
    )
    with closing(results), tqdm(results, total=len(paths), unit="file", disable=None) as progress:
        summaries = iter(progress)
        total = next(summaries)
        for summary in summaries:
            total = total._plus(summary, same_task=True)
    return total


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
    task: Callable[[pl.LazyFrame], Summarizable],
    options: dict[str, Any],
    storage_options: StorageOptions,
    file: File,
) -> Summary:
    path, partition = file
    rows = listing.scan(path, partition, storage_options)
    try:
        named = task(rows)
        if not hasattr(named, "summarize"):
            raise EvalError(f"task returned {type(named).__name__}. {TASK_FORM}")
        try:
            return named.summarize(**options)
        except (EvalError, pl.exceptions.ColumnNotFoundError) as error:
            raise type(error)(f"In {path!r}: {error}") from None
    except listing.IO_ERRORS as error:
        # Polars raises the same types for a damaged file as for a mistake in the task.
        # The file is to blame only if it also fails when it is read without the task.
        with listing.reading(path):
            for _ in rows.collect_batches():
                pass
        error.add_note(f"The task raised this on {path!r}.")
        raise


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
