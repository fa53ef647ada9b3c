"""A costly step's results, kept under `--cache` by a hash of the values that they were made from.

The entry of a pass serves only the very same task. A memo also serves after another selection of
rows, another cut into tasks or a change to a file, and cannot be stale, since it compares values.
A row's file and position only say where to look. A step computes just the rows that reach it, so a
memo covers the rows that some command has wanted so far.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.caching import layout
from reshard.caching.cache import Cache, entry_of
from reshard.caching.dependencies import Conditions, Observer, still_hold
from reshard.caching.receipts import RECEIPT, new_file, note_use, read_receipt, write_receipt
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Fingerprint
from reshard.columnar.key_hashes import key_hashes
from reshard.engine.rows import Memo, Rows
from reshard.engine.segments import batch_at, write_batch
from reshard.engine.step import Step, settings_of
from reshard.errors import Finding, StorageError
from reshard.model import serial
from reshard.model.catalog import SourceFile
from reshard.model.frozen import frozen

_RESULTS = ".results"
_HASH = np.dtype("S16")
_IN_SEGMENT = b"reshard.segment"  # In a batch's metadata, where its results lie instead.


class Span(NamedTuple):
    """The results for one batch: the positions of its rows, and their bytes in the entry's file."""

    first: int
    last: int
    start: int
    stop: int
    digest: str  # The hash of the whole batch. It is empty if each row has its own hash.


@dataclass
class MemoIndex:
    spans: dict[str, list[Span]] = field(default_factory=dict)  # By a hash of each file's path.
    conditions: Conditions = field(default_factory=dict)


@frozen
class MemoTask:
    earlier: tuple[str, ...]  # The entries that may have results for the task's rows.
    entries: dict[str, str]  # The entry to write for each folder of source files.
    command: str  # It tells a worker that an earlier command has ended.
    segment: str | None  # Where the task stores its rows, if that is in the cache too.


@dataclass
class MemoUse:
    reused: int = 0
    computed: int = 0
    obstacle: str = ""  # What the user's function does whose effect cannot be known.


class EarlierResults:
    """The driver's side: it finds the entries of one step, and names the new ones."""

    def __init__(self, cache: Cache, step: Step, files: Sequence[SourceFile]) -> None:
        settings = settings_of(step)
        self._cache, self._step, self._files = cache, step, files
        self._key = cache.key([step.name, settings.fields, settings.libraries])
        self._command = secrets.token_hex(8)

    def for_task(self, files: Sequence[SourceFile], segment: str | None) -> MemoTask:
        earlier = [
            entry
            for file in files
            for entry, first, last in self._by_file[_file_key(file)]
            if first < file.blocks[-1].first + file.blocks[-1].records
            and last >= file.blocks[0].first
        ]
        one_of_each = {layout.folder_of(file): file for file in files}
        entries = {folder: self._new_entry(file) for folder, file in one_of_each.items()}
        return MemoTask(tuple(dict.fromkeys(earlier)), entries, self._command, segment)

    def failure(self) -> Finding | None:
        """Return the failure that made an earlier command give this step up, if there was one."""
        if not self._cache.folders.shared:
            return None
        entries = {self._failure_entry(file) for file in self._one_of_each_folder}
        receipt = next(filter(None, self._cache.find(self._step.name, sorted(entries))), None)
        return serial.from_plain(Finding, receipt.result) if receipt else None

    def note_failure(self, failure: Finding) -> None:
        if self._cache.folders.shared:
            for file in self._one_of_each_folder:
                self._cache.save(self._failure_entry(file), failure)

    def report(self, uses: Iterable[tuple[MemoUse, bool]]) -> list[Finding]:
        """Count the rows of each task, which may be reused whole, and say why any are not kept."""
        obstacles = set()
        for use, is_reused in uses:
            computed = 0 if is_reused else use.computed
            self._cache.count_rows(self._step.name, use.reused + use.computed - computed, computed)
            obstacles.add(use.obstacle)
        if not (obstacle := max(obstacles, default="")):
            return []
        message = (
            f"--cache keeps no results of --{self._step.name}, since the function {obstacle}, and "
            "reshard cannot see what that reads."
        )
        fix = 'List all the files and folders that it reads, as in my_function.reads = ["model"].'
        return [Finding("not-cached", "note", message, fix)]

    @cached_property
    def _one_of_each_folder(self) -> list[SourceFile]:
        return list({layout.folder_of(file): file for file in self._files}.values())

    def _folder(self, file: SourceFile) -> str:
        assert self._cache.folders.shared
        return layout.entries_of(self._cache.folders.shared, file, self._step.name)

    def _failure_entry(self, file: SourceFile) -> str:
        return storage.join(self._folder(file), self._key)

    def _new_entry(self, file: SourceFile) -> str:
        return storage.join(self._folder(file), f"{self._key}-{secrets.token_hex(8)}")

    @cached_property
    def _by_file(self) -> dict[str, list[tuple[str, int, int]]]:
        """For each file, the entries that have results for it, and their range of positions."""
        entries = sorted(
            each.path.removesuffix(RECEIPT)
            for folder in map(self._folder, self._one_of_each_folder)
            for each in storage.store_for(folder).walk(folder)
            if each.path.startswith(f"{folder}/{self._key}-") and each.path.endswith(RECEIPT)
        )
        found = defaultdict(list)
        for entry, index in zip(entries, storage.side_by_side(_index_of, entries), strict=True):
            for file, spans in index.spans.items():
                found[file].append((entry, min(s.first for s in spans), max(s.last for s in spans)))
        return found


