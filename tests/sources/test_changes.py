"""`changes`: its table, its tests against SciPy and pROC, and every source on either side."""

import json
import runpy
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from prediction_logs import (
    KINDS,
    assert_same,
    dated_log,
    make_log,
    metric_names,
    task_of,
    watched,
    with_holes,
)
from reference_data import DATA, needs_data
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep

import polars_eval as pe

c = pl.col
COLUMNS = "metric n_reference n reference current difference low high p_value p_adjusted verdict"
every_kind = pytest.mark.parametrize("kind", KINDS)


def hits(found, missed, **keys):
    return pl.DataFrame({"y": 1, "p": [1] * found + [0] * missed}).with_columns(
        **{name: pl.lit(value) for name, value in keys.items()}
    )


def labels(log, **options):
    return log.eval.binary("y", "p", **options)


@pytest.mark.parametrize("table", [(90, 10, 70, 30), (400, 100, 150, 60), (5000, 900, 4900, 1000)])
def test_proportions_agree_with_scipy_and_statsmodels(table):
    row = labels(hits(*table[2:])).changes(hits(*table[:2]), "recall").row(0, named=True)
    expected = stats.chi2_contingency(np.reshape(table, (2, 2)), correction=False).pvalue
    assert row["p_value"] == pytest.approx(expected, rel=1e-9)
    sides = table[2], sum(table[2:]), table[0], sum(table[:2])
    ends = confint_proportions_2indep(*sides, method="newcomb")
    assert (row["low"], row["high"]) == pytest.approx(ends, rel=1e-9)


def test_a_few_errors_in_a_small_segment_are_no_finding():
    """Pearson's test gives 5e-7 here, where the chance of 3 errors or more is 0.0005."""
    row = labels(hits(27, 3)).changes(hits(4980, 20), "recall").row(0, named=True)
    assert stats.chi2_contingency([[27, 3], [4980, 20]], correction=False).pvalue < 1e-6
    assert row["p_value"] == pytest.approx(
        stats.fisher_exact([[27, 3], [4980, 20]]).pvalue, rel=0.8
    )


def test_the_far_tail_of_small_segments_is_near_the_mid_p_value():
    """Pearson's test and the G test give under a third of it here."""
    row = labels(hits(11, 6)).changes(hits(70, 0), "recall").row(0, named=True)
    assert row["p_value"] == pytest.approx(
        stats.fisher_exact([[11, 6], [70, 0]]).pvalue / 2, rel=0.1
    )


@needs_data
def test_auc_agrees_with_proc():
    records = json.loads((DATA / "expected.json").read_text())["records"]
    expected = {r["metric"]: r["value"] for r in records if r.get("paired") is False}
    log = pl.read_parquet(DATA / "asah.parquet")
    men = log.filter(gender="Male").eval.binary("outcome", score="s100b", positive="Poor")
    row = men.changes(log.filter(gender="Female"), "roc_auc").row(0, named=True)
    assert row["difference"] == pytest.approx(expected["auc_diff"], rel=1e-9)
    assert row["p_value"] == pytest.approx(expected["p_value"], rel=1e-9)


def test_a_mean_of_many_rows_agrees_with_welch():
    random = np.random.default_rng(0)
    before, now = random.normal(0, 1, 20_000), random.normal(0.03, 1, 10_000)
    old, new = (pl.DataFrame({"y": 0.0, "p": errors}) for errors in (before, now))
    row = new.eval.regression("y", "p").changes(old, "bias").row(0, named=True)
    welch = stats.ttest_ind(now, before, equal_var=False)
    assert row["p_value"] == pytest.approx(welch.pvalue, rel=0.1)
    assert (row["low"], row["high"]) == pytest.approx(welch.confidence_interval(), rel=1e-3)


@every_kind
@pytest.mark.parametrize("weight", [None, "w"])
def test_every_metric_has_the_values_of_metrics(kind, weight):
    before, now = (task_of(with_holes(make_log(kind, s)).eval, kind, weight=weight) for s in (0, 1))
    names, ci = metric_names(kind), pe.Bootstrap(resamples=50)
    table = now.changes(before, names, by="g", ci=ci)
    assert table.columns == ["g", *COLUMNS.split()]
    for task, value, n in (before, "reference", "n_reference"), (now, "current", "n"):
        wide = task.metrics(names, by="g").with_columns(c(names).cast(pl.Float64))
        expected = wide.unpivot(names, index=["g", "n"], variable_name="metric")
        found = table.select("g", n=n, metric="metric", value=value)
        assert_same(found, expected, check_row_order=False)
    tested = table.drop_nulls("p_value")
    assert tested["metric"].n_unique() > 0.8 * len(names)
    assert tested.select(c("difference").is_between("low", "high").all()).item()
    assert (table["verdict"].is_null() == table["p_value"].is_null()).all()


