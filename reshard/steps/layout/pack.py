"""`--pack` turns documents into rows of a fixed number of tokens.

The packed rows are never stored. A split's tokens are numbered end to end and divided into windows
of a fixed size. Each window is a block of the catalog, whose rows are made from the documents
whenever it is read. So the rows follow from the tokens alone, and not from how those are stored.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.tokens import TokenReader, Tokens, best_fit, list_lengths
from reshard.columnar.types import to_arrow
from reshard.engine.rows import Rows
from reshard.engine.step import Counting, Dataset, LayoutStep, Preparing, ReadFile, StepResult
from reshard.errors import Finding, PlanError, UsageError
from reshard.model.catalog import Block, SourceFile
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.option_kinds import wrong
from reshard.model.options import Options
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LONGEST_ROW, SEQ_LENGTHS, Packing
from reshard.model.row_origins import (
    PIECE_ORIGINS,
    ROW_ORIGIN,
    origin_columns,
    origin_files,
    source_of,
)
from reshard.model.schema import DataType, struct
from reshard.model.slices import Order
from reshard.model.units import counted, listed
from reshard.steps.columns.choice import ChoosingStep
from reshard.steps.columns.loss import (
    DropPadding,
    TrainOnWholeRows,
    loss_columns,
    marks_padding,
    refuse_marks_under_other_names,
    refuse_text_labels,
)
from reshard.steps.layout.documents import CheckDocuments, DocumentCounts, refuse_other_types
from reshard.steps.layout.packed_sources import (
    cut_before,
    keeps_tokens,
    shared_packing,
    tokens_in,
    with_short_pieces_last,
)

BATCH_TOKENS = 1 << 20
WINDOWS_PER_FILE = 8  # At least so many are described together, with one list of their parts.
_INT32 = DataType("int32")
_OFFSET_BYTES = 33 / 8  # A 32-bit number with its validity bit, as `row_sizes` counts it.


def needed_to_pack(options: Options) -> tuple[str, ...]:
    """Return the columns that a source hands on for packing, even if its `columns` omit them."""
    return (ATTENTION_MASK,) if options.pack else ()


def window_tokens(length: int) -> int:
    """Best-fit arranges one window at a time, so a change here would break every repair."""
    return length * max(2**22 // length, min(256, 2**24 // length))


@frozen
class ChooseLists(ChoosingStep):
    """It leaves out the columns that cannot be packed, so that no pass stores them first."""

    def prepare(self, data: Dataset) -> StepResult:
        options, output = data.options, data.output.columns
        if INPUT_IDS not in output and not options.tokenize:
            raise UsageError(
                f"--pack needs token ids in a column named `{INPUT_IDS}`, and the columns are: "
                f"{listed(list(output), 60)}.",
                f"Add --tokenize TOKENIZER, or name the ids with --rename COLUMN={INPUT_IDS}.",
                column=INPUT_IDS,
            )
        if not options.tokenize:  # Unusable labels are refused, and never left out.
            loss_columns(data.output)
            refuse_text_labels(data.output)
        text = Columns(options).resolve(options.text_column, output) if options.tokenize else None
        kept = {
            name: kind
            for name, kind in output.items()
            if name in (INPUT_IDS, SEQ_LENGTHS, text)
            or kind == ROW_ORIGIN
            or (kind.item and not kind.feature)
        }
        left_out = [name for name in output if name not in kept]
        findings = list(_dropped(left_out, "no list with a value for each token"))
        return StepResult(self, output=struct(kept), is_counted=True, findings=findings)


@frozen
class Pack(LayoutStep):
    name = "pack"

    packing: Packing
    columns: tuple[str, ...] = (INPUT_IDS,)  # Those that have a value for each token.
    has_pieces: bool = False  # Whether the documents have `seq_lengths`.
    origins: tuple[str, ...] = ()  # The columns that get an origin for each piece.
    sources: tuple[str, ...] = ()  # The names of the sources to which those point.

    def reads(self) -> list[str]:
        return [INPUT_IDS, ATTENTION_MASK]

    def affects(self, file: SourceFile) -> bool:
        return bool(file.parts)

    def prepare(self, data: Dataset) -> Preparing:
        """Have the documents checked and weighed, and give them the steps that they need."""
        output, survey = data.output, DocumentCounts()
        refuse_other_types("--pack", output)
        origins = origin_columns(output)
        # A tokenizer's ids need no check.
        if not (data.options.tokenize and output.columns.keys() == {INPUT_IDS, *origins}):
            loss, has_pieces = loss_columns(output), SEQ_LENGTHS in output.columns
            known = (INPUT_IDS, SEQ_LENGTHS, ATTENTION_MASK, *loss, *origins)
            others = tuple(name for name in output.columns if name not in known)
            has_padding, length = marks_padding(data), self.packing.length
            yield StepResult(CheckDocuments(others, has_pieces, loss, has_padding, length))
            data = yield Counting(INPUT_IDS, is_read_again=True)
            for each in data.summaries(DocumentCounts):
                survey.add(each)
            data = yield StepResult(figures={"largest_id": survey.largest_id})
        packing = _keeping_labelled_rows(self.packing, survey, data.options)
        if survey.padding:
            data = yield DropPadding().with_lists(data)
        if survey.rows_with_gaps:
            yield TrainOnWholeRows().prepare(data)
        data = yield Counting(INPUT_IDS)
        return self._with_rows(data, packing, survey)

    def _with_rows(self, data: Dataset, packing: Packing, survey: DocumentCounts) -> StepResult:
        output = data.output.columns
        may_keep = keeps_tokens(data) and not survey.padding and ROW_ORIGIN not in output.values()
        along = [name for name, column in survey.lists.items() if not column.other_rows]
        if not (survey.labelled_rows or data.options.pack_method):
            refuse_marks_under_other_names(along)
        along += (INPUT_IDS, *loss_columns(data.output))
        step = Pack(packing, tuple(name for name in output if name in along), SEQ_LENGTHS in output)
        before = data.catalog
        sources = sorted({file.source for file in origin_files(before.counts) if file.source})
        step = replace(step, origins=tuple(origin_columns(data.output)), sources=tuple(sources))
        tokens = {name: tokens_in(files) for name, files in before.splits.items()}
        documents = {name: before.rows(name) for name in before.splits}
        cutter = _Cutter(packing, len(before.steps) + 1, *step._sizes(data, survey))
        result = StepResult(step, step._packed(data.columns), step._packed(data.output))
        splits: dict[str, list[SourceFile]] = {name: [] for name in before.splits}
        for name, files in before.splits.items():
            for group in _groups(name, files, data.options):
                is_packed = may_keep and shared_packing(group) == packing
                splits[name] += group if is_packed else cutter.files(group)
            if packing.method == "best-fit":
                splits[name] = _counted(data.after(result), name, splits[name])
        return replace(
            result,
            splits=with_short_pieces_last(splits),
            is_counted=True,
            packing=packing,
            tokens=tokens,
            findings=[*step._findings(output, survey), *cut_before(data, packing.length)],
            figures={"documents": documents, "tokens": tokens, "padding_tokens": survey.padding},
        )

    def assemble(self, file: SourceFile, blocks: Sequence[Block], read: ReadFile) -> Iterator[Rows]:
        """A block's `start` and `stop` count tokens from the start of the file's parts."""
        if not blocks:
            return
        order, length = Order(file.parts, weighted=True), self.packing.length
        runs = order.runs(_holding(order, blocks[0].start, blocks[-1].stop))
        stream = (self._tokens(rows) for run in runs for rows in read(run.file))
        if self.packing.method == "best-fit":
            stream = (tokens.no_longer_than(length) for tokens in stream)
        reader = TokenReader(stream, runs[0].origins[0])
        make_rows = _end_to_end if self.packing.method == "concat" else _best_fitting
        try:
            for block in blocks:
                first = block.first
                for batch in make_rows(reader, block, length):
                    yield Rows(file, block, batch, np.arange(first, first := first + len(batch)))
        except EOFError:
            raise storage.changed(storage.show(file.path)) from None

    def _tokens(self, rows: Rows) -> Tokens:
        origins = {k: _piece_origins(rows, k, self.has_pieces, self.sources) for k in self.origins}
        return Tokens.of(rows.batch, self.columns, self.has_pieces, origins)

    def _packed(self, schema: DataType) -> DataType:
        columns = {name: DataType("list", item=schema.columns[name].item) for name in self.columns}
        columns[SEQ_LENGTHS] = DataType("list", item=_INT32)
        return struct(columns | dict.fromkeys(self.origins, PIECE_ORIGINS))

    def _sizes(self, data: Dataset, survey: DocumentCounts) -> tuple[float, float, float]:
        """Estimate the decoded bytes that each token, each document and each packed row adds."""
        files = data.files
        output = data.output.columns
        along = sum(survey.lists[name].bytes for name in self.columns if name in survey.lists)
        numbers = (to_arrow(output[name]) for name in self.columns if name not in survey.lists)
        token = sum(kind.value_type.bit_width + 1 for kind in numbers) / 8
        token += along / max(1, tokens_in(files) + survey.padding)
        pieces = max(1, survey.pieces / sum(file.rows for file in files))
        names = [len(f.file) + len(f.source or "") for f in origin_files(data.catalog.counts)]
        origins = len(self.origins) * (4 * _OFFSET_BYTES + max(names, default=0))
        row = (len(self.columns) + len(self.origins) + 2) * _OFFSET_BYTES + origins + 1
        return token, pieces * (_OFFSET_BYTES + origins), row

    def _findings(self, output: dict[str, DataType], survey: DocumentCounts) -> Iterator[Finding]:
        if survey.rows_with_gaps and survey.labelled_rows:
            rows = counted(survey.rows_with_gaps, "row")
            message = f"Every token is trained on in {rows} from files without labels or a mask."
            yield Finding("missing-column", "note", message)
        yield from (warnings := list(survey.near_misses()))
        known = {
            *self.columns,
            *self.origins,
            SEQ_LENGTHS,
            ATTENTION_MASK,
            *(warning.column for warning in warnings),
        }
        others = [name for name in output if name not in known]
        yield from _dropped(others, f"lists whose lengths differ from those of `{INPUT_IDS}`")


def check_pack_options(options: Options) -> None:
    if options.pack and options.pack > LONGEST_ROW:
        raise wrong("--pack", options.pack, f"a number of tokens up to {LONGEST_ROW:,}")
    if options.pack_method and not options.pack:
        raise UsageError("--pack-method is a setting of --pack.", "Add --pack N, or leave it out.")
    if options.pack and options.pack_method != "best-fit" and options.balance != "rows":
        message = "--balance cannot go with --pack, whose rows all have the same number of tokens."
        raise UsageError(message, "Leave out --balance, or add --pack-method best-fit.")


def _dropped(names: list[str], content: str) -> Iterator[Finding]:
    if names:
        spelt = listed([f"`{name}`" for name in names])
        message = f"--pack leaves out the columns that hold {content}: {spelt}."
        yield Finding("dropped-columns", "note", message)


def _keeping_labelled_rows(asked: Packing, survey: DocumentCounts, options: Options) -> Packing:
    """Return a packing that cuts no row with labels or a loss mask, or refuse the rows."""
    if not survey.labelled_rows:
        return asked
    if options.pack_method == "concat":
        raise UsageError(
            "--pack-method concat would cut rows that have labels or a loss mask, and so part "
            "answers from their prompts.",
            "Leave it out. If every token is to be trained on, leave out those columns with "
            "--drop-columns instead.",
        )
    if survey.too_long:
        fix = f"Add --max-tokens {asked.length} to leave them out, or give --pack {survey.longest}."
        if options.sources and survey.rows_with_gaps:
            fix += " In a spec, give max_tokens to one source to keep the others' long documents."
        raise PlanError(
            f"--pack never cuts a row that has labels or a loss mask, and {asked.length:,} tokens "
            f"are too few for {counted(survey.too_long, 'such row')}. The longest has "
            f"{survey.longest:,}.",
            fix,
            code="too-long",
        )
    return Packing(asked.length, "best-fit")


def _groups(split: str, files: Sequence[SourceFile], options: Options) -> list[list[SourceFile]]:
    """Return the runs of files that are each packed alone. No row may hold two mixed sources."""
    filled = [file for file in files if file.rows]
    if split == "train" and options.mix:
        return [list(group) for _, group in groupby(filled, lambda file: file.source)]
    return [filled]


def _holding(order: Order, start: int, stop: int) -> range:
    """Return the indices of the blocks of documents that hold this range of tokens."""
    return range(bisect_right(order.edges, start) - 1, bisect_left(order.edges, stop))


@frozen
class _Cutter:
    """It describes files of packed rows, from the token totals of blocks of documents alone."""

    packing: Packing
    steps_done: int
    token_bytes: float
    document_bytes: float
    row_bytes: float

    def files(self, documents: Sequence[SourceFile]) -> Iterator[SourceFile]:
        order, length = Order(documents, weighted=True), self.packing.length
        total = order.edges[-1]
        whole = total - total % length if self.packing.method == "concat" else total
        edges = [0]
        for edge in [*range(0, whole, window_tokens(length)), whole][1:]:
            edges.append(edge)
            # The next file's reader would decode and discard what lies before this edge.
            is_cheap = order.waste(edge) <= (edge - edges[0]) * self.token_bytes / 2
            if edge == whole or (len(edges) > WINDOWS_PER_FILE and is_cheap):
                yield self._file(order, edges)
                edges = [edge]
        if whole < total:
            yield self._file(order, [whole, total]).but(is_remainder=True)

    def _file(self, order: Order, edges: list[int]) -> SourceFile:
        """Describe the rows of the windows between these edges. Best-fit's are only estimates."""
        indices = _holding(order, edges[0], edges[-1])
        runs, length = order.runs(indices), self.packing.length
        origin, blocks = runs[0].origins[0], []
        counts = [0, *accumulate(order.blocks[index].rows for index in indices)]
        before = np.interp(edges, order.edges[indices.start : indices.stop + 1], counts)
        for (start, stop), documents in zip(pairwise(edges), np.diff(before), strict=True):
            tokens, rows = stop - start, -(-(stop - start) // length)
            overhead = documents * self.document_bytes + rows * self.row_bytes
            size = int(tokens * self.token_bytes + overhead)
            block = Block(start - origin, stop - origin, start // length, rows, rows, size)
            blocks.append(block._replace(weight=tokens, heaviest=min(tokens, length)))
        return runs[0].file.but(
            blocks=tuple(blocks),
            parts=tuple(run.file for run in runs),
            steps_done=self.steps_done,
            segment=None,
            listed=None,
            is_remainder=False,
        )


def _counted(data: Dataset, split: str, files: list[SourceFile]) -> list[SourceFile]:
    """Run best-fit to learn how many rows each window gives, and number those rows."""
    measured = iter(data.measure(split, [file for file in files if file.parts]))
    exact, first = [], 0
    for file in files:
        if file.parts:
            blocks = [block for block in next(measured).blocks if block.rows]
            for index, block in enumerate(blocks):
                blocks[index] = block._replace(first=first, records=block.rows)
                first += block.rows
            file = file.but(blocks=tuple(blocks))
        exact.append(file)
    return exact


def _piece_origins(rows: Rows, column: str, has_pieces: bool, sources: Sequence[str]) -> pa.Array:
    """`sources` are the names with which the names of the origins' files may start."""
    origins = rows.batch[column]
    pieces = list_lengths(rows.batch[SEQ_LENGTHS]) if has_pieces else np.ones(len(rows), np.int64)
    if arrays.is_list(origins.type):
        is_known = list_lengths(origins) == pieces  # Rows of another source may have no origins.
        known = origins.filter(arrays.from_numpy(is_known)).flatten()
        has_origin = is_known.repeat(pieces)
        indices = np.where(has_origin, has_origin.cumsum() - 1, len(known))
        return pa.concat_arrays([known, pa.nulls(1, known.type)]).take(arrays.from_numpy(indices))
    files, positions = origins.flatten()
    encoded = files.dictionary_encode()
    names = (source_of(file, sources) for file in encoded.dictionary.to_pylist())
    # An output that was made from a single source has origins that do not name it.
    read_from = rows.file.source or source_of(rows.file.name, sources)
    own = pa.array([name or read_from for name in names], pa.string())
    fields = [own.take(encoded.indices), files, positions]
    named = pa.StructArray.from_arrays(fields, ["source", "file", "row"], mask=origins.is_null())
    return named.take(arrays.from_numpy(np.arange(len(rows)).repeat(pieces)))


def _end_to_end(reader: TokenReader, block: Block, length: int) -> Iterator[pa.RecordBatch]:
    at_once = length * max(1, BATCH_TOKENS // length)
    for start in range(block.start, block.stop, at_once):
        if tokens := reader.read(start, min(start + at_once, block.stop)):
            yield tokens.as_rows(np.append(np.arange(0, len(tokens), length), len(tokens)))


def _best_fitting(reader: TokenReader, block: Block, length: int) -> Iterator[pa.RecordBatch]:
    if not (tokens := reader.read(block.start, block.stop, cuts_pieces=False)):
        return
    rows = best_fit(np.diff(tokens.edges), length)
    pieces = np.argsort(rows, kind="stable")
    starts = rows[pieces].searchsorted(np.arange(rows.max() + 2))  # Of each row, among `pieces`.
    at_once = max(1, BATCH_TOKENS // length)
    for row in range(0, len(starts) - 1, at_once):
        own = starts[row : row + at_once + 1]
        chosen = tokens.take(pieces[own[0] : own[-1]])
        yield chosen.as_rows(chosen.edges[own - own[0]])
