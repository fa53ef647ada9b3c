"""The folder of an export. A split's folder is whole or absent, since one rename puts it there."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from reshard import storage
from reshard.errors import OutputError, UsageError
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.manifest import WORK
from reshard.model.units import listed
from reshard.output.folder import OutputFolder
from reshard.storage.local import sync_path

RECORD = "export.json"  # It is written last.
_STAGING = f"{WORK}/export"
_CLAIM = f"{WORK}/export-files.json"  # It lists our files while there is no record.


@frozen
class ExportedSplit:
    documents: int
    tokens: int
    bytes: int
    files: dict[str, str]  # The XXH3-128 hash of each file, by its path in the export.


@frozen
class ExportRecord:
    format: str
    id_type: str
    vocabulary_size: int
    splits: dict[str, ExportedSplit]

    @property
    def files(self) -> list[str]:
        return [name for split in self.splits.values() for name in split.files]


class Destination(OutputFolder):
    def __init__(self, location: str) -> None:
        if storage.is_remote(location):
            raise UsageError(
                "A bucket cannot publish a folder in one step, so a trainer could take a part of "
                "the export for all of it.",
                "Give -o a local folder, and copy that when it is finished.",
            )
        super().__init__(location)
        self.staging = self.path(f"{_STAGING}/new")

    @contextmanager
    def prepared(self, overwrite: bool) -> Iterator[None]:
        """Lock the folder, and give it an empty `staging` that is removed afterwards."""
        if os.path.isfile(self.root):
            raise OutputError(f"{self.shown} is a file, not a folder.", "Choose another --output.")
        with self.locked():
            self._own_files()
            if self.store.stat(self.path(RECORD)) and not overwrite:
                message = f"{self.shown} already holds an export."
                raise OutputError(message, "Add --overwrite, or choose another --output.")
            self.store.remove_tree(self.path(_STAGING))
            os.makedirs(self.staging)
            try:
                yield
            finally:
                self.store.remove_tree(self.path(_STAGING))

    def publish(self, record: ExportRecord) -> None:
        """Replace what the folder holds with the staged splits. The first split appears last."""
        for name in (*record.files, *record.splits):
            sync_path(storage.join(self.staging, name))
        old_files = self._own_files()
        self.save(_CLAIM, [*old_files, *record.files])
        self.store.remove([self.path(RECORD)])
        old = {name.split("/")[0] for name in old_files if "/" in name}
        self.store.move([(self.path(name), self.path(f"{_STAGING}/old/{name}")) for name in old])
        new = reversed(record.splits)
        self.store.move([(storage.join(self.staging, name), self.path(name)) for name in new])
        self.store.write(self.path(RECORD), json.dumps(serial.to_plain(record), indent=1).encode())
        self.store.remove([self.path(_CLAIM)])

    def _own_files(self) -> list[str]:
        """List the files of an earlier export, and refuse a folder that holds any others."""
        known = set(self.load(_CLAIM, list[str]) or ())
        if record := self.load(RECORD, ExportRecord):
            known |= {RECORD, *record.files}
        names = (entry.path.removeprefix(self.path("")) for entry in self.store.walk(self.root))
        present = sorted(name for name in names if not name.startswith("."))
        if foreign := [name for name in present if name not in known]:
            raise OutputError(
                f"{self.shown} holds files that are no part of an export: {listed(foreign, 4)}.",
                "Move them, or choose another --output. Not even --overwrite deletes them.",
                path=self.shown,
            )
        return present
