"""The report: one HTML page that says what a task's tests found, and then shows the evidence.

`study.py` reads the rows once. Each module of `checks/` tests them for one kind of problem, and
`findings.py` puts the outcomes in order. `sections.py` and `tables.py` hold the rest of the page,
which `page.py` writes.
"""

from polars_eval.charts.extra import plot_extra

with plot_extra():
    from polars_eval.report.page import write_report

__all__ = ["write_report"]
