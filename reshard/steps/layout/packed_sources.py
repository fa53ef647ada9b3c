"""Packed outputs as sources: their rows stay packed, and their short pieces stay out of train."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.tokens import list_lengths
from reshard.columnar.types import to_arrow
from reshard.engine.step import Context, Preparation, Rows, Step
from reshard.errors import DataError
from reshard.model.catalog import SourceFile
from reshard.model.options import Options
from reshard.model.packing import INPUT_IDS, SEQ_LENGTHS, Packing
from reshard.model.schema import DataType
from reshard.steps.columns.loss import TrainOnWholeRows


@dataclass(frozen=True)
class KeepPacking(Step):
    """It stands in for `Pack` where that is not asked for."""

    name = ""

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        return [] if options.pack else [cls()]

    def prepare(self, work: Preparation) -> None:
        files = [file for own in work.catalog.splits.values() for file in own]
        if not any(file.packed for file in files):
            return
        output = work.catalog.schemas.output.columns
        if {INPUT_IDS, SEQ_LENGTHS} <= output.keys() and not work.options.max_tokens:
            _refuse_unpacked(files)
        if work.catalog.listing.earlier[1:] and INPUT_IDS in output:
            TrainOnWholeRows.add_to(work)  # Only some of the outputs may have labels.
        work.count()
        if packing := shared_packing(files) if keeps_tokens(work) else None:
            work.catalog = replace(work.catalog, packing=packing, tokens=_token_totals(work))
        work.catalog = replace(work.catalog, splits=with_short_pieces_last(work.catalog.splits))


@dataclass(frozen=True)
class WholeDocuments(Step):
    """Beside packed sources, it makes one piece of each row that has no `seq_lengths`."""

    name = ""
    changes_rows = False

    pieces: DataType  # The type of `seq_lengths`.

    @classmethod
    def add_if_needed(cls, work: Preparation) -> None:
        files = [file for own in work.catalog.splits.values() for file in own]
        ids, pieces = map(work.columns.columns.get, (INPUT_IDS, SEQ_LENGTHS))
        is_mixed = len({bool(file.packed) for file in files}) > 1
        if is_mixed and ids and ids.item and pieces and pieces.holds_integers:
            work.add(cls(pieces))

    def affects(self, file: SourceFile) -> bool:
        return not file.packed

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        for rows in batches:
            given = rows.batch.column(SEQ_LENGTHS)
            if given.null_count and self.affects(rows.file):
                kind, own = to_arrow(self.pieces), np.arange(len(rows))
                lengths = arrays.from_numpy(list_lengths(rows.batch.column(INPUT_IDS)))
                whole = pa.FixedSizeListArray.from_arrays(lengths, 1).cast(kind)
                chosen = arrays.from_numpy(own + len(rows) * arrays.valid_mask(given))
                both = pa.concat_arrays([whole, conform(given, kind)])
                rows = rows.with_column(SEQ_LENGTHS, both.take(chosen))
            yield rows


def _refuse_unpacked(files: Sequence[SourceFile]) -> None:
    if unpacked := next((file for file in files if not file.packed), None):
        message = f"Some sources are packed, and {storage.show(unpacked.path)} is not."
        raise DataError(message, "Add --pack N to give them one length.", code="schema-drift")


def shared_packing(files: Sequence[SourceFile]) -> Packing | None:
    """Return how the files were packed, if all of them were packed in the same way."""
    found = set(map(_packing_of, files))
    return found.pop() if len(found) == 1 else None


def _packing_of(file: SourceFile) -> Packing | None:
    """A shard that `--split` brings into train with a short piece among its rows does not count."""
    if not file.packed:
        return None
    is_ragged = file.split == "train" and file.packed.has_short_piece and not file.is_remainder
    return None if is_ragged else file.packed.packing


def keeps_tokens(work: Preparation) -> bool:
    """Return whether the steps so far leave `input_ids` and `seq_lengths` as sources have them."""
    names, output = {INPUT_IDS, SEQ_LENGTHS}, work.catalog.schemas.output.columns
    return (
        all(name in output and output[name].holds_integers for name in names)
        and names.isdisjoint(work.options.rename)
        and not work.options.max_tokens
        and not any(_may_change(step, names) for step in work.steps)
    )


def _may_change(step: Step, columns: set[str]) -> bool:
    return (step.runs_user_code and step.changes_values) or not columns.isdisjoint(step.replaces())


def with_short_pieces_last(
    splits: Mapping[str, Sequence[SourceFile]],
) -> dict[str, tuple[SourceFile, ...]]:
    """Move train's short pieces to its end. In any other split they are rows like the rest."""
    return {
        name: tuple(
            sorted(files, key=lambda file: file.is_remainder)
            if name == "train"
            else (file.but(is_remainder=False) for file in files)
        )
        for name, files in splits.items()
    }


def _token_totals(work: Preparation) -> dict[str, int]:
    """Take each split's tokens from the sources' manifests, unless some rows are left out."""
    splits = work.catalog.splits
    files = [file for own in splits.values() for file in own]
    if all(file.packed and file.packed.rows == file.rows for file in files):
        return {k: sum(f.packed.tokens for f in v if f.packed) for k, v in splits.items()}
    work.count(weight=INPUT_IDS)
    return {k: sum(b.weight for f in v for b in f.blocks) for k, v in work.catalog.splits.items()}
