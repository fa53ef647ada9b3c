"""The files of a dataset, with their blocks, their splits and one schema."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import msgspec

from reshard.errors import Finding
from reshard.model.formats import (
    CAPTIONED_MEDIA,
    MEDIA_FILES,
    has_compression_suffix,
    suggested_format,
)
from reshard.model.frozen import frozen
from reshard.model.history import EarlierOutput, ListedShard, Reuse, StepCount
from reshard.model.options import Options
from reshard.model.origins import Origin
from reshard.model.packing import Packing
from reshard.model.schema import DataType, Schemas
from reshard.model.units import MIB

_GIANT_BLOCK = 128 * MIB


class Block(NamedTuple):
    """The unit of reading: a Parquet row group, some Arrow batches or a run of lines."""

    start: int  # The format's own address, such as a byte offset or a row group's number.
    stop: int
    first: int  # The position of its first row in the source file, counted from 0.
    records: int  # The rows that it spans in the source file.
    rows: int  # The rows that it gives to this split, after the steps.
    bytes: int  # The estimated decoded size of those rows.
    rejected: int = 0  # The rows that its reader rejects.
    weight: int = 0  # The total weight of its rows, where the catalog weighs them.
    heaviest: int = 0  # The weight of its heaviest row.
    # For each step that numbers rows, its name and the rows that come before this block there.
    offsets: tuple[tuple[str, int], ...] = ()
    # Runs of (rows, bytes) that add up to the block's. It is empty where only totals are known.
    size_runs: tuple[tuple[int, int], ...] = ()
    line: int = 0  # In a text file, the number of the line at `start`.
    skippable: int = 0  # The bytes in those Parquet columns that a reader can enter at any page.

    def offset_for(self, step: str) -> int:
        return dict(self.offsets)[step]

    def with_rows(self, rows: int) -> "Block":
        """Estimate the block's sizes if it gave so many rows, taken evenly from all over it."""
        if rows == self.rows:
            return self
        runs = self.size_runs or ((self.rows, self.bytes),)
        edges = [edge * rows // self.rows for edge in accumulate((n for n, _ in runs), initial=0)]
        kept = tuple(
            (high - low, size * (high - low) // count)
            for (low, high), (count, size) in zip(pairwise(edges), runs, strict=True)
            if high > low
        )
        block = self._replace(rows=rows, bytes=sum(size for _, size in kept))
        return block._replace(size_runs=kept if kept[1:] else (), weight=self.weight if rows else 0)

    def padded(self, extra: int, least: int = 0) -> "Block":
        """Add `extra` bytes to each row, and have each take at least `least` on average."""
        runs = self.size_runs or ((self.rows, self.bytes),)
        runs = tuple((rows, max(size + rows * extra, rows * least)) for rows, size in runs)
        total = sum(size for _, size in runs)
        return self._replace(bytes=total, size_runs=runs if self.size_runs else ())


@dataclass(frozen=True, slots=True)
class Member:
    """A file that is read as a part of another: a media file, or data that indices select."""

    path: str
    size: int
    stamp: str
    label: str | None = None  # The class of a media file.
    captions: "tuple[tuple[str, Member], ...]" = ()  # The files beside it, each with its column.
    split: str = ""  # Set where the media that one metadata file names lie in several splits.


@frozen
class Table:
    """How a CSV file is laid out."""

    delimiter: str
    quote: str | None
    names: tuple[str, ...]
    start: int  # The offset of the text below the header, once that is UTF-8.
    line: int  # The number of the line there.
    has_escapes: bool = False  # Whether a backslash escapes quotes inside quotes.
    pads_rows: bool = False  # Whether a row may leave off its last cells.


@frozen
class LocalCopy:
    """The text of a compressed or remote file, as plain UTF-8 that tasks can enter anywhere."""

    path: str
    size: int


class SourceFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A data file. It is a Struct, since a job may copy and serialise a million of them."""

    # These fields are known from the listing, before the file is opened.
    path: str  # Absolute, or a URL.
    name: str  # Relative to its source, and the same wherever the source lies.
    size: int
    stamp: str  # Changes when the content does: a modification time or an ETag.
    # Under --cache, a hash that changes whenever its rows may have. It is empty if that is unknown.
    version: str = ""
    split: str = "train"
    source: str = ""  # The name of its source, where `--mix` or a spec names the sources.
    root: str = ""  # The folder under which media paths may be read.
    # The columns that Hive folders such as `lang=en` give to every row.
    constants: dict[str, str | None] = msgspec.field(default_factory=dict)
    # Set where this file holds `save_to_disk` indices, or stands for a group of media files.
    members: tuple[Member, ...] = ()
    media: str = ""  # The feature, such as Image, of a media folder's group or metadata file.
    has_classes: bool = False  # Whether its rows have labels that come from folders.
    # A metadata file's media, or a group's captions. Only the listing holds them.
    named_files: tuple[Member, ...] = ()
    # The archives that hold some of those, each after a prefix that a row's name for them may have.
    archives: tuple[tuple[str, str], ...] = ()
    is_compressed_member: bool = False  # Whether it lies compressed in an archive.
    xxh3_128: str | None = None  # Set for a shard of our own, from its manifest.
    content_hash: str | None = None  # Set for a spool of data in memory, which it identifies.
    listed: ListedShard | None = None  # Set for a shard of our own, unless a layout remade it.
    is_remainder: bool = False  # A layout sets it on train's last files, to have them held out.
    rows_key: str | None = None  # The key of a JSON file's list of rows: `--field`, or a card's.
    # The fields of `Options` that a dataset card sets for a CSV or plain text file.
    card_options: dict[str, Any] | None = None
    scan_limit: int | None = None  # For a sample: the scan may stop after so many decoded bytes.
    # These fields are known once the file has been scanned.
    scanned_share: float = 1  # About the share of the file that its blocks cover.
    format: str = ""  # The name of a record in `model.formats`.
    codec: str | None = None  # The compression of the whole file: gzip, zstd, bz2 or xz.
    encoding: str = "utf-8"
    # Of JSON: lines, documents, array, or strings for an array of any values.
    layout: str = "lines"
    table: Table | None = None  # Set for a CSV file that has a header.
    blocks: tuple[Block, ...] = ()
    longest_line: int = 0
    largest_nested_chunk: int = 0  # Decoded bytes of a nested column in one Parquet row group.
    lost: str | None = None  # Why the rest of the file, after its blocks, cannot be read.
    has_media_paths: bool = False  # Whether a media cell may hold a path and no bytes.
    copy: LocalCopy | None = None  # Set where its text is read from the work folder instead.

    # Set where the rows are stored in the work folder. The blocks then lie in that segment.
    segment: str | None = None
    steps_done: int = 0  # How many of the steps the stored rows have been through.
    # It is False once a --map has changed the number of rows, so that no row's position is known.
    has_positions: bool = True
    # Set where the last of those steps assembles the rows from these files, whenever they are read.
    parts: "tuple[SourceFile, ...]" = ()

    def but(self, **changes: Any) -> "SourceFile":
        return msgspec.structs.replace(self, **changes)

    @property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    @property
    def bytes(self) -> int:
        """Return the estimated uncompressed size of its rows."""
        return sum(block.bytes for block in self.blocks)

    @property
    def may_be_samples(self) -> bool:
        """Whether it may be a WebDataset, whose rows hold its name, or belong to a media folder."""
        record = suggested_format(self.name)
        return bool(self.media) or not record or record.name == "webdataset"

    def unnamed(self) -> "SourceFile":
        """Return the file without the parts of its name that depend on the job's other sources."""
        if self.may_be_samples:
            return self
        return self.but(name=self.name.rpartition("/")[2], source="", root="")

    def with_card(self, options: Options) -> Options:
        """Return the options, with the card's value for each one that the user has not set."""
        given = (self.card_options or {}).items()
        unset = {name: value for name, value in given if getattr(options, name) in (None, ())}
        return replace(options, **unset) if unset else options

    def places_in_archives(self, name: str) -> list[str]:
        """Return where, in the archives beside a metadata file, a file that it names may lie."""
        return [
            f"{archive}/{name.removeprefix(prefix)}"
            for prefix, archive in self.archives
            if name.startswith(prefix)
        ]

    @property
    def is_group(self) -> bool:
        """Whether it stands for media files. Its path and name then only describe them."""
        return self.format in (MEDIA_FILES, CAPTIONED_MEDIA)

    @property
    def is_metadata(self) -> bool:
        """Whether it is the metadata file of a media folder, whose rows name media files."""
        return bool(self.media) and not self.is_group

    @property
    def spans_splits(self) -> bool:
        """Whether it is a metadata file whose media lie in several splits."""
        return any(member.split for member in self.named_files[:1])

    @property
    def seems_compressed(self) -> bool:
        """Whether the listing suggests that it is compressed as a whole."""
        return self.is_compressed_member or has_compression_suffix(self.name)

    @property
    def is_stream(self) -> bool:
        """Whether it can be read only from its start."""
        if self.segment:
            return False
        if self.parts:
            largest = max(block.bytes for part in self.parts for block in part.blocks)
            return largest > _GIANT_BLOCK or any(part.is_stream for part in self.parts)
        is_encoded = bool(self.codec) or self.is_compressed_member or self.encoding != "utf-8"
        return (is_encoded and not self.copy) or self.layout != "lines"

    @property
    def opened_size(self) -> int:
        """Return the bytes that a reader finds when it opens the file."""
        return self.copy.size if self.copy else self.size


@frozen
class LeftOut:
    name: str
    reason: str


@frozen
class CardFeatures:
    """The Hugging Face features that a dataset card declares for some files."""

    place: str  # The card's path, as it is shown to the user.
    features: dict[str, Any]  # By column, in the JSON form of a schema's metadata.
    files: tuple[str, ...]  # The names of the files.


@frozen
class Listing:
    """The files of the sources in reading order, before any is opened."""

    files: tuple[SourceFile, ...]
    split_rule: str  # How splits were found, to follow "splits from", such as "file names".
    left_out: tuple[LeftOut, ...] = ()
    findings: tuple[Finding, ...] = ()
    # It maps a split's name in the source to its name in the output.
    renamed_splits: dict[str, str] = field(default_factory=dict)
    saved_to_disk: bool = False
    findings_by_source: dict[str, tuple[Finding, ...]] = field(default_factory=dict)
    earlier: tuple[EarlierOutput, ...] = ()  # The outputs of reshard that are among the sources.
    cards: tuple[CardFeatures, ...] = ()
    origins: tuple[Origin, ...] = ()


@frozen
class StepSettings:
    """A step in the form in which it travels to a worker."""

    kind: str  # Its class, spelt `module:name`.
    fields: Any
    libraries: tuple[str, ...] = ()  # The versions of those that may change its result.


@frozen
class SourceReading:
    """How the files of a source that has options of its own are read."""

    options: Options
    schemas: Schemas


@frozen
class Catalog:
    """The rows that there are, once the sources are scanned and some steps are applied."""

    # A sampled validation split lists train's files again, with its own row counts. The `split` of
    # those files is still train.
    splits: dict[str, tuple[SourceFile, ...]]
    schemas: Schemas
    listing: Listing  # Its files are all the sources, with what the scan found but no blocks.
    # The options in the form that the readers get.
    options: Options = field(default_factory=Options)
    tallies: tuple[tuple[int, int], ...] = ()  # The rows read and rejected, for each listed file.
    damaged: tuple[SourceFile, ...] = ()  # The files' blocks in which readers reject rows.
    findings: tuple[Finding, ...] = ()
    source_columns: tuple[str, ...] = ()  # The new name of every column, even if it is not read.

    readings: dict[str, SourceReading] = field(default_factory=dict)  # By the source's name.
    steps: tuple[StepSettings, ...] = ()
    counts: tuple[StepCount, ...] = ()  # The first is for reading, and then one for each step.
    weight: tuple[str, ...] | None = None  # As in `Selection`.
    careful: bool = False  # As in `Selection`.
    logs: tuple[tuple[str, tuple[str, ...]], ...] = ()  # A log's name, and a series of its parts.
    # The splits as they were before a step first stored or assembled their rows, if one did.
    as_found: dict[str, tuple[SourceFile, ...]] | None = None
    packing: Packing | None = None  # Set where the rows are packed, by this job or an earlier one.
    tokens: dict[str, int] = field(default_factory=dict)  # What each packed split must add up to.
    reuse: tuple[Reuse, ...] = ()  # Under --cache, the rows that each costly step was spared.

    @property
    def rejected(self) -> int:
        return sum(rejected for _, rejected in self.tallies)

    @property
    def named_counts(self) -> tuple[StepCount, ...]:
        """The counts that users see. A step with no name only serves another."""
        return tuple(count for count in self.counts if count.step)

    def removed_by(self, step: str) -> int:
        """Return how many rows a kind of step leaves out, apart from bad ones."""
        counts = (count for count in self.counts if count.step == step)
        return sum(count.rows_in - count.rows_out - count.rejected_rows for count in counts)

    def left_out_rows(self) -> dict[str, Any]:
        """Return the counts that manifests and reports have under these names."""
        return {
            "rejected_rows": self.rejected,
            "filtered_rows": sum(map(self.removed_by, ("where", "filter", "language", "quality"))),
            "duplicate_rows": self.removed_by("dedup"),
            "near_duplicate_rows": self.removed_by("near dedup"),
            "contaminated_rows": self.removed_by("decontaminate"),
        }

    def column_names(self, columns: DataType) -> list[str]:
        """Return the names of these columns, and of the sources' columns that are not read."""
        read = self.schemas.read.columns
        unread = (name for name in self.source_columns if name not in read)
        return list(dict.fromkeys([*columns.columns, *unread]))

    def numbered(
        self, split: str, step: str, group: Callable[[SourceFile], object] = lambda _: None
    ) -> list[SourceFile]:
        """Return a split's files, with the rows before each block noted for a step.

        Files for which `group` gives different values are numbered apart, each from 0.
        """
        totals, files = Counter[object](), []
        for file in self.splits[split]:
            offsets = accumulate((block.rows for block in file.blocks), initial=totals[group(file)])
            blocks = [b._replace(offsets=(*b.offsets, (step, next(offsets)))) for b in file.blocks]
            totals[group(file)] += file.rows
            files.append(file.but(blocks=tuple(blocks)))
        return files

    def rows(self, split: str) -> int:
        return sum(file.rows for file in self.splits[split])

    def shuffled_rows(self, split: str) -> int:
        """Return the rows that a shuffle moves, which are all but the remainder at the end."""
        return sum(file.rows for file in self.splits[split] if not file.is_remainder)

    def bytes(self, split: str) -> int:
        return sum(file.bytes for file in self.splits[split])
