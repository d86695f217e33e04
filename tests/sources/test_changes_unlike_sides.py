"""`changes` where the sides differ in size, or in what a summary kept, but the model does not."""

import numpy as np
import polars as pl
import pytest
from stored.make import LOG
from stored.make import __file__ as MAKER

import polars_eval as pe

c = pl.col
TOP = "recall_top_20", "precision_top_20", "lift_top_20"


def generate(rows, seed, skill=2.0, segments=1):
    random = np.random.default_rng(seed)
    y = random.random(rows * segments) < 0.1
    score = skill * y + random.normal(size=len(y))
    return pl.DataFrame({"g": np.arange(len(y)) % segments, "y": y, "s": score})


def task(log):
    return log.eval.binary("y", score="s", threshold=1)


@pytest.mark.parametrize("skill", [0, 2, 6])
@pytest.mark.parametrize("sizes", [(100, 1000), (1000, 100), (400, 500)])
def test_a_fixed_number_of_places_is_no_finding_between_sides_of_unequal_size(sizes, skill):
    now, before = (generate(rows, seed, skill, segments=60) for seed, rows in enumerate(sizes))
    table = task(now).changes(before, *TOP, by="g")
    assert set(table["verdict"]) == {"unclear"}
    assert (table["p_value"] < 0.05).mean() <= 0.05


@pytest.mark.parametrize("rows", [1500, 2000, 2500])
def test_a_broken_model_is_still_worse_in_a_fixed_number_of_places(rows):
    names = "recall_top_100", "precision_top_100", "lift_top_100"
    table = task(generate(rows, 0, skill=0)).changes(generate(2000, 1), *names)
    assert table["verdict"].to_list() == ["worse"] * 3


def test_places_and_shares_have_one_test_between_sides_of_equal_size():
    now, before = task(generate(1000, 0, skill=1)), generate(1000, 1)
    places, share = now.changes(before, "recall_top_100", "recall_top_0.1")["p_value"]
    assert places == pytest.approx(share)


@pytest.mark.parametrize("formula", [c("tp") - 100, c("tp") * c("tn"), 2 * c("recall_top_20")])
def test_a_formula_out_of_proportion_to_the_rows_is_tested_only_at_equal_sizes(formula):
    log = generate(200, 0)
    asked = formula.alias("own"), (5 * c("tp") - c("fp")).alias("profit")
    assert task(log).changes(pl.concat([log] * 9), *asked)["verdict"].to_list() == [None, "unclear"]
    assert task(log).changes(log, *asked)["verdict"].to_list() == ["unclear", "unclear"]


def churn(log):
    return log.eval.binary("churn", score="p_churn", positive="yes")


@pytest.fixture
def version_1():
    return pe.read_summary(MAKER.replace("make.py", "binary-v1.parquet"))


@pytest.mark.parametrize("holding", [None, "region"])
def test_the_unlabelled_rows_that_version_1_left_out_are_no_change(version_1, holding, tmp_path):
    """The file has 5 of 8 labelled rows flagged, and the log 6 of all 9."""
    old, log = sum([version_1] * 1000), pl.concat([LOG] * 1000)
    (old + churn(LOG).summarize(by="region")).write(tmp_path / "merged.parquet")
    merged = pe.read_summary(tmp_path / "merged.parquet") + churn(LOG).summarize(by="region")
    asked = "selection_rate", (100 * c("selection_rate")).alias("percent")
    for summary in old, merged:
        for now, before in (churn(log), summary), (summary, log):
            table = now.changes(before, *asked, holding=holding)
            assert abs(table["difference"][0]) > 0.03
            assert table["verdict"].to_list() == ["unclear", "unclear"]


def test_a_change_beyond_those_rows_is_found(version_1):
    log = pl.concat([LOG] * 100).with_columns(p_churn=c("p_churn") / 2)
    table = churn(log).changes(sum([version_1] * 100), "selection_rate")
    assert table["verdict"].to_list() == ["lower"]


def test_a_summary_whose_query_has_several_columns_applies_its_task_to_a_frame():
    log = pl.DataFrame({"user": 1, "day": [1, 1, 2, 2], "hit": [1, 0, 0, 1], "at": [1, 2, 1, 2]})
    summary = log.eval.retrieval("hit", query=["user", "day"], rank="at").summarize()
    row = summary.changes(log, "mrr").row(0, named=True)
    assert (row["n_reference"], row["reference"]) == (2, 0.75)
    computed = log.eval.retrieval("hit", query=["user", c("day") // 2], rank="at").summarize()
    with pytest.raises(pe.EvalError, match="does not store how to compute its query"):
        computed.changes(log, "mrr")
