"""Embedding images, audio and the like that a source holds as paths."""

import errno
import posixpath
import re
from collections.abc import Iterator
from dataclasses import field
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.media import has_paths_alone, holds_media, paths_alone
from reshard.columnar.nested import arrays_at
from reshard.engine.rows import Context, Rows
from reshard.engine.step import ColumnStep, Dataset, StepResult
from reshard.errors import DataError, Finding
from reshard.formats.base import BATCH_BYTES
from reshard.formats.blocks import size_runs_of
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.in_memory import is_spooled
from reshard.model.media import LARGEST_CELL, cell_path
from reshard.model.schema import DataType
from reshard.model.units import show_size
from reshard.steps.columns import audio_segments
from reshard.steps.columns.audio_segments import Segments
from reshard.storage.archive_index import MARK

_SNAPSHOT = re.compile(r"(.*)/snapshots/[^/]+(/.*)?")
_IN_ZIP = re.compile(r"(?s)\Azip://(.*?)::(.*)")


def _respelt(path: str) -> str:
    """Turn `zip://1.png::/a.zip`, by which `datasets` names a member, into `/a.zip::/1.png`."""
    return _IN_ZIP.sub(rf"\2{MARK}/\1", path)


def _paths(array: pa.Array, kind: DataType) -> Iterator[tuple[int, str]]:
    """Yield each path that has no bytes, with its row."""
    for cells in arrays_at(array, kind, "", lambda _, own: own.is_media):
        for index in paths_alone(cells.values).tolist():
            yield int(cells.rows[index]), cells.values.field("path")[index].as_py()


@frozen
class EmbedMedia(ColumnStep):
    """A row whose media file is missing is a bad row."""

    name = "media"

    columns: dict[str, DataType] = field(default_factory=dict)  # Those that hold media.
    media_root: str | None = None
    segments: Segments | None = None
    may_have_segments: bool = False  # Whether their columns must be read, even if not written.

    def reads(self) -> list[str]:
        return list(audio_segments.COLUMNS) if self.may_have_segments or self.segments else []

    def affects(self, file: SourceFile) -> bool:
        return file.has_media_paths

    def prepare(self, data: Dataset) -> StepResult:
        """It takes all columns of media, unless it is made for those that a step has computed."""
        columns = self.columns or {k: v for k, v in data.columns.fields if holds_media(v)}
        findings: list[Finding] = []
        embeds = columns and any(map(self.affects, data.files))
        if not (self.columns or data.catalog.readings or embeds):
            # Workers import this module, and have no use for discovery.
            from reshard.discovery.unused_media import unused_media

            findings += unused_media(data.catalog.listing, data.options)
        if not columns:
            return StepResult(findings=findings)
        # The media files may change while the file that names them does not.
        is_pinned = set(Columns(data.options).features.values()) - {"label"}
        splits = {
            name: tuple(f.but(version="") if is_pinned or self.affects(f) else f for f in files)
            for name, files in data.catalog.splits.items()
        }
        step = EmbedMedia(columns, data.inputs.media_root, Segments.among(columns, data))
        return StepResult(step, splits=splits, findings=findings)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        for rows in batches:
            parts = iter([rows])
            if self.segments:
                find = Embedder(rows.file, self.media_root).find
                parts = self.segments.embedded(rows, find, context)
            for part in parts:
                yield from embedded(part, self.columns, self.media_root, context)


def embedded(
    rows: Rows, columns: dict[str, DataType], media_root: str | None, context: Context
) -> Iterator[Rows]:
    """Yield a few rows at a time, since a small batch of paths may name gigabytes."""
    if not any(has_paths_alone(rows.batch.column(name), kind) for name, kind in columns.items()):
        yield rows
        return
    embedder = Embedder(rows.file, media_root)
    sizes = np.sum([embedder.locate(rows.batch.column(k), v) for k, v in columns.items()], axis=0)
    keep = context.reject_each(rows, embedder.missing)
    rows, start = rows.only(keep), 0
    for count, _ in size_runs_of(sizes[keep], BATCH_BYTES):
        part, start = rows.slice(start, start + count), start + count
        for name, kind in columns.items():
            part = part.with_column(name, embedder.embed(part.batch.column(name), kind))
        context.report(0)
        yield part


