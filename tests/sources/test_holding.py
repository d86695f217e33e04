"""`holding=`, against the same rows with the weights worked out beforehand."""

import numpy as np
import polars as pl
import pytest
from prediction_logs import KINDS, assert_same, dated_log, metric_names, task_of

import polars_eval as pe

c = pl.col


def by_hand(kind, before, now, names, weight, **options):
    """One segment in one period: drop the unshared regions, reweight, and test without holding."""
    shares = [
        log.group_by("region").agg(
            c(weight).sum().alias("total") if weight else pl.len().alias("total")
        )
        for log in (before, now)
    ]
    shared = shares[0].join(shares[1], "region", nulls_equal=True, suffix=" now")
    shared = shared.filter(c("total") > 0, c("total now") > 0)
    factor = c("total") / c("total").sum() / (c("total now") / c("total now").sum())
    before, now = (
        log.join(shared.select("region", factor=factor), "region", nulls_equal=True)
        for log in (before, now)
    )
    reference = task_of(before.eval, kind, weight=weight, **options)
    held = c("factor") * c(weight) if weight else c("factor")
    return task_of(now.eval, kind, weight=held, **options).changes(reference, names)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"weight": "w"}, {"cluster": "id"}], ids=["plain", "weighted", "clustered"]
)
def test_it_equals_reweighting_by_hand(kind, options):
    before, now = (
        dated_log(kind, seed, 900, days=3).with_columns(
            g=c("g") % 2, id=pl.int_range(pl.len()) // 3
        )
        for seed in (0, 1)
    )
    before = before.filter((c("g") == 0) | c("region").is_not_null())
    now = now.filter(c("region").ne_missing("north") | (c("day").dt.day() != 2))
    task = task_of(now.eval, kind, **options)
    names = [name for name in metric_names(kind) if not name.endswith(("_micro", "_ovo"))][::3]
    table = task.changes(before, names, by="g", time="day", holding="region")
    raw = task.changes(before, names, by="g", time="day")
    assert table.columns[7:9] == ["difference", "mix"]
    assert_same(
        table.select(difference=c("difference") + c("mix")), raw.select("difference"), abs_tol=1e-9
    )
    cluster = {name: value for name, value in options.items() if name == "cluster"}
    for (g, day), rows in now.partition_by("g", "day", as_dict=True).items():
        expected = by_hand(kind, before.filter(g=g), rows, names, options.get("weight"), **cluster)
        found = table.filter(g=g, day=day).select(expected.columns)
        shown = pl.exclude("p_adjusted", "verdict")
        if "weight" in options:  # Uneven weights also make the shares uncertain.
            assert (
                (found["low"] <= expected["low"] + 1e-6)
                & (found["high"] >= expected["high"] - 1e-6)
            ).all()
            assert (found["p_value"] >= expected["p_value"] * (1 - 1e-4)).all()
            shown = pl.exclude("low", "high", "p_value", "p_adjusted", "verdict")
        assert_same(found.select(shown), expected.select(shown), rel_tol=1e-5, abs_tol=1e-9)


def test_a_channel_that_missed_its_heavy_rows_is_weak_evidence():
    """Flagged rows are all labelled, and one in 20 of the others. The web has none of those now."""
    cells = {"channel": ["web", "web", "shop", "shop"], "y": 0, "p": [1, 0, 1, 0], "w": [1, 20] * 2}
    before, now = (pl.DataFrame(cells | {"k": k}) for k in ([600, 300, 400, 200], [12, 0, 8, 5]))
    task = now.eval.binary("y", "p", weight="w", count="k")
    row = task.changes(before, "selection_rate", holding="channel").row(0, named=True)
    assert row["current"] == pytest.approx(0.6 + 0.4 * 8 / 108)
    held = c("w") * pl.when(channel="web").then(0.6 / 12).otherwise(0.4 / 108)
    reference = before.eval.binary("y", "p", weight="w", count="k")
    fixed = now.eval.binary("y", "p", weight=held, count="k").changes(reference, "selection_rate")
    assert row["p_value"] > 100 * fixed["p_value"].item()


def channels(easy, hard):
    """Recall is 0.9 in one channel and 0.5 in the other."""
    cells = {"channel": ["easy", "easy", "hard", "hard"], "y": 1, "p": [1, 0, 1, 0]}
    return pl.DataFrame(cells | {"rows": np.array([9 * easy, easy, 5 * hard, 5 * hard]) // 10})


def test_a_shift_in_the_mix_is_no_change_in_the_model():
    before, now = channels(800, 200), channels(300, 700).eval.binary("y", "p", count="rows")
    assert now.changes(before, "recall")["verdict"].item() == "worse"
    row = now.changes(before, "recall", holding="channel").row(0, named=True)
    found = [row[name] for name in ("reference", "current", "difference", "mix")]
    assert found == pytest.approx([0.82, 0.82, 0, -0.2])
    assert row["verdict"] == "unclear"


def test_segments_with_nothing_to_hold_stay():
    log = channels(100, 100)
    before = pl.concat([log.with_columns(g=0), log.with_columns(g=1), log[:2].with_columns(g=2)])
    now = pl.concat([log.with_columns(g=0), log[2:].with_columns(g=2), log.with_columns(g=3)])
    table = now.eval.binary("y", "p", count="rows").changes(
        before, "recall", by="g", holding="channel"
    )
    assert table.select("g", "n_reference", "n", c("reference", "current").round(9)).rows() == [
        (0, 200, 200, 0.7, 0.7),
        (1, 200, 0, 0.7, None),
        (2, 0, 0, None, None),
        (3, 0, 200, None, 0.7),
    ]


def test_holding_a_key_changes_nothing_under_that_key():
    before, now = dated_log("binary", 0), task_of(dated_log("binary", 1).eval, "binary")
    table = now.changes(before, by=pe.Each("g", "region"), holding="region")
    assert table.filter(c("g").is_null())["mix"].abs().max() < 1e-12
    assert table.filter(c("g").is_not_null())["mix"].abs().max() > 1e-3


def test_rows_in_temporary_files(request):
    before, now = dated_log("binary", 0), task_of(dated_log("binary", 1).eval, "binary")
    expected = now.changes(before, by="g", holding="region")
    request.getfixturevalue("spilling")
    assert_same(now.changes(before, by="g", holding="region"), expected)
