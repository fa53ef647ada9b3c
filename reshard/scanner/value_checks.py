"""Reading a few columns of some files, where the choice of a type depends on their values."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from reshard.caching.cache import Cache
from reshard.columnar import arrays, json_text
from reshard.columnar.conform import conform
from reshard.columnar.json_floats import exact_spelling
from reshard.columnar.labels import with_label_numbers
from reshard.columnar.types import to_arrow
from reshard.errors import DataError
from reshard.formats.base import Reading
from reshard.formats.registry import reader_for
from reshard.model import serial
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.schema import DataType, Schemas
from reshard.model.selection import for_reading
from reshard.model.slices import MOST_FILES, in_groups
from reshard.model.tasks import Report, task_of
from reshard.model.units import MIB

TASK_BYTES = 256 * MIB

T = TypeVar("T")
# A column's name, and then a field's name for each struct and None for each list on the way down.
Steps = tuple[str | None, ...]


@frozen
class Check:
    """Whether `kind` holds every value at `steps` exactly.

    A list type with no item type asks only about the lists' length.
    """

    steps: Steps
    kind: DataType


@frozen
class Request:
    files: tuple[tuple[SourceFile, tuple[Check, ...]], ...]
    options: Options
    schemas: Schemas


class Checker:
    """Answers checks for the code that chooses types, and reads each file once for many of them."""

    def __init__(
        self, files: Sequence[SourceFile], options: Options, schemas: Schemas, cache: Cache
    ) -> None:
        self._files, self._options, self._schemas, self._cache = files, options, schemas, cache
        self._answers: dict[tuple[int, bytes], bool] = {}
        self._open: dict[int, dict[bytes, Check]] = {}

    def decide(self, choose: Callable[[], T]) -> T:
        """Call `choose` again until it has asked `failing` nothing that was not yet known."""
        while True:
            result = choose()
            if not self._open:
                return result
            self._answer()

    def failing(self, files: Sequence[int], steps: Steps, kind: DataType) -> list[int]:
        """Return the numbers of those files that have a value there that `kind` cannot hold."""
        key = serial.encode(check := Check(steps, kind))
        for file in files:
            if (file, key) not in self._answers:
                self._open.setdefault(file, {})[key] = check
        return [file for file in files if self._answers.get((file, key)) is False]

    def _answer(self) -> None:
        waiting = sorted(self._open)
        groups = list(in_groups(waiting, lambda n: self._files[n].size, TASK_BYTES, MOST_FILES))
        tasks = []
        for group in groups:
            files = tuple((self._files[file], tuple(self._open[file].values())) for file in group)
            request = Request(files, for_reading(self._options), self._schemas)
            own = [file for file, _ in files]
            entry = self._cache.small_entry("scan", request, own)
            size = sum(file.size for file in own)
            tasks.append(task_of(run_checks, (request,), own[0].name, size, entry=entry))
        results = self._cache.results("scan", tasks, list[bool])
        keys = [(file, key) for group in groups for file in group for key in self._open[file]]
        self._answers |= zip(keys, (answer for result in results for answer in result), strict=True)
        self._open = {}


def run_checks(request: Request, report: Report) -> list[bool]:
    answers = []
    for file, checks in request.files:
        answers += _check_file(file, checks, request, lambda _: report(0))
        report(file.size)
    return answers


def _check_file(
    file: SourceFile, checks: tuple[Check, ...], request: Request, report: Report
) -> list[bool]:
    renamed = Columns(request.options).renamed
    from_folders = set(map(renamed, file.constants))  # Those are text, and stay text.
    passed = [check.steps[0] not in from_folders for check in checks]
    needed = tuple({str(check.steps[0]): None for check in checks})
    options = replace(request.options, columns=needed, drop_columns=())
    reading = Reading(options, request.schemas, False, report)
    with suppress(DataError):  # Damage is reported by the pass that counts or writes the rows.
        for batch in reader_for(file).read(file, file.blocks, reading):
            names = list(map(renamed, batch.rows.schema.names))
            for index, check in enumerate(checks):
                own = (
                    c for n, c in zip(names, batch.rows.columns, strict=True) if n == check.steps[0]
                )
                passed[index] = passed[index] and all(_passes(column, check) for column in own)
            report(0)
            if not any(passed):
                break
    return passed


def _passes(array: pa.Array, check: Check) -> bool:
    for step in check.steps[1:]:
        array = _plain(array)
        if array.null_count == len(array):
            return True
        if step is None and pa.types.is_map(array.type):
            array = pa.StructArray.from_arrays(
                arrays.items_of(array)[1].flatten(), ["key", "value"]
            )
        elif step is None:
            array = arrays.items_of(array)[1] if arrays.is_list(array.type) else array.flatten()
        elif pa.types.is_struct(array.type) and (index := array.type.get_field_index(step)) >= 0:
            array = array.flatten()[index]
        else:
            return True
    try:
        return _holds(_plain(array), check.kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False


def _plain(array: pa.Array) -> pa.Array:
    array = arrays.storage_of(array)
    is_encoded = pa.types.is_dictionary(array.type) or pa.types.is_run_end_encoded(array.type)
    return _plain(conform(array, array.type.value_type)) if is_encoded else array


def _holds(array: pa.Array, kind: DataType) -> bool:
    if array.null_count == len(array) or kind.name == "null":
        return bool(array.null_count == len(array))
    if kind.length and not kind.item:
        return _has_shape(array, [kind.length])
    if kind.name == "json" and pa.types.is_struct(array.type):
        array = json_text.of_structs(array)
    array = conform(with_label_numbers(array, kind), to_arrow(kind, plain_json=True)).drop_null()
    feature = kind.feature or {}
    if kind.name == "json":
        return all(map(_decodes_exactly, array.to_pylist())) if feature["decode"] else True
    if "names" in feature:
        return bool(arrays.bytes_of(array).view(np.int64).max() < len(feature["names"]))
    return _has_shape(array, feature.get("shape", []))


def _has_shape(array: pa.Array, shape: list[int | None]) -> bool:
    for size in shape:
        array = array.drop_null()
        if not arrays.is_list(array.type):
            return False
        offsets, array = arrays.items_of(array)
        if size is not None and (np.diff(offsets) != size).any():
            return False
    return True


def _decodes_exactly(text: str) -> bool:
    """Whether the decoder in `datasets` gives the value that this JSON text stands for."""
    try:
        value = _STRICT_DECODER.decode(text)
        if "\\u" in text:  # The decoder drops lone surrogates, which UTF-8 cannot encode.
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return False
    return True


def _exact_float(text: str) -> None:
    if exact_spelling(text) != text:
        raise ValueError(text)


def _exact_integer(text: str) -> None:
    if not -(2**63) <= int(text) < 2**63:
        raise ValueError(text)


_STRICT_DECODER = json.JSONDecoder(
    parse_float=_exact_float, parse_int=_exact_integer, parse_constant=_exact_float
)


def path_of(steps: Steps) -> str:
    """Spell the steps as users see them, such as `turns[].role`."""
    return "".join("[]" if step is None else f".{step}" for step in steps)[1:]
