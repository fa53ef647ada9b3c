"""An earlier output as a source: its manifest says which files there are, and in what order."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from reshard.discovery import not_data
from reshard.discovery.tree import MISSING, Candidate, Notes, Tree, below
from reshard.errors import DataError, ReshardError, VerificationError
from reshard.model.history import EarlierOutput
from reshard.model.manifest import CARD, GUARD, MANIFEST, SHARD_PATH, WORK, Manifest, parse_manifest
from reshard.model.plan import REMAINDER
from reshard.storage import is_web, join, probe, show, store_for, unusable

_LARGEST_MANIFEST = 2**30
_OUR_KEYS = re.compile(rb'"(read_rows|xxh3_128)"\s*:')


def take(tree: Tree, notes: Notes) -> list[Candidate]:
    if guards := sorted(path for path in tree.files if path.endswith(GUARD)):
        raise _unfinished(posixpath.dirname(posixpath.dirname(tree.locate(guards[0]))))
    files: list[Candidate] = []
    for folder in not_data.visible(tree, tree.folders_with(MANIFEST)):
        if manifest := manifest_in(tree, folder):
            files += _take_output(tree, folder, manifest, notes)
    for folder in not_data.visible(tree, tree.folders_with(WORK)):
        if all(path in (WORK, CARD) or SHARD_PATH.fullmatch(path) for path in _in(tree, folder)):
            raise _unfinished(tree.locate(folder))
    return files


def above(files: list[Candidate]) -> Iterator[EarlierOutput]:
    """Yield the outputs whose shards were given without their manifest, as by `OUT/data`."""
    by_root = defaultdict(list)
    for file in files:
        root, mark, name = file.entry.path.rpartition("/data/")
        if mark and not file.xxh3_128 and SHARD_PATH.fullmatch(f"data/{name}") and not is_web(root):
            by_root[root].append(file)
    for root, own in by_root.items():
        with suppress(OSError, ReshardError):  # That manifest is no part of the source.
            if not (manifest := manifest_at(root)):
                continue
            shards = (shard for split in manifest.splits.values() for shard in split.shards)
            sizes = {join(root, shard.path): shard.bytes for shard in shards}
            yield _earlier(
                root, manifest, [f for f in own if sizes.get(f.entry.path) == f.entry.size]
            )


def manifest_at(root: str) -> Manifest | None:
    """Return the manifest of a finished output, without listing its folder."""
    entry = None if is_web(root) else probe(join(root, MANIFEST))
    if not entry or entry.is_folder or not 0 < entry.size < _LARGEST_MANIFEST:
        return None
    data = store_for(entry.path).read(entry.path)
    return parse_manifest(data, show(entry.path)) if is_manifest(data) else None


def _earlier(root: str, manifest: Manifest, files: list[Candidate]) -> EarlierOutput:
    shards, jobs = tuple(f.entry.path for f in files), manifest.jobs(posixpath.basename(root))
    return EarlierOutput(root, shards, jobs, manifest.is_shuffled)


def refuse_unlike_tokenizers(outputs: tuple[EarlierOutput, ...]) -> None:
    """Refuse outputs whose tokens cannot go into one dataset."""
    tokenizers = {
        tokenizer["xxh3_128"]: f"{show(output.folder)} has {tokenizer['name']}"
        for output in outputs
        if (tokenizer := output.latest("tokenize"))
    }
    if len(tokenizers) > 1:
        message = f"The sources have different tokenizers: {', and '.join(tokenizers.values())}."
        fix = "The same id means other text in each, so tokenize them again with one tokenizer."
        raise DataError(message, fix, code="schema-drift")


def is_manifest(data: bytes) -> bool:
    """Tell one of our manifests, even a damaged one, from another file of that name."""
    return b'"format_version"' in data and _OUR_KEYS.search(data) is not None


def _in(tree: Tree, folder: str) -> list[str]:
    return [path.removeprefix(below(folder, "")) for path in tree.paths_below(folder)]


def manifest_in(tree: Tree, folder: str) -> Manifest | None:
    """Return the folder's manifest, if reshard wrote it."""
    path = below(folder, MANIFEST)
    entry = tree.look_up(path)
    is_large = entry.size > not_data.LARGEST_DESCRIPTION  # It may be JSON Lines of any size.
    if is_large and not any(map(SHARD_PATH.fullmatch, _in(tree, folder))):
        return None
    data = tree.read(entry)
    if not is_manifest(data):
        return None
    try:
        return parse_manifest(data, tree.show(path))
    except VerificationError as error:
        raise DataError.of(error.findings) from None


def _take_output(tree: Tree, folder: str, manifest: Manifest, notes: Notes) -> list[Candidate]:
    listed_by = below(folder, MANIFEST)
    files = []
    for name in sorted(manifest.splits, key=lambda name: name == REMAINDER):
        split = "train" if name == REMAINDER else name
        for shard in manifest.splits[name].shards:
            path = below(folder, shard.path)
            entry = tree.look_up(path)
            if tree.files.pop(path, None) or entry.size == MISSING:
                file = Candidate(tree, path, entry, split, MANIFEST, listed_by)
                file.xxh3_128, file.listed = shard.xxh3_128, manifest.listed(name, shard)
                files.append(file)
    notes.earlier.append(_earlier(tree.locate(folder), manifest, files))
    not_data.leave_out_unlisted(tree, {folder: MANIFEST}, notes)
    return files


def _unfinished(folder: str) -> DataError:
    fix = "Run the command that was writing it again, which finishes it."
    return unusable(show(folder), "unfinished-output", "is an unfinished reshard output", fix)
