"""Parsing runs of records with pyarrow, wherever its result is known to be exact."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from reshard.columnar import arrays
from reshard.columnar.json_floats import SMALLEST_ORDINARY
from reshard.columnar.types import to_schema
from reshard.formats.json.chunks import Chunk
from reshard.formats.json.pins import Pins
from reshard.formats.json.values import BadRow, parse_row
from reshard.model.schema import DataType, child_path, struct

LONGEST_RECORD = 990_000  # pyarrow refuses documents over 1,000,000 bytes.

_FEW = 8  # A run this short that fails is left to the standard library.
_WAYS = 8  # A longer run that fails is cut into this many.
_MANY_BAD = 32  # After so many bad rows in a chunk, the rest are all taken out at once.
_MOST_CELLS = 4_000_000
_MINUS_ZERO = re.compile(rb"-0(?![.eE\d])")


class Parsed(NamedTuple):
    batch: pa.RecordBatch  # Its irregular columns hold nothing of use.
    irregular: dict[str, tuple[list[Any], int]]  # Each one's values, and the bytes of their text.


# Some records of a chunk, with their rows if pyarrow could parse them.
ParsedRecords = tuple[Sequence[int], Parsed | None]


def most_objects(kind: DataType) -> int | None:
    """How many to parse at once, where the type is wide: an absent key takes room too."""
    paths = sum(1 for _ in kind.walk())
    return max(1, _MOST_CELLS // paths) if paths > 32 else None


class FastParser:
    """Parses records of the type `kind`. The objects at the paths `complete` must lack no key."""

    def __init__(
        self,
        kind: DataType,
        irregular: Sequence[str],
        complete: Collection[str],
        pins: Pins,
        ignore_other_keys: bool = False,
    ) -> None:
        kind = struct(kind.columns | dict.fromkeys(irregular, DataType("int64")))
        schema = to_schema(kind)
        self._options = pa.json.ParseOptions(
            explicit_schema=schema,
            newlines_in_values=False,
            unexpected_field_behavior="ignore" if ignore_other_keys else "error",
        )
        self._with_floats = [i for i, field in enumerate(schema) if "double" in str(field.type)]
        self._is_empty, self._most_objects = not len(schema), most_objects(kind)
        self._masker = Masker(irregular, pins) if irregular else None
        self._key_check = _KeyCheck(kind, complete) if complete else None

    def parse(self, chunk: Chunk, start: int, stop: int) -> Parsed | None:
        """None unless every record is an object of the schema, with its values unchanged."""
        low, high, most = int(chunk.starts[start]), int(chunk.ends[stop - 1]), self._most_objects
        if self._is_empty or (most and chunk.data.count(b"{", low, high) > 2 * most):
            return None
        data = pa.py_buffer(chunk.data)[low:high]
        if not (masked := self._masker.mask(data) if self._masker else (data, {})):
            return None
        data, irregular = masked
        batch = self._read(data)
        if batch is None or batch.num_rows != stop - start:
            return None
        if self._key_check and not self._key_check.passes(batch, data):
            return None
        floats = [values for i in self._with_floats for values in _floats(batch.column(i))]
        return None if _is_suspect(floats, data) else Parsed(batch, irregular)

    def _read(self, data: pa.Buffer) -> pa.RecordBatch | None:
        whole = pa.json.ReadOptions(use_threads=False, block_size=data.size + 1)
        try:
            table = pa.json.read_json(pa.BufferReader(data), whole, self._options)
            (batch,) = table.combine_chunks().to_batches()
            # Older releases pass invalid UTF-8 on, and miscount nulls in lists.
            batch.validate(full=_NEEDS_FULL_CHECK)
        except (pa.ArrowInvalid, UnicodeDecodeError):
            return None
        return batch


class _KeyCheck:
    """Tells an absent key from an explicit null, which pyarrow reads alike."""

    def __init__(self, kind: DataType, complete: Collection[str]) -> None:
        self._complete, self._can_check = complete, True
        self._columns = [
            index
            for index, (name, column) in enumerate(kind.fields)
            if any(path in complete for path, _ in column.walk(name))
        ]
        self._decoder = msgspec.json.Decoder(self._model(kind, "", is_row=True))

    def passes(self, batch: pa.RecordBatch, text: pa.Buffer) -> bool:
        if not any(_has_null_field(batch.column(index)) for index in self._columns):
            return True
        try:
            self._decoder.decode_lines(text)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        return self._can_check

    def _model(self, kind: DataType, path: str, is_row: bool = False) -> Any:
        """A msgspec type that requires the keys of the complete objects, and skips the values."""
        paths = [path, *(below for below, _ in kind.walk(path))]
        if not any(each in self._complete for each in paths):
            return msgspec.Raw
        if kind.item:
            return list[self._model(kind.item, f"{path}[]")] | None  # type: ignore[misc]
        names, fields = {}, []
        for index, (name, child) in enumerate(kind.fields):
            model = self._model(child, child_path(path, name))
            is_required = not is_row and path in self._complete
            if is_plain_key(name):
                names[f"f{index}"] = name
                fields.append((f"f{index}", model) if is_required else (f"f{index}", model, None))
            elif is_required or model is not msgspec.Raw:
                self._can_check = False
        return msgspec.defstruct("Object", fields, rename=names, gc=False) | None


def _has_null_field(array: pa.Array) -> bool:
    if pa.types.is_list(array.type):
        return _has_null_field(array.values)
    fields = array.flatten() if pa.types.is_struct(array.type) else []
    return any(field.null_count or _has_null_field(field) for field in fields)


def _accepts_bad_utf8() -> bool:
    try:
        pa.json.read_json(pa.BufferReader(b'{"a":"\xff"}'), pa.json.ReadOptions(use_threads=False))
    except pa.ArrowInvalid:
        return False
    return True


_NEEDS_FULL_CHECK = _accepts_bad_utf8()


def _floats(array: pa.Array) -> Iterator[Any]:
    if pa.types.is_struct(array.type):
        for index in range(array.type.num_fields):
            yield from _floats(array.field(index))
    elif pa.types.is_list(array.type):
        yield from _floats(array.values)
    elif pa.types.is_float64(array.type):
        yield arrays.bytes_of(array).view(np.float64)


def _is_suspect(floats: list[Any], text: pa.Buffer) -> bool:
    """Whether a float may be a rounded integer, `-0` (the integer 0), or too small to respell."""
    for sizes in map(np.abs, floats):
        if not (sizes < 2.0**53).all() or sizes[sizes <= SMALLEST_ORDINARY].any():
            return True
    has_minus_zero = any((values.view(np.uint64) == 2**63).any() for values in floats)
    return has_minus_zero and _MINUS_ZERO.search(text) is not None


def runs(
    chunk: Chunk, parser: Callable[[], FastParser], pins: Pins, bad: dict[int, str]
) -> Iterator[ParsedRecords]:
    """The chunk's records in order, as runs that are parsed and runs that are not.

    `parser` is asked before each attempt, so it may have learnt from the records before. The caller
    adds the bad rows that it meets to `bad`. Once they are many, the later ones are added here and
    left out of the runs, since each attempt with pyarrow costs as much as a hundred short rows.
    """
    places: Sequence[int] = range(len(chunk))
    part, screenings = chunk, 0
    while True:
        known = len(bad)
        for indices, parsed in _runs(part, parser):
            stop = indices[-1] + 1
            yield places[indices[0] : stop], parsed
            if screenings < 2 and len(bad) > known + _MANY_BAD and (rest := places[stop:]):
                break
        else:
            return
        # Only a full parse of every record finds the repeated keys and the broken pins.
        for _ in pins.good_rows(chunk, rest if screenings else _ill_formed(chunk, rest), bad):
            pass
        places = [index for index in rest if index not in bad]
        part, screenings = chunk.only(places), screenings + 1


def _ill_formed(chunk: Chunk, indices: Sequence[int]) -> Sequence[int]:
    """The records that msgspec, which is fast and strict, does not take for an object."""
    found, decode = [], msgspec.json.Decoder(msgspec.defstruct("Object", [])).decode
    places = np.array(indices)
    for index, record in chunk.records(places[chunk.braced[places]].tolist()):
        try:
            decode(record)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            found.append(index)
    return found + list(places[~chunk.braced[places]].tolist())


def _runs(chunk: Chunk, parser: Callable[[], FastParser]) -> Iterator[ParsedRecords]:
    is_odd = ~chunk.braced | (chunk.ends - chunk.starts > LONGEST_RECORD)
    start = 0
    for index in np.flatnonzero(is_odd).tolist():
        if index - start > _FEW:
            yield from _narrowed(chunk, start, index, parser)
            start = index
        yield range(start, index + 1), None
        start = index + 1
    yield from _narrowed(chunk, start, len(chunk), parser)


def _narrowed(
    chunk: Chunk, start: int, stop: int, parser: Callable[[], FastParser]
) -> Iterator[ParsedRecords]:
    """Shorter runs after a failure, and fewer attempts while even the shortest fail."""
    size, skipped = stop - start, _FEW
    while start < stop:
        end = min(start + size, stop)
        parsed = parser().parse(chunk, start, end)
        if parsed:
            size, skipped = size * 2, max(_FEW, skipped // 2)
        elif end - start > _FEW:
            size = max(_FEW, (end - start) // _WAYS)
            continue
        else:
            end, skipped = min(start + skipped, stop), skipped * 2
        yield range(start, end), parsed
        start = end


def is_plain_key(name: str) -> bool:
    """Whether msgspec can look the key up. It matches no key that JSON has to escape."""
    return not any(letter in '"\\' or letter < " " for letter in name)


class Masker:
    """Hides irregular columns from pyarrow, and parses them with the standard library.

    A column is irregular when its values do not all fit one Arrow type.
    """

    def __init__(self, names: Sequence[str], pins: Pins) -> None:
        self._pins = pins
        self._names = {f"f{index}": name for index, name in enumerate(names)}
        fields = [(field, msgspec.Raw, msgspec.Raw()) for field in self._names]
        record = msgspec.defstruct("Record", fields, rename=self._names, gc=False)
        self._decoder = msgspec.json.Decoder(record)

    def mask(self, data: pa.Buffer) -> tuple[pa.Buffer, dict[str, Any]] | None:
        """The records with 0 for each irregular value, and those values. None if anything is amiss.

        The keys stay, so the fast parser still notices one that is repeated.
        """
        masked, origin, values = bytearray(data), data.address, {}
        try:
            records = self._decoder.decode_lines(data)
            for field, name in self._names.items():
                texts = [getattr(record, field) for record in records]
                joined = b",".join([text or b"null" for text in texts])
                values[name] = (parse_row(b'{"":[%b]}' % joined)[""], len(joined))
                self._pins.check_column(name, values[name][0])
                for text in filter(None, texts):
                    start = pa.py_buffer(text).address - origin  # A Raw is a view of its input.
                    masked[start : start + len(text)] = b"0".ljust(len(text))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, BadRow):
            return None
        return pa.py_buffer(masked), values
