"""Reading the files inside a zip or a tar where they lie, without unpacking them."""

import io
import lzma
import os
import posixpath
import struct
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, BinaryIO, cast

from isal import isal_zlib

from reshard.errors import DataError
from reshard.storage.archive_index import MARK, Index, Place
from reshard.storage.base import Entry, Store, changed
from reshard.storage.compression import Garbled, codec_of
from reshard.storage.seeking import PIECE_BYTES, BadBytes, Inflater, ReadAt, Slice
from reshard.storage.tars import Tar

_ZIP_HEADER = struct.Struct("<4s22xHH")  # The signature, and the lengths of the name and the extra.
# LZMA asks for as much memory as a member's header says, which damage can make 4 GiB.
_BAD_DATA = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, MemoryError)
# For this long after an archive was listed, its index is used without checking that it is
# unchanged.
_RECENT_SECONDS = 5


def is_in_archive(path: str) -> bool:
    return f"{MARK}/" in path or path.endswith(MARK)


def split_archive(path: str) -> tuple[str, str]:
    """Return the path of the file that is stored, and that of the member in it, if there is one."""
    if not is_in_archive(path):
        return path, ""
    archive, _, member = f"{path}/".partition(f"{MARK}/")
    return archive, member[:-1]


def _split_innermost(path: str) -> tuple[str, str]:
    """Return the archive that holds a member, which may be a member itself, and the name in it."""
    archive, _, member = f"{path}/".rpartition(f"{MARK}/")
    return archive, member[:-1]


