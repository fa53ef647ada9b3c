"""Where shards wait in the work folder, and the tasks and receipts that go with them."""

from reshard import storage
from reshard.columnar.media_cells import Doubts
from reshard.errors import DataError
from reshard.exchange.spill import Bucket
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.manifest import Shard
from reshard.model.plan import ShardPlan
from reshard.model.selection import Selection
from reshard.model.slices import Run

SPILL_PREFIX = "reshard-spill-"


@frozen
class Staging:
    """The folders in which a job works until its shards are moved into the output."""

    output: str
    folder: str
    spill: str
    key: str  # A digest of all that decides their bytes. Receipts are bound to it.

    @classmethod
    def under(cls, output: str, work: str, tmp_dir: str | None, key: str) -> "Staging":
        folder = storage.join(output, work)
        spill = storage.join(tmp_dir or folder, f"{SPILL_PREFIX}{serial.digest(folder)[:16]}")
        return cls(output, folder, spill, key)

    @property
    def segments(self) -> str:
        """Return the folder for the rows that steps store, and for their receipts."""
        return storage.join(self.spill, "segments")

    @property
    def shuffled(self) -> str:
        """Return the folder for the rows that a shuffle spills."""
        return storage.join(self.spill, "shuffle")

    def shard(self, path: str) -> str:
        # The name holds the key, so that a worker which outlived another job cannot replace it.
        return storage.join(self.folder, "shards", f"{_stem(path)}.{self.key[:12]}")

    def entry(self, path: str) -> str:
        return storage.join(self.folder, "receipts", f"{_stem(path)}.{self.key}")


def _stem(path: str) -> str:
    return path.removeprefix("data/").removesuffix(".parquet")


@frozen
class Outcome:
    shard: Shard
    null_rows: int  # The shard's rows in which every column is null.
    doubts: Doubts
    is_reused: bool = False
    is_in_place: bool = False  # An interrupted commit has moved it already.


@frozen
class PlacedBucket:
    """A bucket of a shuffle, with the split's rows, or weight, before it and up to its end."""

    bucket: Bucket
    start: int
    stop: int


@frozen
class WriteTask:
    """Consecutive shards, from runs of source blocks or else from the buckets of a shuffle."""

    shards: tuple[ShardPlan, ...]
    selection: Selection
    staging: Staging
    weight: int | None  # The split's total, if its shards are ranges of weight.
    runs: tuple[Run, ...] = ()
    buckets: tuple[PlacedBucket, ...] = ()


def rows_changed(message: str) -> DataError:
    """Return the error for rows that are not those that the scan counted."""
    fix = "A source or a media file has changed. Run again with --overwrite."
    return DataError(message, fix, code="rows-changed")
