"""Summary files, and summarising logs file by file."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import methodcaller
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from prediction_logs import binary_task, dated_log
from sklearn import metrics as sk

import polars_eval as pe

STORED = Path(__file__).parents[1] / "stored"
MAKE = runpy.run_path(str(STORED / "make.py"))
ROWS = MAKE["LOG"].drop_nulls("churn")


def stored(kind, *names):
    summary = pe.read_summary(STORED / f"{kind}-v1.parquet")
    assert summary.metrics(by="region")[:, :3].rows() == [("north", 4, 1), (None, 4, 0)]
    return summary, summary.metrics(names).select(names).row(0)


def test_a_stored_binary_summary_still_opens():
    summary, found = stored("binary", "f1", "roc_auc", "log_loss")
    y, s = ROWS["churn"] == "yes", ROWS["p_churn"]
    assert found == pytest.approx(
        (sk.f1_score(y, s >= 0.5), sk.roc_auc_score(y, s), sk.log_loss(y, s))
    )
    assert summary.threshold_sweep(thresholds=[0.7]).row(0)[:5] == (0.7, 3, 1, 1, 3)


def test_a_stored_multiclass_summary_still_opens():
    _, found = stored("multiclass", "f1_macro", "roc_auc_macro", "log_loss")
    y, scores = ROWS["plan"], ROWS["a", "b", "c"].to_numpy()
    f1 = sk.f1_score(y, np.array(["a", "b", "c"])[scores.argmax(axis=1)], average="macro")
    auc = sk.roc_auc_score(y, scores, multi_class="ovr")
    assert found == pytest.approx((f1, auc, sk.log_loss(y, scores)))


def test_a_stored_regression_summary_still_opens():
    _, found = stored("regression", "mse", "mae", "r2")
    expected = [
        measure(ROWS["spend"], ROWS["forecast"], sample_weight=ROWS["weight"])
        for measure in (sk.mean_squared_error, sk.mean_absolute_error, sk.r2_score)
    ]
    assert found == pytest.approx(expected)


def test_stored_summaries_merge_with_new_ones():
    for kind, fresh in MAKE["summaries"]().items():
        merged = pe.read_summary(STORED / f"{kind}-v1.parquet") + fresh
        assert merged.metrics().row(0)[:2] == (16, 2)


LOG = dated_log("binary", rows=600, days=3).select("day", "region", "y", "s")
KEYS = ["day", "region"]


@pytest.fixture
def logs(tmp_path):
    LOG.write_parquet(tmp_path / "logs", partition_by=KEYS)
    return tmp_path / "logs"


@pytest.fixture
def file(tmp_path):
    binary_task(LOG).summarize(by="region").write(tmp_path / "summary.parquet")
    return tmp_path / "summary.parquet"


def assert_is_whole_log(summary, by=KEYS):
    assert_frame_equal(
        summary.metrics(by=by).drop("roc_auc_error"), binary_task(LOG).metrics(by=by)
    )


def test_the_file_is_plain_parquet_with_its_version_and_settings(file):
    table = pq.read_table(file)
    header = json.loads(pq.read_metadata(file).metadata[b"polars_eval"])
    assert table["region"].to_pylist() == ["north", "south east", None]
    assert (header["format"], header["settings"]["kind"]) == (2, "binary")


@pytest.mark.parametrize(
    "settings",
    [
        {"positive": np.int64(1), "threshold": np.float32(0.5)},
        {"positive": True, "threshold": float("inf")},
        {"threshold": pl.DataFrame({"threshold": [0.4]})},
        {"threshold": pl.col("s") * 0 + 0.3},
    ],
)
def test_settings_survive_the_file(settings, tmp_path):
    summary = LOG.eval.binary("y", score="s", **settings).summarize(thresholds=np.array([0.2, 0.4]))
    summary.write(tmp_path / "s.parquet")
    doubled = pe.read_summary(tmp_path / "s.parquet") + summary
    assert_frame_equal(doubled.confusion_matrix(), summary.confusion_matrix() * 2)


def test_an_enum_keeps_its_class_order_in_the_file(tmp_path):
    log = pl.DataFrame({"y": ["low", "high"], "p": ["low", "low"]})
    direct = log.cast(pl.Enum(["low", "mid", "high"])).eval.multiclass("y", "p")
    direct.summarize().write(tmp_path / "s.parquet")
    assert_frame_equal(pe.read_summary(tmp_path).confusion_matrix(), direct.confusion_matrix())


def test_a_newer_version_is_refused_by_name(file):
    header = json.loads(pl.read_parquet_metadata(file)["polars_eval"]) | {"format": 3}
    pl.read_parquet(file.read_bytes()).write_parquet(
        file, metadata={"polars_eval": json.dumps(header)}
    )
    with pytest.raises(pe.EvalError, match=r"summary\.parquet.*version 3"):
        pe.read_summary(file)


@pytest.mark.parametrize("header", [None, "not JSON", '{"format": 1}'])
def test_a_foreign_file_is_refused_by_name(file, header):
    LOG.write_parquet(file.with_name("log.parquet"), metadata=header and {"polars_eval": header})
    with pytest.raises(pe.EvalError, match=r"log\.parquet"):
        pe.read_summary(file.parent)


def test_a_mismatched_summary_is_refused_by_name(file):
    binary_task(LOG).summarize(by="day").write(file.with_name("weekly.parquet"))
    with pytest.raises(pe.EvalError, match=r"weekly\.parquet.*keys"):
        pe.read_summary(file.parent / "*.parquet")


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_truncated_summary_is_named(file, share):
    os.truncate(file, int(share * file.stat().st_size))
    with pytest.raises(pe.EvalError, match=r"summary\.parquet"):
        pe.read_summary(file)


def test_no_files_is_an_error(tmp_path):
    for source in tmp_path, tmp_path / "*.parquet", []:
        with pytest.raises(pe.EvalError, match="files"):
            pe.read_summary(source)
        with pytest.raises(pe.EvalError, match="files"):
            pe.summarize_files(source, binary_task)


def test_an_interrupted_write_leaves_the_earlier_file(file, monkeypatch):
    def interrupted(self, target, **_):
        target.write(b"PAR1")
        raise KeyboardInterrupt

    monkeypatch.setattr(pl.DataFrame, "write_parquet", interrupted)
    with pytest.raises(KeyboardInterrupt):
        binary_task(LOG[:5]).summarize().write(file)
    assert list(file.parent.iterdir()) == [file]
    assert_is_whole_log(pe.read_summary(file), "region")


def test_a_writer_that_dies_leaves_nothing_that_is_read(file):
    script = (
        "import os, sys, polars_eval as pe; summary = pe.read_summary(sys.argv[1]);"
        "os.fsync = lambda _: os._exit(9); (summary + summary).write(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, file], check=False).returncode == 9
    for source in file.parent, file.parent / "*":
        assert_is_whole_log(pe.read_summary(source), "region")


@pytest.mark.parametrize(
    "source",
    [
        str,
        lambda folder: f"{folder}/**/*.parquet",
        lambda folder: folder / "**",
        lambda folder: folder / "day=*",
        lambda folder: list(folder.rglob("*.parquet")),
        methodcaller("rglob", "*.parquet"),
    ],
)
def test_hive_columns_are_kept_for_any_source(logs, source):
    assert_is_whole_log(pe.summarize_files(source(logs), binary_task, by=KEYS))


def test_hive_columns_that_are_only_in_the_path(tmp_path):
    for store, part in zip(["7", "7b", "08"], LOG.iter_slices(200), strict=True):
        part.write_parquet(tmp_path / f"year=2024/store={store}/part.parquet", mkdir=True)
    (tmp_path / "_SUCCESS").touch()
    found = pe.summarize_files(tmp_path, binary_task, by=["year", "store"]).metrics(
        by=["year", "store"]
    )
    assert found[:, :3].rows() == [(2024, "08", 200), (2024, "7", 200), (2024, "7b", 200)]


def test_many_small_files_on_threads(tmp_path):
    for index, part in enumerate([LOG.clear(), *LOG.iter_slices(7)]):
        part.write_parquet(tmp_path / f"[{index}].parquet")
    with ThreadPoolExecutor(2) as pool:
        assert_is_whole_log(pe.summarize_files(tmp_path, binary_task, by=KEYS, executor=pool))


def test_processes(logs):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        by = [pl.col("day"), "region"]
        assert_is_whole_log(pe.summarize_files(logs, binary_task, by=by, executor=pool))
        with pytest.raises(pl.exceptions.ColumnNotFoundError, match="plan"):
            pe.summarize_files(logs, binary_task, by="plan", executor=pool)


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_log_is_named(logs, threads, share):
    path = sorted(logs.rglob("*.parquet"))[4].with_name("cut.parquet")
    LOG.write_parquet(path)
    os.truncate(path, int(share * path.stat().st_size))
    source = logs if share else list(logs.rglob("*.parquet"))  # Polars lists no empty file.
    with ThreadPoolExecutor(2) as pool, pytest.raises(pe.EvalError, match=r"cut\.parquet"):
        pe.summarize_files(source, binary_task, executor=pool if threads else None)


def test_bad_values_name_their_file(tmp_path):
    LOG.write_parquet(tmp_path / "good.parquet")
    LOG.with_columns(y=pl.int_range(pl.len()) % 3).write_parquet(tmp_path / "odd.parquet")
    with pytest.raises(pe.EvalError, match=r"odd\.parquet"):
        pe.summarize_files(tmp_path, binary_task)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_only_on_a_terminal(logs, terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    pe.summarize_files(logs, binary_task)
    shown = capsys.readouterr().err
    assert "9/9" in shown if terminal else not shown


def test_a_folder_above_the_log_never_replaces_a_column(tmp_path):
    folder = tmp_path / "s=0.9" / "g=all"
    folder.mkdir(parents=True)
    pl.DataFrame({"g": ["a", "b"], "y": [1, 1], "s": [0.8, 0.1]}).write_parquet(
        folder / "x.parquet"
    )
    summary = pe.summarize_files(folder, lambda log: log.eval.binary("y", score="s"), by="g")
    assert summary.metrics("recall", by="g").select("g", "recall").rows() == [("a", 1), ("b", 0)]


def test_a_day_whose_labels_are_all_nan_counts_as_missing(tmp_path):
    pl.DataFrame({"y": ["yes", "no"], "s": 0.7}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"y": [float("nan")], "s": 0.7}).write_parquet(tmp_path / "2.parquet")
    summary = pe.summarize_files(
        tmp_path, lambda log: log.eval.binary("y", score="s", positive="yes")
    )
    assert summary.metrics("precision").row(0) == (2, 1, 0.5)


def test_a_function_that_returns_no_task_is_explained(tmp_path):
    pl.DataFrame({"y": [1]}).write_parquet(tmp_path / "1.parquet")
    with pytest.raises(pe.EvalError, match="returns a task"):
        pe.summarize_files(tmp_path, lambda log: log)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forking_pool_is_refused_before_it_can_hang(tmp_path):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(pe.EvalError, match="spawn"):
        pe.summarize_files(tmp_path, print, executor=pool)


def test_a_numpy_integer_is_a_number_of_thresholds(logs):
    sweep = pe.summarize_files(logs, binary_task, thresholds=np.int64(11)).threshold_sweep()
    assert sweep["threshold"].to_list() == [step / 10 for step in range(11)]


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*.parquet", "*/*/*.parquet"])
def test_drafts_and_markers_are_skipped_in_folders_and_globs(logs, pattern):
    for draft in "_temporary/0/a.parquet", ".staging=1/0/a.parquet", "day=2024-01-01/_a.parquet":
        LOG.write_parquet(logs / draft, mkdir=True)
    (logs / "day=2024-01-01_$folder$").touch()
    (logs / "_SUCCESS").write_text("{}")
    assert_is_whole_log(pe.summarize_files(logs / pattern, binary_task, by=KEYS))


@pytest.mark.parametrize("source", ["_a", "_a/_b/_c.arrow", "_*/_b/_*", "_a/*", "."])
def test_a_hidden_name_that_the_source_spells_out_is_read(source, tmp_path, monkeypatch):
    (tmp_path / "[x]/_a/_b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "[x]")
    for name in "_a/_b/_c.arrow", "_a/d.arrow", "e.arrow":
        LOG.write_ipc(name)
    assert_is_whole_log(pe.summarize_files(source, binary_task, by=KEYS))


def test_a_folder_may_mix_formats_and_a_file_listed_twice_counts_twice(tmp_path):
    LOG[:100].write_parquet(tmp_path / "a.parquet")
    LOG[100:].write_ipc(tmp_path / "b.arrow")
    assert_is_whole_log(pe.summarize_files(tmp_path, binary_task, by=KEYS))
    assert (
        pe.summarize_files([tmp_path / "a.parquet"] * 2, binary_task).metrics()["n"].item() == 200
    )


@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
@pytest.mark.parametrize("target", ["gone.parquet", ".", "summary.parquet"])
def test_a_link_never_drops_or_repeats_a_file(file, target, pattern):
    file.with_name("link.parquet").symlink_to(target)
    with pytest.raises(pe.EvalError, match="link"):
        pe.read_summary(file.parent / pattern)


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*/*.parquet"])
def test_an_unreadable_folder_is_an_error(pattern):
    with tempfile.TemporaryDirectory() as name:
        folder, user = Path(name), os.geteuid()
        for part in "open", "shut":
            binary_task(LOG).summarize().write(folder / part / "s.parquet")
        assert pe.read_summary(folder / pattern).metrics()["n"].item() == 2 * LOG.height
        folder.chmod(0o755)
        (folder / "shut").chmod(0)
        os.seteuid(user or 65534)  # Root may read any folder.
        try:
            with pytest.raises(pe.EvalError, match="cannot be listed"):
                pe.read_summary(folder / pattern)
        finally:
            os.seteuid(user)


@pytest.mark.parametrize(
    ("mistaken", "error"),
    [
        (
            lambda log: binary_task(log.cast({"region": pl.Int8})),
            pl.exceptions.InvalidOperationError,
        ),
        (lambda log: binary_task(pl.scan_parquet("no such table")), FileNotFoundError),
        (lambda log: log.eval.binary("y"), pe.EvalError),
    ],
)
def test_a_mistake_in_the_task_is_not_blamed_on_the_file(logs, mistaken, error):
    with pytest.raises(error) as raised:
        pe.summarize_files(logs, mistaken, by="region")
    assert str(logs) not in str(raised.value)


def test_a_log_with_a_sound_footer_and_damaged_rows_is_named(tmp_path):
    LOG.select("y", "s").write_parquet(path := tmp_path / "damaged.parquet")
    with path.open("r+b") as file:
        file.write(b"PAR1" + b"\xff" * 300)
    with pytest.raises(pe.EvalError, match=r"damaged\.parquet' cannot be read"):
        pe.summarize_files(path, binary_task)
