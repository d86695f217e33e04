"""Summaries: merged parts against direct results, the AUC bound, and what is refused."""

import pickle

import numpy as np
import polars as pl
import pytest
from prediction_logs import KINDS, OF_QUANTILES, assert_same, dated_log, task_of
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

import polars_eval as pe

RANKED = "roc_auc|gini|^ks|average_precision|partial_auc|_top_|_at_|median_ae"
PARAMETERS = {"<beta>": "2", "<k>": "2", "<delta>": "1", "<quantile>": "0.9", "<power>": "1.5"}
PARAMETERS["<level>"] = "0.8"
AMOUNTS = [{}, {}, {"weight": "w"}, {"count": "k"}, {"weight": "w", "count": "k"}]
KEPT = {"regression": ["huber_1", "pinball_0.9", "tweedie_1.5"]}


def partly_labelled(kind, seed, rows=400):
    known = pl.Series(np.random.default_rng([seed, 2]).random(rows) > 0.05)
    return dated_log(kind, seed, rows).with_columns(pl.when(known).then("y"), g="region")


def split(log, seed):
    """Random parts of very unequal sizes, the first of them empty."""
    random = np.random.default_rng(seed)
    log = log.sort("y") if seed % 2 else log
    cuts = [0, 0, 1, *sorted(random.integers(1, log.height, 3)), log.height]
    return [log[cuts[i] : cuts[i + 1]] for i in random.permutation(len(cuts) - 1)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seed", "amounts"), list(enumerate(AMOUNTS)))
def test_merged_parts_equal_the_direct_result(kind, seed, amounts, tmp_path):
    log, arguments = partly_labelled(kind, seed), amounts
    if kind == "binary":
        log = log.with_columns(pl.col("y").replace_strict({0: "no", 1: "yes"}))
        arguments = amounts | {"positive": "yes", "value": "w"}
    if kind == "multiclass":
        arguments = amounts | {"predicted": None}
    names = pe.list_metrics().filter(~pl.col("name").str.contains(RANKED), task=kind)["name"]
    names = [name for name in names.str.replace_many(PARAMETERS) if name not in OF_QUANTILES]
    parts = [
        task_of(part.eval, kind, **arguments).summarize(by=["day", "g"], metrics=KEPT.get(kind, ()))
        for part in split(log, seed)
    ]
    for index, part in enumerate(parts):
        part.write(tmp_path / f"{index}.parquet")
    direct = task_of(log.eval, kind, **arguments)
    for summary, by in (sum(parts), "g"), (pe.read_summary(tmp_path), pl.col("day").dt.week()):
        questions = [lambda t, **k: t.metrics(names, **k)]
        if hasattr(direct, "confusion_matrix"):
            questions += [
                lambda t, **k: t.confusion_matrix(**k),
                lambda t, **k: t.threshold_sweep(thresholds=101, **k),
                lambda t, **k: t.threshold_sweep("mcc", thresholds=[0.25, 0.7], **k),
                lambda t, **k: t.calibration(**k),
            ]
        if kind == "binary":
            questions.append(lambda t, **k: t.pick_threshold(thresholds=101, **k))
        if kind == "multiclass":
            questions.append(lambda t, **k: t.one_vs_all("recall", "brier", "ece", **k))
        options = {"by": by.alias("week") if isinstance(by, pl.Expr) else by, "overall": True}
        for ask in questions:
            assert_same(ask(summary, **options), ask(direct, **options))


@pytest.mark.parametrize("amounts", [{}, {"weight": "w"}])
@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("binary", ["recall", "f1", "mcc", "log_loss"]),
        ("multiclass", ["accuracy", "f1_macro", "brier", "top_2_accuracy"]),
        ("regression", ["rmse", "r2", "bias", "pearson", "wape", "explained_variance"]),
    ],
)
def test_intervals_equal_the_direct_ones(kind, names, amounts):
    log = partly_labelled(kind, 0)
    summary = sum(task_of(part.eval, kind, **amounts).summarize(by="g") for part in split(log, 0))
    direct = task_of(log.eval, kind, **amounts)
    assert_same(summary.metrics(names, by="g", ci=0.9), direct.metrics(names, by="g", ci=0.9))


