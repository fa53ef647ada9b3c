"""Showing pyarrow a file in which some bytes are replaced, without writing to the file."""

import io
from typing import Any

import pyarrow as pa


def patched(source: pa.NativeFile, patches: dict[int, bytes]) -> pa.NativeFile:
    """Return a file that reads each patch at its offset, and `source` everywhere else."""
    return pa.PythonFile(_Patched(source, patches), mode="r")


class _Patched(io.RawIOBase):
    def __init__(self, source: pa.NativeFile, patches: dict[int, bytes]) -> None:
        self._source, self._patches = source, patches

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._source.tell())

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return int(self._source.seek(offset, whence))

    def read(self, size: int = -1, /) -> Any:
        position, data = self.tell(), self._source.read_buffer(size)
        for offset, patch in self._patches.items():
            low, high = max(position, offset), min(position + len(data), offset + len(patch))
            if low < high:
                data = bytearray(data)
                data[low - position : high - position] = patch[low - offset : high - offset]
        return data