class Archives(Store):
    """Reads paths such as `a.zip::/train/1.png`. Members are chosen with --include, not a glob."""

    def __init__(self, store_for: Callable[[str], Store], show: Callable[[str], str]) -> None:
        self._store_for, self._show = store_for, show
        # These are the index that was made last, and all that `stat` has asked for.
        self._last: tuple[float, Index | None] = (0, None)
        self._recent: dict[str, tuple[float, Index | None]] = {}
        self._tar = lru_cache(maxsize=2)(self._new_tar)

    def index(
        self, archive: Entry, is_wanted: Callable[[str], bool] = lambda _: True
    ) -> Index | None:
        """List an archive. The result is None for a file that is neither a zip nor a tar.

        It is None too as soon as `is_wanted` refuses the name of a tar's member.
        """
        index = Index(archive, self._show(archive.path))
        with self._store_for(archive.path).open(archive.path, archive) as file:
            head = file.read(8)
            try:
                if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                    index.add_zip(file)
                else:
                    codec = codec_of(head)
                    tar = Tar(reader_at(file), archive.size, codec, index.shown)
                    if not _is_tar(tar) or not all(map(is_wanted, index.add_tar(tar, codec))):
                        return None
            except DataError as error:
                if error.findings[0].code == "source-changed":
                    raise
                index.damage = error
                if isinstance(error, BadBytes) or error.findings[0].code == "unsupported-format":
                    index.files.clear()
        self._recent.pop(archive.path, None)
        self._last = (time.monotonic(), index)
        return index

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Forget the indexes after the block, since a notebook may run many commands."""
        try:
            yield
        finally:
            self._last, self._recent = (0, None), {}

    def _index_at(self, path: str) -> Index | None:
        when, index = self._recent.get(path, self._last)
        if not (index and index.archive.path == path and time.monotonic() - when < _RECENT_SECONDS):
            archive = self._store_for(path).stat(path)
            if not (index and index.archive == archive):
                index = self.index(archive) if archive and not archive.is_folder else None
            when = time.monotonic()
        self._recent[path] = (when, index)
        return index

    def resolve(self, location: str) -> str:
        archive, member = split_archive(location)
        return f"{self._store_for(archive).resolve(archive)}{MARK}/{member}".rstrip("/")

    def identity(self, path: str) -> str:
        archive, member = split_archive(path)
        real = self._store_for(archive).identity(archive)
        if not is_in_archive(path):
            return real
        return f"{real}{MARK}/{posixpath.normpath(member)}".removesuffix("/.")

    def stat(self, path: str) -> Entry | None:
        archive, member = _split_innermost(path)
        member = posixpath.normpath(member) if member else ""
        if not (index := self._index_at(archive)):
            return None
        return Entry(path, is_folder=True) if member in index.folders else index.files.get(member)

    def altered(self, entries: Sequence[Entry]) -> list[Entry]:
        archives = dict.fromkeys(map(_archive_of, entries))
        return [one for one in archives if self._store_for(one.path).altered([one])]

    def walk(self, folder: str) -> Iterator[Entry]:
        index = self._index_at(_split_innermost(folder)[0])
        files = index.files.values() if index else ()
        return (entry for entry in files if entry.path.startswith(f"{folder}/"))

    def open(self, path: str, expect: Entry | None = None) -> BinaryIO:
        if not (member := expect or self.stat(path)) or member.is_folder:
            raise FileNotFoundError(path)
        place, archive = Place.of(member), _archive_of(member)
        if place.is_in_zip:
            read_at, start = self._zip_member(archive, member, place), 0
        elif place.is_compressed:
            read_at, start = self._tar(archive, place.method, os.getpid()).read_at, place.offset
        else:
            read_at, start = partial(self._read_at, archive), place.offset
        return cast(BinaryIO, Slice(read_at, start, member.size))

    def _read_at(self, archive: Entry, offset: int, size: int) -> bytes:
        """Open the archive for each read, so that nothing that is cached holds a file open."""
        try:
            with self._store_for(archive.path).open(archive.path, archive) as file:
                file.seek(offset)
                return file.read(size)
        except FileNotFoundError:
            raise changed(self._show(archive.path)) from None

    def _new_tar(self, archive: Entry, codec: str, _process: int) -> Tar:
        return Tar(partial(self._read_at, archive), archive.size, codec, self._show(archive.path))

    def _zip_member(self, archive: Entry, member: Entry, place: Place) -> ReadAt:
        shown, read_at = self._show(member.path), partial(self._read_at, archive)
        # One read brings the header and all of a small member.
        wanted = min(place.stored_size + 1024, PIECE_BYTES)
        head = read_at(place.offset, wanted) if place.offset >= 0 else b""
        if len(head) < _ZIP_HEADER.size or not head.startswith(b"PK\x03\x04"):
            raise BadBytes(shown, "it has no header in the zip")
        start = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(head)[1:])

        def stored(offset: int, size: int) -> bytes:
            if start + offset + size <= len(head):
                return head[start + offset : start + offset + size]
            return read_at(place.offset + start + offset, size)

        def open_stream() -> Iterator[bytes]:
            info = zipfile.ZipInfo(split_archive(member.path)[1])
            info.compress_type, info.CRC = int(place.method), place.crc
            info.compress_size, info.file_size = place.stored_size, member.size
            file: Any = io.BufferedReader(Slice(stored, 0, place.stored_size), wanted)
            stream = zipfile.ZipExtFile(file, "r", info)
            try:
                yield from iter(partial(stream.read1, PIECE_BYTES), b"")
            except _BAD_DATA as error:
                if getattr(error, "errno", None):  # bz2 reports bad data without one.
                    raise
                raise Garbled(
                    f"it does not decompress ({str(error) or 'out of memory'})", 0
                ) from None

        content = Inflater(open_stream, shown).read_at if place.is_compressed else stored
        return _Checked(content, member.size, place.crc, shown).read_at


class _Checked:
    """Compares a zip member's length and checksum once it has been read from start to end."""

    def __init__(self, read_at: ReadAt, size: int, crc: int, shown: str) -> None:
        self._read_at, self._size, self._crc, self._shown = read_at, size, crc, shown
        self._checked_bytes = self._running_crc = 0

    def read_at(self, offset: int, size: int) -> bytes:
        data = self._read_at(offset, size)
        if len(data) < size:
            raise BadBytes(self._shown, "it is shorter than the zip says")
        if offset <= self._checked_bytes < offset + size:
            new = memoryview(data)[self._checked_bytes - offset :]
            self._running_crc = isal_zlib.crc32(new, self._running_crc)
            self._checked_bytes = offset + size
        if self._checked_bytes == self._size and self._running_crc != self._crc:
            raise BadBytes(self._shown, "it does not match its checksum in the zip")
        return data


def reader_at(file: BinaryIO) -> ReadAt:
    def read_at(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    return read_at


def _is_tar(tar: Tar) -> bool:
    try:
        return tar.read_at(257, 6) in (b"ustar\0", b"ustar ")
    except BadBytes:
        return False  # The scan says what is wrong with it.


def _archive_of(member: Entry) -> Entry:
    place = Place.of(member)
    return Entry(_split_innermost(member.path)[0], place.archive_size, place.archive_stamp)
