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
from reshard.model.frozen import frozen
from reshard.model.tasks import Report, Runner, task
from reshard.storage.hashing import hash_file, hash_stream


@frozen
class JoinTask:
    path: str
    series: tuple[tuple[str, ...], ...]  # The parts of each series follow the sources' order.
    source_names: tuple[str, ...]


def stage_logs(
    names: Iterable[str], catalog: Catalog, folder: str, runner: Runner
) -> tuple[dict[str, str], dict[str, str]]:
    """Write those of the logs that are not empty to a work folder. Return paths and hashes."""
    sources = tuple(file.name for file in catalog.listing.files)
    requests = {
        name: JoinTask(storage.join(folder, name), series, sources)
        for name in names
        if (series := tuple(parts for log, parts in catalog.logs if log == name))
    }
    tasks = [task(join, request, name, 0) for name, request in requests.items()]
    hashes = runner.run("write logs", tasks, str) if tasks else []
    paths = {name: request.path for name, request in requests.items()}
    return paths, dict(zip(requests, hashes, strict=True))


def join(request: JoinTask, report: Report) -> str:
    order = {name: index for index, name in enumerate(request.source_names)}

    def place(line: bytes) -> tuple[int, int]:
        entry = json.loads(line)
        return order.get(entry["file"], len(order)), entry["row"] or 0

    series = [lines_of(parts, report) for parts in request.series]
    lines: Iterable[bytes] = heapq.merge(*series, key=place)
    if request.path.endswith(RAW_ROWS):
        lines = (base64.b64decode(json.loads(line)["base64"]) + b"\n" for line in lines)
    store = storage.store_for(request.path)
    with store.create(request.path) as scratch, open(scratch, "w+b") as whole:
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
