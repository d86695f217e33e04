"""Which rows make a query, what it must not vary in, and untidy columns."""

import tracemalloc
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from prediction_logs import assert_same, dated_log, make_log, task_of, watched
from retrieval_references import NAMES, of_log

import polars_eval as pe

LOG = make_log("retrieval")
Q = pl.col("q")


def ask(namespace, names=(), by=None, **arguments):
    return task_of(namespace, "retrieval", **arguments).metrics(names, by=by)


IDS = {
    "text": pl.format("query {}", Q),
    "Categorical": Q.cast(pl.String).cast(pl.Categorical),
    "Enum": Q.cast(pl.String).cast(pl.Enum([str(q) for q in range(99, -1, -1)])),
    "negative": (-Q).cast(pl.Int8),
    "far apart": Q.cast(pl.UInt64) + pl.lit(2**64 - 100, pl.UInt64),
    "hashed": Q.hash(),
    "float": Q / 4,
    "Decimal": Q.cast(pl.Decimal(10, 2)),
    "Date": Q.cast(pl.Date),
    "Datetime": datetime(2026, 1, 1) + Q * timedelta(seconds=1),
    "Binary": Q.cast(pl.String).cast(pl.Binary),
    "List": pl.concat_list(Q // 5, Q % 5),
    "Struct": pl.struct(a=Q // 5, b=Q % 5),
    "two columns": [Q // 5, Q % 5],
    "a column twice": ["q", "q"],
    "nulls in one of two": [Q // 5, (Q % 5).cast(pl.String).replace("0", None)],
}


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("ids", IDS)
def test_ids_of_any_type(on, ids, in_order):
    log = LOG.sort("q") if in_order else LOG
    assert_same(ask(on(log), by="g", query=IDS[ids]), ask(LOG.eval, by="g"))


@pytest.mark.parametrize("ids", IDS)
def test_a_summary_samples_ids_of_any_type(ids):
    def summary(rows):
        return task_of(rows.eval, "retrieval", query=IDS[ids]).summarize()

    low, high = summary(LOG.filter(Q < 20)), summary(LOG.filter(Q >= 20))
    assert_same((low + high).metrics(), ask(LOG.eval))
    with pytest.raises(pe.EvalError, match="share queries"):
        low + summary(LOG.filter(Q >= 19))


def test_a_selector_names_the_query():
    log = LOG.with_columns(id_a=Q // 5, id_b=Q % 5)
    assert_same(ask(log.eval, query=pl.selectors.starts_with("id_")), ask(LOG.eval))


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_row_with_no_id_is_left_out(on, missing):
    log = LOG.with_columns(q=pl.when(Q % 7 == 3).then(missing).otherwise(1.0 * Q))
    expected = ask(LOG.filter(Q % 7 != 3).eval, by="g", weight="w")
    lost = LOG.group_by("g").agg(n_missing=(Q % 7 == 3).sum().cast(pl.Int64)).sort("g")
    assert_same(ask(on(log), by="g", weight="w"), expected.with_columns(lost["n_missing"]))
    assert ask(on(LOG.with_columns(q=None))).row(0)[:4] == (0, LOG.height, 0, None)


@pytest.mark.parametrize("column", ["y", "s", "w"])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Null])
def test_a_column_of_nulls(on, column, dtype):
    found = ask(on(LOG.with_columns(pl.lit(None, dtype).alias(column))), NAMES, weight="w")
    assert found.row(0) == (0, LOG["q"].n_unique(), 0, *[None] * len(NAMES))


NUMBERS = [pl.UInt8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(9, 1)]


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_numbers_of_any_type(on, dtype):
    log = LOG.with_columns(s=(pl.col("s") * 10 + 50).round(), place=(50 - pl.col("s") * 10).round())
    typed, expected = log.cast(dict.fromkeys(["y", "s", "k", "place"], dtype)), of_log(log, "k")
    for order in {}, {"score": None, "rank": "place"}:
        found = ask(on(typed), NAMES, weight="k", **order)
        assert found.row(0, named=True) == pytest.approx(expected)


def test_odd_column_names(on):
    names = {"y": "*", "q": "", "s": "^s$", "w": "items", "g": "query type"}
    task = on(LOG.rename(names)).retrieval("*", query="", score="^s$", weight="items")
    assert_same(
        task.metrics(by="query type"), ask(LOG.eval, by="g", weight="w").rename(names, strict=False)
    )


def test_the_rows_of_a_query_may_lie_in_any_batch_or_file(small_batches, tmp_path):
    log = make_log("retrieval", rows=70_000)
    for index, part in enumerate(log.iter_slices(30_000)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    expected = ask(log.sort("q").eval, by="g")
    assert_same(ask(pl.scan_parquet(tmp_path).eval, by="g").collect(), expected)
    source, reads = watched(log)
    query = ask(source.eval, by="g")
    assert (query.collect_schema(), reads) == (expected.schema, [])
    assert_same(query.collect(), expected)
    assert reads == [["g", "q", "s", "y"]]


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_with_no_query_each_group_is_one(engine):
    metrics = pl.col("y").eval.retrieval(score="s").metrics("n", "n_missing", "n_empty", NAMES)
    expected = ask(LOG.eval, NAMES, by="q")
    assert_same(LOG.lazy().group_by("q").agg(metrics).sort("q").collect(engine=engine), expected)
    spread = LOG.lazy().select("q", metrics.over("q")).collect(engine=engine)
    assert_same(spread, LOG.select("q").join(expected, "q", maintain_order="left"))
    assert_same(LOG.select(metrics), ask(LOG.eval, NAMES, query=pl.lit(1)))


def test_a_group_of_an_expression_is_the_whole_data():
    """So a query that spans two groups is a query in each."""
    log = LOG.with_columns(half=pl.int_range(pl.len()) % 2)
    metrics = pl.col("y").eval.retrieval(query="q", score="s").metrics("n", "ndcg")
    expected = ask(log.eval, "ndcg", by="half", query=["q", "half"]).select("half", "n", "ndcg")
    assert_same(log.group_by("half").agg(metrics).sort("half"), expected)


ASK_WITH = {
    "key": lambda task: task().metrics(by="x"),
    "one of several keys": lambda task: task().metrics(by=pe.Each("g", "x")),
    "weight": lambda task: task(weight="x").metrics(),
    "cluster": lambda task: task(cluster="x").metrics(),
    "the bootstrap's cluster": lambda task: task().metrics(ci=pe.Bootstrap(0.9, 9, cluster="x")),
    "search": lambda task: task().worst_segments(["g", "x"], "mrr"),
    "summary": lambda task: task().summarize(by="x"),
    "time": lambda task: task().changes(task(), time="x"),
    "holding": lambda task: task().changes(task(), holding="x"),
}


@pytest.mark.parametrize("other", [2, None])
@pytest.mark.parametrize("case", ASK_WITH)
def test_what_varies_within_a_query_is_refused_and_the_fix_works(case, other):
    log = LOG.with_columns(x=pl.Series([1] * LOG.height).scatter(LOG["q"].arg_min(), other))
    with pytest.raises(
        pe.EvalError, match=r"'x' varies within the query 0.*query=\[\"q\", \"x\"\]"
    ):
        ASK_WITH[case](lambda **given: task_of(log.eval, "retrieval", **given))
    log = log.with_columns(pl.col("x").fill_null(3)) if "cluster" in case else log
    ASK_WITH[case](lambda **given: task_of(log.eval, "retrieval", query=["q", "x"], **given))


def test_keys_of_any_type_are_carried_to_the_query():
    log = dated_log("retrieval").with_columns(
        price=pl.lit(Decimal("1.5")) * pl.col("g"),
        share=pl.col("g") / pl.col("g"),
        pair=pl.struct("g", late=pl.col("day") > date(2024, 1, 4)),
    )
    for key in "day", "region", "price", "share", "pair":
        found = ask(log.eval, NAMES, by=key)
        assert found.schema[key] == log.schema[key]
        for index, row in enumerate(found.drop(key).iter_rows(named=True)):
            own = log.join(found[index].select(key), key, "semi", nulls_equal=True)
            assert row == pytest.approx(of_log(own))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"y": pl.col("y") - 1}, "'y' holds -1, .*clip"),
        ({"y": pl.col("y").replace(0, None) / -2}, "'y' holds -1.5"),
        ({"y": pl.col("y") / 0}, "'y' holds inf"),
        ({"y": pl.lit("good")}, "'y' must hold numbers"),
        ({"s": pl.lit("high")}, "'s' must hold numbers(?!.*predicted=)"),
        ({"w": -1}, "'w' holds -1"),
    ],
)
def test_bad_values(on, change, said):
    with pytest.raises(pe.EvalError, match=said):
        ask(on(LOG.with_columns(**change)), weight="w")


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda log: ask(log, rank="s"), "exactly one of score="),
        (lambda log: ask(log, score=None), "exactly one of score="),
        (lambda log: ask(log, empty="drop"), "'skip', 'zero'"),
        (lambda log: ask(log, query=[]), "query= names no column"),
        (lambda log: ask(log, query=None), "query= takes a column"),
        (lambda log: ask(log, "ndcg_0"), "a whole number from 1"),
        (lambda log: ask(log, "recall_2.5"), "a whole number from 1"),
        (lambda log: ask(log, "NDCG@5"), "as in 'ndcg_5'"),
        (lambda log: ask(log, "precision"), "as in 'precision_10'"),
        (lambda log: task_of(log, "retrieval").compare("s", threshold=0.5), "threshold= applies"),
    ],
)
def test_bad_arguments_fail_at_the_call(call, said):
    with pytest.raises(pe.EvalError, match=said):
        call(LOG.lazy().eval)


@pytest.mark.parametrize(("items", "tied"), [(2, False), (10**6, False), (10**6, True)])
def test_a_million_queries_or_items_take_linear_memory(items, tied):
    """NumPy reports its arrays to `tracemalloc`. A number takes 8 bytes."""
    rows, random = max(items, 2 * 10**6 * (items == 2)), np.random.default_rng(0)
    y, s = random.integers(3, size=rows), random.random(rows) * (not tied)
    log = pl.DataFrame({"q": random.permutation(rows) // items, "y": y, "s": s})
    tracemalloc.start()
    try:
        found = ask(log.eval, ["ndcg", "map", "mrr", "hit_rate_9", "group_auc"], empty="zero")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found["n"][0], found["group_auc"][0]) == (rows // items, pytest.approx(0.5, abs=0.01))
    assert peak < 200 * rows
