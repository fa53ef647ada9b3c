"""Detecting the compression of a whole file, and decompressing it."""

import bz2
import lzma
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from isal import isal_zlib
from isal.igzip_lib import DECOMP_GZIP, IgzipDecompressor

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Pieces are small, so that each is still in the CPU's cache when it is joined to others.
INPUT_BYTES = 2**17

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: IgzipDecompressor(flag=DECOMP_GZIP),
    "zstd": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
_BAD_DATA: tuple[Any, ...] = (isal_zlib.error, zstd.ZstdError, lzma.LZMAError, OSError, EOFError)
_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2", b"\xfd7zXZ\0": "xz"}


class CutShort(Exception):
    """The stream ends in the middle of a frame or a character. What came before is good."""


class Garbled(Exception):
    """The stream cannot be decompressed. Its first `trusted` bytes were in intact frames."""

    def __init__(self, reason: str, trusted: int) -> None:
        super().__init__(reason)
        self.trusted = trusted


def codec_of(head: bytes) -> str | None:
    """Return the compression that a file's first bytes show."""
    if head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5:  # A skippable frame.
        return "zstd"
    return next((codec for magic, codec in _MAGIC.items() if head.startswith(magic)), None)


def _may_start_frame(codec: str, byte: int) -> bool:
    is_skippable = codec == "zstd" and byte >> 4 == 5
    return is_skippable or any(magic[0] == byte for magic, name in _MAGIC.items() if name == codec)


def inflated(
    handle: BinaryIO, codec: str, report: Callable[[int], None], piece_bytes: int = 4 * 2**20
) -> Iterator[bytes]:
    """Yield every frame's content. Zeros between frames are padding."""
    data, position, trusted = b"", 0, 0
    read_bytes = min(INPUT_BYTES, piece_bytes)
    while data or (data := handle.read(read_bytes)):
        if not (data := data.lstrip(b"\0")):
            continue
        if trusted and not _may_start_frame(codec, data[0]):
            raise Garbled(f"other bytes follow the end of its {codec} data", trusted)
        decompressor = _DECOMPRESSORS[codec]()
        while not decompressor.eof:
            exhausted = False
            if decompressor.needs_input and not data:
                data = handle.read(read_bytes)
                exhausted = not data
            try:
                piece = decompressor.decompress(data, piece_bytes)
            except _BAD_DATA as error:
                raise Garbled(f"its {codec} data does not decode ({error})", trusted) from None
            report(len(data))
            data, position = b"", position + len(piece)
            if piece:
                yield piece
            elif exhausted and not decompressor.eof:
                raise CutShort(f"its {codec} stream ends")
        data, trusted = decompressor.unused_data, position
