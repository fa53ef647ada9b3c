"""Reading Hugging Face features, and keeping those of a file's schema that fit its columns."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from reshard.columnar.types import Unsupported, storable, to_arrow
from reshard.errors import Finding
from reshard.model.schema import STRING, DataType, json_text, struct

UNKNOWN = "unknown"  # The name of the type of a feature that `datasets` could not load.

_LISTS = ("Sequence", "List", "LargeList")
_ARRAYS = {f"Array{rank}D": rank for rank in range(2, 6)}
_FILE = struct({"bytes": DataType("binary"), "path": STRING})
# The features that hold a file, each with its settings and their defaults. `datasets` ignores any
# other key, such as the `mono` that its old versions wrote.
_FILE_SETTINGS: dict[str, dict[str, Any]] = {
    "Image": {"mode": None},
    "Audio": {"sampling_rate": None, "num_channels": None, "stream_index": None},
    "Video": {
        "stream_index": None,
        "dimension_order": "NCHW",
        "num_ffmpeg_threads": 1,
        "device": "cpu",
        "seek_mode": "exact",
    },
    "Pdf": {},
    "Nifti": {},
    "Mesh": {},
    "BioSequence": {"format": "fasta"},
    "BioStructure": {"format": "pdb"},
}


def declared_type(feature: Any, depth: int = 0) -> DataType:
    """Return the type in which `datasets` stores a feature that is given in its JSON form."""
    if isinstance(feature, list) and len(feature) == 1:
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict) or not feature or depth > 64:
        return _unknown("an empty feature")
    name = feature.get("_type")
    if not isinstance(name, str):
        return struct({key: declared_type(value, depth + 1) for key, value in feature.items()})
    try:
        return _list_type(feature, depth) if name in _LISTS else _single_type(name, feature)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, Unsupported):
        return _unknown(name)


def _unknown(name: str) -> DataType:
    return DataType(UNKNOWN, feature={"_type": name})


def _list_type(feature: dict[str, Any], depth: int) -> DataType:
    item = declared_type(feature["feature"], depth + 1)
    if feature["_type"] == "LargeList":
        return DataType("large_list", item=item)
    length = max(0, int(feature.get("length", -1))) or None
    if feature["_type"] == "Sequence" and item.fields and not item.feature:
        # A Sequence of a dict is stored as a dict of lists.
        return struct({key: DataType("list", item=v, length=length) for key, v in item.fields})
    return DataType("list", item=item, length=length)


def _single_type(name: str, feature: dict[str, Any]) -> DataType:
    """Raises KeyError for an unknown feature. Settings that are at their default are left out."""
    if name == "Value":
        return _value_type(feature["dtype"])
    if name == "Json":
        return json_text(bool(feature.get("decode", True)))
    if name == "ClassLabel":
        kind, settings = DataType("int64"), {"names": _label_names(feature)}
    elif name in _ARRAYS:
        shape, kind = list(feature["shape"]), _value_type(feature["dtype"])
        if len(shape) != _ARRAYS[name] or not all(isinstance(size, int) for size in shape[1:]):
            raise ValueError(shape)
        for _ in shape:
            kind = DataType("list", item=kind)
        return kind.but(feature={"_type": name, "shape": shape, "dtype": feature["dtype"]})
    elif name == "Translation":
        settings = {"languages": list(feature["languages"])}
        kind = struct(dict.fromkeys(sorted(settings["languages"]), STRING))
    elif name == "TranslationVariableLanguages":
        texts, languages = DataType("list", item=STRING), feature.get("languages")
        kind = struct({"language": texts, "translation": texts})
        settings = {"languages": sorted(set(languages))} if languages else {}
    else:
        kind, defaults = _FILE, {"decode": True, **_FILE_SETTINGS[name]}
        settings = {key: feature[key] for key, v in defaults.items() if feature.get(key, v) != v}
    return kind.but(feature={"_type": name, **settings})


def _value_type(dtype: str) -> DataType:
    return storable(to_arrow(DataType(dtype)), "", lambda *_: None)


def _label_names(feature: dict[str, Any]) -> list[Any]:
    names = feature.get("names")
    if names is None and feature["num_classes"] <= 1_000_000:
        names = [str(number) for number in range(feature["num_classes"])]
    if not isinstance(names, list) or len(set(map(str, names))) < len(names):
        raise ValueError(names)
    return names


def stored_features(schema: pa.Schema) -> dict[str, Any]:
    """Return the features in the schema's `huggingface` metadata, in their JSON form."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}
    return features if isinstance(features, dict) else {}


def with_features(kind: DataType, features: dict[str, Any], findings: list[Finding]) -> DataType:
    """Give each column its features, if the column has the type in which they are stored.

    Tools that replace a column keep the old metadata, and `datasets` ignores such features too.
    """
    columns = kind.columns
    for name, column in kind.fields:
        if name not in features or column.name == "null":
            continue
        declared = declared_type(features[name])
        if _fits(declared, column):
            columns[name] = _attached(declared, column)
            findings += unknown_features(declared, name)
        elif special := [part for _, part in declared.nodes() if part.feature]:
            message = (
                f"A file's metadata gives `{name}` the feature {special[0].feature_name}, which "
                f"does not fit its type {column}. The column keeps its plain type."
            )
            findings.append(Finding("unsupported-type", "note", message, column=name))
    return struct(columns)


def unknown_features(declared: DataType, column: str) -> Iterator[Finding]:
    for path, part in declared.nodes(column):
        if part.name == UNKNOWN:
            message = (
                f"`{path}` has the feature {part}, which `datasets` cannot load as it is written. "
                "The column keeps its plain type."
            )
            yield Finding("unsupported-type", "note", message, column=path)


def _fits(declared: DataType, column: DataType) -> bool:
    if declared.name == UNKNOWN or column.name == "null":
        return True
    if (declared.name, declared.length) != (column.name, column.length):
        return False
    if declared.item and column.item:
        return _fits(declared.item, column.item)
    wanted, found = declared.columns, column.columns
    return wanted.keys() == found.keys() and all(_fits(wanted[key], found[key]) for key in found)


def _attached(declared: DataType, column: DataType) -> DataType:
    if declared.name == UNKNOWN or column.name == "null":
        return column
    if declared.feature:
        return column if column.feature else declared.but(meaning=column.meaning)
    wanted = declared.columns
    return column.but(
        fields=tuple((key, _attached(wanted[key], child)) for key, child in column.fields),
        item=declared.item and column.item and _attached(declared.item, column.item),
    )
