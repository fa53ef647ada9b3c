"""Paths and URLs behind one interface."""

import functools
import importlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO, TypeVar

from reshard.errors import StorageError, UsageError, redact
from reshard.model.in_memory import SPOOL
from reshard.storage.archive_index import MARK, Place
from reshard.storage.archives import Archives, is_in_archive, split_archive
from reshard.storage.base import Entry, Store, changed, unusable
from reshard.storage.lease import check_leases
from reshard.storage.local import LocalStore
from reshard.storage.retry import AccessDenied, concurrently
from reshard.storage.revisions import pinned_revisions
from reshard.storage.seeking import BadBytes

__all__ = [
    "ARCHIVES",
    "AccessDenied",
    "BadBytes",
    "Entry",
    "Store",
    "changed",
    "check_leases",
    "is_compressed_member",
    "is_in_archive",
    "is_in_compressed_tar",
    "is_remote",
    "is_web",
    "join",
    "lost_temporary_file",
    "open_listed",
    "pinned_revisions",
    "probe",
    "read_all",
    "require_unchanged",
    "show",
    "side_by_side",
    "split_archive",
    "store_for",
    "unusable",
]

A = TypeVar("A")
T = TypeVar("T")

_URL = re.compile(r"(?!file:)([a-z][a-z0-9+]+)://", re.IGNORECASE)
_LOCAL = LocalStore()
_connecting = threading.Lock()
# For each scheme: the module and the class of its store, the extra, and the packages needed.
_REMOTE = {
    "s3": ("s3", "S3", "s3", "s3fs"),
    "gs": ("gcs", "Gcs", "gcs", "gcsfs"),
    "hf": ("hub", "Hub", "hf", "huggingface_hub"),
    "https": ("web", "Web", "", "fsspec aiohttp"),
    "http": ("web", "Web", "", "fsspec aiohttp"),
}
_SETTINGS = ("AWS_", "GOOGLE_", "HF_", "STORAGE_EMULATOR_", "SSL_CERT_", "RESHARD_")


def is_remote(path: str) -> bool:
    return _URL.match(path) is not None


def is_web(path: str) -> bool:
    """Tell whether a path is a web address, which has no folder that could be listed."""
    return path.lower().startswith(("http://", "https://"))


def store_for(path: str) -> Store:
    if is_in_archive(path):
        return ARCHIVES
    return _remote(url[1]) if (url := _URL.match(path)) else _LOCAL


def open_listed(entry: Entry) -> BinaryIO:
    """Open a file. Raises `changed` if it is not as it was listed."""
    return store_for(entry.path).open(entry.path, entry)


def probe(path: str) -> Entry | None:
    """Look for a marker beside a source, such as a table's log, which the job does not need.

    The result is None if it is missing, and also if the user's rights do not reach that far.
    """
    try:
        return store_for(path).stat(path)
    except AccessDenied:
        return None


def lost_temporary_file(path: str, code: str = "storage") -> StorageError:
    message = f"The temporary file {show(path)} is gone or damaged."
    fix = "Run the same command again, with a --tmp-dir that every worker sees and nothing cleans."
    return StorageError(message, fix, code=code)


def require_unchanged(entries: Iterable[Entry]) -> None:
    """Raise `changed` unless every file is as it was listed, with few requests for many files."""
    by_scheme: dict[tuple[str, bool], list[Entry]] = {}
    for entry in entries:
        scheme = url[1] if (url := _URL.match(entry.path)) else ""
        by_scheme.setdefault((scheme, is_in_archive(entry.path)), []).append(entry)
    for group in by_scheme.values():
        if altered := store_for(group[0].path).altered(group):
            raise changed(show(altered[0].path))


def read_all(entries: Sequence[Entry]) -> list[bytes]:
    """Return the content of each file. Raises `changed` for one that is not as it was listed."""
    in_order = sorted(filter(is_in_compressed_tar, entries), key=lambda e: Place.of(e).offset)
    inflated = {entry.path: _read(entry) for entry in in_order}
    return side_by_side(lambda e: inflated.get(e.path) or _read(e), entries, lambda e: e.path)


def _read(entry: Entry) -> bytes:
    try:
        with open_listed(entry) as file:
            return file.read(entry.size)
    except FileNotFoundError:
        raise changed(show(entry.path)) from None


def is_compressed_member(entry: Entry) -> bool:
    """Return whether a file lies compressed in an archive, where it cannot be entered midway."""
    return entry.size > 0 and is_in_archive(entry.path) and Place.of(entry).is_compressed


def is_in_compressed_tar(entry: Entry) -> bool:
    return is_compressed_member(entry) and not Place.of(entry).is_in_zip


def side_by_side(
    function: Callable[[A], T], items: Sequence[A], path: Callable[[A], str] = str
) -> list[T]:
    """Return `function` of each item, in order. URLs are handled in threads, since they wait."""
    if len(items) > 1 and any(is_remote(path(item)) for item in items):
        return concurrently(function, items)
    return [function(item) for item in items]


def _remote(scheme: str) -> Store:
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_SETTINGS))
    with _connecting:
        return _connect(scheme.lower(), os.getpid(), settings)


@functools.lru_cache(maxsize=8)
def _connect(scheme: str, *_cache_key: object) -> Store:
    """Make the client for a scheme. It is reused until a fork or a change of credentials."""
    if scheme not in _REMOTE:
        known = ", ".join(f"{name}://" for name in _REMOTE)
        raise UsageError(f"reshard cannot reach {scheme}:// URLs.", f"Use a path, or {known}.")
    name, class_name, extra, packages = _REMOTE[scheme]
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        advice = f"Install the extra reshard[{extra}], or run" if extra else "Run"
        raise UsageError(
            f"{scheme}:// needs the package {error.name}, which is not installed.",
            f"{advice}: pip install {packages}",
            code="missing-extra",
        ) from None
    store: Store = getattr(module, class_name)()
    return store


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def show(path: str) -> str:
    """Spell a path as a user would: relative where that is shorter, and with no secret."""
    if spooled := re.search(rf"/{SPOOL}[^/]*/\d+/\d+/(\w+\.(arrow|jsonl))$", path):
        return f"{spooled[1]} (in memory)"
    if is_in_archive(path):
        archive, member = split_archive(path)
        return f"{show(archive)}{MARK}/{member}" if member else show(archive)
    if is_web(path):
        # `redact` ends a URL at a space or a quote, but here all of the text is the URL.
        return re.sub(r"//[^/]*@", "//", re.split(r"[?#]", path)[0], count=1)
    if is_remote(path):
        return redact(path)
    if not os.path.isabs(path):
        return path
    return min(os.path.relpath(path), os.path.normpath(path), key=len)


ARCHIVES = Archives(store_for, show)
