"""`drift` beside polars-ds' `psi`, on 10 million generated rows."""

import logs
import polars_ds as pds
import timing

import polars_eval as pe


def speed_rows(rows=10_000_000):
    """To work by segment, polars-ds needs both sides in one frame. It gives no test."""
    log, earlier = logs.generate(rows).select("g", "score"), logs.generate(rows, seed=1)
    both = log.with_columns(before=earlier["score"])
    earlier, short = (
        log.with_columns(earlier["score"]),
        earlier["score"].head(rows // 10).to_frame(),
    )
    for name, ours, theirs in [
        (
            "100 segments",
            lambda: pe.Eval(log).drift("score", reference=earlier, by="g"),
            lambda: both.group_by("g").agg(pds.psi("score", "before")),
        ),
        (
            "one segment",
            lambda: pe.Eval(log).drift("score", reference=earlier),
            lambda: both.select(pds.psi("score", "before")),
        ),
        (
            "one segment, a reference a tenth as long",
            lambda: pe.Eval(log).drift("score", reference=short),
            lambda: log.select(pds.psi("score", short["score"])),
        ),
    ]:
        own, peer = timing.best_of(ours)[0], timing.best_of(theirs)[0]
        yield {
            "work": name,
            "ms": own,
            "polars-ds, ms": peer,
            "times faster": peer / own,
            "goal": 3,
        }


if __name__ == "__main__":
    timing.show(speed_rows())
