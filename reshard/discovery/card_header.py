"""The configs and the features in the YAML header of a dataset card."""

import json
import re
from typing import Any

import yaml

from reshard.discovery.tree import Notes
from reshard.errors import DataError, UsageError
from reshard.model.frozen import frozen
from reshard.model.units import listed

_HEADER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_CONFIGS = re.compile(r"""^[{\s]*["']?configs["']?\s*:""", re.MULTILINE)
# The base loaders leave every scalar a string, so that names such as `no` and `01` are kept.
TEXT_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
NULLS = ("", "null", "~")
_NOTHING: tuple[object, ...] = (None, *NULLS, [])
_OWN_KEYS = ("config_name", "default", "data_dir", "data_files")
_TYPED_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LIST_FEATURES = {"list": "List", "sequence": "Sequence", "large_list": "LargeList"}
_VALUE = re.compile(r"null|bool|float|double|(large_)?(string|binary)(_view)?|.*\d|.*[\])]")
_UNREADABLE = (
    yaml.YAMLError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    StopIteration,
    RecursionError,
)


@frozen
class Config:
    name: str
    is_default: bool
    data_dir: str
    # Pairs of a split (None if the card names none) and a pattern. No pairs means all files.
    patterns: tuple[tuple[str | None, str], ...]
    # The other keys, which `datasets` passes to its loader. Every scalar in them is a string.
    loader_options: dict[str, Any]


def header_of(card: bytes) -> str:
    """Return the YAML at the top of a card, or nothing if it has none."""
    header = _HEADER.match(card.decode("utf-8-sig", errors="replace"))
    return header[1] if header else ""


def parse(header: str, place: str) -> list[Config]:
    if not _CONFIGS.search(header):
        return []
    try:
        configs = yaml.load(header, TEXT_LOADER).get("configs")
        if configs in _NOTHING:
            return []
        # Old cards list bare names here, for a loading script to interpret.
        return [_config(item) for item in as_list(configs) if not isinstance(item, str)]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(
            f"The configs in {place} cannot be read: {' '.join(str(reason).split())}.",
            "Correct the card, or give its data files as the source.",
            path=place,
        ) from None


def select(configs: list[Config], wanted: str | None, place: str) -> Config:
    names = listed([config.name for config in configs], 200)
    if wanted is not None:
        matches = [config for config in configs if config.name == wanted]
        problem = f"has no config {wanted!r}"
    else:
        marked = [config for config in configs if config.is_default]
        matches = marked or [c for c in configs if c.name == "default" or len(configs) == 1]
        problem = "has several configs and no single default"
    if len(matches) != 1:
        raise UsageError(f"{place} {problem}.", f"Choose one with --config: {names}.", path=place)
    return matches[0]


def _config(item: Any) -> Config:
    data_dir = item.get("data_dir")
    return Config(
        name=_text(item.get("config_name", "default")),
        is_default=_text(item.get("default", "")).lower() in ("true", "yes", "on"),
        data_dir="" if data_dir in _NOTHING else _text(data_dir),
        patterns=_patterns(item.get("data_files")),
        loader_options={key: value for key, value in item.items() if key not in _OWN_KEYS},
    )


def _patterns(data_files: Any) -> tuple[tuple[str | None, str], ...]:
    if data_files in _NOTHING:
        return ()
    if isinstance(data_files, dict) and "path" not in data_files:
        data_files = [{"split": split, "path": path} for split, path in data_files.items()]
    patterns: list[tuple[str | None, str]] = []
    for item in as_list(data_files):
        if isinstance(item, dict):
            patterns += [(_text(item["split"]), _text(path)) for path in as_list(item["path"])]
        else:
            patterns.append((None, _text(item)))
    return tuple(patterns)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} stands where text should")
    return value


def declared_features(
    header: str, old: bytes, config: str | None, place: str, notes: Notes
) -> dict[str, Any]:
    """Return a config's features from a card's YAML, or else from the `old` dataset_infos.json."""
    try:
        # YAML has more types than JSON, such as dates.
        return dict(json.loads(json.dumps(_features(header, old, config), default=str)))
    except _UNREADABLE:
        message = f"The features in {place} cannot be read, so they are not applied."
        notes.add("schema-drift", "warning", message, "Correct its dataset_info.", place)
        return {}


def _features(header: str, old: bytes, config: str | None) -> Any:
    fields = (yaml.load(header, _TYPED_LOADER) if "features" in header else None) or {}
    by_name: dict[str, Any] = {}
    # The features in a config come before those in `dataset_info`.
    for entry in as_list(fields.get("dataset_info") or []) + as_list(fields.get("configs") or []):
        if not isinstance(entry, str):  # Old cards list bare names of configs.
            name = str(entry.get("config_name", "default"))
            by_name[name] = entry.get("features") or by_name.get(name)
    old_infos = json.loads(old) if old else {}
    if len(old_infos) == 1:
        old_infos = {"default": next(iter(old_infos.values()))}
    name = config or (next(iter(by_name)) if len(by_name) == 1 else "default")
    if entries := by_name.get(name):
        return _from_fields(entries)
    return dict(old_infos.get(name, {}).get("features") or {})


def _from_fields(entries: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        str(entry["name"]): _from_yaml({k: v for k, v in entry.items() if k != "name"})
        for entry in entries
    }


def _from_yaml(entry: Any) -> Any:
    """Turn a feature from a card's spelling into the JSON one. Its first key says what it is."""
    if isinstance(entry, list):
        return _from_fields(entry)
    if isinstance(entry, str):
        is_value = _VALUE.fullmatch(entry)
        return {"_type": "Value", "dtype": entry} if is_value else {"_type": _class_name(entry)}
    key, value = next(iter(entry.items()))
    if key in ("dtype", "struct"):
        return _from_yaml(value)
    if key in _LIST_FEATURES:
        # Only a `sequence` that lists its fields directly stands for a dict of lists.
        name = "List" if key == "sequence" and not isinstance(value, list) else _LIST_FEATURES[key]
        return {"_type": name, "feature": _from_yaml(value), "length": entry.get("length", -1)}
    settings = dict(value or {})
    if isinstance(names := settings.get("names"), dict):
        by_number = {int(number): label for number, label in names.items()}
        settings["names"] = [by_number[number] for number in range(len(names))]
    return {**settings, "_type": _class_name(key)}


def _class_name(snake_case: str) -> str:
    return "".join(word.capitalize() for word in snake_case.split("_"))
