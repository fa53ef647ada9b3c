"""The types that a media folder has beyond those of its files: media for names, and classes."""

from collections.abc import Sequence

from reshard import storage
from reshard.errors import Finding
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.media import LABEL, as_text, column_for, media_type
from reshard.model.schema import STRING, DataType, struct
from reshard.model.units import counted


def with_media(key: str, kind: DataType, feature: str) -> DataType:
    """Return the type of a metadata file's column, with media wherever its keys name files."""
    if column_for(key, feature):
        if kind.name in ("string", "large_string"):
            return media_type(feature)
        if kind.item:
            return kind.but(item=with_media(key, kind.item, feature))
    if kind.feature:
        return kind
    fields = ((column_for(k, feature) or k, with_media(k, v, feature)) for k, v in kind.fields)
    return kind.but(fields=tuple(fields), item=kind.item and with_media("", kind.item, feature))


def with_classes(
    read: DataType, files: Sequence[SourceFile], types: Sequence[DataType], columns: Columns
) -> DataType:
    """Make the label a ClassLabel of the class folders' names, if only those give labels."""
    name = columns.renamed(LABEL)
    givers = [file for file, kind in zip(files, types, strict=True) if name in kind.columns]
    if read.columns.get(name) != STRING or not all(f.has_classes or f.is_group for f in givers):
        return read
    labels = [file.constants.get(LABEL) for file in givers]
    labels += [member.label for file in givers for member in file.members]
    classes = set(filter(None, labels))
    feature = {"_type": "ClassLabel", "names": sorted(map(as_text, classes))}
    return struct(read.columns | {name: DataType("int64", feature=feature)})


def unnamed_media(
    listed: Sequence[SourceFile], scanned: Sequence[SourceFile], read: DataType
) -> list[Finding]:
    """Warn of a metadata file that does not name all the media files beside it."""
    paths = [path for path, kind in read.walk() if kind.is_media]
    findings = []
    for file, found in zip(listed, scanned, strict=True):
        rows, files = sum(block.records for block in found.blocks), len(file.named_files)
        if not file.is_metadata:
            continue
        if files and not paths and file.media.lower() in read.columns:
            place = storage.show(file.path)
            message = (
                f"`file_name` in {place} holds no text, so it names none of the "
                f"{counted(files, 'media file')} beside it, and they are left out."
            )
            fix = "Write each file's path there, with its suffix."
            findings.append(Finding("stray-file", "warning", message, fix, place))
        elif paths and rows * len(paths) < files and not any("[]" in path for path in paths):
            place = storage.show(file.path)
            message = (
                f"{place} has {counted(rows, 'row')} for {counted(files, 'media file')}. The files "
                "that it does not name are left out."
            )
            findings.append(Finding("stray-file", "warning", message, "Add rows for them.", place))
    return findings
