"""Several models in one task: each is judged as it would be alone, on the rows that all have."""

import polars as pl
import polars.selectors as cs
import pytest
from model_logs import (
    MODEL,
    MODELS,
    arguments_for_all,
    log_of_models,
    on_shared_rows,
    one_by_one,
    task_of_models,
)
from prediction_logs import (
    EVERY_KIND,
    OF_QUANTILES,
    TABLES,
    assert_same,
    expression_of,
    metric_names,
    watched,
)

import polars_eval as pe
from polars_eval.kinds import KINDS as ALL_KINDS

SCORES = {model: f"{model}_s" for model in MODELS}


@pytest.fixture(scope="module")
def log():
    return log_of_models("binary")


@pytest.mark.parametrize("kind", EVERY_KIND)
@pytest.mark.parametrize("options", [{}, {"weight": "w", "cluster": "day"}], ids=["plain", "both"])
def test_every_metric_and_interval_is_that_of_the_model_alone(kind, options):
    def ask(task):
        return task.metrics(metric_names(kind), by="g", overall=True, ci=0.9)

    log = log_of_models(kind)
    found = ask(task_of_models(log.lazy(), kind, **options))
    assert found.collect_schema()["model"] == MODEL
    # Some intervals measure slopes over small steps, which magnifies the rounding of sums.
    assert_same(found.collect(), one_by_one(log, kind, ask, **options), abs_tol=1e-8)


@pytest.mark.parametrize(("kind", "verb", "options"), [*TABLES, ("binary", "pick_threshold", {})])
def test_every_table_is_that_of_the_model_alone(kind, verb, options):
    def ask(task):
        return getattr(task, verb)(by="region", overall=True, **options)

    log = log_of_models(kind)
    assert_same(ask(task_of_models(log, kind, count="k")), one_by_one(log, kind, ask, count="k"))


@pytest.mark.parametrize(
    "ask",
    [
        lambda task: task.gaps("recall", "roc_auc", by="g"),
        lambda task: task.worst_segments(["g", "region"], "accuracy", min_n=5),
        lambda task: task.metrics("f1", "brier", ci=pe.Bootstrap(resamples=50)),
    ],
    ids=["gaps", "worst_segments", "bootstrap"],
)
def test_the_other_verbs_are_those_of_the_model_alone(log, ask):
    assert_same(ask(task_of_models(log, "binary")), one_by_one(log, "binary", ask))


def test_slicings_follow_each_other_and_the_source_is_read_once(log):
    lazy, reads = watched(log)
    found = lazy.eval.binary("y", score=SCORES).metrics("roc_auc", by=pe.Each("g", "region"))
    found = found.collect()
    assert reads == [["base_s", "g", "new_s", "old_s", "region", "y"]]
    assert found.columns[:4] == ["model", "g", "region", "segment"]
    assert found["model"].to_list() == [model for model in MODELS for _ in range(3)] * 2


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (["old_s", pl.col("new_s")], ["old_s", "new_s"]),
        (("old_s", cs.starts_with("new")), ["old_s", "new_s"]),
        (cs.ends_with("_s"), ["new_s", "base_s", "old_s"]),
        (pl.col("^(old|new)_s$"), ["new_s", "old_s"]),
        ([(pl.col("s") / 2).alias("half"), "s"], ["half", "s"]),
        ({"*": "s", 2: pl.col("s") / 2}, ["*", "2"]),
        (["s"], ["s"]),
        (cs.starts_with("old"), ["old_s"]),
        ({"only": "s"}, ["only"]),
    ],
)
def test_the_ways_to_name_models(log, given, names):
    found = log.eval.binary("y", score=given).metrics("roc_auc")
    assert found.schema["model"] == pl.Enum(names)
    assert found["model"].to_list() == names


def test_class_scores_in_any_form():
    log = pl.DataFrame({"y": ["a", "b", "b"], "a": [0.9, 0.6, 0.2], "b": [0.1, 0.4, 0.8]})
    log = log.with_columns(packed=pl.concat_list("b", "a"), fields=pl.struct("a", "b"))
    forms = {"list": ["a", "b"], "map": {"a": "b", "b": "a"}, "vector": "packed"}
    forms |= {"struct": "fields", "selector": cs.float()}
    found = log.eval.multiclass("y", scores=forms, classes=["a", "b"]).metrics("accuracy")
    assert found["accuracy"].to_list() == pytest.approx([2 / 3, 1 / 3, 1 / 3, 2 / 3, 2 / 3])


def test_models_may_differ_in_their_types_and_labels():
    log = pl.DataFrame({"y": ["a", "b"], "p": ["a", "c"], "q": ["a", "b"]})
    log = log.cast({"y": pl.Categorical, "q": pl.Categorical})
    found = log.eval.multiclass("y", ["p", "q"]).one_vs_all("recall")
    assert found.select("model", "class_label", "recall").rows() == [
        ("p", "a", 1), ("p", "b", 0), ("p", "c", None), ("q", "a", 1), ("q", "b", 1)
    ]  # fmt: skip


