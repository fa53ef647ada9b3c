"""Sharing out the first pass over the sources, and joining what it finds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from reshard.errors import Finding
from reshard.formats.rejects import SHOWN_REJECTS
from reshard.formats.summary import Place, Summary, new_summary
from reshard.model.catalog import SourceFile
from reshard.model.formats import has_compression_suffix, suggested_format
from reshard.model.options import Options
from reshard.model.slices import MOST_FILES
from reshard.model.tasks import Runner, Task, task
from reshard.model.units import MIB
from reshard.scanner.describe import Part, Scanned, ScanTask, ScanTaskResult, describe

PART_BYTES = 128 * MIB
GROUP_BYTES = 16 * MIB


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


MakeTask = Callable[[ScanTask, str, int], Task]  # It takes a request, its label and its size.


def scan_task(request: ScanTask, label: str, size: int) -> Task:
    return task(describe, request, label, size)


def survey(
    files: Sequence[SourceFile],
    options: Options,
    depth: str,
    runner: Runner,
    has_cards: bool,
    make_task: MakeTask = scan_task,
) -> Survey:
    has_other_formats = len({suggested_format(file.name) for file in files}) > 1
    may_need_structs = has_other_formats or has_cards
    tasks = [
        make_task(ScanTask(tuple(parts), options, depth, may_need_structs), *_label_and_size(parts))
        for parts in _grouped(files)
    ]
    whole = Survey()
    for found in runner.run("scan", tasks, ScanTaskResult, keep=True):
        _absorb(whole, found, files, options)
    return whole


def _may_be_cut(name: str) -> bool:
    """A name only hints. A part that cannot start in the middle leaves the file to the first."""
    record = suggested_format(name)
    return not has_compression_suffix(name) and (not record or record.entry == "line")


def _grouped(files: Sequence[SourceFile]) -> Iterator[list[Part]]:
    """The grouping ignores --jobs, so that a resumed job finds the same tasks done."""
    group: list[Part] = []
    size = 0
    for index, file in enumerate(files):
        is_cut = file.size > PART_BYTES and _may_be_cut(file.name) and not file.scan_limit
        if group and (is_cut or size + file.size > GROUP_BYTES or len(group) >= MOST_FILES):
            yield group
            group, size = [], 0
        if is_cut:
            for start in range(0, file.size, PART_BYTES):
                yield [Part(file, index, start, min(start + PART_BYTES, file.size))]
        else:
            group.append(Part(file, index))
            size += file.size
    if group:
        yield group


def _label_and_size(parts: list[Part]) -> tuple[str, int]:
    first = parts[0]
    label = first.file.name + (f" and {len(parts) - 1:,} more files" if len(parts) > 1 else "")
    label += f", bytes {first.start:,} to {first.stop:,}" if first.stop else ""
    return label, sum((part.stop or part.file.size) - part.start for part in parts)


def _absorb(
    whole: Survey, found: ScanTaskResult, files: Sequence[SourceFile], options: Options
) -> None:
    previous, lines_before = None, 0
    for scanned in found.files:
        if scanned.non_null_columns is None and previous:
            scanned.type, scanned.non_null_columns = previous.type, previous.non_null_columns
        previous, source = scanned, files[scanned.index]
        scanned.file = scanned.file.but(path=source.path, root=source.root, members=source.members)
        if not whole.files or whole.files[-1].index != scanned.index:
            whole.files.append(scanned)
        elif whole.files[-1].damage:
            return
        else:
            lines_before = whole.files[-1].lines
            _extend(whole.files[-1], scanned)
    for name, exported in found.summaries.items():
        whole.summaries.setdefault(name, new_summary(name, options)).merge(exported, lines_before)
    whole.notes += [note for note in found.notes if note not in whole.notes]
    for split, sizes in found.column_bytes.items():
        totals = whole.column_bytes.setdefault(split, {})
        totals.update({name: totals.get(name, 0) + size for name, size in sizes.items()})


def _extend(head: Scanned, part: Scanned) -> None:
    """Add a later part, whose lines and rows are counted from its own start."""
    rows, lines = sum(block.records for block in head.file.blocks), head.lines
    blocks = [b._replace(first=b.first + rows, line=b.line + lines) for b in part.file.blocks]
    longest = max(head.file.longest_line, part.file.longest_line)
    is_encoded = all(file.encoded or not file.blocks for file in (head.file, part.file))
    head.file = head.file.but(
        blocks=(*head.file.blocks, *blocks),
        longest_line=longest,
        lost=part.file.lost,
        encoded=(*head.file.encoded, *part.file.encoded) if is_encoded else (),
    )
    moved = [
        replace(r, row=(r.row or 0) + rows, line=(r.line or 0) + lines) for r in part.first_rejects
    ]
    head.first_rejects = (head.first_rejects + moved)[:SHOWN_REJECTS]
    names = [*(head.non_null_columns or ()), *(part.non_null_columns or ())]
    head.non_null_columns = tuple(dict.fromkeys(names))
    head.first_unparsed = head.first_unparsed or (
        part.first_unparsed and part.first_unparsed + lines
    )
    head.lines, head.damage = lines + part.lines, part.damage
