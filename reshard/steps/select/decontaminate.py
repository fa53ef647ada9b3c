"""`--decontaminate` drops the training rows that share a run of words with a benchmark.

A benchmark's string that is shorter than a run drops the rows that have an equal string.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.token_columns import numbers_in
from reshard.engine.column_reading import ColumnReading, sample_of, sample_reading, survey
from reshard.engine.masks import MaskingStep, Search, dropped
from reshard.engine.numbering import SIZE, Stretch, sizes_in
from reshard.engine.rows import Rows
from reshard.engine.step import Dataset, Preparing
from reshard.errors import DataError, Finding, UsageError
from reshard.exchange import spill
from reshard.exchange.spill import BUFFER_BYTES, Bucket, Spilled
from reshard.model.catalog import Catalog
from reshard.model.curation_options import Benchmark
from reshard.model.frozen import frozen
from reshard.model.options import Inputs, Options
from reshard.model.packing import INPUT_IDS
from reshard.model.selection import selection_for
from reshard.model.tasks import Report, task_of
from reshard.model.units import MIB, counted, listed
from reshard.steps.select.contamination import benchmarks
from reshard.steps.select.contamination.index import (
    FEWEST_WORDS,
    MOST_USES,
    BenchmarkIndex,
    IndexFigures,
    write_index,
)
from reshard.steps.select.contamination.runs import words_of
from reshard.steps.select.contamination.strings import has_text, passages

SHOWN_RUNS = 5
_SAMPLED_ROWS = 16  # So many are taken at each place of the sample.


@frozen
class Decontaminate(MaskingStep):
    name = "decontaminate"
    reason = "contaminated"

    benchmarks: tuple[Benchmark, ...]
    length: int  # The words in a run.

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        if options.decontaminate and not inputs.benchmarks:
            names = listed([each.name for each in options.decontaminate])
            raise UsageError(
                f"These rows were checked against {names}, whose location is not recorded.",
                "Give the same benchmark again with --decontaminate.",
            )
        recorded = chain(options.decontaminate, repeat(None))
        found = map(benchmarks.identity_of, inputs.benchmarks, recorded)
        return replace(options, decontaminate=tuple(found))

    def reads(self) -> None:
        return None

    def rows_searched(self, catalog: Catalog) -> int:
        return catalog.rows("train")

    def prepare(self, data: Dataset) -> Preparing:
        _refuse_without_text(data)
        return super().prepare(data)

    def search(self, search: Search) -> list[Bucket]:
        data, path = search.data, storage.join(search.folder, "index")
        data.cache.count_rows(self.name, 0, self.rows_searched(data.catalog))
        catalogs = [
            benchmarks.catalog_of(location, identity, search.runner)
            for location, identity in zip(data.inputs.benchmarks, self.benchmarks, strict=True)
        ]
        sources = tuple((selection_for(each, "train"), each.splits["train"]) for each in catalogs)
        names = tuple(file.name for _, files in sources for file in files)
        indexing = task_of(write_index, (sources, self.length, path), listed(names), 0, 768 * MIB)
        (index,) = search.runner.run(self.name, [indexing], IndexFigures)
        if not index.words:
            message = f"--decontaminate finds no text in {listed(names)}, so no row could match."
            raise UsageError(message, "Name files that hold the benchmark's questions as text.")
        memory = 256 * MIB + 32 * (index.runs + index.whole_strings)
        stretches = search.numbering.of_train()
        senders = (each.task(send_matches, path, names, self.length) for each in stretches)
        buckets = search.collect([replace(each, memory=memory) for each in senders])
        counting = task_of(count_runs, ([b for b in buckets if b.weight],), "the matched runs")
        (most,) = search.runner.run(self.name, [counting], list[tuple[str, int]])
        search.figures = {
            "benchmark_words": index.words,
            "benchmark_runs": index.runs,
            "whole_strings": index.whole_strings,
            "short_strings": index.short_strings,
        }
        search.findings += (finding for catalog in catalogs for finding in catalog.findings)
        search.findings += _findings(index, most)
        return buckets


def _refuse_without_text(data: Dataset) -> None:
    if not has_text(data.columns) or _holds_only_ids(data):
        raise UsageError(
            "--decontaminate compares text, and some of these rows hold "
            + ("token ids in its place." if INPUT_IDS in data.columns.columns else "none."),
            "Give it to the job that reads the text, before that is tokenized.",
        )


def _holds_only_ids(data: Dataset) -> bool:
    """Return whether the strings beside some source's ids are only names and labels."""
    ids, files = data.columns.columns.get(INPUT_IDS), data.catalog.splits.get("train", ())
    if not (ids and ids.holds_integers and files):
        return False
    if not data.options.map and any(o.latest("tokenize") for o in data.catalog.listing.earlier):
        return True
    readings = []
    for source in dict.fromkeys(file.source for file in files):
        sample = sample_of([file for file in files if file.source == source], _SAMPLED_ROWS)
        readings.append(sample_reading(data, "train", data.columns.columns, sample))
    return any(survey(data, "sample text", readings, has_more_tokens))


