"""The front matter of the dataset card, which `load_dataset` reads."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import yaml

from reshard.model import serial
from reshard.model.manifest import Manifest
from reshard.writer.features import as_yaml

# It gives the card of an output, and takes the earlier card for what a user has added to that.
RenderCard = Callable[[Manifest, str], str]

UNFINISHED = "This output is unfinished. Run the same `reshard convert` again to finish it.\n"
# The Hub refuses a card that is too large, and does not say from what size. This many bytes of
# names leave a card under 1 MB, and are twice what the files of its fullest folder would take.
MOST_LISTED_BYTES = 800_000

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\r?\n(.*?)\r?\n---[ \t]*(?:\r?\n|\Z)", re.DOTALL)
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_FastDumper: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Dumper(_FastDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """Quote any unusual text, so that a user's name stays on one line."""
    style = None if re.fullmatch(r"[A-Za-z][\w./-]*", text, re.ASCII) else '"'
    valid = text.encode(errors="backslashreplace").decode()  # YAML has no lone surrogates.
    return dumper.represent_scalar("tag:yaml.org,2002:str", valid, style)


_Dumper.add_representer(str, _represent_text)


def loader_metadata(manifest: Manifest) -> dict[str, Any]:
    """Return what `load_dataset` reads."""
    splits = manifest.splits.items()
    content = serial.digest([shard.xxh3_128 for shard in manifest.shards])
    config = {
        "config_name": "default",
        # `datasets` keys its cache on this, so a rewritten folder is not served stale.
        "description": f"content {content}",
        "data_files": _data_files(manifest),
    }
    sizes = [
        {"name": k, "num_bytes": sum(s.decoded_bytes for s in v.shards), "num_examples": v.rows}
        for k, v in splits
    ]
    return {
        "configs": [config],
        "dataset_info": {"features": as_yaml(manifest.schema), "splits": sizes},
    }


def _data_files(manifest: Manifest) -> list[dict[str, Any]]:
    """Name every shard, so that a missing one is an error even in a stream.

    Where the names do not fit, a pattern stands for each of the first thousands of them.
    """
    excess = sum(_listed_bytes(shard.path) for shard in manifest.shards) - MOST_LISTED_BYTES
    files: list[dict[str, Any]] = []
    for name, split in manifest.splits.items():
        listed: list[str] = []
        for pattern, group in groupby((shard.path for shard in split.shards), _thousand):
            paths = list(group)
            if excess > 0 and len(paths) > 1:
                excess, paths = excess - sum(map(_listed_bytes, paths[1:])), [pattern]
            listed += paths
        files.append({"split": name, "path": listed})
    return files


def _listed_bytes(path: str) -> int:
    return len(f"    - {path}\n".encode("unicode_escape"))


def _thousand(path: str) -> str:
    return re.sub(r"\d{3}(?=-of-\d+\.parquet$)", "???", path)


def metadata_digest(metadata: dict[str, Any]) -> str:
    try:
        return serial.digest([metadata.get("configs"), metadata.get("dataset_info")])
    except (TypeError, ValueError, RecursionError):  # YAML can hold values that have no JSON form.
        return ""


def with_card_digest(manifest: Manifest) -> Manifest:
    """Record in the manifest the hash of the metadata that `render_card` writes for it."""
    return replace(manifest, card_digest=metadata_digest(loader_metadata(manifest)))


def parse_card(text: str) -> tuple[dict[str, Any], str]:
    """Split a card into metadata and prose. Metadata that does not parse counts as none."""
    if not (match := _FRONT_MATTER.match(text)):
        return {}, text
    try:
        metadata = yaml.load(match[1], _Loader)
    except (yaml.YAMLError, ValueError):
        metadata = None
    return metadata if isinstance(metadata, dict) else {}, text[match.end() :]


def placeholder_card(guards: dict[str, str]) -> str:
    """Return a card that points every split at its guard, so that nothing loads."""
    files = [{"split": split, "path": path} for split, path in guards.items()]
    return with_front_matter(
        {"configs": [{"config_name": "default", "data_files": files}]}, UNFINISHED
    )


def with_front_matter(metadata: dict[str, Any], body: str) -> str:
    front = yaml.dump(metadata, Dumper=_Dumper, sort_keys=False, width=2**30)
    return f"---\n{front}---\n{body}"
