"""The set of the documents that some earlier outputs hold, as a bit for each row of their sources.

The rows of all those sources are numbered end to end. The numbers of the outputs' origins go
through the exchange, and each bucket becomes one file of bits.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.tokens import integers
from reshard.engine.masks import Masks
from reshard.engine.segments import read_shared
from reshard.engine.sharing import TASK_BYTES
from reshard.engine.step import Dataset
from reshard.errors import UsageError
from reshard.exchange import levels, spill
from reshard.exchange.spill import Bucket, Spilled
from reshard.formats.parquet.own_shards import read_shard
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.manifest import Manifest, Shard
from reshard.model.row_origins import OriginFile, origin_columns, origin_files
from reshard.model.slices import MOST_FILES, in_groups
from reshard.model.tasks import Report, task_of
from reshard.model.units import MIB

NOT_HELD = -1  # It stands for the number of a row whose file no earlier output has read.
_BITS_IN_FILE = 2**23
Starts = dict[tuple[str, int], int]  # By a file's content, the number of its first row.


@frozen
class OriginNumbers:
    """It numbers the rows to which one output's origins point."""

    output: str  # Its folder.
    columns: tuple[str, ...]
    # By a file's name, the source and the first number of each file that has this name.
    starts: dict[str, list[tuple[str | None, int]]]

    @classmethod
    def of(
        cls, output: str, columns: Iterable[str], files: Iterable[OriginFile], starts: Starts
    ) -> "OriginNumbers":
        by_name = defaultdict(list)
        for file in files:
            by_name[file.file].append((file.source, starts.get(file.content, NOT_HELD)))
        return cls(output, tuple(columns), dict(by_name))

    def numbers(self, batch: pa.RecordBatch) -> list[Ints]:
        """Return the numbers in each column in which every row has a known origin."""
        found = [own for name in self.columns if (own := self._numbers(batch[name])) is not None]
        if not found:
            raise UsageError(
                f"--after cannot tell which documents {storage.show(self.output)} holds: some have "
                "no origin, one that --map has lost, or a file name that two sources share.",
                "Make it again from its first sources, with --source-column.",
                code="no-origins",
            )
        return found

    def _numbers(self, column: pa.Array) -> Ints | None:
        origins = column.flatten() if arrays.is_list(column.type) else column
        fields = dict(zip(origins.type.names, origins.flatten(), strict=True))
        if column.null_count or fields["file"].null_count or fields["row"].null_count:
            return None
        files = fields["file"].dictionary_encode()
        sources = fields.get("source", pa.nulls(len(origins), pa.string()))
        sources = sources.dictionary_encode(null_encoding="encode")
        file_names, source_names = files.dictionary.to_pylist(), sources.dictionary.to_pylist()
        pairs = integers(sources.indices) * len(file_names) + integers(files.indices)
        distinct, indices = np.unique(pairs, return_inverse=True)
        starts = [
            self._start(source_names[pair // len(file_names)], file_names[pair % len(file_names)])
            for pair in distinct.tolist()
        ]
        if None in starts:
            return None
        firsts = np.array(starts, np.int64)[indices]
        return np.where(firsts == NOT_HELD, NOT_HELD, firsts + integers(fields["row"]))

    def _start(self, source: str | None, file: str) -> int | None:
        candidates = self.starts.get(file, [])
        starts = {start for _, start in candidates}
        if len(starts) > 1:
            starts = {start for name, start in candidates if name == source}
        return starts.pop() if len(starts) == 1 else None


def write_bits(outputs: dict[str, Manifest], starts: Starts, data: Dataset) -> str:
    """Write the files of bits, and return how their paths start."""
    senders = []
    for root, manifest in outputs.items():
        columns, files = origin_columns(manifest.schema), origin_files(manifest.steps)
        numbers = data.share(serial.encode(OriginNumbers.of(root, columns, files, starts)))
        groups = in_groups(manifest.shards, lambda shard: shard.bytes, TASK_BYTES, MOST_FILES)
        senders += [task_of(send_origins, (numbers, own), own[0].path) for own in groups]
    path = data.cache.own_entry([[each.shards for each in outputs.values()], [*starts.items()]])
    rows, runner = sum(count for _, count in starts), data.cache.runner
    edges, size = [*range(0, rows, _BITS_IN_FILE), rows], rows * spill.ROW_OVERHEAD
    exchange = levels.Exchange(f"{path}.spill", edges, size, "after")
    with levels.exchanged(exchange, senders, runner) as buckets:
        tasks = [task_of(gather_bits, (path, *each), "the origins") for each in enumerate(buckets)]
        runner.run("after", tasks, str)
    return path


def send_origins(numbers_path: str, shards: tuple[Shard, ...], report: Report) -> Iterator[Spilled]:
    origins = serial.decode(OriginNumbers, read_shared(numbers_path))
    for shard in shards:
        for batch in read_shard(origins.output, shard, origins.columns):
            places = np.concatenate(origins.numbers(batch))
            places = places[places != NOT_HELD]
            yield Spilled(pa.nulls(len(places)), places, np.ones_like(places))


def gather_bits(path: str, index: int, bucket: Bucket, report: Report) -> str:
    parts = spill.in_parts(bucket, 32 * MIB, report)
    return held_documents(path).write(index, (part.places for part in parts))


def held_documents(path: str) -> Masks:
    return Masks(path, _BITS_IN_FILE)
