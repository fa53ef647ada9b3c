"""The stored form of manifests and plans. Nothing else knows a format version.

Those of earlier releases are migrated as JSON data, after their digests have been checked.
"""

from dataclasses import fields, replace
from typing import Any

from reshard.model import serial
from reshard.model.options import Options
from reshard.model.units import listed

FORMAT_VERSION = 3

# The options whose defaults have changed. Older documents get the values that they ran with.
CHANGED_DEFAULTS = (
    *("remainder", "sample_by", "parse_special_tokens", "pack_method"),
    *("end_to_end", "key_ends", "segments"),
)

_PLAN_RELEASES = {1: "0.2.0", 2: "0.3.0"}  # These plans do not say which release made them.

Document = dict[str, Any]


def stored_options(options: Options) -> dict[str, Any]:
    """Return every option, so that a later change of a default does not alter their meaning."""
    # Decoded options encode without the fields that their file left out, and a copy has them all.
    plain: dict[str, Any] = serial.to_plain(replace(options))
    del plain["needs"]
    return plain


def why_too_new(document: Document) -> str | None:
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


def migrated_plan(plan: Document) -> Document:
    if (version := plan["format_version"]) == FORMAT_VERSION:
        return plan
    return plan | {
        "format_version": FORMAT_VERSION,
        "release": _PLAN_RELEASES[version],
        "options": _options(plan["options"]),
    }


def migrated_manifest(manifest: Document) -> Document:
    if manifest["format_version"] == FORMAT_VERSION:
        return manifest
    if "steps" not in manifest:
        manifest = manifest | {"steps": _steps_from_totals(manifest)}
    if "origins" not in manifest and manifest.get("named_splits"):
        splits = dict.fromkeys(source["split"] for source in manifest["sources"])
        manifest = manifest | {"origins": [{"name": "", "split": split} for split in splits]}
    return _job(manifest) | {
        "format_version": FORMAT_VERSION,
        "has_repeats": _has_repeats([*manifest.get("history", ()), manifest]),
        "history": [_job(job) for job in manifest.get("history", ())],
    }


def _has_repeats(jobs: list[Document]) -> bool:
    """Any mix that repeated rows counts, since an old --dedup does not say what it has missed."""
    mixes = (step for job in jobs for step in job["steps"] if step["step"] == "mix")
    return any(source["repeats"] > 1 for mix in mixes for source in mix["figures"]["sources"])


def _job(job: Document) -> Document:
    return job | {"options": _options(job["options"]), "steps": list(map(_step, job["steps"]))}


def _options(stored: Document) -> Document:
    options = _without_removed(stored)
    options |= {"end_to_end": True, "key_ends": "first-dot", "segments": "whole"}
    options["validation_has_all_sources"] = False
    if options["remainder"] == "auto" and not options["batch_size"]:
        options["remainder"] = "spread"
    if options.get("tokenize"):
        options = {"sample_by": "line", "parse_special_tokens": False} | options
    if options.get("pack"):
        options.setdefault("pack_method", "concat")
    sources = []
    for source in options.get("sources", ()):
        own = _without_removed(source["options"])
        if "decontaminate" in own and "ngram" in options:  # A source did not inherit the job's.
            own.setdefault("ngram", 13)
        sources.append(source | {"options": own})
    return options | {"sources": sources}


def _without_removed(options: Document) -> Document:
    return {name: value for name, value in options.items() if name != "decode_json"}


def _step(step: Document) -> Document:
    """Leave out the phrases of benchmarks, which would pass into the history of a new output."""
    figures = {name: value for name, value in step["figures"].items() if name != "most_matched"}
    return step | {"figures": figures}


def _steps_from_totals(manifest: Document) -> list[Document]:
    read, rejected = manifest["read_rows"], manifest["rejected_rows"]
    steps = [_count("read", read, read - rejected) | {"rejected_rows": rejected}]
    if manifest["options"]["where"]:
        steps.append(_count("where", read - rejected, manifest["written_rows"]))
    return steps


def _count(step: str, rows_in: int, rows_out: int) -> Document:
    return {"step": step, "rows_in": rows_in, "rows_out": rows_out, "figures": {}}