def test_p_values_are_adjusted_for_the_whole_table():
    before, now = (dated_log("binary", seed, 3000, days=3) for seed in (0, 1))
    now = now.with_columns(s=pl.when(g=0).then(1 - c("s")).otherwise("s"))
    table = task_of(now.eval, "binary").changes(before, by="g", time="day", overall=True)
    assert table["p_adjusted"].to_numpy() == pytest.approx(
        multipletests(table["p_value"], method="holm")[1]
    )
    assert ((table["verdict"] != "unclear") == (table["p_adjusted"] < 0.05)).all()
    assert table.filter(verdict="worse", is_overall=False)["g"].unique().to_list() == [0]


@pytest.mark.parametrize(
    ("metric", "fall", "rise"),
    [
        ("recall", "worse", "better"),
        ("fnr", "better", "worse"),
        ("selection_rate", "lower", "higher"),
        ((c("recall") * 2).alias("twice"), "lower", "higher"),
    ],
)
def test_verdicts_follow_the_direction(metric, fall, rise):
    found = [labels(hits(k, 200 - k)).changes(hits(100, 100), metric) for k in (40, 160)]
    by_sign = {table["difference"].item() > 0: table["verdict"].item() for table in found}
    assert by_sign == {False: fall, True: rise}


def test_the_level_decides_the_verdict_and_the_interval():
    loose, strict = (
        labels(hits(78, 22)).changes(hits(90, 10), "recall", ci=ci) for ci in (0.9, 0.99)
    )
    assert (loose["verdict"].item(), strict["verdict"].item()) == ("worse", "unclear")
    assert strict["low"].item() < loose["low"].item() < loose["high"].item() < 0


def test_a_perfect_model_that_stays_so_is_unclear():
    log = pl.DataFrame({"y": [0, 1] * 20, "s": [0.0, 1.0] * 20})
    tasks = log.eval.binary("y", score="s"), log.eval.regression("y", "s")
    for task, names in zip(
        tasks, (["recall", "fpr", "roc_auc", "fn"], ["mae", "bias"]), strict=True
    ):
        table = task.changes(log, names)
        assert table.select("p_value", "verdict").unique().rows() == [(1.0, "unclear")]
        task.check(c(f"{names[0]}_verdict") != "worse", reference=log)


def test_a_scorer_that_is_stuck_at_one_value_is_found():
    before = make_log("binary", rows=1000)
    stuck = task_of(before.with_columns(s=0.0, y=None).eval, "binary")
    assert stuck.changes(before, "mean_score")["verdict"].item() == "lower"
    one_row = task_of(before[:1].with_columns(s=0.0).eval, "binary")
    assert one_row.changes(before, "mean_score")["verdict"].item() is None


def test_a_side_with_one_cluster_has_no_test():
    before, now = hits(90, 10).with_row_index("id"), hits(10, 90, id=1)
    assert labels(now, cluster="id").changes(before, "recall")["verdict"].item() is None


def test_a_total_is_judged_per_row():
    asked = "tp", (c("tp") - 2 * c("fn")).alias("profit"), (c("tp") / c("n")).alias("share")
    quiet_week = labels(hits(80, 20)).changes(hits(800, 200), *asked)
    assert quiet_week["difference"].to_list() == [-720, -360, 0]
    assert quiet_week["verdict"].to_list() == ["unclear"] * 3
    bad_week = labels(hits(50, 50)).changes(hits(800, 200), *asked)
    assert bad_week["verdict"].to_list() == ["worse", "lower", "lower"]


def test_each_period_meets_the_whole_reference():
    before, now = dated_log("binary", 0), dated_log("binary", 1, days=3)
    asked = {"by": "region", "overall": True}
    table = task_of(now.eval, "binary").changes(before.drop("day"), time="day", **asked)
    assert table.columns[:4] == ["region", "day", "is_overall", "metric"]
    for (day,), rows in now.partition_by("day", as_dict=True).items():
        alone = task_of(rows.eval, "binary").changes(before, **asked)
        shared = pl.exclude("day", "p_adjusted", "verdict")
        assert_same(table.filter(day=day).select(shared), alone.select(shared))


