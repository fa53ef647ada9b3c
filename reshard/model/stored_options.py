"""The form in which manifests and saved plans hold their options."""

from dataclasses import replace
from typing import Any

from reshard.model import serial
from reshard.model.options import Options
from reshard.model.units import listed

# The options of release 0.2.0, which every manifest and plan lists. This list never grows.
_ALWAYS_STORED = (
    *("target_gpus", "workers", "batch_size", "drop_last", "remainder", "node_memory"),
    *("gpus_per_node", "max_shard_size", "row_group_size", "num_shards", "compression", "compat"),
    *("include", "exclude", "max_files", "config", "on_error", "max_errors", "types", "columns"),
    *("drop_columns", "rename", "source_column", "where", "shuffle", "seed", "validation"),
    *("validation_key", "balance"),
)


def _stored(options: Options) -> dict[str, Any]:
    """Return the options of 0.2.0, and each newer option that is not at its default."""
    # Decoded options encode without the fields that their file left out, and a copy has them all.
    plain, defaults = serial.to_plain(replace(options)), _defaults()
    newer = [name for name in defaults if plain[name] != defaults[name]]
    return {name: plain[name] for name in (*_ALWAYS_STORED, *newer)}


def from_stored(document: dict[str, Any]) -> dict[str, Any]:
    return document


def to_stored(document: dict[str, Any], options: Options) -> dict[str, Any]:
    return document | {"options": _stored(options)}


def why_too_new(document: dict[str, Any], newest_format: int) -> str | None:
    """Say what a manifest or plan holds that this release cannot honour, to follow its name."""
    if (version := document["format_version"]) > newest_format:
        return (
            f"has format version {version}, which is newer than this reshard reads "
            f"({newest_format})"
        )
    own = (source["options"] for source in dict(document["options"]).get("sources", ()))
    if unknown := sorted(set(document["options"]).union(*own) - set(_defaults())):
        return f"uses options that this reshard does not know: {listed(unknown)}"
    return None


def _defaults() -> dict[str, Any]:
    return dict(serial.to_plain(Options()))
