"""`by=pe.Each(...)`, against asking about the rows of each segment on their own."""

from datetime import date

import polars as pl
import polars.selectors as cs
import pytest
from prediction_logs import (
    EVERY_KIND,
    TABLES,
    assert_same,
    binary_task,
    dated_log,
    expression_of,
    task_of,
    watched,
)
from scipy import stats

import polars_eval as pe

SLICINGS = [["region"], ["g"], ["g", "region"]]
EACH = pe.Each("region", "g", ["g", "region"])
LOG = dated_log("binary")
VERBS = [
    *((kind, "metrics", {}) for kind in EVERY_KIND),
    *TABLES,
    ("binary", "pick_threshold", {}),
]
SUMMARY_VERBS = [
    *((kind, "metrics", {}) for kind in EVERY_KIND),
    ("binary", "confusion_matrix", {}),
    ("binary", "threshold_sweep", {"thresholds": 11}),
    ("binary", "pick_threshold", {"thresholds": 11}),
    ("binary", "calibration", {}),
    ("multiclass", "confusion_matrix", {}),
    ("multiclass", "one_vs_all", {}),
]


def by_hand(log, ask, overall=False):
    """What `EACH` should give, from `ask(rows)` of each segment."""

    def labelled(rows, keys, text):
        marks = {name: pl.lit(keys.get(name), log.schema[name]) for name in ("region", "g")}
        marks["segment"] = pl.lit(text)
        if overall:
            marks["is_overall"] = pl.lit(not keys)
        answer = ask(rows)
        return answer.with_columns(**marks).select(*marks, *answer.columns)

    parts = []
    for names in SLICINGS:
        for keys in log.select(names).unique().sort(names, nulls_last=True).to_dicts():
            rows = log.filter(pl.col(name).eq_missing(value) for name, value in keys.items())
            text = " & ".join(f"{name}={value}" for name, value in keys.items())
            parts.append(labelled(rows, keys, text.replace("None", "null")))
    return pl.concat(parts + [labelled(log, {}, "overall")] * overall)


@pytest.mark.parametrize("overall", [False, True])
@pytest.mark.parametrize(("kind", "verb", "options"), VERBS, ids=str)
def test_every_verb_eagerly_and_from_one_lazy_scan(kind, verb, options, overall):
    def ask(rows, **slicing):
        return getattr(task_of(rows.eval, kind, weight="w"), verb)(**options, **slicing)

    log = dated_log(kind)
    expected = by_hand(log, ask, overall)
    assert_same(ask(log, by=EACH, overall=overall), expected)
    source, reads = watched(log)
    query = ask(source, by=EACH, overall=overall)
    assert (query.collect_schema(), reads) == (expected.schema, [])
    assert_same(query.collect(), expected)
    assert len(reads) == 1


@pytest.mark.parametrize(("kind", "verb", "options"), SUMMARY_VERBS, ids=str)
def test_every_verb_of_a_summary(kind, verb, options):
    log = dated_log(kind)
    summary = task_of(log.eval, kind).summarize(by=["day", "g", "region"])
    found = getattr(summary, verb)(**options, by=EACH, overall=True)
    expected = by_hand(log, lambda rows: getattr(task_of(rows.eval, kind), verb)(**options), True)
    assert_same(found.drop("roc_auc_error", strict=False), expected)


def test_intervals():
    def ask(rows, **slicing):
        return binary_task(rows).metrics("recall", "roc_auc", "log_loss", ci=0.9, **slicing)

    assert_same(ask(LOG, by=EACH), by_hand(LOG, ask))


def test_slicings_that_share_no_key_over_many_batches(small_batches):
    log = dated_log("binary", rows=100_000).sort("region", "g")
    source, reads = watched(log)
    found = binary_task(source).metrics("roc_auc", by=pe.Each("region", "g")).collect()
    expected = by_hand(log, lambda rows: binary_task(rows).metrics("roc_auc"))
    assert_same(found, expected.head(6))
    assert len(reads) == 1


