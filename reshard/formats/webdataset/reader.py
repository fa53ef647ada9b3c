"""Describing and reading a WebDataset tar."""

import re
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.errors import DataError, Finding
from reshard.formats import blocks as blocking
from reshard.formats.base import (
    BATCH_BYTES,
    Batch,
    Description,
    Reading,
    Scanning,
    damage,
    open_source,
)
from reshard.formats.rejects import SHOWN_REJECTS
from reshard.formats.webdataset import fields
from reshard.formats.webdataset.samples import KEY, URL, Sample, samples, suffix_named
from reshard.formats.webdataset.summary import Summary
from reshard.model.catalog import Block, SourceFile
from reshard.model.columns import Columns
from reshard.model.media import as_text
from reshard.model.schema import MAX_COLUMNS, STRING
from reshard.model.units import counted, listed
from reshard.storage.archives import reader_at
from reshard.storage.tars import Tar

_BATCH_SAMPLES = 2000
_REMEMBERED_KEYS = 100_000
_MIDDLE = re.compile(r"(?s)(?:(.*?)\.)??([^.]*(?:\.(?:gz|zst|bz2|xz))?)")
_WORDS = re.compile(r"([\d-]*[^\W\d][\w-]*(\.|\Z))*")


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    summary, key_ends = scanning.summary, scanning.options.key_ends
    assert isinstance(summary, Summary)
    summary.see(KEY, STRING)
    summary.see(URL, STRING)
    left_out: Counter[str] = Counter()
    order, found.column_bytes = _Order(file, key_ends), Counter({KEY: 0, URL: 0})
    column_of = cache(lambda suffix: (summary.column_of(suffix), False))

    def leave_out(name: str) -> None:
        left_out[repr(name) if len(left_out) < SHOWN_REJECTS else "others"] += 1

    with open_source(file) as handle:
        reported = 0
        for batch in _batches(samples(_tar(file, handle), 0, key_ends, column_of, leave_out)):
            order.check(batch)
            _describe_batch(file, batch, scanning, found)
            scanning.report(max(0, handle.tell() - reported))
            reported = max(reported, handle.tell())
    if left_out:
        path, names = storage.show(file.path), listed(list(left_out), len(left_out))
        message = f"{path} has {counted(left_out.total(), 'file')} in no sample, left out: {names}."
        fix = "A sample's files are regular files named KEY.SUFFIX, with no key such as __meta__."
        found.findings.append(Finding("stray-file", "warning", message, fix, path))


def _describe_batch(
    file: SourceFile, batch: list[Sample], scanning: Scanning, found: Description
) -> None:
    first = found.lines
    fields.learn(file, batch, scanning, found)
    is_read = cache(Columns(scanning.options).is_read)
    sizes = []
    for sample in (sample for sample in batch if not sample.problem):
        size = len(sample.key) + len(file.name) + 8
        for name, length in sample.sizes.items():
            path = len(sample.key) + len(name) + 5 if suffix_named(name).kind in fields.MEDIA else 0
            size += length + path + 8 if is_read(name) else 0
        sizes.append(size)
    if len(found.column_bytes) > MAX_COLUMNS:
        problem = f"has over {MAX_COLUMNS:,} suffixes, each of which would be a column"
        fix = "If the dots in its names are a part of the keys, add --key-ends last-dot."
        raise damage(file, "unsupported-type", problem, fix)
    rejected = len(batch) - len(sizes)
    block = Block(batch[0].start, batch[-1].start + 1, first, len(batch), 0, 0, rejected)
    block = blocking.sized(block, np.array(sizes, np.int64), scanning.options)
    blocking.append(found.blocks, block, scanning.options)


