"""The laws hold for every metric in the catalogue and for every table, on seeded logs."""

from dataclasses import replace
from itertools import count

import polars as pl
import pytest
from laws import (
    LAWS,
    Question,
    a_metric_asked_alone_is_the_same,
    a_segment_is_evaluated_as_if_alone,
    a_sweep_row_is_metrics_at_that_threshold,
    catalogue,
    counts_are_repeated_rows,
    every_route_and_engine_agrees,
    incomplete_rows_are_left_out,
    no_rows_give_what_an_incomplete_segment_gives,
    overall_is_all_the_data,
    ranking_survives_a_monotone_transform,
    repeated,
    row_order_and_chunks_do_not_matter,
    scaling_the_weights_changes_no_rate,
    untidy_log,
    whole_weights_are_repeated_rows,
    zero_weights_change_only_n,
)
from prediction_logs import (
    EVERY_KIND,
    KINDS,
    TABLES,
    assert_same,
    make_log,
    metric_names,
    with_holes,
)

from polars_eval.kinds import KINDS as ALL_KINDS
from polars_eval.metrics.metric import ANY, mean_loss
from polars_eval.state.needs import RANKING, Loss


def name_of(value):
    return getattr(value, "__name__", None) or str(value)


QUESTIONS = [*map(catalogue, KINDS), *(Question(k, v, options=o) for k, v, o in TABLES)]


@pytest.mark.parametrize("ask", QUESTIONS, ids=str)
@pytest.mark.parametrize("law", LAWS, ids=name_of)
def test_law(law, ask):
    law(ask, untidy_log(ask.kind, seed=LAWS.index(law)))


@pytest.mark.parametrize("empty", ["skip", "zero"])
@pytest.mark.parametrize("law", [a for a in LAWS if a is not counts_are_repeated_rows], ids=name_of)
def test_law_of_queries(law, empty):
    """A retrieval task takes no `count`."""
    ask = replace(catalogue("retrieval"), arguments={"empty": empty})
    law(ask, untidy_log("retrieval", seed=LAWS.index(law)))


@pytest.mark.parametrize(
    ("law", "kind"),
    [
        (a_sweep_row_is_metrics_at_that_threshold, "binary"),
        (ranking_survives_a_monotone_transform, "binary"),
        (ranking_survives_a_monotone_transform, "multiclass"),
        *((a_metric_asked_alone_is_the_same, kind) for kind in EVERY_KIND),
    ],
    ids=name_of,
)
def test_law_of_metrics(law, kind):
    law(catalogue(kind), untidy_log(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_each_metric_as_an_expression_of_its_own(kind):
    """Alone, a metric of counts or sums becomes Polars aggregates, and gathers no rows."""
    log, names = untidy_log(kind), metric_names(kind)
    for arguments in {}, {"weight": "w", "count": "k"}:
        expected = catalogue(kind)(log, **arguments)
        for name in names[:: 9 if kind == "multiclass" else 1]:
            found = Question(kind, "metrics", [name])(log, route=("expression",), **arguments)
            assert_same(found, expected.select("g", "n", "n_missing", name))


@pytest.mark.parametrize("ask", QUESTIONS, ids=str)
@pytest.mark.parametrize("way", ["small_blocks", "spilling"])
def test_blocks_and_spilling_do_not_matter(ask, way, request):
    log = with_holes(make_log(ask.kind, rows=400))
    expected = [ask(log, overall=True, weight=weight) for weight in (None, "w")]
    request.getfixturevalue(way)
    for weight, whole in zip((None, "w"), expected, strict=True):
        assert_same(ask(log, overall=True, weight=weight), whole)


@pytest.mark.parametrize("ask", QUESTIONS, ids=str)
def test_many_batches_of_many_rows_equal_their_counts(ask, small_batches):
    """Sorted, so that batches differ in their segments, classes and missing values."""
    log = pl.concat([make_log(ask.kind, rows=150), untidy_log(ask.kind).with_columns(g=-pl.col.g)])
    log = log.with_columns(k=pl.col("k") * 100 + 100).sort("g", "y", descending=True)
    for weight in None, "w":
        expected = ask(log, overall=True, weight=weight, count="k")
        found = ask(repeated(log), "g", ("lazy",), overall=True, weight=weight)
        assert_same(found, expected)


def binary_like(name, formula):
    return replace(
        ALL_KINDS["binary"].catalogue[name], name="broken", formula=formula, range=ANY, form=None
    )


def of_rows(value):
    return mean_loss("broken", "", Loss("broken", value), range=ANY)


CALLS = count()
BROKEN = [
    (row_order_and_chunks_do_not_matter, of_rows(lambda rows: rows.score.first() + 0 * rows.score)),
    (a_segment_is_evaluated_as_if_alone, binary_like("recall", lambda c: c.tp / c.total.sum())),
    (overall_is_all_the_data, of_rows(lambda rows: rows.score - rows.score.median() ** 2)),
    (every_route_and_engine_agrees, binary_like("recall", lambda c: c.tp + next(CALLS))),
    (whole_weights_are_repeated_rows, binary_like("recall", lambda c: c.tp / c.n)),
    (counts_are_repeated_rows, of_rows(lambda rows: rows.score / rows.score.len())),
    (scaling_the_weights_changes_no_rate, binary_like("recall", lambda c: c.tp / (c.total + 1e-9))),
    (zero_weights_change_only_n, binary_like("recall", lambda c: c.tp / c.n)),
    (incomplete_rows_are_left_out, binary_like("recall", lambda c: c.tp / (c.n + c.n_missing))),
    (no_rows_give_what_an_incomplete_segment_gives, binary_like("recall", lambda c: c.n_missing)),
    (a_sweep_row_is_metrics_at_that_threshold, binary_like("recall", lambda c: c.tp.cumsum())),
    (
        ranking_survives_a_monotone_transform,
        replace(own := of_rows(lambda rows: rows.score), needs=own.needs | RANKING),
    ),
]


@pytest.mark.parametrize(("law", "metric"), BROKEN, ids=[law.__name__ for law, _ in BROKEN])
def test_a_broken_metric_fails_the_law(law, metric, monkeypatch):
    monkeypatch.setitem(ALL_KINDS["binary"].catalogue, "broken", metric)
    with pytest.raises(AssertionError, match="broken"):
        law(catalogue("binary"), untidy_log("binary"))
