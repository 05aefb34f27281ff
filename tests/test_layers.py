"""Imports point down the table in docs/architecture.md."""

import ast
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("fastgd/**/*.py"))
}
# What stands beside the table, and all that each may import.
APART = {"reference": (), "errors": (), "functions": ("parts", "jit", "data.threads")}


def depths():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0]
    return {
        name: depth
        for depth, row in enumerate(table.splitlines()[2:])
        for name in re.findall(r"`(\w+)(?:\.py|/)`", row.split("|")[1])
    }


def imports(module):
    """The modules of fastgd that `module` imports, inside its functions too."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{alias.name}" for alias in node.names]
            found |= {name if name in FILES else source for name in names}
    return found & FILES.keys()


@pytest.mark.parametrize("layer", sorted({name.split(".")[1] for name in FILES if "." in name}))
def test_imports_point_down(layer):
    depth = depths()
    below = APART.get(layer)
    if below is None:
        below = ["errors", *(name for name in depth if depth[name] >= depth[layer])]
        below += ["reference"] * (depth[layer] == 0)
    allowed = tuple(f"fastgd.{name}." for name in (layer, *below))
    for module in FILES:
        if f"{module}.".startswith(f"fastgd.{layer}."):
            for imported in imports(module):
                assert f"{imported}.".startswith(allowed), f"{module} imports {imported}"


def test_no_modules_import_each_other():
    graph = {module: imports(module) for module in FILES}
    graphlib.TopologicalSorter(graph).prepare()
