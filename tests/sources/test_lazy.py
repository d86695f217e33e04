"""Lazy verbs as parts of a larger query: their plan, their number, and stopping them."""

import signal
import subprocess
import sys
import textwrap
import time

import polars as pl
import pytest
from prediction_logs import make_log

import polars_eval as pe
from polars_eval.kernel import sorting

each_engine = pytest.mark.parametrize("engine", ["in-memory", "streaming"])

PRELUDE = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
import numpy as np, polars as pl, polars_eval as pe
random = np.random.default_rng(0)
def random_scores(rows):
    y, s = random.random((2, rows))
    return pl.DataFrame({"g": np.arange(rows) % 7, "y": y < 0.4, "s": s})
"""


def start(script):
    """Run a script in a process of its own, so that a hang can't take the tests with it."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def output_of(script):
    with start(script) as process:
        try:
            return process.communicate(timeout=240)[0].split()
        finally:
            process.kill()


def test_explain_names_the_verb_and_the_plan_of_its_source(tmp_path):
    make_log("binary").write_parquet(tmp_path / "log.parquet")
    task = pl.scan_parquet(tmp_path / "log.parquet").filter(pl.col("k") > 1).eval.binary("y", "y")
    for verb, query in ("metrics", task.metrics()), ("gaps", task.gaps("recall", by="g")):
        plan = query.explain()
        assert f"eval.{verb} " in plan
        assert "Parquet SCAN" in plan
        assert "log.parquet" in plan
        assert 'col("k")' in plan


@each_engine
def test_more_verbs_than_polars_has_threads_finish(engine):
    script = f"""
    log = random_scores(100)
    tasks = [log.lazy().eval.binary("y", score="s", threshold=t / 600) for t in range(600)]
    found = pl.collect_all([task.metrics("tp") for task in tasks], engine={engine!r})
    expected = [log.filter("y", pl.col("s") >= t / 600).height for t in range(600)]
    print([table["tp"].item() for table in found] == expected)
    """
    assert output_of(script) == ["True"]


@each_engine
def test_verbs_whose_sources_need_polars_threads_or_hold_a_verb_finish(engine):
    script = f"""
    log = random_scores(100_000).lazy().with_columns(pl.col("s").rank().over("g") / 1e5).sort("s")
    recalls = log.eval.binary("y", score="s").metrics("recall", by="g").select("g", "recall")
    task = log.join(recalls, "g").eval.binary("y", score="s")
    print(*pl.concat([task.metrics("n") for _ in range(8)]).collect(engine={engine!r})["n"])
    """
    assert output_of(script) == ["100000"] * 8


@each_engine
def test_a_verb_can_use_every_thread(engine, monkeypatch):
    seen, sort = [], sorting.sort_in_place
    task = pl.LazyFrame({"y": [0, 1], "s": [0.2, 0.7]}).eval.binary("y", score="s")
    query = task.metrics("roc_auc")
    monkeypatch.setattr(
        sorting, "sort_in_place", lambda *args: seen.append(pl.thread_pool_size()) or sort(*args)
    )
    query.collect(engine=engine)
    assert seen == [pl.thread_pool_size()]


@each_engine
def test_the_verbs_that_run_at_once_are_few(engine):
    running, most = set(), []

    def source(index):
        running.add(index)
        most.append(len(running))
        time.sleep(0.02)
        running.discard(index)
        return pl.DataFrame({"y": [1], "p": [1]})

    count, schema = 12 * pl.thread_pool_size(), {"y": pl.Int64, "p": pl.Int64}
    logs = [pl.defer(lambda index=index: source(index), schema=schema) for index in range(count)]
    pl.collect_all([log.eval.binary("y", "p").metrics() for log in logs], engine=engine)
    assert len(most) == count
    assert max(most) <= 3 * pl.thread_pool_size()


@each_engine
@pytest.mark.parametrize(
    "following",
    [
        lambda result: result.select("g"),
        lambda result: result.select(pl.len()),
        lambda result: result.filter(g=-1),
        lambda result: result.head(1),
    ],
)
def test_a_query_that_reads_the_result_meets_its_error(following, engine):
    log = pl.LazyFrame({"g": [0, 1], "y": [1, 0], "s": [0.5, 7.0]})
    with pytest.raises(pe.EvalError, match=r"7\.0"):
        following(log.eval.binary("y", score="s").metrics("recall", by="g")).collect(engine=engine)


