"""The task that runs new steps over rows: it counts what they give, and may store it."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import numpy as np

from reshard.caching.receipts import new_file
from reshard.columnar.arrays import Ints, row_sizes
from reshard.engine.memo import KeptResults, MemoTask, MemoUse
from reshard.engine.narrow_reading import NarrowReader
from reshard.engine.paths import weights_at
from reshard.engine.pipeline import Pipeline
from reshard.engine.rows import Context, Rows
from reshard.engine.segments import write_frame
from reshard.errors import DataError
from reshard.formats.base import BATCH_BYTES
from reshard.formats.blocks import size_run_bytes, size_runs_of
from reshard.formats.media_files import member_name
from reshard.formats.rejects import SHOWN_REJECTS, Reject
from reshard.model import serial
from reshard.model.catalog import Block, SourceFile
from reshard.model.frozen import frozen
from reshard.model.manifest import DROPPED, REJECTS
from reshard.model.selection import Selection
from reshard.model.tasks import Report
from reshard.storage.hashing import hash_file

READING = -1  # It stands for the readers, where a step's position in the pipeline is expected.
RAW_ROWS = "_rejected_rows"  # The log for --keep-rejected, which never goes into the output.


@frozen
class PassTask:
    files: tuple[SourceFile, ...]  # Each has only the blocks to read.
    selection: Selection
    first_new: int  # The steps before this one were counted by an earlier pass.
    path: str | None = None  # Its files' names start with this. With None, it writes nothing.
    is_stored: bool = False
    is_temporary: bool = False  # Whether its stored rows serve only the next pass.
    stored_columns: tuple[str, ...] | None = None  # None means all of them.
    makes_blocks: bool = False  # Whether stored rows get new blocks, instead of their source's.
    start: int = 0  # The position of the first row to take from the first file.
    stop: int | None = None  # The position after the last row to take from the last file.
    may_estimate: bool = False  # Whether the rows' sizes may come from a sample of them.
    keeps_rejected: bool = False  # Whether it logs the bad rows themselves too.
    memos: dict[int, MemoTask] = field(default_factory=dict)  # By the position of their steps.


@dataclass
class StepTally:
    rows_out: int = 0
    rejected: dict[str, int] = field(default_factory=dict)  # By the name of the file.
    first_rejects: list[tuple[str, Reject]] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)  # The path of this task's part of each log.
    summary: Any = None


@dataclass
class PassResult:
    blocks: list[list[Block]]  # For each of the task's files.
    tallies: dict[int, StepTally]  # By the position of each new step.
    segment: str | None = None  # The file of its stored rows.
    versions: dict[int, str] = field(default_factory=dict)  # A hash of each file's stored rows.
    memos: dict[int, MemoUse] = field(default_factory=dict)
    hashes: dict[str, str] = field(default_factory=dict)  # Of every file that the task wrote.


def run_pass(task: PassTask, report: Report) -> PassResult:
    with ExitStack() as open_files:
        memos = {index: KeptResults(each, open_files) for index, each in task.memos.items()}
        run = _Pass(task, report, open_files, memos)
        run.run()
    return replace(
        run.result,
        segment=task.path if task.is_stored else None,
        memos={index: memo.publish() for index, memo in memos.items()},
        hashes={path: hash_file(path, lambda _: report(0)) for path in run.written},
    )


class _Pass:
    def __init__(
        self, task: PassTask, report: Report, open_files: ExitStack, memos: dict[int, KeptResults]
    ) -> None:
        self._memos = memos
        self.task, self.report, self._open_files = task, report, open_files
        self.written: dict[str, BinaryIO] = {}
        self._pipeline = Pipeline(task.selection, report)
        self._indices = {id(file): index for index, file in enumerate(task.files)}
        self._last_block: Block | None = None
        self._size_run_bytes = size_run_bytes(task.selection.options)
        tallies = {index: StepTally() for index in range(task.first_new, len(self._pipeline.steps))}
        self.result = PassResult([[] for _ in task.files], tallies)
        # Bad rows that are known already were judged when they were found.
        skipping = replace(task.selection, options=replace(task.selection.options, on_error="skip"))
        self._pipeline.context = Context(skipping, report)
        if task.first_new == READING:
            self._pipeline.context = _Recorder(self, READING, may_fail=False)
        only_counts = not task.is_stored and task.first_new != READING
        self._reader = NarrowReader(self._pipeline) if only_counts and task.may_estimate else None

    def run(self) -> None:
        first, steps = self.task.first_new, self._pipeline.steps
        may_fail = any(step.is_costly for step in steps[first:])  # Going on would waste that cost.
        contexts = {index: _Recorder(self, index, may_fail) for index in self.result.tallies}
        for index, memo in self._memos.items():
            contexts[index].memo = memo
        stream = self._input()
        for index in range(max(first, 0), len(steps)):
            stream = self._tallied(steps[index].apply(stream, contexts[index]), index)
        for rows in stream:
            if len(rows):
                self._keep(rows)
        for index, context in contexts.items():
            self.result.tallies[index].summary = context.summary

    def open(self, suffix: str) -> tuple[str, BinaryIO]:
        if (path := f"{self.task.path}{suffix}") not in self.written:
            self.written[path] = self._open_files.enter_context(new_file(path))
        return path, self.written[path]

    def _input(self) -> Iterator[Rows]:
        """Yield the task's rows as the steps that were counted before have left them."""
        task, pipeline = self.task, self._pipeline
        for file in task.files:
            read = self._reader.read(file) if self._reader else pipeline.read(file, file.blocks)
            stream = self._reported(read)
            for step in pipeline.steps[file.steps_done : max(task.first_new, 0)]:
                stream = step.apply(stream, pipeline.context)
            start = task.start if file.name == task.files[0].name else 0
            stop = task.stop if file.name == task.files[-1].name else None
            for rows in stream:
                low = int(rows.positions.searchsorted(start))
                high = len(rows) if stop is None else int(rows.positions.searchsorted(stop))
                if low < high:
                    taken = rows.slice(low, high)
                    if self._reader:
                        self._reader.see_input(taken)
                    yield taken

    def _reported(self, stream: Iterator[Rows]) -> Iterator[Rows]:
        for rows in stream:
            yield rows
            whole = rows.block.rows if rows.file.segment else rows.block.records
            self.report(rows.block.bytes * len(rows) // max(1, whole))

    def _tallied(self, stream: Iterator[Rows], index: int) -> Iterator[Rows]:
        for rows in stream:
            self.result.tallies[index].rows_out += len(rows)
            yield rows

    def _keep(self, rows: Rows) -> None:
        task = self.task
        segment = self.open("")[1] if task.is_stored else None
        index, versions = self._indices[id(rows.file)], self.result.versions
        blocks = self.result.blocks[index]
        if task.makes_blocks:
            is_new = not blocks or blocks[-1].bytes >= BATCH_BYTES
        else:
            is_new = not blocks or self._last_block is not rows.block
        self._last_block = rows.block
        if is_new:
            blocks.append(rows.block._replace(rows=0, bytes=0, weight=0, heaviest=0, size_runs=()))
        if task.makes_blocks:
            first = int(rows.positions[0]) if is_new else blocks[-1].first
            records = int(rows.positions[-1]) + 1 - first
            blocks[-1] = blocks[-1]._replace(first=first, records=records)
        if segment:
            start, names = segment.tell() if is_new else blocks[-1].start, task.stored_columns
            kept = rows.batch if names is None else rows.batch.select(names)
            at, digest = segment.tell(), write_frame(segment, replace(rows, batch=kept))
            for memo in self._memos.values():
                memo.see_frame(rows, at, segment.tell())
            versions[index] = serial.digest([versions.get(index), digest])
            blocks[-1] = blocks[-1]._replace(start=start, stop=segment.tell())
        blocks[-1] = self._grown(blocks[-1], rows)

    def _grown(self, block: Block, rows: Rows) -> Block:
        """Add the rows to the block's totals. Their types may still differ from batch to batch."""
        if self._reader and self._reader.is_narrow:
            count, weight = block.rows + len(rows), self.task.selection.weight
            block = block._replace(rows=count, bytes=self._reader.kept_bytes(rows.block, count))
            return _with_weights(block, weights_at(rows, weight) if weight else None)
        if self._reader:
            self._reader.see_kept(rows)
        done = self._pipeline.finished(rows) if self.task.selection.schemas.output.fields else rows
        sizes = np.maximum(row_sizes(done.batch), 1)
        runs, at = (
            [*block.size_runs, *size_runs_of(sizes, self._size_run_bytes)],
            len(block.size_runs),
        )
        if at and runs[at - 1][1] + runs[at][1] <= self._size_run_bytes:
            (count, size), (more_rows, more_bytes) = runs[at - 1 : at + 1]
            runs[at - 1 : at + 1] = [(count + more_rows, size + more_bytes)]
        block = block._replace(
            rows=block.rows + len(sizes),
            bytes=block.bytes + int(sizes.sum()),
            size_runs=tuple(runs),
        )
        return _with_weights(block, done.weights)


def _with_weights(block: Block, weights: Ints | None) -> Block:
    """Add the weights of some more rows to the block's totals, if rows are weighed."""
    if weights is None:
        return block
    heaviest = max(block.heaviest, int(weights.max(initial=0)))
    return block._replace(weight=block.weight + int(weights.sum()), heaviest=heaviest)


class _Recorder(Context):
    """The context of a step that runs for the first time, which counts and logs what it drops."""

    def __init__(self, run: _Pass, index: int, may_fail: bool) -> None:
        super().__init__(run.task.selection, run.report, run.task.keeps_rejected)
        self._run, self._index, self._tally = run, index, run.result.tallies[index]
        self._may_fail, self._shown = may_fail, Counter[str]()

    def record(self, file: SourceFile, reject: Reject) -> None:
        if self._may_fail and self.selection.options.on_error == "fail":
            raise DataError.of([reject.finding(file)])
        self._tally.rejected[file.name] = self._tally.rejected.get(file.name, 0) + reject.count
        self._shown[file.name] += 1
        if self._shown[file.name] <= SHOWN_REJECTS:
            self._tally.first_rejects.append((file.name, replace(reject, data=None)))
        place = {"file": file.name, "line": reject.line, "row": reject.row, "rows": reject.count}
        if file.is_group and reject.row is not None:  # Its name only describes its media files.
            place["member"] = member_name(file, file.members[reject.row])
        self._write(REJECTS, {**place, "reason": reject.reason})
        if self.keeps_rejected and reject.data is not None:
            self._write(RAW_ROWS, {**place, "base64": base64.b64encode(reject.data).decode()})

    def log_dropped(self, lines: str) -> None:
        self._append(DROPPED, lines)

    def _write(self, name: str, entry: dict[str, Any]) -> None:
        self._append(name, json.dumps(entry) + "\n")

    def _append(self, name: str, lines: str) -> None:
        if self._run.task.path:
            self._tally.logs[name], part = self._run.open(f".{self._index}{name}")
            part.write(lines.encode())
        self.report(0)
