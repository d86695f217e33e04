"""Long scans are ranked through temporary files: the same answers, and nothing left behind."""

import errno
import os
import stat
import subprocess
import sys
import tempfile

import numpy as np
import polars as pl
import pytest
from laws import LAWS, Question, catalogue, untidy_log
from prediction_logs import KINDS, assert_same, make_log, task_of
from sklearn.metrics import roc_auc_score

import polars_eval as pe
from polars_eval.kernel import external, sorting, spill
from polars_eval.kernel.ranking import Ranking

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and limits")


@pytest.fixture
def files(monkeypatch, tmp_path):
    """Every temporary file that is made. Holding them keeps garbage collection from closing any."""
    made, make = [], tempfile.TemporaryFile

    def recording(**options):
        made.append(make(**options))
        return made[-1]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", recording)
    return made


def scanned(kind="binary", **arguments):
    return task_of(make_log(kind, rows=400).lazy().eval, kind, **arguments)


RANKED = [
    catalogue("binary"),
    catalogue("regression"),
    Question("multiclass", "metrics", ["roc_auc_weighted", "roc_auc_micro", "roc_auc_ovo"]),
    Question("binary", "lift", options={"bins": 4}),
]


@pytest.mark.parametrize("ask", RANKED, ids=str)
@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.__name__)
def test_the_laws_hold(law, ask, spilling):
    law(ask, untidy_log(ask.kind, seed=LAWS.index(law)))


COST = 3 * pl.col("fn") + pl.col("fp")
BOUNDED = {
    "default": ("binary", lambda task: task.metrics(by="g", overall=True)),
    "interval": ("binary", lambda task: task.metrics(by="g", ci=0.95)),
    "each": ("binary", lambda task: task.metrics("ks", by=pe.Each("g", "k"), overall=True)),
    "budget": ("binary", lambda task: task.metrics("recall_at_fpr_0.6", by="g", ci=0.95)),
    "lift": ("binary", lambda task: task.lift(by="g")),
    "best f1": ("binary", lambda task: task.pick_threshold(by="g", overall=True)),
    "least cost": ("binary", lambda task: task.pick_threshold(minimize=COST, by="g")),
    "a plateau": ("binary", lambda task: task.pick_threshold(maximize="recall", by="g")),
    "no misses": (
        "binary",
        lambda task: task.pick_threshold(maximize="npv", where=pl.col("fn") == 0, by="g"),
    ),
    "sure precision": (
        "binary",
        lambda task: task.pick_threshold(maximize="recall", where=pl.col("precision_low") > 0.4),
    ),
    "median": ("regression", lambda task: task.metrics("median_ae", by="g", overall=True)),
    "averages": ("multiclass", lambda task: task.metrics(*RANKED[2].asked, by="g", overall=True)),
    "classes": ("multiclass", lambda task: task.one_vs_all("roc_auc", by="g")),
}
READ_BACK = {
    "precision's interval": ("binary", lambda t: t.metrics("average_precision", by="g", ci=0.95)),
    "averages' interval": ("multiclass", lambda t: t.metrics("roc_auc_macro", by="g", ci=0.95)),
    "compare": ("binary", lambda task: task.compare(pl.col("s") ** 2 % 0.5, "roc_auc", by="g")),
    "search": ("binary", lambda task: task.worst_segments(["g", "k"], "roc_auc")),
}


def untidy_scores(kind):
    """One score is on about half the rows. The log is sorted, and a class is missing in places."""
    log = make_log(kind, rows=400).sort("g", descending=True)
    if kind == "binary":
        return log.with_columns(pl.col("s").clip(pl.median("s"))).sort("s")
    return log.with_columns(g=pl.when(pl.col("y") == pl.first("y")).then("g").otherwise("k"))


@pytest.mark.parametrize(
    "arguments", [{}, {"weight": "w"}, {"count": "k"}, {"weight": "w", "count": "k"}], ids=str
)
@pytest.mark.parametrize("name", BOUNDED | READ_BACK)
def test_answers_equal_those_in_memory(name, arguments, files, request, monkeypatch):
    kind, ask = (BOUNDED | READ_BACK)[name]
    log = untidy_scores(kind)
    expected = ask(task_of(log.eval, kind, **arguments))
    assert not files

    request.getfixturevalue("spilling")
    sizes, sort, read = [], sorting.sort_in_place, spill.Spilled.__getitem__
    monkeypatch.setattr(
        sorting, "sort_in_place", lambda *args: sizes.append(len(args[0])) or sort(*args)
    )
    monkeypatch.setattr(
        spill.Spilled, "__getitem__", lambda *at: sizes.append(len(got := read(*at))) or got
    )
    monkeypatch.setattr(external, "SAMPLED_PER_PIVOT", 8)
    assert_same(ask(task_of(log.lazy().eval, kind, **arguments)).collect(), expected)
    assert files
    assert all(file.closed for file in files)
    if name in BOUNDED:
        assert max(sizes) <= spill.CHUNK + external.MOST_PIVOTS


