"""The columns that say which tokens are trained on: labels, loss masks and the attention mask.

Those that would train on prompts, on the wrong tokens or on nothing are refused.
"""

import re
from collections import defaultdict
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from reshard.columnar import arrays
from reshard.columnar.conform import conform
from reshard.columnar.token_columns import (
    numbers_in,
    only_tokens,
    true_counts,
    unpadded,
    with_defaults,
)
from reshard.columnar.tokens import list_lengths
from reshard.columnar.types import to_arrow
from reshard.engine.column_reading import ColumnReading, readings_of, survey
from reshard.engine.rows import Context, Mask, Rows
from reshard.engine.step import ColumnStep, Dataset, StepResult
from reshard.errors import DataError, UsageError
from reshard.model import shell
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.packing import ATTENTION_MASK, IGNORED, INPUT_IDS, LABELS, LOSS_MASKS
from reshard.model.schema import NULL, DataType, struct
from reshard.model.tasks import Report
from reshard.model.units import counted

_NUMBERS = ("int", "uint", "float", "bool")
_TEXTS = ("string", "large_string")
_LIKE_MARKS = re.compile(r"label|loss|(?<!special_tokens_)mask", re.IGNORECASE)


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

    def with_lists(self, data: Dataset) -> StepResult:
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


@dataclass
class LossMarks:
    """What one column of labels, or one loss mask, holds in the training rows of one file."""

    given: int = 0  # The rows in which it is not null.
    partial: int = 0  # Those with a value for each token, of which some are not trained on.
    misfits: int = 0  # Those in which it has another length than the ids.
    trained: int = 0  # The tokens that it marks for training.
    first_gap: str = ""  # The file and row where it is first null.
    first_misfit: str = ""

    def add(self, other: "LossMarks") -> None:
        self.given += other.given
        self.partial += other.partial
        self.misfits += other.misfits
        self.trained += other.trained
        self.first_gap = self.first_gap or other.first_gap
        self.first_misfit = self.first_misfit or other.first_misfit


def check_loss(data: Dataset) -> None:
    """It only reads the training rows."""
    catalog, output = data.catalog, data.output
    ids = output.columns.get(INPUT_IDS)
    if not (ids and ids.holds_integers and "train" in catalog.splits):
        return
    if data.is_scan or catalog.careful or not data.is_whole_job:
        return
    labels = output.columns.get(LABELS)
    if labels and not labels.holds_integers:  # No recipe takes them for labels of tokens.
        output = struct({name: kind for name, kind in output.fields if name != LABELS})
    if not (names := loss_columns(output)):
        return
    readings = readings_of(data, "train", [INPUT_IDS, *names])
    found = survey(data, "check labels", readings, count_marks)
    for name in names:
        by_file, total = defaultdict[str, LossMarks](LossMarks), LossMarks()
        for _, file, marks in (each for own in found for each in own if each[0] == name):
            by_file[file].add(marks)
            total.add(marks)
        if name == LABELS and 2 * total.misfits > total.given:
            continue  # They are classes, or another sequence such as a translation.
        for marks in by_file.values():
            _refuse_gap(name, marks)
        if not data.options.pack:  # Packing takes such a row as a bad row.
            _refuse_misfits(name, total)
        if total.given and not total.trained and not total.first_gap:
            raise DataError(
                f"`{name}` marks no token of train for training, so a model would not learn.",
                "Correct the code that makes it. A chat template gives a mask of zeros unless "
                "it has {% generation %} around the answers.",
                code="unusable-labels",
                column=name,
            )


def refuse_marks_under_other_names(names: list[str]) -> None:
    """Refuse to cut rows in which these lists have a value for each token, if one marks a loss."""
    for name in filter(_LIKE_MARKS.search, names):
        usual = LABELS if "label" in name.lower() else "completion_mask"
        raise UsageError(
            f"`{name}` seems to mark the tokens to train on, but under that name --pack would cut "
            "its rows and the recipes would ignore it.",
            f"If it does, add {shell.flag('--rename', f'{name}={usual}')}. If not, add "
            "--pack-method concat or --pack-method best-fit.",
            code="unusable-labels",
            column=name,
        )


def count_marks(reading: ColumnReading, report: Report) -> list[tuple[str, str, LossMarks]]:
    """Return the counts for each column and each file, with the names of both."""
    found = defaultdict[tuple[str, str], LossMarks](LossMarks)
    for rows in reading.rows(report):
        for name in rows.batch.schema.names:
            if name != INPUT_IDS:
                found[name, rows.file.name].add(_marks_in(rows, name))
    return [(name, file, marks) for (name, file), marks in found.items()]


def _marks_in(rows: Rows, name: str) -> LossMarks:
    lists, ids = rows.batch[name], rows.batch[INPUT_IDS]
    lengths, has_ids = list_lengths(lists), arrays.valid_mask(ids)
    is_given, fits = arrays.valid_mask(lists) & has_ids, lengths == list_lengths(ids)
    trained = true_counts(numbers_in(lists) != (IGNORED if name == LABELS else 0), lengths)
    misfits = np.flatnonzero(is_given & ~fits)
    # A shard of an earlier mix holds the rows of sources without labels among the others.
    gaps = np.flatnonzero(has_ids & ~is_given & (not rows.file.xxh3_128))
    return LossMarks(
        given=int(is_given.sum()),
        partial=int(np.sum(is_given & fits & (trained < lengths))),
        misfits=len(misfits),
        trained=int(trained.sum()),
        first_gap=rows.place(gaps[0]) if len(gaps) else "",
        first_misfit=rows.place(misfits[0]) if len(misfits) else "",
    )


def _refuse_gap(name: str, marks: LossMarks) -> None:
    if marks.given and marks.first_gap:
        raise DataError(
            f"{marks.first_gap} has no `{name}`, though other rows of that file do, so its prompt "
            "would be trained on.",
            f"Leave out such rows with {shell.flag('--where', f'{name} IS NOT NULL')}. To train "
            "on all their tokens, put them in a file of their own.",
            code="unusable-labels",
            column=name,
        )


def _refuse_misfits(name: str, marks: LossMarks) -> None:
    """Labels that leave out no prompt may be a corrected text, whose length can differ."""
    if marks.misfits and (name != LABELS or 2 * marks.partial > marks.given):
        keep = shell.flag("--where", f"ARRAY_LENGTH({name}) = ARRAY_LENGTH({INPUT_IDS})")
        raise DataError(
            f"`{name}` is not as long as `{INPUT_IDS}` in {counted(marks.misfits, 'row')}, first "
            f"in {marks.first_misfit}, so the wrong tokens would be trained on.",
            f"Correct such rows with --map, or leave them out with {keep}.",
            code="unusable-labels",
            column=name,
        )