def has_more_tokens(reading: ColumnReading, report: Report) -> bool:
    """Return whether rows have more tokens than bytes of text. A run of padding counts once."""
    tokens = size = 0
    with suppress(DataError):  # Damage is reported by the pass that searches the rows.
        for rows in reading.rows(report):
            tokens += int(np.count_nonzero(np.diff(numbers_in(rows.batch[INPUT_IDS]))))
            size += sum(len(passage.text.encode()) for passage in passages(rows.batch))
    return tokens > size


def _findings(index: IndexFigures, most_matched: list[tuple[str, int]]) -> Iterator[Finding]:
    if index.short_strings:
        is_all = not index.runs and not index.whole_strings
        message = (
            f"--decontaminate leaves out {counted(index.short_strings, 'short string')} of the "
            f"benchmarks, as no evidence: each has under {FEWEST_WORDS} words, has only numbers, "
            f"or is in more than {MOST_USES} rows of a file, as a label is."
        )
        message += " No other string is left, so no row can match." if is_all else ""
        yield Finding("short-benchmark-strings", "warning" if is_all else "note", message)
    if most_matched:
        runs = "; ".join(f'"{run}" ({counted(rows, "row")})' for run, rows in most_matched)
        message = f"These phrases made --decontaminate drop the most rows: {runs}."
        fix = "If one is boilerplate, raise --ngram or leave its column out of the benchmark."
        yield Finding("most-matched-runs", "note", message, fix)


def send_matches(
    stretch: Stretch, index_path: str, file_names: tuple[str, ...], length: int, report: Report
) -> Iterator[Spilled]:
    """Yield the contaminated rows. `file_names` are those of the benchmarks."""
    index = BenchmarkIndex(index_path)

    def matches_in(rows: Rows) -> pa.RecordBatch:
        matches = _first_matches(rows, length, index, report)
        lines, runs = [""] * len(rows), [""] * len(rows)
        for row, (run, digest) in matches.items():
            file, position = index.origin(digest)
            matched = {"file": file_names[file], "row": position}
            place = {"file": rows.file.name, "row": rows.position(row)}
            lines[row] = json.dumps({**place, "reason": "contaminated", "matched": matched}) + "\n"
            runs[row] = run
        sizes = arrays.from_numpy(arrays.row_sizes(rows.batch).astype(np.int64))
        return pa.record_batch(
            {SIZE: sizes, "line": arrays.from_texts(lines), "run": arrays.from_texts(runs)}
        )

    for batch, numbers in stretch.read(None, matches_in, report):
        if (is_matched := np.diff(arrays.offsets_of(batch["line"])) > 0).any():
            found = batch.filter(arrays.from_numpy(is_matched))
            yield dropped(
                numbers[is_matched], sizes_in(found), line=found["line"], run=found["run"]
            )


def _first_matches(
    rows: Rows, length: int, index: BenchmarkIndex, report: Report
) -> dict[int, tuple[str, np.uint64]]:
    """Return the text and hash of the first run or string that each row shares, by its index."""
    matches: dict[int, tuple[str, np.uint64]] = {}
    for passage in passages(rows.batch):
        found = []
        for way, words in enumerate(ways := words_of(passage, length)):
            runs, strings = words.whole(index.find(words.hashes))
            own, firsts = np.unique(passage.rows[strings], return_index=True)
            found += [
                (words.edges[run], way, run, row)
                for row, run in zip(own.tolist(), runs[firsts].tolist(), strict=True)
            ]
        for _, way, run, row in sorted(found):
            if row not in matches:
                matches[row] = ways[way].text(run), ways[way].hashes[run]
        words = ways[0]
        for string in index.find(words.string_hashes).tolist():
            match = words.text_of_string(string), words.string_hashes[string]
            matches.setdefault(int(passage.rows[string]), match)
        report(0)
    return matches


def count_runs(buckets: list[Bucket], report: Report) -> list[tuple[str, int]]:
    """Return the runs that dropped the most rows. The benchmarks bound how many there can be."""
    counts = Counter[str]()
    for bucket in buckets:
        for part in spill.in_parts(bucket, BUFFER_BYTES, report):
            counts.update(part.rows.field("run").to_pylist())
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:SHOWN_RUNS]
