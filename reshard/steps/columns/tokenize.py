"""`--tokenize` replaces a column of text with `input_ids`."""

import os
from collections.abc import Iterator
from dataclasses import field, replace
from functools import lru_cache, partial
from importlib.metadata import version
from typing import ClassVar, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard import storage
from reshard.columnar import arrays
from reshard.engine.paths import text_column
from reshard.engine.rows import Context, Rows, by_halves
from reshard.engine.segments import read_shared
from reshard.engine.step import ColumnStep, Counting, Dataset, Preparing, Step, StepResult
from reshard.errors import Finding, UsageError
from reshard.model.formats import suggested_format
from reshard.model.frozen import frozen
from reshard.model.options import Inputs, Options
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LABELS, LOSS_MASKS, SEQ_LENGTHS
from reshard.model.schema import DataType, struct
from reshard.model.token_options import Tokenizer
from reshard.model.units import MIB, listed, show_size
from reshard.steps.columns.tokenizer import checking, finding
from reshard.steps.columns.tokenizer.chat_templates import template_of
from reshard.steps.columns.tokenizer.delimiters import Delimiters
from reshard.steps.columns.tokenizer.libraries import (
    Encode,
    Encoder,
    Failure,
    Fastokens,
    Ids,
    Reference,
    reference_for,
    without_special_pieces,
)
from reshard.steps.columns.tokenizer.long_texts import LONGEST_WHOLE, NoPlaceToCut, in_parts
from reshard.steps.columns.tokenizer.spelt_tokens import refuse_spelt_tokens
from reshard.steps.select.text.spans import pieces

T = TypeVar("T", bound="Tokenize")

IDS = DataType("list", item=DataType("int32"))
BATCH_BYTES = MIB  # About so much text goes to a library at once.

# The workers are the parallelism, so the libraries need no thread pools of their own.
_ONE_THREAD = {
    "TOKENIZERS_PARALLELISM": "false",
    "RAYON_NUM_THREADS": "1",
    "FASTOKENS_BPE_THREADS": "1",
}


