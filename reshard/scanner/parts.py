"""Sharing out the first pass over the sources, and joining what it finds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reshard.caching.cache import Cache
from reshard.errors import Finding
from reshard.formats.base import PART_BYTES
from reshard.formats.rejects import SHOWN_REJECTS
from reshard.formats.summary import Place, Summary, new_summary
from reshard.model import serial
from reshard.model.catalog import SourceFile
from reshard.model.formats import suggested_format
from reshard.model.options import Options
from reshard.model.selection import for_reading
from reshard.model.slices import MOST_FILES
from reshard.model.tasks import task_of
from reshard.model.units import MIB
from reshard.scanner.describe import Part, Scanned, ScanTask, ScanTaskResult, describe

GROUP_BYTES = 16 * MIB
MOST_ALONE, FILES_IN_GROUP = 4096, 64  # These apply under --cache.

_LOSSES = {"truncated": "cut short", "lfs-pointer": "a Git LFS pointer"}


@dataclass
class Survey:
    """What all the tasks found together."""

    files: list[Scanned] = field(default_factory=list)
    summaries: dict[str, Summary] = field(default_factory=dict)  # By format.
    column_bytes: dict[str, dict[str, int]] = field(default_factory=dict)  # By split.
    notes: list[Finding] = field(default_factory=list)

    @property
    def first_unparsed(self) -> Place | None:
        """The first line that was only counted, if the types are a guess from samples."""
        return next(((f.index, f.first_unparsed) for f in self.files if f.first_unparsed), None)


def survey(
    files: Sequence[SourceFile], options: Options, depth: str, cache: Cache, has_cards: bool
) -> Survey:
    may_need_structs = has_cards or len({suggested_format(file.name) for file in files}) > 1
    blank = ScanTask((), for_reading(options), depth, may_need_structs)
    groups = list(_grouped(files, is_kept=bool(cache.folders.shared)))
    scans = _run(groups, blank, cache)
    # A part cannot tell damage from a wrong start, and does not know the numbers of its lines.
    cut = (scan for scan in scans if scan.parts[0].stop)
    unclear = {scan.parts[0].index for scan in cut if any(f.damage for f in scan.found.files)}
    scans = [scan for scan in scans if scan.parts[0].index not in unclear]
    scans += _run([[Part(files[index], index)] for index in unclear], blank, cache)
    whole = Survey()
    for parts, found, is_reused in sorted(scans, key=lambda scan: scan.parts[0].index):
        rows = sum(block.records for each in found.files for block in each.file.blocks)
        cache.count_rows("scan", rows if is_reused else 0, 0 if is_reused else rows)
        _absorb(whole, found, parts[0].index, files, options)
    return whole


class _Scan(NamedTuple):
    parts: list[Part]
    found: ScanTaskResult
    is_reused: bool


def _run(groups: list[list[Part]], blank: ScanTask, cache: Cache) -> list[_Scan]:
    tasks, deeper = [], []
    for parts in groups:
        request = _request(parts, blank)
        own = [part.file for part in parts]
        made = task_of(describe, (request,), *_label_and_size(parts))
        tasks.append(replace(made, entry=cache.small_entry("scan", made.argument, own)))
        deeper.append(cache.shared_entry("scan", replace(request, depth="deep"), own))
    # A deep scan finds all that another would.
    for index, receipt in enumerate(cache.find("scan", deeper)):
        if receipt:
            tasks[index] = replace(tasks[index], entry=deeper[index])
    results = cache.run("scan", tasks, ScanTaskResult)
    return [_Scan(parts, *result) for parts, result in zip(groups, results, strict=True)]


def _request(parts: list[Part], blank: ScanTask) -> ScanTask:
    """Leave out what the job's other files decide, so that the result outlasts them."""
    own = [replace(p, file=p.file.unnamed(), index=p.index - parts[0].index) for p in parts]
    return replace(blank, parts=tuple(own))


def _may_be_cut(file: SourceFile) -> bool:
    """A name only hints. A part that cannot start in the middle leaves the file to the first."""
    record = suggested_format(file.name)
    is_plain_text = not file.seems_compressed and (not record or record.is_text)
    return bool(file.copy) or (is_plain_text and not (file.scan_limit or file.media))