class KeptResults(Memo):
    """A worker's side. Its files are complete once `stack` is closed."""

    def __init__(self, request: MemoTask, stack: ExitStack) -> None:
        self.use = MemoUse()
        self._observer: Observer | None = None
        self._request, self._stack = request, stack
        self._earlier: dict[str, list[tuple[str, Span]]] = defaultdict(list)
        self._written: dict[str, tuple[BinaryIO, MemoIndex]] = {}
        self._used: set[str] = set()
        # By the identity of their positions, the rows whose results the pass is about to store.
        self._awaited: dict[int, tuple[Ints, pa.RecordBatch, str]] = {}
        self._read = lru_cache(maxsize=4)(self._batch_of)
        stack.callback(self._read.cache_clear)  # Only a late collection of cycles would free them.
        self._indices = {entry: _index_of(entry) for entry in request.earlier}
        self._holds = lru_cache(None)(self._conditions_hold)
        self._search_path: tuple[str, ...] = ()
        for entry, index in self._indices.items():
            for file, spans in index.spans.items():
                self._earlier[file] += [(entry, span) for span in spans]

    def by_row(
        self, rows: Rows, values: pa.Array, compute: Callable[[Rows], pa.Array], column: str = ""
    ) -> pa.Array:
        if not len(rows):
            return compute(rows)
        hashes = np.frombuffer(key_hashes([values]).tobytes(), _HASH)
        is_new, results, places = np.ones(len(rows), np.bool_), [], []
        for batch in self._found(rows, ""):
            known = np.frombuffer(arrays.bytes_of(batch["hash"]).tobytes(), _HASH)
            order = np.argsort(known)
            nearest = order.take(known.searchsorted(hashes, sorter=order), mode="clip")
            if len(own := np.flatnonzero(is_new & (known[nearest] == hashes))):
                results.append(batch["result"].take(arrays.from_numpy(nearest[own])))
                places.append(own)
                is_new[own] = False
            if not is_new.any():
                break
        if is_new.any():
            results.append(compute(rows.only(is_new)))
            places.append(np.flatnonzero(is_new))
        result = results[0]
        if len(results) > 1:
            order = np.argsort(np.concatenate(places))
            result = pa.concat_arrays(results).take(arrays.from_numpy(order))
        self.use.reused += int(np.sum(~is_new))
        self.use.computed += int(np.sum(is_new))
        if is_new.any():
            data = [None, pa.py_buffer(hashes.tobytes())]
            batch = pa.record_batch({"hash": pa.Array.from_buffers(pa.binary(16), len(rows), data)})
            if column and self._request.segment:
                self._awaited[id(rows.positions)] = rows.positions, batch, column
            else:
                self._write(rows, batch.append_column("result", result), "")
        return result

    def see_frame(self, rows: Rows, start: int, stop: int) -> None:
        """Take note of rows that the pass has stored between these bytes of its segment."""
        if awaited := self._awaited.pop(id(rows.positions), None):
            _, hashes, column = awaited
            place = serial.encode([self._request.segment, start, stop, column])
            self._write(rows, hashes.replace_schema_metadata({_IN_SEGMENT: place}), "")

    def by_batch(self, rows: Rows, compute: Callable[[Rows], pa.RecordBatch]) -> pa.RecordBatch:
        if not len(rows):
            return compute(rows)
        (values := Fingerprint()).update(rows.batch)
        digest = serial.digest(
            [values.hexdigest(), str(rows.batch.schema.types), rows.batch.schema.names]
        )
        for batch in self._found(rows, digest):
            self.use.reused += len(rows)
            return batch
        self._write(rows, batch := compute(rows), digest)
        self.use.computed += len(rows)
        return batch

    def observer(self, search_path: Sequence[str]) -> Observer:
        self._search_path = tuple(search_path)
        self._observer = _observer(self._request.command, self._search_path)
        return self._observer

    def publish(self) -> MemoUse:
        """Write the receipts, unless what the user's function depends on is unknown."""
        conditions = self._observer.conditions if self._observer else {}
        self.use.obstacle = self._observer.obstacle if self._observer else ""
        for entry, (_, index) in self._written.items():
            if self.use.obstacle:
                storage.store_for(entry).remove([entry + _RESULTS])
            else:
                note_use(entry)
                write_receipt(entry, MemoIndex(index.spans, conditions))
        for entry in self._used:
            note_use(entry)
        return self.use

    def _found(self, rows: Rows, digest: str) -> Iterator[pa.RecordBatch]:
        first, last = rows.positions[0], rows.positions[-1]
        for entry, span in self._earlier[_file_key(rows.file)]:
            is_near = span.first <= last and span.last >= first and span.digest == digest
            if is_near and self._holds(entry) and (batch := self._read(entry, span)) is not None:
                self._used.add(entry)
                yield batch

    def _conditions_hold(self, entry: str) -> bool:
        return still_hold(self._indices[entry].conditions, self._search_path)

    def _batch_of(self, entry: str, span: Span) -> pa.RecordBatch | None:
        """Results that are damaged or pruned are simply computed again."""
        with suppress(FileNotFoundError, StorageError):
            batch = batch_at(entry + _RESULTS, span.start, span.stop)
            if not (place := (batch.schema.metadata or {}).get(_IN_SEGMENT)):
                return batch
            segment, start, stop, column = serial.decode(tuple[str, int, int, str], place)
            batch = batch.append_column("result", batch_at(segment, start, stop)[column])
            self._used.add(entry_of(segment))
            return batch
        return None

    def _write(self, rows: Rows, batch: pa.RecordBatch, digest: str) -> None:
        if self._observer and self._observer.obstacle:
            return
        entry = self._request.entries[layout.folder_of(rows.file)]
        if entry not in self._written:
            file = self._stack.enter_context(new_file(entry + _RESULTS))
            self._written[entry] = file, MemoIndex()
        file, index = self._written[entry]
        start = file.tell()
        write_batch(file, batch)
        span = Span(int(rows.positions[0]), int(rows.positions[-1]), start, file.tell(), digest)
        index.spans.setdefault(_file_key(rows.file), []).append(span)


@lru_cache(maxsize=1)
def _observer(command: str, search_path: tuple[str, ...]) -> Observer:
    """A worker loads a function once for all its tasks, so they share what was seen then."""
    return Observer(search_path)


def _index_of(entry: str) -> MemoIndex:
    receipt = read_receipt(entry)
    return serial.from_plain(MemoIndex, receipt.result) if receipt else MemoIndex()


def _file_key(file: SourceFile) -> str:
    path = storage.show(file.path) if storage.is_remote(file.path) else file.path
    return serial.digest(file.content_hash or path)[:16]
