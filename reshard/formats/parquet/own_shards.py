"""Reading some columns of a finished output's shard, without scanning it first."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.errors import DataError, VerificationError
from reshard.formats.base import first_line, is_decode_error
from reshard.formats.parquet import footer, handle
from reshard.formats.parquet.reader import Opened, opened
from reshard.model.catalog import SourceFile
from reshard.model.manifest import Shard
from reshard.model.options import Options
from reshard.model.tasks import Report
from reshard.storage.hashing import hash_file


def read_shard(
    root: str, shard: Shard, columns: Sequence[str], most_rows: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the shard's rows, in batches of up to `most_rows`."""
    with _opened_shard(root, shard) as source:
        for group in range(len(source.footer.groups)):
            yield from _batches(source, shard, group, columns, most_rows)


def read_positions(
    root: str, shard: Shard, columns: Sequence[str], positions: Sequence[int]
) -> Iterator[pa.RecordBatch]:
    """Yield the rows at these rising positions. Only the row groups that hold them are read."""
    with _opened_shard(root, shard) as source:
        stop = 0
        for group, description in enumerate(source.footer.groups):
            start, stop = stop, stop + description[footer.GROUP_ROWS]
            wanted = np.array(
                positions[bisect_left(positions, start) : bisect_left(positions, stop)]
            )
            batches = _batches(source, shard, group, columns)
            while len(wanted):
                batch = next(batches)
                count = wanted.searchsorted(start + len(batch))
                yield batch.take(arrays.from_numpy(wanted[:count] - start))
                wanted, start = wanted[count:], start + len(batch)


def require_hash(root: str, shard: Shard, report: Report) -> None:
    """Refuse a shard whose bytes are not those that the manifest records."""
    path = _file_of(root, shard).path
    if hash_file(path, report) != shard.xxh3_128:
        raise _damaged(path, "corrupt", "does not have the hash that the manifest records")


def _batches(
    source: Opened, shard: Shard, group: int, columns: Sequence[str], most_rows: int | None = None
) -> Iterator[pa.RecordBatch]:
    rows = min(handle.batch_rows(shard.rows, shard.decoded_bytes), most_rows or shard.rows)
    leaves = [leaf.index for leaf in source.all_leaves if leaf.column in columns]
    index = source.move_to(group)
    yield from handle.batches(source.parquet, index, rows, leaves)


def _file_of(root: str, shard: Shard) -> SourceFile:
    path = storage.join(root, shard.path)
    if not (entry := storage.store_for(path).stat(path)):
        raise _damaged(path, "missing-file", "is missing")
    if entry.size != shard.bytes:
        problem = f"has {entry.size:,} bytes where the manifest says {shard.bytes:,}"
        raise _damaged(path, "corrupt", problem)
    return SourceFile(path, shard.path, entry.size, entry.stamp)


@contextmanager
def _opened_shard(root: str, shard: Shard) -> Iterator[Opened]:
    file = _file_of(root, shard)
    try:
        with opened(file, Options()) as source:
            yield source
    except (DataError, OSError, pa.ArrowException) as error:
        if not isinstance(error, DataError) and not is_decode_error(error):
            raise
        raise _damaged(file.path, "corrupt", f"cannot be read ({first_line(error)})") from None


def _damaged(path: str, code: str, problem: str) -> VerificationError:
    fix = "Repair the output with `reshard verify OUT --against SOURCE --repair`."
    shown = storage.show(path)
    return VerificationError(f"{shown} {problem}.", fix, code=code, path=shown)
