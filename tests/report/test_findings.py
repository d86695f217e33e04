"""What a report says of generated logs with a planted problem, and of sound ones."""

import json
import runpy
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from report_pages import notes, problems, report
from scipy.special import expit, ndtri
from sklearn.metrics import cohen_kappa_score, recall_score

import polars_eval as pe
from polars_eval.report.findings import CHECKS, Findings
from polars_eval.report.study import Study

START = date(2026, 1, 5)
WEST, DAY = pl.col("region") == "west", (pl.col("day") - START).dt.total_days()


def rows(size=20_000, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "region": random.choice(["north", "south", "east", "west"], size),
            "plan": random.choice(["basic", "pro"], size),
            "day": np.datetime64(START) + random.integers(364, size=size),
            "seen": random.normal(size=size),
            "unseen": random.normal(size=size),
            "luck": random.logistic(size=size),
        }
    )


def churn(skill=1.0, size=20_000, seed=0, offset=-1):
    """With a skill of 1, the score `s` is the true chance of `y`."""
    risk = skill * pl.col("seen") + (1 - pl.lit(1.0) * skill**2).sqrt() * pl.col("unseen")
    log = rows(size, seed).with_columns(y=pl.col("luck") < 2 * risk + offset)
    return log.with_columns(s=expit(2 * log["seen"].to_numpy() + offset))


def weak(where, skill=0.5):
    return pl.when(where).then(skill).otherwise(1.0)


def binary(log, **options):
    return log.eval.binary("y", score="s", **options)


def found(task, by="region", time="day", metrics=None, reference=None):
    reference = None if reference is None else reference._source
    return Findings.of(Study(task._source, by, time, metrics, reference))


def said(findings, check):
    own = findings.checks[check].findings
    return [f"{each.claim}: {each.account}" for each in own if each.is_problem]


def test_the_checks_share_the_level():
    assert sum(share for _, share in CHECKS.values()) == pytest.approx(1)


def test_a_sound_model_says_what_was_looked_for(tmp_path):
    page = report(binary(churn()), tmp_path, by="region", time="day", reference=churn(seed=1))
    assert page.all("h2")[0].text == "Findings: no evidence of a problem"
    assert page.by_id("cleared").text == (
        "There is no evidence of a decline against the reference, of a segment that does worse "
        "than the rest, of a decline over time or of miscalibration."
    )
    assert problems(page) == notes(page) == []
    assert "▲" not in page.all("body")[0].all("section")[3].text


def test_few_rows_temper_a_lack_of_evidence(tmp_path):
    for size, words in (300, "With only 300 rows"), (2000, "Many segments have under 100 rows"):
        page = report(binary(churn(size=size)), tmp_path, by=DAY // 7, metrics="accuracy")
        assert words in page.by_id("cleared").text


def test_the_examples_problems_are_named(tmp_path):
    log = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "report.py"))["churn_log"]()
    task = log.eval.binary("churn", score="p_churn", positive="yes", threshold=0.25)
    page = report(task, tmp_path, by="region", time="ts")
    claims = [text.partition(":")[0].strip() for text in problems(page)]
    assert claims[0] == "region=west does worse than the rest"
    assert len(claims) == 4
    assert claims[-1] == "More labels are missing lately"
    assert {"roc_auc fell over time", "Scores"} == {
        c if "fell" in c else c[:6] for c in claims[1:3]
    }


def test_a_weak_segment_is_named_with_its_numbers_and_marked(tmp_path):
    log = churn(weak(WEST))
    page = report(binary(log), tmp_path, by="region", metrics="recall")
    own, rest = (recall_score(s["y"], s["s"] >= 0.5) for s in (log.filter(WEST), log.remove(WEST)))
    assert problems(page)[0] == (
        f"region=west does worse than the rest: recall is {own:.3f} in its "
        f"{log.filter(WEST).height:,} rows, against {rest:.3f} in the other segments."
    )
    worse = [td.text for td in page.all("td") if td.attributes.get("class") == "worse"]
    assert [text[:7] for text in worse] == [f"▼ {own:.3f}"]


@pytest.mark.parametrize(
    ("where", "named"),
    [(WEST, "region=west"), (WEST & (pl.col("plan") == "pro"), "region=west & plan=pro")],
)
def test_overlapping_slicings_tell_one_cause_once(where, named):
    by = pe.Each("region", "plan", ["region", "plan"])
    (text,) = said(found(binary(churn(weak(where, 0.2))), by, None), "segments")
    assert text.startswith(f"{named} does worse")


