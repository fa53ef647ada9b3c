"""Seekable readers over a part of a file, and over a compressed stream."""

import io
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from reshard.errors import DataError
from reshard.storage.compression import CutShort, Garbled

PIECE_BYTES = 2**20
MOST_CURSORS = 8

ReadAt = Callable[[int, int], bytes]  # It takes an offset and a size, and is short only at the end.


class Slice(io.RawIOBase):
    """A read-only file that is `size` bytes of something larger, from `start`."""

    def __init__(self, read_at: ReadAt, start: int, size: int) -> None:
        self._read_at, self._start, self._size, self._position = read_at, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise io.UnsupportedOperation(f"negative seek position {position}")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        rest = self._size - self._position
        size = rest if size is None or size < 0 else min(size, rest)
        data = self._read_at(self._start + self._position, size) if size > 0 else b""
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class BadBytes(DataError):
    """An archive's bytes fail a check, so what was read from it before cannot be trusted."""

    def __init__(self, shown: str, reason: str) -> None:
        fix = "Download it again, or go on without it with --on-error skip."
        super().__init__(f"{shown} is corrupt: {reason}.", fix, code="corrupt", path=shown)


@dataclass
class _Cursor:
    pieces: Iterator[bytes]
    start: int = 0
    piece: bytes = b""  # What the stream gave last, which lies at `start`.


class Inflater:
    """Reads a compressed stream at any offset, by decompressing up to it.

    It keeps several streams open, so that a reader which goes back and forth between a few places,
    as one of Parquet does, need not start again each time. A cut stream just ends early.
    """

    def __init__(self, open_stream: Callable[[], Iterator[bytes]], shown: str) -> None:
        self._open_stream, self._shown = open_stream, shown
        self._cursors: list[_Cursor] = []
        self._lock = threading.Lock()
        self.is_cut = False

    def read_at(self, offset: int, size: int) -> bytes:
        with self._lock:
            before = (cursor for cursor in self._cursors if cursor.start <= offset)
            cursor = max(before, key=lambda c: c.start, default=None)
            others = [other for other in self._cursors if other is not cursor]
            # The cursor is put back only if it does not fail.
            self._cursors, cursor = (
                others[1 - MOST_CURSORS :],
                cursor or _Cursor(self._open_stream()),
            )
            parts, stop = [], offset + size
            while True:
                if offset < cursor.start + len(cursor.piece):
                    parts.append(cursor.piece[max(0, offset - cursor.start) : stop - cursor.start])
                if stop <= cursor.start + len(cursor.piece) or not self._advance(cursor):
                    break
            self._cursors.append(cursor)
            return b"".join(parts)

    def _advance(self, cursor: _Cursor) -> bool:
        try:
            piece = next(cursor.pieces, b"")
        except CutShort:
            piece, self.is_cut = b"", True
        except Garbled as error:
            raise BadBytes(self._shown, str(error)) from None
        if piece:
            cursor.start, cursor.piece = cursor.start + len(cursor.piece), piece
        return bool(piece)
