"""The versions that keys hold: of each source file, and of reshard's own code."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import xxhash

from reshard import storage
from reshard.model import serial
from reshard.model.catalog import Listing, Member, SourceFile
from reshard.storage.archive_index import MARK, Place


@cache
def own_code() -> str:
    """Return a hash of this package, whose code may change while its version number stays."""
    digest = xxhash.xxh3_128()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def with_versions(listing: Listing) -> Listing:
    """Give each file a version, which changes whenever its rows may have."""
    return replace(listing, files=tuple(file.but(version=_version(file)) for file in listing.files))


def are_known(files: Iterable[SourceFile]) -> bool:
    return all(are_known(file.parts) if file.parts else file.version for file in files)


def _version(file: SourceFile) -> str:
    """Return an empty version for a file that is lost, or whose server gives it no stamp."""
    if file.content_hash or file.lost:
        return file.content_hash or ""
    own: list[SourceFile | Member] = [] if file.is_group else [file]
    for member in file.members:
        own += (member, *(caption for _, caption in member.captions))
    marks = [_mark(each) for each in own]
    return serial.digest(marks) if all(marks) else ""


def _mark(file: SourceFile | Member) -> str | None:
    if file.size < 0:
        return None
    path = storage.split_archive(file.path)[0]
    if storage.is_remote(path):
        stamp = file.stamp
        for _ in range(
            file.path.count(f"{MARK}/") if path != file.path else 0
        ):  # A member's stamp holds that of its archive.
            stamp = Place.of(storage.Entry(file.path, file.size, stamp)).archive_stamp
        is_pinned = path.startswith("hf://")  # Its path names a commit.
        return f"{file.size} {file.stamp}" if stamp or is_pinned else None
    # Unlike the time of modification, `cp -p` and `touch` cannot set the ctime back.
    # Files that were made together may share both times, and only the inode tells them apart.
    status = os.stat(path)
    return f"{file.size} {file.stamp} {status.st_ctime_ns} {status.st_ino}"
