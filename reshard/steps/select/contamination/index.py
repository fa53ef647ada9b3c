"""The hashes of the benchmarks' runs of words and short strings, which each task holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reshard.columnar.arrays import Ints
from reshard.columnar.hashing import Hashes, mix
from reshard.engine.pipeline import Pipeline
from reshard.engine.rows import Rows
from reshard.engine.segments import read_shared, write_shared
from reshard.errors import UsageError
from reshard.model.catalog import SourceFile
from reshard.model.selection import Selection
from reshard.model.tasks import Report
from reshard.steps.select.contamination.letters import are_digits
from reshard.steps.select.contamination.runs import Words, words_of
from reshard.steps.select.contamination.strings import passages
from reshard.steps.select.text.spans import are_first

MOST_WORDS = 10_000_000
# A string that is too short for a run counts only from this many words, with spaces between them.
FEWEST_WORDS = 3
MOST_USES = 10  # If more rows of one file have it, it is a label or an instruction.
Benchmarks = tuple[tuple[Selection, tuple[SourceFile, ...]], ...]
_POSITION_BITS = 40  # A run's origin is the index of its file, followed by its row's position.


@dataclass
class IndexFigures:
    words: int = 0
    runs: int = 0  # The distinct ones.
    whole_strings: int = 0  # The distinct strings that are too short for a run, and count whole.
    short_strings: int = 0  # The strings that are left out, as too short or too common to count.


def write_index(benchmarks: Benchmarks, length: int, path: str, report: Report) -> IndexFigures:
    """`length` is the number of words in a run."""
    figures = IndexFigures()
    # Each part of these has a row of hashes and one of origins.
    runs, wholes = [np.zeros((2, 0), np.uint64)], [np.zeros((2, 0), np.uint64)]
    for file, rows in _rows(benchmarks, report):
        for passage in passages(rows.batch):
            parted, joined = words_of(passage, length)
            counts = parted.in_each_string()
            figures.words += int(counts.sum())
            if figures.words > MOST_WORDS:
                raise UsageError(
                    f"The sources of --decontaminate have over {MOST_WORDS:,} words, which is the "
                    "limit, since every task holds them in memory.",
                    "Name only the benchmark's test files.",
                )
            origins = (rows.positions[passage.rows] + (file << _POSITION_BITS)).astype(np.uint64)
            # Numbers alone, as in a count from 1 to 20, are no evidence.
            letters_before = np.append(0, np.cumsum(~are_digits(parted.letters)))
            runs.append(
                _distinct([_runs(each, letters_before, origins) for each in (parted, joined)])
            )
            is_short = (counts > 0) & (counts < length)
            is_evidence = is_short & (joined.in_each_string() >= FEWEST_WORDS)
            is_evidence &= np.diff(letters_before[parted.string_edges]) > 0
            wholes.append(np.stack([parted.string_hashes, origins])[:, is_evidence])
            figures.short_strings += int(is_short.sum())
            report(0)
    rare = _without_common(np.concatenate(wholes, axis=1))
    figures.short_strings -= rare.shape[1]
    figures.whole_strings = len(np.unique(rare[0]))
    runs.append(rare)
    table = _distinct(runs)
    figures.runs = table.shape[1] - figures.whole_strings
    write_shared(path, table.tobytes())
    return figures


def _runs(words: Words, letters_before: Ints, origins: Hashes) -> Hashes:
    runs, strings = words.whole(np.arange(len(words.hashes)))
    starts, stops = words.edges[runs], words.edges[runs + words.length]
    has_letter = letters_before[stops] > letters_before[starts]
    return np.stack([words.hashes[runs], origins[strings]])[:, has_letter]


def _without_common(strings: Hashes) -> Hashes:
    hashes, origins = np.unique(strings, axis=1)  # A row counts once for each of its strings.
    in_file, uses = np.unique(
        hashes ^ mix(origins >> np.uint64(_POSITION_BITS)), return_counts=True
    )
    own = strings[0] ^ mix(strings[1] >> np.uint64(_POSITION_BITS))
    return strings[:, np.isin(own, in_file[uses <= MOST_USES])]


def _rows(benchmarks: Benchmarks, report: Report) -> Iterator[tuple[int, Rows]]:
    files = ((selection, file) for selection, own in benchmarks for file in own)
    for index, (selection, file) in enumerate(files):
        for rows in Pipeline(selection, report).read(file, file.blocks):
            yield index, rows


def _distinct(parts: list[Hashes]) -> Hashes:
    """Sort the runs by hash, and keep the first origin of each. It empties the list."""
    table = np.concatenate(parts, axis=1)
    parts.clear()
    order = np.lexsort(table[::-1])
    for row in table:
        row[:] = row[order]
    del order
    return table.compress(are_first(table[0]), axis=1)


class BenchmarkIndex:
    def __init__(self, path: str) -> None:
        self._hashes, self._origins = np.frombuffer(read_shared(path), np.uint64).reshape(2, -1)
        # A table of the hashes' first bits rules out most runs with one look.
        bits = min((32 * len(self._hashes) + 1).bit_length(), 27)
        self._shift, self._is_taken = np.uint64(64 - bits), np.zeros(1 << bits, np.bool_)
        self._is_taken[self._hashes >> self._shift] = True

    def find(self, hashes: Hashes) -> Ints:
        """Return the indices of the hashes that some benchmark has."""
        likely = np.flatnonzero(self._is_taken.take((hashes >> self._shift).view(np.int64)))
        found = self._hashes.take(np.searchsorted(self._hashes, hashes[likely]), mode="clip")
        return likely.compress(found == hashes[likely])

    def origin(self, run: np.uint64) -> tuple[int, int]:
        """Return the index of the first file that has a run, and the position of its row."""
        return divmod(int(self._origins[np.searchsorted(self._hashes, run)]), 1 << _POSITION_BITS)
