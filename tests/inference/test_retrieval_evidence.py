"""Intervals, tests and verdicts treat a query as the unit."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from prediction_logs import assert_same, dated_log, retrieval_task
from retrieval_references import of_query
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import polars_eval as pe

Q, Y, S = pl.col("q"), pl.col("y"), pl.col("s")


def search_log(seed=0, rows=5000):
    """`twin` is as good as `s`, and `new` is better."""
    log, random = dated_log("retrieval", seed, rows), np.random.default_rng([seed, 5])
    twin, new = (gain * Y + pl.Series(random.normal(size=rows)) for gain in (0.4, 1))
    return log.with_columns(
        twin=twin, new=new, user=Q // 3, s=S + pl.Series(random.random(rows)) / 99
    )


LOG = search_log()


def by_query(log, name, score="s"):
    """The reference's value of a metric for each query that has one, with its other columns."""
    queries = log.group_by("q", "user", "w", "region").agg("y", score).sort("q")
    queries = queries.filter(Y.list.max() > 0)
    values = [of_query(y, s)[name] for y, s in queries.select("y", score).iter_rows()]
    return queries.with_columns(value=pl.Series(values, dtype=pl.Float64)).drop_nulls("value")


def test_zeros_and_ones_get_wilsons_interval():
    hits = by_query(LOG, "hit_rate_1")["value"]
    found = retrieval_task(LOG).metrics("hit_rate_1", ci=0.9).row(0)[-2:]
    assert found == pytest.approx(proportion_confint(hits.sum(), len(hits), 0.1, "wilson"))


@pytest.mark.parametrize("name", ["ndcg_10", "group_auc"])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("cluster", [None, "user"])
def test_a_large_sample_gets_the_sandwich_interval(name, weight, cluster):
    """A user's three queries are copies, so clusters matter."""
    log = pl.concat([LOG.with_columns(q=3 * Q + copy, user=Q) for copy in range(3)])
    own = by_query(log, name)
    model = sm.WLS(own["value"].to_numpy(), np.ones(own.height), own["w"] if weight else 1.0)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": own["user"].to_numpy()}}
    low, high = model.fit(**(options if cluster else {"cov_type": "HC1"})).conf_int()[0]
    found = retrieval_task(log, weight=weight, cluster=cluster).metrics(name, ci=0.95).row(0)[-2:]
    assert found == pytest.approx((low, high), abs=0.06 * (high - low))


