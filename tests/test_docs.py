"""The manual's examples run, and print what it shows."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import polars as pl
import pytest

import polars_eval as pe
from polars_eval.charts import Plots
from polars_eval.tasks.expressions import BinaryExpr, MulticlassExpr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE
)
MODULES = [module.name for module in pkgutil.walk_packages(pe.__path__, "polars_eval.")]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / "churn.py")["write_log"]("logs")
    names = {}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(code, names)
        printed = capsys.readouterr().out
        assert not shown or printed == shown, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_metric_reference_is_current():
    page = runpy.run_path(ROOT / "docs" / "catalogue.py")["page"]()
    assert (ROOT / "docs" / "metrics.md").read_text("utf-8") == page


def test_docstring_examples_hold():
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = [
        doctest.testmod(
            importlib.import_module(name), extraglobs={"pl": pl, "pe": pe}, optionflags=flags
        )
        for name in ["polars_eval", *MODULES]
    ]
    assert sum(result.attempted for result in results) > 100
    assert sum(result.failed for result in results) == 0


def test_every_public_name_has_an_example():
    public = [getattr(pe, name) for name in pe.__all__]
    for owner in [*filter(inspect.isclass, public), Plots, BinaryExpr, MulticlassExpr]:
        members = inspect.getmembers(
            owner, lambda m: inspect.isfunction(m) or isinstance(m, property)
        )
        public += [member for name, member in members if not name.startswith("_")]
    assert [item for item in public if ">>>" not in (item.__doc__ or "")] == []
