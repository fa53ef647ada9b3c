"""Findings about JSON paths whose values are not all alike."""

from collections.abc import Iterator, Sequence

from reshard import storage
from reshard.errors import Finding, Severity
from reshard.formats.json.shape import FLOAT, KEYS_DIFFER, PINNED, Shape
from reshard.formats.summary import Place
from reshard.model import shell
from reshard.model.catalog import SourceFile
from reshard.model.schema import DataType, child_path
from reshard.model.units import counted

MOST_NOTES = 50

_PARSE_IT = "Parse it with json.loads."
_PINS = {"text": "string", "boolean": "bool", "object": "object", "list": "list"}


def _pin(path: str, kind: str) -> str:
    word = f"{path}={kind}"
    return shell.flag("--type", word)


class Drift:
    """`differing` has the paths of the objects inside lists whose keys differ."""

    def __init__(
        self, files: Sequence[SourceFile], rows: int, pins: dict[str, str], differing: list[str]
    ) -> None:
        self._files, self._rows, self._pins, self._differing = files, rows, pins, differing
        # Where types were guessed, the shapes have counted only the rows of the samples.
        self._is_sample = rows < sum(file.rows for file in files if file.format == "json")

    def findings(self, columns: dict[str, tuple[Shape, DataType]]) -> list[Finding]:
        found = [f for name, pair in columns.items() for f in self._walk(*pair, name)]
        notes = [finding for finding in found if finding.code == "schema-drift"]
        if len(notes) > MOST_NOTES:
            more = f"{len(notes) - MOST_NOTES:,} more fields have a value in only some rows."
            notes[MOST_NOTES:] = [Finding("schema-drift", "note", more)]
        return [finding for finding in found if finding.code != "schema-drift"] + notes

    def _walk(self, shape: Shape, kind: DataType, path: str) -> Iterator[Finding]:
        if kind.name == "json":
            is_differing = shape.why_text() == KEYS_DIFFER
            yield from (
                self._differ(shape, path) if is_differing else [self._mixed(shape, kind, path)]
            )
            return
        tally = next(iter(shape.kinds.values()), None)
        if tally and shape.gap:
            message = self._absences(path, tally.rows, tally.first, shape.gap)
            yield self._at(max(tally.first, shape.gap), "schema-drift", "note", message, "", path)
        if tally and shape.flags.get(FLOAT, tally.first) > tally.first:
            message = (
                f"`{path}` holds integers until a float at {self._show(shape.flags[FLOAT])}, so "
                f"its {'rows' if self._is_sample else counted(tally.rows, 'row')} become float64, "
                "which holds each one exactly."
            )
            yield self._at(shape.flags[FLOAT], "schema-drift", "note", message, "", path)
        for name, child in kind.fields:
            yield from self._walk(shape.fields[name], child, child_path(path, name))
        if kind.item and shape.item:
            yield from self._walk(shape.item, kind.item, f"{path}[]")

    def _absences(self, path: str, rows: int, present: Place, absent: Place) -> str:
        count, gap = f"{rows:,} of {counted(self._rows, 'row')}", self._show(absent)
        count = "some rows" if self._is_sample else count
        if "[]" in path:  # One row can then have items with the value and items without it.
            return (
                f"`{path}` is missing or null in some list items, such as one at {gap}, and is "
                f"null there in the output. At least one item has it in {count}."
            )
        return (
            f"`{path}` has a value in {count}, such as {self._show(present)}. In the others, such "
            f"as {gap}, it is null in the output."
        )

    def _differ(self, shape: Shape, path: str) -> Iterator[Finding]:
        if "[]" not in path and not shape.is_undecodable():
            return  # Outside a list, it is JSON text only because a card or a file declares that.
        place = shape.other_keys_at or min(tally.first for tally in shape.kinds.values())
        message = (
            f"`{path}` holds {KEYS_DIFFER}, first at {self._show(place)}, so each is kept as "
            "exact JSON text"
        )
        if is_undecodable := shape.is_undecodable():
            message += ". It loads as text (`decode: false`)."
        else:
            message += ", which load_dataset gives back as the same dict."
        inner = [each for each in self._differing if each.startswith((f"{path}.", f"{path}["))]
        pins = " ".join(_pin(each, "object") for each in inner or [path])
        fix = f"To store a struct instead, with null for each absent key, add {pins} or --compat."
        yield self._at(place, "mixed-types", "note", message, fix, path)
        if is_undecodable:
            message = (
                f"`{path}` loads as text and not as dicts, since the decoder in `datasets` would "
                "alter a NaN, huge integer or lone surrogate in it."
            )
            yield Finding("unsupported-type", "warning", message, _PARSE_IT, column=path)

    def _mixed(self, shape: Shape, kind: DataType, path: str) -> Finding:
        tallies = sorted(shape.kinds.items(), key=lambda item: item[1].first)
        seen = "; ".join(
            f"{name} in {counted(t.rows, 'row')}, first at {self._show(t.first)}"
            for name, t in tallies
        )
        why = shape.why_text() or PINNED
        message = f"`{path}` holds {why} ({seen or 'no values'}), so it is kept as exact JSON text."
        fix = ""
        if not (kind.feature and kind.feature["decode"]):
            message += (
                " It also loads as text (`decode: false`), since `datasets` would alter"
                " a NaN, huge integer or lone surrogate in it."
            )
            fix = f"{_PARSE_IT} "
        is_pinned = self._pins.get(path) == "json"
        if len(tallies) > 1 and not is_pinned:
            usual = _PINS.get(shape.usual_kind or "") or shape.number_type() or "float64"
            fix += f"To reject the odd rows instead, add {_pin(path, usual)} --on-error skip."
        places = [t.first for _, t in tallies[1:2]] or [p for p in shape.flags.values() if p[1]]
        place = max(places or [t.first for _, t in tallies] or [shape.born])
        severity: Severity = "note" if is_pinned else "warning"
        return self._at(place, "mixed-types", severity, message, fix.strip(), path)

    def _show(self, place: Place) -> str:
        return f"{storage.show(self._files[place[0]].path)}:{place[1]}"

    def _at(
        self, place: Place, code: str, severity: Severity, message: str, fix: str, column: str
    ) -> Finding:
        path = storage.show(self._files[place[0]].path)
        return Finding(code, severity, message, fix, path, place[1], column)