@pytest.mark.parametrize("kind", KINDS)
def test_clusters_and_the_bootstrap(kind, request):
    log = make_log(kind, rows=400).with_columns(user=pl.int_range(pl.len()) // 3)
    name = {"binary": "roc_auc", "multiclass": "roc_auc_ovo", "regression": "median_ae"}[kind]
    task = task_of(log.eval, kind, weight="w", cluster="user")
    expected = task.metrics(name, "n", by="g", ci=0.9)
    request.getfixturevalue("spilling")
    assert_same(task.metrics(name, "n", by="g", ci=0.9), expected)


def test_segments_that_outgrow_their_type_once_spilled(spilling, monkeypatch):
    monkeypatch.setattr(external, "PIECE", 500)
    g = np.repeat(np.arange(330)[::-1], 4)
    log = pl.DataFrame(
        {"g": g.astype(str), "y": np.tile([0, 1], 660), "s": np.sin(np.arange(1320))}
    )
    found = log.lazy().eval.binary("y", score="s").metrics("roc_auc", by="g").collect()
    expected = {key: roc_auc_score(own["y"], own["s"]) for (key,), own in log.group_by("g")}
    assert dict(found.select("g", "roc_auc").rows()) == pytest.approx(expected)


def test_a_dataframe_is_never_spilled(files, monkeypatch):
    monkeypatch.setattr("polars_eval.reduction.keeping.MOST_KEPT_BYTES", 0)
    task_of(make_log("binary").eval, "binary").metrics(by="g")
    assert not files


@posix_only
def test_files_are_private_and_have_no_name(spilling, files, tmp_path, monkeypatch):
    seen, steps = [], Ranking._steps

    def looking(*arguments):
        seen.extend(os.fstat(file.fileno()) for file in files if not file.closed)
        assert not list(tmp_path.iterdir())
        return steps(*arguments)

    monkeypatch.setattr(Ranking, "_steps", looking)
    scanned().metrics(by="g").collect()
    assert {(stat.S_IMODE(each.st_mode), each.st_nlink) for each in seen} == {(0o600, 0)}


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("during", [(external, "_deal"), (Ranking, "_steps")], ids=lambda at: at[1])
def test_files_are_closed_after_an_interruption(during, error, spilling, files, monkeypatch):
    def stop(*_):
        raise error

    monkeypatch.setattr(*during, stop)
    with pytest.raises(error):
        task_of(make_log("binary").eval, "binary").metrics(by="g")
    assert files
    assert all(file.closed for file in files)


def test_files_are_closed_after_bad_data_in_a_late_batch(spilling, files):
    weight = pl.when(pl.int_range(pl.len()) == 399).then(-1.0).otherwise(1.0)
    with pytest.raises(pe.EvalError, match="weight"):
        scanned(weight=weight).metrics().collect()
    assert files
    assert all(file.closed for file in files)


def test_a_chart_closes_its_files(files, request):
    task = scanned()
    expected = task.plot.roc(by="g").to_dict()["datasets"]
    request.getfixturevalue("spilling")
    assert task.plot.roc(by="g").to_dict()["datasets"] == expected
    assert files
    assert all(file.closed for file in files)


@pytest.mark.parametrize("room", [0, 3, 5], ids="room for {} files".format)
def test_a_full_disk(room, spilling, files, tmp_path, monkeypatch):
    make = tempfile.TemporaryFile

    def limited(**options):
        if len(files) == room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return make(**options)

    monkeypatch.setattr(tempfile, "TemporaryFile", limited)
    with pytest.raises(pe.EvalError, match=r"No space left on device.*TMPDIR") as raised:
        scanned().metrics(by="g").collect()
    assert repr(str(tmp_path)) in str(raised.value)
    assert all(file.closed for file in files)


WRITE_PAST_A_LIMIT = """
import resource, polars as pl, polars_eval as pe
from polars_eval.reduction import batches, keeping

batches.BATCH_VALUES = keeping.MOST_KEPT_BYTES = 1
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
log = pl.select(s=pl.int_range(200_000) / 200_000, y=pl.int_range(200_000) % 2).lazy()
try:
    log.eval.binary("y", score="s").metrics().collect()
except pe.EvalError as error:
    print(error)
"""


@posix_only
def test_a_write_that_the_system_refuses(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WRITE_PAST_A_LIMIT],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"in {str(tmp_path)!r} failed: {os.strerror(errno.EFBIG)}" in done.stdout
    assert not list(tmp_path.iterdir())
