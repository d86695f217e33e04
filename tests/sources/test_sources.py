"""Data as it arrives: files from other tools, Arrow objects, and lazy queries."""

import gc
import weakref

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from prediction_logs import KINDS, TABLES, assert_same, make_log, metric_names, task_of, watched

import polars_eval as pe

COLUMNS = {
    "region": ["north"] * 4 + ["south"] * 3,
    "churn": ["yes", "no", "yes", None, "yes", "no", "no"],
    "p": [0.9, 0.6, 0.4, 0.5, 0.8, 0.1, None],
}
EXPECTED = [("north", 3, 1, 0.5, 0.5), ("south", 2, 1, 1, 1)]
VERBS = [*((kind, "metrics", {}) for kind in KINDS), *TABLES]


def report(data):
    task = pe.Eval(data).binary("churn", score="p", positive="yes")
    return task.metrics("recall", "roc_auc", by="region")


def by_pandas(path):
    frame = pd.DataFrame(COLUMNS, index=[*"abcdefg"])
    frame.astype({"region": "category", "churn": "category", "p": "Float32"}).to_parquet(path)


def by_pyarrow(path):
    table = pa.table(COLUMNS)
    table = table.set_column(1, "churn", table["churn"].dictionary_encode())
    pq.write_table(table, path, row_group_size=2)


def by_duckdb(path):
    with duckdb.connect() as db:
        columns = "region, churn::ENUM('no', 'yes') AS churn, p::DECIMAL(4, 3) AS p"
        db.from_arrow(pa.table(COLUMNS)).project(columns).write_parquet(str(path))


def as_hive(path):
    pq.write_to_dataset(pa.table(COLUMNS), path, partition_cols=["region"])


FILES = {
    "pandas": (by_pandas, pl.scan_parquet),
    "pyarrow": (by_pyarrow, pl.scan_parquet),
    "DuckDB": (by_duckdb, pl.scan_parquet),
    "hive": (as_hive, pl.scan_parquet),
    "IPC": (pl.DataFrame(COLUMNS).write_ipc, pl.scan_ipc),
    "CSV": (pl.DataFrame(COLUMNS).write_csv, pl.scan_csv),
    "NDJSON": (pl.DataFrame(COLUMNS).write_ndjson, pl.scan_ndjson),
    "Dataset": (by_pyarrow, ds.dataset),
    "hive Dataset": (as_hive, lambda path: ds.dataset(path, partitioning="hive")),
}


@pytest.mark.parametrize("case", FILES)
def test_files(case, tmp_path):
    write, scan = FILES[case]
    write(tmp_path / "log")
    query = report(scan(tmp_path / "log"))
    assert query.collect().rows() == query.collect().rows() == EXPECTED


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.table(COLUMNS),
        lambda: pa.record_batch(COLUMNS),
        lambda: pa.Table.from_batches(pa.table(COLUMNS).to_batches(2)),
        lambda: pa.table(COLUMNS).to_reader(2),
        lambda: pd.DataFrame(COLUMNS),
        lambda: pd.DataFrame(COLUMNS, index=[*"abcdefg"]).astype({"churn": "category"}),
        lambda: duckdb.from_arrow(pa.table(COLUMNS)),
        lambda: duckdb.from_arrow(pa.table(COLUMNS)).to_arrow_reader(),
    ],
    ids=["Table", "batch", "chunks", "reader", "pandas", "categories", "DuckDB", "DuckDB reader"],
)
def test_arrow_streams_are_eager_and_can_be_asked_twice(make):
    data = make()
    assert report(data).rows() == report(data).rows() == EXPECTED


def test_a_one_shot_stream_of_another_library_never_looks_empty():
    class Stream:
        reader = pa.table(COLUMNS).to_reader()

        def __arrow_c_stream__(self, requested_schema=None):
            return self.reader.__arrow_c_stream__(requested_schema)

    data = Stream()
    assert report(data).rows() == report(data).rows() == EXPECTED


def test_numbers_that_a_csv_reader_left_as_text():
    log = pl.read_csv(b"y,s\n1, 0.9\n0, 0.2\n", infer_schema=False)
    with pytest.raises(pe.EvalError, match=r"'s'.*' 0\.[29]'") as error:
        log.eval.binary("y", score="s").metrics()
    assert 'pl.col("s").cast(pl.String).str.strip_chars().cast(pl.Float64)' in str(error.value)
    score = pl.col("s").cast(pl.String).str.strip_chars().cast(pl.Float64)
    with pytest.raises(pe.EvalError, match="'0', '1'") as error:
        log.eval.binary("y", score=score).metrics()
    assert 'pl.col("y").cast(pl.String).str.strip_chars().cast(pl.Float64)' in str(error.value)
    actual = pl.col("y").cast(pl.String).str.strip_chars().cast(pl.Float64)
    task = log.eval.binary(actual, score=score)
    assert task.confusion_matrix().rows() == [(1, 0, 0, 1)]


