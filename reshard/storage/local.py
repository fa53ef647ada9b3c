"""The local file system. A file's data is synced to the disk before the file gets its name."""

import errno
import fcntl
import glob
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from reshard.storage.base import Entry, Store, changed, occupied
from reshard.storage.failures import NO_ROOM


class LocalStore(Store):
    def resolve(self, location: str) -> str:
        path = os.path.expanduser(location.removeprefix("file://"))
        # `link/..` is the parent of the link's target, which only the disk knows.
        return os.path.realpath(path) if ".." in path.split("/")[1:] else os.path.abspath(path)

    def identity(self, path: str) -> str:
        return os.path.realpath(path)

    def stat(self, path: str) -> Entry | None:
        try:
            return _entry(path, os.stat(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def walk(self, folder: str, above: frozenset[str] = frozenset()) -> Iterator[Entry]:
        real = os.path.realpath(folder)
        if real in above or not os.path.isdir(folder):  # A link may lead back up the tree.
            return
        for name in os.listdir(folder):
            if name == "lost+found" and os.path.ismount(real):
                continue  # It is the file system's own, and only root may list it.
            entry = self._listed(os.path.join(folder, name))
            if entry.is_folder and not name.startswith("."):
                yield from self.walk(entry.path, above | {real})
            else:
                yield entry

    def glob(self, pattern: str) -> list[Entry]:
        return [self._listed(path) for path in glob.glob(pattern, recursive=True)]

    def _listed(self, path: str) -> Entry:
        try:
            return _entry(path, os.stat(path))
        except OSError:
            return Entry(path, -1)

    def open(self, path: str, expect: Entry | None = None) -> BinaryIO:
        file = open(path, "rb")  # noqa: SIM115 - the caller closes it
        if expect and _entry(expect.path, os.fstat(file.fileno())) != expect:
            file.close()
            raise changed(path)
        return file

    @contextmanager
    def create(self, path: str, *, sync: bool = True) -> Iterator[str]:
        folder = os.path.dirname(path)
        _make_folders(folder)
        # The temporary name is unique, since two runs of one task may overlap.
        scratch = os.path.join(folder, f".{secrets.token_hex(8)}.tmp")
        try:
            yield scratch
            if sync:
                sync_path(scratch)
            os.replace(scratch, path)
        except BaseException as error:
            with suppress(OSError):
                os.unlink(scratch)
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                error.filename = path  # A failed write names no file.
            raise
        if sync:
            sync_path(folder)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        folders = _parents(target for _, target in pairs)
        for folder in folders:
            _make_folders(folder)
        for source, target in pairs:
            os.replace(source, target)
        for folder in folders:
            sync_path(folder)

    def remove(self, paths: Sequence[str]) -> None:
        removed = []
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(path)
                removed.append(path)
        for folder in _parents(removed):
            sync_path(folder)

    def remove_tree(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        made = _make_folders(os.path.dirname(path))
        descriptor = _acquire(path)
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(path)
                for folder in reversed(made or [os.path.dirname(path)]):
                    os.rmdir(folder)
            os.close(descriptor)

    def free_bytes(self, folder: str) -> int | None:
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        usage = shutil.disk_usage(folder)
        return usage.free if usage.total else None  # Some FUSE mounts report nothing.


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, str(status.st_mtime_ns), stat.S_ISDIR(status.st_mode))


def _parents(paths: Iterable[str]) -> list[str]:
    return sorted({os.path.dirname(path) for path in paths})


def start_sync(path: str) -> None:
    """Ask the kernel to start writing a file to the disk, so that a later sync is quick."""
    with suppress(OSError), open(path, "rb", 0) as file:
        _release(file.fileno())


def _release(descriptor: int) -> None:
    """Ask Linux to drop the file's cached pages, which also starts writing the unsaved ones."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        _release(descriptor)  # Terabytes of shards should not push sources out of the page cache.
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every mount syncs folders.
            raise
    finally:
        os.close(descriptor)


def _make_folders(folder: str) -> list[str]:
    """Durably make a folder and its parents. Returns those that were missing, outermost first."""
    if os.path.isdir(folder):
        return []
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
    made = _make_folders(os.path.dirname(folder))
    os.makedirs(folder, exist_ok=True)
    sync_path(os.path.dirname(folder))
    return [*made, folder]


def _acquire(path: str) -> int:
    """Take a lock that the kernel releases when this process ends, however it ends."""
    while True:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:  # The last holder has just removed its folder.
            if not _make_folders(os.path.dirname(path)):
                raise
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise occupied(os.path.dirname(os.path.dirname(path))) from None
        except OSError as error:
            # The file system has no locks, as on Lustre without `flock` or NFS without its lock
            # service.
            if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):
                os.close(descriptor)
                raise
        # The last holder may have removed the file between our opening and locking it.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
        os.close(descriptor)
