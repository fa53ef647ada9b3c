"""Rules for the source that no linter checks."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import FrozenInstanceError, dataclass, field, replace
from graphlib import TopologicalSorter

import pytest
from support.common import ROOT

from reshard.model.frozen import frozen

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


@pytest.mark.parametrize("decorator", [frozen, dataclass(frozen=True)])
def test_a_frozen_class_behaves_as_a_frozen_dataclass(decorator):
    fields = {"__annotations__": {"size": int, "name": str}, "name": field(compare=False)}
    one, other = (decorator(type("File", (), dict(fields))) for _ in range(2))
    assert repr(replace(one(1, "a"), size=2)) == "File(size=2, name='a')"
    assert len({one(1, "a"), one(1, "b"), one(2, "a"), other(1, "a")}) == 3
    assert one(1, "a") != (1, "a")
    with pytest.raises(FrozenInstanceError):
        one(1, "a").size = 2


def test_a_frozen_class_and_its_base_each_keep_their_own_fields():
    @frozen
    class Base:
        size: int

    @frozen
    class Named(Base):
        names: list = field(default_factory=list)

    made = [Named(1), Base(2), Named(size=3, names=["a"]), Base(4)]
    assert list(map(vars, made)) == [
        {"size": 1, "names": []},
        {"size": 2},
        {"size": 3, "names": ["a"]},
        {"size": 4},
    ]


def test_convert_imports_no_module_that_only_other_commands_use():
    program = "import sys, reshard.api.converting, reshard.reports.summaries; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "reshard.writer" in loaded and not re.findall("preview|verifier|exporter", loaded)


def test_a_local_conversion_imports_no_library_that_it_does_not_use(tmp_path, out):
    """Each of these takes a tenth of a second or more, on one core while the others wait."""
    source = tmp_path / "rows.jsonl"
    source.write_text('{"text": "a"}\n' * 8)
    words = [
        "-X",
        "importtime",
        "-m",
        "reshard",
        "convert",
        source,
        "-o",
        out,
        "--target-gpus",
        "1",
    ]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"(?m)^import time:.*\| +(\w+)", done.stderr))
    assert "pyarrow" in loaded
    assert not loaded & {"aiohttp", "fsspec", "polars", "pandas", "datasets", "torch", "tokenizers"}
