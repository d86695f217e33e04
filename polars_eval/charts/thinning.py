"""Fewer points for the same picture."""

from __future__ import annotations

import polars as pl

from polars_eval.charts.segments import SEGMENT

MOST_STEPS = 250
STEPS_IN_A_CHART = 2500


def thinned(curves: pl.DataFrame, progress: pl.Expr, *heights: str, lines: int) -> pl.DataFrame:
    """Some of the rows of each segment's curve, unchanged and in order.

    `progress` runs from 0 to 1 along a curve, and is cut into steps about a pixel wide. A step
    keeps its first and last point and the extremes of `heights`, so no corner or spike is lost.
    Points with an undefined `progress` go.
    """
    steps = min(MOST_STEPS, STEPS_IN_A_CHART // max(lines, 1))
    row = pl.col("row")
    extremes = [
        row.get(place)
        for height in map(pl.col, heights)
        for place in (height.arg_min(), height.arg_max())
    ]
    kept = (
        curves.lazy()
        .select(SEGMENT, *heights, step=(progress * steps).cast(pl.Int32))
        .with_row_index("row")
        .drop_nulls("step")
        .group_by(SEGMENT, "step")
        .agg(pick.alias(f"pick {i}") for i, pick in enumerate([row.min(), row.max(), *extremes]))
        .collect(engine="in-memory")
        .drop(SEGMENT, "step")
    )
    return curves[pl.concat(kept.get_columns()).drop_nulls().unique().sort()]
