"""`changes` where the sides differ in size, or in how they are stored, but the model does not."""

import numpy as np
import polars as pl
import pytest

import polars_eval as pe

c = pl.col
TOP = "recall_top_20", "precision_top_20", "lift_top_20"


def with_skill(rows, seed, skill=2.0, segments=1):
    random = np.random.default_rng(seed)
    y = random.random(rows * segments) < 0.1
    score = skill * y + random.normal(size=len(y))
    return pl.DataFrame({"g": np.arange(len(y)) % segments, "y": y, "s": score})


def task(log):
    return log.eval.binary("y", score="s", threshold=1)


@pytest.mark.parametrize("skill", [0, 2, 6])
@pytest.mark.parametrize("sizes", [(100, 1000), (1000, 100), (400, 500)])
def test_a_fixed_number_of_places_is_no_finding_between_sides_of_unequal_size(sizes, skill):
    now, before = (with_skill(rows, seed, skill, segments=60) for seed, rows in enumerate(sizes))
    table = task(now).changes(before, *TOP, by="g")
    assert set(table["verdict"]) == {"unclear"}
    assert (table["p_value"] < 0.05).mean() <= 0.05


@pytest.mark.parametrize("rows", [1500, 2000, 2500])
def test_a_broken_model_is_still_worse_in_a_fixed_number_of_places(rows):
    names = "recall_top_100", "precision_top_100", "lift_top_100"
    table = task(with_skill(rows, 0, skill=0)).changes(with_skill(2000, 1), *names)
    assert table["verdict"].to_list() == ["worse"] * 3


def test_places_and_shares_have_one_test_between_sides_of_equal_size():
    now, before = task(with_skill(1000, 0, skill=1)), with_skill(1000, 1)
    places, share = now.changes(before, "recall_top_100", "recall_top_0.1")["p_value"]
    assert places == pytest.approx(share)


@pytest.mark.parametrize("formula", [c("tp") - 100, c("tp") * c("tn"), 2 * c("recall_top_20")])
def test_a_formula_out_of_proportion_to_the_rows_is_tested_only_at_equal_sizes(formula):
    log = with_skill(200, 0)
    asked = formula.alias("own"), (5 * c("tp") - c("fp")).alias("profit")
    assert task(log).changes(pl.concat([log] * 9), *asked)["verdict"].to_list() == [None, "unclear"]
    assert task(log).changes(log, *asked)["verdict"].to_list() == ["unclear", "unclear"]


def test_a_summary_whose_query_has_several_columns_applies_its_task_to_a_frame():
    log = pl.DataFrame({"user": 1, "day": [1, 1, 2, 2], "hit": [1, 0, 0, 1], "at": [1, 2, 1, 2]})
    summary = log.eval.retrieval("hit", query=["user", "day"], rank="at").summarize()
    row = summary.changes(log, "mrr").row(0, named=True)
    assert (row["n_reference"], row["reference"]) == (2, 0.75)
    computed = log.eval.retrieval("hit", query=["user", c("day") // 2], rank="at").summarize()
    with pytest.raises(pe.EvalError, match="does not store how to compute its query"):
        computed.changes(log, "mrr")


BAND = c("g") // 2


def sides():
    return with_skill(50, 0, segments=6), with_skill(80, 1, segments=6)


@pytest.mark.parametrize("key", [BAND, BAND.alias("band"), BAND.alias("g")])
@pytest.mark.parametrize("stored", [(True, False), (False, True), (True, True)])
def test_a_key_that_a_summary_has_computed_is_not_computed_twice(key, stored):
    logs = sides()
    now, before = (
        task(log).summarize(by=key) if is_stored else task(log)
        for log, is_stored in zip(logs, stored, strict=True)
    )
    for by in key, pe.Each(key):
        table = now.changes(before, "prevalence", by=by)
        for column, log in zip(["current", "reference"], logs, strict=True):
            y, band = log["y"].to_numpy(), log["g"].to_numpy() // 2
            assert table[column].to_list() == pytest.approx([y[band == i].mean() for i in range(3)])
    row = now.changes(before, "prevalence", holding=key).row(0, named=True)
    assert (row["n"], row["n_reference"], row["mix"]) == pytest.approx((300, 480, 0))
    gate = now.check(c("prevalence_change").abs() < 1, reference=before, by=key)
    assert gate["n"].to_list() == [100] * 3


@pytest.mark.parametrize("argument", ["by", "holding"])
def test_a_computed_key_is_not_matched_with_raw_values(argument):
    now, before = map(task, sides())
    banded = now.summarize(by=BAND)
    for pair in (banded, before), (before, banded), (banded, before.summarize(by=c("g") // 3)):
        with pytest.raises(pe.EvalError, match="'g' is computed in a summary"):
            pair[0].changes(pair[1], "recall", **{argument: "g"})
    table = banded.changes(before.summarize(by=BAND), "recall", by="g")
    assert table["n_reference"].to_list() == [160] * 3


def test_an_expression_over_a_plain_key_of_a_summary_is_still_computed():
    now, before = map(task, sides())
    table = now.changes(before.summarize(by="g"), "recall", by=BAND.alias("g"))
    assert table["n_reference"].to_list() == [160] * 3


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (pl.lit("0.1"), r"""The key 'h' .* pl.col\("h"\)"""),
        (pl.lit(0.1, pl.Float32), r"""The key 'h' .* pl.col\("h"\)"""),
        (pl.lit(0.2), "No value of 'h' occurs"),
    ],
)
def test_errors_name_a_held_column_as_the_user_does(own, message):
    now, before = sides()
    with pytest.raises(pe.EvalError, match=message):
        task(now.with_columns(h=own)).changes(before.with_columns(h=0.1), "recall", holding="h")
