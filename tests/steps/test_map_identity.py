"""A function's hash is the same in every process, and changes with whatever the function uses."""

import json
import os
import subprocess
import sys

import pytest

from reshard.steps.user_code.identity import identity_of

SCRIPT = """
import dataclasses, enum, functools, json, os, re
import helper
from reshard.steps.user_code.identity import identity_of

class WithProperty:
    value = property(lambda self: VALUE)
    def __call__(self, batch): return self.value
class WithPrivate:
    _value = VALUE
    def method(self, batch): return self._value
@dataclasses.dataclass
class Settings:
    value: int = VALUE
    def __call__(self, batch): return self.value
class Choice(enum.Enum):
    ONE = VALUE
def closure():
    return lambda batch: (unset, VALUE)
    unset = 0
def imports_inside(batch):
    from folder import deep
def has_attribute(batch): return has_attribute.value
def has_class(batch):
    class Inner: value = constant
has_attribute.value = constant = VALUE
words, pattern = {"a", "b", "c", ("d", VALUE)}, re.compile("a" * VALUE)
dumps = [json.dumps, __import__("plistlib").dumps][VALUE - 1]

functions = [
    WithProperty(), WithPrivate().method, Settings(), closure(), imports_inside, has_attribute,
    has_class, lambda batch: Choice.ONE, lambda batch: helper.f(batch), lambda batch: words,
    lambda batch: pattern, lambda batch: dumps(batch), functools.partial(max, VALUE),
    "helper:f", "helper.py:f",
]
print(json.dumps([identity_of("--map", function).xxh3_128 for function in functions]))
"""


def hashes(folder, value, hash_seed):
    (folder / "folder").mkdir(parents=True)  # It has no __init__.py.
    (folder / "folder" / "deep.py").write_text(f"def f(batch): return {value}")
    (folder / "helper.py").write_text("from folder.deep import f")
    (folder / "script.py").write_text("\n" * hash_seed + SCRIPT.replace("VALUE", str(value)))
    environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
    command = [sys.executable, "script.py"]
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def test_the_hash_follows_the_code_and_not_the_process(tmp_path):
    first, changed = hashes(tmp_path / "a", 1, 1), hashes(tmp_path / "b", 2, 1)
    assert hashes(tmp_path / "c", 1, 2) == first
    assert [index for index, digest in enumerate(first) if digest == changed[index]] == []


def test_a_model_counts_by_its_weights_and_not_by_their_address():
    torch = pytest.importorskip("torch")
    models = [torch.nn.Linear(2, 2, bias=False) for _ in range(3)]
    for model, weight in zip(models, [1, 1, 2], strict=True):
        model.weight.data.fill_(weight)
    one, same, other = (identity_of("--map", model) for model in models)
    assert one == same != other
