"""Telling which sources running jobs read, so that pruning spares their entries."""

import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from reshard import storage
from reshard.caching import layout
from reshard.errors import OutputError
from reshard.model import notices, serial, shell
from reshard.model.catalog import Listing
from reshard.storage.failures import explain

_PATIENCE = 5  # After so many seconds, the user is told what the command waits for.


@contextmanager
def using(cache: str, listing: Listing) -> Iterator[None]:
    """Within the block, no entry of these sources is pruned."""
    store, job = storage.store_for(cache), layout.part_of(cache, "jobs", secrets.token_hex(8))
    folders = {layout.source_key(f): f for f in {layout.folder_of(file) for file in listing.files}}

    def name_source(key: str) -> None:
        path = layout.part_of(cache, "entries", key, layout.SOURCE_NAME)
        store.write(path, serial.seal(folders[key]), sync=False)

    with _explaining_a_full_disk(cache), ExitStack() as stack:
        with exclusively(cache):
            stack.callback(store.remove_tree, job)
            stack.enter_context(store.lock(storage.join(job, "lock")))
            store.write(storage.join(job, "sources"), serial.seal(list(folders)), sync=False)
        storage.side_by_side(name_source, list(folders), lambda _: cache)
        yield


@contextmanager
def _explaining_a_full_disk(cache: str) -> Iterator[None]:
    try:
        yield
    except (OSError, OutputError) as error:
        finding = (explain(error) if isinstance(error, OSError) else error).findings[0]
        if finding.code != "disk-full" or not (finding.path or "").startswith(
            layout.part_of(cache)
        ):
            raise
        prune = shell.command("reshard", "cache", shell.path(storage.show(cache)), "--prune")
        raise OutputError(
            f"The disk of the cache {storage.show(cache)} is full.",
            "Make room, then run the same command again; it continues from here. "
            f"Run: {prune} --older-than 7d",
            code="disk-full",
            path=storage.show(cache),
        ) from error


@contextmanager
def exclusively(cache: str) -> Iterator[None]:
    """Within the block, no job starts to use the cache, and no other command prunes it."""
    path, start = layout.part_of(cache, "upkeep", "lock"), time.monotonic()
    with ExitStack() as stack:
        while not _try_lock(path, stack):
            if time.monotonic() - start > _PATIENCE:
                notices.notify(f"Waiting for another command to prune {storage.show(cache)}.")
                start = time.monotonic()
            time.sleep(0.05)
        yield


def sources_in_use(cache: str) -> set[str]:
    """Return the keys of the sources that running jobs read, and forget the jobs that have died.

    The caller holds `exclusively`.
    """
    store, found = storage.store_for(cache), set[str]()
    for job in {each.path.rpartition("/")[0] for each in store.walk(layout.part_of(cache, "jobs"))}:
        with ExitStack() as stack:
            is_dead = _try_lock(storage.join(job, "lock"), stack)
        if is_dead:
            store.remove_tree(job)
            continue
        with suppress(FileNotFoundError):  # The job has just ended.
            found.update(serial.unseal(store.read(storage.join(job, "sources"))))
    return found


def _try_lock(path: str, stack: ExitStack) -> bool:
    try:
        stack.enter_context(storage.store_for(path).lock(path))
    except OutputError:
        return False
    return True
