"""Every metric of every task, by name."""

from __future__ import annotations

import difflib
import re
from dataclasses import replace
from functools import cache

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.inputs.rows import PREDICTIONS
from polars_eval.inputs.spec import Kind, Settings
from polars_eval.metrics.counts import COUNTS, RATES
from polars_eval.metrics.metric import Family, Metric
from polars_eval.metrics.multiclass import AVERAGES, MULTICLASS, averaged
from polars_eval.metrics.probability import PROBABILITY
from polars_eval.metrics.ranking import RANKING
from polars_eval.metrics.regression import REGRESSION


def _averaged(entry: Metric | Family, how: str) -> Metric | Family:
    if isinstance(entry, Metric):
        return averaged(entry, how)

    def build(name: str, value: float) -> Metric:
        return averaged(entry.build(name.removesuffix(f"_{how}"), value), how)

    return replace(entry, name=f"{entry.name}_{how}", build=build)


def _by_name(entries: list[Metric | Family]) -> dict[str, Metric | Family]:
    return {entry.name: entry for entry in entries}


CATALOGUE: dict[Kind, dict[str, Metric | Family]] = {
    "binary": _by_name(COUNTS + RATES + RANKING + PROBABILITY),
    "multiclass": _by_name(
        MULTICLASS + [_averaged(e, how) for e in RATES + RANKING for how in AVERAGES]
    ),
    "regression": _by_name(REGRESSION),
}

_PARAMETER = re.compile(r"<.*>")

_KNOWN_ELSEWHERE_AS = {
    "average_precision": "prauc aucpr auprc ap areaunderpr",
    "roc_auc": "auc auroc aucroc areaunderroc",
    "roc_auc_macro": "rocaucovr",
    "roc_auc_weighted": "rocaucovrweighted",
    "log_loss": "mlog binarylog multilog crossentropy",
    "accuracy": "acc",
    "error_rate": "zeroone",
    "mcc": "matthewscorrcoef",
    "kappa": "cohenkappa",
    "lr_positive": "positivelikelihoodratio",
    "lr_negative": "negativelikelihoodratio",
    "top_2_accuracy": "topkaccuracy",
    "mse": "meansquarederror",
    "rmse": "rootmeansquarederror",
    "rmsle": "rootmeansquaredlogerror meansquaredlogerror msle",
    "mae": "meanabsoluteerror",
    "median_ae": "medianabsoluteerror",
    "mape": "meanabsolutepercentageerror",
    "pinball_0.5": "meanpinball",
    "tweedie_1": "meanpoissondeviance",
    "tweedie_1.5": "meantweediedeviance",
    "tweedie_2": "meangammadeviance",
}
"""What scikit-learn, Spark and the boosting libraries call a metric, as `_bare` writes it."""


def example(entry: Metric | Family) -> Metric:
    """The metric itself, or a member of the family."""
    if isinstance(entry, Metric):
        return entry
    return entry.build(_PARAMETER.sub(str(entry.example), entry.name), entry.example)


def needs_scores(kind: Kind, metric: Metric) -> bool:
    return kind != "regression" and bool(metric.needs - {PREDICTIONS})


def defaults(settings: Settings) -> list[str]:
    if settings.kind == "regression":
        return ["mse", "rmse", "mae", "r2", "bias"]
    if settings.kind == "multiclass":
        return [
            "accuracy",
            "precision_macro",
            "recall_macro",
            "f1_macro",
            "f1_micro",
            "f1_weighted",
        ]
    counts = ["prevalence", "accuracy", "precision", "recall", "specificity", "f1"]
    return [*counts, "roc_auc"] if settings.has_scores else counts


def look_up(kind: Kind, name: str) -> Metric:
    if (metric := _find(kind, name)) is not None:
        return metric
    known = [example(entry).name for entry in CATALOGUE[kind].values()]
    own = _own_name(name)
    averages = [f"{own}_{how}" for how in AVERAGES]
    if _find(kind, own):
        hint = f"Here it is called {own!r}."
    elif kind == "multiclass" and _find(kind, averages[0]):
        hint = f"Say how to average over classes ({listing(averages)}), or use one_vs_all({own!r})."
    elif others := [other for other in CATALOGUE if other != kind and _find(other, own)]:
        hint = f"It belongs to .eval.{others[0]}."
    elif near := difflib.get_close_matches(name.lower(), known, cutoff=0.4):
        hint = f"The nearest names are {listing(near)}."
    else:
        hint = ""
    raise EvalError(f"{name!r} is not a {kind} metric. {hint} pe.list_metrics() lists them all.")


def _own_name(name: str) -> str:
    """The catalogue's name for a metric that is spelled another way, or else `name` itself."""
    spellings = {_bare(own): own for entries in CATALOGUE.values() for own in entries}
    spellings |= {
        other: own for own, others in _KNOWN_ELSEWHERE_AS.items() for other in others.split()
    }
    return name if "<" in name else spellings.get(_bare(name), name)


def _bare(name: str) -> str:
    """A name without case, separators, or the affixes of scikit-learn's functions and scorers."""
    return re.sub(r"^neg_|(score)?(loss)?$", "", re.sub(r"(?<!^neg)[_ -]", "", name.lower()))


def _find(kind: Kind, name: str) -> Metric | None:
    entry = CATALOGUE[kind].get(name)
    if isinstance(entry, Metric):
        return entry
    for family in CATALOGUE[kind].values():
        if isinstance(family, Family) and (match := _pattern(family.name).fullmatch(name)):
            if not family.allows(float(match[1])):
                raise EvalError(
                    f"In {name!r}, the number must be {family.domain}, "
                    f"as in {example(family).name!r}."
                )
            return family.build(name, float(match[1]))
    return None


@cache
def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(_PARAMETER.sub(lambda _: r"(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)", name))


def list_metrics() -> pl.DataFrame:
    """The catalogue: each metric's name, task, direction, need of scores, and meaning.

    `direction` says whether `"higher"` or `"lower"` is better, and is null where neither is.
    A name such as `fbeta_<beta>` stands for `fbeta_2`, `fbeta_0.5` and so on.

    Examples
    --------
    >>> pe.list_metrics().filter(name="recall").row(0)
    ('recall', 'binary', 'higher', False, 'Share of positives that are found.')
    """
    rows = [
        (name, kind, metric.direction, needs_scores(kind, metric), metric.meaning)
        for kind, entries in CATALOGUE.items()
        for name, entry in entries.items()
        for metric in [example(entry)]
    ]
    return pl.DataFrame(
        rows, ["name", "task", "direction", "needs_scores", "meaning"], orient="row"
    )
