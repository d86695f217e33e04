"""Labels and scores as CSV readers, Spark and pandas leave them."""

from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from prediction_logs import SPARK, assert_same, spark_vector

import polars_eval as pe
from polars_eval.state.columns import CELLS

MISSING = ["", " ", "NA", "na", "N/A", "#N/A", "<NA>", "NULL", "nan", "NaN", "None", "\\N"]


@pytest.mark.parametrize("marker", MISSING)
def test_text_that_means_missing_is_no_label(on, marker):
    data = on({"odd": ["cat", marker], "sound": ["cat", "cat"], "s": [0.9, 0.1]})
    for task in (
        data.multiclass("odd", "sound"),
        data.multiclass("sound", "odd"),
        data.binary("odd", score="s", positive="cat"),
        data.binary("sound", "odd", positive="cat"),
    ):
        with pytest.raises(pe.EvalError, match=r"'odd' holds .* missing label"):
            task.metrics("accuracy")


def test_such_text_is_a_label_where_the_task_names_it(on):
    log = pl.DataFrame({"y": ["EU", "NA"], "p": ["NA", "NA"], "EU": 0.1, "NA": 0.9})
    enum = log.with_columns(pl.col("y").cast(pl.Enum(["EU", "NA"])))
    for task in (
        on(log).multiclass("y", "p", classes=["EU", "NA"]),
        on(log).multiclass("y", scores=["EU", "NA"]),
        on(log).binary("y", "p", positive="NA"),
        on(enum).multiclass("y", "p"),
        on(enum).binary("y", "p", positive="EU"),
    ):
        assert task.metrics("accuracy").row(0) == (2, 0, 0.5)


@pytest.mark.parametrize(("kind", "options"), [("binary", {"positive": "a"}), ("multiclass", {})])
def test_a_stored_summary_keeps_such_a_label_but_a_new_one_refuses_it(tmp_path, kind, options):
    def summarize(other):
        log = pl.DataFrame({"y": ["a", other], "p": ["a", "a"]})
        return getattr(log.eval, kind)("y", "p", **options).summarize()

    with pytest.raises(pe.EvalError, match="missing label"):
        summarize("NA")
    old = summarize("b")  # relabelled, this is what release 0.1.0 stores for a label "NA"
    tables = old._models[0].reduced.tables
    tables[CELLS] = tables[CELLS].with_columns(pl.col("actual").replace("b", "NA"))
    old.write(tmp_path / "old.parquet")
    stored = pe.read_summary(tmp_path / "old.parquet")
    assert (stored + stored).metrics("accuracy").row(0) == (4, 0, 0.5)


@pytest.mark.parametrize(("true", "false"), [("True", "False"), ("TRUE", "FALSE"), ("1", "0")])
def test_booleans_beside_booleans_as_text(on, true, false):
    data = on({"y": [true, false], "p": [True, False]})
    assert data.binary("y", "p", positive=true).metrics("accuracy")["accuracy"].item() == 1
    with pytest.raises(pe.EvalError, match="True could be the other label"):
        data.binary("y", "p", positive=false).metrics("accuracy")


def accuracy(on, names, classes):
    """Of a model that is right if the columns are matched by position."""
    log = pl.DataFrame({"y": classes, names[0]: [0.8, 0.3], names[1]: [0.2, 0.7]})
    task = on(log).multiclass("y", scores=names, classes=classes)
    return task.metrics("accuracy")["accuracy"].item()


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["p_hi", "p_lo"], ["lo", "hi"]),
        (["B", "A"], ["a", "b"]),
        (["p_car_v2", "p_cat_v2"], ["cat", "car"]),
        (["very_low_prob", "high_prob"], ["High", "Very low"]),
        (["p_10", "p_1"], [1.0, 10.0]),
        (["p_true", "p_false"], [False, True]),
    ],
)
def test_score_names_that_spell_the_classes_in_another_order(on, names, classes):
    with pytest.raises(pe.EvalError, match="suggest the classes"):
        accuracy(on, names, classes)
    assert accuracy(on, names[::-1], classes) == 1


@pytest.mark.parametrize(
    ("names", "classes"),
    [(["10", "2"], [2.0, 10.0]), (["1.0", "0.0"], [0, 1]), (["true", "false"], [False, True])],
)
def test_score_names_match_numeric_classes_by_value(on, names, classes):
    assert accuracy(on, names, classes) == 0
    assert accuracy(on, names[::-1], classes) == 1


def test_other_score_names_match_by_position(on):
    assert accuracy(on, ["second", "first"], ["lo", "hi"]) == 1


SCORES = [[0.5, 0.25, 0.25], [0.0, 0.25, 0.75], [0.0, 1.0, 0.0], None, [0.75, 0.0, 0.25]]


