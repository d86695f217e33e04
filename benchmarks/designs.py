"""Generated logs on which intervals and tests are measured. All of them are seeded.

A log has the truth `y` and equally good models, by default `a` and `b`. The column `g` numbers its
replicates. It may also have `weight`, `count` and `cluster`, which `Design.task` then uses.
"""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit, ndtri, softmax

import polars_eval as pe

Columns = dict[str, np.ndarray]
MODELS = "abcdef"


class Draws:
    """The random numbers of one log. The rows of a cluster share half of their noise."""

    def __init__(
        self, seed: list[int], size: int, rows: int, clusters: str | None, worse: float, models: int
    ):
        self.random, self.size, self.worse = np.random.default_rng(seed), size, worse
        self.cluster, self.models = None, models
        if clusters is not None:
            sizes = np.full(size, 5)
            if clusters == "log-normal":
                sizes = np.ceil(self.random.lognormal(1, 1, size)).astype(int)
            starts = np.union1d(sizes.cumsum(), np.arange(0, size, rows))
            self.cluster = np.searchsorted(starts, np.arange(size), "right") - 1

    def shared(self, *shape: int) -> np.ndarray:
        """Standard normal, and the same for all the rows of a cluster."""
        values = self.random.normal(size=(self.size, *shape))
        return values if self.cluster is None else values[self.cluster]

    def noise(self, *shape: int) -> np.ndarray:
        if self.cluster is None:
            return self.shared(*shape)
        return (self.shared(*shape) + self.random.normal(size=(self.size, *shape))) / 2**0.5

    def errors(self, *shape: int, rounded: bool = False) -> list[np.ndarray]:
        """The models' correlated errors. All but the first's are larger by the share `worse`."""
        common = self.noise(*shape)
        scales = [1] + [1 + self.worse] * (self.models - 1)
        each = [(0.8 * common + 0.6 * self.noise(*shape)) * scale for scale in scales]
        return [(2 * error).round() / 2 for error in each] if rounded else each

    def chance(self, probability: np.ndarray | float) -> np.ndarray:
        return self.random.random(self.size) < probability


