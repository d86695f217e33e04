"""ROC, precision-recall, calibration and lift: a coloured line for each segment or class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.figure import Figure, Legend
from polars_eval.charts.lines import CLASS, Lines
from polars_eval.charts.segments import SEGMENT, Segments
from polars_eval.charts.style import Chart, text_tip, tip, unit_axis
from polars_eval.charts.subject import Subject
from polars_eval.charts.thinning import thinned
from polars_eval.inputs.segments import By
from polars_eval.inputs.thresholds import Thresholds
from polars_eval.tables.bins import Strategy

FEW_POINTS = 15
"""A curve with no more points than this shows them."""

THRESHOLD = text_tip("threshold", "Threshold")
NAME = text_tip("name", "Line")


def roc(subject: Subject, by: By) -> Chart:
    lines = Lines.of(subject, "roc", by)

    def tabulate(segments: Segments) -> pl.DataFrame:
        progress = (pl.col("fpr") + pl.col("tpr")) / 2
        return thinned(segments.ask("roc_curve"), progress, lines=lines.count)

    def draw(base: alt.Chart) -> list[alt.Chart]:
        curve = base.encode(
            alt.X("fpr:Q", **unit_axis("False positive rate")),
            alt.Y("tpr:Q", **unit_axis("True positive rate")),
        )
        tips = [THRESHOLD, tip("fpr", "False positive rate"), tip("tpr", "True positive rate")]
        return [style.reference(x=0, y=0, x2=1, y2=1), _path(curve), _hover(curve, tips)]

    points = lines.table(tabulate)
    areas = lines.table(lambda segments: segments.ask("metrics", "roc_auc"))
    figure = Figure(lines, points, draw, Legend("AUC", "roc_auc", areas))
    return figure.chart("ROC curve", "The dashed line is chance.")


def pr(subject: Subject, by: By) -> Chart:
    lines = Lines.of(subject, "pr", by)

    def tabulate(segments: Segments) -> pl.DataFrame:
        return thinned(segments.ask("pr_curve"), pl.col("recall"), "precision", lines=lines.count)

    def draw(base: alt.Chart) -> list[alt.Chart]:
        curve = base.encode(
            alt.X("recall:Q", **unit_axis("Recall")), alt.Y("precision:Q", **unit_axis("Precision"))
        )
        chance = (
            base.transform_aggregate(groupby=["name", "prevalence"])
            .mark_rule(strokeDash=[4, 4])
            .encode(y="prevalence:Q", tooltip=[NAME, tip("prevalence", "Prevalence")])
        )
        tips = [THRESHOLD, tip("recall", "Recall"), tip("precision", "Precision")]
        # Steps enclose the average precision; straight lines between the points overstate it.
        return [_path(curve, interpolate="step-before"), chance, _hover(curve, tips)]

    points = lines.table(tabulate)
    areas = lines.table(lambda s: s.ask("metrics", "average_precision", "prevalence"))
    figure = Figure(lines, points, draw, Legend("AP", "average_precision", areas))
    return figure.chart("Precision and recall", "Dashed is the prevalence, which chance reaches.")


def calibration(subject: Subject, by: By, bins: Thresholds, strategy: Strategy) -> Chart:
    lines = Lines.of(subject, "calibration", by)
    points = lines.table(lambda segments: segments.ask("calibration", bins, strategy))
    highest = max([*points["mean_score"], *points["observed_rate"]], default=1)
    top = 1.1 * highest if 0 < highest < style.RARE else 1
    largest = max(points["n"], default=1)
    sizes = alt.Scale(domain=[0, largest], range=[16, 400])
    samples = sorted({max(int(float(f"{largest / part:.1g}")), 1) for part in (50, 5, 1.5)})
    legend = alt.Legend(
        title="Rows in bin", values=samples, format=",d", symbolFillColor=style.MUTED
    )

    def draw(base: alt.Chart) -> list[alt.Chart]:
        curve = base.encode(
            alt.X("mean_score:Q", **unit_axis("Mean score", top)),
            alt.Y("observed_rate:Q", **unit_axis("Observed rate", top)),
        )
        tips = [
            NAME,
            tip("bin_low", "Scores from"),
            tip("bin_high", "Scores to"),
            tip("n", "Rows", ","),
            tip("mean_score", "Mean score"),
            tip("observed_rate", "Observed rate"),
        ]
        dots = curve.mark_circle(opacity=0.75).encode(
            size=alt.Size("n:Q", scale=sizes, legend=legend), tooltip=tips
        )
        return [style.reference(x=0, y=0, x2=top, y2=top), _path(curve, strokeWidth=1), dots]

    return Figure(lines, points, draw).chart(
        "Calibration", "Below the dashes, scores are too high."
    )


def lift(subject: Subject, by: By, bins: int) -> Chart:
    lines = Lines.of(subject, "lift", by)
    weighted = subject.settings.weighted
    size = pl.col("weight" if weighted else "n")
    points = (
        lines.table(lambda segments: segments.ask("lift", bins))
        .with_columns(share=(size.cum_sum() / size.sum()).over(SEGMENT, CLASS))
        .drop_nulls("cumulative_lift")
    )
    share = f"Share of {'weight' if weighted else 'rows'}, from the top score down"
    heights = alt.Scale(domain=[0, max([1.0, *points["cumulative_lift"]]) * 1.05], nice=True)

    def draw(base: alt.Chart) -> list[alt.Chart]:
        curve = base.encode(
            alt.X("share:Q", axis=style.axis(share, format="%", tickCount=5)).scale(domain=[0, 1]),
            alt.Y("cumulative_lift:Q", axis=style.axis("Cumulative lift"), scale=heights),
        )
        tips = [
            NAME,
            THRESHOLD,
            tip("share", "Share taken", ".1%"),
            tip("cumulative_gain", "Positives found", ".1%"),
            tip("cumulative_lift", "Cumulative lift"),
            tip("lift", "Lift in this bin"),
        ]
        return [
            style.reference(y=1),
            _path(curve),
            curve.mark_circle(opacity=1).encode(tooltip=tips),
        ]

    return Figure(lines, points, draw).chart("Lift", "The dashed line is chance.")


def _path(curve: alt.Chart, **options: Any) -> alt.Chart:
    line = curve.mark_line(strokeJoin="round", **options)
    path: alt.Chart = line.transform_window(place="row_number()").encode(order="place:Q")
    return path


def _hover(curve: alt.Chart, tips: Sequence[alt.Tooltip]) -> alt.Chart:
    opacity = alt.when(alt.datum.points <= FEW_POINTS).then(alt.value(1)).otherwise(alt.value(0))
    dots: alt.Chart = curve.mark_circle(size=40).encode(opacity=opacity, tooltip=[NAME, *tips])
    return dots
