"""Any number of models in one scan, all judged on the same rows."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import make_log, watched
from sklearn import metrics as sk

from polars_eval.kinds import BINARY, REGRESSION
from polars_eval.metrics.regression import ABSOLUTE
from polars_eval.questions.metrics import metrics
from polars_eval.questions.question import Question
from polars_eval.sources.frames import FrameSource
from polars_eval.state.columns import change_total
from polars_eval.state.needs import Needs

MODELS = ["a", "b", "c"]


def three_models(kind, column):
    """Each model lacks a prediction on rows of its own."""
    log, random = make_log(kind), np.random.default_rng(1)
    for name in MODELS:
        known = pl.Series(random.random(log.height) > 0.1)
        noisy = pl.col(column) * random.uniform(0.5, 1, log.height)
        log = log.with_columns(pl.when(known).then(noisy).alias(name))
    return log


def states_of(log, specs, question):
    lazy, reads = watched(log)
    source = FrameSource(lazy, *specs)
    states = source.read([question], source.keys("g"), [["g"]]).slice(["g"]).states
    assert reads == [[*MODELS, "g", "y"]]
    return states


def test_each_model_is_judged_on_the_rows_that_are_complete_for_all():
    log, specs = three_models("binary", "s"), [BINARY.roles("y", score=name) for name in MODELS]
    question = metrics(specs[0].settings, ["recall", "roc_auc", "brier"], None)
    for name, state in zip(MODELS, states_of(log, specs, question), strict=True):
        for g, found in enumerate(question.answer(state).table.rows()):
            rows = log.filter(g=g).drop_nulls()
            y, s = rows["y"], rows[name]
            counts = rows.height, log.filter(g=g).height - rows.height
            scores = sk.recall_score(y, s >= 0.5), sk.roc_auc_score(y, s), sk.brier_score_loss(y, s)
            assert found == pytest.approx((*counts, *scores))


def test_each_model_is_paired_with_each_later_one():
    class Changes(Question):
        def result(self, slices):
            raise NotImplementedError

    log, specs = three_models("regression", "p"), [REGRESSION.roles("y", name) for name in MODELS]
    states = states_of(log, specs, Changes("changes", Needs(changes=(ABSOLUTE,))))
    errors = log.drop_nulls().with_columns((pl.col(MODELS) - pl.col("y")).abs())
    for name, state in zip(MODELS, states, strict=True):
        for index, rival in enumerate(MODELS[MODELS.index(name) + 1 :], 1):
            for power in 1, 2:
                change = ((pl.col(rival) - pl.col(name)) ** power).sum()
                expected = errors.group_by("g").agg(change).sort("g")[rival].to_numpy()
                found = state.sum(change_total(ABSOLUTE.name, index, power))
                assert found == pytest.approx(expected)