def test_no_rows(log):
    task = log.clear().eval.binary("y", score=SCORES)
    assert task.metrics("recall").rows() == [(model, 0, 0, None) for model in MODELS]
    assert task.metrics("recall", by="g").is_empty()
    assert task.roc_curve(by="g").columns == ["model", "g", "threshold", "fpr", "tpr"]


def test_model_may_be_named_among_the_keys(log):
    task = log.eval.binary("y", score=SCORES)
    assert_same(task.metrics(by=["model", "g"]), task.metrics(by="g"))
    assert repr(task) == "<binary task: models=['new', 'base', 'old'], actual='y'; 400 rows>"


@pytest.mark.parametrize("by", [None, "region"])
def test_a_threshold_table_applies_to_each_model(log, by):
    picked = log.eval.binary("y", score=SCORES).pick_threshold(by=by, overall=True)
    assert picked["threshold"].n_unique() > 1
    backwards = dict(reversed(SCORES.items()))
    for table in picked, picked.cast({"model": pl.String}).lazy():
        found = log.eval.binary("y", score=backwards, threshold=table).confusion_matrix(by=by)
        expected = picked.filter(is_overall=by is None).select(found.columns)
        assert sorted(found.rows(), key=str) == sorted(expected.rows(), key=str)
    alone = on_shared_rows(log).eval.binary(
        "y", score="old_s", threshold=picked.filter(model="old")
    )
    assert_same(alone.confusion_matrix(by=by), expected.filter(model="old").drop("model"))


def test_a_threshold_for_each_model_or_for_all(log):
    for given, own in ({"new": 0.3, "base": 0.5, "old": 0.7}, [0.3, 0.5, 0.7]), (0.4, [0.4] * 3):
        found = log.eval.binary("y", score=SCORES, threshold=given).confusion_matrix()
        hits = log.drop_nulls(SCORES.values()).filter(y=1)
        expected = [(hits[name] >= at).sum() for name, at in zip(SCORES.values(), own, strict=True)]
        assert found["tp"].to_list() == expected


def test_a_row_that_another_model_lacks_needs_no_threshold():
    log = pl.DataFrame({"g": ["x", "z"], "y": 1, "a": 0.9, "b": [0.1, None]})
    table = pl.DataFrame({"g": ["x"], "threshold": [0.5]})
    found = log.eval.binary("y", score=["a", "b"], threshold=table).metrics("recall")
    assert found.rows() == [("a", 1, 1, 1.0), ("b", 1, 1, 0.0)]


def test_check_judges_each_model_and_may_name_it():
    log = pl.DataFrame({"y": [1, 1, 0, 1], "a": [1, 1, 0, 1], "b": [1, 0, 0, 1]})
    task, enough = log.eval.binary("y", ["a", "b"]), pl.col("recall") >= 0.9
    assert task.check(enough | (pl.col("model") == "b"))["model"].to_list() == ["a", "b"]
    with pytest.raises(pe.CheckFailed, match="fails in 1 of 2") as failed:
        task.check(enough)
    assert failed.value.failures["model"].to_list() == ["b"]
    holed = log.with_columns(b=pl.Series([1, None, 0, 1])).eval.binary("y", ["a", "b"])
    with pytest.raises(pe.CheckFailed, match="\n1 rows have a label but no") as failed:
        holed.check(enough, by="y", overall=True)
    assert set(failed.value.failures.filter("is_overall")["model"]) == {"b"}


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_an_expression_gives_a_list_with_the_rows_of_the_verb(kind):
    log = log_of_models(kind)
    names = [name for name in ALL_KINDS[kind].headlines if name not in OF_QUANTILES]
    expression = expression_of(kind, **arguments_for_all(kind)).metrics("n", names, ci=0.9)
    expected = task_of_models(log, kind).metrics(names, by="g", ci=0.9).drop(cs.starts_with("n_"))
    for frame in log, log.lazy():
        found = frame.group_by("g").agg(expression).lazy().collect()
        found = found.explode("metrics").unnest("metrics").sort("model", "g")
        assert_same(found, expected, check_column_order=False)


def test_an_expression_of_a_table(log):
    for scores in SCORES, ["s"]:
        found = log.select(pl.col("y").eval.binary(score=scores).roc_curve()).item()
        assert_same(found.struct.unnest(), log.eval.binary("y", score=scores).roc_curve())