def _grouped(files: Sequence[SourceFile], is_kept: bool) -> Iterator[list[Part]]:
    """The grouping ignores --jobs, so that a resumed job finds the same tasks done.

    Results that are kept for later commands should outlast changes to other files. So each file
    then has its own task, or among very many files, their names say where a group starts.
    """
    group: list[Part] = []
    size, every = 0, 1 if len(files) <= MOST_ALONE else FILES_IN_GROUP
    for index, file in enumerate(files):
        is_cut = file.opened_size > PART_BYTES and _may_be_cut(file)
        is_full = size + file.opened_size > GROUP_BYTES or len(group) >= MOST_FILES
        is_start = is_kept and int(serial.digest(file.path), 16) % every == 0
        if group and (is_cut or is_full or is_start):
            yield group
            group, size = [], 0
        if is_cut:
            for start in range(0, file.opened_size, PART_BYTES):
                yield [Part(file, index, start, min(start + PART_BYTES, file.opened_size))]
        else:
            group.append(Part(file, index))
            size += file.opened_size
    if group:
        yield group


def _label_and_size(parts: list[Part]) -> tuple[str, int]:
    first = parts[0]
    label = first.file.name + (f" and {len(parts) - 1:,} more files" if len(parts) > 1 else "")
    label += f", bytes {first.start:,} to {first.stop:,}" if first.stop else ""
    return label, sum((part.stop or part.file.opened_size) - part.start for part in parts)


def _absorb(
    whole: Survey, found: ScanTaskResult, first: int, files: Sequence[SourceFile], options: Options
) -> None:
    """Add the result of a task that starts with the file whose index is `first`."""
    previous, lines_before = None, 0
    for scanned in found.files:
        if scanned.non_null_columns is None and previous:
            scanned.type, scanned.non_null_columns = previous.type, previous.non_null_columns
        scanned.index += first
        previous, scanned.file = scanned, _as_listed(scanned, files[scanned.index])
        if not whole.files or whole.files[-1].index != scanned.index:
            whole.files.append(scanned)
        else:
            lines_before = whole.files[-1].lines
            _extend(whole.files[-1], scanned)
    for name, exported in found.summaries.items():
        whole.summaries.setdefault(name, new_summary(name, options)).merge(
            exported, (first, lines_before)
        )
    whole.notes += [note for note in found.notes if note not in whole.notes]
    for split, sizes in found.column_bytes.items():
        totals = whole.column_bytes.setdefault(split, {})
        totals.update({name: totals.get(name, 0) + size for name, size in sizes.items()})


def _as_listed(scanned: Scanned, source: SourceFile) -> SourceFile:
    """Give a file back what its task did not get, or left out of the result."""
    own = {name: getattr(source, name) for name in ("path", "name", "source", "root", "members")}
    if scanned.damage:  # The manifest is published, and a message may hold a value or a local path.
        own["lost"] = f"{source.name} is {_LOSSES.get(scanned.damage[0].code, 'corrupt')}."
    return scanned.file.but(**own)


def _extend(head: Scanned, part: Scanned) -> None:
    """Add a later part, whose lines and rows are counted from its own start."""
    rows, lines = sum(block.records for block in head.file.blocks), head.lines
    blocks = [b._replace(first=b.first + rows, line=b.line + lines) for b in part.file.blocks]
    longest = max(head.file.longest_line, part.file.longest_line)
    head.file = head.file.but(blocks=(*head.file.blocks, *blocks), longest_line=longest)
    moved = [
        replace(r, row=(r.row or 0) + rows, line=(r.line or 0) + lines) for r in part.first_rejects
    ]
    head.first_rejects = (head.first_rejects + moved)[:SHOWN_REJECTS]
    names = [*(head.non_null_columns or ()), *(part.non_null_columns or ())]
    head.non_null_columns = tuple(dict.fromkeys(names))
    head.first_unparsed = head.first_unparsed or (
        part.first_unparsed and part.first_unparsed + lines
    )
    head.lines += part.lines
