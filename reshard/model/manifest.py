"""The record of a finished output."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from reshard.errors import VerificationError
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.history import EarlierJob, ListedShard, StepCount, latest
from reshard.model.migrations import FORMAT_VERSION, migrated_manifest, stored_options, why_too_new
from reshard.model.options import Options
from reshard.model.origins import Origin
from reshard.model.packing import Packing
from reshard.model.plan import REMAINDER
from reshard.model.schema import DataType
from reshard.model.token_options import ChatTemplate, Tokenizer
from reshard.model.units import counted

MANIFEST = "manifest.json"
CARD = "README.md"
REJECTS = "_rejected.log"
DROPPED = "_dropped.log"
LOGS = {REJECTS: "rejected_xxh3_128", DROPPED: "dropped_xxh3_128"}  # The field with each hash.
TOKENIZER = "_tokenizer.json"  # Loaders take no name that starts with `_` for data.
CHAT_TEMPLATE = "_chat_template.jinja"
WORK = ".reshard"
GUARD = "--unfinished.parquet"  # It follows a split's name, and so sorts before the shards.
SHARD_PATH = re.compile(r"data/\w+(\.\w+)*-\d{5,}-of-\d{5,}\.parquet")

_RESTORE = "Restore it from a copy, or convert again into an empty folder."


@frozen
class Shard:
    path: str
    rows: int
    bytes: int
    xxh3_128: str
    decoded_bytes: int
    fingerprint: str  # A hash of the values, which does not depend on their encoding.
    total: int | None = None  # The shard's total of what `--balance` evens out.
    tokens: int | None = None  # Set where the rows are packed. The read-back counts them.


@frozen
class Split:
    rows: int
    shards: tuple[Shard, ...]
    tokens: int | None = None


@frozen
class SourceRecord:
    name: str
    split: str
    size: int
    rows: int
    rejected_rows: int = 0
    lost_tail: str | None = None  # Why the file could not be read beyond its `rows`.

    @property
    def lost_part(self) -> str:
        """Return the words that say which part of a damaged file is lost. Its name follows them."""
        rows = counted(self.rows, "row")
        return f"everything after the first {rows} of" if self.rows else "all of"

    @property
    def loss(self) -> str:
        return f"The output lacks {self.lost_part} {self.name}: {self.lost_tail}"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    read_rows: int
    written_rows: int
    filtered_rows: int = 0
    rejected_rows: int = 0
    rejected_xxh3_128: str | None = None  # The hash of the log of rejected rows.
    duplicate_rows: int = 0
    near_duplicate_rows: int = 0
    contaminated_rows: int = 0
    dropped_xxh3_128: str | None = None  # The hash of the log of dropped rows.
    steps: tuple[StepCount, ...] = ()
    history: tuple[EarlierJob, ...] = ()  # The jobs that made the outputs which were its sources.
    was_shuffled: bool = False  # Whether its one source was a shuffled output.
    has_repeats: bool = False  # Whether a mix has put some rows into train more than once.
    tokenizer: Tokenizer | None = None  # The one of which the folder holds a copy.
    packing: Packing | None = None  # Set where the rows are packed, by this job or an earlier one.
    options: Options
    versions: dict[str, str]
    schema: DataType
    card_digest: str = ""  # A hash of the card's `configs` and `dataset_info`.
    named_splits: bool = False  # Whether `--split` assigned the files.
    renamed_splits: dict[str, str] = field(default_factory=dict)
    origins: tuple[Origin, ...] = ()  # The sources as they were given, with their licences.
    sources: tuple[SourceRecord, ...]
    splits: dict[str, Split]

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def release(self) -> str:
        """Return the version of reshard that wrote the output."""
        return self.versions["reshard"]

    @property
    def logs(self) -> dict[str, str]:
        """Return the hash of each log that the output has, by its name."""
        return {name: digest for name, key in LOGS.items() if (digest := getattr(self, key))}

    def with_logs(self, hashes: dict[str, str]) -> "Manifest":
        changes: dict[str, Any] = {LOGS[name]: digest for name, digest in hashes.items()}
        return replace(self, **changes)

    @property
    def is_shuffled(self) -> bool:
        return self.options.shuffle or self.was_shuffled

    @property
    def chat_template(self) -> ChatTemplate | None:
        """Return the template of the job that tokenized the chats. The folder holds a copy."""
        earlier = latest(self.history, "chat_template") if self.tokenizer else None
        if earlier and not self.options.chat_template:
            return serial.from_plain(ChatTemplate, earlier)
        return self.options.chat_template

    def listed(self, split: str, shard: Shard) -> ListedShard:
        """Return what a job that reads this shard as a source needs to know of it."""
        return ListedShard(split, shard.rows, shard.bytes, shard.tokens or 0, self.packing)

    def jobs(self, name: str) -> tuple[EarlierJob, ...]:
        """Return every job that made these rows, ending with the one that wrote this folder."""
        options = stored_options(self.options)
        sources = tuple(source.name for source in self.sources)
        own = EarlierJob(name, sources, options, self.steps, self.versions, self.has_repeats)
        return tuple(
            replace(job, options=_without_patterns(job.options)) for job in (*self.history, own)
        )

    def drawn_from(self) -> dict[str, list[str]]:
        """Map each split of the sources to the output's splits that hold its rows, in order."""
        is_held_out = REMAINDER in self.splits and all(s.split != REMAINDER for s in self.sources)
        found = {name: [name] for name in self.splits}
        if is_held_out:
            found["train"] += found.pop(REMAINDER)
        return found

    def encode(self) -> bytes:
        plain = serial.to_plain(self) | {"options": stored_options(self.options)}
        return serial.indented(serial.sealed(plain))


def _without_patterns(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out --include and --exclude, which an earlier release may have stored as paths."""
    kept = {name: value for name, value in options.items() if name not in ("include", "exclude")}
    if sources := kept.get("sources"):
        kept["sources"] = [own | {"options": _without_patterns(own["options"])} for own in sources]
    return kept


def parse_manifest(data: bytes, path: str) -> Manifest:
    """Read a manifest, refusing one that is cut, edited, too new, or points out of its folder."""
    try:
        plain = json.loads(data)
        if reason := why_too_new(plain):
            message = f"{path} {reason}."
            raise VerificationError(message, "Upgrade reshard.", code="newer-format", path=path)
        manifest = serial.from_plain(Manifest, migrated_manifest(plain))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        message = f"{path} is cut short or is not a reshard manifest ({error})."
        raise VerificationError(message, _RESTORE, path=path) from None
    for shard in manifest.shards:
        if not SHARD_PATH.fullmatch(shard.path):
            message = f"{path} lists {shard.path!r}, which is outside the output's data folder."
            raise VerificationError(message, _RESTORE, path=path)
    if not serial.is_intact(plain):
        message = f"{path} was edited: it no longer matches its own digest."
        raise VerificationError(message, _RESTORE, path=path)
    return manifest
