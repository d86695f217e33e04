"""`worst_segments` lists distinct causes, for every kind of metric and of column."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import metric_names, task_on
from scipy import stats
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import polars_eval as pe
from polars_eval.kinds import KINDS
from polars_eval.metrics.metric import NoInterval

COLUMNS = ["region", "plan", "device"]
FIRST, SECOND = pl.col("region") == 0, (pl.col("plan") == 1) & (pl.col("device") == 2)


def two_weak_segments(kind, rows=12_000):
    """The model is much worse in one region, and somewhat worse for one plan on one device."""
    random = np.random.default_rng(0)
    log = pl.DataFrame({name: random.integers(4, size=rows) for name in COLUMNS})
    skill = log.select(pl.when(FIRST).then(0.1).when(SECOND).then(0.5).otherwise(2.5)).to_numpy()
    if kind == "binary":
        y = random.integers(2, size=rows)
        s = expit(random.normal(skill[:, 0] * (y - 0.5)))
    elif kind == "multiclass":
        y = random.integers(3, size=rows)
        s = softmax(random.normal(skill * np.eye(3)[y]), axis=1)
    else:
        y = random.uniform(20, 40, rows)
        s = y + random.normal(0, 3 - skill[:, 0])
    return log.with_columns(y=y, s=pl.Series(s), w=random.uniform(1, 2, rows)).with_row_index()


def searchable(kind):
    for metric in map(KINDS[kind].find, metric_names(kind)):
        of_sums = not metric.needs.ranking and not isinstance(metric.form, NoInterval)
        if metric.direction and (of_sums or metric.name in ("roc_auc", "gini")):
            yield metric.name


@pytest.mark.parametrize("options", [{}, {"weight": "w", "cluster": pl.col("index") // 3}], ids=len)
@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_every_metric_finds_both_causes_and_describes_the_whole_segments(kind, options):
    own, names = task_on(kind, two_weak_segments(kind), "s", **options), list(searchable(kind))
    assert len(names) > 10
    whole = [own.metrics(names, by=cause) for cause in (FIRST, SECOND)]
    for name in names:
        found = own.worst_segments(COLUMNS, name, top=2)
        if name.startswith("lr_positive"):  # It is too noisy to narrow the second cause down.
            assert found["segment"][0] == "region=0"
            continue
        assert found["segment"].to_list() == ["region=0", "plan=1 & device=2"], name
        assert found["p_adjusted"].max() < 0.05, name
        expected = [(table["n"][1], table[name][1], table[name][0]) for table in whole]
        assert found["n", "value", "rest"].to_numpy() == pytest.approx(np.array(expected)), name


def test_the_list_ends_at_top_or_with_the_first_row_that_may_be_chance():
    own = task_on("binary", two_weak_segments("binary"), "s")
    found = own.worst_segments(COLUMNS, "accuracy")
    assert (found["p_adjusted"] <= 0.05).to_list() == [True, True, False]
    assert own.worst_segments(COLUMNS, "accuracy", top=1).equals(found[:1])


def test_auc_has_the_statistic_of_delongs_unpaired_test():
    log = two_weak_segments("binary", 40_000).filter(~FIRST).with_columns(side=pl.col("index") % 2)
    log = log.with_columns(
        pl.when(pl.col("index") % 80 == 0).then(1 - pl.col("s")).otherwise("s").alias("s")
    )

    def auc_and_error(part):
        y, s = part["y"].to_numpy() == 1, part["s"].to_numpy()
        ranks = stats.rankdata(s)
        placements = [(ranks[own] - stats.rankdata(s[own])) / (~own).sum() for own in (y, ~y)]
        return roc_auc_score(y, s), np.hypot(*map(stats.sem, placements))

    (weak, first), (rest, second) = (auc_and_error(log.filter(side=side)) for side in (0, 1))
    found = task_on("binary", log, "s").worst_segments("side", "roc_auc").row(0, named=True)
    assert (found["value"], found["rest"]) == pytest.approx((weak, rest))
    expected = (rest - weak) / np.hypot(first, second)
    assert stats.norm.isf(found["p_value"]) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
@pytest.mark.parametrize(
    ("start", "text"), [(0, "age=[0, 100)"), (200, "age=[200, 300)"), (400, "age=[400, 499]")]
)
def test_a_float_column_is_cut_at_its_quintiles(start, text, dtype):
    log = pl.DataFrame({"age": [*range(500), *[None] * 50], "y": 1}).cast({"age": dtype})
    log = log.with_columns(p=~pl.col("age").is_between(start, start + 99).fill_null(False))
    lazy = log.lazy().eval.binary(pl.col("y") == 1, "p").worst_segments("age", "recall")
    found = lazy.collect()
    assert found["age", "segment", "n", "value", "rest"].rows() == [(start, text, 100, 0, 1)]
    assert found.schema == lazy.collect_schema()
    assert found["age"].dtype == dtype


def test_missing_floats_are_a_segment_and_twenty_values_are_not_cut():
    def worst(ages, weak):
        log = pl.DataFrame({"age": ages * 40, "y": True}).with_columns(p=~weak.fill_null(False))
        return log.eval.binary("y", "p").worst_segments("age", "recall")["segment"][0]

    ages, age = [float(age) for age in range(20)], pl.col("age")
    assert worst(ages, age == 7) == "age=7.0"
    assert worst([*ages, 20.0], age == 7) == "age=[4, 8)"
    assert worst([*ages, 20.0, None], age.is_null()) == "age=null"


@pytest.mark.parametrize("name", ["average_precision", "ece", "prevalence"])
def test_other_metrics_are_refused(name):
    with pytest.raises(pe.EvalError, match=f"'{name}' is not one"):
        task_on("binary", two_weak_segments("binary", 10).lazy(), "s").worst_segments(COLUMNS, name)
