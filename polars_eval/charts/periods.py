"""The horizontal axis of a trend: a time key, made coarser where it has too many values."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.wording import value_text
from polars_eval.errors import EvalError
from polars_eval.inputs.expressions import dtype_of
from polars_eval.sources.source import Source

TIME = pl.Date | pl.Datetime
UNITS = {
    "second": ("1s", timedelta(seconds=1)),
    "minute": ("1m", timedelta(minutes=1)),
    "hour": ("1h", timedelta(hours=1)),
    "day": ("1d", timedelta(days=1)),
    "week": ("1w", timedelta(weeks=1)),
    "month": ("1mo", timedelta(days=30)),
    "quarter": ("1q", timedelta(days=91)),
    "year": ("1y", timedelta(days=365)),
}


def is_time(source: Source, key: pl.Expr) -> bool:
    return isinstance(dtype_of(key, source.keyed), TIME)


@dataclass(frozen=True)
class Periods:
    name: str
    key: pl.Expr
    unit: str | None = None
    """What the key was truncated to, such as "week"."""

    @property
    def notes(self) -> list[str]:
        return [f"A point is one {self.unit}."] if self.unit else []

    @classmethod
    def of(cls, source: Source, name: str, key: pl.Expr, most: int) -> Periods:
        """The key as it is, or truncated to the finest unit that leaves about `most` periods.

        This scans the key, but only to choose the unit: no number in a chart comes from it.
        """
        times = source.keyed.select(time=key).drop_nulls()
        seen = pl.Series("time", dtype=times.collect_schema()["time"])
        for batch in times.collect_batches(maintain_order=False, engine="streaming"):
            if len(seen) > most:  # There are too many, so now only the first and the last matter.
                batch = pl.concat([batch.min(), batch.max()]).drop_nulls()
            seen = pl.concat([seen, batch.to_series()]).unique().sort()
            seen = pl.concat([seen[:most], seen[most:].tail(1)])
        if len(seen) <= most:
            return cls(name, key)
        if not isinstance(seen.dtype, TIME):
            raise EvalError(
                f"{name!r} has more than {most} values, and is not a Date or a Datetime. "
                "Convert it, as with pl.from_epoch or .str.to_datetime, or pass a coarser key."
            )
        span: Any = seen.diff().sum()
        unit = next((unit for unit, (_, size) in UNITS.items() if span / size <= most), "year")
        return cls(name, key.dt.truncate(UNITS[unit][0]), unit)

    def columns(self, periods: pl.Series) -> dict[str, pl.Series]:
        """Each period's place on the axis, and its text."""
        texts = pl.Series(map(value_text, periods), dtype=pl.String)
        if isinstance(periods.dtype, TIME):
            # The data's wall clock on a UTC scale reads the same in every reader's time zone.
            clock = periods if periods.dtype == pl.Date else periods.dt.replace_time_zone(None)
            return {"time": clock.dt.epoch("ms"), "period": texts}
        return {"period": texts}

    def channel(self, periods: pl.Series) -> alt.X:
        if isinstance(periods.dtype, TIME):
            ticks = max(min(periods.n_unique() - 1, 5), 1)
            axis = style.axis(self.name, tickCount=ticks, format=_time_format(periods))
            return alt.X("time:T", axis=axis, scale=alt.Scale(type="utc", padding=8))
        in_order = [value_text(period) for period in periods.unique().sort()]
        axis = style.axis(self.name, labelAngle=0, labelOverlap=True)
        return alt.X("period:O", axis=axis, scale=alt.Scale(domain=in_order))


def _time_format(periods: pl.Series) -> str:
    """Vega's own labels, such as "Fri 02", don't say which month or year it is."""
    span: Any = periods.sort().diff().sum()
    if periods.dtype == pl.Date or span >= timedelta(days=5):
        return "%Y-%m-%d"
    return "%b %d %H:%M" if span >= timedelta(minutes=5) else "%H:%M:%S"
