"""The columns that say which tokens are trained on: labels, loss masks and the attention mask."""

from dataclasses import KW_ONLY, replace

import numpy as np

from reshard.columnar.conform import conform
from reshard.columnar.token_columns import numbers_in, only_tokens, unpadded, with_defaults
from reshard.columnar.tokens import list_lengths
from reshard.columnar.types import to_arrow
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.step import ColumnStep, Dataset, StepResult
from reshard.errors import UsageError
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LABELS, LOSS_MASKS
from reshard.model.schema import NULL, DataType, struct

_NUMBERS = ("int", "uint", "float", "bool")
_TEXTS = ("string", "large_string")


def loss_columns(columns: DataType) -> tuple[str, ...]:
    """Return the labels and loss masks among the columns."""
    return tuple(name for name in (LABELS, *LOSS_MASKS) if _holds_numbers(columns, name))


def marks_padding(data: Dataset) -> bool:
    """Return whether `attention_mask` describes the ids. It counts even if it is not written."""
    is_dropped = ATTENTION_MASK in map(Columns(data.options).target, data.options.drop_columns)
    is_outdated = is_dropped or bool(data.options.tokenize)
    return not is_outdated and _holds_numbers(data.columns, ATTENTION_MASK)


def _holds_numbers(columns: DataType, name: str) -> bool:
    """Return whether a column has lists of numbers. Only `labels` may be a class instead."""
    if not (kind := columns.columns.get(name)):
        return False
    leaf = kind.item or kind
    is_class = name == LABELS and not kind.item and kind.name.startswith((*_NUMBERS, *_TEXTS))
    if not (is_class or leaf.name == "null" or (kind.item and leaf.name.startswith(_NUMBERS))):
        found = "its rows have values of several types" if leaf.name == "json" else f"it is {kind}"
        raise _unusable(name, found)
    return kind.item is not None and leaf.name != "null"


def refuse_text_labels(columns: DataType) -> None:
    """Refuse to leave out labels that may be lists written as text."""
    if (kind := columns.columns.get(LABELS)) and kind.name in _TEXTS:
        raise _unusable(LABELS, f"it is {kind}")


def _unusable(name: str, found: str) -> UsageError:
    return UsageError(
        f"`{name}` needs lists of numbers beside `{INPUT_IDS}`, and {found}.",
        "Correct it with --add or --map, give it another name with --rename, or leave it out with "
        "--drop-columns.",
        code="unusable-labels",
        column=name,
    )


@frozen
class ShorteningStep(ColumnStep):
    """A step that takes some tokens out of rows, and out of each list that goes with them."""

    _: KW_ONLY
    lists: tuple[str, ...] = ()

    def prepare(self, data: Dataset) -> StepResult:
        output = data.output
        lists = {
            k: DataType("list", item=v.item) for k, v in output.fields if v.item and not v.feature
        }
        columns = struct(data.columns.columns | lists)
        return StepResult(
            replace(self, lists=tuple(lists)), columns, struct(output.columns | lists)
        )

    def only(self, rows: Rows, keep: Mask) -> Rows:
        for name, values in only_tokens(rows.batch, self.lists, keep).items():
            rows = rows.with_column(name, values)
        return rows


@frozen
class DropPadding(ShorteningStep):
    def compute(self, rows: Rows, context: Context) -> Rows:
        return self.only(rows, unpadded(rows.batch[INPUT_IDS], rows.batch[ATTENTION_MASK]))


@frozen
class TrainOnWholeRows(ColumnStep):
    """It gives a row that has no labels its own ids as labels, and one with no mask all ones."""

    columns: DataType = NULL

    def prepare(self, data: Dataset) -> StepResult:
        output = data.output.columns
        items = {name: output[name].item for name in loss_columns(data.output)}
        if LABELS in items and items[LABELS] != output[INPUT_IDS].item:
            items[LABELS] = DataType("int64")  # It holds both the ids and the labels.
        if not (filled := {name: DataType("list", item=item) for name, item in items.items()}):
            return StepResult()
        step = TrainOnWholeRows(struct(filled))
        return StepResult(step, struct(data.columns.columns | filled), struct(output | filled))

    def compute(self, rows: Rows, context: Context) -> Rows:
        for name, kind in self.columns.fields:
            lists, ids = rows.batch[name], rows.batch[INPUT_IDS]
            if lists.null_count:
                own = numbers_in(ids).astype(np.int64)
                defaults = own if name == LABELS else np.ones(len(own))
                lists = with_defaults(lists, list_lengths(ids), defaults)
            rows = rows.with_column(name, conform(lists, to_arrow(kind)))
        return rows
