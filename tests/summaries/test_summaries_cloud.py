"""Summaries and logs in object storage, against an S3 server on loopback."""

import io
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import polars as pl
import pytest
from prediction_logs import binary_task

import polars_eval as pe

LOG = pl.DataFrame({"g": ["a", "a", "b"], "y": [1, 0, 1], "s": [1.0, 0.0, 0.0]})


def put(port, path, body=b""):
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request("PUT", path, body)
        assert connection.getresponse().status == 200
    finally:
        connection.close()


@pytest.fixture(scope="module")
def port():
    pytest.importorskip("moto")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                while True:
                    assert server.poll() is None
                    try:
                        put(port, "/ready")
                        break
                    except ConnectionError:
                        time.sleep(0.1)
                yield port
            finally:
                server.terminate()


@pytest.fixture
def cloud(port):
    return {
        "storage_options": {
            "aws_access_key_id": "test",
            "aws_secret_access_key": "test",
            "aws_region": "us-east-1",
            "aws_endpoint_url": f"http://127.0.0.1:{port}",
            "aws_allow_http": "true",
        }
    }


@pytest.fixture
def bucket(port):
    put(port, f"/{(name := uuid.uuid4().hex)}")
    return name


@pytest.mark.parametrize("source", ["s/", "s/*.parquet", "s/**/*", ["s/1.parquet", "s/2.parquet"]])
def test_summaries_are_uploaded_and_read_back(source, bucket, cloud, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "s/1", "s/2", "s/2", "s/_draft/3", "s2/4":
        binary_task(LOG).summarize(by="g").write(f"s3://{bucket}/{name}.parquet", **cloud)
    url = f"s3://{bucket}/{{}}".format
    urls = url(source) if isinstance(source, str) else map(url, source)
    found = pe.read_summary(urls, by="g", **cloud).metrics("accuracy", by="g")
    assert found.rows() == [("a", 4, 0, 1.0), ("b", 2, 0, 0.0)]
    assert list(tmp_path.iterdir()) == []


def test_logs_keep_their_hive_columns_and_markers_are_skipped(port, bucket, cloud):
    logs = f"s3://{bucket}/logs/"
    LOG.write_parquet(f"{logs}day=1/city=a%20b/[0].parquet", **cloud)
    LOG.write_parquet(f"{logs}_temporary/0/part.parquet", **cloud)
    LOG[:1].write_ipc(arrow := io.BytesIO())
    put(port, f"/{bucket}/logs/day=2/city=c/part.arrow", arrow.getvalue())
    put(port, f"/{bucket}/logs/day=1_$folder$")
    put(port, f"/{bucket}/logs/_SUCCESS", b"{}")
    with ThreadPoolExecutor(2) as pool:
        summary = pe.summarize_files(logs, binary_task, by=["day", "city"], executor=pool, **cloud)
    assert summary.metrics(by=["day", "city"])[:, :3].rows() == [(1, "a b", 3), (2, "c", 1)]


def test_what_cannot_be_listed_or_read_is_named(port, bucket, cloud):
    put(port, f"/{bucket}/logs/cut.parquet", b"PAR1 and no more than that")
    for source, message in [
        ("s3://no-such-bucket/logs/", "no-such-bucket/logs/' cannot be listed"),
        (f"s3://{bucket}/nothing/", "No files at"),
        (f"s3://{bucket}/logs", 'ends with "/"'),
        (f"s3://{bucket}/logs/", "cut.parquet' cannot be read"),
        (Path(f"s3://{bucket}/logs"), "lost a slash"),
    ]:
        with pytest.raises(pe.EvalError, match=message):
            pe.read_summary(source, **cloud)
        with pytest.raises(pe.EvalError, match=message):
            pe.summarize_files(source, binary_task, **cloud)


def test_a_failed_upload_is_named(cloud):
    with pytest.raises(pe.EvalError, match=r"x\.parquet' cannot be written"):
        binary_task(LOG).summarize().write("s3://no-such-bucket/x.parquet", **cloud)


def test_an_object_that_is_replaced_while_it_is_read_is_refused(bucket, cloud, monkeypatch):
    url, read = f"s3://{bucket}/x.parquet", pl.read_parquet
    binary_task(LOG).summarize().write(url, **cloud)

    def replace_then_read(*args, **options):
        LOG.eval.binary("s", "y").summarize().write(url, **cloud)
        return read(*args, **options)

    monkeypatch.setattr(pl, "read_parquet", replace_then_read)
    with pytest.raises(pe.EvalError, match="rewritten"):
        pe.read_summary(url, **cloud)
