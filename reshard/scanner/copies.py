"""Decompressing a large text once, so that every later stage can share it out among tasks.

Only this is serial for a stream. A copy only saves time: the blocks, and so the shards, are the
same without it. Writing one can cost more than decompressing again, so only those files get one
that are too large for two tasks, or that would be fetched again.
"""

import errno
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from reshard import storage
from reshard.caching.cache import Cache
from reshard.errors import DataError
from reshard.formats import streams
from reshard.formats.base import BATCH_BYTES, PART_BYTES, Scanning, open_source
from reshard.formats.sniff import identify
from reshard.model import serial
from reshard.model.catalog import LocalCopy, SourceFile
from reshard.model.formats import format_named, has_compression_suffix, suggested_format
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.selection import for_reading
from reshard.model.tasks import Report, task
from reshard.storage.checked_files import CheckedWriter
from reshard.storage.failures import NO_ROOM

USUAL_RATIO = 3  # Compression shrinks text to about a third.
ROOM = 4  # Stored rows, a shuffle's files and the shards may each need as much as the copies.
PIECES_AHEAD = 4


@frozen
class CopyTask:
    file: SourceFile
    options: Options
    path: str
    most_bytes: int  # The task gives up at a text that is longer.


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
        request = CopyTask(file, reading, entry, most_bytes)
        tasks[index] = task(write_copy, request, file.name, file.size, entry=entry)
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
    chosen = [
        (index, room * _text_bytes(file) // total)
        for index, file in enumerate(files)
        if room >= total and _gains(file, total // shares)
    ]
    if entry:
        cache.save(entry, chosen)
    return chosen


def _gains(file: SourceFile, share: int) -> bool:
    record, size = suggested_format(file.name), _text_bytes(file)
    if not (record and record.is_text) or file.scan_limit or file.lost or file.media:
        return False
    # Two workers read a file twice in about the time that one takes to copy it.
    if size > max(2 * share, PART_BYTES):
        return file.seems_compressed  # Many can fetch a plain file side by side.
    return size >= BATCH_BYTES and storage.is_remote(file.path)


def _text_bytes(file: SourceFile) -> int:
    """The size of an archive's member is its size after extraction."""
    return file.size * USUAL_RATIO if has_compression_suffix(file.name) else file.size


def write_copy(request: CopyTask, report: Report) -> CopyResult:
    """Damage makes it give up too. The scan then meets the same damage, and reports it."""
    store = storage.store_for(request.path)
    try:
        file = identify(request.file, Scanning(request.options, "plan", report))
        if not format_named(file.format).is_text:
            return CopyResult()
        with store.create(request.path, sync=False) as scratch, open(scratch, "wb") as sink:
            writer = CheckedWriter(sink)
            _write_text(file, writer, request.most_bytes, report)
            digest = writer.finish()
    except (DataError, streams.CutShort, streams.Garbled, FileNotFoundError, PermissionError):
        return CopyResult()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        return CopyResult()
    copy = LocalCopy(request.path, writer.size)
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