@pytest.mark.parametrize(("weight", "expected"), [(None, 0.8), ("w", 0.75)])
def test_r2_at_a_large_offset(weight, expected):
    y = 1e9 + np.arange(1, 5)
    log = pl.DataFrame({"y": y, "p": y + np.array([0.5, -0.5, 0.5, -0.5]), "w": [1, 2, 3, 4]})
    for size in 1, 2, 3:
        parts = [p.eval.regression("y", "p", weight=weight) for p in log.iter_slices(size)]
        merged = sum(part.summarize() for part in parts)
        assert merged.metrics("r2")["r2"].item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_r2_near_a_billion_for_any_split(seed):
    log = partly_labelled("regression", seed).drop_nulls("y").with_columns(pl.col("y", "p") + 1e9)
    merged = sum(task_of(part.eval, "regression").summarize(by="day") for part in split(log, seed))
    expected = r2_score(log["y"] - 1e9, log["p"] - 1e9)
    assert merged.metrics("r2")["r2"].item() == pytest.approx(expected, rel=1e-10)


def test_a_constant_target_stays_constant_when_merged():
    log = pl.DataFrame({"y": [0.1] * 3, "p": [0.1, 0.1, 0.2]})
    merged = sum(task_of(part.eval, "regression").summarize() for part in log.iter_slices(1))
    assert merged.metrics("r2")["r2"].item() is None


def test_classes_that_appear_in_one_part_only():
    log = pl.DataFrame({"y": list("ccab"), "p": list("abab")})
    first = log[:2].cast(pl.Categorical).eval.multiclass("y", "p").summarize()
    merged = first + log[2:].eval.multiclass("y", "p").summarize()
    assert merged.metrics("f1_macro")["f1_macro"].item() == pytest.approx(4 / 9)
    assert merged.confusion_matrix()["count"].to_list() == [1, 0, 0, 0, 1, 0, 1, 1, 0]


SHAPES = {
    "probabilities": expit,
    "near 0": lambda z: expit(z - 12),
    "near 1": lambda z: expit(z + 12),
    "logits": lambda z: 3 * z - 4,
    "300 to 850": lambda z: (650 + 50 * z).clip(300, 850),
    "Float32": lambda z: expit(z).astype(np.float32),
}
AWKWARD = {
    "narrow": lambda z: 0.3 + 1e-9 * z,
    "around a half": lambda z: 0.5 + 1e-3 * z,
    "around 1": lambda z: 1 + 1e-15 * z,
    "around 64": lambda z: np.sign(z) * 64 + z / 10,
    "infinite": lambda z: np.where(abs(z) > 1, np.copysign(np.inf, z), z),
    "signed zeros": lambda z: np.round(z / 2) * 5e-324,
    "huge": lambda z: z * 1e300,
}


