"""Finding a metric by its name, with a hint for a name that is not known."""

from __future__ import annotations

import difflib
import re
from typing import Any

import polars as pl

from polars_eval.errors import EvalError, listing
from polars_eval.kinds.kind import KINDS, Kind
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.multiclass import AVERAGES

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


def look_up(kind: Kind, name: str) -> Metric[Any]:
    if (metric := kind.find(name)) is not None:
        return metric
    known, own = [entry.example.name for entry in kind.metrics], _own_name(name)
    averages = [f"{own}_{how}" for how in AVERAGES]
    stem = re.sub(r"(@|_at_)?(\d+|k)?$", "", name.lower())
    k = re.sub(r"\D", "", name) or "10"
    if kind.find(own):
        hint = f"Here it is called {own!r}."
    elif f"{stem}_<k>" in kind.catalogue:
        hint = f"Write it with its cutoff, as in '{stem}_{k}'."
    elif "@" in name and int(k) and kind.find(f"{stem}_top_{k}"):
        hint = f"Here it is called '{stem}_top_{k}'."
    elif kind.find(averages[0]):
        hint = f"Say how to average over classes ({listing(averages)}), or use one_vs_all({own!r})."
    elif kind.name == "multiclass" and KINDS["binary"].find(own):
        hint = f"It belongs to .eval.binary. For each class, use one_vs_all({own!r})."
    elif others := [other.name for other in KINDS.values() if other.find(own)]:
        hint = f"It belongs to .eval.{others[0]}."
    elif near := difflib.get_close_matches(name.lower(), known, cutoff=0.4):
        hint = f"The nearest names are {listing(near)}."
    else:
        hint = ""
    raise EvalError(
        f"{name!r} is not a {kind.name} metric. {hint} pe.list_metrics() lists them all."
    )


def _own_name(name: str) -> str:
    """The catalogue's name for a metric that is spelled another way, or else `name` itself."""
    spellings = {_bare(own): own for kind in KINDS.values() for own in kind.catalogue}
    spellings |= {
        other: own for own, others in _KNOWN_ELSEWHERE_AS.items() for other in others.split()
    }
    return name if "<" in name else spellings.get(_bare(name), name)


def _bare(name: str) -> str:
    """A name without case, separators, or the affixes of scikit-learn's functions and scorers."""
    return re.sub(r"^neg_|(score)?(loss)?$", "", re.sub(r"(?<!^neg)[_ -]", "", name.lower()))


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
        (entry.name, kind.name, metric.direction, metric.needs_scores, metric.meaning)
        for kind in KINDS.values()
        for entry in kind.metrics
        for metric in [entry.example]
    ]
    return pl.DataFrame(
        rows, ["name", "task", "direction", "needs_scores", "meaning"], orient="row"
    )
