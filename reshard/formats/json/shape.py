"""What has been seen at each path of some JSON rows, and the one type that holds it all."""

from collections.abc import Iterator, Set

import msgspec

from reshard.formats.summary import Place
from reshard.model.schema import NULL, DataType, child_path, json_text, struct

MAX_KEYS = 1_000

# The flags of a shape, each of which records where such a value first appears.
FLOAT = "float"
INEXACT = "inexact"  # An integer that float64 cannot hold.
OVERFLOW = "overflow"  # A number past float64's range.
SURROGATE = "surrogate"
INCOMPLETE = "incomplete"  # On the root: it lacks keys that no option reads.
# The decoder in `datasets` alters a value at or below this path, however it is spelt.
UNDECODABLE = "undecodable"

# Reasons why a path is kept as JSON text.
PINNED = "any JSON, as --type asks"
TOO_MANY_KEYS = f"objects with over {MAX_KEYS:,} distinct keys"
KEYS_DIFFER = "objects whose keys differ"

_SCALARS = {"text": "string", "boolean": "bool"}


class KindCount(msgspec.Struct, array_like=True):
    """How many rows have one kind of value at a path, and where the first of them is."""

    rows: int
    first: Place
    last: int = -1  # The last row counted, so that a list's items count once.


class Shape(msgspec.Struct, omit_defaults=True):
    """What has been seen at one path. To fold it is to keep all below it as JSON text."""

    kinds: dict[str, KindCount] = {}  # text, number, boolean, list, object
    fields: "dict[str, Shape]" = {}
    item: "Shape | None" = None
    low: int = 0
    high: int = 0
    flags: dict[str, Place] = {}
    gap: Place | None = None  # The first object in which this key is absent or null.
    born: Place = (0, 0)  # Where its key first appears, which decides the order of fields.
    folded: str = ""  # Why nothing below this is tracked.
    # For objects inside a list: the keys of the first one, and the first one with other keys.
    first_keys: frozenset[str] | None = None
    other_keys_at: Place | None = None

    def flag(self, name: str, place: Place) -> None:
        self.flags[name] = min(place, self.flags.get(name, place))

    def note_gap(self, place: Place) -> None:
        self.gap = min(place, self.gap or place)

    def fold(self, reason: str, place: Place) -> None:
        self.take_decoding_flags(self, place)
        self.folded, self.fields, self.item = self.folded or reason, {}, None

    def take_decoding_flags(self, other: "Shape", place: Place) -> None:
        if other.is_undecodable():
            self.flag(UNDECODABLE, place)

    def see_keys(self, keys: Set[str], place: Place) -> None:
        if self.other_keys_at:
            return
        if self.first_keys is None:
            self.first_keys = frozenset(keys)
        elif keys != self.first_keys:
            self.first_keys, self.other_keys_at = None, place

    def children(self) -> "list[Shape]":
        return [*self.fields.values(), *([self.item] if self.item else [])]

    def is_undecodable(self) -> bool:
        """Whether it holds a value that `datasets` would alter however it were spelt."""
        own = UNDECODABLE in self.flags
        return own or any(child.is_undecodable() for child in self.children())

    @property
    def is_irregular(self) -> bool:
        """Whether the values that are not of its usual type are too many to single out."""
        rows = [tally.rows for tally in self.kinds.values()]
        is_huge = "number" in self.kinds and not self.number_type()
        return bool(self.folded) or is_huge or sum(rows) > 1.002 * max(rows, default=0) + 2

    def walk(self) -> "Iterator[Shape]":
        yield self
        for child in self.children():
            yield from child.walk()

    @property
    def usual_kind(self) -> str | None:
        return max(self.kinds, key=lambda kind: self.kinds[kind].rows, default=None)

    def merge(self, other: "Shape", most_keys: int | None = MAX_KEYS) -> None:
        """Add what `other` saw, taking over its parts."""
        mine, theirs = self.kinds.get("object"), other.kinds.get("object")
        if theirs:
            for key in self.fields.keys() - other.fields.keys():
                self.fields[key].note_gap(theirs.first)
        for key, child in other.fields.items():
            if key not in self.fields:
                self.fields[key] = Shape(gap=mine.first if mine else None, born=child.born)
            self.fields[key].merge(child)
        if other.item:
            self.item = self.item or Shape()
            self.item.merge(other.item)
        if theirs and other.first_keys is not None:
            self.see_keys(other.first_keys, theirs.first)
        if other.other_keys_at and not self.other_keys_at:
            self.first_keys, self.other_keys_at = None, other.other_keys_at
        self._merge_own(other)
        if self.folded or other.folded:
            self.fold(other.folded, (0, 0))
        elif most_keys and len(self.fields) > most_keys:
            self.fold(TOO_MANY_KEYS, (0, 0))

    def _merge_own(self, other: "Shape") -> None:
        for kind, tally in other.kinds.items():
            known = self.kinds.get(kind, KindCount(0, tally.first))
            self.kinds[kind] = KindCount(known.rows + tally.rows, min(known.first, tally.first))
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        for name, place in other.flags.items():
            self.flag(name, place)
        if other.gap:
            self.note_gap(other.gap)

    def shift(self, origin: Place) -> None:
        """Move every place on, from a task that counts its files and lines from `origin`."""

        def moved(place: Place) -> Place:
            return place[0] + origin[0], place[1] + origin[1]

        for shape in self.walk():
            for tally in shape.kinds.values():
                tally.first = moved(tally.first)
            shape.flags = {name: moved(place) for name, place in shape.flags.items()}
            shape.born = moved(shape.born)
            shape.gap = shape.gap and moved(shape.gap)
            shape.other_keys_at = shape.other_keys_at and moved(shape.other_keys_at)

    def number_type(self) -> str | None:
        if FLOAT in self.flags:
            return None if self.flags.keys() & {INEXACT, OVERFLOW} else "float64"
        if self.low >= -(2**63) and self.high < 2**63:
            return "int64"
        return "uint64" if self.low >= 0 and self.high < 2**64 else None

    def why_text(self) -> str | None:
        """Why no Parquet column holds these values exactly, if none does."""
        if len(self.kinds) > 1:
            return "mixed kinds"
        if self.folded:
            return self.folded
        if "object" in self.kinds and not self.fields:
            return "objects that are always empty"
        if SURROGATE in self.flags:
            return "a lone surrogate"
        if "number" in self.kinds and not self.number_type():
            return "numbers that no one numeric type holds exactly"
        return None


def type_of(shape: Shape, path: str, pins: dict[str, str], is_final: bool = True) -> DataType:
    """The type that holds every value, or else that of most, for the fast parser to try."""
    pin = pins.get(path)
    if pin and pin not in ("json", "object", "list"):
        return DataType(pin)
    if is_final and (pin == "json" or shape.why_text()):
        return json_text(decode=not shape.is_undecodable())
    if shape.usual_kind == "object" and not shape.folded:
        fields = shape.fields.items()
        return struct({k: type_of(v, child_path(path, k), pins, is_final) for k, v in fields})
    if shape.usual_kind == "list" and not shape.folded:
        return DataType("list", item=type_of(shape.item or Shape(), f"{path}[]", pins, is_final))
    if shape.usual_kind == "number":
        return DataType("float64" if FLOAT in shape.flags else shape.number_type() or "int64")
    return DataType(_SCALARS[shape.usual_kind]) if shape.usual_kind in _SCALARS else NULL
