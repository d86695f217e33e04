"""In an eager query, an expression's outputs share one reduction, and only with their own use."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from prediction_logs import assert_same, make_log
from sklearn.metrics import precision_score, recall_score

from polars_eval.sources import eager

METRICS = pl.col("y").eval.binary("p").metrics("precision", "recall")


def decided(rows):
    return make_log("binary", rows=rows).with_columns(p=(pl.col("s") > 0.5).cast(pl.Int8))


LOG = decided(60).with_row_index("t")


def expected(rows):
    scores = [score(rows["y"], rows["p"]) for score in (precision_score, recall_score)]
    return pytest.approx(tuple(scores))


def check_groups(found, log, key="g"):
    assert found.height == log[key].n_unique()
    for group, *values in found.rows():
        assert tuple(values) == expected(log.filter(pl.col(key) == group))


@pytest.fixture
def reductions(monkeypatch):
    """The number of rows in each reduction that an eager query has shared."""
    found, reduce_groups = [], eager.reduce_groups

    def counted(scan, rows, *groups):
        found.append(rows.height)
        return reduce_groups(scan, rows, *groups)

    monkeypatch.setattr(eager, "reduce_groups", counted)
    return found


@pytest.mark.parametrize(
    "query",
    [
        lambda log, metrics: log.group_by("g").agg(metrics),
        lambda log, metrics: log.group_by("g").agg([pl.len(), metrics]),
        lambda log, metrics: log.group_by("g").agg(all=pl.struct(metrics)),
        lambda log, metrics: log.select("g", metrics),
        lambda log, metrics: log.with_columns(metrics.over("g")),
        lambda log, metrics: log.filter(pl.all_horizontal(metrics.over("g") > 0)),
    ],
)
def test_all_outputs_share_one_reduction(reductions, query):
    log = make_log("binary", rows=40_000)
    metrics = pl.col("y").eval.binary(score="s", weight="w").metrics(ci=0.95)
    found = query(log, metrics)
    assert reductions == [log.height]
    by_aggregates = query(log.lazy(), metrics).collect()
    assert reductions == [log.height]
    assert_same(found, by_aggregates, check_row_order=found.height > 3)


def test_one_output_of_counts_holds_no_rows(reductions):
    found = LOG.select(pl.col("y").eval.binary("p").metrics("recall"))
    assert (found.item(), reductions) == (pytest.approx(recall_score(LOG["y"], LOG["p"])), [])


def test_two_uses_keep_apart_groups_that_differ_in_two_rows():
    """The groups of both keys have the same sizes, and begin and end with the same rows."""
    log = pl.DataFrame({"y": [1] * 6, "p": [1, 1, 1, 0, 1, 1], "a": [0, 1, 0, 1, 0, 1]})
    log = log.with_columns(b=pl.Series([0, 1, 1, 0, 0, 1]))
    found = log.select(METRICS.over(key).name.suffix(key) for key in "ab")
    both = log.select(METRICS.over("a").name.suffix("a"), METRICS.over("b").name.suffix("b"))
    assert both.equals(found)
    assert both["recalla", "recallb"].rows()[:2] == [(1, 2 / 3), (2 / 3, 1)]


AUC = pl.col("y").eval.binary(score="s").metrics("roc_auc")
BEST = pl.col("y").eval.binary(score="s").pick_threshold()


@pytest.mark.parametrize(
    "expr",
    [
        METRICS.over("g") * 100,
        METRICS.over("g", "h", order_by="s") * 100,
        METRICS.over("g") - METRICS,
        METRICS.over("g") - METRICS.over("h"),
        METRICS.over("h").mean().over("g") * 100,
        pl.when(pl.col("y") == 1).then(METRICS.over("g")),
        pl.struct(METRICS.over("g")),
        pl.all_horizontal(METRICS.over("g") > 0.5),
        pl.col("y", "s") - AUC.over("g"),
        BEST.over("g").struct.field("threshold", "f1") * 1,
        METRICS.pipe_with_dtype(lambda own, _: own.over("g") * 100),
        [METRICS.over("g"), pl.mean("s").over("g") - pl.mean("s").over("y")],
    ],
)
@pytest.mark.parametrize("rows", [240, 36_000])
def test_outputs_may_get_equal_sized_windows_in_different_orders(expr, rows):
    row = pl.int_range(pl.len())
    log = decided(rows).with_columns(g=row % 12, h=row // 12 % 2)
    by_aggregates = log.lazy().select(expr).collect()
    for _ in range(3):
        assert_same(log.select(expr), by_aggregates)


def test_windows_within_groups():
    log = decided(240).with_columns(g=pl.int_range(240) % 4, h=pl.int_range(240) // 4 % 3)
    expr = (METRICS.over("h") * 100).mean()
    by_aggregates = log.lazy().group_by("g").agg(expr).sort("g").collect()
    assert_same(log.group_by("g").agg(expr).sort("g"), by_aggregates)


def test_names_are_those_of_a_lazy_query():
    assert LOG.select(AUC.name.keep()).columns == ["y"]
    assert AUC.meta.output_name() == "roc_auc"
    assert METRICS.meta.output_name(raise_if_undetermined=False) is None
    assert METRICS.meta.has_multiple_outputs()


def test_one_expression_serves_many_threads():
    logs = [LOG.with_columns(pl.col("p").shuffle(seed)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda log: log.group_by("g").agg(METRICS), logs))
    for found, log in zip(results, logs, strict=True):
        check_groups(found, log)


def test_rows_may_be_in_no_group():
    log = LOG.with_columns(g=pl.col("t") % 7)
    check_groups(log.group_by("g").having(pl.len() > 8).agg(METRICS), log.filter(pl.col("g") < 4))


@pytest.mark.parametrize("groups", [2, 255, 256, 257])
def test_the_number_of_groups_may_fill_a_byte(groups):
    log = decided(3000).with_columns(g=pl.int_range(pl.len()) % groups)
    found = log.group_by("g").agg(METRICS).sort("g")
    assert_same(
        found, log.eval.binary("y", "p").metrics("precision", "recall", by="g")[found.columns]
    )


def test_a_frame_may_be_in_chunks_and_sorted():
    log = pl.concat(LOG.sort("g").iter_slices(7), rechunk=False).set_sorted("g")
    check_groups(log.group_by("g").agg(METRICS), log)
    ordered = log.select("g", METRICS.over("g", order_by="s"))
    check_groups(ordered.unique(), log)


SLIDING = METRICS.rolling("t", period="30i")


@pytest.mark.parametrize(
    "query",
    [
        lambda log: log.select(SLIDING),
        lambda log: log.select([SLIDING]),
        lambda log: log.select(each for each in [SLIDING]),
        lambda log: log.select(pl.struct(SLIDING).alias("all")).unnest("all"),
        lambda log: log.group_by(g=pl.col("t") * 0).agg(SLIDING).drop("g").explode(pl.all()),
        lambda log: log.rolling("t", period="30i").agg(METRICS).drop("t"),
    ],
)
def test_sliding_windows_hold_no_rows(reductions, query):
    assert query(LOG).row(-1) == expected(LOG.tail(30))
    assert reductions == []


def test_overlapping_groups_would_be_right_too(monkeypatch, reductions):
    monkeypatch.setattr(eager, "_has_plain_groups", lambda *_, **__: True)
    assert LOG.select(SLIDING).row(-1) == expected(LOG.tail(30))
    assert reductions[0] > LOG.height


def test_a_lazy_query_inside_an_eager_one_is_lazy(reductions):
    def inner(_):
        query = LOG.lazy().group_by("g").agg(METRICS)
        check_groups(query.collect(), LOG)
        return pl.col("y")

    assert LOG.select(pl.col("y").pipe_with_dtype(lambda expr, _: inner(expr))).height == 60
    assert reductions == []


def test_the_items_of_lists_are_groups():
    lists = LOG.group_by("g").agg(row=pl.struct("y", "p"))
    y, p = (pl.element().struct.field(name) for name in "yp")
    metrics = pl.struct(y.eval.binary(p).metrics("precision", "recall"))
    found = pl.concat(lists.iter_slices(1), rechunk=False).with_columns(
        pl.col("row").list.agg(metrics)
    )
    check_groups(found.unnest("row"), LOG)
