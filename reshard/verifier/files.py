"""Checking that a folder holds just the files that its manifest lists, and that they are whole."""

from collections.abc import Iterator

from reshard import storage
from reshard.errors import Finding, UsageError, VerificationError
from reshard.model import shell
from reshard.model.manifest import (
    CARD,
    GUARD,
    MANIFEST,
    TOKENIZER,
    WORK,
    Manifest,
    Shard,
    parse_manifest,
)
from reshard.model.slices import in_groups
from reshard.model.tasks import Runner, task
from reshard.model.units import MIB
from reshard.output.card import UNFINISHED, metadata_digest, parse_card
from reshard.output.folder import copies_of
from reshard.storage.hashing import hash_file
from reshard.verifier.shards import Checking, Fault, check, size_fault

TASK_BYTES = 64 * MIB
MOST_SHARDS = 64


def read_manifest(root: str) -> Manifest:
    store, shown = storage.store_for(root), storage.show(root)
    if not (entry := store.stat(root)) or not entry.is_folder:
        raise UsageError(f"There is no folder {shown}.", "Name the output of `reshard convert`.")
    path = storage.join(root, MANIFEST)
    if store.stat(path):
        return parse_manifest(store.read(path), storage.show(path))
    if any(store.stat(storage.join(root, WORK, name)) for name in ("job", "commit.json")):
        raise VerificationError.of([_unfinished(shown)])
    fix = "If it is an output of reshard, restore that file or convert again into an empty folder."
    raise VerificationError(f"{shown} has no {MANIFEST}.", fix, code="missing-file", path=shown)


def check_files(root: str, manifest: Manifest, level: str, runner: Runner) -> dict[str, Finding]:
    """Return what is wrong with each file, by its path in the output."""
    sizes = _sizes(root)
    present = (shard for shard in manifest.shards if shard.path in sizes)
    requests = [
        Checking(root, own, manifest.schema, level)
        for own in in_groups(present, lambda shard: shard.bytes, TASK_BYTES, MOST_SHARDS)
    ]
    tasks = [task(check, r, r.shards[0].path, _bytes(r.shards)) for r in requests]
    faults = [fault for result in runner.run("verify", tasks, list[Fault]) for fault in result]
    return _findings(root, manifest, set(sizes), faults, level)


def lost_tails(manifest: Manifest) -> list[Finding]:
    """Warn of each source that `--on-error skip` could not read to its end."""
    fix = "To get those rows, restore the file and convert again with --overwrite."
    return [
        Finding(
            "lost-tail",
            "warning",
            f"The output lacks {s.lost_part} {s.name}: {s.lost_tail}",
            fix,
            s.name,
        )
        for s in manifest.sources
        if s.lost_tail
    ]


def check_listing(root: str, manifest: Manifest) -> dict[str, Finding]:
    """Check only the files' names and sizes and the card, without starting a worker."""
    sizes = _sizes(root)
    faults = [size_fault(s, sizes[s.path]) for s in manifest.shards if s.path in sizes]
    return _findings(root, manifest, set(sizes), list(filter(None, faults)), "structure")


def _sizes(root: str) -> dict[str, int]:
    entries = (e for e in storage.store_for(root).walk(root) if e.size >= 0 and not e.is_folder)
    sizes = {entry.path[len(storage.join(root, "")) :]: entry.size for entry in entries}
    is_guarded = any(name.startswith("data/") and name.endswith(GUARD) for name in sizes)
    if is_guarded or (CARD in sizes and _read_card(root).endswith(UNFINISHED.encode())):
        raise VerificationError.of([_unfinished(storage.show(root))])
    return sizes


def _findings(
    root: str, manifest: Manifest, names: set[str], found: list[Fault], level: str
) -> dict[str, Finding]:
    gone = [shard.path for shard in manifest.shards if shard.path not in names]
    faults = [*found, *(Fault(path, "missing-file", "is missing") for path in gone)]
    faults.sort(key=lambda fault: fault.path)
    faults += [*_card(root, manifest, names), *_other_files(root, manifest, names, level)]
    owners = {shard.xxh3_128: shard.path for shard in manifest.shards}
    findings = {fault.path: _finding(root, fault, owners) for fault in faults}
    return findings | _extras(root, manifest, names)


def _bytes(shards: tuple[Shard, ...]) -> int:
    return sum(shard.bytes for shard in shards)


def _card(root: str, manifest: Manifest, names: set[str]) -> Iterator[Fault]:
    if CARD not in names:
        yield Fault(CARD, "missing-file", "is missing, so load_dataset would guess at the splits")
        return
    data = _read_card(root)
    text = data.decode("utf-8-sig", "replace")
    if metadata_digest(parse_card(text)[0]) != manifest.card_digest:
        yield Fault(CARD, "corrupt", "has other `configs` or `dataset_info` than were written")
    elif text.encode() != data:
        yield Fault(CARD, "corrupt", "is not UTF-8 without a byte order mark, as datasets needs")


def _read_card(root: str) -> bytes:
    return storage.store_for(root).read(storage.join(root, CARD))


def _other_files(root: str, manifest: Manifest, names: set[str], level: str) -> Iterator[Fault]:
    """Check the files besides the shards whose hashes the manifest records."""
    for name, digest in (manifest.logs | copies_of(manifest)).items():
        if name not in names:
            yield Fault(name, "missing-file", "is missing")
        elif level != "structure" and hash_file(storage.join(root, name), lambda _: None) != digest:
            yield Fault(name, "corrupt", "does not have the hash that the manifest records")


def _extras(root: str, manifest: Manifest, names: set[str]) -> dict[str, Finding]:
    """Report the unlisted files that a glob on the output would read as data."""
    extra = {name for name in names if ".parquet" in name.lower() and "/." not in f"/{name}"}
    findings = {}
    for name in sorted(extra - {shard.path for shard in manifest.shards}):
        path = storage.show(storage.join(root, name))
        message = f"{path} is not in the manifest, and a glob on this folder would read it."
        fix = "Move it out. reshard never deletes a file that it did not write."
        findings[name] = Finding("stray-file", "error", message, fix, path)
    return findings


def _finding(root: str, fault: Fault, owners: dict[str, str]) -> Finding:
    path, problem = storage.show(storage.join(root, fault.path)), fault.problem
    if (owner := owners.get(fault.xxh3_128 or "")) and owner != fault.path:
        problem = f"holds the bytes of {owner}"
    output = shell.command(shell.path(storage.show(root)))
    fix = f"Repair it with `reshard verify {output} --against SOURCE --repair`."
    if fault.path == TOKENIZER:
        fix += " If SOURCE is text, name the tokenizer again with --tokenize."
    return Finding(fault.code, "error", f"{path} {problem}.", fix, path)


def _unfinished(shown: str) -> Finding:
    fix = "Run the `reshard convert` that was writing it again; it continues from there."
    return Finding("unfinished-output", "error", f"{shown} is unfinished.", fix, shown)
