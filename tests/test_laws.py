"""Laws that hold for every metric in the catalogue and for every table, on seeded logs."""

from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import polars as pl
import pytest
from prediction_logs import (
    CLASSES,
    KINDS,
    TABLES,
    Route,
    assert_same,
    make_log,
    metric_names,
    task_of,
    with_holes,
)

from polars_eval.kinds import KINDS as ALL_KINDS
from polars_eval.metrics.metric import ANY, mean_loss
from polars_eval.state.needs import RANKING, Loss


@dataclass
class Question:
    kind: str
    verb: str
    asked: list = field(default_factory=list)
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join(map(str, [self.kind, self.verb, *self.options.values()]))

    def __call__(self, log, by="g", route=("eager",), overall=False, **arguments):
        task = task_of(Route(route[0], log, *route[1:]), self.kind, **arguments)
        options = self.options | ({"overall": True} if overall else {})
        return getattr(task, self.verb)(*self.asked, by=by, **options)


def estimates(result):
    return result.drop("n", "n_missing", "weight", strict=False)


def repeated(log):
    return log[np.repeat(np.arange(log.height), log["k"])]


def row_order_and_chunks_do_not_matter(ask, log):
    shuffled = log.sample(fraction=1, shuffle=True, seed=1)
    chunked = pl.concat([log.head(5), *shuffled.iter_slices(17)], rechunk=False).slice(5)
    for weight in None, "w":
        assert_same(ask(chunked, weight=weight), ask(log, weight=weight))


def a_segment_is_evaluated_as_if_alone(ask, log):
    # Weights of very different sizes show any sum that runs across segments.
    log = log.with_columns(pl.col("w") * 1e12 ** -pl.col("g").fill_null(0))
    for weight in None, "w":
        result = ask(log, weight=weight)
        for (g,), segment in log.group_by("g"):
            own = result.filter(pl.col("g").eq_missing(g)).drop("g")
            assert_same(own, ask(segment, None, weight=weight))


def overall_is_all_the_data(ask, log):
    for weight in None, "w":
        own, whole = ask(log, weight=weight), ask(log, None, weight=weight)
        parts = [
            own.select("g", pl.lit(False).alias("is_overall"), pl.exclude("g")),
            whole.select(pl.lit(None, pl.Int64).alias("g"), pl.lit(True).alias("is_overall"), "*"),
        ]
        assert_same(ask(log, overall=True, weight=weight), pl.concat(parts))


def every_route_and_engine_agrees(ask, log):
    for by, arguments in ("g", {}), (None, {"weight": "w", "count": "k"}):
        expected = ask(log, by, **arguments)
        for way in "lazy", "expression":
            for engine in "in-memory", "streaming":
                assert_same(ask(log, by, (way, engine), **arguments), expected)


def whole_weights_are_repeated_rows(ask, log):
    log = log.filter(pl.col("k").sum().over("g") > 0)
    found, expected = ask(log, weight="k"), ask(repeated(log))
    assert_same(estimates(found), estimates(expected), check_dtypes=False)


def counts_are_repeated_rows(ask, log):
    log = log.filter(pl.col("k").sum().over("g") > 0).with_columns(pl.col("w") + 1)
    for weight in None, "w":
        assert_same(ask(log, count="k", weight=weight), ask(repeated(log), weight=weight))


def scaling_the_weights_changes_no_rate(ask, log):
    amounts = "tp", "fp", "fn", "tn", "support", "count", "positives", "weight"
    expected = ask(log, weight="w").drop(*amounts, strict=False)
    for factor in 1e-20, 1e20:
        assert_same(ask(log, weight=pl.col("w") * factor).drop(*amounts, strict=False), expected)


def zero_weights_change_only_n(ask, log):
    log = log.filter(pl.col("w").sum().over("g") > 0)
    found, expected = ask(log, weight="w"), ask(log.filter(pl.col("w") > 0), weight="w")
    assert_same(estimates(found), estimates(expected))


