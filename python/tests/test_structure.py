"""The package's layers, and the extension's hand-written stubs."""

import ast
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

from headrace import _core

PACKAGE = Path(__file__).parents[1] / "headrace"
SOURCES = sorted(PACKAGE.rglob("*.py"))
# From the bottom up. Any other module is below all of these.
LAYERS = [
    "_frameworks",
    "_ordering",
    "_plan",
    "_formats",
    "_execute",
    "_offload",
    "_functions",
    "distributed",
    "bench",
]


def layer_of(module: str) -> int:
    name = module.split(".")[1]
    return LAYERS.index(name) if name in LAYERS else -1


def imports_of(source: Path) -> Iterator[str]:
    package = ".".join(source.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{each.name}" for each in node.names)


def test_no_module_imports_from_a_higher_layer() -> None:
    for source in set(SOURCES) - {PACKAGE / "__init__.py"}:
        module = ".".join(source.with_suffix("").relative_to(PACKAGE.parent).parts)
        higher = [each for each in imports_of(source) if layer_of(each) > layer_of(module)]
        assert not higher, module


def test_only_the_ordering_module_creates_events() -> None:
    creators = [each.name for each in SOURCES if "_core.Event(" in each.read_text()]
    assert creators == ["_ordering.py"]


def test_only_one_file_of_the_bindings_includes_system_headers() -> None:
    system_header = re.compile(r"#include <(?!nanobind/)\S+\.h>")
    files = PACKAGE.with_name("bindings").iterdir()
    assert [each.name for each in files if system_header.search(each.read_text())] == ["os.cpp"]


def assert_declares(stub: ast.Module | ast.ClassDef, actual: object) -> None:
    declared = set()
    for node in stub.body:
        if isinstance(node, ast.AnnAssign):
            declared.add(ast.unparse(node.target))
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            declared.add(node.name)
        if isinstance(node, ast.ClassDef):
            assert_declares(node, getattr(actual, node.name))
    differences = declared ^ vars(actual).keys()
    assert not [name for name in differences if not name.startswith("_")], actual


def test_the_stubs_declare_the_names_of_the_extension() -> None:
    assert_declares(ast.parse((PACKAGE / "_core.pyi").read_text()), _core)
