"""A `Store` that reads from a remote service."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import BinaryIO, cast

from fsspec.utils import glob_translate

from reshard.errors import UsageError
from reshard.model.stamps import is_same_version
from reshard.storage.base import Entry, changed
from reshard.storage.ranged import FirstBytesCache, RangedFile
from reshard.storage.retry import concurrently, retried
from reshard.storage.service import Readable

_WILDCARD = re.compile(r"[*?\[]")


class RemoteStore:
    def __init__(self, service: Readable) -> None:
        self._service, self._first_bytes = service, FirstBytesCache()

    def resolve(self, location: str) -> str:
        scheme, _, rest = location.partition("://")
        return f"{scheme.lower()}://{rest.rstrip('/')}"

    def identity(self, path: str) -> str:
        return path

    def stat(self, path: str) -> Entry | None:
        try:
            return self._head(path)
        except FileNotFoundError:
            return None

    def walk(self, folder: str) -> Iterator[Entry]:
        prefix = folder.rstrip("/") + "/"
        hidden = set()
        for entry in self._list(prefix):
            if inside := re.search(r"(?:^|/)\.[^/]*(?=/)", entry.path[len(prefix) :]):
                hidden.add(entry.path[: len(prefix) + inside.end()])
            elif not entry.is_folder:
                yield entry
        yield from (Entry(path, is_folder=True) for path in hidden)

    def glob(self, pattern: str) -> list[Entry]:
        if not (wildcard := _WILDCARD.search(pattern)):
            return [entry] if (entry := self.stat(pattern)) else []
        root = pattern[: pattern.rindex("/", 0, wildcard.start()) + 1]
        rest = pattern[len(root) :]
        wanted = re.compile(glob_translate(re.sub(r"[^/]*\*\*[^/]*", _plain_stars, rest)))
        dotted = re.search(r"(^|/)\.", rest)
        found = {}
        for listed in self._list(pattern[: wildcard.start()], deep="/" in rest or "**" in rest):
            for entry in _with_folders(listed, root):
                name = entry.path[len(root) :]
                if wanted.match(name) and (dotted or "/." not in f"/{name}"):
                    found[name] = entry
        return list(found.values())

    def open(self, path: str, expect: Entry | None = None) -> BinaryIO:
        """Open an object.

        With `expect`, no request is made yet, and each response is checked against it.
        """
        if expect and expect.size:
            entry = Entry(path, expect.size, expect.stamp)
        else:
            entry = self._head(path)
            if expect and entry.size:
                raise changed(path)
        return cast(BinaryIO, RangedFile(self._service, entry, self._first_bytes))

    def altered(self, entries: Sequence[Entry]) -> list[Entry]:
        found = concurrently(self.stat, [entry.path for entry in entries])
        return [
            entry for entry, now in zip(entries, found, strict=True) if not _is_same(entry, now)
        ]

    def read(self, path: str) -> bytes:
        return retried(path, lambda: self._service.get(path).read_all())

    def free_bytes(self, folder: str) -> int | None:
        return None

    def write(self, path: str, data: bytes, *, sync: bool = True) -> None:
        raise _read_only(path)

    def create(self, path: str, *, sync: bool = True) -> AbstractContextManager[str]:
        raise _read_only(path)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        if pairs:
            raise _read_only(pairs[0][1])

    def remove(self, paths: Sequence[str]) -> None:
        if paths:
            raise _read_only(paths[0])

    def remove_tree(self, folder: str) -> None:
        raise _read_only(folder)

    def lock(self, path: str) -> AbstractContextManager[None]:
        raise _read_only(path)

    def _head(self, path: str) -> Entry:
        return retried(path, lambda: self._service.head(path))

    def _list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        page, token = self._service.page, None
        with suppress(FileNotFoundError):  # A 404 on the first page means an empty folder.
            entries, token = retried(prefix, partial(page, prefix, None, deep))
            yield from entries
        while token:
            entries, token = retried(prefix, partial(page, prefix, token, deep))
            yield from entries


def _is_same(entry: Entry, now: Entry | None) -> bool:
    if not now or now.is_folder:
        return False
    return now.size == entry.size and is_same_version(now.stamp, entry.stamp)


def _plain_stars(name: re.Match[str]) -> str:
    """Make `**` cross folders only where it is a whole name, as it does on a disk."""
    return name[0] if name[0] == "**" else re.sub(r"\*+", "*", name[0])


def _with_folders(entry: Entry, root: str) -> Iterator[Entry]:
    """Yield an entry and the folders between it and `root`, which object stores do not list."""
    while len(entry.path) > len(root):
        yield entry
        entry = Entry(entry.path.rpartition("/")[0], is_folder=True)


def _read_only(path: str) -> UsageError:
    return UsageError(
        f"reshard can read {path.partition(':')[0]}:// but cannot write there.",
        "Give a local folder, an s3:// URL or a gs:// URL as --output.",
    )
