"""Running NumPy work on several threads, and stopping it on Ctrl-C."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import cache, partial
from itertools import chain, islice
from queue import SimpleQueue
from threading import Thread, current_thread
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

T = TypeVar("T")
R = TypeVar("R")

Job: TypeAlias = tuple[Future[Any], Callable[[], Any]]

SECONDS_BETWEEN_CHECKS = 0.1


class _Worker(Thread):
    """One of the threads that run the jobs of `in_threads`."""


def interruptible(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, and raise KeyboardInterrupt between two of them after a Ctrl-C.

    While a query runs, Polars takes the signal for itself, so Python code that the query calls
    never sees it. Any other query that starts after the signal raises it, however.
    """
    checked = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - checked > SECONDS_BETWEEN_CHECKS:
            pl.LazyFrame({"one": [1]}).select(pl.col("one") + 1).collect(engine="in-memory")
            checked = time.monotonic()


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on as many threads as Polars has. Called from one of them, it stays on that thread.

    Where Polars may be the caller, the function must run no query: all its workers may wait here.
    """
    if isinstance(current_thread(), _Worker):  # Workers that waited for each other would hang.
        yield from map(function, items)
        return
    rest = iter(items)
    first = list(islice(rest, 2))
    items = chain(first, rest)
    if len(first) < 2 or pl.thread_pool_size() == 1:
        yield from interruptible(map(function, items))
        return
    pending: deque[Future[R]] = deque()
    try:
        for item in interruptible(items):
            pending.append(Future())
            _job_queue(os.getpid()).put((pending[-1], partial(function, item)))
            if len(pending) > 4 * pl.thread_pool_size():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def in_new_thread(job: Callable[[], R]) -> R:
    future: Future[R] = Future()
    Thread(target=_run, args=(future, job), name="polars_eval", daemon=True).start()
    return future.result()


@cache
def _job_queue(process: int) -> SimpleQueue[Job]:
    """Start this process's workers. A forked child inherits no threads, so it starts its own.

    A ThreadPoolExecutor would refuse all work once the main thread has ended.
    """
    # glibc keeps freed memory up to twice the largest block that it has unmapped. Until it has seen
    # one this large, the working arrays of every job are faulted in anew, which doubles the time.
    np.empty(16 << 20, np.uint8)
    jobs: SimpleQueue[Job] = SimpleQueue()
    for _ in range(pl.thread_pool_size()):
        _Worker(target=_work, args=(jobs,), name="polars_eval", daemon=True).start()
    return jobs


def _work(jobs: SimpleQueue[Job]) -> None:
    while True:
        _run(*jobs.get())  # In a call of its own, so that an idle worker holds no job's arrays.


def _run(future: Future[R], job: Callable[[], R]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