def test_compare_adjusts_over_the_segments_of_all_slicings():
    log = dated_log("regression").with_columns(new=0.98 * pl.col("p") + 0.1 * pl.col("k") - 0.2)

    def ask(rows, **slicing):
        return task_of(rows.eval, "regression").compare("new", "mae", "mse", **slicing)

    found, judged = ask(log, by=EACH, overall=True), ["p_adjusted", "verdict"]
    assert_same(found.drop(judged), by_hand(log, ask, overall=True).drop(judged))
    assert_same(ask(log.lazy(), by=EACH, overall=True).collect(), found)
    for _, own in found.filter(~pl.col("is_overall")).group_by("metric"):
        raw = own["p_value"].to_numpy()
        scaled = raw * (16 - stats.rankdata(raw))
        holm = [min(scaled[raw <= p].max(), 1) for p in raw]
        assert own["p_adjusted"].to_list() == pytest.approx(holm)
        assert min(holm) < 1
    whole = found.filter("is_overall")
    assert whole["p_adjusted"].to_list() == whole["p_value"].to_list()


SMALL = pl.DataFrame(
    {"a": ["x", "x", "z", None], "b": [1, 2, 1, 2], "y": [1, 1, 1, 1], "s": [0.9, 0.8, 0.7, 0.1]}
)


def recalls(by, log=SMALL, **options):
    """The keys and the recall. The eager and the lazy result must agree."""
    eager, lazy = (
        binary_task(own).metrics("recall", by=by, **options) for own in (log, log.lazy())
    )
    assert lazy.collect_schema() == eager.schema
    assert_same(lazy.collect(), eager)
    return eager.drop("n", "n_missing")


@pytest.mark.parametrize("summarized", [False, True])
def test_check_names_the_failing_segments_of_every_slicing(summarized):
    task = binary_task(SMALL).summarize(by=["a", "b"]) if summarized else binary_task(SMALL)
    assert task.check(pl.col("recall") >= 0, by=pe.Each("a", "b")).height == 5
    with pytest.raises(pe.CheckFailed, match="2 of 5 segments") as failed:
        task.check(pl.col("recall") > 0.6, by=pe.Each("a", "b"))
    assert failed.value.failures["segment"].to_list() == ["a=null", "b=2"]


def test_check_counts_an_unscored_row_once():
    task = binary_task(SMALL.with_columns(s=pl.Series([0.9, None, 0.9, 0.9])))
    with pytest.raises(pe.CheckFailed, match="\n1 rows have a label but no prediction"):
        task.check(pl.col("recall") > 0.6, by=pe.Each("a", "b"))


def test_the_text_tells_a_null_key_from_one_that_is_not_in_use():
    assert recalls(pe.Each("a", "b"), overall=True).rows() == [
        ("x", None, "a=x", False, 1.0),
        ("z", None, "a=z", False, 1.0),
        (None, None, "a=null", False, 0.0),
        (None, 1, "b=1", False, 1.0),
        (None, 2, "b=2", False, 0.5),
        (None, None, "overall", True, 0.75),
    ]


@pytest.mark.parametrize(
    ("dtype", "order"), [(pl.Enum(["z", "unused", "x"]), "zx"), (pl.Categorical(), "xz")], ids=str
)
def test_keys_keep_their_type_and_order(dtype, order):
    found = recalls(pe.Each("b", "a"), SMALL.cast({"a": dtype}))
    assert found.schema["a"] == dtype
    assert found["a"].to_list() == [None, None, *order, None]
    assert found["segment"].to_list() == ["b=1", "b=2", *(f"a={a}" for a in order), "a=null"]


