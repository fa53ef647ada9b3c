"""Decompressing a large text once, so that every later stage can share it out among tasks.

Only this is serial for a stream. A copy only saves time: the blocks, and so the shards, are the
same without it. Writing one can cost more than decompressing again, so there are copies only where
a stream is too large for two tasks, or would be fetched again.
"""

import errno
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from reshard import storage
from reshard.caching.cache import Cache
from reshard.errors import DataError
from reshard.formats import streams
from reshard.formats.base import BATCH_BYTES, PART_BYTES, Scanning, open_source
from reshard.formats.sniff import identify
from reshard.model import serial
from reshard.model.catalog import LocalCopy, SourceFile
from reshard.model.formats import format_named, has_compression_suffix, suggested_format
from reshard.model.options import Options
from reshard.model.selection import for_reading
from reshard.model.tasks import Report, task_of
from reshard.storage.checked_files import CheckedWriter
from reshard.storage.failures import NO_ROOM

USUAL_RATIO = 3  # Compression shrinks text to about a third.
ROOM = 4  # Stored rows, a shuffle's files and the shards may each need as much as the copies.
PIECES_AHEAD = 4


@dataclass
class CopyResult:
    file: SourceFile | None = None  # It has its format and its copy, unless the task gave up.
    hashes: dict[str, str] = field(default_factory=dict)


def with_copies(
    files: Sequence[SourceFile], options: Options, cache: Cache, shares: int
) -> list[SourceFile]:
    """Return the files, with a copy in the work folder for those that gain by one.

    Keys would hold the copies, so there are none under --cache, which stores a stream's rows.
    """
    work, copied = cache.folders.work, list(files)
    if not work or cache.folders.shared or storage.is_remote(work):
        return copied
    tasks, reading = {}, for_reading(options)
    for index, most_bytes in _chosen(files, work, cache, shares):
        file = files[index]
        entry = cache.own_entry(["copy", file, reading])
        made = task_of(write_copy, (file, reading, entry, most_bytes), file.name, file.size)
        tasks[index] = replace(made, entry=entry)
    for index, result in zip(
        tasks, cache.results("decode", [*tasks.values()], CopyResult), strict=True
    ):
        if result.file:
            copied[index] = result.file.but(path=files[index].path, root=files[index].root)
    return copied


def _chosen(
    files: Sequence[SourceFile], work: str, cache: Cache, shares: int
) -> list[tuple[int, int]]:
    """Return the index of each file to copy, with its share of the disk.

    A resumed job makes the same choice, whatever its --jobs, so that it finds its results again.
    """
    if (total := sum(map(_text_bytes, files))) < BATCH_BYTES:
        return []
    if not any(file.seems_compressed or storage.is_remote(file.path) for file in files):
        return []
    entry = cache.small_entry("decode", [(file.name, file.size) for file in files], files)
    if receipt := cache.find("decode", [entry])[0]:
        return serial.from_plain(list[tuple[int, int]], receipt.result)
    room = (storage.store_for(work).free_bytes(work) or 0) // ROOM
    texts = {index: file for index, file in enumerate(files) if _may_be_copied(file)}
    largest = max((_text_bytes(f) for f in texts.values() if f.seems_compressed), default=0)
    large = 2 * (total // shares)  # Two workers read a file twice while one would copy it.
    if largest > large:  # The workers that would idle meanwhile copy the other streams.
        large = 0
    chosen = [
        (index, room * _text_bytes(file) // total)
        for index, file in texts.items()
        if room >= total and _gains(file, large)
    ]
    if entry:
        cache.save(entry, chosen)
    return chosen


def _may_be_copied(file: SourceFile) -> bool:
    record = suggested_format(file.name)
    return bool(record and record.is_text and not (file.scan_limit or file.lost or file.media))


def _gains(file: SourceFile, large: int) -> bool:
    size = _text_bytes(file)
    if size > max(large, PART_BYTES):
        return file.seems_compressed  # Many can fetch a plain file side by side.
    return size >= BATCH_BYTES and storage.is_remote(file.path)


def _text_bytes(file: SourceFile) -> int:
    """The size of an archive's member is its size after extraction."""
    return file.size * USUAL_RATIO if has_compression_suffix(file.name) else file.size


def write_copy(
    file: SourceFile, options: Options, path: str, most_bytes: int, report: Report
) -> CopyResult:
    """Give up at a text over `most_bytes`, or at damage, which the scan then meets and reports."""
    store = storage.store_for(path)
    try:
        file = identify(file, Scanning(options, "plan", report))
        if not format_named(file.format).is_text:
            return CopyResult()
        with store.create(path, sync=False) as scratch, open(scratch, "wb") as sink:
            writer = CheckedWriter(sink)
            _write_text(file, writer, most_bytes, report)
            digest = writer.finish()
    except (DataError, streams.CutShort, streams.Garbled, FileNotFoundError, PermissionError):
        return CopyResult()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        return CopyResult()
    copy = LocalCopy(path, writer.size)
    # A path may hold a secret, which no receipt may store.
    return CopyResult(file.but(copy=copy, path="", root=""), {copy.path: digest})


def _write_text(file: SourceFile, writer: CheckedWriter, most_bytes: int, report: Report) -> None:
    """A thread writes each piece while the next ones are decoded."""
    writing = deque[Future[None]]()
    with open_source(file) as source, ThreadPoolExecutor(1) as thread:
        for piece in streams.text_of(file, source, report):
            if writer.size > most_bytes:
                raise OSError(errno.ENOSPC, "the copy is over its share of the disk")
            writing.append(thread.submit(writer.write, piece))
            if len(writing) > PIECES_AHEAD:
                writing.popleft().result()
    for each in writing:
        each.result()
