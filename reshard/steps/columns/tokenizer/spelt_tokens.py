"""Refusing to guess at special tokens where most documents of a source or a file spell some."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from reshard.engine.column_reading import ColumnReading, sample_of, sample_reading, survey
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


def refuse_spelt_tokens(tokenizer: bytes, column: str, data: Dataset) -> None:
    added = Outline.of(tokenizer).added_tokens
    if not (tokens := [t.content for t in added if t.special and t.content.strip()]):
        return
    samples: dict[tuple[str, str], list[ColumnReading]] = {}
    for split, files in data.catalog.splits.items():
        for name, sample in _samples(files):
            own = [sample_reading(data, split, [column], [place]) for place in sample]
            samples.setdefault((name, sample[0].split), own)
    readings = [reading for own in samples.values() for reading in own]
    results = iter(survey(data, "sample text", readings, spelt_tokens, tokens))
    wholes = {file.source for file in data.files}
    for (name, _), own in samples.items():
        documents = [each for place in islice(results, len(own)) for each in place]
        spelling = sum(map(bool, documents))
        if 2 * spelling > len(documents) and (name in wholes or len(documents) >= _FEWEST):
            commonest = Counter(token for each in documents for token in each).most_common(3)
            raise UsageError(
                f"{spelling:,} of {len(documents):,} sampled documents"
                f"{f' of {name}' if name else ''} spell special tokens of the tokenizer, "
                f"such as {listed([f'`{token}`' for token, _ in commonest])}.",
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


def spelt_tokens(reading: ColumnReading, special: list[str], report: Report) -> list[list[str]]:
    """Return the special tokens that each of the first documents spells."""
    pattern = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))))
    cells, found = (cell for rows in reading.rows(report) for cell in rows.batch.column(0)), []
    with suppress(DataError):  # Damage is reported by the pass that tokenizes the rows.
        for text in islice(filter(None, (cell.as_py() for cell in cells)), _DOCUMENTS):
            found.append(
                sorted({*pattern.findall(text, 0, _EDGE), *pattern.findall(text[-_EDGE:])})
            )
    return found
