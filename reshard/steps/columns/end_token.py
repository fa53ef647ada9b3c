"""Ending the documents of an earlier output, whose tokenizer declared no end token."""

from collections.abc import Iterator
from dataclasses import field

import numpy as np

from reshard import storage
from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.tokens import integers
from reshard.engine.rows import Context, Rows
from reshard.engine.step import ColumnStep, Dataset, StepResult
from reshard.errors import UsageError
from reshard.model import serial
from reshard.model.frozen import frozen
from reshard.model.history import EarlierOutput
from reshard.model.manifest import TOKENIZER
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LABELS, LOSS_MASKS, SEQ_LENGTHS
from reshard.model.token_options import Tokenizer
from reshard.steps.columns.tokenizer import finding, libraries
from reshard.steps.columns.tokenizer.delimiters import Delimiters


@frozen
class EndToken(ColumnStep):
    """Without `--tokenize`, `--eos` appends a token to ids that an earlier job made."""

    name = "end token"

    delimiters: Delimiters = field(default_factory=Delimiters)
    spaces: tuple[int, ...] = ()  # The ids of white space that may follow an end token.

    def reads(self) -> list[str]:
        return [INPUT_IDS]

    def prepare(self, data: Dataset) -> StepResult:
        token = data.options.eos
        outputs = [each for each in data.catalog.listing.earlier if each.latest("tokenize")]
        if token is None:
            _refuse_without_end(outputs)
        elif token != "none":
            _refuse_other_ids(outputs, data)
            tokenizer, name = _tokenizer_of(outputs[0])
            number = finding.id_of_end_token(token, tokenizer, name)
            spaces = np.concatenate(tokenizer.encode([" ", "\n", "\n\n", "\r\n"], False))
            blank = tuple(n for n in spaces.tolist() if not tokenizer.decode([n]).strip())
            step = EndToken(Delimiters(end=((token, number),)), blank)
            return StepResult(step, figures={"end_tokens": [token], "eos_id": number})
        elif not data.options.pack:
            message = "--eos none is a setting of --tokenize and --pack."
            raise UsageError(message, "Add one of them, or leave it out.")
        return StepResult()

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        for rows in batches:
            has_ids = arrays.valid_mask(rows.batch.column(INPUT_IDS))
            context.reject_all(rows, ~has_ids, f"`{INPUT_IDS}` is null")
            if not len(rows := rows.only(has_ids)):
                continue
            offsets, ids = arrays.items_of(rows.batch.column(INPUT_IDS))
            documents = np.split(integers(ids), offsets[1:-1])
            endings = list(map(self._ending, documents))
            yield rows.with_column(INPUT_IDS, self.delimiters.around(list(documents), endings))

    def _ending(self, ids: Ints) -> str:
        """Return the end token's text if only white space follows it, as in a rendered chat."""
        ((token, number),) = self.delimiters.end
        last = [each for each in ids[-4:].tolist() if each not in self.spaces]
        return token if last[-1:] == [number] else ""


def _refuse_without_end(outputs: list[EarlierOutput]) -> None:
    for output in outputs:
        is_decided = any(map(output.latest, ("eos", "pack", "chat")))
        has_end = any(step.figures.get("end_tokens") for job in output.jobs for step in job.steps)
        if not (is_decided or has_end) and output.latest("tokenize")["eos"] is None:
            raise UsageError(
                f"--pack needs a token that ends each document, and the ids in "
                f"{storage.show(output.folder)} have none, since their tokenizer declared none.",
                "Append one with --eos TOKEN, or give --eos none to pack without one.",
            )


def _refuse_other_ids(outputs: list[EarlierOutput], data: Dataset) -> None:
    columns = data.output.columns
    if not outputs or INPUT_IDS not in columns:
        message = "--eos TOKEN needs --tokenize, or a source that reshard has tokenized."
        raise UsageError(message, "Add --tokenize TOKENIZER, or leave it out.")
    for name in (SEQ_LENGTHS, LABELS, ATTENTION_MASK, *LOSS_MASKS):
        if name in columns and columns[name].item:
            message = f"--eos TOKEN would make `{INPUT_IDS}` longer than `{name}` allows for."
            raise UsageError(message, "Give it to the job that tokenizes the text.", column=name)


def _tokenizer_of(output: EarlierOutput) -> tuple[libraries.Reference, str]:
    """Return the output's own copy of its tokenizer, which needs no network, and its name."""
    identity = serial.from_plain(Tokenizer, output.latest("tokenize"))
    content = finding.content_of(storage.join(output.folder, TOKENIZER), identity)
    return libraries.load(content, identity.name), identity.name
