"""Table formats, whose Parquet files still hold rows that were deleted or replaced."""

import glob
import re
from contextlib import suppress

from reshard.discovery.hive import outside_partitions
from reshard.discovery.tree import Tree
from reshard.errors import DataError
from reshard.storage import (
    AccessDenied,
    is_web,
    join,
    probe,
    show,
    side_by_side,
    store_for,
    unusable,
)

_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_MARK = re.compile(r"/(?:(_delta_log|\.hoodie)(?:/|$)|metadata/[^/]*\.metadata\.json(?:\.gz)?$)")


def refuse_tables(trees: list[Tree]) -> None:
    folders = set()
    for tree in trees:
        if is_web(tree.root) or (tree.kind == "file" and not tree.several):
            continue
        folders.add(tree.root)
        for path in tree.files:
            if mark := _MARK.search(f"/{path}"):
                folder = tree.locate(path[: max(mark.start() - 1, 0)])
                raise _refusal(folder, _LOGS.get(mark[1], "an Iceberg"))
        if tree.kind == "glob":  # A glob may match the data of a table and not its log.
            folders |= {tree.locate(path.rpartition("/")[0]) for path in tree.files}
    side_by_side(_refuse_table_at, sorted(set(map(outside_partitions, folders))))


def _refuse_table_at(folder: str) -> None:
    for log, kind in _LOGS.items():
        if probe(join(folder, log)):
            raise _refusal(folder, kind)
    parent, _, name = folder.rpartition("/")
    pattern = join(glob.escape(parent), "metadata/*.metadata.json*")
    with suppress(AccessDenied):  # The user's rights may end at the source's own folder.
        if name == "data" and store_for(folder).glob(pattern):
            raise _refusal(parent, "an Iceberg")


def _refusal(folder: str, kind: str) -> DataError:
    problem = f"is {kind} table, whose files include deleted rows"
    fix = "Export its current version to plain Parquet with the table's own library, and give that."
    return unusable(show(folder), "unsupported-format", problem, fix)
