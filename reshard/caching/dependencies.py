"""Finding out what a user's function reads besides its rows, and whether that has changed since.

While the function runs, Python tells of the files that it opens and the modules that it imports.
Compiled libraries, other processes and servers can read anything unseen, so a function that uses
them has unknown dependencies, unless it lists them itself.
"""

import builtins
import glob
import inspect
import os
import pathlib
import stat
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from typing import Any

from reshard.model import serial

Conditions = dict[str, str]  # The state of each thing that was read, by `KIND NAME`.

MOST_CONDITIONS = 10_000

# These compiled packages open files only through Python.
_TRANSPARENT = (
    *("numpy", "PIL", "regex", "orjson", "ujson", "simplejson", "msgspec", "yaml", "markupsafe"),
    *("xxhash", "zstandard", "charset_normalizer", "pydantic_core", "reshard"),
)
_OPAQUE_PARTS = {"PIL._imagingft", "PIL._imagingcms"}  # These parts of them do not.
_UNSEEN = {
    **dict.fromkeys(("socket.connect", "socket.sendto"), "uses the network"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec"), "starts a process"),
    **dict.fromkeys(("os.fork", "os.posix_spawn", "os.spawn"), "starts a process"),
    "sqlite3.connect": "uses a database",
    "ctypes.dlopen": "loads a compiled library",
}
_EVENTS = {"open", "exec", "os.listdir", "os.scandir", *_UNSEEN}
_STDLIB = sysconfig.get_path("stdlib")
_SYSTEM = ("/proc/", "/sys/", "/dev/")
# In Python 3.10 and 3.13, `pathlib` calls its own references to the functions of `os`.
_FILE_CALL_OWNERS = (
    os,
    getattr(pathlib, "_normal_accessor", None),
    getattr(glob, "_StringGlobber", None),
)

_watching: "list[Observer]" = []
_thread = threading.local()  # Its `is_noting` is set while this module itself looks at files.


class Observer:
    """It collects the conditions of one function, from when it is loaded."""

    def __init__(self, search_path: Sequence[str]) -> None:
        self.conditions: Conditions = {}
        self._search_path, self._obstacle, self._is_declared = search_path, "", False
        self._note("python", "")
        self._note("script-folder", "")

    @property
    def obstacle(self) -> str:
        """Return what the function does that hides its reads, if it does not list them."""
        if len(self.conditions) > MOST_CONDITIONS:
            return f"opens over {MOST_CONDITIONS:,} files"
        return "" if self._is_declared else self._obstacle

    def declare(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        """Take the user's word for the files and folders that the function reads unseen."""
        self._is_declared = True
        for path in paths:
            self._note_path("tree", path)

    @contextmanager
    def watching(self) -> Iterator[None]:
        _add_audit_hook()
        before = set(sys.modules)
        with ExitStack() as stack:
            for owner, name, see in self._watched_calls():
                real = inspect.getattr_static(owner, name)
                stack.callback(setattr, owner, name, real)
                observed = _after(see, real)
                is_static = isinstance(real, staticmethod)
                setattr(owner, name, staticmethod(observed) if is_static else observed)
            _watching.append(self)
            stack.callback(_watching.remove, self)
            try:
                yield
            finally:
                for name in sys.modules.keys() - before:
                    self._see_import(name)
                if "package PIL" in self.conditions and _OPAQUE_PARTS & sys.modules.keys():
                    self._obstacle = self._obstacle or "may load fonts or colour profiles"

    def _watched_calls(self) -> Iterator[tuple[object, str, Callable[..., None]]]:
        """Yield the functions that raise no audit event, each with what takes note of a call."""
        yield builtins, "__import__", self._see_import
        for owner in _FILE_CALL_OWNERS:
            for name in ("stat", "lstat", "readlink", "access"):
                if hasattr(owner, name):
                    yield owner, name, lambda path, *_, **__: self._note_path("file", path)
            if hasattr(owner, "getcwd"):
                yield owner, "getcwd", lambda: self._note("current-folder", "")
        yield type(os.environ), "__getitem__", lambda _, key: self._note("variable", key)
        yield type(os.environ), "__iter__", lambda _: self._note("variables", "")

    def see(self, event: str, arguments: tuple[Any, ...], is_import: bool) -> None:
        """What an import reads is covered by its package, and by the code that it then runs."""
        if event == "exec":
            path = getattr(arguments[0], "co_filename", "<")
            if is_import and not (path.startswith(("<", _STDLIB)) or "-packages/" in path):
                self._note_path("file", path)
        elif event == "open":
            is_code = is_import and str(arguments[0]).endswith((".py", ".pyc"))
            if arguments[2] & os.O_ACCMODE != os.O_WRONLY and not is_code:
                self._note_path("file", arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            if not is_import:
                self._note_path("folder", "." if arguments[0] is None else arguments[0])
        elif arguments[:1] != (None,):
            self._obstacle = self._obstacle or _UNSEEN[event]

    def _see_import(self, name: str, *others: Any, **keywords: Any) -> None:
        package, is_relative = name.partition(".")[0], keywords.get("level") or any(others[3:])
        if is_relative or f"package {package}" in self.conditions:
            return
        if package in ("_dbm", "_gdbm"):
            self._obstacle = self._obstacle or "uses a database"
        elif package not in sys.stdlib_module_names and package != "reshard":
            self._note("package", package)
            with _noting():
                files = [] if package in _TRANSPARENT else _module_files(package, self._search_path)
            if any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in files):
                self._obstacle = self._obstacle or f"imports the compiled package {package}"

    def _note_path(self, kind: str, path: Any) -> None:
        if isinstance(path, int):  # It is a file that is open already.
            return
        path = os.fsdecode(path)
        if not os.path.isabs(path):
            self._note("current-folder", "")
            path = os.path.join(os.getcwd(), path)
        if not path.startswith(_SYSTEM):
            self._note(kind, path)

    def _note(self, kind: str, name: Any) -> None:
        key = f"{kind} {os.fsdecode(name)}"
        if key not in self.conditions and len(self.conditions) <= MOST_CONDITIONS:
            with _noting():
                self.conditions[key] = _state(key, self._search_path)


def still_hold(conditions: Conditions, search_path: Sequence[str]) -> bool:
    return all(_state(key, search_path) == state for key, state in conditions.items())


def _state(key: str, search_path: Sequence[str]) -> str:
    """Return a hash of what a function would find there now."""
    kind, _, name = key.partition(" ")
    states: dict[str, Callable[[], object]] = {
        "python": lambda: sys.version,
        "current-folder": os.getcwd,
        "script-folder": lambda: search_path[0],
        "variable": lambda: os.environ.get(name),
        "variables": lambda: sorted(os.environ),
        "file": lambda: _stamp(name),
        "folder": lambda: [[n, _stamp(os.path.join(name, n))] for n in sorted(os.listdir(name))],
        "tree": lambda: [[path, _stamp(path)] for path in _files_below(name)],
        "package": lambda: [[path, _stamp(path)] for path in _module_files(name, search_path)],
    }
    try:
        return serial.digest(states[kind]())[:16]
    except (OSError, ValueError) as error:
        return type(error).__name__


def _stamp(path: str) -> list[object]:
    """Describe what lies at a path. A folder has no times here, since any new file changes them."""
    stamp: list[object] = [os.readlink(path) if os.path.islink(path) else None]
    with suppress(FileNotFoundError, NotADirectoryError):
        stamp.append((found := os.stat(path)).st_mode)
        if not stat.S_ISDIR(found.st_mode):
            stamp += (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return stamp


def _files_below(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    walk = os.walk(path, followlinks=True)
    return sorted(os.path.join(folder, name) for folder, _, names in walk for name in names)


def _module_files(package: str, search_path: Sequence[str]) -> list[str]:
    """Return the code of every package of this name that an import could find."""
    specs = [PathFinder.find_spec(package, [folder]) for folder in {*search_path, *sys.path}]
    specs += (finder.find_spec(package, None) for finder in sys.meta_path)  # Editable installs.
    places = {
        os.path.realpath(place)
        for spec in filter(None, specs)
        for place in spec.submodule_search_locations or filter(None, [spec.origin])
    }
    files = (file for place in sorted(places) for file in _files_below(place))
    return [file for file in files if file.endswith((".py", *EXTENSION_SUFFIXES))]


@contextmanager
def _noting() -> Iterator[None]:
    was_noting, _thread.is_noting = getattr(_thread, "is_noting", False), True
    try:
        yield
    finally:
        _thread.is_noting = was_noting


def _is_observed() -> bool:
    return bool(_watching) and not getattr(_thread, "is_noting", False)


def _after(see: Callable[..., None], function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that shows its arguments to `see` before it calls `function`."""

    def observed(*arguments: Any, **keywords: Any) -> Any:
        if _is_observed():
            with suppress(TypeError):  # The function itself reports wrong arguments.
                see(*arguments, **keywords)
        return function(*arguments, **keywords)

    return observed


@cache
def _add_audit_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _is_observed():
            is_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
            _watching[-1].see(event, arguments, is_import)

    sys.addaudithook(hook)
