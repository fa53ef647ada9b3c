"""The task that scans files: it finds each one's format, type, blocks and damage."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from reshard import storage
from reshard.errors import DataError, Finding, StorageError
from reshard.formats.base import Description, Scanning, damage
from reshard.formats.registry import reader_for
from reshard.formats.rejects import Reject
from reshard.formats.sniff import identify
from reshard.formats.streams import Garbled
from reshard.formats.summary import Summary, new_summary
from reshard.model.catalog import SourceFile
from reshard.model.formats import format_named
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import DataType
from reshard.model.tasks import Report
from reshard.storage.hashing import hash_file


@frozen
class Part:
    """A file, or the rows of it that end between two bytes. `index` is its place in the task."""

    file: SourceFile
    index: int
    start: int = 0
    stop: int | None = None


@frozen
class ScanTask:
    parts: tuple[Part, ...]
    options: Options
    depth: str
    may_need_structs: bool  # Whether a card or another format may declare structs.


@dataclass
class Scanned:
    """What is known of a file, or of a part of one."""

    index: int
    file: SourceFile  # On its way from a worker it has no path, so that no secret is stored.
    type: DataType | None = None
    # From a worker, None means that this and `type` are the same as in the previous file.
    non_null_columns: tuple[str, ...] | None = None
    damage: tuple[Finding, ...] = ()
    first_rejects: list[Reject] = field(default_factory=list)
    lines: int = 0
    first_unparsed: int | None = None  # The first line that a guess only counted.
    external_media: bool = False


@dataclass
class ScanTaskResult:
    """What one task found."""

    files: list[Scanned] = field(default_factory=list)
    summaries: dict[str, Any] = field(default_factory=dict)  # As exported, by format.
    column_bytes: dict[str, dict[str, int]] = field(default_factory=dict)  # By split.
    notes: list[Finding] = field(default_factory=list)


def describe(request: ScanTask, report: Report) -> ScanTaskResult:
    garbled: dict[int, Garbled] = {}
    found = _describe_all(request, report, garbled)
    if garbled:
        # A checksum fails only at the end of its frame, after wrong rows may have been taken in.
        found = _describe_all(request, lambda _: report(0), garbled)
    return found


def _describe_all(request: ScanTask, report: Report, garbled: dict[int, Garbled]) -> ScanTaskResult:
    survey, last = ScanTaskResult(), None
    summaries: dict[str, Summary] = {}
    totals: dict[str, Counter[str]] = {}
    for part in request.parts:
        scanning = Scanning(request.options, request.depth, report, request.may_need_structs)
        scanning.index, scanning.start, scanning.stop = part.index, part.start, part.stop
        found = Description()
        if not (scanned := _describe_part(part, scanning, found, garbled, summaries)):
            continue
        if (scanned.type, scanned.non_null_columns) == last:
            scanned.type = scanned.non_null_columns = None
        else:
            last = (scanned.type, scanned.non_null_columns)
        survey.files.append(scanned)
        survey.notes += [note for note in found.findings if note not in survey.notes]
        totals.setdefault(part.file.split, Counter()).update(found.column_bytes)
    survey.column_bytes = {split: dict(sizes) for split, sizes in totals.items()}
    survey.summaries = {name: summary.export() for name, summary in summaries.items()}
    return survey


def _describe_part(
    part: Part,
    scanning: Scanning,
    found: Description,
    garbled: dict[int, Garbled],
    summaries: dict[str, Summary],
) -> Scanned | None:
    file, error = part.file, None
    if file.lost:  # The listing has already said why.
        return _scanned(part.index, file, found, None)
    if part.index in garbled:
        scanning.trusted = garbled[part.index].trusted
    try:
        _check_hash(file, scanning.report)
        file = identify(file, scanning)
        record = format_named(file.format)
        if part.start and (not record.is_text or file.is_stream):
            return None  # The first part reads the whole file.
        if record.summary and record.name not in summaries:
            summaries[record.name] = new_summary(record.name, scanning.options)
        scanning.summary = summaries.get(record.name)
        if file.scan_limit and not record.has_row_groups:  # A footer describes a file at once.
            scanning.report = _stopping_at_limit(file, found, scanning.report)
        if file.format:
            reader_for(file).describe(file, scanning, found)
    except _LimitReached as stop:
        file = file.but(scanned_share=stop.args[0])
        if scanning.depth == "guess":
            found.first_unparsed = found.first_unparsed or found.lines + 1
    except Garbled as raised:
        garbled[part.index] = raised
    except DataError as raised:
        if raised.findings[0].code == "source-changed":
            raise
        if isinstance(raised, storage.BadBytes):
            found.blocks.clear()
        error = raised
    except FileNotFoundError:
        raise storage.changed(storage.show(file.path)) from None
    except PermissionError:
        shown = storage.show(file.path)
        fix = "Check its permissions, or leave it out with --exclude."
        raise StorageError(f"{shown} may not be read.", fix, path=shown) from None
    if part.index in garbled:
        error = damage(file, "corrupt", f"is corrupt: {garbled[part.index]}")
    return _scanned(part.index, file, found, error)


class _LimitReached(Exception):
    """The scan has enough for a sample. The argument is the share of the file that it covers."""


def _stopping_at_limit(file: SourceFile, found: Description, report: Report) -> Report:
    """A reader of text reports bytes before it describes them, and other readers afterwards."""
    done, limit, is_text = 0, file.scan_limit or 0, format_named(file.format).is_text

    def stopping(amount: int) -> None:
        nonlocal done
        covered, done = done + amount * (not is_text), done + amount
        if amount and 0 < covered < file.size and sum(b.bytes for b in found.blocks) >= limit:
            raise _LimitReached(covered / file.size)
        report(amount)

    return stopping


def _check_hash(file: SourceFile, report: Report) -> None:
    if file.xxh3_128 and hash_file(file.path, lambda _: report(0)) != file.xxh3_128:
        fix = "Repair it with `reshard verify --against SOURCE --repair`."
        raise damage(file, "corrupt", "does not have the hash that its manifest records", fix)


def _scanned(index: int, file: SourceFile, found: Description, error: DataError | None) -> Scanned:
    described = file.but(
        path="",
        root="",
        members=(),
        blocks=tuple(found.blocks),
        longest_line=found.longest_line,
        largest_nested_chunk=found.largest_nested_chunk,
    )
    return Scanned(
        index,
        described,
        found.type,
        tuple(found.column_bytes),
        error.findings if error else (),
        [replace(reject, data=None) for reject in found.first_rejects],
        found.lines,
        found.first_unparsed,
        found.external_media,
    )
