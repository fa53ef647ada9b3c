"""`--keep-rejected FILE` keeps the bad rows themselves, which the output's log only points to."""

import shutil

from reshard import storage
from reshard.engine.passes import RAW_ROWS
from reshard.errors import OutputError
from reshard.model.actions import Actions
from reshard.model.catalog import Catalog
from reshard.model.tasks import Runner
from reshard.output.logs import stage_logs
from reshard.storage.hashing import hash_file


def keep_rejected_rows(actions: Actions, catalog: Catalog, work: str, runner: Runner) -> None:
    """Write the file, if one is asked for. It is joined in the folder `work`, and then copied."""
    if not (path := actions.keep_rejected):
        return
    store = storage.store_for(path)
    staged, hashes = stage_logs([RAW_ROWS], catalog, work, runner)
    may_be_lost = not actions.overwrite and (entry := store.stat(path)) and entry.size
    if may_be_lost and hash_file(path, lambda _: None) != hashes.get(RAW_ROWS):
        raise OutputError(
            f"--keep-rejected {storage.show(path)} exists, and holds something else.",
            "Run the same command with the name of a new file.",
            path=storage.show(path),
        )
    with store.create(path) as scratch, open(scratch, "wb") as copy:
        for joined in staged.values():
            with storage.store_for(joined).open(joined) as rows:
                shutil.copyfileobj(rows, copy)
