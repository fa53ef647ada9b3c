"""Local temporary files that can be read from any byte, and whose damage is noticed as they are.

The content is followed by a hash of each page of it.
"""

import io
import os
from typing import BinaryIO

import xxhash

from reshard import storage
from reshard.model.units import KIB

PAGE_BYTES = 64 * KIB
_HASH_BYTES = 8


class CheckedWriter:
    def __init__(self, sink: BinaryIO) -> None:
        self._sink, self._whole = sink, xxhash.xxh3_128()
        self._page, self._hashes, self.size = xxhash.xxh3_64(), bytearray(), 0

    def write(self, data: bytes) -> None:
        self._sink.write(data)
        self._whole.update(data)
        rest = memoryview(data)
        while part := rest[: PAGE_BYTES - self.size % PAGE_BYTES]:
            self._page.update(part)
            rest, self.size = rest[len(part) :], self.size + len(part)
            if self.size % PAGE_BYTES == 0:
                self._hashes += self._page.digest()
                self._page.reset()

    def finish(self) -> str:
        """Write the hashes of the pages, and return that of the whole file."""
        self._hashes += self._page.digest()
        self._sink.write(self._hashes)
        self._whole.update(self._hashes)
        return self._whole.hexdigest()


class CheckedReader(io.FileIO):
    """Only `read` checks the content, which has `size` bytes."""

    def __init__(self, path: str, size: int) -> None:
        try:
            super().__init__(path)
        except FileNotFoundError:
            raise storage.lost_temporary_file(path) from None
        self._size = size

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        pages = range(start // PAGE_BYTES, -(-stop // PAGE_BYTES))
        low, high = pages.start * PAGE_BYTES, min(pages.stop * PAGE_BYTES, self._size)
        data = os.pread(self.fileno(), high - low, low)
        view, at = memoryview(data), self._size + pages.start * _HASH_BYTES
        found = b"".join(
            xxhash.xxh3_64_digest(view[offset : offset + PAGE_BYTES])
            for offset in range(0, high - low, PAGE_BYTES)
        )
        if found != os.pread(self.fileno(), len(pages) * _HASH_BYTES, at):
            raise storage.lost_temporary_file(str(self.name))
        self.seek(stop)
        return data[start - low : stop - low]
