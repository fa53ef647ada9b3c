"""Refusing labels and loss masks that would train on prompts, on the wrong tokens or on nothing."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from reshard.columnar import arrays
from reshard.columnar.token_columns import numbers_in, true_counts
from reshard.columnar.tokens import list_lengths
from reshard.engine.column_reading import (
    ColumnReading,
    readings_of,
    survey,
)
from reshard.engine.rows import Rows
from reshard.engine.step import Dataset
from reshard.errors import DataError, UsageError
from reshard.model import shell
from reshard.model.packing import IGNORED, INPUT_IDS, LABELS
from reshard.model.schema import struct
from reshard.model.tasks import Report
from reshard.model.units import counted
from reshard.steps.columns.loss import loss_columns

_LIKE_MARKS = re.compile(r"label|loss|(?<!special_tokens_)mask", re.IGNORECASE)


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
