"""Refusing to guess at special tokens where most documents of a source or a file spell some."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from reshard.engine.column_reading import (
    ColumnReading,
    sample_of,
    sample_reading,
    survey,
)
from reshard.engine.step import Dataset
from reshard.errors import DataError, UsageError
from reshard.model.catalog import SourceFile
from reshard.model.tasks import Report
from reshard.model.units import KIB, listed
from reshard.steps.columns.tokenizer.libraries import Outline

_DOCUMENTS = 64  # So many are taken at each place of the sample.
_FEWEST = 8  # A file is judged by itself only if it has so many documents.
_MOST_SERIES = 64
_EDGE = 32 * KIB  # So many characters at each end of a document are searched.


@dataclass
class Spelling:
    sampled: int
    spelling: int  # The sampled documents that spell a special token.
    tokens: list[str]  # The commonest of those tokens.


def refuse_spelt_tokens(tokenizer: bytes, column: str, data: Dataset) -> None:
    added = Outline.of(tokenizer).added_tokens
    if not (tokens := tuple(t.content for t in added if t.special and t.content.strip())):
        return
    readings: dict[tuple[str, str], ColumnReading] = {}
    for split, files in data.catalog.splits.items():
        for name, sample in _samples(files):
            readings.setdefault(
                (name, sample[0].split), sample_reading(data, split, [column], sample)
            )
    results = survey(data, "sample text", list(readings.values()), count_spelling, tokens)
    wholes = {file.source for file in data.files}
    for (name, _), found in zip(readings, results, strict=True):
        if 2 * found.spelling > found.sampled and (name in wholes or found.sampled >= _FEWEST):
            raise UsageError(
                f"{found.spelling:,} of {found.sampled:,} sampled documents"
                f"{f' of {name}' if name else ''} spell special tokens of the tokenizer, "
                f"such as {listed([f'`{token}`' for token in found.tokens])}.",
                "Add --parse-special-tokens to give them their own ids, as rendered chats need, "
                "or --no-parse-special-tokens to tokenize them as ordinary text.",
                code="special-tokens",
                column=column,
            )


def _samples(files: Sequence[SourceFile]) -> Iterator[tuple[str, tuple[SourceFile, ...]]]:
    """Yield a named sample of each source, and of each series of files such as `chat-*.jsonl`."""
    sources, series = defaultdict(list), defaultdict(list)
    for file in files:
        if file.rows:
            sources[file.source].append(file)
        if file.rows >= _FEWEST:
            series[re.sub(r"\d+", "", file.name)].append(file)
    for name, own in sources.items():
        yield name, tuple(sample_of(own, _DOCUMENTS))
    largest = sorted(series.values(), key=lambda own: -sum(file.bytes for file in own))
    if len(files) > 1:
        for first, *_ in largest[:_MOST_SERIES]:
            yield first.name, (next(sample_of([first], _DOCUMENTS)),)


def count_spelling(reading: ColumnReading, special: tuple[str, ...], report: Report) -> Spelling:
    pattern = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))))
    found, tokens = Spelling(0, 0, []), Counter[str]()
    with suppress(DataError):  # Damage is reported by the pass that tokenizes the rows.
        for file in reading.files:
            batches = replace(reading, files=(file,)).rows(lambda _: report(0))
            cells = (cell for rows in batches for cell in rows.batch.column(0))
            for text in islice(filter(None, (cell.as_py() for cell in cells)), _DOCUMENTS):
                own = sorted({*pattern.findall(text, 0, _EDGE), *pattern.findall(text[-_EDGE:])})
                tokens.update(own)
                found.sampled += 1
                found.spelling += bool(own)
    found.tokens = [token for token, _ in tokens.most_common(3)]
    return found
