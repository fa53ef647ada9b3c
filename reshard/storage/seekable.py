"""What every read-only file that is made of reads at offsets has in common."""

import io
from typing import Any


class SeekableFile(io.RawIOBase):
    """A file of `size` bytes. A subclass only says how a range of them is read."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0

    def read_range(self, start: int, stop: int) -> bytes:
        """Return these bytes. The range lies within the file, and is not empty."""
        raise NotImplementedError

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
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        data = self.read_range(start, stop) if start < stop else b""
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)
