"""The dataset card. reshard writes its `configs`, its `dataset_info` and one marked section."""

import re
from typing import Any

from reshard.model import serial
from reshard.model.manifest import Manifest
from reshard.output.card import loader_metadata, parse_card, with_front_matter
from reshard.reports.card_prose import prose, sole_credit

BEGIN, END = "<!-- reshard: begin -->", "<!-- reshard: end -->"
_SET_BY_US = re.compile(r"(?m)^<!-- reshard: set ([0-9a-f ]+) -->")


def render_card(manifest: Manifest, earlier: str = "") -> str:
    """Return the card, keeping whatever a user added to the `earlier` one."""
    metadata, text = parse_card(earlier)
    head, begin, rest = text.partition(BEGIN)
    section, end, tail = rest.partition(f"\n{END}")
    tail = tail if begin and end else rest or "\n"
    head = head.removesuffix("\n") + "\n" if head.strip() else ""
    # A name or licence that we set belongs to the earlier sources, unless the user changed it.
    ours = " ".join(_SET_BY_US.findall(section)).split()
    kept = {key: value for key, value in metadata.items() if _mark(key, value) not in ours}
    added = {key: value for key, value in _credit_metadata(manifest).items() if key not in kept}
    if "license" in kept:
        added = {key: value for key, value in added.items() if not key.startswith("license")}
    marks = " ".join(_mark(key, value) for key, value in added.items())
    title = (kept | added).get("pretty_name")
    lines = [
        BEGIN,
        *([f"<!-- reshard: set {marks} -->"] if marks else []),
        prose(manifest, title if isinstance(title, str) else None),
        END,
    ]
    return with_front_matter(
        added | kept | loader_metadata(manifest), head + "\n".join(lines) + tail
    )


def _credit_metadata(manifest: Manifest) -> dict[str, Any]:
    credit = sole_credit(manifest)
    found = {
        "pretty_name": manifest.options.name or credit.title,
        "license": list(credit.licenses) if credit.licenses[1:] else "".join(credit.licenses),
        "license_name": credit.license_name,
        # A link to a file of the source would lead nowhere, since the output has no such file.
        "license_link": credit.license_link if "://" in credit.license_link else "",
    }
    return {key: value for key, value in found.items() if value}


def _mark(key: object, value: object) -> str:
    return serial.digest(ascii([key, value]))[:8]
