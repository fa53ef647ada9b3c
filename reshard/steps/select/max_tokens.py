"""`--max-tokens` leaves out the documents that have too many tokens, not counting padding."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reshard.columnar.token_columns import true_counts, unpadded
from reshard.columnar.tokens import integers, list_lengths
from reshard.engine.rows import Context, Rows
from reshard.engine.step import Counting, Dataset, Preparing, StepResult
from reshard.errors import Finding, UsageError
from reshard.model.frozen import frozen
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, SEQ_LENGTHS
from reshard.model.units import counted, listed
from reshard.steps.columns.loss import ShorteningStep, marks_padding
from reshard.steps.layout.documents import CheckDocuments, refuse_other_types
from reshard.steps.layout.packed_sources import WholeDocuments


@frozen
class MaxTokens(ShorteningStep):
    """In packed rows each piece is a document, and a row goes only once it has no piece left."""

    name = "max tokens"

    most: int
    has_padding: bool = False
    has_pieces: bool = False

    def reads(self) -> list[str]:
        return [INPUT_IDS, ATTENTION_MASK]

    def prepare(self, data: Dataset) -> Preparing:
        if INPUT_IDS not in data.columns.columns:
            fix = f"Add --tokenize TOKENIZER, or name the ids with --rename COLUMN={INPUT_IDS}."
            if not data.is_whole_job:
                fix = "A source's own options come before --tokenize, so give this one to the job."
            raise UsageError(
                f"--max-tokens counts the list `{INPUT_IDS}`, and the columns are: "
                f"{listed(data.column_names, 60)}.",
                fix,
                column=INPUT_IDS,
            )
        refuse_other_types("--max-tokens", data.columns)
        has_pieces = {INPUT_IDS, SEQ_LENGTHS} <= data.output.columns.keys()
        if has_pieces:
            yield WholeDocuments().prepare(data)
            data = yield StepResult(CheckDocuments((), has_pieces))
        step = replace(self, has_padding=marks_padding(data), has_pieces=has_pieces)
        yield step.with_lists(data) if has_pieces else StepResult(step)
        # Weighing the rows now spares packing a pass.
        data = yield Counting(INPUT_IDS, is_read_again=True) if data.options.pack else Counting()
        totals = data.summaries(tuple[int, int])
        too_long = sum(count for count, _ in totals)
        message = (
            f"--max-tokens leaves out {counted(too_long, 'document')} of more than "
            f"{self.most:,} tokens."
        )
        return StepResult(
            findings=[Finding("too-long", "note", message)] if too_long else [],
            figures={"too_long": too_long, "tokens": sum(count for _, count in totals)},
        )

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        too_long = tokens = 0
        context.summary = too_long, tokens
        for rows in batches:
            ids = rows.batch[INPUT_IDS]
            lengths = list_lengths(ids)
            if self.has_pieces:
                lengths = integers(rows.batch[SEQ_LENGTHS].flatten())
            real = lengths
            if self.has_padding:
                real = true_counts(unpadded(ids, rows.batch[ATTENTION_MASK]), lengths)
            fits = real <= self.most
            too_long, tokens = too_long + int(np.sum(~fits)), tokens + int(real[fits].sum())
            context.summary = too_long, tokens
            if self.has_pieces:
                rows = self.only(rows, fits.repeat(lengths))
                fits = list_lengths(rows.batch[INPUT_IDS]) > 0
            yield rows.only(fits)
