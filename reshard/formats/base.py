"""What a format's reader takes and gives."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol

import pyarrow as pa

from reshard import storage
from reshard.columnar.arrays import Ints
from reshard.errors import DataError, Finding
from reshard.formats.mapping import map_file
from reshard.formats.rejects import Reject
from reshard.formats.summary import Summary
from reshard.model.catalog import Block, SourceFile
from reshard.model.options import Options
from reshard.model.schema import DataType, Schemas
from reshard.model.tasks import Report
from reshard.model.units import MIB
from reshard.storage.checked_files import CheckedReader

BATCH_BYTES = 4 * MIB  # Smaller batches cost more in Python, and larger ones in memory.
PART_BYTES = 16 * BATCH_BYTES  # A larger text is scanned in parts.
LARGE_MAPPING = 96 * MIB  # A smaller mapped file may stay in memory as a whole.
KEEP_THE_REST = "Download it again, or keep the readable rows with --on-error skip."


@dataclass
class Batch:
    """Some rows of a block, and the bad rows that were left out among them."""

    block: Block
    rows: pa.RecordBatch
    positions: Ints  # Of each row in its file.
    rejects: list[Reject] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Reading:
    """How to read the blocks that a scan has found."""

    options: Options
    schemas: Schemas
    careful: bool  # Use the plainest parser that the format has, to check the fast one.
    report: Report  # For signs of life while a stream is skipped through.


@dataclass
class Scanning:
    """How to describe one file, or the rows of a text that end between two of its bytes."""

    options: Options
    # A format with a summary may parse only samples at `guess`, and parses every row at `plan`.
    # At `deep`, every format decodes every row.
    depth: str
    report: Report
    # Whether a card, or a file of another format, may declare that objects are structs.
    may_need_structs: bool = False
    summary: Summary | None = None  # Shared by the task's files of this format, if it has one.
    index: int = 0  # The file's place in the listing.
    start: int = 0
    stop: int | None = None
    trusted: int | None = None  # Decoded bytes to stop after, when the rest is known to be bad.


@dataclass
class Description:
    """Filled in as a file is read, so that what came before any damage is kept."""

    blocks: list[Block] = field(default_factory=list)
    type: DataType | None = None  # None for a format whose types come from its summary.
    column_bytes: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    first_rejects: list[Reject] = field(default_factory=list)
    lines: int = 0
    first_unparsed: int | None = None  # The first line that a guess did not parse.
    longest_line: int = 0
    largest_nested_chunk: int = 0
    external_media: bool = False


class Reader(Protocol):
    """A module that reads one format. Its functions raise DataError for damage.

    If its texts are laid out in several ways, it also has `inspect(file, head, scanning)`, which
    returns the file with its layout filled in.
    """

    def describe(self, file: SourceFile, scanning: Scanning, found: Description) -> None: ...

    def read(
        self, file: SourceFile, blocks: Sequence[Block], reading: Reading
    ) -> Iterator[Batch]: ...


def open_source(file: SourceFile) -> BinaryIO:
    if file.copy:
        return CheckedReader(file.copy.path, file.copy.size)
    return storage.open_listed(storage.Entry(file.path, file.size, file.stamp))


def open_for_arrow(file: SourceFile, mapped: bool = False) -> pa.NativeFile:
    """A file that pyarrow reads without the interpreter, where it is local."""
    handle = open_source(file)
    if storage.is_remote(file.path) or storage.is_in_archive(file.path):
        return pa.PythonFile(handle, mode="r")
    handle.close()
    return open_local(file.path, mapped)


def open_local(path: str, mapped: bool = False) -> pa.NativeFile:
    if not path.isprintable():  # pyarrow takes only UTF-8 names.
        return pa.PythonFile(open(path, "rb"), mode="r")
    if mapped and os.path.getsize(path) > LARGE_MAPPING:
        with open(path, "rb") as file:
            return pa.BufferReader(pa.py_buffer(map_file(file.fileno())))
    return pa.memory_map(path) if mapped else pa.OSFile(path)


def damage(file: SourceFile, code: str, problem: str, fix: str = KEEP_THE_REST) -> DataError:
    return storage.unusable(storage.show(file.path), code, problem, fix)


def is_decode_error(error: Exception) -> bool:
    """pyarrow reports bad bytes as an OSError too, but one with no errno."""
    if isinstance(error, OSError):
        return error.errno is None
    if isinstance(error, MemoryError):  # One request for 100 GB or more comes from a bad length.
        return re.search(r"alloc of size \d{12}", str(error)) is not None
    return isinstance(error, (pa.ArrowException, UnicodeDecodeError))


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(". ")[:200]
