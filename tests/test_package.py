"""What importing the package costs, and what type checkers see of it."""

import os
import subprocess
import sys
from pathlib import Path

import polars_eval as pe

PACKAGE = Path(pe.__file__).parent


def run(*arguments, folder=PACKAGE.parent, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_importing_loads_no_heavy_library():
    loaded = run("-c", "import sys, polars_eval; print(*sys.modules)").split()
    assert "polars" in loaded
    assert not {"numpy", "scipy", "pyarrow", "altair", "tqdm"} & set(loaded)


def test_one_thread_is_enough_and_scikit_learn_is_not_used():
    script = """
import sys, polars as pl, polars_eval
log = pl.select(s=pl.int_range(100_000) / 100_000).with_columns(y=pl.col("s") > 0.3).lazy()
verb = log.eval.binary("y", score="s").metrics("roc_auc").select("roc_auc")
expression = log.select(pl.col("y").eval.binary(score="s").metrics("roc_auc"))
print(*pl.concat([verb, expression, verb]).collect()["roc_auc"], "sklearn" in sys.modules)
"""
    assert run("-c", script, POLARS_MAX_THREADS="1").split() == ["1.0", "1.0", "1.0", "False"]


def test_every_exported_name_exists():
    assert [name for name in pe.__all__ if not hasattr(pe, name)] == []
    assert (PACKAGE / "py.typed").is_file()


TYPED = """
from typing import assert_type

import polars as pl

import polars_eval as pe

eager, lazy = pe.Eval(pl.DataFrame()), pe.Eval(pl.LazyFrame())
assert_type(eager.binary("y", score="s").metrics("recall", by=["a", pl.col("b")]), pl.DataFrame)
assert_type(lazy.binary("y", score="s").threshold_sweep(thresholds=[0.5]), pl.LazyFrame)
assert_type(eager.multiclass("y", scores={0: "a", 1: "b"}).one_vs_all(), pl.DataFrame)
assert_type(lazy.multiclass("y", "p").confusion_matrix(normalize="all"), pl.LazyFrame)
assert_type(lazy.regression("y", pl.col("p")).metrics(overall=True), pl.LazyFrame)
assert_type(pe.EvalExpr("y").binary(score="s").outcome(), pl.Expr)
assert_type(pe.list_metrics(), pl.DataFrame)
assert_type(lazy.binary("y", score="s").lift(by=pe.Each("a", ["a", pl.col("b")])), pl.LazyFrame)
assert_type(pe.EvalExpr("y").binary(score="s").pick_threshold(), pl.Expr)

binary, multiclass = lazy.binary("y", score="s").summarize(), lazy.multiclass("y", "p").summarize()
assert_type((binary + binary).pick_threshold(by=pe.Each("a", "b")), pl.DataFrame)
assert_type(multiclass.one_vs_all(), pl.DataFrame)
assert_type(multiclass.pick_threshold(), pl.DataFrame)
assert_type(pe.read_summary("file").metrics(), pl.DataFrame)
pe.read_summary("file").calibration()  # Its kind is not known, so any verb passes.
summaries: list[pe.Summary] = [binary, multiclass]

# Strict mode reports an ignore that isn't needed, so each of these must be an error.
eager.regression("y", "p").roc_curve()  # type: ignore[attr-defined]
eager.binary("y", scores="s")  # type: ignore[call-arg]
lazy.multiclass("y", "p").confusion_matrix(normalize="true")  # type: ignore[arg-type]
binary.roc_curve()  # type: ignore[attr-defined]
binary.one_vs_all()  # type: ignore[attr-defined]
eager.regression("y", "p").summarize().calibration()  # type: ignore[attr-defined]
pe.Evaluate  # type: ignore[attr-defined]
"""


def test_type_checkers_see_the_frame_type():
    options = "--config-file= --strict --follow-imports=silent --cache-dir=.mypy_cache/as_a_user"
    checkout = Path(__file__).parents[1]  # mypy refuses to start inside site-packages.
    assert "Success" in run("-m", "mypy", *options.split(), "-c", TYPED, folder=checkout)
