"""The driver's side of an export: what can be exported, and the tasks that write it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from reshard import storage
from reshard.errors import DataError, Finding, UsageError
from reshard.exporter.destination import ExportedSplit, ExportRecord
from reshard.exporter.parts import PartTask, WrittenPart, write_part
from reshard.exporter.trainers import PART, TRAINERS, Trainer
from reshard.model.frozen import frozen
from reshard.model.loading import training_split
from reshard.model.manifest import Manifest
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LABELS, LOSS_MASKS, SEQ_LENGTHS
from reshard.model.plan import REMAINDER
from reshard.model.slices import in_groups
from reshard.model.tasks import Runner, task_of
from reshard.model.units import GIB, MIB, counted, listed

# nanotron and OLMo-core skip what is left of each file after its last whole sequence. So a file
# takes shards up to a 64th of its split, within these bounds on their decoded size.
_PARTS, _SMALLEST_PART, _LARGEST_PART = 64, 32 * MIB, 4 * GIB
_SMALLEST_GUESS = 257  # The ids of an unknown vocabulary never get a single byte each.


@frozen
class Export:
    root: str  # The output.
    manifest: Manifest
    to: str
    asked_vocabulary: int | None

    @property
    def known_vocabulary(self) -> int | None:
        tokenizer = self.manifest.tokenizer
        return self.asked_vocabulary or (tokenizer.vocabulary_size if tokenizer else None)

    def trainer(self, vocabulary_size: int) -> Trainer:
        return TRAINERS[self.to](vocabulary_size, self.manifest.tokenizer)

    def columns(self) -> tuple[str, ...]:
        """Return the columns to read, or refuse an output that the formats cannot hold."""
        shown, kinds = storage.show(self.root), self.manifest.schema.columns
        if INPUT_IDS not in kinds or not kinds[INPUT_IDS].holds_integers:
            message = f"{shown} has no token ids: it needs lists of integers in `{INPUT_IDS}`."
            raise UsageError(message, "Convert it with --tokenize first.", column=INPUT_IDS)
        if labels := [name for name in (LABELS, *LOSS_MASKS) if name in kinds]:
            raise UsageError(
                f"{shown} has `{labels[0]}`, which the {self.to} format cannot hold. The trainer "
                "would learn every token, even of prompts.",
                "Train on the output itself. If every token is to be learnt, convert it again "
                f"with --drop-columns {','.join(labels)}.",
                code="unusable-labels",
                column=labels[0],
            )
        names = (INPUT_IDS, SEQ_LENGTHS, ATTENTION_MASK)
        return tuple(name for name in names if name in kinds and kinds[name].item)

    def write(self, folder: str, runner: Runner) -> tuple[ExportRecord, list[Finding]]:
        """Write every split. If the vocabulary is unknown, a wider id makes it start again."""
        vocabulary = self.known_vocabulary or _SMALLEST_GUESS
        while True:
            id_type = self.trainer(vocabulary).id_type
            parts = self._parts(folder, vocabulary, runner)
            largest = max(part.largest_id for own in parts.values() for part in own)
            if largest >= (limit := self.known_vocabulary or 2**31):
                raise DataError(
                    f"{storage.show(self.root)} has the id {largest:,}, which is too large for a "
                    f"vocabulary of {limit:,}.",
                    "Check the ids, or give the model's vocabulary with --vocab-size.",
                    code="bad-row",
                )
            vocabulary = max(vocabulary, largest + 1)
            if self.trainer(vocabulary).id_type == id_type:
                break
        splits = {name: _total(own) for name, own in self._with_tokens(parts).items()}
        record = ExportRecord(self.to, id_type, vocabulary, splits)
        empty = sum(part.empty_documents for own in parts.values() for part in own)
        return record, list(self._findings(record, empty))

    def _with_tokens(self, parts: dict[str, list[WrittenPart]]) -> dict[str, list[WrittenPart]]:
        """Leave out the splits that have no token, since no trainer can open an empty file."""
        train, kept = training_split(list(parts)), {}
        for name, own in parts.items():
            if all(part.tokens for part in own):
                kept[name] = own
            elif name == train or any(part.tokens for part in own):
                raise DataError(
                    f"{storage.show(self.root)} has shards of {name} with only empty documents.",
                    "Convert the output again, and leave out such rows with --where.",
                    code="bad-row",
                )
        return kept

    def _parts(self, folder: str, vocabulary: int, runner: Runner) -> dict[str, list[WrittenPart]]:
        tokenizer = self.manifest.tokenizer
        blank = PartTask(self.root, (), self.columns(), folder, "", self.to, vocabulary, tokenizer)
        tasks, counts = [], Counter[str]()
        for name, split in self.manifest.splits.items():
            share = sum(shard.decoded_bytes for shard in split.shards) // _PARTS
            size = min(max(share, _SMALLEST_PART), _LARGEST_PART)
            for shards in in_groups(split.shards, lambda s: s.decoded_bytes, size, split.rows):
                request = replace(blank, shards=shards, name=f"{name}/{PART}{counts[name]:05}")
                tasks.append(
                    task_of(write_part, (request,), shards[0].path, sum(s.bytes for s in shards))
                )
                counts[name] += 1
        written = iter(runner.run("export", tasks, WrittenPart))
        return {name: [next(written) for _ in range(count)] for name, count in counts.items()}

    def _findings(self, record: ExportRecord, empty: int) -> Iterator[Finding]:
        columns, tokenizer = self.columns(), self.manifest.tokenizer
        if SEQ_LENGTHS in columns:
            message = "The rows are packed, so each piece is a document, even if packing cut it."
            fix = "The trainer packs by itself. For whole documents, convert without --pack."
            yield Finding("packed-rows", "note", message, fix)
        if others := [f"`{name}`" for name in self.manifest.schema.columns if name not in columns]:
            message = f"The format holds only ids, so the export has no {listed(others)}."
            yield Finding("dropped-columns", "note", message)
        if ATTENTION_MASK in columns:
            message = f"The tokens that `{ATTENTION_MASK}` marks as padding are left out."
            yield Finding("dropped-columns", "note", message)
        if empty:
            message = f"The export leaves out {counted(empty, 'document')} with no tokens."
            yield Finding("empty-text", "note", message)
        if not self.known_vocabulary:
            message = "The output has no tokenizer, so the width of the ids follows the largest id."
            fix = "Give the model's vocabulary with --vocab-size."
            yield Finding("unknown-vocabulary", "note", message, fix)
        if tokenizer and "/" not in tokenizer.name and self.to == "megatron":
            message = (
                f"The output records no path of its tokenizer, only the name {tokenizer.name}."
            )
            fix = (
                "Give --tokenizer-model the tokenizer's folder, unless that is its name on the Hub."
            )
            yield Finding("tokenizer-path", "note", message, fix)
        if tokenizer and tokenizer.eos_id is None:
            message = "The documents have no end token, by which the trainer tells them apart."
            yield Finding("no-end-token", "warning", message, "Tokenize them with --eos TOKEN.")
        if held := record.splits.get(REMAINDER):
            message = (
                f"The config leaves out {REMAINDER}, whose {counted(held.tokens, 'token')} were "
                "held out so that train's shards are equal."
            )
            fix = "To have them in train, convert with --target-gpus 1 --remainder spread."
            yield Finding("held-out", "note", message, fix)


def _total(parts: list[WrittenPart]) -> ExportedSplit:
    return ExportedSplit(
        documents=sum(part.documents for part in parts),
        tokens=sum(part.tokens for part in parts),
        bytes=sum(part.bytes for part in parts),
        files={name: digest for part in parts for name, digest in part.hashes.items()},
    )
