"""Rules for the source that no linter checks."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from support.common import ROOT

TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in (ROOT / "reshard").rglob("*.py")
}


def imports(tree):
    """Yield the modules that a tree imports, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in TREES else node.module for name in names)


def test_no_modules_import_each_other_in_a_cycle():
    graph = {name: set(imports(tree)) & TREES.keys() for name, tree in TREES.items()}
    assert "reshard.errors" in graph["reshard.engine.step"]
    TopologicalSorter(graph).prepare()  # Its CycleError lists the modules.


def test_no_two_classes_share_a_name():
    modules = defaultdict(list)
    for module, tree in TREES.items():
        # The first is generated from another module, and each format implements `Summary`.
        if module != "reshard.api.keywords":
            for node in tree.body:
                if isinstance(node, ast.ClassDef) and node.name != "Summary":
                    modules[node.name].append(module)
    assert {name: found for name, found in modules.items() if found[1:]} == {}
