"""What a summary keeps, and so which questions it can answer."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass

from polars_eval.errors import EvalError, listing
from polars_eval.inference.bootstrap import of_counts
from polars_eval.inference.intervals import Confidence
from polars_eval.inputs import arguments
from polars_eval.inputs.rows import DISTRIBUTION, PREDICTIONS, PROBABILITIES
from polars_eval.inputs.spec import Settings
from polars_eval.inputs.thresholds import Grid, Thresholds
from polars_eval.metrics import catalogue, request
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.multiclass import per_class_needs
from polars_eval.metrics.probability import PROBABILITY, TEN_BINS
from polars_eval.state import moments
from polars_eval.state.needs import (
    BIN_SCORES,
    CLUSTERS,
    SCORES,
    UNSCORED,
    VALUES,
    Loss,
    Moment,
    Needs,
    Peak,
    PerClass,
    ScoreBins,
)

TOP_K = 5
"""`top_<k>_accuracy` is kept up to this k, and beyond it on request."""


@dataclass(frozen=True)
class Contents:
    """Two summaries merge only where these are equal."""

    settings: Settings
    thresholds: int | list[float] | None
    score_bins: int | None
    metrics: list[str]

    @classmethod
    def of(
        cls, settings: Settings, thresholds: Thresholds, score_bins: int, metrics: Iterable[str]
    ) -> Contents:
        extra = request.resolve(settings, arguments.as_list(metrics), ())
        _require_no_ranking(extra)
        names = sorted({part.name for metric in extra for part in metric.named})
        grid = Grid.of(thresholds)
        bins = 1 << (arguments.integer("score_bins", score_bins, 1) - 1).bit_length()
        if not settings.has_scores:
            return cls(settings, None, None, names)
        return cls(
            settings, len(grid.edges) if grid.spans_probabilities else list(grid.edges), bins, names
        )

    @property
    def grid(self) -> Grid:
        """The user's thresholds, and the edges of the default calibration bins."""
        own = () if self.thresholds is None else Grid.of(self.thresholds).edges
        return Grid(tuple(sorted({*own, *TEN_BINS.edges})))

    @property
    def needs(self) -> Needs:
        settings, confidence = self.settings, Confidence.of(0.95)
        names = list(self.metrics)
        if settings.scored is not None:
            names += [f"top_{k}_accuracy" for k in range(1, TOP_K + 1)]
        metrics = request.resolve(settings, names, ()) + [
            entry
            for entry in catalogue.CATALOGUE[settings.kind].values()
            if isinstance(entry, Metric)
            and (settings.has_scores or not catalogue.needs_scores(settings.kind, entry))
        ]
        metrics = [metric for metric in metrics if SCORES not in metric.needs]
        needs: set[Hashable] = {
            UNSCORED,
            PREDICTIONS,
            *request.needs_of(metrics),
            *confidence.needs(metrics),
        }
        if settings.scored is not None:
            binary = [entry for entry in PROBABILITY if isinstance(entry, Metric)]
            needs |= per_class_needs(request.needs_of(binary) | confidence.needs(binary))
        if self.score_bins is not None:
            needs |= {
                self.grid,
                BIN_SCORES,
                PROBABILITIES,
                DISTRIBUTION,
                ScoreBins(self.score_bins.bit_length() - 1),
            }
            needs -= {TEN_BINS}
        return frozenset(needs)

    def require_same(self, other: Contents) -> None:
        own, theirs = ({**asdict(c.settings), **c.settings.names, **vars(c)} for c in (self, other))
        differences = [
            f"{name}: {own.get(name)!r} against {theirs.get(name)!r}"
            for name in own | theirs
            if name not in ("settings", "names") and own.get(name) != theirs.get(name)
        ]
        if differences:
            raise EvalError(
                f"These summaries differ in their settings ({'; '.join(differences[:3])}), so they "
                "cannot be merged. Summarize both with the same task and arguments."
            )


def require_answerable(needs: Needs, metrics: Sequence[Metric], measures: Sequence[str]) -> None:
    """`measures` are the columns of the summary's cells."""
    _require_no_ranking(metrics)
    if needs & {VALUES, CLUSTERS}:
        resampled = [
            metric.name for metric in metrics if metric.form is None and not of_counts(metric)
        ]
        what = f"the interval of {listing(resampled)}" if resampled else "this pe.Bootstrap"
        raise EvalError(
            f"A summary has no rows to resample, and {what} takes them. Ask the task itself, "
            "or use ci=0.95 with metrics of counts, mean losses or a binary roc_auc."
        )
    if SCORES in needs and not any(SCORES in metric.needs for metric in metrics):
        raise EvalError("A summary does not keep every score. Ask the task itself for this result.")
    for metric in metrics:
        for need in metric.needs:
            name = _measure(need)
            if name is not None and name not in measures and f"{name} 0" not in measures:
                raise EvalError(
                    f"This summary cannot answer {metric.name!r}. Keep it with "
                    f"summarize(metrics=[{metric.name!r}]), or ask the task itself."
                )


def _measure(need: Hashable) -> str | None:
    match need:
        case Loss(name) | PerClass(Loss(name)):
            return f"sum {name}"
        case Peak(name):
            return f"max {name}"
        case Moment(letters):
            return moments.MOMENT + letters
    return None


def _require_no_ranking(metrics: Sequence[Metric]) -> None:
    parts = [part for metric in metrics for part in metric.named]
    if ranked := [part.name for part in parts if SCORES in part.needs and part.error is None]:
        raise EvalError(
            f"A summary cannot answer {listing(ranked)}, which takes every row in order. "
            "Ask the task itself."
        )
