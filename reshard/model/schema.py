"""The types that an output can hold: those that survive both Parquet and `load_dataset`."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

import msgspec

from reshard.model.frozen import frozen
from reshard.model.units import MIB, listed

MAX_COLUMNS = 10_000
MAX_DEPTH = 32  # Arrow's IPC format, which `datasets` caches in, stops at 64 levels.
# Rows this large need 64-bit offsets, or a loader that joins a few of them overflows.
HUGE_ROW = 256 * MIB
MEDIA = ("Image", "Audio", "Video", "Pdf", "Nifti")


class DataType(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column's type. A schema is a struct of columns, and every value may be null.

    `name` is `struct`, `list`, `large_list`, `json`, or a plain type as Arrow prints it.
    `feature` is a Hugging Face feature that says more than the type does, such as `ClassLabel`.
    `meaning` describes a unit or a shape that a source keeps in its metadata. Types with different
    meanings are never merged, and no output's schema has one.
    """

    name: str
    fields: "tuple[tuple[str, DataType], ...]" = ()
    item: "DataType | None" = None
    length: int | None = None
    feature: dict[str, Any] | None = None
    meaning: str | None = None

    @property
    def columns(self) -> "dict[str, DataType]":
        return dict(self.fields)

    @property
    def spelt_columns(self) -> dict[str, str]:
        return {name: str(kind) for name, kind in self.fields}

    @property
    def feature_name(self) -> str | None:
        return str(self.feature["_type"]) if self.feature else None

    @property
    def in_full(self) -> str:
        """Return the type in words, with whatever tells it from another type of the same name."""
        if not self.feature or self.name == "json":
            return self.meaning or str(self)
        if names := self.feature.get("names"):
            return f"{self}({listed([repr(name) for name in names], 6)})"
        return f"{self}({', '.join(f'{k}={v}' for k, v in self.feature.items() if k != '_type')})"

    @property
    def holds_integers(self) -> bool:
        """Return whether it is a list of integers."""
        return self.item is not None and self.item.name.startswith(("int", "uint"))

    @property
    def is_media(self) -> bool:
        return self.feature is not None and self.feature.get("_type") in MEDIA

    def but(self, **changes: Any) -> "DataType":
        # Python 3.10 can make a second empty tuple, which msgspec would not omit as the default.
        changes["fields"] = changes.get("fields", self.fields) or ()
        return msgspec.structs.replace(self, **changes)

    def walk(self, path: str = "") -> "Iterator[tuple[str, DataType]]":
        """Yield every type below this one, with its path, such as `turns[].role`."""
        for name, child in self.fields:
            yield child_path(path, name), child
            yield from child.walk(child_path(path, name))
        if self.item:
            yield f"{path}[]", self.item
            yield from self.item.walk(f"{path}[]")

    def without_meaning(self) -> "DataType":
        fields = tuple((name, child.without_meaning()) for name, child in self.fields)
        return self.but(fields=fields, item=self.item and self.item.without_meaning(), meaning=None)

    def nodes(self, path: str = "") -> "Iterator[tuple[str, DataType]]":
        """Yield this type and every type below it, each with its path."""
        yield path, self
        yield from self.walk(path)

    def __str__(self) -> str:
        if self.feature and self.name != "json":
            return str(self.feature["_type"])
        if self.item:
            return f"{self.name}<{self.item}{f', {self.length}' if self.length else ''}>"
        if self.name == "struct":
            return "{" + ", ".join(f"{name}: {child}" for name, child in self.fields) + "}"
        return self.name


NULL = DataType("null")
STRING = DataType("string")


def struct(columns: dict[str, DataType]) -> DataType:
    return DataType("struct", tuple(columns.items()))


def json_text(decode: bool) -> DataType:
    return DataType("json", feature={"_type": "Json", "decode": decode})


def child_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


@frozen
class Parsing:
    """How to parse the files of a format that declares no types, such as JSON."""

    type: DataType  # The columns to parse, as the files name them.
    omits_columns: bool = False  # Whether the files have columns that `type` leaves out.


@frozen
class Schemas:
    """The columns as they are parsed, as they are read and as they are written."""

    # Source columns that are read: those kept, and those that a filter or a key names.
    read: DataType
    output: DataType
    parsing: dict[str, Parsing] = field(default_factory=dict)  # By the name of a format.
    # Whether `parsing` comes from samples, so that a row may turn out not to fit.
    guessed: bool = False
