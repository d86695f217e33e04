"""How often 95% intervals hold the true value, and how often tests find what is not there.

All data is generated and seeded. Each replicate is a segment, so one call evaluates thousands.
The true value of a metric is its value on two million rows from the same generator.

    python benchmarks/coverage.py [binary] [multiclass] [regression] [large]
        [hard] [compare] [search] [gaps]
"""

import argparse
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product

import numpy as np
import polars as pl
from scipy.special import expit, softmax

import polars_eval as pe

DESIGNS = ("plain", "weighted", "counted", "clustered")
TARGETS = {500: (0.93, 0.97), 50: (0.90, 1.0)}
CLUSTER_ROWS = 5
POPULATION = 2_000_000
CLASSES = [0, 1, 2]

METRICS = {
    "binary": "accuracy precision recall specificity f1 fbeta_2 balanced_accuracy mcc kappa "
    "lr_positive tp roc_auc log_loss brier",
    "multiclass": "accuracy precision_macro recall_macro f1_macro f1_weighted mcc kappa_quadratic "
    "top_2_accuracy log_loss brier",
    "regression": "mse mae bias mape huber_1 pinball_0.9 tweedie_1.5 r2 explained_variance "
    "pearson wape median_ae",
}
# These resample every row, and so get fewer replicates.
RANKING = {
    "binary": "average_precision ks partial_auc_0.2",
    "multiclass": "roc_auc_macro average_precision_macro",
    "regression": "",
}
COMPARED = {
    "binary": ("accuracy recall precision f1 mcc roc_auc log_loss", "average_precision"),
    "multiclass": ("accuracy f1_macro log_loss", ""),
    "regression": ("mae rmse", "r2 median_ae"),
}
SEARCHED = {"binary": "recall log_loss", "multiclass": "accuracy", "regression": "mae mse"}
GAPS = {
    "binary": "selection_rate recall f1 mcc roc_auc log_loss",
    "multiclass": "f1_macro",
    "regression": "mae mse r2 median_ae",
}

Table = dict[tuple[str, str], str]
"""The text for each row and column."""


