"""Adjusting each file's type to its values, so that ordinary files can be merged.

A field with no value takes the other files' type, 64-bit integers become floats beside floats if
that is exact, structs become JSON text beside JSON text, and JSON text is decoded on loading if
that is exact.
"""

from collections.abc import Sequence

from reshard import storage
from reshard.errors import Finding
from reshard.model.catalog import SourceFile
from reshard.model.schema import NULL, DataType, json_text
from reshard.scanner.value_checks import Checker, Steps, path_of

FLOAT64 = DataType("float64")

_Changes = dict[int, dict[Steps, DataType]]  # By the number of the file.


def adjusted(
    files: Sequence[SourceFile], types: Sequence[DataType], checker: Checker
) -> tuple[list[DataType], list[Finding]]:
    """Return each file's type. Files that share a type object still do, unless it was changed."""
    sharing: dict[int, list[int]] = {}
    for number, kind in enumerate(types):
        sharing.setdefault(id(kind), []).append(number)
    groups = [(types[numbers[0]], numbers) for numbers in sharing.values()]
    changes, undecoded = checker.decide(lambda: _TypeComparison(checker).of(groups))
    findings = [_not_decoded(steps, files[number]) for steps, number in undecoded.items()]
    return [_changed(kind, (), changes.get(n, {})) for n, kind in enumerate(types)], findings


def may_be_text(kind: DataType) -> bool:
    """Return whether it is a struct that would lose no feature or meaning as JSON text."""
    parts = (part for _, part in kind.nodes() if part.name != "json")
    return kind.name == "struct" and not any(part.feature or part.meaning for part in parts)


class _TypeComparison:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._changes: _Changes = {}
        self._undecoded: dict[Steps, int] = {}  # The first file whose JSON would be altered.

    def of(self, groups: list[tuple[DataType, list[int]]]) -> tuple[_Changes, dict[Steps, int]]:
        self._compare(groups, ())
        return self._changes, self._undecoded

    def _compare(self, groups: list[tuple[DataType, list[int]]], steps: Steps) -> None:
        """Compare the types at one place. Each comes with the files that have it there."""
        groups = [(kind, files) for kind, files in groups if kind.name != "null"]
        heads = [kind.but(fields=(), item=None) for kind, _ in groups]
        if any(head != heads[0] for head in heads):
            groups = self._without_empty(groups, steps)
        has_floats = any(kind.name.startswith("float") for kind, _ in groups)
        has_text = any(kind.name == "json" for kind, _ in groups)
        below: dict[str | None, list[tuple[DataType, list[int]]]] = {}
        for kind, files in groups:
            if has_floats and kind in (DataType("int64"), DataType("uint64")):
                inexact = set(self._checker.failing(files, steps, FLOAT64))
                self._set([file for file in files if file not in inexact], steps, FLOAT64)
            elif kind.name == "json" and not kind.feature:
                self._set_text(files, steps)
            elif has_text and may_be_text(kind):
                unfit = set(self._checker.failing(files, steps, json_text(decode=False)))
                self._set_text([file for file in files if file not in unfit], steps)
                continue
            if kind.item and not kind.meaning:
                below.setdefault(None, []).append((kind.item, files))
            if not kind.meaning:
                for name, child in kind.fields:
                    below.setdefault(name, []).append((child, files))
        for step, children in below.items():
            self._compare(children, (*steps, step))

    def _set_text(self, files: list[int], steps: Steps) -> None:
        altered = self._checker.failing(files, steps, json_text(decode=True))
        self._set(files, steps, json_text(decode=not altered))
        if altered:
            self._undecoded.setdefault(steps, altered[0])

    def _without_empty(
        self, groups: list[tuple[DataType, list[int]]], steps: Steps
    ) -> list[tuple[DataType, list[int]]]:
        """Give the type null to the files with no value. If none has one, the first type stays."""
        filled = [(kind, self._checker.failing(files, steps, NULL)) for kind, files in groups]
        kept = [(kind, files) for kind, files in filled if files] or groups[:1]
        # A file with no value may still declare the feature of the other files' plain type.
        kinds = [kind for kind, _ in kept]
        kept += [
            (kind, files)
            for kind, files in groups
            if kind.feature and kind not in kinds and kinds == [kind.but(feature=None)] * len(kinds)
        ][:1]
        left = {file for _, files in kept for file in files}
        self._set([file for _, files in groups for file in files if file not in left], steps, NULL)
        return kept

    def _set(self, files: list[int], steps: Steps, kind: DataType) -> None:
        for file in files:
            self._changes.setdefault(file, {})[steps] = kind


def _changed(kind: DataType, steps: Steps, changes: dict[Steps, DataType]) -> DataType:
    if not changes or steps in changes:
        return changes.get(steps, kind)
    return kind.but(
        fields=tuple(
            (name, _changed(child, (*steps, name), changes)) for name, child in kind.fields
        ),
        item=kind.item and _changed(kind.item, (*steps, None), changes),
    )


def _not_decoded(steps: Steps, file: SourceFile) -> Finding:
    path, column = storage.show(file.path), path_of(steps)
    message = (
        f"`{column}` loads as JSON text, with `decode: false` in its feature, because the decoder "
        f"in `datasets` would alter or refuse a value in {path}."
    )
    return Finding(
        "mixed-types", "warning", message, "Parse it with json.loads.", path, None, column
    )
