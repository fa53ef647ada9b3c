"""Checking documents before they are packed, and finding the columns that can be packed along."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.columnar.token_columns import numbers_in, true_counts, unpadded
from reshard.columnar.tokens import integers, list_lengths
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.step import SelectStep
from reshard.errors import Finding, UsageError
from reshard.model.frozen import frozen
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LONGEST_ROW, SEQ_LENGTHS
from reshard.model.schema import DataType
from reshard.model.units import counted


@dataclass
class ListColumn:
    """How a list column compares with `input_ids`."""

    bytes: int = 0
    matching_rows: int = 0
    other_rows: int = 0
    first_other: str = ""  # The file and row where its length first differs.


@dataclass
class DocumentCounts:
    pieces: int = 0
    largest_id: int = 0
    padding: int = 0  # The tokens that `attention_mask` marks.
    labelled_rows: int = 0  # Those that have labels or a loss mask.
    rows_with_gaps: int = 0  # Those that lack some of the labels and loss masks.
    too_long: int = 0  # The documents of labelled rows that do not fit a packed row.
    longest: int = 0  # The tokens of the longest document of a labelled row.
    lists: dict[str, ListColumn] = field(default_factory=dict)

    def add(self, other: "DocumentCounts") -> None:
        self.pieces += other.pieces
        self.padding += other.padding
        self.labelled_rows += other.labelled_rows
        self.rows_with_gaps += other.rows_with_gaps
        self.too_long += other.too_long
        self.longest = max(self.longest, other.longest)
        self.largest_id = max(self.largest_id, other.largest_id)
        for name, theirs in other.lists.items():
            own = self.lists.setdefault(name, ListColumn())
            own.bytes += theirs.bytes
            own.matching_rows += theirs.matching_rows
            own.other_rows += theirs.other_rows
            own.first_other = own.first_other or theirs.first_other

    def near_misses(self) -> Iterator[Finding]:
        """Warn of each column that has a value for every token in most rows, but not in all."""
        for name, column in self.lists.items():
            if 0 < column.other_rows <= column.matching_rows:
                message = (
                    f"`{name}` cannot be packed, and is left out: its length differs from that of "
                    f"`{INPUT_IDS}` in {counted(column.other_rows, 'row')}, first in "
                    f"{column.first_other}."
                )
                fix = "To keep it, leave out such rows with --where, or correct them with --map."
                yield Finding("dropped-columns", "warning", message, fix, column=name)


@frozen
class CheckDocuments(SelectStep):
    """A row whose tokens, labels, masks or `seq_lengths` are unusable is a bad row."""

    name = "check documents"

    lists: tuple[str, ...]  # The other columns to compare with `input_ids`.
    has_pieces: bool  # Whether the rows have `seq_lengths`.
    loss: tuple[str, ...] = ()  # The labels and loss masks.
    has_padding: bool = False  # Whether the rows have `attention_mask`.
    length: int = LONGEST_ROW  # The tokens in a packed row.

    def reads(self) -> list[str]:
        return [INPUT_IDS, SEQ_LENGTHS, ATTENTION_MASK, *self.loss, *self.lists]

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        context.summary = survey = DocumentCounts()
        for rows in batches:
            is_good = np.ones(len(rows), bool)
            for is_bad, reason in self._faults(rows.batch):
                context.reject_all(rows, is_bad & is_good, f"{reason}, so the row cannot be packed")
                is_good &= ~is_bad
            rows = rows.only(is_good)
            survey.add(self._survey_of(rows))
            yield rows

    def _faults(self, batch: pa.RecordBatch) -> Iterator[tuple[Mask, str]]:
        required = [INPUT_IDS, SEQ_LENGTHS] if self.has_pieces else [INPUT_IDS]
        optional = [*self.loss, ATTENTION_MASK] if self.has_padding else self.loss
        tokens = list_lengths(batch.column(INPUT_IDS))
        for name in (*required, *optional):
            lists = batch.column(name)
            is_given, lengths = arrays.valid_mask(lists), list_lengths(lists)
            if name in required:
                yield ~is_given, f"`{name}` is null"
            else:
                yield is_given & (lengths != tokens), f"`{name}` is not as long as `{INPUT_IDS}`"
            if (items := lists.flatten()).null_count:
                yield true_counts(~arrays.valid_mask(items), lengths) > 0, f"`{name}` holds a null"
            if name == ATTENTION_MASK:
                is_other = ~np.isin(numbers_in(lists), (0, 1))
                yield true_counts(is_other, lengths) > 0, f"`{name}` holds more than 0 and 1"
        if self.has_pieces:
            offsets, items = arrays.items_of(batch.column(SEQ_LENGTHS))
            lengths = integers(items)
            is_impossible = (lengths < 0) | (lengths > np.repeat(tokens, np.diff(offsets)))
            is_bad = arrays.sums_by_list(is_impossible.astype(np.int64), offsets) > 0
            is_bad |= arrays.sums_by_list(lengths, offsets) != tokens
            yield is_bad, f"`{SEQ_LENGTHS}` does not add up to the length of `{INPUT_IDS}`"

    def _survey_of(self, rows: Rows) -> DocumentCounts:
        batch, tokens = rows.batch, list_lengths(rows.batch.column(INPUT_IDS))
        lengths, pieces = tokens, np.ones(len(rows), np.int64)
        if self.has_pieces:
            lengths = integers(batch.column(SEQ_LENGTHS).flatten())
            pieces = list_lengths(batch.column(SEQ_LENGTHS))
        ids = numbers_in(batch.column(INPUT_IDS))
        if self.has_padding:
            is_real = unpadded(batch.column(INPUT_IDS), batch.column(ATTENTION_MASK))
            ids, lengths = ids[is_real], true_counts(is_real, lengths)
        survey = DocumentCounts(len(lengths), int(ids.max(initial=0)), int(tokens.sum()) - len(ids))
        if self.loss:
            is_given = np.array([arrays.valid_mask(batch.column(name)) for name in self.loss])
            labelled = lengths[is_given.any(axis=0).repeat(pieces)]
            survey.labelled_rows = int(is_given.any(axis=0).sum())
            survey.rows_with_gaps = int(np.sum(~is_given.all(axis=0)))
            survey.too_long = int(np.sum(labelled > self.length))
            survey.longest = int(labelled.max(initial=0))
        for name in self.lists:
            others = np.flatnonzero(list_lengths(batch.column(name)) != tokens)
            place = rows.place(others[0]) if len(others) else ""
            size = int(arrays.row_sizes(batch.select([name])).sum())
            survey.lists[name] = ListColumn(size, len(rows) - len(others), len(others), place)
        return survey


def refuse_other_types(flag: str, columns: DataType) -> None:
    for name in (INPUT_IDS, SEQ_LENGTHS):
        if (kind := columns.columns.get(name)) and not kind.holds_integers:
            message = f"{flag} needs lists of integers in `{name}`, and it is {kind}."
            fix = "Correct it with --add or --map, or give that column another name with --rename."
            raise UsageError(message, fix, column=name)