def scored(shape, rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.3
    return pl.DataFrame({"y": y, "s": shape(random.normal(1.0 * y)), "w": random.random(rows)})


def binned_auc(parts, weight=None, **options):
    merged = sum(p.eval.binary("y", score="s", weight=weight).summarize(**options) for p in parts)
    return merged.metrics("roc_auc").select("roc_auc", "roc_auc_error").row(0)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_auc_bound_is_tight_for_usual_scores(shape):
    log = scored(SHAPES[shape], 50_000)
    auc, error = binned_auc(log.iter_slices(30_000))
    assert abs(auc - roc_auc_score(log["y"], log["s"])) <= error < 1e-3


@pytest.mark.parametrize(("seed", "shape"), list(enumerate(SHAPES | AWKWARD)))
def test_the_auc_bound_is_true_for_any_scores(seed, shape):
    log = scored((SHAPES | AWKWARD)[shape], 300, seed)
    for weight, bins in (None, 1), ("w", 256):
        exact = roc_auc_score(log["y"], log["s"].rank(), sample_weight=weight and log[weight])
        auc, error = binned_auc(split(log, seed), weight, score_bins=bins)
        assert abs(auc - exact) <= error + 1e-12


def test_ties_add_no_error_and_more_bins_tighten_it():
    tied = scored(lambda z: expit(z).round(1), 2000)
    exact = roc_auc_score(tied["y"], tied["s"])
    assert binned_auc(split(tied, 0)) == (pytest.approx(exact), 0)
    log = scored(expit, 5000)
    assert binned_auc([log], score_bins=2048)[1] < binned_auc([log])[1] / 4


def test_ties_in_different_parts_are_not_taken_for_one():
    parts = [pl.DataFrame({"y": [y], "s": [s]}) for y, s in [(1, 0.30001), (0, 0.30002)]]
    assert binned_auc(parts) == (0.5, 0.5)


def test_the_auc_bound_holds_for_classes_and_their_averages():
    direct = task_of(partly_labelled("multiclass", 0).eval, "multiclass", weight="w")
    summary = direct.summarize(by="g", score_bins=4)
    for verb, name in [
        ("one_vs_all", "roc_auc"),
        ("metrics", "roc_auc_macro"),
        ("metrics", "roc_auc_weighted"),
    ]:
        near, exact = (getattr(t, verb)(name, by="g", overall=True) for t in (summary, direct))
        assert ((near[name] - exact[name]).abs() <= near[f"{name}_error"]).all(ignore_nulls=False)


@pytest.mark.parametrize("amounts", [{}, {"weight": "w"}])
def test_the_auc_interval_is_delong_where_bins_lose_nothing(amounts):
    log = partly_labelled("binary", 0).with_columns(pl.col("s").round(1))
    direct = task_of(log.eval, "binary", **amounts)
    found = direct.summarize(by="g").metrics("roc_auc", ci=0.95)
    assert_same(found.drop("roc_auc_error"), direct.metrics("roc_auc", ci=0.95))


def test_the_rules_on_probabilities_apply_when_asked():
    log = pl.DataFrame({"y": [0, 1, 0, 1], "s": [40, 41, 42, 43]})
    inside = log.with_columns(pl.col("s") / 100).eval.binary("y", score="s").summarize()
    summary = log.eval.binary("y", score="s").summarize()
    assert summary.metrics("roc_auc")["roc_auc"].item() == 0.75
    for broken in summary, inside + summary:
        with pytest.raises(pe.EvalError, match="threshold="):
            broken.metrics("recall")
        for ask in broken.calibration, broken.threshold_sweep, broken.pick_threshold:
            with pytest.raises(pe.EvalError, match=r"\[0, 1\]|0 and 1"):
                ask()
    own = log.eval.binary("y", score="s", threshold=42).summarize(thresholds=[41, 43])
    assert own.confusion_matrix().row(0) == (1, 1, 1, 1)
    assert own.threshold_sweep().select("threshold", "tp").rows() == [(41, 2), (43, 1)]


def test_grid_edges_and_float32_meet_their_thresholds():
    log = pl.DataFrame({"y": [1, 1, 1], "s": pl.Series([0.3, 0.6, 0.7], dtype=pl.Float32)})
    sweep = log.eval.binary("y", score="s").summarize().threshold_sweep(thresholds=[0.3, 0.6, 0.7])
    assert sweep["tp"].to_list() == [3, 2, 1]


BASE = pl.DataFrame({"y": [1, 0], "s": [0.9, 0.2], "t": [0.8, 0.1], "g": ["a", "b"]})


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (lambda e: e.regression("y", "s").summarize(), "regression"),
        (lambda e: e.binary("y", score="t").summarize(), "score"),
        (lambda e: e.binary("y", score="s", threshold=0.3).summarize(), "threshold"),
        (lambda e: e.binary("y", score="s", positive=0).summarize(), "positive"),
        (lambda e: e.binary("y", score="s", weight="t").summarize(), "weight"),
        (lambda e: e.binary("y", score=1 - pl.col("s")).summarize(), "score"),
        (lambda e: e.binary("y", score="s").summarize(by="g"), "keys"),
        (lambda e: e.binary("y", score="s").summarize(thresholds=11), "thresholds"),
        (lambda e: e.binary("y", score="s").summarize(score_bins=8), "score_bins"),
    ],
)
def test_different_summaries_refuse_to_merge(other, named):
    with pytest.raises(pe.EvalError, match=named):
        BASE.eval.binary("y", score="s").summarize() + other(BASE.eval)


def test_different_threshold_tables_refuse_to_merge():
    first, again, second = (
        BASE.eval.binary(
            "y", score="s", threshold=pl.DataFrame({"g": ["a", "b"], "threshold": [t, 0.5]})
        ).summarize()
        for t in (0.5, 0.5, 0.95)
    )
    assert (first + again).confusion_matrix().row(0) == (2, 0, 0, 2)
    with pytest.raises(pe.EvalError, match="threshold"):
        first + second


