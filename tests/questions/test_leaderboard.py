"""The leaderboard: its order, its tests, which are those of `compare`, and their adjustment."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from model_logs import MODELS, log_of_models, task_of_models
from polars.testing import assert_series_equal
from prediction_logs import EVERY_KIND, assert_same, metric_names, watched
from reference_data import DATA, needs_data
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.contingency_tables import mcnemar

import polars_eval as pe
from polars_eval.inference import paired
from polars_eval.inference.multiplicity import against_the_leader, holm
from polars_eval.kinds import KINDS as ALL_KINDS
from polars_eval.questions import leaderboard

COLUMNS = ["model", "rank", "n", "value", "low", "high", "behind", "p_adjusted", "verdict"]
OPTIONS = {"plain": {}, "weight": {"weight": "w"}, "cluster": {"count": "k", "cluster": "id"}}


def directed(kind):
    """One metric for each way of testing, with its direction."""
    examples = map(ALL_KINDS[kind].find, metric_names(kind))
    directed = [metric for metric in examples if metric.direction][::-1]
    ways = {(type(m.form), m.needs.only_counts, m.direction): m for m in directed}
    return {metric.name: metric.direction for metric in ways.values()}


@pytest.mark.parametrize("kind", EVERY_KIND)
@pytest.mark.parametrize("options", OPTIONS.values(), ids=list(OPTIONS))
def test_every_form_of_metric_is_ranked_and_paired_either_way(kind, options, monkeypatch):
    log = log_of_models(kind).with_columns(id=pl.col("day").to_physical() * 3 + pl.col("g"))
    if kind == "retrieval":
        options = {name: column for name, column in options.items() if name != "count"}
    task = task_of_models(log, kind, **options)
    for name, direction in directed(kind).items():
        found = task.leaderboard(name, by="region", overall=True)
        assert found.columns == ["region", "is_overall", *COLUMNS]
        value = pl.col(name).cast(pl.Float64)
        loss = value if direction == "lower" else -value
        segment = ["is_overall", "region"]
        expected = task.metrics(name, by="region", overall=True, ci=0.95).select(
            *segment,
            "model",
            "n",
            rank=loss.round(12).rank("min").over(segment).cast(pl.Int64),
            value=value,
            low=f"{name}_low",
            high=f"{name}_high",
            behind=loss - loss.min().over(segment),
        )
        expected = expected.sort(*segment, "rank", "model", nulls_last=True)
        assert_same(found.select(expected.columns), expected, abs_tol=1e-8)
        with monkeypatch.context() as patched:
            patched.setattr(paired, "MOST_STREAMED", 0)
            patched.setattr(leaderboard, "MOST_LEADERS", 1)
            assert_same(task.leaderboard(name, by="region", overall=True), found, rel_tol=1e-5)


@pytest.mark.parametrize("ci", [0.9, pe.Bootstrap(resamples=50)], ids=["level", "bootstrap"])
@pytest.mark.parametrize("options", OPTIONS.values(), ids=list(OPTIONS))
def test_two_models_get_the_p_values_of_compare(options, ci):
    log = log_of_models("binary").with_columns(id=pl.int_range(pl.len()) // 3)
    for name in directed("binary"):
        board = log.eval.binary("y", score=["s", "old_s"], **options).leaderboard(
            name, by="g", ci=ci
        )
        tests = log.eval.binary("y", score="s", **options).compare("old_s", name, by="g", ci=ci)
        assert_series_equal(board["p_adjusted"].gather_every(2, 1), tests["p_adjusted"])


def test_each_segment_tests_against_its_own_leader():
    random = np.random.default_rng(0)
    g = np.arange(300) % 3
    errors = {
        name: random.normal(0, np.where(g == at, 1, 1.4 + at / 9)) for at, name in enumerate("abc")
    }
    log = pl.DataFrame({"g": g, "y": 0.0, **errors})
    found = log.eval.regression("y", list("abc")).leaderboard("mae", by="g")
    assert found.filter(rank=1)["model"].to_list() == list("abc")
    raw = np.full((3, 3), np.nan)
    for at, model in zip(*np.nonzero(1 - np.eye(3)), strict=True):
        sizes = (abs(errors["abc"[own]][g == at]) for own in (at, model))
        raw[model, at] = stats.ttest_rel(*sizes).pvalue
    expected = against_the_leader(raw, np.full(3, 3)).T.ravel()
    assert found.sort("g", "model")["p_adjusted"].to_numpy() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_many_leaders_are_tested_in_their_own_segments(kind, monkeypatch, spilling):
    """The models take turns to be the best, and the rows pass through temporary files."""
    log = log_of_models(kind)
    turned = [
        rows.rename(
            {
                name: name.replace(model, MODELS[(at + rows["g"][0]) % 3])
                for at, model in enumerate(MODELS)
                for name in rows.select(cs.starts_with(f"{model}_")).columns
            }
        ).select(log.columns)
        for rows in log.partition_by("g")
    ]
    task = task_of_models(pl.concat(turned), kind, weight="w")
    expected = task.leaderboard(by="g")
    assert expected.filter(rank=1)["model"].n_unique() > 1
    monkeypatch.setattr(paired, "MOST_STREAMED", 0)
    monkeypatch.setattr(leaderboard, "MOST_LEADERS", 1)
    assert_same(task.leaderboard(by="g"), expected, rel_tol=1e-5)


def test_the_adjustment_starts_from_all_pairs_and_steps_down():
    nan = np.nan
    one = against_the_leader(np.array([[0.01], [nan], [0.001], [0.02]]), np.array([4]))
    assert one.ravel() == pytest.approx([0.01 * 4.5, nan, 0.001 * 6, 0.02 * 3], nan_ok=True)
    two = np.array([[nan, 0.02, nan], [0.001, nan, nan], [0.002, 0.3, nan]])
    expected = [[nan, 0.02 * 3, nan], [0.001 * 6, nan, nan], [0.002 * 5, 0.3 * 2, nan]]
    assert against_the_leader(two, np.full(3, 3)) == pytest.approx(np.array(expected), nan_ok=True)
    p = np.array([0.04, 0.001, nan, 0.04, 0.5])
    pairs = against_the_leader(np.stack([p, np.full(5, nan)]), np.full(5, 2))
    assert pairs[0] == pytest.approx(holm(p), nan_ok=True)


def test_the_rows_for_all_the_data_and_the_segments_share_the_level():
    task = task_of_models(log_of_models("binary"), "binary")
    apart = pl.concat([task.leaderboard(by="g").drop("g"), task.leaderboard()])["p_adjusted"]
    together = task.leaderboard(by="g", overall=True)["p_adjusted"]
    assert_series_equal(together, (2 * apart).clip(upper_bound=1))
    assert_series_equal(task.leaderboard(overall=True)["p_adjusted"], apart.tail(3))


def test_verdicts_ties_and_undefined_values():
    y = [1, 0] * 20
    log = pl.DataFrame({"y": y, "none": 0, "all": 1, "right": y, "same": y, "near": [1, 1, *y[2:]]})
    found = log.eval.binary("y", cs.exclude("y")).leaderboard("precision")
    assert found.select("model", "rank", "verdict").rows() == [
        ("right", 1, "contender"),
        ("same", 1, "contender"),
        ("near", 3, "contender"),
        ("all", 4, "worse"),
        ("none", None, None),
    ]
    assert found["behind"].to_list() == pytest.approx([0, 0, 1 / 21, 0.5, None])
    assert found["p_adjusted"].is_null().to_list() == [True, False, False, False, True]
    for models in ["all", "right"], ["right"]:
        assert log.eval.binary("y", models).leaderboard()["verdict"][0] == "best"
    few = log.head(4).eval.binary("y", score=["all", "right"]).leaderboard()
    assert few["verdict"].to_list() == ["contender"] * 2


def test_a_metric_with_no_test_is_ranked_with_no_verdict():
    found = task_of_models(log_of_models("regression"), "regression").leaderboard("max_error")
    assert found["value"].is_sorted()
    assert found["verdict"].null_count() == found["p_adjusted"].null_count() == 3


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("binary", "roc_auc"),
        ("multiclass", "accuracy"),
        ("regression", "rmse"),
        ("retrieval", "ndcg_10"),
    ],
)
def test_the_default_metric_lazily_from_one_scan(kind, name):
    log = log_of_models(kind)
    lazy, reads = watched(log)
    found = task_of_models(lazy, kind).leaderboard(by=pe.Each("g", "region"))
    expected = task_of_models(log, kind).leaderboard(name, by=pe.Each("g", "region"))
    assert found.collect_schema() == expected.schema
    assert_same(found.collect(), expected)
    assert len(reads) == 1


def test_no_rows():
    task = task_of_models(log_of_models("binary").clear(), "binary")
    assert task.leaderboard().rows() == [(model, None, 0, *[None] * 6) for model in MODELS]
    assert task.leaderboard(by="g").is_empty()


@needs_data
def test_real_predictions():
    bank = pl.read_parquet(DATA / "bank.parquet")
    task = bank.eval.binary("deposit", score=cs.starts_with("p_"), positive="yes")
    y, board = (bank["deposit"] == "yes").to_numpy(), task.leaderboard()
    assert board["value"].to_list() == pytest.approx(
        sorted(
            (sk.roc_auc_score(y, bank[name]) for name in ("p_logistic", "p_forest")), reverse=True
        )
    )
    assert board.select("model", "verdict").rows() == [
        ("p_forest", "best"),
        ("p_logistic", "worse"),
    ]
    old, new = ((bank[name] >= 0.5).to_numpy() == y for name in ("p_logistic", "p_forest"))
    expected = mcnemar(sk.confusion_matrix(old, new)).pvalue
    assert task.leaderboard("accuracy")["p_adjusted"][1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: log.eval.binary("y", score="s").leaderboard(), "this task has one"),
        (lambda log: log.eval.binary("y", score=["s"]).leaderboard("prevalence"), "no direction"),
        (lambda log: log.eval.binary("y", score=["s"]).leaderboard(["f1", "mcc"]), "one metric"),
        (lambda log: log.eval.binary("y", ["y"]).leaderboard("roc_auc"), "needs scores"),
        (lambda log: log.eval.binary("y", ["y"]).summarize().leaderboard(), "takes the rows"),
        (lambda log: log.eval.binary("y", ["y"]).leaderboard(by=pl.col("g").alias("rank")), "key"),
    ],
)
def test_errors(call, message):
    with pytest.raises(pe.EvalError, match=message):
        call(log_of_models("binary"))
