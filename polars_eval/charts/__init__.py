"""Altair charts.

Each chart is a `Drawing`: the questions that it asks, and a function that draws the answers. The
source is read once, for one drawing in `plots.py` or for all of them together in a report.
"""

from polars_eval.charts.extra import plot_extra

with plot_extra():
    from polars_eval.charts.plots import Plots

__all__ = ["Plots"]
