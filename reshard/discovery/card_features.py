"""The features that a dataset card declares, which `load_dataset` applies to its files."""

import json
import re
from typing import Any

import yaml

from reshard.discovery.card_configs import as_list
from reshard.discovery.tree import Notes

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LISTS = {"list": "List", "sequence": "Sequence", "large_list": "LargeList"}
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


def read(header: str, old: bytes, config: str | None, place: str, notes: Notes) -> dict[str, Any]:
    """Return a config's features from a card's YAML, or else from the `old` dataset_infos.json."""
    try:
        # YAML has more types than JSON, such as dates.
        return dict(json.loads(json.dumps(_features(header, old, config), default=str)))
    except _UNREADABLE:
        message = f"The features in {place} cannot be read, so they are not applied."
        notes.add("schema-drift", "warning", message, "Correct its dataset_info.", place)
        return {}


def _features(header: str, old: bytes, config: str | None) -> Any:
    fields = (yaml.load(header, _LOADER) if "features" in header else None) or {}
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
    if key in _LISTS:
        # Only a `sequence` that lists its fields directly stands for a dict of lists.
        name = "List" if key == "sequence" and not isinstance(value, list) else _LISTS[key]
        return {"_type": name, "feature": _from_yaml(value), "length": entry.get("length", -1)}
    settings = dict(value or {})
    if isinstance(names := settings.get("names"), dict):
        by_number = {int(number): label for number, label in names.items()}
        settings["names"] = [by_number[number] for number in range(len(names))]
    return {**settings, "_type": _class_name(key)}


def _class_name(snake_case: str) -> str:
    return "".join(word.capitalize() for word in snake_case.split("_"))
