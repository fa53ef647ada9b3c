"""Walking through a tar, plain or compressed, with an error for any part that is missing."""

import io
import re
import tarfile
import zlib
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

from reshard.errors import DataError
from reshard.storage.base import unusable
from reshard.storage.compression import inflated
from reshard.storage.seeking import PIECE_BYTES, BadBytes, Inflater, ReadAt, Slice

# An archive may inflate to this size, and beyond it to so many times its own size.
FREE_BYTES, MOST_GROWTH = 256 * 2**20, 200
_LONGEST_HEADER = 4 * 2**20
_BLOCK = tarfile.BLOCKSIZE
# A ustar header whose name has no prefix, and the records of a pax header that holds only times.
_HEADER = re.compile(
    rb"(?s)(?P<name>.{100}).{24}(?P<size>[0-7]{11})[\0 ].{12}(?P<sum>[0-7]{6})\0 (?P<type>.)"
    rb".{100}ustar.{83}\0.{166}"
)
_TIMES = re.compile(rb"(?:\d+ [acm]time=[\d.]+\n)+")
_KEEP_THE_REST = "Download it again, or keep what is readable with --on-error skip."


def check_growth(shown: str, size: int, content: int) -> None:
    """Refuse an archive that expands so much that it is probably a decompression bomb."""
    if content > max(FREE_BYTES, MOST_GROWTH * size):
        problem = (
            f"expands from {size:,} bytes to at least {content:,}, which is over the limit of "
            f"{MOST_GROWTH} times"
        )
        fix = "If you trust it, unpack it yourself and give the folder."
        raise unusable(shown, "unsupported-format", problem, fix)


def _pieces(read_at: ReadAt, size: int, codec: str) -> Iterator[bytes]:
    file = io.BufferedReader(Slice(read_at, 0, size), PIECE_BYTES)
    return inflated(file, codec, lambda _: None, PIECE_BYTES)


class Tar:
    """The members of a tar. `read_at` reads the file of `size` bytes, compressed by `codec`."""

    def __init__(self, read_at: ReadAt, size: int, codec: str | None, shown: str) -> None:
        self._size, self._shown = size, shown
        self._inflater, self.read_at = None, read_at
        if codec:
            self._inflater = Inflater(partial(_pieces, read_at, size, codec), shown)
            self.read_at = self._inflater.read_at

    def members(self, start: int = 0) -> Iterator[tarfile.TarInfo]:
        """Yield the members from the header at `start`. Tars that were joined are read as one.

        A cut inside a member is raised by `content`, or else when the next member is asked for.
        """
        offset: int | None = start
        while offset is not None:
            offset = self._after_end_mark((yield from self._run_of_members(offset)))

    def content(self, member: tarfile.TarInfo) -> bytes:
        data = self.read_at(member.offset_data, member.size)
        if len(data) < member.size:
            raise self._cut()
        return data

    def is_whole(self, member: tarfile.TarInfo) -> bool:
        """Return whether the archive reaches to the end of a member's content."""
        end = member.offset_data + member.size
        return bool(self.read_at(end - 1, 1)) if self._inflater else end <= self._size

    def _run_of_members(self, offset: int) -> Generator[tarfile.TarInfo, None, int]:
        """Yield members for as long as there are headers, and return where they stop."""
        while found := _plain_member(self.read_at(offset, 3 * _BLOCK), offset) or self._any(offset):
            member, offset = found
            self._check(member)
            yield member
            if not self._inflater and offset > self._size:
                raise self._cut()
        return offset

    def _any(self, offset: int) -> tuple[tarfile.TarInfo, int] | None:
        """Return the member that tarfile finds at an offset, and the offset of the next one."""
        headers: Any = Slice(self._read_header, 0, 2**63)
        headers.seek(offset)
        try:
            archive = tarfile.TarFile(fileobj=headers, encoding="utf-8")
            member = archive.next()
        except (tarfile.TarError, ValueError, RecursionError):
            return None  # What lies at the offset shows whether the tar is cut or corrupt.
        return (member, archive.offset) if member else None

    def _read_header(self, offset: int, size: int) -> bytes:
        if size > _LONGEST_HEADER:
            raise BadBytes(self._shown, f"it has a header of {size:,} bytes")
        return self.read_at(offset, size)

    def _check(self, member: tarfile.TarInfo) -> None:
        if member.size < 0:
            raise BadBytes(self._shown, f"{member.name!r} has a negative size")
        if member.issparse():
            problem = f"holds {member.name!r} as a sparse file"
            fix = "Make the tar again without --sparse."
            raise unusable(self._shown, "unsupported-format", problem, fix)
        if self._inflater:
            check_growth(self._shown, self._size, member.offset_data + member.size)

    def _after_end_mark(self, offset: int) -> int | None:
        """Return where a further tar starts after the zeros at `offset`, if one does."""
        # A header may take several blocks, and a whole tar has two more after it.
        head = self.read_at(offset, 4 * _BLOCK)
        if len(head) < _BLOCK or any(head[:_BLOCK]):
            if len(head) < 4 * _BLOCK:
                raise self._cut()
            reason = f"it has no tar header at byte {offset:,}"
            if self._inflater:
                raise BadBytes(self._shown, reason)
            raise unusable(self._shown, "corrupt", f"is corrupt: {reason}", _KEEP_THE_REST)
        while piece := self.read_at(offset, PIECE_BYTES):
            if rest := piece.lstrip(b"\0"):
                return offset + (len(piece) - len(rest)) // _BLOCK * _BLOCK
            offset += len(piece)
            check_growth(self._shown, self._size, offset)
        if self._inflater and self._inflater.is_cut:
            raise self._cut()
        return None

    def _cut(self) -> DataError:
        problem = "is cut short: the tar has no end marker"
        return unusable(self._shown, "truncated", problem, _KEEP_THE_REST)


def _plain_member(blocks: bytes, offset: int) -> tuple[tarfile.TarInfo, int] | None:
    """As `Tar._any`, for a regular file with a short name and at most times in a pax header.

    tarfile takes ten times as long over such headers, which was most of a WebDataset's time.
    """
    at, header = 0, _plain_header(blocks[:_BLOCK])
    if header and header["type"] == b"x":
        size, at = int(header["size"], 8), 2 * _BLOCK
        has_only_times = size <= _BLOCK and _TIMES.fullmatch(blocks, _BLOCK, _BLOCK + size)
        header = _plain_header(blocks[at:]) if has_only_times else None
    if not header or header["type"] != b"0":
        return None
    member = tarfile.TarInfo(header["name"].partition(b"\0")[0].decode(errors="surrogateescape"))
    member.size = int(header["size"], 8)
    member.offset, member.offset_data = offset, offset + at + _BLOCK
    return member, member.offset_data + -(-member.size // _BLOCK) * _BLOCK


def _plain_header(block: bytes) -> re.Match[bytes] | None:
    header = _HEADER.fullmatch(block)
    # The checksum counts its own eight bytes as spaces. Adler-32 holds the sum of up to 256 bytes.
    total = (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)
    is_sound = header and total - sum(block[148:156]) + 8 * ord(" ") == int(header["sum"], 8)
    return header if is_sound else None