def test_computed_keys_and_selectors():
    month = pl.date(2027, "b", 1).alias("month")
    found = recalls(pe.Each(month, [cs.string(), month]))
    assert found.columns == ["month", "a", "segment", "recall"]
    assert found.row(1) == (date(2027, 2, 1), None, "month=2027-02-01", 0.5)
    assert found.row(-1) == (date(2027, 2, 1), None, "a=null & month=2027-02-01", 0.0)
    summary = binary_task(SMALL).summarize(by=["a", "b"])
    rolled = summary.metrics("recall", by=pe.Each(month, [cs.string(), month]))
    assert_same(rolled.drop("n", "n_missing"), found)


@pytest.mark.parametrize("empty", [None, []])
def test_an_empty_slicing_is_all_the_data(empty):
    expected = [(None, "overall", 0.75), (1, "b=1", 1.0), (2, "b=2", 0.5)]
    assert recalls(pe.Each(empty, "b")).rows() == expected
    assert recalls(pe.Each(empty)).rows() == [("overall", 0.75)]


def test_a_repeated_slicing_is_answered_once():
    repeated = pe.Each("a", ["a", "b"], pl.col("a"), ["b", "a"], ["a"])
    assert_same(recalls(repeated), recalls(pe.Each("a", ["a", "b"])))


@pytest.mark.parametrize(("kind", "verb", "options"), VERBS, ids=str)
def test_no_rows_give_no_segments(kind, verb, options):
    log = dated_log(kind)
    full, empty = (getattr(task_of(own.eval, kind), verb) for own in (log, log.clear()))
    assert_same(empty(by=EACH, **options), full(by=EACH, **options).clear())


def test_no_rows_still_give_the_overall_row():
    found = recalls(pe.Each("a", "b"), SMALL.clear(), overall=True)
    assert found.rows() == [(None, None, "overall", True, None)]


TASK = binary_task(SMALL)


def applied(by, **options):
    return SMALL.eval.binary("y", score="s", threshold=TASK.pick_threshold(by=by, **options))


ERRORS = {
    "no slicing": (pe.Each, "needs a slicing"),
    "key named segment": (
        lambda: TASK.metrics(by=pe.Each("b", pl.col("a").alias("segment"))),
        r"'segment'.*\.alias",
    ),
    "two keys of one name": (lambda: TASK.metrics(by=pe.Each("b", pl.col("b") > 1)), "two keys"),
    "threshold table": (lambda: applied(pe.Each("a", "b")), "plain by="),
    "threshold table with overall": (lambda: applied(pe.Each("a"), overall=True), "plain by="),
    "misleading key": (lambda: TASK.pick_threshold(by=pe.Each("a", pl.col("b") > 1)), "computed"),
    "gaps": (lambda: TASK.gaps("recall", by=pe.Each("a", "b")), "one slicing"),
    "worst_segments": (lambda: TASK.worst_segments(pe.Each("a", "b"), "recall"), "one slicing"),
    "summarize": (lambda: TASK.summarize(by=pe.Each("a", "b")), "one slicing"),
    "in a list": (lambda: TASK.metrics(by=["a", pe.Each("b")]), "whole of by="),
    "nested": (lambda: TASK.metrics(by=pe.Each(pe.Each("b"))), "whole of by="),
    "not in the summary": (lambda: TASK.summarize(by="a").metrics(by=pe.Each("a", "b")), "keys"),
    "Each on an expression": (lambda: expression_of("binary").metrics(by=EACH), "group_by"),
    "by on an expression": (lambda: expression_of("binary").lift(by="a"), "group_by"),
    "overall on an expression": (lambda: expression_of("binary").lift(overall=True), "group_by"),
}


@pytest.mark.parametrize("case", ERRORS)
def test_errors(case):
    ask, said = ERRORS[case]
    with pytest.raises(pe.EvalError, match=said):
        ask()


def test_a_threshold_table_may_have_a_plain_key_named_segment():
    log = LOG.rename({"region": "segment"})
    picked = binary_task(log).pick_threshold(by=["g", "segment"])
    found = log.eval.binary("y", score="s", threshold=picked).confusion_matrix(by=["g", "segment"])
    assert_same(found, picked.select(found.columns))
