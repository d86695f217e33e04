"""Laws that any answer must obey. Each takes a `Question` and a log, and asserts."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from prediction_logs import (
    CLASSES,
    Route,
    assert_same,
    id_column,
    make_log,
    metric_names,
    task_of,
    with_holes,
)

from polars_eval.kinds import KINDS as ALL_KINDS


@dataclass
class Question:
    kind: str
    verb: str
    asked: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    arguments: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join(map(str, [self.kind, self.verb, *self.options.values()]))

    def __call__(self, log, by="g", route=("eager",), overall=False, **arguments):
        log = as_items(self.kind, log) if id_column(self.kind) else log
        task = task_of(Route(route[0], log, *route[1:]), self.kind, **self.arguments | arguments)
        options = self.options | ({"overall": True} if overall else {})
        return getattr(task, self.verb)(*self.asked, by=by, **options)


def estimates(result):
    return result.drop("n", "n_missing", "n_empty", "weight", strict=False)


def of_complete_rows(result):
    """Without the columns that unlabelled rows count in; see metrics/test_unlabelled.py."""
    unlabelled = "^(n_missing|selection_rate.*)$"
    in_a_bin = "bin_low" in result.columns
    return result.select(pl.exclude(unlabelled, *["mean_score"] * (not in_a_bin)))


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
    amounts = {"weight": "w"} if id_column(ask.kind) else {"weight": "w", "count": "k"}
    for by, arguments in ("g", {}), (None, amounts):
        expected = ask(log, by, **arguments)
        for way in "lazy", "expression":
            for engine in "in-memory", "streaming":
                assert_same(ask(log, by, (way, engine), **arguments), expected)
        assert_same(ask(log, by, ("expression", "eager"), **arguments), expected)


def whole_weights_are_repeated_rows(ask, log):
    log = log.filter(pl.col("k").sum().over("g") > 0)
    found, expected = ask(log, weight="k"), ask(repeated(log))
    assert_same(estimates(found), estimates(expected), check_dtypes=False)


def counts_are_repeated_rows(ask, log):
    log = log.filter(pl.col("k").sum().over("g") > 0).with_columns(pl.col("w") + 1)
    for weight in None, "w":
        assert_same(ask(log, count="k", weight=weight), ask(repeated(log), weight=weight))


def scaling_the_weights_changes_no_rate(ask, log):
    amounts = (
        "tp",
        "fp",
        "fn",
        "tn",
        "support",
        "count",
        "positives",
        "weight",
        pl.selectors.ends_with("_value"),
    )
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
    assert_same(*map(of_complete_rows, (ask(log), ask(complete))))


def no_rows_give_what_an_incomplete_segment_gives(ask, log):
    for way in "eager", "lazy", "expression":
        assert_same(ask(log.clear(), "g", (way,)), ask(log).clear())
        found, expected = ask(log.clear(), None, (way,)), ask(log).filter(g=-1).drop("g")
        assert_same(*map(of_complete_rows, (found, expected)))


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
        assert_same(alone, together.select("g", *ALL_KINDS[ask.kind].unit.counts, name))


def entry_of(ask, name):
    return ALL_KINDS[ask.kind].find(name)


def catalogue(kind):
    return Question(kind, "metrics", metric_names(kind))


def untidy_log(kind, seed=0):
    """A log with a row for each unit, so that the laws split, repeat and weigh whole units.

    A unit that spans rows has them in the List `items`. The model's columns are then 1, or missing
    where they are to be missing in all its items.
    """
    if (unit := id_column(kind)) is None:
        return with_holes(make_log(kind, seed, rows=150), seed)
    log = make_log(kind, seed, rows=600)
    own = log.drop("g", "w", "k", unit).columns
    units = log.group_by(unit, "g", "w", "k", maintain_order=True).agg(items=pl.struct(own))
    holed = with_holes(units.select("g", "w", "k", **dict.fromkeys(own, 1.0)), seed)
    return holed.with_columns(units["items"].gather(np.arange(holed.height) % units.height))


def as_items(kind, units):
    """An `untidy_log` of units that span rows as a row for each item, in no order."""
    rows = units.with_row_index(id_column(kind)).explode("items", empty_as_null=False)
    own = (pl.col(name) * pl.col("items").struct[name] for name in rows["items"].struct.fields)
    return rows.with_columns(own).drop("items").sample(fraction=1, shuffle=True, seed=0)
