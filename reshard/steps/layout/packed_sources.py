"""Packed outputs as sources, and the short piece that `concat` leaves.

Packed rows stay packed. A short piece is held out, so that every row of train is full.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.tokens import list_lengths
from reshard.columnar.types import to_arrow
from reshard.engine.rows import Context, Rows
from reshard.engine.step import (
    ColumnStep,
    Counting,
    Dataset,
    Preparing,
    Splits,
    StepResult,
    replaced_by,
)
from reshard.errors import DataError, Finding, PlanError
from reshard.model.catalog import SourceFile
from reshard.model.frozen import frozen
from reshard.model.history import EarlierOutput
from reshard.model.packing import INPUT_IDS, SEQ_LENGTHS, Packing
from reshard.model.plan import REMAINDER
from reshard.model.schema import NULL, DataType
from reshard.model.units import counted
from reshard.steps.columns.loss import TrainOnWholeRows


def keep_packing(data: Dataset) -> Preparing:
    """It stands in for `Pack` where that is not asked for."""
    if data.is_whole_job:
        _refuse_unlike_lengths(data.catalog.listing.earlier)
    if not any(map(is_packed, data.files)):
        return StepResult()
    output = data.output.columns
    if {INPUT_IDS, SEQ_LENGTHS} <= output.keys() and not data.options.max_tokens:
        _refuse_unpacked(data.files)
    packing = shared_packing(data.files) if keeps_tokens(data) else None
    if data.catalog.listing.earlier[1:] and INPUT_IDS in output:  # Some may lack labels.
        yield TrainOnWholeRows().prepare(data)
    data = yield Counting()
    data = yield StepResult(splits=with_short_pieces_last(data.catalog.splits), packing=packing)
    if not packing:
        return StepResult()
    if not all(file.listed and file.listed.rows == file.rows for file in data.files):
        return (yield from counting_tokens())
    # No row is left out, so the sources' manifests have each split's tokens.
    splits = data.catalog.splits.items()
    return StepResult(tokens={k: sum(f.listed.tokens for f in v if f.listed) for k, v in splits})


def counting_tokens() -> Preparing:
    """Count the tokens of each split, against which the shards are then checked."""
    data = yield Counting(INPUT_IDS)
    return StepResult(tokens={k: tokens_in(v) for k, v in data.catalog.splits.items()})


def tokens_in(files: Sequence[SourceFile]) -> int:
    return sum(block.weight for file in files for block in file.blocks if block.rows)


@frozen
class WholeDocuments(ColumnStep):
    """Beside packed sources, it makes one piece of each row that has no `seq_lengths`."""

    pieces: DataType = NULL  # The type of `seq_lengths`.

    def prepare(self, data: Dataset) -> StepResult:
        ids, pieces = map(data.columns.columns.get, (INPUT_IDS, SEQ_LENGTHS))
        is_mixed = len(set(map(is_packed, data.files))) > 1
        if is_mixed and ids and ids.item and pieces and pieces.holds_integers:
            return StepResult(WholeDocuments(pieces))
        return StepResult()

    def affects(self, file: SourceFile) -> bool:
        return not is_packed(file)

    def compute(self, rows: Rows, context: Context) -> Rows:
        given = rows.batch.column(SEQ_LENGTHS)
        if not (given.null_count and self.affects(rows.file)):
            return rows
        kind, own = to_arrow(self.pieces), np.arange(len(rows))
        lengths = arrays.from_numpy(list_lengths(rows.batch.column(INPUT_IDS)))
        whole = pa.FixedSizeListArray.from_arrays(lengths, 1).cast(kind)
        chosen = arrays.from_numpy(own + len(rows) * arrays.valid_mask(given))
        both = pa.concat_arrays([whole, conform(given, kind)])
        return rows.with_column(SEQ_LENGTHS, both.take(chosen))


def is_packed(file: SourceFile) -> bool:
    """Return whether the file is a shard of a packed output."""
    return bool(file.listed and file.listed.packing)


def cut_before(data: Dataset, length: int) -> Iterator[Finding]:
    """Warn of each source whose documents `concat` has already cut for shorter rows."""
    methods = {file.path: file.listed.packing for file in data.files if file.listed}
    for output in data.catalog.listing.earlier:
        if not (packing := methods.get(output.shards[0])) or packing.method != "concat":
            continue
        if packing.length < length:
            message = (
                f"{storage.show(output.folder)} was cut into rows of {packing.length:,} tokens, so "
                f"no piece in the new rows of {length:,} is longer than that."
            )
            before = takewhile(lambda job: not job.options.get("pack"), output.jobs)
            names = [job.output for job in before if job.options.get("tokenize")]
            where = f"in {names[-1]}" if names else "which --tokenize without --pack writes"
            fix = f"For longer pieces, pack the tokenized documents, {where}."
            yield Finding("cut-documents", "warning", message, fix)


def _refuse_unlike_lengths(outputs: Sequence[EarlierOutput]) -> None:
    lengths = {output.latest("pack"): storage.show(output.folder) for output in outputs}
    if len(lengths) > 1:
        spelt = (
            f"{name} has {length:,} tokens in a row" if length else f"{name} is not packed"
            for length, name in lengths.items()
        )
        message = f"The sources have different row lengths: {', and '.join(spelt)}."
        raise DataError(message, "Add --pack N to give them one length.", code="schema-drift")


def _refuse_unpacked(files: Sequence[SourceFile]) -> None:
    if unpacked := next((file for file in files if not is_packed(file)), None):
        message = f"Some sources are packed, and {storage.show(unpacked.path)} is not."
        raise DataError(message, "Add --pack N to give them one length.", code="schema-drift")


def shared_packing(files: Sequence[SourceFile]) -> Packing | None:
    """Return how the files were packed, if all of them were packed in the same way."""
    found = set(map(_packing_of, files))
    return found.pop() if len(found) == 1 else None


def _packing_of(file: SourceFile) -> Packing | None:
    """A shard that `--split` brings into train with a short piece among its rows does not count."""
    is_ragged = file.split == "train" and _has_short_piece(file) and not file.is_remainder
    return file.listed.packing if file.listed and not is_ragged else None


def keeps_tokens(data: Dataset) -> bool:
    """Return whether the steps so far leave `input_ids` and `seq_lengths` as sources have them."""
    names, output = {INPUT_IDS, SEQ_LENGTHS}, data.output.columns
    return (
        all(name in output and output[name].holds_integers for name in names)
        and names.isdisjoint(data.options.rename)
        and not data.options.max_tokens
        and not data.options.map
        and names.isdisjoint(replaced_by(data.steps))
    )


def find_short_pieces(data: Dataset) -> StepResult:
    """It marks the shards in which earlier outputs hold their short pieces."""
    if not any(map(_is_held_out, data.files)):
        return StepResult()
    splits = {
        name: tuple(f.but(is_remainder=True) if _is_held_out(f) else f for f in files)
        for name, files in data.catalog.splits.items()
    }
    return StepResult(splits=splits)


def check_short_pieces(data: Dataset) -> StepResult:
    """It reports the short pieces that reach the output, and refuses a train with nothing else."""
    train, balance = data.catalog.splits.get("train", ()), data.options.balance
    short = [block for file in train if file.is_remainder for block in file.blocks if block.rows]
    if not short or data.is_scan or not data.is_whole_job:
        return StepResult()
    if not data.catalog.shuffled_rows("train"):
        tokens = sum(block.weight for block in short)
        raise PlanError(
            f"train has {counted(tokens, 'token') if tokens else 'too few tokens'}, so packing "
            "fills no row of it.",
            "Use more data or a smaller --pack, or allow shorter rows with --pack-method best-fit.",
            code="too-few-rows",
        )
    if balance != "rows":
        raise PlanError(
            f"--balance {balance} cannot be used on rows that were packed to one length.",
            "Leave out --balance: all of train's rows have the same number of tokens.",
        )
    message = (
        f"Packing leaves {counted(sum(block.rows for block in short), 'short row')} of train, "
        f"kept at the end of the split {REMAINDER} so that every row of train is full."
    )
    return StepResult(findings=[Finding("short-piece", "note", message)])


def _has_short_piece(file: SourceFile) -> bool:
    """Return whether the file is a shard of an earlier output that has a short row of `concat`."""
    if not (shard := file.listed) or not shard.packing:
        return False
    return shard.packing.method == "concat" and shard.tokens < shard.rows * shard.packing.length


def _is_held_out(file: SourceFile) -> bool:
    return file.listed is not None and file.listed.split == REMAINDER and _has_short_piece(file)


def with_short_pieces_last(splits: Mapping[str, Sequence[SourceFile]]) -> Splits:
    """Move train's short pieces to its end. In any other split they are rows like the rest."""
    return {
        name: tuple(
            sorted(files, key=lambda file: file.is_remainder)
            if name == "train"
            else (file.but(is_remainder=False) for file in files)
        )
        for name, files in splits.items()
    }