@pytest.mark.parametrize("packing", ["dense", "sparse", "mixed", "struct"])
def test_packed_scores_equal_separate_columns(on, packing):
    if packing == "struct":
        packed = pl.Series([s and {"2": s[2], "0": s[0], "1": s[1]} for s in SCORES])
    else:
        sparse = {"dense": [0] * 5, "sparse": [1] * 5, "mixed": [1, 0, 1, 0, 1]}[packing]
        packed = pl.Series(list(map(spark_vector, SCORES, sparse)), dtype=SPARK)
    columns = {str(index): [s and s[index] for s in SCORES] for index in range(3)}
    data = on({"y": [0.0, 1.0, 1.0, 2.0, 2.0], "v": packed, **columns})
    asked = ("accuracy", "log_loss", "roc_auc_macro")
    found = data.multiclass("y", scores="v", classes=[0, 1, 2]).metrics(*asked)
    assert_same(found, data.multiclass("y", scores=[*columns]).metrics(*asked))
    assert found.row(0)[:3] == (4, 1, 0.5)


def test_a_struct_names_its_classes_on_a_frame():
    log = pl.DataFrame({"y": ["a", "b"], "v": [{"b": 0.2, "a": 0.8}, {"b": 0.4, "a": 0.6}]})
    log = log.with_columns(new=pl.struct(a=pl.col("y").eq("a") * 1.0, b=pl.col("y").eq("b") * 1.0))
    task = log.eval.multiclass("y", scores="v")
    assert task.summarize().metrics("accuracy")["accuracy"].item() == 0.5
    assert task.compare("new", "accuracy").select("baseline", "challenger").row(0) == (0.5, 1)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_spark_vector_of_the_wrong_size(on, sparse):
    log = {"y": [0], "v": pl.Series([spark_vector([1.0, 0.0, 0.0], sparse)], dtype=SPARK)}
    with pytest.raises(pe.EvalError, match="3 scores, but classes= lists 2"):
        on(log).multiclass("y", scores="v", classes=[0, 1]).metrics()


def test_the_users_categories_stay_as_they_are(on):
    categories = pl.Categories.random()
    y = pl.Series(["a", "b"], dtype=pl.Categorical(categories))
    data = on({"y": y, "p": ["a", "c"], "q": ["a", "a"], "s": 0.5})
    for task in data.multiclass("y", "y", classes=[*"abc"]), data.multiclass("y", "p"):
        assert task.one_vs_all("recall")["class_label"].to_list() == [*"abc"]
        assert task.confusion_matrix().height == 9
    assert data.multiclass("y", "y").one_vs_all("recall")["class_label"].dtype == y.dtype
    assert data.binary("y", score="s", positive="a").metrics("recall")["recall"].item() == 1
    with pytest.raises(pe.EvalError, match="neither"):
        data.binary("y", score="s", positive="z").metrics("recall")
    assert categories.to_series().to_list() == ["a", "b"]


def test_large_labels_of_different_types_are_not_merged(on):
    log = {"y": [2**53, 2**53 + 1], "p": [2.0**53] * 2}
    with pytest.raises(pe.EvalError, match="9007199254740993"):
        on(log).multiclass("y", "p").metrics()
    log = {"y": [2**24, 2**24 + 1], "p": pl.Series([2**24] * 2, dtype=pl.Float32)}
    assert on(log).multiclass("y", "p").metrics("accuracy")["accuracy"].item() == 0.5


@pytest.mark.parametrize(
    "frequency", ["M", "2M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-WED", "D", "h", "min", "s", "ns"]
)
def test_a_period_key_is_its_start(frequency):
    periods = pd.PeriodIndex(["1965-11-03 10:00", "2024-01-15 13:30"], freq=frequency)
    log = pd.DataFrame({"t": periods, "y": [1, 0]})
    table = pa.table(log)
    for data in log, pl.DataFrame(table), pyarrow.dataset.dataset(table):
        keys = pe.Eval(data).binary("y", "y").metrics("tp", by="t").lazy().collect()["t"]
        assert keys.dtype.is_temporal()
        assert keys.cast(pl.Datetime("us")).to_list() == list(periods.start_time)


def test_a_period_from_pandas_is_a_date_in_expressions_too():
    log = pd.DataFrame({"t": pd.period_range("2024-02", periods=2, freq="M"), "y": [1, 0]})
    found = pe.Eval(log).binary("y", "y").metrics("tp", by=pl.col("t").dt.truncate("1y"))
    assert found.rows() == [(date(2024, 1, 1), 2, 0, 1)]


def test_an_ordered_categorical_is_an_enum():
    order = ["lo", "mid", "hi"]
    labels = pd.Categorical(["hi", "lo", "mid", None], order, ordered=True)
    log = pd.DataFrame({"y": labels, "p": ["mid", "lo", "mid", "lo"]})
    task = pe.Eval(log).multiclass("y", "p")
    assert task.one_vs_all()["class_label"].dtype == pl.Enum(order)
    assert task.metrics("accuracy", by="y")["y"].to_list() == [*order, None]
    # The mean distance is 1/3, and by chance it is 7/9.
    assert task.metrics("kappa_linear")["kappa_linear"].item() == pytest.approx(4 / 7)