@dataclass(frozen=True)
class Design:
    kind: str
    columns: Callable[[Draws], Columns]
    """A column `chance` is the chance that a row is labelled. Its inverse becomes the weight."""
    clusters: str | None = None
    weighted: bool = False
    """Whether it has log-normal weights that are unrelated to the rest."""
    counted: bool = False
    drawn_per_row: int = 1
    """How many rows to draw for each one that is labelled."""
    exact: dict[str, float] = field(default_factory=dict)
    """True values that a large sample would give too roughly."""
    name: str = ""
    """It seeds the draws, so that designs do not share their luck."""

    def generate(
        self, replicates: int, rows: int, seed: int, worse: float = 0, models: int = 2
    ) -> pl.DataFrame:
        wanted = replicates * rows
        size = wanted if self.drawn_per_row == 1 else wanted * self.drawn_per_row + 5000
        draws = Draws(
            [zlib.crc32(self.name.encode()), rows, seed], size, rows, self.clusters, worse, models
        )
        log = pl.DataFrame(self.columns(draws))
        if draws.cluster is not None:
            log = log.with_columns(cluster=draws.cluster)
        if self.weighted:
            log = log.with_columns(weight=draws.random.lognormal(0, 0.6, size))
        if "chance" in log.columns:
            labelled = log.filter(draws.chance(log["chance"].to_numpy()))[:wanted]
            log = labelled.with_columns(weight=1 / pl.col("chance")).drop("chance")
        log = log.with_columns(g=np.arange(wanted) // rows)
        return log.group_by(log.columns, maintain_order=True).len("count") if self.counted else log

    def task(self, log: pl.DataFrame, models: str | dict[str, str] = "a"):
        options = {name: name for name in ("weight", "count", "cluster") if name in log.columns}
        if self.kind == "binary":
            return pe.Eval(log).binary("y", score=models, **options)
        if self.kind == "multiclass":
            classes = range(log["a"].dtype.size)
            return pe.Eval(log).multiclass("y", scores=models, classes=classes, **options)
        return pe.Eval(log).regression("y", models, **options)


def named(y: np.ndarray, predictions: Iterable[np.ndarray]) -> Columns:
    return {"y": y} | dict(zip(MODELS, predictions, strict=False))


def scored(y: np.ndarray, signals: list[np.ndarray], threshold: float) -> Columns:
    """A row is flagged where its signal reaches the threshold."""
    predictions = (expit(1.3 * (signal - threshold)) for signal in signals)
    return named(y, predictions)


def binary(share, distance, threshold, draws: Draws, chance=None, rounded=False) -> Columns:
    """The signal is `distance` × y plus noise. The rows of a cluster share their label."""
    y = draws.shared() < ndtri(share)
    signals = [distance * y + error for error in draws.errors(rounded=rounded)]
    labelled = {} if chance is None else {"chance": chance(y, signals[0])}
    return scored(y, signals, threshold) | labelled


def mild_binary(draws: Draws, rounded: bool = False) -> Columns:
    y = draws.noise() > 0.5
    return scored(y, [1.3 * y + error for error in draws.errors(rounded=rounded)], 1.65 / 1.3)


def money(draws: Draws) -> Columns:
    """Weights are amounts, and large positives are harder to find."""
    size = draws.shared()
    return binary(0.3, 1.5 - 0.3 * size, 1, draws) | {"weight": np.exp(1.5 * size)}


def few_errors(draws: Draws) -> Columns:
    """2% of the predictions are wrong, and the weights vary widely."""
    return binary(0.3, 2 * ndtri(0.98), ndtri(0.98), draws) | {"weight": np.exp(draws.shared())}


def downsampled(draws: Draws) -> Columns:
    """Half of the rows are negatives, and each stands for ten."""
    columns = binary(0.5, 2.486, 1.645, draws)
    return columns | {"weight": 10.0 - 9 * columns["y"]}


def mild_multiclass(draws: Draws, rounded: bool = False) -> Columns:
    y = np.digitize(draws.noise(), [0.0, 0.85])
    errors = draws.errors(3, rounded=rounded)
    predictions = (softmax(1.3 * (error + 1.3 * np.eye(3)[y]), axis=1) for error in errors)
    return named(y, predictions)


def long_tail(shares: np.ndarray, draws: Draws) -> Columns:
    """Recall falls from 0.9 to 0.4, and a miss goes to another class by that class's share."""
    shares, count = shares / shares.sum(), len(shares)
    recall = np.linspace(0.9, 0.4, count)
    table = shares * ((1 - recall) / (1 - shares))[:, None]
    table[np.diag_indices(count)] = recall
    y = draws.random.choice(count, draws.size, p=shares)
    predictions = (
        np.log(table)[y] + draws.random.gumbel(size=(draws.size, count))
        for _ in range(draws.models)
    )
    return named(y, predictions)


def downsampled_tail(draws: Draws) -> Columns:
    """Five classes, with one row in 20 of the largest kept."""
    columns = long_tail(0.6 ** np.arange(5), draws)
    return columns | {"weight": np.where(columns["y"] == 0, 20.0, 1.0)}


def revenue(draws: Draws) -> Columns:
    """A skewed target, whose large values have large errors and large weights."""
    y = np.exp(2 + 0.7 * draws.noise())
    predictions = (y * np.exp(0.2 * error) for error in draws.errors())
    return named(y, predictions) | {"weight": y**0.5}


def mild_regression(draws: Draws, rounded: bool = False) -> Columns:
    y = np.exp(2 + 0.4 * draws.noise())
    y = np.ceil(y) if rounded else y
    predictions = (y * np.exp(0.2 * error) for error in draws.errors(rounded=rounded))
    return named(y, predictions)


def heavy(error: Callable[[Draws], np.ndarray], mse: float) -> Design:
    def columns(draws: Draws) -> Columns:
        y = 20 + 4 * draws.noise()
        return named(y, (y + error(draws) for _ in range(draws.models)))

    exact = {"mse": mse, "r2": 1 - mse / 16, "bias": 0.0, "pearson": (16 / (16 + mse)) ** 0.5}
    return Design("regression", columns, exact=exact)


def cards(draws: Draws) -> Columns:
    """Fraud on 4% of cards, with heavy-tailed scores. One honest payment in eight is labelled."""
    y, spread = draws.shared() < ndtri(0.04), np.exp(0.4 * draws.shared())
    signals = [2.5 * y + spread * error for error in draws.errors()]
    return scored(y, signals, 1.8) | {"chance": np.where(y, 1, 1 / 8)}


def ratings(draws: Draws) -> Columns:
    """Mostly high ratings on five steps, five from each rater. Low ones weigh more."""
    liking, cuts = draws.noise(), ndtri([0.08, 0.12, 0.22, 0.45])
    y, centres = np.digitize(liking, cuts), np.array([-1.8, -1.3, -1.0, -0.4, 0.7])
    guesses = (liking + 0.5 * error for error in draws.errors())
    predictions = (softmax(-2 * (guess[:, None] - centres) ** 2, axis=1) for guess in guesses)
    return named(y, predictions) | {"weight": 3 - y / 2}


def claims(draws: Draws) -> Columns:
    """Most policies claim nothing, and the rest a gamma amount. Exposure is the weight."""
    risk = np.exp(0.6 * draws.noise())
    y = draws.chance(0.25) * draws.random.gamma(2, 2 * risk)
    predictions = (risk * np.exp(0.3 * error) for error in draws.errors())
    return named(y, predictions) | {"weight": draws.random.uniform(0.1, 1, draws.size)}


def mild(kind: str, columns: Callable[..., Columns]) -> dict[str, Design]:
    return {
        "plain": Design(kind, columns),
        "weighted": Design(kind, columns, weighted=True),
        "counted": Design(kind, partial(columns, rounded=True), counted=True),
        "clustered": Design(kind, columns, clusters="five"),
    }


def rare(share: float, auc: float) -> Design:
    return Design("binary", partial(binary, share, 2**0.5 * ndtri(auc), 2))


def sampled(share, distance, threshold, chance, drawn_per_row: int) -> Design:
    columns = partial(binary, share, distance, threshold, chance=chance)
    return Design("binary", columns, drawn_per_row=drawn_per_row)


_BY_KIND = {
    "binary": mild("binary", mild_binary)
    | {
        "rare 2%, 0.95": rare(0.02, 0.95),
        "rare 2%, 0.99": rare(0.02, 0.99),
        "rare 5%, 0.95": rare(0.05, 0.95),
        "rare 5%, 0.99": rare(0.05, 0.99),
        "strong": Design("binary", partial(binary, 0.3, 2**0.5 * ndtri(0.95), 1.2)),
        "down10": Design("binary", downsampled),
        "down20": sampled(0.02, 2, 2, lambda y, x: np.where(y, 1, 0.05), 16),
        "by score": sampled(0.1, 1.5, 1, lambda y, x: np.maximum(expit(2 * x - 2), 0.02), 5),
        "reviewed": sampled(0.05, 2, 1.5, lambda y, x: np.where(x > 1.5, 1, 0.05), 8),
        "money": Design("binary", money),
        "few errors": Design("binary", few_errors),
        "customers of 5": Design("binary", partial(binary, 0.3, 1.5, 1), "five"),
        "customers": Design("binary", partial(binary, 0.3, 1.5, 1), "log-normal"),
    },
    "multiclass": mild("multiclass", mild_multiclass)
    | {
        "tail of 3": Design("multiclass", partial(long_tail, np.array([90.0, 8, 2]))),
        "tail of 10": Design("multiclass", partial(long_tail, 0.6 ** np.arange(10))),
        "tail of 30": Design("multiclass", partial(long_tail, np.arange(1, 31) ** -1.5)),
        "tail, downsampled": Design("multiclass", downsampled_tail),
    },
    "regression": mild("regression", mild_regression)
    | {
        "customers": Design("regression", mild_regression, "log-normal"),
        "revenue": Design("regression", revenue),
        "t(3)": heavy(lambda d: d.random.standard_t(3, d.size), 3.0),
        "log-normal": heavy(lambda d: np.exp(d.noise()) - np.exp(0.5), (np.e - 1) * np.e),
        "outliers": heavy(lambda d: d.noise() * np.where(d.chance(0.01), 10, 1), 1.99),
    },
}
# No method or constant was tuned on these three. Keep it so, or replace them.
_BY_KIND["binary"]["new: cards"] = Design("binary", cards, "log-normal", drawn_per_row=8)
_BY_KIND["multiclass"]["new: ratings"] = Design("multiclass", ratings, "five")
_BY_KIND["regression"]["new: claims"] = Design("regression", claims)
DESIGNS = {
    kind: {name: replace(design, name=f"{kind} {name}") for name, design in designs.items()}
    for kind, designs in _BY_KIND.items()
}
