"""Running the tasks of a pass, or finding their results in the cache."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from reshard import storage
from reshard.caching.cache import Cache, Folders
from reshard.engine.memo import EarlierResults
from reshard.engine.passes import PassResult, PassTask, run_pass
from reshard.engine.sharing import Share, by_blocks
from reshard.engine.step import runs_user_code, step_from
from reshard.formats.tiny_files import is_tiny
from reshard.model import serial
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.frozen import frozen
from reshard.model.selection import only_for_reading, selection_for
from reshard.model.tasks import Runner, Task, task_of


@frozen
class Workspace:
    """Where a command keeps its work, and what that work is for."""

    folder: str  # Every worker sees it, and a job that is run again finds what it left there.
    results: str | None = None  # As in `Folders`.
    shared: str | None = None  # The folder of --cache.
    is_for_output: bool = False
    is_for_scan: bool = False
    keeps_rejected: bool = False  # Whether --keep-rejected wants the bad rows themselves.

    @property
    def serves_output(self) -> bool:
        """Whether shards may follow, now or later. They need logs, and gain by stored streams."""
        return self.is_for_output or bool(self.shared)


Memos = dict[int, EarlierResults]  # By the positions of their steps.
Work = Sequence[tuple[PassTask, Share]]  # Each task, as yet without files, and the rows for it.


class Planned(NamedTuple):
    share: Share
    request: PassTask
    entry: str | None  # A task that has none writes nothing.


class Finished(NamedTuple):
    share: Share
    request: PassTask
    result: PassResult
    is_reused: bool


class PassRunner:
    def __init__(self, runner: Runner, space: Workspace) -> None:
        self.space = space
        self.cache = Cache(runner, Folders(space.folder, space.results, space.shared))

    def plan(self, stage: str, work: Work, catalog: Catalog) -> list[Planned]:
        """Give each task its files, and name its entry."""
        planned, may_estimate = [], _may_estimate(catalog)
        for blank, share in work:
            request = replace(
                blank,
                files=tuple(share.files.values()),
                selection=only_for_reading(blank.selection),
                start=share.start,
                stop=share.stop,
                may_estimate=may_estimate,
                keeps_rejected=self.space.keeps_rejected,
            )
            entry = None
            if self.space.shared and not (request.is_temporary or _runs_user_code(request)):
                entry = self.cache.shared_entry(stage, request, request.files)
            if not entry and (request.is_stored or self.space.serves_output):
                entry = self.cache.own_entry(request)
            planned.append(Planned(share, request, entry))
        return planned

    def run(
        self, stage: str, work: Work, catalog: Catalog, memos: Memos | None = None
    ) -> list[Finished]:
        return self.carry_out(stage, self.plan(stage, work, catalog), memos)

    def measure(self, catalog: Catalog, split: str, files: list[SourceFile]) -> list[SourceFile]:
        """Return the files with the rows and sizes that they give to a split."""
        blank = PassTask((), selection_for(catalog, split), len(catalog.steps))
        work = [(blank, share) for share in by_blocks(dict(enumerate(files)))]
        return updated(files, self.run("count rows", work, catalog))

    def carry_out(
        self, stage: str, planned: Sequence[Planned], memos: Memos | None = None
    ) -> list[Finished]:
        receipts = self.cache.find(stage, [each.entry for each in planned])
        tasks = [
            self._task(each, None if receipt else memos)
            for each, receipt in zip(planned, receipts, strict=True)
        ]
        results = zip(planned, self.cache.run(stage, tasks, PassResult), strict=True)
        return [Finished(each.share, each.request, *result) for each, result in results]

    def _task(self, planned: Planned, memos: Memos | None) -> Task:
        share, request, entry = planned
        if entry:
            request = replace(request, path=self.cache.files_of(entry))
        if memos:
            is_kept = request.is_stored and entry and self.cache.is_shared(entry)
            segment = request.path if is_kept else None
            own = {index: each.for_task(request.files, segment) for index, each in memos.items()}
            request = replace(request, memos=own)
        stack_path = f"{request.path}.stack" if _runs_user_code(request) else None
        return task_of(
            run_pass, (request,), share.label, share.bytes, stack_path=stack_path, entry=entry
        )

    def missing(self, stage: str, planned: Sequence[Planned]) -> list[Share]:
        """Return the rows of the tasks whose results are not stored yet."""
        receipts = self.cache.find(stage, [each.entry for each in planned])
        return [each.share for each, found in zip(planned, receipts, strict=True) if not found]

    def outlined(self, planned: Sequence[Planned]) -> list[Finished]:
        """Return the blocks that tasks for temporary segments give, and run only the unknown ones.

        The segments of the others do not exist until those tasks are carried out.
        """
        entries = [self.cache.small_entry("read", p.request, p.request.files) for p in planned]
        receipts = self.cache.find("read", entries)
        unknown = [each for each, found in zip(planned, receipts, strict=True) if not found]
        computed, outlines = iter(self.carry_out("read", unknown)), []
        for each, entry, receipt in zip(planned, entries, receipts, strict=True):
            if receipt:
                result = replace(serial.from_plain(PassResult, receipt.result), segment=each.entry)
                outlines.append(Finished(each.share, each.request, result, True))
                continue
            outlines.append(next(computed))
            # Other rows may come from a file whose version is unknown, so its blocks are not kept.
            if entry and (self.cache.is_shared(entry) or not self.space.shared):
                self.cache.save(entry, replace(outlines[-1].result, segment=None, hashes={}))
        return outlines

    def has_room(self, decoded_bytes: int) -> bool:
        """Storing a stream only saves time, so it must leave room for a spill and the shards."""
        folder = self.space.shared or self.space.folder
        free = storage.store_for(folder).free_bytes(folder)
        return free is None or free > 3 * decoded_bytes


def is_slow_to_read(file: SourceFile) -> bool:
    """Return whether storing the file's rows costs less than reading the file once more."""
    return file.is_stream or is_tiny(file)


