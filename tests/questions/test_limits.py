"""Results too large to build are refused before they take the memory."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")

SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
import polars as pl
import polars_eval as pe

log = pl.select(id=pl.int_range(300_000)).with_columns(
    g=pl.col("id") % 1000, y=pl.col("id") % 2, s=pl.col("id") / 300_000, name=pl.format("c{}", "id")
)
binary, ids = log.eval.binary("y", score="s"), log.lazy().eval.multiclass("name", "name")
binary_expr, ids_expr = pl.col("y").eval.binary(score="s"), pl.col("id").eval.multiclass("id")
scored = log.eval.multiclass("y", scores={0: 1 - pl.col("s"), 1: "s"})
for question in sys.argv[1:]:
    try:
        print(eval(question).lazy().collect().shape, flush=True)
    except Exception as error:
        print(type(error).__name__, str(error).partition("\\n")[0], flush=True)
"""

REFUSED = {
    "ids.confusion_matrix()": ["300,000 classes", "zeros=False", "IDs"],
    "log.select(ids_expr.confusion_matrix())": ["300,000 classes", "zeros=False"],
    "ids.one_vs_all(by='g')": ["1,000 segments", "300,000 classes", "fewer segments"],
    "binary.threshold_sweep(thresholds=1001, by='id')": ["300,000 segments", "fewer thresholds"],
    "scored.threshold_sweep(thresholds=201, by='id')": ["2 classes", "fewer thresholds"],
    "log.group_by('id').agg(binary_expr.threshold_sweep(thresholds=1001))": ["fewer thresholds"],
    "binary.threshold_sweep(thresholds=10**10)": ["thresholds", "fewer"],
    "binary.threshold_sweep(thresholds=50_000_000, by='g')": ["thresholds", "fewer"],
    "binary.calibration(bins=10**10)": ["bins", "fewer"],
    "log.eval.binary('name', score='s').metrics()": ["'name'", "more than two"],
}
# These grow with the rows, not with a product.
ANSWERED = {
    "ids.confusion_matrix(zeros=False, by='g')": "(300000, 4)",
    "ids.metrics('f1_macro', 'mcc', 'kappa', by='g')": "(1000, 6)",
    "log.eval.multiclass('id', 'g').metrics('kappa_quadratic')": "(1, 3)",
    "binary.calibration(bins=1000, by='id')": "(300000, 6)",
}


@pytest.fixture(scope="module")
def answers():
    threads = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}  # their stacks count too
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *REFUSED, *ANSWERED],
        env=os.environ | threads,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(zip([*REFUSED, *ANSWERED], done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("question", REFUSED)
def test_refused_under_a_memory_cap(answers, question):
    answer = answers[question]
    assert [part for part in ["EvalError", *REFUSED[question]] if part not in answer] == [], answer


@pytest.mark.parametrize("question", ANSWERED)
def test_answered_under_a_memory_cap(answers, question):
    assert answers[question] == ANSWERED[question]
