"""Comparing a job's source files with those that an earlier output was made from.

`--after` knows a document by its file's content and its position. If a file has changed, its
documents would pass as new ones.
"""

import posixpath
from collections import defaultdict
from collections.abc import Container, Iterator

from reshard.errors import DataError, Finding
from reshard.model.formats import without_data_suffixes
from reshard.model.row_origins import OriginFile
from reshard.model.units import counted, listed

_FIX = "Give the files as they were, read with the same options. New data may be in new files."


def compare_sources(
    output: str, earlier: list[OriginFile], present: list[OriginFile], known: Container[object]
) -> Iterator[Finding]:
    """Refuse the sources that have changed, and warn of those that may have.

    `known` has the contents of the files of all the earlier outputs.
    """
    gone, new = _without(earlier, present), _without(present, earlier)
    for old, file in _namesakes(gone, new):
        change = f"{old.file} had {counted(old.rows, 'row')}, and it has {file.rows:,}"
        change = change if old.rows != file.rows else "its content differs"
        message = f"{file.file} has changed since {output} was made from it: {change}."
        raise DataError(message, _FIX, code="source-changed", path=file.file)
    if len(gone) == len(earlier):
        message = f"None of the files that {output} was made from is among the sources."
        raise DataError(message, _FIX, code="source-changed")
    lost = {file.source for file in gone} - {file.source for file in _without(earlier, gone)}
    if replaced := sorted(filter(None, lost & {file.source for file in new})):
        raise DataError(
            f"The source {replaced[0]} has none of the files that {output} took from it.",
            "Give the files as they were. If its documents are all new, give it another name.",
            code="source-changed",
        )
    if gone and any(file.content not in known for file in new):
        message = (
            f"{output} was also made from {listed([file.file for file in gone], 3)}. If those "
            "documents are now in other files, --after does not leave them out."
        )
        yield Finding("source-changed", "warning", message)


def _without(files: list[OriginFile], others: list[OriginFile]) -> list[OriginFile]:
    contents = {file.content for file in others}
    return [file for file in files if file.content not in contents]


def _namesakes(
    gone: list[OriginFile], new: list[OriginFile]
) -> Iterator[tuple[OriginFile, OriginFile]]:
    """Pair the files whose names differ only in format, compression or leading folders."""

    def stem(file: OriginFile) -> str:
        return without_data_suffixes(f"/{file.file}")

    by_name = defaultdict(list)
    for file in new:
        by_name[posixpath.basename(stem(file))].append(file)
    for old in gone:
        for file in by_name[posixpath.basename(stem(old))]:
            if stem(old).endswith(stem(file)) or stem(file).endswith(stem(old)):
                yield old, file
