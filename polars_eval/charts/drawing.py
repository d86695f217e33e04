"""A chart before its data is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from altair.utils.schemapi import debug_mode

from polars_eval.charts.segments import PERIOD, Slicing
from polars_eval.charts.style import Chart
from polars_eval.inputs.segments import Keys
from polars_eval.kernel.spill import closing_files
from polars_eval.questions.question import Question
from polars_eval.sources.source import Source


@dataclass(frozen=True)
class Drawing:
    questions: Sequence[Question]
    draw: Callable[[Slicing], Chart]
    """Draws from any snapshot that was read for `questions`."""

    @closing_files()
    def read(self, source: Source, keys: Keys) -> Chart:
        """Read the source for this chart alone. A last key PERIOD is the axis of a trend."""
        snapshot = source.read(self.questions, keys, [list(keys)])
        return self.chart(Slicing(snapshot, [name for name in keys if name != PERIOD]))

    def chart(self, slicing: Slicing) -> Chart:
        # Altair would validate each part as it is built. It validates the whole when it is saved.
        with debug_mode(False):
            return self.draw(slicing)