def generate(
    kind: str, design: str, segments: int, rows: int, seed: int | list[int]
) -> pl.DataFrame:
    """Labels `y`, and two models, `a` and `b`, that are equally good."""
    random, size = np.random.default_rng(seed), segments * rows

    def noise(*shape: int) -> np.ndarray:
        """Standard normal. In a cluster, half of its variance is shared."""
        own = random.normal(size=(size, *shape))
        if design != "clustered":
            return own
        shared = random.normal(size=(size // CLUSTER_ROWS, *shape)).repeat(CLUSTER_ROWS, axis=0)
        return (own + shared) / np.sqrt(2)

    def predictions(*shape: int) -> Iterator[np.ndarray]:
        common = noise(*shape)
        for _ in "ab":
            error = 0.8 * common + 0.6 * noise(*shape)
            yield (2 * error).round() / 2 if design == "counted" else error

    if kind == "binary":
        y = noise() > 0.5
        a, b = (expit(1.3 * (error + 1.3 * y) - 1.65) for error in predictions())
    elif kind == "multiclass":
        y = np.digitize(noise(), [0.0, 0.85])
        a, b = (softmax(1.3 * (e + 1.3 * np.eye(3)[y]), axis=1) for e in predictions(3))
    else:
        y = np.exp(2 + 0.4 * noise())
        y = np.ceil(y) if design == "counted" else y
        a, b = (y * np.exp(0.2 * error) for error in predictions())
    row = np.arange(size)
    log = pl.DataFrame({"g": row // rows, "y": y, "a": a, "b": b})
    if design == "counted":
        return log.group_by(log.columns, maintain_order=True).len("count")
    return log.with_columns(weight=random.lognormal(0, 0.6, size), cluster=row // CLUSTER_ROWS)


def task(kind: str, design: str, log: pl.DataFrame):
    options = {"weighted": {"weight": "weight"}, "counted": {"count": "count"}}.get(design, {})
    if kind == "binary":
        return pe.Eval(log).binary("y", score="a", **options)
    if kind == "multiclass":
        return pe.Eval(log).multiclass("y", scores="a", classes=CLASSES, **options)
    return pe.Eval(log).regression("y", "a", **options)


def interval(design: str) -> float | pe.Bootstrap:
    return pe.Bootstrap(resamples=200, cluster="cluster") if design == "clustered" else 0.95


def markdown(title: str, table: Table) -> str:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*table, strict=True))
    lines = [[title, *columns], ["---"] * (len(columns) + 1)]
    lines += [[row, *(table[row, column] for column in columns)] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def percent(rate: float, low: float = 0, high: float = 1) -> str:
    """Bold where the rate misses its target."""
    return f"{100 * rate:.1f}" if low <= round(rate, 3) <= high else f"**{100 * rate:.1f}**"


def false_alarms(alarms: np.ndarray) -> str:
    """Bold where the rate is over 5% by more than two Monte Carlo standard errors."""
    return percent(np.mean(alarms), high=0.05 + 2 * np.sqrt(0.05 * 0.95 / len(alarms)))


@cache
def truth(kind: str, rounded: bool) -> dict[str, float]:
    design = "counted" if rounded else "plain"
    population = task(kind, design, generate(kind, design, 1, POPULATION, 0))
    return population.metrics(f"{METRICS[kind]} {RANKING[kind]}".split()).row(0, named=True)


def covered(kind: str, design: str, names: str, replicates: int, rows: int) -> dict[str, float]:
    log = generate(kind, design, replicates, rows, [rows, DESIGNS.index(design), len(kind)])
    found = task(kind, design, log).metrics(names.split(), by="g", ci=interval(design))
    true = {name: pl.lit(truth(kind, design == "counted")[name]) for name in names.split()}
    if "tp" in true:  # a count is in proportion to the weight of its segment
        mass = np.bincount(log["g"], log["weight"]) if design == "weighted" else rows
        true["tp"] = true["tp"] / POPULATION * pl.lit(mass)
    held = {name: v.is_between(f"{name}_low", f"{name}_high") for name, v in true.items()}
    return found.select(**held).fill_null(False).mean().row(0, named=True)


def coverage(kind: str, replicates: int) -> Table:
    """A missing interval counts as a miss."""
    table = {}
    for (rows, target), design in product(TARGETS.items(), DESIGNS):
        rates = covered(kind, design, METRICS[kind], replicates, rows)
        if RANKING[kind]:
            rates |= covered(kind, design, RANKING[kind], replicates // 4, rows)
        table |= {(f"`{m}`", f"{design} {rows}"): percent(r, *target) for m, r in rates.items()}
    return table


def large(replicates: int) -> Table:
    """Segments large enough for pooled scores, and for the delta method."""
    asked = {"binary": RANKING["binary"], "multiclass": "precision_macro f1_macro mcc"}
    return {
        (f"`{name}`, {kind}", f"{design} 3,000"): percent(rate, *TARGETS[500])
        for (kind, names), design in product(asked.items(), DESIGNS[:2])
        for name, rate in covered(kind, design, names, replicates // 4, 3000).items()
    }


def hard(replicates: int) -> Table:
    """Where the assumptions are strained: few rows a class, and weights that follow the label."""
    random, table = np.random.default_rng(0), {}

    def classes(size: int, decay: float) -> pe.MulticlassTask:
        shares = decay ** np.arange(10) / np.sum(decay ** np.arange(10))
        y, guess = random.choice(10, (2, size), p=shares)
        log = pl.DataFrame({"y": y, "p": np.where(random.random(size) < 0.7, y, guess)})
        return pe.Eval(log.with_row_index()).multiclass("y", "p")

    def downsampled(size: int) -> pe.BinaryTask:
        y = random.random(size) < 0.5
        log = pl.DataFrame({"y": y, "p": random.random(size) < np.where(y, 0.8, 0.05)})
        return pe.Eval(log.with_row_index()).binary("y", "p", weight=10 - 9 * pl.col("y"))

    cases = [
        (f"`{name}`, {text}", partial(classes, decay=decay), name, 0.95)
        for text, decay in (("ten equal classes", 1.0), ("ten classes of 26% to 2%", 0.75))
        for name in ("f1_macro", "recall_macro")
    ]
    cases += [
        (f"`precision`, negatives weighted 10, {text}", downsampled, "precision", ci)
        for text, ci in (("Wilson", 0.95), ("`pe.Bootstrap`", pe.Bootstrap()))
    ]
    for (title, make, name, ci), (rows, target) in product(cases, TARGETS.items()):
        true = pl.lit(make(POPULATION).metrics(name)[name].item())
        found = make(rows * (replicates // 4)).metrics(name, by=pl.col("index") // rows, ci=ci)
        held = found.select(true.is_between(f"{name}_low", f"{name}_high").fill_null(False))
        table[title, f"{rows} rows"] = percent(held.mean().item(), *target)
    return table


def compare(replicates: int) -> Table:
    """Comparisons of equal models with p < 0.05, and runs of ten segments with any verdict."""
    table = {}
    for rows, design in product(TARGETS, ("plain", "weighted", "clustered")):
        column, runs = f"{design} {rows}", []
        for kind, groups in COMPARED.items():
            for names, count in zip(groups, (replicates // 2, replicates // 8), strict=True):
                if not names:
                    continue
                log = generate(kind, design, count, rows, [rows, len(design), len(kind), 1])
                found = task(kind, design, log).compare(
                    "b", names.split(), by="g", ci=interval(design)
                )
                for name in names.split():
                    p_values = found.filter(metric=name)["p_value"].to_numpy()
                    table[f"`{name}`, {kind}", column] = false_alarms(p_values < 0.05)
                    # Holm's method finds something just when the least p-value passes this.
                    runs += [
                        (run < 0.05 / 10).any() for run in np.array_split(p_values, count // 10)
                    ]
        table["any verdict in ten segments", column] = false_alarms(np.array(runs))
    return table


def search(replicates: int) -> Table:
    """Runs on 5,000 rows and four columns: any finding among equals, and a planted one first."""
    table, random = {}, np.random.default_rng(0)
    for (kind, names), design in product(SEARCHED.items(), DESIGNS[:2]):
        outcomes = []
        for run in range(replicates // 10):
            columns = {f"c{k}": random.integers(k, size=5000) for k in (2, 3, 4, 8)}
            equal = generate(kind, design, 1, 5000, [run, len(design)]).with_columns(**columns)
            # The planted segment's predictions belong to other rows.
            weak = (columns["c3"] == 0) & (columns["c4"] == 0)
            source = np.where(weak, random.permutation(5000), np.arange(5000))
            for name in names.split():
                chance, planted = (
                    task(kind, design, log).worst_segments(list(columns), name, top=1)
                    for log in (equal, equal.with_columns(equal["a"][source]))
                )
                first = "c3=0 & c4=0" in planted["segment"]
                outcomes.append((name, (chance["p_adjusted"] < 0.05).any(), first))
        for name in names.split():
            alarms, firsts = np.array([rest for own, *rest in outcomes if own == name]).T
            table[f"`{name}`, {kind}", f"any finding, {design}"] = false_alarms(alarms)
            table[f"`{name}`, {kind}", f"planted first, {design}"] = percent(firsts.mean())
    return table


def gaps(replicates: int) -> Table:
    """Runs over five equal segments with p < 0.05."""
    table = {}
    for (kind, names), rows, design in product(GAPS.items(), TARGETS, DESIGNS[:2]):
        log = generate(kind, design, 5 * (replicates // 8), rows, [rows, len(design), 2])
        found = pl.concat(
            task(kind, design, run).gaps(names.split(), by="g", min_n=5)
            for run in log.iter_slices(5 * rows)
        )
        for name in names.split():
            p_values = found.filter(metric=name)["p_value"].to_numpy()
            table[f"`{name}`, {kind}", f"{design} {rows}"] = false_alarms(p_values < 0.05)
    return table


if __name__ == "__main__":
    parts = {kind: partial(coverage, kind) for kind in METRICS}
    parts |= {part.__name__: part for part in (large, hard, compare, search, gaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--replicates", type=int, default=4000)
    options = parser.parse_args()
    os.environ["POLARS_MAX_THREADS"] = "1"  # each part has a process of its own
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        running = {name: pool.submit(parts[name], options.replicates) for name in options.parts}
        for name, table in running.items():
            print(markdown(name, table.result()), flush=True)
