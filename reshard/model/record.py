"""What makes two runs the same job, and how to say what differs."""

from collections.abc import Sequence
from dataclasses import field, fields

from reshard.model import serial
from reshard.model.catalog import Listing, SourceFile
from reshard.model.declarations import declared_in
from reshard.model.frozen import frozen
from reshard.model.manifest import SourceRecord
from reshard.model.options import Options
from reshard.model.stamps import is_same_version, marks_of, stamp_of
from reshard.model.units import listed


@frozen
class Stamp:
    name: str
    split: str
    size: int
    stamp: str  # It has a hash of each mark of the file's own stamp, such as its ETag.


@frozen
class JobRecord:
    options: Options
    versions: dict[str, str]
    sources: tuple[Stamp, ...]
    # A hash of the sources' ctimes. A job stays the same job if they differ, but its work is lost.
    change_times: str = field(default="", compare=False)

    def differences(self, earlier: "JobRecord") -> list[str]:
        return [
            *version_changes(earlier.versions, self.versions),
            *option_changes(earlier.options, self.options),
            *source_changes(earlier.sources, self.sources),
        ]


Sized = Stamp | SourceRecord | SourceFile  # A file as a job, a manifest or a listing knows it.


def stamps_of(listing: Listing) -> tuple[Stamp, ...]:
    return tuple(Stamp(f.name, f.split, f.size, _stamp(f)) for f in listing.files)


def _stamp(file: SourceFile) -> str:
    members = [(member.size, member.stamp) for member in file.members]
    if file.media:  # The name of a media file goes into its row, or decides which row it is in.
        own = (*file.members, *file.named_files)
        members = [(m.size, f"{m.stamp} {m.path[len(file.root) :]}") for m in own]
    marks = marks_of(file.content_hash or file.stamp)
    return stamp_of(*(serial.digest([mark, members, file.constants])[:16] for mark in marks))


def option_changes(old: Options, new: Options) -> list[str]:
    """Describe each option that the user gave differently, or that points to other content."""
    flags = {option.field: option.flag for option in declared_in(Options)}
    flags |= {f.name: flag for f in fields(Options) if (flag := f.metadata.get("recorded_for"))}
    return [
        f"{flag} was {_shown(before)} and is now {_shown(after)}"
        for name, flag in flags.items()
        if (before := getattr(old, name)) != (after := getattr(new, name))
    ]


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        value = tuple(value.items())
    if isinstance(value, tuple):
        items = ("=".join(map(str, item)) if isinstance(item, tuple) else item for item in value)
        value = ",".join(map(str, items)) or None
    return "not given" if value is None else str(value)


def source_changes(old: Sequence[Sized], new: Sequence[Sized]) -> list[str]:
    """Describe how the files differ. Stamps are compared only where both sides have them."""
    before, after = ({file.name: file for file in files} for files in (old, new))
    changes = [f"{name} is gone" for name in before if name not in after]
    for name, file in after.items():
        if not (was := before.get(name)):
            changes.append(f"{name} is new")
        elif was.size != file.size:
            changes.append(f"{name} had {was.size:,} bytes and now has {file.size:,}")
        elif was.split != file.split:
            changes.append(f"{name} was in {was.split} and is now in {file.split}")
        elif _is_modified(was, file):
            changes.append(f"{name} was modified")
    if not changes and list(before) != list(after):
        return ["the sources are in another order"]
    return changes


def _is_modified(was: Sized, file: Sized) -> bool:
    if isinstance(was, Stamp) and isinstance(file, Stamp):
        return not is_same_version(was.stamp, file.stamp)
    return False


def version_changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    shared = [name for name in old if name in new and old[name] != new[name]]
    return [f"{name} was version {old[name]} and is now {new[name]}" for name in shared]


def summary(changes: Sequence[str]) -> str:
    return listed(tuple(changes), 5)
