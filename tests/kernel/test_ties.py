"""Counting common scores gives what sorting every row does."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import assert_same
from sklearn.metrics import roc_auc_score

import polars_eval  # noqa: F401
from polars_eval.kernel import ranking, sorting, ties

ROWS = 6000
c = pl.col
SCORES = {
    "rounded": c("s").round(1),
    "Float32": c("s").round(1).cast(pl.Float32),
    "constant": c("s") * 0 + 0.5,
    "a few stray ones": pl.when(c("w") < 0.04).then("s").otherwise(c("s").round(1)),
    "signed zeros and infinities": (c("s") - 0.5).round(1).replace(0.4, np.inf),
}
QUESTIONS = [
    lambda t, by: t.metrics("roc_auc", "ks", "average_precision", "recall_top_99", by=by, ci=0.95),
    lambda t, by: t.threshold_sweep("precision", "selection_rate", by=by, ci=0.95),
    lambda t, by: t.roc_curve(by=by),
    lambda t, by: t.lift(by=by),
    lambda t, by: t.pick_threshold(by=by),
]


def log_of(score):
    random = np.random.default_rng(0)
    s, k = random.random(ROWS), random.integers(0, 4, ROWS)
    columns = {"g": random.integers(3, size=ROWS), "s": s, "w": random.random(ROWS), "k": k}
    log = pl.DataFrame(columns | {"y": random.random(ROWS) < s})
    return log.with_columns(s=score, y=pl.when(c("w") < 0.95).then("y"))


@pytest.fixture
def counted(monkeypatch):
    """Short logs are counted, in several blocks and with few slots. This lists the calls."""
    calls = []
    monkeypatch.setattr(ties, "SAMPLE", 256)
    monkeypatch.setattr(ties, "SLOT_BITS", 6)
    monkeypatch.setattr(sorting, "BLOCK", 200)
    monkeypatch.setattr(ranking, "collapsed", lambda *a: calls.append(1) or ties.collapsed(*a))
    return calls


@pytest.mark.parametrize("score", SCORES.values(), ids=list(SCORES))
@pytest.mark.parametrize("amounts", [{}, {"weight": "w"}, {"weight": "w", "count": "k"}])
@pytest.mark.parametrize("by", [None, "g"])
def test_results_are_those_of_the_sort(score, amounts, by, request):
    task = log_of(score).eval.binary("y", score="s", **amounts)
    expected = [ask(task, by) for ask in QUESTIONS]
    calls = request.getfixturevalue("counted")
    for ask, table in zip(QUESTIONS, expected, strict=True):
        assert_same(ask(task, by), table, rel_tol=1e-7)
    assert len(calls) >= len(QUESTIONS)


def test_auc_agrees_with_scikit_learn(counted):
    log = log_of(SCORES["a few stray ones"]).drop_nulls()
    found = log.eval.binary("y", score="s", weight="k").metrics("roc_auc")["roc_auc"].item()
    assert found == pytest.approx(roc_auc_score(log["y"], log["s"], sample_weight=log["k"]), 1e-12)
    assert counted