@pytest.mark.parametrize(
    ("first", "second", "positive", "named"),
    [
        (["yes", "no"], ["yes", "maybe"], "yes", "maybe"),
        (["no"], ["No"], "yes", "No"),
        (["no"], ["maybe"], "yes", "maybe"),
        ([0, 1], [-1, 1], None, "-1"),
    ],
)
def test_label_rules_hold_across_parts(first, second, positive, named):
    one, other = (
        pl.DataFrame({"y": y, "s": 0.5}).eval.binary("y", score="s", positive=positive).summarize()
        for y in (first, second)
    )
    with pytest.raises(pe.EvalError, match=named):
        one + other


def test_keys_merge_in_any_order_and_across_types():
    log = pl.DataFrame({"y": [1, 0], "p": [1, 1], "g": ["a", None], "k": [1, 2]})
    other = log.cast({"y": pl.Boolean, "g": pl.Categorical, "k": pl.Int8})
    merged = log.eval.binary("y", "p").summarize(by=["g", "k"])
    merged += other.eval.binary("y", "p").summarize(by=["k", "g"])
    found = pickle.loads(pickle.dumps(merged)).metrics("accuracy", by=["g", "k"])
    assert found.rows() == [("a", 1, 2, 0, 1.0), (None, 2, 2, 0, 0.0)]


@pytest.mark.parametrize(
    ("kind", "ask", "named"),
    [
        ("binary", lambda s: s.metrics("average_precision"), "average_precision"),
        ("binary", lambda s: s.metrics(pl.col("ks") * 2), "ks"),
        ("binary", lambda s: s.metrics(by="day"), "keys"),
        ("binary", lambda s: s.threshold_sweep(thresholds=[0.123]), "0.123"),
        ("binary", lambda s: s.calibration(strategy="quantile"), "summary"),
        ("binary", lambda s: s.calibration(bins=7), "summary"),
        ("binary", lambda s: s.roc_curve(), "roc_curve"),
        ("binary", lambda s: s.one_vs_all(), "multiclass"),
        ("binary", lambda s: s.metrics("f1", ci=pe.Bootstrap(cluster="g")), "summary"),
        ("binary", lambda s: s.metrics("roc_auc", ci=pe.Bootstrap()), "summary"),
        ("multiclass", lambda s: s.metrics("roc_auc_ovo"), "roc_auc_ovo"),
        ("multiclass", lambda s: s.metrics("roc_auc_micro"), "roc_auc_micro"),
        ("regression", lambda s: s.metrics("median_ae"), "median_ae"),
        ("regression", lambda s: s.metrics("huber_2"), "huber_2"),
        ("regression", lambda s: s.confusion_matrix(), "regression"),
    ],
)
def test_what_a_summary_cannot_answer_says_so(kind, ask, named):
    summary = task_of(partly_labelled(kind, 0, 30).eval, kind).summarize(by="g")
    with pytest.raises(pe.EvalError, match=named):
        ask(summary)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("by", [None, "g"])
def test_an_empty_summary_is_like_an_empty_frame(kind, by, tmp_path):
    direct = task_of(partly_labelled(kind, 0).clear().eval, kind)
    direct.summarize(by=by).write(tmp_path / "empty.parquet")
    found = pe.read_summary(tmp_path / "empty.parquet").metrics(by=by)
    assert_same(found.drop("roc_auc_error", strict=False), direct.metrics(by=by))


def test_the_gate_on_a_summary_sees_unscored_rows():
    log = pl.DataFrame({"y": [1, 1, 0], "s": [0.9, None, 0.1]})
    summary = log.lazy().eval.binary("y", score="s").summarize()
    with pytest.raises(pe.CheckFailed, match="no prediction"):
        summary.check(pl.col("recall") == 1)
    assert summary.check(pl.col("recall") == 1, pl.col("n_missing") <= 1).row(0) == (2, 1, 1.0)


def test_an_enum_that_gained_a_class_keeps_its_order():
    def part(classes):
        log = pl.DataFrame({"y": pl.Series(["c", "a"], dtype=pl.Enum(classes)), "p": "a"})
        return log.eval.multiclass("y", "p").summarize()

    merged = part(["c", "a"]) + part(["c", "b", "a"])
    assert merged.one_vs_all().select("class_label", "support").rows() == [
        ("c", 2),
        ("b", 0),
        ("a", 2),
    ]
