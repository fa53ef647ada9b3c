"""The form in which manifests and saved plans hold their options."""

from dataclasses import fields, replace
from typing import Any

from reshard.model import serial
from reshard.model.migrations import FORMAT_VERSION
from reshard.model.options import Options
from reshard.model.units import listed


def stored(options: Options) -> dict[str, Any]:
    """Return every option, so that a later change of a default does not alter their meaning."""
    # Decoded options encode without the fields that their file left out, and a copy has them all.
    plain: dict[str, Any] = serial.to_plain(replace(options))
    del plain["needs"]
    return plain


def why_too_new(document: dict[str, Any]) -> str | None:
    """Say what a manifest or plan holds that this release cannot honour, to follow its name."""
    if (version := document["format_version"]) > FORMAT_VERSION:
        return (
            f"has format version {version}, which is newer than this reshard reads "
            f"({FORMAT_VERSION})"
        )
    if version < FORMAT_VERSION:
        return None
    own = (source["options"] for source in dict(document["options"]).get("sources", ()))
    known = {each.name for each in fields(Options)}
    if unknown := sorted(set(document["options"]).union(*own) - known):
        return f"uses options that this reshard does not know: {listed(unknown)}"
    return None