def test_several_slicings():
    before, now = dated_log("binary", 0), dated_log("binary", 1, days=2)
    task = task_of(now.eval, "binary")
    table = task.changes(before, "recall", by=pe.Each("region", "g"), time="day")
    assert table.columns[:5] == ["region", "g", "day", "segment", "metric"]
    alone = [task.changes(before, "recall", by=key, time="day") for key in ("region", "g")]
    assert table["p_value"].to_list() == pl.concat(own["p_value"] for own in alone).to_list()
    assert table["segment"][-2:].to_list() == ["g=2", "g=2"]


def test_a_segment_on_one_side_stays_with_nulls():
    before = pl.concat([hits(8, 2, g="both"), hits(5, 5, g="gone")])
    now = pl.concat(
        [hits(6, 4, g="both", t=1), hits(1, 1, g="both", t=2), hits(3, 1, g="new", t=2)]
    )
    table = labels(now).changes(before, "recall", by="g", time="t")
    assert table.select("g", "t", "n_reference", "n", "reference", "current", "verdict").rows() == [
        ("both", 1, 10, 10, 0.8, 0.6, "unclear"),
        ("both", 2, 10, 2, 0.8, 0.5, "unclear"),
        ("gone", 1, 10, 0, 0.5, None, None),
        ("gone", 2, 10, 0, 0.5, None, None),
        ("new", 1, 0, 0, None, None, None),
        ("new", 2, 0, 4, None, 0.75, None),
    ]
    nothing = labels(now.clear()).changes(before, "recall", by="g", time="t")
    assert nothing.select("g", "t", "n").rows() == [("both", None, 0), ("gone", None, 0)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (c("g").cast(pl.UInt8), c("g")),
        (c("g").cast(pl.Float32), c("g").cast(pl.Int16)),
        (c("g").cast(pl.String).cast(pl.Categorical), c("g").cast(pl.String)),
        (
            c("g").cast(pl.String).cast(pl.Enum(["2", "1", "0"])),
            c("g").cast(pl.String).cast(pl.Enum(["0", "1", "2"])),
        ),
    ],
)
def test_keys_match_across_types(ours, theirs):
    before, now = make_log("binary", 0), make_log("binary", 1)
    expected = task_of(now.eval, "binary").changes(before, by="g")
    task = task_of(now.lazy().with_columns(ours).eval, "binary")
    query = task.changes(before.with_columns(theirs), by="g")
    assert query.collect_schema() == query.collect().schema
    assert_same(query.collect().drop("g"), expected.drop("g"))


@pytest.mark.parametrize("name", ["*", "^a$", "", "holding=h", "period", "0"])
def test_keys_may_have_any_name(name):
    before, now = (make_log("binary", seed).with_columns(h=c("k")) for seed in (0, 1))
    expected = task_of(now.eval, "binary").changes(before, by="g", holding="h")
    before, now = (log.rename({"g": name}) for log in (before, now))
    found = task_of(now.eval, "binary").changes(before, by=name, holding="h")
    assert_same(found.rename({name: "g"}), expected)


@every_kind
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("holding", [None, "region"])
def test_every_source_gives_the_same_table(kind, weight, holding, tmp_path):
    def forms(log, name):
        task = task_of(log.eval, kind, weight=weight)
        task.summarize(by=["g", "day", "region"]).write(tmp_path / name)
        return [
            task,
            task_of(log.lazy().eval, kind, weight=weight),
            pe.read_summary(tmp_path / name),
        ]

    before, now = dated_log(kind, 0), dated_log(kind, 1, days=2)
    references, currents = [before, before.lazy(), *forms(before, "a")], forms(now, "b")
    options = {"by": "g", "time": "day", "holding": holding}
    expected = currents[0].changes(before, **options)
    for current in currents:
        for reference in references:
            found = current.changes(reference, **options)
            assert isinstance(found, pl.LazyFrame) == (current is currents[1])
            assert_same(found.lazy().collect(), expected, rel_tol=1e-7)


def test_each_source_is_read_once_and_only_when_collected():
    (before, old_reads), (now, new_reads) = (watched(dated_log("binary", s)) for s in (0, 1))
    query = task_of(now.eval, "binary").changes(
        before, by=pe.Each("g", "k"), time="day", overall=True, holding="region"
    )
    assert "eval.changes" in query.explain()
    assert old_reads == new_reads == []
    assert query.collect().schema == query.collect_schema()
    assert old_reads == [["g", "k", "region", "s", "y"]]
    assert new_reads == [["day", "g", "k", "region", "s", "y"]]


