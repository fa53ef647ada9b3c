"""Joining the parts of a log into one file: an output's logs, and that of `--keep-rejected`."""

import base64
import heapq
import json
import shutil
from collections.abc import Generator, Iterable

from reshard import storage
from reshard.engine.passes import RAW_ROWS
from reshard.errors import OutputError
from reshard.model.actions import Actions
from reshard.model.catalog import Catalog
from reshard.model.tasks import Report, Runner, task_of
from reshard.storage.hashing import hash_file, hash_stream


def stage_logs(
    names: Iterable[str], catalog: Catalog, folder: str, runner: Runner
) -> tuple[dict[str, str], dict[str, str]]:
    """Write those of the logs that are not empty to a work folder. Return paths and hashes."""
    sources = [file.name for file in catalog.listing.files]
    series = {name: [parts for log, parts in catalog.logs if log == name] for name in names}
    paths = {name: storage.join(folder, name) for name in series if series[name]}
    tasks = [task_of(join, (path, series[name], sources), name) for name, path in paths.items()]
    hashes = runner.run("write logs", tasks, str) if tasks else []
    return paths, dict(zip(paths, hashes, strict=True))


def join(path: str, series: list[tuple[str, ...]], sources: list[str], report: Report) -> str:
    """The parts of each series follow the order of the sources."""
    order = {name: index for index, name in enumerate(sources)}

    def place(line: bytes) -> tuple[int, int]:
        entry = json.loads(line)
        return order.get(entry["file"], len(order)), entry["row"] or 0

    lines: Iterable[bytes] = heapq.merge(*(lines_of(parts, report) for parts in series), key=place)
    if path.endswith(RAW_ROWS):
        lines = (base64.b64decode(json.loads(line)["base64"]) + b"\n" for line in lines)
    store = storage.store_for(path)
    with store.create(path) as scratch, open(scratch, "w+b") as whole:
        whole.writelines(lines)
        whole.seek(0)
        return hash_stream(whole, report)


def lines_of(parts: tuple[str, ...], report: Report) -> Generator[bytes, None, None]:
    for path in parts:
        with storage.store_for(path).open(path) as part:
            rest = b""
            while piece := part.read(2**20):
                *lines, rest = (rest + piece).split(b"\n")
                yield from (line + b"\n" for line in lines)
                report(0)


def keep_rejected_rows(actions: Actions, catalog: Catalog, work: str, runner: Runner) -> None:
    """Save the bad rows themselves, if that is asked for. They are joined in the folder `work`."""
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
