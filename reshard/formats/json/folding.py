"""Choosing paths to keep as JSON text although a struct could hold their values.

A struct would give each object the keys of all the others, and some JSON text loads badly at the
narrowest path that needs it.
"""

import re
from collections.abc import Collection, Iterator

from reshard.formats.json.shape import KEYS_DIFFER, Shape
from reshard.formats.summary import LOOSE_STRUCT
from reshard.model.options import Options
from reshard.model.schema import MAX_COLUMNS, DataType, child_path

MOST_LISTS = 8  # Around JSON text. Each one doubles the time that `datasets` takes over a row.

_NOWHERE = (0, 0)


def keeps_keys(options: Options) -> bool:
    """Whether objects inside lists become JSON text when their keys differ."""
    return options.chat or not options.compat


def is_pinned(column: str, pins: Collection[str]) -> bool:
    """Whether `--type` names the column or a path inside it."""
    return any(re.match(rf"{re.escape(column)}($|[.\[])", path) for path in pins)


def fold_differing(
    shape: Shape, path: str, as_structs: Collection[str], declared: dict[str, DataType]
) -> Iterator[str]:
    """Fold the outermost objects inside lists whose keys differ, and give their paths.

    An object with one of the paths `as_structs` at or below it is left alone. One is folded too if
    it would change by merging with the type that other files have `declared` at its path.
    """
    if (shape.other_keys_at or _is_unlike(shape, declared.get(path))) and {*shape.kinds} == {
        "object"
    }:
        if not any(f"{kept}.".startswith(f"{path}.") for kept in as_structs):
            shape.fold(KEYS_DIFFER, _NOWHERE)
            shape.folded = KEYS_DIFFER  # This outranks a reason such as too many keys.
            yield path
    elif not shape.why_text():
        for name, field in shape.fields.items():
            yield from fold_differing(field, child_path(path, name), as_structs, declared)
        if shape.item:
            yield from fold_differing(shape.item, f"{path}[]", as_structs, declared)


def _is_unlike(shape: Shape, declared: DataType | None) -> bool:
    if declared and declared.name == LOOSE_STRUCT and shape.first_keys is not None:
        is_mixed = any(len(each.kinds) > 1 for each in shape.walk())
        return is_mixed or shape.first_keys != declared.columns.keys()
    return declared is not None and declared.name == "json"


def fold_unloadable(column: Shape) -> None:
    _fold_widest(column)
    _fold_in_lists(column, 0, 0)


def _fold_widest(shape: Shape) -> int:
    """Fold what has too many fields, and count the Parquet columns that the shape then needs."""
    width = 1 if shape.why_text() else sum(map(_fold_widest, shape.children()))
    if width > MAX_COLUMNS:
        shape.fold(f"over {MAX_COLUMNS:,} nested fields", _NOWHERE)
    return 1 if shape.folded else max(1, width)


def _fold_in_lists(shape: Shape, lists: int, adjacent: int) -> None:
    """The shape lies inside so many `lists`, the `adjacent` innermost with no object between."""
    below = list(shape.walk())
    reasons = set(filter(None, (each.why_text() for each in below)))
    if shape.why_text() or not reasons:
        return
    inherited = KEYS_DIFFER if reasons == {KEYS_DIFFER} else None
    if shape.item and lists >= MOST_LISTS:
        reason = f"irregular values in lists nested over {MOST_LISTS} deep"
        shape.fold(inherited or reason, _NOWHERE)
    elif shape.fields and adjacent > 1 and any(each.gap or each.item for each in below):
        # `datasets` decodes no inner list unless the first one has some JSON text in it.
        shape.fold(inherited or "irregular objects in a list of lists", _NOWHERE)
    elif shape.item:
        _fold_in_lists(shape.item, lists + 1, adjacent + 1)
    for field in shape.fields.values():
        _fold_in_lists(field, lists, 0)
