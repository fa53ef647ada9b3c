"""Converting dataclasses to JSON and back."""

import json
from typing import Any, TypeVar

import msgspec
import xxhash

T = TypeVar("T")

_SORTING = json.JSONEncoder(separators=(",", ":"), sort_keys=True, default=str)


def to_plain(value: object) -> Any:
    return msgspec.to_builtins(value)


def from_plain(kind: type[T], plain: object) -> T:
    """Build a `kind` from JSON data. Raises ValueError if the data has another form."""
    try:
        return msgspec.convert(plain, kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def encode(value: object) -> bytes:
    # Only the standard encoder takes the lone surrogates of file names that are not UTF-8.
    return json.dumps(to_plain(value), separators=(",", ":")).encode()


def decode(kind: type[T], data: bytes) -> T:
    return from_plain(kind, json.loads(data))


def digest(value: object) -> str:
    """Return a hash of `value` that does not depend on the order of keys."""
    return xxhash.xxh3_128_hexdigest(_SORTING.encode(to_plain(value)).encode())


def sealed(plain: dict[str, Any]) -> dict[str, Any]:
    """Add a digest that shows any later edit."""
    return {**plain, "digest": digest(plain)}


def indented(plain: object) -> bytes:
    try:
        return msgspec.json.format(json.dumps(plain).encode(), indent=1) + b"\n"
    except msgspec.DecodeError:  # Only the slower encoder takes a lone surrogate or NaN.
        return json.dumps(plain, indent=1).encode() + b"\n"


def is_intact(plain: dict[str, Any]) -> bool:
    return plain.get("digest") == digest({k: v for k, v in plain.items() if k != "digest"})


def seal(value: object) -> bytes:
    """Encode `value` with a hash in front, so that damage to a working file is noticed."""
    return seal_bytes(encode(value))


def unseal(data: bytes) -> Any:
    """Decode what `seal` gave. Raises ValueError if the bytes have changed since."""
    return json.loads(unseal_bytes(data))


def seal_bytes(data: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(data).encode() + data


def unseal_bytes(data: bytes) -> bytes:
    if xxhash.xxh3_128_hexdigest(data[32:]).encode() != data[:32]:
        raise ValueError("it does not match its hash")
    return data[32:]