def test_a_small_weak_segment_among_hundreds_is_in_its_chart_and_table(tmp_path):
    shop = pl.when(pl.int_range(pl.len()) < 60).then(999).otherwise(pl.int_range(pl.len()) % 250)
    log = rows().with_columns(
        shop=shop, p=pl.col("seen") * pl.when(shop == 999).then(5).otherwise(1)
    )
    page = report(log.eval.regression(pl.lit(0.0), "p"), tmp_path, by="shop")
    assert problems(page)[0].startswith("shop=999 does worse")
    target = page.by_id(page.by_id("problems").all("a")[0].attributes["href"][1:])
    assert '"999"' in target.text
    assert page.all("tr")[1].text.startswith("999 60 ")


def test_a_slow_decay_is_one_finding():
    (each,) = found(binary(churn(1 - 0.12 * DAY / 364))).checks["time"].findings
    assert each.is_problem
    assert each.claim.endswith(" fell over time")
    assert each.details[0].endswith("and in the weeks of 2026-10-05 to 2026-12-28.")


def test_a_step_is_dated():
    (text,) = said(found(binary(churn(weak(DAY >= 280)))), "time")
    assert text.endswith(", starting in the week of 2026-10-12.")


def test_an_outage_is_dated():
    (text,) = said(found(binary(churn(weak(DAY.is_between(140, 146), 0.0)))), "time")
    assert "fell for a while" in text
    assert "in the week of 2026-05-25, from" in text


def test_a_step_in_one_segment_is_put_down_to_it():
    """Each plan shows it too, as each has its share of the west."""
    task = binary(churn(weak(WEST & (DAY >= 182), 0.0)))
    (each,) = found(task, pe.Each("region", "plan")).checks["time"].findings
    assert each.claim.endswith("fell over time in region=west")
    assert each.details[-1].startswith("In all the data, roc_auc went from")


def test_a_count_of_top_rows_is_not_compared_between_sizes():
    log = churn().with_columns(small=pl.int_range(pl.len()) < 500)
    assert found(binary(log), "small", None, "precision_top_200").problems == []


