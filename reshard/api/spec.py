"""`--spec FILE.yaml` holds a whole job. Its keys are the keywords of `convert`, and `sources`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import chain
from typing import Any

import yaml

from reshard import storage
from reshard.errors import UsageError
from reshard.model import option_kinds as kinds
from reshard.model.declarations import Option
from reshard.model.options import options_of, source_options
from reshard.model.units import listed

MOST_REPEATED = 1_000_000  # Aliases may add so many characters to a spec.

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_SOURCE_KEYS = {"path": kinds.locations, "weight": kinds.weight, "split": kinds.text}


@dataclass
class NamedSource:
    paths: tuple[str, ...]
    weight: float | None = None
    split: str | None = None
    values: dict[str, Any] = field(default_factory=dict)  # Its own options, by their fields.


@dataclass
class Spec:
    """The values are checked, and their paths no longer depend on the current folder."""

    values: dict[str, Any] = field(default_factory=dict)  # The job's options, by their fields.
    paths: tuple[str, ...] = ()  # The sources, where they have no names.
    named: dict[str, NamedSource] = field(default_factory=dict)


def read_spec(location: str) -> Spec:
    """Raises UsageError, with the line of whatever is wrong."""
    store = storage.store_for(location)
    path, shown = store.resolve(location), storage.show(location)
    try:
        text, reader = store.read(path), _Reader(path, shown)
        root = yaml.compose(text, yaml.SafeLoader) or yaml.MappingNode("", [])
        reader.measure(root, 2 * len(text) + MOST_REPEATED, {})
        return reader.job(root)
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(f"There is no spec at {shown}.", "Check the path.", path=shown) from None
    except RecursionError:
        message = f"{shown} has a value that contains itself, or is nested too deeply."
        raise UsageError(message, "Remove it.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{shown}, line {mark.line + 1}" if mark else shown
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        fix = "Save it as UTF-8, indent with spaces, and put quotes around text with : or # in it."
        message = f"{place} is not valid YAML: {problem}."
        raise UsageError(message, fix, path=shown, line=mark and mark.line + 1) from None


class _Reader:
    def __init__(self, path: str, shown: str) -> None:
        self._folder, self._shown = path.rpartition("/")[0], shown

    def measure(self, node: yaml.Node, limit: int, sizes: dict[yaml.Node, int]) -> int:
        """Return about how long a value is with its aliases written out. Refuse one too long."""
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1
        if node not in sizes:
            items = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            sizes[node] = 1 + sum(self.measure(item, limit, sizes) for item in items)
        if sizes[node] > limit:
            message = f"Aliases repeat more than the limit of {MOST_REPEATED:,} characters here."
            raise self._error(node, message, "Write the values out, or use fewer aliases.")
        return sizes[node]

    def job(self, root: yaml.Node) -> Spec:
        known = {o.keyword: o for o in options_of("convert") if o.keyword not in ("plan", "spec")}
        spec, entries = Spec(), self._entries(root, [*known, "sources"])
        if sources := entries.pop("sources", None):
            if isinstance(sources, yaml.MappingNode):
                spec.named = {k: self._source(k, v) for k, v in self._entries(sources).items()}
            else:
                spec.paths = self._value("sources", sources, kinds.locations)
            weighted = [name for name, source in spec.named.items() if source.weight]
            if weighted and (others := [name for name in spec.named if name not in weighted]):
                message = f"{weighted[0]} has a weight, and {listed(others)} not."
                raise self._error(sources, message, "Give every source a weight, or none.")
        spec.values = self._options(entries, known)
        return spec

    def _source(self, name: str, node: yaml.Node) -> NamedSource:
        if not isinstance(node, yaml.MappingNode):
            return NamedSource(self._value(name, node, kinds.locations))
        known = {option.keyword: option for option in source_options()}
        entries = self._entries(node, [*_SOURCE_KEYS, *known])
        own = {
            k: self._value(k, entries.pop(k), v) for k, v in _SOURCE_KEYS.items() if k in entries
        }
        if not own.get("path"):
            raise self._error(
                node, f"The source {name} has no path.", "Add one, as in path: raw/web."
            )
        return NamedSource(own.pop("path"), values=self._options(entries, known), **own)

    def _options(
        self, entries: dict[str, yaml.Node], known: Mapping[str, Option]
    ) -> dict[str, Any]:
        return {known[k].field: self._value(k, node, known[k].kind) for k, node in entries.items()}

    def _entries(self, node: yaml.Node, known: list[str] | None = None) -> dict[str, yaml.Node]:
        """Return a mapping's values by their keys. Where keys are `known`, a null is left out."""
        if not isinstance(node, yaml.MappingNode):
            raise self._error(
                node, "A mapping of options is expected here.", "Write them as KEY: VALUE."
            )
        merged, entries, lines = dict[str, yaml.Node](), dict[str, yaml.Node](), dict[str, int]()
        for key, value in node.value:
            if key.tag == _MERGE:
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._entries(other, known) | merged
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "A key is a list or a mapping here.", "Write it as text.")
            if (name := key.value) in entries:
                message = f"The key {name} is already on line {lines[name]}."
                raise self._error(key, message, "Keep one. Several values go in a list.")
            if known is not None and name not in known:
                raise self._unknown(key, name, known)
            entries[name], lines[name] = value, key.start_mark.line + 1
        return {k: v for k, v in (merged | entries).items() if known is None or v.tag != _NULL}

    def _value(self, key: str, node: yaml.Node, kind: kinds.Kind) -> Any:
        value = self._plain(node)
        if kind is kinds.switch and isinstance(value, str):
            value = yaml.constructor.SafeConstructor.bool_values.get(value.lower(), value)
        with self._at(node):
            return kind.anchor(kind(value, key), self._anchored)

    def _plain(self, node: yaml.Node) -> Any:
        """Every scalar stays text, as on the command line, so that `no` and `010` are as typed."""
        if isinstance(node, yaml.MappingNode):
            return {key: self._plain(value) for key, value in self._entries(node).items()}
        is_list = isinstance(node, yaml.SequenceNode)
        return [self._plain(item) for item in node.value] if is_list else node.value

    def _anchored(self, path: str) -> str:
        if "://" in path or path.startswith(("/", "~")):
            return path
        joined = storage.join(self._folder, path)
        return joined if storage.is_remote(joined) else os.path.normpath(joined)

    @contextmanager
    def _at(self, node: yaml.Node) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise self._error(node, error.findings[0].message, error.findings[0].fix) from None

    def _unknown(self, key: yaml.Node, name: str, known: list[str]) -> UsageError:
        if "path" in known and name in (option.keyword for option in options_of("convert")):
            return self._error(
                key, f"{name} applies to the whole job.", "Move it to the top level."
            )
        (nearest,) = get_close_matches(name.lstrip("-").replace("-", "_"), known, 1, cutoff=0)
        return self._error(key, f"There is no key {name}.", f"Did you mean {nearest}?")

    def _error(self, node: yaml.Node, message: str, fix: str) -> UsageError:
        line = node.start_mark.line + 1
        return UsageError(
            f"{self._shown}, line {line}: {message}", fix, path=self._shown, line=line
        )
