"""Result tables as Altair charts, and as one HTML page."""

from polars_eval.charts.extra import plot_extra

with plot_extra():
    from polars_eval.charts.plots import Plots

__all__ = ["Plots"]
