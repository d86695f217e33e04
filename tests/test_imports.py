"""Imports point one way, also those inside functions and under `TYPE_CHECKING`."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import polars_eval as pe

PACKAGE = Path(pe.__file__).parent
ARCHITECTURE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
SECTION = ARCHITECTURE.partition("## Import order")[2].partition("\n## ")[0]
ORDER = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", SECTION, re.MULTILINE)
"""From the top down, as the manual lists them."""
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(module, source):
    """The package's modules that this source imports, anywhere in it."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names:
                own = f"{home}.{alias.name}"
                names.add(own if {own, f"{own}.__init__"} & FILES.keys() else home)
    return {own for name in names for own in (name, f"{name}.__init__") if own in FILES}


IMPORTS = {module: imported_by(module, path.read_text("utf-8")) for module, path in FILES.items()}


def package_of(module):
    return module.split(".")[1]


def test_the_manual_lists_every_package_once():
    assert sorted(ORDER) == sorted(set(map(package_of, FILES)))


def test_imports_point_down_the_order():
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if ORDER.index(package_of(other)) < ORDER.index(package_of(module))
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == FILES.keys()


def test_every_form_of_import_is_seen():
    source = """
import polars_eval.errors
from polars_eval import kinds
if TYPE_CHECKING:
    from polars_eval.inputs.spec import Spec
def late():
    from ..tasks import frames
"""
    expected = "errors", "kinds.__init__", "inputs.spec", "tasks.frames"
    assert imported_by("polars_eval.rows.base", source) == {f"polars_eval.{n}" for n in expected}
