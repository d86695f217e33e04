"""A verb on a LazyFrame, as one node of a query plan that runs when the plan is collected."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import polars as pl

from polars_eval.kernel.threads import in_new_thread

Compute = Callable[[pl.DataFrame | pl.LazyFrame], pl.DataFrame]
Result = TypeVar("Result")

_NO_ROWS = {"nothing": pl.Null}


def deferred(verb: str, source: pl.LazyFrame, compute: Compute) -> pl.LazyFrame:
    """A LazyFrame of `compute(source)`, whose schema is that of the result for no rows."""
    schema = compute(pl.DataFrame(schema=source.collect_schema())).schema
    return lazy_node(verb, source, schema, partial(compute, source))


def lazy_node(
    verb: str, source: pl.LazyFrame, schema: pl.Schema, compute: Callable[[], pl.DataFrame]
) -> pl.LazyFrame:
    """A LazyFrame of `compute()`, which reads `source`.

    Polars starts all the sources of a query at once, each on a thread of its own, but runs only a
    few `map_batches` nodes at a time. So the verb is such a node, and any number of them finish in
    bounded memory. Its input is an empty frame whose one column name describes it in `explain()`.
    """
    description = f"eval.{verb} of\n{source.explain()}"
    return pl.LazyFrame(schema={description: pl.Null}).map_batches(
        partial(_run_node, compute), schema=schema
    )


def _run_node(compute: Callable[[], pl.DataFrame], _: pl.DataFrame) -> pl.DataFrame:
    return outside_the_pool(compute)


def outside_the_pool(job: Callable[[], Result]) -> Result:
    """Run a job for a function that Polars called, so that it holds no worker and can use them all.

    The in-memory engine calls functions on a worker, which the job's own queries may need, and
    `pl.defer` frees it. The streaming engine may call them where the pool seems to have one worker.
    """
    results = []

    def run() -> pl.DataFrame:
        results.append(in_new_thread(job))
        return pl.DataFrame(schema=_NO_ROWS)

    pl.defer(run, schema=_NO_ROWS).collect(engine="in-memory")
    return results.pop()
