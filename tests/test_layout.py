"""The package's imports go one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pyhedonic as ph

ROOT = Path(ph.__file__).parent
FILES = {
    ".".join(f.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): f for f in ROOT.rglob("*.py")
}


def imported(file):
    """Wherever they stand: late, or for the type checker alone."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                name if (name := f"{node.module}.{alias.name}") in FILES else node.module for alias in node.names
            )


def test_no_import_cycle():
    order = list(
        TopologicalSorter({name: FILES.keys() & imported(file) for name, file in FILES.items()}).static_order()
    )
    assert order.index("pyhedonic.inputs.design") < order.index("pyhedonic.results.fit")


def test_the_numerics_know_nothing_of_tables_or_models():
    used = {name for file in (ROOT / "algebra").glob("*.py") for name in imported(file) if name in FILES}
    assert {name.split(".")[1] for name in used} <= {"algebra", "arrays", "errors", "limits", "threads"}
