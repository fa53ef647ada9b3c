"""Recording what identifies a job, and checking that its sources do not change while it runs."""

import os
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

import pyarrow as pa

from reshard import storage
from reshard.discovery import discover, snapshot
from reshard.errors import DataError, ReshardError
from reshard.model import serial
from reshard.model.catalog import Listing, Member, SourceFile
from reshard.model.options import Inputs, Options
from reshard.model.record import JobRecord, source_changes, stamps_of, summary
from reshard.steps.order import every_step
from reshard.version import __version__


def versions(options: Options) -> dict[str, str]:
    """Return the version of each package that could change the output's bytes."""
    others = {name: version(name) for step in every_step(options) for name in step.libraries}
    return {"reshard": __version__, "pyarrow": pa.__version__, **others}


def record_of(listing: Listing, options: Options) -> JobRecord:
    return JobRecord(options, versions(options), stamps_of(listing), _change_times(listing))


def _entries(listing: Listing) -> list[storage.Entry]:
    members = [member for file in listing.files for member in (*file.members, *file.named_files)]
    files: list[SourceFile | Member] = [f for f in listing.files if not f.lost and not f.is_group]
    files += (member for member in members if member.size >= 0)  # Others are broken links.
    return [storage.Entry(file.path, file.size, file.stamp) for file in files]


def _change_times(listing: Listing) -> str:
    """Hash the local files' ctimes, which `cp -p` cannot set back as it does modification times.

    Remote files need none, because every read of them is checked against their ETag. Neither
    does a spool, which each run writes anew.
    """
    listing = replace(listing, files=tuple(f for f in listing.files if not f.content_hash))
    paths = (entry.path for entry in _entries(listing) if not storage.is_remote(entry.path))
    return serial.digest([os.stat(storage.split_archive(path)[0]).st_ctime_ns for path in paths])


def require_unchanged(listing: Listing) -> None:
    storage.require_unchanged(_entries(listing))


def require_not_rewritten(listing: Listing, record: JobRecord) -> None:
    """Notice a source that was overwritten during the run, even if it has been restored since."""
    if _change_times(listing) != record.change_times:
        raise DataError(
            "A source file was rewritten, or had its attributes changed, while it was being read.",
            "Wait until nothing writes to the source, then run the same command again.",
            code="source-changed",
        )


def local_snapshot(inputs: Inputs) -> int | None:
    """Return a number that changes when any file of the sources does, if all are on a disk."""
    if not _has_remote_source(inputs):
        with suppress(ReshardError):  # Listing the sources reports it.
            return snapshot(inputs)
    return None


def _has_remote_source(inputs: Inputs) -> bool:
    return any(storage.is_remote(source.location) for source in inputs.sources)


def require_no_new_files(inputs: Inputs, record: JobRecord, before: int | None) -> None:
    """Refuse a folder that grew during the run, since the output would lack its last files.

    `before` is the snapshot from before the sources were listed.
    """
    if _has_remote_source(inputs) or (before is not None and before == local_snapshot(inputs)):
        return
    if changes := source_changes(record.sources, stamps_of(discover(inputs, record.options))):
        raise DataError(
            f"The source changed while it was being read: {summary(changes)}.",
            "Wait until nothing writes to it, then run again with --overwrite.",
            code="source-changed",
        )
