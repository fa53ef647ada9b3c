"""Getting the user's function from the driver, which never runs it, to the workers."""

import importlib
import importlib.util
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from reshard.errors import UsageError

_STDLIB = sysconfig.get_path("stdlib")


class Code(NamedTuple):
    """A function as workers get it. It is a file's text, a module's name or a pickled callable."""

    function: str  # Its name in the file or module.
    search_path: list[str]  # The folders in which the function's own imports are found.
    file: str = ""
    source: bytes = b""
    module: str = ""
    pickled: bytes = b""


def find(flag: str, given: str | Callable[..., Any]) -> Code:
    """Raises UsageError if there is no such file or module, or the callable cannot be sent."""
    search_path = [os.getcwd(), *filter(None, map(str, sys.path))]
    if callable(given):
        return Code("", search_path, pickled=_pickled(given))
    place, _, function = given.rpartition(":")
    is_file = place.endswith(".py") or "/" in place
    file = os.path.abspath(os.path.expanduser(place)) if is_file else file_of(place, search_path)
    if not file or not os.path.isfile(file):
        fix = "Give FILE.py:FUNCTION, or MODULE:FUNCTION for a module that Python can import here."
        raise UsageError(f"{flag} names {place}, which does not exist.", fix, code="missing-file")
    with open(file, "rb") as handle:
        source = handle.read()
    if is_file:
        return Code(function, [os.path.dirname(file), *search_path], file, source)
    return Code(function, search_path, file, source, module=place)


def load(code: Code) -> Any:
    """Import the function in a worker. Whatever its module raises is passed on."""
    sys.path += [folder for folder in code.search_path if folder not in sys.path]
    if code.pickled:
        return pickle.loads(code.pickled)
    _import_from(code.search_path[0])
    found = importlib.import_module(code.module) if code.module else _executed(code)
    for name in code.function.split("."):
        found = getattr(found, name, None)  # type: ignore[assignment]
    return found


# The folder of the function that this process loaded last, and the modules that it had until then.
_last_load: list[tuple[str, set[str]]] = []


def _import_from(folder: str) -> None:
    """Have a folder's modules found after Python's own and before installed ones.

    A cluster's worker may have run another function, whose folder has modules of the same names.
    """
    while _last_load:
        earlier, kept = _last_load.pop()
        for name in sys.modules.keys() - kept:
            place = os.path.join(earlier, name.partition(".")[0])
            file = getattr(sys.modules[name], "__file__", None) or ""
            if file.startswith((f"{place}.", f"{place}/")) and not name.startswith("reshard."):
                del sys.modules[name]
    _last_load.append((folder, set(sys.modules)))
    after_python = sys.path.index(_STDLIB) + 1 if _STDLIB in sys.path else 0
    sys.path.insert(after_python, folder)
    importlib.invalidate_caches()


def _executed(code: Code) -> ModuleType:
    """Run a file as a module, under its own name so that `multiprocessing` can import it too.

    A file such as `tokenize.py` gets another name, since it must not hide a module of Python's.
    """
    name = os.path.basename(code.file).removesuffix(".py")
    if name in sys.modules or file_of(name, sys.path) != code.file:
        name = "reshard_map"
    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None))
    module.__file__ = code.file
    exec(compile(code.source, code.file, "exec"), vars(module))
    return module


def is_installed(file: str | None) -> bool:
    """Return whether a module's file is part of Python or of an installed package."""
    if file is None:
        return False
    return "-packages/" in file or file.startswith(_STDLIB)


def file_of(module: str, search_path: list[str]) -> str | None:
    """Find a module's file without importing its packages, which would run their code."""
    folders, spec = search_path, None
    with suppress(ValueError, ImportError):
        for name in module.split("."):
            spec = PathFinder.find_spec(name, folders) if spec else _top_level(name, folders)
            if not spec:
                return None
            folders = list(spec.submodule_search_locations or ())
    return spec.origin if spec else None


def _top_level(name: str, folders: list[str]) -> ModuleSpec | None:
    return PathFinder.find_spec(name, folders) or importlib.util.find_spec(name)


def _pickled(function: Callable[..., Any]) -> bytes:
    """The user's own module is sent whole where it can be, since a cluster may not have it."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    if (
        module
        and module.__name__ != "__main__"
        and not is_installed(getattr(module, "__file__", None))
    ):
        cloudpickle.register_pickle_by_value(module)
        try:
            with suppress(Exception):
                return bytes(cloudpickle.dumps(function))
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        message = f"The function cannot be sent to a worker: {error}."
        raise UsageError(message, "Create that object inside the function.") from error
