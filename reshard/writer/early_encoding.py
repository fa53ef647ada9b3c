"""Encoding blocks during the scan, so that their source is fetched and decompressed only once.

Shards cannot be cut before every row is counted. So the scan encodes each block with a schema that
is guessed from samples, and the shards are then spliced from the results. Whatever the scan could
not encode is read from its source again.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import BinaryIO

import pyarrow as pa

from reshard import storage
from reshard.caching.cache import Cache
from reshard.engine.pipeline import Pipeline
from reshard.errors import DataError
from reshard.formats.base import Batch, Reading
from reshard.model import serial
from reshard.model.catalog import Catalog, Listing, SourceFile
from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.model.selection import Selection, selection_for
from reshard.model.tasks import Report, Runner, Task, task
from reshard.model.units import MIB
from reshard.scanner.catalog import build_catalog, errors_of
from reshard.scanner.describe import ScanTask, ScanTaskResult, describe
from reshard.scanner.parts import MakeTask, scan_task
from reshard.storage.failures import NO_ROOM
from reshard.writer.encoded_blocks import frame_of
from reshard.writer.shard import ShardWriter

SAMPLED_FILES = 32
THREADS = 2  # Encoding takes about twice as long as decompressing and parsing.
ROOM = 4  # The free space that segments and shards need, as a multiple of the sources' size.
# A block is held whole until it is encoded. Lines that each have a few of many keys can grow a
# hundredfold when they are parsed, so the scan stops encoding at a block that is larger than this.
MOST_HELD_BYTES = 64 * MIB


@dataclass(frozen=True)
class EncodingScan:
    """The argument of a scan task that also encodes the blocks that it reads."""

    scan: ScanTask
    selection: Selection
    folder: str
    file_count: int  # The number of files in the whole job.


@dataclass
class EarlyEncoding:
    """Decides in the driver whether the scan encodes blocks. Every worker must see `folder`."""

    folder: str
    runner: Runner
    schema: DataType | None = None  # The schema that blocks were encoded with, if any were.

    def tasks_for(self, listing: Listing, options: Options) -> MakeTask:
        """Return the maker of scan tasks, which encode blocks if that is likely to save time."""
        files = listing.files
        if not any(map(_is_costly_to_read, files)) or not self._has_room(listing):
            return scan_task
        chosen = files[:: len(files) // SAMPLED_FILES + 1]
        starts = replace(listing, files=tuple(file.but(scan_limit=1) for file in chosen))
        sample = build_catalog(starts, options, Cache(self.runner), "guess")
        if errors_of(sample) or not sample.schemas.guessed:
            return scan_task
        self.schema, selection = sample.schemas.output, selection_for(sample, "train")

        def make(request: ScanTask, label: str, size: int) -> Task:
            encoding = EncodingScan(request, selection, self.folder, len(files))
            return task(scan_and_encode, encoding, label, size)

        return make

    def checked(self, catalog: Catalog) -> Catalog:
        """Return the catalog, without its encoded blocks if they have another schema than it."""
        return catalog if catalog.schemas.output == self.schema else catalog.without_encoded()

    def _has_room(self, listing: Listing) -> bool:
        """Return whether a local disk has room. The segments of an earlier run count as free."""
        if storage.is_remote(self.folder):
            return False  # Sending blocks there and back costs more than reading them again.
        store = storage.store_for(self.folder)
        free = (store.free_bytes(self.folder) or 0) + sum(e.size for e in store.walk(self.folder))
        return free > ROOM * sum(file.size for file in listing.files)


def _is_costly_to_read(file: SourceFile) -> bool:
    return bool(file.block_limit) and (file.seems_compressed or storage.is_remote(file.path))


def scan_and_encode(request: EncodingScan, report: Report) -> ScanTaskResult:
    """Scan some files, and record in each one's result the segment that holds its blocks."""
    try:
        with ExitStack() as stack:
            encoder = _BlockEncoder(request, report, stack)
            result = describe(request.scan, report, encoder.add)
            segments = encoder.finish()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        # Segments only save time, and the shards may go to another disk than this one.
        return describe(request.scan, lambda _: report(0))
    for scanned in result.files:
        if (segment := segments.get(scanned.index)) and not scanned.damage:
            scanned.file = scanned.file.but(encoded=(segment,))
    return result


class _BlockEncoder:
    """Takes the rows of one scan task in order, and writes a segment for each of its files."""

    def __init__(self, request: EncodingScan, report: Report, stack: ExitStack) -> None:
        selection, self._stack = request.selection, stack
        self._prefix = storage.join(request.folder, serial.digest(request))
        self._pipeline = Pipeline(selection, report)
        self._reading = Reading(selection.options, selection.schemas, False, report)
        self._writer = ShardWriter(selection.schemas.output, selection.options)
        # Threads cost 5% more CPU time, which pays only if other files leave cores idle.
        has_idle_cores = request.file_count <= (os.cpu_count() or 1)
        self._pool = stack.enter_context(ThreadPoolExecutor(THREADS)) if has_idle_cores else None
        self._files: dict[int, BinaryIO] = {}
        self._segments: dict[int, tuple[int, str]] = {}
        self._block = (-1, -1)  # The index of the file, and the address of the block.
        self._held: list[pa.RecordBatch] = []  # The rows of that block so far.
        self._held_bytes = 0
        # The frames that threads are encoding, in order, each with the index of its file.
        self._coming = deque[tuple[int, Future[list[bytes]]]]()
        self._has_given_up = False

    def add(
        self, index: int, file: SourceFile, start: int, read: Callable[[Reading], Iterator[Batch]]
    ) -> None:
        """Take more rows of the block whose address is `start`. Calling `read` parses them."""
        if self._has_given_up or not _is_costly_to_read(file):
            return
        if (index, start) != self._block:
            self._submit()
            self._block = (index, start)
        try:
            for rows in self._pipeline.rows(file, (), read(self._reading)):
                self._held.append(rows.batch)
                self._held_bytes += rows.batch.get_total_buffer_size()
                if self._held_bytes > MOST_HELD_BYTES:
                    self._give_up()
                    return
        except DataError:  # A row does not fit the schema. Writing the shards will report it.
            self._give_up()

    def finish(self) -> dict[int, tuple[int, str]]:
        """Return the first address and the path of each segment, by the index of its file."""
        self._submit()
        self._write_all_but(0)
        return {} if self._has_given_up else self._segments

    def _give_up(self) -> None:
        """Encode no more blocks. The shards will be written from this task's source files."""
        self._has_given_up, self._held = True, []

    def _submit(self) -> None:
        """Encode the block that is held and write it, or hand it to a thread."""
        if not self._held:
            return
        (index, start), batches = self._block, self._held
        self._held, self._held_bytes = [], 0
        if index not in self._files:
            self._segments[index] = (start, path := f"{self._prefix}-{index}")
            scratch = self._stack.enter_context(storage.store_for(path).create(path, sync=False))
            self._files[index] = self._stack.enter_context(open(scratch, "wb"))  # noqa: SIM115
        if self._pool:
            self._write_all_but(THREADS - 1)
            self._coming.append((index, self._pool.submit(self._frame, start, batches)))
        else:
            self._files[index].writelines(self._frame(start, batches))

    def _frame(self, start: int, batches: list[pa.RecordBatch]) -> list[bytes]:
        return frame_of(start, self._writer.encode_block(batches))

    def _write_all_but(self, count: int) -> None:
        """Wait for the oldest frames and write them, until at most `count` are unwritten."""
        while len(self._coming) > count:
            index, frame = self._coming.popleft()
            self._files[index].writelines(frame.result())
