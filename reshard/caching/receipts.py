"""An entry is a path: its receipt holds a result and the hashes of the files that go with it.

The receipt is written last, and nothing is synced to the disk. So an entry counts only while its
receipt and all of its files still have their hashes.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from time import time
from typing import Any, BinaryIO

from reshard import storage
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.tasks import Report
from reshard.storage.hashing import hash_file

RECEIPT, LAST_USE = ".receipt", ".used"


@frozen
class Receipt:
    result: Any
    hashes: dict[str, str] = field(default_factory=dict)  # By the path of each file.


def write_receipt(entry: str, result: object, hashes: dict[str, str] | None = None) -> None:
    data = serial.seal(Receipt(result, hashes or {}))
    storage.store_for(entry).write(entry + RECEIPT, data, sync=False)


def read_receipt(entry: str) -> Receipt | None:
    """Return the receipt if it is there and whole. Its files have yet to be checked."""
    with suppress(FileNotFoundError, ValueError):
        data = storage.store_for(entry).read(entry + RECEIPT)
        return serial.from_plain(Receipt, serial.unseal(data))
    return None


def are_whole(hashes: dict[str, str], report: Report) -> bool:
    with suppress(FileNotFoundError):
        return all(hash_file(path, lambda _: report(0)) == own for path, own in hashes.items())
    return False


def note_use(entry: str) -> None:
    """Record the time, by which old entries are pruned."""
    storage.store_for(entry).write(entry + LAST_USE, b"%d" % time(), sync=False)


def last_use(entry: str) -> int:
    """Return the time that `note_use` recorded, or 0 for an entry that was never finished."""
    with suppress(FileNotFoundError, ValueError):
        return int(storage.store_for(entry).read(entry + LAST_USE))
    return 0


@contextmanager
def new_file(path: str) -> Iterator[BinaryIO]:
    """Open a working file, which appears under its path when the block ends well."""
    with storage.store_for(path).create(path, sync=False) as scratch, open(scratch, "wb") as file:
        yield file