def test_the_error_of_a_summary_counts_against_a_verdict():
    """All the scores fall in one bin, so the summary's AUC is 0.5 where the rows' is 1."""
    log = pl.DataFrame({"y": [0, 1] * 500}).with_columns(s=0.3 + 1e-6 * c("y"))
    task = log.eval.binary("y", score="s")
    row = task.summarize().changes(task, "roc_auc").row(0, named=True)
    assert (row["difference"], row["verdict"]) == (-0.5, "unclear")
    assert row["low"] < 0 < row["high"]


def test_the_defaults_are_what_both_sides_can_answer():
    log = make_log("binary").with_columns(p=c("s") > 0.5)
    scored = task_of(log.eval, "binary")
    usual = ["prevalence", "accuracy", "precision", "recall", "specificity", "f1"]
    assert scored.changes(log)["metric"].to_list() == [
        *usual,
        "roc_auc",
        "selection_rate",
        "mean_score",
    ]
    assert scored.changes(labels(log))["metric"].to_list() == [*usual, "selection_rate"]


def test_a_version_1_file_is_not_tested_on_the_rows_that_it_lost(tmp_path):
    stored = Path(__file__).parents[1] / "stored"
    log, old = (
        runpy.run_path(stored / "make.py")["LOG"],
        pe.read_summary(stored / "binary-v1.parquet"),
    )
    task = log.eval.binary("churn", score="p_churn", positive="yes")
    (old + task.summarize(by="region")).write(tmp_path / "merged.parquet")
    for reference in old, pe.read_summary(tmp_path):
        table = task.changes(reference)
        assert table["metric"].to_list() == task.metrics().columns[2:]
        assert table["difference"].abs().max() < 1e-12
        with pytest.raises(pe.EvalError, match="left its unlabelled rows out"):
            task.changes(reference, "selection_rate")


@pytest.mark.parametrize("weight", [0.001, 100])
def test_a_side_that_was_sampled_at_another_rate_loses_no_power(weight):
    before, now = labels(hits(900, 100)), hits(850, 150, w=weight)
    expected = stats.chi2_contingency([[900, 100], [850, 150]], correction=False).pvalue
    found = labels(now, weight="w").changes(before, "recall")["p_value"].item()
    assert found == pytest.approx(expected, rel=1e-6)


def test_repeated_rows_of_a_cluster_are_no_further_evidence():
    before, now = (hits(k, 100 - k).with_row_index("id") for k in (80, 70))
    once = labels(now).changes(before, "recall")
    before, now = (pl.concat([log] * 10) for log in (before, now))
    assert labels(now).changes(before, "recall")["verdict"].item() == "worse"
    clustered = labels(now, cluster="id").changes(before, "recall")
    assert clustered["p_value"].item() == pytest.approx(once["p_value"].item(), rel=0.1)
    with pytest.raises(pe.EvalError, match=r"In the reference.*keeps no clusters"):
        labels(now, cluster="id").changes(labels(before, cluster="id").summarize())


def test_a_reference_may_be_any_data_that_eval_takes():
    before, task = make_log("binary"), task_of(make_log("binary", 1).eval, "binary")
    for reference in before.to_pandas(), before.to_arrow():
        assert_same(task.changes(reference, by="g"), task.changes(before, by="g"))


YES_NO = pl.DataFrame({"y": ["yes", "no"], "p": ["yes", "no"], "g": 1, "day": date(2024, 1, 1)})
ABC = pl.DataFrame({"y": ["a", "b", "c"], "p": "a"})


def yes_no(log=YES_NO, positive="yes"):
    return labels(log, positive=positive)


