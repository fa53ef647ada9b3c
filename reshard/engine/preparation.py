"""Taking a catalog through the steps, in the driver.

Adding a step reads no row. A pass over the rows is made only when a step or the planner needs
exact counts, and then serves all the steps that were added since the last one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reshard import storage
from reshard.engine import sharing
from reshard.engine.passes import READING, PassResult, PassTask, StepTally, run_pass
from reshard.engine.paths import type_at
from reshard.engine.pipeline import settings_of, step_from
from reshard.engine.sharing import Share
from reshard.engine.step import Step
from reshard.engine.weights import can_weigh
from reshard.errors import Finding
from reshard.formats.tiny_files import is_tiny
from reshard.model import serial
from reshard.model.catalog import Block, Catalog, SourceFile
from reshard.model.columns import Columns
from reshard.model.history import StepCount
from reshard.model.options import Inputs, Options
from reshard.model.schema import DataType
from reshard.model.selection import Selection, selection_for
from reshard.model.tasks import Runner, task
from reshard.scanner.catalog import GuessingTasks, errors_of, without_empty_splits
from reshard.scanner.damage import with_rejects


class Unsound(Exception):
    """The catalog has errors, so no further step can be prepared."""


@dataclass(frozen=True)
class Workspace:
    """A folder that every worker sees, for segments and receipts."""

    folder: str
    # Whether shards will be written, which takes logs and makes it worth storing streams.
    is_for_output: bool = False
    is_for_scan: bool = False
    keeps_rejected: bool = False  # Whether --keep-rejected wants the bad rows themselves.
    guessing_tasks: GuessingTasks | None = None


class DriverPreparation:
    """The `Preparation` that steps are given."""

    def __init__(
        self, catalog: Catalog, options: Options, inputs: Inputs, runner: Runner, space: Workspace
    ) -> None:
        self.options, self.inputs, self.runner, self._space = options, inputs, runner, space
        self.catalog, self.columns, self.folder = catalog, catalog.schemas.read, space.folder
        self.is_scan = space.is_for_scan
        self.waiting: list[Step] = []  # The step that is being prepared, and those after it.
        self.steps = [step_from(settings) for settings in catalog.steps]
        self._counted = len(self.steps)  # The catalog's counts allow for so many of the steps.
        self._is_stale = False  # Whether the sizes of all files have to be measured again.
        self._is_measured = False  # Whether sizes come from a pass, and not from the scan.
        self._untouched = 0  # The rows of the files that the last pass had no need to read.

    def add(
        self,
        step: Step,
        columns: DataType | None = None,
        output: DataType | None = None,
        is_counted: bool = False,
    ) -> None:
        catalog, earlier = self.catalog, self.catalog.schemas.output
        self.columns, output = columns or self.columns, output or earlier
        if not is_counted:
            self._is_stale |= self._is_measured and output.columns.keys() != earlier.columns.keys()
            is_counted = not any(step.affects(f) for own in catalog.splits.values() for f in own)
        if is_counted and self._counted == len(self.steps):
            self._counted += 1
        self.steps.append(step)
        rows = catalog.counts[-1].rows_out
        self.catalog = replace(
            catalog,
            schemas=replace(catalog.schemas, output=output),
            steps=(*catalog.steps, settings_of(step)),
            counts=(*catalog.counts, StepCount(step.name, rows, rows)),
        )

    def amend(self, step: Step) -> None:
        self.steps[-1] = step
        self.catalog = replace(self.catalog, steps=(*self.catalog.steps[:-1], settings_of(step)))

    def set_splits(self, splits: dict[str, tuple[SourceFile, ...]]) -> None:
        *counts, last = self.catalog.counts
        rows = sum(file.rows for files in splits.values() for file in files)
        self.catalog = replace(
            self.catalog,
            splits=splits,
            as_found=self.catalog.as_found or self.catalog.splits,
            counts=(*counts, replace(last, rows_out=rows)),
        )

    def note(self, *findings: Finding, **figures: Any) -> None:
        *counts, last = self.catalog.counts
        self.catalog = replace(
            self.catalog,
            findings=(*self.catalog.findings, *findings),
            counts=(*counts, replace(last, figures=last.figures | figures)),
        )

    def share(self, name: str, data: bytes) -> str:
        path = storage.join(self._space.folder, name)
        storage.store_for(path).write(path, serial.seal_bytes(data), sync=False)
        return path

    def count(self, is_read_again: bool = False, weight: str | None = None) -> list[Any]:
        new = self.steps[self._counted :]
        names = self._weight_names(weight or self.options.balance)
        self._is_stale |= names is not None and names != self.catalog.weight
        self.catalog = replace(self.catalog, weight=names)
        if any(step.is_costly for step in new):
            tallies = self._run_costly(max(step.window() for step in new))
        else:
            tallies = self._run_cheap(new, is_read_again)
        self._account(tallies)
        self._counted, self._is_stale = len(self.steps), False
        if errors_of(self.catalog):
            raise Unsound
        return [tally.summary for _, tally in tallies.get(len(self.steps) - 1, ())]

    def measure(self, split: str, files: list[SourceFile]) -> list[SourceFile]:
        blank = PassTask((), selection_for(self.catalog, split), len(self.steps))
        shares = list(sharing.by_blocks(dict(enumerate(files))))
        found = self._run("count rows", [(blank, share) for share in shares])
        return _updated(files, zip(shares, found, strict=True))

    def log_unreadable_rows(self) -> None:
        """Read the blocks that hold bad rows again, to put each of those in the log."""
        schemas = replace(self.catalog.schemas, output=DataType("struct"))
        blank = PassTask((), Selection(self.catalog.options, schemas), READING)
        shares = sharing.by_blocks(dict(enumerate(self.catalog.damaged)))
        results = self._run("log bad rows", [(blank, share) for share in shares])
        self._add_logs(result.tallies[READING] for _, result in results)

    def _weight_names(self, balance: str) -> tuple[str, ...] | None:
        """Rows are weighed as soon as they have the column for it, which may save a pass."""
        if balance in ("rows", "bytes"):
            return None if balance == "rows" else ()
        names = Columns(self.options).path_names(balance, self.columns.columns)
        kind = type_at(self.columns, names)
        return (
            tuple(names)
            if kind and can_weigh(kind) and self.catalog.schemas.output.fields
            else None
        )

    def _run_cheap(self, new: list[Step], is_read_again: bool) -> "_Tallies":
        def is_needed(file: SourceFile) -> bool:
            is_affected = self._is_stale or any(step.affects(file) for step in new)
            return is_affected or (
                is_read_again and _is_slow_to_read(file) and not self._is_measured
            )

        chosen = {
            split: {index: file for index, file in enumerate(files) if is_needed(file)}
            for split, files in self.catalog.splits.items()
        }
        slow = sum(f.bytes for own in chosen.values() for f in own.values() if _is_slow_to_read(f))
        stores = self._space.is_for_output and self._has_room(slow)
        work = []
        for split, files in chosen.items():
            blank = self._blank(split, len(self.steps))
            stored = {index: f for index, f in files.items() if stores and _is_slow_to_read(f)}
            viewed = {index: file for index, file in files.items() if index not in stored}
            work += [(replace(blank, is_stored=True), share) for share in sharing.by_blocks(stored)]
            work += [(blank, share) for share in sharing.by_blocks(viewed)]
        return self._apply("count rows", work)

    def _run_costly(self, window: int) -> "_Tallies":
        if errors_of(self.catalog):
            raise Unsound
        self.catalog = replace(self.catalog, as_found=self.catalog.as_found or self.catalog.splits)
        size = sharing.costly_task_bytes([f for own in self.catalog.splits.values() for f in own])
        # What tasks could not enter in the middle is first stored as the counted steps leave it.
        undivided = [
            (replace(self._blank(split, self._counted), is_stored=True, makes_blocks=True), share)
            for split, files in self.catalog.splits.items()
            for share in sharing.by_blocks(
                {i: file for i, file in enumerate(files) if sharing.is_hard_to_divide(file, size)},
                size,
            )
        ]
        earlier = self._segments()
        self._apply("read", undivided)
        just_read = self._segments() - earlier
        work = [
            (
                replace(self._blank(split, len(self.steps)), is_stored=True, makes_blocks=True),
                share,
            )
            for split, files in self.catalog.splits.items()
            for share in sharing.by_windows(files, window, size)
        ]
        tallies = self._apply(next(s.name for s in reversed(self.steps) if s.is_costly), work)
        # These are as large as the sources, and a job that is run again can make them cheaply.
        storage.store_for(self._space.folder).remove(sorted(just_read - self._segments()))
        return tallies

    def _segments(self) -> set[str]:
        return {f.segment for own in self.catalog.splits.values() for f in own if f.segment}

    def _blank(self, split: str, steps: int) -> PassTask:
        """Return a task, as yet without files, that takes rows through the first `steps`."""
        selection = selection_for(self.catalog, split)
        if steps < len(self.steps):
            schemas = replace(selection.schemas, output=DataType("struct"))
            selection = replace(selection, steps=selection.steps[:steps], schemas=schemas)
            return PassTask((), selection, self._counted)
        return PassTask((), selection, self._counted, stored_columns=self._still_needed())

    def _still_needed(self) -> tuple[str, ...] | None:
        reads = [step.reads() for step in self.waiting]
        if None in reads or not self.catalog.schemas.output.fields:
            return None
        named = [self.options.balance, *(name for names in reads for name in names or ())]
        kept = Columns(self.options).columns_in(named) | self.catalog.schemas.output.columns.keys()
        return tuple(name for name in self.columns.columns if name in kept)

    def _has_room(self, decoded_bytes: int) -> bool:
        """Storing a stream only saves time, so it must leave room for a spill and the shards."""
        free = storage.store_for(self._space.folder).free_bytes(self._space.folder)
        return free is None or free > 3 * decoded_bytes

    def _run(
        self, stage: str, work: Sequence[tuple[PassTask, Share]]
    ) -> list[tuple[PassTask, PassResult]]:
        requests, may_estimate = [], self._may_estimate()
        for blank, share in work:
            files = tuple(share.files.values())
            request = replace(
                blank,
                files=files,
                start=share.start,
                stop=share.stop,
                may_estimate=may_estimate,
                keeps_rejected=self._space.keeps_rejected,
            )
            if request.is_stored or self._space.is_for_output:
                path = storage.join(self._space.folder, serial.digest(request))
                request = replace(request, path=path)
            requests.append(request)
        tasks = [
            task(run_pass, request, share.label, share.bytes, stack_path=self._stack_path(request))
            for request, (_, share) in zip(requests, work, strict=True)
        ]
        results = self.runner.run(stage, tasks, PassResult) if tasks else []
        return list(zip(requests, results, strict=True))

    def _may_estimate(self) -> bool:
        """Return whether passes may estimate sizes, which needs a job that never stores a file.

        `convert` stores slow files if it has room, and `plan` does not. Their tasks then hold other
        files and take other samples, so only exact sizes give both the same shards.
        """
        files = (file for own in self.catalog.splits.values() for file in own)
        return not any(file.segment or _is_slow_to_read(file) for file in files)

    def _stack_path(self, request: PassTask) -> str | None:
        new = self.steps[max(request.first_new, 0) : len(request.selection.steps)]
        return f"{request.path}.stack" if any(step.runs_user_code for step in new) else None

    def _apply(self, stage: str, work: Sequence[tuple[PassTask, Share]]) -> "_Tallies":
        """Run the tasks, and put the blocks that they find in the place of those that they read."""
        by_split = defaultdict(list)
        tallies: _Tallies = defaultdict(list)
        for (_, share), (request, result) in zip(work, self._run(stage, work), strict=True):
            by_split[request.selection.split].append((share, (request, result)))
            for index, tally in result.tallies.items():
                tallies[index].append((request.selection.split, tally))
        splits = {k: tuple(_updated(v, by_split[k])) for k, v in self.catalog.splits.items()}
        self._untouched = sum(
            file.rows
            for split, files in self.catalog.splits.items()
            for read in [{index for share, _ in by_split[split] for index in share.files}]
            for index, file in enumerate(files)
            if index not in read
        )
        self._is_measured |= bool(work)
        self.catalog = replace(self.catalog, splits=splits)
        return tallies

    def _account(self, tallies: "_Tallies") -> None:
        """Enter what each new step gave and rejected. The first count is that of the readers."""
        counts = list(self.catalog.counts)
        for index in range(self._counted, len(self.steps)):
            own = [tally for _, tally in tallies.get(index, ())]
            counts[index + 1] = replace(
                counts[index + 1],
                rows_in=counts[index].rows_out,
                rows_out=self._untouched + sum(tally.rows_out for tally in own),
                rejected_rows=sum(sum(tally.rejected.values()) for tally in own),
            )
            for split in self.catalog.splits:
                self._add_logs(tally for name, tally in tallies.get(index, ()) if name == split)
        found = [tally for own in tallies.values() for _, tally in own]
        rejects = [(tally.rejected, tally.first_rejects) for tally in found]
        catalog = with_rejects(replace(self.catalog, counts=tuple(counts)), rejects)
        self.catalog = without_empty_splits(catalog)

    def _add_logs(self, tallies: Iterable[StepTally]) -> None:
        parts: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for tally in tallies:
            for name, path in tally.logs.items():
                parts[name] += (path,)
        self.catalog = replace(self.catalog, logs=(*self.catalog.logs, *parts.items()))


_Tallies = dict[int, list[tuple[str, StepTally]]]  # By step: the split and tally of each task.


def _is_slow_to_read(file: SourceFile) -> bool:
    """Return whether storing the file's rows costs less than reading the file once more."""
    return file.is_stream or is_tiny(file)


def _updated(
    files: Sequence[SourceFile], found: Iterable[tuple[Share, tuple[PassTask, PassResult]]]
) -> list[SourceFile]:
    """A file that was stored becomes one entry for each of its segments."""
    segments: dict[int, list[SourceFile]] = {}
    measured: dict[int, dict[int, Block]] = {}
    for share, (request, result) in found:
        for index, blocks in zip(share.files, result.blocks, strict=True):
            if request.is_stored:
                done = len(request.selection.steps)
                stored = files[index].but(
                    blocks=tuple(blocks), segment=request.path, steps_done=done
                )
                segments.setdefault(index, []).append(stored)
            else:
                measured.setdefault(index, {}).update((block.start, block) for block in blocks)
    updated = []
    for index, file in enumerate(files):
        if (own := measured.get(index)) is not None:
            blocks = [own.get(b.start, b.with_rows(0)) if b.rows else b for b in file.blocks]
            file = file.but(blocks=tuple(blocks))
        updated += segments.get(index, [file])
    return updated
