"""What reshard needs from a disk or an object store."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple, Protocol

from reshard.errors import DataError


class Entry(NamedTuple):
    path: str
    size: int = 0
    stamp: str = ""  # The modification time, ETag or generation, which changes with the content.
    is_folder: bool = False


class Store(Protocol):
    """Paths are whole strings with forward slashes: absolute local paths, or URLs.

    A missing file raises FileNotFoundError. Remote failures raise StorageError.
    """

    def resolve(self, location: str) -> str:
        """Make what the user typed absolute, or pin it to a revision."""

    def identity(self, path: str) -> str:
        """Return a string that is the same for every path that reaches one file."""

    def stat(self, path: str) -> Entry | None: ...

    def altered(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return the entries whose files are gone, or have another size or stamp."""

    def walk(self, folder: str) -> Iterator[Entry]:
        """Yield the files at any depth, in any order. Hidden folders are yielded, not entered.

        A broken link is a file of size -1. A folder that does not exist is empty.
        """

    def glob(self, pattern: str) -> list[Entry]:
        """Return the files and folders that match, in any order. `**` crosses folders."""

    def open(self, path: str, expect: Entry | None = None) -> BinaryIO:
        """Return a seekable reader whose reads are short only at the end of the file.

        Raises `changed(path)` if the file is not the one that `expect` describes.
        """

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes, *, sync: bool = True) -> None:
        """Replace a file in one step. With `sync`, it is durable when this returns."""

    def create(self, path: str, *, sync: bool = True) -> AbstractContextManager[str]:
        """Give a local file name to fill. On a clean exit, that becomes `path` in one step."""

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Durably move files, replacing what is there."""

    def remove(self, paths: Sequence[str]) -> None:
        """Durably remove files. Missing ones are no error."""

    def remove_tree(self, folder: str) -> None: ...

    def lock(self, path: str) -> AbstractContextManager[None]:
        """Hold the file `path` as a lock, and remove it afterwards with any folders made for it.

        Raises OutputError while another holder lives. A dead holder's lock does not block.
        """

    def free_bytes(self, folder: str) -> int | None: ...


def changed(path: str) -> DataError:
    return DataError(
        f"{path} changed while it was being read.",
        "Wait until nothing writes to it, then run again with --overwrite.",
        code="source-changed",
        path=path,
    )