def classes(log=ABC, **options):
    return log.eval.multiclass("y", "p", **options)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: yes_no().changes(classes()), "binary task, and the reference is a multiclass"),
        (lambda: yes_no().changes(classes().summarize()), "reference is a multiclass"),
        (lambda: yes_no().changes("recall"), "The reference comes first"),
        (lambda: yes_no().changes(yes_no(positive="no")), "'yes' here but 'no' in the reference"),
        (lambda: yes_no().changes(labels(hits(1, 1))), "'yes' here but 1 in the reference"),
        (lambda: yes_no().changes(hits(1, 1)), "In the reference: The labels of"),
        (
            lambda: yes_no().changes(YES_NO.with_columns(c("y", "p").replace("no", "n"))),
            "'no', 'yes' here but 'n', 'yes' in the reference",
        ),
        (lambda: classes().changes(hits(1, 1)), "classes are 'a', 'b', 'c' here but 0, 1"),
        (lambda: classes().changes(classes(ABC[:2], classes=[*"ab"])), "classes are"),
        (lambda: classes().changes(ABC.with_columns(y=c("y").replace("b", "B"))), "letter case"),
        (lambda: yes_no().changes(YES_NO.drop("g"), by="g"), r'reference lacks a column.*"g"'),
        (lambda: yes_no().changes(YES_NO.drop("g"), holding="g"), "reference lacks a column"),
        (lambda: yes_no().changes(YES_NO.drop("p")), r'reference lacks a column.*"p"'),
        (lambda: yes_no().changes(yes_no().summarize(), by="g"), "In the reference: This summary"),
        (
            lambda: yes_no().changes(YES_NO.drop("g"), by=pl.selectors.integer()),
            "reference lacks the key 'g'",
        ),
        (
            lambda: yes_no().changes(YES_NO.cast({"g": pl.String}), by="g"),
            "'g' is Int.* here but String in the reference",
        ),
        (lambda: yes_no().changes(YES_NO.clear()), "The reference has no rows"),
        (lambda: yes_no().changes(YES_NO.clear(), by="g"), "The reference has no rows"),
        (lambda: yes_no().changes(yes_no(YES_NO.clear()).summarize()), "The reference has no rows"),
        (lambda: yes_no().changes(YES_NO, by="day", time="day"), "both by= and time="),
        (lambda: yes_no().changes(YES_NO, time=["g", "day"]), "time= takes one column"),
        (lambda: yes_no().changes(YES_NO.with_columns(g=2), holding="g"), "occurs on both sides"),
        (
            lambda: (
                YES_NO.eval.binary(c("y") == "yes", c("p") == "yes").summarize().changes(YES_NO)
            ),
            "cannot apply its task to a frame",
        ),
    ],
)
def test_bad_input_is_named(ask, message):
    with pytest.raises(pe.EvalError, match=message):
        ask()


def test_a_gate_on_changes():
    before = pl.concat([hits(90, 10, g="a"), hits(90, 10, g="b"), hits(9, 1, g="gone")])
    now = pl.concat([hits(60, 40, g="b"), hits(87, 13, g="a")]).cast({"g": pl.Enum(["b", "a"])})
    with pytest.raises(
        pe.CheckFailed, match=r'recall_verdict != "worse" fails in 1 of 2'
    ) as failed:
        labels(now).check(c("recall_verdict") != "worse", reference=before, by="g")
    assert failed.value.failures.rows() == [("b", 100, 0, 0.6, "worse")]
    passed = labels(now).check(
        c("recall_change") >= -0.3,
        (c("fnr_verdict") != "worse") | (c("g") != "a"),
        reference=labels(before).summarize(by="g"),
        by="g",
    )
    assert passed["recall_change"].to_list() == pytest.approx([-0.3, -0.03])
    assert passed["fnr_verdict"].to_list() == ["worse", "unclear"]
    with pytest.raises(pe.EvalError, match=r"Pass them to check as reference="):
        labels(now).check(c("recall_change") > 0)


def test_a_gate_fails_a_new_segment_unless_it_allows_nulls():
    before, now = hits(9, 1, g="a"), labels(pl.concat([hits(9, 1, g="a"), hits(1, 1, g="new")]))
    with pytest.raises(pe.CheckFailed, match="1 undefined"):
        now.check(c("recall_verdict") != "worse", reference=before, by="g")
    passed = now.check(c("recall_verdict").ne_missing("worse"), reference=before, by="g")
    assert passed["recall_verdict"].to_list() == ["unclear", None]


@pytest.mark.parametrize("options", [{}, {"by": pe.Each("g", "region"), "overall": True}])
def test_a_gate_has_the_rows_of_changes_from_one_scan(options):
    before, (now, reads) = dated_log("binary", 0), watched(dated_log("binary", 1))
    task = task_of(now.eval, "binary")
    passed = task.check(c("roc_auc_change") > -1, c("f1") > 0, reference=before, **options)
    assert len(reads) == 1
    expected = task.changes(before, "roc_auc", **options).collect()["difference"]
    assert passed["roc_auc_change"].to_list() == pytest.approx(expected.to_list())


def test_a_class_that_is_new_or_gone_is_ordinary():
    now = pl.DataFrame({"y": ["a", "b", "d"], "p": "a"})
    assert classes(now).changes(ABC, "accuracy")["difference"].item() == 0
