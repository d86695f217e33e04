"""Summaries and reports replace an earlier file whole, or not at all."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import polars_eval as pe

TASK = pl.DataFrame({"y": [1, 0], "p": [1, 1]}).eval.binary("y", "p")
START = {TASK.summarize().write: b"PAR1", TASK.report: b"<!"}

every_writer = pytest.mark.parametrize("write", START, ids=["summary", "report"])


@every_writer
def test_a_failed_write_leaves_the_earlier_file(write, tmp_path):
    resource = pytest.importorskip("resource")
    path = tmp_path / "out"
    write(path)
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))  # As if the disk were full.
    try:
        with pytest.raises((OSError, pl.exceptions.ComputeError), match="too large"):
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == earlier
    assert list(tmp_path.iterdir()) == [path]


@every_writer
def test_rewriting_keeps_the_mode_and_the_link(write, tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to("target")
    write(link)
    assert link.readlink() == Path("target")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert target.read_bytes().startswith(START[write])


@every_writer
def test_a_new_file_has_the_usual_mode_and_gets_its_folder(write, tmp_path):
    (tmp_path / "usual").touch()
    write(path := tmp_path / "new" / ("x" * 250))
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        TASK.report(pipe)
    assert received.result().startswith(b"<!")
    assert pipe.is_fifo()


def test_a_report_never_takes_a_url_for_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pe.EvalError, match="is a URL"):
        TASK.report(f"file://{tmp_path}/report.html")
    with pytest.raises(pe.EvalError, match="lost a slash"):
        TASK.report(Path(f"file://{tmp_path}/report.html"))
    assert list(tmp_path.iterdir()) == []
