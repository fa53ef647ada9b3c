"""The narrowest type that holds every value of two others exactly."""

import re
from typing import Any

from reshard.model.schema import DataType, child_path, json_text

_UNITS = ["s", "ms", "us", "ns"]
_EXACT_BITS = {"float16": 11, "float32": 24, "float64": 53}


class Conflict(Exception):
    def __init__(self, path: str, one: DataType, other: DataType) -> None:
        super().__init__(path)
        self.path, self.one, self.other = path, one, other


def widen(one: DataType, other: DataType, path: str = "") -> DataType:
    """Merge two types, or raise Conflict. Fields are matched by name, and keep their order."""
    if one == other or other.name == "null":
        return one
    if one.name == "null":
        return other
    if one.name == other.name == "json":
        return json_text(all(kind.feature and kind.feature.get("decode") for kind in (one, other)))
    if one.feature and other.feature and _settings(one.feature) != _settings(other.feature):
        raise Conflict(path, one, other)
    if one.meaning or other.meaning:
        # Arrays with a feature may meet plain lists, whose shape is checked afterwards.
        are_arrays = all("shape" in (kind.feature or {}) for kind in (one, other) if kind.meaning)
        if one.meaning != other.meaning and not are_arrays:
            raise Conflict(path, one, other)
        wider = widen(one.but(meaning=None), other.but(meaning=None), path)
        return wider.but(meaning=one.meaning or other.meaning)
    merged = _widen_storage(one, other, path)
    featured = one if one.feature else other
    if not merged or (featured.feature and merged != featured.but(feature=None)):
        if merged and featured.is_media and merged.columns.keys() == featured.columns.keys():
            return merged.but(feature=featured.feature)
        raise Conflict(path, one, other)
    return merged.but(feature=featured.feature)


def _settings(feature: dict[str, Any]) -> dict[str, Any]:
    """Return a feature's settings for comparing. A translation's languages may be in any order."""
    return feature | {"languages": sorted(feature.get("languages") or (), key=str)}


def _widen_storage(one: DataType, other: DataType, path: str) -> DataType | None:
    if one.name == other.name == "struct":
        fields = one.columns
        for name, kind in other.fields:
            fields[name] = widen(fields.get(name, kind), kind, child_path(path, name))
        return DataType("struct", tuple(fields.items()))
    if one.item and other.item:
        name = "large_list" if "large_list" in (one.name, other.name) else "list"
        length = one.length if one.length == other.length else None
        return DataType(name, item=widen(one.item, other.item, f"{path}[]"), length=length)
    plain = one.name if one.name == other.name else _widen_plain(one.name, other.name)
    return DataType(plain) if plain else None


def _widen_plain(one: str, other: str) -> str | None:
    rules = (_integers, _floats, _decimals, _times, _texts)
    return next(
        filter(None, (rule(*pair) for rule in rules for pair in ((one, other), (other, one)))), None
    )


def _integer_bits(name: str) -> int | None:
    """Return how many bits an integer type has besides its sign, or None for another type."""
    match = re.fullmatch(r"(u?)int(\d+)", name)
    return int(match[2]) - (not match[1]) if match else None


def _integers(one: str, other: str) -> str | None:
    bits = [_integer_bits(one), _integer_bits(other)]
    if not (bits[0] and bits[1]):
        return None
    prefix = "u" if one[0] == other[0] == "u" else ""
    needed = max(bits[0], bits[1]) + (not prefix)
    return next((f"{prefix}int{width}" for width in (8, 16, 32, 64) if width >= needed), None)


def _floats(one: str, other: str) -> str | None:
    bits = _EXACT_BITS.get(other) or _integer_bits(other)
    if one not in _EXACT_BITS or not bits:
        return None
    least = max(bits, _EXACT_BITS[one], 0 if other in _EXACT_BITS else _EXACT_BITS["float32"])
    return next((name for name, exact in _EXACT_BITS.items() if exact >= least), None)


def _decimals(one: str, other: str) -> str | None:
    matches = [re.fullmatch(r"decimal(\d+)\((\d+), (\d+)\)", name) for name in (one, other)]
    parts = [tuple(map(int, match.groups())) for match in matches if match]
    if len(parts) < 2:
        return None
    scale = max(scale for _, _, scale in parts)
    precision = max(digits - own for _, digits, own in parts) + scale
    bits = 256 if precision > 38 else max(bits for bits, _, _ in parts)
    return f"decimal{bits}({precision}, {scale})" if precision <= 76 else None


def _times(one: str, other: str) -> str | None:
    """Choose the finer unit. A value that overflows it is refused when it is converted."""
    pattern = r"(timestamp|duration|time)\d*\[(\w+)(.*)\]"
    a, b = re.fullmatch(pattern, one), re.fullmatch(pattern, other)
    if not a or not b or (a[1], a[3]) != (b[1], b[3]):
        return None
    return one if _UNITS.index(a[2]) >= _UNITS.index(b[2]) else other


def _texts(one: str, other: str) -> str | None:
    return one if one == f"large_{other}" else None
