"""The task that writes the documents of consecutive shards as one file of ids and its indexes."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from reshard import storage
from reshard.columnar.arrays import Ints
from reshard.columnar.token_columns import numbers_in, true_counts, unpadded
from reshard.columnar.tokens import integers, list_lengths
from reshard.errors import DataError, OutputError
from reshard.exporter.trainers import TRAINERS, Documents
from reshard.formats.parquet.own_shards import read_shard, require_hash
from reshard.model.frozen import frozen
from reshard.model.manifest import Shard
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, SEQ_LENGTHS
from reshard.model.tasks import Report
from reshard.model.token_options import Tokenizer
from reshard.storage.hashing import hash_file
from reshard.storage.local import start_sync

_DOCUMENTS_AT_ONCE = 2**16


@frozen
class PartTask:
    root: str  # The output.
    shards: tuple[Shard, ...]
    columns: tuple[str, ...]  # `input_ids`, and those that mark its pieces and its padding.
    folder: str  # Where the files go.
    name: str  # Their path in that folder, without a suffix.
    trainer: str
    vocabulary_size: int
    tokenizer: Tokenizer | None


@dataclass
class WrittenPart:
    documents: int = 0
    empty_documents: int = 0
    tokens: int = 0
    bytes: int = 0
    largest_id: int = 0  # If the type of the ids cannot hold it, the files are incomplete.
    hashes: dict[str, str] = field(default_factory=dict)  # By each file's path in the folder.


def write_part(request: PartTask, report: Report) -> WrittenPart:
    trainer = TRAINERS[request.trainer](request.vocabulary_size, request.tokenizer)
    id_type, part = np.dtype(trainer.id_type).newbyteorder("<"), WrittenPart()

    def stored_ids(lengths_file: IO[bytes]) -> Iterator[memoryview]:
        for ids, lengths in _documents(request, report):
            part.largest_id = max(part.largest_id, int(ids.max(initial=0)))
            if part.largest_id > np.iinfo(id_type).max:
                return
            filled = lengths[lengths > 0]
            part.documents += len(filled)
            part.empty_documents += len(lengths) - len(filled)
            part.tokens += len(ids)
            lengths_file.write(filled.tobytes())
            yield ids.astype(id_type).data

    def write(suffix: str, content: Iterable[bytes | memoryview]) -> None:
        path = storage.join(request.folder, request.name + suffix)
        part.hashes[request.name + suffix] = _write_checked(path, content, report)
        part.bytes += os.path.getsize(path)

    # The lengths wait in a file, so that memory does not grow with the number of documents.
    with tempfile.TemporaryFile(dir=request.folder) as lengths_file:
        write(trainer.ids_suffix, stored_ids(lengths_file))
        documents = Documents(part.documents, part.tokens, lambda: _spans(lengths_file))
        for suffix, content in trainer.indexes(documents).items():
            write(suffix, content)
    return part


def _documents(request: PartTask, report: Report) -> Iterator[tuple[NDArray[np.number], Ints]]:
    """Yield the ids of some documents end to end, and the length of each."""
    for shard in request.shards:
        require_hash(request.root, shard, lambda _: report(0))
        for batch in read_shard(request.root, shard, request.columns):
            if fault := _fault_in(batch):
                path = storage.show(storage.join(request.root, shard.path))
                fix = "Convert the output again, and leave out such rows with --where."
                raise DataError(f"{path} has a row {fault}.", fix, code="bad-row", path=path)
            ids, lengths = numbers_in(batch[INPUT_IDS]), list_lengths(batch[INPUT_IDS])
            if SEQ_LENGTHS in request.columns:
                lengths = integers(batch[SEQ_LENGTHS].flatten())
            if ATTENTION_MASK in request.columns:
                is_real = unpadded(batch[INPUT_IDS], batch[ATTENTION_MASK])
                ids, lengths = ids[is_real], true_counts(is_real, lengths)
            yield ids, lengths
            report(shard.bytes * len(batch) // shard.rows)


def _fault_in(batch: pa.RecordBatch) -> str | None:
    lists = batch[INPUT_IDS]
    if lists.null_count or lists.flatten().null_count:
        return f"with a null in `{INPUT_IDS}`"
    if numbers_in(lists).min(initial=0) < 0:
        return f"with a negative id in `{INPUT_IDS}`"
    if SEQ_LENGTHS in batch.schema.names:
        pieces = integers(batch[SEQ_LENGTHS].flatten())
        totals = np.append(0, pieces.cumsum())[list_lengths(batch[SEQ_LENGTHS]).cumsum()]
        if (pieces < 0).any() or (totals != list_lengths(lists).cumsum()).any():
            return f"whose `{SEQ_LENGTHS}` does not add up to the length of `{INPUT_IDS}`"
    return None


def _spans(lengths_file: IO[bytes]) -> Iterator[tuple[Ints, Ints]]:
    lengths_file.seek(0)
    tokens = 0
    while data := lengths_file.read(8 * _DOCUMENTS_AT_ONCE):
        lengths = np.frombuffer(data, np.int64)
        ends = tokens + lengths.cumsum()
        yield ends - lengths, ends
        tokens = int(ends[-1])


def _write_checked(path: str, content: Iterable[bytes | memoryview], report: Report) -> str:
    """Write a file, read it back, and return its hash. It is synced before it is published."""
    digest = xxhash.xxh3_128()
    with storage.store_for(path).create(path, sync=False) as scratch, open(scratch, "wb") as file:
        for data in content:
            digest.update(data)
            file.write(data)
            report(0)
    if hash_file(path, lambda _: report(0)) != digest.hexdigest():
        message = f"{storage.show(path)} does not read back as it was written."
        raise OutputError(message, "Check the disk, and run the command again.", code="read-back")
    start_sync(path)
    return digest.hexdigest()
