"""How often 95% intervals hold the true value, and how often tests find what is not there.

    python benchmarks/coverage.py [intervals] [compare] [gaps] [search] [changes] [picks]
        [budgets] [mild] [--kind binary] [--design down20] [--effort 0.5]

All data is generated and seeded; `designs.py` describes it. Figures are percentages, and bold ones
miss their target. The part `mild` gives widths and power. It also runs on earlier releases, to
which PYTHONPATH can point.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
import trials
from designs import DESIGNS, Design

TARGETS = {500: (93, 98), 50: (90, 100)}
POPULATION = {"binary": 1_000_000, "multiclass": 300_000, "regression": 1_000_000}
METRICS = {
    "binary": "accuracy precision recall specificity f1 balanced_accuracy mcc roc_auc "
    "average_precision ks partial_auc_0.2 log_loss brier",
    "multiclass": "accuracy precision_macro recall_macro f1_macro f1_weighted mcc kappa_quadratic "
    "top_2_accuracy roc_auc_macro average_precision_macro ks_macro",
    "regression": "mse mae bias pinball_0.9 r2 pearson wape median_ae",
}
COMPARED = METRICS | {
    "binary": "accuracy precision recall f1 mcc roc_auc average_precision log_loss",
    "multiclass": "accuracy recall_macro f1_macro f1_weighted mcc kappa_quadratic roc_auc_macro",
}
GAPS = {
    "binary": "precision recall roc_auc log_loss",
    "multiclass": "accuracy f1_macro mcc",
    "regression": "mae mse r2",
}
SEARCHED = {"binary": "accuracy roc_auc log_loss", "multiclass": "accuracy", "regression": "mse"}
BUDGETS = (
    "precision_top_0.02 precision_top_0.1 recall_top_0.1 lift_top_0.02 recall_at_fpr_0.01 "
    "recall_at_fpr_0.1 recall_at_precision_0.5 recall_at_precision_0.8 precision_at_recall_0.5 "
    "precision_at_recall_0.8"
)
POWERED = {"binary": "accuracy roc_auc log_loss", "regression": "mae mse"}

Rows = Iterator[tuple[str, dict[str, str]]]
"""The name of each row of a table, and its text under each column."""


def marked(rates: trials.Rates, low: float = 0, high: float = 100) -> dict[str, str]:
    return {
        name: f"{rate:.1f}" if low <= round(rate, 1) <= high else f"**{rate:.1f}**"
        for name, rate in rates.items()
    }


def false_findings(rates: trials.Rates, runs: int) -> dict[str, str]:
    """Bold where a rate is over 5% by more than two standard errors of the simulation."""
    return marked(rates, high=5 + 2 * np.sqrt(5 * 95 / runs))


def intervals(name: str, design: Design, effort: float) -> Rows:
    true = trials.truth(design, METRICS[design.kind].split(), POPULATION[design.kind])
    replicates = round(effort * (1500 if design.kind == "multiclass" else 2000))
    for rows, target in TARGETS.items():
        yield f"{name}, {rows}", marked(trials.coverage(design, true, replicates, rows), *target)


def compare(name: str, design: Design, effort: float) -> Rows:
    runs = round(effort * 1000)
    for rows in TARGETS:
        rates = trials.compare(design, COMPARED[design.kind].split(), runs, rows)
        yield f"{name}, {rows}", false_findings(rates, runs)
    if name == "by score":  # Its heavy positives are so rare that they matter most in large logs.
        rates = trials.compare(design, ["recall", "roc_auc"], runs // 2, 5000)
        yield f"{name}, 5000", false_findings(rates, runs // 2)


def gaps(name: str, design: Design, effort: float) -> Rows:
    runs = round(effort * 200)
    for rows in TARGETS:
        rates = trials.gaps(design, GAPS[design.kind].split(), runs, rows)
        yield f"{name}, {rows}", false_findings(rates, runs)
    if (design.kind, name) == ("multiclass", "plain"):
        yield "sparse", false_findings({"accuracy": trials.sparse_gaps(5 * runs)}, 5 * runs)


def search(name: str, design: Design, effort: float) -> Rows:
    if not design.counted:  # Counted rows can't be split among the searched columns.
        runs, names = round(effort * 100), SEARCHED[design.kind].split()
        yield name, false_findings(trials.search(design, names, runs, 5000), runs)


def changes(name: str, design: Design, effort: float) -> Rows:
    runs = round(effort * 100)
    rates = {"any verdict": trials.changes(design, runs)}
    if not design.counted:  # Counted rows can't be split among the channels.
        rates["with holding"] = trials.changes(design, runs, holding="channel")
    row = false_findings(rates, runs)
    if name in ("plain", "weighted", "clustered"):
        for worse in 0.25, 0.5, 1:
            row |= marked(
                {f"power, errors × {1 + worse}": trials.changes(design, runs // 2, worse)}
            )
    yield name, row


def picks(name: str, design: Design, effort: float) -> Rows:
    if design.kind == "binary":
        yield name, marked(trials.picks(design, round(effort * 500), 2000))


def budgets(name: str, design: Design, effort: float) -> Rows:
    """Coverage and false findings of the metrics at a budget."""
    if design.kind != "binary":
        return
    true = trials.truth(design, BUDGETS.split(), POPULATION["binary"])
    true = {metric: value for metric, value in true.items() if value is not None}
    for rows, target in TARGETS.items():
        rates = trials.coverage(design, true, round(effort * 2000), rows)
        yield f"{name}, {rows}", marked(rates, *target)
    runs = round(effort * 1000)
    for rows in TARGETS:
        rates = trials.compare(design, list(true), runs, rows)
        yield f"{name}, {rows}, compare", false_findings(rates, runs)
    rates = trials.gaps(design, list(true), runs // 10, 500)
    yield f"{name}, 500, gaps", false_findings(rates, runs // 10)


def mild(name: str, design: Design, effort: float) -> Rows:
    if name not in ("plain", "weighted"):
        return
    for rows in TARGETS:
        found = trials.widths(design, METRICS[design.kind].split(), round(effort * 500), rows)
        yield f"width, {name}, {rows}", {metric: f"{w:.4f}" for metric, w in found.items()}
    if design.kind not in POWERED:
        return
    names, runs = POWERED[design.kind].split(), round(effort * 200)
    size = 1 if design.kind == "binary" else 0.5
    for rows, worse in (500, 0.2 * size), (50, 0.8 * size):
        rates = trials.compare(design, names, 5 * runs, rows, worse)
        yield f"compare, {name}, {rows}", marked(rates)
        yield f"gaps, {name}, {rows}", marked(trials.gaps(design, names, runs, rows, 2 * worse))
    names = [metric for metric in names if metric != "roc_auc"]
    yield f"search, {name}", marked(trials.search(design, names, runs // 2, 5000, 0.4 * size))


def markdown(title: str, rows: list[tuple[str, dict[str, str]]]) -> str:
    columns = list(dict.fromkeys(column for _, row in rows for column in row))
    lines = [[title, *(f"`{column}`" for column in columns)], ["---"] * (len(columns) + 1)]
    lines += [[name, *(row.get(column, "") for column in columns)] for name, row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def simulate(parts: Sequence[Callable[..., Rows]], description: str, size: str, **settings) -> None:
    """Print a table for each part and kind of task that the command line chooses.

    `size` names the option that says how much to simulate, and `settings` define it for argparse.
    """
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(named))
    parser.add_argument("--kind", nargs="+", default=list(DESIGNS), choices=list(DESIGNS))
    parser.add_argument("--design", nargs="+", help="only designs whose names start like these")
    parser.add_argument(f"--{size}", **settings)
    options = parser.parse_args()
    for part, kind in product(options.parts, options.kind):
        table = [
            row
            for name, design in DESIGNS[kind].items()
            if name.startswith(tuple(options.design or [""]))
            for row in named[part](name, design, getattr(options, size))
        ]
        if table:
            print(markdown(f"{part}, {kind}", table), flush=True)


PARTS = intervals, compare, gaps, search, changes, picks, budgets, mild

if __name__ == "__main__":
    simulate(PARTS, __doc__, "effort", type=float, default=1, help="scales the replicates")