class Embedder:
    """Reads only under the source and `--media-root`: a dataset must not pull in private files."""

    def __init__(self, file: SourceFile, media_root: str | None) -> None:
        self._file = file
        roots = (file.root, media_root) if file.is_metadata else (media_root, file.root)
        self._roots = [root for root in roots if root]
        self._found: dict[str, storage.Entry | None] = {}
        self.missing: dict[int, tuple[str, str]] = {}  # Why each row is bad, and its path.

    def locate(self, array: pa.Array, kind: DataType) -> Ints:
        """Find the files of a column, and return the bytes that each row will gain."""
        sizes = np.zeros(len(array), np.int64)
        named = list(_paths(array, kind))
        new = list(dict.fromkeys(path for _, path in named if path not in self._found))
        new.sort(key=lambda path: path.partition(MARK)[2])  # Each zip is then listed only once.
        found = storage.side_by_side(self.find, new, lambda _: self._file.path)
        self._found.update(zip(new, found, strict=True))
        for row, path in named:
            if not (entry := self._found[path]):
                self.missing[row] = "its media file is missing or empty", repr(path)
            elif entry.size > LARGEST_CELL:
                self.missing[row] = f"its media file is over {show_size(LARGEST_CELL)}", repr(path)
            else:
                sizes[row] += entry.size
        return sizes

    def embed(self, array: pa.Array, kind: DataType) -> pa.Array:
        """`array` with the bytes of the files that were located."""
        if not has_paths_alone(array, kind):
            return array
        if kind.is_media:
            return self._embed_cells(array)
        if kind.item:
            children = [self.embed(arrays.items_of(array)[1], kind.item)]
        else:
            children = [self.embed(array.field(name), child) for name, child in kind.fields]
        return arrays.with_children(array, array.type, children)

    def _embed_cells(self, cells: pa.Array) -> pa.Array:
        data, paths = cells.field("bytes").to_pylist(), cells.field("path").to_pylist()
        entries = {i: e for i in paths_alone(cells).tolist() if (e := self._found.get(paths[i]))}
        for index, content in zip(entries, storage.read_all(list(entries.values())), strict=True):
            data[index] = content
            paths[index] = cell_path(_respelt(paths[index]))
        filled = {"bytes": data, "path": paths}
        children = [
            pa.array(filled[f.name], f.type) if f.name in filled else cells.field(f.name)
            for f in cells.type
        ]
        return arrays.with_children(cells, cells.type, children)

    def find(self, path: str) -> storage.Entry | None:
        if not path:
            return None
        allowed = [place for place in self._places(_respelt(path)) if self._is_allowed(place)]
        if not allowed:
            shown = storage.show(self._file.path)
            problem = "which is outside the source or hidden in it"
            if is_spooled(self._file.path):
                problem = "and data in memory reads such files only under --media-root"
            raise DataError(
                f"{shown} refers to the media file {path!r}, {problem}.",
                "If it may go into the output, name a folder that holds it with --media-root.",
                code="external-media",
                path=shown,
            )
        return next(filter(None, map(_readable, allowed)), None)

    def _places(self, path: str) -> list[str]:
        if path.startswith("file://"):
            return [unquote(path.removeprefix("file://"))]
        if path.startswith("/") or "://" in path:
            return [path]
        if self._file.is_metadata:  # It may have been written on Windows.
            name = posixpath.normpath(path.replace("\\", "/"))
            beside = [storage.join(root, name) for root in self._roots]
            return [*beside, *self._file.places_in_archives(name)]
        folders = dict.fromkeys([*self._roots, posixpath.dirname(self._file.path.split("?")[0])])
        spellings = dict.fromkeys([path, path.replace("\\", "/")])
        return [storage.join(f, each.removeprefix("./")) for each in spellings for f in folders]

    def _is_allowed(self, path: str) -> bool:
        return "\0" not in path and any(_is_within(path, root) for root in self._roots)


def _is_within(path: str, root: str) -> bool:
    """Hidden names, such as `.git` and `.env`, are no part of a dataset."""
    if storage.is_remote(path) != storage.is_remote(root):
        return False
    if storage.is_remote(path):
        path, root = unquote(path), unquote(root)
    elif "://" in path:
        return False
    else:
        real = storage.ARCHIVES.identity  # It takes paths outside archives too.
        folder, name = posixpath.split(path)
        root, link, path = real(root), posixpath.join(real(folder), name), real(path)
        # In the Hub's cache, every file of a snapshot is a link to a blob.
        if (cache := _SNAPSHOT.fullmatch(root)) and posixpath.dirname(path) == f"{cache[1]}/blobs":
            path = link
    root = root.rstrip("/")
    return path.startswith(f"{root}/") and "/." not in path[len(root) :]


def _readable(path: str) -> storage.Entry | None:
    try:
        entry = storage.store_for(path).stat(path)
    except OSError as error:
        if error.errno not in (errno.ENAMETOOLONG, errno.ELOOP):
            raise
        return None
    # A pipe has no size, and opening it could block for ever.
    return entry if entry and entry.size > 0 and not entry.is_folder else None
