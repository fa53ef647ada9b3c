"""The task that checks shards against their records."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from reshard import storage
from reshard.columnar.hashing import Fingerprint
from reshard.columnar.types import to_schema
from reshard.formats.base import first_line, is_decode_error, open_local
from reshard.formats.parquet.footer import Footer
from reshard.formats.parquet.handle import batch_rows, open_parquet
from reshard.formats.parquet.pacing import group_batches
from reshard.model.frozen import frozen
from reshard.model.manifest import Shard
from reshard.model.schema import DataType
from reshard.model.tasks import Report
from reshard.storage.hashing import hash_file

# These errors concern one file, as a bad sector does, so the other shards are still checked.
_UNREADABLE = (errno.EIO, errno.EBADMSG, errno.EACCES)


@frozen
class Checking:
    root: str
    shards: tuple[Shard, ...]
    schema: DataType
    level: str


@frozen
class Fault:
    path: str  # Relative to the output.
    code: str
    problem: str  # The rest of a sentence that starts with the path.
    xxh3_128: str | None = None  # The file's present hash, if it is known.


def size_fault(shard: Shard, size: int, digest: str | None = None) -> Fault | None:
    if size == shard.bytes:
        return None
    problem = f"has {size:,} bytes where the manifest says {shard.bytes:,}"
    return Fault(shard.path, "truncated" if size < shard.bytes else "corrupt", problem, digest)


def check(request: Checking, report: Report) -> list[Fault]:
    schema = to_schema(request.schema)
    faults = (_check(request, shard, schema, report) for shard in request.shards)
    return [fault for fault in faults if fault]


def _check(request: Checking, shard: Shard, schema: pa.Schema, report: Report) -> Fault | None:
    report(0)
    try:
        return _fault(request, shard, schema, report)
    except OSError as error:
        if error.errno not in _UNREADABLE:
            raise
        return Fault(shard.path, "corrupt", f"cannot be read: {os.strerror(error.errno)}")


def _fault(request: Checking, shard: Shard, schema: pa.Schema, report: Report) -> Fault | None:
    path = storage.join(request.root, shard.path)
    digest = None if request.level == "structure" else hash_file(path, report)
    with open_shard(path) as source:
        if fault := size_fault(shard, source.size(), digest):
            return fault
        if digest not in (None, shard.xxh3_128):
            problem: str | None = "does not have the hash that the manifest records"
        else:
            problem = _content_problem(source, shard, schema, request.level, report)
    return Fault(shard.path, "corrupt", problem, digest) if problem else None


def _content_problem(
    source: pa.NativeFile, shard: Shard, schema: pa.Schema, level: str, report: Report
) -> str | None:
    try:
        footer = Footer.read(source)
        if (rows := footer.metadata.num_rows) != shard.rows:
            return f"has {rows:,} rows where the manifest says {shard.rows:,}"
        if not open_parquet(source, footer).schema_arrow.equals(schema):
            return "has another schema than the manifest records"
        if level == "rows" and _fingerprint(source, shard, report) != shard.fingerprint:
            return "decodes to other values than were written"
    except EOFError:
        return "has no Parquet footer"
    except Exception as error:
        if not is_decode_error(error):
            raise
        return f"does not decode: {first_line(error)}"
    return None


def _fingerprint(source: pa.NativeFile, shard: Shard, report: Report) -> str:
    fingerprint = Fingerprint()
    for batch in decoded(source, shard):
        fingerprint.update(batch)
        report(0)
    return fingerprint.hexdigest()


@contextmanager
def open_shard(path: str) -> Iterator[pa.NativeFile]:
    is_remote = storage.is_remote(path)
    with (
        pa.PythonFile(storage.store_for(path).open(path), mode="r")
        if is_remote
        else open_local(path) as source
    ):
        yield source


def decoded(source: pa.NativeFile, shard: Shard) -> Iterator[pa.RecordBatch]:
    footer = Footer.read(source)
    parquet, metadata = open_parquet(source, footer), footer.metadata
    for index in range(metadata.num_row_groups):
        at_once = batch_rows(shard.rows, shard.decoded_bytes, metadata.num_columns)
        for batch in group_batches(source, footer, parquet, index, at_once):
            batch.validate(full=True)
            yield batch
