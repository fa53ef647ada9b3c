"""The columns of all WebDataset tars together: one for each suffix that any sample has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reshard.columnar.widen import Conflict, widen
from reshard.errors import DataError, Finding
from reshard.formats.json import summary as json_summary
from reshard.formats.json.learner import Learner
from reshard.formats.summary import Inferred, Place
from reshard.formats.webdataset.samples import KEY, URL, folded, suffix_named
from reshard.model import serial
from reshard.model.catalog import SourceFile
from reshard.model.columns import Columns
from reshard.model.options import Options
from reshard.model.schema import NULL, DataType

_ALL_BYTES = Finding(
    "unsupported-type",
    "warning",
    "The tars are read as a WebDataset of unknown suffixes, so each file is a cell of bytes.",
    "If they hold text or tables, name the format, as with --format text.",
)


class Summary:
    """The JSON members of a sample are learnt as if they were the keys of one JSON row."""

    def __init__(self, options: Options) -> None:
        self._columns = Columns(options)
        self._json = json_summary.Summary(options)
        self.learner = Learner(self._json.shape, options, may_need_structs=False)
        self._types: dict[str, DataType] = {}  # By suffix. It is null for JSON.
        self._named = {folded(name): name for name in self._columns.named}
        self._spellings: dict[str, str] = {}  # How each column is spelt, if always alike.
        self._conflicts: dict[str, str] = {}  # By suffix, two types that cannot be merged.

    def column_of(self, suffix: str) -> str:
        """Note how a suffix is spelt, and return the name that it has during the scan."""
        name = folded(suffix)
        if name in self._named:
            return self._named[name]
        if self._spellings.setdefault(name, suffix) != suffix:
            self._spellings[name] = name
        return name

    def see(self, suffix: str, kind: DataType) -> None:
        known = self._types.setdefault(suffix, kind)
        if known != kind:
            try:
                self._types[suffix] = widen(known, kind)
            except Conflict:
                self._conflicts.setdefault(suffix, f"{known} in some samples and {kind} in others")

    def export(self) -> Any:
        types = serial.to_plain(list(self._types.items()))
        return types, list(self._spellings.values()), self._conflicts, self._json.export()

    def merge(self, exported: Any, origin: Place) -> None:
        types, spellings, conflicts, shapes = exported
        for suffix in spellings:
            self.column_of(suffix)
        for suffix, kind in serial.from_plain(list[tuple[str, DataType]], types):
            self.see(suffix, kind)
        self._conflicts = conflicts | self._conflicts
        self._json.merge(shapes, origin)

    def is_settled(self, first_unparsed: Place) -> bool:
        return False

    def infer(self, files: Sequence[SourceFile], declared: DataType) -> Inferred:
        shape, spelt = self._json.shape, self._spellings
        shape.fields = {spelt.get(name, name): each for name, each in shape.fields.items()}
        inferred, renamed = self._json.infer(files, declared), self._columns.renamed
        names = sorted(self._types, key=lambda name: name in (KEY, URL))
        every = {spelt.get(name, name): self._types[name] for name in names}
        read = [name for name in every if self._columns.is_read(name)]
        types: dict[str, DataType] = {}
        for name in read:
            kind = inferred.types.get(renamed(name), every[name])
            try:
                types[renamed(name)] = widen(types.get(renamed(name), NULL), kind)
            except Conflict:
                self._conflicts[name] = f"{kind}, but --rename joins it to {types[renamed(name)]}"
            if name in self._conflicts:
                message = f"`{name}` is {self._conflicts[name]}, and no one type holds both."
                fix = "Make them agree, or leave the column out with --drop-columns."
                raise DataError(message, fix, code="schema-drift", column=name)
        findings = [_undecoded(name) for name in read if suffix_named(name).kind == "undecoded"]
        if {suffix_named(name).kind for name in every.keys() - {KEY, URL}} == {"bytes"}:
            findings.append(_ALL_BYTES)
        findings += inferred.findings
        return replace(inferred, source_names=list(every), types=types, findings=findings)


def _undecoded(name: str) -> Finding:
    message = f"`{name}` keeps the bytes of its files, which load_dataset would decode from a tar."
    fix = "Decode them when you load the rows, or with --map."
    return Finding("unsupported-type", "warning", message, fix, column=name)
