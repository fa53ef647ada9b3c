"""The task that checks shards against their records."""

import errno
import os
from collections.abc import Iterator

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
OTHER_HASH = "does not have the hash that the manifest records"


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


def check(
    root: str, shards: tuple[Shard, ...], columns: DataType, level: str, report: Report
) -> list[Fault]:
    schema, faults = to_schema(columns), []
    for shard in shards:
        report(0)
        try:
            faults.append(_fault(storage.join(root, shard.path), shard, schema, level, report))
        except OSError as error:
            if error.errno not in _UNREADABLE:
                raise
            problem = f"cannot be read: {os.strerror(error.errno)}"
            faults.append(Fault(shard.path, "corrupt", problem))
    return [fault for fault in faults if fault]


def _fault(path: str, shard: Shard, schema: pa.Schema, level: str, report: Report) -> Fault | None:
    digest = None if level == "structure" else hash_file(path, report)
    with open_shard(path) as source:
        if fault := size_fault(shard, source.size(), digest):
            return fault
        if digest not in (None, shard.xxh3_128):
            return Fault(shard.path, "corrupt", OTHER_HASH, digest)
        problem = _content_problem(source, shard, schema, level, report)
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


def open_shard(path: str) -> pa.NativeFile:
    if storage.is_remote(path):
        return pa.PythonFile(storage.store_for(path).open(path), mode="r")
    return open_local(path)


def decoded(source: pa.NativeFile, shard: Shard) -> Iterator[pa.RecordBatch]:
    footer = Footer.read(source)
    parquet, metadata = open_parquet(source, footer), footer.metadata
    for index in range(metadata.num_row_groups):
        at_once = batch_rows(shard.rows, shard.decoded_bytes, metadata.num_columns)
        for batch in group_batches(source, footer, parquet, index, at_once):
            batch.validate(full=True)
            yield batch
