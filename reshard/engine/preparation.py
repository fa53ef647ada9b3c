"""Taking a dataset through the steps, in the driver.

A step's result is applied without reading a row. A pass over the rows is made only when a step or
the planner needs exact counts, and then serves all the steps that were added since the last one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reshard import storage
from reshard.engine import sharing
from reshard.engine.memo import EarlierResults
from reshard.engine.pass_runner import Finished, Memos, PassRunner, Work, is_slow_to_read, updated
from reshard.engine.passes import READING, PassTask, StepTally
from reshard.engine.paths import can_weigh, type_at
from reshard.engine.step import Counting, Dataset, Preparing, Step, StepResult, settings_of
from reshard.errors import DataError, WorkerError
from reshard.model.catalog import Catalog, SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Inputs, Options
from reshard.model.schema import DataType
from reshard.model.selection import Selection, selection_for
from reshard.scanner.catalog import errors_of, without_empty_splits
from reshard.scanner.damage import with_rejects


class _Unsound(Exception):
    """The catalog has errors, so no further step can be prepared."""


def through_steps(
    catalog: Catalog, steps: Sequence[Step], options: Options, inputs: Inputs, passes: PassRunner
) -> Catalog:
    """Return the catalog after the steps, with exact counts. Errors in the data are findings."""
    if not catalog.source_columns and errors_of(catalog):
        return catalog
    columns, is_scan = catalog.schemas.read, passes.space.is_for_scan
    data = Dataset(options, inputs, catalog, columns, passes.cache, is_scan, passes.measure)
    engine = _Engine(data, steps, passes)
    with suppress(_Unsound):
        engine.run()
    return engine.catalog


class _Engine:
    def __init__(self, data: Dataset, steps: Sequence[Step], passes: PassRunner) -> None:
        self._data, self._passes = data, passes
        self._waiting = list(steps)  # The step that is being prepared, and those after it.
        self._counted = len(data.steps)  # The catalog's counts allow for so many of the steps.
        self._is_stale = False  # Whether the sizes of all files have to be measured again.
        self._is_measured = False  # Whether sizes come from a pass, and not from the scan.

    @property
    def catalog(self) -> Catalog:
        return self._data.catalog

    def run(self) -> None:
        while self._waiting:
            try:
                self._prepare(self._waiting[0])
            except DataError as error:
                if error.findings[0].code not in ("empty-file", "unsupported-type"):
                    raise
                # They are listed beside any damage.
                self._take(StepResult(findings=error.findings))
                return
            del self._waiting[0]
        self._count(Counting())
        if self._passes.space.is_for_output:
            self._log_unreadable_rows()

    def _prepare(self, step: Step) -> None:
        result = step.prepare(self._data)
        self._take(result if isinstance(result, StepResult) else self._served(result))
        if any(each.is_costly for each in self._data.steps[self._counted :]):
            self._count(Counting())

    def _served(self, requests: Preparing) -> StepResult:
        """Do what a step asks for on the way, and return its last result."""
        try:
            request = next(requests)
            while True:
                if isinstance(request, StepResult):
                    self._take(request)
                else:
                    self._count_with_fallback(request)
                request = requests.send(self._data)
        except StopIteration as end:
            result: StepResult = end.value
            return result

    def _take(self, result: StepResult) -> None:
        before, self._data = self._data, self._data.after(result)
        if not result.step:
            return
        if not result.is_counted and self._is_measured:
            self._is_stale |= self._data.output.columns.keys() != before.output.columns.keys()
        is_counted = result.is_counted or not any(map(result.step.affects, before.files))
        if is_counted and self._counted == len(before.steps):
            self._counted += 1

    def _change(self, **fields: Any) -> None:
        self._data = replace(self._data, catalog=replace(self.catalog, **fields))

    def _count_with_fallback(self, counting: Counting) -> None:
        """A failure that has a fallback is kept, so that no later command trusts that step."""
        if not counting.fallback:
            return self._count(counting)
        memo = EarlierResults(self._data.cache, self._data.steps[-1], self._data.files)
        if not (failure := memo.failure()):
            before = self._data
            try:
                return self._count(counting)
            except WorkerError as error:
                self._data = before  # The failed pass has read only the files that it needed.
                if not counting.fallback(failure := error.findings[0]):
                    raise
                memo.note_failure(failure)
        step = counting.fallback(failure)
        assert step
        self._change(steps=(*self.catalog.steps[:-1], settings_of(step)))
        return self._count(counting)

    def _count(self, counting: Counting) -> None:
        """Make the rows and sizes exact, and keep the last step's summary from each task."""
        steps = self._data.steps
        names = self._weight_names(counting.weight or self._data.options.balance)
        self._is_stale |= names is not None and names != self.catalog.weight
        self._change(weight=names)
        memos = {
            index: EarlierResults(self._data.cache, steps[index], self._data.files)
            for index in range(self._counted, len(steps))
            if steps[index].has_memo and self._passes.space.shared
        }
        if any(step.is_costly for step in steps[self._counted :]):
            finished = self._costly_pass(counting, memos)
        else:
            work = self._cheap_work(counting.is_read_again)
            finished = self._passes.run("count rows", work, self.catalog, memos)
        self._account(finished)
        for index, memo in memos.items():
            uses = ((each.result.memos[index], each.is_reused) for each in finished)
            self._take(StepResult(findings=memo.report(uses)))
        self._counted, self._is_stale = len(steps), False
        last = len(steps) - 1
        tallies = (each.result.tallies[last] for each in finished if last in each.result.tallies)
        self._data = replace(self._data, plain_summaries=[tally.summary for tally in tallies])
        if counting.stops_at_errors and errors_of(self.catalog):
            raise _Unsound

    def _weight_names(self, balance: str) -> tuple[str, ...] | None:
        """Rows are weighed as soon as they have the column for it, which may save a pass."""
        if balance in ("rows", "bytes"):
            return None if balance == "rows" else ()
        data = self._data
        names = Columns(data.options).path_names(balance, data.columns.columns)
        kind = type_at(data.columns, names)
        return tuple(names) if kind and can_weigh(kind) and data.output.fields else None

    def _cheap_work(self, is_read_again: bool) -> Work:
        new = self._data.steps[self._counted :]

        def is_needed(file: SourceFile) -> bool:
            if self._is_stale or any(step.affects(file) for step in new):
                return True
            return is_read_again and is_slow_to_read(file) and not self._is_measured

        chosen = {
            split: {index: file for index, file in enumerate(files) if is_needed(file)}
            for split, files in self.catalog.splits.items()
        }
        slow = sum(f.bytes for own in chosen.values() for f in own.values() if is_slow_to_read(f))
        stores = self._passes.space.serves_output and self._passes.has_room(slow)
        work = []
        for split, files in chosen.items():
            blank = self._blank(split)
            stored = {index: f for index, f in files.items() if stores and is_slow_to_read(f)}
            viewed = {index: file for index, file in files.items() if index not in stored}
            work += [(replace(blank, is_stored=True), share) for share in sharing.by_blocks(stored)]
            work += [(blank, share) for share in sharing.by_blocks(viewed)]
        return work

    def _costly_pass(self, counting: Counting, memos: Memos) -> list[Finished]:
        """What tasks could not enter in the middle is first stored, as the last pass left it."""
        if errors_of(self.catalog):
            raise _Unsound
        self._change(as_found=self.catalog.as_found or self.catalog.splits)
        size, storing = sharing.costly_task_bytes(self._data.files), []
        for split, files in self.catalog.splits.items():
            selection = selection_for(self.catalog, split)
            selection = replace(
                selection,
                steps=selection.steps[: self._counted],
                schemas=replace(selection.schemas, output=DataType("struct")),
            )
            blank = PassTask((), selection, self._counted, is_stored=True, is_temporary=True)
            whole = {i: f for i, f in enumerate(files) if sharing.is_hard_to_divide(f, size)}
            shares = sharing.by_blocks(whole)
            storing += [(replace(blank, makes_blocks=True), share) for share in shares]
        reading = self._passes.plan("read", storing, self.catalog)
        outlines = self._passes.outlined(reading)
        self._change(splits=self._splits_after(outlines))
        work = [
            (replace(self._blank(split), is_stored=True, makes_blocks=True), share)
            for split, files in self.catalog.splits.items()
            for share in sharing.by_windows(files, counting.window, size, counting.cuts_blocks)
        ]
        stage = self._data.steps[-1].name
        planned = self._passes.plan(stage, work, self.catalog)
        missing = self._passes.missing(stage, planned)
        needed = {file.segment for share in missing for file in share.files.values()}
        unread = [
            each
            for each, outline in zip(reading, outlines, strict=True)
            if outline.is_reused and outline.result.segment in needed
        ]
        self._passes.carry_out("read", unread)
        finished = self._passes.carry_out(stage, planned, memos)
        # These are as large as the sources, and a job that is run again can make them cheaply.
        temporary = [each.result.segment for each in outlines if each.result.segment]
        storage.store_for(self._passes.space.folder).remove(temporary)
        return finished

    def _blank(self, split: str) -> PassTask:
        """Return a task, as yet without files, that takes rows through all the steps."""
        selection = selection_for(self.catalog, split)
        return PassTask((), selection, self._counted, stored_columns=self._still_needed())

    def _still_needed(self) -> tuple[str, ...] | None:
        data, reads = self._data, [step.reads() for step in self._waiting]
        if None in reads or not data.output.fields:
            return None
        named = [data.options.balance, *(name for names in reads for name in names or ())]
        kept = Columns(data.options).columns_in(named) | data.output.columns.keys()
        return tuple(name for name in data.columns.columns if name in kept)

    def _splits_after(self, finished: list[Finished]) -> dict[str, tuple[SourceFile, ...]]:
        by_split = defaultdict(list)
        for each in finished:
            by_split[each.request.selection.split].append(each)
        is_kept = bool(self._passes.space.shared)
        return {k: tuple(updated(v, by_split[k], is_kept)) for k, v in self.catalog.splits.items()}

    def _account(self, finished: list[Finished]) -> None:
        """Enter what each new step gave and rejected. The first count is that of the readers."""
        read = {(each.request.selection.split, i) for each in finished for i in each.share.files}
        untouched = sum(
            file.rows
            for split, files in self.catalog.splits.items()
            for index, file in enumerate(files)
            if (split, index) not in read
        )
        counts, rejects = list(self.catalog.counts), []
        for index in range(self._counted, len(self._data.steps)):
            tallies = [each.result.tallies[index] for each in finished]
            counts[index + 1] = replace(
                counts[index + 1],
                rows_in=counts[index].rows_out,
                rows_out=untouched + sum(tally.rows_out for tally in tallies),
                rejected_rows=sum(sum(tally.rejected.values()) for tally in tallies),
            )
            rejects += [(tally.rejected, tally.first_rejects) for tally in tallies]
            for split in self.catalog.splits:
                own = (each for each in finished if each.request.selection.split == split)
                self._add_logs(each.result.tallies[index] for each in own)
        self._is_measured |= bool(finished)
        self._change(splits=self._splits_after(finished), counts=tuple(counts))
        catalog = without_empty_splits(with_rejects(self.catalog, rejects))
        self._data = replace(self._data, catalog=catalog)

    def _log_unreadable_rows(self) -> None:
        """Read the blocks that hold bad rows again, to put each of those in the log."""
        schemas = replace(self.catalog.schemas, output=DataType("struct"))
        blank = PassTask((), Selection(self.catalog.options, schemas), READING)
        work = [
            (blank, share) for share in sharing.by_blocks(dict(enumerate(self.catalog.damaged)))
        ]
        finished = self._passes.run("log bad rows", work, self.catalog)
        self._add_logs(each.result.tallies[READING] for each in finished)

    def _add_logs(self, tallies: Iterable[StepTally]) -> None:
        parts: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for tally in tallies:
            for name, path in tally.logs.items():
                parts[name] += (path,)
        self._change(logs=(*self.catalog.logs, *parts.items()))
