"""Neither the rounding of floats nor the range of Int64 decides a result."""

import operator
from fractions import Fraction

import polars as pl
import pytest
from prediction_logs import KINDS, assert_same, make_log, task_of

import polars_eval as pe

c = pl.col
RECALL = c("recall")


def nine_of_ten(weight):
    """Nine of ten positives lie above the one negative."""
    log = pl.DataFrame({"y": [1] * 9 + [0, 1], "s": [0.9] * 9 + [0.3, 0.1], "w": weight})
    return log.eval.binary("y", score="s", weight="w")


def passes(task, condition):
    try:
        task.check(condition)
    except pe.CheckFailed:
        return False
    return True


@pytest.mark.parametrize("weight", [1, 1 / 3, 0.1, 0.7, 1e-20 / 3, 1e20 / 7])
@pytest.mark.parametrize(
    "compare", [operator.ge, operator.gt, operator.le, operator.lt, operator.eq, operator.ne]
)
def test_conditions_hold_as_in_exact_arithmetic(weight, compare):
    task = nine_of_ten(weight)
    for condition in (
        compare(RECALL, 0.9),
        compare(pl.lit(0.9), RECALL),
        compare(RECALL - 0.9, 0),
        compare(1 - RECALL, 0.1),
        compare(c("tp") / (c("tp") + c("fn")), 0.9),
        compare(c("tp"), 9 * c("fn")),
        compare(2 * (c("tp") - 9 * c("fn")), 0),
        ~~compare(RECALL, 0.9) | (c("n") < 0),
        pl.all_horizontal(compare(RECALL, 0.9), c("n") > 0),
        pl.when(c("n") > 0).then(compare(RECALL, 0.9)).otherwise(False),
    ):
        expected = compare(1, 1)
        assert passes(task, condition) == passes(task.summarize(), condition) == expected, condition
        assert task.metrics(condition.alias("met"))["met"].item() == expected
    for bound in 0.899999, 0.900001, float("inf"):
        assert passes(task, compare(RECALL, bound)) == compare(0.9, bound)


@pytest.mark.parametrize("weight", [1, 1 / 3, 0.1, 0.7])
@pytest.mark.parametrize("closed", ["both", "left", "right", "none"])
def test_is_between(weight, closed):
    task = nine_of_ten(weight)
    assert passes(task, RECALL.is_between(0.9, 1, closed)) == (closed in ("both", "left"))
    assert passes(task, RECALL.is_between(0, 0.9, closed)) == (closed in ("both", "right"))


@pytest.mark.parametrize("weight", [1, 1 / 3, 0.1, 0.7])
def test_a_threshold_is_picked_as_without_weights(weight):
    def picked(**goal):
        return nine_of_ten(weight).pick_threshold(**goal)["threshold"].item()

    assert picked(maximize="precision", where=RECALL >= 0.9) == 0.9
    assert picked(maximize="precision", where=RECALL > 0.9) == 0.1
    assert picked(maximize=pl.when(RECALL >= 0.9).then("precision")) == 0.9


def test_a_correlation_of_zero_is_zero():
    log = pl.DataFrame({"y": [1, 1, 0, 0], "p": [1, 0, 1, 0], "w": [0.1, 0.3, 0.7, 2.1]})
    assert passes(log.eval.binary("y", "p", weight="w"), c("mcc") == 0)


def test_one_miss_in_billions_still_counts():
    log = pl.DataFrame({"y": 1, "p": [1, 0], "k": [4 * 10**9, 1]})
    assert not passes(log.eval.binary("y", "p", count="k"), RECALL >= 1)


BILLIONS = {"y": [1, 0, 1, 0], "p": [1, 0, 0, 1], "k": [4 * 10**9, 4 * 10**9, 1, 2]}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (c("tp") * c("tn"), 1.6e19),
        (c("tp") ** 2, 1.6e19),
        ((c("tp") * c("tn")).sqrt(), 4e9),
        (c("tp") * c("tn") * c("tp") * c("tn") * c("tp"), 4e9**5),
        (10**10 * c("tp") / c("fp"), 2e19),
        (c("tp") * c("tn") > 0, True),
        (3 * 10**9 * c("tp") > 0, True),
        (50 * c("tp") - 5 * c("fp"), 199_999_999_990),
    ],
    ids=str,
)
def test_formulas_of_large_counts(on, formula, expected):
    found = on(BILLIONS).binary("y", "p", count="k").metrics(formula.alias("x"))["x"]
    assert found.dtype == pl.Series([expected]).dtype
    assert found.item() == pytest.approx(expected, rel=1e-15)


def test_an_integer_formula_past_int64_is_an_error(on):
    task = on(BILLIONS).binary("y", "p", count="k")
    with pytest.raises(pe.EvalError, match="40000000000000000000, which Int64 cannot hold"):
        task.metrics((10**10 * c("tp")).alias("x"))
    assert task.metrics((1e10 * c("tp")).alias("x"))["x"].item() == 4e19


def test_conditions_on_large_counts():
    task = pl.DataFrame(BILLIONS).eval.binary("y", score="p", count="k")
    assert passes(task, c("tp") * c("tn") > 1e19)
    assert task.pick_threshold(maximize=c("tp") * c("tn"))["objective"].item() == 1.6e19


@pytest.mark.parametrize("rows", [1025, 2048, 2049])
def test_counts_that_add_up_past_int64(on, rows):
    data = on(pl.DataFrame({"y": [1] * rows, "k": 2**53}))
    for kind in KINDS:
        with pytest.raises(pe.EvalError, match=r"counts add up to .* weight="):
            getattr(data, kind)("y", "y", count="k").metrics()
    assert data.binary("y", "y", weight="k").metrics("tp")["tp"].item() == rows * 2.0**53


def test_counts_that_pass_int64_only_once_merged(small_batches):
    half = pl.DataFrame({"y": 1, "k": [2**53] * 600 + [0] * 70_000})
    summary = half.eval.binary("y", "y", count="k").summarize()
    with pytest.raises(pe.EvalError, match="counts add up to"):
        summary + summary
    with pytest.raises(pe.EvalError, match="counts add up to"):
        pl.concat([half, half]).lazy().eval.binary("y", "y", count="k").metrics().collect()


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_rates_hold_up_to_the_largest_total(kind):
    log = make_log(kind, rows=1000).with_columns(k=2**53)
    assert Fraction(9, 10) < Fraction(log.height * 2**53, 2**63) < 1
    counts = ("tp", "fp", "fn", "tn")
    names = pe.list_metrics().filter(task=kind)["name"]
    names = [
        name for name in names if "<" not in name and name not in counts and "value" not in name
    ]
    found = task_of(log.eval, kind, count="k").metrics(names)
    assert_same(found.drop("n"), task_of(log.eval, kind).metrics(names).drop("n"))
