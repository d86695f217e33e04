"""The horizontal axis of a trend: a time key, made coarser where it has too many values."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.subject import Subject
from polars_eval.charts.wording import value_text
from polars_eval.errors import EvalError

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


def is_time(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Date | pl.Datetime)


@dataclass(frozen=True)
class Periods:
    name: str
    key: pl.Expr
    notes: list[str]

    @classmethod
    def of(cls, subject: Subject, name: str, key: pl.Expr, most: int) -> Periods:
        """The key as it is, or truncated to the finest unit that leaves about `most` periods."""
        times = subject.frame.select(time=key).drop_nulls()
        if times.unique().head(most + 1).collect().height <= most:
            return cls(name, key, [])
        if not is_time(subject.dtype(key)):
            raise EvalError(
                f"{name!r} has more than {most} values, and is not a Date or a Datetime. "
                "Convert it, as with pl.from_epoch or .str.to_datetime, or pass a coarser key."
            )
        span = times.select(pl.max("time") - pl.min("time")).collect().item()
        unit = next((unit for unit, (_, size) in UNITS.items() if span / size <= most), "year")
        return cls(name, key.dt.truncate(UNITS[unit][0]), [f"A point is one {unit}."])

    def columns(self, periods: pl.Series) -> dict[str, pl.Series]:
        """Each period's place on the axis, and its text."""
        texts = pl.Series(map(value_text, periods), dtype=pl.String)
        if is_time(periods.dtype):
            # The data's wall clock on a UTC scale reads the same in every reader's time zone.
            clock = periods if periods.dtype == pl.Date else periods.dt.replace_time_zone(None)
            return {"time": clock.dt.epoch("ms"), "period": texts}
        return {"period": texts}

    def channel(self, periods: pl.Series) -> alt.X:
        if is_time(periods.dtype):
            ticks = max(min(periods.n_unique() - 1, 5), 1)
            axis = style.axis(self.name, tickCount=ticks, format=_time_format(periods))
            return alt.X("time:T", axis=axis, scale=alt.Scale(type="utc", padding=8))
        in_order = [value_text(period) for period in periods.unique().sort()]
        axis = style.axis(self.name, labelAngle=0, labelOverlap=True, labelSeparation=6)
        return alt.X("period:O", axis=axis, scale=alt.Scale(domain=in_order))


def _time_format(periods: pl.Series) -> str:
    """Vega's own labels, such as "Fri 02", leave the month and the year open."""
    span: Any = periods.sort().diff().sum()
    if periods.dtype == pl.Date or span >= timedelta(days=5):
        return "%Y-%m-%d"
    return "%b %d %H:%M" if span >= timedelta(minutes=5) else "%H:%M:%S"
