"""A verb on a LazyFrame, as one node of a query plan that runs when the plan is collected."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import polars as pl

from polars_eval.kernel.threads import in_new_thread

Compute = Callable[[pl.DataFrame | pl.LazyFrame], pl.DataFrame]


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
    run = partial(_run_outside_the_pool, compute, schema)
    return pl.LazyFrame(schema={description: pl.Null}).map_batches(run, schema=schema)


def _run_outside_the_pool(
    compute: Callable[[], pl.DataFrame], schema: pl.Schema, _: pl.DataFrame
) -> pl.DataFrame:
    """Run `compute` where it holds none of Polars' worker threads, and can use them all.

    The in-memory engine calls `map_batches` on a worker, which the scan may need, and `pl.defer`
    frees it. The streaming engine calls it on a thread to which the pool seems to have one worker.
    """
    return pl.defer(partial(in_new_thread, compute), schema=schema).collect(engine="in-memory")