ENDLESS = 'metrics("roc_auc", ci=pe.Bootstrap(resamples=1_000_000))'


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGINT for a child process")
@pytest.mark.parametrize(
    "query",
    [
        f'log.eval.binary("y", score="s").{ENDLESS}',
        f'log.lazy().eval.binary("y", score="s").{ENDLESS}.collect()',
        f'log.lazy().eval.binary("y", score="s").{ENDLESS}.collect(engine="in-memory")',
        f'log.group_by("g").agg(pl.col("y").eval.binary(score="s").{ENDLESS})',
        f'log.lazy().select(pl.col("y").eval.binary(score="s").{ENDLESS}).collect()',
        'pl.concat([log.lazy()] * 300).join(log.lazy(), "g").eval.binary("y", score="s")'
        '.metrics("recall").collect()',
    ],
    ids=["frame", "lazy", "lazy in memory", "eager agg", "lazy select", "long scan"],
)
def test_ctrl_c_stops_work_that_would_take_hours(query):
    script = f"""
    log = random_scores(300_000)
    log.head(9).eval.binary("y", score="s").metrics(ci=0.95)
    try:
        print("started", flush=True)
        try:
            {query}
        finally:
            print(end="")  # Polars raises once for its own handler, and Python may raise again.
    except KeyboardInterrupt:
        print("stopped")
    """
    with start(script) as process:
        try:
            assert process.stdout.readline() == "started\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "stopped\n"
        finally:
            process.kill()


def test_a_thread_that_outlives_the_main_one_can_sort():
    script = """
    import threading
    log = random_scores(600_000).with_columns(y=pl.col("s") > 0.3)
    def later():
        threading.main_thread().join()
        print(log.eval.binary("y", score="s").metrics("roc_auc")["roc_auc"].item())
    threading.Thread(target=later).start()
    """
    assert output_of(script) == ["1.0"]


@each_engine
@pytest.mark.parametrize("threads", [1, 2])
def test_the_outputs_of_an_expression_reduce_its_gathered_rows_once(engine, threads, monkeypatch):
    monkeypatch.setenv("POLARS_MAX_THREADS", str(threads))
    script = f"""
    from polars_eval.sources.aggregates import Aggregated
    calls, reduced = [], Aggregated.reduced
    Aggregated.reduced = lambda *args: calls.append(1) or reduced(*args)
    row = pl.int_range(200_000)
    log = pl.select(g=row % 7, y=row % 5, p=row % 3, w=row % 4 + 1.0).lazy()
    metrics = pl.col("y").eval.multiclass("p", weight="w").metrics(ci=0.95)
    print(log.group_by("g").agg(metrics).collect(engine={engine!r}).height, len(calls))
    """
    assert output_of(script) == ["7", "1"]


def test_many_expressions_together_do_not_nest_too_deeply():
    script = """
    log = random_scores(200_000)
    task = pl.col("y").eval.binary(score="s")
    found = log.group_by("g").agg(
        task.metrics([f"fbeta_{beta}" for beta in range(start, start + 30)])
        for start in range(1, 400, 30)
    )
    exprs = [task.metrics([f"fbeta_{b + 30 * k}" for b in range(1, 31)]) for k in range(14)]
    listed = log.group_by("g").agg(exprs)
    print(found.width - 1, np.allclose(listed.sort("g"), found.sort("g")))
    """
    assert output_of(script) == ["420", "True"]


@pytest.mark.parametrize("outputs", [48, 300])
def test_an_eager_agg_of_many_outputs_does_not_nest_too_deeply(outputs):
    script = f"""
    from sklearn.metrics import fbeta_score
    log = random_scores(200_000).with_columns(p=pl.col("s") > 0.5)
    names = [f"fbeta_{{beta}}_macro" for beta in range(1, {outputs} + 1)]
    found = log.group_by("g").agg(pl.col("y").eval.multiclass("p").metrics(names)).filter(g=0)
    expected = fbeta_score(*log.filter(g=0)["y", "p"], beta={outputs}, average="macro")
    print(found.width - 1, np.isclose(found[names[-1]].item(), expected, rtol=1e-12))
    """
    assert output_of(script) == [str(outputs), "True"]
