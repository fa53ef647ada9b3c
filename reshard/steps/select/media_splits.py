"""Giving each row of a metadata file the split in which its media file lies.

Each of those splits then lists the metadata file, and this step leaves it only its own rows.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np

from reshard.columnar.media import holds_media
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.step import Dataset, SelectStep, StepResult
from reshard.errors import DataError
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.frozen import frozen

_REST = "/"  # This key gives the split of the rows that name no listed file.


@frozen
class SplitByMedia(SelectStep):
    column: str = ""
    # For each metadata file, the splits of the folders and files that its rows may name.
    splits: dict[str, dict[str, str]] = field(default_factory=dict)

    def reads(self) -> list[str]:
        return [self.column] if self.column else []

    def affects(self, file: SourceFile) -> bool:
        return file.name in self.splits

    def prepare(self, data: Dataset) -> StepResult:
        listed = [file for file in data.catalog.listing.files if file.spans_splits]
        if not listed or data.catalog.readings:  # Sources with their own options are split already.
            return StepResult()
        media = [name for name, kind in data.columns.fields if holds_media(kind)]
        if not media:
            message = f"{listed[0].name} names no media files, so its rows' splits are unknown."
            raise DataError(message, "Write each file's path in `file_name`.", code="missing-file")
        main = Columns(data.options).renamed("file_name")
        column = main if main in media else media[0]
        step = SplitByMedia(column, {f.name: _splits_by_name(f) for f in listed})
        splits, split_data = defaultdict(list), data.after(StepResult(step))
        for file in data.files:
            if not step.affects(file):
                splits[file.split].append(file)
                continue
            for split in dict.fromkeys([file.split, *step.splits[file.name].values()]):
                splits[split] += split_data.measure(split, [file.but(split=split)])
        filled = [name for name, files in splits.items() if any(file.rows for file in files)]
        filled.sort(key=lambda name: name != "train")
        return StepResult(
            step, splits={name: tuple(splits[name]) for name in filled}, is_counted=True
        )

    def keep(self, rows: Rows, context: Context) -> Mask:
        if (splits := self.splits.get(rows.file.name)) is None:
            return np.ones(len(rows), np.bool_)
        cells = rows.batch.column(self.column).to_pylist()
        return np.array([_split_of(cell, splits) == rows.file.split for cell in cells], np.bool_)


def _split_of(cell: Any, splits: dict[str, str]) -> str:
    name = posixpath.normpath(next(_paths(cell), "").replace("\\", "/"))
    return splits.get(name) or splits.get(f"{posixpath.dirname(name)}/.") or splits[_REST]


def _paths(value: Any) -> Iterator[str]:
    """Yield the paths of the media cells in a value, which may be a list or an object of them."""
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        yield value["path"] or ""
    elif isinstance(value, (dict, list)):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _paths(child)


def _splits_by_name(file: SourceFile) -> dict[str, str]:
    """Return the split of each folder, as `folder/.`, or else of each file in it."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for member in file.named_files:
        names = [member.path, member.path.removeprefix(f"{file.root}/")]
        for prefix, archive in file.archives:
            if member.path.startswith(f"{archive}/"):
                names.append(prefix + member.path.removeprefix(f"{archive}/"))
        for name in names:
            folders[posixpath.dirname(name)][name] = member.split
    splits = {_REST: file.split}
    for folder, own in folders.items():
        if len(set(own.values())) == 1:
            splits[f"{folder}/."] = next(iter(own.values()))
        else:
            splits |= {name: split for name, split in own.items() if split != file.split}
    return splits
