"""Where things lie in the folder that `--cache` names.

    reshard-cache/entries/SOURCE/source       names the folder of source files that SOURCE hashes
    reshard-cache/entries/SOURCE/STEP/KEY.*   the files of one entry
    reshard-cache/jobs/JOB/                   a running job's lock, and the sources that it reads
    reshard-cache/upkeep/lock                 held to start a job, and to prune

A job needs only the entries of the folders that it reads, so others can be pruned while it runs.
"""

from reshard import storage
from reshard.model import serial
from reshard.model.catalog import SourceFile

SOURCE_NAME = "source"


def part_of(cache: str, *names: str) -> str:
    return storage.join(cache, "reshard-cache", *names)


def folder_of(file: SourceFile) -> str:
    """Return the folder or archive that holds a source file, without any credential."""
    if file.content_hash:
        return "data in memory"
    if storage.is_remote(file.path):
        return storage.show(file.path).rpartition("/")[0]
    return file.path.rpartition("/")[0]


def source_key(folder: str) -> str:
    return serial.digest(folder)[:16]


def entries_of(cache: str, file: SourceFile, step: str) -> str:
    """Return the folder for a step's entries about this file and its neighbours."""
    return part_of(cache, "entries", source_key(folder_of(file)), step.replace(" ", "-"))
