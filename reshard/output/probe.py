"""Checking, before any work, that a cluster's workers see the same files and libraries."""

import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from reshard import storage
from reshard.errors import ReshardError, WorkerError
from reshard.model.catalog import Listing
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.record import summary, version_changes
from reshard.model.tasks import Report, Runner, task_of
from reshard.output.identity import versions
from reshard.runtime.executors.everywhere import OnEveryNode
from reshard.storage import Entry
from reshard.storage.failures import explain

MOST_SOURCES = 32

_SHARE = "Put it on storage that every node mounts at the same path, or in a bucket."


@frozen
class Need:
    what: str  # The words for it in a message, such as "the source".
    path: str
    entry: Entry | None = None  # What the driver sees there, if that matters.
    is_marker: bool = False  # It stands for its folder, where workers must also write.


def probe(
    listing: Listing | None,
    read: Mapping[str, str],
    options: Options,
    runner: Runner,
    written: Mapping[str, str] | None = None,
) -> None:
    """Check that workers can read a file of each source and `read`, and can write to `written`.

    Those two map each path to the words for it in a message.
    """
    present = [file for file in listing.files if not file.lost] if listing else []
    one_of_each = {file.root: file for file in present}.values()
    files = [max(f.members, key=lambda m: m.size) if f.is_group else f for f in one_of_each]
    needs = [
        Need("the source", file.path, Entry(file.path, file.size, file.stamp))
        for file in files[:: len(files) // MOST_SOURCES + 1]
    ]
    needs += [Need(what, path) for path, what in read.items()]
    with ExitStack() as markers:
        for folder, what in (written or {}).items():
            needs.append(Need(what, markers.enter_context(_marker(folder)), is_marker=True))
        check = task_of(look, (needs, options, versions(options)), "the check of a node")
        runner.run("check nodes", [OnEveryNode(**vars(check))], bool)


@contextmanager
def _marker(folder: str) -> Iterator[str]:
    """Write a file for workers to look for, since one path may be another folder on each node."""
    store, path = storage.store_for(folder), storage.join(folder, f".probe-{secrets.token_hex(8)}")
    store.write(path, b"")
    try:
        yield path
    finally:
        store.remove([path])


def look(needs: list[Need], options: Options, expected: dict[str, str], report: Report) -> bool:
    worker = f"A worker on {socket.gethostname()}"
    if changes := version_changes(expected, versions(options)):
        message = f"{worker} has other libraries than this machine: {summary(changes)}."
        raise WorkerError(message, "Install the same versions on every node.")
    for need in needs:
        if trouble := _trouble(need):
            place = need.path.rpartition("/")[0] if need.is_marker else need.path
            place = storage.show(place) if storage.is_remote(place) else place
            message = f"{worker} cannot use {need.what}, {place}. {trouble[0]}"
            raise WorkerError(message, trouble[1], code="not-shared", path=place)
        report(0)
    return True


def _trouble(need: Need) -> tuple[str, str] | None:
    """Return the problem that this worker has with a path, and its fix, if there is one."""
    is_remote = storage.is_remote(need.path)
    fix = "Give every node the same extras, endpoint and credentials." if is_remote else _SHARE
    try:
        store = storage.store_for(need.path)
        if not (found := store.stat(need.path)):
            return "That node does not see what this machine sees there.", fix
        if need.entry and found != need.entry:
            return "On that node it is another file, with another size or time.", fix
        if need.is_marker:
            store.write(need.path, b"", sync=False)
    except (OSError, ReshardError) as error:
        finding = (explain(error) if isinstance(error, OSError) else error).findings[0]
        return finding.message, f"{fix} {finding.fix}" if is_remote else finding.fix
    return None
