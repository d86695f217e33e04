import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from reference_data import DATA, needs_data

ROOT = Path(__file__).parent.parent


def run(name, *arguments, folder=None):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=folder, timeout=300)


def rows(output):
    return [re.findall(r"[^│┆\s]+", line) for line in output.splitlines()]


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_an_example_runs(name, tmp_path):
    done = run(name, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()


@needs_data
def test_the_main_job_on_the_reference_logs():
    churn = run("churn.py", DATA / "churn_knn.parquet", "--positive", "yes", "--by", "intl_plan")
    assert ["null", "true", "49", "6", "96", "849"] in rows(churn.stdout)
    assert ["null", "true", "1000", "0", "0.891", "0.338", "0.490", "0.897"] in rows(churn.stdout)
    columns = "--actual", "deposit", "--score", "p_forest", "--positive", "yes", "--by", "job"
    bank = run("churn.py", DATA / "bank.parquet", *columns)
    assert ["null", "true", "4521", "0"] in [row[:4] for row in rows(bank.stdout)]


@pytest.mark.parametrize(("labels", "positive"), [([1, 2], "2"), ([True, False], "false")])
def test_the_main_job_reads_positive_in_the_type_of_the_labels(tmp_path, labels, positive):
    pl.DataFrame({"churn": labels, "p_churn": [0.1, 0.9]}).write_parquet(tmp_path / "log.parquet")
    done = run("churn.py", tmp_path / "log.parquet", "--positive", positive)
    assert ["1", "0", "0", "1"] in rows(done.stdout)


def test_the_main_job_explains_bad_input(tmp_path):
    pl.DataFrame({"churn": ["yes", "Yes"], "p_churn": 0.5}).write_parquet(tmp_path / "log.parquet")
    done = run("churn.py", tmp_path / "log.parquet", "--positive", "yes")
    assert done.returncode == 1
    assert "letter case" in done.stderr
    assert "Traceback" not in done.stderr


def test_monitoring_tells_a_worse_model_from_a_shifted_mix():
    printed = run("monitoring.py").stdout
    assert printed.endswith("The model got worse in: south\nOnly the mix shifted in: west\n")
