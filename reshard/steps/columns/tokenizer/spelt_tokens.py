"""Refusing to guess what special tokens mean where most of a source's documents spell some."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from reshard.engine.column_reading import ColumnReading, only_columns, sample_of
from reshard.engine.step import Preparation
from reshard.errors import DataError, UsageError
from reshard.model.schema import struct
from reshard.model.tasks import Report, task
from reshard.model.units import KIB, listed
from reshard.steps.columns.tokenizer.libraries import Outline

_DOCUMENTS = 64  # So many are taken at each place of the sample.
_EDGE = 32 * KIB  # So many characters at each end of a document are searched.


@dataclass(frozen=True)
class SpellingTask:
    reading: ColumnReading
    tokens: tuple[str, ...]


@dataclass
class Spelling:
    sampled: int
    spelling: int  # The sampled documents that spell a special token.
    tokens: list[str]  # The commonest of those tokens.


def refuse_spelt_tokens(tokenizer: bytes, column: str, work: Preparation) -> None:
    added = Outline.of(tokenizer).added_tokens
    if not (tokens := tuple(t.content for t in added if t.special and t.content.strip())):
        return
    split = "train" if "train" in work.catalog.splits else next(iter(work.catalog.splits))
    selection = only_columns(work.catalog, split, struct({column: work.columns.columns[column]}))
    files, tasks = work.catalog.splits[split], {}
    for source in dict.fromkeys(file.source for file in files):
        sample = sample_of([file for file in files if file.source == source], _DOCUMENTS)
        request = SpellingTask(ColumnReading(tuple(sample), selection), tokens)
        tasks[source] = task(count_spelling, request, source or split, 0)
    results = work.runner.run("sample text", list(tasks.values()), Spelling)
    for source, found in zip(tasks, results, strict=True):
        if 2 * found.spelling > found.sampled:
            raise UsageError(
                f"{found.spelling:,} of {found.sampled:,} sampled documents"
                f"{f' of {source}' if source else ''} spell special tokens of the tokenizer, "
                f"such as {listed([f'`{token}`' for token in found.tokens])}.",
                "Add --parse-special-tokens to give them their own ids, as rendered chats need, "
                "or --no-parse-special-tokens to tokenize them as ordinary text.",
                code="special-tokens",
                column=column,
            )


def count_spelling(request: SpellingTask, report: Report) -> Spelling:
    pattern = re.compile("|".join(map(re.escape, sorted(request.tokens, key=len, reverse=True))))
    found, tokens = Spelling(0, 0, []), Counter[str]()
    with suppress(DataError):  # Damage is reported by the pass that tokenizes the rows.
        for file in request.reading.files:
            batches = ColumnReading((file,), request.reading.selection).rows(lambda _: report(0))
            cells = (cell for rows in batches for cell in rows.batch.column(0))
            for text in islice(filter(None, (cell.as_py() for cell in cells)), _DOCUMENTS):
                own = sorted({*pattern.findall(text, 0, _EDGE), *pattern.findall(text[-_EDGE:])})
                tokens.update(own)
                found.sampled += 1
                found.spelling += bool(own)
    found.tokens = [token for token, _ in tokens.most_common(3)]
    return found
