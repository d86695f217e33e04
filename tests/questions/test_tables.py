"""Every table against an independent computation, segment by segment."""

from itertools import pairwise

import metric_references as references
import numpy as np
import polars as pl
import pytest
from metric_references import confusion, div, nulled, rates, weights_of
from prediction_logs import CLASSES, TABLES, assert_same, make_log, metric_names, task_of
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

COUNTS = ["tp", "fp", "fn", "tn"]
weighted_and_not = pytest.mark.parametrize("weight", [None, "w"])


def assert_table(result, log, weight, rows_of):
    """`rows_of(segment, w)` gives the rows of one segment, as dictionaries."""
    expected = [
        nulled({"g": g, **row})
        for (g,), segment in log.sort("g").partition_by("g", as_dict=True).items()
        for row in rows_of(segment, weights_of(segment, weight))
    ]
    assert result.columns == list(expected[0])
    assert result.height == len(expected)
    for found, row in zip(result.to_dicts(), expected, strict=True):
        assert found == pytest.approx(row, abs=1e-9)


def scored(rows_of):
    return lambda segment, w: rows_of(segment["y"].to_numpy(), segment["s"].to_numpy(), w)


def sizes(w, weight):
    return {"n": len(w)} | ({"weight": w.sum()} if weight else {})


