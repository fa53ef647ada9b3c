"""What reshard needs from a disk or an object store."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

from reshard.errors import DataError, OutputError, UsageError


class Entry(NamedTuple):
    path: str
    size: int = 0
    stamp: str = ""  # The modification time, ETag or generation, which changes with the content.
    is_folder: bool = False


class Store(ABC):
    """Paths are whole strings with forward slashes: absolute local paths, or URLs.

    A missing file raises FileNotFoundError. Remote failures raise StorageError. A store that can
    only be read leaves the methods for writing as they are.
    """

    @abstractmethod
    def resolve(self, location: str) -> str:
        """Make what the user typed absolute, or pin it to a revision."""

    def identity(self, path: str) -> str:
        """Return a string that is the same for every path that reaches one file."""
        return path

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    def altered(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return the entries whose files are gone, or have another size or stamp."""
        return [entry for entry in entries if self.stat(entry.path) != entry]

    @abstractmethod
    def walk(self, folder: str) -> Iterator[Entry]:
        """Yield the files at any depth, in any order. Hidden folders are yielded, not entered.

        A broken link is a file of size -1. A folder that does not exist is empty.
        """

    def glob(self, pattern: str) -> list[Entry]:
        """Return the files and folders that match, in any order. `**` crosses folders."""
        return []

    @abstractmethod
    def open(self, path: str, expect: Entry | None = None) -> BinaryIO:
        """Return a seekable reader whose reads are short only at the end of the file.

        Raises `changed(path)` if the file is not the one that `expect` describes.
        """

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def write(self, path: str, data: bytes, *, sync: bool = True) -> None:
        """Replace a file in one step. With `sync`, it is durable when this returns."""
        with self.create(path, sync=sync) as scratch, open(scratch, "wb") as file:
            file.write(data)

    def create(self, path: str, *, sync: bool = True) -> AbstractContextManager[str]:
        """Give a local file name to fill. On a clean exit, that becomes `path` in one step."""
        raise _read_only(path)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Durably move files, replacing what is there."""
        if pairs:
            raise _read_only(pairs[0][1])

    def remove(self, paths: Sequence[str]) -> None:
        """Durably remove files. Missing ones are no error."""
        if paths:
            raise _read_only(paths[0])

    def remove_tree(self, folder: str) -> None:
        raise _read_only(folder)

    def lock(self, path: str) -> AbstractContextManager[None]:
        """Hold the file `path` as a lock, and remove it afterwards with any folders made for it.

        Raises OutputError while another holder lives. A dead holder's lock does not block.
        """
        raise _read_only(path)

    def free_bytes(self, folder: str) -> int | None:
        return None


def _read_only(path: str) -> UsageError:
    scheme, is_url, _ = path.partition("://")
    return UsageError(
        f"reshard can read {f'{scheme}://' if is_url else 'an archive'} but cannot write there.",
        "Give a local folder, an s3:// URL or a gs:// URL as --output.",
    )


def occupied(folder: str) -> OutputError:
    fix = "Wait for it to end, stop it, or choose another --output."
    return OutputError(f"Another reshard is writing to {folder}.", fix)


def changed(path: str) -> DataError:
    fix = "Wait until nothing writes to it, then run again with --overwrite."
    return unusable(path, "source-changed", "changed while it was being read", fix)


def unusable(shown: str, code: str, problem: str, fix: str) -> DataError:
    """Return the error for a file or a folder, with a message that starts with its name."""
    return DataError(f"{shown} {problem}.", fix, code=code, path=shown)