def _may_estimate(catalog: Catalog) -> bool:
    """Return whether passes may estimate sizes, which needs a job that never stores a file.

    `convert` stores slow files if it has room, and `plan` does not. Their tasks then hold other
    files and take other samples, so only exact sizes give both the same shards.
    """
    files = (file for own in catalog.splits.values() for file in own)
    return not any(file.segment or file.copy or is_slow_to_read(file) for file in files)


def _runs_user_code(request: PassTask) -> bool:
    new = request.selection.steps[max(request.first_new, 0) :]
    return any(runs_user_code(step_from(settings)) for settings in new)


def updated(
    files: Sequence[SourceFile], found: Iterable[Finished], is_kept: bool = False
) -> list[SourceFile]:
    """Give files the blocks that tasks found. A stored file becomes one entry for each segment.

    `is_kept` says that there is a cache, whose keys need the versions of the stored rows.
    """
    segments: dict[int, list[SourceFile]] = {}
    measured: dict[int, dict[int, Block]] = {}
    for share, request, result, _ in found:
        for number, (index, blocks) in enumerate(zip(share.files, result.blocks, strict=True)):
            if request.is_stored:
                # Temporary rows may still name media files, which a later step reads.
                is_known = files[index].version or not request.is_temporary
                stored = files[index].but(
                    blocks=tuple(blocks),
                    segment=result.segment,
                    steps_done=len(request.selection.steps),
                    version=result.versions.get(number, "empty") if is_known and is_kept else "",
                )
                segments.setdefault(index, []).append(stored)
            else:
                measured.setdefault(index, {}).update((block.start, block) for block in blocks)
    changed = []
    for index, file in enumerate(files):
        if (own := measured.get(index)) is not None:
            blocks = [own.get(b.start, b.with_rows(0)) if b.rows else b for b in file.blocks]
            file = file.but(blocks=tuple(blocks))
        changed += segments.get(index, [file])
    return changed
