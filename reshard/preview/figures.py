"""The shares of a column's values, and histograms of lengths."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.errors import UsageError
from reshard.model.columns import unknown_column
from reshard.model.frozen import frozen
from reshard.model.packing import INPUT_IDS, SEQ_LENGTHS
from reshard.model.schema import DataType
from reshard.preview import cells
from reshard.preview.datasets import Output, Previewed
from reshard.preview.profile import unit_of, value_lengths

MOST_VALUES = 100_000  # The different values that are counted, which bounds the memory.
MOST_HISTOGRAMS, MOST_BALANCES, BINS = 6, 4, 32
MOST_SHARDS_COUNTED = 512  # Beyond so many, a page takes its class balance from the sample.


@frozen
class ValueCount:
    value: Any  # A label is given by its name.
    counts: dict[str, int]  # By split.
    shares: dict[str, float]  # Of each split's values, from 0 to 1.


@frozen
class Counts:
    """A column's values, with the most frequent first. Each item of a list counts."""

    column: str
    rows: dict[str, int]  # The rows that were counted in each split.
    is_sample: bool
    values: tuple[ValueCount, ...]


@frozen
class Histogram:
    column: str
    split: str
    unit: str
    rows: int  # The rows that were measured.
    is_sample: bool
    least: int
    median: int
    most: int
    edges: tuple[int, ...]  # A bin has the lengths from its edge up to just below the next.
    counts: tuple[int, ...]


def count_values(data: Previewed, path: str, splits: list[str], is_quick: bool = False) -> Counts:
    """`path` names a column, or a field inside one, such as `meta.language`."""
    names, kind = _resolve(path, data.schema)
    tallies, rows = {split: Counter[Any]() for split in splits}, dict.fromkeys(splits, 0)
    for split, tally in tallies.items():
        batches = data.sample(split, names[:1]) if is_quick else data.for_counting(split, names[0])
        for batch in batches:
            rows[split] += len(batch)
            found = _leaf(batch.column(names[0]), names[1:]).value_counts()
            values = (cells.whole(value, kind) for value in cells.python_values(found.field(0)))
            for value, count in zip(values, found.field(1).to_pylist(), strict=True):
                tally[_named(value, kind)] += count
            if len(tally) > MOST_VALUES:
                message = f"`{path}` has over {MOST_VALUES:,} different values in {split}."
                raise UsageError(message, "Give --count a column of labels or categories.")
    totals = {split: tally.total() or 1 for split, tally in tallies.items()}
    return Counts(
        path,
        rows,
        any(rows[split] != data.rows[split] for split in splits),
        tuple(
            ValueCount(
                value,
                {split: tally[value] for split, tally in tallies.items()},
                {split: tally[value] / totals[split] for split, tally in tallies.items()},
            )
            for value, _ in sum(tallies.values(), Counter()).most_common()
        ),
    )


def _named(value: Any, kind: DataType) -> Any:
    is_spelt = kind.feature_name == "ClassLabel" or isinstance(value, (dict, list))
    return cells.readable(value, kind) if is_spelt and value is not None else value


def _resolve(path: str, schema: DataType) -> tuple[list[str], DataType]:
    paths = dict(reversed(list(_plain_values(schema, []))))
    if found := paths.get(path) or paths.get(path.replace("[]", "")):
        return found
    if path in schema.columns:
        inside = [name for name, (names, _) in paths.items() if names[0] == path]
        fix = (
            f"Count one of its fields, such as `{inside[0]}`."
            if inside
            else "Count another column."
        )
        raise UsageError(f"--count needs plain values, and `{path}` does not hold them.", fix)
    raise unknown_column("--count", path, list(reversed(paths)))


def _plain_values(
    kind: DataType, names: list[str]
) -> Iterator[tuple[str, tuple[list[str], DataType]]]:
    if kind.item:
        yield from _plain_values(kind.item, names)
    elif kind.name != "struct":
        yield ".".join(names), (names, kind)
    for name, child in kind.fields:
        yield from _plain_values(child, [*names, name])


def _leaf(array: pa.Array, names: list[str]) -> pa.Array:
    array = arrays.storage_of(array)
    if arrays.is_list(array.type):
        return _leaf(array.flatten(), names)
    if names:
        return _leaf(array.flatten()[array.type.get_field_index(names[0])], names[1:])
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


def class_balances(data: Previewed, splits: list[str], counted: str | None) -> list[Counts]:
    """Count the columns of class labels, apart from the one that was `counted` already."""
    labels = [
        path
        for path, (_, kind) in _plain_values(data.schema, [])
        if kind.feature_name == "ClassLabel" or (path == "label" and not kind.feature)
    ]
    is_quick = isinstance(data, Output) and len(data.manifest.shards) > MOST_SHARDS_COUNTED
    found = []
    for path in [path for path in labels if path != counted][:MOST_BALANCES]:
        try:
            found.append(count_values(data, path, splits, is_quick))
        except UsageError:  # A column named `label` may hold measurements, and not classes.
            continue
    return found


def histograms(data: Previewed, split: str, kinds: dict[str, DataType]) -> list[Histogram]:
    """Measure the text, lists and media of a sample. Columns with the longest values come first."""
    units = {name: unit for name, kind in kinds.items() if (unit := unit_of(kind))}
    lengths: dict[str, list[arrays.Ints]] = {name: [] for name in units}
    is_packed, rows = SEQ_LENGTHS in units and kinds[SEQ_LENGTHS].holds_integers, 0
    if units:
        for batch in data.sample(split, list(units)):
            rows += len(batch)
            for name, unit in units.items():
                column = arrays.storage_of(batch.column(name))
                if kinds[name].is_media and "bytes" in kinds[name].columns:
                    column = column.flatten()[column.type.get_field_index("bytes")]
                if name == SEQ_LENGTHS and is_packed:
                    lengths[name].append(column.flatten().drop_null().to_numpy())
                elif column.null_count < len(column):
                    lengths[name].append(value_lengths(column, unit)[arrays.valid_mask(column)])
    words: dict[str, str] = {**units}
    words |= {INPUT_IDS: "tokens"} if units.get(INPUT_IDS) == "items" else {}
    words |= {SEQ_LENGTHS: "tokens"} if is_packed else {}
    found = [
        _histogram(name, split, words[name], parts, rows, rows != data.rows[split])
        for name, parts in lengths.items()
        if any(map(len, parts))
    ]
    return sorted(found, key=lambda each: -each.median)[:MOST_HISTOGRAMS]


def _histogram(
    name: str, split: str, unit: str, parts: Iterable[arrays.Ints], rows: int, is_sample: bool
) -> Histogram:
    """The bins are equal up to the 99th percentile, and the last one takes what lies beyond."""
    lengths = np.concatenate(list(parts))
    least, median, high, most = map(int, np.percentile(lengths, [0, 50, 99, 100], method="lower"))
    width = max(1, -(-(high + 1 - least) // BINS))
    edges = [*range(least, high + 1, width)]
    edges += [edges[-1] + width] + ([most + 1] if most >= edges[-1] + width else [])
    counts = tuple(np.histogram(lengths, edges)[0].tolist())
    return Histogram(name, split, unit, rows, is_sample, least, median, most, tuple(edges), counts)
