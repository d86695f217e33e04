"""Tests between pools of parts, over time, and against a target, beside SciPy and statsmodels."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import Table

from polars_eval.inference import targets
from polars_eval.inference.changes import Reading
from polars_eval.inference.intervals import Confidence
from polars_eval.inference.pooling import Parts
from polars_eval.inference.trends import Series
from polars_eval.questions.metrics import metrics


def read(task, name):
    """The metric, and its states by `g` and over all the rows."""
    source = task._source
    question = metrics(source.settings, [name], 0.95)
    snapshot = source.read([question], source.keys("g"), [["g"]])
    return question.asked[0], *(snapshot.slice(names).states[0] for names in (["g"], []))


def parts_of(task, name):
    metric, *states = read(task, name)
    confidence = Confidence.of(0.95, states[0].settings)
    return Parts.of(metric, *(Reading.of(metric, state, confidence, None) for state in states))


@pytest.fixture(autouse=True)
def undefined_is_quiet():
    with np.errstate(all="ignore"):
        yield


def hits(chances, rows=2000, seed=0):
    """Generated positives, so many for each of these chances of being found."""
    g = np.repeat(np.arange(len(chances)), rows)
    found = np.random.default_rng(seed).random(len(g)) < np.take(chances, g)
    return pl.DataFrame({"g": g, "y": True, "p": found})


@pytest.mark.parametrize("name", ["recall", "precision", "f1", "log_loss"])
def test_the_rest_of_a_share_or_a_mean_is_exact(name):
    random = np.random.default_rng(0)
    s = random.random(900)
    columns = {"g": random.integers(3, size=900), "w": random.lognormal(size=900), "s": s}
    log = pl.DataFrame(columns | {"y": random.random(900) < s})
    found = parts_of(log.eval.binary("y", score="s", weight="w"), name).against_rests()
    for g in range(3):
        rest = log.filter(pl.col("g") != g).eval.binary("y", score="s", weight="w")
        assert found.before[g] == pytest.approx(rest.metrics(name)[name].item())


def test_a_share_against_the_rest_is_just_short_of_pearsons_test():
    log = hits([0.7, 0.75, 0.75, 0.75])
    found = parts_of(log.eval.binary("y", "p"), "recall").against_rests().statistic[0]
    table = stats.contingency.crosstab(log["g"] == 0, log["p"]).count
    pearson = stats.chi2_contingency(table, correction=False).statistic ** 0.5
    assert -pearson < found < -0.98 * pearson


def test_a_signed_mean_against_the_rest_is_the_t_test():
    random, g = np.random.default_rng(0), np.arange(4000) % 4
    error = random.normal(0.1 * (g == 0))
    task = pl.DataFrame({"g": g, "y": 0.0, "p": error}).eval.regression("y", "p")
    expected = stats.ttest_ind(error[g == 0], error[g > 0]).statistic
    assert parts_of(task, "bias").against_rests().statistic[0] == pytest.approx(expected, 0.02)


def test_the_trend_is_cochran_and_armitages():
    log = hits(np.linspace(0.8, 0.74, 12))
    course = Series(parts_of(log.eval.binary("y", "p"), "recall"), 12).course()
    table = Table(stats.contingency.crosstab(log["g"], log["p"]).count)
    assert (course.shape, course.before, course.after) == ("trend", (0, 2), (9, 11))
    assert course.contrast.statistic == pytest.approx(table.test_ordinal_association().zscore, 0.01)
    assert course.contrast.after == pytest.approx(log.filter(pl.col("g") >= 9)["p"].mean())


@pytest.mark.parametrize(
    ("low", "shape", "after"),
    [(range(13, 20), "step", (13, 19)), ([19], "step", (19, 19)), (range(6, 9), "spell", (6, 8))],
)
def test_a_step_and_a_spell_are_dated(low, shape, after):
    log = hits([0.6 if period in low else 0.8 for period in range(20)], 500)
    series = Series(parts_of(log.eval.binary("y", "p"), "recall"), 20)
    assert series.p_value() < 1e-6
    assert (series.course().shape, series.course().after) == (shape, after)


def test_clusters_that_span_periods_are_not_counted_again_in_each():
    """Each customer is wrong or right ten periods running, so no period has a design effect."""
    customer, visit = np.divmod(np.arange(2000), 10)
    columns = {"id": customer, "g": customer // 100 * 10 + visit, "y": True}
    log = pl.DataFrame(columns | {"p": customer % 100 < np.where(customer < 100, 75, 65)})
    p_values = [
        Series(parts_of(log.eval.binary("y", "p", cluster=cluster), "recall"), 20).p_value()
        for cluster in (None, "id")
    ]
    assert p_values[0] < 0.001
    assert p_values[1] > 0.1


def test_the_bias_of_small_parts_is_no_evidence():
    """Average precision is far higher in a part with few positives, for the same model."""
    random, g = np.random.default_rng(0), np.maximum(np.arange(200_000) // 50 - 1999, 0)
    y = random.random(len(g)) < 0.03
    task = pl.DataFrame({"g": g, "y": y, "s": random.normal(1.0 * y)}).eval.binary("y", score="s")
    found = parts_of(task, "average_precision").against_rests()
    assert found.before[0] > 1.5 * found.after[0]
    assert found.p_value[0] > 0.05


def test_a_mean_against_a_target_is_the_t_test():
    error = np.random.default_rng(1).normal(0.8, size=15)
    task = pl.DataFrame({"g": 0, "y": 0.0, "p": error}).eval.regression("y", "p")
    metric, _, whole = read(task, "bias")
    found = targets.against_value(metric, whole, 0).p_value.item()
    assert found == pytest.approx(stats.ttest_1samp(error, 0).pvalue, 0.05)
