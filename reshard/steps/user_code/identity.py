"""Naming and hashing the user's function, so that a job notices when its code has changed."""

import ast
import copyreg
import dis
import functools
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from typing import Any

import cloudpickle
import xxhash

from reshard.errors import UsageError
from reshard.model.declarations import Resource
from reshard.steps.user_code.loading import file_of, find, is_installed


def identity_of(flag: str, given: str | Callable[..., Any]) -> Resource:
    code = find(flag, given)
    if callable(given):
        named = getattr(given, "func", given)  # A partial has no name of its own.
        name = getattr(named, "__name__", type(named).__name__)
        return Resource(name, _hash_of(given, code.search_path))
    name = f"{code.module or os.path.basename(code.file)}:{code.function}"
    modules = [code.module] if code.module else imported_by(code.source, code.file, "")
    parts = [code.function.encode(), code.source, *own_sources(modules, code.search_path)]
    return Resource(name, xxhash.xxh3_128_hexdigest(b"\0".join(parts)))


def _hash_of(value: object, search_path: list[str], seen: Iterable[Any] = ()) -> str:
    digest = xxhash.xxh3_128()
    describer = _Describer(types.SimpleNamespace(write=digest.update), search_path, seen)
    describer.dump(value)
    describer.dump(own_sources(describer.modules, search_path))
    return digest.hexdigest()


class _Describer(pickle.Pickler):
    """Pickles what a callable is made of, without the file names and line numbers that vary.

    The pickle is only hashed and never loaded, so `persistent_id` can put any description in the
    place of an object.
    """

    def __init__(self, file: Any, search_path: list[str], seen: Iterable[Any]) -> None:
        super().__init__(file, protocol=5)
        self.modules: set[str] = set()  # The names of the modules that the callable refers to.
        self._search_path = search_path
        self._seen = {id(value): value for value in seen}

    def persistent_id(self, value: Any) -> Any:
        # A pickle would show which equal values are one object, and that is a matter of chance.
        if type(value) is str:
            return xxhash.xxh3_128_intdigest(value.encode(errors="surrogatepass"), seed=1)
        if type(value) is bytes:
            return xxhash.xxh3_128_intdigest(value)
        if type(value) is tuple:
            return list(value)
        if isinstance(value, (set, frozenset)):  # Their order differs from process to process.
            return sorted(map(self._hash_of_member, value)) if self._is_new(value) else len(value)
        if isinstance(value, types.CodeType):
            self.modules.update(_imports(value))
            if "__firstlineno__" in value.co_names:
                return _without_line_number(value)
            return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, (types.FunctionType, type)):
            is_own = _is_own(value)
            # A function that a library made at run time holds the values that it was made with.
            is_described = (is_own or "<locals>" in value.__qualname__) and self._is_new(value)
            name = value.__name__ if is_own else [value.__module__, value.__qualname__]
            return [name, _parts(value) if is_described else None]
        return _wrapped(value)

    def reducer_override(self, value: Any) -> Any:
        """An object that not even cloudpickle can send, such as a lock, counts by its type."""
        if type(value) in copyreg.dispatch_table:  # A compiled regular expression is among these.
            return NotImplemented
        with suppress(Exception):
            return value.__reduce_ex__(5)
        with suppress(Exception):  # A view of a dict is among these.
            return cloudpickle.Pickler.dispatch_table[type(value)](value)
        return str, (type(value).__name__,)

    def _is_new(self, value: Any) -> bool:
        if isinstance(value, frozenset):
            return True
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value  # Holding it keeps another object from getting its id.
        return is_new

    def _hash_of_member(self, member: Any) -> str:
        if type(member) in (str, bytes, int):
            return repr(member)
        return _hash_of(member, self._search_path, self._seen.values())


def _without_line_number(code: types.CodeType) -> list[Any]:
    """Return the instructions of a class's body, which in Python 3.13 stores its own line."""
    instructions = [[op.opname, op.argval] for op in dis.get_instructions(code)]
    with suppress(ValueError):
        del instructions[instructions.index(["STORE_NAME", "__firstlineno__"]) - 1]
    return instructions


def _wrapped(value: Any) -> list[Any] | None:
    """Return the content of an object whose pickle would lack it, or would differ every time."""
    if isinstance(value, (staticmethod, classmethod)) or hasattr(type(value), "cache_info"):
        return [value.__wrapped__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):  # Its pickle holds a memory address.
        with suppress(RuntimeError, TypeError):  # A sparse tensor, say, cannot be viewed so.
            data = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return [str(value.dtype), list(value.shape), xxhash.xxh3_128_intdigest(data)]
    return None


def _is_own(value: Any) -> bool:
    if str(value.__module__).partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(value.__module__), "__file__", None)
    return value.__module__ == "__main__" or not is_installed(file)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, type):
        members = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
        return [members, value.__bases__]
    used = {name: value.__globals__.get(name) for name in _global_names(value.__code__)}
    cells = []
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            cells.append(cell.cell_contents)
    return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used, vars(value)]


def _global_names(code: types.CodeType) -> Iterator[str]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in loads)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _imports(code: types.CodeType) -> Iterator[str]:
    """Yield the modules that import statements inside a function may name."""
    module = ""
    for op in dis.get_instructions(code):
        if op.opname == "IMPORT_NAME":
            yield (module := op.argval)
        elif op.opname == "IMPORT_FROM":
            yield f"{module}.{op.argval}"


def own_sources(modules: Iterable[str], search_path: list[str]) -> list[bytes]:
    """Return the text of these modules and of all that they import, except for installed ones."""
    sources: dict[str, bytes] = {}
    waiting, seen = set(modules), {"", "__main__"}
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        package = name.rpartition(".")[0]
        if name.partition(".")[0] == "reshard":
            continue
        waiting.add(package)
        file = file_of(name, search_path)
        if file and file.endswith(".py") and not is_installed(file):
            with open(file, "rb") as handle:
                sources[name] = handle.read()
            is_package = file.endswith("__init__.py")
            waiting.update(imported_by(sources[name], file, name if is_package else package))
    return [sources[name] for name in sorted(sources)]


def imported_by(source: bytes, file: str, package: str) -> Iterator[str]:
    """Yield every name in the source's import statements that could be a module."""
    try:
        tree = ast.parse(source, file)
    except (SyntaxError, ValueError) as error:
        line, why = getattr(error, "lineno", None) or 1, error.args[0]
        message = f"The function's code is not valid Python. {file}, line {line}: {why}."
        raise UsageError(message, "Correct it.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # The worker reports a relative import that cannot work.
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
