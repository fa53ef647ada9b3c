"""Reading a group of image, audio or video files, each of which is one row with its captions."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar.types import to_arrow
from reshard.formats import blocks as blocking
from reshard.formats.base import BATCH_BYTES, Batch, Description, Reading, Scanning
from reshard.formats.rejects import SHOWN_REJECTS
from reshard.formats.webdataset import fields
from reshard.formats.webdataset.samples import Sample
from reshard.formats.webdataset.summary import Summary
from reshard.model.catalog import Block, Member, SourceFile
from reshard.model.columns import Columns
from reshard.model.formats import CAPTIONED_MEDIA
from reshard.model.media import LABEL, LARGEST_CELL, as_text, media_type
from reshard.model.options import Options
from reshard.model.schema import STRING, struct
from reshard.model.units import show_size
from reshard.storage.archive_index import MARK

_ROW_OVERHEAD = 16  # The offsets of a cell's bytes and path, and a label.


def describe(file: SourceFile, scanning: Scanning, found: Description) -> None:
    """The label is described as text. The scanner gives it the classes of all the groups."""
    options, media = scanning.options, file.media.lower()
    columns = {media: media_type(file.media)} | ({LABEL: STRING} if file.has_classes else {})
    found.column_bytes = Counter(dict.fromkeys(columns, 0) | {media: file.size})
    samples = [_sample(file, member, _problem(member, options)) for member in file.members]
    if isinstance(scanning.summary, Summary):
        for name, kind in columns.items():
            scanning.summary.see(name, kind)
        _add_captions(file.members, samples, scanning.summary.column_of)
        fields.learn(file, samples, scanning, found)
    else:
        found.type = struct(columns)
        found.first_rejects = fields.rejects(samples, 0)[:SHOWN_REJECTS]
    rest = np.array([sample.decoded + _ROW_OVERHEAD for sample in samples])
    sizes = rest + [max(0, member.size) + len(member_name(file, member)) for member in file.members]
    start, kept = 0, sizes if Columns(options).is_read(media) else rest
    for count, _ in blocking.size_runs_of(sizes, BATCH_BYTES):
        good = [row for row in range(start, start + count) if not samples[row].problem]
        block = Block(start, start + count, start, count, 0, 0, count - len(good))
        blocking.append(found.blocks, blocking.sized(block, kept[good], options), options)
        start += count
    scanning.report(file.size)


def read(file: SourceFile, blocks: Sequence[Block], reading: Reading) -> Iterator[Batch]:
    options = reading.options
    maker = fields.ColumnMaker(file, reading) if file.format == CAPTIONED_MEDIA else None
    for block in blocks:
        sizes = np.array([max(0, member.size) for member in file.members[block.start : block.stop]])
        start, has_bad = block.start, block.rejected > 0
        for count, _ in blocking.size_runs_of(sizes, BATCH_BYTES):
            members, captions = file.members[start : start + count], {}
            samples = [_sample(file, m, _problem(m, options) if has_bad else None) for m in members]
            if maker:
                _add_captions(members, samples, lambda suffix: maker.column_of(suffix)[0])
                captions = maker.columns(samples, start, has_bad)
            good = [index for index, sample in enumerate(samples) if not sample.problem]
            rows = pa.record_batch(_columns(file, [members[i] for i in good], options) | captions)
            reading.report(0)
            yield Batch(
                block, rows, np.array(good, np.int64) + start, fields.rejects(samples, start)
            )
            start += count


def _sample(file: SourceFile, member: Member, problem: str | None) -> Sample:
    path = member_name(file, member)
    return Sample(path.rpartition(".")[0], 0, problem=problem, detail=path)


def _add_captions(
    members: Sequence[Member], samples: list[Sample], column_of: Callable[[str], str]
) -> None:
    entries = [_entry(caption) for member in members for _, caption in member.captions]
    contents = iter(storage.read_all(entries))
    for member, sample in zip(members, samples, strict=True):
        for suffix, caption in member.captions:
            sample.add(column_of(suffix), caption.size, partial(bytes, next(contents)), True)


def _columns(file: SourceFile, members: list[Member], options: Options) -> dict[str, pa.Array]:
    columns = {}
    if Columns(options).is_read(file.media.lower()):
        contents = pa.array(storage.read_all(list(map(_entry, members))), pa.binary())
        paths = pa.array([member_name(file, member) for member in members], pa.string())
        kinds = list(to_arrow(media_type(file.media)))
        columns[file.media.lower()] = pa.StructArray.from_arrays([contents, paths], fields=kinds)
    if file.has_classes:
        columns[LABEL] = pa.array([m.label and as_text(m.label) for m in members], pa.string())
    return columns


def _entry(member: Member) -> storage.Entry:
    return storage.Entry(member.path, member.size, member.stamp)


def member_name(file: SourceFile, member: Member) -> str:
    """Return the file's path inside its archive, or else below its source."""
    if storage.is_in_archive(member.path):
        return as_text(member.path.rpartition(f"{MARK}/")[2])
    # The root of a web address has no password and no query.
    path = storage.show(member.path) if storage.is_web(member.path) else member.path
    return as_text(path[len(file.root) :].lstrip("/"))


def _problem(member: Member, options: Options) -> str | None:
    if member.size <= 0:
        return "its file is a link to what is missing" if member.size else "its file is empty"
    if member.size > LARGEST_CELL:
        return f"its file is over the limit of {show_size(LARGEST_CELL)} for one value"
    if options.on_error == "skip" and storage.is_in_archive(member.path):
        try:  # Only reading a zip's member shows whether it matches its checksum.
            storage.read_all([_entry(member)])
        except storage.BadBytes:
            return "its file is corrupt in its archive"
    return None