class _Order:
    """Refuses a tar whose names or order would give partial rows, or two samples in one row."""

    def __init__(self, file: SourceFile, key_ends: str | None) -> None:
        self._file, self._key_ends = file, key_ends
        self._suffixes: OrderedDict[str, tuple[str, ...]] = OrderedDict()
        self._first: Sample | None = None

    def check(self, batch: list[Sample]) -> None:
        for sample in (sample for sample in batch if not sample.problem):
            first = self._first = self._first or sample
            if not self._key_ends and (name := _doubtful_name(sample, first)):
                problem = f"has names such as {name!r}, whose dots may be a part of the key"
                fix = (
                    "If they are, add --key-ends last-dot. If all that follows the first dot names "
                    "a column, add --key-ends first-dot."
                )
                raise damage(self._file, "unsupported-format", problem, fix)
            earlier = self._suffixes.get(sample.key.lower())
            if earlier and sample.sizes.keys().isdisjoint(earlier):
                problem = f"has the files of the sample {sample.key!r} in separate places"
                fix = "Spell its key alike in all of them, and make the tar with `tar --sort=name`."
                raise damage(self._file, "unsupported-format", problem, fix)
            self._suffixes[sample.key.lower()] = _shared(tuple(sample.sizes))
            if len(self._suffixes) > _REMEMBERED_KEYS:
                self._suffixes.popitem(last=False)


def _doubtful_name(sample: Sample, first: Sample) -> str | None:
    """Return the name of a file whose suffix seems to hold a part of its key."""
    if suffix := _odd_suffix(tuple(sample.sizes)):
        return f"{sample.key}.{suffix}"
    if sample.sizes.keys().isdisjoint(first.sizes):
        for each in (sample, first):
            if all(_parts(suffix)[0] for suffix in each.sizes):
                return f"{each.key}.{next(iter(each.sizes))}"
    return None


@lru_cache(maxsize=64)
def _odd_suffix(suffixes: tuple[str, ...]) -> str | None:
    """Return a suffix such as `2.png`, if its middle is no word and has every kind of file."""
    parts = set(map(_parts, suffixes))
    kinds = {kind for _, kind in parts}
    for suffix in suffixes:
        middle = _parts(suffix)[0]
        if not _WORDS.fullmatch(middle) and all((middle, kind) in parts for kind in kinds):
            return suffix
    return None


def _parts(suffix: str) -> tuple[str, str]:
    """Split `left.json.gz` into `left` and `json.gz`."""
    match = _MIDDLE.fullmatch(suffix)
    assert match
    return match[1] or "", match[2]


@lru_cache(maxsize=64)
def _shared(suffixes: tuple[str, ...]) -> tuple[str, ...]:
    """Return one object for equal tuples, so that remembering many takes little memory."""
    return suffixes


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    maker, key_ends = fields.ColumnMaker(file, reading), reading.options.key_ends
    column_of = cache(maker.column_of)
    with open_source(file) as handle:
        tar, stream, row = _tar(file, handle), iter(list[Sample]()), None
        for block in blocks:
            if block.first != row:
                stream = samples(tar, block.start, key_ends, column_of, lambda _: None)
            row = block.first
            for batch in _batches(islice(stream, block.records)):
                columns = maker.columns(batch, row, block.rejected > 0)
                good = [index for index, sample in enumerate(batch) if not sample.problem]
                columns[KEY] = pa.array([batch[index].key for index in good], pa.string())
                columns[URL] = pa.array([as_text(file.name)] * len(good), pa.string())
                reading.report(0)
                positions = np.array(good, np.int64) + row
                yield Batch(block, pa.record_batch(columns), positions, fields.rejects(batch, row))
                row += len(batch)
            if row != block.first + block.records:
                raise storage.changed(storage.show(file.path))


def _tar(file: SourceFile, handle: BinaryIO) -> Tar:
    return Tar(reader_at(handle), file.size, file.codec, storage.show(file.path))


def _batches(stream: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Yield a few samples at a time. Those before any damage are yielded before it is raised."""
    batch: list[Sample] = []
    size = 0
    try:
        for sample in stream:
            batch.append(sample)
            size += sum(sample.sizes.values())
            if size >= BATCH_BYTES or len(batch) >= _BATCH_SAMPLES:
                yield batch
                batch, size = [], 0
    except DataError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