@pytest.mark.parametrize("size", [50, 500])
@pytest.mark.parametrize(
    ("ranks", "chances"),
    [([1, 2, 4], [0.95, 0.03, 0.02]), ([1, 4], [0.04, 0.96]), ([1, 2, None], [0.02, 0.02, 0.96])],
    ids=["nearly all first", "nearly all last", "nearly none retrieved"],
)
def test_intervals_cover_lumpy_values(size, ranks, chances):
    random, runs = np.random.default_rng(size), 200_000 // size
    drawn = pl.Series(ranks).gather(random.choice(len(ranks), runs * size, p=chances))
    queries = pl.DataFrame({"at": drawn - 0.5}).with_row_index("q").with_columns(y=1)
    others = (queries.with_columns(at=float(place), y=0) for place in (1, 2, 3))
    log = pl.concat([queries, *others]).with_columns(run=Q // size)
    found = log.eval.retrieval("y", query="q", rank="at").metrics("mrr", by="run", ci=0.95)
    truth = sum(chance / rank for rank, chance in zip(ranks, chances, strict=True) if rank)
    covered = ((found["mrr_low"] <= truth) & (truth <= found["mrr_high"])).mean()
    assert covered >= 0.9 if size == 50 else 0.925 <= covered <= 0.985


def test_values_with_no_spread_still_get_an_interval():
    log = pl.DataFrame({"q": np.arange(100) // 2, "y": [0, 1] * 50, "s": [2, 1] * 50})
    found = retrieval_task(log).metrics("mrr", "recall_2", "recall_1", ci=0.95).row(0, named=True)
    assert 0.45 < found["mrr_low"] < 0.5 < found["mrr_high"] < 0.55
    assert found["recall_2_low"] == pytest.approx(proportion_confint(50, 50, method="wilson")[0])
    assert found["recall_1_high"] == pytest.approx(1 - found["recall_2_low"])


@pytest.mark.parametrize("name", ["ndcg_10", "mrr", "group_auc"])
def test_compare_is_the_paired_t_test_over_queries(name):
    old, new = (by_query(LOG, name, score)["value"] for score in ("s", "twin"))
    expected = stats.ttest_rel(new, old)
    found = retrieval_task(LOG).compare("twin", name).row(0, named=True)
    assert found["p_value"] == pytest.approx(expected.pvalue)
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval())
    assert retrieval_task(LOG).compare("new", name)["verdict"].item() == "better"
    by_rank = retrieval_task(LOG, score=None, rank=-S).compare(-pl.col("twin"), name)
    assert_same(by_rank, retrieval_task(LOG).compare("twin", name))


@pytest.mark.parametrize("queries", [2, 5, 6, 30])
def test_a_like_gain_on_every_query_counts_as_in_the_sign_test(queries):
    log = pl.DataFrame({"q": np.arange(2 * queries) // 2}).with_columns(
        y=pl.int_range(pl.len()) % 2
    )
    found = retrieval_task(log.with_columns(s=-Y)).compare("y", "mrr")["verdict"].item()
    assert found == ("better" if stats.binomtest(0, queries).pvalue < 0.05 else "unclear")


def test_models_share_their_queries_but_not_their_items():
    log = LOG.with_columns(new=pl.when(Q % 5 > 0, pl.col("new") > 0).then("new"))
    shared = log.filter(pl.col("new").count().over("q") > 0)
    found = retrieval_task(log, score=["s", "new"]).metrics(by="g", ci=0.9)
    for name in "s", "new":
        expected = retrieval_task(shared, score=name).metrics(by="g", ci=0.9)
        assert_same(found.filter(model=name).drop("model", "n_missing"), expected.drop("n_missing"))
    assert found["n_missing"].sum() == 2 * (log["q"].n_unique() - shared["q"].n_unique())


@pytest.mark.parametrize("arguments", [{}, {"weight": "w", "cluster": "user"}], ids=str)
@pytest.mark.parametrize("metric", [None, "group_auc"])
@pytest.mark.parametrize("copies", [0, 6])
def test_the_leaderboard(metric, arguments, copies):
    ranks = {"s": -S, "new": -pl.col("new")} | {f"{i}": -pl.col("twin") for i in range(copies)}
    found = (
        retrieval_task(LOG.lazy(), score=None, rank=ranks, **arguments)
        .leaderboard(metric)
        .collect()
    )
    assert found["verdict"].to_list() == ["best"] + ["worse"] * (1 + copies)
    pair = retrieval_task(LOG, **arguments).compare("new", metric or "ndcg_10").row(0, named=True)
    own = found.filter(model="s").row(0, named=True)
    assert (own["value"], own["behind"]) == pytest.approx((pair["baseline"], pair["difference"]))
    assert 0.999 * pair["p_value"] <= own["p_adjusted"] <= 100 * pair["p_value"]


def broken_in(log, where):
    return log.with_columns(s=pl.when(where).then(-S).otherwise(S))


@pytest.mark.parametrize("arguments", [{}, {"weight": "w"}, {"cluster": "user"}], ids=str)
@pytest.mark.parametrize("name", ["ndcg_10", "group_auc"])
def test_the_search_and_gaps_find_a_broken_segment(name, arguments):
    broken = retrieval_task(broken_in(LOG, pl.col("g") == 1), **arguments)
    found = broken.worst_segments(["g", "region"], name).filter(pl.col("p_adjusted") < 0.05)
    expected = broken.metrics(name, by="g").filter(g=1)
    assert_same(
        found.select("g", "n", pl.col("value").alias(name)), expected.select("g", "n", name)
    )
    assert broken.gaps(name, by="g")["p_value"].item() < 1e-6
    assert retrieval_task(LOG, **arguments).gaps(name, by="g")["p_value"].item() > 0.05


def test_min_n_counts_the_queries_behind_a_metric():
    counts = [by_query(LOG.filter(g=0), name).height for name in ("mrr", "group_auc")]
    both = retrieval_task(LOG.filter(g=0)).gaps("mrr", "group_auc", by="g", min_n=counts[0])
    assert counts[1] < counts[0]
    assert both["segments_used"].to_list() == [1, 0]


def test_the_gate():
    passed = retrieval_task(LOG).check(
        pl.col("mrr_low") > 0.5, pl.col("n_empty") < pl.col("n"), ci=0.9, by="g"
    )
    assert_same(passed, retrieval_task(LOG).metrics("mrr", by="g", ci=0.9))
    unscored = LOG.with_columns(pl.when(Q > 2).then(S))
    with pytest.raises(pe.CheckFailed, match="3 queries have a label but no prediction"):
        retrieval_task(unscored).check(pl.col("mrr") > 0.5)
    with pytest.raises(pe.CheckFailed) as failed:
        retrieval_task(broken_in(search_log(1), pl.col("g") == 2)).check(
            pl.col("mrr_verdict") != "worse", reference=LOG, by="g"
        )
    assert failed.value.failures["g"].to_list() == [2]


def test_the_bootstrap_resamples_queries():
    lead = (pl.col("mrr") + 0).alias("same")
    found = retrieval_task(LOG).metrics("mrr", lead, ci=0.95).row(0)
    assert found[-3:] == pytest.approx(found[3:6], abs=0.004)
    shuffled = retrieval_task(LOG.sample(fraction=1, shuffle=True, seed=0)).metrics(
        "mrr", lead, ci=0.95
    )
    assert shuffled.row(0) == pytest.approx(found)


def test_changes_over_time_from_rows_and_from_summaries():
    late = (pl.col("day").dt.day() > 5).alias("late")
    now = retrieval_task(broken_in(search_log(1), late & (pl.col("g") == 1)))
    found = now.changes(LOG, by="g", time=late)
    assert found["metric"].unique(maintain_order=True).to_list() == now.metrics().columns[3:]
    flagged = found.filter(pl.col("verdict") != "unclear").select("g", "late", "verdict")
    assert flagged.unique().rows() == [(1, True, "worse")]
    own = found.filter(metric="mrr")
    assert own["current"].to_list() == pytest.approx(now.metrics(by=["g", late])["mrr"].to_list())
    summaries = now.summarize(by=["g", "day"]), retrieval_task(LOG).summarize(by="g")
    assert_same(summaries[0].changes(summaries[1], by="g", time=late), found)


@pytest.mark.parametrize("cluster", [None, "user"])
def test_holding_tells_a_new_mix_of_queries_from_a_worse_model(cluster):
    hard = pl.col("region").eq_missing("north")
    before = broken_in(LOG, hard)
    after = broken_in(search_log(1, 9000), hard).filter(hard | (Q % 4 == 0))
    now = retrieval_task(after, cluster=cluster)
    assert now.changes(before, "mrr", "group_auc")["verdict"].to_list() == ["worse"] * 2
    found = now.changes(before, "mrr", "group_auc", holding="region")
    assert found["verdict"].to_list() == ["unclear"] * 2
    shares = by_query(before, "mrr").group_by("region").len()
    means = by_query(after, "mrr").group_by("region").agg(pl.col("value").mean())
    both = shares.join(means, "region", nulls_equal=True)
    assert found["current"][0] == pytest.approx(np.average(both["value"], weights=both["len"]))


def test_a_reference_must_treat_empty_queries_alike():
    with pytest.raises(pe.EvalError, match="reference has empty='zero'"):
        retrieval_task(LOG).changes(retrieval_task(LOG, empty="zero"))
    assert retrieval_task(LOG).changes(LOG.with_columns(y=0), "mrr")["n_reference"].item() == 0
