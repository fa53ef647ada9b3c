"""Hive partitions: a folder named `key=value` gives its files a column."""

import re
from functools import lru_cache
from urllib.parse import unquote

from reshard.discovery.tree import Candidate
from reshard.errors import DataError
from reshard.storage import show
from reshard.storage.archive_index import MARK

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)


def outside_partitions(folder: str) -> str:
    """Return the folder of the table that `folder` is a partition of, or else `folder` itself."""
    while _PARTITION.fullmatch(folder.rpartition("/")[2]):
        folder = folder.rpartition("/")[0]
    return folder


def constants(file: Candidate) -> dict[str, str | None]:
    tree = file.tree
    # An archive is no partition, whatever its name or the query of its URL holds.
    above = tree.several and not tree.root.endswith(MARK)
    return dict(_columns(tree.root, file.path.rpartition("/")[0], above))


@lru_cache(maxsize=64)
def _columns(root: str, folder: str, several: bool) -> dict[str, str | None]:
    # Several sources may each be a partition, or a file in one, and must stay distinguishable.
    above = root[len(outside_partitions(root)) :] if several else ""
    place = f"{root}/{folder}"
    columns: dict[str, str | None] = {}
    for name in f"{above}/{folder}".split("/"):
        if match := _PARTITION.fullmatch(name):
            key = _unescape(match[1], place)
            value = None if match[2] == _NULL else _unescape(match[2], place)
            if columns.setdefault(key, value) != value:
                raise _refusal(place, f"give the column {key!r} two values")
    return columns


def _unescape(text: str, place: str) -> str:
    try:
        text.encode()  # A name that is not UTF-8 on disk holds lone surrogates.
        return unquote(text, errors="strict")
    except UnicodeError:
        raise _refusal(place, f"hold {text!r}, which is not UTF-8") from None


def _refusal(place: str, reason: str) -> DataError:
    message = f"The key=value folders of {show(place)} {reason}."
    return DataError(message, "Rename the folder.", code="unsupported-type", path=show(place))
