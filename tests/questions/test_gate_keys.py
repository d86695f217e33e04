"""`check` with `overall=`, with conditions on the keys, and with conditions that it refuses."""

import polars as pl
import pytest

import polars_eval as pe

# Recall is 1 in the north, 1/2 in the south, and 3/4 overall.
LOG = pl.DataFrame({"region": ["north", "south"] * 4, "y": 1, "p": [1, 1, 1, 0] * 2})
TASK, recall = LOG.eval.binary("y", "p"), pl.col("recall")
on_rows_and_summaries = pytest.mark.parametrize(
    "source", [TASK, LOG.lazy().eval.binary("y", "p"), TASK.summarize(by="region")]
)


def failures(source, *conditions, **options):
    with pytest.raises(pe.CheckFailed) as failed:
        source.check(*conditions, **options)
    return failed.value.failures


@on_rows_and_summaries
def test_the_overall_row_is_judged_too(source):
    found = source.check(recall >= 0.5, by="region", overall=True)
    expected = [("north", False, 1), ("south", False, 0.5), (None, True, 0.75)]
    assert found["region", "is_overall", "recall"].rows() == expected
    failed = failures(source, recall >= 0.8, by="region", overall=True)
    assert failed["region", "is_overall", "recall"].rows() == expected[1:]


@on_rows_and_summaries
def test_a_condition_may_name_the_keys(source):
    bound = pl.when(pl.col("region") == "south").then(0.5).otherwise(0.9)
    assert source.check(recall >= bound, by="region").height == 2
    assert failures(source, recall > bound, by="region")["region"].to_list() == ["south"]
    of_overall = ~pl.col("is_overall") | (recall >= 0.8)
    assert failures(source, of_overall, by="region", overall=True)["recall"].to_list() == [0.75]


@pytest.mark.parametrize("key", ["risk_high", "precision", "roc_auc_error"])
def test_a_key_may_be_named_like_a_metric_or_an_end(key):
    by = (pl.col("region") == "south").alias(key)
    assert TASK.check(pl.col(key) | (recall == 1), by=by)[key].to_list() == [False, True]


def test_a_key_that_is_not_in_by_is_refused():
    with pytest.raises(pe.EvalError, match="region"):
        TASK.check((pl.col("region") == "south") | (recall == 1))


def test_unscored_rows_are_counted_once_with_overall():
    log = LOG.with_columns(p=pl.when(pl.int_range(8) > 1).then("p"))
    with pytest.raises(pe.CheckFailed, match=r"\n2 rows have a label but no prediction"):
        log.eval.binary("y", "p").check(recall > 0, by="region", overall=True)


@pytest.mark.parametrize(
    "other",
    [recall.max(), recall.mean().over("region"), recall.shift(), recall.rank(), recall.cum_min()],
    ids=str,
)
def test_a_condition_that_looks_across_rows_is_refused(other):
    with pytest.raises(pe.EvalError, match="looks across rows"):
        TASK.check(recall >= 0.8 * other, by="region")


@pytest.mark.parametrize(
    "condition",
    [
        pl.col("region").is_in(["north", "south"]) & recall.is_between(0.5, 1),
        pl.col("region").str.starts_with("s") | (recall.round(1) == 1),
        recall >= pl.col("region").replace_strict({"north": 0.9, "south": 0.4}),
        pl.min_horizontal(recall, pl.col("precision")).fill_null(0).clip(0, 1) >= 0.5,
    ],
    ids=range(4),
)
def test_a_condition_within_a_row_is_taken(condition):
    assert TASK.check(condition, by="region").height == 2


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (pl.col("recall_verdict") != "Worse", "never 'Worse'. Use one of 'worse', 'better'"),
        (~(pl.col("recall_verdict") == "lower") | (recall > 2), "never 'lower'"),
        (pl.col("selection_rate_verdict").ne_missing("worse"), "one of 'lower', 'higher'"),
    ],
)
def test_a_verdict_that_cannot_occur_is_refused(condition, message):
    with pytest.raises(pe.EvalError, match=message):
        TASK.check(condition, reference=LOG)
