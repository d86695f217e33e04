"""What to say when the `plot` extra is not installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def plot_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"Charts and reports need {error.name!r}, which comes with the plot extra. Install it "
            'with pip install "polars-eval[plot]", or pip install ".[plot]" in a checkout.',
            name=error.name,
        ) from error