def test_a_decay_is_found_with_few_rows_a_period():
    log = rows(400).with_columns(day=START + pl.duration(days=DAY // 4))
    task = log.eval.regression(pl.lit(0.0), pl.col("seen") * (1 + DAY / 45))
    (text,) = said(found(task, None), "time")
    assert text.startswith("mae rose over time")


def test_an_improvement_is_no_problem():
    findings = found(binary(churn(weak(DAY < 100))), None, metrics="roc_auc")
    assert said(findings, "time") == []
    assert [each.claim for each in findings.notes] == ["roc_auc rose over time"]


@pytest.mark.parametrize(("where", "place"), [(pl.lit(True), ""), (WEST, " in region=west")])
def test_a_change_from_the_reference_is_one_finding(where, place):
    task, before = binary(churn(weak(where))), binary(churn(seed=1))
    (text,) = said(found(task, metrics="roc_auc", reference=before), "reference")
    table = task.changes(before, "roc_auc", by="region", overall=True)
    row = table.row(-2 if place else -1, named=True)
    assert text == (
        f"roc_auc fell against the reference{place}: "
        f"from {row['reference']:.3f} to {row['current']:.3f}."
    )


def test_a_shift_in_prevalence_is_worth_knowing():
    task, before = binary(churn(offset=0)), binary(churn(seed=1))
    findings = found(task, metrics=["roc_auc", "prevalence"], reference=before)
    assert findings.problems == []
    assert [each.claim for each in findings.notes] == ["prevalence rose against the reference"]


def test_a_segment_with_more_positives_says_so():
    log = pl.concat([churn(offset=-3).filter(~WEST), churn(offset=0).filter(WEST)])
    (each,) = found(binary(log), time=None, metrics=["accuracy", "prevalence"]).problems
    own, rest = (side["y"].mean() for side in (log.filter(WEST), log.remove(WEST)))
    assert each.details == [
        f"The prevalence differs too ({own:.3f} against {rest:.3f}), which may be why."
    ]


def test_a_tiny_difference_in_a_large_log_is_no_alarm():
    row = pl.int_range(2_000_000)
    log = pl.select(g=row % 2, y=True, p=row // 2 % 1000 < 800 + 5 * (row % 2))
    findings = found(log.eval.binary("y", "p"), "g", None, "recall")
    assert findings.problems == []
    assert [each.claim for each in findings.notes] == ["g=0 does slightly worse than the rest"]


def test_scores_that_are_too_high():
    log = churn().with_columns(s=pl.col("s").sqrt())
    assert said(found(binary(log), None, None), "calibration") == [
        f"Scores are too high: they average {log['s'].mean():.3f}, but the observed rate in those "
        f"20,000 rows is {log['y'].mean():.3f}."
    ]


def test_scores_that_are_too_sure_on_both_sides():
    log = churn(offset=0).with_columns(s=1 / (1 + (-4 * pl.col("seen")).exp()))
    (each,) = found(binary(log), None, None).problems
    words = " ".join([each.claim, *each.details])
    assert "to 1 are too high" in words
    assert "are too low" in words


def test_a_regressions_bias():
    log = rows().with_columns(p=pl.col("seen") + 0.5)
    assert said(found(log.eval.regression(pl.lit(0.0), "p"), None, None), "calibration") == [
        f"Predictions are too high on average: bias is {log['p'].mean():.3f}, and should be 0."
    ]


@pytest.mark.parametrize(("spread", "count"), [(1, 0), (0.6, 1)])
def test_quantiles_that_are_too_close(spread, count):
    """The target is skewed, so its true median lies below its mean."""
    levels = {q: pl.lit(float(np.exp(spread * ndtri(q)))) for q in (0.1, 0.5, 0.9)}
    findings = found(rows().eval.regression(pl.col("seen").exp(), quantiles=levels))
    claims = [each.claim for each in findings.checks["calibration"].findings if each.is_problem]
    assert claims == ["The 80% intervals cover too little"] * count


def test_right_quantiles_of_a_constant_model_are_no_problem():
    log = rows().with_columns(y=np.random.default_rng(0).poisson(2, 20_000))
    assert (
        found(log.eval.regression("y", quantiles={0.1: pl.lit(0), 0.9: pl.lit(4)})).problems == []
    )


def test_reversed_scores_come_first():
    first = found(binary(churn().with_columns(s=1 - pl.col("s")))).problems[0]
    assert first.claim.startswith("The scores rank no better than chance")


def test_labels_that_are_missing_at_random_are_a_note():
    findings = found(
        binary(churn().with_columns(y=pl.when(pl.int_range(pl.len()) % 10 > 0).then("y")))
    )
    assert findings.problems == []
    assert [(each.claim, each.account) for each in findings.notes] == [
        ("Some labels are missing", "this leaves out 2,000 rows (10.0%).")
    ]


def test_a_threshold_above_every_score_is_a_note():
    (each,) = found(binary(churn(), threshold=1.0), None, None).notes
    assert each.claim == "No row is predicted positive"


def test_a_segment_with_no_predictions():
    log = churn().with_columns(s=pl.when(~WEST).then("s"))
    assert said(found(binary(log)), "labels") == [
        "More predictions are missing in region=west: "
        "100.0% of its rows are left out, against 0.0% elsewhere."
    ]


def test_a_frequent_confusion_among_many_classes_is_a_note(tmp_path):
    """The class 29 is the smallest, so only its finding gets it into the heat map."""
    y = np.repeat(np.arange(30), [100] * 29 + [60])
    log = pl.DataFrame({"y": y, "p": np.where(y == 29, 3, np.where(np.arange(len(y)) % 50, y, 0))})
    page = report(log.eval.multiclass("y", "p"), tmp_path)
    assert problems(page) == []
    assert notes(page) == [
        "The class 29 is never found: recall is 0.000 on 60 rows, against an accuracy of "
        f"{(log['y'] == log['p']).mean():.3f} on all the classes.",
        "The most frequent confusion is 29 taken for 3: "
        "60 rows, or 100.0% of that class and 51.7% of all the mistakes.",
    ]
    classes, confusions = (
        page.by_id(link.attributes["href"][1:]) for link in page.by_id("notes").all("a")
    )
    assert classes.all("tr")[1].text.startswith("29 60 ")
    assert confusions.all("tr")[1].text == "29 3 60 100.0% 51.7%"
    assert '"actual": "29"' in page.all("figure")[0].text


def test_the_leader_and_a_tie():
    log = churn(size=3000).with_columns(same="s", old=pl.col("s") + pl.col("unseen").abs() / 3)
    for models, claim in (["old", "s"], "The best model is s"), (["s", "same"], "No model is"):
        task = log.eval.binary("y", score=models, threshold=0.5)
        first = found(task, None, None).notes[0]
        best = task.leaderboard().row(0, named=True)
        assert first.claim.startswith(claim)
        assert first.account.startswith(f"roc_auc is {best['value']:.3f} for s, against")


def test_a_problem_of_several_models_is_told_once():
    log = churn(weak(WEST)).with_columns(same="s")
    (each,) = found(log.eval.binary("y", score=["s", "same"])).checks["segments"].findings
    assert each.claim == "region=west does worse than the rest for the model s"
    assert "The same holds for the model same." in each.details


def test_a_weak_segment_of_queries():
    query = pl.int_range(pl.len()) // 10
    log = rows().with_columns(pl.first("region", "day").over(query), q=query)
    score = pl.when(WEST).then("unseen").otherwise("seen")
    findings = found(log.eval.retrieval(pl.col("seen") > 1, query="q", score=score))
    (each,) = findings.problems
    assert each.claim == "region=west does worse than the rest"
    assert "queries" in each.account


def test_a_summary_finds_what_its_rows_do():
    task = binary(churn(weak(WEST | (DAY >= 280))))
    own, stored = found(task), found(task.summarize(by=["region", "day"]))
    assert [each.claim for each in stored.problems] == [each.claim for each in own.problems]
    assert len(own.problems) == 3


@pytest.mark.parametrize(("offset", "shown"), [(-1, False), (-5, True)])
def test_rare_positives_add_average_precision(offset, shown):
    study = Study(binary(churn(offset=offset, size=2000))._source)
    assert ("average_precision" in [metric.name for metric in study.metrics]) == shown


def test_a_summary_meets_its_reference_under_the_expression_that_made_its_key():
    log, key = churn().with_columns(g=pl.int_range(pl.len()) % 8), pl.col("g") // 2
    study = Study(binary(log).summarize(by=key)._source, key, reference=binary(log)._source)
    _, table = study.changes.table(study.before, study.snapshot)
    assert table["n"].to_list() == table["n_reference"].to_list()


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_labels_that_are_no_better_than_chance(kind):
    y, p = np.random.default_rng(0).integers(2 if kind == "binary" else 5, size=(2, 20_000))
    log = pl.DataFrame({"y": y, "p": p, "half": np.where(np.arange(len(y)) % 2, y, p)})
    (each,) = found(getattr(log.eval, kind)("y", "p"), None, None).problems
    assert each.claim == "The predictions are no better than chance, or barely"
    assert each.account == f"kappa is {cohen_kappa_score(y, p):.3g}, where chance gives 0."
    assert found(getattr(log.eval, kind)("y", "half"), None, None).problems == []


def test_a_second_models_missing_scores_are_not_called_labels():
    log = churn().with_columns(new=pl.when(~WEST).then("s"))
    (text,) = said(found(log.eval.binary("y", score=["s", "new"])), "labels")
    assert text.startswith("More predictions are missing in region=west")


def test_a_bias_that_falls_below_zero_is_not_told_as_a_gain():
    log = rows().with_columns(p=pl.col("seen") - (DAY >= 182))
    (text,) = said(found(log.eval.regression(pl.lit(0.0), "p"), None, metrics="bias"), "time")
    assert text.startswith("bias moved away from 0 over time: from ")


def test_the_prevalence_belongs_to_no_model(tmp_path):
    log = pl.concat([churn(offset=-2).filter(DAY < 182), churn(offset=0).filter(DAY >= 182)])
    task = log.with_columns(same="s").eval.binary("y", score=["s", "same"])
    page = report(task, tmp_path, time="day", metrics="prevalence")
    assert notes(page)[-1].startswith("prevalence rose over time: ")
    link = page.by_id("notes").all("a")[-1].attributes["href"][1:]
    (points,) = json.loads(page.by_id(link).text)["datasets"].values()
    assert len(points) == 52


def test_rare_positives_that_are_seldom_flagged(tmp_path):
    log = churn(offset=-6.5)
    page = report(binary(log), tmp_path)
    recall = recall_score(log["y"], log["s"] >= 0.5)
    assert notes(page)[0].startswith(f"Few rows are predicted positive: recall is {recall:.3f},")
    assert f"positive labels on only {log['y'].sum()} rows" in page.by_id("cleared").text
