"""The columns that say which tokens are trained on: labels, loss masks and the attention mask."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from reshard.columnar.conform import conform
from reshard.columnar.token_columns import numbers_in, only_tokens, unpadded, with_defaults
from reshard.columnar.tokens import list_lengths
from reshard.columnar.types import to_arrow
from reshard.engine.step import Context, Mask, Preparation, Rows, Step
from reshard.errors import UsageError
from reshard.model.columns import Columns
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LABELS, LOSS_MASKS
from reshard.model.schema import DataType, struct

_NUMBERS = ("int", "uint", "float", "bool")
_TEXTS = ("string", "large_string")


def loss_columns(columns: DataType) -> tuple[str, ...]:
    """Return the labels and loss masks among the columns."""
    return tuple(name for name in (LABELS, *LOSS_MASKS) if _holds_numbers(columns, name))


def marks_padding(work: Preparation) -> bool:
    """Return whether `attention_mask` describes the ids. It counts even if it is not written."""
    is_dropped = ATTENTION_MASK in map(Columns(work.options).target, work.options.drop_columns)
    is_outdated = is_dropped or bool(work.options.tokenize)
    return not is_outdated and _holds_numbers(work.columns, ATTENTION_MASK)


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


@dataclass(frozen=True, kw_only=True)
class ShorteningStep(Step):
    """A step that takes some tokens out of rows, and out of each list that goes with them."""

    lists: tuple[str, ...] = ()

    def add_to(self, work: Preparation) -> None:
        output = work.catalog.schemas.output
        lists = {
            k: DataType("list", item=v.item) for k, v in output.fields if v.item and not v.feature
        }
        columns = struct(work.columns.columns | lists)
        work.add(replace(self, lists=tuple(lists)), columns, struct(output.columns | lists))

    def only(self, rows: Rows, keep: Mask) -> Rows:
        for name, values in only_tokens(rows.batch, self.lists, keep).items():
            rows = rows.with_column(name, values)
        return rows


@dataclass(frozen=True)
class DropPadding(ShorteningStep):
    name = ""
    changes_rows = False

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        for rows in batches:
            yield self.only(rows, unpadded(rows.batch[INPUT_IDS], rows.batch[ATTENTION_MASK]))


@dataclass(frozen=True)
class TrainOnWholeRows(Step):
    """It gives a row that has no labels its own ids as labels, and one with no mask all ones."""

    name = ""
    changes_rows = False

    columns: DataType

    @classmethod
    def add_to(cls, work: Preparation) -> None:
        output = work.catalog.schemas.output.columns
        items = {name: output[name].item for name in loss_columns(struct(output))}
        if LABELS in items and items[LABELS] != output[INPUT_IDS].item:
            items[LABELS] = DataType("int64")  # It holds both the ids and the labels.
        if filled := {name: DataType("list", item=item) for name, item in items.items()}:
            work.add(
                cls(struct(filled)), struct(work.columns.columns | filled), struct(output | filled)
            )

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        for rows in batches:
            for name, kind in self.columns.fields:
                lists, ids = rows.batch[name], rows.batch[INPUT_IDS]
                if lists.null_count:
                    own = numbers_in(ids).astype(np.int64)
                    defaults = own if name == LABELS else np.ones(len(own))
                    lists = with_defaults(lists, list_lengths(ids), defaults)
                rows = rows.with_column(name, conform(lists, to_arrow(kind)))
            yield rows
