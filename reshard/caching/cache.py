"""Naming entries by what they are made from, and running only the tasks that have none yet.

A key is a hash of a task's whole argument, which holds the versions of its files and libraries. So
whatever a task can see is in its key. An entry lies in the job's own folder and goes with the job,
unless `--cache` is given and the key covers all that the result depends on.
"""

import json
import re
import secrets
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from typing import TypeVar

import xxhash

from reshard import storage
from reshard.caching import layout
from reshard.caching.receipts import Receipt, are_whole, note_use, read_receipt, write_receipt
from reshard.caching.versions import are_known, own_code
from reshard.model import serial
from reshard.model.catalog import SourceFile
from reshard.model.frozen import frozen
from reshard.model.history import Reuse
from reshard.model.tasks import Runner, Task, task_of

R = TypeVar("R")

_WRITER = re.compile(r"(/[0-9a-f]{32})\.by-[0-9a-f]{16}")


def entry_of(path: str) -> str:
    """Return the entry whose `files_of` this path is."""
    return _WRITER.sub(r"\1", path)


@frozen
class Folders:
    work: str | None = None  # For the job's own files. Every worker sees it.
    results: str | None = None  # For the job's own entries that have no files, if it can resume.
    shared: str | None = None  # The folder of --cache.


class Cache:
    def __init__(self, runner: Runner, folders: Folders | None = None) -> None:
        self.runner, self.folders = runner, folders or Folders()
        self._writer = secrets.token_hex(8)
        self._versions = [own_code(), version("pyarrow")] if self.folders.shared else []
        self._found: dict[str, Receipt | None] = {}
        self._reused, self._computed = Counter[str](), Counter[str]()

    def key(self, content: object) -> str:
        """Hash a value, leaving out the parts of its paths that differ from job to job."""
        text = serial.encode([self._versions, content]).decode()
        if self.folders.work:
            text = text.replace(json.dumps(self.folders.work)[1:-1], "")
        return xxhash.xxh3_128_hexdigest(entry_of(text).encode())

    def shared_entry(self, step: str, content: object, files: Sequence[SourceFile]) -> str | None:
        """Return an entry for later commands too, if there is a cache and the files are known."""
        if not (self.folders.shared and files and are_known(files)):
            return None
        return storage.join(
            layout.entries_of(self.folders.shared, files[0], step), self.key(content)
        )

    def own_entry(self, content: object) -> str:
        assert self.folders.work
        return storage.join(self.folders.work, self.key(content))

    def small_entry(self, step: str, content: object, files: Sequence[SourceFile]) -> str | None:
        """Return an entry for a result that has no files, unless nothing would ever read it."""
        if entry := self.shared_entry(step, content, files):
            return entry
        return self.folders.results and storage.join(self.folders.results, self.key(content))

    def is_shared(self, entry: str) -> bool:
        shared = self.folders.shared
        return shared is not None and entry.startswith(layout.part_of(shared))

    def files_of(self, entry: str) -> str:
        """Return how the paths of an entry's files start. No two jobs write the same file."""
        return f"{entry}.by-{self._writer}" if self.is_shared(entry) else entry

    def find(self, stage: str, entries: Sequence[str | None]) -> list[Receipt | None]:
        """Return the receipt of each entry that is whole. Workers check the files."""
        new = [entry for entry in dict.fromkeys(entries) if entry and entry not in self._found]
        found = dict(zip(new, storage.side_by_side(read_receipt, new), strict=True))
        checks = {
            entry: task_of(are_whole, (receipt.hashes,), f"the stored results of {stage}", 0)
            for entry, receipt in found.items()
            if receipt and receipt.hashes
        }
        verdicts = self.runner.run(stage, list(checks.values()), bool) if checks else []
        damaged = {entry for entry, is_whole in zip(checks, verdicts, strict=True) if not is_whole}
        found |= dict.fromkeys(damaged)
        self._found |= found
        self._note_uses([entry for entry, receipt in found.items() if receipt])
        return [self._found[entry] if entry else None for entry in entries]

    def save(self, entry: str, result: object, hashes: dict[str, str] | None = None) -> None:
        write_receipt(entry, result, hashes)
        self._found.pop(entry, None)
        self._note_uses([entry])

    def run(self, stage: str, tasks: Sequence[Task], kind: type[R]) -> list[tuple[R, bool]]:
        """Return each task's result and whether it was reused. Only the others are run."""
        receipts = self.find(stage, [each.entry for each in tasks])
        missing = [each for each, receipt in zip(tasks, receipts, strict=True) if not receipt]
        self._note_uses([each.entry for each in missing if each.entry])
        computed = iter(self.runner.run(stage, missing, kind) if missing else ())
        for each in tasks:
            self._found.pop(each.entry or "", None)
        return [
            (serial.from_plain(kind, receipt.result), True) if receipt else (next(computed), False)
            for receipt in receipts
        ]

    def results(self, stage: str, tasks: Sequence[Task], kind: type[R]) -> list[R]:
        return [result for result, _ in self.run(stage, tasks, kind)]

    def count_rows(self, step: str, reused: int, computed: int) -> None:
        """Add to what the report says about a step."""
        self._reused[step] += reused
        self._computed[step] += computed

    @property
    def reuse(self) -> tuple[Reuse, ...]:
        if not self.folders.shared:
            return ()
        return tuple(Reuse(step, rows, self._computed[step]) for step, rows in self._reused.items())

    def _note_uses(self, entries: list[str]) -> None:
        storage.side_by_side(note_use, [entry for entry in entries if self.is_shared(entry)])
