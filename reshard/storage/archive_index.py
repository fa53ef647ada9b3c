"""Listing the files that a zip or a tar holds, and where in it each one lies."""

import posixpath
import stat
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from reshard.errors import DataError
from reshard.storage.base import Entry, unusable
from reshard.storage.tars import Tar, check_growth

MARK = "::"  # It follows an archive's path to name the folder inside: `a.zip::/train/1.png`.
PLAIN_TAR = "tar"
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UTF8_FLAG = 0x800
_LINK = "a link, pipe or device in an archive"


class Place(NamedTuple):
    """Where a member lies. It is the member's stamp, so that a worker needs no index to read it."""

    offset: int  # The offset of a zip member's header, or of a tar member's content.
    method: str  # The number of a zip's compression, the name of a tar's, or PLAIN_TAR.
    stored_size: int
    crc: int
    archive_size: int
    archive_stamp: str

    def __str__(self) -> str:
        return ":".join(map(str, self))

    @classmethod
    def of(cls, member: Entry) -> "Place":
        offset, method, stored_size, crc, size, stamp = member.stamp.split(":", 5)
        return cls(int(offset), method, int(stored_size), int(crc), int(size), stamp)

    @property
    def is_in_zip(self) -> bool:
        return self.method.isdigit()

    @property
    def is_compressed(self) -> bool:
        return self.method not in (PLAIN_TAR, str(zipfile.ZIP_STORED))


@dataclass
class Index:
    """An archive's files by their relative paths, in the order in which it holds them."""

    archive: Entry
    shown: str
    is_zip: bool = False
    files: dict[str, Entry] = field(default_factory=dict)
    folders: set[str] = field(default_factory=lambda: {""})
    # It maps a member's path to the reason why it is left out.
    left_out: dict[str, str] = field(default_factory=dict)
    damage: DataError | None = None  # Why the rest of the archive cannot be listed.

    def add(self, name: str, size: int, stamp: str) -> None:
        path = self._path(name)
        if path in self.files:
            self.left_out[path] = "an earlier member with the name of a later one"
        self.files[path] = Entry(f"{self.archive.path}{MARK}/{path}", size, stamp)
        while (path := posixpath.dirname(path)) not in self.folders:
            self.folders.add(path)

    def _path(self, name: str) -> str:
        path = posixpath.normpath(name.lstrip("/"))
        if path.split("/")[0] in (".", ".."):
            problem = f"has a member named {name!r}, which is outside its folder"
            fix = "Make the archive again from inside the folder, or leave it out with --exclude."
            raise unusable(self.shown, "unsupported-format", problem, fix)
        return path

    def add_zip(self, file: BinaryIO) -> None:
        self.is_zip = True
        members = [member for member in self._zip_members(file) if member.filename[-1:] != "/"]
        archive = self.archive
        check_growth(self.shown, archive.size, sum(member.file_size for member in members))
        for member in members:
            name = _name_of(member).replace("\\", "/")  # Some tools on Windows write these.
            if member.flag_bits & 1 or member.compress_type not in _ZIP_METHODS:
                how = "encrypted" if member.flag_bits & 1 else "compressed in an unusual way"
                problem, fix = (
                    f"holds {name!r}, which is {how}",
                    "Unpack the zip, and give the folder.",
                )
                raise unusable(self.shown, "unsupported-format", problem, fix)
            if stat.S_ISLNK(member.external_attr >> 16):
                self.left_out[self._path(name)] = _LINK
            elif not name.endswith("/"):
                stored = (member.header_offset, str(member.compress_type), member.compress_size)
                place = Place(*stored, member.CRC, archive.size, archive.stamp)
                self.add(name, member.file_size, str(place))

    def _zip_members(self, file: BinaryIO) -> list[zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(file) as archive:
                return archive.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            is_cut = "not a zip file" in str(error)  # That is how zipfile says it has no end.
            problem = "cut short: the zip has no end" if is_cut else f"corrupt: {error}"
            fix = "Download it again, or go on without it with --on-error skip."
            code = "truncated" if is_cut else "corrupt"
            raise unusable(self.shown, code, f"is {problem}", fix) from None

    def add_tar(self, tar: Tar, codec: str | None) -> Iterator[str]:
        """Yield each file's name as it is added, so that the caller can stop early."""
        archive = (self.archive.size, self.archive.stamp)
        for member in tar.members():
            # A hard link stands for an earlier member. No link is followed on the disk.
            same = self.files.get(posixpath.normpath(member.linkname)) if member.islnk() else None
            if same:
                self.add(member.name, same.size, same.stamp)
            elif member.isreg() and tar.is_whole(member):
                place = Place(member.offset_data, codec or PLAIN_TAR, member.size, 0, *archive)
                self.add(member.name, member.size, str(place))
            elif not member.isreg() and not member.isdir():
                self.left_out[self._path(member.name)] = _LINK
            if member.isreg():
                yield member.name


def _name_of(member: zipfile.ZipInfo) -> str:
    """Read a name that is valid UTF-8 as that, since some archivers do not set the flag for it."""
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
