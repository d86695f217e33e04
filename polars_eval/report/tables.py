"""The report's tables, as rows of plain text with the numbers that they sort by."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.charts import wording
from polars_eval.charts.segments import Slicing
from polars_eval.charts.wording import count_text, estimate_texts, share_text, value_text
from polars_eval.inputs.models import MODEL
from polars_eval.kernel.arrays import as_series
from polars_eval.metrics.metric import Metric
from polars_eval.report import sentences
from polars_eval.report.checks import facts
from polars_eval.report.checks.labels import LEFT_OUT
from polars_eval.report.differences import Difference
from polars_eval.report.study import Study
from polars_eval.sources.changes import Part
from polars_eval.sources.source import Names

MOST_ROWS = 200
ROWS_IN_VIEW = 12
"""A longer table scrolls, so the rows that matter most come first."""
MOST_CONFUSIONS = 10


class Heading(NamedTuple):
    text: str
    meaning: str = ""
    is_key: bool = False


class Cell(NamedTuple):
    text: str
    order: float | None
    """What the column sorts by. An undefined value has None, and goes last."""
    small_print: str = ""
    """Its interval, or the share behind a count."""
    difference: Difference | None = None
    """How the cell differs from the rest, or from the reference, if it is marked."""


@dataclass(frozen=True)
class Table:
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()


def _keys(*names: str) -> list[Heading]:
    return [Heading(name, is_key=True) for name in names]


def _headings(metrics: Iterable[Metric[Any]]) -> list[Heading]:
    return [Heading(metric.name, wording.meaning_text(metric)) for metric in metrics]


def _estimate(row: dict[str, Any], name: str, difference: Difference | None = None) -> Cell:
    value, interval = estimate_texts(row, name)
    order = row[name] if row[name] is not None and math.isfinite(row[name]) else None
    return Cell(value, None if order is None else float(order), interval, difference)


def _count(count: float) -> Cell:
    return Cell(count_text(count), count)


def estimates(study: Study, names: Names, model: int) -> pl.DataFrame:
    """The counts and the metrics with their intervals, in each segment of a slicing."""
    state = study.states(names)[model]
    columns = {name: m.column(state) for name, m in study.unit.counts.items()}
    for metric in study.metrics:
        columns[metric.name] = metric.column(state)
        if study.confidence is not None and metric.name not in study.unit.counts:
            _, low, high, error, *_ = study.reading(metric, names, model).values
            for end, values in ("_low", low - error), ("_high", high + error):
                columns[metric.name + end] = as_series(end, values.clip(*metric.range))
    return pl.DataFrame(columns)


def cards(study: Study) -> list[tuple[Heading, Cell]]:
    row = estimates(study, (), 0).row(0, named=True)
    cells = (_estimate(row, metric.name) for metric in study.metrics)
    return list(zip(_headings(study.metrics), cells, strict=True))


def of_segments(study: Study, slicing: Slicing, differences: Iterable[Difference]) -> Table:
    """A row for each segment and model. With no keys, that is a row for each model."""
    names, several = tuple(slicing.names), len(study.models) > 1
    segments = slicing.largest(MOST_ROWS)
    marks = {
        (each.metric.name, each.model, each.scope.number): each
        for each in differences
        if each.scope.names == names and not each.is_slight
    }
    models = range(len(study.source.models))
    tables = [estimates(study, names, model) for model in models]
    counts = [n for n in study.unit.counts if names and (n == "n" or tables[0][n].sum())]
    left_out = LEFT_OUT.estimate(study.states(names)[0])
    # A key sorts by its rank, so that numbers, dates and Enums keep their own order.
    ranks = [_ranks(key) for key in segments.keys]
    rows, notes = [], list(segments.cut_note)
    shown = list(enumerate(np.flatnonzero(segments.chosen).tolist()))
    worse = {each.scope.number for each in marks.values() if each.verdict == "worse"}
    if worse and len(shown) * len(models) > ROWS_IN_VIEW:
        shown.sort(key=lambda each: each[1] not in worse)
        notes.append("The segments that do worse come first.")
    for place, number in shown:
        values = segments.keys.row(place) if names else ()
        keys = [Cell(value_text(v), rank[place]) for v, rank in zip(values, ranks, strict=True)]
        for model in models:
            row = tables[model].row(number, named=True)
            cells = [*keys, *([Cell(study.models[model], model)] if several else [])]
            for name in counts:
                cell = _count(row[name])
                if name == "n_missing":  # Its test is of the share, so that is shown too.
                    mark = marks.get((LEFT_OUT.name, 0, number))
                    cell = cell._replace(small_print=share_text(left_out[number]), difference=mark)
                cells.append(cell)
            own = (
                _estimate(row, m.name, marks.get((m.name, model, number))) for m in study.metrics
            )
            rows.append([*cells, *own])
    words = {"n": study.unit.plural, "n_missing": "left out", "n_empty": "none relevant"}
    headings = _keys(*names, *[MODEL] * several)
    headings += [Heading(words.get(name, name).capitalize()) for name in counts]
    if marks:
        neither = " Grey is just different."
        notes.append(
            "▲ and ▼ mark a value that is clearly higher or lower than that of the other segments "
            "together. Red is worse, and blue is better."
            + neither
            * any(each.verdict == "other" for each in marks.values())
        )
    return Table([*headings, *_headings(study.metrics)], rows, notes)


def _ranks(key: pl.Series) -> list[float | None]:
    return key.to_frame("key").select(pl.struct("key").rank("dense"))["key"].to_list()


def of_classes(study: Study, whole: Slicing) -> Table | None:
    if study.classes is None:
        return None
    every, metrics = study.classes
    classes, notes = whole.largest_classes(every, MOST_ROWS)
    rows = [
        [
            Cell(row["name"], place),
            _count(row["support"]),
            *(_estimate(row, m.name) for m in metrics),
        ]
        for place, row in enumerate(classes.iter_rows(named=True))
    ]
    if len(rows) > ROWS_IN_VIEW and whole.notable_classes:
        rows.sort(key=lambda cells: cells[0].text not in whole.notable_classes)
        notes.append("The classes that a finding names come first.")
    headings = [*_keys(study.settings.names["actual"]), Heading("Support"), *_headings(metrics)]
    return Table(headings, rows, notes + _of_leader(study))


def of_confusions(study: Study) -> Table | None:
    if (table := facts.confusions(study)) is None:
        return None
    top = table.head(MOST_CONFUSIONS)
    ranks = {role: _ranks(top[role]) for role in ("actual", "predicted")}
    rows = [
        [
            *(Cell(value_text(row[role]), rank[place]) for role, rank in ranks.items()),
            _count(row["count"]),
            *(Cell(share_text(row[name]), row[name]) for name in ("share", "of_mistakes")),
        ]
        for place, row in enumerate(top.iter_rows(named=True))
    ]
    count = "Weight" if study.settings.weighted else "Rows"
    numbers = map(Heading, [count, "Of the actual class", "Of all mistakes"])
    notes = wording.largest_note(top.height, table.height, "confusions") + _of_leader(study)
    return Table([*_keys("Actual", "Predicted"), *numbers], rows, notes)


def _of_leader(study: Study) -> list[str]:
    model = sentences.of_model(study, study.leader)
    return [f"These figures are{model}."] if model else []


def _change(row: dict[str, Any], difference: Difference | None) -> Cell:
    """A change and its ends, with their signs, to the decimals that the interval's width needs."""
    value, low, high = row["difference"], row["low"], row["high"]
    if None in (value, low, high) or not 1e-6 < high - low < 1e12:
        ends = {"difference_low": low, "difference_high": high}
        return _estimate(row | ends, "difference", difference)
    style = f"+,.{max(1 - math.floor(math.log10(high - low)), 0)}f"
    return Cell(f"{value:{style}}", value, f"{low:{style}} to {high:{style}}", difference)


def of_changes(study: Study, parts: Iterable[Part], differences: Iterable[Difference]) -> Table:
    """Each metric of all the data, against the reference."""
    marks = {(e.metric.name, e.model): e for e in differences if not e.scope.names}
    several, rows = len(study.models) > 1, []
    for part in (part for part in parts if not part.names):
        for place, row in enumerate(part.table.iter_rows(named=True)):
            mark = marks.get((row["metric"], part.model))
            verdict = row["verdict"] or wording.NO_TEST
            verdict = f"slightly {verdict}" if mark and mark.is_slight else verdict
            rows.append(
                [
                    Cell(row["metric"], place),
                    *([Cell(study.models[part.model], part.model)] if several else []),
                    *(_estimate(row, name) for name in ("reference", "current")),
                    _change(row, mark if mark and not mark.is_slight else None),
                    Cell(verdict, row["p_adjusted"]),
                ]
            )
        sizes = (study.unit.counted(part.table[name][0]) for name in ("n_reference", "n"))
        note = "The reference has {}, and the current data {}.".format(*sizes)
    numbers = map(Heading, ["Reference", "Current", "Difference", "Verdict"])
    return Table([*_keys("Metric", *[MODEL] * several), *numbers], rows, [note, wording.ADJUSTED])
