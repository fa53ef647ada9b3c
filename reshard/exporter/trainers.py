"""Each trainer's token format, and the lines of its config.

Every format has one file of little-endian ids with no header, and index files beside it.
"""

import json
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa
from pyarrow import csv

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.model import loading, shell
from reshard.model.frozen import frozen
from reshard.model.token_options import Tokenizer

PART = "part-"  # The name of each file starts with this and a number.


@frozen
class Documents:
    """The documents in one file of ids."""

    count: int
    tokens: int
    ends: Callable[[], Iterator[tuple[Ints, Ints]]]  # Yields where some start and end, in tokens.


@frozen
class Trainer:
    ids_suffix: ClassVar[str]

    vocabulary_size: int
    tokenizer: Tokenizer | None

    @property
    def id_type(self) -> str:
        """The name of the numpy type in which the trainer expects this vocabulary's ids."""
        raise NotImplementedError

    @property
    def id_bytes(self) -> int:
        return np.dtype(self.id_type).itemsize

    def indexes(self, documents: Documents) -> dict[str, Iterator[bytes]]:
        """Return the content of the files that go with a file of ids, by their suffixes."""
        raise NotImplementedError

    def config(self, folder: str, parts: dict[str, int]) -> Iterator[str]:
        """Yield the lines of the config. `parts` has the number of files of ids in each split."""
        raise NotImplementedError


class Megatron(Trainer):
    ids_suffix = ".bin"

    @property
    def id_type(self) -> str:
        return "uint16" if self.vocabulary_size < 65_500 else "int32"

    def indexes(self, documents: Documents) -> dict[str, Iterator[bytes]]:
        return {".idx": self._index(documents)}

    def _index(self, documents: Documents) -> Iterator[bytes]:
        """Each document is one sequence."""
        type_code = {"uint16": 8, "int32": 4}[self.id_type]
        yield b"MMIDIDX\0\0"
        yield struct.pack("<QBQQ", 1, type_code, documents.count, documents.count + 1)
        for starts, ends in documents.ends():
            yield (ends - starts).astype("<i4").tobytes()
        for starts, _ in documents.ends():
            yield (starts * self.id_bytes).astype("<i8").tobytes()
        for first in range(0, documents.count + 1, 2**16):
            yield np.arange(first, min(first + 2**16, documents.count + 1), dtype="<i8").tobytes()

    def config(self, folder: str, parts: dict[str, int]) -> Iterator[str]:
        evaluated = loading.evaluation_splits(list(parts))
        test = [name for name in evaluated if name.startswith("test")]
        roles = {
            "train": [loading.training_split(list(parts))],
            "valid": [name for name in evaluated if name not in test],
            "test": test,
        }
        for role, splits in roles.items():
            if prefixes := [_prefixes(f"{folder}/{split}", parts[split]) for split in splits]:
                yield f"--{role}-data-path {' '.join(prefixes)}"
        if self.tokenizer:
            model = shell.flag("--tokenizer-model", self.tokenizer.name)
            yield f"--tokenizer-type HuggingFaceTokenizer {model}"
        else:
            yield f"--tokenizer-type NullTokenizer --vocab-size {self.vocabulary_size}"


def _prefixes(folder: str, count: int) -> str:
    """Spell the paths without their suffixes. Bash expands the braces."""
    numbers = f"{{00000..{count - 1:05}}}" if count > 1 else "00000"
    return shell.command(f"{folder}/{PART}") + numbers


class Nanotron(Trainer):
    ids_suffix = ".ds"

    @property
    def id_type(self) -> str:
        return "uint16" if self.vocabulary_size <= 2**16 else "uint32"

    @property
    def _tokenizer_name(self) -> str:
        """The metadata file has it on one line, before a `|`."""
        return re.sub(r"[|\r\n]", "_", self.tokenizer.name) if self.tokenizer else "unknown"

    def indexes(self, documents: Documents) -> dict[str, Iterator[bytes]]:
        tokens = documents.tokens
        metadata = f"{self._tokenizer_name}|{self.id_bytes}\n{tokens}\n{tokens:,} tokens"
        return {
            ".ds.index": (ends.astype("<u8").tobytes() for _, ends in documents.ends()),
            ".ds.metadata": iter([metadata.encode(errors="replace")]),
        }

    def config(self, folder: str, parts: dict[str, int]) -> Iterator[str]:
        yield "dataset:  # In data_stages, under data."
        yield f"  dataset_folder: [{_quoted(f'{folder}/{loading.training_split(list(parts))}')}]"
        yield f"  tokenizer_name: {_quoted(self._tokenizer_name)}"
        yield f"  vocab_size: {self.vocabulary_size}"
        yield f"  token_size_in_bytes: {self.id_bytes}"


class Olmo(Trainer):
    ids_suffix = ".npy"

    @property
    def id_type(self) -> str:
        return next(f"uint{bits}" for bits in (8, 16, 32, 64) if self.vocabulary_size <= 2**bits)

    def indexes(self, documents: Documents) -> dict[str, Iterator[bytes]]:
        return {".csv.gz": self._index(documents)}

    def _index(self, documents: Documents) -> Iterator[bytes]:
        # The index is small beside the ids, so it is not worth the time to compress it.
        gzip = zlib.compressobj(zlib.Z_NO_COMPRESSION, wbits=31)
        for starts, ends in documents.ends():
            table = pa.table({"start": arrays.from_numpy(starts), "end": arrays.from_numpy(ends)})
            lines = pa.BufferOutputStream()
            csv.write_csv(table, lines, csv.WriteOptions(include_header=False))
            yield gzip.compress(lines.getvalue())
        yield gzip.flush()

    def config(self, folder: str, parts: dict[str, int]) -> Iterator[str]:
        end = self.tokenizer.eos_id if self.tokenizer else None
        end_ids = "eos_token_id={0}, pad_token_id={0}".format("..." if end is None else end)
        pattern = f"{folder}/{loading.training_split(list(parts))}/*{self.ids_suffix}"
        yield "dataset = NumpyFSLDatasetConfig.glob("
        yield f"    {_quoted(pattern)},"
        yield "    sequence_length=sequence_length,"
        yield f"    tokenizer=TokenizerConfig(vocab_size={self.vocabulary_size}, {end_ids}),"
        yield f"    dtype=NumpyDatasetDType.{self.id_type},"
        yield ")"


def _quoted(text: str) -> str:
    """Write a string that both YAML and Python read."""
    return json.dumps(text, ensure_ascii=False)


TRAINERS: dict[str, type[Trainer]] = {"megatron": Megatron, "nanotron": Nanotron, "olmo": Olmo}
