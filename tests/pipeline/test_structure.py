"""Rules about the source's shape, which keep it readable as it grows."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[2]
SOURCES = [*(ROOT / "gateway").rglob("*.py"), *(ROOT / "backends").rglob("*.py")]


@pytest.fixture(scope="module")
def classes():
    return [
        (node, path.relative_to(ROOT).as_posix())
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]


def test_no_files_import_each_other_in_a_circle():
    # This counts imports inside functions and under TYPE_CHECKING too.
    graph = grimp.build_graph("trunkline", "trunkline_backends", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "trunkline.gateway" in imports["trunkline"]
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_no_class_name_is_defined_twice(classes):
    places = defaultdict(list)
    for node, path in classes:
        places[node.name].append(path)
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_every_class_has_a_docstring(classes):
    assert [f"{path}: {node.name}" for node, path in classes if not ast.get_docstring(node)] == []
