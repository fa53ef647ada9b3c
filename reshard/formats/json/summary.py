"""The types of all JSON files together, from the shapes that the tasks of a scan have learnt."""

import copy
from collections.abc import Sequence
from typing import Any

from reshard.formats.json import folding
from reshard.formats.json import shape as shapes
from reshard.formats.json.drift import Drift
from reshard.formats.json.one_object import OneObject
from reshard.formats.json.shape import Shape
from reshard.formats.summary import Inferred, Place
from reshard.model import serial
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import DataType, Parsing, struct


class Summary:
    def __init__(self, options: Options) -> None:
        self.shape = Shape()
        self.one_object: OneObject | None = None
        self.options, self._columns = options, Columns(options)

    def see_one_object(self, found: OneObject | None) -> None:
        self.one_object = found.merged(self.one_object) if found else self.one_object

    def export(self) -> Any:
        return serial.to_plain((self.shape, self.one_object))

    def merge(self, exported: Any, origin: Place) -> None:
        later, one_object = serial.from_plain(tuple[Shape, OneObject | None], exported)
        if one_object:
            one_object.file += origin[0]
        self.see_one_object(one_object)
        later.shift(origin)
        self.shape.merge(later, most_keys=None)

    def is_settled(self, first_unparsed: Place) -> bool:
        columns = copy.deepcopy(self.shape.fields)
        for name, shape in columns.items():
            list(folding.fold_differing(shape, name, (), {}))
            folding.fold_unloadable(shape)
        return bool(columns) and all(_is_settled(s, first_unparsed, 0) for s in columns.values())

    def infer(self, files: Sequence[SourceFile], declared: DataType) -> Inferred:
        columns, found = self._columns, self._by_new_name()
        kinds = dict(declared.walk())
        structs = columns.typed_paths + [path for path in kinds if kinds[path].name == "struct"]
        differing = [
            p
            for k, shape in found.items()
            for p in folding.fold_differing(shape, k, structs, kinds)
        ]
        for shape in found.values():
            folding.fold_unloadable(shape)
        types = {k: shapes.type_of(v, k, columns.pins) for k, v in found.items()}
        read = {key: columns.renamed(key) for key in self.shape.fields if columns.is_read(key)}
        parsing = Parsing(
            struct({key: types[name] for key, name in read.items()}),
            omits_columns=read.keys() != self.shape.fields.keys()
            or shapes.INCOMPLETE in self.shape.flags,
        )
        rows = self.shape.kinds["object"].rows if self.shape.kinds else 0
        kept = {name: (found[name], kind) for name, kind in types.items() if columns.is_kept(name)}
        findings = Drift(files, rows, columns.pins, differing).findings(kept)
        return Inferred(
            list(self.shape.fields),
            types,
            parsing,
            [self.one_object.finding(files), *findings] if self.one_object else findings,
            {k: min(t.first for t in v.kinds.values())[0] for k, v in found.items() if v.kinds},
            frozenset(name for name, shape in found.items() if shape.gap),
        )

    def _by_new_name(self) -> dict[str, Shape]:
        """The columns that are read. Those that `--rename` gives one name are merged."""
        found: dict[str, Shape] = {}
        for key, shape in self.shape.fields.items():
            if known := found.get(name := self._columns.renamed(key)):
                known.merge(shape)
                known.gap = None  # Each name's absence is the other's presence.
            elif self._columns.is_read(key):
                found[name] = shape
        return found


def _is_settled(shape: Shape, first_unparsed: Place, adjacent_lists: int) -> bool:
    # A key first seen after unparsed lines might appear in them too, and so come earlier in order.
    if shape.born >= first_unparsed:
        return False
    if shape.other_keys_at:  # No later object can make the keys the same again.
        return shape.kinds.keys() == {"object"}
    if shape.why_text():
        return False
    if shape.fields and adjacent_lists > 1 and any(each.other_keys_at for each in shape.walk()):
        return False  # A later null would move the JSON text up to this object.
    lists = adjacent_lists + 1 if shape.item else 0
    return all(_is_settled(child, first_unparsed, lists) for child in shape.children())