@frozen
class Tokenize(ColumnStep):
    name = "tokenize"
    is_costly = True
    has_memo = True
    uses_origin = False
    libraries: ClassVar[tuple[str, ...]] = ("tokenizers",)

    tokenizer: Tokenizer
    column: str
    parses_special: bool
    delimiters: Delimiters = field(default_factory=Delimiters)
    path: str = ""  # The copy of the tokenizer that the driver shares.
    fastokens: str = ""  # The version of that library, if it runs in the place of `tokenizers`.
    obstacle: str | None = None  # Why it does not, if that makes the job much slower.

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        if options.train_on != Options.train_on and not options.chat:
            raise _setting_of("--chat", "--train-on")
        if inputs.template_file and not options.chat:
            raise _setting_of("--chat", "--chat-template")
        if not inputs.tokenizer:
            _refuse_without_tokenizer(options)
            return options
        model = finding.ModelFiles(inputs.tokenizer)
        found = finding.identity_of(model, options.eos, options.tokenize)
        options = replace(options, tokenize=found, sample_by=options.sample_by or "document")
        if options.chat:
            template = template_of(model, inputs.template_file, options.chat_template)
            return replace(options, chat_template=template)
        refuse_packing_without_end(options)
        return options

    def reads(self) -> list[str]:
        return [self.column]

    def prepare(self, data: Dataset) -> Preparing:
        column = text_column("--tokenize", self.column, data)
        refuse_outdated_columns(column, data)
        step = self._with_tokenizer(data, column)
        columns = _with_ids(data.columns, column, narrow_ids(self.tokenizer))
        yield StepResult(step, columns, _with_ids(data.output, column, IDS))
        data = yield step._counting(data)
        return self._with_figures(data, sum(data.summaries(int)))

    def _with_tokenizer(self: T, data: Dataset, column: str) -> T:
        """Check the column of text, if there is one, and choose the library."""
        assert data.inputs.tokenizer
        content = finding.content_of(data.inputs.tokenizer, self.tokenizer)
        is_verifying = data.catalog.careful
        if column:
            _refuse_lost_line_breaks(column, data)
            if data.options.parse_special_tokens is None and not is_verifying:
                refuse_spelt_tokens(content, column, data)
        # Verifying must not rely on the library whose ids it checks.
        uses_fastokens, obstacle = (False, None) if is_verifying else checking.choose(content)
        return replace(
            self,
            column=column,
            delimiters=Delimiters.of(reference_for(content), self.tokenizer.eos_id),
            path=data.share(content),
            fastokens=version("fastokens") if uses_fastokens else "",
            obstacle=obstacle,
        )

    def _counting(self, data: Dataset) -> Counting:
        weight = INPUT_IDS if data.options.pack else None  # This spares packing a pass of its own.
        return Counting(weight, cuts_blocks=not self.fastokens, fallback=self._without_fastokens)

    def _with_figures(self, data: Dataset, tokens: int) -> StepResult:
        step = data.steps[-1]  # It differs from this one after a fallback.
        assert isinstance(step, Tokenize)
        library = "fastokens" if step.fastokens else "tokenizers"
        figures = {"library": f"{library} {version(library)}", "tokens": tokens}
        if step.column:
            figures["start_tokens"] = [token for token, _ in step.delimiters.start]
            figures["end_tokens"] = [token for token, _ in step.delimiters.end]
        return StepResult(findings=list(_slowness(step.obstacle)), figures=figures)

    def _without_fastokens(self, failure: Finding) -> Step | None:
        if failure.code != checking.DIFFERS:
            return None
        return replace(self, fastokens="", obstacle=failure.message)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        encode = self._encoding(self.parses_special, context)
        context.summary, item = 0, narrow_ids(self.tokenizer).item
        assert item

        def as_ids(rows: Rows) -> pa.Array:
            return self._documents(rows.batch[self.column].to_pylist(), encode, item.name)

        def kept_ids(rows: Rows) -> pa.Array:
            return context.memo.by_row(rows, rows.batch[self.column], as_ids, INPUT_IDS)

        for rows in (piece for whole in batches for piece in self._in_batches(whole, context)):
            for part, ids in by_halves(rows, kept_ids, Failure, partial(self._reject, context)):
                context.summary += len(ids.values)
                yield self._replaced(part, ids)

    def _encoding(self, parses_special: bool, context: Context) -> Encode:
        reference, faster = loaded(self.path, bool(self.fastokens), parses_special)
        encoder: Encoder = checking.Checked(faster, reference) if faster else reference

        def encode(texts: list[str]) -> list[Ids]:
            context.report(0)
            return encoder.encode(texts, parses_special)

        return encode

    def _documents(self, texts: list[str], encode: Encode, dtype: str = "int32") -> pa.Array:
        if len(texts) == 1 and len(texts[0].encode()) > LONGEST_WHOLE:
            documents = [in_parts(texts[0], lambda part: encode([part])[0])]
        else:
            documents = encode(texts)
        return self.delimiters.around(documents, texts if self.parses_special else None, dtype)

    def _reject(self, context: Context, row: Rows, error: Failure) -> None:
        what = f"`{self.column}`" if self.column else "the conversation"
        if isinstance(error, NoPlaceToCut):
            reason = (
                f"{what} has about {show_size(LONGEST_WHOLE)} of text with no place where a cut "
                "would keep its ids, and no more is tokenized at once"
            )
            context.reject(row, 0, reason)
        else:
            context.reject(row, 0, f"the tokenizer fails on {what}", str(error))

    def _in_batches(self, rows: Rows, context: Context) -> Iterator[Rows]:
        """Reject the rows whose text is null, and batch the others."""
        texts = rows.batch[self.column].cast(pa.large_string())
        is_there = arrays.valid_mask(texts)
        context.reject_all(rows, ~is_there, f"`{self.column}` is null")
        return in_batches(rows.only(is_there), np.diff(arrays.offsets_of(texts))[is_there])

    def _replaced(self, rows: Rows, ids: pa.Array) -> Rows:
        index = rows.batch.schema.get_field_index(self.column)
        return replace(rows, batch=rows.batch.remove_column(index)).with_column(INPUT_IDS, ids)


def in_batches(rows: Rows, sizes: NDArray[np.integer]) -> Iterator[Rows]:
    """Cut rows of these sizes into batches for a library. A long row stands alone."""
    return (rows.slice(piece.start, piece.stop) for piece in pieces(sizes, BATCH_BYTES))


