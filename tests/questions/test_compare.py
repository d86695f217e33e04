"""Paired comparison of two models."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from prediction_logs import metric_names, task_on
from reference_data import DATA, needs_data
from scipy import stats
from scipy.special import expit, softmax
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import polars_eval as pe
from polars_eval.kinds import KINDS as ALL_KINDS
from polars_eval.metrics.metric import mean_loss
from polars_eval.metrics.regression import ABSOLUTE

KINDS = ["binary", "multiclass", "regression"]
CIS = [0.95, pe.Bootstrap(resamples=40, cluster="id")]


def better_challenger(kind, rows=300, seed=0):
    """`new` is the better model."""
    random = np.random.default_rng(seed)
    if kind == "regression":
        y = random.lognormal(2, 0.5, rows)
        old, new = (y * random.lognormal(0, noise, rows) for noise in (0.3, 0.15))
    elif kind == "multiclass":
        y = random.integers(3, size=rows)
        old, new = (softmax(random.normal(skill * np.eye(3)[y]), axis=1) for skill in (0.7, 2))
    else:
        y = random.integers(2, size=rows)
        old, new = (expit(random.normal(skill * (y - 0.5))).round(2) for skill in (0.7, 2))
    return pl.DataFrame({"y": y, "old": old, "new": new}).with_columns(
        g=np.arange(rows) % 5,
        id=np.arange(rows) // 2,
        w=random.lognormal(0, 0.5, rows),
        k=random.integers(4, size=rows),
    )


def assert_same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-7, abs_tol=1e-9)


@needs_data
def test_paired_delong_matches_proc():
    records = json.loads((DATA / "expected.json").read_text())["records"]
    # R subtracts the second model from the first.
    columns = {"auc_diff": "difference", "diff_ci_low": "low", "diff_ci_high": "high"}
    expected = [r for r in records if r.get("paired") and r["metric"] != "z"]
    assert len(expected) == 24
    log = pl.read_parquet(DATA / "asah.parquet")
    log = log.with_columns(pl.col("wfns").cast(pl.String).cast(pl.Float64))
    for r in expected:
        second = log.eval.binary(r["truth"], score=r["estimate_2"], positive=r["positive"])
        found = second.compare(r["estimate"], "roc_auc", by="gender", overall=True)
        row = found.filter(pl.col("gender").eq_missing(r["group"]))
        assert row[columns.get(r["metric"], "p_value")].item() == pytest.approx(
            r["value"], rel=1e-9
        )


@pytest.mark.parametrize(
    ("name", "labels"), [("accuracy", [0, 1]), ("recall", [1]), ("specificity", [0])]
)
def test_mcnemar_and_holm_match_statsmodels(name, labels):
    log = better_challenger("binary")
    found = (
        task_on("binary", log, "old")
        .compare("new", name, "f1", by="g", overall=True)
        .filter(metric=name)
    )
    expected = []
    for part in [*log.partition_by("g"), log]:
        part = part.filter(pl.col("y").is_in(labels))
        old, new = (((part[m] >= 0.5) == (part["y"] == 1)).to_numpy() for m in ("old", "new"))
        expected.append(mcnemar(np.bincount(2 * old + new, minlength=4).reshape(2, 2)).pvalue)
    assert found["p_value"].to_list() == pytest.approx(expected, rel=1e-9)
    adjusted = [*multipletests(expected[:-1], method="holm")[1], expected[-1]]
    assert found["p_adjusted"].to_list() == pytest.approx(adjusted, rel=1e-9)
    assert found["verdict"].to_list() == ["better" if p < 0.05 else "unclear" for p in adjusted]


@pytest.mark.parametrize(("name", "k"), [("accuracy", 1), ("top_2_accuracy", 2)])
def test_multiclass_mcnemar_matches_scipy(name, k):
    log = better_challenger("multiclass", 60)
    old, new = (
        (np.argsort(-log[m].to_numpy())[:, :k] == log["y"].to_numpy()[:, None]).any(axis=1)
        for m in ("old", "new")
    )
    expected = stats.binomtest(int((new > old).sum()), int((new != old).sum())).pvalue
    assert task_on("multiclass", log, "old").compare("new", name)[
        "p_value"
    ].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "name", "loss", "options"),
    [
        ("regression", "mse", lambda y, p: (p - y) ** 2, {}),
        ("regression", "mae", lambda y, p: abs(p - y), {}),
        ("regression", "bias", lambda y, p: p - y, {}),
        ("binary", "brier", lambda y, p: (p - y) ** 2, {}),
        ("binary", "accuracy", lambda y, p: 1.0 * ((p >= 0.5) == y), {"weight": pl.lit(3.0)}),
        ("multiclass", "log_loss", lambda y, p: -np.log(p[np.arange(len(y)), y]), {}),
    ],
)
def test_paired_t_matches_scipy(kind, name, loss, options):
    log = better_challenger(kind, 40)
    expected = stats.ttest_rel(
        *(loss(log["y"].to_numpy(), log[m].to_numpy()) for m in ("new", "old"))
    )
    found = task_on(kind, log, "old", **options).compare("new", name, ci=0.9)
    assert found.select("low", "high", "p_value").row(0) == pytest.approx(
        (*expected.confidence_interval(0.9), expected.pvalue)
    )


def test_rmse_has_the_test_of_mse():
    found = task_on("regression", better_challenger("regression", 40), "old").compare(
        "new", "mse", "rmse"
    )
    assert found["p_value"][0] == found["p_value"][1]
    assert found["low"][1] < found["difference"][1] < found["high"][1] < 0


@pytest.mark.parametrize(
    ("kind", "name"), [("binary", "roc_auc"), ("binary", "recall"), ("regression", "mae")]
)
def test_the_paired_bootstrap_agrees_with_the_closed_form(kind, name):
    # The models are close, so an unpaired bootstrap would be several times too wide.
    log = better_challenger(kind, 2000).with_columns(new=0.9 * pl.col("old") + 0.1 * pl.col("new"))
    closed, drawn = (
        task_on(kind, log, "old").compare("new", name, ci=ci) for ci in (0.95, pe.Bootstrap())
    )
    width = (closed["high"] - closed["low"]).item()
    assert drawn["low", "high"].row(0) == pytest.approx(
        closed["low", "high"].row(0), abs=width / 15
    )


@pytest.mark.parametrize("ci", CIS)
@pytest.mark.parametrize("kind", KINDS)
def test_values_are_the_metrics_and_swapping_the_models_mirrors_the_test(kind, ci):
    log, names = better_challenger(kind, 120), metric_names(kind)
    found = task_on(kind, log, "old", weight="w").compare("new", names, ci=ci)
    for column, model in ("baseline", "old"), ("challenger", "new"):
        direct = task_on(kind, log, model, weight="w").metrics(names).row(0)[2:]
        assert found[column].to_list() == pytest.approx(direct)
    swapped = task_on(kind, log, "new", weight="w").compare("old", names, ci=ci)
    # A bootstrap's draws follow the order of the cells, which the swap changes.
    assert swapped["difference"].to_list() == pytest.approx((-found["difference"]).to_list())
    assert set(found["verdict"]) <= {"better", "unclear", None}
    assert set(swapped["verdict"]) <= {"worse", "unclear", None}
    assert "worse" in swapped["verdict"]


@pytest.mark.parametrize("ci", CIS)
@pytest.mark.parametrize("kind", KINDS)
def test_count_equals_repeated_rows_in_any_order_and_scale(kind, ci):
    log = better_challenger(kind, 40)
    names = [name for name in metric_names(kind) if name not in ("tp", "fp", "fn", "tn")]
    repeated = log[np.repeat(np.arange(log.height), log["k"])].reverse().lazy()
    for one, other in (None, None), ("w", pl.col("w") / 7):
        found = task_on(kind, log, "old", count="k", weight=one).compare("new", names, ci=ci)
        assert_same(
            task_on(kind, repeated, "old", weight=other).compare("new", names, ci=ci).collect(),
            found,
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_against_itself_is_unclear(kind):
    found = task_on(kind, better_challenger(kind, 60), "old", weight="w").compare(
        "old", metric_names(kind)
    )
    assert found["difference"].abs().max() < 1e-12
    assert set(found.filter(~pl.col("metric").is_in(["ece", "max_error"]))["p_value"]) == {1}
    assert set(found["verdict"]) <= {"unclear", None}


@pytest.mark.parametrize("ci", CIS)
@pytest.mark.parametrize("kind", KINDS)
def test_tiny_and_empty_segments_are_never_clear(kind, ci):
    log = better_challenger(kind, 6).with_columns(
        pl.when(pl.col("g") != 1).then(pl.col("y", "old"))
    )
    found = task_on(kind, log, "old").compare("new", metric_names(kind), by="g", ci=ci)
    assert set(found["verdict"]) <= {"unclear", None}
    assert set(found.filter(g=1)["p_value", "low", "high"].to_numpy().astype(str).ravel()) == {
        "nan"
    }
    assert task_on(kind, log.clear(), "old").compare("new", by="g", ci=ci).is_empty()


def test_a_segment_too_small_for_its_test_gets_no_p_value():
    log = pl.DataFrame(
        {"y": [1, 1, 0, 0], "old": [0.1, 0.2, 0.8, 0.9], "new": [0.9, 0.8, 0.2, 0.1]}
    )
    found = task_on("binary", log, "old").compare("new", "roc_auc", "mcc", "average_precision")
    assert found["p_value", "verdict"].rows() == [(None, "unclear")] * 3


def test_only_rows_complete_for_both_models_count():
    log = better_challenger("binary", 60)
    holes = log.with_columns(
        old=pl.when(pl.col("g") != 0).then("old"),
        new=pl.when(pl.col("g") != 1).then("new").otherwise(float("nan")),
    )
    expected = task_on("binary", log.filter(pl.col("g") > 1), "old").compare("new")
    assert_same(task_on("binary", holes, "old").compare("new"), expected)
    assert set(expected["n"]) == {36}


def test_the_challenger_has_its_own_threshold_or_the_baselines():
    log = pl.DataFrame({"y": [1] * 4, "old": [0.1, 0.3, 0.5, 0.7], "new": [0.1, 0.1, 0.3, 0.9]})
    baseline = task_on("binary", log, "old", threshold=0.3)
    assert baseline.compare("new", "tp")["baseline", "challenger"].row(0) == (3, 2)
    assert baseline.compare("old", "tp", threshold=0.7)["baseline", "challenger"].row(0) == (3, 1)


def test_columns_order_and_verdicts():
    profit = (pl.col("tp") - pl.col("fp")).alias("profit")
    found = task_on("binary", better_challenger("binary", 5000), "old").compare(
        "new", "fpr", "selection_rate", profit, by="g"
    )
    assert found.columns == [
        *["g", "metric", "n", "baseline", "challenger", "difference"],
        *["low", "high", "p_value", "p_adjusted", "verdict"],
    ]
    expected = [("fpr", "better"), ("selection_rate", None), ("profit", None)]
    assert found["metric", "verdict"].rows() == expected * 5


def test_the_challengers_values_are_checked():
    log = pl.DataFrame({"y": ["a", "b"], "old": ["a", "b"], "new": ["a", "B"], "s": [0.1, 7.0]})
    with pytest.raises(pe.EvalError, match="'B'"):
        log.eval.binary("y", "old", positive="a").compare("new")
    with pytest.raises(pe.EvalError, match="threshold="):
        log.eval.binary("y", score=pl.col("s") / 10, positive="a").compare("s", "recall")


def test_labels_and_scores_compare_with_each_other_in_multiclass():
    log = pl.DataFrame({"y": [*"aab"], "p": [*"abb"], "a": [0.9, 0.8, 0.1], "b": [0.1, 0.2, 0.9]})
    by_scores, by_labels = (
        log.eval.multiclass("y", scores=["a", "b"]),
        log.eval.multiclass("y", "p"),
    )
    assert by_scores.compare("p", "accuracy")["difference"].item() == pytest.approx(-1 / 3)
    assert by_labels.compare(["a", "b"], "accuracy")["difference"].item() == pytest.approx(1 / 3)
    with pytest.raises(pe.EvalError, match="challenger is one column of labels"):
        by_scores.compare("p", "log_loss")


def test_a_challenger_breaks_ties_in_the_class_order_of_the_task():
    log = pl.DataFrame({"y": [*"aba"], "a": 0.5, "b": 0.5})
    task = log.with_columns(both=pl.concat_list("a", "b")).eval.multiclass("y", scores=["a", "b"])
    for challenger in ["b", "a"], "both":
        result = task.compare(challenger, "accuracy", "top_1_accuracy")
        assert result["challenger"].to_list() == pytest.approx([2 / 3, 2 / 3])


def test_five_clusters_of_unequal_size_get_a_p_value():
    log = better_challenger("regression", rows=100).with_columns(
        id=np.repeat(range(5), [40, 30, 15, 10, 5])
    )

    def p_value(rows):
        ci = pe.Bootstrap(resamples=200, cluster="id")
        return rows.eval.regression("y", "old").compare("new", "mae", ci=ci)["p_value"].item()

    assert 0 < p_value(log) < 1
    assert p_value(log.filter(pl.col("id") < 4)) is None


@pytest.mark.parametrize("link", [np.exp, np.sqrt, np.log, np.reciprocal])
@pytest.mark.parametrize("new", [[0.5, 1.5, 0.25, 1.0, 0.5, 2.0], [2.0, 1.0, 1.0, 3.0, 0.5, 1.5]])
def test_the_interval_of_a_mean_loss_follows_its_link(monkeypatch, link, new):
    monkeypatch.setitem(
        ALL_KINDS["regression"].catalogue, "own", mean_loss("own", "", ABSOLUTE, link=link)
    )
    old, new = np.array([1.0, 2.0, 1.5, 3.0, 0.5, 1.0]), np.array(new)
    log = pl.DataFrame({"y": 0.0, "old": old, "new": new})
    found = log.eval.regression("y", "old").compare("new", "own")
    a, b = old.mean(), new.mean() + 1e-8  # a step, for where the two means are equal
    ends = np.array(stats.ttest_rel(new, old).confidence_interval()) * (link(b) - link(a)) / (b - a)
    assert found.select("low", "high").row(0) == pytest.approx(sorted(ends), rel=1e-5)


@pytest.mark.parametrize(("kind", "name"), [("binary", "ece"), ("regression", "max_error")])
def test_a_metric_with_no_test_has_a_null_verdict(kind, name):
    found = task_on(kind, better_challenger(kind), "old").compare("new", name)
    assert found["difference"].item() != 0
    assert found["low", "high", "p_value", "p_adjusted", "verdict"].row(0) == (None,) * 5