@pytest.mark.parametrize(("kind", "verb", "options"), VERBS, ids=str)
def test_rows_are_read_once_at_collect_and_only_in_the_columns_named(kind, verb, options):
    log = make_log(kind)
    source, reads = watched(log)
    query = getattr(task_of(source.eval, kind), verb)(by="g", overall=True, **options)
    schema = query.collect_schema()
    query.explain()
    assert reads == []
    assert query.collect().schema == schema
    assert reads == [sorted(log.drop("w", "k").columns)]


def test_an_expression_reads_nothing_before_collect():
    source, reads = watched(make_log("binary"))
    query = source.group_by("g").agg(pl.col("y").eval.binary(score="s").metrics())
    query.collect_schema()
    assert reads == []
    query.collect()
    assert reads == [["g", "s", "y"]]


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_a_lazy_result_is_an_ordinary_query(engine, tmp_path):
    query = report(pl.LazyFrame(COLUMNS))
    south = pl.col("recall") > 0.6
    for later, expected in [
        (query.filter(south).select("n"), [(2,)]),
        (query.filter(south).head(1), EXPECTED[1:]),
        (query.select("roc_auc", "region").tail(1), [(1, "south")]),
        (query.select(pl.len()), [(2,)]),
        (query.join(query.select("region", m="n"), "region").select("m").sum(), [(5,)]),
        (pl.concat([query, query]), EXPECTED * 2),
        (query.eval.regression("recall", "roc_auc").metrics("mae"), [(2, 0, 0)]),
    ]:
        assert later.collect(engine=engine).rows() == expected
    query.sink_parquet(tmp_path / "report.parquet")
    assert pl.read_parquet(tmp_path / "report.parquet").rows() == EXPECTED


def test_different_questions_in_one_query_stay_apart():
    log = pl.LazyFrame({"y": [1, 1], "s": [0.3, 0.6]})
    queries = [log.eval.binary("y", score="s", threshold=t).metrics("tp") for t in (0.1, 0.5, 0.9)]
    assert pl.concat(queries).collect()["tp"].to_list() == [2, 1, 0]
    assert [result["tp"].item() for result in pl.collect_all(queries)] == [2, 1, 0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_frame_and_the_arrays_under_it_are_not_changed(kind, small_batches):
    original = make_log(kind, rows=70_000).cast({"g": pl.UInt8})
    arrays = {
        column.name: column.to_numpy().copy() for column in original if column.dtype.is_numeric()
    }
    log = original.with_columns(**{name: pl.Series(values) for name, values in arrays.items()})
    for data, by in (log, "g"), (log, None), (log.lazy(), "g"):
        result = task_of(data.eval, kind, weight="w").metrics(*metric_names(kind), by=by)
        assert result.lazy().collect()["n"].sum() == 70_000
    assert_same(log, original, check_exact=True)
    for name, values in arrays.items():
        np.testing.assert_array_equal(values, original[name])


def test_no_category_is_added_to_the_users_own():
    categories = pl.Categories.random()
    log = pl.DataFrame({"y": pl.Series(["no"], dtype=pl.Categorical(categories)), "s": 0.5})
    assert log.eval.binary("y", score="s", positive="yes").metrics()["n"].item() == 1
    task = log.eval.multiclass("y", "y", classes=["no", "maybe"])
    assert task.metrics()["n"].item() == 1
    assert categories.to_series().drop_nulls().to_list() == ["no"]


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, lambda c: pa.table(c).to_reader()])
def test_the_data_is_freed_by_del_alone(make):
    data = make(COLUMNS)
    alive = weakref.ref(data)
    gc.disable()
    try:
        namespace = data.eval if hasattr(data, "eval") else pe.Eval(data)
        result = namespace.binary("churn", score="p", positive="yes").metrics().lazy().collect()
        del data, namespace
        assert alive() is None
    finally:
        gc.enable()
    assert result["n"].item() == 5


@pytest.mark.parametrize("way", ["eager", "lazy", "expression"])
def test_the_columns_are_freed_by_del_alone(way):
    scores = np.linspace(0, 1, 100)
    alive, log = weakref.ref(scores), pl.DataFrame({"y": scores > 0.5, "s": scores})
    metrics = pl.col("y").eval.binary(score="s").metrics()
    gc.collect()
    gc.disable()
    try:
        if way == "expression":
            result = log.lazy().select(metrics).select("roc_auc").collect()
        else:
            task = (log if way == "eager" else log.lazy()).eval.binary("y", score="s")
            result = task.metrics().lazy().collect()
            del task
        del scores, log
        assert alive() is None
    finally:
        gc.enable()
    assert result["roc_auc"].item() == 1


def test_eval_sees_the_frame_as_it_is_now():
    log = pl.DataFrame({"y": [1], "p": [1]})
    assert log.eval.binary("y", "p").confusion_matrix().rows() == [(1, 0, 0, 0)]
    log.extend(pl.DataFrame({"y": [0], "p": [1]}))
    assert log.eval.binary("y", "p").confusion_matrix().rows() == [(1, 1, 0, 0)]
    log[0, "p"] = 0
    assert log.eval.binary("y", "p").confusion_matrix().rows() == [(0, 1, 1, 0)]