def narrow_ids(tokenizer: Tokenizer) -> DataType:
    """The ids of a small vocabulary have 16 bits until the shards are written."""
    return IDS if tokenizer.vocabulary_size > 2**16 else DataType("list", item=DataType("uint16"))


def refuse_outdated_columns(text: str, data: Dataset) -> None:
    """Refuse the columns that describe other ids. Unless rows are packed, labels may be classes."""
    output = data.output.columns
    lists = [ATTENTION_MASK, *LOSS_MASKS, SEQ_LENGTHS, *([LABELS] if data.options.pack else [])]
    names = [name for name in lists if name in output and output[name].item]
    if text != INPUT_IDS and INPUT_IDS in output:
        names.insert(0, INPUT_IDS)
    if data.options.chat and LABELS in output and LABELS not in names:
        names.append(LABELS)
    if names:
        spelt = listed([f"`{name}`" for name in names])
        message = f"--tokenize writes a new `{INPUT_IDS}`, which leaves no place for {spelt}."
        raise UsageError(message, f"Add --drop-columns {','.join(names)}.", column=names[0])


def _refuse_lost_line_breaks(text: str, data: Dataset) -> None:
    """Refuse an earlier output whose rows are the lines of text files only by default."""
    if data.options.sample_by == "line" or text != Options.text_column:
        return
    for output in data.catalog.listing.earlier:
        for job in output.jobs:
            formats = {kind.name for kind in map(suggested_format, job.sources) if kind}
            is_text = job.options.get("format") == "text" or formats == {"text"}
            is_decided = any(map(output.latest, ("sample_by", "map")))
            if is_text and not is_decided:
                raise UsageError(
                    f"The rows of {storage.show(output.folder)} are single lines of text files, "
                    "so each would become a document, and the line breaks would be lost.",
                    "Tokenize the text files themselves, or add --sample-by line if each line is "
                    "a document.",
                )


def _slowness(obstacle: str | None) -> Iterator[Finding]:
    if obstacle:
        message = f"All text was tokenized by tokenizers {version('tokenizers')}: {obstacle}."
        fix = "tokenizers 1.x is much faster, in an environment without Transformers."
        yield Finding("slow-tokenizer", "note", message, fix if checking.is_slow() else "")


def _refuse_without_tokenizer(options: Options) -> None:
    if options.tokenize:
        raise UsageError(
            f"These rows come from the tokenizer {options.tokenize}, and no intact copy of it is "
            "at hand.",
            "Name it again with --tokenize.",
        )
    if options.chat or options.parse_special_tokens is not None:
        flag = "--chat" if options.chat else "--parse-special-tokens"
        raise _setting_of("--tokenize TOKENIZER", flag)


def _setting_of(needed: str, flag: str) -> UsageError:
    message = f"{flag} is a setting of {needed.split()[0]}."
    return UsageError(message, f"Add {needed}, or leave it out.")


def refuse_packing_without_end(options: Options) -> None:
    assert options.tokenize
    if options.pack and options.tokenize.eos is None and options.eos is None:
        raise UsageError(
            "--pack needs a token that ends each document, and no file beside "
            f"{options.tokenize.name} declares one.",
            "Name it with --eos TOKEN, or give --eos none to pack without one.",
        )


def _with_ids(columns: DataType, text: str, ids: DataType) -> DataType:
    """Put `input_ids` in the place of the text, or at the end if the text is not among them."""
    kept = {(INPUT_IDS if name == text else name): kind for name, kind in columns.fields}
    return struct(kept | {INPUT_IDS: ids})


@lru_cache(maxsize=2)
def loaded(
    path: str, uses_fastokens: bool, parses_special: bool
) -> tuple[Reference, Fastokens | None]:
    """A worker loads the tokenizer once for all its tasks."""
    for name, value in _ONE_THREAD.items():
        os.environ.setdefault(name, value)
    content = read_shared(path)
    reference = Reference(content if parses_special else without_special_pieces(content))
    faster = checking.load_faster(content, reference, parses_special) if uses_fastokens else None
    return reference, faster