TABLE = pl.DataFrame({"model": ["new", "base"], "threshold": [0.3, 0.4]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: log.eval.binary("y", score=[]), "names no model"),
        (lambda log: log.eval.binary("y", score=cs.starts_with("z")), "selects no column"),
        (lambda log: log.eval.binary("y", score=["s", pl.col("s") / 2]), "two models named 's'"),
        (lambda log: log.eval.binary("y", score=[0.1, 0.9]), "Add values to the frame"),
        (lambda log: log.eval.binary("y", score={"a": None}), "None for the model 'a'"),
        (lambda log: log.eval.binary("y", score=cs.float().exp()), "it is no selector"),
        (lambda log: log.eval.binary("y", score=SCORES, threshold=TABLE), "no row for 'old'"),
        (lambda log: log.eval.binary("y", score="s", threshold=TABLE), r"filter\(model='new'\)"),
        (lambda log: log.eval.binary("y", score=SCORES, threshold={"new": 1}), "same model names"),
        (lambda log: log.eval.binary("y", score="s", threshold={"new": 1}), "for several models"),
        (lambda log: log.eval.multiclass("y", "k", scores={"a": ["s"]}), "that of one model"),
        (lambda log: log.eval.multiclass("y", {"b": "k"}, scores={"a": ["s"]}), "same model names"),
        (lambda log: log.eval.binary("y", score=["s"]).compare("old_s"), "leaderboard"),
        (lambda log: pl.col("y").eval.binary(score=cs.float()), "List the models"),
        (lambda log: pl.col("y").eval.binary(score=["s"]).outcome(), "takes one model"),
        (lambda log: log.eval.binary("y", score=["s", "w"]).metrics("brier"), "'w' holds"),
        (
            lambda log: log.rename({"g": "model"}).eval.binary("y", ["y"]).metrics(by="model"),
            "model_key",
        ),
    ],
)
def test_errors(log, call, message):
    with pytest.raises(pe.EvalError, match=message):
        call(log)


def test_metrics_that_need_no_label_use_the_rows_that_all_models_predict():
    log = pl.DataFrame(
        {"y": [1, 0, None, None], "a": [0.9, 0.1, 0.8, 0.7], "b": [0.2, 0.1, 0.6, None]}
    )
    task = log.eval.binary("y", score=["a", "b"])
    for source in task, task.summarize():
        found = source.metrics("selection_rate", "mean_score", "roc_auc", ci=0.9)
        assert found["selection_rate"].to_list() == pytest.approx([2 / 3, 1 / 3])
        assert found["mean_score"].to_list() == pytest.approx([0.6, 0.3])


def test_each_class_of_each_model_has_a_threshold_and_a_check():
    log = log_of_models("multiclass", holes=0)
    for ask in (
        lambda task: task.pick_threshold(by="g", overall=True),
        lambda task: task.check(pl.col("recall") > 0.1, per_class=True, by="g"),
    ):
        assert_same(ask(task_of_models(log, "multiclass")), one_by_one(log, "multiclass", ask))


def test_each_model_has_its_own_decisions_beside_its_scores(log):
    decisions = {model: (pl.col(name) > 0.7).cast(pl.Int64) for model, name in SCORES.items()}
    backwards = dict(reversed(decisions.items()))
    listed = [decision.alias(model) for model, decision in decisions.items()]
    rows, names = log.drop_nulls(SCORES.values()), ["recall", "value_recall", "roc_auc"]
    expected = [
        rows.eval.binary("y", decisions[model], score=SCORES[model], value="w").metrics(names)
        for model in MODELS
    ]
    for predicted, score in (backwards, SCORES), (listed, list(SCORES.values())):
        task = log.eval.binary("y", predicted, score=score, value="w")
        assert_same(task.metrics(names).select(names), pl.concat(expected).select(names))
        board = task.leaderboard("value_recall").sort("model")
        assert board["value"].to_list() == pytest.approx([e["value_recall"][0] for e in expected])


def test_arguments_that_can_be_read_only_once_serve_every_model():
    log = pl.DataFrame({"y": ["a", "b"], "old": ["a", "a"], "new": ["a", "b"]})
    task = log.eval.multiclass("y", iter(["old", "new"]), classes=iter("ab"))
    assert task.metrics("accuracy")["accuracy"].to_list() == [0.5, 1]


def test_the_model_may_be_any_key_of_a_threshold_table():
    log = pl.DataFrame({"g": "a", "y": 1, "old": [0.2, 0.6], "new": [0.2, 0.6]})
    table = pl.DataFrame({"g": "a", "model": ["new", "old"], "threshold": [0.1, 0.4]})
    task = log.eval.binary("y", score=["old", "new"], threshold=table)
    assert task.metrics("recall")["recall"].to_list() == [0.5, 1]


def test_a_selector_of_one_column_is_a_challenger():
    log = pl.DataFrame({"y": 1, "old": [1, 0], "new": [1, 1]})
    found = log.eval.binary("y", "old").compare(cs.starts_with("n"), "recall")
    assert found.select("baseline", "challenger").row(0) == (0.5, 1)
