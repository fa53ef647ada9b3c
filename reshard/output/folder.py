"""An output folder: where each file is in it, and which of them reshard wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from reshard import storage
from reshard.errors import OutputError, VerificationError
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.manifest import (
    CARD,
    CHAT_TEMPLATE,
    GUARD,
    LOGS,
    MANIFEST,
    SHARD_PATH,
    TOKENIZER,
    WORK,
    Manifest,
    parse_manifest,
)
from reshard.model.units import listed
from reshard.output.card import UNFINISHED

T = TypeVar("T")

JOB = f"{WORK}/job"  # It holds a job's temporary files, and is removed when the job has finished.
REPAIR = f"{WORK}/repair"
RECORD = f"{JOB}/job.json"
COMMIT = f"{WORK}/commit.json"
STAMPS = f"{WORK}/sources.json"  # The sources' stamps stay here, since a manifest holds no times.


@frozen
class Claim:
    """The files that a commit may replace. A commit stores it before it removes the manifest."""

    files: tuple[str, ...] = ()
    card: str = ""  # The earlier card, with whatever the user added to it.


class OutputFolder:
    def __init__(self, location: str) -> None:
        self.store = storage.store_for(location)
        self.root = self.store.resolve(location).rstrip("/") or "/"
        self.shown = storage.show(self.root)

    def path(self, name: str) -> str:
        return storage.join(self.root, name)

    def read(self, name: str) -> bytes | None:
        try:
            return self.store.read(self.path(name))
        except FileNotFoundError:
            return None

    def load(self, name: str, kind: type[T]) -> T | None:
        """Return a work file's content, or None if it is missing or not understood."""
        try:
            return serial.decode(kind, self.read(name) or b"")
        except ValueError:
            return None

    def save(self, name: str, value: object) -> None:
        self.store.write(self.path(name), serial.encode(value))

    def card(self) -> str:
        """Return the card as text that `datasets` can read, however an editor encoded it."""
        return (self.read(CARD) or b"").decode("utf-8-sig", "backslashreplace")

    def manifest(self) -> Manifest | None:
        data = self.read(MANIFEST)
        return None if data is None else parse_manifest(data, storage.show(self.path(MANIFEST)))

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self.store.lock(self.path(f"{WORK}/lock")):
            yield

    def sizes(self) -> dict[str, int]:
        """Return each file's size by its path in the folder. That of a broken link is -1."""
        start = len(self.path(""))
        return {e.path[start:]: e.size for e in self.store.walk(self.root) if not e.is_folder}

    def claim(self) -> Claim:
        """List the files that reshard wrote. Raise OutputError if the folder holds any other."""
        visible = {name for name in self.sizes() if "/." not in f"/{name}"}
        claim = self._interrupted_claim() or self._finished_claim()
        if foreign := sorted(visible - set(claim.files)):
            raise OutputError(
                f"{self.shown} holds files that reshard did not write: {listed(foreign, 4)}.",
                "Move them, or choose another --output. Not even --overwrite deletes them.",
                path=self.shown,
            )
        return claim

    def _interrupted_claim(self) -> Claim | None:
        if not (claim := self.load(COMMIT, Claim)):
            return None
        card = self.card()
        # Others may have edited the list, so only names that reshard writes are taken from it.
        files = tuple(filter(_is_ours, claim.files))
        return Claim(files, card if card and UNFINISHED not in card else claim.card)

    def _finished_claim(self) -> Claim:
        try:
            manifest = self.manifest()
        except VerificationError as error:
            reason = error.findings[0].message
            message = f"{reason} So reshard cannot tell which files in {self.shown} it wrote."
            raise OutputError(message, "Empty it, or choose another --output.") from None
        return Claim(files_of(manifest), self.card()) if manifest else Claim()


def files_of(manifest: Manifest) -> tuple[str, ...]:
    shards = (shard.path for shard in manifest.shards)
    return (*shards, *manifest.logs, *copies_of(manifest), MANIFEST, CARD)


def copies_of(manifest: Manifest) -> dict[str, str]:
    """Return the hashes of the tokenizer and the chat template, by the names of their copies."""
    kept = {TOKENIZER: manifest.tokenizer, CHAT_TEMPLATE: manifest.chat_template}
    return {name: resource.xxh3_128 for name, resource in kept.items() if resource}


def _is_ours(name: str) -> bool:
    """Return whether reshard could have written a file of this name."""
    shard = name.replace(GUARD, "-00000-of-00000.parquet")
    return (
        name in (CARD, MANIFEST, *LOGS, TOKENIZER, CHAT_TEMPLATE)
        or SHARD_PATH.fullmatch(shard) is not None
    )
