"""`--decontaminate` drops the training rows that share a run of words with a benchmark.

A benchmark's string that is shorter than a run drops the rows that have an equal string.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.engine.masks import MaskingStep, Search, dropped, dropped_type
from reshard.engine.numbering import SIZE, Stretch, sizes_in
from reshard.engine.rows import Rows
from reshard.engine.step import Dataset, Step, StepResult
from reshard.errors import Finding, UsageError
from reshard.exchange import spill
from reshard.exchange.spill import BUFFER_BYTES, Bucket, Spilled, Target
from reshard.model.curation_options import Benchmark
from reshard.model.options import Inputs, Options
from reshard.model.schema import DataType
from reshard.model.selection import selection_for
from reshard.model.tasks import Report, Task, task
from reshard.model.units import MIB, counted, listed
from reshard.steps.select.contamination import benchmarks
from reshard.steps.select.contamination.index import (
    FEWEST_WORDS,
    MOST_USES,
    BenchmarkIndex,
    IndexFigures,
    IndexTask,
    write_index,
)
from reshard.steps.select.contamination.letters import Alphabet
from reshard.steps.select.contamination.missing_text import refuse_without_text
from reshard.steps.select.contamination.runs import words_of
from reshard.steps.select.contamination.strings import passages

SHOWN_RUNS = 5
_DROPPED = dropped_type("run")


@dataclass(frozen=True)
class Decontaminate(MaskingStep):
    name = "decontaminate"
    reason = "contaminated"

    benchmarks: tuple[Benchmark, ...]
    length: int  # The words in a run.

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [cls(options.decontaminate, options.ngram)] if options.decontaminate else []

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

    def row_type(self) -> DataType:
        return _DROPPED

    def prepare(self, data: Dataset) -> StepResult:
        refuse_without_text(data)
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
        request = IndexTask(sources, self.length, path)
        indexing = task(write_index, request, listed(names), 0, memory=768 * MIB)
        (index,) = search.runner.run(self.name, [indexing], IndexFigures)
        if not index.words:
            message = f"--decontaminate finds no text in {listed(names)}, so no row could match."
            raise UsageError(message, "Name files that hold the benchmark's questions as text.")

        def matching(stretch: Stretch, target: Target) -> Task:
            request = MatchTask(stretch, path, names, self.length, target)
            memory = 256 * MIB + 32 * (index.runs + index.whole_strings)
            return task(scatter_matches, request, stretch.label, stretch.bytes, memory)

        tasks = [partial(matching, stretch) for stretch in search.numbering.stretches("train")]
        buckets = search.collect(tasks, _DROPPED)
        counting = task(count_runs, [b for b in buckets if b.weight], "the matched runs", 0)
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


@dataclass(frozen=True)
class MatchTask:
    stretch: Stretch
    index_path: str
    file_names: tuple[str, ...]  # Those of the benchmarks.
    length: int
    target: Target


def scatter_matches(request: MatchTask, report: Report) -> list[int]:
    return spill.scatter(_contaminated(request, report), request.target, lambda _: report(0))


def _contaminated(request: MatchTask, report: Report) -> Iterator[Spilled]:
    index, alphabet = BenchmarkIndex(request.index_path), Alphabet()

    def matches_in(rows: Rows) -> pa.RecordBatch:
        matches = _first_matches(rows, request.length, index, alphabet, report)
        lines, runs = [""] * len(rows), [""] * len(rows)
        for row, (run, digest) in matches.items():
            file, position = index.origin(digest)
            matched = {"file": request.file_names[file], "row": position}
            place = {"file": rows.file.name, "row": rows.position(row)}
            lines[row] = json.dumps({**place, "reason": "contaminated", "matched": matched}) + "\n"
            runs[row] = run
        sizes = arrays.from_numpy(arrays.row_sizes(rows.batch).astype(np.int64))
        return pa.record_batch(
            {SIZE: sizes, "line": arrays.from_texts(lines), "run": arrays.from_texts(runs)}
        )

    for batch, numbers in request.stretch.read(None, matches_in, report):
        if (is_matched := np.diff(arrays.offsets_of(batch["line"])) > 0).any():
            found = batch.filter(arrays.from_numpy(is_matched))
            yield dropped(
                numbers[is_matched], sizes_in(found), line=found["line"], run=found["run"]
            )


def _first_matches(
    rows: Rows, length: int, index: BenchmarkIndex, alphabet: Alphabet, report: Report
) -> dict[int, tuple[str, np.uint64]]:
    """Return the text and hash of the first run or string that each row shares, by its index."""
    matches: dict[int, tuple[str, np.uint64]] = {}
    for passage in passages(rows.batch):
        found = []
        for way, words in enumerate(ways := words_of(passage, length, alphabet)):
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
        for part in spill.in_parts(bucket, _DROPPED, BUFFER_BYTES, report):
            counts.update(part.rows.field("run").to_pylist())
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:SHOWN_RUNS]
