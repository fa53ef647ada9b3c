"""Reading a little of an output or a source, in this process."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from reshard.caching.cache import Cache
from reshard.engine.pipeline import Pipeline
from reshard.errors import DataError, Finding
from reshard.formats.parquet.own_shards import read_shard
from reshard.model.catalog import Listing, SourceFile
from reshard.model.manifest import Manifest
from reshard.model.options import Options, options_of
from reshard.model.selection import selection_for
from reshard.model.tasks import Event, Task
from reshard.model.units import MIB
from reshard.output.folder import OutputFolder
from reshard.runtime.executors.entry import run_task
from reshard.runtime.progress import Display
from reshard.runtime.runner import JobRunner
from reshard.scanner.catalog import build_catalog, errors_of
from reshard.steps.columns.media import embedded

T = TypeVar("T")

SAMPLE_BYTES = 32 * MIB  # About so much of a dataset is read for a sample, over all its splits.
FEWEST_FILES, MOST_FILES = 4, 256  # A sample has so many files of each split, if there are any.


def spread(items: Sequence[T], count: int) -> list[T]:
    """Choose `count` items at even distances, starting with the first."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _spread_within(items: Sequence[T], size: int, budget: int) -> list[T]:
    """Choose as many files as fit the budget. `size` is that of them all."""
    return spread(items, max(FEWEST_FILES, min(MOST_FILES, len(items) * budget // max(1, size))))


def _up_to_bytes(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        if (size := size - batch.nbytes) <= 0:
            return


class Output:
    """A finished output. Only the shards and columns that are asked for are opened."""

    def __init__(self, folder: OutputFolder, manifest: Manifest) -> None:
        self.folder, self.manifest, self.schema = folder, manifest, manifest.schema
        self.rows = {name: split.rows for name, split in manifest.splits.items()}

    def first(self, split: str, columns: Sequence[str], count: int) -> Iterator[pa.RecordBatch]:
        """Yield the first `count` rows of a split."""
        shards = self.manifest.splits[split].shards
        batches = (b for s in shards for b in read_shard(self.folder.root, s, columns, count))
        while count > 0 and (batch := next(batches, None)) is not None:
            yield batch.slice(0, count)
            count -= len(batch)

    def sample(self, split: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the first rows of some files from all over a split. A small split comes whole."""
        shards, budget = self.manifest.splits[split].shards, SAMPLE_BYTES // len(self.rows)
        size = sum(shard.decoded_bytes for shard in shards)
        chosen = _spread_within(shards, size, budget)
        for shard in chosen:
            share = 2 * budget if size <= budget else budget // len(chosen)
            yield from _up_to_bytes(read_shard(self.folder.root, shard, columns), share)

    def for_counting(self, split: str, column: str) -> Iterator[pa.RecordBatch]:
        """Yield all of one column. A source gives only its sample."""
        for shard in self.manifest.splits[split].shards:
            yield from read_shard(self.folder.root, shard, [column])


class _InThisProcess:
    """An executor for tasks that take less time than a worker needs to start."""

    def run(self, tasks: Sequence[Task]) -> Generator[Event, None, None]:
        for index, task in enumerate(tasks):
            yield run_task(index, task, lambda _: None)


def count_files(files: Sequence[SourceFile]) -> int:
    """A group of media files counts as all its members."""
    return sum(len(file.members) if file.media else 1 for file in files)


def _for_show(finding: Finding) -> Finding:
    """Say so where a finding advises an option that `show` does not take."""
    own = {option.flag for option in options_of("show")}
    if own.issuperset(re.findall(r"(?<!\S)--[a-z-]+", finding.fix)):
        return finding
    return replace(finding, fix=f"When converting: {finding.fix}")


def _limited(file: SourceFile, limit: int) -> SourceFile:
    """Media files are taken from all over their group, which is sorted by class."""
    if file.media and file.size > limit:
        members = tuple(spread(file.members, max(16, len(file.members) * limit // file.size)))
        file = file.but(members=members, size=sum(max(0, each.size) for each in members))
    return file.but(xxh3_128=None, scan_limit=limit)


class SampledSource:
    """Any source. The start of a few files is scanned, and stands for the whole."""

    def __init__(self, listing: Listing, options: Options, media_root: str | None) -> None:
        self.files: dict[str, list[SourceFile]] = {}
        for file in sorted(listing.files, key=lambda file: file.split != "train"):
            self.files.setdefault(file.split, []).append(file)
        self._budget, self._media_root = SAMPLE_BYTES // len(self.files), media_root
        chosen = tuple(file for files in self.files.values() for file in self._chosen(files))
        runner = JobRunner(_InThisProcess(), 1, float("inf"), Display(False))
        catalog = build_catalog(replace(listing, files=chosen), options, Cache(runner), "plan")
        if not catalog.splits or not catalog.schemas.read.fields:
            raise DataError.of([*map(_for_show, errors_of(catalog) or catalog.findings)])
        self._catalog = replace(catalog, options=replace(options, on_error="skip"))
        self.schema = catalog.schemas.output
        self.rows = {name: self._estimate(name) for name in catalog.splits}
        # Damage does not stop a look at the rows that can be read.
        self.findings: tuple[Finding, ...] = tuple(
            replace(finding, severity="warning") if finding.severity == "error" else finding
            for finding in map(_for_show, catalog.findings)
        )

    def is_estimated(self, split: str) -> bool:
        scanned = self._catalog.splits[split]
        is_whole = all(file.scanned_share == 1 for file in scanned)
        return not is_whole or count_files(scanned) < count_files(self.files[split])

    def _chosen(self, files: list[SourceFile]) -> list[SourceFile]:
        chosen = _spread_within(files, sum(file.size for file in files), self._budget)
        size = sum(file.size for file in chosen) or 1
        # Each file's part of the budget follows its size, so that a small source is read whole.
        return [_limited(file, max(MIB, self._budget * file.size // size)) for file in chosen]

    def _estimate(self, split: str) -> int:
        scanned = self._catalog.splits[split]
        if self.is_estimated(split) and all(file.media for file in self.files[split]):
            return count_files(self.files[split])
        rows = sum(file.rows / file.scanned_share for file in scanned)
        sizes = (sum(file.size for file in files) or 1 for files in (self.files[split], scanned))
        return round(rows * next(sizes) / next(sizes))

    def first(self, split: str, columns: Sequence[str], count: int) -> Iterator[pa.RecordBatch]:
        pipeline = Pipeline(selection_for(self._catalog, split))
        kinds = {name: self.schema.columns[name] for name in columns}
        files = (file for file in self._catalog.splits[split] if file.rows)
        parts = (rows for file in files for rows in pipeline.rows(file, file.blocks))
        while count > 0 and (rows := next(parts, None)) is not None:
            wanted = rows.slice(0, min(count, len(rows)))
            for part in embedded(wanted, kinds, self._media_root, pipeline.context):
                yield part.batch.select(columns)
                count -= len(part)

    def sample(self, split: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        pipeline = Pipeline(selection_for(self._catalog, split))
        for file in (file for file in self._catalog.splits[split] if file.rows):
            batches = (rows.batch for rows in pipeline.rows(file, file.blocks))
            for batch in _up_to_bytes(batches, 4 * (file.scan_limit or MIB)):
                yield batch.select(columns)

    def for_counting(self, split: str, column: str) -> Iterator[pa.RecordBatch]:
        return self.sample(split, [column])


# Both have `schema`, `rows` by split, and the same ways to read.
Previewed = Output | SampledSource