@weighted_and_not
def test_binary_confusion_matrix(on, weight):
    def rows(y, s, w):
        tn, fp, fn, tp = sk.confusion_matrix(y, s >= 0.5, sample_weight=w).ravel()
        yield {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

    log = make_log("binary")
    result = task_of(on(log), "binary", weight=weight).confusion_matrix(by="g")
    assert_table(result, log, weight, scored(rows))
    assert result.dtypes[1:] == [pl.Float64 if weight else pl.Int64] * 4


@weighted_and_not
@pytest.mark.parametrize("zeros", [True, False])
@pytest.mark.parametrize("normalize", [None, "actual", "predicted", "all"])
def test_multiclass_confusion_matrix(on, weight, zeros, normalize):
    def rows(segment, w):
        matrix = sk.confusion_matrix(segment["y"], segment["p"], labels=CLASSES, sample_weight=w)
        for (a, p), count in np.ndenumerate(matrix):
            margin = {"actual": matrix[a], "predicted": matrix[:, p]}.get(normalize, matrix)
            share = {"share": div(count, margin.sum())} if normalize else {}
            if count or zeros:
                yield {"actual": CLASSES[a], "predicted": CLASSES[p], "count": count} | share

    log = make_log("multiclass", rows=30)
    task = task_of(on(log), "multiclass", weight=weight)
    result = task.confusion_matrix(normalize=normalize, zeros=zeros, by="g")
    assert_table(result, log, weight, rows)


def test_the_grid_is_the_same_in_every_segment():
    log = pl.DataFrame({"g": [0, 1], "y": [10, 2], "p": [10, 1]})
    matrix = log.eval.multiclass("y", "p").confusion_matrix(by="g")
    grid = [(g, a, p) for g in (0, 1) for a in (1, 2, 10) for p in (1, 2, 10)]
    assert matrix.drop("count").rows() == grid
    assert matrix.filter(count=1).drop("count").rows() == [(0, 10, 10), (1, 2, 1)]


@weighted_and_not
def test_one_vs_all_has_every_binary_metric_for_every_class(on, weight):
    names = metric_names("binary")

    def rows(segment, w):
        for label in CLASSES:
            y, p = ((segment[name] == label).to_numpy() for name in "yp")
            own = references.against_rest(y, p, segment[label].to_numpy(), w)
            yield {"class_label": label, "support": w @ y} | {name: own[name] for name in names}

    log = make_log("multiclass", rows=60, segments=6)
    result = task_of(on(log), "multiclass", weight=weight).one_vs_all(*names, by="g")
    assert_table(result, log, weight, rows)


def test_one_vs_all_defaults(on):
    log = on(make_log("multiclass"))
    columns = ["class_label", "support", *COUNTS, "precision", "recall", "specificity", "f1"]
    assert task_of(log, "multiclass", scores=None).one_vs_all().columns == columns
    assert task_of(log, "multiclass").one_vs_all().columns == [*columns, "roc_auc"]


@weighted_and_not
@pytest.mark.parametrize("thresholds", [None, 2, 101, [0.7, -1, 0.25, 0.7, np.inf]])
def test_threshold_sweep(on, weight, thresholds):
    def rows(y, s, w):
        if isinstance(thresholds, int):
            cuts = [i / (thresholds - 1) for i in range(thresholds)]
        else:
            cuts = sorted(set(thresholds or s[w > 0]))
        for cut in cuts:
            counts = confusion(y, s >= cut, w)
            own = rates(*counts) | dict(zip(COUNTS, counts, strict=True))
            shown = [*COUNTS, "accuracy", "precision", "recall", "specificity", "f1"]
            yield {"threshold": cut} | {name: own[name] for name in shown}

    log = make_log("binary")
    task = task_of(on(log), "binary", weight=weight)
    assert_table(task.threshold_sweep(thresholds=thresholds, by="g"), log, weight, scored(rows))


@weighted_and_not
def test_roc_curve(on, weight):
    def rows(y, s, w):
        fpr, tpr, cuts = sk.roc_curve(y, s, sample_weight=w, drop_intermediate=False)
        for cut, x, height in zip([None, *cuts[1:]], fpr, tpr, strict=True):
            yield {"threshold": cut, "fpr": x, "tpr": height}

    log = make_log("binary")
    result = task_of(on(log), "binary", weight=weight).roc_curve(by="g")
    assert_table(result, log, weight, scored(rows))


@weighted_and_not
def test_pr_curve(on, weight):
    def rows(y, s, w):
        precision, recall, cuts = sk.precision_recall_curve(y, s, sample_weight=w)
        for at in reversed(range(len(cuts))):
            yield {"threshold": cuts[at], "recall": recall[at], "precision": precision[at]}

    log = make_log("binary")
    result = task_of(on(log), "binary", weight=weight).pr_curve(by="g")
    assert_table(result, log, weight, scored(rows))


def test_curves_of_one_class_are_null_on_the_missing_side(on):
    task = on({"y": [0, 0], "s": [0.9, 0.1]}).binary("y", score="s")
    assert task.roc_curve().rows() == [(None, 0, None), (0.9, 0.5, None), (0.1, 1, None)]
    assert task.pr_curve().rows() == [(0.9, None, 0), (0.1, None, 0)]
    assert task.lift(bins=1).rows() == [(1, 0.1, 2, 0, 0, None, None, None)]


@weighted_and_not
@pytest.mark.parametrize("bins", [1, 10, 50, [0, 0.1, 0.55, 1]])
def test_calibration(weight, bins):
    edges = [i / bins for i in range(bins + 1)] if isinstance(bins, int) else bins

    def rows(y, s, w):
        for low, high in pairwise(edges):
            inside = (s >= low) & ((s < high) | (high == 1))
            if w[inside].sum():
                yield {"bin_low": low, "bin_high": high, **sizes(w[inside], weight)} | {
                    "mean_score": np.average(s, weights=w * inside),
                    "observed_rate": np.average(y, weights=w * inside),
                }

    log = make_log("binary")
    result = task_of(log.eval, "binary", weight=weight).calibration(bins, by="g")
    assert_table(result, log, weight, scored(rows))


def untied(rows=200):
    rng = np.random.default_rng(0)
    s = rng.random(rows)
    return pl.DataFrame({"g": np.arange(rows) % 2, "y": rng.random(rows) < s, "s": s})


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_matches_scikit_learn_away_from_the_edges(strategy):
    log = untied()
    observed, mean = calibration_curve(log["y"], log["s"], n_bins=8, strategy=strategy)
    result = log.eval.binary("y", score="s").calibration(8, strategy)
    assert result["observed_rate"].to_list() == pytest.approx(observed)
    assert result["mean_score"].to_list() == pytest.approx(mean)


@weighted_and_not
def test_quantile_bins_hold_the_scores_between_their_edges(weight):
    log = make_log("binary")
    result = task_of(log.eval, "binary", weight=weight).calibration(5, "quantile")
    y, s, w = log["y"].to_numpy(), log["s"].to_numpy(), weights_of(log, weight)
    assert result["bin_low"][1:].to_list() == result["bin_high"][:-1].to_list()
    assert (result.height, result["n"].sum()) == (5, log.height)
    place = np.searchsorted(result["bin_low"][1:], s, "right")
    for at, row in enumerate(result.to_dicts()):
        own = w * (place == at)
        assert row["n"] == (place == at).sum()
        assert row["observed_rate"] == pytest.approx(np.average(y, weights=own))
        assert row["mean_score"] == pytest.approx(np.average(s, weights=own))
        assert own.sum() / w.sum() == pytest.approx(0.2, abs=0.04)


def test_lift_cuts_untied_scores_into_equal_bins():
    def rows(y, s, w):
        order = np.argsort(-s)
        for at, own in enumerate(np.split(order, 10), 1):
            found = y[order[: 10 * at]]
            yield {"bin": at, "threshold": s[own].min(), "n": 10, "positives": y[own].sum()} | {
                "rate": y[own].mean(),
                "lift": y[own].mean() / y.mean(),
                "cumulative_gain": found.sum() / y.sum(),
                "cumulative_lift": found.mean() / y.mean(),
            }

    log = untied()
    assert_table(log.eval.binary("y", score="s").lift(by="g"), log, None, scored(rows))


@weighted_and_not
def test_lift_keeps_tied_scores_in_one_bin(weight):
    log = make_log("binary").with_columns(pl.col("s").round(1))
    result = task_of(log.eval, "binary", weight=weight).lift()
    y, s, w = log["y"].to_numpy(), log["s"].to_numpy(), weights_of(log, weight)
    assert result.columns[2:4] == ["n", "weight" if weight else "positives"]
    assert result["n"].sum() == log.height
    for row, above in zip(result.to_dicts(), [2, *result["threshold"]], strict=False):
        reached = s >= row["threshold"]
        inside = reached & (s < above)
        assert row["n"] == inside.sum()
        assert row["positives"] == pytest.approx(w @ (y * inside))
        assert row["rate"] == pytest.approx(np.average(y, weights=w * inside))
        assert row["cumulative_gain"] == pytest.approx(w @ (y * reached) / (w @ y))


@weighted_and_not
@pytest.mark.parametrize(
    ("verb", "options"), [table[1:] for table in TABLES[1:] if table[0] == "binary"], ids=str
)
def test_multiclass_score_tables_are_each_class_against_the_rest(on, weight, verb, options):
    log = make_log("multiclass", rows=60, segments=5)
    parts = [
        getattr(log.eval.binary(pl.col("y") == label, score=label, weight=weight), verb)(
            by="g", **options
        ).insert_column(1, pl.lit(label).alias("class_label"))
        for label in CLASSES
    ]
    task = task_of(on(log), "multiclass", weight=weight, scores=CLASSES[::-1])
    expected = pl.concat(parts).sort("g", maintain_order=True)
    assert_same(getattr(task, verb)(by="g", **options), expected)


@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical, pl.Enum(["2", "1", "0"]), pl.UInt8, pl.Float32], ids=str
)
def test_class_columns_have_the_type_of_actual(on, dtype):
    log = pl.DataFrame({"y": [*"012"], "p": [*"011"], "0": 0.2, "1": 0.3, "2": 0.5})
    log = log.cast({"y": dtype, "p": pl.Int64 if dtype in (pl.UInt8, pl.Float32) else pl.String})
    task = on(log).multiclass("y", "p", scores=[*"012"])
    assert task.confusion_matrix().dtypes[:2] == [dtype, dtype]
    for table in task.one_vs_all(), task.roc_curve(), task.calibration(), task.lift():
        assert table.schema["class_label"] == dtype
    order = task.one_vs_all()["class_label"].cast(pl.String).str.head(1).to_list()
    assert order == [*("210" if isinstance(dtype, pl.Enum) else "012")]


@pytest.mark.parametrize("weight", [None, pl.lit(1 / 3)], ids=["plain", "weighted"])
def test_a_large_tie_goes_to_the_bin_of_its_middle_row(weight):
    log = pl.DataFrame({"y": [1] * 9 + [0] * 91, "s": [0.9] * 9 + [0.0] * 91})
    lift = log.eval.binary("y", score="s", weight=weight).lift()
    assert lift.select("bin", "n").rows() == [(1, 9), (6, 91)]
    assert lift["lift"].to_list() == pytest.approx([100 / 9, 0])
    mirrored = log.eval.binary(1 - pl.col("y"), score=1 - pl.col("s"), weight=weight)
    assert mirrored.calibration(10, "quantile").select("n", "observed_rate").rows() == [
        (9, 0),
        (91, 1),
    ]