def incomplete_rows_are_left_out(ask, log):
    complete = log.fill_nan(None).drop_nulls(pl.exclude("g"))
    log = log.join(complete, "g", "semi", nulls_equal=True)
    found, expected = ask(log), ask(complete)
    assert_same(found.drop("n_missing", strict=False), expected.drop("n_missing", strict=False))


def no_rows_give_what_an_incomplete_segment_gives(ask, log):
    for way in "eager", "lazy", "expression":
        assert_same(ask(log.clear(), "g", (way,)), ask(log).clear())
        found, expected = ask(log.clear(), None, (way,)), ask(log).filter(g=-1).drop("g")
        assert_same(*(result.drop("n_missing", strict=False) for result in (found, expected)))


LAWS = [
    row_order_and_chunks_do_not_matter,
    a_segment_is_evaluated_as_if_alone,
    overall_is_all_the_data,
    every_route_and_engine_agrees,
    whole_weights_are_repeated_rows,
    counts_are_repeated_rows,
    scaling_the_weights_changes_no_rate,
    zero_weights_change_only_n,
    incomplete_rows_are_left_out,
    no_rows_give_what_an_incomplete_segment_gives,
]


def a_sweep_row_is_metrics_at_that_threshold(ask, log):
    of_counts = [n for n in ask.asked if entry_of(ask, n).needs.only_counts]
    for dtype, thresholds in (pl.Float64, None), (pl.Float32, 11), (pl.Float64, [0.25, 0.6]):
        own = log.head(40).with_columns(pl.col("s").round(1).cast(dtype))
        task = task_of(own.eval, "binary", weight="w")
        sweep = task.threshold_sweep(*of_counts, thresholds=thresholds, by="g")
        for (threshold,), rows in sweep.group_by("threshold"):
            at = replace(ask, asked=of_counts)(own, threshold=threshold, weight="w")
            at = at.join(rows, "g", "semi", nulls_equal=True, maintain_order="left")
            assert_same(rows.select("g", *of_counts), estimates(at))


def ranking_survives_a_monotone_transform(ask, log):
    ask = replace(ask, asked=[name for name in ask.asked if entry_of(ask, name).needs.ranking])
    scores = pl.col("s" if ask.kind == "binary" else CLASSES)
    logit = (scores / (1 - scores)).log()  # infinite at 0 and 1
    for transformed in logit, scores * 550 + 300, scores * 1e-310, scores * 1e-13 + 1:
        assert_same(ask(log.with_columns(transformed), weight="w"), ask(log, weight="w"))


def a_metric_asked_alone_is_the_same(ask, log):
    together = ask(log, weight="w")
    for name in ask.asked:
        alone = replace(ask, asked=[name])(log, weight="w")
        assert_same(alone, together.select("g", "n", "n_missing", name))


def entry_of(ask, name):
    return ALL_KINDS[ask.kind].find(name)


def catalogue(kind):
    return Question(kind, "metrics", metric_names(kind))


def untidy_log(kind, seed=0):
    return with_holes(make_log(kind, seed, rows=150), seed)


def name_of(value):
    return getattr(value, "__name__", None) or str(value)


QUESTIONS = [*map(catalogue, KINDS), *(Question(k, v, options=o) for k, v, o in TABLES)]


@pytest.mark.parametrize("ask", QUESTIONS, ids=str)
@pytest.mark.parametrize("law", LAWS, ids=name_of)
def test_law(law, ask):
    law(ask, untidy_log(ask.kind, seed=LAWS.index(law)))


@pytest.mark.parametrize(
    ("law", "kind"),
    [
        (a_sweep_row_is_metrics_at_that_threshold, "binary"),
        (ranking_survives_a_monotone_transform, "binary"),
        (ranking_survives_a_monotone_transform, "multiclass"),
        *((a_metric_asked_alone_is_the_same, kind) for kind in KINDS),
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
def test_blocks_and_slabs_do_not_matter(ask, request):
    log = with_holes(make_log(ask.kind, rows=400))
    expected = [ask(log, overall=True, weight=weight) for weight in (None, "w")]
    request.getfixturevalue("small_blocks")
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
