"""ROC, precision-recall, calibration and lift: a coloured line for each segment or class."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style, thinning
from polars_eval.charts.drawing import Drawing
from polars_eval.charts.figure import Figure
from polars_eval.charts.style import tips, unit_axis
from polars_eval.charts.wording import number_text
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.kernel.arrays import ratio
from polars_eval.metrics.metric import Metric
from polars_eval.metrics.ranking import AVERAGE_PRECISION, ROC_AUC
from polars_eval.questions import bins as tables
from polars_eval.questions.bins import Strategy
from polars_eval.questions.question import Answer, SegmentQuestion, for_each_score, frame
from polars_eval.sources.source import Source
from polars_eval.state.problems import BinaryProblem, ClassifierState

FEW_POINTS = 15
"""A curve with at most this many points has a dot on each."""


def roc(source: Source) -> Drawing:
    def marks(base: alt.Chart, _: pl.DataFrame) -> list[alt.Chart]:
        x, y = "False positive rate", "True positive rate"
        curve = base.encode(alt.X("fpr:Q", **unit_axis(x)), alt.Y("tpr:Q", **unit_axis(y)))
        return [style.reference(x=0, y=0, x2=1, y2=1), _path(curve), _dots(curve, fpr=x, tpr=y)]

    figure = Figure("ROC curve", "The dashed line is chance.", marks)
    return figure.of(thinning.ROC, _area("AUC", ROC_AUC))


def pr(source: Source) -> Drawing:
    def marks(base: alt.Chart, _: pl.DataFrame) -> list[alt.Chart]:
        x, y = "Recall", "Precision"
        curve = base.encode(alt.X("recall:Q", **unit_axis(x)), alt.Y("precision:Q", **unit_axis(y)))
        tooltip = tips(None, name="Line") + tips(prevalence="Prevalence")
        chance = base.transform_aggregate(groupby=["name", "prevalence"])
        chance = chance.mark_rule(strokeDash=[4, 4]).encode(y="prevalence:Q", tooltip=tooltip)
        # Steps enclose the average precision; straight lines between the points overstate it.
        steps = _path(curve, interpolate="step-before")
        return [steps, chance, _dots(curve, recall=x, precision=y)]

    note = "Dashed is the prevalence, which chance reaches."
    figure = Figure("Precision and recall", note, marks)
    return figure.of(thinning.PR, _area("AP", AVERAGE_PRECISION))


def _area(label: str, metric: Metric[Any]) -> SegmentQuestion:
    """Each curve's prevalence, and a caption with the area under it."""

    def answer(problem: BinaryProblem) -> Answer:
        table = frame(prevalence=ratio(problem.positives, problem.positives + problem.negatives))
        captions = [f"{label} {number_text(area)}" for area in metric.column(problem)]
        return Answer(None, table.with_columns(caption=pl.Series(captions, dtype=pl.String)))

    return SegmentQuestion("chart", metric.needs, for_each_score(answer), [metric])


def calibration(source: Source, bins: Thresholds = 10, strategy: Strategy = "uniform") -> Drawing:
    def marks(base: alt.Chart, points: pl.DataFrame) -> list[alt.Chart]:
        highest = max([*points["mean_score"], *points["observed_rate"]], default=1)
        top = 1.1 * highest if 0 < highest < style.ZOOM_BELOW else 1
        curve = base.encode(
            alt.X("mean_score:Q", **unit_axis("Mean score", top)),
            alt.Y("observed_rate:Q", **unit_axis("Observed rate", top)),
        )
        largest = max(points["n"], default=1)
        samples = sorted({max(int(float(f"{largest / part:.1g}")), 1) for part in (50, 5, 1.5)})
        size = alt.Size("n:Q").scale(domain=[0, largest], range=[16, 400])
        size = size.legend(
            title="Rows in bin", values=samples, format=",d", symbolFillColor=style.MUTED
        )
        tooltip = tips(None, name="Line") + tips(bin_low="Scores from", bin_high="Scores to")
        tooltip += tips(",", n="Rows")
        tooltip += tips(mean_score="Mean score", observed_rate="Observed rate")
        dots = curve.mark_circle(opacity=0.75).encode(size, tooltip=tooltip)
        return [style.reference(x=0, y=0, x2=top, y2=top), _path(curve, strokeWidth=1), dots]

    figure = Figure("Calibration", "Below the dashes, scores are too high.", marks)
    return figure.of(tables.calibration(source.settings, bins, strategy))


def lift(source: Source, bins: int = 10) -> Drawing:
    verb, weighted = tables.lift(source.settings, bins), source.settings.weighted

    def answer(state: ClassifierState) -> Answer:
        (segment, table), size = verb.answer(state), pl.col("weight" if weighted else "n")
        assert segment is not None
        table = table.with_columns(share=(size.cum_sum() / size.sum()).over(pl.lit(segment)))
        defined = table["cumulative_lift"].is_not_null().to_numpy()
        return Answer(segment[defined], table.filter(defined))

    def marks(base: alt.Chart, points: pl.DataFrame) -> list[alt.Chart]:
        share = f"Share of {'weight' if weighted else 'rows'}, from the top score down"
        heights = alt.Scale(domain=[0, max([1.0, *points["cumulative_lift"]]) * 1.05], nice=True)
        curve = base.encode(
            alt.X("share:Q", axis=style.axis(share, format="%", tickCount=5)).scale(domain=[0, 1]),
            alt.Y("cumulative_lift:Q", axis=style.axis("Cumulative lift"), scale=heights),
        )
        tooltip = tips(None, name="Line", threshold="Threshold")
        tooltip += tips(".1%", share="Share taken", cumulative_gain="Positives found")
        tooltip += tips(cumulative_lift="Cumulative lift", lift="Lift in this bin")
        dots = curve.mark_circle(opacity=1).encode(tooltip=tooltip)
        return [style.reference(y=1), _path(curve), dots]

    figure = Figure("Lift", "The dashed line is chance.", marks)
    return figure.of(SegmentQuestion("chart", verb.needs, answer))


def _path(curve: alt.Chart, **options: Any) -> alt.Chart:
    """A line through the points in the order of their rows, and not of x."""
    line = curve.mark_line(strokeJoin="round", **options)
    path: alt.Chart = line.transform_window(place="row_number()").encode(order="place:Q")
    return path


def _dots(curve: alt.Chart, **titles: str) -> alt.Chart:
    """The dots that carry a curve's tooltips."""
    opacity = alt.OpacityValue(0, condition={"test": f"datum.points <= {FEW_POINTS}", "value": 1})
    tooltip = tips(None, name="Line", threshold="Threshold") + tips(**titles)
    dots: alt.Chart = curve.mark_circle(size=40).encode(opacity, tooltip=tooltip)
    return dots
